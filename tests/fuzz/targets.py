"""What is fuzzed. Each target takes bytes, and raises if the product mishandles them."""

import gzip
import io
import json
import zipfile
from contextlib import suppress
from dataclasses import asdict

from memlane_memory import ExtractionError, InvalidInput, Policy, Scope, Turn
from memlane_memory.manage.listings import item_view
from memlane_memory.memories.persona.extraction import BatchText, read_answer
from memlane_memory.memories.persona.verification import Verifier
from memlane_memory.store.messages import StoredMessage
from memlane_proxy.chat.handler import relay
from memlane_proxy.http.body import dump, loads_or_none
from memlane_proxy.imports.importer import steps_of
from memlane_proxy.imports.survey import Reading, good_records, survey
from memlane_proxy.wire.chat_completions import ChatCompletions
from memlane_proxy.wire.messages import Messages
from memlane_proxy.wire.responses import Responses
from tests.support.upstream import DONE, chunk, event, finding, findings

_LIMIT = 2**20
_TOLD = "I moved to Porto last May. My sister hates figs. I sprained my ankle yesterday."
_TRANSCRIPT = BatchText.of([StoredMessage(role="user", content=_TOLD, created_at=1.7e9, utc_offset=0)], {0})


class _Stream:
    """Both ends of a relay: the upstream's answer, and the call that it is written to."""

    status, streamed, headers = 200, True, ()

    def __init__(self, data, size):
        self._pieces = [data[at : at + size] for at in range(0, len(data), size)][::-1]
        self.written, self.reply = b"", None

    @property
    def exhausted(self):
        return not self._pieces

    async def read_some(self):
        return self._pieces.pop()

    async def start(self, *_):
        pass

    async def write(self, data, last=False):
        self.written += data

    async def on_reply(self, reply):
        self.reply = (reply.text, list(reply.calls)) if reply.whole else None


def streams(data):
    for wire in (ChatCompletions(), Responses(), Messages()):
        whole, split = _Stream(data, len(data) + 1), _Stream(data, len(data) // (len(data) % 29 + 2) + 1)
        for stream in (whole, split):
            with suppress(StopIteration):  # Nothing here waits, so it needs no event loop.
                relay(stream, stream, wire, stream.on_reply).send(None)
            assert stream.written == data or b"ended before its reply was complete" in stream.written
        assert whole.reply == split.reply
        assert isinstance(wire.read_body(loads_or_none(data)).text, str)


def extraction(data):
    with suppress(ExtractionError):
        _, answer = read_answer(data.decode(errors="surrogateescape"), "findings")
        verifier = Verifier(_TRANSCRIPT, answer, Policy())
        assert all(0 <= start < end <= len(_TOLD) for spans in verifier.quoted.values() for start, end in spans)
        for found in verifier.kept:
            assert found.item.evidence[0].quote in _TOLD and 0 <= found.item.importance <= 1
            json.dumps(asdict(item_view(found.item)), ensure_ascii=False).encode()


def archives(data):
    with suppress(InvalidInput):
        return survey(io.BytesIO(data), Reading(_LIMIT))


async def imports(memory, data):
    """What the first pass accepts can be stored, indexed, recalled, exported, and imported again."""
    if not (found := archives(data)) or not found.records:
        return
    scope = Scope(user="ann")
    await memory.admin.erase_tenant(scope.tenant)
    async for _ in steps_of(await memory.begin_import(scope), good_records(io.BytesIO(data), Reading(_LIMIT)), None):
        pass
    status = await memory.flush(scope, timeout=10)
    assert (status.pending, status.failed) == (0, 0)
    assert (await memory.recall(scope, Turn("Where did I live last year?"))).failed.keys() <= {"embedder"}
    await memory.tend(scope, dry_run=True)
    exported = b"\n".join([dump(record) async for record in memory.export(scope, all_spaces=True)])
    assert not (faults := survey(io.BytesIO(exported), Reading(100 * _LIMIT)).faults), faults
    oldest = (await memory.items(scope, status=None, limit=10**6))[::-1]
    for item in oldest[:3]:
        await memory.history(scope, item.id)
    for item in oldest[:1]:
        await memory.forget(scope, item.id)


def lines(*values):
    return "\n".join(map(json.dumps, values)).encode()


def _zipped(data):
    with zipfile.ZipFile(packed := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr(zipfile.ZipInfo("conversations.json"), data)
    return packed.getvalue()


_WHEN = "2024-03-01T14:30:00+01:00"
_SAID = {"role": "user", "content": "I live in Porto.", "created_at": _WHEN, "name": "Ann"}
_NODE = {"author": {"role": "user"}, "create_time": 1.7e9, "content": {"content_type": "text", "parts": ["I ski."]}}
OWN_MESSAGE = _SAID | {
    "record": "message", "version": 1, "id": 1, "conversation": "c", "retired_at": None, "fingerprint": "f",
    "topic": "home", "space": "",
}  # fmt: skip
OWN_ITEM = {
    "record": "item", "version": 1, "id": 1, "text": "Lives in Porto.", "type": "attribute", "origin": "distilled",
    "status": "current", "subject": "user", "predicate": "lives in", "object": "Porto", "sentiment": "neutral",
    "date_note": "", "importance": 0.5, "pinned": False, "valid_from": _WHEN, "valid_until": None, "expires_at": None,
    "successor": None, "evidence": [{"message": 1, "quote": "I live in Porto."}], "space": "",
}  # fmt: skip
OWN_SETTINGS = {"record": "settings", "version": 1, "timezone": "Asia/Tokyo", "retention_days": {"all": 9}}
_FILES = [
    lines({"conversations": [{"id": "c", "messages": [_SAID, _SAID | {"role": "assistant"}]}]}),
    lines(_SAID, {"messages": [_SAID | {"content": [{"type": "text", "text": "I ski."}], "created_at": "1 May 2024"}]}),
    lines([{"id": "c", "current_node": "a", "mapping": {"a": {"parent": None, "message": _NODE}}}]),
    lines([{"uuid": "c", "chat_messages": [{"uuid": "a", "sender": "human", "text": "I ski.", "created_at": _WHEN}]}]),
    lines({"results": [{"memory": "Skis.", "user_id": "ann", "created_at": _WHEN}]}),
    lines(OWN_MESSAGE, OWN_ITEM | {"successor": 2}, OWN_ITEM | {"id": 2, "text": "Has a home."}, OWN_SETTINGS),
]
_OUTPUT = {"type": "message", "id": "m", "content": [{"type": "output_text", "text": "Hi"}]}
SEEDS = {
    "streams": [
        chunk({"content": "Hé", "tool_calls": [{"id": "a"}]}) + chunk(finish="stop") + DONE,
        event({"type": "response.output_item.done", "item": _OUTPUT})
        + event({"type": "response.completed", "response": {"id": "r", "output": [_OUTPUT]}}),
        event({"delta": {"type": "text_delta", "text": "Hi"}}, "delta") + event({"type": "message_stop"}),
    ],
    "extraction": [
        findings(
            finding("Porto", "Lives in Porto.", predicate="lives in", object="Porto", action="update", id="A")
        ).encode(),
        b"<think>a</think>```json\n"
        + findings(finding("ankle", "Hurt an ankle.", predicate="hurt", object="ankle", lasts="weeks")).encode(),
    ],
    "archives": [*_FILES, gzip.compress(_FILES[1], mtime=0), _zipped(_FILES[2])],
    "imports": _FILES,
}
