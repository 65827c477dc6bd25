"""Hashes of a turn's message and of each reply that it has had."""

import sqlalchemy as sa
from alembic import op

revision = "0004"
down_revision = "0003"


def upgrade() -> None:
    op.add_column("turns", sa.Column("said", sa.Text()))
    op.add_column("turns", sa.Column("replies", sa.JSON()))
    op.create_index("turns_by_scope", "turns", ["scope_id", "id"])
