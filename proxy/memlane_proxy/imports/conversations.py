"""The import format, as people really write it.

Reads a conversation that ChatGPT, Claude or Open WebUI exported into the import format.
"""

from collections import Counter
from collections.abc import Mapping, Set
from datetime import datetime
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, FailFast, model_validator

from memlane_memory import Conversation, InvalidInput, ItemType, Message
from memlane_memory.for_proxy.helpers import LONGEST_READ, MAX_ID_LENGTH, QueueRoom, check_id, clipped, pause_if_due
from memlane_proxy.http.body import parse_object
from memlane_proxy.http.errors import ApiError
from memlane_proxy.http.times import read_time
from memlane_proxy.http.validation import validated
from memlane_proxy.wire.base import Json, all_dicts, dicts, text_of

OTHERS = "of_other_users"
_TEXTS = ("text", "input_text", "output_text", None)
_TIMES = ("timestamp", "create_time", "createdAt")

LEFT_OUT = "left_out"
"""On a message, the reason why it is not imported."""


def _content(value: Any) -> Any:
    pause_if_due()  # Checking a body is one long call, and this runs once for each message.
    if not isinstance(value, list):
        return "" if value is None else value
    texts = (part.get("text") if isinstance(part, dict) and part.get("type") in _TEXTS else part for part in value)
    return "\n".join(text for text in texts if isinstance(text, str))


def _person(value: Any) -> str | None:
    named = value.get("id") if isinstance(value, dict) else value
    return None if named in (None, "") else str(named)[:MAX_ID_LENGTH]


def _with_time(value: Any) -> Any:
    """Exports leave one name for it null, and use another."""
    if not isinstance(value, dict) or value.get("created_at"):
        return value
    return value | {"created_at": next(filter(None, map(value.get, _TIMES)), None)}


def _role(value: Any) -> Any:
    return value.strip().lower() if isinstance(value, str) else value


def _conversation_id(value: str) -> str:
    try:
        check_id("conversation id", value)
    except InvalidInput as error:
        raise ValueError(str(error)) from None
    return value


Time = Annotated[datetime | None, BeforeValidator(read_time)]
Person = Annotated[str | None, BeforeValidator(_person)]


class ImportedMessage(BaseModel):
    role: Annotated[Literal["user", "assistant", "system", "developer", "tool", "function"], BeforeValidator(_role)]
    content: Annotated[str, BeforeValidator(_content)]
    created_at: Time = None
    name: str | None = None
    abandoned: bool = False
    user_id: Person = None
    tool_calls: Annotated[bool, BeforeValidator(bool)] = False

    @model_validator(mode="before")
    @classmethod
    def _as_written(cls, value: Any) -> Any:
        return _with_time({"content": ""} | value if isinstance(value, dict) and value.get("tool_calls") else value)

    @property
    def why_skipped(self) -> str | None:
        """System text and tool output are never learnt."""
        if self.role in ("system", "developer"):
            return "system"
        if self.role in ("tool", "function"):
            return "tool"
        return None if self.content.strip() else "tool" if self.tool_calls else "empty"


class ImportedConversation(BaseModel):
    model_config = ConfigDict(coerce_numbers_to_str=True)

    id: Annotated[str, AfterValidator(_conversation_id)]
    messages: Annotated[list[ImportedMessage], FailFast()]
    created_at: Time = None
    user_id: Person = None

    @model_validator(mode="before")
    @classmethod
    def _as_written(cls, value: Any) -> Any:
        return _with_time(value)

    def people(self) -> set[str]:
        return {name for each in self.messages if each.role == "user" and (name := each.user_id or self.user_id)}

    def of(self, person: str | None, people: Set[str], counts: Counter[str]) -> Self:
        """A reply goes with the message before it, unless it names one of the people itself."""
        if person is None:
            return self
        own, owner = [], self.user_id
        for each in self.messages:
            owner = (each.user_id or self.user_id) if each.role == "user" else owner
            own += [each] if (each.user_id if each.user_id in people else owner) == person else []
        counts[OTHERS] += len(self.messages) - len(own)
        return self.model_copy(update={"messages": own})

    def spoken(self, counts: Counter[str]) -> Conversation:
        """The messages that are not in it are counted, by reason."""
        counts.update(f"skipped_{reason}" for each in self.messages if (reason := each.why_skipped))
        is_dated = any(each.created_at for each in self.messages if not each.why_skipped)
        said = [
            Message(
                each.role,
                clipped(each.content, LONGEST_READ),
                each.created_at if is_dated else self.created_at,
                each.name and each.name[:MAX_ID_LENGTH],
                abandoned=each.abandoned,
            )
            for each in self.messages
            if (each.role == "user" or each.role == "assistant") and not each.why_skipped
        ]
        return Conversation(self.id, said)


class ImportBody(BaseModel):
    conversations: Annotated[list[ImportedConversation], FailFast()]


def read_import(room: QueueRoom, data: bytes) -> tuple[list[Conversation], int]:
    """With the number of empty messages."""
    sent = parse_object(data)
    # Each conversation is at least one job, which is known long before they are all checked.
    if isinstance(listed := sent.get("conversations"), list):
        room.require(len(listed))
    conversations, counts = validated(sent, ImportBody).conversations, Counter[str]()
    if len({name for each in conversations for name in each.people()}) > 1:
        message = "These conversations name several people in user_id. Send each person's as their own user."
        raise ApiError(400, "several_people", message, "user_id")
    return [each.spoken(counts) for each in conversations], counts["skipped_empty"]


