"""The path of a chat request. Each step hands an immutable value to the next."""

from functools import partial

from memlane_proxy.auth.caller import Caller
from memlane_proxy.chat.forwarding import forward
from memlane_proxy.chat.injecting import inject
from memlane_proxy.chat.reading import read
from memlane_proxy.chat.recalling import issue_receipt, recall
from memlane_proxy.chat.relay import relay
from memlane_proxy.chat.remembering import remember
from memlane_proxy.chat.status import STATUS
from memlane_proxy.http.call import Call
from memlane_proxy.services import Services
from memlane_proxy.wire.base import WireFormat


async def handle(services: Services, call: Call, caller: Caller, wire: WireFormat, *, counts: bool = False) -> None:
    """A request that only `counts` tokens gets its blocks, and leaves nothing behind."""
    request = await read(services, call, caller, wire, counts=counts)
    recalled = await recall(services, request)
    call.reply_headers |= recalled.status.headers | issue_receipt(services, request, recalled)
    try:
        async with call.while_connected(), forward(services, request, inject(recalled)) as (answer, sent):
            await relay(call, answer, wire, partial(remember, services, request, sent))
    finally:
        services.observer.chat(call.reply_headers[STATUS], recalled.new, request.started, call.headers)
        if recalled.windowed and not counts:
            services.observer.window(recalled.windowed)
