"""Lists and the agenda as callers see them, and the limits on the fields that make them."""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import date
from typing import Annotated, Any, TypeAlias

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, ValidationError

from memlane_memory.errors import InvalidInput
from memlane_memory.values.views import ItemView, Repeats

LONGEST_LIST_NAME = 80
LONGEST_UNIT = 24
LARGEST_AMOUNT = 10**15
"""Beyond this, a float no longer holds every whole number."""
FIRST_DAY = date(1800, 1, 1)
LAST_DAY = date(2299, 12, 31)


def _one_line(text: str) -> str:
    return " ".join(text.split())


ListName: TypeAlias = Annotated[str, Field(max_length=LONGEST_LIST_NAME), AfterValidator(_one_line)]
CalendarDay: TypeAlias = Annotated[date, Field(ge=FIRST_DAY, le=LAST_DAY)]
Amount: TypeAlias = Annotated[float, Field(gt=-LARGEST_AMOUNT, lt=LARGEST_AMOUNT, allow_inf_nan=False, strict=True)]


class EntryFields(BaseModel):
    """The fields that put an item on a list or on the agenda."""

    model_config = ConfigDict(use_attribute_docstrings=True)

    date: CalendarDay | None = None
    """The day on which it happens, or first happens."""
    until: CalendarDay | None = None
    """The last day of something that spans several, or of its repeats."""
    repeats: Repeats | None = None
    list: ListName | None = None
    """The name of the list that it is an entry of."""
    amount: Amount | None = None
    """A quantity to be summed. It is negative for a refund."""
    unit: Annotated[str, Field(max_length=LONGEST_UNIT), AfterValidator(_one_line)] | None = None


def entry_fields(given: Mapping[str, Any]) -> dict[str, Any]:
    """Validates those of the given fields that are `EntryFields`, and returns them as an item stores them."""
    try:
        fields = EntryFields.model_validate({name: given[name] for name in given.keys() & EntryFields.model_fields})
    except ValidationError as error:
        fault = error.errors()[0]
        raise InvalidInput(f"{fault['loc'][0]}: {fault['msg']}.") from None

    stored = fields.model_dump(mode="json", exclude_unset=True)
    return {name: value if name == "amount" else value or "" for name, value in stored.items()}


@dataclass(frozen=True, kw_only=True)
class Totals:
    """The count and the sums of a list, or of a group of its entries."""

    name: str
    count: int
    totals: dict[str, float]
    """The sums by unit. It is empty if no entry has an amount, or if any is `unchecked`."""
    unchecked: int = 0
    """The number of entries whose amount could not be checked."""


@dataclass(frozen=True, kw_only=True)
class ListView(Totals):
    by_object: list[Totals]
    by_month: list[Totals]
    by_week: list[Totals]
    """Each week has the date of its Monday as its name."""
    entries: list[ItemView]
    """In the order in which they happened."""


@dataclass(frozen=True)
class AgendaEntry:
    """One time that something happens."""

    date: str
    until: str | None
    """The last day, if it spans several."""
    item: ItemView


@dataclass(frozen=True)
class Rereading:
    """The older messages that the extractor has not read for lists and dates."""

    messages: int
    tokens: int
    """An estimate of what reading them costs."""
    queued: int
    """How many of them wait to be read."""
