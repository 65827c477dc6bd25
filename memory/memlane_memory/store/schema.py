"""The tables. A change here needs a migration in migrations/versions; a test compares the two.

`Sealed` columns hold remembered text or what is derived from it, and pass through `Codec`.
Times are seconds since the epoch, and `utc_offset` is in minutes.
"""

from typing import Any

from sqlalchemy import (
    JSON,
    BigInteger,
    Boolean,
    Column,
    Dialect,
    Double,
    ForeignKey,
    Index,
    Integer,
    LargeBinary,
    MetaData,
    Table,
    TypeDecorator,
    false,
    types,
)
from sqlalchemy.schema import SchemaItem

from memlane_memory.text.patterns import Pattern

metadata = MetaData()
Id = BigInteger().with_variant(Integer, "sqlite")
Sealed = LargeBinary

_UNSTORABLE = Pattern("[\0\ud800-\udfff]")


class Text(TypeDecorator[str]):
    """A text type that takes any string. PostgreSQL would refuse a NUL, and both drivers half of a surrogate pair."""

    impl = types.Text
    cache_ok = True

    def process_bind_param(self, value: str | None, dialect: Dialect) -> str | None:
        if value is None or value.isprintable():
            return value
        return _UNSTORABLE.sub("\x1a", value)


def _required(name: str, kind: Any) -> Column[Any]:
    return Column(name, kind, nullable=False)


def _owner(name: str, table: str, *, nullable: bool = False, index: bool = True) -> Column[int]:
    """Returns a foreign key to the row that owns this one. Deleting the owner deletes this row too."""
    return Column(name, Id, ForeignKey(f"{table}.id", ondelete="CASCADE"), nullable=nullable, index=index)


def _scoped(name: str, *parts: SchemaItem) -> Table:
    """Returns a table whose rows each belong to a scope."""
    # Ids are never used again, so that a cache or a running job cannot take a new row for an erased one.
    identity = Column("id", Id, primary_key=True)
    return Table(name, metadata, identity, _owner("scope_id", "scopes", index=False), *parts, sqlite_autoincrement=True)


def _embedded(name: str, *parts: SchemaItem) -> Table:
    """Returns a table that the in-process index mirrors. `embedder` is empty until the row has a vector."""
    return _scoped(
        name,
        _required("revision", BigInteger),
        _required("text", Sealed),
        Column("vector", Sealed),
        _required("embedder", Text),
        *parts,
        Index(f"{name}_by_revision", "scope_id", "revision"),
        Index(f"{name}_by_embedder", "scope_id", "embedder", "id"),
    )


store_metadata = Table("store_metadata", metadata, Column("name", Text, primary_key=True), _required("value", Text))

keys = Table(
    "keys",
    metadata,
    Column("id", Text, primary_key=True),
    Column("hash", Text, nullable=False, unique=True),
    _required("tenant", Text),
    Column("user", Text),
    _required("role", Text),
    _required("created_at", Double),
    Column("revoked_at", Double),
    Column("policy", Text),
    Column("shared", JSON),
    Column("name", Text),
    Column("last_used_at", Double),
    Column("expires_at", Double),
)

scopes = Table(
    "scopes",
    metadata,
    Column("id", Id, primary_key=True),
    _required("tenant", Text),
    _required("user", Text),
    _required("space", Text),
    _required("revision", BigInteger),
    Column("pruned_to", BigInteger, nullable=False, server_default="0"),
    Column("data_key", LargeBinary),
    Index("scopes_by_name", "tenant", "user", "space", unique=True),
    sqlite_autoincrement=True,
)

user_settings = Table(
    "user_settings",
    metadata,
    Column("tenant", Text, primary_key=True),
    Column("user", Text, primary_key=True),
    _required("choices", JSON),
)

policies = Table(
    "learning_policies",
    metadata,
    Column("tenant", Text, primary_key=True),
    Column("name", Text, primary_key=True),
    _required("fields", JSON),
)

audit = Table(
    "audit",
    metadata,
    Column("id", Id, primary_key=True),
    _required("at", Double),
    _required("actor", Text),
    _required("action", Text),
    _required("tenant", Text),
    Column("user", Text),
    Column("space", Text),
    Column("target", Text),
    _required("counts", JSON),
    Index("audit_by_user", "tenant", "user", "id"),
)

