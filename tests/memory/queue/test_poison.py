"""A job that hangs, or kills its process, every time that it is started."""

import asyncio
import signal
import sys
from contextlib import suppress
from dataclasses import replace

import httpx
import pytest

from memlane_memory import engine
from memlane_memory.learn.indexer import Indexer
from memlane_memory.queue import worker
from memlane_memory.store import messages
from tests.support.background import eventually
from tests.support.proxy import process

pytestmark = pytest.mark.contract

DEADLY = """
import os, signal
from memlane_memory.memories import episodic
from memlane_proxy.cli import main

def split(message, before, real=episodic.split):
    if "poison" in message.content:
        os.kill(os.getpid(), signal.SIGKILL)
    return real(message, before)

episodic.split = split
main()
"""


@pytest.fixture
def hanging(monkeypatch):
    """Indexing hangs on a message with "poison" in it, until this is emptied. It lists the starts."""

    async def index(self, claim, store):
        said = await store.read(lambda tx: messages.by_ids(tx, claim.message_ids))
        if starts and any("poison" in message.content for message in said):
            starts.append(claim.job_ids)
            await asyncio.Event().wait()
        return await real(self, claim, store)

    real, starts = Indexer.run, ["on"]
    monkeypatch.setattr(Indexer, "run", index)
    return starts


def test_a_job_that_kills_its_process_is_set_aside_after_four_starts(tmp_path, upstream, database_url):
    settings = {"embedder": "none", "extraction": "off", "database_url": database_url, "recall_deadline": 20}
    command, deaths = (sys.executable, "-c", DEADLY, "serve"), 1
    with process(tmp_path, upstream, command=command, **settings) as proxy:
        proxy.tell("My dog is called Miso.")
        proxy.flush()
        with suppress(httpx.TransportError):
            proxy.chat("This is poison.")
        assert proxy.process.wait(60) == -signal.SIGKILL
    while deaths < 6:
        try:
            with process(tmp_path, upstream, command=command, **settings) as proxy:
                proxy.flush()
                break
        except (AssertionError, httpx.TransportError):
            deaths += 1
    assert deaths == 4
    with process(tmp_path, upstream, command=command, **settings) as proxy:
        (job,) = proxy.api("GET", "/queue")["failed"]
        assert (job["kind"], job["attempts"]) == ("index", 4) and "Set aside" in job["error"]
        proxy.tell("I live in Graz.")
        assert "Graz" in proxy.block("Where do I live?") and proxy.flush()["failed"] == 1
        proxy.api("DELETE", "")
        assert b"poison" not in proxy.stored_bytes()


def test_a_job_that_hangs_is_set_aside_alone_and_can_be_retried(start, monkeypatch, hanging):
    def lanes_of(*arguments, real=engine.lanes_of):
        lanes = real(*arguments)
        return lanes | {"index": replace(lanes["index"], timeout=1)}

    monkeypatch.setattr(engine, "lanes_of", lanes_of)
    monkeypatch.setattr(worker, "_LONGEST_BACKOFF", 0)
    proxy = start(None)
    proxy.tell("This is poison.", "I live in Graz.", "I like figs.", mode="write")
    assert proxy.flush()["failed"] == 1 and len(hanging[1:]) == 4 and len(proxy.items()) == 2
    hanging.clear()
    proxy.api("POST", f"/queue/{proxy.api('GET', '/queue')['failed'][0]['id']}/retry")
    assert proxy.flush()["failed"] == 0 and "poison" in proxy.block("Did I mention poison?")


def test_hung_jobs_give_up_their_lane_and_being_stopped_is_not_held_against_them(start, monkeypatch, hanging):
    monkeypatch.setattr(worker, "_SLOW", 0.05)
    proxy = start(None)
    for space in "abcd":
        proxy.tell("This is poison.", space=space)
    proxy.tell("I like figs.", user="bob")
    assert len(proxy.items(user="bob")) == 1
    for restarts in range(1, 5):
        eventually(lambda: len(hanging[1:]) == 4 * restarts)  # noqa: B023
        proxy = start(None)
    eventually(lambda: len(hanging[1:]) == 20)
    assert proxy.api("GET", "/queue")["failed"] == []
