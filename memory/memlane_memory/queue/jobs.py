"""The durable queue's rows: adding, claiming and finishing jobs.

Jobs of one kind, scope and extractor form a line. They run in order, one claim at a time. A claim moves `due_at` to the
end of its lease, so a job whose worker hangs becomes due again by itself. Its token begins with the id of the process
that holds it, so the jobs of one that has died are taken back sooner. A job holds ids, never text.

A start is counted when a job is claimed, and taken off when it ends in any way that its worker lives to report in time.
So `starts` counts the times that it hung, or that its process died.
"""

import logging
import secrets
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import Any, Literal, NamedTuple, TypeAlias

from sqlalchemy import (
    ColumnElement,
    Connection,
    Row,
    Select,
    bindparam,
    delete,
    exists,
    func,
    insert,
    literal,
    select,
    update,
)

from memlane_memory.store import tombstones
from memlane_memory.store.schema import jobs, messages, scopes
from memlane_memory.store.scopes import IS_LIVE, ScopeTransaction, lock_if_free

log = logging.getLogger("memlane")

Kind: TypeAlias = Literal[
    "index", "embed", "import", "backfill", "distil", "distil_import", "review", "reread", "merge", "tend", "compact",
    "forget",
]  # fmt: skip
NEED_A_MODEL: tuple[Kind, ...] = ("distil", "distil_import", "review", "reread", "merge", "compact")
NAMED = "named"
"""The id of an extractor that the operator has named, which may read every turn."""
OVER_CAP = "the daily cap on extraction tokens is reached"
NO_CREDIT = "the provider's account has no credit"
NO_EMBEDDER = "the embedder cannot be downloaded"
MOST_STARTS = 4
"""A job that has hung or lost its process so many times is set aside, until an operator retries it."""
SET_ASIDE = f"Set aside: it was started {MOST_STARTS} times, and each time it hung or its process died."

_HELD_UP = (OVER_CAP, NO_CREDIT, NO_EMBEDDER)
"""The errors of jobs that wait for something outside the queue."""
_INDEXED_BY: dict[Kind, Kind] = {"distil": "index", "distil_import": "import"}
"""For each kind of distilling, the kind of job that indexes its messages.

Indexing must finish first, because distilling replaces its provisional items and files its passages.
"""
_CANDIDATES = 16
"""How many due lines a worker reads at once, to claim the first that is free."""

_OPEN = jobs.c.failed.is_(False)
_IS_SET_ASIDE = jobs.c.failed.is_(True) & (jobs.c.starts >= MOST_STARTS)
_BARS_ANOTHER = (_OPEN & jobs.c.claim.is_(None)) | _IS_SET_ASIDE
_OF_KIND = (jobs.c.kind == bindparam("of_kind"), _OPEN)
_OF_SCOPE = jobs.c.scope_id == bindparam("scope")
_OF_EXTRACTOR = jobs.c.extractor == bindparam("of_extractor")
_HEADS = select(func.min(jobs.c.id)).where(*_OF_KIND).group_by(jobs.c.scope_id, jobs.c.extractor)
_DUE_LINES = (
    select(jobs.c.scope_id, jobs.c.extractor)
    .where(jobs.c.id.in_(_HEADS), jobs.c.due_at <= bindparam("now"))
    .order_by(jobs.c.scope_id <= bindparam("after"), jobs.c.scope_id, jobs.c.id)
    .limit(_CANDIDATES)
)
_OF_LINE = (_OF_SCOPE, _OF_EXTRACTOR, *_OF_KIND)
_FIRST_JOBS = select(jobs).where(*_OF_LINE).order_by(jobs.c.id).limit(bindparam("limit"))
_FIRST_ID = select(func.min(jobs.c.id)).where(_OF_SCOPE, *_OF_KIND)
_WAITING = select(func.count()).where(_OF_SCOPE, *_OF_KIND)
_THESE = jobs.c.id.in_(bindparam("ids", expanding=True))
_UPDATE_THESE = update(jobs).where(_THESE)
_HELD = (_THESE, jobs.c.claim == bindparam("token"))
_FINISH = delete(jobs).where(*_HELD)
_RELEASE = update(jobs).where(*_HELD)
_UNTRIED = (_OF_SCOPE, jobs.c.kind == "distil", jobs.c.claim.is_(None), jobs.c.error.is_(None))
_FIRST_UNTRIED = select(jobs.c.id).where(*_UNTRIED, _OF_EXTRACTOR).limit(bindparam("limit"))
_ALIKE = select(jobs.c.id).where(_OF_SCOPE, jobs.c.kind == bindparam("of_kind"), _OF_EXTRACTOR, _BARS_ANOTHER).limit(1)
_HAND_OVER_ALL = update(jobs).where(
    _OF_SCOPE,
    jobs.c.kind.in_(bindparam("kinds", expanding=True)),
    jobs.c.key_holder.is_distinct_from(bindparam("holder")),
)
_HAND_OVER_OWN = _HAND_OVER_ALL.where(_OF_EXTRACTOR | (jobs.c.kind == "compact"))


