"""The path of a chat request. Each step hands an immutable value to the next."""

from functools import partial

from memlane_proxy.auth.caller import Caller
from memlane_proxy.chat import memory
from memlane_proxy.chat.forwarding import forward
from memlane_proxy.chat.reading import read
from memlane_proxy.chat.relay import relay
from memlane_proxy.chat.status import STATUS
from memlane_proxy.http.call import Call
from memlane_proxy.services import Services
from memlane_proxy.wire.base import WireFormat


async def handle(services: Services, call: Call, caller: Caller, wire: WireFormat, *, counts: bool = False) -> None:
    """Serves one chat request. One that only `counts` tokens gets its blocks, and leaves nothing behind."""
    request = await read(services, call, caller, wire, counts=counts)
    first = await memory.prepare(services, request)
    call.reply_headers |= first.status.headers | await memory.issue_receipt(services, request, first)
    try:
        async with call.while_connected(), forward(services, request, first) as (answer, sent):
            await relay(call, answer, wire, partial(memory.commit, services, request, sent))
    finally:
        services.observer.chat(call.reply_headers[STATUS], first.recalled, request.started, call.headers)
        plan = first.plan
        if plan and plan.limits.sizes and plan.tokens_sent is not None and not counts:
            services.observer.window(plan.limits.sizes.total, plan.tokens_sent)
