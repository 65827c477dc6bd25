"""A vector for each clause of a user's passage, by which recall tells its private clauses from the rest."""

import sqlalchemy as sa
from alembic import op

revision = "0008"
down_revision = "0007"


def upgrade() -> None:
    op.add_column("passages", sa.Column("clause_vectors", sa.LargeBinary()))
