"""Where long conversations are cut, and the tokens that a request came and went with."""

import sqlalchemy as sa
from alembic import op

revision = "0006"
down_revision = "0005"

_ID = sa.BigInteger().with_variant(sa.Integer(), "sqlite")


def upgrade() -> None:
    op.add_column("receipts", sa.Column("tokens_received", sa.Integer()))
    op.add_column("receipts", sa.Column("tokens_sent", sa.Integer()))
    op.create_table(
        "cuts",
        sa.Column("id", _ID, primary_key=True),
        sa.Column("scope_id", _ID, sa.ForeignKey("scopes.id", ondelete="CASCADE"), nullable=False),
        sa.Column("key", sa.Text(), nullable=False),
        *(sa.Column(name, sa.Integer(), nullable=False) for name in ("turn", "step", "start", "shortened", "head")),
        sa.Column("conversation_ids", sa.JSON(), nullable=False),
        sa.Column("summary", sa.LargeBinary(), nullable=False),
        sa.Column("created_at", sa.Double(), nullable=False),
        sqlite_autoincrement=True,
    )
    op.create_index("cuts_by_scope", "cuts", ["scope_id", "id"])
