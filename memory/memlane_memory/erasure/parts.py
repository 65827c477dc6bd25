"""Erases items, messages or a conversation. The caller then empties the caches and the database's log.

It is planned in a read, and written in batches. Replies that repeat it go first and its sources last, so that an
erasure which is cut short can be asked for again. The last batch takes in whatever has been stored since the plan.
"""

from collections import defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

from sqlalchemy import Connection

from memlane_memory.erasure import removal
from memlane_memory.erasure.echoes import Echoes, Traces, hidden_copies
from memlane_memory.erasure.redaction import Cut, cut
from memlane_memory.erasure.removal import Counts, Prepared, Rewrite
from memlane_memory.errors import NotFound, locked
from memlane_memory.store import audit, forgettings, items, messages, schema, scopes, tombstones, turns
from memlane_memory.store.database import Database
from memlane_memory.store.items import Evidence, Item
from memlane_memory.store.scopes import ScopeTransaction
from memlane_memory.values.chats import Scope
from memlane_memory.values.operations import AuditEvent


@dataclass(frozen=True, kw_only=True)
class Target:
    items: Sequence[int] = ()
    """Their words are cut out of the messages that they came from, and the rest of those messages stays."""
    messages: Sequence[int] = ()
    conversation: str | None = None
    speaker: str | None = None
    as_user: bool = False
    """If so, it is refused where it would touch a locked item."""
    from_chat: bool = False
    """If so, an item's message goes whole unless it tells something else too, and nothing pinned goes."""
    copy: Callable[[ScopeTransaction, Rewrite], None] | None = None
    """Told of each change before it is made, so that it can be undone."""


@dataclass(frozen=True)
class _Found:
    whole: frozenset[int]
    """The messages that go altogether."""
    cuts: Mapping[int, Sequence[Cut]]
    """By message."""
    items: frozenset[int]
    firsts: frozenset[int]
    """The messages in which those items were first said."""


@dataclass(frozen=True)
class _Plan:
    scope: Scope
    scope_id: int
    target: Target
    found: _Found
    batches: list[list[int]]
    prepared: Prepared
    echoes: Echoes | None
    newest: int
    traces: Traces
    copies: Sequence[int]
    """Those of hidden things that repeat it."""


async def erase(
    database: Database, scope: Scope, target: Target, now: Callable[[], float], event: AuditEvent | None = None
) -> tuple[int, Counts]:
    """The scope's id, and how much went. The event gets the counts, and is logged with the last batch."""

    def finish(tx: ScopeTransaction, number: int) -> Counts:
        assert plan
        last = _finish(plan, tx, number, now())
        if event:
            audit.record(tx.connection, replace(event, counts=_sum(counts, last)), now())
        return last

    make_plan = partial(database.read_long, partial(_plan, scope=scope, target=target))
    if not (plan := await make_plan()) and target.conversation is not None:
        # Its first reply may be on its way, and may even arrive before it is barred.
        await database.write(partial(_bar, scope=scope, name=target.conversation, now=now()), durable=True)
        plan = await make_plan()
    if not plan:
        raise _not_found(target)
    counts = Counts()
    for batch in plan.batches[:-1]:
        step = partial(_erase_batch, plan, plan.found, batch, (), now=now())
        counts.update(await removal.erasing(database, plan.scope_id, step, last=False))
    return plan.scope_id, _sum(counts, await removal.erasing(database, plan.scope_id, finish, last=True))


def foreseen(connection: Connection, scope: Scope, target: Target) -> tuple[Rewrite, Traces, Sequence[int]]:
    """What `erase` would do now: to messages and items, to what repeats them, and to which hidden copies."""
    if not (plan := _plan(connection, scope, target)) or not (tx := scopes.by_id(connection, plan.scope_id)):
        raise _not_found(target)
    rewrite = _rewrite(tx, plan.found, [each for batch in plan.batches for each in batch])
    return replace(rewrite, lost={*rewrite.lost, *plan.found.items}), plan.traces, plan.copies


def _not_found(target: Target) -> NotFound:
    kind = "item" if target.items else "message" if target.messages else "conversation"
    return NotFound(f"There is no {kind if target.speaker is None else 'speaker'} with this id.")


def _sum(first: Counts, second: Counts) -> Counts:
    """Unlike `+`, it keeps the zeros."""
    return Counts({name: first[name] + second[name] for name in (*first, *second)})


