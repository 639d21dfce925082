"""Tokens for several projects, all that an event or a version concerns, and the branches behind a conflict."""

import re

import sqlalchemy as sa
from alembic import op

revision = "0007"
down_revision = "0006"

WHOLE = sa.BigInteger().with_variant(sa.Integer(), "sqlite")


def upgrade() -> None:
    for table, name in (("tokens", "states"), ("tokens", "projects"), ("conflicts", "branches")):
        op.add_column(table, sa.Column(name, sa.JSON(none_as_null=True), nullable=False, server_default="[]"))
    op.add_column(
        "versions", sa.Column("claims", sa.JSON(none_as_null=True), nullable=False, server_default="{}")
    )
    op.create_index("ix_events_run_id", "events", ["run", "id"])
    mentions = op.create_table(
        "mentions",
        sa.Column("id", WHOLE, nullable=False),
        sa.Column("event_id", WHOLE, nullable=False),
        sa.Column("project", sa.Text()),
        sa.Column("address", sa.Text()),
        sa.Column("root", sa.Text()),
        sa.ForeignKeyConstraint(["event_id"], ["events.id"], name="fk_mentions_event_id"),
        sa.PrimaryKeyConstraint("id", name="pk_mentions"),
    )
    op.create_index("ix_mentions_event_id", "mentions", ["event_id"])
    op.create_index("ix_mentions_project_event_id", "mentions", ["project", "event_id"])
    op.create_index("ix_mentions_root", "mentions", [sa.text("substr(root, 1, 500)"), "event_id"])
    # Earlier handovers name the other side only in their words.
    handovers = sa.text("SELECT id, detail FROM events WHERE kind IN ('claim.transferred', 'offer.made')")
    op.bulk_insert(
        mentions,
        [
            {"event_id": number, "project": found[1]}
            for number, detail in op.get_bind().execute(handovers).all()
            if (found := re.search(r"(?:^To|, taken over from) ([\w.-]+)\.$", detail))
        ],
    )
