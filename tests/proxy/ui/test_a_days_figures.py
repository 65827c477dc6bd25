"""A day of mixed traffic, and every figure of Overview and Cost against the provider's own log."""

import re
from collections import Counter, defaultdict
from dataclasses import dataclass
from statistics import mean

import numpy as np
import pytest
from aiohttp import web
from playwright.sync_api import expect

from memlane_memory.conversation.request import PER_MESSAGE
from memlane_memory.text.tokens import count_tokens
from memlane_proxy.providers.litellm_loader import litellm
from tests.support.browser import visit
from tests.support.long_chats import ASKED, long_chat
from tests.support.proxy import assistant, user
from tests.support.upstream import completion, findings

PRICED = "gpt-4o-mini"
LOCAL = "a-local-model-of-70b"
HOUR = 3600
MEASURES = ("extraction_calls", "extraction_tokens", "injected_tokens", "replayed_tokens")


@dataclass
class Chat:
    """A chat as its client and the provider saw it. `blocks` are those of the request that the provider saw last."""

    user: str
    mode: str
    outcome: str
    blocks: list
    rating: int | None = None


class Provider:
    """Bills what it answers, by model and by user."""

    def __init__(self, upstream):
        self.upstream = upstream
        self.by_model = defaultdict(Counter)
        self.by_user = defaultdict(Counter)
        self.user = None
        self._seen = set()
        upstream.reply = self._chat
        upstream.extraction = self._extract

    async def _chat(self, request):
        received = self.upstream.last
        said = str(received.body["messages"][-1])
        if "outage" in said:
            return web.json_response({"error": {"message": "Down."}}, status=503)
        if "no room" in said and received.blocks:
            return web.json_response({"error": {"message": "The maximum context length is exceeded."}}, status=400)

        for place, message in enumerate(received.body["messages"]):
            for block in re.findall("(?s)<memlane>.*?</memlane>(?:\nAnswer in plain words.*?:)?", message["content"]):
                sending = (self.user, place, message["content"])
                kind = "replayed_tokens" if sending in self._seen else "injected_tokens"
                self._seen.add(sending)
                self._bill(received.body["model"], {kind: count_tokens(block)})
        return await completion(request, "Noted.")

    async def _extract(self, _):
        number = len(self.upstream.extractions)
        prompt, cached, answer = 1000 + 7 * number, 256 * (number % 3), 30 + number
        billed = {"extraction_calls": 1, "extraction_tokens": prompt + answer}
        self._bill(self.upstream.extractions[-1].body["model"], billed | {"cached": cached, "output": answer})

        usage = {"prompt_tokens": prompt, "completion_tokens": answer, "total_tokens": prompt + answer}
        usage["prompt_tokens_details"] = {"cached_tokens": cached}
        choice = {"index": 0, "message": {"role": "assistant", "content": findings()}, "finish_reason": "stop"}
        return web.json_response({"choices": [choice], "usage": usage})

    def _bill(self, model, amounts):
        self.by_model[model].update(amounts)
        self.by_user[self.user].update(amounts)

    @property
    def total(self):
        return sum(self.by_model.values(), Counter())

    def dollars(self):
        """By litellm's own calculation: extraction's price, and that of the blocks."""
        bill = self.by_model[PRICED]
        of_extraction = litellm().cost_per_token(
            PRICED,
            prompt_tokens=bill["extraction_tokens"] - bill["output"],
            completion_tokens=bill["output"],
            cache_read_input_tokens=bill["cached"],
        )
        of_blocks = litellm().cost_per_token(PRICED, prompt_tokens=bill["injected_tokens"] + bill["replayed_tokens"])
        return sum(of_extraction), sum(of_blocks)


def run_a_day(proxy, provider, clock):
    """Returns the chats that name a user, and the tokens that a window has saved."""
    chats = []

    def chat(name, messages, mode="on", model=PRICED, stream=False, **named):
        provider.user = name
        response = proxy.chat(messages, body={"model": model, "stream": stream}, user=name, mode=mode, **named)
        outcome = response.headers["x-memory-status"].split(";")[0]
        chats.append(Chat(name, mode, outcome, provider.upstream.last.blocks))
        if response.is_success and len(chats) % 3 == 0:
            chats[-1].rating = len(chats) % 2
            path = f"/receipts/{response.headers['x-memory-receipt']}/rating"
            proxy.api("POST", path, {"rating": chats[-1].rating}, user=name)
        return response

    clock.set("2031-03-04T00:30:00+00:00")
    for name in ("ann", "bob", "cleo"):
        proxy.api("POST", "/items", {"text": f"Has a dog called {name.title()}o."}, user=name)
    proxy.api("POST", "/items", {"text": "Answer in short sentences.", "type": "rule", "pinned": True})

    for hour in range(20):
        name = ("ann", "bob", "cleo")[hour % 3]
        model = LOCAL if name == "cleo" else PRICED
        opening = [user(f"What is my dog called? It is {hour} o'clock.")]
        chat(name, opening, model=model, stream=hour % 2 == 0)
        history = [*opening, assistant("Noted.")]
        chat(name, [*history, user(f"Name prime number {hour}.")], model=model)
        if hour % 4 == 0 and chats[-1].outcome != "held-out":
            chat(name, [*history, user("There is no room for my dog.")], model=model)
        chat(name, [user(f"Is my dog well at {hour}?")], ("shadow", "write", "read", "read")[hour % 4], model)
        if hour % 5 == 0:
            chat(name, [user(f"Did my dog notice outage {hour}?")], model=model)
            proxy.chat("Hello.", user=None)
            proxy.chat("What is my dog called?", user=name, mode="off")
        proxy.flush(user=name)
        clock.advance(HOUR)

    history = [*long_chat(), user(ASKED)]
    chat("dan", history, window=1200)
    saved = size_of(history) - size_of(provider.upstream.last.body["messages"])
    proxy.flush(user="dan")

    provider.user = None
    proxy.api("POST", "/policies/try", {"policy": {}, "messages": [user("I keep bees.")], "model": PRICED})
    proxy.api("DELETE", "", user="bob")
    return [each for each in chats if each.user != "bob"], saved


