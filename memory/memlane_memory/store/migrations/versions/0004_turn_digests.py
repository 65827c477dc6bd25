"""Hashes of a turn's message and replies, the response that it awaits, and how far removals are pruned."""

import sqlalchemy as sa
from alembic import op

revision = "0004"
down_revision = "0003"


def upgrade() -> None:
    op.add_column("turns", sa.Column("said", sa.Text()))
    op.add_column("turns", sa.Column("replies", sa.JSON()))
    op.create_index("turns_by_scope", "turns", ["scope_id", "id"])
    op.add_column("turns", sa.Column("awaits", sa.Text()))
    op.create_index("turns_by_awaits", "turns", ["awaits"])
    op.add_column("scopes", sa.Column("pruned_to", sa.BigInteger(), nullable=False, server_default="0"))
