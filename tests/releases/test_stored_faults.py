"""The released coordinator stored uploads that Terraform does not load. Such a state opens, and can be mended."""

import json

import pytest

from polystate_core.errors import WrongMoment
from tests.support import tools
from tests.support.repos import call, run


def upload(project, contents, *changes):
    applying = project.open(list(contents))
    data = applying.next_state(contents, outputs={project.name: "text"})
    for change in changes:
        data = data.replace(*change)
    applying.upload(data)
    applying.finish()


@pytest.mark.slow
def test_others_go_on_working_and_each_owner_mends_its_part(released, start_coordinator, make_team):
    coordinator = start_coordinator(program=released)
    team = make_team(coordinator)
    a, latin, header, other = (coordinator.project(team.state, n) for n in ("a", "latin", "header", "other"))
    status, byte = (b'"schema_version"', b'"status": "odd", "schema_version"'), (b'"cafe"', b'"caf\xe9"')
    upload(a, {"module.a": "built"}, status, (b'"text", "type": "string"', b'"text"'))
    upload(header, {"module.header": "built"}, (b'"1.15.5"', b'"odd"'))
    upload(latin, {"module.latin": "cafe"}, byte)
    coordinator.program = tools.POLYSTATE
    coordinator.restart()

    other.apply({"module.other": "first"})
    editing = other.open(mode="edit")  # the gate compares a new object's id with every other
    editing.write({"module.other": "second"})
    editing.finish()
    assert len(team.listing("doctor")["findings"]) == 3
    assert "module.header" in team.repo("header", call("header")).run("state", "list")

    # Terraform hands such a byte back until it refreshes the object.
    upload(latin, {"module.latin": "cafe", "module.more": "x"}, byte)
    version = team.listing("history")[0]["version"]
    upload(latin, {"module.latin": "cafe", "module.more": "x"}, (b'"cafe"', '"caf\ufffd"'.encode()))
    assert team.listing("history")[0]["version"] == version + 1

    repo = team.repo("a", call("a"))
    assert "`status` of module.a" in repo.run("state", "list", code=1)
    said = repo.plan(code=1)
    part = repo.run("state", "pull").json()
    del part["resources"][0]["instances"][0]["status"], part["outputs"]["a"]
    assert "pull it again" in repo.write(json.dumps(part | {"serial": 0}), "FILE").run(
        "state", "push", "FILE", code=1
    )
    repo.write(json.dumps(part | {"serial": part["serial"] + 1}), "FILE").run(*said.advice("state push"))

    assert a.read() == {"module.a": "built"}
    repo.plan(code=2)
    (team.folder / "terraform.tfstate").write_bytes(team.pull().decode().encode())
    assert (
        len(run([tools.tool("terraform"), "state", "list"], cwd=team.folder, env=team.env).out.split()) == 5
    )
    with pytest.raises(WrongMoment, match="kept aside"):
        upload(a, {"module.a": "built"}, status)
