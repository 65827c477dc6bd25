from contextlib import closing

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext

from memlane_memory import Scope, StoreError
from memlane_memory.store import jobs, schema, scopes
from memlane_memory.store.database import Database


@pytest.fixture
def connection(tmp_path):
    with closing(Database(tmp_path)) as database, database.transaction(write=True) as opened:
        yield opened


def test_the_migrations_give_the_declared_schema(connection):
    assert compare_metadata(MigrationContext.configure(connection), schema.metadata) == []
    assert connection.exec_driver_sql("PRAGMA secure_delete").scalar() == 1


def test_a_store_from_a_newer_release_is_refused(tmp_path):
    with closing(Database(tmp_path)) as database, database.transaction(write=True) as connection:
        connection.exec_driver_sql("UPDATE alembic_version SET version_num = '9999'")
    with pytest.raises(StoreError, match="newer Memlane"):
        Database(tmp_path)


def test_a_claim_holds_up_its_own_scope_and_kind_only(connection):
    ann, bob = (scopes.find_or_create(connection, Scope(user=name)) for name in ("ann", "bob"))
    for shelf, kind in ((ann, "index"), (ann, "index"), (ann, "distil"), (bob, "index")):
        jobs.add(shelf, kind, now=0)
    jobs.claim(connection, "index", ann.id, 1, lease_end=100)
    assert jobs.next_scope(connection, "index", 1, 0, None) == bob.id
    assert jobs.next_scope(connection, "distil", 1, 0, None) == ann.id


def test_a_lapsed_lease_is_taken_over_and_its_first_owner_cannot_finish(connection):
    ann = scopes.find_or_create(connection, Scope(user="ann"))
    jobs.add(ann, "index", now=0)
    first = jobs.claim(connection, "index", ann.id, 1, lease_end=100)
    assert jobs.next_scope(connection, "index", 101, 0, None) == ann.id
    second = jobs.claim(connection, "index", ann.id, 1, lease_end=200)
    assert (jobs.finish(connection, first), jobs.finish(connection, second)) == (False, True)
