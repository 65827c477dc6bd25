"""Records the items that a block counts or sums, whether it shows them or not."""

import sqlalchemy as sa
from alembic import op

revision = "0011"
down_revision = "0010"


def upgrade() -> None:
    op.add_column("blocks", sa.Column("counted_ids", sa.JSON(none_as_null=True)))
