"""Items by key, the shared memories that a key may read, and what blocks show of other scopes."""

import sqlalchemy as sa
from alembic import op

revision = "0005"
down_revision = "0004"

_ID = sa.BigInteger().with_variant(sa.Integer(), "sqlite")


def upgrade() -> None:
    op.add_column("items", sa.Column("key_hash", sa.Text()))
    op.create_index("ix_items_key_hash", "items", ["key_hash"])
    op.add_column("keys", sa.Column("shared", sa.JSON()))
    op.create_table(
        "borrowings",
        sa.Column("id", _ID, primary_key=True),
        sa.Column("scope_id", _ID, sa.ForeignKey("scopes.id", ondelete="CASCADE"), nullable=False),
        sa.Column("block_id", _ID, sa.ForeignKey("blocks.id", ondelete="CASCADE"), nullable=False),
        sa.Column("source", sa.Text(), nullable=False),
        sa.Column("row_id", _ID, nullable=False),
        sqlite_autoincrement=True,
    )
    op.create_index("ix_borrowings_block_id", "borrowings", ["block_id"])
    op.create_index("borrowings_by_row", "borrowings", ["scope_id", "row_id"])
