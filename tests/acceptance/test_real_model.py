import openai
import pytest

from tests.support.long_chats import ASKED, long_chat
from tests.support.proxy import process, user


@pytest.mark.parametrize("stream", [False, True])
def test_a_real_model_answers_from_another_conversation_after_a_restart(tmp_path, model_url, monkeypatch, stream):
    def ask(proxy, text, who="ann"):
        monkeypatch.setenv("OPENAI_BASE_URL", f"{proxy.url}/v1")
        with openai.OpenAI(api_key="any", default_headers={"X-Memory-User": who}) as client:
            reply = client.chat.completions.create(
                model="smollm2", messages=[user(text)], temperature=0, max_tokens=40, stream=stream
            )
            if stream:
                return "".join(chunk.choices[0].delta.content or "" for chunk in reply)
            return reply.choices[0].message.content

    with process(tmp_path, None, upstream_url=model_url, recall_deadline=10) as proxy:
        ask(proxy, "My dog is called Miso.")
        assert proxy.flush()["extraction"]["calls"] >= 1
    with process(tmp_path, None, upstream_url=model_url, recall_deadline=10) as proxy:
        assert "Miso" in ask(proxy, "What is my dog called?")
        assert "Miso" not in ask(proxy, "What is my dog called?", who="bob")


def test_a_real_model_with_a_small_context_answers_from_the_second_of_200_turns(start, model_url):
    client, messages = start(upstream_url=model_url).sdk(window=1200), [*long_chat(199), user(ASKED)]
    reply = client.chat.completions.create(model="smollm2", messages=messages, temperature=0, max_tokens=30)
    assert "Quillon" in reply.choices[0].message.content
