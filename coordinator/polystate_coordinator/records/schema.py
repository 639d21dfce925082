"""Bringing the database's schema up to date."""

from pathlib import Path

from alembic import command
from alembic.config import Config
from alembic.runtime.migration import MigrationContext
from alembic.script import ScriptDirectory

from polystate_coordinator.records.database import Database
from polystate_core.errors import Invalid


def alembic_config() -> Config:
    config = Config()
    config.set_main_option("script_location", str(Path(__file__).with_name("migrations")).replace("%", "%%"))
    return config


def migrate(database: Database) -> None:
    config = alembic_config()
    known = {script.revision for script in ScriptDirectory.from_config(config).walk_revisions()}
    with database.mutex("schema"), database.write() as session:
        current = MigrationContext.configure(session.connection()).get_current_revision()
        if current and current not in known:
            raise Invalid(
                f"The database has schema {current}, which is newer than this polystate.",
                "Upgrade polystate, or restore the backup from before the upgrade.",
            )
        config.attributes["connection"] = session.connection()
        command.upgrade(config, "head")
