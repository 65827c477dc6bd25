"""Sends a chat request to its provider."""

from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager, nullcontext
from functools import partial

from memlane_memory import support
from memlane_memory.support import Edit
from memlane_proxy.chat.memory import Attempt
from memlane_proxy.chat.reading import ChatRequest
from memlane_proxy.chat.status import DROPPED
from memlane_proxy.http.body import dump, parse_object
from memlane_proxy.http.errors import ApiError
from memlane_proxy.providers import translated
from memlane_proxy.providers.answer import Answer, OwnAnswer
from memlane_proxy.providers.parameters import parameters_for
from memlane_proxy.services import Services
from memlane_proxy.wire.outline import edited, with_edit

_JSON = {"content-type": "application/json"}
_REFUSALS = (400, 413, 422)


@asynccontextmanager
async def forward(services: Services, request: ChatRequest, sent: Attempt) -> AsyncIterator[tuple[Answer, Attempt]]:
    """The answer, and what it answers. If the provider refuses what memory did to a request, it is sent once more."""
    with services.upstream.live_chat():
        async with AsyncExitStack() as stack:
            try:
                answer = await stack.enter_async_context(await _send(services, request, sent))
                again = sent.amended(request.body.entries, await answer.read()) if answer.status in _REFUSALS else None
            except ApiError as error:
                refusal = f"{error.code} {error}".encode()
                if error.status not in _REFUSALS or not (again := sent.amended(request.body.entries, refusal)):
                    raise
            if again:
                await stack.aclose()
                request.call.reply_headers |= again.status.headers
                answer = await stack.enter_async_context(await _send(services, request, again))
            yield answer, again or sent


async def _send(services: Services, request: ChatRequest, sent: Attempt) -> AbstractAsyncContextManager[Answer]:
    edit, to, wire, raw = sent.edit or Edit(), request.to, request.wire, request.raw
    if not request.relayed and request.counts:
        data = await services.parsing.run(partial(edited, wire, edit, None), raw)
        tokens = await support.run_in_background(lambda: support.count_tokens(data.decode()), support.HEAD_START)
        return nullcontext(OwnAnswer(dump({"input_tokens": tokens})))
    if not request.relayed and request.compacts:
        raise ApiError(400, "unsupported_route", "This model's provider cannot compact a history.")
    if not request.relayed:
        body = await support.run_by_size(len(raw), lambda: with_edit(wire, parse_object(raw), edit))
        given = parameters_for(wire, body, request.call.headers.get("anthropic-beta"), to)
        request.call.reply_headers |= {DROPPED: ", ".join(given.dropped)} if given.dropped else {}
        return translated.request(wire, given.passed, to, services.settings.upstream_timeout)
    model = to.model if to.model != request.body.names.get("model") else None
    data = raw
    if model or edit != Edit():
        data = await services.parsing.run(partial(edited, wire, edit, model), raw)
    return services.upstream.request(request.call, to, data, _JSON)
