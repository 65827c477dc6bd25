"""Several processes on one PostgreSQL database."""

import asyncio
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from functools import partial

import pytest
from sqlalchemy import create_engine

from memlane_memory import Memory, Options, Scope, StoreError, Turn
from memlane_memory.queue import jobs
from memlane_memory.store import scopes
from memlane_memory.store.backend import hold
from memlane_memory.store.database import Database
from memlane_memory.store.upgrade import START_UP
from tests.support import postgres
from tests.support.background import eventually, free_port
from tests.support.fakes import Stallable
from tests.support.proxy import PROVIDER_KEY, assistant, memlane, user, worker
from tests.support.traffic import Traffic

KEY = "an-admin-key-for-the-tests"


def test_what_is_learnt_or_erased_on_one_holds_on_the_next_request_to_the_other(replica):
    one, other = replica(), replica()
    for first, second in ((one, other), (other, one)):
        first.tell("My dog is called Miso.", "I am allergic to quinces.")
        assert "Miso" in second.block("What is my dog called?")
        (allergy,) = (item for item in first.items() if "quince" in item["text"])
        assert "quince" in second.block("What am I allergic to?")
        first.api("DELETE", f"/items/{allergy['id']}")
        assert "quince" not in second.block("What am I allergic to?")
        first.api("DELETE", "")
        assert second.block("What is my dog called?") == ""


def test_a_block_and_its_receipt_are_at_once_on_the_other(replica, upstream):
    one, other = replica(), replica()
    one.tell("My dog is called Miso.")
    asked = user("What is my dog called?")
    receipt, block = one.chat([asked]).headers["x-memory-receipt"], upstream.last.block
    other.chat([asked, assistant("Noted."), user("Thanks!")])
    assert "Miso" in block and upstream.last.body["messages"][0]["content"].startswith(block)
    assert other.api("GET", f"/receipts/{receipt}")["included"]


def test_a_revocation_holds_on_the_other_after_a_second(replica):
    one, other = replica(None, bootstrap_key=KEY), replica(None, bootstrap_key=KEY)
    made = one.api("POST", "/keys", {}, key=KEY)
    other.tell("Hello", key=made["key"])
    one.api("DELETE", f"/keys/{made['id']}", key=KEY)
    time.sleep(1)
    assert other.chat("Hello", key=made["key"]).status_code == 401


def test_users_who_alternate_between_replicas_are_stored_and_distilled_once(replica, upstream):
    one, other = replica(extraction="on"), replica(extraction="on")
    with Traffic([one.url, other.url], upstream).running() as traffic:
        traffic.more(45)
    traffic.check(other)
    assert one.flush()["extraction"]["turns"] == len(one.messages("user"))
    assert PROVIDER_KEY.encode() not in one.stored_bytes()


async def test_erasure_empties_the_others_cache(tmp_path, postgres_url):
    ann, options = Scope(user="ann"), Options(extraction=False, recall_deadline=20)
    one, other = (Memory(tmp_path, database_url=postgres_url, options=options) for _ in range(2))
    async with one, other:
        await one.remember(ann, Turn("My dog is called Miso."), "Noted.")
        assert "Miso" in (await other.recall(ann, Turn("What is my dog called?"))).block
        await one.erase(ann)
        await asyncio.to_thread(eventually, lambda: not other._indexes._cache.nbytes)


def test_a_turn_that_waits_in_ram_does_not_outlive_an_erasure_elsewhere(replica, monkeypatch):
    def cut_off(connection, scope):
        if waiting:
            raise StoreError("The network is down.")
        return find(connection, scope)

    one, other = replica(None, recall_deadline=0.3), replica(None)
    find, waiting = scopes.find, True
    monkeypatch.setattr(scopes, "find", cut_off)
    assert "learning=delayed" in one.chat("My dog is called Miso.").headers["x-memory-status"]
    other.api("DELETE", "")
    waiting = False
    one.tell("I like tea.")
    one.flush()
    assert one.messages("user") == ["I like tea."]


def test_a_claim_skips_a_scope_that_is_locked(tmp_path, postgres_url):
    def claim(connection):
        return jobs.claim(connection, "index", jobs.Line(1, ""), by=1, limit=1, now=0, lease=100)

    with closing(Database(tmp_path, postgres_url)) as database:
        database.run(
            lambda connection: jobs.add(scopes.find_or_create(connection, Scope(user="ann")), "index", 0), True
        )
        with database.transaction(write=True) as connection:
            scopes.by_id(connection, 1)
            assert database.run(claim, write=True) is None
        assert database.run(claim, write=True)


