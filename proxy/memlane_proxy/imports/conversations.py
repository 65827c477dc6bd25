"""The import format for conversations, and converters to it from the exports of ChatGPT, Claude and Open WebUI.

The models are lenient: they take the format as people really write it.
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
"""The name under which a report counts what belongs to other people."""
LEFT_OUT = "left_out"
"""The field of a converted message that gives the reason why it is not imported."""

_TEXTS = ("text", "input_text", "output_text", None)
_TIMES = ("timestamp", "create_time", "createdAt")
"""Other names for `created_at`."""
_STEP_OPENING = '<details type="'
"""Open WebUI gives a type to its own folded sections. One that a model has written has none."""


def _content(value: Any) -> Any:
    pause_if_due()  # Checking a body is one long call, and this runs once for each message.
    if not isinstance(value, list):
        return "" if value is None else value

    texts = []
    for part in value:
        is_text_part = isinstance(part, dict) and part.get("type") in _TEXTS
        text = part.get("text") if is_text_part else part
        if isinstance(text, str):
            texts.append(text)
    return "\n".join(texts)


def _person(value: Any) -> str | None:
    named = value.get("id") if isinstance(value, dict) else value
    return None if named in (None, "") else str(named)[:MAX_ID_LENGTH]


def _with_time(value: Any) -> Any:
    """Returns the value with `created_at` filled in. Exports leave one name for the time null, and use another."""
    if not isinstance(value, dict) or value.get("created_at"):
        return value
    created_at = next((value[name] for name in _TIMES if value.get(name)), None)
    return value | {"created_at": created_at}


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
        if isinstance(value, dict) and value.get("tool_calls"):
            value = {"content": ""} | value
        return _with_time(value)

    @property
    def why_skipped(self) -> str | None:
        """Returns the reason why the message is not imported, or None. System text and tool output are never learnt."""
        if self.role in ("system", "developer"):
            return "system"
        if self.role in ("tool", "function"):
            return "tool"
        if self.content.strip():
            return None
        return "tool" if self.tool_calls else "empty"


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
        """Returns the ids of those who wrote the conversation's user messages."""
        names = (message.user_id or self.user_id for message in self.messages if message.role == "user")
        return {name for name in names if name}

    def of(self, person: str | None, people: Set[str], counts: Counter[str]) -> Self:
        """Returns the conversation with only this person's messages, and counts the others.

        A reply goes with the message before it, unless it names one of the people itself.
        """
        if person is None:
            return self

        kept = []
        last_speaker = self.user_id
        for message in self.messages:
            if message.role == "user":
                last_speaker = message.user_id or self.user_id
            owner = message.user_id if message.user_id in people else last_speaker
            if owner == person:
                kept.append(message)
        counts[OTHERS] += len(self.messages) - len(kept)
        return self.model_copy(update={"messages": kept})

    def spoken(self, counts: Counter[str]) -> Conversation:
        """Returns what the user and the assistant said. The other messages are counted, by the reason for skipping."""
        reasons = (message.why_skipped for message in self.messages)
        counts.update(f"skipped_{reason}" for reason in reasons if reason)

        is_dated = any(message.created_at for message in self.messages if not message.why_skipped)
        messages = [
            Message(
                message.role,
                clipped(message.content, LONGEST_READ),
                message.created_at if is_dated else self.created_at,
                message.name and message.name[:MAX_ID_LENGTH],
                abandoned=message.abandoned,
            )
            for message in self.messages
            if (message.role == "user" or message.role == "assistant") and not message.why_skipped
        ]
        return Conversation(self.id, messages)


class ImportBody(BaseModel):
    conversations: Annotated[list[ImportedConversation], FailFast()]


