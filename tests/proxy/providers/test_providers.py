"""The routing table, and providers that go through litellm."""

import json

import openai
import pytest
from aiohttp import web
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import rsa

from tests.support import providers
from tests.support.background import in_background
from tests.support.proxy import PROVIDER_KEY, user
from tests.support.upstream import Upstream, answering, anthropic_message, finding, findings

KEY = "the-routes-own-provider-key"
TOOL = {"name": "look", "parameters": {"type": "object", "properties": {"where": {"type": "string"}}}}
PROVIDERS = {
    "anthropic": ("claude-sonnet-4-5", providers.claude),
    "gemini": ("gemini-2.5-flash", providers.gemini),
    "vertex_ai": ("gemini-2.5-flash", providers.gemini),
    "bedrock": ("amazon.nova-pro-v1:0", providers.bedrock),
    "azure": ("gpt-4.1", providers.azure),
}


@pytest.fixture
def other():
    with in_background(Upstream().serving()) as running:
        yield running


@pytest.fixture
def tokens():
    """Stands in for Google's token service."""
    with in_background(Upstream().serving()) as running:
        running.reply = answering(
            text=json.dumps({"access_token": KEY, "expires_in": 3600}), content_type="application/json"
        )
        yield running


def route(provider, server, tokens=None):
    options = {"azure": {"api_version": "2024-10-21"}, "bedrock": {"aws_region_name": "eu-west-1"}}.get(provider, {})
    if provider == "vertex_ai":
        pem = serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
        private = rsa.generate_private_key(65537, 2048).private_bytes(*pem).decode()
        account = {
            "type": "service_account",
            "project_id": "p",
            "client_email": "a@example.com",
            "private_key": private,
        }
        credentials = json.dumps(account | {"token_uri": f"{tokens.origin}/token"})
        options = {"vertex_project": "p", "vertex_location": "europe-west1", "vertex_credentials": credentials}
    name = PROVIDERS[provider][0]
    return {"model": "m", "provider": provider, "name": name, "url": server.origin, "key": KEY, "options": options}


@pytest.mark.parametrize("provider", PROVIDERS)
def test_a_provider_gets_the_block_and_its_text_tools_and_errors_come_back(start, other, tokens, provider):
    proxy, answer = start(routes=[route(provider, other, tokens)]), PROVIDERS[provider][1]
    completions = proxy.sdk().chat.completions
    other.reply = lambda request: answer(request, "A fine name.")
    assert (
        completions.create(model="m", messages=[user("My dog is Miso.")]).choices[0].message.content == "A fine name."
    )
    with completions.stream(model="m", messages=[user("What is my dog called?")]) as stream:
        assert stream.get_final_completion().choices[0].message.content == "A fine name."
    assert "Miso" in other.last.block and proxy.messages("assistant") == ["A fine name."] * 2
    assert KEY in f"{other.last.headers} {other.last.path}" and PROVIDER_KEY not in str(other.last.headers)

    other.reply = lambda request: answer(request, None)
    asking = {"model": "m", "messages": [user("Look.")], "tools": [{"type": "function", "function": TOOL}]}
    with completions.stream(**asking) as stream:
        for reply in (stream.get_final_completion(), completions.create(**asking)):
            (call,) = reply.choices[0].message.tool_calls
            assert (call.function.name, json.loads(call.function.arguments)) == ("look", providers.ARGUMENTS)

    other.reply = answering(status=429, text=f'{{"error": {{"message": "Slow down, {KEY}"}}}}')
    before = len(other.requests)
    for streamed in (False, True):
        with pytest.raises(openai.RateLimitError) as refused:
            list(completions.create(**asking, stream=streamed))
        assert KEY not in str(refused.value)
    assert len(other.requests) == before + 2


@pytest.mark.parametrize("streamed", [False, True])
@pytest.mark.parametrize("path", ["/v1/responses", "/v1/messages"])
def test_the_other_formats_are_translated_too(start, other, path, streamed):
    proxy = start(routes=[route("gemini", other)])
    other.reply = lambda request: providers.gemini(request, "A fine name.")
    body = {
        "model": "m",
        "stream": streamed,
        "input": "I like tea.",
        "messages": [user("I like tea.")],
        "max_tokens": 9,
    }
    assert "A fine name." in proxy.request("POST", path, body).text
    assert proxy.messages() == ["I like tea.", "A fine name."]


def test_what_a_translated_provider_cannot_do_is_refused_or_estimated(start, other):
    proxy = start(routes=[route("gemini", other)])
    assert proxy.anthropic().messages.count_tokens(model="m", messages=[user("word " * 500)]).input_tokens > 500
    with pytest.raises(openai.BadRequestError, match="background cannot be used"):
        proxy.sdk().responses.create(model="m", input="hi", background=True)


