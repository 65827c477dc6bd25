"""Persona items and the evidence for each."""

import json
from collections import defaultdict
from collections.abc import Collection, Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal

import orjson
from propcache import cached_property
from sqlalchemy import BindParameter, Connection, Executable, Row, bindparam, func, select, update

from memlane_memory.errors import OverLimit
from memlane_memory.priority import with_pauses
from memlane_memory.store.schema import evidence, items, messages, scopes
from memlane_memory.store.scopes import ScopeTransaction, batched, scope_of
from memlane_memory.text.clues import clue_set, words_of
from memlane_memory.text.dates import local_day
from memlane_memory.text.language import language_of
from memlane_memory.text.mentions import Period, days_in, mentions_of
from memlane_memory.text.tokens import count_tokens
from memlane_memory.values.chats import digest
from memlane_memory.values.views import Day, ItemStatus, ItemType, Origin, Repeats

USER = "user"
VITAL = 0.89
"""The importance from which an item must never be missed. The extractor's 5 is stored as 0.9."""
_LONGEST_READ = 2000
"""How many characters of an item's text are read for its clues and its tokens."""
_VAGUEST_DAYS = 31
"""A date note that names a longer period, such as "next year", does not say when an event happens."""

_DETAILS = ("subject", "predicate", "object", "sentiment", "date_note", "cues", "private", "claim", "fiction")
"""The fields that are stored as JSON in the sealed column `details`."""
_OFTEN_EMPTY = (
    "key", "locked", "metadata", "speaker", "confirmed", "plain_speech",
    "date", "until", "repeats", "list", "unit", "amount_unchecked", "read_for_lists", "project",
)  # fmt: skip
"""The fields that are stored there too, but only if they are set."""
_COLUMNS = (
    "type", "origin", "status", "temporary", "importance", "valid_from", "utc_offset", "valid_until", "expires_at",
    "successor_id", "pinned",
)  # fmt: skip
"""The fields that are stored as they are, each in its own column."""

_IS_CHANGED = (items.c.scope_id == bindparam("scope"), items.c.revision > bindparam("since"))
_CHANGED = select(items).where(*_IS_CHANGED)
_EVIDENCE_OF_CHANGED = select(evidence).join_from(items, evidence).where(*_IS_CHANGED)
_IDS: BindParameter[list[int]] = bindparam("ids", expanding=True)
_BY_IDS = select(items).where(items.c.scope_id + 0 == bindparam("scope"), items.c.id.in_(_IDS))
_EVIDENCE_BY_IDS = select(evidence).where(evidence.c.scope_id + 0 == bindparam("scope"), evidence.c.item_id.in_(_IDS))
_WITH_KEYS = select(items.c.id).where(items.c.key_hash.in_(bindparam("hashes", expanding=True)))
_REWRITE = update(items).where(items.c.id == bindparam("row"))
_RELINK = (
    update(items)
    .where(items.c.successor_id == bindparam("row"), items.c.id != bindparam("copy"))
    .values(successor_id=bindparam("copy"))
)


@dataclass(frozen=True)
class Evidence:
    message_id: int
    quote: str


