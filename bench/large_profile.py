"""The seconds that the page's requests take on a profile of 50,000 items. Run it on an idle machine."""

import tempfile
import time
from pathlib import Path
from typing import get_args

from bench.speed import report, serving
from memlane_memory import ItemType
from tests.support.proxy import Client

_ITEMS = 50_000
_BATCH = 1000
_ASKED = (
    "/items/counts", "/items?type=skill&pinned=false&limit=8", "/items/counts?text=teapot 77",
    "/items/counts?private=true", "/timeline?limit=25", "/search?q=teapot 77",
    "/conversations?notes=false&by_time=true",
)  # fmt: skip


def seconds(proxy: Client, method: str, path: str, body: object = None) -> float:
    start = time.perf_counter()
    proxy.api(method, path, body)
    return round(time.perf_counter() - start, 2)


def main() -> None:
    types = [each for each in get_args(ItemType) if each != "rule"]
    with tempfile.TemporaryDirectory() as folder:
        with serving(Path(folder), embedder="none") as proxy:
            for first in range(0, _ITEMS, _BATCH):
                items = [
                    {"key": str(n), "text": f"Owns teapot {n}, from a fair.", "type": types[n % 5], "locked": False}
                    for n in range(first, first + _BATCH)
                ]
                proxy.api("POST", "/items/batch", {"items": items})
            proxy.flush()
        with serving(Path(folder), embedder="none") as proxy:
            report("the first after a start", seconds(proxy, "GET", _ASKED[0]))
            for path in _ASKED:
                report(path, seconds(proxy, "GET", path))
            report("making one private", seconds(proxy, "PATCH", "/items/77", {"private": True}))
            report("the first after that", seconds(proxy, "GET", _ASKED[0]))
            report("previewing its erasure", seconds(proxy, "GET", "/erasure?item=77"))
            report("erasing it", seconds(proxy, "DELETE", "/items/77"))
            report("the first after that", seconds(proxy, "GET", _ASKED[0]))


if __name__ == "__main__":
    main()
