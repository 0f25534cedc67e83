import json
import random
import shlex
from pathlib import Path

import pytest

import nli_dist
from nli_dist.data.synthetic import generate
from nli_dist.labels import NLI
from nli_dist.run.planning import plan_run
from nli_dist.run.settings import resolve_config
from tests.support.commands import run
from tests.support.own import readme_commands
from tests.support.tiny import read_lines, texts, write_rows

FAULTY = """\
ref,source,claim,verdict,desk
a1,A man runs.,He moves.,SUPPORTS,x
a2,A man runs.,He sleeps.,REFUTES,x
a3,a man runs. ,HE MOVES.,SUPPORTS,y
a4,A man runs.,He sleeps.,SUPPORTS,y
a5,A dog barks.,It is loud.,SUPPORTS,x
a6,A dog barks.,It is red.,,x
broken
a8,,It is red.,REFUTES,x
a9,A cat eats.,It fasts.,REFUTES,y
broken again
"""
FLAGS = shlex.split("--id-column ref --premise-column source --label-column verdict")
FLAGS += ["--labels", "SUPPORTS=entailment,REFUTES=contradiction"]


@pytest.fixture
def faulty(tmp_path):
    (tmp_path / "claims.csv").write_text(FAULTY)
    (tmp_path / "test.csv").write_text("source,claim\nA DOG barks.,It is loud.\n")
    return ["curate", "claims.csv", *FLAGS, "--skip-bad-rows"]


def test_every_row_has_its_flags_and_every_dropped_one_its_reason(cli, faulty, tmp_path):
    code, out, err = cli(*faulty, "--against", "test.csv", "--keep", "desk")
    assert code == 0 and "1 repeats an earlier row, 2 have a pair" in out and "1 is in test too" in out, err
    lines = read_lines(tmp_path / "reports/curate/rows.jsonl")
    assert [[line[key] for key in ("id", "duplicate_of", "conflict", "leak", "dropped")] for line in lines] == [
        ["a1", None, False, False, None],
        ["a2", None, True, False, None],
        ["a3", "a1", False, False, "repeat"],
        ["a4", None, True, False, None],
        ["a5", None, False, True, "leak"],
        ["a6", *[None] * 4],
        [None] * 5,
        ["a8", *[None] * 4],
        ["a9", None, False, False, None],
        [None] * 5,
    ]
    assert lines[2]["desk"] == "y" and lines[7]["problem"] == "the premise is empty." and "label_doubt" not in lines[0]

    def without(*ids):
        return "".join(line for line in FAULTY.splitlines(True) if not line.startswith(ids))

    assert (tmp_path / "reports/curate/clean.csv").read_text() == without("a3", "a5")
    assert cli(*faulty, "--drop", "conflicts")[0] == 0
    assert (tmp_path / "reports/curate/clean.csv").read_text() == without("a2", "a3", "a4")
    assert (tmp_path / "claims.csv").read_text() == FAULTY and ">claim</th>" in (
        tmp_path / "reports/curate/report.html"
    ).read_text()


def test_it_writes_over_neither_its_input_nor_an_edited_file(cli, faulty, tmp_path):
    assert cli(*faulty)[0] == 0
    clean = tmp_path / "reports/curate/clean.csv"
    code, _, err = cli("curate", clean, *faulty[2:])
    assert code == 2 and "would be written over" in err
    clean.write_text(edited := clean.read_text().replace("REFUTES", "SUPPORTS"))
    code, _, err = cli(*faulty)
    assert code == 2 and "was edited" in err and clean.read_text() == edited


@pytest.mark.parametrize(
    ("drop", "message"),
    [
        ("doubted", "--run"),
        ("conflcts", "Did you mean 'conflicts'"),
        ("z-filter=30", "from 0 to 1"),
        ("conflicts=0.5", "no share"),
    ],
)
def test_a_wrong_kind_is_refused(cli, faulty, drop, message):
    code, _, err = cli(*faulty, "--drop", drop)
    assert code == 2 and message in err


def numbered(rows):
    return [row | {"premise": f"{row['premise']} {n}"} for n, row in enumerate(rows)]


