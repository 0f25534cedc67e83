"""The promotion gate on real registered models, in a SQLite registry."""

import json
import shutil
from pathlib import Path

import pytest

import nli_dist
from nli_dist.data import seen_pairs
from nli_dist.data.synthetic import generate
from nli_dist.inference.saved import CARD
from nli_dist.run.identity import record_run
from nli_dist.run.planning import plan_run
from nli_dist.run.settings import resolve_config
from tests.support.suites import expected_scores
from tests.support.tiny import read_lines, write_rows

pytestmark = pytest.mark.slow

LEARNS = "train.max_steps=60", "train.eval_every=60", "train.checkpoint_every=60"


@pytest.fixture
def register(trained, recipe, tmp_path, monkeypatch):
    """Trains in this process, and lets `train` find the run finished and register it as a version of `nli`."""
    monkeypatch.chdir(tmp_path)

    def register(*settings, before=lambda folder: None):
        folder = tmp_path / f"run-{len(list(tmp_path.glob('run-*')))}"
        overrides = [*settings, f"output_dir={folder}", "mlflow.register=nli"]
        plan = plan_run(resolve_config(recipe, overrides))
        shutil.copytree(trained(*settings), folder)
        record_run(plan.folder, plan.config, plan.fingerprints)
        before(folder)
        nli_dist.train(recipe, overrides)
        return folder

    return register


@pytest.fixture
def rows(recipe):
    """The training rows, and 400 others."""
    training = read_lines(Path(recipe["data"]["train"]))
    known = {(row["premise"], row["hypothesis"]) for row in training}
    return training, [row for row in generate(450, 5) if (row["premise"], row["hypothesis"]) not in known][:400]


def seen(on):
    result = nli_dist.promote("nli", {"on": on}, dry_run=True)
    return result.decision, [check.values["seen"] for check in result.checks if "seen" in check.values]


def disguised(rows):
    return [row | {"premise": row["premise"].lower().replace(".", " ."), "label": "neutral"} for row in reversed(rows)]


def test_rows_that_the_candidate_trained_on_never_count(register, rows, recipe, tmp_path):
    training, new = rows
    first = register(*LEARNS)
    assert seen(shutil.copy(recipe["data"]["train"], tmp_path / "renamed.jsonl")) == ("refused", [203])
    assert seen(new + disguised(training[:60])) == ("refused", [60])
    assert seen(new) == ("promoted", [])
    floor, left_out = nli_dist.promote("nli", {"on": new + disguised(training[:20])}, dry_run=True).checks
    assert left_out.passed and left_out.values == {"seen": 20, "n": 420}
    assert floor.values["accuracy"] == nli_dist.evaluate(first, new)["sets"]["data"]["accuracy"]

    register(f"train.init_from={first}", f"data.train={write_rows(tmp_path / 'later.jsonl', new[:50])}")
    assert seen(training) == ("refused", [203]), "a model has also seen what the model that it started from saw"


def test_a_first_champion_at_chance_is_refused_with_its_score(register, rows, cli, tmp_path):
    folder = register("train.lr=1e-12", "train.max_steps=1")
    code, out, _ = cli("promote", "nli", "--on", write_rows(tmp_path / "gate.jsonl", rows[1]))
    accuracy = nli_dist.evaluate(folder, rows[1])["sets"]["data"]["accuracy"]
    assert code == 1 and f"{accuracy:.2%}" in out and "FAILED" in out and "is refused" in out


def test_a_released_model_is_checked_against_the_files_that_its_run_names(register, rows, tmp_path, caplog):
    def as_released(folder):
        card = json.loads((folder / "model" / CARD).read_text())
        (folder / "model" / seen_pairs.FILE).unlink()
        earlier = {key: value for key, value in card.items() if key not in ("checksums", "temperatures")}
        (folder / "model" / CARD).write_text(json.dumps(earlier | {"format_version": 3}))

    training, new = rows
    file = Path(write_rows(tmp_path / "train.jsonl", training))
    register(*LEARNS, f"data.train={file}", before=as_released)
    assert seen(new + disguised(training[:60])) == ("refused", [60])
    assert seen(file.rename(tmp_path / "moved.jsonl")) == ("refused", [203])
    assert "only an exact copy" in caplog.text


def test_a_suite_alone_decides_a_promotion(register, rows, cli, tmp_path):
    def promote(*arguments):
        code, out, _ = cli("promote", "nli", "--suite", "gate", "--json", *arguments)
        result = json.loads(out)
        assert code == (result["decision"] == "refused")
        return result, [check["name"] for check in result["checks"] if not check["passed"]]

    training, new = rows
    (tmp_path / "gate").mkdir()
    write_rows(tmp_path / "gate/a.jsonl", new[:200] + training[:5])
    write_rows(tmp_path / "gate/b.jsonl", new[200:])
    register("train.lr=1e-12", "train.max_steps=1")
    assert promote()[1] == ["suite gate: beats the commonest label"]
    good = register(*LEARNS)
    code, _, err = cli("promote", "nli", "--suite", "gate", "--min", "gate.c=0.5")
    assert code == 2 and "no score 'gate.c'" in err
    result, failed = promote("--min", "gate=0.5", "--min", "gate.b=0.99", "--force")
    mean = expected_scores(nli_dist.load_model(good), {"a": new[:200], "b": new[200:]})[1]
    assert failed == ["gate.b: at least 99.00%"] and result["suites"]["gate"]["mean"] == pytest.approx(mean)

    assert "suite gate: no set is significantly worse" in promote("--version", 1)[1]
    allowed = promote("--version", 1, "--allow-worse-sets")[1]
    assert allowed == ["suite gate: better mean", "suite gate: mean within 2 points"]
    code, out, _ = cli("promote", "nli", "--version", 1, "--suite", "gate", "--on", "gate/b.jsonl")
    assert code == 1 and "mean of 2 sets" in out and "it is worse on" in out and "better mean" not in out
    write_rows(tmp_path / "gate/seen.jsonl", training)
    assert promote("--version", 1)[1] == ["gate/seen: new to the candidate"]
