"""One contract for both vector indexes."""

import shutil

import numpy as np
import pytest

from memlane_memory.embedding.vectorizer import quantized
from memlane_memory.index.chroma import ChromaIndex
from memlane_memory.index.nearest import ExactIndex
from memlane_memory.index.sheet import Sheet
from memlane_memory.index.snapshot import Snapshot

VECTORS = np.random.default_rng(1).normal(size=(300, 32)).astype(np.float32)


@pytest.fixture(params=["exact", "chroma"])
def index(request, tmp_path):
    made = ExactIndex() if request.param == "exact" else ChromaIndex(tmp_path, "embedder", 0)
    yield made
    made.close()


def snapshot(ids, scope_id=1, revision=1, unembedded=()):
    """Ids from 200 up were added in revision 2."""
    columns = {"id": np.array(ids), "revision": 1 + (np.array(ids) >= 200)}
    vectors = [b"" if n in unembedded else quantized(VECTORS[n]) for n in ids]
    return Snapshot(scope_id, revision, Sheet.of(columns, vectors))


def nearest(index, within, n, count=5):
    return within.passages["id"][index.nearest(within, VECTORS[n], count)].tolist()


@pytest.mark.parametrize("synced", [True, False])
def test_the_nearest_come_first(index, synced):
    known = snapshot(range(200))
    if synced:
        index.sync(known)
    cosines = known.passages.all_cosines(VECTORS[7])
    assert nearest(index, known, 7) == np.argsort(-cosines)[:5].tolist()


def test_changes_count_before_and_after_a_sync(index):
    index.sync(snapshot(range(200)))
    later = snapshot(range(10, 300), revision=2)
    for _ in range(2):
        assert nearest(index, later, 250)[0] == 250
        assert 7 not in nearest(index, later, 7)
        index.sync(later)


def test_rows_without_a_vector_are_never_offered(index):
    known = snapshot(range(4), unembedded={2})
    index.sync(known)
    assert sorted(nearest(index, known, 2)) == [0, 1, 3]


def test_scopes_are_apart_and_erasing_one_leaves_the_other(index):
    ours, theirs = snapshot(range(100)), snapshot(range(100, 200), scope_id=2)
    index.sync(ours)
    index.sync(theirs)
    assert min(nearest(index, theirs, 7)) >= 100
    index.erase(1)
    assert nearest(index, theirs, 150)[0] == 150


def test_losing_its_files_changes_no_result(index, tmp_path):
    index.sync(snapshot(range(200)))
    shutil.rmtree(tmp_path)
    later = snapshot(range(300), revision=2)
    index.sync(later)
    assert [nearest(index, later, n)[0] for n in (7, 250)] == [7, 250]
