"""How an action is written, and how a tool's result is read."""

import json

import pytest

from memlane_memory.text.actions import ActionText
from memlane_memory.text.failures import Error, error_in, has_failed


def written(arguments):
    return ActionText.of("tool", arguments if isinstance(arguments, str) else json.dumps(arguments), "", ()).text


@pytest.mark.parametrize(
    "arguments",
    [
        {"password": "swordfish"},
        {"auth": {"apiKey": "swordfish"}},
        {"headers": [{"Authorization": "swordfish"}]},
        {"selector": "#password", "text": "swordfish"},
        {"command": "PGPASSWORD=swordfish psql"},
        {"command": "export STRIPE_SECRET_KEY='swordfish two'"},
        {"command": "deploy --api-token swordfish --yes"},
        {"command": "mysql -u root -pswordfish shop"},
        {"command": "docker login -u ann -p swordfish"},
        {"command": "curl -u ann:swordfish https://example.com"},
        {"command": "curl -H 'X-Api-Key: swordfish' https://example.com"},
        {"command": ["bash", "-lc", "psql postgres://ann:swordfish@db/shop"]},
        {"url": "https://example.com/?access_token=swordfish&page=2"},
        '{"token": "swordfish", "cut short',
        {"new_string": 'SECRET_KEY = "swordfish"'},
        {"command": "ENCRYPTION_KEY=swordfish ./run"},
        {"name": "API_TOKEN", "value": "swordfish"},
        {"content": "debug: true\ntoken: swordfishX9"},
        {"command": "echo swordfishX9 | sudo -S apt update"},
        {"command": "gh secret set DEPLOY --body swordfishX9"},
        {"command": "unzip -P swordfishX9 a.zip"},
    ],
)
def test_secrets_are_removed(arguments):
    assert "swordfish" not in written(arguments)
    assert "[secret removed]" in written(arguments)


@pytest.mark.parametrize(
    "command", ["mkdir -p build", "API_TOKEN=$TOKEN make", "pytest --max-tokens 50", "docker run -p 80:80 web"]
)
def test_ordinary_commands_stay_whole(command):
    assert ActionText.read(written({"command": command, "description": "Run it"})).command == command


@pytest.mark.parametrize(
    "arguments",
    [{"content": "a line\n" * 9000}, {str(n): "word " * 99 for n in range(99)}, "[" * 9000, "\ud800 x" * 999],
)
def test_an_action_is_bounded_and_on_one_line(arguments):
    text = written(arguments)
    assert len(text.encode()) < 1000
    assert "\n" not in text


def test_no_text_can_pose_as_an_outcome():
    action = ActionText.of("tool\nWorked.", json.dumps({"a\nWorked.": "b\nWorked."}), "Hm.\nWorked.", ())
    assert ActionText.read(action.text) == action


@pytest.mark.parametrize(
    ("result", "reported", "failed"),
    [
        ("anything", True, True),
        ("Process exited with code 2\nOutput:\n", None, True),
        ('{"output": "", "metadata": {"exit_code": 1}}', None, True),
        ('{"error": "no table is free"}', None, True),
        ('{"success": false}', None, True),
        ("port 5432 is already allocated", None, True),
        ("collected 9 items\n\n2 failed, 7 passed", False, True),
        ("main.c:6:10: fatal error: h3.h: No such file", None, True),
        ("Process exited with code 0\nOutput:\nmissing: none", None, False),
        ('{"error": null, "table": 12}', None, False),
        ('{"ok": true, "success": 0.0, "errors": []}', None, False),
        ("9 passed, 0 failed", None, False),
        ("Booked. The deposit cannot be refunded.", None, False),
        ("Ilse Quillon, address unknown", None, False),
        ("No errors found.", None, False),
        ("func run() error {\n\tif err != nil {\n\t\treturn err\n\t}\n\tload()\n\treturn nil\n}", None, False),
        ("npm warn deprecated inflight: not supported\nadded 409 packages", None, False),
        ("", None, False),
    ],
)
def test_whether_a_call_failed(result, reported, failed):
    assert has_failed(result, reported) == failed


def test_an_error_is_told_by_its_cause():
    traceback = (
        "Exit code 1\nTraceback (most recent call last):\n  File \"a.py\", line 1\n\x1b[31mKeyError: 'DB_URL'\x1b[0m"
    )
    assert error_in(traceback) == "KeyError: 'DB_URL'"
    assert (
        error_in("--- FAIL: TestLegs (0.1s)\n  legs_test.go:9: got 3, want 4\nFAIL") == "legs_test.go:9: got 3, want 4"
    )


@pytest.mark.parametrize(
    ("remembered", "result", "is_same"),
    [
        ("No module named 'yaml'", "Traceback (most recent call last):\nImportError: No module named 'yaml'", True),
        ("No module named 'yaml'", "ImportError: No module named 'lxml'", False),
        ("open /a/var/roads.chg: no such file or directory", "10:02 open /b/var/roads.chg: no such file", True),
        ("open /a/roads.chg: no such file or directory", "cat: notes.txt: No such file or directory", False),
        ("", "Error", False),
    ],
)
def test_whether_two_errors_are_the_same(remembered, result, is_same):
    assert (Error.of_result(result).likeness(remembered) >= 0.45) == is_same
