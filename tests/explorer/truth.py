"""What really exists: a file for each object, made and removed only by what Terraform did."""

import re
from dataclasses import dataclass, field

APPLY_LOG = "applied.log"

# Every resource's provisioner. While the file `hold` exists, it keeps the apply from going on.
_CREATE = """printf '%s %s' "$IDENTITY" "$ADDRESS" > "$CLOUD/objects/$ID"
n=0
while [ -e "$CLOUD/hold" ] && [ $((n += 1)) -lt 3000 ]; do : > "$CLOUD/held"; sleep 0.02; done
"""
# A destroy-time provisioner does not run once its block is gone, so Terraform's own report is read.
_DESTROYING = re.compile(r": Destroying\.\.\. \[id=([^]]+)\]")


@dataclass
class Thing:
    id: str
    identity: str
    address: str  # where it was built, or last seen in the state
    guarded: set = field(default_factory=set)  # addresses at which it must not be built again
    may_leave: bool = False  # someone gave it up on purpose
    left_by: str = ""  # the command that took it out of the state
    waits_in: str | None = None  # the interrupted run that built it
    built_on: set = field(default_factory=set)  # shares

    def __str__(self):
        return f"{self.address} (object {self.identity})"


class Cloud:
    def __init__(self, folder):
        self.folder, self.things = folder, {}
        self._objects, self._log = folder / "objects", folder / APPLY_LOG
        self._objects.mkdir(parents=True)
        (folder / "create").write_text(_CREATE)

    def look(self):
        """What was built, and what was destroyed, since the last look."""
        ended = _DESTROYING.findall(self._log.read_text()) if self._log.exists() else []
        self._log.unlink(missing_ok=True)
        for id_ in ended:
            (self._objects / id_).unlink(missing_ok=True)
        built = []
        for file in self._objects.iterdir():
            if file.name not in self.things and (facts := file.read_text().split()):
                built.append(Thing(file.name, *facts, guarded={facts[1]}))
        built.sort(key=lambda thing: thing.address)
        self.things |= {thing.id: thing for thing in built}
        return built, [self.things.pop(id_) for id_ in ended if id_ in self.things]

    def hold(self):
        (self.folder / "held").unlink(missing_ok=True)
        (self.folder / "hold").touch()

    def is_holding(self):
        return (self.folder / "held").exists()

    def let_go(self):
        (self.folder / "hold").unlink(missing_ok=True)

    @property
    def terraform_pid(self):
        return int((self.folder / "pid").read_text())
