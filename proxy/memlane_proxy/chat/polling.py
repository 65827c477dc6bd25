"""A response that runs in the background has its reply only when the client asks for it again."""

import logging
from functools import partial

from memlane_memory import StoreError, support
from memlane_memory.hosting import Plan, ResponseOwner
from memlane_memory.support import Reply
from memlane_proxy.auth.caller import Caller
from memlane_proxy.chat.relay import relay
from memlane_proxy.http.call import Call
from memlane_proxy.providers.ownership import shown_in
from memlane_proxy.services import Services
from memlane_proxy.wire.responses import Responses

log = logging.getLogger("memlane")


async def poll(services: Services, call: Call, caller: Caller, response_id: str) -> None:
    owned = await services.passthrough.owner_of(call, caller, response_id)
    plan = await _awaiting(services, caller, response_id, owned) if owned else None
    if not owned or not plan:
        await services.passthrough.relay(call, caller)
        return
    to = services.router.for_model(owned.model, caller)
    async with call.while_connected(), services.upstream.request(call, to, None, {}) as answer:
        await relay(call, answer, Responses(), partial(_commit, services, caller, owned, plan))


async def _awaiting(services: Services, caller: Caller, response_id: str, owned: ResponseOwner) -> Plan | None:
    model = services.extractors.for_request(owned.model, caller)
    try:
        return await services.memory.resume(caller.tenant, response_id, shown_in(owned), model)
    except StoreError:
        return None


async def _commit(services: Services, caller: Caller, owned: ResponseOwner, plan: Plan, reply: Reply) -> None:
    if not reply.whole:
        return
    user = plan.scope.user
    await services.ownership.record(caller, user, reply.stored_ids, owned.model, owned.turn_key, shown_in(owned))
    try:
        await services.memory.commit(plan, reply)
    except Exception as error:  # noqa: BLE001 - Memory must never break a chat.
        if support.should_log("remember"):
            log.warning("A reply went out before it was stored: %s", support.describe(error))
