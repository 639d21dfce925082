"""One state on an in-process coordinator, with simulated projects."""

import sqlite3
from contextlib import closing
from datetime import timedelta
from pathlib import Path

from sqlalchemy import update

from polystate_coordinator.records import Run, now
from polystate_coordinator.services.admin import sweeps
from polystate_coordinator.services.history import states
from polystate_core.listings import NewState
from polystate_workers import attempts, schedule
from tests.support.simulated import contents_of


class Prod:
    def __init__(self, coordinator, name="prod", *, data=None, asked=None):
        self.coordinator, self.name, self.stack = coordinator, name, coordinator.stack
        if data is None:
            coordinator.api.create_state(asked or NewState(name))
        else:
            coordinator.api.import_state(name, data)
        self.id = states.find(self.stack, name)
        self.path = Path(coordinator.env["POLYSTATE_DATA_DIR"]) / "states" / name / "terraform.tfstate"

    @property
    def file(self):
        """The shared file, once the puts that follow the answers are done."""
        self.stack.puts.finish()
        return self.path

    def project(self, name, **options):
        return self.coordinator.project(self.name, name, **options)

    def get(self, listing, **query):
        return self.coordinator.admin("GET", f"/v1/states/{self.name}/{listing}", params=query)

    def post(self, action, **body):
        return self.coordinator.admin("POST", f"/v1/states/{self.name}/{action}", body)

    def events(self, **query):
        return self.coordinator.admin("GET", "/v1/audit", params={"state": self.name, **query})

    def contents(self):
        return contents_of(self.coordinator.pull(self.name))

    def owners(self):
        return {row["address"]: row["project"] for row in self.get("owners")}

    def conflicts(self):
        return [(row["kind"], row["address"]) for row in self.get("conflicts")]

    def version(self):
        return self.get("history", limit=1)[0]["version"]

    def sweep(self):
        return sweeps.sweep(self.stack, self.id, "admin")

    def run_jobs(self):
        for job_id in schedule.due_jobs(self.stack):
            attempts.perform(self.stack, job_id)

    def run_schedule(self):
        schedule.add_periodic(self.stack)
        self.run_jobs()

    def lapse(self, run):
        """As if its client had been silent for an hour."""
        with self.stack.database.write() as db:
            db.execute(update(Run).where(Run.id == run.id).values(heartbeat_at=now() - timedelta(hours=1)))
        self.sweep()


class Dump:
    def __init__(self, prod):
        self._path, self._copy = prod.stack.database.url.database, sqlite3.connect(":memory:")
        with closing(sqlite3.connect(self._path)) as records:
            records.backup(self._copy)

    def restore(self):
        with closing(sqlite3.connect(self._path)) as records, closing(self._copy):
            self._copy.backup(records)
