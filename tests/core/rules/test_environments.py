import pytest

from polystate_core.errors import Invalid
from polystate_core.rules import environments
from polystate_core.rules.environments import Choice, Environment, Undecided

KNOWN = {
    "dev": Environment("dev", backend_config=["bucket=test", "key=dev"]),
    "staging": Environment("staging", backend_config=["bucket=test", "key=staging"], workspace="blue"),
    "prod": Environment("prod", backend_config=["env/prod.tfbackend"], workspace="blue"),
}


@pytest.mark.parametrize(
    ("fits", "default_state", "chosen"),
    [
        ([], "other", None),
        ([], "prod", "prod"),
        (["dev"], "prod", "dev"),
        (["staging prod", "dev staging"], "", "staging"),
        ([], "", Undecided),
        (["staging prod"], "prod", Undecided),
        (["dev", "prod"], "prod", Invalid),
        ([""], "prod", Invalid),
    ],
)
def test_choices_must_leave_exactly_one_environment(fits, default_state, chosen):
    choices = [Choice("a choice", each.split()) for each in fits]
    try:
        found = environments.choose(KNOWN, choices, default_state)
    except Invalid as problem:
        found = type(problem)
    assert found == chosen


@pytest.mark.parametrize(
    ("given", "fits", "strange"),
    [
        ([], None, []),
        (["./env/prod.tfbackend"], ["prod"], []),
        (["bucket=test", "key = dev"], ["dev"], []),
        (["bucket=test"], ["dev", "staging"], []),
        (["key=dev", "password=hunter2"], ["dev"], ["password"]),
    ],
)
def test_backend_config_narrows_to_the_environments_that_list_it(given, fits, strange):
    assert environments.by_backend_config(KNOWN, given) == (fits, strange)


@pytest.mark.parametrize(
    "given",
    [
        ["other.tfbackend"],
        ["env/prod.tfbackend", "key=review"],
        ["env/prod.tfbackend", "more.hcl"],
        ["bucket=test", "key=hunter2"],
        ["key=dev", "env/prod.tfbackend"],
    ],
)
def test_backend_config_of_no_environment_is_refused_without_its_values(given):
    with pytest.raises(Invalid, match="No environment") as refusal:
        environments.by_backend_config(KNOWN, given)
    assert "hunter2" not in str(refusal.value)


def test_default_workspace_chooses_only_where_an_environment_names_it():
    named = KNOWN | {"old": Environment("old", workspace="default")}

    assert environments.by_workspace(KNOWN, "default", "", "") is None
    assert "old" in environments.by_workspace(named, "default", "", "").fits
    assert environments.by_workspace(KNOWN, "blue", "", "").fits == ["staging", "prod"]
