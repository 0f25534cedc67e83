"""Reports name the shortcut that a model has, and none that it lacks. These models answer by rules that are known."""

import random
import zlib
from types import SimpleNamespace

import numpy as np
import pytest
from scipy import stats

import nli_dist
from nli_dist.evaluation.answers import Answers, AnswersPart
from nli_dist.evaluation.controls import contrast, matched_accuracy
from nli_dist.evaluation.debias import Logits
from nli_dist.evaluation.significance import fisher_p_value
from nli_dist.inference.classifier import Classifier
from nli_dist.labels import NLI


class ByRule(Classifier):
    """The premise states the label. `answer` takes that, the hypothesis, and a random number of the pair's own."""

    labels, method_name, max_length = NLI, "by rule", 512

    def __init__(self, answer, sure=0.8):
        self.answer, self.sure = answer, sure

    def warn_of_unknown(self, name, premises, hypotheses):
        return False

    def unreadable(self, premises, hypotheses):
        return [None] * len(premises)

    def _network_logits(self, premises, hypotheses, rules):
        answers = [
            self.answer(
                SimpleNamespace(gold=p.partition(" ")[0], text=h, luck=random.Random(zlib.crc32((p + h).encode())))
            )
            for p, h in zip(premises, hypotheses, strict=True)
        ]
        return Logits(np.log([[self.sure if a == label else (1 - self.sure) / 2 for label in NLI] for a in answers]))


def rows(count=3000, seed=0):
    """Long premises are mostly entailment, and negations mostly contradiction."""
    luck, made = random.Random(seed), []
    for n in range(count):
        label = luck.choice(NLI)
        long, negated = (luck.random() < (0.6 if label == usual else 0.15) for usual in ("entailment", "contradiction"))
        premise = f"{label} is what they have in the story {n}{' and it goes on and on for a while' * long}"
        claim = f"the people {'are not' if negated else 'really are'} with some of those things"
        made.append({"key": f"r{n}", "source": premise, "claim": claim, "label": label, "desk": "abc"[n % 3]})
    return made


def reads(row):
    return row.gold if row.luck.random() < 0.7 else row.luck.choice(NLI)


READING = {"columns": {"id": "key", "premise": "source"}}
READER = ByRule(reads)
LEANER = ByRule(lambda row: "contradiction" if " not " in row.text else reads(row), sure=0.99)
FAVOURER = ByRule(lambda row: "entailment" if row.luck.random() < 0.5 else reads(row))


def test_the_exact_test_is_fishers_and_adds_up_over_strata():
    fisher = stats.fisher_exact([[9, 3], [4, 16]], alternative="greater").pvalue
    assert fisher_p_value([9], [12], [4], [20]) == pytest.approx(fisher)
    assert fisher_p_value([1, 1, 5], [1, 1, 9], [0, 0, 0], [1, 3, 0]) == pytest.approx(1 / 2 * 1 / 4)
    assert fisher_p_value([50_300], [100_000], [50_000], [100_000]) == pytest.approx(stats.norm.sf(1.337), abs=1e-3)


def test_a_control_has_the_labels_of_its_part():
    part, rest = np.array([[0, 0, 0], [6, 2, 1], [1, 0, 0]]), np.array([[50, 0, 0], [1, 9, 0], [30, 20, 50]])
    in_rest, gold, predicted = np.repeat(np.indices((2, 3, 3)).reshape(3, -1), np.ravel([part, rest]), axis=1)
    answers, in_rest = Answers([AnswersPart.of(np.arange(len(gold)), gold, predicted, {})]), in_rest > 0
    assert matched_accuracy(answers, ~in_rest, in_rest).accuracy == pytest.approx(0.9 * 0.9 + 0.1 * 0.5)
    pull = contrast(answers, predicted == 0, ~in_rest & (gold > 0), in_rest & (gold > 0))
    assert (pull.n, pull.rate, pull.control) == (10, 0.7, pytest.approx(0.9 * 0.1 + 0.1 * 0.3))


