"""What a binding asks of a job that applies, besides its branch."""

import sqlalchemy as sa
from alembic import op

revision = "0004"
down_revision = "0003"


def upgrade() -> None:
    for column in (
        sa.Column("guarded_branches", sa.JSON(none_as_null=True), nullable=False, server_default="[]"),
        sa.Column("environment", sa.Text()),
        sa.Column("protected", sa.Boolean(), nullable=False, server_default=sa.false()),
    ):
        op.add_column("bindings", column)
