"""Makes messages recallable: passages, clue words and verbatim statements. Needs neither an LLM nor the embedder."""

import asyncio
from collections.abc import Iterable, Iterator, Sequence
from functools import partial

from memlane_memory.learn.context import Context, messages_of
from memlane_memory.memories.persona.categories import touches
from memlane_memory.memories.persona.statements import answered_question, verbatim_items
from memlane_memory.memories.persona.writing import Persona, unrelated
from memlane_memory.priority import HEAD_START, SMALL, run_in_background, with_pauses
from memlane_memory.queue import jobs
from memlane_memory.queue.jobs import Claim
from memlane_memory.queue.worker import Commit
from memlane_memory.recall.block import noted, speaker_label
from memlane_memory.store import messages, passages, schema, turns, user_settings, vectors
from memlane_memory.store.items import Item
from memlane_memory.store.messages import StoredMessage
from memlane_memory.store.passages import Passage, Trait
from memlane_memory.store.scopes import ScopeTransaction
from memlane_memory.text.clues import clues_of, hashed, stem_prefixes
from memlane_memory.text.dates import date_note, mentions_of
from memlane_memory.text.language import language_of
from memlane_memory.text.patterns import Pattern
from memlane_memory.text.sentences import is_question, passages_of, sentences_of
from memlane_memory.text.tokens import count_tokens

_DIGIT = Pattern(r"\d")

Pairs = list[tuple[StoredMessage, StoredMessage | None]]


async def index(context: Context, claim: Claim) -> Commit:
    def read(tx: ScopeTransaction) -> tuple[Pairs, dict[int, str], int]:
        pairs = messages_of(tx, claim)
        turn_ids = {message.turn_id for message, _ in pairs if message.turn_id}
        return pairs, {turn_id: _shown_in(tx, turn_id) for turn_id in turn_ids}, tx.revision

    def analyse() -> tuple[list[Passage], list[Item]]:
        shown = {turn_id: stem_prefixes(text) for turn_id, text in injected.items()}
        users = ((message, before) for message, before in with_pauses(pairs) if message.role == "user")
        return _without_echoes(with_pauses(pairs), shown), [item for pair in users for item in verbatim_items(*pair)]

    def commit(tx: ScopeTransaction) -> None:
        # A reply may have been regenerated, or a branch left, since it was read.
        standing = messages.standing(tx, claim.message_ids)
        tx.remove(schema.passages, passages.of_messages(tx, list(standing)))
        passages.add(tx, [passage for passage in found if passage.message_id in standing])
        unwanted = user_settings.of(tx).undistilled if statements else ()
        if said := [
            item for item in statements if item.evidence[0].message_id in standing and not touches(item.text, unwanted)
        ]:
            persona = Persona(tx, snapshot, context.options.item_limit, strangers)
            for item in said:
                persona.learn(item)
        if context.vectorizer and standing and live:
            jobs.add(tx, "embed", min(pairs[0][0].created_at, context.clock.now()), claim.message_ids)
        elif context.vectorizer:
            jobs.add_once(tx, "backfill", context.clock.now())

    pairs, injected, revision = await context.read(claim, read)
    live = claim.kind == "index"
    small = live and sum(len(message.content) for message, _ in pairs) <= SMALL
    found, statements = await (asyncio.to_thread(analyse) if small else run_in_background(analyse))
    if statements:
        snapshot = await context.persona(claim, revision)
        strangers = await run_in_background(partial(unrelated, snapshot, statements), HEAD_START * live)
    return commit


def passages_for(tx: ScopeTransaction, said: Iterable[StoredMessage]) -> list[Passage]:
    return [passage for message in said for passage in split(message, messages.before(tx, message))]


def index_now(tx: ScopeTransaction, found: Sequence[Passage], now: float) -> None:
    """Within the caller's transaction, for a few messages whose items are already there."""
    passages.add(tx, found)
    jobs.add_once(tx, "backfill", now)


def split(message: StoredMessage, before: StoredMessage | None) -> Iterator[Passage]:
    language = language_of(message.content)
    answers = before and before.role != message.role and answered_question(message.content, before.content)
    for text in with_pauses(passages_of(message.content)):
        if language.has("pleasantry", text):
            continue
        asking = [is_question(sentence, language) for sentence in sentences_of(text)]
        mentions = mentions_of(text, language, message.day)
        noticed = {
            Trait.ASKS: any(asking[-2:]),
            Trait.ONLY_ASKS: all(asking),
            Trait.FIRST_PERSON: language.has("first_person", text),
            Trait.PREFERENCE: any(language.has(cue, text) for cue in ("preference", "health", "rule")),
            Trait.DATED: mentions,
            Trait.NUMBERS: _DIGIT.search(text),
            Trait.SHORT_ANSWER: answers,
            Trait.PAST: language.has("past", text),
        }
        clues, note = clues_of(text), date_note(mentions)
        yield Passage(
            message_id=message.id,
            text=text,
            date_note=note,
            clues=hashed(clues.exact + clues.loose).tobytes(),
            traits=sum(trait for trait, present in noticed.items() if present),
            tokens=count_tokens(f"{speaker_label(message.name, message.role)}: {noted(text, note)}\n"),
            first_day=min((mention.first for mention in mentions), default=message.day).toordinal(),
            last_day=max((mention.last for mention in mentions), default=message.day).toordinal(),
        )


def _without_echoes(
    pairs: Iterable[tuple[StoredMessage, StoredMessage | None]], shown: dict[int, set[str]]
) -> list[Passage]:
    """A reply that only repeats the block teaches nothing, and neither does the question that drew it out."""
    found: dict[int, list[Passage]] = {}
    for message, before in pairs:
        found[message.id] = said = list(split(message, before))
        block = shown.get(message.turn_id or 0)
        if message.role == "user" or not block or not before:
            continue
        asked = stem_prefixes(before.content[-2000:])
        found[message.id] = [passage for passage in said if not _echoes(stem_prefixes(passage.text) - asked, block)]
        question = found.get(before.id, [])
        if (
            said
            and not found[message.id]
            and len(asked - block) <= 1
            and all(p.traits & Trait.ONLY_ASKS for p in question)
        ):
            question.clear()
    return [passage for some in found.values() for passage in some]


def _echoes(words: set[str], block: set[str]) -> bool:
    return bool(words & block) and 4 * len(words - block) <= len(words)


def _shown_in(tx: ScopeTransaction, turn_id: int) -> str:
    passage_ids, item_ids = turns.injected(tx, turn_id)
    return " ".join(vectors.texts(tx, schema.passages, passage_ids) + vectors.texts(tx, schema.items, item_ids))
