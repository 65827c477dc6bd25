"""What worked after a failure comes back: for a like request, and with the same error inside a tool loop."""

import json

import pytest

from tests.support.agents import (
    BLOG,
    FORMATS,
    SHOP,
    TAKEN,
    UP,
    UP_ELSEWHERE,
    Agent,
    given,
    learn_the_fix,
    message_with,
    run,
)
from tests.support.proxy import assistant, user
from tests.support.upstream import anthropic_message, finding, response, understanding

THINKING = {"type": "thinking", "thinking": "Hm.", "signature": "s"}
in_each_format = pytest.mark.parametrize("format", FORMATS)


@pytest.mark.parametrize("directory", [None, SHOP])
@pytest.mark.parametrize("request_text", ["Start the stack", "bring up the docker stack please"])
def test_a_like_request_gets_the_command_that_worked(proxy, directory, request_text):
    learn_the_fix(proxy, directory=directory)
    block = given(proxy, request_text, directory)
    assert "PGPORT=5544 docker compose up" in block
    assert "lsof" not in block


@in_each_format
def test_a_fix_goes_in_with_its_error_and_stays_there_byte_for_byte(proxy, format):
    learn_the_fix(proxy, format)
    again = run("docker compose up -d db", f"time=10:02\n{TAKEN}", 1)
    agent = Agent(proxy, format).turn("Why is the login slow?", run("ls"), again, reply=None)
    agent.send("Hm.")
    assert "Then this worked: PGPORT=5544 docker compose up" in agent.fix
    assert len(agent.fix.splitlines()) <= 6
    receipt = proxy.api("GET", f"/receipts/{agent.responses[-1].headers['x-memory-receipt']}")
    assert "fix" in {entry["reason"] for entry in receipt["included"]}

    sent, original = agent.messages[-1][-1], agent.history[-1]
    result = sent["content"][0] if format == "messages" else sent
    field = "output" if format == "responses" else "content"
    result[field] = result[field].removesuffix(f"\n\n{agent.fix}")
    assert sent == original

    agent.history.append(assistant("Hm."))
    agent.turn("Go on", UP_ELSEWHERE, run("make"))
    for earlier, later in zip(agent.messages, agent.messages[1:], strict=False):
        assert later[: len(earlier)] == earlier


def test_the_fix_goes_to_the_result_that_failed_among_several(proxy):
    learn_the_fix(proxy)
    agent = Agent(proxy)
    calls = [{"type": "tool_use", "id": name, "name": "Bash", "input": {"command": name}} for name in ("up", "ls")]
    results = [
        {"type": "tool_result", "tool_use_id": "up", "content": [{"type": "text", "text": TAKEN}], "is_error": True},
        {"type": "tool_result", "tool_use_id": "ls", "content": "a.txt"},
    ]
    agent.history = [user("Look around"), assistant(calls), user(results)]
    agent.send("Hm.")
    failed, other = agent.messages[-1][-1]["content"]
    assert "PGPORT=5544" in failed["content"][-1]["text"]
    assert other == results[1]


@pytest.mark.parametrize(
    "other",
    [
        {"directory": BLOG},
        {"directory": None},
        {"named": {"user": "bob"}},
        {"named": {"mode": "write"}},
        {"named": {"mode": "shadow"}},
        {"named": {"budget": "0"}},
    ],
)
def test_no_fix_goes_where_it_does_not_belong(proxy, other):
    learn_the_fix(proxy)
    assert "PGPORT" not in Agent(proxy, **other).turn("Start the stack", UP).added


def test_another_error_gets_no_fix(proxy):
    learn_the_fix(proxy)
    for error in ("Error response from daemon: pull access denied for shop-db", TAKEN.replace("5432", "6379")):
        assert not Agent(proxy).turn("Hello", run("docker compose up", error, 1)).fix


def test_a_test_that_passes_once_the_code_is_mended_teaches_nothing(proxy):
    failing = run("pytest", "AssertionError: assert total == 12\n1 failed", 1)
    edit = {"tool": "Edit", "arguments": {"file_path": "cart.py"}, "result": "ok"}
    Agent(proxy).turn("Mend the cart", failing, edit, run("pytest", "9 passed"))
    proxy.flush()
    assert not Agent(proxy).turn("Hello", failing).fix


def test_a_step_that_had_to_come_first_is_the_fix_even_a_turn_later(proxy):
    failing = run("pytest", "ModuleNotFoundError: No module named 'shop'", 2)
    agent = Agent(proxy).turn("Run the unit tests", failing, reply="They cannot be imported.")
    agent.turn("Install it then", run("pip install -e ."), run("pytest", "9 passed"))
    proxy.flush()
    assert "pip install -e ." in Agent(proxy).turn("Hello", failing).fix
    assert "pip install -e ." in given(proxy, "Run the unit tests")


def test_the_extractors_lesson_goes_in_until_it_is_replaced(start, upstream):
    proxy = start(extraction="on")
    upstream.extraction = understanding(
        finding("PGPORT=5544 docker compose up", "Port 5432 is taken: use PGPORT=5544.", subject="project"),
        finding("the port is 6001", "The port is 6001.", "update", id="PGPORT", subject="project"),
    )
    learn_the_fix(proxy)
    assert "- Port 5432 is taken: use PGPORT=5544." in Agent(proxy, named={"mode": "read"}).turn("Hello", UP).fix
    Agent(proxy).turn("From today the port is 6001")
    proxy.flush()
    fix = Agent(proxy, named={"mode": "read"}).turn("Hi there", UP).fix
    assert "6001" in fix
    assert "5544" not in fix


def test_an_erased_fix_is_not_replayed_and_takes_the_thinking_that_was_bound_to_it(proxy):
    learn_the_fix(proxy)
    agent = Agent(proxy).turn("Why is the login slow?", UP, reply=None)
    content = [THINKING, {"type": "text", "text": "Hm."}]
    agent.send(lambda request: anthropic_message(request, content))
    assert agent.fix
    agent.history.append(assistant(content))
    proxy.api("DELETE", f"/messages/{message_with(proxy, 'PGPORT')['id']}")
    agent.turn("Go on")
    assert "PGPORT" not in agent.sent[-1].raw.decode()
    assert "signature" not in agent.sent[-1].raw.decode()


def test_a_loop_whose_history_the_provider_keeps(proxy, upstream):
    def step(given, output, previous=None):
        upstream.reply = lambda request: response(request, output)
        body = {"model": "m", "input": given} | ({"previous_response_id": previous} if previous else {})
        return proxy.request("POST", "/v1/responses", body).raise_for_status().json()["id"]

    def session(*steps):
        given = [user(f"<environment_context>\n<cwd>{SHOP}</cwd>\n</environment_context>"), user(f"Do {len(steps)}")]
        previous = None
        for number, each in enumerate(steps):
            call_id = f"c{len(steps)}{number}"
            call = {
                "type": "function_call",
                "call_id": call_id,
                "name": "sh",
                "arguments": json.dumps(each["arguments"]),
            }
            previous = step(given, [call], previous)
            given = [{"type": "function_call_output", "call_id": call_id, "output": each["result"]}]
        step(given, "Done.", previous)
        proxy.flush()

    session(UP, UP_ELSEWHERE)
    assert [text.split("\n")[-1] for text in proxy.messages("action")] == [f"Failed: {TAKEN}", "Worked."]
    session(UP)
    assert "PGPORT=5544" in upstream.last.body["input"][0]["output"]
    assert {each["project"] for each in proxy.export() if each["record"] == "message"} == {SHOP}
