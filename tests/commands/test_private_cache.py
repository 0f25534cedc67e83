"""Only its user can read the cache, and a table in memory leaves nothing in it."""

import os
import stat
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest

import nli_dist
from nli_dist.data.synthetic import generate
from nli_dist.io import private_folders
from nli_dist.io.cache import Cache
from tests.support.tiny import write_rows


def mode(path):
    return stat.S_IMODE(path.stat().st_mode)


def modes(folder):
    return {(path.is_dir(), mode(path)) for path in [folder, *folder.rglob("*")]}


PRIVATE = {(True, 0o700), (False, 0o600)}


@pytest.fixture
def cache(tmp_path, monkeypatch):
    """The default cache's folder, under a umask that hides nothing."""
    monkeypatch.delenv("NLI_DIST_CACHE")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "home"))
    before = os.umask(0)
    yield tmp_path / "home/nli-dist"
    os.umask(before)


@pytest.fixture
def data(tmp_path):
    return write_rows(tmp_path / "set.jsonl", generate(40, 0) + generate(1, 0))


def open_to_all(folder):
    for path in [folder, *folder.rglob("*")]:
        path.chmod(0o755 if path.is_dir() else 0o644)


def test_the_cache_is_private_and_one_that_was_not_becomes_so(cache, data, tmp_path):
    nli_dist.curate(data, out=tmp_path / "out")
    assert modes(cache) == PRIVATE and mode(tmp_path / "out/clean.jsonl") == 0o666
    open_to_all(cache)
    nli_dist.audit(write_rows(tmp_path / "other.jsonl", generate(30, 1)))
    assert modes(cache) == PRIVATE


def test_an_entry_is_closed_while_it_is_built_and_copies_of_it_have_the_usual_mode(cache, tmp_path):
    def build(folder):
        assert modes(cache) == {(True, 0o700)}
        (folder / "model/weights").write(b"w")
        return {}

    folder, _ = Cache.at().entry("models", ["key"], build)
    (folder / "model").copy_to(type(folder).of(tmp_path / "run"))
    assert modes(cache) == PRIVATE and modes(tmp_path / "run") == {(True, 0o777), (False, 0o666)}


def test_in_a_named_folder_only_the_caches_own_files_change(cache, data, tmp_path, monkeypatch):
    team = tmp_path / "team"
    monkeypatch.setenv("NLI_DIST_CACHE", str(team))
    nli_dist.audit(data)
    (team / "models/mine").mkdir(parents=True)
    (team / "models/mine/weights").touch()
    (next((team / "rows").iterdir()) / ".link").symlink_to(data)
    open_to_all(team)
    nli_dist.audit(data)
    next(team.rglob(".link")).unlink()
    assert modes(team / "rows") == PRIVATE and modes(team / "models") == {(True, 0o755), (False, 0o644)}
    assert (mode(team), mode(Path(data))) == (0o755, 0o644)


def test_a_second_user_of_a_named_folder_gets_a_cache_of_their_own(cache, data, tmp_path, monkeypatch):
    team = tmp_path / "team"
    (team / "rows").mkdir(parents=True)
    monkeypatch.setenv("NLI_DIST_CACHE", str(team))
    monkeypatch.setattr(private_folders, "is_mine", lambda path: path not in (team, team / "rows"))
    nli_dist.audit(data)
    own = team / f"user-{os.geteuid()}"
    assert modes(own) == PRIVATE and modes(team / "rows") == {(True, 0o777)}
    assert Cache.at(str(own)) == Cache.at()


def test_a_table_in_memory_leaves_nothing_even_after_an_error(cache, trained, tmp_path, monkeypatch):
    frame, model = pd.DataFrame(generate(40, 0) + generate(1, 0)), trained()
    monkeypatch.setenv("NLI_DIST_CACHE", str(named := tmp_path / "named"))

    def fail(progress):
        if progress.activity == "auditing what is kept":
            assert modes(named) >= PRIVATE and {mode(path) for path in named.iterdir()} == {0o700}
            raise KeyboardInterrupt

    nli_dist.audit(frame, against=frame[:9], hard=True, out=tmp_path / "audit")
    assert nli_dist.curate(frame, run=model, out=tmp_path / "curate")["dropped"]["repeat"]["n"] >= 1
    nli_dist.evaluate(model, frame, expert_data=frame)
    nli_dist.compare([model, model], {"a": frame, "b": generate(9, 1)})
    assert len(list(nli_dist.predict(model, frame))) == 41
    with pytest.raises(KeyboardInterrupt):
        nli_dist.curate(frame, on_progress=fail)
    assert list(named.iterdir()) == []


def test_a_file_beside_a_table_is_still_cached(cache, data):
    nli_dist.audit(generate(40, 1), against=data)
    assert {entry.manifest.get("source") for entry in Cache.at().entries()} == {"set"}


def test_what_a_killed_command_left_is_removed_and_what_a_running_one_uses_is_not(cache):
    script = (
        "import os; from nli_dist.io.cache import Cache\n"
        "with Cache.at().temporary() as cache: (cache.root / 'rows/text').write(b'x'); os._exit(0)"
    )
    with Cache.at().temporary() as running:
        subprocess.run([sys.executable, "-c", script], check=True)
        assert len(list(cache.iterdir())) == 2
        Cache.at()
        assert list(cache.iterdir()) == [Path(running.root.path)]


@pytest.mark.slow
def test_a_private_cluster_reads_a_tables_temporary_cache_and_keeps_its_own_files_private(cache):
    rows, homes = generate(40, 0), set()

    def look(progress):
        if progress.activity == "marking the rows":
            session = Path(sys.modules["ray"]._private.worker.global_worker.node.get_session_dir_path())
            homes.update(mode(parent) for parent in session.parents if parent.name.startswith("nli-ray-"))

    assert nli_dist.curate(rows, cluster=True, on_progress=look)["flagged"] == nli_dist.curate(rows)["flagged"]
    assert homes == {0o700} and list(cache.iterdir()) == []
