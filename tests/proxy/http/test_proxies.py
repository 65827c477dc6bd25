"""Proxies in the environment. Each is a scripted server on loopback."""

import os
from urllib.request import getproxies

import pytest

from memlane_proxy.client import Client
from memlane_proxy.http.proxies import settle_proxies
from tests.support.background import in_background
from tests.support.proxy import memlane, process
from tests.support.upstream import Upstream


@pytest.fixture
def set_proxy(monkeypatch):
    """Starts the proxy, in an environment that names no other. Returns a function that puts it in a variable."""

    def name_it(variable, scheme):
        os.environ[variable] = server.origin.replace("http", scheme)
        return server

    for name in ("all_proxy", "http_proxy", "https_proxy", "no_proxy"):
        for spelling in (name, name.upper()):
            monkeypatch.setenv(spelling, "")  # This has the variable restored, even if the test sets it.
            monkeypatch.delenv(spelling)
    with in_background(Upstream().serving()) as server:
        yield name_it


@pytest.mark.parametrize(
    ("variable", "scheme"), [("ALL_PROXY", "socks5"), ("HTTP_PROXY", "http"), ("http_proxy", "socks5")]
)
def test_chats_extraction_and_commands_reach_this_machine_directly(tmp_path, upstream, set_proxy, variable, scheme):
    outside = set_proxy(variable, scheme)
    with process(tmp_path, upstream, embedder="none") as proxy:
        proxy.tell("I live in Porto")
        assert proxy.flush()["extraction"]["turns"] == 1
        assert "Porto" in memlane(tmp_path, "export", "--user", "ann").stdout
        with Client("ann", url=f"{proxy.url}/v1") as client:
            assert client.search("Porto")
    assert outside.requests == outside.extractions == []


def test_a_route_through_litellm_reaches_this_machine_directly(start, upstream, set_proxy):
    outside = set_proxy("HTTP_PROXY", "http")
    route = {"model": "m", "provider": "anthropic", "name": "claude-sonnet-4-5", "url": upstream.origin, "key": "k"}
    start(routes=[route]).tell("I live in Porto")
    assert upstream.requests and outside.requests == []


@pytest.mark.parametrize(
    ("variable", "scheme", "used_for"),
    [
        ("HTTPS_PROXY", "http", ["https"]),
        ("HTTPS_PROXY", "socks5", ["https"]),
        ("ALL_PROXY", "http", ["http", "https"]),
        ("ALL_PROXY", "socks5h", []),
    ],
)
def test_other_hosts_keep_their_proxy_and_their_exemptions(set_proxy, variable, scheme, used_for):
    outside = set_proxy(variable, scheme)
    os.environ["NO_PROXY"] = "intranet.example"
    settle_proxies(["http://127.0.0.2:1/v1", "https://provider.example/v1"])
    proxies = getproxies()
    exempt = proxies.pop("no").split(",")
    assert {name: proxies[name] for name in proxies.keys() & {"http", "https", "all"}} == dict.fromkeys(
        used_for, outside.origin
    )
    assert {"intranet.example", "127.0.0.2", "localhost"} <= set(exempt) and "provider.example" not in exempt
