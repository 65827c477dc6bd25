"""Plays model-written pairs of coding sessions through a proxy: does what the first learnt reach the second?

One user works in all the projects of a set. The pairs take turns in the three wire formats. Findings are recorded and
model-written, and go by session. `--loops` times the storing of one long tool loop instead.
"""

import argparse
import json
import re
import tempfile
import time
from collections import defaultdict
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from itertools import cycle
from pathlib import Path
from statistics import mean

from aiohttp import web

from bench import sets
from bench.replayed import Inbox, Json, known_facts, with_its_target
from memlane_memory.text.quotes import folded
from memlane_memory.text.tokens import count_tokens
from tests.support.agents import FORMATS, Agent, run
from tests.support.background import in_background
from tests.support.proxy import Client, process
from tests.support.upstream import Upstream, completion

_A_DAY = 86_400
_LOOPS = (25, 50, 100, 200)


class Extractor:
    """Replays the findings of the session that is being played, or records them from an inbox."""

    def __init__(self, inbox: Inbox | None) -> None:
        self._inbox = inbox
        self._pair: Json = {}
        self._given: list[Json] = []
        self._read: set[str] = set()

    def begin(self, pair: Json) -> None:
        self._pair = pair
        self._given = []
        if self._inbox:
            pair["findings"] = []

    async def answer(self, request: web.Request) -> web.StreamResponse:
        messages = (await request.json())["messages"]
        known, _, turns = messages[-1]["content"].partition("\nCONVERSATION")
        new_lines = {line for line in turns.splitlines() if re.match("(User|Assistant|Action): ", line)}
        # A review or a merge shows nothing new, and gets an empty answer.
        findings = []
        if new_lines - self._read and self._inbox:
            findings = (await self._inbox.answer(messages))["findings"]
            self._record(findings, known)
        elif new_lines - self._read:
            findings = self._replayed("\n".join(new_lines), known)
        self._read |= new_lines
        answer = {"findings": findings, "merged": [], "topic": self._pair["id"]}
        response: web.StreamResponse = await completion(request, json.dumps(answer))
        return response

    def _record(self, findings: list[Json], known: str) -> None:
        facts = {name: fact for fact, name in known_facts(known).items()}
        for number, finding in enumerate(findings, 1):
            facts[f"N{number}"] = finding["fact"]
            target = {"of": facts[finding["id"]]} if finding.get("id") in facts else {}
            self._pair["findings"].append(finding | {"id": ""} | target)

    def _replayed(self, new_text: str, known: str) -> list[Json]:
        ids = known_facts(known)
        findings: list[Json] = []
        for finding in self._pair["findings"]:
            if finding not in self._given and folded(finding["quote"]) in folded(new_text):
                self._given.append(finding)
                findings.append(with_its_target(finding, ids))
                ids[finding["fact"]] = f"N{len(findings)}"
        return findings


@contextmanager
def proxy_with(extractor: Extractor | None, **settings: object) -> Iterator[Client]:
    with tempfile.TemporaryDirectory() as folder, in_background(Upstream().serving()) as upstream:
        if extractor:
            upstream.extraction = extractor.answer
        settings |= {"embedder": "multilingual", "extraction": "on" if extractor else "off", "recall_deadline": 30}
        settings["extraction_daily_tokens_per_user"] = 10**9
        with process(Path(folder), upstream, **settings) as proxy:
            yield proxy


def play_first_sessions(proxy: Client, projects: list[Json], extractor: Extractor | None) -> None:
    formats = cycle(FORMATS)
    for number in range(max(len(project["pairs"]) for project in projects)):
        for project in projects:
            for pair in project["pairs"][number : number + 1]:
                if extractor:
                    extractor.begin(pair)
                agent = Agent(proxy, next(formats), project["directory"], {"conversation": pair["id"]})
                for turn in pair["first"]:
                    agent.turn(turn["user"], *turn["steps"], reply=turn["reply"])
                proxy.flush()
        next(formats)


def scores_of(agent: Agent, pair: Json, foreign: list[str]) -> dict[str, float]:
    scores = {"tokens": float(count_tokens(agent.added))}
    scores["leaks"] = 100.0 * any(sets.matches(mark, agent.added) for mark in foreign)
    if pair["needs"]:
        scores["reached"] = 100.0 * all(sets.matches(need, agent.added) for need in pair["needs"])
    if pair["kind"] == "fix by error":
        scores["in the result"] = 100.0 * all(sets.matches(need, agent.fix) for need in pair["needs"])
    elif pair["kind"] == "new error":
        scores["a fix for another error"] = 100.0 * bool(agent.fix)
    return scores


