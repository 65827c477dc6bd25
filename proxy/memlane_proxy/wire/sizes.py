"""The tokens that each of a request's messages takes, whole and in the forms that a window may send it in."""

import json
from typing import Any

from memlane_memory import support
from memlane_memory.support import HEADS, PER_MESSAGE, Sizes, tokens_of
from memlane_proxy.http.body import parse_object
from memlane_proxy.wire.base import Json, WireFormat

_AN_ATTACHMENT = 1000
"""Its tokens depend on the model, and cannot be told from its bytes."""
_ATTACHMENTS = frozenset(
    ("image", "image_url", "input_image", "computer_screenshot", "file", "input_file", "input_audio", "base64", "url")
)
_UNREAD = frozenset(("role", "type", "cache_control", "signature", "encrypted_content", "extra_content", "annotations"))


def sizes_of(wire: WireFormat, data: bytes) -> Sizes:
    body = parse_object(data)
    whole, instructions, thinking, shortened = [], set(), {}, {}
    for place, message in support.with_pauses(enumerate(wire.messages(body))):
        whole.append(tokens := _of_message(message))
        if wire.is_instruction(message):
            instructions.add(place)
        elif wire.shortened(message, 0) is not message:
            shortened[place] = {head: _of_message(wire.shortened(message, head)) for head in HEADS}
        elif (plain := wire.without_thinking(message)) != message:
            thinking[place] = tokens - _of_message(plain)
    prompt = PER_MESSAGE + _of_value(body[wire.prompt]) if body.get(wire.prompt) else 0
    return Sizes(prompt, whole, frozenset(instructions), thinking, shortened)


def _of_message(message: Json) -> int:
    if len(message) == 2 and isinstance(content := message.get("content"), str):
        return PER_MESSAGE + tokens_of(content)
    return PER_MESSAGE + _of_value(message)


def _of_value(value: Any) -> int:
    """Every text in it counts, in whatever field, so that one that is new to us cannot pass the window."""
    if isinstance(value, str):
        return tokens_of(value)
    if isinstance(value, list):
        return sum(PER_MESSAGE + _of_value(each) for each in value)
    if not isinstance(value, dict):
        return 0
    if isinstance(kind := value.get("type"), str) and kind in _ATTACHMENTS:
        return _AN_ATTACHMENT
    return sum(
        tokens_of(json.dumps(each, ensure_ascii=False)) if name == "input" else _of_value(each)
        for name, each in value.items()
        if name not in _UNREAD
    )