@dataclass(frozen=True, kw_only=True)
class Item:
    text: str
    type: ItemType
    origin: Origin
    importance: float
    valid_from: float
    utc_offset: int
    evidence: tuple[Evidence, ...]
    borrowed: tuple[Evidence, ...] = ()
    """Words that it took from messages other than its evidence. Erasing one of those messages erases the item."""
    subject: str = USER
    predicate: str = ""
    object: str = ""
    sentiment: str = "neutral"
    date_note: str = ""
    status: ItemStatus = "current"
    temporary: bool = False
    """Whether it is one of the new attributes that wait to be merged with their neighbours."""
    valid_until: float | None = None
    expires_at: float | None = None
    successor_id: int | None = None
    pinned: bool = False
    cues: tuple[str, ...] = ()
    """Examples of later messages that it would be relevant to. They are searched, and never shown."""
    private: bool | None = None
    claim: bool = False
    """Whether it contradicts an item that its speaker cannot change."""
    confirmed: bool = False
    """Whether a person has vouched for it."""
    plain_speech: bool = False
    """Whether word lists took it from a message that is plainly the user's own. Earlier releases did not check."""
    fiction: bool = False
    key: str | None = None
    locked: bool = False
    metadata: Mapping[str, Any] = field(default_factory=dict, hash=False)
    speaker: str = ""
    date: str = ""
    """The day on which it happens, in ISO form, if the extractor or a person gave it. `days` has more ways to tell."""
    until: str = ""
    repeats: Repeats | Literal[""] = ""
    list: str = ""
    amount: float | None = None
    unit: str = ""
    amount_unchecked: bool = False
    """Whether the extractor gave an amount that code could not find in the words. That amount is not kept."""
    read_for_lists: bool = False
    """Whether the extractor was asked for the fields above. Earlier releases did not ask."""
    project: str = ""
    """The working directory in which alone it holds. It is empty for a fact about the person."""
    id: int = 0

    @property
    def fixed(self) -> bool:
        """Whether neither chats nor retention may change it."""
        return self.pinned or self.locked

    @property
    def is_literal(self) -> bool:
        """Whether its text is word for word in a passage."""
        return self.origin in ("verbatim", "manual")

    @property
    def is_provisional(self) -> bool:
        """Whether only word lists say that it is a fact of the user's."""
        return self.origin == "verbatim" and not self.confirmed and not self.fixed

    @property
    def is_followed(self) -> bool:
        """Whether it is a rule that blocks tell the model to follow."""
        return self.type == "rule" and not self.claim and (self.plain_speech or not self.is_provisional)

    @property
    def is_ending(self) -> bool:
        """Whether it only says that another no longer holds. It is in that one's history, and never was current."""
        return self.status == "superseded" and self.valid_until == self.valid_from and not self.successor_id

    @cached_property
    def day_said(self) -> Day:
        return local_day(self.valid_from, self.utc_offset)

    @cached_property
    def days(self) -> Period | None:
        """The first and the last day on which it happens, if that is known."""
        if self.date:
            first = Day.fromisoformat(self.date)
            return first, max(first, Day.fromisoformat(self.until or self.date))
        if self.type != "event":
            return None

        period = days_in(self.date_note) or self._day_written_out()
        if period:
            return period if (period[1] - period[0]).days < _VAGUEST_DAYS else None
        if self.origin == "manual" and not self.list:
            return self.day_said, self.day_said
        return None

    @cached_property
    def day(self) -> Day:
        """The day on which it happens, or else the day on which it was said."""
        return self.days[0] if self.days else self.day_said

    @property
    def timeline_day(self) -> Day:
        """Like `day`, except that a plan is cancelled when that is told, and not on the day of the plan."""
        return min(self.day, self.day_said) if self.is_ending else self.day

    def _day_written_out(self) -> Period | None:
        """Returns the last day that the text writes out, unless the extractor was asked. Such a day gets no note."""
        text = self.text[:_LONGEST_READ]
        if self.read_for_lists or not any(map(str.isdigit, text)):
            return None
        mentions = mentions_of(text, language_of(text), self.day_said)
        days = [mention.first for mention in mentions if not mention.relative and mention.first == mention.last]
        # A plan is not in the past. Its year was left out, and has been guessed wrong.
        if not days or (self.expires_at and (self.day_said - days[-1]).days > _VAGUEST_DAYS):
            return None
        return days[-1], days[-1]

    @cached_property
    def wording(self) -> str:
        return words_of(self.text)

    @cached_property
    def clues(self) -> frozenset[str]:
        return clue_set(self.text[:_LONGEST_READ])

    @cached_property
    def cue_clues(self) -> frozenset[str]:
        return clue_set(" / ".join(self.cues))

    @cached_property
    def tokens(self) -> int:
        return count_tokens(self.text[:_LONGEST_READ])

    @cached_property
    def handles(self) -> frozenset[Hashable]:
        """Returns lookup keys. Two items can repeat, refine or exclude each other only if they share one."""
        handles: list[Hashable] = [self.wording]
        handles += [words_of(source.quote) for source in self.evidence[:3]]
        handles += [source.message_id for source in self.evidence]
        if self.predicate:
            handles.append((self.subject, self.predicate))
        if self.list and self.amount is not None:
            handles.append((self.amount, self.day))
        return frozenset(handles)

    def holds_at(self, now: float) -> bool:
        return self.status == "current" and (self.pinned or self.expires_at is None or now < self.expires_at)

    def is_in_profile(self, now: float) -> bool:
        return self.holds_at(now) and not self.fiction