class Assignment(NamedTuple):
    """Who may run a job that needs a model."""

    extractor: str = ""
    """The id of the model and key. A job that has none waits for a named extractor, unless it is to compact."""
    key_holder: str | None = None
    """The process that holds that key in RAM."""


UNASSIGNED = Assignment()


class Line(NamedTuple):
    scope_id: int
    extractor: str


@dataclass(frozen=True)
class Claim:
    """One or more consecutive jobs of a line, held under one token."""

    token: str
    kind: Kind
    scope_id: int
    by_job: Mapping[int, Sequence[int]]
    """The ids of each job's messages, by job id."""
    attempts: int
    starts: int
    """Like `attempts`, it includes this run."""
    ticket: int
    """Marks the moment of the claim, so that later erasures can be detected."""
    outages: int
    """The seconds for which its calls have failed because the provider was down."""
    failed_at: float | None = None
    """The time of its last failure."""
    extractor: str = ""
    item_ids: Sequence[int] = ()
    """The ids of the first job's items."""

    @property
    def job_ids(self) -> list[int]:
        return list(self.by_job)

    @property
    def message_ids(self) -> list[int]:
        return [message_id for ids in self.by_job.values() for message_id in ids]


def add(
    tx: ScopeTransaction,
    kind: Kind,
    now: float,
    message_ids: Sequence[int] = (),
    to: Assignment = UNASSIGNED,
    item_ids: Sequence[int] | None = None,
    due_at: float | None = None,
) -> None:
    values = {"created_at": now, "due_at": due_at or now, "attempts": 0, "failed": False, "item_ids": item_ids}
    tx.insert(jobs, kind=kind, message_ids=list(message_ids), **values, **to._asdict())


def add_once(tx: ScopeTransaction, kind: Kind, now: float, to: Assignment = UNASSIGNED) -> None:
    """Adds a job that finds its own work, unless one like it has yet to start or has been set aside."""
    if tx.connection.scalar(_ALIKE, {"scope": tx.id, "of_kind": kind, "of_extractor": to.extractor}) is None:
        add(tx, kind, now, to=to)


def drop_unclaimed(tx: ScopeTransaction, kind: Kind) -> None:
    tx.connection.execute(delete(jobs).where(jobs.c.scope_id == tx.id, jobs.c.kind == kind, jobs.c.claim.is_(None)))


def add_for_every_scope(connection: Connection, kind: Kind, now: float) -> None:
    """Adds a job for each live scope, except those in which one of this kind has been set aside."""
    values: dict[str, ColumnElement[Any]] = {
        "scope_id": scopes.c.id,
        "kind": literal(kind),
        "message_ids": literal([], jobs.c.message_ids.type),
        "created_at": literal(now),
        "due_at": literal(now),
        "attempts": literal(0),
        "failed": literal(False),
    }
    has_one_set_aside = exists().where(jobs.c.scope_id == scopes.c.id, jobs.c.kind == kind, _IS_SET_ASIDE)
    rows = select(*values.values()).where(IS_LIVE, ~has_one_set_aside)
    connection.execute(insert(jobs).from_select(list(values), rows))


def due_lines(
    connection: Connection, kind: Kind, *, now: float, limit: int, after: int = 0, holder: str | None = None
) -> list[Line]:
    """Returns lines whose first `limit` jobs can be claimed. A `holder` gets only the lines whose key it holds.

    The scopes that follow `after` come first, so that scopes take turns and one's backlog does not hold up another.
    """
    query = _due_lines_query(kind, limit, by_holder=bool(holder))
    values = {"of_kind": kind, "now": now, "after": after, "holder": holder}
    return [Line(*row) for row in connection.execute(query, values)]


@cache
def _due_lines_query(kind: Kind, limit: int, *, by_holder: bool) -> Select[int, str]:
    """Returns the query for `due_lines`. It is built once for each lane, since lanes run it all the time."""
    query = _DUE_LINES
    if by_holder:
        query = query.where(jobs.c.key_holder == bindparam("holder"))
    if kind in _INDEXED_BY:
        query = query.where(_is_batch_indexed(kind, limit))
    return query