def test_a_model_that_leans_on_a_planted_cue_is_named_with_its_errors(tmp_path):
    data = rows()
    result = nli_dist.evaluate(LEANER, data, reading=READING, out=tmp_path)
    first, *others = result["findings"]
    assert first.startswith("It leans on a negation in the claim: it answers contradiction for 100% of such rows")
    assert not any("leans on" in text for text in others) and "overconfident" in others[-1]
    errors = next(iter(result["examples"]["data"].values()))
    assert first.endswith(f"key {', '.join(error['id'] for error in errors)}.") and len(errors) == 3
    assert all(" not " in data[int(error["id"][1:])]["claim"] and error["gold"] != "contradiction" for error in errors)
    page = (tmp_path / "report.html").read_text()
    assert page.index("It leans on") < page.index("<table") and ">source<" in page and ">premise<" not in page


def test_without_an_expert_a_cue_word_shows_when_the_premise_is_hidden():
    data = [row | {"claim": f"{row['label']} {row['claim']}"} for row in rows(300)]
    cued = ByRule(lambda row: next((label for label in NLI if row.text.startswith(label)), "neutral"))
    unprobed, probed = (nli_dist.evaluate(cued, data, reading=READING, stress_rows=n)["findings"][0] for n in (0, 300))
    assert "only with `expert_data`" in unprobed and "with the source hidden it scores 100%" in probed


def test_compare_warns_of_a_hard_subset_that_is_easier(trained, tmp_path):
    """The expert expects entailment after "Clearly", and this model answers contradiction wherever it sees that."""
    contrary = ByRule(lambda row: "contradiction" if row.text.startswith("Clearly") else "neutral")
    data = [
        {"premise": f"A man {n}", "hypothesis": f"{cue} he is.", "label": "contradiction"}
        for n in range(50)
        for cue in ("Clearly", "Actually")
    ]
    nli_dist.compare({"a": nli_dist.load_model(trained()), "b": contrary}, data, out=tmp_path)
    assert "data, for b: the hard subset is easier" in (tmp_path / "report.html").read_text()


def test_a_model_that_only_favours_a_label_leans_on_nothing():
    result = nli_dist.evaluate(FAVOURER, rows(), reading=READING)
    length = result["sets"]["data"]["artifacts"]["length"]
    assert length["aligned"]["accuracy"] > length["conflicting"]["accuracy"] + 0.3
    for part in ("aligned", "conflicting"):
        assert length[part]["accuracy"] == pytest.approx(length[f"{part}_control"]["accuracy"], abs=0.06)
    assert result["findings"][0].startswith("It calls refuted claims entailed")
    assert result["findings"][1].startswith("No shortcut stands out")
    assert result["findings"][2].startswith("It favours the label entailment")


@pytest.mark.parametrize(("count", "seed"), [(3000, 1), (3000, 2), (60, 3), (1, 4)])
def test_a_model_that_reads_gets_no_finding(count, seed):
    findings = nli_dist.evaluate(READER, rows(count, seed), slices=["desk"], reading=READING)["findings"]
    assert len(findings) == 3 and findings[0].startswith("No shortcut") and findings[1].startswith("No slice")
    assert "matches" in findings[2] or "may be chance" in findings[2]


def test_a_set_that_has_the_artifact_everywhere_still_names_it():
    data = [
        {"premise": f"{label} {n} dogs saw the cats", "hypothesis": "the cats saw dogs", "label": label}
        for n in range(60)
        for label in ("entailment", "non-entailment")
    ]
    found = nli_dist.evaluate(ByRule(lambda row: "entailment"), data)["findings"]
    assert found[0].startswith("It never answers non-entailment") and "calls unsupported claims entailed" in found[1]
    assert found[2] == "It does no better than always answering entailment: 50.0% against 50.0%."
    assert "high word overlap, it scores 100% where the label is entailment, and 0% where it is not" in found[3]


