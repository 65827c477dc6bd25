"""Receipts, the ratings given to them, and the figures drawn from both."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from statistics import mean, stdev
from typing import Annotated, Any, Literal

import numpy as np
from fastapi import APIRouter, Query, Request
from pydantic import BaseModel, ConfigDict, Field

from memlane_memory.errors import NotFound
from memlane_memory.manage.views import iso
from memlane_memory.model import Reason
from memlane_memory.store import items, passages, receipts
from memlane_memory.store.receipts import Arm
from memlane_memory.store.scopes import ScopeTransaction
from memlane_memory.text.dates import DAY
from memlane_proxy.api.dependencies import Admin, ManagedScope, ServicesDep, body_of, read_body

router = APIRouter(prefix="/v1/memory", tags=["receipts"])

_BUCKETS = 48


class Entry(BaseModel):
    kind: Literal["item", "passage"]
    id: int
    text: str
    components: list[str]
    score: float = Field(description="An item's importance, or a passage's worth per token, with the best at 1.")
    messages: list[int]


class ReceiptView(BaseModel):
    id: str
    at: str
    space: str
    status: str
    arm: Arm
    tokens: int
    timings: dict[str, float]
    included: list[Entry]
    missed: list[Entry]
    rating: float | None


class Rating(BaseModel):
    model_config = ConfigDict(extra="forbid")

    rating: float = Field(ge=0, le=1)


class Bucket(BaseModel):
    at: str
    requests: int
    hit_rate: float
    tokens: float
    p50_ms: float
    p95_ms: float


class Group(BaseModel):
    arm: Arm
    requests: int
    ratings: int
    mean: float | None
    margin: float | None = Field(description="Two standard errors, taking each rating as independent.")


class Statistics(BaseModel):
    buckets: list[Bucket]
    groups: list[Group]
    skipped: dict[str, int] = Field(description="By reason, since this server started. Only for its operator.")


@router.get("/receipts/{receipt_id}")
async def get_receipt(receipt_id: str, scope: ManagedScope, services: ServicesDep) -> ReceiptView:
    """What went into one request, and what just missed. What has been erased since is left out."""
    await services.memory.parts.deferred.flush()
    found = await services.memory.parts.database.read(
        partial(receipts.find, scope=scope, receipt_id=receipt_id, since=_oldest(services))
    )
    if found is None:
        raise NotFound("There is no receipt with this id.")
    entries = await services.manager.read(replace(scope, space=found.space), partial(_entries, reasons=found.reasons))
    plain: dict[str, Any] = {
        name: getattr(found, name) for name in ("id", "space", "status", "arm", "tokens", "timings", "rating")
    }
    included, missed = ([entry for shown, entry in entries if shown == wanted] for wanted in (True, False))
    return ReceiptView(at=iso(found.at), included=included, missed=missed, **plain)


@router.post("/receipts/{receipt_id}/rating", openapi_extra=body_of(Rating))
async def rate(receipt_id: str, request: Request, scope: ManagedScope, services: ServicesDep) -> Rating:
    """Say how good the reply was, from 0 to 1. A later rating replaces an earlier one."""
    given = await read_body(request, Rating)
    await services.memory.parts.deferred.flush()
    save = partial(receipts.rate, scope=scope, receipt_id=receipt_id, since=_oldest(services), rating=given.rating)
    if not await services.memory.parts.database.write(save):
        raise NotFound("There is no receipt with this id.")
    return given


@router.get("/statistics")
async def statistics(
    caller: Admin, services: ServicesDep, hours: Annotated[int, Query(ge=1, le=8760)] = 24
) -> Statistics:
    await services.memory.parts.deferred.flush()
    since, width = services.manager.now() - 3600 * hours, 3600 * hours / _BUCKETS
    rows = await services.memory.parts.database.read(partial(receipts.measures, tenant=caller.confined_to, since=since))
    by_time = defaultdict(list)
    for row in rows:
        by_time[row.at // width * width].append((row.tokens, row.milliseconds))
    arms: tuple[Arm, ...] = ("memory", "held-out")
    return Statistics(
        buckets=[_bucket(at, some) for at, some in sorted(by_time.items())],
        groups=[_group(arm, [row.rating for row in rows if row.arm == arm]) for arm in arms],
        skipped={} if caller.confined_to else services.observer.skipped,
    )


def _oldest(services: ServicesDep) -> float:
    return services.manager.now() - DAY * services.settings.receipt_days


def _entries(tx: ScopeTransaction, reasons: Sequence[Reason]) -> list[tuple[bool, Entry]]:
    quoted, entries = passages.texts(tx, [each.id for each in reasons if each.kind == "passage"]), []
    for kind, number, score, components, shown in reasons:
        if kind == "item" and (item := items.by_id(tx, number)):
            text, sources = item.text, [source.message_id for source in item.evidence]
        elif kind == "passage" and number in quoted:
            text, sources = quoted[number][0], [quoted[number][1]]
        else:
            continue
        entries.append(
            (
                shown,
                Entry(kind=kind, id=number, text=text, components=components.split(), score=score, messages=sources),
            )
        )
    return entries


def _bucket(at: float, rows: Sequence[tuple[int, float]]) -> Bucket:
    tokens, delays = np.array(rows).T
    p50, p95 = np.percentile(delays, (50, 95)).round(1)
    return Bucket(
        at=iso(at),
        requests=len(rows),
        hit_rate=(tokens > 0).mean(),
        tokens=tokens.mean().round(),
        p50_ms=p50,
        p95_ms=p95,
    )


def _group(arm: Arm, ratings: Sequence[float | None]) -> Group:
    given = [each for each in ratings if each is not None]
    margin = 2 * stdev(given) / len(given) ** 0.5 if len(given) > 1 else None
    return Group(arm=arm, requests=len(ratings), ratings=len(given), mean=mean(given) if given else None, margin=margin)
