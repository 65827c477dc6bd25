"""Tables of what alignment makes of a request, against one stored conversation."""

import asyncio
import time
from contextlib import closing

import pytest

from memlane_memory import Memory, Options, Policy
from memlane_memory.conversation.alignment import align
from memlane_memory.conversation.transcript import Transcript
from memlane_memory.store.database import Database
from memlane_memory.values.chats import Message, Turn
from tests.support.chats import ANN, Chat

# A capital is a user's message, and the same letter in lower case is its reply.
TEXTS = {
    "A": "I bought a small wooden boat at the harbour last week.",
    "a": "That sounds like a fine thing to own, and to look after.",
    "B": "I ride a Brompton to the station on every working day.",
    "b": "A folding bicycle is well suited to a journey like that.",
    "E": "I ride a Moulton to the station on every working day.",
    "C": "What should I call my boat, do you think, and why?",
    "c": "Call it Petrel, after the bird that walks on the water.",
    "o": "Call it Fulmar, which was the first name that came to me.",
    "S": "I was diagnosed with something that I would rather not name.",
    "s": "Thank you for telling me that.",
    "R": "This was said while memory was only being read from.",
    "r": "I have read what there is.",
    "N": "Here is something that has never been said before now.",
    "n": "And here is a reply that has never been given before.",
    "Z": "This is the newest message.",
}


@pytest.fixture(scope="module")
def database(tmp_path_factory):
    """The chat `c` holds Aa Bb Cc, where `c` was regenerated from `o`. S was said in mode off, and R in mode read."""

    async def fill():
        async with Memory(folder, options=Options(extraction=False, recall_deadline=20)) as memory:
            chat = Chat(memory, "c")
            await chat.say(TEXTS["A"], TEXTS["a"])
            await chat.say(TEXTS["B"], TEXTS["b"])
            await chat.fork(2, "c").say(TEXTS["C"], TEXTS["o"])
            await chat.say(TEXTS["C"], TEXTS["c"])
            await chat.fork(3, "c").say(TEXTS["S"], TEXTS["s"], mode="off")
            await chat.fork(3, "c").say(TEXTS["R"], TEXTS["r"], mode="read")

    folder = tmp_path_factory.mktemp("aligned")
    asyncio.run(fill())
    with closing(Database(folder)) as opened:
        yield opened


def aligned(connection, letters, name):
    *history, last = letters.replace(" ", "")
    messages = [Message("user" if letter.isupper() else "assistant", TEXTS[letter]) for letter in history]
    turn = Turn(TEXTS[last], messages, conversation=name)
    return align(connection, ANN, Transcript.of(turn), time.time())


@pytest.mark.parametrize(
    ("letters", "name", "states"),
    [
        ("Aa Bb Cc Z", "c", "stored stored stored"),
        ("Bb Cc Z", "c", "stored stored"),
        ("Aa Bb Cc Z", "another id", "stored stored stored"),
        ("Aa Bb Cc Z", None, "stored stored stored"),
        ("Aa Eb Cc Z", "c", "stored edited stored"),
        ("Aa Bb Cc Nn Z", "c", "stored stored stored new"),
        ("Nn Z", "another id", "new"),
        ("Aa Bb Cc Ss Z", "c", "stored stored stored barred"),
        ("Aa Bb Cc Rr Nn Z", "c", "stored stored stored barred new"),
        ("Ss Nn Z", None, "barred new"),
    ],
)
def test_each_earlier_turn_is_stored_edited_new_or_barred(database, letters, name, states):
    with database.transaction(write=False) as connection:
        matches = aligned(connection, letters, name).earlier(Policy())
        assert [match.state for match in matches] == states.split()


@pytest.mark.parametrize(
    ("letters", "name", "expected"),
    [
        ("Aa Bb Cc Z", "c", {"parent": 3}),
        ("Bb Cc Z", "c", {"parent": 3}),
        ("Aa Bb C", "c", {"resent": 3}),
        ("Bb C", "c", {"resent": 3}),
        ("Aa Bb Co Z", "c", {"parent": 3, "has_older_reply": True}),
        ("Aa Z", "c", {"parent": 1, "abandoned": [2, 3]}),
        ("Aa E", "c", {"parent": 1, "abandoned": [2, 3]}),
        ("Aa Eb Cc Z", "c", {"parent": 3, "edits": [2]}),
        ("Z", "c", {}),
        ("Aa Bb Cc Z", "another id", {"starts_a_conversation": True}),
        ("Aa Z", None, {"parent": 1, "starts_a_conversation": True}),
        ("Nn Z", None, {"starts_a_conversation": True}),
    ],
)
def test_the_newest_turn_finds_its_place(database, letters, name, expected):
    with database.transaction(write=False) as connection:
        place = aligned(connection, letters, name).place
    found = {
        "resent": place.resent and place.resent.id,
        "parent": place.parent and place.parent.id,
        "abandoned": sorted(place.abandoned),
        "edits": sorted(place.edits),
        "has_older_reply": place.has_older_reply,
        "starts_a_conversation": place.conversation_id is None,
    }
    assert {field: value for field, value in found.items() if value} == expected
