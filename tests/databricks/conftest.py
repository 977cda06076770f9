import pytest

from tests.support.workspace import Workspace


@pytest.fixture
def workspace():
    with Workspace() as workspace:
        yield workspace
