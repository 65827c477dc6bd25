"""The proxy on a loopback socket, in this process or as a command, and a client for it."""

import asyncio
import json
import os
import subprocess
import sys
import tempfile
from contextlib import asynccontextmanager, closing, contextmanager, suppress
from pathlib import Path
from urllib.parse import quote

import httpx
import openai

from memlane_memory.store.database import Database
from memlane_proxy.app import build_app
from memlane_proxy.server import http_server
from tests.support import forking, postgres
from tests.support.background import eventually, free_port, listener

COMMAND = str(Path(sys.executable).parent / "memlane")
FORKS = False
"""Tests turn it on, unless they are marked `fresh_process`. Benchmarks leave it off."""
PROVIDER_KEY = "sk-callers-own-provider-key"


def user(content):
    return {"role": "user", "content": content}


def assistant(content):
    return {"role": "assistant", "content": content}


class Client:
    """Keyword arguments become headers: mode="read" sends X-Memory-Mode. The user is ann unless told otherwise."""

    def __init__(self, url, upstream, folder, database_url=None):
        self.url, self.upstream, self.folder, self.database_url = url, upstream, folder, database_url
        self.user_suffix = ""
        self.http = httpx.Client(base_url=url, timeout=120, verify=False, trust_env=False)

    def headers(self, headers=None, **named):
        named = {"user": "ann"} | named
        if named["user"] and self.user_suffix:
            named["user"] += self.user_suffix
        named = {f"X-Memory-{name}": quote(str(value)) for name, value in named.items() if value}
        return {"Authorization": f"Bearer {PROVIDER_KEY}"} | named | (headers or {})

    def request(self, method, path, body=None, **named):
        sent = {"content": body} if isinstance(body, bytes) else {"json": body}
        return self.http.request(method, path, headers=self.headers(**named), **sent)

    def chat(self, said, *, body=None, path="/v1/chat/completions", **named):
        messages = [user(said)] if isinstance(said, str) else said
        return self.request("POST", path, {"model": "m", "messages": messages} | (body or {}), **named)

    def tell(self, *texts, **named):
        for text in texts:
            self.chat(text, **named).raise_for_status()

    def distil(self, *texts, **named):
        """Has each text read by the extractor before the next is said."""
        for text in texts:
            self.tell(text, **named)
            self.flush(**named)

    def block(self, said, **named):
        """What a request is given. Nothing is learnt from it."""
        self.chat(said, **{"mode": "read"} | named).raise_for_status()
        return self.upstream.last.block

    def sdk(self, **named):
        return openai.OpenAI(
            base_url=f"{self.url}/v1", api_key=PROVIDER_KEY, default_headers=self.headers(**named), max_retries=0
        )

    def anthropic(self, **named):
        import anthropic

        headers = {name: value for name, value in self.headers(**named).items() if name != "Authorization"}
        return anthropic.Anthropic(base_url=self.url, api_key=PROVIDER_KEY, default_headers=headers, max_retries=0)

    def load(self, *conversations, **named):
        body = {"conversations": [{"id": f"c{n}", "messages": messages} for n, messages in enumerate(conversations)]}
        return self.request("POST", "/v1/memory/conversations", body, **named)

    def api(self, method, path, body=None, **named):
        return self.request(method, f"/v1/memory{path}", body, **named).raise_for_status().json()

    def upload(self, data, query="", **named):
        response = self.request("POST", f"/v1/memory/import{query}", data, **named)
        return json.loads(response.text.splitlines()[-1])

    def flush(self, **named):
        while (status := self.request("POST", "/v1/memory/flush", **named).raise_for_status().json())["pending"]:
            pass
        return status

    def export(self, **named):
        lines = self.request("GET", "/v1/memory/export", **named).raise_for_status().text.splitlines()
        return [json.loads(line) for line in lines]

    def messages(self, role=None, **named):
        found = [each for each in self.export(**named) if each["record"] == "message" and not each["retired_at"]]
        return [each["content"] for each in found if role in (None, each["role"])]

    def items(self, status="current", **named):
        self.flush(**named)
        return [each for each in self.export(**named) if each["record"] == "item" and status in (None, each["status"])]

    def stored_bytes(self):
        files = b"".join(path.read_bytes() for path in self.folder.rglob("*") if path.is_file())
        return files + (postgres.contents(self.database_url) if self.database_url else b"")

    @contextmanager
    def transaction(self):
        """On the store itself, as another program would open it."""
        with closing(Database(self.folder, self.database_url)) as database, database.transaction(write=True) as opened:
            yield opened


