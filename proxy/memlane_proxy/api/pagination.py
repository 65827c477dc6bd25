"""The query parameters that filter and page a list, and the functions that make the list's response."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from typing import Annotated, Any, Literal, TypeVar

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


def _utc_if_naive(moment: datetime) -> datetime:
    return moment.replace(tzinfo=moment.tzinfo or UTC)


Id = Annotated[int, Path(ge=0, le=_LARGEST_ID)]
OptionalId = Annotated[int | None, Query(ge=0, le=_LARGEST_ID)]
Moment = Annotated[datetime, BeforeValidator(read_time), AfterValidator(_utc_if_naive)]


@dataclass(frozen=True)
class Window:
    """The page that a request asks for."""

    limit: Annotated[int, Query(ge=1, le=500)] = 50
    cursor: OptionalId = None


WindowDep = Annotated[Window, Depends()]


async def _period(since: Moment | None = None, until: Moment | None = None) -> Filter:
    default = Filter()
    return Filter(
        since=since.timestamp() if since else default.since,
        until=until.timestamp() if until else default.until,
    )


PeriodDep = Annotated[Filter, Depends(_period)]


async def _filter(
    request: Request,
    period: PeriodDep,
    type: ItemType | Literal["message"] | None = None,
    conversation: str | None = None,
    speaker: str | None = None,
    project: Annotated[str | None, Query(description="A working directory, or empty for what belongs to none.")] = None,
    metadata: Annotated[
        str,
        Query(description="A JSON object of values that items must have. `metadata.NAME=value` does the same for one."),
    ] = "{}",
    text: Annotated[str, Query(max_length=2000, description="Items must have it, in any case.")] = "",
    pinned: Annotated[bool | None, Query(description="Of items. Locked ones count as pinned.")] = None,
    private: Annotated[bool | None, Query(description="Of items: whether recall takes them for private.")] = None,
) -> Filter:
    return replace(
        period,
        type=type,
        conversation=conversation,
        speaker=speaker and speaker.strip(),
        project=project,
        metadata=_wanted_metadata(request, metadata),
        text=text,
        pinned=pinned,
        private=private,
    )


def _wanted_metadata(request: Request, metadata: str) -> dict[str, Any]:
    """Returns the values in the `metadata` parameter, updated with those of any `metadata.NAME` parameters."""
    wanted = loads_or_none(metadata.encode(errors="replace"))
    if not isinstance(wanted, dict):
        raise ApiError(400, "invalid_value", 'metadata: It should be a JSON object, like {"plan": "gold"}.', "metadata")

    for name, value in request.query_params.items():
        if name.startswith("metadata."):
            wanted[name.removeprefix("metadata.")] = value
    return wanted


FilterDep = Annotated[Filter, Depends(_filter)]


def page_of(rows: Sequence[T], limit: int, cursor: Callable[[T], int | str]) -> Page[T]:
    """Returns a page of up to `limit` rows. If another page follows, `rows` must hold at least one row more."""
    next_cursor = cursor(rows[limit - 1]) if len(rows) > limit else None
    return Page(data=list(rows[:limit]), next=next_cursor)


def page_from(rows: Sequence[T], skipped: int, limit: int) -> Page[T]:
    """Returns a page of a list that is not ordered by id. Its cursor is the number of rows to skip."""
    return page_of(rows, limit, lambda _: skipped + limit)


async def listed(rows: Iterable[object], under: str = "data", **beside: object) -> Response:
    """Returns a JSON object with the rows `under` one name, and the fields `beside` them: by default a null `next`.

    It is for lists that grow with a user's memory. FastAPI would serialise them on the event loop.
    """

    def write() -> bytes:
        # The list comes last in the object, so the rows can be spliced in before the closing brackets.
        fields = beside or {"next": None}
        opening = dump(fields | {under: []}).removesuffix(b"]}")
        parts = [part for row in with_pauses(rows) for part in (b",", dump(row))]
        return b"".join([opening, *parts[1:], b"]}"])

    return Response(await run_in_background(write, HEAD_START), media_type="application/json")
