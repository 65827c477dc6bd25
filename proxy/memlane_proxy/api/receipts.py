"""Receipts, the ratings given to them, and the figures drawn from both."""

from typing import Annotated

from fastapi import APIRouter, Query, Request
from pydantic import BaseModel, ConfigDict, Field

from memlane_memory import ReceiptView
from memlane_proxy.api.dependencies import AdminDep, ScopeDep, ServicesDep, body_of, read_body
from memlane_proxy.schemas import ServerStatistics

router = APIRouter(prefix="/v1/memory", tags=["receipts"])


class Rating(BaseModel):
    model_config = ConfigDict(extra="forbid")

    rating: float = Field(ge=0, le=1)


@router.get("/receipts/{receipt_id}")
async def get_receipt(receipt_id: str, scope: ScopeDep, services: ServicesDep) -> ReceiptView:
    """What went into one request, and what just missed. What has been erased since is left out."""
    return await services.memory.receipt(scope, receipt_id)


@router.post("/receipts/{receipt_id}/rating", openapi_extra=body_of(Rating))
async def rate(receipt_id: str, request: Request, scope: ScopeDep, services: ServicesDep) -> Rating:
    """Say how good the reply was, from 0 to 1. A later rating replaces an earlier one."""
    given = await read_body(request, Rating)
    await services.memory.rate(scope, receipt_id, given.rating)
    return given


@router.get("/statistics")
async def statistics(
    caller: AdminDep, services: ServicesDep, hours: Annotated[int, Query(ge=1, le=8760)] = 24
) -> ServerStatistics:
    found = await services.memory.admin.statistics(caller.confined_to, hours=hours)
    return ServerStatistics(**dict(found), skipped={} if caller.confined_to else services.observer.skipped)
