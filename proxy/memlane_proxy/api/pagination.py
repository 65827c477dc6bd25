"""Filters and pages, as query parameters."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from typing import Annotated, Literal, TypeVar

from fastapi import Depends, Path, Query, Request, Response
from pydantic import AfterValidator, BeforeValidator

from memlane_memory import Filter, ItemType
from memlane_memory.for_proxy.helpers import HEAD_START, run_in_background, with_pauses
from memlane_proxy.http.body import dump, loads_or_none
from memlane_proxy.http.errors import ApiError
from memlane_proxy.http.times import read_time
from memlane_proxy.schemas import Page

T = TypeVar("T")
_LARGEST_ID = 2**63 - 1

Id = Annotated[int, Path(ge=0, le=_LARGEST_ID)]
OptionalId = Annotated[int | None, Query(ge=0, le=_LARGEST_ID)]
Moment = Annotated[
    datetime, BeforeValidator(read_time), AfterValidator(lambda each: each.replace(tzinfo=each.tzinfo or UTC))
]


@dataclass(frozen=True)
class Window:
    limit: Annotated[int, Query(ge=1, le=500)] = 50
    cursor: OptionalId = None


def page_of(rows: Sequence[T], limit: int, cursor: Callable[[T], int | str]) -> Page[T]:
    """`rows` holds one more than the limit if there are more."""
    return Page(data=list(rows[:limit]), next=cursor(rows[limit - 1]) if len(rows) > limit else None)


def page_from(rows: Sequence[T], skipped: int, limit: int) -> Page[T]:
    """The same for a list that has no order of ids. Its cursor counts rows."""
    return page_of(rows, limit, lambda _: skipped + limit)


async def _period(since: Moment | None = None, until: Moment | None = None) -> Filter:
    usual = Filter()
    return Filter(since=since.timestamp() if since else usual.since, until=until.timestamp() if until else usual.until)


PeriodDep = Annotated[Filter, Depends(_period)]


async def _filter(
    request: Request,
    period: PeriodDep,
    type: ItemType | Literal["message"] | None = None,
    conversation: str | None = None,
    speaker: str | None = None,
    metadata: Annotated[
        str,
        Query(description="A JSON object of values that items must have. `metadata.NAME=value` does the same for one."),
    ] = "{}",
    text: Annotated[str, Query(max_length=2000, description="Items must have it, in any case.")] = "",
    pinned: Annotated[bool | None, Query(description="Of items. Locked ones count as pinned.")] = None,
    private: Annotated[bool | None, Query(description="Of items: whether recall takes them for private.")] = None,
) -> Filter:
    if not isinstance(wanted := loads_or_none(metadata.encode(errors="replace")), dict):
        raise ApiError(400, "invalid_value", 'metadata: It should be a JSON object, like {"plan": "gold"}.', "metadata")
    given = request.query_params.items()
    wanted |= {name.removeprefix("metadata."): value for name, value in given if name.startswith("metadata.")}
    named = replace(period, type=type, conversation=conversation, speaker=speaker, metadata=wanted)
    return replace(named, text=text, pinned=pinned, private=private)


async def listed(rows: Iterable[object], under: str = "data", **beside: object) -> Response:
    """For a list that grows with a user's memory. FastAPI would write it on the event loop."""

    def write() -> bytes:
        opening = dump((beside or {"next": None}) | {under: []}).removesuffix(b"]}")
        parts = [part for row in with_pauses(rows) for part in (b",", dump(row))]
        return b"".join([opening, *parts[1:], b"]}"])

    return Response(await run_in_background(write, HEAD_START), media_type="application/json")


WindowDep = Annotated[Window, Depends()]
FilterDep = Annotated[Filter, Depends(_filter)]