@asynccontextmanager
async def serving(settings, embedder, clock):
    async with build_app(settings, embedder, clock) as app:
        server, socket, leave = http_server(app), listener(), asyncio.Event()

        async def main_loop():
            """uvicorn's own looks only ten times a second whether it should stop."""
            await server.on_tick(0)
            await leave.wait()

        server.main_loop = main_loop
        task = asyncio.create_task(server.serve([socket]))
        try:
            yield f"http://127.0.0.1:{socket.getsockname()[1]}"
        finally:
            leave.set()
            await task


def environment(folder, **settings):
    inherited = {name: value for name, value in os.environ.items() if not name.startswith(("MEMLANE_", "OPENAI_"))}
    given = {"data_dir": folder / "data", "embedder": "english"} | settings
    return inherited | {f"MEMLANE_{name.upper()}": str(value) for name, value in given.items() if value is not None}


def memlane(folder, *arguments, typed="", patience=120, **settings):
    command, env = [COMMAND, *arguments], environment(folder, **settings)
    if not FORKS:
        return subprocess.run(
            command, cwd=folder, env=env, input=typed, capture_output=True, text=True, timeout=patience
        )
    with tempfile.TemporaryDirectory() as temporary:
        streams = [Path(temporary, name) for name in ("in", "out", "error")]
        streams[0].write_text(typed)
        started = forking.Forked(forking.MAIN, arguments, folder, env, streams)
        try:
            return subprocess.CompletedProcess(command, started.wait(patience), *map(Path.read_text, streams[1:]))
        finally:
            started.kill()


@contextmanager
def child(folder, command, env):
    """Its log is `folder / "log"`."""
    with (folder / "log").open("ab") as log:
        streams = [os.devnull, log.name, log.name]
        if FORKS and command[0] == COMMAND:
            started = forking.Forked(forking.MAIN, command[1:], folder, env, streams)
        elif FORKS and list(command[:2]) == [sys.executable, "-c"]:
            started = forking.Forked(command[2], command[3:], folder, env, streams)
        else:
            started = subprocess.Popen(command, cwd=folder, env=env, stdout=log, stderr=log)
    try:
        yield started
    finally:
        started.terminate()
        started.wait()


@contextmanager
def worker(folder, upstream, *arguments, **settings):
    """A real `memlane worker`."""

    def ready():
        assert started.poll() is None, (folder / "log").read_text()
        return b"Working on the queue" in (folder / "log").read_bytes()[before:]

    (folder / "log").touch()
    before = (folder / "log").stat().st_size
    with child(
        folder, [COMMAND, "worker", *arguments], environment(folder, upstream_url=upstream.url, **settings)
    ) as started:
        eventually(ready, 180)
        yield started


@contextmanager
def process(folder, upstream, *, command=(COMMAND, "serve"), env=None, port=None, **settings):
    """A real `memlane serve`."""

    def ready():
        assert client.process.poll() is None, (folder / "log").read_text()
        with suppress(httpx.TransportError):
            return client.http.get("/readyz").is_success

    port = port or free_port()
    env = environment(folder, **({"upstream_url": upstream.url} if upstream else {}) | settings) | (env or {})
    client = Client(f"http://127.0.0.1:{port}", upstream, folder / "data", settings.get("database_url"))
    with child(folder, [*command, "--port", str(port)], env) as client.process, client.http:
        eventually(ready, 180)
        yield client