def test_the_worst_slice_is_named_and_has_an_interval():
    data = [row | {"claim": f"{row['claim']} {row['desk'] * 3}"} for row in rows(900)]
    weak = ByRule(lambda row: row.luck.choice(NLI) if row.text.endswith("bbb") else reads(row))
    result = nli_dist.compare({"reader": READER, "weak": weak}, data, slices=["desk"], reading=READING)
    own = result["sets"]["data"]["weak"]["slices"]["desk"]["b"]
    wilson = stats.binomtest(round(own["accuracy"] * 300), 300).proportion_ci(method="wilson")
    assert own["interval"] == pytest.approx(list(wilson))
    assert result["findings"][0].startswith("weak is") and "points worse than reader" in result["findings"][0]
    assert any(text.startswith("weak: Its worst slice is desk 'b'") for text in result["findings"])
    assert "reader: No slice is significantly worse than the rest." in result["findings"]


def test_the_first_finding_is_a_rare_label_that_is_never_given():
    data = [row for n, row in enumerate(rows()) if row["label"] != "neutral" or n % 12 == 0]
    never = ByRule(lambda row: "contradiction" if row.gold == "neutral" else row.gold)
    rare = sum(row["label"] == "neutral" for row in data)
    first = nli_dist.evaluate(never, data, reading=READING)["findings"][0]
    assert 0.03 < rare / len(data) < 0.05
    assert (
        first == f"It never answers neutral, though that is right for {rare} rows ({rare / len(data):.1%} of the set)."
    )


def test_refuted_claims_that_are_called_entailed_come_first_with_their_rows():
    data = rows(600)
    credulous = ByRule(
        lambda row: "entailment" if row.gold == "contradiction" and " not " not in row.text else row.gold
    )
    result = nli_dist.evaluate(credulous, data, reading=READING)
    refuted = [row for row in data if row["label"] == "contradiction"]
    share = np.mean([" not " not in row["claim"] for row in refuted])
    assert result["findings"][0].startswith(
        f"It calls refuted claims entailed: it answers entailment for {share:.0%} of the {len(refuted)} rows"
    )
    shown = result["examples"]["data"]["Rows labelled contradiction, wrongly answered entailment"]
    assert {(row["gold"], row["label"]) for row in shown} == {("contradiction", "entailment")}


def test_a_one_text_baseline_that_beats_the_model_comes_first():
    def cued(seed):
        return [row | {"claim": f"{row['label']} {row['key']}x"} for row in rows(600, seed)]

    result = nli_dist.evaluate(READER, cued(0), reading=READING, expert_data=cued(1))
    accuracy = result["sets"]["data"]["accuracy"]
    assert result["findings"][0] == (
        f"The shortcut expert, which by default reads the claim alone, beats it: 100.0% against the model's {accuracy:.1%} "
        "(p < 0.001)."
    )


def test_errors_that_come_a_claim_at_a_time_are_no_evidence_of_a_shortcut():
    """Of 40 claims, 8 have a negation. The model is wrong on 2 of those and on 1 other, in every one of their rows."""
    data = [
        {
            "source": f"neutral story {claim} {n}",
            "claim": f"they are {'not ' * (claim < 8)}at {claim}",
            "label": "neutral",
        }
        for claim in range(40)
        for n in range(25)
    ]
    data += [{"source": f"contradiction {n}", "claim": f"it is not {n}", "label": "contradiction"} for n in range(300)]
    data = [row | {"key": n} for n, row in enumerate(data)]
    model = ByRule(lambda row: "contradiction" if row.text.endswith((" at 0", " at 1", " at 20")) else row.gold)
    grouped = nli_dist.evaluate(model, data, reading=READING)
    apart = nli_dist.evaluate(model, data, reading={"columns": READING["columns"] | {"group": "key"}})
    assert apart["findings"][0].startswith("It leans on a negation") and "groups" not in apart["sets"]["data"]
    assert grouped["findings"][0].startswith("No shortcut") and grouped["sets"]["data"]["groups"]["n"] == 340


def test_a_few_two_way_rows_do_not_make_a_three_way_set_easier():
    data = rows(300) + [row | {"label": "non-entailment"} for row in rows(60, 1) if row["label"] != "entailment"]
    always_neutral = ByRule(lambda row: "neutral")
    scores = nli_dist.evaluate(always_neutral, data, reading=READING)["sets"]["data"]
    right = sum(row["label"] in ("neutral", "non-entailment") for row in data)
    assert scores["accuracy"] == right / len(data) and list(scores["labels"]) == list(NLI)
