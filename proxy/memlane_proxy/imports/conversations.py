"""The import format, as people really write it."""

from datetime import datetime
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, FailFast, model_validator

from memlane_memory import Conversation, InvalidInput, Message, support
from memlane_proxy.http.body import parse_object
from memlane_proxy.http.times import read_time
from memlane_proxy.http.validation import validated
from memlane_proxy.wire.base import text_of


def _content(value: Any) -> Any:
    support.pause_if_due()  # Checking a body is one long call, and this runs once for each message.
    return "" if value is None else text_of(value) if isinstance(value, list) else value


def _role(value: Any) -> Any:
    return value.strip().lower() if isinstance(value, str) else value


def _conversation_id(value: str) -> str:
    try:
        support.check_id("conversation id", value)
    except InvalidInput as error:
        raise ValueError(str(error)) from None
    return value


class ImportedMessage(BaseModel):
    role: Annotated[Literal["user", "assistant", "system", "developer", "tool", "function"], BeforeValidator(_role)]
    content: Annotated[str, BeforeValidator(_content)]
    created_at: Annotated[datetime | None, BeforeValidator(read_time)] = None
    name: str | None = None
    abandoned: bool = False

    @model_validator(mode="before")
    @classmethod
    def _a_tool_call_needs_no_content(cls, value: Any) -> Any:
        return {"content": ""} | value if isinstance(value, dict) and value.get("tool_calls") else value


class ImportedConversation(BaseModel):
    model_config = ConfigDict(coerce_numbers_to_str=True)

    id: Annotated[str, AfterValidator(_conversation_id)]
    messages: Annotated[list[ImportedMessage], FailFast()]

    def spoken(self) -> Conversation:
        """System text and tool output are never learnt."""
        said = [
            Message(
                each.role,
                support.clipped(each.content, support.LONGEST_READ),
                each.created_at,
                each.name and each.name[: support.MAX_ID_LENGTH],
                abandoned=each.abandoned,
            )
            for each in self.messages
            if each.role == "user" or each.role == "assistant"
        ]
        return Conversation(self.id, said)


class ImportBody(BaseModel):
    conversations: Annotated[list[ImportedConversation], FailFast()]


def read_import(room: support.QueueRoom, data: bytes) -> list[Conversation]:
    sent = parse_object(data)
    # Each conversation is at least one job, which is known long before they are all checked.
    if isinstance(listed := sent.get("conversations"), list):
        room.require(len(listed))
    return [conversation.spoken() for conversation in validated(sent, ImportBody).conversations]
