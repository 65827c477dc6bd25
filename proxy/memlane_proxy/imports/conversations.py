"""The import format, as people really write it."""

from datetime import UTC, datetime, timedelta
from typing import Annotated, Any, Literal

from dateutil import parser
from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, FailFast, model_validator

from memlane_memory import Conversation, InvalidInput, Message, support
from memlane_proxy.http.body import parse_object
from memlane_proxy.http.validation import validated
from memlane_proxy.wire.base import text_of

_YEARS = range(1971, 2200)
_NUMBER = support.Pattern(r"\d{9,13}(\.\d+)?")
_YEAR_FIRST = support.Pattern(r"\d{4}")
_ZONE_WORDS = support.Pattern(r"(?:GMT|UTC)(?=[+-])| \([\w ]+\)$")
_ZONES = {"UTC": 0, "GMT": 0, "Z": 0}


def read_time(value: Any) -> datetime | None:
    """ISO 8601, seconds or milliseconds since the epoch, or any other spelling that has only one reading."""
    text = "" if value is None else str(value).strip()
    if not text:
        return None
    try:
        if _NUMBER.fullmatch(text):
            moment = datetime.fromtimestamp(float(text) / (1000 if float(text) > 1e11 else 1), UTC)
        else:
            moment = datetime.fromisoformat(text)
    except ValueError:
        moment = _read_other_spelling(text[:100])
    if moment.year in _YEARS and (moment.utcoffset() or timedelta()) % timedelta(minutes=1):
        moment = moment.astimezone(UTC)  # Offsets are stored in whole minutes.
    if moment.year not in _YEARS:
        raise ValueError(f"the year {moment.year} is out of range")
    return moment


def _read_other_spelling(text: str) -> datetime:
    def zone(name: str | None, offset: int | None) -> int | None:
        if name and offset is None and name not in _ZONES:
            raise ValueError(name)
        return offset

    # dateutil reads GMT+2 the POSIX way, as two hours west.
    plain = _ZONE_WORDS.sub("", text)
    # A reading that depends on the order of day and month, or on a default, is a guess.
    guesses = ((False, datetime(2000, 1, 1)), (not _YEAR_FIRST.match(text), datetime(2004, 3, 3)))  # noqa: DTZ001
    try:
        readings = {parser.parse(plain, dayfirst=first, default=default, tzinfos=zone) for first, default in guesses}
    except (ValueError, OverflowError):
        raise ValueError(f"{text!r} is not a date; write it like 2024-03-01T14:30:00Z") from None
    if len(readings) > 1:
        raise ValueError(f"{text!r} can be read in more than one way; write it like 2024-03-01T14:30:00Z")
    return readings.pop()


def _content(value: Any) -> Any:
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
