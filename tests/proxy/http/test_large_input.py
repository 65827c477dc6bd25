"""Input that is very large, and what is past a limit."""

import asyncio
import gzip
import json
import subprocess

import pytest

from memlane_memory import Scope, StoreError
from memlane_memory.conversation import spool
from memlane_memory.manage import listings
from memlane_proxy.http import body, child
from memlane_proxy.http.errors import ApiError
from memlane_proxy.wire import outline
from tests.support.proxy import assistant, user

ASKED = "What is my dog called?"


@pytest.fixture
def proxy(start):
    proxy = start(None)
    proxy.tell("My dog is called Miso.")
    return proxy


@pytest.fixture
def processes(monkeypatch):
    real, started = subprocess.Popen, []
    monkeypatch.setattr(
        subprocess, "Popen", lambda *given, **named: started.append(real(*given, **named)) or started[-1]
    )
    return started


@pytest.mark.parametrize("where", ["user", "assistant"])
def test_laughter_is_a_message_like_any_other(proxy, upstream, where):
    laughter = "哈" * 500 + "笑死我了"
    upstream.reply = laughter if where == "assistant" else "Noted."
    proxy.tell(laughter if where == "user" else "Tell me a joke.")
    assert proxy.flush()["failed"] == 0 and laughter in proxy.messages(where)


@pytest.mark.parametrize("more", [{"numbers": [0.5] * 200_000}, {"image": "A" * 9_000_000}], ids=["values", "bytes"])
def test_a_heavy_body_is_read_by_another_process_and_gets_its_block(proxy, upstream, processes, more):
    proxy.chat(ASKED, body=more).raise_for_status()
    assert "Miso" in upstream.last.block and upstream.last.body.items() >= more.items()
    assert ASKED in proxy.messages() and [each.returncode is not None for each in processes] == [True, True]


def test_where_no_process_can_be_started_a_thread_reads_it(proxy, upstream, monkeypatch):
    monkeypatch.setattr(child.sys, "executable", "/no/such/python")
    proxy.chat(ASKED, body={"numbers": [0] * 200_000}).raise_for_status()
    assert "Miso" in upstream.last.block


def test_a_heavy_body_that_is_malformed_gets_the_same_error(proxy):
    refused = proxy.request("POST", "/v1/chat/completions", b'{"numbers": [' + b"0," * 200_000)
    assert (refused.status_code, refused.json()["error"]["code"]) == (400, "invalid_json")


def test_values_are_limited_but_commas_and_brackets_in_text_are_not():
    many = 5_000_001
    assert len(body.parse_object(json.dumps({"text": '\\",[' * many}).encode())["text"]) == 4 * many
    for value in (b"0", b'""'):
        with pytest.raises(ApiError, match="more than 5,000,000 values"):
            body.parse_object(b'{"a": [' + b",".join([value] * many) + b"]}")


def test_of_a_very_long_history_memory_reads_the_end_and_the_provider_gets_all(proxy, upstream):
    history = [each for n in range(outline.MOST_ENTRIES) for each in (user(f"Count {n}."), assistant("Yes."))]
    sent = [{"role": "system", "content": "Be brief."}, *history, user(ASKED)]
    proxy.chat(sent).raise_for_status()
    assert upstream.last.body["messages"][:-1] == sent[:-1] and "Miso" in upstream.last.block
    assert "Answer in plain words" not in upstream.last.block and proxy.messages("user")[1:] == [ASKED]


def test_a_message_past_the_limit_is_sent_whole_and_stored_without_its_middle(proxy, upstream):
    text = "I live in Graz. " + "So it goes. " * 200_000 + "I like figs."
    proxy.chat([user(text) | {"name": "N" * 100_000}]).raise_for_status()
    assert upstream.last.body["messages"][0]["content"].endswith(text)
    assert "Graz" in proxy.block("Do I live in Graz?") and "figs" in proxy.block("Do I like figs?")
    stored = proxy.export()[2]
    assert (len(stored["content"]), len(stored["name"])) == (2_000_000, 256)


def test_a_million_spaces_are_a_chat_like_any_other_with_a_context_size(start):
    response = start(None, context_tokens=1_000_000).chat("a" + " " * 1_100_000 + "b")
    assert (response.status_code, response.headers["x-memory-status"]) == (200, "empty")


def test_a_file_that_unpacks_large_is_read_by_another_process(proxy, processes):
    lines = [{"messages": [user("So it goes. " * 250_000)]}, {"messages": [user("I like figs.")]}]
    report = proxy.upload(gzip.compress("\n".join(map(json.dumps, lines)).encode()))["imported"]
    assert (report["messages"], report["shortened"], len(processes)) == (2, 1, 2)


@pytest.mark.parametrize(("encoding", "letter"), [("utf-8", "哈"), ("utf-16", "a")])
def test_the_import_limit_counts_bytes(start, encoding, letter):
    line = json.dumps({"messages": [user(letter * 600_000)]}, ensure_ascii=False)
    refused = start(None, max_import_mb=1).upload(gzip.compress(line.encode(encoding)))
    assert "MEMLANE_MAX_IMPORT_MB" in refused["error"]["message"]


def test_leaving_a_long_branch_and_coming_back_to_it(proxy, monkeypatch):
    monkeypatch.setattr("memlane_memory.conversation.revisions._TURNS_AT_ONCE", 2)
    history = []
    for n in range(8):
        proxy.chat([*history, user(f"Shelf {n} is empty.")], conversation="c")
        history += [user(f"Shelf {n} is empty."), assistant("Noted.")]
    proxy.chat([*history[:2], user("No shelf is empty.")], conversation="c")
    assert proxy.messages("user")[1:] == ["Shelf 0 is empty.", "No shelf is empty."]
    proxy.chat(history[:-1], conversation="c")
    assert proxy.messages()[2:] == [each["content"] for each in history]


async def test_one_user_cannot_fill_the_spool_for_another():
    async def attempt(name):
        if not stored:
            raise StoreError("The disk is full.")
        stored.append(name)

    def write(name, size):
        return asyncio.ensure_future(waiting.write(Scope(user=name), size, lambda: asyncio.sleep(0, name), attempt))

    waiting, stored = spool.Spool(), []
    writes = [*(write("bob", 4_000_000) for _ in range(30)), *(write("ann", 1000) for _ in range(24))]
    await asyncio.sleep(0)
    stored.append("the store is back")
    await asyncio.gather(*writes, return_exceptions=True)
    assert stored.count("ann") == 24 and 0 < stored.count("bob") < 30


def test_a_fault_of_our_own_is_answered_in_json_and_logged_without_its_text(proxy, monkeypatch, caplog):
    monkeypatch.setattr(listings, "topics", lambda _: int("quince"))
    monkeypatch.setattr("memlane_proxy.chat.request.preferences_of", lambda *_: int("quince"))
    for response in (proxy.request("GET", "/v1/memory/topics"), proxy.chat("Hi")):
        assert (response.status_code, response.json()["error"]["code"]) == (500, "internal_error")
    assert "ValueError" in caplog.text and "quince" not in caplog.text
