"""Finding a state's projects."""

import uuid

from polystate_coordinator.records import Project
from polystate_coordinator.services.base.transactions import Txn
from polystate_core.addresses import did_you_mean
from polystate_core.errors import NotFound


def find(txn: Txn, name: str) -> Project:
    for project in txn.rows(Project, Project.name == name):
        return project
    nearest = did_you_mean(name, (project.name for project in txn.rows(Project)))
    raise NotFound(
        f"State {txn.state.name} has no project {name}.",
        f"{nearest}A project exists from its first token, assignment or claim.",
    )


def ensure(txn: Txn, name: str) -> Project:
    for project in txn.rows(Project, Project.name == name):
        return project
    project = Project(state_id=txn.state.id, name=name, lineage=str(uuid.uuid4()))
    txn.db.add(project)
    txn.db.flush()
    txn.audit("project.created", project=name)
    return project
