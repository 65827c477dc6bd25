"""A real model talks for 200 turns through the proxy, and is then asked for what it was told in the second."""

import argparse
import tempfile
from pathlib import Path
from typing import Any

from bench import sets
from bench.speed import report
from tests.support.proxy import Client, assistant, process, user

_TOLD = "By the way, I have a rowing boat called Quillon."
_ASKED = "What is my boat called?"
_TURNS = 200
_LONGEST_REQUEST = 200


def main() -> None:
    def answer(proxy: Client, messages: list[Any], **headers: object) -> tuple[str, int]:
        client = proxy.sdk(**headers).with_options(timeout=1200)
        reply = client.chat.completions.create(model=arguments.model, messages=messages, temperature=0, max_tokens=24)
        return reply.choices[0].message.content, reply.usage.prompt_tokens

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "requests", type=Path, help="ordinary ones, for the other turns: JSON with a list for each group"
    )
    parser.add_argument("--url", required=True, help="an OpenAI-compatible server")
    parser.add_argument("--model", required=True)
    parser.add_argument("--window", type=int, default=3000)
    arguments = parser.parse_args()
    texts = [text for group in sets.read_json(arguments.requests).values() for text in group]
    first, *others = sorted(
        (text for text in texts if len(text) <= _LONGEST_REQUEST), key=lambda text: not text.isascii()
    )
    history, longest = list[Any](), 0
    with (
        tempfile.TemporaryDirectory() as folder,
        process(Path(folder), None, upstream_url=arguments.url, embedder=None) as proxy,
    ):
        for text in [first, _TOLD, *others][: _TURNS - 1]:
            reply, size = answer(proxy, [*history, user(text)], window=arguments.window)
            history, longest = [*history, user(text), assistant(reply)], max(longest, size)
        report("turns before", len(history) // 2)
        report("longest prompt, in the model's tokens", longest)
        report("with a window", answer(proxy, [*history, user(_ASKED)], window=arguments.window))
        report("with memory off", answer(proxy, [*history, user(_ASKED)], mode="off"))


if __name__ == "__main__":
    main()
