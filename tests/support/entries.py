"""Findings for a scripted extractor, and past chats that it reads."""

from datetime import UTC, datetime

from memlane_memory import Conversation, Message
from tests.support.chats import ANN

TODAY = "2026-12-30T12:00:00+00:00"
"""A Wednesday."""


def event(quote, fact=None, **fields):
    usual = {"action": "add", "type": "event", "importance": 2, "private": False}
    return usual | {"quote": quote, "fact": fact or quote} | fields


def payment(quote, amount, date, **fields):
    return event(quote, **{"list": "kitchen spending", "amount": amount, "unit": "EUR", "date": date} | fields)


def task(quote, **fields):
    return event(quote, **{"list": "to-do", "lasts": "weeks"} | fields)


async def told(memory, *said, scope=ANN, model=None):
    """Imports each pair of a time and a text as a chat of its own, and waits until it has been read."""
    for moment, text in said:
        message = Message("user", text, datetime.fromisoformat(moment).replace(tzinfo=UTC))
        importer = await memory.begin_import(scope)
        await importer.conversations([Conversation(f"{moment} {text[:40]}", [message])], model=model)
        await memory.flush(scope)


async def learning(open_memory, clock, reader, *said):
    """Returns an engine on `TODAY` whose extractor has read what was said."""
    clock.set(TODAY)
    memory = await open_memory(reader, extraction=True)
    await told(memory, *said, model=reader)
    return memory