def test_a_cut_stream_gets_no_invented_ending(start, other):
    proxy = start(routes=[route("anthropic", other)])
    other.reply = lambda request: anthropic_message(request, "Half", cut=True)
    text = proxy.chat("I like tea.", body={"stream": True}).text
    assert '"error"' in text and "[DONE]" not in text and '"stop"' not in text
    assert proxy.messages() == []


def test_no_field_or_header_redirects_a_key(start, upstream, other):
    proxy = start(routes=[route("anthropic", other) | {"model": "claude-*", "name": None}])
    away = dict.fromkeys(("api_base", "base_url", "azure_endpoint"), upstream.origin)
    body = away | {"model": "claude-x", "custom_llm_provider": "openai", "extra_body": away, "metadata": away}
    assert proxy.chat("hi", body=body, headers={"X-Api-Base": upstream.origin}).is_success
    assert proxy.chat("hi", body={"model": "claude-x/../y"}).status_code == 404
    assert (len(other.requests), upstream.requests) == (1, [])


def test_a_relayed_route_gets_its_own_name_and_never_the_callers_key(start, upstream, other):
    proxy = start(routes=[{"model": "local/*", "name": "*", "url": other.url}, route("anthropic", other)])
    proxy.chat("hi", body={"model": "local/qwen3:8b"})
    assert other.last.body["model"] == "qwen3:8b" and "authorization" not in other.last.headers
    proxy.chat("hi", body={"model": "gpt-4.1"})
    assert upstream.last.headers["authorization"] == f"Bearer {PROVIDER_KEY}"

    other.reply, upstream.reply = (answering(text=json.dumps({"data": [{"id": name}]})) for name in ("qwen3:8b", "gpt"))
    assert [model.id for model in proxy.sdk().models.list()] == ["m", "local/qwen3:8b", "gpt"]


def test_extraction_can_use_a_translated_provider(start, other):
    proxy = start(routes=[route("gemini", other) | {"model": "cheap"}], extraction="on", extraction_model="cheap")
    other.extraction = lambda request: providers.gemini(
        request, findings(finding("tea", "Likes tea.", predicate="likes", object="tea"))
    )
    proxy.tell("I like tea")
    assert [item["text"] for item in proxy.items()] == ["Likes tea."]


@pytest.mark.parametrize("name", ["small", "litellm:openai/small"])
def test_vectors_can_come_from_a_server(start, other, embedder, name):
    async def embed(request):
        texts = (await request.json())["input"]
        assert all(text.startswith(("q: ", "p: ")) for text in texts)
        # All its cosines are high, as with some real models, which no threshold may take for a match.
        vectors = [
            [*vector.tolist(), 15.0] for vector in await embedder.embed([text[3:] for text in texts], query=True)
        ]
        data = [{"object": "embedding", "index": n, "embedding": vector} for n, vector in enumerate(vectors)]
        return web.json_response(
            {"data": data[::-1], "model": "small", "usage": {"prompt_tokens": 1, "total_tokens": 1}}
        )

    other.reply = embed
    prefixes = {"embedder_query_prefix": "q: ", "embedder_passage_prefix": "p: "}
    proxy = start(None, embedder=name, embedder_url=other.url, embedder_key=KEY, **prefixes)
    proxy.load([user("The beagle chewed a cable.")], *([user(f"Invoice {n} was paid late.")] for n in range(200)))
    proxy.flush()
    assert "beagle" in proxy.block("What did my dog destroy?", budget=100)
    assert proxy.block("What is the boiling point of ethanol?") == ""
    assert other.last.headers["authorization"] == f"Bearer {KEY}"


def test_what_a_translated_route_cannot_take_is_named_and_the_rest_goes_through(start, other):
    asked = {"web_search_options": {}, "prediction": {"type": "content"}, "evil\r\nname": 1}
    betas = {"anthropic-beta": "context-1m-2025-08-07"}
    other.reply = lambda request: providers.claude(request, "Fine.")
    answer = start(routes=[route("anthropic", other)]).chat("Hi", body=asked, headers=betas)
    assert answer.headers["x-memory-dropped"] == "prediction, ?"
    assert betas["anthropic-beta"] in other.last.headers["anthropic-beta"]
    assert "web_search" in other.last.body["tools"][0]["type"]

    other.reply = lambda request: providers.gemini(request, "Fine.")
    answer = start(routes=[route("gemini", other)]).chat("Hi", headers=betas)
    assert answer.headers["x-memory-dropped"] == "anthropic-beta"