def _bar(connection: Connection, scope: Scope, name: str, now: float) -> None:
    number = tombstones.begin(connection)
    scopes.find(connection, scope)  # Waits for a write that has already looked for erasures.
    tombstones.record(connection, [tombstones.of_conversation(scope, name)], number, now)


def _plan(connection: Connection, scope: Scope, target: Target) -> _Plan | None:
    if not (tx := scopes.find(connection, scope)):
        return None
    found = _find(tx, target)
    rewrite = _rewrite(tx, found, [*found.whole, *found.cuts])
    if not rewrite.contents and not (target.conversation and messages.conversation_id(tx, target.conversation)):
        return None
    if target.as_user and any(item.locked for item in items.by_ids(tx, {*rewrite.lost, *found.items})):
        raise locked()
    whole = [message for message in rewrite.contents if message.id in found.whole]
    erased = [message.content for message in whole if message.role != "assistant" or len(whole) == 1]
    erased += [each.said for cuts in found.cuts.values() for each in cuts]
    echoes = Echoes(tx, rewrite.contents, erased, rewrite.lost) if rewrite.contents else None
    replies = echoes.among(tx) if echoes else []
    sources = sorted(rewrite.contents, key=lambda message: (message.id in found.firsts, -message.id))
    return _Plan(
        scope,
        tx.id,
        target,
        replace(found, whole=found.whole | {reply.id for reply in replies}),
        removal.batches_of([*replies, *sources]) or [[]],
        rewrite.prepare(tx),
        echoes,
        messages.newest_id(tx),
        Traces().caught_up(tx, echoes) if echoes else Traces(),
        hidden_copies(tx, echoes) if echoes and not target.copy else (),
    )


def _finish(plan: _Plan, tx: ScopeTransaction, number: int, now: float) -> Counts:
    planned, name = plan.found, plan.target.conversation
    # An edit, a job or a turn may have added to it meanwhile.
    latest = _find(tx, replace(plan.target, items=list(planned.items)), named=plan.target.items)
    replies = {reply.id for reply in plan.echoes.among(tx, plan.newest)} if plan.echoes else set()
    cuts = {**latest.cuts, **planned.cuts}
    found = replace(planned, whole=planned.whole | latest.whole | replies, cuts=cuts)
    batch = [*plan.batches[-1], *latest.whole, *latest.cuts, *replies]
    counts = _erase_batch(plan, found, batch, latest.items, tx, number, now)
    if plan.echoes:
        plan.traces.caught_up(tx, plan.echoes).remove(tx, plan.echoes)
    forgettings.erase(tx, plan.copies)
    if name is not None and (conversation_id := messages.conversation_id(tx, name)):
        _remove_turns(plan.scope, tx, tx.ids_where(schema.turns.c.conversation_id, [conversation_id]), number, now)
        forgettings.erase(tx, forgettings.within(tx, [conversation_id]))
        tx.remove(schema.conversations, [conversation_id])
        counts += Counts(conversations=1)
    return counts


def _erase_batch(
    plan: _Plan,
    found: _Found,
    ids: Sequence[int],
    item_ids: Collection[int],
    tx: ScopeTransaction,
    number: int,
    now: float,
) -> Counts:
    rewrite, name = _rewrite(tx, found, ids), plan.target.conversation
    rewrite = replace(rewrite, lost={*rewrite.lost, *item_ids}, hides=bool(plan.target.copy))
    if plan.target.copy:
        plan.target.copy(tx, rewrite)
    counts = removal.erase(tx, rewrite, plan.prepared, number, now)
    subjects = [tombstones.of_message(tx.id, message.fingerprint) for message in rewrite.contents]
    subjects += [tombstones.of_conversation(plan.scope, name)] if name is not None else []
    tombstones.record(tx.connection, subjects, number, now)
    turn_ids = [message.turn_id for message in rewrite.contents if message.role == "user" and message.turn_id]
    if name is None:
        tombstones.record(tx.connection, _subjects(plan.scope, tx, turn_ids), 0, now)
    else:
        still_used = tx.ids_where(schema.messages.c.turn_id, turn_ids, "turn_id")
        _remove_turns(plan.scope, tx, sorted(set(turn_ids) - set(still_used)), number, now)
    return counts


def _remove_turns(scope: Scope, tx: ScopeTransaction, ids: Sequence[int], number: int, now: float) -> None:
    tombstones.record(tx.connection, _subjects(scope, tx, ids), number, now)
    tx.remove(schema.turns, ids)


