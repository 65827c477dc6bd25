"""Real processes, killed at moments that a seeded generator picks."""

import asyncio
import random
import signal
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import httpx
import pytest

from tests.support import postgres
from tests.support.background import eventually, free_port
from tests.support.proxy import process, user, worker
from tests.support.traffic import USERS, Traffic
from tests.support.upstream import DONE, chunk, completion, findings, stream

QUICK = {"embedder": "none", "recall_deadline": 20, "extraction_model": "m", "extraction_key": "k"}


@pytest.mark.contract
def test_every_completed_turn_is_stored_once_however_the_proxy_is_killed(tmp_path, upstream, database_url):
    chance, port = random.Random(1), free_port()
    settings = QUICK | {"port": port, "database_url": database_url}
    with Traffic([f"http://127.0.0.1:{port}"], upstream).running() as traffic:
        for _ in range(3):
            with process(tmp_path, upstream, **settings) as proxy:
                traffic.more(10)
                time.sleep(chance.random() / 2)
                proxy.process.kill()
    with process(tmp_path, upstream, **settings) as proxy:
        traffic.check(proxy)
    assert traffic.broken


def test_a_killed_workers_jobs_are_taken_over_and_done_once(tmp_path, upstream, postgres_url):
    async def slowly(request):
        await asyncio.sleep(chance.random() / 5)
        return await completion(request, findings())

    chance, settings, upstream.extraction = random.Random(2), QUICK | {"database_url": postgres_url}, slowly
    with process(tmp_path, upstream, **settings) as proxy:
        with Traffic([proxy.url], upstream).running() as traffic:
            for round in range(2):
                with worker(tmp_path, upstream, **settings) as working:
                    proxy.load(
                        *([user(f"Note {round}.{n}.{m} is on the shelf.") for m in range(10)] for n in range(20)),
                        user=f"dee{round}",
                    )
                    traffic.more(8)
                    time.sleep(1 + chance.random() / 2)
                    eventually(
                        lambda: postgres.execute(
                            postgres_url, "SELECT 1 FROM jobs WHERE claim > '' AND kind = 'distil'"
                        )
                    )
                    working.kill()
        for name in ("dee0", "dee1"):
            proxy.flush(user=name)
            assert len(proxy.messages(user=name)) == 200
        traffic.check(proxy)
        assert sum(proxy.flush(user=name)["extraction"]["turns"] for name in USERS) == len(traffic.completed)
    assert not traffic.broken


def test_sigterm_lets_a_stream_finish_and_stores_it(tmp_path, upstream):
    async def slowly(request):
        response = await stream(request, chunk({"content": "Miso is "}))
        while not stopping:
            await asyncio.sleep(0.02)
        await response.write(chunk({"content": "a fine name."}, "stop") + DONE)
        return response

    def refuses_new_ones():
        with suppress(httpx.NetworkError, httpx.RemoteProtocolError):
            return not httpx.get(f"{proxy.url}/healthz", verify=False, trust_env=False)
        return True

    upstream.reply, stopping = slowly, False
    with process(tmp_path, upstream, **QUICK) as proxy, ThreadPoolExecutor() as threads:
        reply = threads.submit(proxy.chat, "My dog is Miso", body={"stream": True})
        eventually(lambda: upstream.requests)
        proxy.process.send_signal(signal.SIGTERM)
        stopping = eventually(refuses_new_ones)
        assert reply.result().content.endswith(DONE) and proxy.process.wait(60) == 0
    with process(tmp_path, upstream, **QUICK) as proxy:
        assert proxy.messages() == ["My dog is Miso", "Miso is a fine name."]
