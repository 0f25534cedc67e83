"""A two-label task with its own names, as a spreadsheet saved it, and the commands that go with large data."""

import csv
import json
import random

import pytest

import nli_dist
from nli_dist.data.synthetic import generate
from nli_dist.evaluation.scores import Evaluation
from nli_dist.methods import METHODS
from nli_dist.reports.evaluation import evaluation_page
from nli_dist.wording import argument, naming_flags, worded
from tests.support.commands import run
from tests.support.tiny import least_settings, write_rows

FLAGS = ["--premise-column", "Source", "--hypothesis-column", "Statement", "--label-column", "Verdict"]
COLUMNS = "data.columns={premise: Source, hypothesis: Statement, label: Verdict}"


def save_export(file, count, seed):
    """The source's colour gives the verdict."""
    rng, rows = random.Random(seed), generate(count, seed)
    verdicts = [rng.choice(["Supports", "REFUTES"]) for _ in rows]
    with file.open("w", encoding="utf-8-sig", newline="") as out:
        writer = csv.writer(out, delimiter=";")
        writer.writerows([["Checked claims"], [], ["ID", "Source", "Statement", "Verdict"]])
        for number, (row, verdict) in enumerate(zip(rows, verdicts, strict=True)):
            colour = "red" if verdict == "Supports" else "blue"
            writer.writerow(
                [f"c{number}", f"{colour} {rng.choice(row['premise'].split())}", row["hypothesis"], verdict]
            )
    return [verdict.lower() for verdict in verdicts]


@pytest.fixture(scope="module")
def claims(tmp_path_factory):
    file = tmp_path_factory.mktemp("claims") / "claims.csv"
    save_export(file, 300, 0)
    return file


@pytest.mark.parametrize("method", METHODS)
def test_every_method_trains_and_reports_on_other_labels(trained, claims, method):
    data = f"data={{train: '{claims}', validation: 40}}"
    folder = trained(data, COLUMNS, f"method={least_settings(method)}", "train.max_steps=3")
    metrics = json.loads((folder / "metrics.json").read_text())
    assert list(metrics["sets"]["validation"]["labels"]) == ["refutes", "supports"]
    assert set(nli_dist.load_model(folder).predict(["red"], ["a"])[0]["probabilities"]) == {"refutes", "supports"}
    if method == "ldcrn":
        page = evaluation_page("claims", Evaluation(**metrics)).html()
        assert b"supports" in page and b"entailment" not in page


@pytest.mark.slow
def test_from_audit_to_predict(cli, claims, recipe, tmp_path):
    code, out, _ = cli("audit", claims, *FLAGS)
    assert code == 0 and "premise alone" in out
    settings = [f"encoder={recipe['encoder']}", f"data.train={claims}", COLUMNS, "mlflow.register=claims"]
    run("train", *settings, "train={max_steps: 60, lr: 5e-3, warmup_steps: 2}", "output_dir=run", cwd=tmp_path)
    verdicts = save_export(tmp_path / "new.csv", 5000, 1)
    assert cli("promote", "claims", "--on", "new.csv", "--min", "new=0.95", *FLAGS)[0] == 0
    predict = ["predict", "models:/claims@champion", "new.csv", *FLAGS[:4]]
    lines = [json.loads(line) for line in cli(*predict)[1].splitlines()]
    assert [line["id"] for line in lines] == [f"c{number}" for number in range(5000)]
    assert sum(line["label"] == verdict for line, verdict in zip(lines, verdicts, strict=True)) > 4750


@pytest.mark.slow
def test_audit_and_predict_give_the_same_on_a_cluster(trained, tmp_path):
    from nli_dist.cluster.connection import connect

    def refuse(shards):
        raise nli_dist.InputError(worded("Raise {}.", argument("--window")))

    large, small = (write_rows(tmp_path / f"{count}.jsonl", generate(count, 4)) for count in (34_000, 4_500))
    model = trained("method.name=ldcrn")
    with connect(None):
        audited, lines = nli_dist.audit(large, cluster=True), list(nli_dist.predict(model, small, cluster=True))
        from nli_dist.cluster.tasks import map_shards  # This imports Ray, which `connect` has to configure first.

        with naming_flags(), pytest.raises(nli_dist.InputError, match="Raise --window"):
            list(map_shards(refuse, 1))
    assert audited == nli_dist.audit(large)
    for line, alone in zip(lines, nli_dist.predict(model, small), strict=True):
        assert line == alone | {"probabilities": pytest.approx(alone["probabilities"], abs=1e-5)}


def test_the_cache_is_shown_and_cleared_and_other_files_stay(cli, tmp_path, monkeypatch):
    monkeypatch.setenv("NLI_DIST_CACHE", str(tmp_path / "cache"))
    assert cli("cache", "list")[:2] == (0, f"{tmp_path}/cache holds 0.0 MB.\n")
    nli_dist.audit(write_rows(tmp_path / "mine.jsonl", generate(300, 0)), out=tmp_path / "audit", hard=True)
    size = sum(file.stat().st_size for file in (tmp_path / "cache").rglob("*") if file.is_file())
    (tmp_path / "cache/rows/notes").mkdir()
    found = json.loads(cli("cache", "list", "--json")[1])
    assert [(entry["data"], entry["kind"]) for entry in found["entries"]] == [("mine", "rows"), ("mine", "experts")]
    assert found["bytes"] == size and "mine" in cli("cache", "list")[1]
    assert cli("cache", "clear", "--dir", "cache")[0] == 0
    assert [path.name for path in (tmp_path / "cache").glob("*/*")] == ["notes"]
