"""Memlane beside LiteLLM's proxy: the delay that each adds to a direct call, and the requests a second that it serves.

They take turns request by request, so that the machine's drift hits all alike. No text is sent twice.
"""

import argparse
import asyncio
import itertools
import json
import os
import secrets
import tempfile
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from statistics import median, quantiles

import aiohttp
import httpx
from aiohttp import web

from bench import speed
from tests.support.background import eventually, free_port
from tests.support.proxy import Client, child, user
from tests.support.upstream import completion

Target = tuple[str, Mapping[str, str]]

_IN_TURN = 400
_AT_ONCE = 32
_TOGETHER = 600


@contextmanager
def litellm(command: Path, folder: Path, upstream_url: str) -> Iterator[Target]:
    def is_up() -> bool:
        with suppress(httpx.HTTPError):
            return httpx.get(f"http://127.0.0.1:{port}/health/liveliness").is_success
        return False

    port, key, config = free_port(), f"sk-{secrets.token_hex(16)}", folder / "litellm.yaml"
    model = {"model": "openai/m", "api_base": upstream_url, "api_key": "any"}
    config.write_text(json.dumps({"model_list": [{"model_name": "m", "litellm_params": model}]}))
    settings = {"LITELLM_LOCAL_MODEL_COST_MAP": "True", "LITELLM_LOCAL_ANTHROPIC_BETA_HEADERS": "True"}
    arguments = [command, "--config", config, "--host", "127.0.0.1", "--port", str(port)]
    with child(folder, arguments, os.environ | settings | {"LITELLM_MASTER_KEY": key}):
        eventually(is_up, 120)
        yield f"http://127.0.0.1:{port}/v1", {"Authorization": f"Bearer {key}"}


async def chats_only(request: web.Request) -> web.StreamResponse:
    """LiteLLM also sends requests of its own."""
    return await completion(request, "Noted.") if request.method == "POST" else web.Response(status=404)


async def compare(proxy: Client, targets: Mapping[str, Target], questions: list[str]) -> None:
    async def ask(name: str) -> float:
        (url, headers), start = targets[name], time.perf_counter()
        body = {"model": "m", "stream": True, "messages": [user(next(texts))]}
        async with session.post(f"{url}/chat/completions", json=body, headers=headers) as response:
            await response.read()
        statuses[name].append(response.headers.get("x-memory-status"))
        return 1000 * (time.perf_counter() - start)

    async def keep_asking(name: str, left: Iterator[int]) -> None:
        for _ in left:
            await ask(name)

    texts = (f"{text} ({number})" for number, text in enumerate(itertools.cycle(questions)))
    statuses: dict[str, list[str | None]] = {name: [] for name in targets}
    async with aiohttp.ClientSession(raise_for_status=True) as session:
        rounds = [{name: await ask(name) for name in targets} for _ in range(_IN_TURN)][_IN_TURN // 8 :]
        direct = median(each["direct"] for each in rounds)
        for name in targets:
            proxy.upstream.requests.clear()
            added, start, left = [each[name] - direct for each in rounds], time.perf_counter(), iter(range(_TOGETHER))
            await asyncio.gather(*(keep_asking(name, left) for _ in range(_AT_ONCE)))
            found = {
                "p50": median(added),
                "p99": quantiles(added, n=100)[98],
                "a second": _TOGETHER / (time.perf_counter() - start),
            }
            found["fully recalled, %"] = 100 * statuses[name].count("recalled") / len(statuses[name])
            speed.report(name, {what: round(value, 1) for what, value in found.items()})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("set", type=Path, help="a recall set; its users are merged into one")
    parser.add_argument("--litellm", type=Path, required=True, help="the command, from litellm[proxy] in its own venv")
    arguments = parser.parse_args()
    conversations, questions = speed.merged(arguments.set)
    with tempfile.TemporaryDirectory() as folder, speed.serving(Path(folder)) as proxy:
        proxy.upstream.reply = chats_only
        speed.load(proxy, conversations, "ann")
        ours = {f"Memlane, mode {mode}": (f"{proxy.url}/v1", proxy.headers(mode=mode)) for mode in ("off", "read")}
        with litellm(arguments.litellm, Path(folder), proxy.upstream.url) as peer:
            asyncio.run(compare(proxy, {"direct": (proxy.upstream.url, {}), **ours, "LiteLLM": peer}, questions))


if __name__ == "__main__":
    main()
