"""What `state push` may do to a project's part."""

from dataclasses import replace

from polystate_core.errors import Refused
from polystate_core.merging import three_way
from polystate_core.rules import gate
from polystate_core.rules.gate import Facts, Kind, Situation
from polystate_core.state import objects, patches
from polystate_core.state.patches import Patch
from polystate_core.state.statefile import SERIAL_STEP, StateFile
from polystate_core.wording import NOTHING_CHANGED


def check(served: StateFile, file: StateFile, *, force: bool) -> None:
    """Leaving an object out is consent to drop it only in a file that had it: a copy of this very version.

    `force` stretches that to any copy. A file of another lineage never had the project's objects.
    """
    is_related = file.lineage == served.lineage
    is_informed = is_related and (force or 0 <= file.serial - served.serial < SERIAL_STEP)
    found = gate.consequences(Situation(served), Situation(file), Facts(may_move=is_related))
    # The coordinator judges the rest, since only it sees the other projects.
    gate.require([each for each in found if each.kind is Kind.DROP], {Kind.DROP} if is_informed else ())


def merged(served: StateFile, file: StateFile) -> StateFile:
    """The project's part with the file's objects added. One that it has at that address already stays as it is."""
    current, given = served.entries(), file.entries()
    known = set(objects.held_in(current.values()))
    repeated = {each.address for each in objects.held_in(given.values()) if each in known}
    new = objects.relocated(given, lambda address: None if address in repeated else address)
    result = three_way.merge({}, new, current, {})
    if result.undecided:
        raise Refused(
            "\n  ".join(
                ["The file and the state hold different objects at:", *map(str, result.undecided[:50])]
            ),
            f"{NOTHING_CHANGED}\nGive one of each pair another address with `state mv`, and merge again.",
        )
    whole = patches.apply(served, Patch(patches.entry_changes(current, result.entries)), served.serial + 1)
    return replace(whole, outputs={**file.outputs, **served.outputs})
