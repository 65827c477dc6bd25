from concurrent.futures import ThreadPoolExecutor

import pytest

from memlane_memory.text.tokens import count_tokens
from tests.support.proxy import user

ASK = "Where do I live?"


@pytest.mark.parametrize(
    "naming",
    [
        {"user": "zoë/1"},
        {"user": None, "path": "/u/zo%C3%AB%2F1/v1/chat/completions"},
        {"user": None, "headers": {"X-OpenWebUI-User-Id": "zo%C3%AB/1"}},
        {"user": None, "body": {"safety_identifier": "zoë/1", "user": "other"}},
        {"user": None, "body": {"user": "zoë/1"}},
        {"user": "zoë/1", "path": "/u/other/v1/chat/completions", "body": {"user": "other"}},
    ],
)
def test_each_way_of_naming_the_user_reaches_the_same_memory(proxy, naming):
    proxy.tell("I live in Porto.", **naming)
    assert "Porto" in proxy.block(ASK, user="zoë/1")
    assert proxy.block(ASK, user="other") == ""


@pytest.mark.parametrize("body", [{}, {"user": {"id": "ann"}}, {"prompt_cache_key": "ann"}])
def test_a_chat_without_a_user_works_without_memory(proxy, body):
    response = proxy.chat("I live in Porto.", user=None, body=body)
    assert (response.status_code, response.headers["x-memory-status"]) == (200, "skipped; reason=no-user")


def test_the_default_user_takes_requests_that_name_none(start):
    proxy = start(default_user="me")
    proxy.tell("I live in Porto.", user=None)
    assert "Porto" in proxy.block(ASK, user="me")


def test_users_tenants_and_spaces_never_cross(start):
    admin = "the-first-admin-key"
    proxy = start(bootstrap_key=admin)
    other = proxy.request("POST", "/v1/memory/keys", {"tenant": "other"}, key=admin).json()["key"]
    people = {
        "Porto": {"user": "ann", "key": admin},
        "Graz": {"user": "ann1", "key": admin},
        "Leeds": {"user": "Ann", "key": admin},
        "Turku": {"user": "ann", "key": other},
        "Ghent": {"user": "ann1", "key": admin, "space": "fiction"},
    }

    def cities(who):
        block = proxy.block(ASK, **who)
        return [city for city in [*people, "Nantes"] if city in block]

    with ThreadPoolExecutor(5) as pool:
        list(pool.map(lambda city: proxy.tell(f"I live in {city}.", **people[city]), people))
    unfilled = proxy.chat("I live in Nantes.", user="{{USER_ID}}", key=admin)

    assert unfilled.headers["x-memory-status"] == "skipped; reason=placeholder"
    assert cities({"user": "{{USER_ID}}", "key": admin}) == []
    assert [cities(who) for who in people.values()] == [[city] for city in people]
    proxy.request("DELETE", "/v1/memory", **people["Porto"]).raise_for_status()
    assert [cities(who) for who in people.values()] == [[], ["Graz"], ["Leeds"], ["Turku"], ["Ghent"]]
    assert b"Porto" not in proxy.stored_bytes()


@pytest.mark.parametrize(
    ("mode", "status", "injects", "learns"),
    [
        ("on", "recalled", True, True),
        ("read", "recalled", True, False),
        ("write", "write", False, True),
        ("shadow", "shadow", False, True),
        ("off", "off", False, False),
    ],
)
def test_modes(proxy, upstream, mode, status, injects, learns):
    proxy.tell("I live in Porto.")
    response = proxy.chat("I keep bees where I live.", mode=mode)
    assert response.headers["x-memory-status"] == status
    assert ("Porto" in upstream.last.block) == injects
    assert ("I keep bees where I live." in proxy.messages()) == learns


def test_the_block_stays_within_any_budget_and_the_header_counts_it(proxy, upstream):
    proxy.load([user(f"My garden bed number {n} grows {n * 7} tulips, 郁金香, and one pear tree.") for n in range(200)])
    proxy.flush()
    for budget in ("0", "20", "70", "300", "1500"):
        response = proxy.chat("What grows in my garden?", mode="read", budget=budget)
        assert int(response.headers["x-memory-tokens"]) == count_tokens(upstream.last.block) <= int(budget)
        assert bool(upstream.last.block) == (int(budget) >= 70)
    assert "episodic;dur=" in response.headers["server-timing"]


@pytest.mark.parametrize(
    "named", [{"mode": "maybe"}, {"budget": "-1"}, {"timezone": "Mars/Olympus"}, {"user": "a" * 300}, {"user": "a\nb"}]
)
def test_a_bad_header_is_named(proxy, named):
    response = proxy.chat("hi", **named)
    assert response.status_code == 400
    assert f"X-Memory-{next(iter(named)).title()}" in response.json()["error"]["message"]


def test_a_space_in_the_path(proxy):
    in_path = {"user": None, "path": "/u/ann/s/day%20job/v1/chat/completions"}
    proxy.tell("I live in Porto.", **in_path)
    assert "Porto" in proxy.block(ASK, space="day job")
    assert proxy.block(ASK) == proxy.block(ASK, space="other", **in_path) == ""
    assert proxy.request("GET", "/u/ann/s/day%20job/v1/memory/messages", user=None).json()["data"]
    assert proxy.chat(ASK, user=None, path="/u/ann/s/%00/v1/chat/completions").status_code == 400

    # An unset variable must not erase all of the user's spaces.
    assert proxy.request("DELETE", "/u/ann/s//v1/memory", user=None).status_code == 400
    assert "Porto" in proxy.block(ASK, **in_path)
