from types import SimpleNamespace

from memlane_memory import priority


def test_bulk_work_waits_for_a_request_but_not_for_ever(monkeypatch):
    slept = []
    monkeypatch.setattr(priority, "time", SimpleNamespace(monotonic=lambda: sum(slept), sleep=slept.append))
    monkeypatch.setattr(priority, "_quiet_from", 0)
    priority.pause_for_requests()
    assert not slept
    with priority.urgent():
        priority.pause_for_requests()
        assert 0.05 < sum(slept) < 0.1