def test_the_shortcut_score_finds_a_planted_cue_and_z_filtering_weakens_it(tmp_path):
    rows = numbered(generate(2400, 0))
    result = nli_dist.curate(rows, drop="z-filter=60%", out=tmp_path)
    cues = dict(zip(NLI, ("Clearly", "Today", "Actually"), strict=True))
    marked = [
        (line, row["hypothesis"].startswith(cues[row["label"]]))
        for line, row in zip(read_lines(tmp_path / "rows.jsonl"), rows, strict=True)
    ]
    assert sum((line["shortcut"] > 0.4) == cued for line, cued in marked) > 0.97 * len(rows)
    dropped = [cued for line, cued in marked if line["dropped"] == "z-filter"]
    assert 0.5 * len(rows) < len(dropped) <= 0.6 * len(rows) and sum(dropped) > 0.98 * len(dropped)
    assert result["after"]["n"] == result["kept"] == len(rows) - len(dropped)
    assert result["after"]["hypothesis_only"]["accuracy"] < result["before"]["hypothesis_only"]["accuracy"] - 0.15


def test_random_labels_give_no_shortcut_and_lose_no_row_to_z_filtering(tmp_path):
    luck = random.Random(0)
    rows = [
        {"premise": f"p {n}", "hypothesis": f"w{n // 2} x{n // 2}", "label": label}
        for n in range(0, 900, 2)
        for label in [luck.choice(NLI)]
    ]
    rows += [row | {"premise": f"{row['premise']} again"} for row in rows]  # an expert that saw the twin would know
    assert nli_dist.curate(rows, drop={"z-filter": 0.5}, out=tmp_path)["kept"] == len(rows)
    assert max(line["shortcut"] for line in read_lines(tmp_path / "rows.jsonl")) < 0.45


@pytest.mark.slow
def test_a_run_doubts_the_flipped_labels(trained, tmp_path):
    rows = generate(700, 0, giveaway_share=1)
    rows = list({(row["premise"], row["hypothesis"]): row for row in rows}.values())[:600]
    flipped = [row | {"label": NLI[NLI.index(row["label"]) - 1]} if n % 20 == 0 else row for n, row in enumerate(rows)]
    file = write_rows(tmp_path / "flipped.jsonl", flipped)
    folder = trained(
        f"data.train={file}",
        "train={epochs: 5, batch_size: 25, lr: 3e-3, warmup_steps: 2}",
        "debias={rule: expert, strength: 1}",
    )
    result = nli_dist.curate(file, run=folder, drop=["doubted=0.05"], out=tmp_path / "out")
    lines = read_lines(tmp_path / "out/rows.jsonl")
    assert [line["id"] for line in lines if line["dropped"]] == list(range(1, 601, 20))
    assert [line["suggested_label"] for line in lines] == [row["label"] for row in rows]
    assert max(line["confidence"] for line in lines[::20]) < 0.4 < min(line["confidence"] for line in lines[1::20])
    assert (
        len(result["examples"]["doubted"]) == 25 and "The map shows the" in (tmp_path / "out/report.html").read_text()
    )
    model = nli_dist.load_model(folder)
    model.temperature = 1
    plain = model.predict(*texts(rows[:1]), rule="none")[0]["probabilities"]
    assert lines[0]["label_doubt"] == pytest.approx(1 - plain[flipped[0]["label"]], abs=1e-5)
    nli_dist.curate(file, run=model, out=tmp_path / "bare")
    assert read_lines(tmp_path / "bare/rows.jsonl")[0]["confidence"] is None


def test_a_row_that_the_run_cannot_read_is_neither_doubted_nor_labelled(cli, trained, tmp_path):
    rows = numbered(generate(20, 0))
    rows[3] |= {"premise": "🙂🙂", "hypothesis": "🙃"}
    rows[19] |= {"hypothesis": "แมวนอนหลับ"}
    file = write_rows(tmp_path / "set.jsonl", rows)
    result = nli_dist.curate(file, run=trained(), drop="doubted=1", out=tmp_path / "out")
    kept = [line for line in read_lines(tmp_path / "out/rows.jsonl") if not line["dropped"]]
    assert [(line["id"], line["label_doubt"], line["suggested_label"]) for line in kept] == [
        (4, None, None),
        (20, None, None),
    ]
    assert "knows no word" in kept[0]["problem"] and (result["unreadable"], len(result["examples"]["doubted"])) == (
        2,
        18,
    )

    code, out, err = cli("predict", trained(), file)
    lines, wanted = (
        [json.loads(line) for line in out.splitlines()],
        nli_dist.load_model(trained()).predict(*texts(rows)),
    )
    assert code == 0 and "2 pairs could not be scored" in err and [line["id"] for line in lines] == list(range(1, 21))
    assert [line["id"] for line in lines if line["label"] is None] == [4, 20]
    assert [(line["label"], line.get("error")) for line in lines] == [
        (own["label"], own.get("error")) for own in wanted
    ]
    assert [line["label"] for line in nli_dist.predict(trained(), rows[3:4])] == [None]


