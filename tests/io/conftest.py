import pytest

from tests.support.reading import reader_in


@pytest.fixture
def reader(tmp_path):
    return reader_in(tmp_path)
