"""`--suite` in `evaluate` and `compare`: which files make a suite, and what is reported."""

import json
import shutil
from pathlib import Path

import pandas as pd
import pytest

import nli_dist
from nli_dist.arguments.suites import sets_and_suites
from nli_dist.data.suites import load_suite
from nli_dist.data.synthetic import generate
from nli_dist.labels import BINARY
from tests.support.classifiers import save_classifier
from tests.support.suites import expected_scores, set_values, suite_rows, write_suite
from tests.support.tiny import read_lines, write_rows

LEARNS = "train.max_steps=60", "train.eval_every=60", "train.checkpoint_every=60"


@pytest.fixture(scope="module")
def stock(tmp_path_factory):
    return save_classifier(tmp_path_factory.mktemp("stock"))


def read(suites, reading=None):
    folders = sets_and_suites(None, suites, reading)[1]
    return {name: load_suite(each.source, each.options, each.cache) for name, each in folders.items()}


def test_suites_are_named_after_their_folders(tmp_path, monkeypatch):
    for folder in ("a/dev", "b/dev", "b/test"):
        write_suite(tmp_path / folder)
    monkeypatch.chdir(tmp_path / "a/dev")
    for given, names in [
        (".", ["dev"]),
        (["../dev/", Path("../../b/test")], ["dev", "test"]),
        (["./", "../../b/dev/", "mine=../../b/dev"], ["a/dev", "b/dev", "mine"]),
        ({"x": ".", "y": {"path": ".", "encoding": "cp1252"}}, ["x", "y"]),
        ({"path": "."}, ["dev"]),
    ]:
        assert list(sets_and_suites(None, given, None)[1]) == names
    with pytest.raises(nli_dist.InputError, match="Two suites are named 'x'"):
        sets_and_suites(None, ["x=.", "x=../../b/dev"], None)


def test_each_data_file_is_a_set_and_whatever_else_may_be_data_is_named(tmp_path, caplog):
    folder = Path(write_suite(tmp_path / "suite"))
    for name in ("README.md", "README.txt", "LICENSE", "licence.txt", ".hidden.jsonl", "make.py", "notes.bin"):
        (folder / name).write_text("Some prose.")
    for name in ("older", ".git"):
        write_suite(folder / name)
    shutil.copy(folder / "three.jsonl", folder / "two.jsonl")
    assert list(read(folder)["suite"]) == ["facts", "three", "two.csv", "two.jsonl", "wee"]
    assert caplog.messages[0] == f"{folder}: not read as part of the suite: notes.bin, older/."


def test_a_named_column_is_used_in_the_files_that_have_it(tmp_path, caplog):
    folder = Path(write_suite(tmp_path / "suite"))
    own = pd.DataFrame(generate(30, 0)).rename(columns={"premise": "source"}).assign(doc=1)
    own.to_csv(folder / "own.csv", index=False)
    suite = read(folder, {"columns": {"premise": "source", "group": "doc"}})["suite"]
    assert {name: rows.names.get("group") for name, rows in suite.items() if rows.names["premise"] == "source"} == {
        "own": "doc"
    }
    assert "no column 'source' in facts, three, two, wee" in caplog.text and "no column 'doc'" in caplog.text


@pytest.mark.slow
def test_a_suite_in_a_bucket_is_the_same_suite(s3, tmp_path):
    folder = Path(write_suite(tmp_path / "dev"))
    (folder / "README.md").write_text("Some prose.")
    for file in folder.iterdir():
        (s3 / "dev" / file.name).write(file.read_bytes())
    (s3 / "dev/older/a.jsonl").write((folder / "wee.jsonl").read_bytes())
    here, there = ({n: rows.fingerprint for n, rows in read(path)["dev"].items()} for path in (folder, f"{s3}/dev/"))
    assert here == there and len(here) == 4


