"""One contract for exact search, embedded Chroma and a Chroma server."""

import shutil
import signal
from contextlib import closing

import numpy as np
import pytest

from memlane_memory.embedding.vectorizer import quantized
from memlane_memory.index.chroma import ChromaIndex
from memlane_memory.index.chroma_backends import ChromaFolder, ChromaServer
from memlane_memory.index.nearest import ExactIndex
from memlane_memory.index.snapshot import Snapshot
from memlane_memory.index.tables import ColumnTable
from tests.support.background import eventually

VECTORS = np.random.default_rng(1).normal(size=(300, 32)).astype(np.float32)


class Ledger:
    def __init__(self):
        self.revision, self.removed, self.erased = 2, [], set()

    def __call__(self, scope_id, since):
        return None if scope_id in self.erased else (self.revision, self.removed)


@pytest.fixture
def ledger():
    return Ledger()


@pytest.fixture
def on_server(chroma_server, ledger):
    """Each call is another replica."""
    return lambda: ChromaIndex(ChromaServer(chroma_server.url, lambda: "store"), ledger, "embedder", 0)


@pytest.fixture(params=["exact", "embedded", "server"])
def index(request, tmp_path, ledger):
    made = ExactIndex() if request.param == "exact" else ChromaIndex(ChromaFolder(tmp_path), ledger, "embedder", 0)
    with closing(request.getfixturevalue("on_server")() if request.param == "server" else made) as opened:
        yield opened


def snapshot(ids, scope_id=1, revision=1, unembedded=()):
    """Ids from 200 up were added in revision 2."""
    columns = {"id": np.array(ids), "revision": 1 + (np.array(ids) >= 200)}
    vectors = [b"" if n in unembedded else quantized(VECTORS[n]) for n in ids]
    return Snapshot(scope_id, revision, ColumnTable.of(columns, vectors))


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


def test_a_server_that_is_down_hung_or_back_from_an_old_copy_changes_no_result(on_server, chroma_server, tmp_path):
    def in_step(known):
        index.tidy()
        index.sync(known)
        return chroma_server.sizes() == [len(known.passages)] and not index.is_behind(known)

    index, later = on_server(), snapshot(range(300), revision=2)
    index.sync(snapshot(range(200)))
    chroma_server.stop()
    assert nearest(index, later, 250)[0] == 250
    shutil.copytree(chroma_server.folder, tmp_path / "old")
    chroma_server.start()
    eventually(lambda: in_step(later))

    chroma_server.stop()
    chroma_server.folder = tmp_path / "old"
    chroma_server.start()
    assert chroma_server.sizes() == [200] and nearest(index, later, 250)[0] == 250
    eventually(lambda: in_step(later))

    chroma_server.process.send_signal(signal.SIGSTOP)
    assert nearest(index, later, 250)[0] == 250


def test_a_replica_that_lags_neither_removes_anothers_rows_nor_restores_erased_ones(on_server, chroma_server, ledger):
    on_server().sync(snapshot(range(300), revision=2))
    on_server().sync(snapshot(range(200)))
    assert chroma_server.sizes() == [300]
    on_server().erase(1, revision=3)
    ledger.revision, ledger.removed = 3, [5]
    on_server().sync(snapshot(range(200)))
    assert chroma_server.sizes() == [199]
    ledger.erased.add(1)
    on_server().sync(snapshot(range(200)))
    assert chroma_server.sizes() == []


def test_what_was_erased_while_the_server_was_down_goes_when_it_is_back(on_server, chroma_server, ledger):
    index = on_server()
    index.tidy()
    index.sync(snapshot(range(200)))
    index.sync(snapshot(range(100), scope_id=2))
    chroma_server.stop()
    ledger.erased, ledger.removed = {1}, [5]
    index.erase(1)
    index.erase(2, revision=2)
    chroma_server.start()
    eventually(lambda: index.tidy() or chroma_server.sizes() == [99])


def test_an_index_that_is_ahead_of_a_restored_database_is_dropped(on_server, chroma_server, ledger):
    on_server().sync(snapshot(range(300), revision=2))
    ledger.revision = 1
    on_server().sync(snapshot(range(100)))
    assert chroma_server.sizes() == [100]


def test_no_freed_memory_is_left_in_the_files_of_a_small_index(tmp_path, ledger):
    for ids in (range(50), range(300)):
        with closing(ChromaIndex(ChromaFolder(tmp_path), ledger, "embedder", 0)) as index:
            index.sync(known := snapshot(ids, revision=2 if len(ids) > 200 else 1))
            assert nearest(index, known, 7)[0] == 7 and not index.is_behind(known)
        sizes = {file.name: file.stat().st_size for file in tmp_path.rglob("*.bin")}
        assert sizes["data_level0.bin"] == sizes["length.bin"] == 0


def test_a_saved_index_is_whole_when_it_is_opened_again(tmp_path):
    vectors = np.random.default_rng(2).normal(size=(1250, 8)).astype(np.float32)
    with closing(ChromaFolder(tmp_path)) as folder:
        for rows in np.split(np.arange(1250), 5):
            folder.open(1).upsert([str(each) for each in rows], vectors[rows])
    with closing(ChromaFolder(tmp_path)) as folder:
        assert [folder.open(1).nearest(vectors[n], 1) for n in (3, 1200)] == [["3"], ["1200"]]
