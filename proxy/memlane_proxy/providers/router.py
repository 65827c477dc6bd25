"""Which provider answers a model, and with which key. A request can choose among the routes, and nothing else."""

from dataclasses import dataclass, field
from typing import Any

from memlane_config import Settings
from memlane_config.routes import Provider, Route
from memlane_config.values import revealed
from memlane_memory.for_proxy.helpers import Pattern
from memlane_proxy.auth.caller import Caller
from memlane_proxy.http.errors import ApiError
from memlane_proxy.providers.litellm_loader import litellm

_PUBLIC = {"openai": "https://api.openai.com/v1", "anthropic": "https://api.anthropic.com"}
# litellm puts a model's name into URLs, and reads a slash in it as an instruction.
_PLAIN_NAME = Pattern(r"(?a)(?!.*\.\.)[\w.:@-]{0,200}")


@dataclass(frozen=True)
class Destination:
    provider: Provider
    url: str | None
    model: str
    key: str | None = field(repr=False)
    shared: bool
    """Whether the key is the proxy's, so that all callers use one account at the provider."""
    context_tokens: int | None = None
    options: dict[str, Any] = field(default_factory=dict, repr=False)
    azure_key: str | None = field(default=None, repr=False)
    """The caller's, for the header `api-key`."""
    window_tokens: int = 0

    @property
    def litellm_arguments(self) -> dict[str, Any]:
        address = {"api_base": self.url.removesuffix("/v1") if self.url and self.provider == "anthropic" else self.url}
        named = {"model": f"{self.provider}/{self.model}", "api_key": self.key, "drop_params": True, "max_retries": 0}
        return {name: value for name, value in (address | named).items() if value is not None} | self.options


class Router:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self.routes = settings.routes
        if any(route.provider != "openai" for route in self.routes):
            litellm()

    def default(self, caller: Caller, model: str = "") -> Destination:
        """In open mode the proxy's key wins, because SDKs insist on sending some key of their own."""
        own = revealed(self._settings.upstream_key)
        key = (caller.provider_key or own) if caller.key_id else (own or caller.provider_key)
        return Destination(
            "openai",
            self._settings.upstream_url,
            model,
            key,
            bool(own) and key == own,
            self._settings.context_tokens,
            azure_key=caller.azure_key,
            window_tokens=self._settings.window_tokens,
        )

    def for_model(self, model: object, caller: Caller) -> Destination:
        name = model if isinstance(model, str) else ""
        for route in self.routes:
            head, star, tail = route.model.partition("*")
            if star and name.startswith(head) and name[len(head) :].endswith(tail):
                return self._along(route, name, name[len(head) :].removesuffix(tail), caller)
            if name == route.model:
                return self._along(route, name, "", caller)
        return self.default(caller, name)

    def _along(self, route: Route, name: str, matched: str, caller: Caller) -> Destination:
        if route.provider != "openai" and not _PLAIN_NAME.fullmatch(matched):
            raise ApiError(404, "model_not_found", "No route serves a model of this name.", "model")
        azure_key = caller.azure_key if route.caller_key else None
        theirs = ((route.provider == "azure" and azure_key) or caller.provider_key) if route.caller_key else None
        return Destination(
            route.provider,
            route.url or _PUBLIC.get(route.provider),
            route.name.replace("*", matched) if route.name else name,
            theirs or route.provider_key,
            not theirs,
            route.context_tokens or self._settings.context_tokens,
            route.options,
            azure_key,
            self._settings.window_tokens if route.window_tokens is None else route.window_tokens,
        )
