"""A model-written year of 1,000 payments: are the totals in a block exact, how large is it, and how long does it take.

The writer's findings are replayed. A payment that is told again is replayed as an `add`, the harder case: code alone
must then tell it from a second payment of the same amount on the same day.
"""

import argparse
import asyncio
import re
import time
from collections.abc import Sequence
from datetime import UTC, datetime
from decimal import Decimal
from itertools import groupby
from pathlib import Path
from statistics import median
from typing import NamedTuple

from bench import engine, sets
from memlane_memory import Conversation, Memory, Message, OnnxEmbedder, Scope, Turn

_USUAL = ("where should I get lunch today?", "any ideas for a present for my sister?", "what was that book I bought?")
_TIMINGS = 15
_REQUESTS = (
    ("How much did I spend this year?", "2026", ""),
    ("what's my total for 2026", "2026", ""),
    ("add up everything I've spent", "", ""),
    ("How much did I spend in March?", "2026-03", ""),
    ("total spending for august please", "2026-08", ""),
    ("what did last month cost me in all?", "2026-11", ""),
    ("How much have I spent on coffee this year?", "2026", "coffee"),
    ("what do my groceries come to in 2026", "2026", "groceries"),
    ("how much went on getting around this year, buses and so on?", "2026", "transport"),
    ("How much did I spend on books in May?", "2026-05", "books"),
)
"""Each request, with the period and the category of the payments that it asks about."""


class Payment(NamedTuple):
    told_at: str
    message: str
    fact: str
    day: str
    category: str
    amount: str
    flag: str


def user_of(payments: Sequence[Payment], *, one_list: bool) -> sets.User:
    """Returns the year as a conversation a day. The entries go on one list, or on one for each category."""
    conversations = []
    recorded = {}
    for day, grouped in groupby(payments, lambda payment: payment.told_at[:10]):
        of_day = list(grouped)
        messages = [
            Message("user", each.message, datetime.fromisoformat(each.told_at).replace(tzinfo=UTC)) for each in of_day
        ]
        conversations.append(Conversation(day, messages))
        findings = [_finding(payment, one_list=one_list) for payment in of_day]
        recorded[day] = {"findings": findings, "topic": "spending", "summary": ""}
    return sets.User("payments", "one-list" if one_list else "many-lists", conversations, [], recorded)


def _finding(payment: Payment, *, one_list: bool) -> dict[str, object]:
    return {
        "quote": payment.message,
        "fact": payment.fact,
        "action": "add",
        "type": "event",
        "importance": 1,
        "date": payment.day,
        "list": "spending" if one_list else f"{payment.category} spending",
        "object": payment.category,
        "amount": float(payment.amount),
        "unit": "EUR",
        "private": payment.flag == "private",
    }


async def milliseconds(memory: Memory, scope: Scope, text: str) -> float:
    timings = []
    for number in range(_TIMINGS):
        # Each text is new, so that its vector is not from a cache.
        start = time.perf_counter()
        await memory.recall(scope, Turn(text + "?" * number))
        timings.append(1000 * (time.perf_counter() - start))
    return median(timings)


async def report(memory: Memory, user: sets.User, payments: Sequence[Payment]) -> None:
    scope = engine.scope_of(user)
    real = [payment for payment in payments if payment.flag != "again"]
    lists = await memory.lists(scope)
    print(f"{user.id}: {sum(each.count for each in lists)} entries for {len(real)} payments")
    print(f"  amounts unchecked: {sum(each.unchecked for each in lists)}")
    print(f"  usual recall: {median([await milliseconds(memory, scope, text) for text in _USUAL]):.1f} ms")

    secrets = [payment.fact for payment in payments if payment.flag == "private"]
    for text, period, category in _REQUESTS:
        asked = [payment for payment in real if payment.day.startswith(period) and category in ("", payment.category)]
        total = sum(Decimal(payment.amount) for payment in asked)
        recalled = await memory.recall(scope, Turn(text))
        numbers = set(map(Decimal, re.findall(r"\d+(?:\.\d+)?(?= EUR)", recalled.block)))
        verdict = "exact" if total in numbers else f"LACKS {total}"
        leaks = sum(secret in recalled.block for secret in secrets)
        delay = await milliseconds(memory, scope, text)
        print(f"  {verdict}, {recalled.tokens} tokens, {delay:.1f} ms, {leaks} private entries shown: {text}")


async def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--store", type=Path, help="a folder in which to keep the imported year between runs")
    arguments = parser.parse_args()

    rows = sets.read_json(Path(__file__).parent / "data" / "payments.json")["payments"]
    payments = [Payment(*row) for row in rows]
    users = [user_of(payments, one_list=one_list) for one_list in (True, False)]
    async with engine.loaded(users, OnnxEmbedder("multilingual"), arguments.store) as memory:
        for user in users:
            await report(memory, user, payments)


if __name__ == "__main__":
    asyncio.run(main())
