"""Tells what a record is by its fields: a conversation, a message, another memory layer's fact, or our own."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, TypeAlias

from pydantic import TypeAdapter

from memlane_config.values import Retention
from memlane_memory import ExportRecord, Fact, UserSettings
from memlane_memory.for_proxy.helpers import Pattern, digest
from memlane_proxy.http.times import read_time
from memlane_proxy.imports import conversations
from memlane_proxy.imports.conversations import LEFT_OUT, ImportedConversation, ImportedMessage
from memlane_proxy.wire.base import Json, dicts, text_of


@dataclass(frozen=True)
class Chat:
    conversation: ImportedConversation
    left_out: Mapping[str, int] = field(default_factory=dict)
    """By reason, the messages that its export marks as no part of the talk."""
    instructions: Sequence[Fact] = ()


@dataclass(frozen=True)
class Facts:
    facts: Sequence[Fact]
    user: str | None
    inactive: int = 0


@dataclass(frozen=True)
class LoneMessage:
    """A message on a line of its own."""

    message: ImportedMessage
    conversation: str | None
    words: str


Parsed: TypeAlias = Chat | Facts | ExportRecord | LoneMessage
_LONGEST_FACT = 20_000
_RETENTION = TypeAdapter(Retention)
_PARAGRAPH = Pattern(r"\n\s*\n")
_HEADING = Pattern(r"(?m)^(?:#{1,6} .*|\*{1,2}[^*\n]{1,80}\*{1,2}:?|-{3,})[ \t]*$")


def parse(value: Any) -> Parsed:
    """Raises ValueError, or InvalidInput, with the reason."""
    if not isinstance(value, dict):
        raise ValueError("not a JSON object")
    if reader := _reader_of(value):
        return reader(value)
    raise ValueError("not a conversation, a message or a memory: it has no messages, mapping, role or memory")


def is_record(value: Json) -> bool:
    return _reader_of(value) is not None


def messages_in(value: Any) -> int:
    """Of a record that cannot be read."""
    for record in dicts([value]):
        record = next(iter(dicts([record.get("chat")])), record)
        if isinstance(nodes := record.get("mapping"), dict):
            return sum(bool(node.get("message")) for node in dicts(list(nodes.values())))
        listed = record.get("chat_messages", record.get("messages"))
        return len(listed) if isinstance(listed, list) else int("role" in record)
    return 0


def _reader_of(value: Json) -> Callable[[Json], Parsed] | None:
    readers: dict[str, Callable[[Json], Parsed]] = {
        "record": _export_record, "mapping": _chatgpt, "chat_messages": _claude, "messages": _plain,
        "memory": _mem0, "role": _lone, "conversations_memory": _claude_memory, "project_memories": _claude_memory,
    }  # fmt: skip
    if any("messages" in each or "history" in each for each in dicts([value.get("chat"), value.get("history")])):
        return _open_webui
    is_open_memory = "state" in value and ("content" in value or "text" in value)
    return next((reader for name, reader in readers.items() if name in value), _open_memory if is_open_memory else None)


def _plain(value: Json) -> Chat:
    """Without an id, a conversation is known by its words, so that importing it again adds nothing."""
    name = value.get("id") or value.get("conversation_id") or digest(*map(_words, dicts(value["messages"])))
    return Chat(ImportedConversation.model_validate(value | {"id": name}))


def _words(message: Json) -> str:
    return f"{message.get('role')} {text_of(message.get('content'))}"


def _lone(value: Json) -> LoneMessage:
    name = next(filter(None, map(value.get, ("conversation_id", "session_id", "thread_id", "chat_id"))), None)
    checked = _plain({"id": name, "messages": [value]}).conversation
    return LoneMessage(checked.messages[0], checked.id if name else None, _words(value))


def _chatgpt(value: Json) -> Chat:
    read = conversations.chatgpt(value)
    chat = _plain(read | {"messages": [each for each in read["messages"] if not each[LEFT_OUT]]})
    instructions = conversations.custom_instructions(value)
    moment = read_time(value.get("create_time")) if instructions else None
    return replace(
        chat,
        left_out=Counter(each[LEFT_OUT] for each in read["messages"] if each[LEFT_OUT]),
        instructions=[Fact(text[:_LONGEST_FACT], moment, kind) for text, kind in instructions],
    )


def _claude(value: Json) -> Chat:
    return _plain(conversations.claude(value))


def _open_webui(value: Json) -> Chat:
    return _plain(conversations.open_webui(value))


def _mem0(value: Json) -> Facts:
    moment = read_time(value.get("updated_at") or value.get("created_at"))
    return Facts([Fact(_fact_text(value["memory"]), moment)], _owner(value.get("user_id")))


def _open_memory(value: Json) -> Facts:
    if value["state"] != "active":
        return Facts((), _owner(value.get("user_id")), inactive=1)
    return _mem0(value | {"memory": value.get("content", value.get("text"))})


def _claude_memory(value: Json) -> Facts:
    """It is prose under headings, and each paragraph is an item."""
    projects = (text for each in dicts([value.get("project_memories")]) for text in each.values())
    texts = (_HEADING.sub("", text) for text in (value.get("conversations_memory"), *projects) if isinstance(text, str))
    paragraphs = (part.strip() for text in texts for part in _PARAGRAPH.split(text))
    return Facts([Fact(_fact_text(each)) for each in paragraphs if each], _owner(value.get("account_uuid")))


def _fact_text(value: Any) -> str:
    if not isinstance(value, str) or not value.strip():
        raise ValueError("memory: not a text")
    if len(value) > _LONGEST_FACT:
        raise ValueError(f"memory: longer than {_LONGEST_FACT:,} characters")
    return value


def _owner(value: Any) -> str | None:
    return None if value is None else str(value)


def _export_record(value: Json) -> ExportRecord:
    times = {name: each for name, each in value.items() if name.endswith(("_at", "_from", "_until"))}
    moments = {name: moment.isoformat() if (moment := read_time(each)) else None for name, each in times.items()}
    record = ExportRecord.read(value | moments)
    if isinstance(record.value, UserSettings):
        _RETENTION.validate_python(record.value.retention_days)
    return record