def add(tx: ScopeTransaction, item: Item) -> int:
    return add_all(tx, [item])[0]


def add_all(tx: ScopeTransaction, new: Sequence[Item]) -> list[int]:
    ids = tx.insert_many(items, [_values(tx, item) for item in new])
    added = list(zip(ids, new, strict=True))
    _add_sources(tx, [(item_id, source) for item_id, item in added for source in item.evidence])
    _add_sources(tx, [(item_id, source) for item_id, item in added for source in item.borrowed], borrowed=True)
    return ids


def rewrite_all(tx: ScopeTransaction, changed: Sequence[Item]) -> None:
    """Stores the items over their old rows. Their evidence stays as it was."""
    if changed:
        tx.connection.execute(_REWRITE, [{"row": item.id, **_values(tx, item)} for item in changed])


def set_details(tx: ScopeTransaction, item: Item) -> None:
    """Stores only the item's details and expiry. Its text and cues must be as they were, since its vectors stay."""
    tx.update(items, [item.id], details=_values(tx, item)["details"], expires_at=item.expires_at)


def move_to_history(tx: ScopeTransaction, old: Sequence[Item], sources: Mapping[int, Evidence], now: float) -> None:
    """Keeps a superseded copy of each item, before the item is given a new text.

    The copy takes the old evidence. `sources` has, by item id, the evidence for the new text.
    """
    superseded = [
        replace(
            item,
            key=None,
            successor_id=item.id,
            status="superseded",
            valid_until=now,
            pinned=False,
            locked=False,
            temporary=False,
        )
        for item in old
    ]
    copy_ids = add_all(tx, superseded)

    # An item's earlier predecessors now lead to its copy. The second update gives them a new revision.
    links = [{"row": item.id, "copy": copy_id} for item, copy_id in zip(old, copy_ids, strict=True)]
    if links:
        tx.connection.execute(_RELINK, links)
        tx.update(items, tx.ids_where(items.c.successor_id, copy_ids))

    tx.remove(evidence, tx.ids_where(evidence.c.item_id, [item.id for item in old]))
    _add_sources(tx, [(item.id, sources[item.id]) for item in old])


def by_keys(tx: ScopeTransaction, keys: Sequence[str]) -> dict[str, Item]:
    hashes = [_key_hash(tx, key) for key in keys]
    ids = [item_id for batch in batched(hashes) for item_id in tx.connection.scalars(_WITH_KEYS, {"hashes": batch})]
    return {item.key or "": item for item in by_ids(tx, ids)}


def requote(tx: ScopeTransaction, quotes: Mapping[tuple[int, Evidence], str]) -> None:
    """Gives sources new quotes, which `quotes` has by item id and source. An empty quote deletes the source."""
    for (item_id, source), quote in quotes.items():
        query = select(evidence).where(
            evidence.c.item_id + 0 == item_id, evidence.c.message_id == source.message_id, ~evidence.c.borrowed
        )
        ids = [row.id for row in tx.connection.execute(query) if tx.codec.open_text(row.quote) == source.quote]
        if quote:
            tx.update(evidence, ids, quote=tx.codec.seal_text(quote))
        else:
            tx.remove(evidence, ids)

    # An update with no values gives the items a new revision, so that the indexes read them again.
    tx.update(items, sorted({item_id for item_id, _ in quotes}))


