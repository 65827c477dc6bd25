"""A user's memory as a whole: import, recall, flush, export and erase."""

import asyncio
from collections.abc import AsyncIterator
from typing import Any

from fastapi import APIRouter, Request
from fastapi.responses import StreamingResponse
from pydantic import BaseModel

from memlane_memory import Imported, Recall, Status
from memlane_proxy.api.dependencies import ManagedScope, Using, read_body
from memlane_proxy.api.imports import Import
from memlane_proxy.body import dump
from memlane_proxy.errors import Skip
from memlane_proxy.identity import preferences_of
from memlane_proxy.turns import locate
from memlane_proxy.wire.chat_completions import ChatCompletions

router = APIRouter(prefix="/v1/memory", tags=["memory"])

_FLUSH_TIMEOUT = 20
# Legal in JSON, but readers that split lines the Unicode way would cut a record there.
_LINE_BREAKS = {character.encode(): b"\\u%04x" % ord(character) for character in "\x85\u2028\u2029"}


@router.post("/conversations")
async def import_conversations(request: Request, scope: ManagedScope, using: Using) -> Imported:
    """Store past conversations. Sending the same ones again adds nothing."""
    body = await read_body(request, Import)
    return await using.memory.import_conversations(scope, await asyncio.to_thread(body.spoken))


class Messages(BaseModel):
    messages: list[dict[str, Any]]


@router.post("/recall")
async def recall(request: Request, scope: ManagedScope, using: Using) -> dict[str, Any]:
    """The block that a chat with these messages would get. No model is called, and nothing is learnt."""
    body, preferences = (
        await read_body(request, Messages),
        preferences_of(request.state.call, using.settings, using.front_ends),
    )
    try:
        turn = locate(
            request.state.call, ChatCompletions().entries(body.model_dump()), preferences, using.front_ends
        ).turn
        found = await using.memory.recall(scope, turn, budget=preferences.budget)
    except Skip:
        found = Recall()
    return {"block": found.block, "tokens": found.tokens, "failed": found.failed}


@router.post("/flush")
async def flush(scope: ManagedScope, using: Using) -> Status:
    """Wait up to 20 seconds for the user's background jobs."""
    return await using.memory.flush(scope, timeout=_FLUSH_TIMEOUT)


@router.get("/export")
async def export(scope: ManagedScope, using: Using) -> StreamingResponse:
    """The user's messages and items as JSON Lines: of one space if it is named, or else of all."""

    async def lines() -> AsyncIterator[bytes]:
        async for record in using.memory.export(scope, all_spaces=not scope.space):
            line = dump(record)
            for raw, escaped in _LINE_BREAKS.items():
                line = line.replace(raw, escaped)
            yield line + b"\n"

    headers = {"X-Content-Type-Options": "nosniff", "Cache-Control": "no-store"}
    return StreamingResponse(lines(), media_type="application/x-ndjson; charset=utf-8", headers=headers)


@router.delete("")
async def erase(scope: ManagedScope, using: Using) -> dict[str, bool]:
    """Erase one space if it is named, or else the whole user. It is done when this answers."""
    await using.memory.erase(scope, all_spaces=not scope.space)
    return {"erased": True}
