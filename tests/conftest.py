import functools
import gc
import inspect
import os
import shutil
import ssl
import sys
import uuid
from contextlib import AsyncExitStack, ExitStack, contextmanager

import pytest
import sqlalchemy
from hypothesis import settings as hypothesis_settings
from sqlalchemy.dialects.sqlite.base import SQLiteDialect

from memlane_config import Settings
from memlane_memory import Memory, OnnxEmbedder, Options
from memlane_memory.store.database import Database
from tests.support import chroma, postgres
from tests.support.background import in_background
from tests.support.fakes import Clock, Remembering
from tests.support.proxy import Client, serving
from tests.support.upstream import Upstream

hypothesis_settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
hypothesis_settings.load_profile("seeded")
gc.set_threshold(50_000)  # Each test builds a whole application, and the usual 700 would collect all the while.


class GivenSettings(Settings):
    """Looking for each setting in the environment takes longer than starting the engine."""

    @classmethod
    def settings_customise_sources(cls, settings_cls, init_settings, **_):
        return (init_settings,)


@pytest.fixture(autouse=True)
def _no_ambient_settings(monkeypatch):
    for name in [name for name in os.environ if name.startswith(("MEMLANE_", "OPENAI_", "ANTHROPIC_"))]:
        monkeypatch.delenv(name)


@pytest.fixture(autouse=True)
def _forked_processes(request, monkeypatch):
    monkeypatch.setattr("tests.support.proxy.FORKS", not request.node.get_closest_marker("fresh_process"))


@pytest.fixture(scope="session", autouse=True)
def _statements_compiled_once():
    """SQLAlchemy compiles each statement anew for every engine, and every test has engines of its own."""

    def create_engine(*arguments, **keywords):
        engine = sqlalchemy.create_engine(*arguments, **keywords)
        engine.update_execution_options(compiled_cache=compiled)
        return engine

    compiled = {}
    with pytest.MonkeyPatch.context() as patch:
        # The dialect is part of a cached statement's key.
        patch.setattr(SQLiteDialect, "__hash__", lambda _: 0)
        patch.setattr(SQLiteDialect, "__eq__", lambda _, other: isinstance(other, SQLiteDialect))
        patch.setattr("memlane_memory.store.sqlite.create_engine", create_engine)
        yield


@pytest.fixture(scope="session", autouse=True)
def _a_quicker_process():
    """Every proxy's client would read the machine's certificates again, and every collection scan all modules."""
    gc.freeze()
    sys.setswitchinterval(0.001)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(ssl, "create_default_context", functools.cache(ssl.create_default_context))
        yield


@pytest.fixture(scope="session")
def embedder():
    return Remembering(OnnxEmbedder("english"))


@pytest.fixture(scope="session")
def multilingual():
    """The server's default. Most tests take the smaller English one."""
    return Remembering(OnnxEmbedder("multilingual"))


def shares_a_server(request):
    """Whether the test's module allows that, and the test needs no store, clock or settings of its own."""
    own = {"start", "clock", "database_url", "tmp_path"}.intersection(inspect.signature(request.function).parameters)
    marked = request.node.get_closest_marker
    return marked("shared_server") and not (own or marked("contract") or marked("own_server"))


@pytest.fixture
def clock():
    return Clock()


@pytest.fixture
def upstream(request):
    if shares_a_server(request):
        yield request.getfixturevalue("shared_server").upstream.reset()
        return
    with in_background(Upstream().serving()) as running:
        yield running


def pytest_generate_tests(metafunc):
    is_contract = metafunc.definition.get_closest_marker("contract") and "database_url" in metafunc.fixturenames
    if is_contract and os.environ.get("TEST_POSTGRES"):
        metafunc.parametrize("database_url", ["sqlite", "postgres"], indirect=True)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if "model_url" in item.fixturenames:
            item.add_marker("real_model")


@pytest.fixture(scope="session")
def postgres_installed():
    if not os.environ.get("TEST_POSTGRES"):
        pytest.skip("needs TEST_POSTGRES=1, and PostgreSQL's initdb on PATH or where Debian puts it")
    assert postgres.programs(), "PostgreSQL is not installed"


@pytest.fixture(scope="session")
def postgres_server(postgres_installed):
    with postgres.running(fsync="off") as server:
        yield server