def _is_batch_indexed(kind: Kind, limit: int) -> ColumnElement[bool]:
    """Returns the condition that a line's first `limit` jobs have no indexing before them.

    Later turns do not count, so a user who never pauses is still distilled.
    """
    others = jobs.alias("others")
    open_in_scope = (
        select(others.c.id)
        .where(others.c.scope_id == jobs.c.scope_id, others.c.failed.is_(False))
        .correlate(jobs)
        .limit(1)
    )
    first_indexing = open_in_scope.where(others.c.kind == _INDEXED_BY[kind]).order_by(others.c.id).scalar_subquery()

    in_line = open_in_scope.where(others.c.kind == kind, others.c.extractor == jobs.c.extractor)
    last_of_full_batch = in_line.order_by(others.c.id).offset(limit - 1).scalar_subquery()
    last_of_line = in_line.order_by(others.c.id.desc()).scalar_subquery()
    last_of_batch = func.coalesce(last_of_full_batch, last_of_line)

    # With no indexing left the comparison is NULL, which a plain NOT would not make true.
    return (first_indexing < last_of_batch).is_not(True)


def claim(
    connection: Connection,
    kind: Kind,
    line: Line,
    *,
    by: int,
    limit: int,
    now: float,
    lease: float,
    may_be_last: Callable[[], bool] = lambda: True,
) -> Claim | None:
    """Claims up to `limit` of a line's first jobs, for `lease` seconds.

    Returns None if another transaction has the scope, or has claimed its jobs meanwhile. `may_be_last` is asked before
    a job is given its last start.
    """
    if not lock_if_free(connection, line.scope_id):
        return None
    rows = _first_jobs(connection, kind, line, limit)
    if kind in _INDEXED_BY:
        # A turn may have arrived since the line was found to be due.
        first_indexing = connection.scalar(_FIRST_ID, {"scope": line.scope_id, "of_kind": _INDEXED_BY[kind]})
        rows = [row for row in rows if first_indexing is None or row.id < first_indexing]
    if not rows or rows[0].due_at > now:
        return None

    first = rows[0]
    if first.starts >= MOST_STARTS:
        aside = {"failed": True, "error": SET_ASIDE, "claim": None, "attempts": max(first.attempts, first.starts)}
        connection.execute(_UPDATE_THESE, {"ids": [first.id], "failed_at": now, **aside})
        log.warning("Job %d, to %s: %s", first.id, kind, SET_ASIDE)
        return None
    if first.starts + 1 == MOST_STARTS and not may_be_last():
        return None

    # Jobs that have failed before are not joined by new ones, which would go down with them.
    alike = [row for row in rows if row.attempts == first.attempts and row.starts == 0]
    rows = [first] if first.starts else alike

    token = f"{by}.{secrets.token_hex(8)}"
    held = Claim(
        token=token,
        kind=kind,
        scope_id=line.scope_id,
        by_job={row.id: row.message_ids for row in rows},
        attempts=first.attempts + 1,
        starts=first.starts + 1,
        ticket=tombstones.ticket(connection),
        outages=first.outages,
        failed_at=first.failed_at,
        extractor=line.extractor,
        item_ids=first.item_ids or (),
    )
    connection.execute(
        _UPDATE_THESE, {"ids": held.job_ids, "claim": token, "due_at": now + lease, "starts": held.starts}
    )
    return held


def _first_jobs(connection: Connection, kind: Kind, line: Line, limit: int) -> Sequence[Row[*tuple[Any, ...]]]:
    values = {"scope": line.scope_id, "of_extractor": line.extractor, "of_kind": kind, "limit": limit}
    return connection.execute(_FIRST_JOBS, values).all()


def finish(connection: Connection, held: Claim) -> bool:
    """Deletes a claim's jobs. Returns False if another worker has taken them, and the results must be dropped."""
    return connection.execute(_FINISH, {"ids": held.job_ids, "token": held.token}).rowcount > 0


def release(connection: Connection, held: Claim, **values: object) -> None:
    """Gives a claim's jobs back, takes off their start, and sets these columns on them."""
    released = {"claim": None, "starts": held.starts - 1} | values
    connection.execute(_RELEASE, {"ids": held.job_ids, "token": held.token, **released})


def shorten(connection: Connection, held: Claim, count: int, now: float) -> None:
    """Gives back all of a claim's jobs but the first `count`."""
    rest = dict(list(held.by_job.items())[count:])
    release(connection, replace(held, by_job=rest), due_at=now)


def hand_back(connection: Connection, by: int, now: float) -> None:
    """Gives back all the jobs that a process holds, when it stops of its own accord."""
    held = update(jobs).where(jobs.c.claim.startswith(f"{by}."))
    connection.execute(held.values(claim=None, due_at=now, starts=jobs.c.starts - 1))


def claims(connection: Connection) -> list[str]:
    """Returns the tokens of all current claims."""
    return list(connection.scalars(select(jobs.c.claim).distinct().where(jobs.c.claim.is_not(None))))


def abandoned(tokens: Sequence[str], alive: Collection[int]) -> list[str]:
    """Returns the tokens whose process is no longer alive."""
    return [token for token in tokens if token.partition(".")[0] not in map(str, alive)]