def test_processes_that_start_at_once_migrate_once(tmp_path, postgres_url):
    def create_key(tenant):
        return memlane(tmp_path, "keys", "create", "--tenant", tenant, database_url=postgres_url)

    waiting = (
        "SELECT 1 FROM pg_locks JOIN pg_database ON oid = database WHERE NOT granted AND datname = current_database()"
    )
    with ThreadPoolExecutor() as threads, create_engine(postgres_url).begin() as connection:
        hold(connection, START_UP)
        started = [threads.submit(create_key, tenant) for tenant in "abc"]
        eventually(lambda: len(postgres.execute(postgres_url, waiting)) == 3, 120)
        connection.commit()
    assert [each.result().returncode for each in started] == [0, 0, 0]


def test_a_worker_distils_with_its_own_key_and_the_proxy_takes_over_when_it_stops(replica, tmp_path, upstream):
    def distilled_with():
        proxy.tell(f"I like tea number {len(upstream.requests)}.")
        proxy.flush()
        return upstream.extractions[-1].headers["authorization"].removeprefix("Bearer ")

    proxy = replica(None, extraction="on")
    settings = {"database_url": proxy.database_url, "embedder": "none"}
    with worker(tmp_path, upstream, **settings):
        assert distilled_with() == PROVIDER_KEY
    assert "never sees a caller's key" in (tmp_path / "log").read_text()
    settings |= {"extraction_model": "small", "extraction_key": "sk-workers"}
    with worker(tmp_path, upstream, "--port", str(port := free_port()), **settings) as working:
        eventually(lambda: distilled_with() == "sk-workers")
        metrics = partial(proxy.http.get, f"http://127.0.0.1:{port}/metrics")
        assert "memlane_extraction_calls_total 1.0" in metrics().text and "memlane_queue_waiting" in metrics().text
        assert metrics(headers={"X-Memory-Key": "mlk_wrong"}).status_code == 401
    assert working.returncode == 0 and distilled_with() == PROVIDER_KEY


def test_replicas_share_a_chroma_server_and_erase_from_it(replica, chroma_server):
    one, other = (replica(chroma_url=chroma_server.url, exact_search_limit=0) for _ in range(2))
    one.load([user("We adopted a greyhound from the shelter.")], [user(f"Shelf {n} is empty.") for n in range(20)])
    one.flush()
    assert chroma_server.sizes() == [21] and "greyhound" in other.block("What breed is my pet?", budget=150)
    chroma_server.stop()
    assert "greyhound" in one.block("What breed is my pet?", budget=150)
    other.api("DELETE", "")
    chroma_server.start()
    eventually(lambda: chroma_server.sizes() == [])


def test_a_replica_that_disagrees_with_those_running_is_refused(replica, embedder):
    first = replica()
    first.tell("My dog is called Miso.")
    for using, settings, named in (
        (Stallable(embedder, "another"), {}, "different embedders"),
        (embedder, {"master_key": "1" * 32}, "different master keys"),
        (embedder, {"retention_days": {"all": 1}}, "different retention"),
        (embedder, {"chroma_url": f"http://127.0.0.1:{free_port()}"}, "different use of Chroma"),
    ):
        with pytest.raises(StoreError, match=named):
            replica(using, **settings)
    assert "Miso" in replica().block("What is my dog called?")


def test_a_database_that_cannot_hold_every_id_is_refused(tmp_path, postgres_server):
    with pytest.raises(StoreError, match="encoding LATIN1"):
        Database(tmp_path, postgres_server.database("ENCODING 'LATIN1' TEMPLATE template0"))


def test_two_sqlite_stores_cannot_share_a_chroma_folder(serve, tmp_path):
    with (
        serve(None),
        pytest.raises(StoreError, match="data folder of its own"),
        serve(None, database_url=f"sqlite:///{tmp_path}/other.db"),
    ):
        pass


def test_a_worker_is_refused_on_sqlite(tmp_path):
    ended = memlane(tmp_path, "worker", embedder="none")
    assert ended.returncode == 1 and "needs PostgreSQL" in ended.stderr


@pytest.mark.parametrize("password", ["secret-word", "secret@word"])
def test_a_database_that_is_out_of_reach_is_reported_without_its_password(tmp_path, password):
    with pytest.raises(StoreError, match=r"refused|%40") as raised:
        Database(tmp_path, f"postgres://memlane:{password}@127.0.0.1:{free_port()}/memlane")
    assert "secret" not in str(raised.value) and "word@" not in str(raised.value)
