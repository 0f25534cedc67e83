"""The results of the Python functions: as the values that they were, as DataFrames, and as HTML."""

import copy
import json
import pickle
import re
from collections.abc import Generator
from dataclasses import asdict

import numpy as np
import pandas as pd
import pytest

import nli_dist
from nli_dist.commands.demo.command import DemoResult
from nli_dist.commands.promote.command import Promotion
from nli_dist.commands.promote.gate import Check
from nli_dist.commands.study.command import StudyResult
from nli_dist.commands.study.seeds import frontier_over_seeds, over_seeds
from nli_dist.commands.tune.command import TuneResult
from nli_dist.commands.tune.suggest import Trial
from nli_dist.data.synthetic import generate
from nli_dist.evaluation.scores import Evaluation
from nli_dist.reports.page import Plot
from nli_dist.run.tracked import TrainResult
from tests.support.checkers import ruled, save_speller
from tests.support.tiny import read_lines, write_rows

MARKUP = "<b>$x$</b>"
ROWS = generate(60, 3)
MASKS, FERRY = "Masks reduce spread.", "The ferry sank in the bay."


@pytest.fixture(autouse=True)
def unrendered_plots(monkeypatch):
    monkeypatch.setattr(Plot, "of", lambda figure, description: Plot(b"", description))


@pytest.fixture(scope="module")
def checker(tmp_path_factory):
    return ruled(save_speller(tmp_path_factory.mktemp("speller")))


def shown(result):
    """Check that a result survives pickling and copying, and return its HTML, in which no markup is the user's."""
    restored = pickle.loads(pickle.dumps(result))
    assert restored == result == copy.deepcopy(result) and restored.to_pandas().equals(result.to_pandas())
    html = restored._repr_html_()
    assert "<table" in html and "<b>" not in html
    return html


def test_an_audit_is_its_json_and_has_a_row_for_each_shortcut(tmp_path):
    rows = generate(200, 0)
    result = nli_dist.audit(rows, out=tmp_path)
    assert result == json.loads(json.dumps(result)) == json.loads((tmp_path / "audit.json").read_text())
    word = result.to_pandas().set_index(["kind", "shortcut"]).loc["word", "clearly"]
    labels = [row["label"] for row in rows if row["hypothesis"].startswith("Clearly")]
    assert (word.label, word.n, word.accuracy) == ("entailment", len(labels), labels.count("entailment") / len(labels))
    assert word.floor == np.mean([row["label"] == "entailment" for row in rows])
    assert "What to do next" in shown(result) and "What to do next" not in shown(nli_dist.audit(ROWS[:9]))


def test_curate_gives_each_rows_marks_under_its_index_without_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rows = [*ROWS[:9], ROWS[0], ROWS[1] | {"label": None}]
    frame = pd.DataFrame(rows, index=range(50, 39, -1)).assign(id=range(2**60 + 1, 2**60 + 12), note=MARKUP)
    result = nli_dist.curate(frame, against=ROWS[2:3], keep=["note"])
    marks = result.to_pandas()
    assert not list(tmp_path.iterdir()) and "Curation of" in shown(result)
    assert marks.dropped.dropna().to_dict() == {48: "leak", 41: "repeat"} and set(marks.note) == {MARKUP}
    assert marks.duplicate_of.dropna().to_dict() == {41: 2**60 + 1} and list(frame[marks.leak].index) == [48]

    written = nli_dist.curate(frame, against=ROWS[2:3], keep=["note"], out="out")
    assert written.to_pandas().equals(marks) and list(marks) == list(read_lines(tmp_path / "out/rows.jsonl")[0])
    assert result == {key: value for key, value in written.items() if key != "clean"}
    nli_dist.curate(frame, out="out")
    with pytest.raises(nli_dist.InputError, match=r"rows\.jsonl has changed"):
        written.to_pandas()


@pytest.mark.slow
def test_scores_have_a_row_for_each_set_and_model(trained, tmp_path):
    write_rows(tmp_path / "part.jsonl", ROWS)
    result = nli_dist.evaluate(trained(), {MARKUP: ROWS}, suites={"all": tmp_path})
    frame, scores, suite = result.to_pandas(), result["sets"][MARKUP], result["suites"]["all"]
    assert result == json.loads(json.dumps(result)) and "&lt;b&gt;$x$" in shown(result)
    assert list(frame["set"]) == [MARKUP, "part", "mean"] and frame.balanced_accuracy[2] == suite["mean"]
    assert list(frame.loc[0, ["accuracy", "interval_low", "interval_high"]]) == [
        scores["accuracy"],
        *scores["interval"],
    ]

    compared = nli_dist.compare({"a": trained(), MARKUP: trained("method.name=ldcrn")}, ROWS)
    frame = compared.to_pandas()
    assert list(frame.model) == ["a", MARKUP] and "Comparison with a" in shown(compared)
    assert frame.difference[1] == pytest.approx(frame.accuracy[1] - frame.accuracy[0])