def _subjects(scope: Scope, tx: ScopeTransaction, turn_ids: Sequence[int]) -> list[str]:
    return [tombstones.of_turn(scope, key) for key in turns.keys_of(tx, turn_ids)]


def _find(tx: ScopeTransaction, target: Target, named: Collection[int] | None = None) -> _Found:
    whole = [*target.messages, *(messages.of_speaker(tx, target.speaker) if target.speaker else ())]
    if target.conversation is not None and (conversation_id := messages.conversation_id(tx, target.conversation)):
        whole += tx.ids_where(schema.messages.c.conversation_id, [conversation_id])
    family, cuts = _family(tx, target.items), defaultdict(list)
    for item in family:
        outright = item.is_literal and (item.status != "absorbed" or item.id in (named or target.items))
        of_quote = {quote: Cut.of(item, quote, outright=outright) for quote in {each.quote for each in item.evidence}}
        for source in item.evidence:
            cuts[source.message_id].append(of_quote[source.quote])
    firsts = frozenset(item.evidence[0].message_id for item in family)
    found = _Found(frozenset(whole), cuts, frozenset(item.id for item in family), firsts)
    if not target.from_chat:
        return found
    others = items.by_ids(tx, set(items.citing(tx, list(cuts))) - found.items)
    shared = {source.message_id for item in others if item.origin != "merged" for source in item.evidence}
    return _without_pinned(tx, replace(found, whole=found.whole.union(cuts.keys() - shared)))


def _without_pinned(tx: ScopeTransaction, found: _Found) -> _Found:
    touched = [*found.whole, *found.cuts]
    if not any(item.fixed for item in items.by_ids(tx, items.citing(tx, touched))):
        return found
    pinned = [item for item in items.by_ids(tx, _rewrite(tx, found, touched).lost) if item.fixed]
    spared = {source.message_id for item in pinned for source in (*item.evidence, *item.borrowed)}
    cuts = {message_id: some for message_id, some in found.cuts.items() if message_id not in spared}
    return _Found(found.whole - spared, cuts, found.items - {item.id for item in pinned}, found.firsts)


def _family(tx: ScopeTransaction, ids: Sequence[int]) -> list[Item]:
    """The items, what they absorbed, and the wordings that they had before an edit."""

    def belongs(earlier: Item) -> bool:
        later = family[earlier.successor_id or 0]
        edited = later.origin == "manual" and earlier.evidence[0].message_id < later.evidence[0].message_id
        return earlier.id not in family and (earlier.status == "absorbed" or edited)

    family: dict[int, Item] = {}
    new = items.by_ids(tx, ids)
    while new:
        family |= {item.id: item for item in new}
        new = list(filter(belongs, items.predecessors(tx, [item.id for item in new])))
    return list(family.values())


def _rewrite(tx: ScopeTransaction, found: _Found, ids: Sequence[int]) -> Rewrite:
    """An item's text follows its first source, and a merged item's follows them all."""
    citing = defaultdict(list)
    sourced = items.by_ids(tx, items.citing(tx, ids))
    for item in sourced:
        for source in item.evidence:
            citing[source.message_id].append((item, source.quote))
    contents, lost = {}, set()
    quotes: dict[tuple[int, Evidence], str] = {}
    for message in messages.by_ids(tx, ids, retired_too=True):
        others = [(item, quote) for item, quote in citing[message.id] if item.id not in found.items]
        cited = {quote for item, quote in citing[message.id] if item.id in found.items}
        # Another erasure may have cut them since they were found.
        cuts = [each for each in found.cuts.get(message.id, ()) if each.quote in cited or each.quote in message.content]
        if message.id not in found.whole and not cuts:
            continue
        contents[message], new = ("", {}) if message.id in found.whole else cut(message.content, cuts, others)
        for item, quote in citing[message.id]:
            source = Evidence(message.id, quote)
            kept = new.get((item.id, quote), quote) if contents[message] and item.id not in found.items else ""
            if kept != quote if item.origin == "merged" else not kept and source == item.evidence[0]:
                lost.add(item.id)
            elif kept != quote:
                quotes[item.id, source] = kept
    left = {message.id: content for message, content in contents.items()}
    borrowers = {item.id for item in sourced if _loses_a_word(item, left)} - lost - found.items
    lost |= borrowers
    return Rewrite(contents, lost, {key: quote for key, quote in quotes.items() if key[0] not in lost}, borrowers)


def _loses_a_word(item: Item, left: Mapping[int, str]) -> bool:
    return any(source.quote not in left.get(source.message_id, source.quote) for source in item.borrowed)
