"""The job in which the LLM summarises the next stretch of an old conversation. It leaves it to `tend` to go on."""

from collections.abc import Sequence
from dataclasses import dataclass
from importlib.resources import files

from sqlalchemy import select

from memlane_memory.learn.chat_models import ChatModels
from memlane_memory.manage import retention
from memlane_memory.memories.persona.answers import strict_object, text_field
from memlane_memory.options import Options
from memlane_memory.ports import Clock
from memlane_memory.queue import jobs
from memlane_memory.queue.jobs import Claim
from memlane_memory.store import messages, schema
from memlane_memory.store.messages import StoredMessage
from memlane_memory.store.scope_store import ScopeStore
from memlane_memory.store.scopes import ScopeTransaction
from memlane_memory.text.clues import stem_prefixes
from memlane_memory.text.markup import inert, speaker_label
from memlane_memory.text.storing import storable

_CHARACTERS_A_CALL = 8000
_SUPPORTED = 0.6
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
        def read(tx: ScopeTransaction) -> list[StoredMessage]:
            waiting = retention.due(tx, self.options, self.clock.now()).to_summarise
            return _unsummarised(tx, waiting[0]) if waiting else []

        if not (stretch := await store.read_long(read)):
            return Summary(stretch)
        lines = "\n".join(
            f"{speaker_label(each.name, each.role)}: {inert(each.content[:_CHARACTERS_A_CALL])}" for each in stretch
        )
        instruction = files(__package__).joinpath("summary.txt").read_text(encoding="utf-8")
        prompt = [{"role": "system", "content": instruction}, {"role": "user", "content": lines}]
        points, _ = await self.models.ask(await self.models.ready(claim, store), claim, store, prompt, _SCHEMA)
        said, texts = stem_prefixes(lines), dict.fromkeys(text_field(point, "text", 400) for point in points)
        # A point that the conversation's words do not support is dropped. With none left, the originals stay.
        kept = (
            text for text in texts if (words := stem_prefixes(text)) and len(words & said) >= _SUPPORTED * len(words)
        )
        return Summary(stretch, storable(" ".join(kept)))

    def commit(self, tx: ScopeTransaction, claim: Claim, result: Summary) -> None:
        if not result.stretch:
            return
        last = result.stretch[-1]
        if result.text:
            said = StoredMessage(
                role="summary",
                content=result.text,
                created_at=last.created_at,
                utc_offset=last.utc_offset,
                fiction=any(message.fiction for message in result.stretch),
            )
            messages.add(tx, [said], last.conversation_id)
            tx.update(schema.messages, [message.id for message in result.stretch], summarised=True)
        tx.update(schema.conversations, [last.conversation_id], compacted_to=last.id)
        jobs.add_once(tx, "tend", self.clock.now())


def _unsummarised(tx: ScopeTransaction, conversation_id: int) -> list[StoredMessage]:
    done = tx.connection.scalar(
        select(schema.conversations.c.compacted_to).where(schema.conversations.c.id == conversation_id)
    )
    stretch, size = [], 0
    for message in messages.by_ids(tx, tx.ids_where(schema.messages.c.conversation_id, [conversation_id])):
        if message.id > (done or 0) and message.role in ("user", "assistant") and size < _CHARACTERS_A_CALL:
            stretch.append(message)
            size += len(message.content)
    return stretch
