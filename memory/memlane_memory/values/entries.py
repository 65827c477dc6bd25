"""The fields that put an item on a list or on the agenda, and their limits."""

from collections.abc import Mapping
from datetime import date
from typing import Annotated, Any, TypeAlias

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, ValidationError

from memlane_memory.errors import InvalidInput
from memlane_memory.values.views import Repeats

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
