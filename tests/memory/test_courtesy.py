from types import SimpleNamespace

from memlane_memory import courtesy


def test_bulk_work_waits_for_a_request_but_not_for_ever(monkeypatch):
    slept = []
    monkeypatch.setattr(courtesy, "time", SimpleNamespace(monotonic=lambda: sum(slept), sleep=slept.append))
    monkeypatch.setattr(courtesy, "_quiet_from", 0)
    courtesy.give_way()
    assert not slept
    with courtesy.right_of_way():
        courtesy.give_way()
        assert 0.05 < sum(slept) < 0.1
