"""A damaged cache entry is made again, and never read as if it were whole."""

from pathlib import Path

import pyarrow as pa
import pytest

from nli_dist import InputError
from nli_dist.io.cache import Cache, Shards, write_shard

TABLE = pa.table({"number": range(500)})


@pytest.fixture
def entry(tmp_path):
    def build(folder):
        write_shard(folder, 0, TABLE)
        return {}

    return lambda: Shards(Cache.at(str(tmp_path)).entry("rows", ["key"], build)[0], (500,))


@pytest.mark.parametrize(
    ("name", "content"),
    [("000000.parquet", b"PAR1"), ("000000.parquet", None), ("manifest.json", b'{"for'), ("manifest.json", b"[]")],
)
def test_a_file_that_is_cut_short_or_lost_is_made_again(entry, caplog, name, content):
    file = Path(entry().folder.path) / name
    file.unlink() if content is None else file.write_bytes(content)
    assert entry().read(0) == TABLE and "is damaged, so it is being rebuilt" in caplog.text


def test_a_changed_byte_is_named_and_the_next_command_mends_it(entry):
    file = Path(entry().folder.path) / "000000.parquet"
    content = bytearray(file.read_bytes())
    content[200] ^= 1
    file.write_bytes(content)
    with pytest.raises(InputError, match=r"000000\.parquet is damaged.*Run the command again to rebuild it"):
        entry().read(0)
    assert entry().read(0) == TABLE
