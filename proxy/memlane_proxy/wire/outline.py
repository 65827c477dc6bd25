"""A chat's body: the bounded outline that memory works on, and the edits that memory makes to it.

The tokens that each of a request's messages takes, whole and in the forms that a window may send it in.
"""

import json
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import takewhile
from typing import Any

from memlane_memory.for_proxy.helpers import (
    HEADS,
    LONGEST_READ,
    MAX_ID_LENGTH,
    PER_MESSAGE,
    Edit,
    Entry,
    Sizes,
    clipped,
    tokens_of,
    with_pauses,
)
from memlane_proxy.http.body import dump, parse_object
from memlane_proxy.wire.base import Json, WireFormat, dicts

MOST_ENTRIES = 10_000
MOST_CHARACTERS = 8_000_000
"""Of a longer history, memory reads the system prompt and the end. The provider gets all of it."""

_TEXTS = ("model", "user", "safety_identifier")
_STEERING = ("tools", "functions", "response_format", "text", "output_config", "prompt")
_MOST_OPENING = 2
_AN_ENTRY = 100
_MOST_RESULTS = 8
_LONGEST_RESULT = 20_000

_AN_ATTACHMENT = 1000
"""Its tokens depend on the model, and cannot be told from its bytes."""
_ATTACHMENTS = frozenset(
    ("image", "image_url", "input_image", "computer_screenshot", "file", "input_file", "input_audio", "base64", "url")
)
_UNREAD = frozenset(("role", "type", "cache_control", "signature", "encrypted_content", "extra_content", "annotations"))


@dataclass(frozen=True, kw_only=True)
class Outline:
    names: Json
    """The fields that name the model and the user."""
    entries: Sequence[Entry] | None
    size: int
    """Of the entries, in characters."""
    steered: bool
    has_tools: bool
    previous_response: str
    stored_conversation: str
    runs_in_background: bool
    references: Sequence[str]
    """The ids of items that the provider keeps: at most one more than `MOST_ENTRIES`."""

    @property
    def is_chained(self) -> bool:
        """Whether the provider holds the history."""
        return bool(self.previous_response or self.stored_conversation)


def outline_of(wire: WireFormat, data: bytes) -> Outline:
    body = parse_object(data)
    names: Json = {name: body[name] for name in _TEXTS if isinstance(body.get(name), str)}
    if isinstance(metadata := body.get("metadata"), dict) and isinstance(metadata.get("user_id"), str):
        names["metadata"] = {"user_id": metadata["user_id"]}
    entries = wire.entries(body)
    if entries and (len(data) > LONGEST_READ or len(entries) > MOST_ENTRIES):
        entries = _bounded(entries)
    referring = (each for each in dicts(body.get("input")) if each.get("type") in ("item_reference", None))
    kept = body.get("conversation")
    return Outline(
        names=names,
        entries=entries,
        size=sum(map(_size, entries or ())),
        steered=any(map(body.get, _STEERING)),
        has_tools="tools" in body,
        previous_response=str(body.get("previous_response_id") or ""),
        stored_conversation=str(kept.get("id", kept) if isinstance(kept, dict) and kept else kept or "")[
            :MAX_ID_LENGTH
        ],
        runs_in_background=body.get("background") is True,
        references=[str(each["id"]) for each in referring if "id" in each and "role" not in each][: MOST_ENTRIES + 1],
    )


def with_edit(wire: WireFormat, body: Json, edit: Edit) -> Json:
    if edit.shortened:
        body = wire.with_shortened(body, edit.shortened, edit.head)
    if edit.blocks or edit.unthink:
        body = wire.edited(body, edit.blocks, edit.unthink)
    return wire.without(body, edit.cut) if edit.cut else body


def edited(wire: WireFormat, edit: Edit, model: str | None, data: bytes) -> bytes:
    """Returns the body with memory's edit, and under another model's name if one is given."""
    body = with_edit(wire, parse_object(data), edit)
    return dump(body | {"model": model} if model else body)


def _size(entry: Entry) -> int:
    return _AN_ENTRY + len(entry.text) + sum(map(len, entry.results))


def _bounded(entries: Sequence[Entry]) -> list[Entry]:
    def short(entry: Entry) -> Entry:
        name = entry.name and entry.name[:MAX_ID_LENGTH]
        text, results = clipped(entry.text, LONGEST_READ), entry.results[-_MOST_RESULTS:]
        results = [clipped(result, _LONGEST_RESULT) for result in results]
        calls, answers = entry.calls[:_MOST_RESULTS], entry.answers[:_MOST_RESULTS]
        lengths = entry.lengths if len(text) == len(entry.text) else ()
        return replace(entry, text=text, name=name, calls=calls, answers=answers, results=results, lengths=lengths)

    opening = list(map(short, takewhile(lambda entry: entry.role == "system", entries[:_MOST_OPENING])))
    ending, room = [], MOST_CHARACTERS - sum(map(_size, opening))
    for entry in map(short, reversed(entries[len(opening) :][-MOST_ENTRIES:])):
        if (room := room - _size(entry)) < 0:
            break
        ending.append(entry)
    return opening + ending[::-1]


def sizes_of(wire: WireFormat, data: bytes) -> Sizes:
    body = parse_object(data)
    whole, instructions, thinking, shortened = [], set(), {}, {}
    for place, message in with_pauses(enumerate(wire.messages(body))):
        whole.append(tokens := _of_message(message))
        if wire.is_instruction(message):
            instructions.add(place)
        elif wire.shortened(message, 0) is not message:
            shortened[place] = {head: _of_message(wire.shortened(message, head)) for head in HEADS}
        elif (plain := wire.without_thinking(message)) != message:
            thinking[place] = tokens - _of_message(plain)
    prompt = PER_MESSAGE + _of_value(body[wire.prompt]) if body.get(wire.prompt) else 0
    return Sizes(prompt, whole, frozenset(instructions), thinking, shortened)


def _of_message(message: Json) -> int:
    if len(message) == 2 and isinstance(content := message.get("content"), str):
        return PER_MESSAGE + tokens_of(content)
    return PER_MESSAGE + _of_value(message)


def _of_value(value: Any) -> int:
    """Every text in it counts, in whatever field, so that one that is new to us cannot pass the window."""
    if isinstance(value, str):
        return tokens_of(value)
    if isinstance(value, list):
        return sum(PER_MESSAGE + _of_value(each) for each in value)
    if not isinstance(value, dict):
        return 0
    if isinstance(kind := value.get("type"), str) and kind in _ATTACHMENTS:
        return _AN_ATTACHMENT
    return sum(
        tokens_of(json.dumps(each, ensure_ascii=False)) if name == "input" else _of_value(each)
        for name, each in value.items()
        if name not in _UNREAD
    )
