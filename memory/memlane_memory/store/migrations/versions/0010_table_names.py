"""Names two tables for what they hold."""

from alembic import op

revision = "0010"
down_revision = "0009"


def upgrade() -> None:
    op.rename_table("facts", "store_metadata")
    op.rename_table("policies", "user_settings")
