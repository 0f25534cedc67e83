import pytest

from nli_dist.wording import naming_flags
from tests.support.reading import reader_in


@pytest.fixture
def reader(tmp_path):
    """Yield a function that makes a reader. Its messages are worded for the command line."""
    with naming_flags():
        yield reader_in(tmp_path)
