"""The heaviest things that one user can ask for within the limits. Each is prepared first, and then sent."""

import json
import random
from collections.abc import Callable
from functools import partial
from typing import Any

import httpx

from tests.support.proxy import Client, assistant, user

Send = Callable[[], httpx.Response]
Case = Callable[[Client, str, list[str]], Send]
"""Of the proxy, the user who sends it, and ordinary sentences."""

MB = 10**6


def _prose(sentences: list[str], size: int) -> str:
    text = " ".join(sentences) + " "
    return (text * (size // len(text) + 1))[:size]


def _post(proxy: Client, name: str, path: str, body: Any, **headers: str) -> Send:
    data = body if isinstance(body, bytes) else json.dumps(body, separators=(",", ":")).encode()
    return partial(proxy.request, "POST", path, data, user=name, **headers)


def _chat(proxy: Client, name: str, messages: list[Any], more: bytes = b"", **headers: str) -> Send:
    """The user has a memory, so the request gets a block."""
    proxy.tell("I live in Graz, and my dog is called Miso.", user=name)
    body = json.dumps({"model": "m", "messages": messages}).encode()[:-1] + more + b"}"
    return _post(proxy, name, "/v1/chat/completions", body, **headers)


def prose(size: int, proxy: Client, name: str, sentences: list[str]) -> Send:
    return _chat(proxy, name, [user(f"{_prose(sentences, size)} Where do I live?")])


def image(proxy: Client, name: str, _: list[str]) -> Send:
    url = "data:image/png;base64," + random.Random(0).randbytes(19 * MB // 2).hex()
    parts = [{"type": "text", "text": "Is this my dog?"}, {"type": "image_url", "image_url": {"url": url}}]
    return _chat(proxy, name, [user(parts)])


def numbers(written: bytes, proxy: Client, name: str, _: list[str]) -> Send:
    array = (written + b",") * (60 * MB // (len(written) + 1)) + written
    return _chat(proxy, name, [user("Where do I live?")], b', "numbers": [' + array + b"]")


def history(proxy: Client, name: str, sentences: list[str]) -> Send:
    said = [(user, assistant)[n % 2](sentences[n % len(sentences)]) for n in range(200_000)]
    return _chat(proxy, name, [*said, user("Where do I live?")])


def imported(path: str, proxy: Client, name: str, sentences: list[str]) -> Send:
    conversations = [{"id": "long", "messages": [user(_prose(sentences, 20 * MB))]}]
    return _post(proxy, name, f"/v1/memory/{path}", {"conversations": conversations})


def among_many(path: str, proxy: Client, name: str, sentences: list[str]) -> Send:
    """`path` is what is erased, or else the export, of a user with 10,000 messages."""
    said = [(user, assistant)[n % 2](f"{sentences[n % len(sentences)]} ({n})") for n in range(10_000)]
    proxy.load([user("I'm allergic to quinces."), *said], user=name).raise_for_status()
    item = next(each for each in proxy.items(user=name) if "quince" in each["text"])
    method = "GET" if path == "/export" else "DELETE"
    return partial(proxy.request, method, "/v1/memory" + path.format(item["id"]), user=name)


def alike_openings(proxy: Client, name: str, _: list[str]) -> Send:
    proxy.tell("0," * 500, user=name, conversation="one")
    return _post(proxy, name, "/v1/chat/completions", {"messages": [user("0;" * 500)]}, conversation="one")


def long_name(proxy: Client, name: str, _: list[str]) -> Send:
    proxy.chat([user("I live in Graz.") | {"name": "Mel" + "a" * MB}], user=name).raise_for_status()
    return _chat(proxy, name, [user("Where does Mel live?")])


def laughter(proxy: Client, name: str, _: list[str]) -> Send:
    return _chat(proxy, name, [user("哈" * 500 + "笑死我了")])


CASES: dict[str, Case] = {
    "nothing": lambda proxy, name, _: _chat(proxy, name, [user("Hello")]),
    **{f"{size} MB of prose": partial(prose, size * MB) for size in (1, 10, 50)},
    "a 19 MB image": image,
    "60 MB of long numbers": partial(numbers, b"0.1234567890123"),
    "60 MB of one-digit numbers": partial(numbers, b"0"),
    "a history of 200,000 messages": history,
    "a 20 MB message in POST /conversations": partial(imported, "conversations"),
    "a 20 MB message in a file": partial(imported, "import"),
    "forgetting one old item among 10,000 messages": partial(among_many, "/items/{}"),
    "erasing a conversation of 10,000 messages": partial(among_many, "/conversations/c0"),
    "erasing a user with 10,000 messages": partial(among_many, ""),
    "exporting 10,000 messages": partial(among_many, "/export"),
    "two openings that are alike": alike_openings,
    "a speaker whose name is 1 MB": long_name,
    "a run of one Chinese character": laughter,
}
