"""`audit` on sets whose texts repeat, and against another set."""

import random
import shlex

import numpy as np
import pytest
import yaml

import nli_dist
from nli_dist.data.synthetic import generate
from nli_dist.evaluation import audit as auditing
from nli_dist.evaluation import partial_input as one_text
from nli_dist.labels import NLI
from nli_dist.run.searches import Search
from nli_dist.run.settings import read_values, resolve_config
from nli_dist.run.studies import Study
from tests.support.claims import crossed_claims, fixed_claims, repeated_claims
from tests.support.tiny import read_lines, write_rows


def cued(count, texts, seed=0, labels=NLI):
    """Rows with no repeated text, in which each of `texts` names the label."""
    rng, rows = random.Random(seed), []
    for number in range(count):
        row = {"label": labels[number % len(labels)]}
        for text in ("premise", "hypothesis"):
            cue = row["label"] if text in texts else rng.choice(labels)
            row[text] = f"the {text} {seed}x{number} is {cue}"
        rows.append(row)
    return rows


def recipe_in(folder):
    return yaml.safe_load((folder / "recipe.yaml").read_text())


def test_repeated_claims_are_counted_and_are_no_shortcut(tmp_path):
    rows = [row | {"topic": row["hypothesis"]} for row in repeated_claims()]
    audit = nli_dist.audit(rows, out=tmp_path, slices=["topic"])
    groups = audit["groups"]
    assert (groups["n"], groups["by"], groups["premise"]["distinct"]) == (200, "hypothesis", 2000)
    assert groups["hypothesis"] == {"distinct": 200, "rows_across_groups": 0}
    sentence = (
        "The 2,000 rows have 2,000 distinct premises and 200 distinct hypotheses. Grouping by hypothesis gives 200"
    )
    assert sentence in " ".join(audit["findings"]) and sentence in (tmp_path / "report.html").read_text()
    assert audit["findings"][0].startswith("No shortcut stands out") and "will share" not in " ".join(audit["findings"])
    low, high = audit["hypothesis_only"]["interval"]
    assert low < 1 / 3 < high and high - low > 0.1  # 2,000 independent rows would give 0.04
    assert not any(own["significant"] for own in audit["slices"]["topic"].values())
    assert "debias" not in recipe_in(tmp_path)


def test_claims_that_are_too_few_to_hold_out_are_said_to_be_shared(tmp_path):
    rows = [row | {"firm": f"firm {number // 34}"} for number, row in enumerate(fixed_claims())]
    plain = nli_dist.audit(rows)
    named = nli_dist.audit(rows, reading={"columns": {"group": "firm"}}, out=tmp_path)
    for audit, words in ((plain, "by premise gives 60 groups"), (named, "by the column 'firm' gives 30 groups")):
        found = " ".join(audit["findings"])
        assert words in found and "will share hypotheses with the training rows: with only 17," in found
        assert audit["groups"]["hypothesis"] == {"distinct": 17, "rows_across_groups": 1020}
    assert named["hypothesis_only"]["groups"] == 30
    assert recipe_in(tmp_path)["data"]["columns"] == {"group": "firm"}


def test_where_both_texts_repeat_the_hold_out_is_said_to_share_the_passages():
    audit = nli_dist.audit(crossed_claims())
    assert audit["groups"]["by"] == "hypothesis" and "A hold-out will share premises" in " ".join(audit["findings"])


def test_three_claims_to_a_premise_need_no_remark():
    rows = [row | {"premise": f"the scene {number // 3}"} for number, row in enumerate(cued(90, []))]
    audit = nli_dist.audit(rows)
    assert (audit["groups"]["n"], audit["groups"]["by"]) == (30, "premise") and len(audit["findings"]) == 1


@pytest.mark.slow
def test_contractnli_has_17_claims(shared):
    contracts = shared / "data/documents/dev/contractnli.parquet"
    audit = nli_dist.audit(contracts, reading={"columns": {"group": "doc"}})
    assert "61 distinct premises and 17 distinct hypotheses" in audit["findings"][1] and audit["groups"]["n"] == 61
    assert audit["hypothesis_only"]["significant"] and not any(audit["words"].values())


