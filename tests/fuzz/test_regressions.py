"""The fuzzers' seeds, and inputs that were once mishandled."""

import pytest

from memlane_memory import Memory, Options
from tests.fuzz import targets
from tests.fuzz.targets import OWN_ITEM, OWN_MESSAGE, OWN_SETTINGS, SEEDS, lines

NAN = float("nan")
BAD_RECORDS = {
    "retention that is no number": [OWN_SETTINGS | {"retention_days": {"all": NAN}}],
    "retention that would erase all": [OWN_SETTINGS | {"retention_days": {"all": -1}}],
    "an offset that rounds to a day": [OWN_MESSAGE | {"created_at": "2199-12-31T23:59:59-23:59:59"}],
    "importance that is no number": [OWN_ITEM | {"importance": NAN}],
}
ODD_RECORDS = {
    "an item that succeeds itself": [OWN_ITEM | {"successor": 1, "status": "absorbed"}],
    "items that succeed each other": [OWN_ITEM | {"successor": 2}, OWN_ITEM | {"id": 2, "text": "b", "successor": 1}],
    "half a surrogate pair": [OWN_ITEM | {"object": "\ud800"}],
    "a long fingerprint": [OWN_MESSAGE | {"id": 2, "fingerprint": "".join(map(str, range(5000)))}],
    "an offset in seconds": [OWN_MESSAGE | {"id": 2, "fingerprint": "\0", "created_at": "2024-01-01T00:00+23:59:59"}],
}


@pytest.mark.parametrize("name", ["streams", "extraction", "archives"])
def test_the_seeds_pass_whole_and_cut_short(name):
    for seed in SEEDS[name]:
        for end in range(len(seed), 0, -17):
            getattr(targets, name)(seed[:end])


def test_a_zip_that_has_lost_its_middle_is_refused():
    whole = SEEDS["archives"][-1]
    assert targets.archives(whole).messages == 1
    assert targets.archives(whole[:100] + whole[180:]) is None


@pytest.mark.parametrize("records", BAD_RECORDS.values(), ids=BAD_RECORDS)
def test_a_record_that_would_damage_the_memory_is_bad(records):
    assert targets.archives(lines(OWN_MESSAGE, *records)).bad == 1


@pytest.mark.contract
async def test_what_is_accepted_can_be_stored_recalled_and_exported(tmp_path, database_url):
    odd = [lines(OWN_MESSAGE, *records) for records in ODD_RECORDS.values()]
    options = Options(extraction=False, recall_deadline=60)
    async with Memory(tmp_path, options=options, database_url=database_url) as memory:
        for data in [*SEEDS["imports"], *odd, lines(OWN_SETTINGS)]:
            assert not targets.archives(data).faults
            await targets.imports(memory, data)