def free(connection: Connection, tokens: Sequence[str], now: float) -> None:
    """Makes the jobs of abandoned claims due. Their start stays counted."""
    connection.execute(update(jobs).where(jobs.c.claim.in_(tokens)).values(claim=None, due_at=now))


def retry_failed(connection: Connection, kinds: Sequence[Kind], now: float) -> None:
    failed = update(jobs).where(jobs.c.kind.in_(kinds), jobs.c.failed.is_(True), ~_IS_SET_ASIDE)
    connection.execute(failed.values(failed=False, attempts=0, due_at=now))


def recheck(connection: Connection, now: float) -> None:
    """Makes due the jobs that wait for a cap, credit or the embedder. A running job keeps its lease."""
    held_up = update(jobs).where(jobs.c.error.in_(_HELD_UP), jobs.c.claim.is_(None))
    connection.execute(held_up.values(error=None, due_at=now))


def waiting(tx: ScopeTransaction, kind: Kind) -> int:
    return tx.connection.scalar(_WAITING, {"scope": tx.id, "of_kind": kind}) or 0


def join_distil(tx: ScopeTransaction, extractor: str, turn_id: int, new_ids: Sequence[int]) -> bool:
    """Adds messages to the job that waits to distil their turn. Returns False if no recent one does."""
    untried = select(jobs.c.id, jobs.c.message_ids).where(*_UNTRIED, jobs.c.extractor == extractor)
    for job in tx.connection.execute(untried.order_by(jobs.c.id.desc()).limit(_CANDIDATES), {"scope": tx.id}).all():
        if turn_id in tx.ids_where(messages.c.id, job.message_ids[-1:], "turn_id"):
            message_ids = sorted({*job.message_ids, *new_ids})
            tx.connection.execute(update(jobs).where(jobs.c.id == job.id).values(message_ids=message_ids))
            return True
    return False


def schedule_distils(tx: ScopeTransaction, extractor: str, now: float, batch: int, idle: float) -> None:
    """Makes an extractor's turns due at once if a `batch` of them waits, and otherwise after `idle` seconds."""
    job_ids = tx.connection.scalars(_FIRST_UNTRIED, {"scope": tx.id, "of_extractor": extractor, "limit": batch}).all()
    if len(job_ids) < batch:
        tx.connection.execute(_UPDATE_THESE, {"ids": job_ids, "due_at": now + idle})
    else:
        hurry_distils(tx, now, jobs.c.extractor == extractor)


def hurry_distils(tx: ScopeTransaction, now: float, *only: ColumnElement[bool]) -> None:
    """Makes the scope's distil jobs due now, except those that are claimed or have met an error."""
    waiting = update(jobs).where(*_UNTRIED, jobs.c.due_at > now, *only)
    tx.connection.execute(waiting, {"scope": tx.id, "due_at": now})


def hand_over(tx: ScopeTransaction, to: Assignment, alive: Collection[str]) -> None:
    """Assigns the scope's jobs for an extractor to the process that holds its key.

    An import's jobs are many, so they stay with their holder if it is alive.
    """
    first = _first_jobs(tx.connection, "distil_import", Line(tx.id, to.extractor), 1)
    import_stays = bool(first) and first[0].key_holder in alive
    kinds = [kind for kind in NEED_A_MODEL if kind != "distil_import" or not import_stays]

    statement = _HAND_OVER_ALL
    values = {"scope": tx.id, "kinds": kinds, "holder": to.key_holder, "key_holder": to.key_holder}
    if to.extractor != NAMED:
        statement = _HAND_OVER_OWN
        values["of_extractor"] = to.extractor
    tx.connection.execute(statement, values)


def pending(tx: ScopeTransaction, runnable: Sequence[Kind], holders: Collection[str] | None) -> int:
    """Counts the jobs that will finish without help: not failed, nor waiting for a key, credit, a model or tomorrow.

    `holders` are the processes that may hold a caller's key, or None if no job needs one.
    """
    held_up = select(jobs.c.kind).where(_OF_SCOPE, jobs.c.error.in_(_HELD_UP)).correlate(None)
    conditions: list[ColumnElement[bool]] = [jobs.c.kind.in_(runnable), jobs.c.kind.not_in(held_up)]
    if holders is not None:
        conditions.append(jobs.c.kind.not_in(NEED_A_MODEL) | jobs.c.key_holder.in_(holders))
    return tx.connection.scalar(select(func.count()).where(_OF_SCOPE, _OPEN, *conditions), {"scope": tx.id}) or 0


def failed(tx: ScopeTransaction) -> int:
    return tx.connection.scalar(select(func.count()).where(jobs.c.scope_id == tx.id, ~_OPEN)) or 0