@pytest.mark.parametrize("repeated", [True, False])
def test_one_claim_many_times_is_no_evidence_but_many_claims_are(repeated):
    claims = [f"zinc is not a cure {0 if repeated else number}" for number in range(30)]
    rows = cued(600, []) + [
        {"premise": f"study {number}", "hypothesis": claim, "label": "contradiction"}
        for number, claim in enumerate(claims)
    ]
    audit = nli_dist.audit(rows)
    assert audit["artifacts"]["negation"]["n"] == 30 and audit["artifacts"]["negation"]["significant"] != repeated
    assert {cue["word"] for cue in audit["words"]["contradiction"]} == (
        set() if repeated else {"zinc", "not", "a", "cure"}
    )


def test_a_set_larger_than_the_sample_is_counted_whole_and_has_its_floor_from_the_scored_rows(monkeypatch):
    monkeypatch.setattr(auditing, "SAMPLE_ROWS", 300)
    monkeypatch.setattr(one_text, "SAMPLE_BYTES", 20_000)
    rows = [row | {"premise": row["premise"].rjust(200, "x")} for row in cued(2400, ["hypothesis"])]
    audit = nli_dist.audit(rows)
    assert (audit["hypothesis_only"]["n"], audit["premise_only"]["n"]) == (300, 100)
    assert [(cue["word"], cue["count"]) for cue in audit["words"]["neutral"]] == [("neutral", 800)]
    drawn = np.random.default_rng(0).choice(2400, 300, replace=False)
    floor = np.bincount(drawn % 3).max() / 300
    assert audit["hypothesis_only"]["majority"] == floor > audit["majority"] and f"{floor:.1%}" in audit["findings"][0]


