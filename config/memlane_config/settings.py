"""Every setting, with its default and its meaning. docs/settings.md is generated from this file."""

import os
from pathlib import Path
from typing import Annotated, Any, Literal, get_args

from pydantic import AfterValidator, Field, SecretStr, ValidationInfo, field_validator
from pydantic_settings import BaseSettings, SettingsConfigDict

from memlane_config.front_ends import FrontEnd
from memlane_config.routes import Route
from memlane_config.values import (
    BaseUrl,
    Component,
    Components,
    Count,
    Days,
    Key,
    MasterKey,
    Mode,
    Origins,
    Retention,
    Seconds,
)


def _default_data_dir() -> Path:
    data_home = os.environ.get("XDG_DATA_HOME") or "~/.local/share"
    return Path(data_home).expanduser() / "memlane"


class Settings(BaseSettings):
    model_config = SettingsConfigDict(
        env_prefix="MEMLANE_", env_ignore_empty=True, extra="forbid", frozen=True, use_attribute_docstrings=True
    )

    upstream_url: BaseUrl = "https://api.openai.com/v1"
    """The OpenAI-compatible server that answers chats."""
    upstream_key: Key | None = None
    """A provider key that the proxy holds. Without it, each caller sends their own."""
    upstream_timeout: Seconds = 600
    """Seconds that the upstream may stay silent, before its reply or within it. A client may stop reading as long."""
    routes: list[Route] = []
    """Models that other providers answer. See [Routes](#routes)."""
    context_tokens: Count | None = None
    """The models' context size. Blocks shrink to fit it. Set it for Ollama, which overflows silently."""
    window_tokens: Annotated[int, Field(ge=0)] = 0
    """The most tokens of messages, blocks included, to send upstream. See [Windows](windows.md). 0 is no limit."""

    bootstrap_key: Key | None = None
    """A first admin key, for the tenant `default`. Setting it ends open mode."""
    default_user: Annotated[str, Field(min_length=1, max_length=256)] | None = None
    """The user of requests that name none. For a server that one person uses."""
    default_mode: Mode = "on"
    """The mode of requests that name none. `shadow` tries Memlane on live traffic without changing a prompt."""
    front_ends: list[FrontEnd] = []
    """More rules for front ends. See [Front ends](#front-ends)."""
    front_end_secret: Key | None = None
    """Checks a front end's signed user token: Open WebUI's `FORWARD_USER_INFO_HEADER_JWT_SECRET`."""
    cors_origins: Origins = []
    """Sites whose pages may call the proxy, separated by commas, as in `https://chat.example.com`."""
    max_body_mb: Count = 64
    """The largest JSON body, after decompression."""
    rate_limit: Annotated[int, Field(ge=0)] = 60_000
    """Requests a minute for each key, on each proxy. 0 is no limit."""
    item_limit: Count = 50_000
    """The most current items of one user."""
    queue_limit: Count = 100_000
    """The most waiting jobs of one kind in one user's space."""

    data_dir: Annotated[Path, AfterValidator(Path.expanduser)] = Field(default_factory=_default_data_dir)
    """Where memory is kept; by default `~/.local/share/memlane`."""
    database_url: SecretStr | None = None
    """`postgresql://user:password@host/database`, or `sqlite:///` and a path; by default `memlane.db` in the data
    folder."""
    chroma_url: BaseUrl | None = None
    """A Chroma server for large memories. Without it SQLite embeds Chroma, and PostgreSQL searches exactly."""
    master_key: MasterKey | None = None
    """Encrypts the memory at rest. Without it, what was encrypted is lost."""
    old_master_key: MasterKey | None = None
    """The key before this one. Needed for one start after a change."""
    max_import_mb: Count = 2048
    """The largest imported file, unpacked."""
    retention_days: Retention = {}
    """Days after which things are erased, by type of item, `message` or `all`, as in `{"message": 365}`."""
    compact_after_days: Days | None = None
    """Days of silence after which the LLM summarises an unimportant conversation. It costs tokens."""
    compact_originals: Literal["keep", "drop"] = "keep"
    """Whether a summary takes the place of its messages."""
    cache_mb: Count = 512
    """RAM for the indexes of recently active users."""
    exact_search_limit: Annotated[int, Field(ge=0)] = 20_000
    """Memories with more passages than this are searched in Chroma. 0 puts everyone there."""

    budget: Annotated[int, Field(ge=0)] = 1500
    """The most tokens that a block may take, unless the request says otherwise."""
    conversation_budget: Count = 6000
    """The most tokens of blocks in one conversation; at most a third of `context_tokens`."""
    components: Components = frozenset(get_args(Component))
    """The memories that recall uses, separated by commas. For ablations."""
    recall_deadline: Seconds = 0.8
    """Seconds after which a request goes on with what has been recalled. Also bounds the wait for a stalled store."""
    recall_wait: Annotated[float, Field(ge=0, le=600)] = 15
    """Seconds that a burst of chats may wait in line for the processor, before their deadlines begin. With 0 none
    waits, and a large burst goes without memory."""

    embedder: str = "multilingual"
    """`multilingual` or `english`; a sentence model on the Hugging Face hub or in a folder; `none`; a model at
    `embedder_url`; or `litellm:` and one of litellm's model names."""
    embedder_url: BaseUrl | None = None
    """An OpenAI-compatible server that makes the vectors, or the address for litellm. Remembered text goes there."""
    embedder_key: Key | None = None
    """That server's key."""
    embedder_batch: Annotated[int, Field(ge=1)] = 32
    """The most texts in one call to that server. If it refuses so many, fewer are sent."""
    embedder_characters: Annotated[int, Field(ge=64)] = 2000
    """How much of a text goes to that server. If it refuses so much, less is sent."""
    embedder_file: str | None = None
    """The ONNX file within a local model; by default the 8-bit one, if there is one."""
    embedder_pooling: Literal["mean", "cls", "last"] | None = None
    """How a local model's token vectors become one; by default what the model declares, or else `mean`."""
    embedder_query_prefix: str = ""
    """Put before each request, for models such as E5 (`"query: "`)."""
    embedder_passage_prefix: str = ""
    """Put before each remembered text (`"passage: "`)."""

    extraction: Literal["on", "off"] = "on"
    """Whether an LLM distils the persona. It costs tokens."""
    extraction_model: str | None = None
    """The model that distils; by default the request's own."""
    extraction_url: BaseUrl | None = None
    """Its OpenAI-compatible server; by default the upstream. No key but `extraction_key` is ever sent here."""
    extraction_key: Key | None = None
    """Its key; by default the request's own, held in RAM."""
    extraction_body: dict[str, Any] = {}
    """Extra parameters for its requests, such as `{"reasoning_effort": "low"}`."""
    extraction_timeout: Seconds = 180
    """Seconds for one call."""
    extraction_concurrency: Count | None = None
    """A ceiling on calls at a time. Below it, their number follows demand and each provider key's rate limit."""
    extraction_batch: Count | None = None
    """Turns in one call. Unless it is set, a call is made for 4 turns, and takes up to 12 from a backlog."""
    extraction_detail: Literal["auto", "full", "brief"] = "auto"
    """`brief` asks a small model only to pick sentences. `auto` tells one by its name or by its answers."""
    extraction_idle: Seconds = 90
    """Seconds without a new turn after which a partial batch is distilled."""
    extraction_daily_tokens: Annotated[int, Field(ge=0)] = 5_000_000
    """The cap for one UTC day. Past it, turns are still indexed, and are distilled the next day."""
    extraction_daily_tokens_per_user: Annotated[int, Field(ge=0)] = 200_000
    """The same for each user."""
    extraction_cap_caller_keys: bool = True
    """Whether calls with a caller's own provider key fall under the global cap. The cap for each user always holds."""
    chat_forget: Literal["hide", "erase", "off"] = "hide"
    """What "forget that" in a chat does. What is hidden can be brought back for 30 days, and is then erased."""

    receipt_days: Days = 7
    """How long a receipt is kept."""
    receipt_limit: Count = 100_000
    """The most receipts that are kept. The oldest go first."""
    holdout_share: Annotated[float, Field(ge=0, le=1)] = 0
    """The share of conversations that get only essential items, so that their ratings can be compared with others."""
    otlp_url: BaseUrl | None = None
    """An OpenTelemetry collector that takes spans over gRPC, such as `http://127.0.0.1:4317`."""
    log_format: Literal["text", "json"] = "text"
    """`json` writes one object a line."""
    log_level: Literal["debug", "info", "warning", "error"] = "info"
    """How much is logged. No level logs messages or keys."""

    @property
    def master_keys(self) -> list[str]:
        """Returns the master keys that are set, the current one first."""
        return [key.get_secret_value() for key in (self.master_key, self.old_master_key) if key]

    @property
    def urls(self) -> list[str]:
        """Returns the addresses of the providers and the collector that are set."""
        own = (self.upstream_url, self.extraction_url, self.embedder_url, self.otlp_url)
        return [url for url in (*own, *(route.url for route in self.routes)) if url]

    @field_validator("old_master_key")
    @classmethod
    def _has_a_successor(cls, key: SecretStr | None, info: ValidationInfo) -> SecretStr | None:
        if key and not info.data.get("master_key"):
            raise ValueError("it needs MEMLANE_MASTER_KEY beside it")
        return key
