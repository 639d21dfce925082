import pytest

from polystate import manifest
from polystate.manifest import Manifest
from polystate_core.errors import Invalid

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
