"""The job in which the LLM summarises the next stretch of an old conversation. A `tend` job queues the next one."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from importlib.resources import files
from typing import Any

from sqlalchemy import select

from memlane_memory.erasure import retention
from memlane_memory.learn.chat_models import ChatModels
from memlane_memory.memories.episodic import quoted_in
from memlane_memory.memories.persona.extraction import strict_object, text_field
from memlane_memory.protocols import Clock
from memlane_memory.queue import jobs
from memlane_memory.queue.jobs import NAMED, Claim
from memlane_memory.queue.worker import Postponed
from memlane_memory.store import messages, schema
from memlane_memory.store.messages import StoredMessage
from memlane_memory.store.scope_store import ScopeStore
from memlane_memory.store.scopes import ScopeTransaction
from memlane_memory.text.clues import stem_prefixes
from memlane_memory.text.markup import PASTED, inert, speaker_label
from memlane_memory.text.pastes import stretches
from memlane_memory.text.secrets import storable
from memlane_memory.values.options import Options

_CHARACTERS_A_CALL = 8000
_SUPPORTED = 0.6
"""The share of a point's words that must occur in the conversation."""
_SCHEMA = strict_object(points={"type": "array", "items": strict_object(text={"type": "string"})})


@dataclass(frozen=True)
class Summary:
    stretch: Sequence[StoredMessage]
    text: str = ""


@dataclass(frozen=True)
class Summariser:
    models: ChatModels
    clock: Clock
    options: Options

    async def run(self, claim: Claim, store: ScopeStore) -> Summary:
        at_hand = list(self.models.at_hand(claim.scope_id))

        def next_stretch(tx: ScopeTransaction) -> list[StoredMessage]:
            waiting = retention.due(tx, self.options, self.clock.now()).to_summarise
            for conversation_id in waiting:
                stretch = _unsummarised(tx, conversation_id)
                if not stretch or NAMED in at_hand or stretch[0].extractor in ("", *at_hand):
                    return stretch
            if waiting:
                # No model at hand may read any of them.
                raise Postponed(key_holder=None, due_at=self.clock.now())
            return []

        stretch = await store.read_long(next_stretch)
        if not stretch:
            return Summary(stretch)

        # What was imported without distilling was sent to no model, and is read by the latest.
        extractor = stretch[0].extractor or next(reversed(at_hand), None)
        model = await self.models.ready(claim, store, extractor)
        lines = "\n".join(line for message in stretch for line in _lines(message))
        instruction = files(__package__).joinpath("summary.txt").read_text(encoding="utf-8")
        prompt = [{"role": "system", "content": instruction}, {"role": "user", "content": lines}]
        points, _ = await self.models.ask(model, claim, prompt, _SCHEMA)

        # If no point is supported, the summary is empty and the originals stay.
        return Summary(stretch, storable(" ".join(_supported(points, lines))))

    def commit(self, tx: ScopeTransaction, claim: Claim, result: Summary) -> None:
        if not result.stretch:
            return

        last = result.stretch[-1]
        if result.text:
            summary = StoredMessage(
                role="summary",
                content=result.text,
                created_at=last.created_at,
                utc_offset=last.utc_offset,
                fiction=any(message.fiction for message in result.stretch),
                project=max(message.project for message in result.stretch),
            )
            messages.add(tx, [summary], last.conversation_id)
            tx.update(schema.messages, [message.id for message in result.stretch], summarised=True)
        tx.update(schema.conversations, [last.conversation_id], compacted_to=last.id)
        jobs.add_once(tx, "tend", self.clock.now())


def _supported(points: Sequence[dict[str, Any]], conversation: str) -> Iterator[str]:
    """Yields the text of each distinct point that the conversation's words support."""
    conversation_words = stem_prefixes(conversation)
    for text in dict.fromkeys(text_field(point, "text", 400) for point in points):
        words = stem_prefixes(text)
        if words and len(words & conversation_words) >= _SUPPORTED * len(words):
            yield text


def _lines(message: StoredMessage) -> Iterator[str]:
    """Yields a message's lines for the prompt, each labelled with its speaker or as pasted."""
    speaker = speaker_label(message.name, message.role)
    for text, is_pasted in stretches(message.content[:_CHARACTERS_A_CALL], quoted_in(message)):
        yield f"{PASTED if is_pasted else speaker}: {inert(text)}"


def _unsummarised(tx: ScopeTransaction, conversation_id: int) -> list[StoredMessage]:
    """Returns the next messages that fit in a call, and that were all sent to one model."""
    compacted_to = tx.connection.scalar(
        select(schema.conversations.c.compacted_to).where(schema.conversations.c.id == conversation_id)
    )
    message_ids = tx.ids_where(schema.messages.c.conversation_id, [conversation_id])

    stretch: list[StoredMessage] = []
    size = 0
    for message in messages.by_ids(tx, message_ids):
        if message.id > (compacted_to or 0) and message.role in ("user", "assistant") and size < _CHARACTERS_A_CALL:
            if stretch and message.extractor != stretch[0].extractor:
                break
            stretch.append(message)
            size += len(message.content)
    return stretch
