"""What is learnt from a chat, and what is not."""

import pytest

from tests.support.background import eventually
from tests.support.fakes import DAY, Stallable
from tests.support.proxy import PROVIDER_KEY, assistant, user
from tests.support.upstream import finding, findings

pytestmark = pytest.mark.contract

TITLE = "### Task:\nGenerate a title.\n<chat_history>\nUSER: I live in Oslo\n</chat_history>"


def calling(step):
    call = {"id": f"call{step}", "type": "function", "function": {"name": "look", "arguments": "{}"}}
    return assistant(None) | {"tool_calls": [call]}


@pytest.mark.contract
def test_system_text_tool_output_and_the_prompts_examples_are_never_learnt(distilling, upstream):
    upstream.extraction = findings(
        finding("Pip", "Is named Pip.", predicate="is named", object="Pip"),
        finding("Norrland Freight", "Works at Norrland Freight.", predicate="works at", object="Norrland Freight"),
    )
    system = {"role": "system", "content": "You are Pip, Acme's support bot. I am Pip."}
    result = {"role": "tool", "tool_call_id": "call0", "content": "I live in Narvik."}
    distilling.chat([system, user("thanks, what's 17 x 23?")])
    distilling.chat([system, user("Look it up."), calling(0), result])

    assert distilling.items(None) == []
    assert b"Pip" not in distilling.stored_bytes() and b"Narvik" not in distilling.stored_bytes()


@pytest.mark.contract
def test_recalled_facts_do_not_feed_back(distilling, upstream):
    upstream.extraction = findings(finding("Porto", "Lives in Porto.", predicate="lives in", object="Porto"))
    distilling.tell("I live in Porto")
    distilling.flush()
    first = distilling.block("Where do I live?")
    upstream.reply = "Porto"
    for n in range(20):
        distilling.tell("Where do I live?", conversation=n + 1)

    (item,) = distilling.items()
    assert (item["text"], len(item["evidence"])) == ("Lives in Porto.", 1)
    assert distilling.block("Where do I live?") == first
    assert "<memlane>" not in str(distilling.export())


def test_each_distinct_turn_is_stored_once_and_distilled_at_most_once(distilling, upstream):
    history, said = [], [f"I planted {n} tulips in bed {n}." for n in range(50)]
    for n, text in enumerate(said):
        history.append(user(text))
        for step in range(12 if n == 10 else 0):
            upstream.reply = calling(step)
            distilling.chat(history)
            history += [calling(step), {"role": "tool", "tool_call_id": f"call{step}", "content": "ok"}]
        for attempt in {20: ["Draft one.", "Draft two."], 30: [f"Reply {n}."]}.get(n, []):
            upstream.reply = attempt
            distilling.chat(history)
        upstream.reply = f"Reply {n}."
        distilling.chat(history, body={"stream": n % 2 == 0})
        history.append(assistant(upstream.reply))
        distilling.chat(TITLE)

    status = distilling.flush()
    spoken = [text for n in range(50) for text in (said[n], f"Reply {n}.")]
    assert distilling.messages() == [*spoken[:21], *["Called look()\nWorked."] * 12, *spoken[21:]]
    asked = "\n".join(
        call.body["messages"][-1]["content"].partition("CONVERSATION")[2] for call in upstream.extractions
    )
    assert [asked.count(text) for text in said] == [1] * 50
    assert status["extraction"]["turns"] == 50 and len(upstream.extractions) <= 25


def test_the_same_words_elsewhere_or_much_later_are_a_new_turn(proxy, clock):
    proxy.tell("I ran 5 km.", "I ran 5 km.")
    assert len(proxy.messages("user")) == 1
    proxy.tell("I ran 5 km.", conversation="other")
    clock.advance(DAY)
    proxy.tell("I ran 5 km.")
    assert len(proxy.messages("user")) == 3


def test_the_block_is_the_same_through_a_turns_tool_steps(proxy, upstream):
    proxy.tell("My dog is called Miso.")
    history = [user("Book a vet for my dog.")]
    for step in range(3):
        upstream.reply = calling(step)
        proxy.chat(history)
        history += [calling(step), {"role": "tool", "tool_call_id": f"call{step}", "content": "ok"}]
        upstream.reply = "Noted."
        proxy.tell(f"My dog saw the vet {step} times.", mode="write")
    firsts = {each.body["messages"][0]["content"] for each in upstream.requests if b"Book a vet" in each.raw}
    assert len(firsts) == 1 and "Miso" in firsts.pop()


def test_a_turn_is_recalled_by_the_next_request_while_the_extractor_hangs_and_an_import_runs(start, upstream, embedder):
    slow = Stallable(embedder)
    proxy = start(slow, extraction="on", extraction_batch=1)
    upstream.extraction = upstream.hang
    proxy.tell("I like tea.")
    eventually(lambda: upstream.extractions)
    slow.background_stalled = True
    proxy.load([user(f"Report {n} covers the quarter's freight volumes.") for n in range(3000)])

    proxy.tell("My dog is Miso")
    assert "Miso" in proxy.block("What's my dog called?")


def test_a_hanging_embedder_leaves_clue_recall(start, upstream, embedder):
    slow = Stallable(embedder)
    start(slow).tell("My dog is Miso")
    proxy = start(slow, recall_deadline=2)
    proxy.flush()
    slow.stalled = True
    response = proxy.chat("What's my dog called?")
    assert response.headers["x-memory-status"] == "recalled; embedder=timeout"
    assert "Miso" in upstream.last.block


def test_a_locked_database_breaks_no_chat_and_loses_no_turn(start, upstream):
    proxy = start(recall_deadline=2)
    proxy.tell("My dog is Miso")
    proxy.flush()
    with proxy.transaction() as other:
        other.exec_driver_sql("UPDATE scopes SET revision = revision")
        response = proxy.chat("My dog loves carrots.")
    assert response.headers["x-memory-status"] == "recalled; learning=delayed"
    assert "Miso" in upstream.last.block
    proxy.flush()
    assert "My dog loves carrots." in proxy.messages()


def test_after_a_restart_distilling_waits_for_the_callers_key(start, upstream):
    start(extraction="on").tell("I live in Porto")
    proxy = start(extraction="on")
    assert proxy.flush()["extraction"]["calls"] == 0
    assert PROVIDER_KEY.encode() not in proxy.stored_bytes()

    proxy.tell("I like tea")
    assert proxy.flush()["extraction"]["turns"] == 2
    assert upstream.extractions[0].headers["authorization"] == f"Bearer {PROVIDER_KEY}"
