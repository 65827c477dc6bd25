"""Runs one target under atheris. usage: python -m tests.fuzz.run TARGET FOLDER [libFuzzer's options]"""

import asyncio
import json
import os
import random
import sys
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["memlane_memory", "memlane_proxy"]):
    from memlane_memory import Memory, Options
    from tests.fuzz import targets

ODD = [
    None, True, 0, 1, 2, -1, 2**31, 10**30, 1e308, float("nan"), "", " ", "\0", "\ud800", "x" * 5000, "user",
    "assistant", "absorbed", "superseded", "summary", "0001-01-01", "2199-12-31T23:59:59-23:59:59",
    "1971-01-01T00:00:00+00:00:01", [], {}, [[]], [None], [{}], {"a": None}, {"\0": 1},
]  # fmt: skip


def changed(value, chance):
    """Mutating bytes rarely gives valid JSON, so this swaps or drops one of its values."""
    if not value or not isinstance(value, dict | list) or chance.random() < 0.08:
        return chance.choice(ODD)
    place = chance.choice(list(value) if isinstance(value, dict) else range(len(value)))
    if chance.random() < 0.1:
        del value[place]
    else:
        value[place] = changed(value[place], chance)
    return value


def mutate(data, most, seed):
    chance, lines = random.Random(seed), data.split(b"\n")
    at = chance.randrange(len(lines))
    prefix = b"data: " if lines[at].startswith(b"data: ") else b""
    try:
        lines[at] = prefix + json.dumps(changed(json.loads(lines[at].removeprefix(prefix)), chance)).encode()
    except (ValueError, RecursionError):
        return atheris.Mutate(data, most)
    return b"\n".join(lines)[:most] if chance.random() < 0.7 else atheris.Mutate(data, most)


def main():
    name, folder = sys.argv[1], Path(sys.argv[2])
    (corpus := folder / name).mkdir(parents=True, exist_ok=True)
    for number, seed in enumerate(targets.SEEDS[name]):
        (corpus / f"seed-{number}").write_bytes(seed)
    target = getattr(targets, name)
    if name == "imports":
        loop, options = asyncio.new_event_loop(), Options(extraction=False, recall_deadline=60, retry_delay=0.001)
        memory = Memory(folder / "store", options=options, database_url=os.environ.get("FUZZ_DATABASE_URL"))
        loop.run_until_complete(memory.__aenter__())
        target = lambda data: loop.run_until_complete(targets.imports(memory, data))  # noqa: E731
    usual = [f"-artifact_prefix={folder}/", "-max_len=8192", "-timeout=30"]
    atheris.Setup([sys.argv[0], str(corpus), *usual, *sys.argv[3:]], target, custom_mutator=mutate)
    atheris.Fuzz()


if __name__ == "__main__":
    main()
