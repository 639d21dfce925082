import pytest

from polystate import manifest
from polystate.manifest import Manifest
from polystate_core.errors import Invalid
from tests.support.repos import call

CLEAN = 'state = "prod"\nproject = "proxy"\nuses = ["module.base"]\n[shares]\n"module.proxy" = ["nexus"]\n'


@pytest.mark.parametrize(
    "text",
    [
        CLEAN.replace("\n", "\r\n"),
        "\ufeff" + CLEAN,
        CLEAN.replace("\n", "  \n\n"),
        CLEAN.replace('"prod"', '" prod "').replace('"module.base"', '"module.base ", "module.base"'),
        CLEAN.replace('"module.proxy"', "module.proxy"),
    ],
)
def test_manifest_as_people_save_it_reads_as_a_clean_one(tmp_path, text):
    (tmp_path / "polystate.toml").write_bytes(text.encode())
    assert manifest.load(tmp_path) == Manifest(
        "prod", "proxy", ["module.base"], None, {"module.proxy": ["nexus"]}
    )


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (CLEAN.replace("uses", "use"), "Did you mean uses"),
        (CLEAN.replace('project = "proxy"', ""), "project"),
        (CLEAN.replace("module.base", "module.base[eu]"), "is not an address"),
        (CLEAN.replace("module.base", "aws_vpc.main"), "only a whole module call"),
        (CLEAN.replace('["module.base"]', '"module.base"'), "uses"),
        (CLEAN.replace('"prod"', "prod"), "line 1"),
        (CLEAN.replace('"proxy"', '"my proxy"'), "cannot be a project's name"),
        (CLEAN + 'owns = ["module.proxy"]', "Move it above"),
    ],
)
def test_bad_manifest_is_refused_with_its_cause(tmp_path, text, words):
    (tmp_path / "polystate.toml").write_text(text)
    with pytest.raises(Invalid, match=words) as refusal:
        manifest.load(tmp_path)
    assert "polystate.toml" in refusal.value.message


@pytest.mark.parametrize(
    ("setting", "project"),
    [("eu.toml", "eu"), (" eu.toml ", "eu"), ("{folder}/eu.toml", "eu"), ("", "proxy")],
)
def test_setting_chooses_the_manifest(tmp_path, monkeypatch, setting, project):
    (tmp_path / "polystate.toml").write_text(CLEAN)
    (tmp_path / "eu.toml").write_text('state = "prod"\nproject = "eu"\n')
    monkeypatch.setenv("POLYSTATE_MANIFEST", setting.format(folder=tmp_path))

    assert manifest.load(tmp_path).project == project


def test_chosen_manifest_that_is_missing_is_named_and_the_usual_one_is_not_used(tmp_path, monkeypatch):
    (tmp_path / "polystate.toml").write_text(CLEAN)
    monkeypatch.setenv("POLYSTATE_MANIFEST", "eu.toml")

    with pytest.raises(Invalid, match=r"There is no eu\.toml"):
        manifest.load(tmp_path)


def test_two_projects_apply_from_one_folder(team):
    repo = team.repo("regions", call("eu") + call("us"))
    settings = {}
    for name in ("eu", "us"):
        repo.write(f'state = "{team.state}"\nproject = "{name}"\nowns = ["module.{name}"]\n', f"{name}.toml")
        token = team.coordinator.token("apply", team.state, name)
        settings[name] = {"POLYSTATE_MANIFEST": f"{name}.toml", "POLYSTATE_TOKEN": token}

    for env in settings.values():
        assert "1 added" in repo.apply(env=env)

    assert team.owners() == {"module.eu": "eu", "module.us": "us"}
    repo.plan(env=settings["eu"])


ENVIRONMENTS = 'project = "a"\n[env.staging]\nstate = "s"\n[env.prod]\nstate = "p"\nworkspace = "live"\n'


@pytest.mark.parametrize(
    ("top", "env", "settings", "found"),
    [
        ("", "prod", {}, "p"),
        ("", None, {"POLYSTATE_ENV": " staging "}, "s"),
        ("", None, {"POLYSTATE_STATE": "p"}, "p"),
        ("", None, {"TF_WORKSPACE": "live"}, "p"),
        ("", "prod", {"POLYSTATE_ENV": "prod", "POLYSTATE_STATE": "p", "TF_WORKSPACE": "live"}, "p"),
        ('state = "top"\n', None, {}, "top"),
        ('state = "top"\n', None, {"POLYSTATE_STATE": "other"}, "other"),
    ],
)
def test_environment_is_chosen_in_any_of_the_ways(tmp_path, monkeypatch, top, env, settings, found):
    (tmp_path / "polystate.toml").write_text(top + ENVIRONMENTS)
    for name, value in settings.items():
        monkeypatch.setenv(name, value)

    loaded = manifest.load(tmp_path, env)

    assert (loaded.state, loaded.workspace) == (found, "live" if found == "p" else "default")


@pytest.mark.parametrize(
    ("more", "env", "settings", "words"),
    [
        ("", None, {}, "No environment is chosen. It could be staging or prod"),
        ("", "prd", {}, "Did you mean prod"),
        (
            "",
            "prod",
            {"POLYSTATE_ENV": "staging"},
            "-env=prod chooses prod; POLYSTATE_ENV=staging chooses staging",
        ),
        ("", "staging", {"TF_WORKSPACE": "live"}, "TF_WORKSPACE=live chooses prod"),
        ("", "staging", {"POLYSTATE_STATE": "p"}, "POLYSTATE_STATE=p chooses prod"),
        ("", None, {"POLYSTATE_STATE": "other"}, "POLYSTATE_STATE=other chooses none"),
        ("", None, {"TF_WORKSPACE": "other"}, r"\[env.other\]"),
        ('uses = ["module.base"]', "prod", {}, r"`uses` stands below \[env.prod\]"),
        ('var_file = ["a"]', "prod", {}, "Did you mean var_files"),
        ('var_files = "a"', "prod", {}, "var_files"),
        ('[env.copy]\nstate = "p"', "prod", {}, "both have state p"),
        ("[env.empty]", "prod", {}, "state"),
    ],
)
def test_environment_in_doubt_is_named(tmp_path, monkeypatch, more, env, settings, words):
    (tmp_path / "polystate.toml").write_text(ENVIRONMENTS + more)
    for name, value in settings.items():
        monkeypatch.setenv(name, value)

    with pytest.raises(Invalid, match=words):
        manifest.load(tmp_path, env)
