"""Columns that stages add, and how little a new one takes."""

import numpy as np
import pytest

from nli_dist import InputError
from nli_dist.data.corpus import column_matrix
from nli_dist.data.stages import COLUMNS
from nli_dist.data.stages.experts import EXPERTS
from nli_dist.data.stages.weights import class_weights
from nli_dist.data.synthetic import generate
from nli_dist.labels import NLI
from nli_dist.methods.baseline import Baseline
from nli_dist.models.expert_cache import Predictions
from tests.support.jobs import local_job
from tests.support.own import claims, example
from tests.support.tiny import write_rows


def test_balanced_weights_are_sklearns():
    from sklearn.utils.class_weight import compute_class_weight

    counts = {"neutral": 10, "entailment": 70, "contradiction": 20}
    expected = compute_class_weight("balanced", classes=np.array(NLI), y=np.repeat(list(counts), list(counts.values())))
    assert class_weights("balanced", NLI, counts) == pytest.approx(dict(zip(NLI, expected, strict=True)))


def test_a_two_way_row_counts_half_as_each_of_its_labels():
    counts = {"entailment": 60, "neutral": 10, "contradiction": 30, "non-entailment": 20}
    found = class_weights("balanced", NLI, counts)  # 60, 20 and 40 of 120 rows
    assert found == pytest.approx({"entailment": 2 / 3, "neutral": 2, "contradiction": 1, "non-entailment": 1.5})
    assert class_weights({"n": 3, "not_entailment": 0.5}, NLI, counts)["non-entailment"] == 0.5


@pytest.mark.parametrize(
    ("wanted", "message"), [({"nuetral": 2}, "Did you mean 'neutral'"), (dict.fromkeys(NLI, 0), "weight of 0")]
)
def test_bad_class_weights_are_refused(wanted, message):
    with pytest.raises(InputError, match=message):
        class_weights(wanted, NLI, dict.fromkeys(NLI, 1))


def test_the_guides_column_needs_its_file_and_one_line(recipe, tmp_path, monkeypatch):
    stage = {}
    exec(example("data/stages/question.py"), stage)
    monkeypatch.setitem(COLUMNS, "question", stage["is_question"])
    monkeypatch.setattr(Baseline, "columns", ("question",))
    rows = [row | {"hypothesis": "Is it?" if n % 4 else "It is."} for n, row in enumerate(generate(8, 0))]
    job = local_job(recipe, {"output_dir": tmp_path / "run", "data.train": write_rows(tmp_path / "a.jsonl", rows)})
    assert job.train.read(0)["question"].to_pylist() == [0, 1, 1, 1] * 2


def test_a_new_kind_of_expert_needs_a_function_and_one_line(recipe, tmp_path, monkeypatch):
    def fixed(workspace, rows):
        return Predictions(("fixed",), lambda: lambda table: np.log(np.tile([0.5, 0.3, 0.2], (len(table), 1))))

    monkeypatch.setitem(EXPERTS, "fixed", fixed)
    job = local_job(recipe, [f"output_dir={tmp_path}", "method={name: product, expert: fixed}"])
    np.testing.assert_allclose(np.exp(column_matrix(job.train.read(0)["expert"])), [[0.5, 0.3, 0.2]] * 203, rtol=1e-6)


def test_a_users_column_is_numbers_or_text_and_missing_where_a_set_lacks_it(recipe, tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(Baseline, "columns", ("trust", "desk", "training_set"))
    job = local_job(recipe, {"output_dir": tmp_path / "run", "data.train": [recipe["data"]["train"], claims(tmp_path)]})
    rows = job.train.read(0).select(["id", "trust", "desk", "training_set"]).to_pylist()
    assert {"id": '"005"', "trust": 1.0, "desk": '"b"', "training_set": 1} in rows
    assert all(np.isnan(row["trust"]) and row["desk"] == "null" for row in rows if row["training_set"] == 0)
    assert "train.jsonl has no column 'trust'" in caplog.text
    with pytest.raises(InputError, match=r"The method reads the column 'trust', which .*train\.jsonl lacks"):
        local_job(recipe, {"output_dir": tmp_path / "other"})
