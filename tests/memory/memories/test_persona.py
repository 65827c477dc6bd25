"""A persona that is true: with verbatim statements alone, and with an extractor that makes mistakes."""

import json

import pytest

from tests.support.fakes import DAY
from tests.support.proxy import assistant, user
from tests.support.upstream import completion, finding, findings

pytestmark = pytest.mark.contract


def texts(proxy, status="current"):
    return sorted(item["text"] for item in proxy.items(status))


def distil(proxy, said, *found):
    proxy.upstream.extraction = findings(*found)
    proxy.tell(said, conversation=f"c{len(proxy.upstream.requests)}")
    proxy.flush()


def known_id(proxy, text):
    """The extractor is shown the current items in the order in which they were learnt."""
    return "ABCDEF"[[item["text"] for item in proxy.items()].index(text)]


@pytest.mark.parametrize(
    "said",
    [
        ["I live in Leeds", "I moved to Graz", "I like tea", "I like coffee too", "I like tea"],
        ["住在利兹", "搬到格拉茨了", "喜欢喝茶", "也喜欢咖啡", "喜欢喝茶"],
    ],
)
def test_updates_without_an_llm(proxy, said):
    for n, text in enumerate(said):
        proxy.tell(text, conversation=n + 1)
    assert texts(proxy) == sorted(said[1:4])
    assert texts(proxy, "superseded") == said[:1]


def test_updates_with_an_llm(distilling):
    distil(distilling, "I live in Leeds", finding(1, "lives in", "Leeds", "Lives in Leeds."))
    distil(distilling, "I moved to Graz", finding(1, "lives in", "Graz", "Moved to Graz.", action="update", id="A"))
    distil(distilling, "I like tea", finding(1, "likes", "tea", "Likes tea."))
    tea = known_id(distilling, "Likes tea.")
    distil(distilling, "I like coffee too", finding(1, "likes", "coffee", "Likes coffee.", action="update", id=tea))
    distil(distilling, "I like tea", finding(1, "likes", "tea", "Likes tea.", action="ignore", id=tea))

    assert texts(distilling) == ["Likes coffee.", "Likes tea.", "Moved to Graz."]
    (old,) = distilling.items("superseded")
    assert (old["subject"], old["predicate"], old["object"]) == ("user", "lives in", "Leeds")
    assert old["valid_from"] < old["valid_until"]
    block = distilling.block("Where do I live?")
    assert "Graz" in block and all("superseded" in line for line in block.splitlines() if "Leeds" in line)


@pytest.mark.parametrize(
    "wild", [{"action": "update", "id": "Z"}, {"action": "delete", "id": "A"}, {"action": "update", "id": "A"}]
)
def test_the_llm_cannot_remove_what_the_user_did_not_take_back(distilling, wild):
    distil(distilling, "I'm allergic to sesame", finding(1, "is allergic to", "sesame", "Allergic to sesame."))
    distil(distilling, "I play chess", finding(1, "plays", "chess", "Plays chess.", **wild))
    assert texts(distilling) == ["Allergic to sesame.", "Plays chess."]


def test_alike_attributes_are_merged_and_keep_their_sources(start, upstream):
    async def extract(request):
        lines = (await request.json())["messages"][-1]["content"]
        if "LINES" not in lines:
            return await completion(
                request, json.dumps({"merged": [{"group": 1, "fact": "Loves hiking and hiking trips."}]})
            )
        return await completion(request, findings(*(finding(1, "likes", thing, f"Loves {thing}.") for thing in things)))

    things = ["hiking", "hiking trips", "opera", "sushi", "chess", "Lisbon"]
    upstream.extraction = extract
    proxy = start(extraction="on", extraction_batch=6)
    proxy.tell(*(f"I love {thing}" for thing in things))

    (merged,) = [item for item in proxy.items() if item["origin"] == "merged"]
    assert [source["quote"] for source in merged["evidence"]] == ["I love hiking", "I love hiking trips"]
    assert len(proxy.items()) == 5


@pytest.mark.parametrize(
    ("said", "diet", "sister"),
    [
        ("My sister is vegan, what can I cook her?", "vegan", "sister"),
        ("我妹妹吃素，我该给她做什么菜？", "吃素", "妹妹"),
    ],
)
def test_a_fact_about_someone_else_stays_theirs(distilling, upstream, said, diet, sister):
    upstream.reply = "You'd love dal."
    distil(distilling, said, finding(1, "is", diet, diet), finding(1, "likes", "dal", "Loves dal."))
    (item,) = distilling.items()
    assert item["subject"] == sister and diet in item["text"] and sister in item["text"]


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
    ],
)
def test_quotations_and_hypotheticals_say_nothing_of_the_user(distilling, said):
    distil(distilling, said, finding(1, "is", "vegan", "Is vegan."))
    assert distilling.items(None) == []


def test_a_bare_yes_is_remembered_with_its_question(proxy):
    proxy.chat([user("My query is slow."), assistant("Are you on Postgres 16?"), user("yes")])
    assert texts(proxy) == ["Are you on Postgres 16? — yes"]
    assert "Postgres 16?\nUser: yes" in proxy.block("Which database version do I use?")


def test_secrets_reach_the_upstream_and_nothing_else(distilling, upstream, caplog):
    caplog.set_level("DEBUG", "memlane")
    key, body = "sk-proj-" + "Zx81" * 10, "MIIEvQIBADANBg" * 5
    distilling.tell(
        f"I'm allergic to sesame. Why is {key} refused?\n-----BEGIN PRIVATE KEY-----\n{body}\n-----END PRIVATE KEY-----"
    )

    assert key.encode() in upstream.last.raw
    assert texts(distilling) == ["I'm allergic to sesame."]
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
    thing = "surgery" if said.isascii() else "手术"
    upstream.extraction = findings(finding(1, "had", thing, said[:7], type="event", lasts="weeks", importance=5))
    distilling.tell(said, timezone="-08:00")
    clock.advance(3 * DAY)

    assert [item["date_note"] for item in distilling.items() if item["origin"] == "distilled"] == [note]
    assert note in distilling.block(ask) and leave in distilling.block(ask)
    (away,) = [item for item in distilling.items() if leave in item["text"]]
    assert away["expires_at"] == "2025-03-10T00:00:00-08:00"
    clock.advance(90 * DAY)
    assert leave not in distilling.block(ask)


@pytest.mark.parametrize(
    ("said", "ask", "word"),
    [("I sprained my ankle yesterday", "Plan my weekend", "ankle"), ("昨天把脚踝扭伤了", "帮忙安排周末", "脚踝")],
)
def test_a_passing_state_is_recalled_by_unrelated_words_until_it_has_passed(proxy, clock, said, ask, word):
    proxy.load([user(f"Weekend plan {n}: 周末安排 a market, a museum and a long lunch.") for n in range(150)])
    proxy.tell(said)
    proxy.flush()
    assert word in proxy.block(ask, budget=400)
    clock.advance(90 * DAY)
    assert word not in proxy.block(ask)
