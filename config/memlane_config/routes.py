"""A row of the routing table."""

import os
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, model_validator

from memlane_config.values import BaseUrl, Count, Key, revealed

Provider = Literal["openai", "anthropic", "gemini", "bedrock", "vertex_ai", "azure", "ollama_chat"]


class Route(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, use_attribute_docstrings=True)

    model: Annotated[str, Field(pattern=r"^[^*]+$|^[^*]*\*[^*]*$")]
    """The name that clients ask for. One `*` stands for any text. The first route that matches is taken."""
    provider: Provider = "openai"
    """`openai` is any OpenAI-compatible server, and is relayed to. The others go through litellm."""
    name: str | None = None
    """The provider's name for the model, if it differs. A `*` is what the one in `model` matched."""
    url: BaseUrl | None = None
    """The provider's address; by default its public one."""
    key: Key | None = None
    """The provider key."""
    key_variable: str | None = None
    """An environment variable that holds the key."""
    caller_key: bool = False
    """Whether callers' own provider keys may go there. By default they go only to `upstream_url`."""
    context_tokens: Count | None = None
    """The model's context size; by default the setting of that name."""
    window_tokens: Annotated[int, Field(ge=0)] | None = None
    """The most tokens of messages to send it; by default the setting of that name."""
    options: dict[str, Any] = {}
    """More arguments for litellm, such as `api_version`, `aws_region_name` or `vertex_project`."""

    @property
    def provider_key(self) -> str | None:
        """Returns `key`, or else the value of the environment variable that `key_variable` names."""
        from_environment = os.environ.get(self.key_variable or "", "").strip()
        return revealed(self.key) or from_environment or None

    @model_validator(mode="after")
    def _is_complete(self) -> Self:
        if self.key_variable and not self.provider_key:
            raise ValueError(f"the environment variable {self.key_variable} is not set")
        if self.provider == "azure" and not self.url:
            raise ValueError("an azure route needs a url")
        return self