def move_source(tx: ScopeTransaction, item_id: int, source: Evidence, message_id: int) -> None:
    """Makes an item rest on another message that has the same quote."""
    query = select(evidence).where(evidence.c.item_id + 0 == item_id, evidence.c.message_id == source.message_id)
    ids = [row.id for row in tx.connection.execute(query) if tx.codec.open_text(row.quote) == source.quote]
    tx.update(evidence, ids, message_id=message_id)
    tx.update(items, [item_id])


def every(tx: ScopeTransaction) -> list[Item]:
    return [item for item, _ in changed(tx, 0)]


def by_id(tx: ScopeTransaction, item_id: int) -> Item | None:
    return next(iter(by_ids(tx, [item_id])), None)


def by_ids(tx: ScopeTransaction, ids: Collection[int]) -> list[Item]:
    return [
        item
        for batch in batched(sorted(ids))
        for item, _ in _load(tx, _BY_IDS, _EVIDENCE_BY_IDS, {"scope": tx.id, "ids": batch})
    ]


def predecessors(tx: ScopeTransaction, ids: Sequence[int]) -> list[Item]:
    """Returns the items that these items superseded or absorbed."""
    return by_ids(tx, tx.ids_where(items.c.successor_id, ids))


def count_in_profile(connection: Connection, scope_id: int, now: float) -> int:
    """Counts a scope's items for which `is_in_profile` holds, without opening them. Fiction is told by its messages."""
    in_a_story = select(evidence.c.id).join_from(evidence, messages)
    in_a_story = in_a_story.where(evidence.c.item_id == items.c.id, ~evidence.c.borrowed, messages.c.fiction)
    has_time_left = items.c.pinned | items.c.expires_at.is_(None) | (items.c.expires_at > now)
    count = select(func.count()).where(items.c.scope_id == scope_id, items.c.status == "current", has_time_left)
    return connection.scalar(count.where(~in_a_story.exists())) or 0


def room(tx: ScopeTransaction, limit: int, enough: int = 1000) -> int:
    """Returns how many more current items the user may have, in all their spaces. Above `enough` it may be too low."""
    scope = scope_of(tx)
    scope_ids = select(scopes.c.id).where(scopes.c.tenant == scope.tenant, scopes.c.user == scope.user)
    if scope.is_shared:
        scope_ids = scope_ids.where(scopes.c.id == tx.id)
    count = select(func.count()).where(items.c.scope_id.in_(scope_ids))

    # Counting the items of every status needs only an index, and is nearly always enough.
    total = tx.connection.scalar(count) or 0
    if limit - total >= enough:
        return limit - total

    current = tx.connection.scalar(count.where(items.c.status == "current")) or 0
    return limit - current


def over_limit(limit: int) -> OverLimit:
    return OverLimit(
        f"This memory has reached the limit on items, {limit:,}. Forget some, or raise MEMLANE_ITEM_LIMIT."
    )


def add_evidence(tx: ScopeTransaction, item_id: int, more: Sequence[Evidence]) -> None:
    _add_sources(tx, [(item_id, source) for source in more])


def _add_sources(tx: ScopeTransaction, pairs: Sequence[tuple[int, Evidence]], *, borrowed: bool = False) -> None:
    rows = (
        {
            "item_id": item_id,
            "message_id": source.message_id,
            "quote": tx.codec.seal_text(source.quote),
            "borrowed": borrowed,
        }
        for item_id, source in pairs
    )
    tx.insert_all(evidence, rows)


def citing(tx: ScopeTransaction, message_ids: Sequence[int]) -> list[int]:
    """Returns the ids of the items that have these messages as evidence, or that borrow words from them."""
    return tx.ids_where(evidence.c.message_id, message_ids, "item_id")


