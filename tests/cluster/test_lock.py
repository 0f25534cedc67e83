import pytest

from nli_dist import InputError, RunError
from nli_dist.io import lock
from nli_dist.io.lock import LOCK, locked
from nli_dist.io.storage import Location
from tests.support.commands import wait_for


def assert_held_once(folder):
    with locked(folder), pytest.raises(InputError, match="is in use by"), locked(folder):
        pass
    with locked(folder) as check:
        assert check() is None


def test_a_local_folder_is_held_by_one_command(tmp_path):
    assert_held_once(Location.of(tmp_path / "new"))


@pytest.mark.slow
def test_an_s3_folder_is_held_by_one_command(s3):
    assert_held_once(s3)


@pytest.mark.slow
def test_a_dead_commands_lease_runs_out_and_a_holder_notices_a_takeover(s3, monkeypatch):
    monkeypatch.setattr(lock, "LEASE_SECONDS", 1.0)
    other = {"holder": "other", "where": "elsewhere"}
    (s3 / LOCK).write_json(other)
    with locked(s3) as check:
        assert (s3 / LOCK).read_json() != other
        with pytest.raises(RunError, match="took over"):
            wait_for(lambda: (s3 / LOCK).write_json(other) or check(), seconds=30)
    assert (s3 / LOCK).read_json() == other
