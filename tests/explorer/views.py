"""What the coordinator says at one moment: the shared file, the owners and the kept writes."""

import json
from dataclasses import dataclass
from typing import NamedTuple

from tests.explorer.addresses import covers, keyed, overlaps, under


class Instance(NamedTuple):
    address: str
    id: str
    setting: str
    tainted: bool


def _address(resource, instance):
    block = ".".join(filter(None, [resource.get("module"), resource["type"], resource["name"]]))
    return keyed(block, str(instance.get("index_key", "")))


def instances(file):
    return sorted(
        Instance(
            _address(resource, each),
            each["attributes"]["id"],
            (each["attributes"].get("input") or {}).get("value", ""),
            each.get("status") == "tainted",
        )
        for resource in file.get("resources", [])
        for each in resource["instances"]
    )


def only(file, wanted):
    """A state file with just the instances whose addresses are `wanted`."""
    resources = [
        resource | {"instances": [each for each in resource["instances"] if wanted(_address(resource, each))]}
        for resource in file.get("resources", [])
    ]
    return file | {"resources": [each for each in resources if each["instances"]]}


@dataclass
class View:
    file: dict
    instances: list
    claims: dict  # address -> its row of `owners`
    kept: list  # the open conflicts of kept writes

    @classmethod
    def of(cls, coordinator, state):
        file = json.loads(coordinator.pull(state))
        owners, conflicts = (
            coordinator.admin("GET", f"/v1/states/{state}/{name}") for name in ("owners", "conflicts")
        )
        kept = [row for row in conflicts if row["kind"] == "kept-write"]
        return cls(file, instances(file), {row["address"]: row for row in owners}, kept)

    @property
    def ids(self):
        return {each.id for each in self.instances}

    def at(self, *addresses):
        return [each for each in self.instances if under(addresses, each.address)]

    def owner(self, address):
        return next((row["project"] for at, row in self.claims.items() if covers(at, address)), None)

    def claims_of(self, project):
        return [at for at, row in self.claims.items() if row["project"] == project]

    def part_of(self, project):
        return self.at(*self.claims_of(project))

    def is_offered(self, address, project):
        return any(overlaps(at, address) and project in row["offered_to"] for at, row in self.claims.items())

    def shared_with(self, address):
        return self.claims.get(address, {}).get("shared_with", [])

    def kept_write(self, run):
        return next((row for row in self.kept if run in json.dumps(row)), None)
