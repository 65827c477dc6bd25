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

_LONGEST_FACT = 20_000
_CONVERSATION_IDS = ("conversation_id", "session_id", "thread_id", "chat_id")
"""The fields in which a lone message may name its conversation."""
_RETENTION = TypeAdapter(Retention)
_PARAGRAPH = Pattern(r"\n\s*\n")
_FRONT_MATTER = Pattern(r"(?s)\A---\r?\n\w+:.{0,2000}?\n---(?=\r?\n|\Z)")
_HEADING = Pattern(r"(?m)^(?:#{1,6} .*|\*{1,2}[^*\n]{1,80}\*{1,2}:?|-{3,})[ \t]*$")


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


def parse(value: Any) -> Parsed:
    """Reads a record of any known kind. Raises ValueError, or InvalidInput, with the reason why it cannot."""
    if not isinstance(value, dict):
        raise ValueError("not a JSON object")
    reader = _reader_of(value)
    if reader:
        return reader(value)
    raise ValueError("not a conversation, a message or a memory: it has no messages, mapping, role or memory")


def is_record(value: Json) -> bool:
    return _reader_of(value) is not None


def messages_in(value: Any) -> int:
    """Returns the number of messages in a record that cannot be read."""
    if not isinstance(value, dict):
        return 0
    chat = value.get("chat")
    record = chat if isinstance(chat, dict) else value

    nodes = record.get("mapping")
    if isinstance(nodes, dict):
        return sum(bool(node.get("message")) for node in dicts(list(nodes.values())))
    messages = record.get("chat_messages", record.get("messages"))
    if isinstance(messages, list):
        return len(messages)
    return 1 if "role" in record else 0


def _reader_of(value: Json) -> Callable[[Json], Parsed] | None:
    containers = dicts([value.get("chat"), value.get("history")])
    if any("messages" in container or "history" in container for container in containers):
        return _open_webui

    readers: dict[str, Callable[[Json], Parsed]] = {
        "record": _export_record,
        "mapping": _chatgpt,
        "chat_messages": _claude,
        "messages": _plain,
        "memory": _mem0,
        "role": _lone,
        "conversations_memory": _claude_memory,
        "project_memories": _claude_memory,
        "memory_files": _claude_memory,
    }
    for name, reader in readers.items():
        if name in value:
            return reader

    if "state" in value and ("content" in value or "text" in value):
        return _open_memory
    return None


def _plain(value: Json) -> Chat:
    """Reads a conversation in the import format."""
    name = value.get("id") or value.get("conversation_id")
    if not name:
        # Without an id, a conversation is known by its words, so that importing it again adds nothing.
        name = digest(*map(_words, dicts(value["messages"])))
    return Chat(ImportedConversation.model_validate(value | {"id": name}))


def _words(message: Json) -> str:
    return f"{message.get('role')} {text_of(message.get('content'))}"


def _lone(value: Json) -> LoneMessage:
    name = next((value[key] for key in _CONVERSATION_IDS if value.get(key)), None)
    checked = _plain({"id": name, "messages": [value]}).conversation
    return LoneMessage(checked.messages[0], checked.id if name else None, _words(value))


def _chatgpt(value: Json) -> Chat:
    converted = conversations.chatgpt(value)
    kept = [message for message in converted["messages"] if not message[LEFT_OUT]]
    left_out = Counter(message[LEFT_OUT] for message in converted["messages"] if message[LEFT_OUT])
    chat = _plain(converted | {"messages": kept})

    instructions = conversations.custom_instructions(value)
    moment = read_time(value.get("create_time")) if instructions else None
    facts = [Fact(text[:_LONGEST_FACT], moment, kind) for text, kind in instructions]
    return replace(chat, left_out=left_out, instructions=facts)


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
    """Reads Claude's memory, which is prose under headings. Each paragraph becomes an item."""
    texts = [value.get("conversations_memory")]
    projects = value.get("project_memories")
    if isinstance(projects, dict):
        texts.extend(projects.values())
    texts.extend(file.get("content") for file in dicts(value.get("memory_files")))

    facts = []
    for text in texts:
        if not isinstance(text, str):
            continue
        prose = _HEADING.sub("", _FRONT_MATTER.sub("", text))
        for paragraph in _PARAGRAPH.split(prose):
            paragraph = paragraph.strip()
            if paragraph:
                facts.append(Fact(_fact_text(paragraph)))
    return Facts(facts, _owner(value.get("account_uuid")))


def _fact_text(value: Any) -> str:
    if not isinstance(value, str) or not value.strip():
        raise ValueError("memory: not a text")
    if len(value) > _LONGEST_FACT:
        raise ValueError(f"memory: longer than {_LONGEST_FACT:,} characters")
    return value


def _owner(value: Any) -> str | None:
    return None if value is None else str(value)


def _export_record(value: Json) -> ExportRecord:
    """Reads a record of Memlane's own export."""
    times = {}
    for name, written in value.items():
        if name.endswith(("_at", "_from", "_until")):
            moment = read_time(written)
            times[name] = moment.isoformat() if moment else None

    record = ExportRecord.read(value | times)
    if isinstance(record.value, UserSettings):
        _RETENTION.validate_python(record.value.retention_days)
    return record
