"""A window on long conversations, through a running proxy: what still reaches the upstream, and what is saved.

Each conversation is joined from a recall set's, without their dates, and is one that Memlane has not seen.
"""

import argparse
import tempfile
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate, groupby, pairwise
from operator import itemgetter
from pathlib import Path
from statistics import mean, median

from bench import sets
from bench.speed import Json, delays, report, serving
from memlane_memory.text.tokens import count_tokens
from tests.support.proxy import Client, assistant, user

_LONG = 100_000
_PER_MESSAGE = 4
_TURNS = 300
_ROUNDS = 5


@dataclass(frozen=True)
class Joined:
    name: str
    set_name: str
    messages: list[Json]
    """In turns of a message and its reply."""
    questions: list[sets.Question]


def tokens(messages: Sequence[Json]) -> int:
    return sum(_PER_MESSAGE + count_tokens(message["content"]) for message in messages)


def joined(path: Path) -> Iterator[Joined]:
    """As many users as it takes to make one long. A speaker's name becomes part of the text."""
    said, questions = list[tuple[str, str]](), list[sets.Question]()
    for one in sets.load([path]):
        for message in (message for conversation in one.conversations for message in conversation.messages):
            said.append((message.role, f"{message.name}: {message.content}" if message.name else message.content))
        questions += one.questions
        runs = [(role, "\n".join(text for _, text in run)) for role, run in groupby(said, itemgetter(0))]
        messages = [{"role": role, "content": text} for role, text in runs[runs[0][0] != "user" :]]
        if tokens(messages) >= _LONG:
            yield Joined(one.id, one.set_name, messages + [assistant("I see.")] * (len(messages) % 2), questions)
            said, questions = [], []


def text_of(messages: Sequence[Json]) -> str:
    return "\n".join(message["content"] for message in messages)


def truncated(messages: Sequence[Json], window: int) -> Sequence[Json]:
    totals = accumulate(tokens([message]) for message in reversed(messages))
    return messages[len(messages) - sum(total <= window for total in totals) :]


def sent(proxy: Client, messages: Sequence[Json], window: int, **headers: str) -> list[Json]:
    status = proxy.chat(messages, window=window, **headers).raise_for_status().headers["x-memory-status"]
    found: list[Json] = proxy.upstream.requests.pop().body["messages"]
    if tokens(found) > window:
        raise SystemExit(f"{tokens(found)} tokens were sent, with the status {status}.")
    return found


def evidence(proxy: Client, chat: Joined, window: int) -> Iterator[tuple[float, float, int]]:
    """For each question: the share through Memlane, the share in a truncated history, and the tokens sent."""
    tail = truncated(chat.messages, window)
    for question in chat.questions:
        found = sent(proxy, [*chat.messages, user(question.text)], window, user=chat.name, mode="read")
        plain = truncated([*tail, user(question.text)], window)
        shares = (
            sets.evidence_recall(text_of(each[:-1]) + _added(each, question), question.evidence)
            for each in (found, plain)
        )
        yield next(shares), next(shares), tokens(found)


def _added(messages: Sequence[Json], question: sets.Question) -> str:
    return "\n" + str(messages[-1]["content"]).removesuffix(question.text)


def live(proxy: Client, chat: Joined, window: int) -> Json:
    """Turn by turn. Short messages are joined into as many turns, so that the chat is long at its end."""
    turns = len(chat.messages) // 2
    bounds = [2 * (turns * n // _TURNS) for n in range(_TURNS + 1)]
    pairs = [chat.messages[start:end] for start, end in pairwise(bounds) if start < end]
    name, history, requests, received = f"live-{time.time()}", list[Json](), [], 0
    for pair in pairs:
        proxy.upstream.reply = text_of(pair[1::2])
        history.append(user(text_of(pair[::2])))
        requests.append(sent(proxy, history, window, user=name))
        received += tokens(history)
        history.append(assistant(proxy.upstream.reply))
    proxy.flush(user=name)
    whole = text_of(history)
    asked = [each for each in chat.questions if sets.evidence_recall(whole, each.evidence) == 100]
    after = evidence(proxy, Joined(name, chat.set_name, history, asked), window)
    return {
        "turns": len(pairs),
        "tokens at the end": tokens(history),
        "% saved": round(100 - 100 * sum(map(tokens, requests)) / received, 1),
        "% with the prefix of the turn before": round(100 * mean(b[: len(a)] == a for a, b in pairwise(requests)), 1),
        "evidence after it": round(mean(share for share, _, _ in after), 1),
    }


def delay(proxy: Client, chat: Joined, window: int) -> Json:
    history = truncated(chat.messages, _LONG)
    history, found = history[len(history) % 2 :], defaultdict(list)
    questions = [question.text for question in chat.questions]
    for _ in range(_ROUNDS):
        for name, headers in (("with a window", {"window": str(window)}), ("without", {})):
            found[name].append(delays(proxy, questions, 20, history, user=chat.name, mode="read", **headers)["p50"])
    return {name: median(each) for name, each in found.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sets", nargs="+", type=Path, help="recall sets")
    parser.add_argument("--window", type=int, default=8000)
    parser.add_argument("--store", type=Path, help="a folder in which to keep the stored histories between runs")
    parser.add_argument("--measures", nargs="+", default=["evidence", "delay", "live"])
    arguments = parser.parse_args()
    window = arguments.window
    with tempfile.TemporaryDirectory() as temporary, serving(arguments.store or Path(temporary)) as proxy:
        for path in arguments.sets:
            chats = list(joined(path))
            for chat in chats:
                start = time.perf_counter()
                sent(proxy, [*chat.messages, user("Thanks.")], window, user=chat.name)
                seconds = round(time.perf_counter() - start, 1)
                report(chat.name, {"tokens": tokens(chat.messages), "seconds for the first request": seconds})
                proxy.flush(user=chat.name)
            if "evidence" in arguments.measures:
                rows = [row for chat in chats for row in evidence(proxy, chat, window)]
                means = (round(mean(column), 1) for column in zip(*rows, strict=True))
                report(chats[0].set_name, dict(zip(("evidence", "truncated", "tokens sent"), means, strict=True)))
            if "delay" in arguments.measures:
                report("added delay", delay(proxy, chats[0], window))
            if "live" in arguments.measures:
                report("live", live(proxy, chats[0], window))


if __name__ == "__main__":
    main()
