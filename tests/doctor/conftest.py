from functools import partial

import pytest

from tests.doctor.reports import examine


@pytest.fixture
def doctor(tmp_path):
    return partial(examine, tmp_path)
