"""Policies, running summaries, what was forgotten in chat, the vectors of cues, and two counts."""

import sqlalchemy as sa
from alembic import op

revision = "0003"
down_revision = "0002"

_ID = sa.BigInteger().with_variant(sa.Integer(), "sqlite")


def _owner(name: str, table: str) -> sa.Column[int]:
    return sa.Column(name, _ID, sa.ForeignKey(f"{table}.id", ondelete="CASCADE"), nullable=False)


def upgrade() -> None:
    op.create_table(
        "learning_policies",
        sa.Column("tenant", sa.Text(), primary_key=True),
        sa.Column("name", sa.Text(), primary_key=True),
        sa.Column("fields", sa.JSON(), nullable=False),
    )
    op.create_table(
        "summaries",
        sa.Column("id", _ID, primary_key=True),
        _owner("scope_id", "scopes"),
        _owner("conversation_id", "conversations"),
        _owner("message_id", "messages"),
        sa.Column("revision", sa.BigInteger(), nullable=False),
        sa.Column("text", sa.LargeBinary(), nullable=False),
        sqlite_autoincrement=True,
    )
    op.create_index("ix_summaries_conversation_id", "summaries", ["conversation_id"])
    op.create_index("ix_summaries_message_id", "summaries", ["message_id"])
    op.create_index("summaries_by_revision", "summaries", ["scope_id", "revision"])
    op.create_table(
        "forgettings",
        sa.Column("id", _ID, primary_key=True),
        _owner("scope_id", "scopes"),
        sa.Column("at", sa.Double(), nullable=False),
        sa.Column("item_ids", sa.JSON(), nullable=False),
        sa.Column("message_ids", sa.JSON(), nullable=False),
        sa.Column("done", sa.Boolean(), nullable=False),
        sa.Column("conversation_ids", sa.JSON(), nullable=False),
        sa.Column("kept", sa.LargeBinary()),
        sqlite_autoincrement=True,
    )
    op.create_index("forgettings_by_scope", "forgettings", ["scope_id"])
    op.add_column("keys", sa.Column("policy", sa.Text()))
    op.add_column("messages", sa.Column("policy", sa.Text()))
    op.add_column("messages", sa.Column("fiction", sa.Boolean(), nullable=False, server_default=sa.false()))
    op.add_column("items", sa.Column("cue_vector", sa.LargeBinary()))
    op.add_column("jobs", sa.Column("outages", sa.Integer(), nullable=False, server_default="0"))
    op.add_column("usage", sa.Column("uncapped_tokens", sa.BigInteger(), nullable=False, server_default="0"))
