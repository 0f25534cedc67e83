"""A user's ids, columns and tables, from the way in to every output."""

import json
import logging
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pytest

import nli_dist
from nli_dist.arguments.kept_columns import KeptColumns
from nli_dist.arguments.sets import named_sets
from nli_dist.data.synthetic import generate
from nli_dist.run.settings import resolve_config
from tests.support.tiny import read_lines, write_rows

ROWS = generate(60, 7)
MINE = [
    row | {"ref": f"{n:03}", "set": f"batch {n % 2}", "gold_label": "x", "note": f"n{n}"} for n, row in enumerate(ROWS)
]
FLAGS = ["--id-column", "ref", "--label-column", "label", "--keep", "note", "--keep", "set", "--keep", "gold_label"]


@pytest.mark.slow
def test_ids_and_kept_columns_reach_every_report(cli, trained, recipe):
    pd.DataFrame(MINE).to_csv("mine.csv", index=False)
    models, train = [trained(), trained("method.name=ldcrn")], recipe["data"]["train"]
    shared, by_id = ["--expert-data", train, "--out", "out", *FLAGS], {row["ref"]: row for row in MINE}
    for command, file, keys in [
        (["evaluate", models[0], "mine.csv"], "predictions", ["note", "input_set", "gold_label"]),
        (["compare", *models, "--on", "mine.csv"], "changes", ["note", "input_set", "gold_label"]),
        (["audit", "mine.csv", "--against", train], "hard", ["note", "set", "input_gold_label"]),
    ]:
        code, _, err = cli(*command, *shared)
        lines = read_lines(Path(f"out/{file}.jsonl"))
        assert code == 0 and lines and err.count("is written as 'input_") == 1
        for line in lines:
            row = by_id[line["id"]]
            assert list(line)[:4] == ["id", *keys] and line["hypothesis"] == row["hypothesis"]
            assert [line[key] for key in keys] == [row["note"], row["set"], "x"]
    assert cli("evaluate", models[0], "out/hard.jsonl", "--out", "again")[0] == 0
    again = read_lines(Path("again/predictions.jsonl"))
    assert [(line["id"], line["gold"]) for line in again] == [(line["id"], line["label"]) for line in lines]


def test_predict_keeps_the_given_label_apart_from_its_own(cli, trained):
    code, out, err = cli("predict", trained(), write_rows(Path("a.jsonl"), ROWS), "--keep", "label")
    lines = [json.loads(line) for line in out.splitlines()]
    assert code == 0 and "'label' is written as 'input_label'" in err
    assert [(line["id"], line.pop("input_label")) for line in lines] == [
        (n, row["label"]) for n, row in enumerate(ROWS, 1)
    ]
    assert lines == list(nli_dist.predict(trained(), ROWS))


def test_a_renamed_column_takes_no_other_kept_columns_name():
    own = KeptColumns.of(["label", "input_label", "id", "label"], ["label"])
    assert own.keys == {"label": "input_input_label", "input_label": "input_label", "id": "input_id"}


def test_sets_are_told_apart_from_rows_and_named(tmp_path):
    file, frame = write_rows(tmp_path / "a.jsonl", ROWS), pd.DataFrame(ROWS)
    for data, names in [
        (frame, ["data"]),
        (ROWS, ["data"]),
        ([row | {"path": "x"} for row in ROWS], ["data"]),
        ([ROWS, frame, file], ["data", "data-2", "a"]),
        ({"x": ROWS, "y": {"path": frame}}, ["x", "y"]),
        ({"path": file, "encoding": "cp1252"}, ["a"]),
        ([{"path": file}, frame], ["a", "data"]),
        ({"path": file}, ["path"]),
    ]:
        assert list(named_sets(data, None)) == names
    for data, message in [
        ({"path": file, "colums": {"label": "x"}}, "Did you mean 'columns'"),
        ({"x": {"columns": {}}}, "needs the key `path`"),
        (frame.to_dict("list"), "DataFrame"),
        (None, "DataFrame"),
    ]:
        with pytest.raises(nli_dist.InputError, match=message):
            named_sets(data, None)


def test_a_sets_own_settings_override_the_shared_ones(tmp_path):
    reading = {"columns": {"premise": "p", "label": "y"}, "labels": ["a", "b"], "skip_bad_rows": True}
    (given,) = named_sets({"path": ROWS, "columns": {"label": "z"}, "labels": None}, reading).values()
    options = given.options
    assert (options.columns.premise, options.columns.label, options.labels, options.skip_bad_rows) == (
        "p",
        "z",
        None,
        True,
    )


@pytest.mark.slow
def test_a_table_gives_the_results_of_its_file(trained, tmp_path):
    import datasets

    file, model = write_rows(tmp_path / "data.jsonl", ROWS), nli_dist.load_model(trained())
    names = {"entailment": "SUPPORTS", "neutral": "NOT ENOUGH INFO", "contradiction": "REFUTES"}
    renamed = pd.DataFrame(ROWS).assign(verdict=lambda frame: frame.label.map(names)).drop(columns="label")
    own = {"path": renamed, "columns": {"label": "verdict"}, "labels": {new: old for old, new in names.items()}}

    def results(data):
        audit = nli_dist.audit(data, against=data, expert_data=data, out=tmp_path / "out")
        compared = nli_dist.compare({"a": model, "b": model}, data, expert_data=data)
        naming = ("columns", "recipe", "next")  # these name the file or its columns
        reports = audit, compared, nli_dist.evaluate(model, data)
        found = [{key: value for key, value in report.items() if key not in naming} for report in reports]
        return found, list(nli_dist.predict(model, data))

    expected = results(file)
    for table in (ROWS, pd.DataFrame(ROWS), pa.Table.from_pylist(ROWS), datasets.Dataset.from_list(ROWS), own):
        assert results(table) == expected


def test_a_set_that_the_model_cannot_read_is_named_once(trained, caplog):
    rows = [{"premise": "一个男人在弹吉他", "hypothesis": "没有人在演奏音乐", "label": "neutral"}] * 3
    with caplog.at_level(logging.WARNING, "nli_dist"):
        nli_dist.evaluate(trained(), {"ocnli": rows})
    unknown, language = caplog.messages
    assert unknown.startswith("In ocnli, 100%") and language.startswith("ocnli: The text does not look English")


@pytest.mark.parametrize("name", ["audit", "evaluate", "compare", "predict", "promote"])
def test_each_function_documents_every_reading_setting(name):
    from nli_dist.config.read_options import ReadOptions

    assert all(f"`{key}`" in getattr(nli_dist, name).__doc__ for key in ReadOptions.model_fields)


def test_the_recipe_for_a_table_in_memory_names_a_copy_that_lasts(tmp_path):
    rows = generate(60, 0)
    nli_dist.audit(rows, out=tmp_path)
    config = resolve_config(str(tmp_path / "recipe.yaml"), [])
    assert Path(config.data.train).parent == tmp_path and read_lines(Path(config.data.train)) == rows
