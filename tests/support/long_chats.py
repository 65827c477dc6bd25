"""Long conversations, and what a provider would say of one that has been cut."""

from itertools import pairwise

from memlane_memory.text.tokens import count_tokens
from tests.support.proxy import assistant, user
from tests.support.upstream import strings_in

BOAT = "I have a rowing boat called Quillon."
ASKED = "What is my boat called?"
PATHS = {"chat": "/v1/chat/completions", "responses": "/v1/responses", "messages": "/v1/messages"}
_THINGS = ("ferns", "bridges", "comets", "anvils", "violas", "deltas", "quartz", "herons", "looms", "fjords", "yeast")


def filler(start, stop):
    """Turns of some 70 tokens."""
    return [
        message
        for n in range(start, stop)
        for message in (
            user(f"Part {n} of the essay is on {_THINGS[n % 11]}. Draft a line for it."),
            assistant(f"Line {n}: {_THINGS[n % 11]} are seldom noticed, " + "and yet they shape the land, " * 4),
        )
    ]


def long_chat(turns=40):
    return [*filler(0, 1), user(BOAT), assistant("A fine name, that."), *filler(2, turns)]


def messages_of(body):
    return body.get("messages") or body["input"]


def tokens(body):
    """Of every text in its messages and its system prompt."""
    said = messages_of(body)
    without_types = [{name: value for name, value in each.items() if name != "type"} for each in said]
    texts = strings_in([without_types, body.get("system"), body.get("instructions")])
    return 3 * len(said) + sum(map(count_tokens, texts))


def step(wire, call_ids, result, *, thinks=False):
    """The messages of one round of tool calls."""
    if wire == "chat":
        calls = [{"id": each, "type": "function", "function": {"name": "read", "arguments": "{}"}} for each in call_ids]
        results = [{"role": "tool", "tool_call_id": each, "content": result} for each in call_ids]
        return [assistant(None) | {"tool_calls": calls}, *results]
    if wire == "responses":
        return [
            *([{"type": "reasoning", "id": f"rs_{call_ids[0]}", "summary": []}] * thinks),
            *({"type": "function_call", "call_id": each, "name": "read", "arguments": "{}"} for each in call_ids),
            *({"type": "function_call_output", "call_id": each, "output": result} for each in call_ids),
        ]
    thought = [{"type": "thinking", "thinking": "hm", "signature": "s"}] * thinks
    return [
        assistant([*thought, *({"type": "tool_use", "id": each, "name": "read", "input": {}} for each in call_ids)]),
        user([{"type": "tool_result", "tool_use_id": each, "content": result} for each in call_ids]),
    ]


def assert_valid(body):
    """Each call has its result and each result its call, the user speaks first, and no one speaks twice running."""
    calls, results = [], []
    said = [each for each in messages_of(body) if each.get("role") not in ("system", "developer")]
    for message in said:
        parts = message["content"] if isinstance(message.get("content"), list) else []
        calls += [call["id"] for call in message.get("tool_calls", ())]
        calls += [part["id"] for part in parts if part["type"] == "tool_use"]
        calls += [message["call_id"]] if message.get("type") == "function_call" else []
        results += [part["tool_use_id"] for part in parts if part["type"] == "tool_result"]
        results += [message["tool_call_id"]] if "tool_call_id" in message else []
        results += [message["call_id"]] if message.get("type") == "function_call_output" else []
    roles = [each.get("role") for each in said]
    assert calls == results and roles[0] == "user"
    assert not any(one == other in ("user", "assistant") for one, other in pairwise(roles))
