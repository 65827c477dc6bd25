import json

import pytest

from tests.support.proxy import assistant, user

TALK = [
    {"role": "system", "content": "You are Pip."},
    user("Zoë and I rented a cabin by Lake Bled.") | {"created_at": "2024-03-01T14:30:00Z", "name": "Ann"},
    assistant("That sounds peaceful."),
]


@pytest.mark.contract
def test_an_import_is_recalled_exported_and_idempotent(proxy):
    assert proxy.load(TALK).json()["messages"] == 2
    assert proxy.load([*TALK, user("It rained.")]).json() == {"conversations": 1, "messages": 1, "already_stored": 2}
    proxy.flush()
    assert "2024-03-01:\nAnn: Zoë and I rented a cabin" in proxy.block("Where did we stay on holiday?")
    assert proxy.messages() == [TALK[1]["content"], TALK[2]["content"], "It rained."]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-be"])
def test_a_file_saved_in_another_encoding_reads_the_same(proxy, encoding):
    proxy.load(TALK)
    text = json.dumps({"conversations": [{"id": "c0", "messages": TALK}]}, indent=2, ensure_ascii=False)
    response = proxy.request("POST", "/v1/memory/conversations", text.replace("\n", "\r\n").encode(encoding))
    assert response.json()["already_stored"] == 2


@pytest.mark.parametrize(
    "spelling",
    [
        1709303400,
        1709303400000,
        "2024-03-01 14:30",
        "2024/03/01 14:30",
        "Fri, 01 Mar 2024 14:30:00 GMT",
        "2:30 pm 1 March 2024",
    ],
)
def test_other_spellings_of_a_time_read_the_same(proxy, spelling):
    proxy.load([user("hello there") | {"created_at": spelling}])
    assert proxy.export()[0]["created_at"] == "2024-03-01T14:30:00+00:00"


@pytest.mark.parametrize(
    "bad", [{"created_at": "03/04/2024"}, {"created_at": "soon"}, {"role": "pirate"}, {"content": 7}]
)
def test_a_bad_record_is_named_and_nothing_is_imported(proxy, bad):
    response = proxy.load(TALK, [user("fine"), user("odd") | bad])
    assert response.status_code == 400
    assert response.json()["error"]["param"] == f"conversations[1].messages[1].{next(iter(bad))}"
    assert proxy.export() == []
