"""Tells what a record is by its fields: ChatGPT's, Claude's, OpenAI-style, mem0's or our own."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, TypeAlias

from pydantic import TypeAdapter

from memlane_config.values import Retention
from memlane_memory import Conversation, ExportRecord, Fact, UserSettings, support
from memlane_proxy.http.times import read_time
from memlane_proxy.imports.conversations import ImportedConversation
from memlane_proxy.wire.base import Json, dicts, text_of


@dataclass(frozen=True)
class OwnedFact:
    """One of mem0's memories."""

    fact: Fact
    user: str | None


@dataclass(frozen=True)
class LoneMessage:
    """A message on a line of its own. Those that follow each other are one conversation."""

    message: Json


Parsed: TypeAlias = Conversation | OwnedFact | ExportRecord | LoneMessage
_LONGEST_FACT = 20_000
_RETENTION = TypeAdapter(Retention)


def parse(value: Any) -> Parsed:
    """Raises ValueError, or InvalidInput, with the reason."""
    if not isinstance(value, dict):
        raise ValueError("not a JSON object")
    readers: dict[str, Callable[[Json], Parsed]] = {
        "record": _export_record, "mapping": _chatgpt, "chat_messages": _claude, "messages": plain,
        "memory": _mem0, "role": _lone,
    }  # fmt: skip
    if reader := next((reader for name, reader in readers.items() if name in value), None):
        return reader(value)
    raise ValueError("not a conversation, a message or a memory: it has no messages, mapping, role or memory")


def plain(value: Json) -> Conversation:
    """Without an id, a conversation is known by its words, so that importing it again adds nothing."""
    said = (f"{each.get('role')} {text_of(each.get('content'))}" for each in dicts(value["messages"]))
    return ImportedConversation.model_validate(value | {"id": value.get("id") or support.digest(*said)}).spoken()


def _lone(value: Json) -> LoneMessage:
    plain({"messages": [value]})
    return LoneMessage(value)


def _chatgpt(value: Json) -> Conversation:
    if not isinstance(nodes := value["mapping"], dict) or len(dicts(list(nodes.values()))) < len(nodes):
        raise ValueError("mapping: not an object of nodes")
    said = {}
    for name, node in nodes.items():
        for message in dicts([node.get("message")]):
            content, author, metadata = (
                next(iter(dicts([message.get(part)])), {}) for part in ("content", "author", "metadata")
            )
            shown = not metadata.get("is_visually_hidden_from_conversation") and message.get("recipient") in (
                None,
                "all",
            )
            if (
                shown
                and content.get("content_type") in ("text", "multimodal_text")
                and isinstance(content.get("parts"), list)
            ):
                parts = (
                    part if isinstance(part, str) else part.get("text")
                    for part in content["parts"]
                    if isinstance(part, str | dict)
                )
                text = "\n".join(part for part in parts if isinstance(part, str) and part)
                said[name] = {
                    "role": author.get("role"),
                    "content": text,
                    "created_at": message.get("create_time") or value.get("create_time"),
                }
    parents = {name: node.get("parent") for name, node in nodes.items()}
    return _tree(value.get("conversation_id") or value.get("id"), said, parents, value.get("current_node"))


def _claude(value: Json) -> Conversation:
    if not isinstance(value["chat_messages"], list):
        raise ValueError("chat_messages: not a list")
    said, parents, before = {}, {}, None
    for number, message in enumerate(dicts(value["chat_messages"])):
        name = str(message.get("uuid", number))
        # `text` also holds the thinking and notes on tool use, so the parts come first.
        text = text_of(message["content"]) if message.get("content") else message.get("text")
        role = "user" if message.get("sender") == "human" else message.get("sender")
        said[name] = {"role": role, "content": text, "created_at": message.get("created_at") or value.get("created_at")}
        parents[name], before = message.get("parent_message_uuid", before), name
    return _tree(value.get("uuid"), said, parents, value.get("current_leaf_message_uuid"))


def _tree(name: Any, said: Mapping[str, Json], parents: Mapping[str, Any], leaf: Any) -> Conversation:
    """The line that ends at the leaf, or else at the newest message. The other branches follow it, as abandoned."""
    moments = {node: read_time(message["created_at"]) for node, message in said.items()}
    in_time = sorted(said, key=lambda node: moment.timestamp() if (moment := moments[node]) else 0)
    node = leaf if isinstance(leaf, str) and leaf in parents else next(reversed(in_time), None)
    line: dict[str, None] = {}
    while isinstance(node, str) and node in parents and node not in line:
        line[node], node = None, parents[node]
    messages = [said[node] for node in reversed(line) if node in said]
    return plain(
        {"id": name, "messages": messages + [said[node] | {"abandoned": True} for node in in_time if node not in line]}
    )


def _mem0(value: Json) -> OwnedFact:
    if not isinstance(value["memory"], str) or not value["memory"].strip():
        raise ValueError("memory: not a text")
    if len(value["memory"]) > _LONGEST_FACT:
        raise ValueError(f"memory: longer than {_LONGEST_FACT:,} characters")
    user = value.get("user_id")
    moment = read_time(value.get("updated_at") or value.get("created_at"))
    return OwnedFact(Fact(value["memory"], moment), None if user is None else str(user))


def _export_record(value: Json) -> ExportRecord:
    times = {name: each for name, each in value.items() if name.endswith(("_at", "_from", "_until"))}
    moments = {name: moment.isoformat() if (moment := read_time(each)) else None for name, each in times.items()}
    record = ExportRecord.read(value | moments)
    if isinstance(record.value, UserSettings):
        _RETENTION.validate_python(record.value.retention_days)
    return record
