"""Each screen passes axe, fits a phone and keeps stored markup as text, in both themes and both languages."""

import json
import re
from pathlib import Path
from urllib.parse import quote

import pytest
from axe_playwright_python.sync_playwright import Axe
from playwright.sync_api import expect

import memlane_memory
import memlane_proxy
from memlane_memory.values.receipts import WHY
from tests.support.agents import Agent, run
from tests.support.browser import ADMIN, MARKUP, PHONE
from tests.support.upstream import finding, understanding

UI = Path(memlane_proxy.__file__).with_name("ui")
STRINGS = {path.stem: json.loads(path.read_text(encoding="utf-8")) for path in UI.glob("strings/*.json")}


@pytest.mark.parametrize(("language", "device"), [("en", {}), ("zh", PHONE)])
def test_every_screen(start, upstream, open_page, language, device):
    def check():
        expect(page.locator("p[aria-busy=true]")).to_have_count(0)
        found = page.evaluate("axe.run({resultTypes: ['violations']}).then((results) => results.violations)")
        assert [(each["id"], each["nodes"][0]["html"]) for each in found] == []
        assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")
        assert page.locator("main img, main script, dialog img, .error").count() == 0

    proxy, page, words = (
        start(None, bootstrap_key=ADMIN["key"], extraction="on"),
        open_page(**device),
        STRINGS[language],
    )
    named = ADMIN | {"user": MARKUP}
    told = finding(MARKUP, MARKUP, type="event"), finding("Off the record", "A secret.", "forget")
    upstream.extraction = understanding(*told, topic=MARKUP, summary=MARKUP)
    for text, conversation in ((MARKUP, "c"), (f"Off the record: {'x' * 200}", "d")):
        proxy.tell(text, conversation=conversation, **named)
        proxy.flush(**named)
    Agent(proxy, directory=f"/{MARKUP}", named=named).turn("Build it", run(MARKUP))
    receipt = proxy.chat("What img do I love?", **named).headers["x-memory-receipt"]
    proxy.api("POST", "/keys", {"name": MARKUP}, **ADMIN)
    proxy.api("PUT", "/policies/p", {"instructions": MARKUP}, **ADMIN)
    proxy.api("POST", "/shared/s/items", {"text": MARKUP}, **ADMIN)
    for amount in (5, -2):
        entry = {"text": MARKUP, "list": MARKUP, "object": f"{MARKUP}{amount}", "amount": amount, "unit": "<img>"}
        proxy.api("POST", "/items", entry | {"repeats": "weekly"}, **named)

    page.add_init_script(Axe().axe_script)
    page.goto(f"{proxy.url}/ui")
    expect(page.get_by_role("heading", level=1)).to_have_text(words["signIn.title"])
    check()
    page.evaluate("given => Object.assign(sessionStorage, given)", {"secret": ADMIN["key"], "user": MARKUP})
    page.reload()
    screens = [path.stem for path in UI.glob("screens/*.js") if path.stem != "index"]
    titles = {name: words[f"{name}.title"] for name in screens}
    titles |= {f"lists/{quote(MARKUP, safe='')}": MARKUP, f"projects/{quote(f'/{MARKUP}', safe='')}": f"/{MARKUP}"}
    titles |= {"conversations/c": MARKUP, f"receipts/{receipt}": receipt, "policies/p": "p", "shared/s": "s"}
    for address, title in titles.items():
        page.goto(f"{proxy.url}/ui#{address}")
        expect(page.get_by_role("heading", level=1)).to_have_text(title)
        check()
    page.get_by_role("button", name=words["forget"], exact=True).click()
    expect(page.get_by_role("dialog")).to_contain_text(MARKUP)
    check()


def test_the_languages_have_the_same_strings_and_the_page_uses_no_other():
    def blanks(strings):
        return {key: set(re.findall(r"\{(\w+)\}", json.dumps(each))) for key, each in strings.items()}

    assert blanks(STRINGS["zh"]) == blanks(STRINGS["en"])
    source = "".join(path.read_text(encoding="utf-8") for path in UI.rglob("*.js") if path.parent.name != "vendor")
    used = {*re.findall(r'\bt\("([\w.]+)"', source), *re.findall(r'"([a-z]+\.[a-z]\w+)"', source)}
    assert used | {f"why.{code}" for code in WHY} <= STRINGS["en"].keys()


def test_every_reason_for_refusing_a_value_has_its_words():
    folders = [Path(package.__file__).parent for package in (memlane_memory, memlane_proxy)]
    source = "".join(path.read_text(encoding="utf-8") for folder in folders for path in folder.rglob("*.py"))
    reasons = re.findall(r'InvalidInput\((?:[^()]|\([^()]*\))*reason="(\w+)"', source)
    assert reasons
    assert {f"reason.{reason}" for reason in reasons} <= STRINGS["en"].keys()
