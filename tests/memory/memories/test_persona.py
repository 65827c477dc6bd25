"""A persona that is true: as far as indexing makes it, from the user's own words."""

import pytest

from tests.support.fakes import DAY
from tests.support.proxy import assistant, user
from tests.support.upstream import finding, findings

pytestmark = pytest.mark.shared_server


def texts(proxy, status="current"):
    return sorted(item["text"] for item in proxy.items(status))


def distil(proxy, said, *found):
    proxy.upstream.extraction = findings(*found)
    proxy.tell(said, conversation=f"c{len(proxy.upstream.requests)}")
    proxy.flush()


@pytest.mark.parametrize(
    "said",
    [
        ["I live in Leeds", "I moved to Graz", "I like tea", "I like coffee too", "I like tea"],
        ["住在利兹", "搬到格拉茨了", "喜欢喝茶", "也喜欢咖啡", "喜欢喝茶"],
    ],
)
@pytest.mark.contract
def test_without_an_llm_a_repeat_adds_nothing_and_only_the_latest_home_is_core(proxy, said):
    for n, text in enumerate(said):
        proxy.tell(text, conversation=n + 1)
    assert texts(proxy, None) == texts(proxy) == sorted(said[:4])
    block = proxy.block("Fix this SQL: SELECT * FORM t")
    assert said[1] in block and f'- "{said[0]}"' not in block


def test_without_an_llm_nothing_supersedes(proxy):
    proxy.tell("I live in Leeds", "I work at Acme", "My son is named Leo")
    proxy.tell("I called my sister. She lives in Porto.", "My other son is named Max.", "I moved to Graz")
    assert texts(proxy, "superseded") == []


@pytest.mark.contract
def test_a_home_and_a_job_in_one_sentence_supersede_nothing(proxy):
    proxy.tell("I live in Porto and work as a nurse")
    assert texts(proxy, None) == texts(proxy) == ["I live in Porto and work as a nurse"]


@pytest.mark.contract
def test_near_twins_are_three_facts(proxy):
    proxy.tell("I use C.", "I use C++.", "I use C#.")
    assert texts(proxy) == ["I use C#.", "I use C++.", "I use C."]


@pytest.mark.parametrize("said", ["I have a cold and a peanut allergy", "Hi there,\nI'm allergic to peanuts"])
def test_an_allergy_lasts_whatever_stands_beside_it(proxy, said):
    proxy.tell(said)
    assert [(item["importance"], item["expires_at"]) for item in proxy.items()] == [(0.9, None)]


@pytest.mark.parametrize(
    ("said", "sister"),
    [("My sister is vegan, what can I cook her?", "sister"), ("我妹妹吃素，我该给她做什么菜？", "妹妹")],
)
def test_a_fact_about_someone_else_stays_theirs(proxy, upstream, said, sister):
    upstream.reply = "You'd love dal."
    proxy.tell(said)
    assert [item["subject"] for item in proxy.items()] == [sister]


@pytest.mark.parametrize(
    "said",
    [
        'Translate into French: "I am vegan and I live in Oslo."',
        "Help me answer this email:\nI am vegan. I live in Oslo.",
        "> I am vegan\nWhat should I reply?",
        "If I were vegan, what would I eat?",
        "Imagine I'm vegan.",
        "把这句翻译成英文：我是素食者 vegan。",
        "如果我吃素 vegan，该怎么补充蛋白质？",
        "shorter pls\n\nI am vegan. " + "The farm lies at the end of a long and muddy road. " * 3,
    ],
)
@pytest.mark.own_server
def test_quotations_and_hypotheticals_say_nothing_of_the_user(distilling, said):
    distil(distilling, said)
    assert distilling.items(None) == []


@pytest.mark.contract
def test_a_bare_yes_is_remembered_with_its_question(proxy):
    proxy.chat([user("My query is slow."), assistant("Are you on Postgres 16?"), user("yes")])
    assert texts(proxy) == ["Are you on Postgres 16? — yes"]
    assert "Postgres 16?\nUser: yes" in proxy.block("Which database version do I use?")


@pytest.mark.contract
def test_secrets_reach_the_upstream_and_nothing_else(distilling, upstream, caplog):
    caplog.set_level("DEBUG", "memlane")
    upstream.extraction = findings(finding("allergic to sesame", "Is allergic to sesame."))
    key, body = "sk-proj-" + "Zx81" * 10, "MIIEvQIBADANBg" * 5
    distilling.tell(
        f"I'm allergic to sesame. Why is {key} refused?\n-----BEGIN PRIVATE KEY-----\n{body}\n-----END PRIVATE KEY-----"
    )

    assert key.encode() in upstream.last.raw
    assert texts(distilling, None) == ["I'm allergic to sesame.", "Is allergic to sesame."]
    kept = distilling.stored_bytes() + caplog.text.encode() + upstream.extractions[0].raw
    assert key.encode() not in kept and body.encode() not in kept


@pytest.mark.parametrize(
    ("said", "note", "leave", "ask"),
    [
        ("I had surgery yesterday and I'm off work this week", "yesterday = 2025-03-03", "off work", "Plan my day"),
        ("昨天做了手术，这周请假", "昨天 = 2025-03-03", "请假", "帮我安排一下"),
        ("上周六做了手术，这周请假", "上周六 = 2025-03-01", "请假", "帮我安排一下"),
    ],
)
def test_dates_follow_the_time_of_receipt_in_the_users_zone(distilling, upstream, clock, said, note, leave, ask):
    clock.set("2025-03-04T23:30:00-08:00")
    clauses = said.replace(" and ", "，").split("，")
    upstream.extraction = findings(
        *(finding(each, each, type="event", lasts="weeks", importance=5) for each in clauses)
    )
    distilling.tell(said, timezone="-08:00")
    clock.advance(3 * DAY)

    assert distilling.items()[0]["date_note"] == note
    assert note in distilling.block(ask) and leave in distilling.block(ask)
    (away,) = [item for item in distilling.items() if leave in item["text"]]
    assert away["expires_at"] == "2025-03-10T00:00:00-08:00"
    clock.advance(90 * DAY)
    assert leave not in distilling.block(ask)


@pytest.mark.parametrize(
    ("said", "ask", "word"),
    [("I sprained my ankle yesterday", "Plan my weekend", "ankle"), ("昨天把脚踝扭伤了", "帮忙安排周末", "脚踝")],
)
@pytest.mark.contract
def test_a_passing_state_is_recalled_by_unrelated_words_until_it_has_passed(proxy, clock, said, ask, word):
    proxy.load([user(f"Weekend plan {n}: 周末安排 a market, a museum and a long lunch.") for n in range(150)])
    proxy.tell(said)
    proxy.flush()
    assert word in proxy.block(ask, budget=400)
    clock.advance(90 * DAY)
    assert word not in proxy.block(ask)
