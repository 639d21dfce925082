"""What a project keeps outside the shared file, and which project's root output appears in it."""

import msgspec

from polystate_coordinator.records import Conflict, Output, Project
from polystate_coordinator.services.base.transactions import Txn
from polystate_coordinator.services.ownership import conflict_facts, conflicts, publishing
from polystate_core import jsontext
from polystate_core.rules.conflicts import Cause, clash_in_words, way_to_end_clash
from polystate_core.state import patches
from polystate_core.state.patches import Patch
from polystate_core.state.slices import Private


def replace(txn: Txn, project: Project, private: Private, patch: Patch) -> bool:
    """Give the project a new private part, and add what that changes to `patch`. False if it is the same."""
    before = project.private
    if not private.differs(before):
        return False
    patch.private_before[project.name] = msgspec.msgpack.encode(before)
    project.packed_private = msgspec.msgpack.encode(private)
    publishing.flag(txn, project, patches.changes(before.outputs, private.outputs))
    written = private.root_outputs
    for name in patches.changes(before.root_outputs, written):
        writers = _writers(txn, project, name, writes=name in written)
        value = None
        if writers:
            value = written[name] if writers[0] is project else writers[0].private.outputs[name]
        if not jsontext.same(txn.tfstate.outputs.get(name), value):
            patch.outputs[name] = txn.tfstate.outputs.get(name), value
        _follow_clash(txn, name, [each.name for each in writers])
    return True


def _writers(txn: Txn, project: Project, name: str, *, writes: bool) -> list[Project]:
    """The projects that write an output, earliest first."""
    rows = txn.rows(Output, Output.name == name)
    mine = next((row for row in rows if row.project_id == project.id), None)
    if writes and not mine:
        rows.append(Output(state_id=txn.state.id, project=project, name=name))
        txn.db.add(rows[-1])
    elif mine and not writes:
        rows.remove(mine)
        txn.db.delete(mine)
    return [row.project for row in rows]


def _follow_clash(txn: Txn, name: str, writers: list[str]) -> None:
    address = f"output.{name}"
    if len(writers) < 2:
        clashes = conflicts.closable(txn, Cause.ONE_WRITER_LEFT, Conflict.address == address)
        conflicts.close(txn, clashes, "No two projects write it any more.")
        return
    conflicts.report(
        txn,
        "output-clash",
        address,
        project=None,
        sides=[conflict_facts.party_of(txn, each) for each in writers],
        detail=clash_in_words(address, writers),
        commands=[way_to_end_clash(writers)],
    )
