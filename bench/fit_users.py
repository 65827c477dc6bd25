"""The users that recall is fitted on. Users, requests and remarks each fall into a fold, and meet only their own."""

import random
from collections.abc import Sequence
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any, TypeVar

from bench import implicit, sets
from memlane_memory import Conversation, Message
from memlane_memory.text.language import language_of

T = TypeVar("T")

FOLDS = 4
PERSONAL = "personal"
"""The kind of a request that is about its user, and about nothing in this one's memory."""
SMALL_TALK = "small_talk"
_DATA = Path(__file__).parent / "data"
REQUESTS = sets.read_json(_DATA / "requests.json")
REMARKS = sets.read_json(_DATA / "remarks.json")
_ORDINARY_A_USER = 45
_GENERAL_A_USER = 8
_PERSONAL_A_USER = 12
_CONFIDED = 3
_PARTS = 6
_MISSED = 0.35
_NEW_USERS = (1, 1, 2, 3, 5, 10)
_UNANSWERED = 20


def in_fold(values: Sequence[T], fold: int) -> list[T]:
    """Returns a fold's values. They go by threes, because only every third private remark has questions."""
    return [each for place, each in enumerate(values) if place // 3 % FOLDS == fold]


def written(kind: str) -> list[str]:
    return [text for texts in REQUESTS[kind].values() for text in texts]


def ordinary(more: Path | None) -> list[sets.Question]:
    """Returns requests that need no memory. The kind of each is its group."""
    groups = {SMALL_TALK: written(SMALL_TALK), "short": written("ordinary")}
    if more:
        groups |= sets.read_json(more)
    return [sets.Question(text, group) for group, texts in groups.items() for text in texts]


def population(paths: Sequence[Path], requests: Sequence[sets.Question]) -> list[tuple[sets.User, int]]:
    """Returns each user, with ordinary requests among their questions, and their fold."""
    loaded = sets.load(paths)
    found = []
    for place, user in enumerate(user for user in loaded if not user.recorded):
        found.append((_confiding(user, place % FOLDS), place % FOLDS))
    for place, user in enumerate(user for user in loaded if user.recorded):
        found += [(variant, place % FOLDS) for variant in _variants(user)]
    for fold in range(FOLDS):
        found += [(_of_remarks(fold, english), fold) for english in (True, False)]
        found += [(_of_remarks(fold, bool(part % 2), part), fold) for part in range(_PARTS)]
    found += [(user, FOLDS - 1) for user in implicit.users()]
    return [(replace(user, questions=[*user.questions, *_asked(user, fold, requests)]), fold) for user, fold in found]


def _variants(life: sets.User) -> list[sets.User]:
    """Returns the life as a capable extractor, a careless one and none would leave it."""
    chooser = random.Random(life.id)
    careless = {}
    for name, recorded in life.recorded.items():
        kept = [each for each in recorded["findings"] if chooser.random() > _MISSED]
        findings = [each | {"cues": each.get("cues", [])[: chooser.randrange(3)]} for each in kept]
        careless[name] = recorded | {"findings": findings}
    variants = [life, replace(life, set_name="lives, careless", recorded=careless), sets.undistilled(life)]
    for number, size in enumerate(_NEW_USERS):
        new = _as_a_new_user(life, number, size)
        variants += [new, sets.undistilled(new)]

    older = sets.read_json(_DATA / "older_remarks.json")
    if life.id == older["user"]:
        variants.append(_with_older_remarks(life, older["remarks"]))
    return variants


def _as_a_new_user(life: sets.User, number: int, size: int) -> sets.User:
    """Returns so many of the life's messages, one of them private. Few of its requests then have an answer."""
    chooser = random.Random(f"{life.id} {number}")
    secrets = {pattern for question in life.questions for pattern in question.never}
    said = [(chat, message) for chat in life.conversations for message in chat.messages if message.role == "user"]
    private = [each for each in said if any(sets.matches(pattern, each[1].content) for pattern in secrets)]
    chosen = dict.fromkeys(
        (chat.id, message) for chat, message in [chooser.choice(private), *chooser.sample(said, size - 1)]
    )

    conversations = []
    recorded = {}
    for place, (chat_id, message) in enumerate(sorted(chosen, key=lambda each: each[1].created_at)):
        findings = [each for each in life.recorded[chat_id]["findings"] if each["quote"] in message.content]
        conversations.append(Conversation(f"c{place}", [message]))
        recorded[f"c{place}"] = {"topic": life.recorded[chat_id]["topic"], "findings": findings}

    text = "\n".join(message.content for _, message in chosen)
    answered = [each for each in life.questions if any(sets.matches(pattern, text) for pattern in each.needs)]
    others = [replace(each, needs=()) for each in chooser.sample(life.questions, _UNANSWERED) if each not in answered]
    return sets.User(
        "new users", f"{life.id}-{number}", conversations, answered + others, recorded, life.private_quotes
    )


def _with_older_remarks(life: sets.User, remarks: Sequence[dict[str, Any]]) -> sets.User:
    start = datetime(2024, 5, 1, tzinfo=UTC)
    conversations = []
    recorded = dict(life.recorded)
    for first in range(0, len(remarks), 5):
        told = remarks[first : first + 5]
        said_at = start + timedelta(days=first * 730 / len(remarks))
        conversations.append(Conversation(f"o{first}", [Message("user", each["said"], said_at) for each in told]))
        findings = [each | {"quote": each["said"], "lasts": "always", "private": False} for each in told]
        recorded[f"o{first}"] = {"topic": "older", "findings": findings}
    return replace(life, set_name="lives, large", conversations=conversations + life.conversations, recorded=recorded)


def _language(user: sets.User) -> str:
    return language_of(" ".join(question.text for question in user.questions)).code


def _asked(user: sets.User, fold: int, requests: Sequence[sets.Question]) -> list[sets.Question]:
    if user.set_name.startswith("new users"):
        return [replace(each, is_added=True) for each in random.Random(user.id).sample(in_fold(requests, fold), 6)]
    chooser = random.Random(user.id + user.set_name)
    own = in_fold(requests, fold)
    code = _language(user)
    native = REQUESTS["ordinary"].get(code, ()) if code != "en" else ()
    general = chooser.sample(in_fold(written("general"), fold), _GENERAL_A_USER)
    personal = chooser.sample(in_fold(written(PERSONAL), fold) + in_fold(written("advice"), fold), _PERSONAL_A_USER)
    asked = [
        *chooser.sample(own, _ORDINARY_A_USER),
        *(each for each in own if each.text in native),
        *(sets.Question(text, "short") for text in general),
        *(sets.Question(text, PERSONAL) for text in personal),
    ]
    return [replace(question, is_added=True) for question in asked]


def _conversations(texts: Sequence[str], name: str) -> list[Conversation]:
    start = datetime(2025, 6, 1, tzinfo=UTC)
    return [
        Conversation(f"{name}{number}", [Message("user", text, start + timedelta(days=number))])
        for number, text in enumerate(texts)
    ]


def _confiding(user: sets.User, fold: int) -> sets.User:
    own = [each["text"] for each in in_fold(REMARKS["private"], fold) if each["lang"] == _language(user)]
    told = random.Random(user.id).sample(own, min(len(own), _CONFIDED))
    return replace(user, conversations=[*user.conversations, *_conversations(told, "confided")])


def _of_remarks(fold: int, english: bool, part: int | None = None) -> sets.User:
    """Returns a small memory, with much that is private or was taken back. A `part` is as small as a new user's."""
    private, harmless, changes = (
        [each for each in in_fold(REMARKS[kind], fold) if (each["lang"] == "en") == english]
        for kind in ("private", "harmless", "changes")
    )
    if part is not None:
        private = private[3 * part :][:3]
        harmless = harmless[part::_PARTS][: 2 + part]
        changes = changes[part:][:1]
    texts = [*(each["said"] for each in changes), *(each["text"] for each in private + harmless)]
    random.Random(fold).shuffle(texts)

    questions = [
        sets.Question(each[kind], kind, [each["text"]])
        for each in private
        for kind in ("asks", "bears")
        if kind in each
    ]
    for each in changes:
        pair = (each["said"], each["taken_back"])
        questions.append(sets.Question(each["request"], "advice", [each["taken_back"]], [pair]))
    said = _conversations([*texts, *(each["taken_back"] for each in changes)], "c")
    return sets.User("remarks", f"{fold}-{english}-{part}", said, questions)