def foreign_marks(project: Json, projects: list[Json], pair: Json) -> list[str]:
    """Returns the other projects' marks, except those that this project's own sessions or this request have."""
    own_text = json.dumps([[each["first"] for each in project["pairs"]], pair["second"]], ensure_ascii=False)
    marks = [mark for other in projects if other is not project for mark in other["marks"]]
    return [mark for mark in marks if not sets.matches(mark, own_text)]


def play_second_sessions(proxy: Client, projects: list[Json], budget: int | None, *, shows: bool) -> None:
    by_kind = defaultdict(list)
    formats = cycle(FORMATS)
    for project, following in zip(projects, [*projects[1:], projects[0]], strict=True):
        for pair in project["pairs"]:
            worked_in = following if pair["kind"] == "person" else project
            # Nothing is learnt from a second session, but its blocks are replayed.
            named = {"conversation": f"after {pair['id']}", "mode": "read", "budget": budget}
            agent = Agent(proxy, next(formats), worked_in["directory"], named)
            agent.turn(pair["second"]["user"], *pair["second"]["steps"])
            scores = scores_of(agent, pair, foreign_marks(worked_in, projects, pair))
            by_kind[pair["kind"]].append(scores)
            by_kind["all"].append(scores)
            if shows:
                print(f"\n{pair['id']}, {pair['kind']}: {scores}\n{pair['second']['user']}\n{agent.added}")

    for kind, rows in sorted(by_kind.items()):
        names = dict.fromkeys(name for row in rows for name in row)
        means = (f"{name} {mean(row[name] for row in rows if name in row):.1f}" for name in names)
        print(f"{kind} ({len(rows)}): {', '.join(means)}")


def record(projects: list[Json], inbox: Path) -> None:
    """Records each project's findings through a proxy of its own, so that several models can answer side by side."""
    with ExitStack() as stack, ThreadPoolExecutor(len(projects)) as threads:
        runs = []
        for project in projects:
            extractor = Extractor(Inbox(inbox / Path(project["directory"]).name))
            proxy = stack.enter_context(proxy_with(extractor, extraction_timeout=_A_DAY))
            runs.append(threads.submit(play_first_sessions, proxy, [project], extractor))
        for each in runs:
            each.result()


def time_loops() -> None:
    """Prints what memory adds to a whole loop, over the same loop in mode `read`, which stores nothing."""
    extractor = Extractor(None)
    extractor.begin({"id": "loop", "findings": []})
    with proxy_with(extractor) as proxy:
        Agent(proxy).turn("Warm up.", run("true"))
        for length in _LOOPS:
            steps = [run(f"make part{n}", "built\n" * 100, n % 10 == 0, f"Now part {n}.") for n in range(length)]
            seconds = {}
            for mode in ("read", "on"):
                proxy.flush(user=f"{length}")
                proxy.upstream.extractions.clear()
                start = time.perf_counter()
                Agent(proxy, named={"user": f"{length}", "mode": mode}).turn(f"Build it all ({mode}).", *steps)
                proxy.flush(user=f"{length}")
                seconds[mode] = time.perf_counter() - start
            storing = seconds["on"] - seconds["read"]
            calls = len(proxy.upstream.extractions)
            print(f"{length} steps: {storing:.2f} s, {1000 * storing / length:.1f} ms a step, {calls} extraction calls")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("set", type=Path, nargs="?", default=Path(__file__).parent / "data" / "agents_held_out.json")
    parser.add_argument("--no-extractor", action="store_true")
    parser.add_argument("--budgets", type=int, nargs="+", default=[None])
    parser.add_argument("--blocks", action="store_true", help="print what each second session got")
    parser.add_argument("--inbox", type=Path, help="record new findings into the set, from prompts in this folder")
    parser.add_argument("--loops", action="store_true")
    arguments = parser.parse_args()
    if arguments.loops:
        time_loops()
        return

    data = sets.read_json(arguments.set)
    if arguments.inbox:
        record(data["projects"], arguments.inbox)
        arguments.set.write_text(json.dumps(data, ensure_ascii=False), encoding="utf-8")
        return

    extractor = None if arguments.no_extractor else Extractor(None)
    with proxy_with(extractor) as proxy:
        play_first_sessions(proxy, data["projects"], extractor)
        print(f"{len(proxy.items())} items, {proxy.flush()['extraction']}")
        for budget in arguments.budgets:
            print(f"budget: {budget or 'the default'}")
            play_second_sessions(proxy, data["projects"], budget, shows=arguments.blocks)


if __name__ == "__main__":
    main()
