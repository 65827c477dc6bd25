"""Adding a text again, tracing an edited fact, filters, and the counts of posted conversations."""

import pytest

from tests.support.proxy import assistant, user


@pytest.fixture
def proxy(start):
    return start(None)


def test_the_same_text_again_takes_the_kind_that_is_given_and_keeps_it_if_none_is(proxy):
    first = proxy.api("POST", "/items", {"text": "Answer in French."})
    again = proxy.api("POST", "/items", {"text": "Answer in French.", "type": "rule", "pinned": True})
    assert (again["id"], again["type"], again["pinned"]) == (first["id"], "rule", True)
    assert proxy.api("POST", "/items", {"text": "Answer in French."}) == again
    assert "Follow them:\n- Answer in French." in proxy.block("What is 2 + 2?")


def test_the_same_text_again_confirms_a_provisional_item_and_renews_an_expired_one(proxy):
    proxy.tell("I live in Leeds.")
    assert [item["confirmed"] for item in proxy.items()] == [False]
    proxy.api("POST", "/items", {"text": "Has a cold.", "expires_at": "2020-01-01"})
    for text in ("I live in Leeds.", "Has a cold."):
        proxy.api("POST", "/items", {"text": text})
    assert [item["confirmed"] for item in proxy.api("GET", "/profile")["items"]] == [True, True]


def test_the_same_text_under_another_kind_leaves_the_operators_item_alone(proxy):
    keyed = proxy.api("PUT", "/items/by-key/tea", {"text": "Likes tea."})
    for _ in range(2):
        proxy.api("POST", "/items", {"text": "Likes tea.", "type": "preference"})
    assert [item["type"] for item in proxy.items()] == ["attribute", "preference"]
    assert proxy.api("GET", "/items/by-key/tea") == keyed


def test_a_message_is_found_by_its_id_until_it_is_erased(proxy):
    proxy.tell("I live in Leeds.")
    for listed in proxy.api("GET", "/messages")["data"]:
        assert proxy.api("GET", f"/messages/{listed['id']}") == listed
    proxy.api("DELETE", f"/messages/{listed['id']}")
    assert proxy.request("GET", f"/v1/memory/messages/{listed['id']}").status_code == 404


def test_a_search_for_one_word_finds_its_subject_and_not_the_shortest_messages(start, multilingual):
    proxy = start(multilingual)
    subjects = {
        "dog": "My beagle Biscuit pulls on the lead all the time. Any tips?",
        "diet": "I'm vegetarian, give me a quick weeknight dinner idea.",
        "insomnia": "I lie awake until three most nights.",
        "deporte": "Juego al tenis los sábados con mi hermano.",
        "Which instrument do I play?": "I practise the cello for an hour every evening.",
    }
    said = [*subjects.values(), "yesss", "oof", "bit", "fancy", "day 2"]
    proxy.api("POST", "/conversations", {"conversations": [{"id": text, "messages": [user(text)]} for text in said]})
    proxy.flush()

    def found(query):
        return [hit["text"] for hit in proxy.api("GET", f"/search?type=message&q={query}")["data"]]

    assert {query: found(query)[:1] for query in subjects} == {query: [text] for query, text in subjects.items()}
    assert found("submarine") == found("quantum physics") == []


def test_an_edited_fact_keeps_its_source(proxy):
    proxy.tell("I live in Leeds.")
    (item,) = proxy.items()
    for text in ("Lives in north Leeds.", "Lives in Headingley."):
        proxy.api("PATCH", f"/items/{item['id']}", {"text": text})
    sources = proxy.api("GET", f"/items/{item['id']}/sources")["data"]
    assert [(each["role"], each["content"]) for each in sources] == [
        ("user", "I live in Leeds."),
        ("note", "Lives in north Leeds."),
        ("note", "Lives in Headingley."),
    ]


@pytest.mark.contract
@pytest.mark.parametrize(
    ("stored", "typed"),
    [("Émile", " éMI "), ("Дарья", "ДАРЬЯ\u3000"), ("Straße", "STRASSE"), ("İpek", "ipek"), ("Zoë", "zoe\u0308")],
)
def test_filters_ignore_case_in_any_script_and_spaces_at_the_ends(proxy, stored, typed):
    for name in (stored, "bob"):
        proxy.api("POST", "/items", {"text": f"Knows {name}."})
        proxy.api("POST", "/items", {"text": "Likes tea."}, user=name)

    def found(path, **query):
        return proxy.http.get(f"/v1/memory{path}", params=query, headers=proxy.headers()).json()["data"]

    assert [each["id"] for each in found("/users", q=typed)] == [stored]
    assert [each["text"] for each in found("/items", text=typed)] == [f"Knows {stored}."]


def test_empty_messages_are_counted_when_others_are_split_by_speaker(proxy):
    proxy.api("PUT", "/policies/default", {"speaker_prefixes": True})
    group = user("Odile: I keep bees.\nBram: I sail.\nCy: I knit.")
    assert "skipped_empty" not in proxy.load([group]).json()
    with_empty = [group, user(" "), assistant("<think>Hm.</think>")]
    assert proxy.load(with_empty, user="bob").json()["skipped_empty"] == 2


def test_a_speaker_names_the_posted_messages_that_have_no_name_and_filters_conversations(proxy):
    proxy.api("PUT", "/policies/default", {"speaker_prefixes": True})
    conversations = [
        {"id": "bees", "messages": [user("I keep bees."), assistant("Nice.")]},
        {"id": "boats", "messages": [user("Bram: I sail."), user("I row.") | {"name": "Cy"}]},
    ]
    proxy.api("POST", "/conversations?speaker=Odile", {"conversations": conversations})

    speakers = proxy.api("GET", "/speakers")["data"]
    assert {each["name"]: each["messages"] for each in speakers} == {"Odile": 1, "Bram": 1, "Cy": 1}
    for speaker, expected in (("odile", [("bees", 2)]), ("BRAM", [("boats", 2)]), ("nobody", [])):
        listed = proxy.api("GET", f"/conversations?speaker={speaker}")["data"]
        assert [(each["id"], each["messages"]) for each in listed] == expected
