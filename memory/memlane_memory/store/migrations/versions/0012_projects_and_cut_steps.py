"""Records the project in which a message was said, and how many steps of a tool loop a cut leaves out."""

import sqlalchemy as sa
from alembic import op

revision = "0012"
down_revision = "0011"


def upgrade() -> None:
    op.add_column("messages", sa.Column("project", sa.Text, nullable=False, server_default=""))
    op.add_column("cuts", sa.Column("steps_cut", sa.Integer, nullable=False, server_default="0"))