erasures = Table(
    "erasures",
    metadata,
    Column("subject", Text, primary_key=True),
    _required("number", BigInteger),
    Column("at", Double, nullable=False, index=True),
)

conversations = _scoped(
    "conversations",
    _required("name", Text),
    _required("compacted_to", Id),
    Index("conversations_by_name", "scope_id", "name", unique=True),
)

turns = _scoped(
    "turns",
    _owner("conversation_id", "conversations"),
    Column("parent_id", Id),
    _required("key", Text),
    _required("exchange", Text),
    _required("seen_at", Double),
    _required("retired", Boolean),
    Column("said", Text),
    Column("replies", JSON),
    Column("awaits", Text),
    Index("turns_by_awaits", "awaits"),
    Index("turns_by_scope", "scope_id", "id"),
    Index("turns_by_key", "scope_id", "key"),
    Index("turns_by_exchange", "scope_id", "exchange"),
)

messages = _scoped(
    "messages",
    _owner("conversation_id", "conversations"),
    _owner("turn_id", "turns", nullable=True),
    _required("role", Text),
    Column("name", Sealed),
    _required("content", Sealed),
    _required("created_at", Double),
    _required("utc_offset", Integer),
    _required("fingerprint", Text),
    Column("retired_at", Double),
    _required("summarised", Boolean),
    Column("policy", Text),
    Column("fiction", Boolean, nullable=False, server_default=false()),
    Column("quoted", JSON(none_as_null=True)),
    Column("extractor", Text, nullable=False, server_default=""),
    Column("project", Text, nullable=False, server_default=""),
    Index("messages_by_extractor", "scope_id", "extractor", "id"),
    Index("messages_by_scope", "scope_id", "id"),
    Index("messages_by_fingerprint", "scope_id", "fingerprint"),
)

summaries = _scoped(
    "summaries",
    _owner("conversation_id", "conversations"),
    _owner("message_id", "messages"),
    _required("revision", BigInteger),
    _required("text", Sealed),
    Index("summaries_by_revision", "scope_id", "revision"),
)

topics = _embedded("topics")

passages = _embedded(
    "passages",
    _owner("message_id", "messages"),
    Column("topic_id", Id, index=True),
    Column("date_note", Sealed),
    _required("clues", Sealed),
    _required("traits", Integer),
    _required("tokens", Integer),
    _required("first_day", Integer),
    _required("last_day", Integer),
    Column("clause_vectors", Sealed),
)

items = _embedded(
    "items",
    _required("details", Sealed),
    _required("type", Text),
    _required("origin", Text),
    _required("status", Text),
    _required("temporary", Boolean),
    _required("pinned", Boolean),
    _required("importance", Double),
    _required("valid_from", Double),
    _required("utc_offset", Integer),
    Column("valid_until", Double),
    Column("expires_at", Double),
    Column("successor_id", Id, index=True),
    Column("cue_vector", Sealed),
    Column("key_hash", Text, index=True),
)

evidence = _scoped(
    "evidence",
    _owner("item_id", "items"),
    _owner("message_id", "messages"),
    _required("quote", Sealed),
    Column("borrowed", Boolean, nullable=False, server_default=false()),
    Index("evidence_by_scope", "scope_id"),
)

forgettings = _scoped(
    "forgettings",
    _required("at", Double),
    _required("item_ids", JSON),
    _required("message_ids", JSON),
    _required("done", Boolean),
    _required("conversation_ids", JSON),
    Column("kept", Sealed),
    Index("forgettings_by_scope", "scope_id"),
)

injections = _scoped(
    "injections",
    _owner("turn_id", "turns"),
    _required("passage_ids", JSON),
    _required("item_ids", JSON),
    Index("injections_by_scope", "scope_id"),
)

blocks = Table(
    "blocks",
    metadata,
    Column("id", Id, primary_key=True),
    _owner("scope_id", "scopes", nullable=True),
    Column("key", Text, nullable=False, unique=True),
    Column("text", Sealed),
    _required("tokens", Integer),
    _required("passage_ids", JSON),
    _required("item_ids", JSON),
    Column("counted_ids", JSON(none_as_null=True)),
    Column("summarised_ids", JSON(none_as_null=True)),
    Column("reasons", JSON(none_as_null=True)),
    _required("restarts", Boolean),
    _required("bound", Boolean),
    _required("created_at", Double),
)

