"""Lists and the agenda over HTTP, and the corrections that a person can make to them."""

import pytest

from tests.support.entries import TODAY

SPENT = {"type": "event", "list": "kitchen spending", "unit": "EUR"}


def add(proxy, text, **fields):
    return proxy.api("POST", "/items", {"text": text, **fields})


def change(proxy, item, **fields):
    return proxy.api("PATCH", f"/items/{item['id']}", fields)


def agenda(proxy, query=""):
    return [(entry["date"], entry["until"]) for entry in proxy.api("GET", f"/agenda{query}")["data"]]


@pytest.mark.contract
def test_lists_are_summed_and_filtered_by_their_days(proxy):
    add(proxy, "Paid the tiler.", **SPENT, amount=940, object="tiles", happened_at="2026-09-03T10:00:00Z")
    add(proxy, "Paid for grout.", **SPENT, amount=0.1, object="Tile", date="2026-09-30")
    add(proxy, "Paid for grout.", **SPENT, amount=0.2, object="tiles", date="2026-10-01")
    keyed = SPENT | {"text": "Paid for the hob.", "amount": 300, "unit": "GBP", "date": "2026-10-02"}
    assert proxy.api("PUT", "/items/by-key/hob", keyed)["amount"] == 300
    add(proxy, "Buy milk.", list="shopping / food")

    assert proxy.api("GET", "/lists")["data"] == [
        {"name": "kitchen spending", "count": 4, "totals": {"EUR": 940.3, "GBP": 300}, "unchecked": 0},
        {"name": "shopping / food", "count": 1, "totals": {}, "unchecked": 0},
    ]
    view = proxy.api("GET", "/lists/kitchen spending?since=2026-09-04&until=2026-10-01")
    assert (view["totals"], [each["count"] for each in view["by_object"]]) == ({"EUR": 0.3}, [2])
    assert [entry["date"] for entry in view["entries"]] == ["2026-09-30", "2026-10-01"]

    latest = proxy.api("GET", "/lists/kitchen spending?limit=1")
    assert (latest["count"], [entry["key"] for entry in latest["entries"]]) == (4, ["hob"])
    assert proxy.api("GET", "/lists/shopping%20%2F%20food")["count"] == 1
    assert proxy.request("GET", "/v1/memory/lists/kitchen spending", user="bob").status_code == 404


def test_the_agenda_expands_repeats(proxy, clock):
    clock.set(TODAY)
    add(proxy, "Rent is due.", happened_at="2026-10-31T00:00:00Z", repeats="monthly")
    add(proxy, "Has the children.", date="2027-02-23", until="2027-02-24", repeats="weekly")
    assert agenda(proxy) == [("2026-12-31", None)]
    assert agenda(proxy, "?since=2027-02-24&until=2027-03-02") == [
        ("2027-02-23", "2027-02-24"),
        ("2027-02-28", None),
        ("2027-03-02", "2027-03-03"),
    ]
    assert ("2027-03-31", None) in agenda(proxy, "?since=2027-03-31&until=2027-03-31")


@pytest.mark.parametrize(
    ("method", "path", "body", "cause"),
    [
        ("GET", "/agenda?since=soon", None, "since"),
        ("GET", "/agenda?since=2027-02-01&until=2027-01-01", None, "until"),
        ("GET", "/agenda?since=2000-01-01&until=2100-01-01", None, "ten years"),
        ("POST", "/items", {"text": "A.", "amount": "lots"}, "amount"),
        ("POST", "/items", {"text": "A.", "amount": 1e300}, "amount"),
        ("POST", "/items", {"text": "A.", "repeats": "often"}, "repeats"),
        ("POST", "/items", {"text": "A.", "list": "x" * 81}, "list"),
        ("POST", "/items", {"text": "A.", "date": "2027-01-05", "until": "2027-01-01"}, "until"),
        ("PUT", "/items/by-key/a", {"text": "A.", "date": "2027-01-05", "until": "2027-01-01"}, "until"),
    ],
)
def test_bad_input_names_its_cause_and_stores_nothing(proxy, method, path, body, cause):
    response = proxy.request(method, f"/v1/memory{path}", body)
    assert response.status_code == 400 and cause in response.json()["error"]["message"]
    assert proxy.export() == []


def test_a_task_is_ticked_off_and_reopened(proxy):
    item = add(proxy, "Renew the passport.", list="to-do", type="event")
    add(proxy, "Clear the gutters.", list="to-do", type="event")
    change(proxy, item, done=True)
    block = proxy.block("What is left on my to-do list?")
    assert 'List "to-do": 1 entry' in block and "passport" not in block
    assert agenda(proxy) == []

    change(proxy, item, done=False)
    assert proxy.api("GET", "/lists/to-do")["count"] == 2


def test_a_corrected_amount_or_day_reaches_the_text_the_totals_and_the_block(proxy, clock):
    clock.set(TODAY)
    tiler = add(proxy, "Paid the tiler 940 euros.", **SPENT, amount=940, object="tiles", date="2026-09-03")
    corrected = change(proxy, tiler, amount=490)
    assert (corrected["text"], corrected["object"], corrected["date"]) == (
        "Paid the tiler 490 euros.",
        "tiles",
        "2026-09-03",
    )
    proxy.flush()
    block = proxy.block("How much have I spent on the kitchen in total?")
    assert "total 490 EUR" in block and "940" not in block
    assert change(proxy, tiler, text="Paid the tiler 500 euros.")["amount"] == 500
    reworded = change(proxy, tiler, text="Paid the tiler, who comes on 10 January.")
    assert (reworded["amount"], reworded["date"]) == (500, "2026-09-03")

    vet = add(proxy, "The vet is on 5 January.", type="event")
    assert agenda(proxy) == [("2027-01-05", None)]
    assert change(proxy, vet, date="2027-01-08")["text"] == "The vet is on 2027-01-08."
    trip = add(proxy, "Away in Porto.", type="event", date="2027-01-10", until="2027-01-12")
    change(proxy, trip, date="2027-01-20")
    assert agenda(proxy) == [("2027-01-08", None), ("2027-01-20", "2027-01-22")]


def test_a_keyed_entry_that_is_put_again_counts_once(proxy):
    entry = SPENT | {"text": "Invoice 7.", "amount": 100, "repeats": "monthly"}
    counts = [
        proxy.api("POST", "/items/batch", {"items": [{"key": "7", **each}]})
        for each in (entry, entry, entry | {"amount": 120})
    ]
    assert [max(each, key=each.get) for each in counts] == ["created", "unchanged", "changed"]
    assert proxy.api("GET", "/lists")["data"][0]["totals"] == {"EUR": 120}


def test_renaming_a_list_merges_it_with_another(proxy):
    add(proxy, "Paid the tiler.", **SPENT, amount=940)
    add(proxy, "Paid for the hob.", **SPENT | {"list": "the refit"}, amount=60)
    merged = proxy.api("PATCH", "/lists/the refit", {"name": "kitchen spending"})
    assert (merged["count"], merged["totals"]) == (2, {"EUR": 1000})
    assert proxy.request("PATCH", "/v1/memory/lists/kitchen spending", {"name": " "}).status_code == 400


def test_the_timeline_goes_by_the_day_of_the_event(proxy):
    add(proxy, "The wedding.", type="event", date="2026-12-06")
    add(proxy, "The move.", type="event", date="2026-03-01")
    add(proxy, "The exam.", type="event", date="2026-07-01")
    days = [change["date"] for change in proxy.api("GET", "/timeline")["data"]]
    assert days == ["2026-12-06", "2026-07-01", "2026-03-01"]
