"""`memlane move`, and `memlane backup` of PostgreSQL."""

from tests.support.proxy import memlane, user

KEY, MASTER = "an-admin-key-for-the-tests", "1" * 32


def test_a_store_moves_whole_to_postgres_and_back(start, serve, tmp_path, postgres_url):
    def everything(proxy):
        return (
            proxy.export(key=KEY),
            proxy.api("GET", "/keys", key=KEY),
            proxy.api("GET", f"/receipts/{receipt}", key=KEY),
        )

    proxy = start(bootstrap_key=KEY, master_key=MASTER)
    proxy.tell("I live in Leeds.", "I live in Graz now.", "我的猫叫年糕。", key=KEY)
    proxy.load([user("I keep bees.")], key=KEY, space="work")
    receipt = proxy.chat("Where do I live?", key=KEY, mode="read").headers["x-memory-receipt"]
    proxy.tell("I am leaving.", key=KEY, user="bob")
    erased_id = proxy.export(key=KEY, user="bob")[1]["id"]
    proxy.api("DELETE", "", key=KEY, user="bob")
    proxy.flush(key=KEY, space="work")
    before = everything(proxy)
    assert "Another Memlane is using" in memlane(tmp_path, "move", postgres_url).stderr

    start(data_dir=tmp_path / "elsewhere")
    assert "7 messages" in memlane(tmp_path, "move", postgres_url).stdout
    assert "already holds" in memlane(tmp_path, "move", postgres_url).stderr
    with serve(database_url=postgres_url, master_key=MASTER) as moved:
        assert everything(moved) == before and "Graz" in moved.block("Where do I live?", key=KEY)
        (tmp_path / "back").mkdir()
        memlane(tmp_path, "backup", "back/memlane.db", database_url=postgres_url).check_returncode()
        assert [path.name for path in (tmp_path / "back").iterdir()] == ["memlane.db"]
        with serve(data_dir=tmp_path / "back", master_key=MASTER) as restored:
            assert everything(restored) == before
            for each in (moved, restored):
                each.tell("I am new.", key=KEY, user="cyd")
                assert each.export(key=KEY, user="cyd")[0]["id"] > erased_id
