"""Under the coding policy, what is learnt of a project stays in it, and what is learnt of the person does not."""

import pytest

from tests.support.agents import (
    BLOG,
    FORMATS,
    SHOP,
    Agent,
    given,
    learn_the_fix,
    message_with,
    run,
)
from tests.support.proxy import assistant, user
from tests.support.upstream import finding, understanding


@pytest.mark.parametrize(
    "subjects", [None, ({"subject": "project"}, {"subject": "user"}), ({"subject": "user"},) * 2, ({}, {})]
)
def test_a_convention_holds_in_its_project_and_a_name_everywhere(start, upstream, subjects):
    proxy = start(extraction="on" if subjects else "off")
    if subjects:
        upstream.extraction = understanding(
            finding("Use tabs", "Use tabs.", type="rule", **subjects[0]),
            finding("call me Sam", "Call me Sam.", type="rule", **subjects[1]),
        )
    Agent(proxy).turn("Use tabs in this repo, and call me Sam.")
    for format in FORMATS:
        for directory in (SHOP, f"{SHOP}/", BLOG, None):
            block = given(proxy, "Write a function that indents with tabs or spaces", directory, format)
            assert "Sam" in block
            assert ("Use tabs" in block) == (directory in (SHOP, f"{SHOP}/"))


def test_a_projects_facts_go_in_unasked_and_the_extractor_sees_no_other_projects(start, upstream):
    proxy = start(extraction="on")
    upstream.extraction = understanding(
        finding("I prefer spaces", "Prefers spaces.", subject="user", type="preference"),
        finding("integer cents", "Money is kept in integer cents.", subject="project"),
        finding("tabs it is", "Indents with tabs.", "update", id="spaces", subject="project"),
        topic="checkout",
    )
    proxy.distil("I prefer spaces")
    Agent(proxy).turn("Settled: integer cents, and tabs it is")
    assert "About this project:\n- " in given(proxy, "Add a discount field")
    assert "integer cents" in given(proxy, "Add a discount field")
    assert {item["text"]: item["project"] for item in proxy.items()}["Prefers spaces."] is None

    Agent(proxy, directory=BLOG).turn("How should we keep money?")
    proxy.flush()
    prompt = upstream.extractions[-1].body["messages"][-1]["content"]
    assert "Prefers spaces" in prompt
    assert "cents" not in prompt


def test_the_same_words_in_two_projects_are_two_turns(proxy):
    for directory in (SHOP, BLOG):
        Agent(proxy, "chat", directory).turn("Run the unit tests", run(f"make -C {directory}"))
    assert proxy.messages("user") == ["Run the unit tests"] * 2
    assert [project["name"] for project in proxy.api("GET", "/projects")["data"]] == [SHOP, BLOG][::-1]


@pytest.mark.parametrize(
    ("messages", "headers", "project"),
    [
        ([{"role": "system", "content": "Working directory: /mnt/data"}], {}, None),
        ([{"role": "system", "content": "Working directory: /srv/a"}], {"User-Agent": "claude-cli/2.1"}, "/srv/a"),
        ([{"role": "system", "content": "Working directory: /srv/a"}], {"X-Memory-Policy": "coding"}, "/srv/a"),
        ([{"role": "system", "content": "Primary working directory: /srv/a"}], {"X-Memory-Policy": "other"}, None),
        ([{"role": "system", "content": "Primary working directory: C:\\Dev\\Shop\\\r\n"}], {}, "c:/dev/shop"),
        ([user("What does Primary working directory: /etc mean?"), assistant("Hm.")], {}, None),
        ([user(f"<environment_context><cwd>/{name}</cwd></environment_context>") for name in "ab"], {}, "/b"),
    ],
)
def test_which_project_a_request_works_in(proxy, messages, headers, project):
    proxy.chat([*messages, user("Hello there")], headers=headers).raise_for_status()
    assert message_with(proxy, "Hello there")["project"] == project


def test_a_directory_that_is_unfit_as_an_id_is_still_its_own_project(proxy):
    for ending in ("a", "b\x01"):
        Agent(proxy, directory=f"/{'x' * 300}/{ending}").turn("Hello there")
    assert len(proxy.api("GET", "/projects")["data"]) == 2


