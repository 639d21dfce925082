"""Processes, tallies and the mirror's revisions; indexes that take any address; webhook ids that are never reused."""

from typing import Any

import sqlalchemy as sa
from alembic import op

from polystate_core.addresses import parse

revision = "0005"
down_revision = "0004"

WHOLE = sa.BigInteger().with_variant(sa.Integer(), "sqlite")


def upgrade() -> None:
    _create_tables()
    op.add_column("states", sa.Column("behind", sa.Text(), nullable=False, server_default=""))
    op.add_column("states", sa.Column("mended_at", sa.DateTime()))
    op.add_column("runs", sa.Column("lease_seconds", sa.Double()))
    _add_roots_to_tombstones()
    _index()
    _keep_webhook_ids()
    op.execute(
        "INSERT INTO tallies (name, state, label, amount) SELECT 'runs', state, substr(kind, 5), count(*) "
        "FROM events WHERE kind IN ('run.done', 'run.failed', 'run.refused', 'run.cancelled', 'run.abandoned', "
        "'run.unlocked') GROUP BY state, kind"
    )


def _required(**kinds: Any) -> list[sa.Column[Any]]:
    return [sa.Column(name, kind, nullable=False) for name, kind in kinds.items()]


def _create_tables() -> None:
    text = sa.Text()
    op.create_table(
        "processes",
        *_required(id=text, role=text, host=text, storage=text, seen_at=sa.DateTime()),
        *_required(skew=sa.Double(), problem=text, settings=sa.JSON(none_as_null=True)),
        sa.PrimaryKeyConstraint("id", name="pk_processes"),
    )
    op.create_table(
        "tallies",
        *_required(name=text, state=text, label=text, amount=sa.Double()),
        sa.PrimaryKeyConstraint("name", "state", "label", name="pk_tallies"),
    )
    op.create_table(
        "unstored_patches",
        *_required(key=text, state_id=WHOLE, data=sa.LargeBinary()),
        sa.ForeignKeyConstraint(["state_id"], ["states.id"], name="fk_unstored_patches_state_id"),
        sa.PrimaryKeyConstraint("key", name="pk_unstored_patches"),
    )
    op.create_table(
        "revisions",
        *_required(id=WHOLE, state_id=WHOLE, stamp=text),
        sa.Column("parts", sa.JSON(none_as_null=True)),
        sa.Column("number", WHOLE),
        sa.ForeignKeyConstraint(["state_id"], ["states.id"], name="fk_revisions_state_id"),
        sa.PrimaryKeyConstraint("id", name="pk_revisions"),
    )


def _add_roots_to_tombstones() -> None:
    op.add_column("tombstones", sa.Column("root", sa.Text(), nullable=False, server_default=""))
    db = op.get_bind()
    rows = db.execute(sa.text("SELECT id, address FROM tombstones"))
    if roots := [{"id": number, "root": parse(address).root} for number, address in rows]:
        db.execute(sa.text("UPDATE tombstones SET root = :root WHERE id = :id"), roots)


def _index() -> None:
    with op.batch_alter_table("shares") as shares:
        shares.drop_constraint("uq_shares_state_id_address", type_="unique")
    op.drop_index("ix_events_root_id")
    op.create_index("ix_events_root", "events", [sa.text("substr(root, 1, 500)"), "id"])
    for table, column, old in (
        ("claims", "root", "ix_claims_state_id_root"),
        ("drifts", "root", "ix_drifts_state_id_root"),
        ("outputs", "name", "ix_outputs_state_id_name"),
        ("tombstones", "root", "ix_tombstones_state_id"),
        ("shares", "address", None),
    ):
        if old:
            op.drop_index(old)
        op.create_index(f"ix_{table}_{column}", table, ["state_id", sa.text(f"substr({column}, 1, 500)")])
    for table, *columns in (
        ("tombstones", "state_id", "project"),
        ("runs", "status"),
        ("runs", "project_id", "number"),
        ("plans", "run_id"),
        ("uploads", "state_id", "run_id"),
        ("revisions", "state_id"),
    ):
        op.create_index(f"ix_{table}_{'_'.join(columns)}", table, columns)


def _keep_webhook_ids() -> None:
    db = op.get_bind()
    if db.dialect.name != "sqlite":
        return
    with op.batch_alter_table("webhooks", recreate="always", table_kwargs={"sqlite_autoincrement": True}):
        pass
    # The audit trail has the ids of those that were removed: "#3 to HOST".
    op.execute("DELETE FROM sqlite_sequence WHERE name = 'webhooks'")
    op.execute(
        "INSERT INTO sqlite_sequence (name, seq) "
        "SELECT 'webhooks', coalesce(max(CAST(substr(detail, 2) AS INTEGER)), 0) "
        "FROM events WHERE kind = 'webhook.added'"
    )
