"""Chats that go straight to the engine's `prepare` and `commit`, with no server."""

import json
from dataclasses import dataclass, field, replace
from types import SimpleNamespace

from memlane_config import Settings
from memlane_memory import Memory, Scope
from memlane_memory.conversation.plan import Limits
from memlane_memory.conversation.request import Reply
from memlane_proxy.auth.front_ends import FrontEnds
from memlane_proxy.auth.identity import Preferences
from memlane_proxy.chat.turns import transcript_of
from memlane_proxy.wire.chat_completions import ChatCompletions
from memlane_proxy.wire.outline import outline_of, sizes_of, with_edit
from tests.support.proxy import assistant, user

ANN = Scope(user="ann")

_WIRE = ChatCompletions()
_FRONT_ENDS = FrontEnds(Settings.model_construct())


def transcript(messages, name=None):
    raw = json.dumps({"messages": messages}).encode()
    preferences = Preferences("on", None, None, name, None, None, (), False)
    return transcript_of(SimpleNamespace(headers={}), outline_of(_WIRE, raw), preferences, _FRONT_ENDS)


@dataclass
class Chat:
    """A client's side of one conversation. `name` is its id, if it sends one."""

    memory: Memory
    name: str | None = None
    scope: Scope = ANN
    history: list = field(default_factory=list)
    sent: list = field(default_factory=list)
    """The messages that the model got for the last request."""

    async def say(self, text, reply="Noted.", **limits):
        plan = await self.send([*self.history, user(text)], reply, **limits)
        self.history = [*self.history, user(text), assistant(reply)]
        return plan

    async def send(self, messages, reply="Noted.", **limits):
        body = {"messages": messages}
        sizes = sizes_of(_WIRE, json.dumps(body).encode()) if limits.get("window") else None
        plan = await self.memory.prepare(self.scope, transcript(messages, self.name), Limits(sizes=sizes, **limits))
        self.sent = with_edit(_WIRE, body, plan.edit)["messages"] if plan.edit else messages
        await self.memory.commit(plan, Reply([reply], complete=True))
        return plan

    def fork(self, turns, name=None):
        return replace(self, name=name, history=self.history[: 2 * turns])

    @property
    def added(self):
        """What memory put into the last request."""
        texts = (each["content"] for each in self.sent)
        return "\n".join(text[: text.rindex("</memlane>")] for text in texts if "</memlane>" in text)


async def records(memory, scope=ANN):
    await memory.flush(scope)
    return [record async for record in memory.export(scope)]


async def stored(memory, scope=ANN):
    """Returns the texts of the messages that are not retired, by conversation."""
    found = {}
    for record in await records(memory, scope):
        if record["record"] == "message" and not record["retired_at"]:
            found.setdefault(record["conversation"], []).append(record["content"])
    return found


async def recalled(memory, text, scope=ANN):
    await memory.flush(scope)
    chat = Chat(memory, scope=scope)
    await chat.say(text, mode="read")
    return chat.added