def read_import(room: QueueRoom, data: bytes) -> tuple[list[Conversation], int]:
    """Returns the conversations in a request's body, and the number of empty messages that were skipped."""
    body = parse_object(data)
    # Each conversation is at least one job, which is known long before they are all checked.
    unchecked = body.get("conversations")
    if isinstance(unchecked, list):
        room.require(len(unchecked))

    conversations = validated(body, ImportBody).conversations
    people = {name for conversation in conversations for name in conversation.people()}
    if len(people) > 1:
        message = "These conversations name several people in user_id. Send each person's as their own user."
        raise ApiError(400, "several_people", message, "user_id")

    counts: Counter[str] = Counter()
    spoken = [conversation.spoken(counts) for conversation in conversations]
    return spoken, counts["skipped_empty"]


def chatgpt(value: Json) -> Json:
    """Converts a conversation from ChatGPT's export to the import format."""
    nodes = value["mapping"]
    if not isinstance(nodes, dict) or not all_dicts(list(nodes.values())):
        raise ValueError("mapping: not an object of nodes")

    messages = {}
    for name, node in nodes.items():
        message = node.get("message")
        if isinstance(message, dict):
            messages[name] = {
                "role": _object(message, "author").get("role"),
                "content": _chatgpt_text(message),
                "created_at": message.get("create_time") or value.get("create_time"),
                LEFT_OUT: "do_not_remember" if value.get("is_do_not_remember") else _why_unseen(message),
            }

    parents = {name: node.get("parent") for name, node in nodes.items()}
    conversation_id = value.get("conversation_id") or value.get("id")
    return _from_tree(conversation_id, messages, parents, value.get("current_node"))


def _chatgpt_text(message: Json) -> str:
    parts = _object(message, "content").get("parts")
    if not isinstance(parts, list):
        return ""
    texts = (part.get("text") if isinstance(part, dict) else part for part in parts)
    return "\n".join(text for text in texts if isinstance(text, str) and text)


def _why_unseen(message: Json) -> str | None:
    """Returns the reason why ChatGPT does not show a message in the chat, or None if it does."""
    kind = _object(message, "content").get("content_type")
    metadata = _object(message, "metadata")
    if kind == "user_editable_context" or metadata.get("is_user_system_message"):
        return "custom_instructions"
    if kind == "model_editable_context" or message.get("recipient") == "bio":
        return "bio"
    if message.get("recipient") not in (None, "all") or _object(message, "author").get("role") == "tool":
        return "tool"
    is_shown = kind in ("text", "multimodal_text") and not metadata.get("is_visually_hidden_from_conversation")
    return None if is_shown else "hidden"


def custom_instructions(value: Json) -> list[tuple[str, ItemType]]:
    """Returns what the user had told ChatGPT about themselves, and about how to answer, when the conversation began."""
    if value.get("is_do_not_remember"):
        return []

    kinds: tuple[ItemType, ...] = ("attribute", "rule")
    for node in value["mapping"].values():
        typed = zip(_instruction_texts(_object(node, "message")), kinds, strict=True)
        instructions = [(text.strip(), kind) for text, kind in typed if isinstance(text, str) and text.strip()]
        if instructions:
            return instructions
    return []


def _instruction_texts(message: Json) -> list[Any]:
    """Returns a message's text about the user, and its text about how to answer."""
    context = _object(_object(message, "metadata"), "user_context_message_data")
    texts = [context.get("about_user_message"), context.get("about_model_message")]
    if any(texts):
        return texts

    # The content has ChatGPT's own wording around the user's, which is in a fence.
    content = _object(message, "content")
    framed = (str(content.get(name) or "") for name in ("user_profile", "user_instructions"))
    return [text.split("```")[1] if "```" in text else text for text in framed]


