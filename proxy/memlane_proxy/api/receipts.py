"""Routes for receipts, the ratings given to them, and the figures drawn from both."""

import asyncio
from functools import partial
from typing import Annotated

from fastapi import APIRouter, Depends, Query, Request
from pydantic import BaseModel, ConfigDict, Field

from memlane_memory import Costs, ReceiptSummary, ReceiptView, Scope
from memlane_proxy.api.dependencies import AdminDep, ChatScopeDep, ServicesDep, body_of, managed_scope, read_body
from memlane_proxy.api.pagination import PeriodDep, WindowDep, page_of
from memlane_proxy.auth.caller import Caller
from memlane_proxy.auth.identity import names_a_user
from memlane_proxy.providers.prices import known_prices
from memlane_proxy.schemas import Page, ServerStatistics

router = APIRouter(prefix="/v1/memory", tags=["receipts"])


class Rating(BaseModel):
    model_config = ConfigDict(extra="forbid")

    rating: float = Field(ge=0, le=1)


async def _scope_unless_admin(request: Request, services: ServicesDep, space: str = "") -> Scope | None:
    """Returns the named user's scope, or None for an admin who names no user and so means their whole tenant."""
    caller: Caller = request.state.caller
    if caller.role != "admin" or names_a_user(request.state.call, services.front_ends):
        return await managed_scope(request, space)
    caller.require("admin")
    return None


WhoseDep = Annotated[Scope | None, Depends(_scope_unless_admin)]


@router.get("/receipts")
async def list_receipts(
    request: Request, scope: WhoseDep, services: ServicesDep, period: PeriodDep, window: WindowDep
) -> Page[ReceiptSummary]:
    """Newest first: the named user's, or for an admin who names none, the tenant's."""
    if scope:
        read_receipts = partial(services.memory.receipts, scope)
    else:
        read_receipts = partial(services.memory.admin.receipts, request.state.caller.tenant)

    receipts = await read_receipts(where=period, before=window.cursor, limit=window.limit + 1)
    return page_of(receipts, window.limit, lambda receipt: receipt.cursor)


@router.get("/receipts/{receipt_id}")
async def get_receipt(receipt_id: str, request: Request, scope: WhoseDep, services: ServicesDep) -> ReceiptView:
    """What went into one request, in the words that were sent, and what just missed."""
    if scope:
        return await services.memory.receipt(scope, receipt_id, granted=request.state.caller.granted)
    return await services.memory.admin.receipt(request.state.caller.tenant, receipt_id)


@router.post("/receipts/{receipt_id}/rating", openapi_extra=body_of(Rating))
async def rate(receipt_id: str, request: Request, scope: ChatScopeDep, services: ServicesDep) -> Rating:
    """Say how good the reply was, from 0 to 1. A later rating replaces an earlier one."""
    body = await read_body(request, Rating)
    await services.memory.rate(scope, receipt_id, body.rating)
    return body


@router.get("/statistics")
async def statistics(
    caller: AdminDep, services: ServicesDep, hours: Annotated[int, Query(ge=1, le=8760)] = 24
) -> ServerStatistics:
    figures = await services.memory.admin.statistics(caller.confined_to, hours=hours)
    # The counts of skipped chats cover every tenant, so only the server's operator sees them.
    skipped = {} if caller.confined_to else services.observer.skipped
    return ServerStatistics(**dict(figures), skipped=skipped)


@router.get("/costs")
async def costs(
    caller: AdminDep, services: ServicesDep, user: str | None = None, days: Annotated[int, Query(ge=1, le=366)] = 30
) -> Costs:
    """Extraction's calls and tokens, the tokens injected, and those that windows saved: by UTC day, model and user."""
    prices = await asyncio.to_thread(known_prices)
    return await services.memory.admin.costs(caller.confined_to, user=user, days=days, prices=prices)
