"""The checks on what would load, held against the real binaries in both directions."""

import json
import re
import subprocess
from pathlib import Path

import pytest

from polystate_core.doctor import examination as doctor
from polystate_core.errors import Invalid
from polystate_core.state import statefile
from polystate_core.state.loading import files
from tests.support import damage, tools
from tests.support.simulated import PROVIDER

NEWEST = ("terraform", "tofu")
OLDER = ("terraform-1.11", "terraform-1.7", "terraform-1.5", "tofu-1.9")
FOLDERS = (Path(__file__).parents[2] / "client" / "cli" / "samples", tools.CORPUS / "states")
RESOURCE = "module.m.t.n"
INSTANCE = f"{RESOURCE}[0]"


@pytest.fixture
def loads(tmp_path, home):
    def loads(data, binary):
        (tmp_path / "terraform.tfstate").write_bytes(data)
        command, env = [tools.tool(binary), "state", "list"], tools.offline_env(home)
        return not subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, timeout=60).returncode

    return loads


def refusal(data):
    """Empty if polystate takes the file."""
    try:
        return "\n".join(map(str, files.in_state(statefile.parse(data))))
    except Invalid as unreadable:
        return unreadable.message


def changed(path, value):
    """A sound state with one thing replaced, or deleted for `...`."""
    holder = state = damage.sound()
    path = path.replace("instance.", "entry.instances.0.").replace("entry.", "resources.0.")
    *steps, last = (int(each) if each.isdigit() else each for each in path.split("."))
    for step in steps:
        holder = holder[step]
    if value is ...:
        del holder[last]
    else:
        holder[last] = value
    return json.dumps(state).encode()


def typed(kind, value):
    return {"type": kind, "value": value}


[ENTRY] = damage.sound()["resources"]
CURRENT, DEPOSED = ENTRY["instances"]
FAULTY = [
    ("outputs.o.type", ..., "`type` of output.o"),
    ("outputs.o.type", "secret", "`type` of output.o"),
    ("outputs.o.type", "number", "`value` of output.o"),
    ("outputs.o.sensitive", "secret", "`sensitive` of output.o"),
    ("outputs.o", typed(["tuple", ["string"]], []), "`value` of output.o"),
    ("outputs.o", typed(["object", {}], {"secret": 1}), "`value` of output.o"),
    (
        "outputs.o",
        typed(["set", "dynamic"], [typed("bool", True), typed("number", 1)]),
        "`value` of output.o",
    ),
    ("entry.mode", "secret", f"`mode` of {RESOURCE}"),
    ("entry.mode", ..., f"`mode` of {RESOURCE}"),
    ("entry.module", "module.m\u00a0", "`module` of resources[0]"),
    ("entry.provider", 'provider["a/b/c/secret"]', f"`provider` of {RESOURCE}"),
    ("entry.instances", {"secret": 1}, f"`instances` of {RESOURCE}"),
    ("entry.instances", [CURRENT, CURRENT], f"{INSTANCE} is in the state twice"),
    ("entry.instances", [DEPOSED, DEPOSED], f"{INSTANCE} is in the state twice"),
    ("resources", [ENTRY, ENTRY], f"{INSTANCE} is in the state twice"),
    ("instance.status", "secret", f"`status` of {INSTANCE}"),
    ("instance.status", 5, f"`status` of {INSTANCE}"),
    ("instance.Status", "secret", f"`status` of {INSTANCE}"),
    ("instance.schema_version", -1, f"`schema_version` of {INSTANCE}"),
    ("instance.identity_schema_version", "secret", f"`identity_schema_version` of {INSTANCE}"),
    ("instance.private", "secret!", f"`private` of {INSTANCE}"),
    ("instance.dependencies", ["module.m"], f"`dependencies` of {INSTANCE}"),
    ("instance.dependencies", [INSTANCE], f"`dependencies` of {INSTANCE}"),
    ("instance.deposed", "secret", f"`deposed` of {INSTANCE}"),
    ("instance.index_key", ["secret"], f"`index_key` of {RESOURCE}"),
    ("instance.sensitive_attributes", ["secret"], f"`sensitive_attributes` of {INSTANCE}"),
    ("check_results.0.config_addr", INSTANCE, "`check_results`"),
    ("terraform_version", "secret", "`terraform_version`"),
]


@pytest.mark.parametrize(("path", "value", "words"), FAULTY, ids=[each[0] for each in FAULTY])
def test_fault_is_named_with_no_value_and_the_doctor_finds_it(loads, path, value, words):
    data = changed(path, value)
    assert not all(loads(data, binary) for binary in NEWEST)

    assert words in refusal(data)
    found = [
        each for each in doctor.examine(data).findings if "load" in each.breaks or "provider" in each.kind
    ]
    assert found and all(each.address.removesuffix("[0]") in words for each in found)
    assert "secret" not in refusal(data) + str(found)


