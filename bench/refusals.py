"""Input past each limit, sent to a server whose memory is capped: the answer, its time, and peak memory."""

import argparse
import gzip
import io
import json
import resource
import tempfile
import time
import zipfile
from collections.abc import Callable, Iterator
from pathlib import Path

import httpx

from bench import load, speed
from tests.support.proxy import Client, user

_KEY = "an-admin-key-for-the-benchmark"
_MB = 2**20
_CAP = 1536 * _MB
_CHAT, _IMPORT, _FILE = "/v1/chat/completions", "/v1/memory/conversations", "/v1/memory/import"


def zip_bomb() -> bytes:
    packed = io.BytesIO()
    with (
        zipfile.ZipFile(packed, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive,
        archive.open("a.json", "w", force_zip64=True) as member,
    ):
        for _ in range(2100):
            member.write(b" " * _MB)
    return packed.getvalue()


def conversations(count: int, first: int = 0) -> bytes:
    listed = [{"id": str(number), "messages": [user("Hi.")]} for number in range(first, first + count)]
    return json.dumps({"conversations": listed}).encode()


def cases(proxy: Client) -> Iterator[tuple[str, Callable[[], httpx.Response]]]:
    def post(path: str, data: bytes | Iterator[bytes], **headers: str) -> Callable[[], httpx.Response]:
        return lambda: proxy.http.post(path, content=data, headers=proxy.headers(headers, key=_KEY))

    yield "a body of 65 MB", post(_CHAT, b" " * 65 * _MB)
    yield "the same, with no length given", post(_CHAT, iter([b" " * _MB] * 65))
    yield (
        "a body that unpacks to 1 GB",
        post(_CHAT, gzip.compress(b" " * 64 * _MB) * 16, **{"Content-Encoding": "gzip"}),
    )
    yield "a million levels of nesting", post(_CHAT, b"[" * 10**6)
    yield "20 million lists", post(_CHAT, b'{"a": [' + b"[]," * 20 * 10**6 + b"0]}")
    yield (
        "an id of 50 MB",
        post(_IMPORT, json.dumps({"conversations": [{"id": "x" * 50 * _MB, "messages": []}]}).encode()),
    )
    yield "a zip that unpacks to 2.2 GB", post(_FILE, zip_bomb())
    yield "a record of 300 MB", post(_FILE, gzip.compress(b'[{"role": "' + b"x" * 300 * _MB, 1))
    yield "a record of 50 million values", post(_FILE, gzip.compress(b'[{"role": [' + b"0," * 50 * 10**6, 1))
    yield "a file of a million levels", post(_FILE, b"[" * 10**6)
    yield "600,000 conversations in one request", post(_IMPORT, conversations(600_000))
    yield (
        "a million faulty messages",
        post(_IMPORT, b'{"conversations": [{"id": "a", "messages": [' + b"{}," * 10**6 + b"{}]}]}"),
    )
    post(_IMPORT, conversations(1000))().raise_for_status()
    yield "an import beyond the queue's room", post(_IMPORT, conversations(99_999, 1000))
    post("/v1/memory/items", b'{"text": "Keeps bees."}')().raise_for_status()
    yield "an item too many", post("/v1/memory/items", b'{"text": "Keeps goats."}')
    while proxy.request("GET", "/v1/memory/settings", key=_KEY).is_success:
        pass
    yield "a request too many", post(_CHAT, b"{}")


def main() -> None:
    argparse.ArgumentParser(description=__doc__).parse_args()
    settings = {"bootstrap_key": _KEY, "item_limit": 1, "rate_limit": 30}
    with tempfile.TemporaryDirectory() as name, speed.serving(Path(name), **settings) as proxy:
        resource.prlimit(proxy.process.pid, resource.RLIMIT_DATA, (_CAP, _CAP))
        proxy.http.timeout = 25
        for case, send in cases(proxy):
            Path(f"/proc/{proxy.process.pid}/clear_refs").write_text("5")  # Resets the peak.
            start, response = time.perf_counter(), send()
            seconds = round(time.perf_counter() - start, 2)
            speed.report(case, [response.status_code, seconds, load.peak_mb(proxy), response.text[:150]])


if __name__ == "__main__":
    main()
