"""errored.tfstate: what Terraform leaves when it cannot upload, and maybe the only record of new objects."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from polystate.session import Session
from polystate.workspace import Workspace
from polystate_core.errors import PolystateError, Unavailable, WrongMoment


def file_in(workspace: Workspace) -> Path:
    return workspace.folder / "errored.tfstate"


def _marker(workspace: Workspace) -> Path:
    return workspace.private / "errored-run"


def is_waiting(workspace: Workspace) -> bool:
    """Whether a run of ours left one here that the coordinator does not have."""
    return file_in(workspace).exists() and _marker(workspace).exists()


def require_none(workspace: Workspace) -> None:
    if is_waiting(workspace):
        raise WrongMoment(
            "errored.tfstate holds changes that are not in the shared state, and an apply could create them twice.",
            f"Nothing was changed.\nRun: polystate recover {_marker(workspace).read_text()}",
        )


def left_by(workspace: Workspace, run: str) -> Path | None:
    """With no marker, it was copied here from where the run failed."""
    file, marker = file_in(workspace), _marker(workspace)
    return file if file.exists() and (not marker.exists() or marker.read_text() == run) else None


def put_away(workspace: Workspace, run: str) -> None:
    workspace.create()
    file_in(workspace).replace(workspace.private / f"errored-{run}.tfstate")
    _marker(workspace).unlink(missing_ok=True)


@contextmanager
def watching(session: Session) -> Iterator[None]:
    file = file_in(session.workspace)
    if file.exists():
        put_away(session.workspace, f"before-{session.run.id}")  # Terraform would overwrite it
        session.tell(f"An older errored.tfstate was moved into {session.workspace.private.name}.")
    try:
        yield
    finally:
        if file.exists():
            _deliver(session, file)


def _deliver(session: Session, file: Path) -> None:
    run, workspace = session.run, session.workspace
    _marker(workspace).write_text(run.id)
    try:
        run.upload(file.read_bytes())
    except WrongMoment:
        put_away(workspace, run.id)
        raise
    except PolystateError as problem:
        run.reachable = not isinstance(problem, Unavailable)
        raise PolystateError(
            f"The state could not be saved. {problem.message}",
            "Keep errored.tfstate: it records what was applied. Do not push it with Terraform.\n"
            f"When that is mended, run here: polystate recover {run.id}",
        ) from None
    put_away(workspace, run.id)
    session.tell(
        "The state was saved after all, so there is no errored.tfstate to push. Apply again to finish."
    )
