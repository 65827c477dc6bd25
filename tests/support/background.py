"""Runs servers on an event loop of their own, so that tests can use blocking clients over real sockets."""

import asyncio
import secrets
import socket
import threading
import time
from contextlib import contextmanager, suppress


@contextmanager
def in_background(manager):
    """Enters an async context manager on another thread, and yields its value."""

    async def hold():
        async with manager as value:
            entered.append((value, asyncio.get_running_loop(), leave := asyncio.Event()))
            ready.set()
            await leave.wait()

    def run():
        try:
            asyncio.run(hold())
        except Exception as error:  # noqa: BLE001 - Raised again on the test's thread.
            errors.append(error)
            ready.set()

    entered, errors, ready = [], [], threading.Event()
    thread = threading.Thread(target=run, daemon=True)
    thread.start()
    ready.wait()
    try:
        if not errors:
            yield entered[0][0]
    finally:
        if entered and not errors:
            entered[0][1].call_soon_threadsafe(entered[0][2].set)
        thread.join()
    if errors:
        raise errors[0]


def listener():
    return socket.create_server(("127.0.0.1", 0))


def free_port():
    """Returns an unused port below the system's ephemeral range, so that no socket is given it before it is bound."""
    while True:
        port = secrets.choice(range(10_000, 32_000))
        with suppress(OSError), socket.create_server(("127.0.0.1", port)):
            return port


def eventually(condition, seconds=30):
    end = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < end, "the condition never held"
        time.sleep(0.02)
    return result
