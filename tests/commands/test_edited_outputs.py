"""A command never writes over a file that was edited, and never refuses a file of its own."""

import errno
import json
import os
import stat
from contextlib import suppress
from itertools import count
from pathlib import Path

import pytest

import nli_dist
from nli_dist import InputError
from nli_dist.arguments.checksums import RECORD
from nli_dist.data import rows as cached_rows
from nli_dist.data.synthetic import generate
from tests.support.tiny import read_lines, write_rows

pytestmark = pytest.mark.slow

FILES = {
    "audit": ["hard.jsonl", "audit.json", "report.html"],
    "curate": ["rows.jsonl", "clean.jsonl", "curation.json", "report.html"],
    "evaluate": ["predictions.jsonl", "evaluation.json", "report.html"],
    "compare": ["changes.jsonl", "comparison.json", "report.html"],
}


@pytest.fixture
def report(request, tmp_path):
    """Runs a command on a set that the seed chooses, with `out` as its folder."""

    def run(command, seed=0, **options):
        data, options = write_rows(tmp_path / "set.jsonl", generate(40, seed)), {"out": tmp_path / "out", **options}
        if command in ("audit", "curate"):
            return getattr(nli_dist, command)(data, **options, **({"hard": True} if command == "audit" else {}))
        trained = request.getfixturevalue("trained")
        if command == "evaluate":
            return nli_dist.evaluate(trained(), data, **options)
        return nli_dist.compare([trained(), trained("seed=1")], data, **options)

    return run


def contents(folder):
    return {file.name: file.read_bytes() for file in folder.iterdir()}


@pytest.mark.parametrize("command", FILES)
def test_one_changed_letter_in_any_file_is_kept(report, tmp_path, command):
    report(command)
    for name in FILES[command]:
        file = tmp_path / "out" / name
        own = file.read_bytes()
        file.write_bytes(own.replace(b"a", b"e", 1) if own else b"a note")
        before = contents(file.parent)
        with pytest.raises(InputError, match=f"{name} is not from an earlier report, or was edited"):
            report(command, 1)
        assert contents(file.parent) == before
        file.write_bytes(own)
    report(command, 1)
    assert (tmp_path / "out/report.html").read_bytes() != own


def test_an_edit_made_while_the_command_runs_is_kept(report, tmp_path):
    report("curate")
    file = tmp_path / "out/rows.jsonl"
    with pytest.raises(InputError, match="was edited"):
        report("curate", on_progress=lambda now: now.activity == "marking the rows" and file.write_text("mine"))
    assert file.read_text() == "mine"


def test_a_full_disk_at_any_write_does_not_stop_the_next_run(report, tmp_path, monkeypatch):
    replace, left = Path.replace, 0

    def until_full(source, target):
        nonlocal left
        if Path(target).parent.name == "out" and (left := left - 1) < 0:
            raise OSError(errno.ENOSPC, "No space left on device")
        return replace(source, target)

    monkeypatch.setattr(Path, "replace", until_full)
    for room in count():  # each run meets what the failed ones left, and fails one write later
        left = room
        with suppress(OSError):
            report("curate", room)
            break
    assert room == 2 * len(FILES["curate"])
    assert [line["label"] for line in read_lines(tmp_path / "out/rows.jsonl")] == [
        row["label"] for row in generate(40, room)
    ]


@pytest.mark.parametrize("command", FILES)
def test_a_folder_without_checksums_is_accepted_and_loses_no_edit(report, tmp_path, command):
    report(command)
    out, lines = tmp_path / "out", tmp_path / "out" / FILES[command][0]
    (out / RECORD).unlink()
    own = lines.read_text()
    for visible in (own + own + "{}\n", own.partition("\n")[2] or "x", own.replace("{", '{"note": 1, ', 1) or "x"):
        lines.write_text(visible)
        with pytest.raises(InputError, match="was edited"):
            report(command, 1)
    lines.write_text(invisible := own.replace('"neutral"', '"entailment"', 1))
    report(command, 1)
    assert (out / f"{lines.name}.bak").read_text() == invisible
    names = set(contents(out))
    report(command, 2)
    assert set(contents(out)) == names and "clean.jsonl.bak" not in names


def test_a_record_from_a_later_release_is_named(report, tmp_path):
    report("audit")
    (tmp_path / "out" / RECORD).write_text(json.dumps({"format_version": 2}))
    with pytest.raises(InputError, match="format version 2"):
        report("audit")


def test_a_report_that_was_made_private_stays_private(report, tmp_path):
    report("curate")
    (tmp_path / "out/clean.jsonl").chmod(0o600)
    report("curate", 1)
    assert stat.S_IMODE((tmp_path / "out/clean.jsonl").stat().st_mode) == 0o600


@pytest.mark.parametrize("moment", ["marking the rows", "writing the files"])
@pytest.mark.parametrize("keeps_its_time", [False, True])
def test_an_input_that_is_saved_again_during_curate_is_refused(tmp_path, moment, keeps_its_time):
    rows = generate(40, 0) + generate(1, 0)
    file = Path(write_rows(tmp_path / "set.jsonl", rows))
    before = file.stat()

    def save_again(progress):
        if progress.activity == moment:
            write_rows(file, rows[::-1])
            if keeps_its_time:
                os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))

    with pytest.raises(InputError, match=r"set\.jsonl changed while it was being read"):
        nli_dist.curate(file, out=tmp_path / "out", on_progress=save_again)
    assert not list((tmp_path / "out").glob("*"))


def test_a_set_that_is_saved_between_its_checksum_and_its_reading_leaves_no_wrong_entry(tmp_path, monkeypatch):
    file, write = write_rows(tmp_path / "set.jsonl", generate(41, 7)), cached_rows.write_rows

    def save_first(folder, tables):
        write_rows(Path(file), generate(30, 8))
        return write(folder, tables)

    with monkeypatch.context() as patch, pytest.raises(InputError, match="changed while it was being read"):
        patch.setattr(cached_rows, "write_rows", save_first)
        nli_dist.audit(file)
    assert nli_dist.audit(write_rows(Path(file), generate(41, 7)))["n"] == 41


def test_predict_refuses_an_input_that_is_saved_again(trained, tmp_path):
    lines = nli_dist.predict(trained(), write_rows(tmp_path / "set.jsonl", generate(9, 0)))
    next(lines)
    write_rows(tmp_path / "set.jsonl", generate(5, 1))
    with pytest.raises(InputError, match="changed while it was being read"):
        list(lines)
