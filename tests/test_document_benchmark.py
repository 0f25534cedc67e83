"""`benchmarks/documents.py`, on a model whose answers are known."""

import numpy as np
import pandas as pd
import pytest

from benchmarks import documents, split_documents
from tests.support.checkers import FILLER, ruled, save_speller
from tests.support.tiny import write_rows


def test_the_auc_counts_a_tie_as_half_and_is_resampled_by_document():
    sample = documents.Sample([], [], np.array([True, False, True, False]), np.array([0, 0, 1, 1]), [])
    auc, *resampled = documents.resampled_auc(sample, np.array([0.9, 0.5, 0.5, 0.7]), 0)
    assert auc == pytest.approx(2.5 / 4) and set(resampled) == {0, 2.5 / 4, 1}


def test_a_model_that_reads_beats_word_overlap_with_a_threshold_from_dev(tmp_path, monkeypatch, capsys):
    facts = {"entailment": "Masks reduce spread.", "contradiction": "Masks do not reduce spread."}
    for split, flipped in (("dev", True), ("test", False)):
        (tmp_path / split).mkdir()
        rows = [
            {"premise": " ".join([*FILLER[n : n + 3], fact]), "hypothesis": facts["entailment"], "evidence": [fact]}
            | {"label": list(facts)[(label == "entailment") == flipped]}
            for n in range(5)
            for label, fact in facts.items()
        ]
        write_rows(tmp_path / split / "masks.jsonl", rows)
    model = ruled(save_speller(tmp_path / "model"))
    monkeypatch.setattr(documents, "packed", lambda _: model)
    documents.main([str(tmp_path), str(tmp_path / "model")])
    scores, evidence = (
        [cell.split()[0] for cell in line.strip("| ").split(" | ")]
        for line in capsys.readouterr().out.splitlines()
        if "| masks |" in line and "CPU" not in line
    )
    # The labels of dev are the wrong way round, so its threshold supports nothing, although the test rows are in order.
    assert scores[2:] == ["50.0", "100.0", "50.0", "50.0"]
    assert evidence[2:6] == ["5", "100.0", "100.0", "33.3"]


def test_no_spelling_of_a_document_is_in_both_training_and_validation():
    premises = [spelling for number in range(200) for spelling in (f"Fact {number}.", f"fact {number} .")]
    train, validation = split_documents.split(
        pd.DataFrame({"premise": premises, "label": ["entailment", "neutral"] * 200})
    )
    numbers = [set(rows.premise.str.extract(r"(\d+)")[0]) for rows in (train, validation)]
    assert len(train) == 320 and numbers[0].isdisjoint(numbers[1])
    assert validation.label.value_counts().to_dict() == {"entailment": 16, "neutral": 16}
