"""Validates the replies and errors that Memlane itself writes against OpenAI's OpenAPI description."""

import argparse
import json
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jsonschema

from bench import sets
from tests.support import providers
from tests.support.background import free_port, in_background
from tests.support.proxy import Client, process, user
from tests.support.upstream import Upstream, stream

_TOOL = {"name": "look", "parameters": {"type": "object", "properties": {}}}


def samples(proxy: Client) -> Iterator[tuple[str, Any]]:
    def events(text: str) -> list[Any]:
        return [json.loads(line[6:]) for line in text.splitlines() if line.startswith("data: {")]

    for path, body in (
        ("/v1/chat/completions", b"{"),
        ("/v1/responses", {"model": "dead"}),
        ("/v1/memory/nothing", {}),
    ):
        yield "ErrorResponse", proxy.request("POST", path, body).json()
    yield "ListModelsResponse", proxy.request("GET", "/v1/models").json()
    proxy.upstream.reply = stream
    yield "ErrorResponse", events(proxy.chat("hi", body={"model": "relayed", "stream": True}).text)[-1]
    cut = proxy.request("POST", "/v1/responses", {"model": "relayed", "input": "hi", "stream": True})
    yield "ResponseErrorEvent", events(cut.text)[-1]
    for text in ("Hello.", None):
        proxy.upstream.reply = lambda request, text=text: providers.claude(request, text)
        chat = {"model": "m", "messages": [user("hi")], "tools": [{"type": "function", "function": _TOOL}]}
        responses = {"model": "m", "input": "hi", "tools": [{"type": "function", "strict": False, **_TOOL}]}
        for path, body, whole, part in (
            ("/v1/chat/completions", chat, "CreateChatCompletionResponse", "CreateChatCompletionStreamResponse"),
            ("/v1/responses", responses, "Response", "ResponseStreamEvent"),
        ):
            yield whole, proxy.request("POST", path, body).json()
            yield from ((part, event) for event in events(proxy.request("POST", path, body | {"stream": True}).text))


def with_nulls(node: Any) -> Any:
    """The description uses OpenAPI 3.0's `nullable`, which JSON Schema does not know."""
    if isinstance(node, dict):
        converted = {name: with_nulls(value) for name, value in node.items()}
        return {"anyOf": [converted, {"type": "null"}]} if node.get("nullable") is True else converted
    return list(map(with_nulls, node)) if isinstance(node, list) else node


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("description", type=Path, help="openai-openapi as JSON")
    components = with_nulls(sets.read_json(parser.parse_args().description)["components"])
    by_type = {
        schema["properties"]["type"]["enum"][0]: name
        for name, schema in components["schemas"].items()
        if name.endswith("Event")
        and "sequence_number" in schema.get("properties", {})
        and "WS" not in name
        and not name.startswith("Beta")
    }
    checked, faults = 0, set()
    with tempfile.TemporaryDirectory() as folder, in_background(Upstream().serving()) as upstream:
        routes = [
            {"model": "m", "provider": "anthropic", "name": "claude-sonnet-4-5", "url": upstream.origin, "key": "any"},
            {"model": "dead", "url": f"http://127.0.0.1:{free_port()}/v1"},
        ]
        with process(Path(folder), upstream, routes=json.dumps(routes), extraction="off", embedder=None) as proxy:
            upstream.reply = stream
            for kind, value in samples(proxy):
                name = by_type[value["type"]] if kind == "ResponseStreamEvent" else kind
                validator = jsonschema.Draft202012Validator(
                    {"$ref": f"#/components/schemas/{name}", "components": components}
                )
                errors = (jsonschema.exceptions.best_match([error]) for error in validator.iter_errors(value))
                faults |= {f"{name} {error.json_path}: {error.message[-110:]}" for error in errors}
                checked += 1
    print(*sorted(faults), f"{checked} bodies and events, {len(faults)} faults", sep="\n")
    sys.exit(bool(faults))


if __name__ == "__main__":
    main()
