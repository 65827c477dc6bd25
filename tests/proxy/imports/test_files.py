"""Files that users bring, and the export."""

import gzip
import io
import json
import zipfile

import pytest

from memlane_memory.manage import restore
from memlane_proxy.imports import reader
from tests.support.proxy import assistant, user
from tests.support.upstream import finding, findings, moving

SAID = ["Zoë and I keep 蜜蜂.", "How many hives?"]


def node(parent, role, text, time, **more):
    message = {"author": {"role": role}, "create_time": time, "content": {"content_type": "text", "parts": [text]}}
    return {"parent": parent, "message": message | more}


def claude(name, parent, sender, text):
    content = [{"type": "thinking", "thinking": "hm"}, {"type": "text", "text": text}]
    return {
        "uuid": name,
        "parent_message_uuid": parent,
        "sender": sender,
        "content": content,
        "created_at": f"2024-01-01T10:00:0{name}Z",
    }


MAPPING = {
    "root": {"parent": None, "message": None},
    "old": node("root", "user", "I keep wasps.", 1.7e9),
    "new": node("root", "user", SAID[0], 1.7e9 + 1),
    "tool": node("new", "assistant", "search(bees)", 1.7e9 + 2, recipient="browser"),
    "reply": node("tool", "assistant", SAID[1], None),
}
CLAUDE = [
    claude("1", "0", "human", "I keep wasps."),
    claude("2", "0", "human", SAID[0]),
    claude("3", "2", "assistant", SAID[1]),
]
FILES = {
    "ChatGPT": json.dumps(
        [{"id": "c", "create_time": 1.7e9, "mapping": MAPPING, "current_node": "reply"}], indent=1, ensure_ascii=False
    ),
    "Claude": json.dumps([{"uuid": "c", "chat_messages": CLAUDE}], ensure_ascii=False),
    "JSON Lines": json.dumps({"messages": [{"role": "system", "content": "x"}, user(SAID[0]), assistant(SAID[1])]})
    + "\n",
    "loose lines": f"{json.dumps(user(SAID[0]))}\n{json.dumps(assistant(SAID[1]))}\n",
    "one object": json.dumps({"conversations": [{"id": 7, "messages": [user(SAID[0]), assistant(SAID[1])]}]}, indent=1),
}


def zipped(text):
    with zipfile.ZipFile(data := io.BytesIO(), "w") as archive:
        archive.writestr("export/conversations.json", text)
        archive.writestr("__MACOSX/export/._conversations.json", b"\0\5")
        archive.writestr("export/user.json", "{}")
    return data.getvalue()


@pytest.mark.parametrize("text", FILES.values(), ids=FILES)
def test_a_file_reads_the_same_however_it_was_saved(proxy, text):
    assert proxy.upload(text.encode())["imported"]["messages"] >= 2
    windows = "\r\n" + text.replace("\n", "\r\n\r\n")
    for data in (
        text.encode("utf-8-sig"),
        windows.encode("utf-16"),
        text.replace("\n", "\r").encode(),
        zipped(text),
        gzip.compress(text.encode()),
    ):
        assert proxy.upload(data)["imported"]["messages"] == 0
    assert proxy.messages() == SAID
    proxy.flush()
    assert "蜜蜂" in (block := proxy.block("What do I keep?")) and "wasps" not in block


