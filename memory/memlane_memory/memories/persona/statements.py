"""The items that word lists take from a user's own words, with no LLM. They are provisional."""

from collections.abc import Iterator
from dataclasses import replace
from datetime import UTC, datetime, time

from memlane_memory.store.items import USER, Evidence, Item
from memlane_memory.store.messages import StoredMessage
from memlane_memory.text.dates import DAY
from memlane_memory.text.language import Cue, Language, language_of
from memlane_memory.text.mentions import Mention, date_note, mentions_of
from memlane_memory.text.pastes import is_plain_speech
from memlane_memory.text.patterns import Pattern
from memlane_memory.text.secrets import MARK
from memlane_memory.text.sentences import answered_question, is_question, length_of, sentences_of
from memlane_memory.values.views import ItemType

# The first cue that matches gives the type, the importance and how many days it lasts.
_KINDS: dict[Cue, tuple[ItemType, float, int | None]] = {
    "rule": ("rule", 0.8, None),
    "health": ("attribute", 0.9, None),  # First, so that an allergy does not pass with the cold beside it.
    "ailment": ("event", 0.9, 30),
    "busy": ("event", 0.8, 14),
    "name": ("attribute", 0.8, None),
    "home": ("attribute", 0.7, None),
    "work": ("attribute", 0.6, None),
    "preference": ("preference", 0.5, None),
    "skill": ("skill", 0.4, None),
    "trait": ("attribute", 0.4, None),
}
_COMMA = Pattern("[,;，；、—]")
_ADDRESS = Pattern(r"\w\.[a-z]{2,}|://|\w@\w")
_SHORTEST_ITEM = 6


def own_statements(text: str) -> list[str]:
    """Returns what a message asserts, if it is plainly the user's own speech."""
    if not is_plain_speech(text):
        return []
    language = language_of(text)
    found = [clause for sentence in sentences_of(text) for clause in _assertions(sentence, language)]
    return [clause for clause in found if MARK not in clause and any(map(str.isalpha, clause))]


def verbatim_items(message: StoredMessage, before: StoredMessage | None) -> Iterator[Item]:
    question = answered_question(message.content, before.content) if before and before.role == "assistant" else ""
    language = language_of(f"{question} {message.content}" if question else message.content)
    if question and language.has("answer", message.content) and not language.has("offer", question):
        yield _item(message, message.content, f"{question} — {message.content.strip()}", "attribute", 0.4)
        return
    for statement in own_statements(message.content):
        item = _classified(statement, message, language)
        if item and not _is_doubtful(item, message, language):
            yield item


def first_person_items(message: StoredMessage) -> Iterator[Item]:
    """Whole statements about the user that `verbatim_items` has no kind for."""
    language = language_of(message.content)
    for statement in own_statements(message.content):
        literal = language.pattern("figurative").sub(" ", statement)
        about_them = language.has("first_person", literal) and not language.has("task", statement)
        if about_them and length_of(statement) >= _SHORTEST_ITEM and not _classified(statement, message, language):
            note = date_note(mentions_of(statement, language, message.day))
            yield replace(_item(message, statement, statement, "attribute", 0.4), date_note=note)


def _is_doubtful(item: Item, message: StoredMessage, language: Language) -> bool:
    """Whether it is a remark on this chat, or a rule that someone else would gain from."""
    if item.type == "preference":
        return language.has("passing", item.text)
    if item.type == "rule":
        return language.has("passing", message.content) or bool(_ADDRESS.search(item.text))
    return False


def _relative_in(statement: str, language: Language) -> str | None:
    """The other person that a statement is about, if it names one before it speaks of the user."""
    other = language.pattern("relative").search(statement)
    if not other or language.has("first_person", statement[: other.start()]):
        return None
    return None if language.has("together", statement[other.end() : other.end() + 8]) else other["who"].lower()


def expiry(message: StoredMessage, mentions: list[Mention], days: int) -> float:
    """The end of the period that the statement names, or else so many days on."""
    ahead = [each.last for each in mentions if each.last >= message.day and each.first != each.last]
    ahead += [each.last for each in mentions if each.last > message.day]
    if not ahead:
        return message.created_at + days * DAY
    return datetime.combine(max(ahead), time(), UTC).timestamp() + DAY - 60 * message.utc_offset


def _classified(statement: str, message: StoredMessage, language: Language) -> Item | None:
    cue = next((cue for cue in _KINDS if language.has(cue, statement)), None)
    if (who := _relative_in(statement, language)) and cue != "rule":
        return _item(message, statement, statement, "relationship", 0.4, subject=who)
    if cue is None or language.has("third_person", statement):
        return None
    kind, importance, days = _KINDS[cue]
    mentions = mentions_of(statement, language, message.day)
    expires_at = None
    if days:
        past = [each for each in mentions if (message.day - each.last).days > days]
        expires_at = message.created_at if past else expiry(message, mentions if cue == "busy" else [], days)
    item = _item(message, statement, statement, kind, importance)
    return replace(item, date_note=date_note(mentions), expires_at=expires_at)


def _item(
    message: StoredMessage,
    quote: str,
    text: str,
    kind: ItemType,
    importance: float,
    subject: str = USER,
) -> Item:
    return Item(
        text=text,
        type=kind,
        origin="verbatim",
        importance=importance,
        valid_from=message.created_at,
        utc_offset=message.utc_offset,
        evidence=(Evidence(message.id, quote),),
        subject=subject,
        speaker=message.name,
        plain_speech=True,
    )


def _assertions(sentence: str, language: Language) -> list[str]:
    """Its clauses, so that "I'm vegan, what can I cook?" gives "I'm vegan"."""
    if is_question(sentence, language):
        commas = [comma.start() for comma in _COMMA.matches(sentence)]
        ends = [at for at in commas if language.has("question", sentence[at + 1 :].lstrip())]
        ends = [at for at in ends if not language.has("question", sentence[:at])]
        sentence = sentence[: max(ends, default=0)]
    clauses = (clause.strip(" ,，") for clause in language.pattern("clause").split(sentence))
    return [clause for clause in clauses if clause and not language.has("pleasantry", clause)]
