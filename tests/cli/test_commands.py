import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import nli_dist
from nli_dist.data.synthetic import generate
from tests.support.commands import write_recipe
from tests.support.tiny import read_lines, texts, write_rows


def test_help_imports_nothing_heavy():
    heavy = "{'torch', 'ray', 'mlflow', 'transformers', 'pyarrow', 'numpy', 'pydantic', 'matplotlib'}"
    code = f"import sys, nli_dist.cli.main as m; m.app(['--help'], standalone_mode=False); print({heavy} & set(sys.modules))"
    output = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout
    assert "train" in output and output.endswith("set()\n")


def test_every_exported_name_resolves():
    assert all(callable(getattr(nli_dist, name)) for name in nli_dist.__all__)
    assert set(nli_dist.__all__) <= set(dir(nli_dist))


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("train.epoch=1", "Did you mean 'train.epochs'?"),
        ("data.train=absent.tsv", "absent.tsv"),
        ("data.train=columns.csv", "hypothesis"),
        ("data.train=typo.jsonl", "unknown label 'entailmnt'"),
        ("data.test.more=typo.jsonl", "unknown label 'entailmnt'"),
        ("data.train=empty.jsonl", "empty.jsonl"),
        ("data.train=one-label.jsonl", "two labels or more"),
        ("data.validation=500", "Cannot hold out 500 of 203"),
        ("encoder=./absent/encoder/here", "Cannot load the encoder './absent/encoder/here'"),
        ("encoder=.", "Should have a `model_type` key"),
        ("data.max_length=161", "more than the 160 tokens"),
        ("debias.expert=hypotesis", "Did you mean 'hypothesis'?"),
        ("output_dir=columns.csv", "is a file"),
        ("output_dir=taken", "has its own model"),
        ("output_dir=s3://key:hunter2@bucket/x", "Keep credentials out"),
    ],
)
def test_bad_input_exits_2_with_one_line_and_leaves_nothing(cli, recipe, tmp_path, override, message):
    rows = generate(30, 0)
    (tmp_path / "columns.csv").write_text("premise,claim_text,label\na,b,neutral\n")
    (tmp_path / "empty.jsonl").write_text("")
    (tmp_path / "taken/model").mkdir(parents=True)
    write_rows(tmp_path / "typo.jsonl", [*rows, rows[0] | {"label": "entailmnt"}])
    write_rows(tmp_path / "one-label.jsonl", [row | {"label": "neutral"} for row in rows])
    file = write_recipe(tmp_path, recipe)
    before = set(tmp_path.rglob("*"))
    code, out, err = cli("train", file, override)
    assert (code, out) == (2, "")
    assert err.splitlines()[-1].startswith("Error: ") and message in err.splitlines()[-1] and "hunter2" not in err
    assert set(tmp_path.rglob("*")) == before


def test_evaluate_prints_a_table_or_json_alone(cli, trained, recipe):
    stored = json.loads((trained() / "metrics.json").read_text())["sets"]["test"]
    code, out, _ = cli(
        "evaluate",
        trained(),
        recipe["data"]["test"]["test"],
        f"mine={recipe['data']['validation']}",
        "--json",
        "--stress-rows",
        0,
    )
    sets = json.loads(out)["sets"]
    assert (code, list(sets), sets["test"]) == (0, ["test", "mine"], stored)
    code, out, _ = cli("evaluate", trained() / "model", recipe["data"]["test"]["test"])
    assert code == 0 and f"{100 * stored['accuracy']:.1f}" in out


def test_predict_keeps_input_order_and_agrees_with_evaluate(cli, trained, recipe, tmp_path):
    folder, rows = trained("method.name=ldcrn"), read_lines(Path(recipe["data"]["validation"]))
    unlabelled = [
        {"id": number, "premise": row["premise"], "hypothesis": row["hypothesis"]} for number, row in enumerate(rows)
    ]
    code, out, _ = cli("predict", folder, write_rows(tmp_path / "new.jsonl", unlabelled))
    lines = [json.loads(line) for line in out.splitlines()]
    assert code == 0 and [{key: line[key] for key in unlabelled[0]} for line in lines] == unlabelled
    assert all(line["label"] == max(line["probabilities"], key=line["probabilities"].get) for line in lines)
    accuracy = sum(line["label"] == row["label"] for line, row in zip(lines, rows, strict=True)) / len(rows)
    assert accuracy == json.loads((folder / "metrics.json").read_text())["sets"]["validation"]["accuracy"]


def test_a_strength_can_be_overridden(trained):
    model, pairs = nli_dist.load_model(trained()), texts(generate(5, 9))
    assert model.predict(*pairs, strength=0) == model.predict(*pairs) != model.predict(*pairs, strength=1)
    with pytest.raises(nli_dist.InputError, match="does not offer the debiasing rule 'void'"):
        model.predict(*pairs, rule="void", strength=1)


@pytest.mark.parametrize(
    ("file", "content", "message"),
    [
        ("model.safetensors", "cut", "damaged or incomplete"),
        ("nli_dist.json", '{"format_version": 99}', "Upgrade nli-dist"),
    ],
)
def test_a_damaged_or_newer_model_is_named(cli, trained, recipe, tmp_path, file, content, message):
    shutil.copytree(trained() / "model", tmp_path / "model")
    (tmp_path / "model" / file).write_text(content)
    code, _, err = cli("predict", "model", recipe["data"]["validation"])
    assert code == 2 and message in err
