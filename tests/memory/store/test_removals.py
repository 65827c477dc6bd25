import pytest
from sqlalchemy import text

from tests.support.background import eventually


@pytest.mark.contract
def test_word_of_removals_is_pruned_and_an_index_that_missed_it_is_made_anew(proxy, upstream, clock):
    def kept():
        with proxy.transaction() as connection:
            return connection.scalar(text("SELECT count(*) FROM removals"))

    def a_day_later():
        clock.advance(90_000)
        return not kept()

    proxy.tell("My dog is called Miso.", "My cat is called Tofu.")
    proxy.flush()
    assert "Tofu" in proxy.block("What is my cat called?")
    with proxy.transaction() as connection:  # As another process would, unknown to this one's cache.
        newest = "(SELECT max(id) FROM messages WHERE role = 'user')"
        connection.execute(text(f"DELETE FROM passages WHERE message_id = {newest}"))
        connection.execute(text("DELETE FROM items"))
        connection.execute(text("UPDATE scopes SET revision = revision + 1"))
        columns = "scope_id, revision, source, row_id"
        connection.execute(text(f"INSERT INTO removals ({columns}) SELECT id, revision, 'passages', 0 FROM scopes"))
    eventually(a_day_later)
    assert "Tofu" not in proxy.block("What is my cat called?") and "Miso" in proxy.block("What is my dog called?")
