"""What an operator looks up: past requests, costs, users, keys, the audit log, the queue and a policy's effect."""

from datetime import UTC, datetime
from urllib.parse import quote

import pytest

from tests.support.background import eventually
from tests.support.fakes import DAY
from tests.support.long_chats import ASKED, long_chat
from tests.support.proxy import assistant, user
from tests.support.upstream import answering, finding, understanding

pytestmark = pytest.mark.contract

ADMIN = {"key": "an-admin-key-of-some-length"}
NOBODY = ADMIN | {"user": None}


def key_for(proxy, **wanted):
    return {"key": proxy.api("POST", "/keys", wanted, **ADMIN)["key"]}


def moment(clock):
    return quote(datetime.fromtimestamp(clock.now(), UTC).isoformat())


def test_receipts_are_listed_for_their_user_or_their_tenants_admin_and_no_one_else(start, clock):
    def ids(query="", **named):
        return [each["id"] for each in proxy.api("GET", f"/receipts{query}", **named)["data"]]

    proxy = start(None, bootstrap_key=ADMIN["key"])
    other, manager = key_for(proxy, tenant="acme", role="admin"), key_for(proxy)
    first = proxy.chat("Hi.", **ADMIN).headers["x-memory-receipt"]
    clock.advance(60)
    between = moment(clock)
    second, bobs = (
        proxy.chat("Hi.", **ADMIN | who).headers["x-memory-receipt"] for who in ({"space": "s"}, {"user": "bob"})
    )

    assert ids(**manager) == [second, first] and ids(space="s", **manager) == [second]
    assert ids(**NOBODY) == [bobs, second, first] and ids(f"?since={between}", **NOBODY) == [bobs, second]
    assert ids(f"?until={between}", **NOBODY) == [first]
    assert ids(f"?cursor={proxy.api('GET', '/receipts?limit=2', **NOBODY)['next']}", **NOBODY) == [first]
    assert proxy.api("GET", f"/receipts/{bobs}", **NOBODY)["user"] == "bob"
    assert ids(user=None, **other) == [] and ids(user=None, **key_for(proxy, user="bob")) == [bobs]
    for who, status in ((other | {"user": None}, 404), (ADMIN, 404), (manager | {"user": None}, 400)):
        assert proxy.request("GET", f"/v1/memory/receipts/{bobs}", **who).status_code == status


def test_costs_are_summed_by_day_and_user_and_outlast_the_receipts(start, clock):
    proxy = start(None, bootstrap_key=ADMIN["key"], extraction="on", receipt_limit=1)
    clock.set("2025-03-07T12:00:00+00:00")
    proxy.tell("My dog is called Miso.", **ADMIN)
    spent = proxy.flush(**ADMIN)["extraction"]
    proxy.chat("What is my dog called?", mode="shadow", **ADMIN)
    proxy.api("GET", "/costs", **ADMIN)
    clock.advance(DAY)
    reply = proxy.chat([*long_chat(), user(ASKED)], window=1200, user="bob", **ADMIN)
    receipt = proxy.api("GET", f"/receipts/{reply.headers['x-memory-receipt']}", **NOBODY)

    costs = proxy.api("GET", "/costs?days=3", **ADMIN)
    assert [(each["day"], each["injected_tokens"], each["saved_tokens"]) for each in costs["by_day"]] == [
        ("2025-03-06", 0, 0),
        ("2025-03-07", 0, 0),
        ("2025-03-08", receipt["tokens"], receipt["tokens_received"] - receipt["tokens_sent"]),
    ]
    assert (costs["by_day"][1]["extraction_calls"], costs["by_day"][1]["extraction_tokens"]) == (1, spent["tokens"])
    assert {each["user"]: bool(each["saved_tokens"]) for each in costs["by_user"]} == {"ann": False, "bob": True}
    assert [each["user"] for each in proxy.api("GET", "/costs?user=bob", **ADMIN)["by_user"]] == ["bob"]
    assert proxy.api("GET", "/costs", **key_for(proxy, tenant="acme", role="admin"))["by_user"] == []


