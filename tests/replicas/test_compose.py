"""The compose file's replicas, run outside containers."""

from contextlib import ExitStack
from pathlib import Path

import yaml

from tests.support.proxy import COMMAND, process, user, worker

ROOT = Path(__file__).parents[2]
KEY = "a-key-for-the-containers"


def test_the_profiles_commands_and_settings_serve_as_one(tmp_path, upstream, postgres_url, chroma_server):
    def settings(name):
        here = {"${MEMLANE_BOOTSTRAP_KEY}": KEY, "http://chroma:8000": chroma_server.url}
        here["postgresql://memlane@postgres/memlane"] = postgres_url
        here["/etc/memlane.toml"] = ROOT / "config/empty.toml"
        given = (each for each in services[name]["environment"].items() if each[0].startswith("MEMLANE_"))
        return {setting.removeprefix("MEMLANE_").lower(): here[value] for setting, value in given}

    every = yaml.safe_load((ROOT / "docker-compose.yml").read_text())["services"]
    services = {name: service for name, service in every.items() if service.get("profiles") == ["replicas"]}
    assert [name for name, service in services.items() if service.get("ports")] == ["proxy-1", "proxy-2"]
    assert services["worker"]["command"] == ["memlane", "worker"]
    (tmp_path / ".env").write_text(
        f"{(ROOT / '.env.example').read_text()}MEMLANE_EXACT_SEARCH_LIMIT=0\nMEMLANE_RECALL_DEADLINE=20\n"
    )
    with ExitStack() as stack:
        stack.enter_context(worker(tmp_path, upstream, **settings("worker")))
        one, other = (
            stack.enter_context(
                process(tmp_path, upstream, command=[COMMAND, *services[name]["command"][1:]], **settings(name))
            )
            for name in ("proxy-1", "proxy-2")
        )
        assert other.chat("hi").status_code == 401
        one.load([user("We adopted a greyhound.")], key=KEY)
        one.flush(key=KEY)
        assert "greyhound" in other.block("What breed is my pet?", key=KEY) and chroma_server.sizes() == [1]
