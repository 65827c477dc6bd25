"""A response that runs in the background has its reply only when the client asks for it again."""

import logging
from functools import partial

from memlane_memory import Scope, StoreError, Turn, hosting, support
from memlane_proxy.auth.caller import Caller
from memlane_proxy.chat.relay import relay
from memlane_proxy.http.call import Call
from memlane_proxy.providers.ownership import shown_in
from memlane_proxy.services import Services
from memlane_proxy.wire.base import Reply
from memlane_proxy.wire.responses import Responses

log = logging.getLogger("memlane")


async def poll(services: Services, call: Call, caller: Caller, response_id: str) -> None:
    owned = await services.passthrough.owner_of(call, caller, response_id)
    try:
        awaited = await services.memory.chat_log.awaiting(caller.tenant, response_id) if owned else None
    except StoreError:
        awaited = None
    if not owned or not awaited:
        await services.passthrough.relay(call, caller)
        return
    to = services.router.for_model(owned.model, caller)
    async with call.while_connected(), services.upstream.request(call, to, None, {}) as answer:
        await relay(call, answer, Responses(), partial(_learn, services, caller, owned, *awaited))


async def _learn(
    services: Services,
    caller: Caller,
    owned: hosting.ResponseOwner,
    scope: Scope,
    turn: Turn,
    reply: Reply,
) -> None:
    if not reply.whole:
        return
    memory, model = services.memory, services.extractors.for_request(owned.model, caller)
    await services.ownership.record(caller, scope.user, reply.stored_ids, owned.model, owned.turn_key, shown_in(owned))
    try:
        text, patience = "" if reply.calls else reply.text, services.settings.recall_deadline
        await memory.remember(scope, turn, text, recalled=shown_in(owned), model=model, patience=patience)
        await memory.chat_log.await_reply(scope, turn.key, None)
    except Exception as error:  # noqa: BLE001 - Memory must never break a chat.
        if support.should_log("remember"):
            log.warning("A reply went out before it was stored: %s", support.describe(error))