borrowings = _scoped(
    "borrowings",
    _owner("block_id", "blocks"),
    _required("source", Text),
    _required("row_id", Id),
    Index("borrowings_by_row", "scope_id", "row_id"),
)

cuts = _scoped(
    "cuts",
    _required("key", Text),
    _required("turn", Integer),
    _required("step", Integer),
    _required("start", Integer),
    _required("shortened", Integer),
    _required("head", Integer),
    _required("conversation_ids", JSON),
    _required("summary", Sealed),
    _required("created_at", Double),
    Column("steps_cut", Integer, nullable=False, server_default="0"),
    Index("cuts_by_scope", "scope_id", "id"),
)

provider_ids = Table(
    "provider_ids",
    metadata,
    Column("id", Text, primary_key=True),
    _required("tenant", Text),
    _required("owner", Text),
    _required("model", Text),
    Column("turn_key", Text),
    _required("tokens", Integer),
    _required("passage_ids", JSON),
    _required("item_ids", JSON),
    _required("created_at", Double),
)

receipts = Table(
    "receipts",
    metadata,
    Column("number", Id, primary_key=True),
    Column("id", Text, nullable=False, unique=True),
    _required("tenant", Text),
    _required("user", Text),
    _required("space", Text),
    _required("at", Double),
    _required("status", Text),
    _required("arm", Text),
    _required("tokens", Integer),
    _required("milliseconds", Double),
    _required("timings", JSON),
    _required("reasons", JSON),
    Column("rating", Double),
    Column("tokens_received", Integer),
    Column("tokens_sent", Integer),
    Column("tokens_unsent", Integer, nullable=False, server_default="0"),
    Index("receipts_by_user", "tenant", "user"),
)

removals = _scoped(
    "removals",
    _required("revision", BigInteger),
    _required("source", Text),
    _required("row_id", Id),
    Index("removals_by_revision", "scope_id", "revision"),
)

jobs = _scoped(
    "jobs",
    _required("kind", Text),
    _required("message_ids", JSON),
    _required("created_at", Double),
    _required("due_at", Double),
    _required("attempts", Integer),
    _required("failed", Boolean),
    Column("error", Text),
    Column("claim", Text),
    Column("key_holder", Text),
    Column("starts", Integer, nullable=False, server_default="0"),
    Column("outages", Integer, nullable=False, server_default="0"),
    Column("failed_at", Double),
    Column("extractor", Text, nullable=False, server_default=""),
    Column("item_ids", JSON(none_as_null=True)),
    Index("jobs_by_kind", "kind", "failed", "scope_id", "id"),
    Index("jobs_by_scope", "scope_id", "kind"),
)

usage = _scoped(
    "usage",
    _required("day", Integer),
    _required("turns", Integer),
    _required("calls", Integer),
    _required("tokens", BigInteger),
    _required("failures", Integer),
    _required("rejected", Integer),
    Column("injected_tokens", BigInteger, nullable=False, server_default="0"),
    Column("saved_tokens", BigInteger, nullable=False, server_default="0"),
    Column("replayed_tokens", BigInteger, nullable=False, server_default="0"),
    Index("usage_by_scope", "scope_id", "day", unique=True),
    Index("usage_by_day", "day"),
)

costs = Table(
    "costs",
    metadata,
    Column("id", Id, primary_key=True),
    _required("day", Integer),
    _required("tenant", Text),
    _required("model", Text),
    _required("calls", BigInteger),
    _required("estimated_calls", BigInteger),
    _required("input_tokens", BigInteger),
    _required("cached_tokens", BigInteger),
    _required("output_tokens", BigInteger),
    _required("uncapped_tokens", BigInteger),
    _required("injected_tokens", BigInteger),
    _required("replayed_tokens", BigInteger),
    _required("saved_tokens", BigInteger),
    Index("costs_by_day", "day", "tenant", "model"),
)

tenant_caps = Table(
    "tenant_caps", metadata, Column("tenant", Text, primary_key=True), _required("daily_tokens", BigInteger)
)
