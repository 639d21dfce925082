"""Recorded moves, and what the gate must remember."""

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"

WHOLE = sa.BigInteger().with_variant(sa.Integer(), "sqlite")


def upgrade() -> None:
    for table, name, empty in (
        ("versions", "moved", "{}"),
        ("versions", "forgotten", "[]"),
        ("runs", "moves", "{}"),
        ("projects", "spent", "[]"),
        ("projects", "former_grants", "{}"),
        ("tombstones", "lifted_for", "[]"),
    ):
        op.add_column(
            table, sa.Column(name, sa.JSON(none_as_null=True), nullable=False, server_default=empty)
        )
    for table, name, default in (
        ("runs", "claimed", sa.true()),
        ("runs", "stopping", sa.false()),
        ("offers", "allow_dependents", sa.false()),
    ):
        op.add_column(table, sa.Column(name, sa.Boolean(), nullable=False, server_default=default))
    op.add_column("tombstones", sa.Column("project", sa.Text()))
    op.add_column("tombstones", sa.Column("version", WHOLE))
    op.create_table(
        "reliances",
        sa.Column("id", WHOLE, nullable=False),
        sa.Column("state_id", WHOLE, nullable=False),
        sa.Column("address", sa.Text(), nullable=False),
        sa.Column("uses", sa.JSON(none_as_null=True), nullable=False),
        sa.ForeignKeyConstraint(["state_id"], ["states.id"], name="fk_reliances_state_id"),
        sa.PrimaryKeyConstraint("id", name="pk_reliances"),
    )
    op.create_index("ix_reliances_state_id", "reliances", ["state_id"])
    # A kept write whose conflict an admin had resolved still held up retention.
    op.execute(
        "UPDATE uploads SET status = 'resolved' WHERE status = 'kept' AND run_id NOT IN "
        "(SELECT subject FROM conflicts WHERE kind = 'kept-write' AND status = 'open')"
    )