def resting_on(tx: ScopeTransaction, message_ids: Sequence[int]) -> list[int]:
    """Returns the ids of the items that depend on these messages: those with no other source, and merged ones."""
    gone = set(message_ids)

    def rests_on_them(item: Item) -> bool:
        sources_gone = (source.message_id in gone for source in item.evidence)
        return any(sources_gone) if item.origin == "merged" else all(sources_gone)

    return [item.id for item in by_ids(tx, citing(tx, message_ids)) if rests_on_them(item)]


def reopen_predecessors(tx: ScopeTransaction, ids: Sequence[int], *, absorbed_only: bool = False) -> None:
    """Makes the items that these superseded or absorbed current again, or links them to the successors of these.

    With `absorbed_only`, a superseded item stays superseded: forgetting that a user has moved does not undo the move.
    """
    leaving = {item.id: item for item in by_ids(tx, ids)}
    for item in predecessors(tx, list(leaving)):
        if item.id in leaving:
            continue

        last = item
        while last.successor_id in leaving:
            last = leaving[last.successor_id]

        if absorbed_only and item.status == "superseded":
            tx.update(items, [item.id], successor_id=last.successor_id)
        else:
            status = last.status if last.successor_id else "current"
            tx.update(items, [item.id], status=status, successor_id=last.successor_id, valid_until=last.valid_until)


def remove(tx: ScopeTransaction, ids: Sequence[int]) -> None:
    reopen_predecessors(tx, ids)
    tx.remove(items, ids)


def retire(tx: ScopeTransaction, ids: Sequence[int]) -> None:
    reopen_predecessors(tx, ids)
    if ids:
        tx.update(items, ids, status="retired", successor_id=None, temporary=False)


def changed(tx: ScopeTransaction, since: int) -> list[tuple[Item, Row[*tuple[Any, ...]]]]:
    """Returns each item that has changed after a revision, with its row, in the order of their ids."""
    return _load(tx, _CHANGED, _EVIDENCE_OF_CHANGED, {"scope": tx.id, "since": since})


def _load(
    tx: ScopeTransaction, item_query: Executable, evidence_query: Executable, values: dict[str, Any]
) -> list[tuple[Item, Row[*tuple[Any, ...]]]]:
    def rows_of(query: Executable) -> list[Row[*tuple[Any, ...]]]:
        return sorted(with_pauses(tx.connection.execute(query, values)), key=lambda row: row.id)

    item_rows = rows_of(item_query)
    if not item_rows:
        return []

    sources = defaultdict[int, list[Evidence]](list)
    borrowed = defaultdict[int, list[Evidence]](list)
    for row in rows_of(evidence_query):
        by_item = borrowed if row.borrowed else sources
        by_item[row.item_id].append(Evidence(row.message_id, tx.codec.open_text(row.quote)))
    return [(_read(tx, row, sources[row.id], borrowed[row.id]), row) for row in item_rows]


def _values(tx: ScopeTransaction, item: Item) -> dict[str, Any]:
    details = {name: getattr(item, name) for name in _DETAILS}
    for name in _OFTEN_EMPTY:
        value = getattr(item, name)
        if value:
            details[name] = value
    if item.amount is not None:
        details["amount"] = item.amount

    columns = {name: getattr(item, name) for name in _COLUMNS}
    return columns | {
        "text": tx.codec.seal_text(item.text),
        "details": tx.codec.seal_text(json.dumps(details, ensure_ascii=False)),
        "key_hash": item.key and _key_hash(tx, item.key),
        "revision": tx.change(),
        "vector": None,
        "cue_vector": None,
        "embedder": "",
    }


def _key_hash(tx: ScopeTransaction, key: str) -> str:
    return digest(str(tx.id), key)


def _read(tx: ScopeTransaction, row: Row[*tuple[Any, ...]], sources: list[Evidence], borrowed: list[Evidence]) -> Item:
    values = row._mapping
    details = orjson.loads(tx.codec.open(row.details))
    details["cues"] = tuple(details.get("cues", ()))
    return Item(
        id=row.id,
        text=tx.codec.open_text(row.text),
        evidence=tuple(sources),
        borrowed=tuple(borrowed),
        **details,
        **{name: values[name] for name in _COLUMNS},
    )