def test_the_other_sets_shared_premises_and_hypotheses_are_counted():
    train, test = cued(60, []), cued(50, [], seed=1)
    for number in range(46):
        test[number]["premise"] = train[number // 2]["premise"].upper() + "!"
    for number in range(47, 50):
        test[number]["hypothesis"] = train[0]["hypothesis"]
    audit = nli_dist.audit(train, against={"test": test})
    assert [audit["leakage"]["test"][key] for key in ("n", "shared_premise", "shared_hypothesis")] == [0, 46, 3]
    assert "share a premise with this set: 46 (92.0%)" in " ".join(audit["findings"])


@pytest.mark.parametrize("works", ["hypothesis", "premise", None])
def test_the_recipe_subtracts_the_shortcut_that_works_on_the_other_set(tmp_path, works):
    train = [row | {"hypothesis": row["hypothesis"] + " too"} for row in cued(150, ["premise", "hypothesis"])]
    audit = nli_dist.audit(train, against={"test": cued(150, [works], seed=1)}, out=tmp_path)
    for text in ("premise", "hypothesis"):
        scores = audit["leakage"]["test"][f"{text}_only"]
        assert audit[f"{text}_only"]["significant"] and scores["majority"] == 1 / 3
        assert (scores["accuracy"] == 1) == scores["significant"] == (text == works)
    recipe = recipe_in(tmp_path)
    assert recipe.get("debias") == (works and {"rule": "expert", "expert": works})
    assert "warmup_steps" not in recipe["train"] and "'test'" in (tmp_path / "recipe.yaml").read_text()


def test_without_a_set_that_can_judge_the_recipe_follows_the_held_out_scores(tmp_path):
    unrelated = cued(30, [], seed=1, labels=("yes", "no"))
    audit = nli_dist.audit(cued(150, ["premise"]), against={"other": unrelated}, out=tmp_path)
    assert audit["leakage"]["other"]["premise_only"] is None and "were not scored on other" in audit["findings"][-1]
    assert recipe_in(tmp_path)["debias"] == {"rule": "expert", "expert": "premise"}


def test_intervals_on_the_other_set_count_its_groups():
    once = cued(60, [], seed=1)
    tenfold = [row | {"premise": f"{row['premise']} {copy}"} for row in once for copy in range(10)]
    found = nli_dist.audit(cued(90, ["hypothesis"]), against={"once": once, "tenfold": tenfold})["leakage"]
    small, large = (found[name]["hypothesis_only"] for name in ("once", "tenfold"))
    assert (large["n"], large["groups"]) == (600, 60) and large["interval"] == pytest.approx(
        small["interval"], abs=0.01
    )


def test_two_way_and_three_way_sets_are_scored_as_entailed_or_not():
    def two_way(rows):
        return [row | {"label": "entailment" if row["label"] == "entailment" else "non-entailment"} for row in rows]

    first, second = cued(90, ["hypothesis"]), cued(60, ["hypothesis"], seed=1)
    for train, test in ((first, two_way(second)), (two_way(first), second)):
        scores = nli_dist.audit(train, against={"test": test})["leakage"]["test"]["hypothesis_only"]
        assert (scores["n"], scores["accuracy"], scores["majority"]) == (60, 1, 2 / 3)
    audit = nli_dist.audit([row for row in first if row["label"] != "neutral"], against={"test": second})
    assert "on the 40 rows of test with this set's labels" in audit["findings"][-1]


def test_every_next_step_uses_the_clean_file_that_the_first_one_makes(cli, tmp_path):
    rows, clean = generate(60, 0), "reports/curate/clean.jsonl"
    write_rows(tmp_path / "set.jsonl", rows + rows[:5])
    steps = nli_dist.audit("set.jsonl", out="out")["next"]
    curate, train, tune, _, doubts = (shlex.split(step.partition(": nli-dist ")[2]) for step in steps)
    assert cli(*curate)[0] == 0 and len(read_lines(tmp_path / clean)) == 60
    assert b"<h1>Curation of set.jsonl<" in (tmp_path / "reports/curate/report.html").read_bytes()
    assert (train, tune) == tuple([command, "out/recipe.yaml", f"data.train={clean}"] for command in ("train", "tune"))
    assert doubts[:4] == ["curate", clean, "--run", "RUN"] and cli(*doubts[:2], *doubts[4:])[0] == 0

    config, search = resolve_config(train[1], train[2:]), Search.check(read_values("tune", tune[1], tune[2:]))
    trials = [search.trial_config(params) for params in search.examples()]
    assert {each.data.train for each in (config, *trials)} == {clean}
    assert min(each.train.lr for each in trials) < config.train.lr < max(each.train.lr for each in trials)
    for overrides in (["tune.trials=2"], ["train.lr=null"]):
        with pytest.raises(nli_dist.InputError, match="This recipe is a search"):
            resolve_config(train[1], overrides)

    (tmp_path / "out/recipe.yaml").write_text("seed: 3\n")
    assert any(step.endswith(f"add data.train={clean}") for step in nli_dist.audit("set.jsonl", out="out")["next"])
    assert nli_dist.audit(write_rows(tmp_path / "tidy.jsonl", rows), out="new")["next"][0].endswith("new/recipe.yaml")


@pytest.mark.parametrize("own_expert", [True, False])
def test_hard_is_relative_to_a_labels_share(tmp_path, own_expert):
    def hard_labels(make):
        nli_dist.audit(make(0), out=tmp_path, hard=True, expert_data=None if own_expert else make(1))
        return [line["label"] for line in read_lines(tmp_path / "hard.jsonl")]

    def rare(seed):
        """A word marks 100 rows, of which 20 have the rare label, as do 20 of the other 900."""
        return [
            {
                "premise": f"p {seed} {n}",
                "hypothesis": f"{seed}x{n} {'marked' if n < 100 else 'plain'}",
                "label": "rare" if 80 <= n < 120 else "usual",
            }
            for n in range(1000)
        ]

    def six(seed):
        rng = random.Random(seed)
        claims = (" ".join(f"w{rng.randrange(60)}" for _ in range(6)) for _ in range(1000))
        return [{"premise": f"p {n}", "hypothesis": h, "label": rng.choice("uvwxyz")} for n, h in enumerate(claims)]

    labels = hard_labels(rare)
    assert (labels.count("rare"), labels.count("usual")) == (20, 80)  # the rows on which the word misleads
    assert 500 < len(hard_labels(six)) < 700


def test_a_small_set_with_nlis_labels_starts_from_a_model_that_knows_nli_unless_an_encoder_is_given(tmp_path):
    nli_dist.audit(generate(90, 0), out=tmp_path / "nli")
    train = resolve_config(tmp_path / "nli/recipe.yaml", []).train
    assert (train.init_from, train.keep_initial) == ("cross-encoder/nli-deberta-v3-small", 0.5)
    config = resolve_config(tmp_path / "nli/recipe.yaml", ["encoder=mine"])
    assert (config.encoder, config.train.init_from, config.train.keep_initial) == ("mine", None, 0)
    study = Study.check(
        read_values("study", tmp_path / "nli/recipe.yaml", ["study.variants={a: {}, b: {encoder: mine}}"])
    )
    assert [study.configs()[name, 0].train.init_from for name in "ab"] == [train.init_from, None]
    nli_dist.audit([row | {"label": row["label"][-3:]} for row in generate(90, 0)], out=tmp_path / "other")
    assert "init_from" not in recipe_in(tmp_path / "other")["train"]
