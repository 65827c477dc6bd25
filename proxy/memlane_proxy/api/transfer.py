"""Moving in and out."""

import asyncio
import tempfile
import time
from collections.abc import AsyncIterator
from contextlib import ExitStack
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import IO, Any

from fastapi import APIRouter, Request
from fastapi.responses import StreamingResponse

from memlane_memory import ChatModel, Imported, MemlaneError
from memlane_memory.courtesy import apart
from memlane_memory.encode.importing import require_room
from memlane_memory.store.sqlite import SqliteFile
from memlane_proxy.api.dependencies import Acting, ManagedScope, Using, body_of, read_json, validated
from memlane_proxy.archives.conversations import Import
from memlane_proxy.archives.importer import Importer, survey
from memlane_proxy.body import dump, too_large
from memlane_proxy.errors import ApiError
from memlane_proxy.wire.base import dicts

router = APIRouter(prefix="/v1/memory", tags=["import and export"])

# Legal in JSON, but readers that split lines the Unicode way would cut a record there.
_LINE_BREAKS = {character.encode(): b"\\u%04x" % ord(character) for character in "\x85\u2028\u2029"}
_A_FILE = {"requestBody": {"content": {"application/octet-stream": {"schema": {"type": "string", "format": "binary"}}}}}
_PROGRESS_EVERY = 0.25


@router.post("/conversations", openapi_extra=body_of(Import))
async def import_conversations(request: Request, scope: ManagedScope, using: Using, acting: Acting) -> Imported:
    """Store past conversations. Sending the same ones again adds nothing."""
    sent, options = await read_json(request), using.manager.context.options
    # Each conversation is at least one job, which is known long before they are all checked.
    await using.manager.read(
        scope, partial(require_room, jobs_more=len(dicts(sent.get("conversations"))), options=options)
    )
    body = await validated(sent, Import)
    done = await using.memory.import_conversations(scope, await apart(body.spoken))
    await using.manager.record(acting("import", scope, counts=asdict(done)))
    return done


@router.post("/import", openapi_extra=_A_FILE)
async def import_file(
    request: Request,
    scope: ManagedScope,
    using: Using,
    acting: Acting,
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
        with keeping:
            counted = {"records": found.records, "messages": found.messages, "bad": found.bad, "faults": found.faults}
            yield {"found": counted | {"distilling_tokens": found.distilling_tokens(using.settings.extraction_batch)}}
            if dry_run:
                return
            importer, done, shown = Importer(using.memory, scope, found, distiller), 0, time.monotonic()
            try:
                async for done in importer.run(file, limit):
                    if time.monotonic() - shown > _PROGRESS_EVERY:
                        shown = time.monotonic()
                        yield {"done": done, "of": found.records}
            except MemlaneError as error:
                message = f"{error} {done} of {found.records} records are stored. Send the file again for the rest."
                yield ApiError(503, "import_cut_short", message).in_openai_shape()
                return
            finally:
                await asyncio.shield(using.manager.record(acting("import", scope, counts=importer.counts)))
            yield {"imported": dict(importer.counts) | {"skipped": found.bad}}

    limit = using.settings.max_import_mb * 2**20
    distiller = _distiller(request, using, model) if distil else None
    with ExitStack() as stack:
        file = await _receive(request, stack, _spare_folder(using), limit)
        found = await apart(partial(survey, file, limit))
        if found.bad and not (skip_bad or dry_run):
            more = f" So are {found.bad - 1} more records." if found.bad > 1 else ""
            raise ApiError(
                400, "bad_record", f"{found.faults[0]}.{more} Nothing was imported; skip_bad imports the rest."
            )
        if not found.records and not found.bad:
            raise ApiError(400, "empty_file", "The file holds no records.")
        keeping = stack.pop_all()
    return _json_lines(lines())


@router.get("/export")
async def export(scope: ManagedScope, using: Using, acting: Acting) -> StreamingResponse:
    """The user's messages, items and settings as JSON Lines: of one space if it is named, or else of all."""
    await using.manager.record(acting("export", scope))
    return _json_lines(using.memory.export(scope, all_spaces=not scope.space))


def _distiller(request: Request, using: Using, name: str | None) -> ChatModel:
    if model := using.extractors.for_request(name, request.state.caller):
        return model
    raise ApiError(
        400, "no_model", "Distilling needs extraction on, and a model: name one, or set MEMLANE_EXTRACTION_MODEL."
    )


def _spare_folder(using: Using) -> Path:
    backend = using.memory.parts.database.backend
    return backend.path.parent if isinstance(backend, SqliteFile) else using.settings.data_dir


async def _receive(request: Request, stack: ExitStack, folder: Path, limit: int) -> IO[bytes]:
    if int(request.headers.get("content-length", 0)) > limit:
        raise too_large(limit)
    try:
        await asyncio.to_thread(folder.mkdir, 0o700, parents=True, exist_ok=True)
        file = stack.enter_context(tempfile.TemporaryFile(dir=folder))  # noqa: SIM115 - The stack closes it.
        async for chunk in request.state.call.chunks():
            if file.tell() + len(chunk) > limit:
                raise too_large(limit)
            await asyncio.to_thread(file.write, chunk)
    except OSError as error:
        raise ApiError(507, "no_room", f"The file cannot be held in the data folder: {error.strerror}.") from None
    return file


def _json_lines(records: AsyncIterator[dict[str, Any]]) -> StreamingResponse:
    async def lines() -> AsyncIterator[bytes]:
        async for record in records:
            line = dump(record)
            for raw, escaped in _LINE_BREAKS.items():
                line = line.replace(raw, escaped)
            yield line + b"\n"

    headers = {"X-Content-Type-Options": "nosniff", "Cache-Control": "no-store"}
    return StreamingResponse(lines(), media_type="application/x-ndjson; charset=utf-8", headers=headers)
