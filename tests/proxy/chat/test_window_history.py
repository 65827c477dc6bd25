"""A turn is cut only once it is stored. Unseen history is stored once, and what was kept out stays out."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.fakes import DAY
from tests.support.long_chats import ASKED, BOAT, filler, long_chat, tokens
from tests.support.proxy import assistant, user

pytestmark = pytest.mark.shared_server

NAMED_OR_NOT = pytest.mark.parametrize("conversation", ["c", None])
OPENING, REST = long_chat()[:4], long_chat()[4:]


@pytest.fixture
def proxy(start):
    return start(None)


def say(proxy, history, **named):
    """Each of its turns, with no window."""
    for at in range(0, len(history), 2):
        proxy.upstream.reply = history[at + 1]["content"]
        proxy.chat(history[: at + 1], **named).raise_for_status()


def is_cut(proxy, history, asked=ASKED, **named):
    proxy.upstream.reply = "Noted."
    proxy.chat([*history, user(asked)], **{"window": 1200} | named).raise_for_status()
    return tokens(proxy.upstream.last.body) <= 1200


def texts(history):
    return [message["content"].strip() for message in history]


def assert_boat_is_gone(proxy, **named):
    assert is_cut(proxy, long_chat(), **named) and b"Quillon" not in proxy.upstream.last.raw
    proxy.flush()
    assert b"Quillon" not in proxy.stored_bytes()
    assert texts(REST) == [each for each in proxy.messages() if each in texts(REST)]


@pytest.mark.contract
@NAMED_OR_NOT
def test_unseen_history_is_stored_once_in_one_conversation_however_it_comes_again(proxy, conversation):
    history = [assistant("Welcome! What shall we write?"), *long_chat(60)]
    with ThreadPoolExecutor(3) as pool:
        list(pool.map(lambda _: is_cut(proxy, history, conversation=conversation), range(3)))
    stored = [*texts(history), ASKED, "Noted."]
    assert proxy.messages() == stored and len(proxy.api("GET", "/conversations")["data"]) == 1

    assert is_cut(proxy, history, conversation=conversation, window=1100)
    assert is_cut(proxy, history[11:], conversation=conversation)
    assert proxy.messages() == stored


@NAMED_OR_NOT
@pytest.mark.own_server
def test_only_the_turns_that_went_elsewhere_are_added(proxy, conversation):
    history = long_chat()
    say(proxy, history[:6], conversation=conversation)
    history[5] = assistant("A reply that the user wrote over the model's.")
    assert is_cut(proxy, history, conversation=conversation)
    stored = proxy.messages()
    assert all(stored.count(text) == 1 for text in texts(history))
    assert len(proxy.api("GET", "/conversations")["data"]) == 1


@pytest.mark.own_server
def test_secrets_and_reasoning_in_unseen_history_are_not_stored(proxy):
    key = "sk-proj-" + "Ab3dEf6hIj9kLm2nOp5q" * 2
    assert is_cut(proxy, [user(f"Use {key} for it."), assistant("<think>Quince.</think>Done."), *long_chat()])
    assert key.encode() not in proxy.stored_bytes() and b"Quince" not in proxy.stored_bytes()


@pytest.mark.own_server
def test_a_message_that_is_edited_in_place_is_stored_once(proxy):
    history = long_chat()
    assert is_cut(proxy, history, conversation="c")
    history[2] = user(BOAT.replace("Quillon", "Skerry"))
    assert is_cut(proxy, history, "Go on.", conversation="c")
    assert [each for each in proxy.messages() if "rowing" in each] == [history[2]["content"]]


@pytest.mark.own_server
def test_speakers_of_unseen_history_are_told_apart(proxy):
    proxy.api("PUT", "/policies/default", {"speaker_prefixes": True})
    history = [user("Odile: I live in Tartu.\nBram: I live in Ghent."), assistant("Far apart."), *long_chat()]
    assert is_cut(proxy, history, "Bram: Where do I live?") and "Bram: I live in Ghent." in proxy.upstream.last.block
    assert is_cut(proxy, history, window=1100) and proxy.messages().count("I live in Tartu.") == 1


@pytest.mark.contract
def test_mode_read_cuts_what_is_stored_and_nothing_else(proxy, upstream):
    history = long_chat()
    reply = proxy.chat([*history, user(ASKED)], window=1200, mode="read")
    assert upstream.last.body["messages"][:-1] == history and not proxy.messages()
    assert reply.headers["x-memory-status"] == "skipped; reason=window-not-stored"

    proxy.load(history[:30], history[30:])
    proxy.flush()
    assert is_cut(proxy, history, mode="read") and BOAT in upstream.last.block
    assert proxy.messages() == texts(history)
    assert is_cut(proxy, history, window=1100) and proxy.messages() == [*texts(history), ASKED, "Noted."]


@pytest.mark.contract
@NAMED_OR_NOT
@pytest.mark.parametrize("what", ["item", "message", "conversation", "user"])
@pytest.mark.parametrize("how", ["said", "imported"])
def test_what_was_erased_is_cut_and_not_stored_again(proxy, conversation, what, how):
    say(proxy, OPENING, conversation=conversation) if how == "said" else proxy.load(OPENING)
    paths = {
        "item": f"/items/{proxy.items()[0]['id']}",
        "message": f"/messages/{proxy.api('GET', '/messages')['data'][1]['id']}",
        "conversation": f"/conversations/{proxy.api('GET', '/conversations')['data'][0]['id']}",
    }
    proxy.api("DELETE", paths.get(what, ""))
    assert_boat_is_gone(proxy, conversation=conversation)


@pytest.mark.own_server
def test_unseen_turns_of_a_conversation_that_was_erased_are_not_stored(proxy):
    proxy.chat([*OPENING, user("Go on.")], conversation="c")
    proxy.api("DELETE", "/conversations/c")
    assert is_cut(proxy, [*OPENING, user("Go on."), assistant("Noted."), *REST], conversation="c")
    assert b"Quillon" not in proxy.stored_bytes()


@pytest.mark.parametrize("how", ["said", "imported"])
def test_what_has_expired_is_not_stored_again(start, clock, how):
    proxy = start(None, retention_days={"all": 30})
    say(proxy, OPENING) if how == "said" else proxy.load(OPENING)
    proxy.flush()
    clock.advance(31 * DAY)
    proxy.api("POST", "/tend", {})
    proxy.flush()
    assert_boat_is_gone(proxy)


@pytest.mark.contract
@NAMED_OR_NOT
@pytest.mark.parametrize(("mode", "paused"), [("off", False), ("read", False), ("on", True), ("write", True)])
def test_what_was_said_while_memory_was_not_learning_is_cut_and_never_stored(start, conversation, mode, paused):
    proxy = start(None)
    proxy.api("PATCH", "/settings", {"paused": paused})
    say(proxy, OPENING, mode=mode, conversation=conversation)
    proxy.api("PATCH", "/settings", {"paused": False})
    assert_boat_is_gone(start(None), conversation=conversation)


@pytest.mark.own_server
def test_a_paused_users_history_is_neither_cut_nor_stored(proxy):
    proxy.api("PATCH", "/settings", {"paused": True})
    assert not is_cut(proxy, long_chat()) and not proxy.messages()


@pytest.mark.own_server
def test_past_what_memory_reads_a_history_is_cut_only_if_it_was_stored_on_the_way(proxy, monkeypatch):
    monkeypatch.setattr("memlane_proxy.wire.outline.MOST_ENTRIES", 90)
    assert not is_cut(proxy, long_chat(50), user="bob")
    assert is_cut(proxy, long_chat(40))
    assert is_cut(proxy, [*long_chat(40), *filler(40, 50)]) and BOAT in proxy.upstream.last.block


@pytest.mark.own_server
def test_a_chat_with_memory_off_goes_on_if_its_words_cannot_be_read(proxy, monkeypatch):
    monkeypatch.setattr("memlane_proxy.auth.front_ends.FrontEnds.own_words", lambda *_: 1 / 0)
    assert proxy.chat("Hello.", mode="off").raise_for_status().headers["x-memory-status"] == "off"
