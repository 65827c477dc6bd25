"""Real SDKs and a real model. Each client is told something, and asks for it in a new conversation."""

import json

import agents
import openai
import pytest
from langchain_openai import ChatOpenAI
from pydantic import BaseModel

from tests.support.proxy import user

TOLD, ASKED = "My dog is called Miso.", "What is my dog called?"
HEADERS = {"X-Memory-User": "ann"}
CHAT = {"model": "smollm2", "temperature": 0, "max_tokens": 24}
RESPONSES = {"model": "smollm2", "temperature": 0, "max_output_tokens": 24}


class Dog(BaseModel):
    name: str


@pytest.fixture
def proxy(start, model_url):
    return start(upstream_url=model_url)


def test_the_openai_sdks_helpers(proxy):
    client = proxy.sdk()
    with client.responses.stream(input=TOLD, **RESPONSES) as stream:
        assert stream.get_final_response().output_text
    assert (
        "Miso"
        in client.chat.completions.parse(messages=[user(ASKED)], response_format=Dog, **CHAT)
        .choices[0]
        .message.parsed.name
    )
    with client.chat.completions.stream(messages=[user(ASKED)], **CHAT) as stream:
        assert "Miso" in "".join(event.delta for event in stream if event.type == "content.delta")
    assert "smollm2:latest" in [model.id for model in client.models.list()]


async def test_the_async_openai_sdk(proxy):
    async with openai.AsyncOpenAI(base_url=f"{proxy.url}/v1", api_key="any", default_headers=HEADERS) as client:
        await client.chat.completions.create(messages=[user(TOLD)], **CHAT)
        assert "Miso" in (await client.responses.create(input=ASKED, **RESPONSES)).output_text


def test_the_anthropic_sdk(proxy):
    messages, asking = (
        proxy.anthropic().messages,
        {"model": "smollm2", "max_tokens": 24, "extra_body": {"temperature": 0}},
    )
    messages.create(messages=[user(TOLD)], **asking)
    with messages.stream(messages=[user(ASKED)], **asking) as stream:
        assert "Miso" in stream.get_final_text()


async def test_the_agents_sdk(proxy):
    agents.set_tracing_disabled(True)
    async with openai.AsyncOpenAI(base_url=f"{proxy.url}/v1", api_key="any", default_headers=HEADERS) as client:
        model, settings = (
            agents.OpenAIResponsesModel("smollm2", client),
            agents.ModelSettings(temperature=0, max_tokens=24),
        )
        agent = agents.Agent(name="helper", model=model, model_settings=settings)
        await agents.Runner.run(agent, TOLD)
        assert "Miso" in (await agents.Runner.run(agent, ASKED)).final_output


def test_langchain(proxy):
    model = ChatOpenAI(base_url=f"{proxy.url}/v1", api_key="any", default_headers=HEADERS, **CHAT)
    model.invoke(TOLD)
    assert "Miso" in "".join(chunk.text for chunk in model.stream(ASKED))


def test_a_tool_loop(proxy):
    """This model cannot call tools by itself, so the loop's first step is written for it."""
    completions = proxy.sdk().chat.completions
    completions.create(messages=[user(TOLD)], **CHAT)
    call = {"id": "c1", "type": "function", "function": {"name": "clock", "arguments": json.dumps({})}}
    steps = [{"role": "assistant", "tool_calls": [call]}, {"role": "tool", "tool_call_id": "c1", "content": "Noon."}]
    reply = completions.with_raw_response.create(messages=[user(ASKED), *steps], **CHAT)
    assert reply.headers["x-memory-status"] == "recalled"
    assert proxy.messages("user") == [TOLD, ASKED]


@pytest.mark.parametrize("provider", ["ollama_chat", "anthropic"])
def test_litellm_reaches_ollamas_other_apis(start, model_url, provider):
    route = {"model": "smollm2", "provider": provider, "url": model_url.removesuffix("/v1"), "key": "any"}
    completions = start(routes=[route]).sdk().chat.completions
    completions.create(messages=[user(TOLD)], **CHAT)
    chunks = completions.create(messages=[user(ASKED)], stream=True, **CHAT)
    assert "Miso" in "".join(chunk.choices[0].delta.content or "" for chunk in chunks if chunk.choices)
