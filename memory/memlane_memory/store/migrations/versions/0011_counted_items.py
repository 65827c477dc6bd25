"""Records what a block stands for without showing it: the items in its totals, and the passages in its summaries."""

import sqlalchemy as sa
from alembic import op

revision = "0011"
down_revision = "0010"


def upgrade() -> None:
    op.add_column("blocks", sa.Column("counted_ids", sa.JSON(none_as_null=True)))
    op.add_column("blocks", sa.Column("summarised_ids", sa.JSON(none_as_null=True)))