def claude(value: Json) -> Json:
    """Converts a conversation from Claude's export to the import format."""
    if not all_dicts(value["chat_messages"]):
        raise ValueError("chat_messages: not a list of messages")

    messages = {}
    parents = {}
    previous = None
    for number, message in enumerate(value["chat_messages"]):
        name = str(message.get("uuid", number))
        if name in messages:
            name = f"{name} {number}"
        # `text` also holds the thinking and notes on tool use, so the parts come first.
        text = text_of(message["content"]) if message.get("content") else message.get("text")
        sender = message.get("sender")
        messages[name] = {
            "role": "user" if sender == "human" else sender,
            "content": text,
            "created_at": message.get("created_at") or value.get("created_at"),
        }
        parents[name] = message.get("parent_message_uuid", previous)
        previous = name

    conversation = _from_tree(value.get("uuid"), messages, parents, value.get("current_leaf_message_uuid"))
    return conversation | {"user_id": _object(value, "account").get("uuid")}


def open_webui(value: Json) -> Json:
    """Converts a conversation from Open WebUI's export to the import format."""
    chat = _object(value, "chat") or value  # Older exports have no `chat` around the history.
    details = {
        "id": value.get("id") or chat.get("id"),
        "user_id": value.get("user_id"),
        "created_at": value.get("created_at") or chat.get("timestamp"),
    }

    history = _object(chat, "history")
    nodes = _object(history, "messages")
    if not nodes:
        listed = chat.get("messages")
        if all_dicts(listed):
            listed = [message | {"content": _open_webui_content(message)} for message in dicts(listed)]
        return details | {"messages": listed}
    if not all_dicts(list(nodes.values())):
        raise ValueError("history.messages: not an object of messages")

    messages = {
        name: {"role": node.get("role"), "content": _open_webui_content(node), "created_at": node.get("timestamp")}
        for name, node in nodes.items()
    }
    parents = {name: node.get("parentId") for name, node in nodes.items()}
    return details | _from_tree(details["id"], messages, parents, history.get("currentId"))


def _open_webui_content(message: Json) -> Any:
    """Returns what a message says. A reply may have its text in `output`, and has its tools' results in its text."""
    content = message.get("content")
    if message.get("role") != "assistant" or not isinstance(content, str | None):
        return content

    text = _without_steps(content or "")
    if text:
        return text
    said = (item.get("content") for item in dicts(message.get("output")) if item.get("type") in ("message", None))
    return _without_steps("\n".join(text_of(parts, ("output_text", "text")) for parts in said))


def _without_steps(reply: str) -> str:
    """Returns a reply without the folded sections in which Open WebUI shows tool calls, code runs and reasoning."""
    first, *rest = reply.split(_STEP_OPENING)
    after_steps = (part.partition("</details>")[2] for part in rest)
    return "\n".join(part.strip() for part in (first, *after_steps) if part.strip())


def _from_tree(conversation_id: Any, messages: Mapping[str, Json], parents: Mapping[str, Any], leaf: Any) -> Json:
    """Returns a tree of messages as a conversation.

    The branch that ends at the leaf, or else at the newest message, comes first. The others follow it, as abandoned.
    """
    oldest_first = sorted(messages, key=lambda node: _timestamp(messages[node]))
    if not isinstance(leaf, str) or leaf not in parents:
        leaf = oldest_first[-1] if oldest_first else None

    branch: dict[str, None] = {}  # An ordered set, from the leaf to the root.
    node = leaf
    while isinstance(node, str) and node in parents and node not in branch:
        branch[node] = None
        node = parents[node]

    current = [messages[node] for node in reversed(branch) if node in messages]
    abandoned = [messages[node] | {"abandoned": True} for node in oldest_first if node not in branch]
    return {"id": conversation_id, "messages": current + abandoned}


def _timestamp(message: Json) -> float:
    """Returns the message's time, or 0 if it has none or is left out."""
    if message.get(LEFT_OUT):
        return 0
    moment = read_time(message["created_at"])
    return moment.timestamp() if moment else 0


def _object(value: Json, name: str) -> Json:
    """Returns the object in a field, or an empty one if the field holds anything else."""
    inner = value.get(name)
    return inner if isinstance(inner, dict) else {}