@pytest.mark.parametrize(
    ("path", "value"),
    [
        ("instance.a_future_field", {"any": 1}),
        ("entry.provider", "provider.aws.east"),
        ("resources", [ENTRY | {"instances": [each]} for each in (CURRENT, DEPOSED)]),
    ],
)
def test_odd_state_that_loads_is_taken(loads, path, value):
    data = changed(path, value)
    assert not refusal(data)
    assert all(loads(data, binary) for binary in NEWEST)


@pytest.mark.parametrize(
    ("path", "value", "writer"),
    [
        ("entry.provider", 'provider["registry.terraform.io/-/aws"]', "terraform"),
        ("entry.provider", 'provider["registry.opentofu.org/-/aws"]', "tofu"),
        ("entry.provider", 'provider["example.com/a_b/aws"]', "terraform"),
        ("instance.dependencies", ["ephemeral.t.n"], "terraform"),
        ("resources", [ENTRY | {"provider": "", "instances": [{"provider": f'{PROVIDER}.a["k"]'}]}], "tofu"),
    ],
)
def test_what_one_binary_writes_is_taken_whatever_others_make_of_it(loads, path, value, writer):
    data = changed(path, value)
    assert loads(data, writer) and not refusal(data)


@pytest.mark.parametrize(
    "data",
    [
        changed("instance.attributes.id", "cafe").replace(b"cafe", b"caf\xe9"),  # Terraform loses the byte
        changed("entry.Module", "module.theirs"),  # it would be in another project's part
        changed("entry.name", "no name"),  # it could have no owner
        changed("instance.dependencies", ["t./* a comment */n"]),
        # Earlier releases of polystate, which may be serving the same file, cannot read these.
        changed("entry.module", None),
        changed("entry.instances.0", None),
        changed("instance.index_key", 1.5),
    ],
    ids=range(7),
)
def test_some_things_that_load_and_that_no_binary_writes_are_refused(loads, data):
    assert loads(data, "terraform") and refusal(data)


def disagreement(data, loads):
    refused = refusal(data)
    verdicts = {binary: loads(data, binary) for binary in NEWEST}
    if all(verdicts.values()):
        # The two tests above have the exceptions.
        return "" if re.search(r"`null`|`float`|no valid type or name|\$\.serial", refused) else refused
    if any(verdicts.values()) and re.search(rb'provider\[\\"[^"]*(a_b|(?<=[/"])-/)', data):
        return ""
    return "" if refused else f"taken, though {verdicts}"


def test_generated_states_are_taken_if_and_only_if_they_load(loads, effort):
    states = {seed: damage.generated(seed) for seed in range(24 * effort**2)}
    assert {seed: found for seed, data in states.items() if (found := disagreement(data, loads))} == {}
    assert 0.25 < sum(bool(refusal(data)) for data in states.values()) / len(states) < 0.75


@pytest.mark.thorough
@pytest.mark.parametrize("binary", OLDER)
def test_what_is_taken_loads_in_older_releases_too(loads, binary):
    states = [data for data in map(damage.generated, range(400)) if not refusal(data)]
    older_forms = (data for data in states if not re.search(rb"ephemeral|a_b|-/", data))
    assert [data for data in older_forms if not loads(data, binary)] == []


def test_real_states_in_format_4_are_refused_only_if_they_do_not_load(loads):
    found = (path for folder in FOLDERS for path in sorted(folder.glob("*.tfstate")))
    states = {path.name: data for path in found if re.search(rb'"version": ?4', data := path.read_bytes())}
    refused = {name: data for name, data in states.items() if refusal(data)}
    assert len(refused) < len(states)
    for name, data in refused.items():
        loaded = [binary for binary in NEWEST if loads(data, binary)]
        # Terraform 1.10 and later refuse a dependency on a variable, which OpenTofu lets pass.
        assert not loaded or (loaded == ["tofu"] and not refusal(doctor.repair(data).data)), name


def test_stored_entry_is_checked_again_when_its_address_is_repeated():
    stored, twice = (statefile.parse(changed("resources", [ENTRY] * times)) for times in (1, 2))
    assert files.in_state(twice, stored) == files.in_state(twice) != []


def test_only_a_new_fault_counts_against_a_change():
    sound, damaged = (statefile.parse(changed("instance.status", status)) for status in ("", "odd"))
    worse = statefile.parse(damaged.render().replace(b'"c2VjcmV0"', b'"!"'))

    assert [each.field for each in files.added(sound, damaged)] == ["status"]
    assert [each.field for each in files.added(damaged, worse)] == ["private"]
    assert files.added(damaged, damaged) == files.added(damaged, sound) == []
