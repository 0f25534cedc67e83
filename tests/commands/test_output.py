"""A report replaces an earlier report, and nothing else."""

from pathlib import Path

import pytest

from nli_dist.arguments.checksums import GuardedFolder
from nli_dist.data.synthetic import generate
from nli_dist.io.storage import Location
from tests.support.tiny import write_rows


def contents(folder):
    return {file: file.read_bytes() for file in folder.rglob("*") if file.is_file()}


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("audit d/hard.jsonl --hard --out d", "is read as d/hard.jsonl"),
        ("audit a.jsonl --against d/hard.jsonl --hard --out d", "is read as"),
        ("audit a.jsonl --expert-data d/hard.jsonl --out d", "is read as"),
        ("audit soft.jsonl --hard --out d", "is read as soft.jsonl"),
        ("audit firm.jsonl --hard --out d", "is read as firm.jsonl"),
        ("audit d/hard.jsonl --hard --out link", "is read as"),
        ("audit d/h*.jsonl --hard --out d", "is read as"),
        ("evaluate m d/predictions.jsonl --out d", "is read as"),
        ("evaluate m a.jsonl --expert-data d --out link", "is read as d"),
        ("compare m n --on x=d/changes.jsonl --out d", "is read as"),
        ("audit set --out set", "audit.json would become part of the set"),
        ("evaluate m set/*.jsonl --out set", "predictions.jsonl would become part"),
        ("evaluate m set/**/*.jsonl --out set/new/deeper", "would become part"),
        ("evaluate m a.jsonl --out m", "folder of the model m"),
        ("compare n m --on a.jsonl --out m/model", "folder of the model m"),
        ("audit a.jsonl --expert-model m --out m", "folder of the model m"),
        ("audit a.jsonl --out a.jsonl", "is a file"),
        ("audit a.jsonl --out study", "a study's folder"),
        ("audit a.jsonl --out search", "a search's folder"),
        ("audit a.jsonl --hard --out d", "hard.jsonl is not from an earlier report"),
        ("evaluate m a.jsonl --out d", "predictions.jsonl is not from"),
        ("compare m n --on a.jsonl --out d", "changes.jsonl is not from"),
        ("audit a.jsonl --out site", "report.html is not from"),
        ("evaluate m a.jsonl --out notes", "evaluation.json is not from"),
    ],
)
def test_an_out_that_would_harm_a_file_is_refused_before_any_work(cli, tmp_path, command, message):
    sets = ["a.jsonl", "d/hard.jsonl", "d/predictions.jsonl", "d/changes.jsonl", "set/part.jsonl"]
    others = ["m/model/x", "study/study.json", "search/trials.json", "site/report.html", "notes/evaluation.json"]
    for name in sets + others:
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        write_rows(Path(name), generate(1, 0))
    Path("soft.jsonl").symlink_to("d/hard.jsonl")
    Path("firm.jsonl").hardlink_to("d/hard.jsonl")
    Path("link").symlink_to("d")
    before = contents(tmp_path)
    code, _, err = cli(*command.split())
    assert (code, len(err.splitlines())) == (2, 1) and message in err and contents(tmp_path) == before


@pytest.mark.slow
def test_reports_replace_their_own_files_beside_the_data_but_not_an_edited_hard_subset(cli, trained, tmp_path):
    write_rows(tmp_path / "part-1.jsonl", generate(60, 0))
    models = trained(), trained("method.name=ldcrn")
    audit = ["audit", "part-*.jsonl", "--out", "."]
    for command in [
        [*audit, "--hard"],
        audit,
        ["evaluate", models[0], "part-1.jsonl", "--out", ".", "--stress-rows", 0],
        ["compare", *models, "--on", "part-1.jsonl", "--out", "."],
    ] * 2:
        assert cli(*command)[0] == 0
    write_rows(tmp_path / "hard.jsonl", generate(61, 1))
    assert cli(*audit, "--hard")[0] == 2


def test_an_edited_table_of_a_study_is_kept_and_the_new_one_goes_beside_it(tmp_path):
    folder = GuardedFolder(Location.of(tmp_path))
    for content in (b"first", b"second"):
        folder.write_unless_edited("study.md", content)
    (tmp_path / "study.md").write_bytes(b"second, with my notes")
    for content in (b"third", b"fourth"):
        folder.write_unless_edited("study.md", content)
    found = {file.name: file.read_bytes() for file in tmp_path.glob("study*")}
    assert found == {"study.md": b"second, with my notes", "study.md.new": b"fourth"}