def test_users_are_found_by_part_of_their_id_and_the_audit_log_is_filtered(start, clock):
    def logged(query, who=ADMIN):
        return [(each["action"], each["user"]) for each in proxy.api("GET", f"/audit?{query}", **who)["data"]]

    proxy = start(None, bootstrap_key=ADMIN["key"])
    other = key_for(proxy, tenant="acme", role="admin")
    for name in ("Joanna", "ann", "100%"):
        proxy.api("POST", "/items", {"text": "Keeps bees."}, **ADMIN, user=name)
    for part, found in (("ANN", {"Joanna", "ann"}), ("%25", {"100%"})):
        assert {each["id"] for each in proxy.api("GET", f"/users?q={part}", **ADMIN)["data"]} == found

    clock.advance(60)
    since = moment(clock)
    proxy.api("DELETE", "", **ADMIN)
    assert logged("action=erase") == logged(f"since={since}") == [("erase", "ann")]
    assert logged("tenant=acme") == logged("actor=local") == [("create", None)]
    assert logged("tenant=default", other) == []


def test_a_key_has_a_name_and_a_last_use_and_a_new_tenant_no_space_at_its_ends(start):
    def listed():
        return proxy.api("GET", "/keys", **ADMIN)["data"][-1]

    proxy = start(None, bootstrap_key=ADMIN["key"])
    shop = key_for(proxy, name="Web shop")
    assert (listed()["name"], listed()["last_used_at"]) == ("Web shop", None)
    proxy.tell("Hi.", **shop)
    eventually(lambda: listed()["last_used_at"])
    for tenant in ("acme ", "\u200bacme", "acme\u00a0"):
        refused = proxy.request("POST", "/v1/memory/keys", {"tenant": tenant}, **ADMIN)
        assert refused.status_code == 400 and "space" in refused.text


def test_failed_jobs_have_their_time_are_retried_together_and_say_when_they_wait_for_a_key(start, upstream, clock):
    proxy = start(None, extraction="on")
    upstream.extraction = answering(status=400, text='{"error": {"message": "No.", "code": "content_filter"}}')
    for name in ("ann", "bob"):
        proxy.tell("I keep bees.", user=name)
        proxy.flush(user=name)
    queue = proxy.api("GET", "/queue")
    assert [job["failed_at"] for job in queue["failed"]] == [pytest.approx(clock.now(), abs=300)] * 2
    assert queue["waiting_for_key"] == []

    proxy, upstream.extraction = start(None, extraction="on"), understanding()
    assert proxy.api("POST", "/queue/retry") == {"queued": 2}
    proxy.tell("And I row.")
    proxy.flush()
    assert proxy.api("GET", "/queue")["waiting_for_key"] == [{"tenant": "default", "user": "bob", "jobs": 1}]


def test_a_policy_is_tried_on_a_sample_chat_and_nothing_is_stored(start, upstream):
    def tried(model="m", **policy):
        return proxy.api("POST", "/policies/try", {"policy": policy, "messages": chat, "model": model})

    proxy = start(None, extraction="on")
    chat = [user("I live in Lyon. My card is 4111 1111 1111 1111."), assistant("Order 88213 ships on Friday.")]
    upstream.extraction = understanding(
        finding("I live in Lyon", "Lives in Lyon."), finding("Order 88213 ships", "Order 88213 ships.", type="event")
    )
    plain = tried()
    assert ([item["text"] for item in plain["items"]], plain["rejected"]) == (["Lives in Lyon."], 1)
    assert "4111" not in str(plain) and b"4111" not in upstream.extractions[-1].raw
    found = tried(learn_from=["user", "assistant"], types=["event"], instructions="Keep orders.")
    assert [item["text"] for item in found["items"]] == ["Order 88213 ships."]
    assert b"Keep orders." in upstream.extractions[-1].raw
    assert [item["text"] for item in tried(None)["items"]] == ["I live in Lyon."] and not tried(None)["used_model"]
    assert b"Lyon" not in proxy.stored_bytes()

    upstream.extraction = answering(status=503)
    failed = proxy.request("POST", "/v1/memory/policies/try", {"policy": {}, "messages": chat, "model": "m"})
    assert failed.status_code == 502 and "503" in failed.text
