"""Making a record anew for a run that a restored database has lost, so that its write can be recovered."""

from polystate_coordinator.records import Project, Run
from polystate_coordinator.services.base.transactions import Txn
from polystate_coordinator.services.ownership import claims

_UNKNOWN = "(lost in a restore)"


def find_or_make(txn: Txn, run_id: str, project: Project) -> Run:
    for run in txn.rows(Run, Run.id == run_id):
        return run
    run = Run(id=run_id, state_id=txn.state.id, project=project, mode="apply", writes=True, status="failed")
    run.command, run.actor, run.repo = _UNKNOWN, txn.actor, project.repo
    run.branch = run.commit = run.ci_url = run.credential_hash = ""
    run.may_adopt, run.superseded, run.request = False, True, b""
    run.scope, run.base_version = claims.of(txn, project).texts(), txn.state.version
    run.started_at = run.ended_at = txn.now
    txn.db.add(run)
    txn.db.flush()
    return run


def is_lost(run: Run) -> bool:
    """Then nobody knows what it was served."""
    return not run.credential_hash