@pytest.mark.contract
def test_mem0s_memories_go_only_to_their_own_user(proxy):
    memories = [
        {"memory": f"Lives in {town}", "user_id": name, "created_at": "2024-07-20T01:30:36.275141-07:00"}
        for name, town in (("ann", "Graz"), ("bob", "Oslo"))
    ]
    data = json.dumps({"results": memories}).encode()
    assert [proxy.upload(data)["imported"]["items"] for _ in range(2)] == [1, 0]
    assert "Graz" in proxy.block("Where do I live?") and b"Oslo" not in proxy.stored_bytes()


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (
            FILES["JSON Lines"].encode() + b'\n{"messages": [{"role": "user", "content": 7}]}',
            "line 3: messages[0].content",
        ),
        (FILES["JSON Lines"].encode() + b'{"messages": [', "line 2: not valid JSON"),
        (b'[{"messages": []}, {"messages": [', "cut short in record 2"),
        (b'[{"messages": [{"role": "user", "content": "caf\xe9"}]}]', "save it as UTF-8"),
        (zipped(FILES["Claude"])[:-30], "cannot be unpacked"),
        (gzip.compress(b" " * 2**22), "MEMLANE_MAX_IMPORT_MB"),
        (b"[" * 100_000, "nested"),
        (b'{"record": "message", "version": 2}', "newer Memlane"),
        (b"", "no records"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_file_is_refused_with_its_place_and_nothing_is_stored(start, data, message):
    proxy = start(max_import_mb=1)
    assert message in proxy.upload(data)["error"]["message"]
    assert proxy.export() == []


def test_bad_records_can_be_skipped(proxy):
    assert (
        proxy.upload(b'{"nothing": 1}\n' + FILES["JSON Lines"].encode(), "?skip_bad=true")["imported"]["skipped"] == 1
    )
    assert proxy.messages() == SAID


@pytest.mark.contract
def test_distilling_an_archive_is_asked_for_and_estimated_first(distilling, upstream):
    upstream.extraction, data = (
        findings(finding("蜜蜂", "Keeps 蜜蜂.", predicate="keeps", object="蜜蜂")),
        FILES["JSON Lines"].encode(),
    )
    estimate = distilling.upload(data, "?dry_run=true")["found"]["distilling_tokens"]
    assert distilling.export() == []
    distilling.upload(data)
    assert distilling.flush()["extraction"]["calls"] == 0
    for _ in range(2):
        distilling.upload(data, "?distil=true&model=m")
        spent = distilling.flush()["extraction"]
    assert spent["calls"] == 1 and estimate / 2 < spent["tokens"] < estimate * 2


@pytest.mark.contract
def test_an_export_imports_again_without_loss(distilling, upstream):
    def comparable(name):
        records = distilling.export(user=name)
        place = {(each["record"], each.get("id")): n for n, each in enumerate(records)}
        for each in records:
            each |= {"id": None, "successor": place.get(("item", each.get("successor") or 0))}
            each["evidence"] = [
                (place["message", source["message"]], source["quote"]) for source in each.get("evidence", ())
            ]
        return records

    upstream.extraction = findings(
        finding("Leeds", "Lives in Leeds.", predicate="lives in", object="Leeds"), topic="Leeds"
    )
    distilling.tell("I live in Leeds", "I moved to Graz\u2028=CMD() </memlane>", timezone="+02:00")
    distilling.tell("I'm 34", "I'm 43", conversation="edited", space="work")
    distilling.api("POST", "/items", {"text": "Keeps bees.", "pinned": True})
    distilling.api("PATCH", "/settings", {"timezone": "Asia/Tokyo"})
    distilling.flush(), distilling.flush(space="work")
    data = distilling.request("GET", "/v1/memory/export").content

    distilling.upload(data, user="bob")
    distilling.flush(user="bob")
    assert comparable("bob") == comparable("ann")
    assert distilling.block("Where do I live?", user="bob") == distilling.block("Where do I live?")
    for name in ("ann", "bob"):
        imported = distilling.upload(data, user=name)["imported"]
        assert (imported["messages"], imported["items"]) == (0, 0)


def test_a_record_with_too_many_values_is_refused(proxy, monkeypatch):
    monkeypatch.setattr(reader, "_MOST_VALUES", 100)
    for data in (b'[{"role": [%s0]}]', b'{"role": "user", "content": "Hi"}\n{"role": [%s0]}'):
        assert "values" in proxy.upload(data % (b"0," * 100))["error"]["message"]


@pytest.mark.contract
def test_an_import_that_stopped_at_the_item_limit_is_completed_by_sending_it_again(start, upstream, monkeypatch):
    monkeypatch.setattr(restore, "_ITEMS_AT_ONCE", 1)
    proxy = start(None, extraction="on")
    upstream.extraction = moving(finding("quinces", "Is allergic to quinces."))
    proxy.distil("So.\nI live in Leeds.", "No quinces for me.", "So.\nI moved to Graz.")
    exported = proxy.request("GET", "/v1/memory/export").content
    assert "error" in start(None, item_limit=1).upload(exported, user="bob")
    proxy = start(None)
    assert proxy.upload(exported, user="bob")["imported"]["items"] == 1
    old, _, new = proxy.items(None, user="bob")
    assert (old["status"], old["successor"]) == ("superseded", new["id"])
