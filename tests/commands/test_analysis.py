"""`audit`, `compare`, and what `evaluate` adds to a run's own scores."""

import json
import random
from pathlib import Path

import pytest

import nli_dist
from nli_dist.data.synthetic import generate
from nli_dist.labels import NLI
from nli_dist.text.stress import CHANGES
from tests.support.tiny import read_lines, texts, write_rows


def test_audit_finds_a_planted_cue(cli, tmp_path):
    code, out, _ = cli("audit", write_rows(tmp_path / "a.jsonl", generate(3000, 0)))
    audit = json.loads((tmp_path / "reports/audit/audit.json").read_text())
    assert code == 0 and out.startswith("The hypothesis alone gives the label away") and "premise alone" not in out
    assert audit["hypothesis_only"]["accuracy"] == pytest.approx(0.8, abs=0.06)
    assert [[cue["word"] for cue in audit["words"][label]] for label in NLI] == [
        ["clearly"],
        ["today"],
        ["not", "actually"],
    ]
    assert (audit["artifacts"]["negation"]["leans_to"], audit["artifacts"]["negation"]["significant"]) == (
        "contradiction",
        True,
    )


@pytest.mark.parametrize("seed", range(3))
def test_audit_finds_nothing_in_shuffled_labels(tmp_path, seed):
    rows = generate(3000, seed)
    labels = random.Random(seed).sample([row["label"] for row in rows], len(rows))
    audit = nli_dist.audit(
        write_rows(tmp_path / "a.jsonl", [row | {"label": label} for row, label in zip(rows, labels, strict=True)])
    )
    assert audit["findings"][0].startswith("No shortcut stands out") and not any(audit["words"].values())


def test_audit_counts_duplicates_conflicts_and_leakage(tmp_path):
    def file(name, *rows):
        return write_rows(
            tmp_path / name, [dict(zip(("premise", "hypothesis", "label"), row, strict=True)) for row in rows]
        )

    train = file(
        "train.jsonl", ("a", "b", "yes"), ("A ", "b", "yes"), ("c", "d", "yes"), ("c", "d", "no"), ("b", "a", "no")
    )
    audit = nli_dist.audit(train, against=[file("test.jsonl", ("c", "d", "no"), ("d", "c", "no"))])
    assert (audit["duplicates"]["n"], audit["conflicts"]["n"], audit["leakage"]["test"]["n"]) == (2, 1, 1)
    assert [row["label"] for row in audit["conflicts"]["examples"]] == ["no", "yes"]
    assert [row["id"] for row in audit["leakage"]["test"]["examples"]] == [3]


def test_audit_writes_the_hard_subset(trained, recipe, tmp_path):
    test, model = recipe["data"]["test"]["test"], trained("method.input=hypothesis")
    nli_dist.audit(test, out=tmp_path / "ngram", expert_data=recipe["data"]["train"])
    assert (
        len(read_lines(tmp_path / "ngram/hard.jsonl"))
        == nli_dist.evaluate(trained(), test)["sets"]["test"]["hard"]["n"]
    )
    nli_dist.audit(test, out=tmp_path / "model", expert_model=model)
    rows = read_lines(Path(test))[:-2]
    answers = nli_dist.load_model(model).predict(*texts(rows))
    shares = dict(zip(NLI, nli_dist.load_model(model).expert.shares, strict=True))
    assert read_lines(tmp_path / "model/hard.jsonl") == [
        {"id": n, **row}
        for n, (row, a) in enumerate(zip(rows, answers, strict=True), 1)
        if a["probabilities"][row["label"]] < 1.05 * shares[row["label"]]
    ]
    assert nli_dist.audit(write_rows(tmp_path / "a.jsonl", generate(1000, 0)), out=tmp_path, hard=True)["hard"][
        "n"
    ] == pytest.approx(180, abs=50)


