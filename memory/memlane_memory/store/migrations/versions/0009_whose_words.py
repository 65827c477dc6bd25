"""Which words of a message are quoted, which model may read it, and which sources a fact only borrows words from."""

import sqlalchemy as sa
from alembic import op

revision = "0009"
down_revision = "0008"


def upgrade() -> None:
    op.add_column("messages", sa.Column("quoted", sa.JSON(none_as_null=True)))
    op.add_column("messages", sa.Column("extractor", sa.Text(), nullable=False, server_default=""))
    op.create_index("messages_by_extractor", "messages", ["scope_id", "extractor", "id"])
    op.add_column("evidence", sa.Column("borrowed", sa.Boolean(), nullable=False, server_default=sa.false()))
    op.add_column("jobs", sa.Column("extractor", sa.Text(), nullable=False, server_default=""))
    op.add_column("jobs", sa.Column("item_ids", sa.JSON(none_as_null=True)))
