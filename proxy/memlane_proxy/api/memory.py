"""A user's memory as a whole: recall, flush, settings, tending and erasure."""

from functools import partial
from typing import Annotated, Any

from fastapi import APIRouter, Request
from pydantic import AfterValidator, BaseModel, ConfigDict

from memlane_config.values import Retention
from memlane_memory import Category, Due, Recall, Scope, Status, UserSettings
from memlane_memory.for_proxy.helpers import run_by_size, zone_named
from memlane_proxy.api.dependencies import ActorDep, ScopeDep, ServicesDep, body_of, read_body, read_large_body
from memlane_proxy.auth.identity import preferences_of
from memlane_proxy.chat.turns import transcript_of
from memlane_proxy.http.errors import ApiError, Skip
from memlane_proxy.schemas import Block, Erased
from memlane_proxy.wire.chat_completions import ChatCompletions
from memlane_proxy.wire.outline import outline_of

router = APIRouter(prefix="/v1/memory", tags=["memory"])

_FLUSH_TIMEOUT = 20


class RecallBody(BaseModel):
    messages: list[dict[str, Any]]


class SettingsBody(BaseModel):
    """What is left out stays."""

    model_config = ConfigDict(extra="forbid")

    paused: bool = False
    timezone: Annotated[str, AfterValidator(lambda name: zone_named(name) and name)] | None = None
    retention_days: Retention = {}
    undistilled: list[Category] = []


@router.post("/recall", openapi_extra=body_of(RecallBody))
async def recall(request: Request, scope: ScopeDep, services: ServicesDep) -> Block:
    """The block that a chat with these messages would get. No model is called, and nothing is learnt."""
    body, call = await read_large_body(request, partial(outline_of, ChatCompletions())), request.state.call
    if body.entries is None:
        raise ApiError(
            400, "invalid_value", "messages: Input should be a list of objects. Nothing was changed.", "messages"
        )
    preferences = preferences_of(call, request.state.caller, services.settings, services.front_ends)
    try:
        read = partial(transcript_of, call, body, preferences, services.front_ends)
        transcript = await run_by_size(body.size, read)
        found = await services.memory.recall(scope, transcript.turn, budget=preferences.budget)
    except Skip:
        found = Recall()
    denied = {"shared": "denied"} if preferences.is_denied else {}
    return Block(block=found.block, tokens=found.tokens, failed={**found.failed, **denied})


@router.post("/flush")
async def flush(scope: ScopeDep, services: ServicesDep) -> Status:
    """Wait up to 20 seconds for the user's background jobs."""
    return await services.memory.flush(scope, timeout=_FLUSH_TIMEOUT)


@router.get("/settings")
async def get_settings(scope: ScopeDep, services: ServicesDep) -> UserSettings:
    return await services.memory.settings(scope)


@router.patch("/settings", openapi_extra=body_of(SettingsBody))
async def change_settings(request: Request, scope: ScopeDep, services: ServicesDep, actor: ActorDep) -> UserSettings:
    """They hold in all of the user's spaces. A paused memory neither recalls nor learns."""

    changes = (await read_body(request, SettingsBody)).model_dump(exclude_unset=True)
    return await services.memory.change_settings(scope, actor=actor, **changes)


@router.post("/tend")
async def tend(
    request: Request, scope: ScopeDep, services: ServicesDep, dry_run: bool = False, model: str | None = None
) -> Due:
    """What retention and compaction find due. Unless it is a dry run, that is queued now, not at the daily round."""

    lent = None if dry_run else services.extractors.for_request(model, request.state.caller)
    return await services.memory.tend(scope, dry_run=dry_run, model=lent)


@router.delete("")
async def erase(request: Request, scope: ScopeDep, services: ServicesDep, actor: ActorDep) -> Erased:
    """Erase one space if it is named, or else the whole user. It is done when this answers."""
    if not scope.is_shared:
        _refuse_empty_names(request, scope)
    return Erased(erased=await services.memory.erase(scope, all_spaces=not scope.space, actor=actor))


def _refuse_empty_names(request: Request, scope: Scope) -> None:
    """An unset variable leaves a name empty, and more would be erased than was meant."""
    spaces, headers = request.query_params.getlist("space"), request.state.call.headers
    faults = {
        "space": len(set(spaces)) > 1 or not all(map(str.strip, spaces)),
        "X-Memory-Space": "x-memory-space" in headers and not scope.space,
        "X-Memory-User": not headers.get("x-memory-user", "-").strip() and not request.state.caller.user,
    }
    if name := next((name for name, found in faults.items() if found), None):
        message = f"{name} is empty or ambiguous, so nothing was erased. To erase all of a user's spaces, name none."
        raise ApiError(400, "invalid_value", message, name)
