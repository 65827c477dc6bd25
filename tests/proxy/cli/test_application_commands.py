import json

from tests.support.proxy import memlane


def test_a_shared_item_is_put_found_and_forgotten_by_its_key(tmp_path):
    def run(*arguments):
        return memlane(tmp_path, *arguments, "--shared", "handbook", "--json", embedder="none")

    assert json.loads(run("put", "hours", "We open at nine.").stdout)["key"] == "hours"
    assert "either --user or --shared" in run("profile", "--user", "ann").stderr
    assert json.loads(run("forget", "--key", "hours", "--yes").stdout)["items"] == 1
