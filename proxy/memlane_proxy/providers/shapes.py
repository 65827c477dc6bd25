"""litellm's replies as plain JSON, with the fields that OpenAI's description requires even when they are empty."""

from typing import Any

from memlane_proxy.wire.base import Json, dicts

_RESPONSE: Json = dict.fromkeys(("error", "incomplete_details", "instructions", "metadata", "temperature", "top_p"))
_WITH_LOGPROBS = ("output_text", "response.output_text.delta", "response.output_text.done")


class Shapes:
    """For one reply, since an event may need what an earlier one said."""

    def __init__(self) -> None:
        self._function = ""

    def plain(self, value: Any) -> Json:
        dumped = (
            value.model_dump(mode="json", exclude_none=True, warnings=False) if hasattr(value, "model_dump") else value
        )
        plain = {name: each for name, each in dict(dumped).items() if not name.startswith("_")}
        for choice in dicts(plain.get("choices")):
            _complete(choice, {"finish_reason": None, "logprobs": None})
            for message in dicts([choice.get("message")]):
                _complete(message, {"content": None, "refusal": None})
        self._complete_responses(plain)
        return plain

    def _complete_responses(self, node: Json) -> None:
        kind = node.get("type")
        if node.get("object") == "response":
            _complete(node, _RESPONSE)
        elif kind in _WITH_LOGPROBS:
            _complete(node, {"logprobs": []})
        elif kind == "function_call":
            self._function = node.get("name", "")
        elif kind == "response.function_call_arguments.done":
            _complete(node, {"name": self._function})
        inner = dicts([node.get(name) for name in ("response", "item", "part")])
        for child in inner + dicts(node.get("output")) + dicts(node.get("content")):
            self._complete_responses(child)


def _complete(value: Json, defaults: Json) -> None:
    for name, default in defaults.items():
        value.setdefault(name, default)