@pytest.fixture(scope="session")
def migrated_file(tmp_path_factory):
    """Migrating takes longer than many a test, so most start from a copy of an empty store."""
    Database(folder := tmp_path_factory.mktemp("migrated")).close()
    return folder / "memlane.db"


@pytest.fixture(scope="session")
def migrated_database(postgres_server, tmp_path_factory):
    Database(tmp_path_factory.mktemp("migrated"), url := postgres_server.database()).close()
    return url.rpartition("/")[2]


@pytest.fixture
def postgres_url(request, postgres_server):
    is_served = {"data_folder", "proxy"}.intersection(request.fixturenames)
    url = postgres_server.database(f"TEMPLATE {request.getfixturevalue('migrated_database')}" if is_served else "")
    yield url
    postgres.execute(postgres_server.url(), f"DROP DATABASE {url.rpartition('/')[2]} WITH (FORCE)")


@pytest.fixture
def database_url(request):
    """None stands for SQLite. With TEST_POSTGRES set, a test that is marked `contract` runs on both."""
    return request.getfixturevalue("postgres_url") if getattr(request, "param", None) == "postgres" else None


@contextmanager
def served(folder, upstream, clock, using, **given):
    # The deadline is long so that a busy machine cannot fail a test. Tests of the deadline set their own.
    usual = {"upstream_url": upstream.url, "data_dir": folder, "recall_deadline": 20}
    usual |= {"extraction": "off"} | ({} if using else {"embedder": "none"})
    with in_background(serving(GivenSettings(**usual | given), using, clock)) as url:
        client = Client(url, upstream, folder, given.get("database_url"))
        with client.http:
            yield client


@pytest.fixture
def serve(tmp_path, upstream, embedder, clock):
    return lambda using=embedder, **given: served(tmp_path / "data", upstream, clock, using, **given)


@pytest.fixture(scope="module")
def shared_server(tmp_path_factory, embedder, migrated_file):
    shutil.copy(migrated_file, folder := tmp_path_factory.mktemp("shared"))
    with in_background(Upstream().serving()) as upstream, served(folder, upstream, Clock(), embedder) as client:
        yield client


@pytest.fixture
def data_folder(tmp_path, migrated_file):
    """Returns a function that gives the folder for a store, with an empty one in it unless that is at a URL."""

    def prepared(database_url):
        folder = tmp_path / "data"
        if not folder.exists() and not database_url:
            folder.mkdir(0o700)
            shutil.copy(migrated_file, folder)
        return folder

    return prepared


@pytest.fixture
async def open_memory(data_folder, database_url, embedder, clock):
    """Opens the engine, with no server. Keywords are its options."""

    async def opened(model=None, **given):
        options = Options(**{"extraction": False, "recall_deadline": 20} | given)
        parts = {"embedder": embedder, "model": model, "clock": clock, "database_url": database_url}
        return await running.enter_async_context(Memory(data_folder(database_url), options=options, **parts))

    async with AsyncExitStack() as running:
        yield opened


@pytest.fixture
async def memory(open_memory):
    return await open_memory()


@pytest.fixture
def start(serve, database_url, data_folder):
    """Starts the proxy with these settings. Called again, it restarts it on the same data."""

    def restart(*using, **settings):
        running.close()
        data_folder(settings.get("database_url", database_url))
        return running.enter_context(serve(*using, **{"database_url": database_url} | settings))

    with ExitStack() as running:
        yield restart


@pytest.fixture
def replica(serve, postgres_url):
    """Starts one more proxy on the same PostgreSQL database."""
    with ExitStack() as running:
        yield lambda *using, **settings: running.enter_context(serve(*using, database_url=postgres_url, **settings))


@pytest.fixture
def chroma_server(tmp_path):
    with chroma.running(tmp_path / "chroma-server") as server:
        yield server


@pytest.fixture
def proxy(request, upstream, database_url):
    """A proxy with the default settings. On a shared one, each test has users of its own."""
    if not shares_a_server(request):
        return request.getfixturevalue("start")()
    client = request.getfixturevalue("shared_server")
    client.user_suffix = f"-{uuid.uuid4()}"
    return client


@pytest.fixture
def distilling(start):
    return start(extraction="on")


@pytest.fixture
def model_url():
    return os.environ.get("TEST_MODEL_URL") or pytest.skip("needs a real model: see scripts/small-model and .ci/run")