@pytest.mark.slow
def test_the_results_of_runs_keep_their_fields_and_display_without_their_folders(trained, tmp_path):
    metrics = json.loads((trained() / "metrics.json").read_text())
    del metrics["sets"]["test"]
    run = TrainResult(str(trained()), metrics, "id")
    assert list(asdict(run)) == ["output_dir", "metrics", "mlflow_run_id", "registered_version"]
    assert "The training loss" in shown(run) and list(run.to_pandas().n) == [131]
    demo = DemoResult("gone", True, {"baseline": run}, None)
    assert list(demo.to_pandas().method) == ["baseline"] and "baseline" in shown(demo)

    trials = [Trial(number=n, params={"train.lr": n / 10}, status="finished", score=n / 2).model_dump() for n in (0, 1)]
    search = TuneResult(str(tmp_path / "gone"), trials, 1, metrics, "id")
    assert search.to_pandas()[["train.lr", "score"]].values.tolist() == [[0, 0], [0.1, 0.5]]
    assert "The best is trial 1." in shown(search)

    variant = {"debias": [metrics["debias"]], "scores": {MARKUP: over_seeds([0.5], [0.25])}}
    variant["frontier"] = frontier_over_seeds([Evaluation(**metrics)])
    study = StudyResult("gone", {"baseline": "a", "seeds": [0], "columns": [MARKUP], "variants": {"b": variant}})
    assert list(study.to_pandas().difference) == [0.25] and "Study: gone" in shown(study)

    promotion = Promotion(MARKUP, 2, 1, "refused", False, [Check("better", False, MARKUP, {})], {})
    assert list(promotion.to_pandas().passed) == [False] and "is refused. No alias" in shown(promotion)


def test_predictions_keep_their_pairs_when_they_are_sorted(checker):
    pairs = [(MASKS, f"{MARKUP} {FERRY}"), (MASKS, None), *[(MASKS, MASKS)] * 30]
    answers = checker.predict(pairs, on_error="report")
    assert answers == json.loads(json.dumps(answers)) and "the first 30 of 32 pairs" in shown(answers)
    assert set(answers[0]) == {"label", "probabilities", "truncated", "evidence", "error"}
    answers.sort(key=lambda answer: answer["label"] != "entailment")
    frame = answers.to_pandas()
    assert list(frame.hypothesis[[0, 30]]) == [MASKS, pairs[0][1]] and "must be text" in frame.error[31]
    assert frame["p_entailment"][0] == pytest.approx(0.96)
    assert len(answers[0].to_pandas()) == 1 and MASKS in shown(answers[0])
    assert "\\ud83d" in checker.predict("a", "\ud83d", on_error="report")._repr_html_()
    assert "no pairs" in checker.predict([])._repr_html_() and checker.predict([]).to_pandas().empty


def test_a_checked_answer_has_a_row_for_each_claim_with_its_evidence(checker):
    result = checker.check(f"{MASKS} Bleach is a cure.", iter([FERRY, f"{MASKS} {MARKUP}"]))
    frame = result.to_pandas()
    assert result == json.loads(json.dumps(result)) and list(frame.verdict) == ["supported", "unsupported"]
    assert MASKS in frame.evidence_text[0] and pd.isna(frame.evidence_text[1])
    assert f"[passage 1] {MASKS}" in shown(result) and "Supported claims: 1 of 2." in shown(result)
    assert "no claim to check" in checker.check("", MASKS)._repr_html_()


def test_a_stream_is_lazy_even_when_it_is_displayed(checker):
    checker.calls.clear()
    lines = nli_dist.predict(checker, [{"premise": MASKS, "hypothesis": text} for text in (FERRY, MASKS)])
    assert isinstance(lines, Generator) and "to_pandas" in repr(lines) and not hasattr(lines, "_repr_html_")
    assert not checker.calls and next(lines)["id"] == 1
    assert lines.to_pandas()[["id", "label"]].values.tolist() == [[2, "entailment"]] and list(lines) == []

    rows = [{"answer": answer, "passages": MASKS, "verdict": "mine"} for answer in (f"{MASKS} Rest helps.", "")]
    frame = nli_dist.check(checker, rows, keep=["verdict"]).to_pandas()
    assert list(frame.id) == [1, 1, 2] and set(frame.input_verdict) == {"mine"}
    assert list(frame.verdict == "supported") == [True, False, False] and "no claim" in frame.error[2]
    (closed := nli_dist.check(checker, rows)).close()
    assert list(closed) == []


def test_every_style_of_a_display_is_confined_to_it(checker):
    html = checker.predict(MASKS, MASKS)._repr_html_()
    rules = re.sub(r"/\*.*?\*/", "", re.search(r"<style>(.*)</style>", html, re.DOTALL)[1])
    selectors = [each.strip() for listed in re.findall(r"([^{}]+)\{", rules) for each in listed.split(",")]
    assert len(selectors) > 10 and all(selector.startswith(".nli-dist ") for selector in selectors)
    assert html.lstrip().startswith('<div class="nli-dist tex2jax_ignore mathjax_ignore">')
