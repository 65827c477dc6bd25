"""Several users chatting without pause, each turn marked with its user, and the checks of what became of the turns."""

import itertools
import re
import threading
import time
from collections import Counter
from contextlib import contextmanager

import httpx

from tests.support.background import eventually
from tests.support.proxy import Client
from tests.support.upstream import DONE

USERS = ("ann", "bob", "cyd")
_MARK = re.compile(r"of(ann|bob|cyd)\d+")


class Traffic:
    def __init__(self, urls, upstream, **named):
        self.urls, self._upstream, self._named = urls, upstream, named
        self.completed, self.refused, self.broken = [], [], 0
        """Completed turns are (user, text, status header)."""
        self._numbers = itertools.count()

    @contextmanager
    def running(self):
        stop = threading.Event()
        threads = [threading.Thread(target=self._chat, args=(name, stop)) for name in USERS]
        for thread in threads:
            thread.start()
        try:
            yield self
        finally:
            stop.set()
            for thread in threads:
                thread.join()

    def more(self, count, status=""):
        """Waits for so many further turns with this in their status."""
        before = len(self.completed)
        eventually(lambda: sum(status in each[2] for each in self.completed[before:]) >= count, 120)

    def check(self, proxy, turns=None):
        """These turns are stored and indexed, no turn is there twice, and nothing has crossed between users."""
        assert not self.refused
        for name in USERS:
            assert proxy.flush(user=name, **self._named)["failed"] == 0
            stored = Counter(proxy.messages("user", user=name, **self._named))
            assert set(stored.values()) == {1} and set(_MARK.findall(" ".join(stored))) == {name}
            assert {text for who, text, _ in turns or self.completed if who == name} <= stored.keys()
        with proxy.transaction() as connection:
            each_once = "SELECT count(*), count(DISTINCT m.id), count(p.id) FROM messages m LEFT JOIN passages p"
            assert (
                len(set(connection.exec_driver_sql(f"{each_once} ON p.message_id = m.id WHERE role = 'user'").one()))
                == 1
            )
        assert any(request.block for request in self._upstream.requests)
        for request in self._upstream.requests + self._upstream.extractions:
            assert len(set(_MARK.findall(request.raw.decode()))) <= 1

    def _chat(self, name, stop):
        client = Client("", self._upstream, None)
        while not stop.is_set():
            number = next(self._numbers)
            text, url = f"I keep a locker with the code of{name}{number}.", self.urls[number % len(self.urls)]
            body = {"stream": bool(number % 3)}
            try:
                response = client.chat(text, body=body, path=f"{url}/v1/chat/completions", user=name, **self._named)
            except httpx.TransportError:
                self.broken += 1
                time.sleep(0.05)
                continue
            if response.is_success and (not body["stream"] or response.content.endswith(DONE)):
                self.completed.append((name, text, response.headers["x-memory-status"]))
            else:
                self.refused.append(response.text)
            time.sleep(0.08)
        client.http.close()
