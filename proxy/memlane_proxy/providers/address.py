"""What a chat's address and headers tell its provider, which Memlane's own calls there have to repeat.

Azure's older API has the deployment in the path, and needs a version in the query. OpenAI bills by two headers.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Self
from urllib.parse import parse_qs, quote, unquote

from memlane_memory.for_proxy.helpers import Pattern
from memlane_proxy.http.call import Call

ACCOUNT_HEADERS = ("openai-organization", "openai-project")

_DEPLOYMENT_CHAT = Pattern(r"(?a)/v1/deployments/(\w[\w.:@-]{0,200})/chat/completions")


@dataclass(frozen=True)
class Address:
    api_version: str = ""
    by_deployment: bool = False
    account_headers: Mapping[str, str] = field(default_factory=dict)

    @classmethod
    def of(cls, call: Call) -> Self:
        account_headers = {name: call.headers[name] for name in ACCOUNT_HEADERS if call.headers.get(name)}
        return cls(api_version_of(call), bool(deployment_in(unquote(call.path))), account_headers)


def api_version_of(call: Call) -> str:
    query: str = call.scope["query_string"].decode("latin-1")
    return parse_qs(query).get("api-version", [""])[0]


def deployment_in(path: str) -> str | None:
    """Returns the deployment, if this is the path at which Azure's clients chat."""
    match = _DEPLOYMENT_CHAT.fullmatch(path)
    return match[1] if match else None


def deployment_path(name: str) -> str:
    return f"/deployments/{quote(name, safe='')}"
