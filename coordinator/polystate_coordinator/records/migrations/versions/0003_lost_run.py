"""A project's warning is kept as the id of the run that it is about, not as a sentence that holds the id."""

from alembic import op

revision = "0003"
down_revision = "0002"


def upgrade() -> None:
    op.execute("UPDATE projects SET warning = substr(warning, 5, 12) WHERE warning <> ''")
