"""Each scenario runs twice: on a coordinator with no settings, and on two with PostgreSQL, S3 and Redis."""

import pytest


@pytest.fixture(params=["served", "production"])
def team(request, make_team):
    return make_team(request.getfixturevalue(request.param))


@pytest.fixture(
    params=[
        ("served", "terraform"),
        ("production", "terraform"),
        ("served", "tofu"),
        ("served", "terraform-1.5"),
    ],
    ids="-".join,
)
def any_team(request, make_team):
    """For the basic scenarios: on every supported kind of binary too."""
    deployment, binary = request.param
    return make_team(request.getfixturevalue(deployment), binary=binary)


@pytest.fixture(params=["served", "production"])
def own_team(request, make_team, start_coordinator):
    """Makes a team on a coordinator that the test may stop, as in own_team(POLYSTATE_LEASE_SECONDS=2)."""
    env = request.getfixturevalue("production_env") if request.param == "production" else {}
    return lambda **settings: make_team(start_coordinator(**env, **settings))
