"""Asks a small model only to pick the sentences that tell a fact. They are kept in the user's own words.

Such a model picks greetings and requests too, so here, and only here, the word lists have to agree with it.
"""

import json
from collections.abc import Iterator, Sequence
from typing import Any

from memlane_memory.memories.persona.extraction import prompt_file, strict_object, text_field
from memlane_memory.memories.persona.statements import first_person_items, verbatim_items
from memlane_memory.store.items import Item
from memlane_memory.store.messages import StoredMessage
from memlane_memory.text.markup import one_line
from memlane_memory.text.pastes import is_plain_speech
from memlane_memory.text.quotes import overlap
from memlane_memory.text.sentences import sentences_of
from memlane_memory.values.policy import Policy

_LONGEST_QUOTE = 300
_QUOTE = strict_object(quote={"type": "string", "maxLength": _LONGEST_QUOTE})
SCHEMA = strict_object(findings={"type": "array", "items": _QUOTE, "maxItems": 4})


def to_pick_from(said: Sequence[StoredMessage], policy: Policy) -> list[StoredMessage]:
    """Returns the plain messages. A small model cannot tell a paste or a story from life, or follow instructions."""
    if policy.instructions or policy.fiction or "user" not in policy.learn_from:
        return []
    return [message for message in said if message.role == "user" and is_plain_speech(message.content)]


def prompt(said: Sequence[StoredMessage]) -> list[dict[str, str]]:
    """Returns the messages for the model. They include examples, which small models follow better than rules."""
    messages = [{"role": "system", "content": prompt_file("picking.txt")}]
    for example in json.loads(prompt_file("picking_examples.json")):
        findings = [{"quote": quote} for quote in example["picked"]]
        answer = json.dumps({"findings": findings}, ensure_ascii=False)
        messages.append(_question(example["sentences"]))
        messages.append({"role": "assistant", "content": answer})

    sentences = [sentence for message in said for sentence in sentences_of(message.content)]
    messages.append(_question(sentences))
    return messages


def picked(entries: Sequence[dict[str, Any]], said: Sequence[StoredMessage]) -> Iterator[Item]:
    """Yields the picked statements, and the rules, which indexing has left to a model that cannot find them."""
    quotes = [text_field(entry, "quote", _LONGEST_QUOTE) for entry in entries[:20]]
    for message in said:
        for item in verbatim_items(message, None):
            if item.type == "rule":
                yield item
        for item in first_person_items(message):
            if any(overlap(item.text, quote) for quote in quotes):
                yield item


def _question(sentences: Sequence[str]) -> dict[str, str]:
    return {"role": "user", "content": "\n".join(map(one_line, sentences))}
