import os
from contextlib import ExitStack

import pytest
from hypothesis import settings as hypothesis_settings

from memlane_config import Settings
from memlane_memory import OnnxEmbedder
from tests.support.background import in_background
from tests.support.fakes import Clock
from tests.support.proxy import Client, serving
from tests.support.upstream import Upstream

hypothesis_settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
hypothesis_settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def _no_ambient_settings(monkeypatch):
    for name in [name for name in os.environ if name.startswith(("MEMLANE_", "OPENAI_", "ANTHROPIC_"))]:
        monkeypatch.delenv(name)


@pytest.fixture(scope="session")
def embedder():
    return OnnxEmbedder()


@pytest.fixture
def clock():
    return Clock()


@pytest.fixture
def upstream():
    with in_background(Upstream().serving()) as running:
        yield running


@pytest.fixture
def start(tmp_path, upstream, embedder, clock):
    """Starts the proxy with these settings. Called again, it restarts it on the same data."""

    def restart(using=embedder, **settings):
        running.close()
        # The deadline is long so that a busy machine cannot fail a test. Tests of the deadline set their own.
        usual = {
            "upstream_url": upstream.url,
            "data_dir": tmp_path / "data",
            "extraction": "off",
            "recall_deadline": 20,
        }
        url = running.enter_context(in_background(serving(Settings(**usual | settings), using, clock)))
        client = Client(url, upstream, tmp_path / "data")
        running.callback(client.http.close)
        return client

    with ExitStack() as running:
        yield restart


@pytest.fixture
def proxy(start):
    return start()


@pytest.fixture
def distilling(start):
    return start(extraction="on")


@pytest.fixture
def model_url():
    return os.environ.get("TEST_MODEL_URL") or pytest.skip("needs a real model: see scripts/small-model and .ci/run")
