"""All that is asked of a small model: to pick the sentences that tell a fact. They are kept in the user's own words.

Such a model picks greetings and requests too, so here, and only here, the word lists have to agree with it.
"""

import json
from collections.abc import Iterator, Sequence
from typing import Any

from memlane_memory.memories.persona.answers import strict_object, text_field
from memlane_memory.memories.persona.extraction import prompt_file
from memlane_memory.memories.persona.statements import first_person_items
from memlane_memory.policy import Policy
from memlane_memory.store.items import Item
from memlane_memory.store.messages import StoredMessage
from memlane_memory.text.lengths import clipped
from memlane_memory.text.markup import one_line
from memlane_memory.text.quotes import overlap
from memlane_memory.text.sentences import sentences_of, without_paste

_LONGEST_MESSAGE = 1000
_LONGEST_QUOTE = 300
_QUOTE = strict_object(quote={"type": "string", "maxLength": _LONGEST_QUOTE})
SCHEMA = strict_object(findings={"type": "array", "items": _QUOTE, "maxItems": 4})


def suits(policy: Policy) -> bool:
    """A small model cannot follow an operator's instructions, or tell a story from life."""
    return not (policy.instructions or policy.fiction) and "user" in policy.learn_from and "attribute" in policy.types


def prompt(said: Sequence[StoredMessage]) -> list[dict[str, str]]:
    """Small models follow examples better than rules."""
    messages = [{"role": "system", "content": prompt_file("picking.txt")}]
    for example in json.loads(prompt_file("picking_examples.json")):
        answer = json.dumps({"findings": [{"quote": each} for each in example["picked"]]}, ensure_ascii=False)
        messages += [_question(example["sentences"]), {"role": "assistant", "content": answer}]
    texts = (without_paste(clipped(message.content, _LONGEST_MESSAGE)) for message in said)
    return [*messages, _question([sentence for text in texts for sentence in sentences_of(text)])]


def picked(entries: Sequence[dict[str, Any]], said: Sequence[StoredMessage]) -> Iterator[Item]:
    quotes = [text_field(entry, "quote", _LONGEST_QUOTE) for entry in entries[:20]]
    for message in said:
        yield from (item for item in first_person_items(message) if any(overlap(item.text, each) for each in quotes))


def _question(sentences: Sequence[str]) -> dict[str, str]:
    return {"role": "user", "content": "\n".join(map(one_line, sentences))}
