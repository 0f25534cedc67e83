"""A model remembers how the labels of its training files were renamed."""

import numpy as np
import pytest

import nli_dist
from nli_dist.arguments.numbered_labels import exchanged_labels
from nli_dist.config.read_options import ReadOptions
from nli_dist.data.synthetic import generate
from nli_dist.io.readers.sources import resolve
from nli_dist.io.readers.trained_labels import label_mappings, with_trained_labels
from nli_dist.labels import NLI
from tests.support.reading import labelled
from tests.support.tiny import write_rows

FEVER = {"supports": "entailment", "unsure": "neutral", "refutes": "contradiction"}
NUMBERS, REVERSED = (dict(zip("012", names, strict=True)) for names in (NLI, NLI[::-1]))
COLUMNS = ("premise", "hypothesis")
SIGNS = {"-1": "contradiction", "0": "neutral", "1": "entailment"}


def raw(rows):
    written = {name: key.upper() for key, name in FEVER.items()}
    return [row | {"label": written[row["label"]]} for row in rows]


@pytest.mark.slow
def test_a_saved_model_reads_its_raw_labels_wherever_it_is_scored(trained, tmp_path):
    training = write_rows(tmp_path / "train.jsonl", raw(generate(60, 0)))
    folder = trained(f"data={{train: {{path: '{training}', labels: {FEVER}}}, validation: 9}}", "train.max_steps=1")
    model, rows = nli_dist.load_model(folder), generate(30, 1)

    def scores(model, rows, **options):
        (suite := tmp_path / "suite").mkdir(exist_ok=True)
        result = nli_dist.evaluate(
            model, write_rows(suite / "a.jsonl", rows), suites=suite, expert_data=rows, **options
        )
        return result["sets"]["a"], result["suites"]

    expected = scores(model, rows)
    assert scores(model, raw(rows)) == expected
    assert scores(model, raw(rows), reading={"labels": dict(zip(FEVER, NLI[::-1], strict=True))}) != expected
    compared = nli_dist.compare({"other": trained(), "own": model}, raw(rows))
    assert compared["sets"]["data"]["own"]["confusion"] == expected[0]["confusion"]
    assert list(nli_dist.curate(raw(rows), run=model).to_pandas().label) == [row["label"] for row in rows]
    renamed = nli_dist.evaluate(model, raw(rows), model_labels=dict(zip(NLI, ("yes", "maybe", "no"), strict=True)))
    assert renamed["sets"]["data"]["confusion"] == expected[0]["confusion"]
    with pytest.raises(nli_dist.InputError, match="unknown label 'REFUTED'"):
        nli_dist.evaluate(model, [*raw(rows), rows[0] | {"label": "REFUTED"}])


@pytest.mark.parametrize(
    ("cells", "mappings", "used"),
    [
        (["SUPPORTS", "Refutes"], [NUMBERS, FEVER], FEVER),
        (["SUPPORTS", "REFUTES"], [{"supports": "entailment"}, FEVER], FEVER),
        (["SUPPORTS", "REFUTES"], [{"supports": "neutral"}, FEVER], None),
        ([2, 0, 1], [FEVER, NUMBERS], NUMBERS),
        ([-1, 0, 1], [NUMBERS, SIGNS], SIGNS),
        ([0, 1], [NUMBERS, SIGNS], None),
        ([0, 1, 2, 3], [NUMBERS], None),
        ([0, 1, 2], [NUMBERS, REVERSED], None),
        (["entails", "neutral"], [FEVER, {"neutral": "contradiction"}], None),
        ([*NLI, -1], [SIGNS], None),
        (["yes", "no"], [FEVER], None),
    ],
)
def test_a_mapping_is_used_only_where_it_clearly_fits(tmp_path, caplog, cells, mappings, used):
    (tmp_path / "a.csv").write_text(labelled(*cells))
    assert with_trained_labels(resolve(str(tmp_path / "a.csv")), ReadOptions(), NLI, mappings, COLUMNS).labels == used
    warnings = [record for record in caplog.records if record.levelname == "WARNING"]
    assert bool(warnings) == (used in (NUMBERS, SIGNS)) and all("1=" in each.message for each in warnings)


def test_numbers_are_not_renamed_in_a_set_with_other_columns_than_the_training_data(tmp_path):
    (tmp_path / "a.csv").write_text(labelled(0, 1, 2))
    for columns in ((), ("sentence1", "sentence2")):
        assert (
            with_trained_labels(resolve(str(tmp_path / "a.csv")), ReadOptions(), NLI, [NUMBERS], columns).labels is None
        )


def test_numbers_are_remembered_only_if_the_training_labels_were_numbers(tmp_path):
    def remembered(cells, *options):
        (tmp_path / "a.csv").write_text(labelled(*cells))
        return label_mappings(
            (resolve(str(tmp_path / "a.csv")), ReadOptions.parse({"labels": each})) for each in options
        )

    assert remembered([0, 1, 2], ["e", "n", "c"], None, NUMBERS) == [NUMBERS]
    assert remembered([*NLI, -1], NLI[::-1], FEVER | NUMBERS) == [FEVER]


@pytest.mark.parametrize(
    ("confusion", "exchanged"),
    [
        ([[10, 20, 70], [20, 60, 20], [70, 20, 10]], {0: 2, 2: 0}),
        ([[20, 60, 20], [20, 20, 60], [60, 20, 20]], {0: 1, 1: 2, 2: 0}),
        ([[3, 97, 0], [66, 34, 0], [76, 24, 0]], {0: 1, 1: 0}),  # The model never gives the third label.
        ([[0, 7], [7, 0]], {0: 1, 1: 0}),  # The p-value is 1/128,
        ([[0, 6], [6, 0]], {}),  # and here it is 1/64.
        ([[60, 20, 20], [20, 60, 20], [20, 20, 60]], {}),
        ([[30, 38, 32], [37, 31, 32], [33, 33, 34]], {}),  # The model guesses.
        ([[0, 100], [0, 10]], {}),  # It always gives the rare label.
        ([[0, 30, 70], [0, 29, 71], [0, 31, 69]], {}),  # It favours some labels, whatever the row.
    ],
)
def test_labels_count_as_exchanged_only_on_clear_evidence(confusion, exchanged):
    assert exchanged_labels(np.array(confusion)) == exchanged
