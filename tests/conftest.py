"""Fixtures for every suite. A server starts when first asked for, once in each pytest process.

The helpers are imported inside the fixtures, so that a test which needs no server loads none of their code.
"""

import os
from contextlib import ExitStack

import pytest
from hypothesis import HealthCheck, settings

from tests.support import tools, waiting

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, suppress_health_check=[HealthCheck.too_slow]
)
settings.load_profile("seeded")


def pytest_configure():
    os.environ.update(tools.NO_CREDENTIALS)  # before any test file, since Google's SDK reads one on import


def pytest_addoption(parser):
    parser.addoption("--thorough", action="store_true", help="every case on every stack, and more examples")


def pytest_collection_modifyitems(config, items):
    if not config.getoption("thorough"):
        config.hook.pytest_deselected(items=[each for each in items if each.get_closest_marker("thorough")])
        items[:] = [each for each in items if not each.get_closest_marker("thorough")]
    items.sort(key=lambda each: not each.get_closest_marker("slow"))


@pytest.fixture(scope="session")
def effort(pytestconfig):
    """What to multiply a number of examples by."""
    return 5 if pytestconfig.getoption("thorough") else 1


@pytest.fixture(scope="session", autouse=True)
def _no_real_settings():
    """No test may find the developer's coordinator, database or cloud account."""
    prefixes = ("POLYSTATE_", "DATABASE_URL", "REDIS_URL", "AWS_", "AZURE_", "GOOGLE_", "STORAGE_EMULATOR_")
    with pytest.MonkeyPatch.context() as patch:
        for name in list(os.environ):
            if name.startswith(prefixes) and not name.startswith("POLYSTATE_TEST_"):
                patch.delenv(name)
        patch.setenv("XDG_CONFIG_HOME", os.devnull)
        patch.setenv("GOGC", "800")  # Terraform then spends a fifth less time, within the limit below
        patch.setenv("GOMEMLIMIT", "1GiB")
        for name, value in tools.NO_CREDENTIALS.items():
            patch.setenv(name, value)
        yield


@pytest.fixture(scope="session")
def eventually():
    return waiting.eventually


@pytest.fixture(scope="session")
def postgres():
    from tests.support.servers import Postgres

    with Postgres() as server:
        yield server


@pytest.fixture(scope="session")
def redis_server():
    from tests.support.servers import Redis

    with Redis() as server:
        yield server


@pytest.fixture(scope="session")
def minio():
    from tests.support.servers import Minio

    with Minio() as server:
        yield server


@pytest.fixture(scope="session")
def moto():
    from tests.support.servers import Moto

    with Moto() as server:
        yield server


@pytest.fixture(scope="session")
def azurite():
    from tests.support.clouds import Azurite

    with Azurite() as server:
        yield server


@pytest.fixture(scope="session")
def fake_gcs():
    from tests.support.clouds import FakeGcs

    with FakeGcs() as server:
        yield server


@pytest.fixture
def proxy_to():
    """Puts a proxy of the test's own before a server, as in proxy_to(postgres)."""
    from tests.support.proxy import Proxy

    with ExitStack() as started:
        yield lambda server: started.enter_context(Proxy(server.port))


@pytest.fixture
def make_coordinator(tmp_path_factory, monkeypatch):
    """Makes in-process coordinators with settings, as in make_coordinator(POLYSTATE_LEASE_SECONDS=1)."""
    from tests.support.coordinators import InProcess

    def make(**env):
        for name, value in env.items():
            if not name.startswith("POLYSTATE_"):
                monkeypatch.setenv(name, value)
        return made.enter_context(InProcess(tmp_path_factory.mktemp("coordinator"), **env))

    with ExitStack() as made:
        yield make


@pytest.fixture
def coordinator(make_coordinator):
    return make_coordinator()


@pytest.fixture
def start_coordinator():
    """Starts `polystate serve` processes of the test's own, as in start_coordinator(**production_env)."""
    from tests.support.coordinators import Served

    with ExitStack() as started:
        yield lambda **env: started.enter_context(Served(**env))


@pytest.fixture
def start_worker():
    from tests.support.coordinators import Worker

    with ExitStack() as started:
        yield lambda **env: started.enter_context(Worker(**env))


@pytest.fixture(scope="session")
def served():
    """Shared between tests: work in a state from `served.new_state()`."""
    from tests.support.coordinators import Served

    with Served() as process:
        yield process


@pytest.fixture
def production_env(postgres, redis_server, minio):
    """Settings for an empty database, queue and bucket of the test's own."""
    from tests.support.coordinators import production_settings

    return production_settings(postgres, redis_server, minio)


@pytest.fixture(scope="session")
def production(postgres, redis_server, minio):
    """Shared between tests: work in a state from `production.new_state()`."""
    from tests.support.coordinators import Production, production_settings

    with Production(production_settings(postgres, redis_server, minio)) as deployment:
        yield deployment


@pytest.fixture(scope="session")
def home(tmp_path_factory):
    return tmp_path_factory.mktemp("home")


@pytest.fixture
def make_team(tmp_path_factory, home):
    from tests.support.repos import Team

    def make(coordinator, **options):
        team = Team(coordinator, tmp_path_factory.mktemp("team"), home, **options)
        made.callback(team.close)
        return team

    with ExitStack() as made:
        yield make


@pytest.fixture
def team(make_team, served):
    return make_team(served)


@pytest.fixture
def make_prod(make_coordinator):
    from tests.support.prod import Prod

    return lambda data=None, **env: Prod(make_coordinator(**env), data=data)


@pytest.fixture
def prod(make_prod):
    return make_prod()
