"""No way into the shared file takes what Terraform would not load, and each refusal has a way out."""

import json
import re

import pytest

from polystate_core.errors import BrokenState, Invalid, WrongMoment
from polystate_core.listings import NewState
from tests.support import tools
from tests.support.repos import call, run
from tests.support.simulated import PROVIDER, tfstate

THIS = "module.a.terraform_data.this"
DAMAGE = {
    f"`status` of {THIS}": (b'"schema_version"', b'"status": "secret", "schema_version"'),
    "`type` of output.o": (b'"text", "type": "string"', b'"secret"'),
    f"{THIS} holds bytes that are not UTF-8": (b'"built"', b'"secret\xe9"'),
}
BAD_STATUS = DAMAGE[f"`status` of {THIS}"]


def listed(prod, home):
    """By Terraform itself, from the shared file."""
    command = [tools.tool("terraform"), "state", "list", f"-state={prod.file}"]
    return run(command, cwd=home, env=tools.offline_env(home)).out.split()


def keep(applying, data):
    with pytest.raises(WrongMoment, match="kept aside") as kept:
        applying.upload(data)
    applying.finish("failed")
    return str(kept.value)


@pytest.mark.parametrize("words", DAMAGE)
def test_upload_is_kept_aside_and_never_merged_as_it_is(prod, home, words):
    a, b = prod.project("a"), prod.project("b")
    applying = a.open(["module.a"])
    said = keep(
        applying, applying.next_state({"module.a": "built"}, outputs={"o": "text"}).replace(*DAMAGE[words])
    )
    with pytest.raises(Invalid) as refused:
        a.recover(applying.id)
    b.apply({"module.b": "theirs"})

    assert words in said and words in str(refused.value)
    assert "secret" not in f"{said}{refused.value}{prod.get('conflicts')}"
    assert listed(prod, home) == ["module.b.terraform_data.this"]
    a.recover(applying.id, discard=True)
    a.apply({"module.a": "again"})


def test_kept_upload_is_corrected_and_recovered_as_advised(prod, make_team, home):
    repo = make_team(prod.coordinator, state="prod").repo("a", call("a"))
    applying = prod.project("a").open(["module.a"])
    keep(applying, applying.next_state({"module.a": "built"}).replace(*BAD_STATUS))

    said = repo.run("recover", applying.id, code=1)
    stored, _ = prod.stack.storage.get(re.search(r"storage has it as (\S+)", said.text)[1])
    repo.write(stored.decode(), "FILE")
    assert "`status`" in repo.run(*said.advice("doctor")[:1], "FILE")
    assert "`status`" in repo.run(*said.advice("recover"), code=1)
    repo.write(stored.decode().replace('"status": "secret",', ""), "FILE")
    repo.run(*said.advice("recover"))

    assert (prod.contents(), prod.conflicts(), listed(prod, home)) == ({"module.a": "built"}, [], [THIS])


@pytest.mark.parametrize("clash", ["twice", "provider"])
def test_sound_write_is_not_recovered_if_the_merge_would_not_load(prod, clash):
    a = prod.project("a")
    applying = a.open(["module.a"])
    state = json.loads(applying.next_state({"module.a": {"x": "kept", "y": "kept"}}))
    [entry] = state["resources"]
    if clash == "twice":
        state["resources"] = [entry | {"instances": [each]} for each in entry["instances"]]
    else:
        del entry["provider"]
        entry["instances"] = [entry["instances"][0] | {"provider": f'{PROVIDER}.each["x"]'}]
    prod.post(f"runs/{applying.id}/unlock")
    a.apply({"module.a": {"y": "later"}})
    keep(applying, json.dumps(state).encode())

    with pytest.raises(Invalid, match=f"(?s)Merged with later writes.*{clash}"):
        a.recover(applying.id)
    assert prod.contents() == {"module.a": {"y": "later"}}


def test_edit_is_refused_and_nothing_is_kept(prod):
    a = prod.project("a")
    a.apply({"module.a": "built"})
    editing, version = a.open(mode="edit"), prod.version()

    with pytest.raises(Invalid, match="`status`"):
        editing.upload(editing.next_state({"module.a": "built"}).replace(*BAD_STATUS))
    assert (prod.version(), prod.conflicts()) == (version, [])


def test_push_is_refused_before_a_run_opens(prod, make_team):
    repo = make_team(prod.coordinator, state="prod").repo("a", call("a"))
    state = json.loads(tfstate({"module.a": "one"}))
    state["resources"][0]["instances"] += json.loads(tfstate({"module.a": "two"}))["resources"][0][
        "instances"
    ]

    assert "twice" in repo.run("state", "push", "-merge", "-", input=json.dumps(state), code=1)
    assert prod.get("runs") == []


@pytest.mark.parametrize("words", DAMAGE)
def test_import_is_refused(prod, words):
    data = tfstate({"module.a": "built"}, outputs={"o": "text"})
    with pytest.raises(Invalid, match=words):
        prod.coordinator.api.import_state("other", data.replace(*DAMAGE[words]))
    assert not (prod.file.parents[1] / "other").exists()
    prod.coordinator.api.import_state("other", data)


@pytest.mark.parametrize(
    "change", [BAD_STATUS, (b'{"version"', b'\xef\xbb\xbf{"version"')], ids=["status", "mark"]
)
def test_file_that_is_there_already_is_not_adopted(prod, change):
    file, data = prod.file.parents[1] / "other" / prod.file.name, tfstate({"module.a": "built"})
    file.parent.mkdir()
    file.write_bytes(data.replace(*change))

    with pytest.raises(Invalid, match="would not load"):
        prod.coordinator.api.create_state(NewState("other"))
    assert list(file.parent.iterdir()) == [file]
    file.write_bytes(data)
    prod.coordinator.api.create_state(NewState("other"))


@pytest.mark.parametrize(("words", "way_out"), [*zip(DAMAGE, ["correct", "rebuild", "rebuild"], strict=True)])
def test_outside_write_is_not_taken_in(prod, home, words, way_out):
    a = prod.project("a")
    a.apply({"module.a": "built"}, outputs={"o": "text"})
    sound, version = prod.file.read_bytes(), prod.version()
    prod.file.write_bytes(sound.replace(*DAMAGE[words]))

    with pytest.raises(BrokenState, match=f"(?s){words}.*state rebuild prod"):
        a.read()
    assert prod.get("doctor")["findings"] and prod.version() == version
    if way_out == "rebuild":
        prod.post("rebuild")
    else:
        prod.file.write_bytes(sound)

    assert (a.read(), prod.conflicts(), listed(prod, home)) == ({"module.a": "built"}, [], [THIS])


def test_restore_brings_back_no_fault_that_an_earlier_release_stored(prod, monkeypatch):
    a = prod.project("a")
    a.apply({"module.a": "sound"})
    sound, applying = prod.version(), a.open(["module.a"])
    with monkeypatch.context() as unchecked:
        unchecked.setattr("polystate_core.state.loading.files.in_state", lambda *_: [])
        applying.upload(applying.next_state({"module.a": "built"}).replace(*BAD_STATUS))
    applying.finish()
    faulty = prod.version()
    a.apply({"module.a": "corrected"})

    with pytest.raises(Invalid, match=r"(?s)`status`.*another version"):
        prod.post("restore", project="a", version=faulty)
    assert prod.contents() == {"module.a": "corrected"}
    prod.post("restore", project="a", version=sound)
    assert prod.contents() == {"module.a": "sound"}
