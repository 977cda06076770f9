import pytest

from tests.support.model import Model


@pytest.fixture(scope="module")
def model():
    with Model() as model:
        yield model
