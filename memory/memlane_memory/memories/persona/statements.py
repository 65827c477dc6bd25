"""The items that word lists take from a user's own words, with no LLM. They are provisional."""

from collections.abc import Iterator
from dataclasses import replace

from memlane_memory.store.items import USER, Evidence, Item
from memlane_memory.store.messages import StoredMessage
from memlane_memory.text.dates import DAY, end_of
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
_ABOUT_THE_PERSON: tuple[Cue, ...] = ("health", "ailment", "name", "home", "work", "skill")
"""The kinds that may leave the project in which they were said. "I use" and "I don't want" often mean only that one."""
_COMMA = Pattern("[,;，；、—]")
_ADDRESS = Pattern(r"\w\.[a-z]{2,}|://|\w@\w")
_FEWEST_ITEM_WORDS = 6


def own_statements(text: str, *, in_project: bool = False) -> list[str]:
    """Returns what a message asserts, if it is plainly the user's own speech."""
    language = language_of(text)
    # In a project, "this repo" points at no pasted text.
    if not is_plain_speech(language.pattern("this_project").sub("it", text) if in_project else text):
        return []
    clauses = [clause for sentence in sentences_of(text) for clause in _assertions(sentence, language)]
    return [clause for clause in clauses if MARK not in clause and any(map(str.isalpha, clause))]


def verbatim_items(message: StoredMessage, before: StoredMessage | None) -> Iterator[Item]:
    """Yields the statements that word lists can classify, or one item for a short answer to the assistant."""
    question = ""
    if before and before.role == "assistant":
        question = answered_question(message.content, before.content)
    language = language_of(f"{question} {message.content}" if question else message.content)

    if question and language.has("answer", message.content) and not language.has("offer", question):
        yield _item(message, message.content, f"{question} — {message.content.strip()}", "attribute", 0.4)
        return

    for statement in own_statements(message.content, in_project=bool(message.project)):
        item = _classified(statement, message, language)
        if item and not _is_doubtful(item, message, language):
            yield item


def first_person_items(message: StoredMessage) -> Iterator[Item]:
    """Yields the whole statements about the user that `verbatim_items` has no kind for."""
    language = language_of(message.content)
    for statement in own_statements(message.content):
        literal = language.pattern("figurative").sub(" ", statement)
        is_about_user = language.has("first_person", literal) and not language.has("task", statement)
        if not is_about_user or length_of(statement) < _FEWEST_ITEM_WORDS:
            continue
        if not _classified(statement, message, language):
            note = date_note(mentions_of(statement, language, message.day))
            item = _item(message, statement, statement, "attribute", 0.4)
            yield replace(item, date_note=note)


def _is_doubtful(item: Item, message: StoredMessage, language: Language) -> bool:
    """Whether the item is a remark on this chat, or a rule that someone else would gain from."""
    if item.type == "preference":
        return language.has("passing", item.text)
    if item.type == "rule":
        return language.has("passing", message.content) or bool(_ADDRESS.search(item.text))
    return False


def _relative_in(statement: str, language: Language) -> str | None:
    """Returns the other person that a statement is about, if it names one before it speaks of the user."""
    other = language.pattern("relative").search(statement)
    if not other or language.has("first_person", statement[: other.start()]):
        return None
    following = statement[other.end() : other.end() + 8]
    if language.has("together", following):
        return None
    return other["who"].lower()


def expiry(message: StoredMessage, mentions: list[Mention], days: int) -> float:
    """Returns when a statement expires: at the end of the period that it names, or else `days` after it was said."""
    last_days = []
    for mention in mentions:
        is_period = mention.first != mention.last
        if mention.last > message.day or (is_period and mention.last == message.day):
            last_days.append(mention.last)
    if not last_days:
        return message.created_at + days * DAY

    return end_of(max(last_days), message.utc_offset)


def _classified(statement: str, message: StoredMessage, language: Language) -> Item | None:
    """Returns the statement as an item, if the word lists can tell its kind."""
    cue = next((cue for cue in _KINDS if language.has(cue, statement)), None)
    if message.project and language.has("convention", statement):
        cue = "rule"
    relative = _relative_in(statement, language)
    if relative and cue != "rule":
        return replace(_item(message, statement, statement, "relationship", 0.4, subject=relative), project="")
    if cue is None or language.has("third_person", statement):
        return None

    kind, importance, days = _KINDS[cue]
    mentions = mentions_of(statement, language, message.day)
    if not days:
        expires_at = None
    elif any((message.day - mention.last).days > days for mention in mentions):
        expires_at = message.created_at  # It was over before it was told.
    else:
        expires_at = expiry(message, mentions if cue == "busy" else [], days)
    item = _item(message, statement, statement, kind, importance)
    is_personal = cue in _ABOUT_THE_PERSON
    if cue == "rule":
        is_personal = language.has("oneself", statement) or language.has("on_answers", statement)
    if is_personal and not language.has("this_project", statement):
        item = replace(item, project="")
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
        project=message.project,
    )


def _assertions(sentence: str, language: Language) -> list[str]:
    """Returns the clauses of a sentence that assert something: "I'm vegan, what can I cook?" gives "I'm vegan"."""
    if is_question(sentence, language):
        sentence = _before_the_question(sentence, language)
    clauses = (clause.strip(" ,，") for clause in language.pattern("clause").split(sentence))
    return [clause for clause in clauses if clause and not language.has("pleasantry", clause)]


def _before_the_question(sentence: str, language: Language) -> str:
    """Returns the sentence up to the last comma that has a question after it and none before it, or else ""."""
    end = 0
    for comma in _COMMA.matches(sentence):
        before = sentence[: comma.start()]
        after = sentence[comma.end() :].lstrip()
        if language.has("question", after) and not language.has("question", before):
            end = comma.start()
    return sentence[:end]
