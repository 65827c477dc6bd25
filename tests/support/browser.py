"""Steps that a person takes on the page."""

from playwright.sync_api import expect

ADMIN = {"key": "an-admin-key-of-some-length"}
MARKUP = "I love <img src=x onerror=alert(1)><script>alert(2)</script>"
PHONE = {"viewport": {"width": 360, "height": 700}, "color_scheme": "dark", "locale": "zh-CN"}


def press(within, name):
    within.get_by_role("button", name=name, exact=True).click()


def visit(page, screen):
    page.get_by_role("navigation").get_by_role("link", name=screen, exact=True).click()
    expect(page.get_by_role("heading", level=1)).to_have_text(screen)


def confirm(page, name):
    press(page.get_by_role("dialog"), name)
    expect(page.get_by_role("dialog")).to_have_count(0)


def row(page, text):
    return page.locator(".list > li, tr", has_text=text)


def sign_in(page, proxy, key=ADMIN["key"]):
    page.goto(f"{proxy.url}/ui")
    page.get_by_label("Key").fill(key)
    page.keyboard.press("Enter")
    expect(page.get_by_role("link", name="Profile")).to_be_visible()


def show_user(page, name, space=""):
    page.get_by_role("banner").get_by_role("button", name=" user").click()
    page.get_by_role("dialog").get_by_label("User").fill(name)
    page.get_by_role("dialog").get_by_label("Space").fill(space)
    confirm(page, "Show")
    expect(page.get_by_role("banner")).to_contain_text(name)