def test_stress_tests_change_a_pair_as_published():
    pair = "A man naps.", "He rests."
    assert CHANGES["word_overlap"](*pair) == (pair[0], "He rests and true is true")
    assert CHANGES["negation"](*pair) == (pair[0], "He rests and false is not true")
    assert CHANGES["length_mismatch"](*pair) == ("A man naps" + " and true is true" * 5, pair[1])
    assert CHANGES["spelling"](*pair)[1] in {"eH rests.", "He ersts.", "He rsets.", "He retss.", "He resst."}
    assert CHANGES["spelling"]("p", "I 22 aa")[1] == "I 22 aa"


def test_evaluate_writes_predictions_and_probes_and_training_gives_the_same(trained, recipe, tmp_path):
    folder = trained("method.input=hypothesis", "data.stress_rows=500", "train.max_steps=60", "train.eval_every=60")
    scores = nli_dist.evaluate(folder, recipe["data"]["test"], out=tmp_path, stress_rows=500)["sets"]["test"]
    assert scores["stress"] == json.loads((folder / "metrics.json").read_text())["sets"]["test"]["stress"]
    stress = {name: own["accuracy"] for name, own in scores["stress"].items()}
    assert (
        stress["unchanged"]
        == stress["premise_hidden"]
        == stress["length_mismatch"]
        == scores["accuracy"]
        != stress["hypothesis_hidden"]
    )
    lines = read_lines(tmp_path / "predictions.jsonl")
    assert texts(lines) == texts(read_lines(Path(recipe["data"]["test"]["test"]))[:-2])
    assert sum(line["gold"] == line["label"] for line in lines) / 97 == scores["accuracy"]


def test_any_hugging_face_classifier_is_matched_by_label_name(cli, trained, recipe):
    import transformers

    test = recipe["data"]["test"]["test"]
    ours = nli_dist.evaluate(trained(), test)["sets"]["test"]
    cli("export", trained(), "stock")
    stock = transformers.AutoModelForSequenceClassification.from_pretrained("stock")
    for tensor in (stock.classifier.weight, stock.classifier.bias):
        tensor.data = tensor.data.flip(0)
    stock.config.id2label = {0: "CONTRADICTION", 1: "NEUTRAL", 2: "ENTAILMENT"}
    stock.config.label2id = {name: number for number, name in stock.config.id2label.items()}
    stock.save_pretrained("stock")
    theirs = nli_dist.evaluate("stock", test, expert_data=recipe["data"]["train"], stress_rows=5)["sets"]["test"]
    assert (theirs["labels"], theirs["hard"]) == (ours["labels"], ours["hard"])
    assert nli_dist.compare(["stock", trained()], test)["sets"]["test"]["stock"]["hard"] == ours["hard"]

    stock.config.id2label = {number: f"LABEL_{number}" for number in range(3)}
    stock.save_pretrained("stock")
    assert "--model-labels" in cli("evaluate", "stock", test)[2]
    assert (
        json.loads(cli("evaluate", "stock", test, "--model-labels", "c,n,e", "--json")[1])["sets"]["test"]["labels"]
        == ours["labels"]
    )
    assert "not a sequence classifier" in cli("evaluate", recipe["encoder"], test)[2]


def test_expert_data_chooses_the_hard_subset_and_changes_no_prediction(trained, recipe, tmp_path):
    model, test = nli_dist.load_model(trained()), recipe["data"]["validation"]
    rows = generate(200, 5)
    other = write_rows(tmp_path / "o.jsonl", [row | {"label": NLI[NLI.index(row["label"]) - 1]} for row in rows])
    model.debias = model.debias_with("expert", 1)
    own, given = (nli_dist.evaluate(model, test, expert_data=data)["sets"]["dev"] for data in (None, other))
    compared = nli_dist.compare({"a": model, "b": model}, test, expert_data=other)["sets"]["dev"]
    for scores in (given, *compared.values()):
        assert scores["hard"] == given["hard"] and scores["hard"]["n"] > own["hard"]["n"]
        assert (scores["confusion"], scores["calibration"]) == (own["confusion"], own["calibration"])
        assert [p["accuracy"] for p in scores["frontier"]["expert"]] == [
            p["accuracy"] for p in own["frontier"]["expert"]
        ]

    model.expert = None  # as a Hugging Face classifier, which borrows the expert for a rule that is asked for
    lent = nli_dist.evaluate(model, test, expert_data=recipe["data"]["train"], rule="expert", strength=1)
    assert lent["sets"]["dev"] == own and model.expert is None


