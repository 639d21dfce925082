"""Bringing the database's schema up to date."""

from contextlib import closing
from pathlib import Path

import msgspec
from alembic import command
from alembic.config import Config
from alembic.runtime.migration import MigrationContext
from alembic.script import ScriptDirectory
from sqlalchemy.orm import Session

from polystate_coordinator.records.database import Database
from polystate_core.errors import Invalid

_MIGRATION_SECONDS = 900


def alembic_config() -> Config:
    config = Config()
    config.set_main_option("script_location", str(Path(__file__).with_name("migrations")).replace("%", "%%"))
    return config


def migrate(database: Database) -> None:
    config = alembic_config()
    scripts = ScriptDirectory.from_config(config)
    with database.read() as session:
        if _revision(session) == scripts.get_current_head():
            return
    # An index on a long audit trail takes longer to build than any request may wait.
    seconds = max(database.settings.database_seconds, _MIGRATION_SECONDS)
    patient = Database(msgspec.structs.replace(database.settings, database_seconds=seconds))
    with closing(patient), patient.mutex("schema"), patient.write() as session:
        current = _revision(session)
        if current and current not in {script.revision for script in scripts.walk_revisions()}:
            raise Invalid(
                f"The database has schema {current}, which is newer than this polystate.",
                "Upgrade polystate, or restore the backup from before the upgrade.",
            )
        config.attributes["connection"] = session.connection()
        command.upgrade(config, "head")


def _revision(session: Session) -> str | None:
    return MigrationContext.configure(session.connection()).get_current_revision()