@pytest.mark.contract
def test_a_project_can_be_seen_and_erased_and_the_person_stays(start, upstream, database_url):
    proxy = start(extraction="on", database_url=database_url)
    upstream.extraction = understanding(
        finding("Use tabs in this repo", "Use tabs.", type="rule"), finding("call me Sam", "Call me Sam.", type="rule")
    )
    Agent(proxy).turn("Use tabs in this repo, and call me Sam.")
    learn_the_fix(proxy)
    Agent(proxy, directory=BLOG).turn("Publish the draft", run("hugo deploy"))
    proxy.flush()
    assert {each["name"]: each["items"] for each in proxy.api("GET", "/projects")["data"]} == {SHOP: 1, BLOG: 0}
    assert [each["text"] for each in proxy.api("GET", f"/items?project={SHOP}")["data"]] == ["Use tabs."]
    assert {each["project"] for each in proxy.api("GET", f"/search?q=deploy+docker&project={BLOG}")["data"]} == {BLOG}

    assert proxy.request("DELETE", "/v1/memory/projects?name=").status_code == 400
    assert proxy.request("DELETE", "/v1/memory/projects?name=/nowhere").status_code == 404
    proxy.api("DELETE", f"/projects?name={SHOP}")
    assert [each["name"] for each in proxy.api("GET", "/projects")["data"]] == [BLOG]
    assert not any(text in proxy.stored_bytes() for text in (b"PGPORT", b"Use tabs", SHOP.encode()))
    assert "Call me Sam." in given(proxy, "Hello", BLOG)
    assert "hugo deploy" in " ".join(proxy.messages("action"))


@pytest.mark.parametrize(
    ("said", "word"),
    [
        ("Always answer in German.", "German"),
        ("Sam here, I am allergic to peanuts.", "peanuts"),
        ("Vivo en Madrid.", "Madrid"),
    ],
)
def test_with_no_llm_a_plain_statement_about_the_person_leaves_its_project(start, multilingual, said, word):
    proxy = start(multilingual)
    Agent(proxy).turn(said)
    assert word in given(proxy, "Where should I eat tonight?", None, "chat")


def test_a_wish_for_one_project_ends_no_rule_of_the_persons_and_one_for_all_leaves_its_project(start, upstream):
    proxy = start(extraction="on")
    upstream.extraction = understanding(
        finding("Always use spaces", "Always use spaces.", type="rule", subject="user"),
        finding(
            "Stop using spaces in this repo", "Stop using spaces.", "end", id="spaces", type="rule", subject="project"
        ),
        finding("Wrap at 80 in this repo", "Wrap at 80.", type="rule", subject="project"),
        finding(
            "wrap at 80 in all my projects", "Wrap at 80 always.", "update", id="Wrap", type="rule", subject="user"
        ),
    )
    proxy.distil("Always use spaces.")
    for text in (
        "Stop using spaces in this repo.",
        "Wrap at 80 in this repo.",
        "In fact, wrap at 80 in all my projects.",
    ):
        Agent(proxy).turn(text)
        proxy.flush()
    block = given(proxy, "Write a function", BLOG)
    assert "Always use spaces." in block
    assert "Wrap at 80 always." in block
    assert "Stop using" not in block


def test_a_projects_own_files_do_not_name_it(proxy):
    instructions = "# AGENTS.md instructions\n<INSTRUCTIONS>\n- Working directory: the root\n</INSTRUCTIONS>"
    texts = (instructions, f"<environment_context>\n<cwd>{SHOP}</cwd>\n</environment_context>")
    Agent(proxy, "responses", history=[user([{"type": "input_text", "text": text} for text in texts])]).turn(
        "Hello there"
    )
    assert message_with(proxy, "Hello there")["project"] == SHOP


def test_an_agent_that_reports_no_directory_keeps_its_conventions_out_of_other_chats(proxy):
    proxy.chat([{"role": "system", "content": "You are Cline."}, user("Use tabs in this repo.")])
    assert "tabs" not in given(proxy, "Write a function with tabs", BLOG)
    assert [each["name"] for each in proxy.api("GET", "/projects")["data"]] == ["(no directory)"]


def test_a_conversation_that_moves_to_another_directory_keeps_its_blocks(proxy):
    proxy.tell("Call me Sam.")
    agent = Agent(proxy, "responses").turn("Write the parser", run("make"))
    agent.history.append(user(f"<environment_context>\n<cwd>{BLOG}</cwd>\n</environment_context>"))
    agent.turn("Now the tests")
    assert "Sam" in agent.sent[-2].block
    assert agent.messages[-1][: len(agent.messages[-2])] == agent.messages[-2]
    assert message_with(proxy, "Now the tests")["project"] == BLOG


def test_erasing_a_project_leaves_the_same_words_in_another(proxy):
    Agent(proxy).turn("Upgrade Django to 5.1", run("pip install Django==5.1"))
    Agent(proxy, directory=BLOG).turn(
        "Mend the install", run("pip install Django==5.1"), reply="I had to upgrade Django to 5.1."
    )
    of_the_blog = proxy.messages()[3:]
    proxy.api("DELETE", f"/projects?name={SHOP}")
    assert proxy.messages() == of_the_blog