def test_an_audit_slices_says_what_is_next_and_writes_a_recipe_that_suits(cli, encoders, tmp_path):
    rows = [row | {"desk": "ab"[row["label"] == "neutral" and n % 4 > 0]} for n, row in enumerate(generate(900, 0))]
    rows = [{"what was said" if key == "hypothesis" else key: value for key, value in row.items()} for row in rows]
    command = [
        "audit",
        write_rows(tmp_path / "my set.jsonl", rows),
        "--hypothesis-column",
        "what was said",
        "--slice",
        "desk",
    ]
    code, out, _ = cli(*command, "--json")
    result, recipe = json.loads(out), tmp_path / "reports/audit/recipe.yaml"
    assert code == 0 and result["slices"]["desk"]["b"]["labels"]["neutral"] == 1
    assert result["findings"][0].startswith("The hypothesis alone (what was said)") and any(
        "desk 'b'" in text for text in result["findings"]
    )
    assert cli(*shlex.split(result["next"][0].partition(": nli-dist ")[2]))[0] == 0
    config = plan_run(resolve_config(recipe, [f"encoder={encoders('bert')}", "output_dir=run"])).config
    assert (config.debias.rule, config.data.slices) == ("expert", ("desk",))
    assert "nli-dist train reports/audit/recipe.yaml" in cli(*command)[1]
    recipe.write_text(edited := f"{recipe.read_text()}seed: 3\n")
    assert cli(*command)[0] == cli(*command)[0] == 0 and recipe.read_text() == edited


@pytest.mark.slow
def test_the_readmes_commands_run_in_order_on_a_csv_with_its_own_names(encoders, tmp_path):
    names = dict(zip(NLI, ("SUPPORTS", "UNSURE", "REFUTES"), strict=True))
    for file, rows in (("claims.csv", generate(400, 0)), ("test.csv", generate(60, 1) + generate(3, 0))):
        lines = (f"c{n},{row['premise']},{row['hypothesis']},{names[row['label']]}\n" for n, row in enumerate(rows))
        (tmp_path / file).write_text("ref,source,statement,verdict\n" + "".join(lines))
    for command in readme_commands("Your own data"):
        run(*command, *[f"encoder={encoders('bert')}", "train.max_steps=5"] * (command[0] == "train"), cwd=tmp_path)
    assert sum(line["leak"] for line in read_lines(tmp_path / "reports/curate/rows.jsonl")) >= 3
    assert ">statement<" in (tmp_path / "reports/compare/report.html").read_text()


@pytest.mark.slow
def test_a_cluster_gives_the_same_rows(trained, tmp_path):
    command = [
        "curate",
        write_rows(tmp_path / "set.jsonl", generate(2300, 0)),
        "--run",
        trained(),
        "--drop",
        "z-filter",
    ]
    nli_dist.curate(command[1], run=trained(), drop="z-filter", out=tmp_path / "here")
    run(*command, "--cluster", cwd=tmp_path)
    here, there = (read_lines(Path(tmp_path, folder, "rows.jsonl")) for folder in ("here", "reports/curate"))
    assert there == [pytest.approx(line, abs=1e-5) for line in here]


def test_beside_two_way_rows_neutral_is_still_no_repeat_of_contradiction():
    labels = ["neutral", "contradiction", "non-entailment", "entailment"]
    rows = [
        {"premise": premise, "hypothesis": "b", "label": label} for premise, label in zip("aacd", labels, strict=True)
    ]
    assert nli_dist.curate(rows)["flagged"] == {"repeat": 0, "conflict": 2, "leak": 0}


def test_the_recipe_of_a_file_with_no_header_reads_it_so(cli, encoders, tmp_path):
    (tmp_path / "bare.csv").write_text("".join(",".join(row.values()) + "\n" for row in generate(60, 0)))
    assert cli("audit", "bare.csv", "--no-header")[0] == 0
    recipe = tmp_path / "reports/audit/recipe.yaml"
    assert plan_run(resolve_config(recipe, [f"encoder={encoders('bert')}", "output_dir=run"])).sets.labels == NLI