def size_of(messages):
    return sum(PER_MESSAGE + count_tokens(message["content"]) for message in messages)


@pytest.fixture
def day(start, upstream, clock, database_url):
    proxy = start(extraction="on", holdout_share=0.3)
    provider = Provider(upstream)
    return proxy, provider, *run_a_day(proxy, provider, clock)


def served_in(chats):
    """Returns the size of the new block of each chat that memory was to serve."""
    served = [each for each in chats if each.mode in ("on", "read") and each.outcome != "held-out"]
    return [count_tokens(each.blocks[-1]) if each.outcome == "recalled" else 0 for each in served]


@pytest.mark.contract
def test_the_figures_are_the_providers(day):
    proxy, provider, chats, saved = day
    assert {each.outcome for each in chats} >= {"recalled", "replayed", "held-out", "shadow", "write", "skipped"}

    costs = proxy.api("GET", "/costs")
    today = costs["by_day"][-1]
    assert {name: today[name] for name in MEASURES} == {name: provider.total[name] for name in MEASURES}
    assert today["saved_tokens"] == pytest.approx(saved, rel=0.01) and today["estimated_calls"] == 0
    assert (today["extraction_dollars"], today["block_dollars"]) == pytest.approx(provider.dollars())
    assert not any(each[name] for each in costs["by_day"][:-1] for name in MEASURES)

    assert costs["today_by_model"] == costs["by_model"]
    assert [(each["model"], each["extraction_dollars"] is None) for each in costs["by_model"]] == [
        (LOCAL, True),
        (PRICED, False),
    ]
    for each in costs["by_model"]:
        assert [each[name] for name in MEASURES] == [provider.by_model[each["model"]][name] for name in MEASURES]
    assert {each["user"] for each in costs["by_user"]} == {"ann", "cleo", "dan"}
    for each in costs["by_user"]:
        assert [each[name] for name in MEASURES] == [provider.by_user[each["user"]][name] for name in MEASURES]

    statistics = proxy.api("GET", "/statistics")
    overall = statistics["overall"]
    served = served_in(chats)
    assert (overall["requests"], overall["served"]) == (len(chats), len(served))
    assert sum(bucket["requests"] for bucket in statistics["buckets"]) == len(chats)
    assert overall["hit_rate"] == pytest.approx(mean(map(bool, served))) and overall["tokens"] == round(mean(served))
    delays = [each["milliseconds"] for each in proxy.api("GET", "/receipts?limit=200", user=None)["data"]]
    assert overall["p50_ms"] == pytest.approx(np.median(delays), abs=0.11)

    for group in statistics["groups"]:
        compared = [each for each in chats if each.mode in ("on", "read")]
        members = [each for each in compared if (each.outcome == "held-out") == (group["arm"] == "held-out")]
        ratings = [each.rating for each in members if each.rating is not None]
        assert (group["requests"], group["ratings"], group["mean"]) == (len(members), len(ratings), mean(ratings))


def test_the_page_shows_those_figures(day, page):
    proxy, provider, chats, _ = day
    served = served_in(chats)
    page.goto(f"{proxy.url}/ui#overview")
    expect(page.get_by_role("heading", name=f"{len(chats)} requests in the last day")).to_be_visible()
    expect(page.get_by_role("img", name=f"Hit rate: {round(100 * mean(map(bool, served)))}%")).to_be_visible()
    expect(page.get_by_role("img", name=f"Mean block: {round(mean(served))} tokens")).to_be_visible()

    visit(page, "Cost")
    figures = page.get_by_role("region", name="Today", exact=True).locator("dd")
    expect(figures).to_have_count(7)
    shown = figures.all_inner_texts()
    assert shown[:4] == [f"{provider.total[name]:,}" for name in MEASURES]
    assert [float(text.removeprefix("US$")) for text in shown[5:]] == pytest.approx(provider.dollars(), abs=0.00005)
    rows = page.get_by_role("region", name="Today, by model").locator("tbody tr")
    expect(rows).to_have_text([re.compile(f"^{LOCAL}.*No price$"), re.compile(rf"^{PRICED}.*\$")])
