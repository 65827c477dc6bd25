"""The record of erasures, the count of a job's starts, and an index of items by their successor."""

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    op.create_table(
        "erasures",
        sa.Column("subject", sa.Text(), nullable=False),
        sa.Column("number", sa.BigInteger(), nullable=False),
        sa.Column("at", sa.Double(), nullable=False),
        sa.PrimaryKeyConstraint("subject"),
    )
    op.create_index("ix_erasures_at", "erasures", ["at"], unique=False)
    op.create_index("ix_items_successor_id", "items", ["successor_id"], unique=False)
    op.add_column("jobs", sa.Column("starts", sa.Integer(), nullable=False, server_default="0"))
