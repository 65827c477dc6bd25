"""Reads JSON out of what a chat model answered, however it was wrapped."""

import json
from typing import Any

from memlane_memory.errors import ExtractionError
from memlane_memory.text.patterns import Pattern
from memlane_memory.text.reasoning import after_any_reasoning

_START = Pattern(r"\{(?=\s*[\"}])|\[(?=\s*[{\]])")
_FENCE = Pattern(r"(?m)^[ \t]*+```|```\w*+[ \t]*+$")
_DIGITS = Pattern(r"\d{1,6}")
_LONGEST = 200_000


def read_answer(text: str, key: str) -> tuple[list[dict[str, Any]], dict[str, Any]]:
    """The objects listed under `key`, and the whole answer. An unreadable answer is an error, never an empty list."""
    text = after_any_reasoning(text)[:_LONGEST]
    if not text.strip():
        raise ExtractionError("The model's answer is empty.")
    # A fence in the middle of a line may be inside a quote.
    fence = _FENCE.search(text)
    start = _START.search(text, fence.start() if fence else 0) or _START.search(text)
    if not start:
        raise ExtractionError("The model's answer holds no JSON.")
    try:
        value, _ = json.JSONDecoder(strict=False).raw_decode(text, start.start())
    except (ValueError, RecursionError):
        raise ExtractionError("The model's JSON is malformed or cut short.") from None
    answer = {key: value} if isinstance(value, list) else value
    if not isinstance(answer.get(key), list) or not all(isinstance(entry, dict) for entry in answer[key]):
        raise ExtractionError(f'The model\'s JSON has no list of objects under "{key}".')
    return answer[key], answer


def text_field(entry: dict[str, Any], name: str, longest: int = 300) -> str:
    """On one line. Empty if it is missing, too long, or not text."""
    value = entry.get(name)
    text = " ".join(str(value).split()) if isinstance(value, str | int | float) else ""
    return text.encode(errors="replace").decode() if len(text) <= longest else ""


def number_field(entry: dict[str, Any], name: str) -> int | None:
    digits = _DIGITS.search(text_field(entry, name))
    return int(digits[0]) if digits else None


def strict_object(**properties: object) -> dict[str, Any]:
    """A JSON schema in the form that OpenAI's strict mode asks for."""
    return {"type": "object", "properties": properties, "required": list(properties), "additionalProperties": False}
