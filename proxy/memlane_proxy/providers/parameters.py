"""What of a request goes through litellm, and what is left out and has to be named."""

from dataclasses import dataclass

from memlane_memory import support
from memlane_proxy.http.errors import ApiError
from memlane_proxy.providers.library import litellm
from memlane_proxy.providers.routing import Destination
from memlane_proxy.wire.base import Json, WireFormat, dicts

# Only these reach litellm. Any other field might be one of its own, such as `api_base`, which would be sent the key.
_COMMON = "stream temperature top_p tools tool_choice"
_PARAMETERS = {
    "chat": f"""{_COMMON} messages n stop max_tokens max_completion_tokens presence_penalty frequency_penalty logit_bias
        response_format seed parallel_tool_calls logprobs top_logprobs reasoning_effort thinking stream_options
        functions function_call modalities verbosity top_k web_search_options""".split(),
    "responses": f"{_COMMON} input instructions max_output_tokens parallel_tool_calls reasoning text".split(),
    "messages": f"{_COMMON} messages system max_tokens stop_sequences thinking top_k output_config".split(),
}
_NEED_STORAGE = ("previous_response_id", "conversation", "background", "prompt")
_READ_HERE = ("model", "user", "safety_identifier", "metadata")
_ALWAYS_TAKEN = ("messages", "stream", "stream_options", "top_k")
_SERVE_CLAUDE = ("bedrock", "vertex_ai", "azure_ai")
_NAME = support.Pattern(r"(?a)[\w-]{1,40}")
_MOST_NAMED = 20


@dataclass(frozen=True)
class Parameters:
    passed: Json
    dropped: list[str]


def parameters_for(wire: WireFormat, body: Json, betas: str | None, to: Destination) -> Parameters:
    _refuse_unsupported(body)
    given = {name: value for name, value in body.items() if value is not None and name not in _READ_HERE}
    passed = {name: given[name] for name in _PARAMETERS[wire.name] if name in given}
    taken = set(passed)
    if wire.name == "chat" and (known := litellm().get_supported_openai_params(to.model, to.provider)):
        taken &= {*known, *_ALWAYS_TAKEN}
    dropped = [name for name in given if name not in taken][:_MOST_NAMED]
    if betas and (to.provider == "anthropic" or (to.provider in _SERVE_CLAUDE and "claude" in str(to.model))):
        passed["extra_headers"] = {"anthropic-beta": betas}
    elif betas:
        dropped.append("anthropic-beta")
    return Parameters(passed, [name if _NAME.fullmatch(name[:41]) else "?" for name in dropped])


def _refuse_unsupported(body: Json) -> None:
    if name := next((name for name in _NEED_STORAGE if body.get(name)), None):
        message = f"This model's provider stores no responses, so {name} cannot be used. Send the whole history."
        raise ApiError(400, "unsupported_parameter", message, name)
    if any(tool.get("type") == "mcp" for tool in dicts(body.get("tools"))):
        raise ApiError(400, "unsupported_parameter", "Hosted MCP tools cannot be used with this model.", "tools")
