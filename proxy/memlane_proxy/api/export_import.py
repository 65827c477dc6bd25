"""Moving in and out."""

import asyncio
import tempfile
import time
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import IO, Any

from fastapi import APIRouter, Request
from fastapi.responses import StreamingResponse
from starlette.types import Receive, Scope, Send

from memlane_memory import ChatModel, Imported, MemlaneError
from memlane_memory.errors import ErasedMeanwhile
from memlane_memory.priority import run_by_size, run_in_background
from memlane_memory.store.sqlite import SqliteFile
from memlane_proxy.api.dependencies import ActorDep, ManagedScope, ServicesDep, body_of, read_large_body
from memlane_proxy.http.body import json_line, too_large
from memlane_proxy.http.errors import ApiError
from memlane_proxy.imports.conversations import Import, read_import
from memlane_proxy.imports.importer import Importer
from memlane_proxy.imports.survey import survey

router = APIRouter(prefix="/v1/memory", tags=["import and export"])

_A_FILE = {"requestBody": {"content": {"application/octet-stream": {"schema": {"type": "string", "format": "binary"}}}}}
_PROGRESS_EVERY = 0.25


@router.post("/conversations", openapi_extra=body_of(Import))
async def import_conversations(
    request: Request, scope: ManagedScope, services: ServicesDep, actor: ActorDep
) -> Imported:
    """Store past conversations. Sending the same ones again adds nothing."""
    ticket = await services.manager.context.tickets.read()
    conversations = await read_large_body(request, partial(read_import, await services.manager.queue_room(scope)))
    done = await services.manager.import_conversations(scope, conversations, ticket)
    await services.manager.record_when_possible(scope, actor("import", scope, counts=asdict(done)))
    return done


@router.post("/import", openapi_extra=_A_FILE)
async def import_file(
    request: Request,
    scope: ManagedScope,
    services: ServicesDep,
    actor: ActorDep,
    dry_run: bool = False,
    skip_bad: bool = False,
    distil: bool = False,
    model: str | None = None,
) -> StreamingResponse:
    """Import a file: an account export of ChatGPT or Claude, JSON Lines, mem0's memories, or Memlane's export.

    The answer is JSON Lines: what was `found`, with the tokens that distilling would cost; then progress; and last
    `imported`, or an `error` that says how far it came.
    """

    async def lines() -> AsyncIterator[dict[str, Any]]:
        counted = {"records": found.records, "messages": found.messages, "bad": found.bad, "faults": found.faults}
        shortened = {"shortened": found.shortened} if found.shortened else {}
        yield {
            "found": counted
            | shortened
            | {"distilling_tokens": found.distilling_tokens(services.settings.extraction_batch)}
        }
        if dry_run:
            return
        importer, done, shown = Importer(services.memory, scope, found, distiller, ticket), 0, time.monotonic()
        try:
            async for done in importer.run(file, limit):
                if time.monotonic() - shown > _PROGRESS_EVERY:
                    shown = time.monotonic()
                    yield {"done": done, "of": found.records}
        except ErasedMeanwhile as error:
            yield ApiError(409, "erased_meanwhile", str(error)).in_openai_shape()
            return
        except (MemlaneError, ApiError) as error:
            message = f"{error} {done} of {found.records} records are stored. Send the file again for the rest."
            yield ApiError(503, "import_cut_short", message).in_openai_shape()
            return
        finally:
            event = actor("import", scope, counts=importer.counts)
            await asyncio.shield(services.manager.record_when_possible(scope, event))
        yield {"imported": dict(importer.counts) | {"skipped": found.bad} | shortened}

    limit, ticket = services.settings.max_import_mb * 2**20, await services.manager.context.tickets.read()
    distiller = _distiller(request, services, model) if distil else None
    async with AsyncExitStack() as stack:
        file = await _receive(request, stack, _spare_folder(services), limit)
        await stack.enter_async_context(services.importing.setdefault((scope.tenant, scope.user), asyncio.Lock()))
        found = await run_in_background(partial(survey, file, limit))
        if found.bad and not (skip_bad or dry_run):
            more = f" So are {found.bad - 1} more records." if found.bad > 1 else ""
            raise ApiError(
                400, "bad_record", f"{found.faults[0]}.{more} Nothing was imported; skip_bad imports the rest."
            )
        if not found.records and not found.bad:
            raise ApiError(400, "empty_file", "The file holds no records.")
        return _JsonLines(lines(), stack.pop_all())


@router.get("/export")
async def export(scope: ManagedScope, services: ServicesDep, actor: ActorDep) -> StreamingResponse:
    """The user's messages, items and settings as JSON Lines: of one space if it is named, or else of all."""
    await services.manager.record_when_possible(scope, actor("export", scope))
    return _JsonLines(services.memory.export(scope, all_spaces=not scope.space), AsyncExitStack())


def _distiller(request: Request, services: ServicesDep, name: str | None) -> ChatModel:
    if model := services.extractors.for_request(name, request.state.caller):
        return model
    raise ApiError(
        400, "no_model", "Distilling needs extraction on, and a model: name one, or set MEMLANE_EXTRACTION_MODEL."
    )


def _spare_folder(services: ServicesDep) -> Path:
    backend = services.memory.parts.database.backend
    return backend.path.parent if isinstance(backend, SqliteFile) else services.settings.data_dir


async def _receive(request: Request, stack: AsyncExitStack, folder: Path, limit: int) -> IO[bytes]:
    if int(request.headers.get("content-length", 0)) > limit:
        raise too_large(limit)
    try:
        await asyncio.to_thread(folder.mkdir, 0o700, parents=True, exist_ok=True)
        file = stack.enter_context(tempfile.TemporaryFile(buffering=0, dir=folder))  # noqa: SIM115 - The stack closes it.
        async for chunk in request.state.call.chunks():
            if file.tell() + len(chunk) > limit:
                raise too_large(limit)
            await asyncio.to_thread(_write, file, chunk)
    except OSError as error:
        raise ApiError(507, "no_room", f"The file cannot be held in the data folder: {error.strerror}.") from None
    return file


def _write(file: IO[bytes], data: bytes) -> None:
    """Unbuffered, so that a full disk shows here and not when the file is read or closed."""
    while data:
        data = data[file.write(data) :]


class _JsonLines(StreamingResponse):
    """What it is `holding` is let go when it ends, also if the client has left."""

    def __init__(self, records: AsyncIterator[dict[str, Any]], holding: AsyncExitStack) -> None:
        async def lines() -> AsyncIterator[bytes]:
            async for record in records:
                yield await run_by_size(len(record.get("content", "")), partial(json_line, record))

        headers = {"X-Content-Type-Options": "nosniff", "Cache-Control": "no-store"}
        super().__init__(lines(), media_type="application/x-ndjson; charset=utf-8", headers=headers)
        self._holding = holding

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async with self._holding:
            await super().__call__(scope, receive, send)
