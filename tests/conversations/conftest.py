import pytest

from tests.conversations.users import SETTINGS, User


@pytest.fixture(scope="module")
def replicas(shared_serve):
    return shared_serve.several(2, **SETTINGS)


@pytest.fixture
def ann(replicas):
    """An owner who is new to the module's servers."""
    with User(replicas[0]) as user:
        yield user


@pytest.fixture
def bob(replicas):
    with User(replicas[1]) as user:
        yield user
