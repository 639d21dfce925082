"""What keeps a state from loading, and how that is said. A fault names a place, never a value."""

from collections.abc import Sequence
from typing import NamedTuple

from polystate_core.errors import Invalid
from polystate_core.wording import NOTHING_CHANGED

_MOST_SHOWN = 10
_LONGEST_ADDRESS = 300


class Fault(NamedTuple):
    address: str  # empty for the file's own fields
    field: str  # empty for the whole of what is at the address
    problem: str

    def __str__(self) -> str:
        field = self.field and f"`{self.field}`"
        subject = " of ".join(filter(None, [field, self.address[:_LONGEST_ADDRESS]]))
        return f"{subject or 'the file'} {self.problem}"


def summary(faults: Sequence[Fault]) -> str:
    return f"{faults[0]}{f', and {len(faults) - 1} more' if faults[1:] else ''}"


def refuse(faults: Sequence[Fault], subject: str, remedy: str = "") -> None:
    if faults:
        more = [f"and {len(faults) - _MOST_SHOWN} more"] if faults[_MOST_SHOWN:] else []
        lines = [
            f"{subject} would not load in Terraform or OpenTofu:",
            *map(str, faults[:_MOST_SHOWN]),
            *more,
        ]
        remedy = remedy or "Correct the file, and try again. `polystate doctor FILE` lists each fault."
        raise Invalid("\n  ".join(lines), f"{NOTHING_CHANGED}\n{remedy}")


def mending_a_write(run: str, key: str | None) -> str:
    """`key` is where the coordinator keeps it, if it does."""
    stored = f" The coordinator's storage has it as {key}" if key else ""
    return (
        "Correct the file that the run wrote. `polystate doctor FILE` lists each fault.\n"
        f"It is errored.tfstate or .polystate/errored-{run}.tfstate in the run's folder.{stored}\n"
        f"Then run: polystate recover {run} --file FILE\n"
        f"To give up the write, and the record of all that it created, run: polystate recover {run} --discard"
    )
