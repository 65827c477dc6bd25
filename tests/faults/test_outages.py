"""Real processes whose database, disk or vector index fails under them."""

import asyncio
import random
import resource
import shutil
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress

import psutil
import pytest

from tests.support import postgres
from tests.support.background import eventually
from tests.support.proxy import COMMAND, environment, process, user
from tests.support.traffic import Traffic
from tests.support.upstream import completion

KEY = "an-admin-key-for-the-tests"
QUICK = {"embedder": "none", "extraction": "off"}


@pytest.fixture
def server(postgres_installed):
    with postgres.running(fsync="off") as running:
        yield running


@contextmanager
def crashed(server):
    server.stop()
    yield
    server.start()


@contextmanager
def frozen(server):
    server.process.send_signal(signal.SIGSTOP)
    children = psutil.Process(server.process.pid).children()
    try:
        for each in children:
            with suppress(psutil.NoSuchProcess):
                each.suspend()
        yield
    finally:
        for each in children:
            with suppress(psutil.NoSuchProcess):
                each.resume()
        server.process.send_signal(signal.SIGCONT)


def test_chats_go_on_in_keyed_mode_while_postgres_crashes_or_hangs(tmp_path, upstream, server):
    settings = QUICK | {"database_url": server.database(), "bootstrap_key": KEY}
    with process(tmp_path, upstream, **settings) as one, process(tmp_path, upstream, **settings) as other:
        with Traffic([one.url, other.url], upstream, key=KEY).running() as traffic:
            for fault in (crashed, frozen):
                traffic.more(20, "recalled")
                with fault(server):
                    traffic.more(6, "store-unavailable")
                    assert one.chat("hi", key="mlk_never-seen").status_code == 503
                    alive, ready = one.http.get("/healthz"), one.http.get("/readyz")
                    assert (alive.status_code, ready.status_code) == (200, 503) and "127.0.0.1" not in ready.text
            traffic.more(20, "recalled")
        traffic.check(one, [turn for turn in traffic.completed if "store-unavailable" not in turn[2]])
    assert not traffic.broken and "Traceback" not in (tmp_path / "log").read_text()


def test_a_reply_that_outlasts_the_outage_is_stored(serve, upstream, server):
    async def when_it_is_back(request):
        while not back:
            await asyncio.sleep(0.02)
        return await completion(request, "Noted.")

    with serve(database_url=server.database(), bootstrap_key=KEY) as proxy, ThreadPoolExecutor() as threads:
        proxy.tell("Hello", key=KEY, mode="off")
        with crashed(server):
            eventually(lambda: "store-unavailable" in proxy.chat("Hi", key=KEY, mode="read").headers["x-memory-status"])
            upstream.reply, back = when_it_is_back, False
            reply = threads.submit(proxy.chat, "My dog is Miso", key=KEY)
            eventually(lambda: b"Miso" in upstream.last.raw)
        back = True
        assert "store-unavailable" in reply.result().headers["x-memory-status"]
        assert proxy.messages("user", key=KEY) == ["My dog is Miso"]


def test_after_a_failover_to_an_older_copy_no_cached_memory_reaches_another_user(serve, server):
    data, old = server.folder / "data", server.folder / "old"
    with serve(None, database_url=server.database()) as proxy:
        with crashed(server):
            shutil.copytree(data, old)
        eventually(lambda: proxy.http.get("/readyz").is_success)
        proxy.tell("My dog is called Miso.")
        assert "Miso" in proxy.block("What is my dog called?")
        with crashed(server):
            owner = data.stat().st_uid
            shutil.rmtree(data)
            for path in [old.rename(data), *data.rglob("*")]:
                shutil.chown(path, owner)
        proxy.tell("My dog is called Pixel.", user="bob")
        block = proxy.block("What is my dog called?", user="bob")
        assert "Pixel" in block and "Miso" not in block


@pytest.mark.skipif(sys.platform != "linux", reason="changes a running process's limits")
def test_a_full_disk_breaks_no_chat_and_loses_no_turn(tmp_path, upstream):
    with process(tmp_path, upstream, **QUICK) as proxy:
        with Traffic([proxy.url], upstream).running() as traffic:
            traffic.more(10, "recalled")
            # From here on no write to a file succeeds, the log's included.
            usual = resource.prlimit(proxy.process.pid, resource.RLIMIT_FSIZE)
            resource.prlimit(proxy.process.pid, resource.RLIMIT_FSIZE, (0, usual[1]))
            traffic.more(6, "learning=delayed")
            assert proxy.load([user("I like tea")]).status_code == 503
            for size in (10, 100_000):
                assert proxy.request("POST", "/v1/memory/import", b"x" * size).json()["error"]["code"] == "no_room"
            assert proxy.messages("user")
            resource.prlimit(proxy.process.pid, resource.RLIMIT_FSIZE, usual)
            traffic.more(10, "recalled")
        eventually(lambda: [entry["action"] for entry in proxy.api("GET", "/audit")["data"]] == ["export"])
        traffic.check(proxy)
    assert not traffic.broken


@pytest.mark.skipif(sys.platform != "linux", reason="limits a process's files")
def test_the_command_exports_from_a_full_disk_on_which_no_server_can_start(tmp_path, upstream):
    with process(tmp_path, upstream, **QUICK) as proxy:
        proxy.tell("My dog is called Miso.")
    command = ["sh", "-c", 'ulimit -f 0; exec "$0" export --user ann', COMMAND]
    done = subprocess.run(command, env=environment(tmp_path, **QUICK), capture_output=True, text=True, check=True)
    assert "Miso" in done.stdout and "not in the audit log" in done.stderr


def test_a_deleted_or_corrupt_chroma_folder_changes_no_recall(tmp_path, upstream):
    def scramble(pattern):
        for path in folder.rglob(pattern):
            path.write_bytes(random.Random(3).randbytes(min(path.stat().st_size, 100_000) or 100))

    def recalls(proxy):
        proxy.flush()
        response = proxy.chat("What breed is my pet?", mode="read", budget=150)
        return response.headers["x-memory-status"] == "recalled" and "greyhound" in upstream.last.block

    def rebuilt(proxy):
        assert recalls(proxy)
        return any(path.read_bytes().startswith(b"SQLite") for path in folder.glob("*/chroma.sqlite3"))

    folder, settings = (
        tmp_path / "data" / "chroma",
        {"exact_search_limit": 0, "extraction": "off", "recall_deadline": 20},
    )
    with process(tmp_path, upstream, **settings) as proxy:
        proxy.load(
            [user("We adopted a greyhound from the shelter.")], [user(f"Shelf {n} is empty.") for n in range(20)]
        )
        assert rebuilt(proxy)
        shutil.rmtree(folder)
        proxy.tell("The bus was late.")
        eventually(lambda: rebuilt(proxy))
    for pattern in ("*.bin", "*.sqlite3"):
        scramble(pattern)
        with process(tmp_path, upstream, **settings) as proxy:
            eventually(lambda: rebuilt(proxy))