def test_compare_counts_the_rows_that_a_model_fixes_and_breaks(cli, trained, recipe, tmp_path):
    models, test = [trained(), trained("method.name=ldcrn")], recipe["data"]["validation"]
    rows = read_lines(Path(test))
    first, second = (
        [line["label"] == row["label"] for line, row in zip(nli_dist.predict(model, test), rows, strict=True)]
        for model in models
    )
    code, out, _ = cli("compare", *models, "--on", test, "--json")
    found = json.loads(out)["sets"]["dev"][models[1].name]["difference"]["all"]
    fixed, broken = (
        sum(a and not b for a, b in zip(*order, strict=True)) for order in ((second, first), (first, second))
    )
    assert (code, found["fixed"], found["broken"]) == (0, fixed, broken) and fixed + broken > 0
    assert found["interval"][0] < found["accuracy"] == (fixed - broken) / 131 < found["interval"][1]
    assert len(read_lines(tmp_path / "reports/compare/changes.jsonl")) == fixed + broken
    assert (
        cli("compare", models[0], "--on", test)[0] == cli("compare", *models, "--on", test, "--out", models[0])[0] == 2
    )


@pytest.mark.slow
def test_challenge_sets_are_scored_with_their_row_counts(trained, shared):
    counts = {
        "hans/heuristics_evaluation_set.txt": 30_000,
        "counterfactual/revised_combined_test.tsv": 1600,
        "snli/snli_1.0_test_hard.jsonl.gz": 3261,
        "mnli/hard_matched.parquet": 3249,
        "stress/multinli_0.9_antonym_matched.txt": 1561,
        "stress/multinli_0.9_quant_hard.txt": 7596,
        "stress/multinli_0.9_dev_gram_swap_mismatched.txt": 1000,
    }
    sets = nli_dist.evaluate(trained(), {name: shared / "data" / name for name in counts})["sets"]
    assert {name: scores["n"] for name, scores in sets.items()} == counts
    heuristics = sets["hans/heuristics_evaluation_set.txt"]["slices"]["heuristic"]
    assert [[own["n"] for own in each["labels"].values()] for each in heuristics.values()] == [[5000, 5000]] * 3


@pytest.mark.parametrize("readable", [30, 0])
def test_a_pair_that_cannot_be_read_gets_no_label_and_counts_as_wrong(trained, tmp_path, readable):
    known = generate(30, 4)[:readable]
    rows = [{"premise": "ผู้ชายกำลังวิ่ง", "hypothesis": "😀", "label": label} for label in NLI] + known
    result = nli_dist.evaluate(trained(), rows, out=tmp_path)
    scores, lines = result["sets"]["data"], read_lines(tmp_path / "predictions.jsonl")
    assert [line["label"] for line in lines[:3]] == [None] * 3 and all(line["error"] for line in lines[:3])
    right = sum(line["label"] == line["gold"] for line in lines)
    assert (scores["n"], scores["unreadable"], scores["accuracy"]) == (len(rows), 3, right / len(rows))
    assert result["findings"][0].startswith(f"It cannot read 3 rows of {len(rows)}")
    compared = nli_dist.compare({"a": trained(), "b": trained("train.max_steps=1")}, rows, out=tmp_path / "compared")
    a, b = compared["sets"]["data"].values()
    assert b["difference"]["all"]["accuracy"] == pytest.approx(b["accuracy"] - a["accuracy"])
