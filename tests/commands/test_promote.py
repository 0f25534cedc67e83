"""The promotion gate on real registered models, in a SQLite registry."""

import json
import shutil
from pathlib import Path

import pytest

import nli_dist
from nli_dist.data import seen_pairs
from nli_dist.data.synthetic import generate
from nli_dist.inference.saved import CARD
from nli_dist.labels import NLI
from nli_dist.run.identity import record_run
from nli_dist.run.planning import plan_run
from nli_dist.run.settings import resolve_config
from tests.support.suites import expected_scores
from tests.support.tiny import read_lines, texts, write_rows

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


def remembering(*mappings):
    """Return a function that makes a run's model remember these label mappings."""

    def change(folder):
        card = folder / "model" / CARD
        card.write_text(json.dumps(json.loads(card.read_text()) | {"label_mappings": mappings}))

    return change


def relabelled(rows, mapping):
    written = {name: key for key, name in mapping.items()}
    return [row | {"label": written[row["label"]]} for row in rows]


def test_a_set_is_read_with_the_remembered_mappings_of_both_models(register, rows):
    def checks(**sets):
        return nli_dist.promote("nli", sets, dry_run=True).checks

    new = rows[1]
    words, signs, answers, opposite = (
        dict(zip(keys.split(), NLI, strict=True))
        for keys in ("supports unsure refutes", "plus zero minus", "yes maybe no", "no maybe yes")
    )
    register(*LEARNS, before=remembering(words, answers))
    assert nli_dist.promote("nli", new).decision == "promoted"
    register(*LEARNS, before=remembering(signs, opposite))
    assert checks(a=relabelled(new, words), b=relabelled(new, signs)) == checks(a=new, b=new)
    with pytest.raises(nli_dist.InputError, match="unknown label"):  # The two models disagree on these.
        checks(a=relabelled(new, answers))


def test_every_command_refuses_numbers_that_mean_something_else_than_in_training(register, rows, tmp_path):
    usual, swapped = (dict(zip(numbers, NLI, strict=True)) for numbers in ("012", "102"))
    run = register(*LEARNS, before=remembering(usual))
    answered = zip(rows[1], nli_dist.load_model(run).predict(*texts(rows[1])), strict=True)
    new = [row for row, answer in answered if row["label"] in (answer["label"], "contradiction")]  # The model is weak.
    own, foreign = (relabelled(sorted(new, key=lambda row: row["label"]), each) for each in (usual, swapped))
    for command in (
        lambda: nli_dist.evaluate(run, foreign, out=tmp_path / "report"),
        lambda: nli_dist.evaluate(run, own, expert_data=foreign),
        lambda: nli_dist.compare({"a": run, "b": run}, foreign),
        lambda: nli_dist.promote("nli", foreign),
        lambda: nli_dist.curate(foreign, run=run),
    ):
        with pytest.raises(nli_dist.InputError, match=r"number its labels differently.* read as entailment.*labels"):
            command()
    assert not list(tmp_path.glob("report/*.json*"))
    right, remembered, given, insisted = (
        nli_dist.evaluate(run, data, reading={"labels": labels})["sets"]["data"]["accuracy"]
        for data, labels in [(new, None), (own, None), (foreign, swapped), (foreign, usual)]
    )
    assert right == remembered == given > insisted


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
