import pytest

from tests.support import releases


@pytest.fixture(scope="session")
def released():
    """The released `polystate` program, which is both its client and its coordinator."""
    return str(releases.installed() / "polystate")
