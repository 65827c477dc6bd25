"""A chat's body: the bounded outline that memory works on, and the edits that memory makes to it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import takewhile

from memlane_memory import support
from memlane_proxy.http.body import dump, parse_object
from memlane_proxy.wire.base import Entry, Json, WireFormat, dicts

MOST_ENTRIES = 10_000
MOST_CHARACTERS = 8_000_000
"""Of a longer history, memory reads the system prompt and the end. The provider gets all of it."""

_TEXTS = ("model", "user", "safety_identifier")
_STEERING = ("tools", "functions", "response_format", "text", "output_config", "prompt")
_MOST_OPENING = 2
_AN_ENTRY = 100
_MOST_RESULTS = 8
_LONGEST_RESULT = 20_000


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


@dataclass(frozen=True)
class Edit:
    blocks: Mapping[int, str] = field(default_factory=dict)
    unthink: range = range(0)
    model: str | None = None
    cut: range = range(0)
    shortened: Sequence[int] = ()
    head: int = 0
    """The messages whose tool results are shortened, and to how many characters."""

    def with_blocks(self, blocks: Mapping[int, str], unthink: range) -> "Edit":
        """They go after any that it has in the same message."""
        joined = {place: f"{self.blocks[place]}\n\n{blocks[place]}" for place in blocks.keys() & self.blocks.keys()}
        both = range(max(self.unthink.stop, unthink.stop if unthink else 0)) if self.unthink else unthink
        return replace(self, blocks={**self.blocks, **blocks, **joined}, unthink=both)

    def applied_to(self, wire: WireFormat, body: Json) -> Json:
        body = wire.with_shortened(body, self.shortened, self.head) if self.shortened else body
        body = wire.edited(body, self.blocks, self.unthink) if self.blocks or self.unthink else body
        body = wire.without(body, self.cut) if self.cut else body
        return body | {"model": self.model} if self.model else body


def outline_of(wire: WireFormat, data: bytes) -> Outline:
    body = parse_object(data)
    names: Json = {name: body[name] for name in _TEXTS if isinstance(body.get(name), str)}
    if isinstance(metadata := body.get("metadata"), dict) and isinstance(metadata.get("user_id"), str):
        names["metadata"] = {"user_id": metadata["user_id"]}
    entries = wire.entries(body)
    if entries and (len(data) > support.LONGEST_READ or len(entries) > MOST_ENTRIES):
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
            : support.MAX_ID_LENGTH
        ],
        runs_in_background=body.get("background") is True,
        references=[str(each["id"]) for each in referring if "id" in each and "role" not in each][: MOST_ENTRIES + 1],
    )


def edited(wire: WireFormat, edit: Edit, data: bytes) -> bytes:
    return dump(edit.applied_to(wire, parse_object(data)))


def _size(entry: Entry) -> int:
    return _AN_ENTRY + len(entry.text) + sum(map(len, entry.results))


def _bounded(entries: Sequence[Entry]) -> list[Entry]:
    def short(entry: Entry) -> Entry:
        name = entry.name and entry.name[: support.MAX_ID_LENGTH]
        text, results = support.clipped(entry.text, support.LONGEST_READ), entry.results[-_MOST_RESULTS:]
        results = [support.clipped(result, _LONGEST_RESULT) for result in results]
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
