"""The import format, as people really write it."""

from collections import Counter
from collections.abc import Set
from datetime import datetime
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, FailFast, model_validator

from memlane_memory import Conversation, InvalidInput, Message, support
from memlane_proxy.http.body import parse_object
from memlane_proxy.http.errors import ApiError
from memlane_proxy.http.times import read_time
from memlane_proxy.http.validation import validated

OTHERS = "of_other_users"
_TEXTS = ("text", "input_text", "output_text", None)
_TIMES = ("timestamp", "create_time", "createdAt")


def _content(value: Any) -> Any:
    support.pause_if_due()  # Checking a body is one long call, and this runs once for each message.
    if not isinstance(value, list):
        return "" if value is None else value
    texts = (part.get("text") if isinstance(part, dict) and part.get("type") in _TEXTS else part for part in value)
    return "\n".join(text for text in texts if isinstance(text, str))


def _person(value: Any) -> str | None:
    named = value.get("id") if isinstance(value, dict) else value
    return None if named in (None, "") else str(named)[: support.MAX_ID_LENGTH]


def _with_time(value: Any) -> Any:
    """Exports leave one name for it null, and use another."""
    if not isinstance(value, dict) or value.get("created_at"):
        return value
    return value | {"created_at": next(filter(None, map(value.get, _TIMES)), None)}


def _role(value: Any) -> Any:
    return value.strip().lower() if isinstance(value, str) else value


def _conversation_id(value: str) -> str:
    try:
        support.check_id("conversation id", value)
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
                support.clipped(each.content, support.LONGEST_READ),
                each.created_at if is_dated else self.created_at,
                each.name and each.name[: support.MAX_ID_LENGTH],
                abandoned=each.abandoned,
            )
            for each in self.messages
            if (each.role == "user" or each.role == "assistant") and not each.why_skipped
        ]
        return Conversation(self.id, said)


class ImportBody(BaseModel):
    conversations: Annotated[list[ImportedConversation], FailFast()]


def read_import(room: support.QueueRoom, data: bytes) -> tuple[list[Conversation], int]:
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
