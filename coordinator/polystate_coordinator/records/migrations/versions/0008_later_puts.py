"""Whether a state's writes wait for the shared file."""

import sqlalchemy as sa
from alembic import op

revision = "0008"
down_revision = "0007"


def upgrade() -> None:
    op.add_column("states", sa.Column("puts_first", sa.Boolean(), nullable=False, server_default=sa.false()))
