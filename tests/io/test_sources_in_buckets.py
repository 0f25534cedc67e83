"""Prefixes and globs in a bucket follow the rules of folders and globs on disk."""

import pytest

from nli_dist.errors import InputError
from nli_dist.io.readers.sources import resolve
from tests.support.reading import labelled


@pytest.mark.slow
def test_no_file_under_a_prefix_is_left_out_unnoticed(store, caplog):
    def names(spec, **arguments):
        return [file.name for file in resolve(f"{store}/{spec}", **arguments).files]

    for name in ("a.csv", "license-terms.csv", "more/b.csv"):
        (store / "set" / name).write(labelled("e").encode())
    assert names("set/*.csv") == names("set/*") == ["a.csv", "license-terms.csv"]
    assert caplog.messages == [f"{store}/set/*: not read as part of the set: more/."]
    assert names("set/**/*") == ["a.csv", "license-terms.csv", "b.csv"]
    with pytest.raises(InputError, match="subfolder more"):
        names("set")
    (store / "set/c.csv.bz2").write(b"BZh")
    with pytest.raises(InputError, match=r"c\.csv\.bz2"):
        names("set/*")
    assert names("set", run_format=2) == names("set/*", run_format=2) == ["a.csv"]
