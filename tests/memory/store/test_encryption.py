import pytest

from memlane_memory import StoreError
from memlane_memory.store import encryption

pytestmark = pytest.mark.contract

FIRST, SECOND = "1" * 32, "2" * 32


def tell_both(proxy):
    for name, dog in (("ann", "Misodog"), ("bob", "Pixeldog")):
        proxy.tell(f"My dog is called {dog}.", user=name)
        proxy.block("What is my dog called?", user=name)
        proxy.flush(user=name)


def rows(proxy, query):
    with proxy.transaction() as connection:
        result = connection.exec_driver_sql(query)
        return result.all() if result.returns_rows else None


def test_turning_it_on_and_rotating_can_each_be_cut_short_and_resumed(start, monkeypatch):
    def only_once(connection, scope_id):
        monkeypatch.setattr(encryption, "bring_under_key", lambda *_, **__: 1 / 0)
        real(connection, scope_id)

    real, proxy = encryption.bring_under_key, start()
    tell_both(proxy)
    plain = [value for row in rows(proxy, "SELECT vector, clues FROM passages") for value in row]
    for keys in ({"master_key": FIRST}, {"master_key": SECOND, "old_master_key": FIRST}):
        monkeypatch.setattr(encryption, "bring_under_key", only_once)
        with pytest.raises(ZeroDivisionError):
            start(**keys)
        monkeypatch.setattr(encryption, "bring_under_key", real)
        stored = start(**keys).stored_bytes()
        assert not any(each in stored for each in [b"Misodog", b"Pixeldog", *plain])

    proxy = start(master_key=SECOND)
    assert "Misodog" in proxy.block("Who is my pet?") and "Pixeldog" in proxy.block("Who is my pet?", user="bob")
    assert proxy.database_url or proxy.folder.stat().st_mode & 0o777 == 0o700


@pytest.mark.parametrize(("key", "message"), [(None, "no master key is set"), (SECOND, "is not the key")])
def test_a_wrong_or_missing_key_stops_start_up_and_changes_nothing(start, key, message):
    tell_both(proxy := start(master_key=FIRST))
    with pytest.raises(StoreError, match=message):
        start(master_key=key)
    before = proxy.stored_bytes()
    with pytest.raises(StoreError):
        start(master_key=key, bootstrap_key="a-new-admin-key-of-some-length")
    assert proxy.stored_bytes() == before


def test_ciphertext_is_bound_to_its_scope(start):
    tell_both(proxy := start(master_key=FIRST))
    rows(proxy, "UPDATE scopes SET \"user\" = 'eve' WHERE \"user\" = 'ann'")
    proxy = start(master_key=FIRST)
    assert proxy.block("What is my dog called?", user="eve") == ""
    assert proxy.request("GET", "/v1/memory/messages", user="eve").status_code == 503
