import asyncio
from contextlib import closing

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext

from memlane_memory import Scope, StoreError
from memlane_memory.queue import jobs
from memlane_memory.store import schema, scopes, store_metadata
from memlane_memory.store.database import Database

pytestmark = pytest.mark.contract


@pytest.fixture
def database(tmp_path, database_url):
    with closing(Database(tmp_path, database_url)) as opened:
        yield opened


@pytest.fixture
def connection(database):
    with database.transaction(write=True) as opened:
        yield opened


def claim(connection, scope_id, now=0, by=1, kind="index", limit=1):
    return jobs.claim(connection, kind, jobs.Line(scope_id, ""), by=by, limit=limit, now=now, lease=100)


def due_scopes(connection, kind, now=1, limit=1):
    return [line.scope_id for line in jobs.due_lines(connection, kind, now=now, limit=limit)]


def test_the_migrations_give_the_declared_schema(connection, database_url):
    assert compare_metadata(MigrationContext.configure(connection), schema.metadata) == []
    assert database_url or connection.exec_driver_sql("PRAGMA secure_delete").scalar() == 1


@pytest.mark.parametrize(
    ("change", "error"),
    [("UPDATE alembic_version SET version_num = '9999'", "newer Memlane"), ("DROP TABLE passages", "another program")],
)
def test_a_store_that_is_not_of_this_release_is_refused(database, tmp_path, database_url, change, error):
    database.run(lambda connection: connection.exec_driver_sql(change), write=True)
    with pytest.raises(StoreError, match=error):
        Database(tmp_path, database_url)


def test_a_claim_holds_up_its_own_scope_and_kind_only(connection):
    ann, bob = (scopes.find_or_create(connection, Scope(user=name)) for name in ("ann", "bob"))
    for tx, kind in ((ann, "index"), (ann, "index"), (ann, "embed"), (bob, "index")):
        jobs.add(tx, kind, now=0)
    assert claim(connection, ann.id) and not claim(connection, ann.id)
    assert due_scopes(connection, "index") == [bob.id]
    assert due_scopes(connection, "embed") == [ann.id]


@pytest.mark.parametrize(("indexing", "distilling"), [("index", "distil"), ("import", "distil_import")])
def test_a_batch_is_due_for_distilling_once_its_own_turns_are_indexed(connection, indexing, distilling):
    ann, bob = (scopes.find_or_create(connection, Scope(user=name)) for name in ("ann", "bob"))
    jobs.add(bob, distilling, now=0)
    for _ in range(3):
        jobs.add(ann, indexing, now=0)
        jobs.add(ann, distilling, now=0)

    for _ in range(2):
        assert due_scopes(connection, distilling, limit=2) == [bob.id]
        jobs.finish(connection, claim(connection, ann.id, kind=indexing))

    # The third turn is not indexed, which holds up only a batch that it would be part of.
    assert due_scopes(connection, distilling, limit=2) == [ann.id, bob.id]
    assert due_scopes(connection, distilling, limit=12) == [bob.id]


def test_a_claim_to_distil_leaves_out_turns_that_are_not_indexed(connection):
    ann = scopes.find_or_create(connection, Scope(user="ann"))
    jobs.add(ann, "distil", now=0, message_ids=[1])
    jobs.add(ann, "index", now=0, message_ids=[2])
    jobs.add(ann, "distil", now=0, message_ids=[2])

    first = claim(connection, ann.id, kind="distil", limit=12)
    assert first.message_ids == [1]
    jobs.finish(connection, first)
    assert claim(connection, ann.id, kind="distil", limit=12) is None


def test_a_lapsed_lease_is_taken_over_and_its_first_owner_cannot_finish(connection):
    ann = scopes.find_or_create(connection, Scope(user="ann"))
    jobs.add(ann, "index", now=0)
    first = claim(connection, ann.id)
    assert due_scopes(connection, "index", now=101) == [ann.id]
    second = claim(connection, ann.id, now=101)
    assert (jobs.finish(connection, first), jobs.finish(connection, second)) == (False, True)


def test_only_a_dead_members_claims_are_abandoned(connection):
    opened = [scopes.find_or_create(connection, Scope(user=name)) for name in ("ann", "bob")]
    for member, tx in enumerate(opened):
        jobs.add(tx, "index", now=0)
        claim(connection, tx.id, by=member)
    jobs.free(connection, jobs.abandoned(jobs.claims(connection), alive={0}), now=1)
    assert due_scopes(connection, "index") == [opened[1].id]


async def test_writes_to_one_scope_take_turns_even_as_it_is_created(database):
    def change(connection):
        return scopes.find_or_create(connection, Scope(user="ann")).change()

    assert sorted(await asyncio.gather(*(database.write(change) for _ in range(40)))) == list(range(1, 41))


async def test_a_read_sees_one_moment(database):
    def change(connection):
        return scopes.find_or_create(connection, Scope(user="ann")).change()

    await database.write(change)
    with database.transaction(write=False) as connection:
        assert scopes.find(connection, Scope(user="ann")).revision == 1
        await database.write(change)
        assert scopes.find(connection, Scope(user="ann")).revision == 1


def test_any_string_can_be_looked_up(connection):
    assert store_metadata.get(connection, "a\0b\ud800") is None
