"""The names and last uses of keys, when a job failed, and the tokens that blocks added and windows saved."""

import sqlalchemy as sa
from alembic import op

revision = "0007"
down_revision = "0006"


def upgrade() -> None:
    op.add_column("keys", sa.Column("name", sa.Text()))
    op.add_column("keys", sa.Column("last_used_at", sa.Double()))
    op.add_column("jobs", sa.Column("failed_at", sa.Double()))
    for name in ("injected_tokens", "saved_tokens"):
        op.add_column("usage", sa.Column(name, sa.BigInteger(), nullable=False, server_default="0"))