def chatgpt(value: Json) -> Json:
    if not isinstance(nodes := value["mapping"], dict) or not all_dicts(list(nodes.values())):
        raise ValueError("mapping: not an object of nodes")
    said = {}
    for name, node in nodes.items():
        for message in dicts([node.get("message")]):
            parts = _object(message, "content").get("parts")
            texts = (
                part.get("text") if isinstance(part, dict) else part
                for part in (parts if isinstance(parts, list) else ())
            )
            said[name] = {
                "role": _object(message, "author").get("role"),
                "content": "\n".join(text for text in texts if isinstance(text, str) and text),
                "created_at": message.get("create_time") or value.get("create_time"),
                LEFT_OUT: "do_not_remember" if value.get("is_do_not_remember") else _why_unseen(message),
            }
    parents = {name: node.get("parent") for name, node in nodes.items()}
    return _tree(value.get("conversation_id") or value.get("id"), said, parents, value.get("current_node"))


def custom_instructions(value: Json) -> list[tuple[str, ItemType]]:
    """What the user had told ChatGPT about themselves, and about how to answer, when this conversation began."""
    kinds: tuple[ItemType, ...] = ("attribute", "rule")
    for node in () if value.get("is_do_not_remember") else value["mapping"].values():
        message = _object(node, "message")
        own, framed = _object(_object(message, "metadata"), "user_context_message_data"), _object(message, "content")
        texts = [own.get("about_user_message"), own.get("about_model_message")]
        if not any(texts):
            quoted = (str(framed.get(name) or "") for name in ("user_profile", "user_instructions"))
            texts = [text.split("```")[1] if "```" in text else text for text in quoted]
        typed = zip(texts, kinds, strict=True)
        if found := [(text.strip(), kind) for text, kind in typed if isinstance(text, str) and text.strip()]:
            return found
    return []


def _why_unseen(message: Json) -> str | None:
    kind, metadata = _object(message, "content").get("content_type"), _object(message, "metadata")
    if kind == "user_editable_context" or metadata.get("is_user_system_message"):
        return "custom_instructions"
    if kind == "model_editable_context" or message.get("recipient") == "bio":
        return "bio"
    if message.get("recipient") not in (None, "all") or _object(message, "author").get("role") == "tool":
        return "tool"
    is_shown = kind in ("text", "multimodal_text") and not metadata.get("is_visually_hidden_from_conversation")
    return None if is_shown else "hidden"


def claude(value: Json) -> Json:
    if not all_dicts(value["chat_messages"]):
        raise ValueError("chat_messages: not a list of messages")
    said, parents, before = {}, {}, None
    for number, message in enumerate(value["chat_messages"]):
        name = str(message.get("uuid", number))
        name = f"{name} {number}" if name in said else name
        # `text` also holds the thinking and notes on tool use, so the parts come first.
        text = text_of(message["content"]) if message.get("content") else message.get("text")
        role = "user" if message.get("sender") == "human" else message.get("sender")
        said[name] = {"role": role, "content": text, "created_at": message.get("created_at") or value.get("created_at")}
        parents[name], before = message.get("parent_message_uuid", before), name
    found = _tree(value.get("uuid"), said, parents, value.get("current_leaf_message_uuid"))
    return found | {"user_id": _object(value, "account").get("uuid")}


def open_webui(value: Json) -> Json:
    """Older exports have no `chat` around the history."""
    chat = _object(value, "chat") or value
    about = {"id": value.get("id") or chat.get("id"), "user_id": value.get("user_id")}
    about["created_at"] = value.get("created_at") or chat.get("timestamp")
    history = _object(chat, "history")
    if not (nodes := _object(history, "messages")):
        return about | {"messages": chat.get("messages")}
    if not all_dicts(list(nodes.values())):
        raise ValueError("history.messages: not an object of messages")
    said = {
        name: {"role": node.get("role"), "content": node.get("content"), "created_at": node.get("timestamp")}
        for name, node in nodes.items()
    }
    parents = {name: node.get("parentId") for name, node in nodes.items()}
    return about | _tree(about["id"], said, parents, history.get("currentId"))


def _tree(name: Any, said: Mapping[str, Json], parents: Mapping[str, Any], leaf: Any) -> Json:
    """The line that ends at the leaf, or else at the newest message. The other branches follow it, as abandoned."""
    moments = {node: read_time(message["created_at"]) for node, message in said.items() if not message.get(LEFT_OUT)}
    in_time = sorted(said, key=lambda node: moment.timestamp() if (moment := moments.get(node)) else 0)
    node = leaf if isinstance(leaf, str) and leaf in parents else next(reversed(in_time), None)
    line: dict[str, None] = {}
    while isinstance(node, str) and node in parents and node not in line:
        line[node], node = None, parents[node]
    messages = [said[node] for node in reversed(line) if node in said]
    return {
        "id": name,
        "messages": messages + [said[node] | {"abandoned": True} for node in in_time if node not in line],
    }


def _object(value: Json, name: str) -> Json:
    return next(iter(dicts([value.get(name)])), {})