@pytest.mark.slow
@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("", "Name at least one set to score, or a suite"),
        ("--suite absent", "The suite absent does not exist"),
        ("--suite good/two.csv", "is not a folder"),
        ("--suite empty", "The suite empty has no data files"),
        ("--suite parent", "It has dev/, but only a file"),
        ("--suite zipped", "format is not supported: more.zip"),
        ("--suite many", "The limit is 100 sets"),
        ("--suite entailment", "entailment/a.jsonl has no row that is not entailed"),
        ("--suite contradiction", "contradiction/a.jsonl has no row that is entailed"),
        ("--suite spam", "unknown label 'spam'"),
        ("--suite good --model-labels yes,maybe,no", "the labels of the model are yes, maybe, no"),
        ("--suite good --slice genre", "cannot slice by or keep the column 'genre'"),
        ("--suite good --out good", "would become part of"),
    ],
)
def test_a_bad_suite_exits_2_and_writes_nothing(cli, stock, tmp_path, arguments, message):
    for name in ("good", "zipped", "parent/dev"):
        write_suite(tmp_path / name)
    for name in ("empty", "many", "entailment", "contradiction", "spam"):
        (tmp_path / name).mkdir()
    for name in ("zipped/more.zip", "empty/README.md", *(f"many/{n}.csv" for n in range(101))):
        (tmp_path / name).touch()
    for label in ("entailment", "contradiction", "spam"):
        write_rows(tmp_path / label / "a.jsonl", [row | {"label": label} for row in generate(5, 0)])
    code, out, err = cli("evaluate", stock, *arguments.split())
    assert (code, out) == (2, "") and message in err and not list(tmp_path.rglob("report.html"))


@pytest.mark.slow
def test_evaluate_scores_a_suite_alone_as_it_scores_a_two_way_set(cli, trained, tmp_path):
    folder, sets = Path(write_suite(tmp_path / "dev")), suite_rows()
    sets["three"] += [{"premise": "🎸", "hypothesis": "a man", "label": label} for label in ("entailment", "neutral")]
    write_rows(folder / "three.jsonl", [*sets["three"], sets["three"][0] | {"label": "-"}])
    model = nli_dist.load_model(trained(*LEARNS))
    scores, mean = expected_scores(model, sets, rule="expert", strength=0.3)

    code, out, _ = cli("evaluate", trained(*LEARNS), "--suite", "dev/", "--rule", "expert", "--strength", 0.3)
    result = json.loads((tmp_path / "reports/evaluate/evaluation.json").read_text())
    suite = result["suites"]["dev"]
    assert (
        code == 0
        and result["sets"] == {}
        and set_values(suite) == pytest.approx(scores)
        and len({*scores.values()}) > 2
    )
    assert suite["mean"] == pytest.approx(mean) and suite["floors"]["commonest"] == 0.5
    assert f"a mean balanced accuracy of {mean:.1%}" in out and "mean of 4 sets" in out and "word overlap %" in out
    assert "2 rows were unreadable, and counted as wrong (2 in three)" in out and "1 row was left out" in out
    lines = read_lines(tmp_path / "reports/evaluate/predictions.jsonl")
    assert [line["set"] for line in lines] == [f"dev/{name}" for name, rows in sets.items() for _ in rows]
    both = nli_dist.evaluate(model, folder / "two.csv", suites=folder)
    assert both["sets"]["two"]["balanced_accuracy"] == pytest.approx(set_values(both["suites"]["dev"])["two"])


@pytest.mark.slow
def test_compare_takes_models_with_different_labels(cli, trained, tmp_path):
    models = {"three": trained(*LEARNS)}
    for name, labels in {"two": BINARY[::-1], "facts": ("contradiction", "entailment")}.items():
        models[name] = save_classifier(tmp_path / name, labels=labels)
    expected = {name: expected_scores(nli_dist.load_model(path), suite_rows()) for name, path in models.items()}
    result = nli_dist.compare(models, suites=write_suite(tmp_path / "dev"), out=tmp_path / "out")
    suite = result["suites"]["dev"]
    assert suite["mean"] == pytest.approx({name: mean for name, (_, mean) in expected.items()})
    changes = pd.DataFrame(read_lines(tmp_path / "out/changes.jsonl"))
    for name in ("two", "facts"):
        scores = suite["models"][name]
        assert scores["difference"]["balanced_accuracy"] == pytest.approx(expected[name][1] - expected["three"][1])
        for key, each in scores["sets"].items():
            change = each["difference"]["balanced_accuracy"]
            assert change == pytest.approx(expected[name][0][key] - expected["three"][0][key])
    assert "difference" not in suite["models"]["three"] and "dev/three" in set(changes["set"])
    code, out, _ = cli("compare", models["three"], models["three"], "--suite", "a=dev", "--suite", "dev")
    assert code == 0 and out.count("do not differ significantly on the mean of the suite") == 2 and "suite a" in out
