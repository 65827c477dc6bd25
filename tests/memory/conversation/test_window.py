"""Wherever a history is cut, what is left fits, and a provider would take it."""

import json
import re
from types import SimpleNamespace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from memlane_config import Settings
from memlane_memory import Scope
from memlane_memory.conversation.window import Window
from memlane_memory.store.cuts import Cut
from memlane_proxy.auth.front_ends import FrontEnds
from memlane_proxy.auth.identity import Preferences
from memlane_proxy.chat.turns import transcript_of
from memlane_proxy.wire.chat_completions import ChatCompletions
from memlane_proxy.wire.messages import Messages
from memlane_proxy.wire.outline import outline_of, sizes_of, with_edit
from memlane_proxy.wire.responses import Responses
from tests.support.long_chats import assert_valid, filler, messages_of, step, tokens
from tests.support.proxy import assistant, user

WIRES = {"chat": ChatCompletions(), "responses": Responses(), "messages": Messages()}
FRONT_ENDS = FrontEnds(Settings.model_construct())
STEPS = st.lists(st.tuples(st.integers(1, 3), st.sampled_from([1, 40, 400]), st.booleans()), max_size=5)
TURNS = st.lists(st.tuples(st.sampled_from([3, 60, 300]), STEPS), min_size=1, max_size=12)


def cut(wire, messages, limit, **more):
    """The body that is sent, or None."""
    body = {"input" if wire == "responses" else "messages": messages} | more
    raw, format = json.dumps(body).encode(), WIRES[wire]
    preferences = Preferences("on", None, limit, None, None, None, (), False)
    transcript = transcript_of(SimpleNamespace(headers={}), outline_of(format, raw), preferences, FRONT_ENDS)
    window = Window(transcript, transcript.prefixes(Scope(user="ann")), sizes_of(format, raw), limit)
    chosen = window.next_cut(Cut())
    return chosen and with_edit(format, body, window.applied(chosen).edit)


@pytest.mark.parametrize("wire", WIRES)
@settings(max_examples=60)
@given(turns=TURNS, limit=st.sampled_from([400, 1200, 4000]))
def test_any_history_is_cut_to_a_valid_one_that_fits_and_ends_as_it_did(wire, turns, limit):
    messages = []
    for n, (length, steps) in enumerate(turns):
        messages += [assistant(f"Done with {n}.")] * bool(n)
        last_turn = len(messages)
        messages.append(user(f"Task {n}: " + "word " * length))
        for at, (width, size, thinks) in enumerate(steps):
            messages += step(wire, [f"c{n}_{at}_{each}" for each in range(width)], "row " * size, thinks=thinks)
    if (body := cut(wire, messages, limit)) is None:
        assert tokens({"messages": messages[last_turn:]}) > limit * 0.6
        return
    assert_valid(body)
    sent = json.dumps(body)
    # Only a newest step that is too long by itself may exceed the window, and then no other step is sent.
    steps_sent = set(re.findall(r"c\d+_\d+(?=_)", sent))
    assert tokens(body) <= limit or steps_sent == {f"c{len(turns) - 1}_{len(turns[-1][1]) - 1}"}
    assert messages[last_turn]["content"] in sent and messages_of(body)[-1] == messages[-1]
    assert messages[last_turn] in messages_of(body) or "tool calls for this request are left out" in sent


@pytest.mark.parametrize("wire", WIRES)
def test_a_users_message_between_a_call_and_its_result_is_never_the_first(wire):
    call, result = step(wire, ["late"], "row")
    between = [user("Any news? " * 40), assistant("Not yet.")] if wire == "responses" else []
    if wire == "messages":
        result = user([*result["content"], {"type": "text", "text": "And hurry."}])
    messages = [*filler(0, 30), user("Look it up. " * 60), call, *between, result, assistant("Found."), user("Good.")]
    for limit in range(100, 900, 50):
        assert_valid(cut(wire, messages, limit))


def test_instructions_stay_wherever_they_stand():
    rules = [{"role": "system", "content": "Be brief."}, {"role": "developer", "content": "Use French now."}]
    notes = user("<environment_context>\n/srv/app\n</environment_context>")
    messages = [rules[0], notes, *filler(0, 5), rules[1], *filler(5, 40), user("Go on.")]
    for wire in ("chat", "responses"):
        assert messages_of(cut(wire, messages, 1000))[:3] == [rules[0], notes, rules[1]]

    late = [*filler(0, 5)[:-1], {"role": "system", "content": "Use French now."}, *filler(4, 40)[1:], user("Go on.")]
    body = cut("messages", late, 1000, system="Be brief.")
    assert [part["text"] for part in body["system"]] == ["Be brief.", "Use French now."]
    assert_valid(body)


def test_a_picture_counts_as_a_picture_and_not_by_its_bytes():
    picture = {"type": "image_url", "image_url": {"url": "data:image/png;base64," + "iVBORw0K" * 50_000}}
    messages = [*filler(0, 40), user([{"type": "text", "text": "What is this?"}, picture])]
    assert messages_of(cut("chat", messages, 1500))[-1] == messages[-1]
    assert cut("chat", messages, 900) is None


def test_a_turn_with_large_tool_results_is_kept_without_them_rather_than_cut():
    before = [user("Read the log."), *step("chat", ["c"], "row " * 3000), assistant("It ends in an error.")]
    sent = messages_of(cut("chat", [*filler(0, 20), *before, user("Which one?")], 1000))
    assert sent[-5] == before[0] and sent[-2] == before[-1]
    assert sent[-3]["content"].endswith("[shortened: 11700 characters left out]")
