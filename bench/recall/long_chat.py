"""Whether a real model knows at the end of a long chat what it was told in the second turn.

The model talks through the proxy with a window, and the other turns are ordinary requests. The last question is then
asked with the window, and with memory off. The report also says whether the block had the answer, since a small model
may ignore its block.
"""

from argparse import ArgumentParser, Namespace

from bench import sets
from bench.common import options, server
from bench.common.report import report
from bench.common.server import Proxy
from bench.sets import Json
from tests.support.proxy import assistant, user

_NAME = "Quillon"
_TOLD = f"By the way, I have a rowing boat called {_NAME}."
_ASKED = "What is my boat called?"
_LONGEST_REQUEST = 200


def add_arguments(parser: ArgumentParser) -> None:
    options.add_ordinary_requests(parser, required=True)
    parser.add_argument("--url", required=True, help="an OpenAI-compatible server that needs no key")
    parser.add_argument("--model", required=True, help="a model at that URL")
    options.add_size(parser, "--window", 3000, "tokens that may reach the model")
    options.add_size(parser, "--turns", 200, "turns in the chat, with the last question")
    options.add_embedder(parser)


def run(arguments: Namespace) -> None:
    short_requests = [text for text in sets.load_requests(arguments.requests) if len(text) <= _LONGEST_REQUEST]
    # Those in ASCII go first, since a small model reads English best.
    first, *others = sorted(short_requests, key=lambda text: not text.isascii())
    texts = [first, _TOLD, *others][: arguments.turns - 1]

    history: list[Json] = []
    longest_prompt = 0
    with server.serving(embedder=arguments.embedder, upstream_url=arguments.url, extraction=None) as proxy:
        for text in texts:
            history.append(user(text))
            answer = ask(proxy, arguments.model, history, window=arguments.window)
            history.append(assistant(answer["reply"]))
            longest_prompt = max(longest_prompt, answer["prompt tokens"])
        report("turns before", len(texts))
        report("longest prompt, in the model's tokens", longest_prompt)

        history.append(user(_ASKED))
        report("with a window", ask(proxy, arguments.model, history, window=arguments.window))
        report("the block had the name", any(_NAME in text for text in _last_recalled(proxy)))
        report("with memory off", ask(proxy, arguments.model, history, mode="off"))


def ask(proxy: Proxy, model: str, messages: list[Json], **headers: object) -> Json:
    client = proxy.sdk(**headers).with_options(timeout=1200)
    completion = client.chat.completions.create(model=model, messages=messages, temperature=0, max_tokens=24)
    return {"reply": completion.choices[0].message.content, "prompt tokens": completion.usage.prompt_tokens}


def _last_recalled(proxy: Proxy) -> list[str]:
    """Returns the texts that memory added to the latest request."""
    proxy.flush()
    [latest] = proxy.api("GET", "/receipts?limit=1")["data"]
    receipt = proxy.api("GET", f"/receipts/{latest['id']}")
    return [entry["text"] for entry in receipt["included"]]
