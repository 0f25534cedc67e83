import json

import numpy as np
import pyarrow as pa
import pytest
from scipy import stats
from sklearn import metrics

from nli_dist.config.schema import DebiasSection
from nli_dist.data.synthetic import generate
from nli_dist.evaluation.debias import STRENGTHS, Debias, Frontier, Hits, Logits
from nli_dist.evaluation.intervals import Paired, wilson
from nli_dist.evaluation.scored import Scored
from nli_dist.evaluation.scores import SetScores
from nli_dist.evaluation.tally import Tally
from nli_dist.labels import BINARY, NLI, align

THREE_WAY = align(NLI, NLI)


def test_wilsons_interval_equals_scipys():
    assert wilson(81, 263) == pytest.approx(tuple(stats.binomtest(81, 263).proportion_ci(method="wilson")))


def test_the_paired_bootstrap_equals_resampling_rows():
    rng = np.random.default_rng(0)
    first = rng.random(600) < 0.7
    second = first ^ (rng.random(600) < 0.2)
    paired = Paired.of(first, second, np.arange(600))
    expected = stats.bootstrap(
        (second.astype(float) - first,), np.mean, method="percentile", rng=rng
    ).confidence_interval
    assert paired.difference == pytest.approx(second.mean() - first.mean())
    assert paired.interval() == pytest.approx(tuple(expected), abs=0.004)


def scored(rows, probabilities, alignment=THREE_WAY, hard=None):
    return Scored(pa.Table.from_pylist(rows), Logits(np.log(probabilities)), probabilities, alignment, hard=hard)


def test_a_tally_of_parts_gives_sklearns_scores_for_the_whole():
    rng = np.random.default_rng(0)
    probabilities, gold, (kind, site) = (
        rng.dirichlet([1, 1, 1], 300),
        rng.integers(0, 3, 300),
        rng.integers(0, 4, (2, 300)),
    )
    rows = [
        row | {"label": NLI[gold[n]], "slice:kind": str(kind[n]), "slice:site": str(site[n])}
        for n, row in enumerate(generate(300, 0))
    ]
    whole = Tally(THREE_WAY)
    for part in (slice(0, 1), slice(1, 120), slice(120, 300)):
        tally = Tally(THREE_WAY)
        tally.add(scored(rows[part], probabilities[part]))
        whole += tally
    scores, predicted = whole.scores({"negation": "contradiction"}).model_dump(), probabilities.argmax(1)
    assert (scores["n"], scores["accuracy"]) == (300, metrics.accuracy_score(gold, predicted))
    assert scores["confusion"] == metrics.confusion_matrix(gold, predicted).tolist()
    found = [[scores["labels"][label][key] for label in NLI] for key in ("precision", "recall", "f1", "n")]
    np.testing.assert_allclose(found, metrics.precision_recall_fscore_support(gold, predicted))
    assert scores["macro_f1"] == pytest.approx(metrics.f1_score(gold, predicted, average="macro"))
    assert scores["worst_slice"] == min(
        (gold == predicted)[each == k].mean() for each in (kind, site) for k in range(4)
    )
    conflicting = np.array([" not " in row["hypothesis"] for row in rows]) & (gold != 2)
    assert scores["artifacts"]["negation"]["conflicting"] == {
        "n": conflicting.sum(),
        "accuracy": (gold == predicted)[conflicting].mean(),
    }
    negated = np.array([" not " in row["hypothesis"] for row in rows])
    groups = {(NLI[k], has): (gold == k) & (negated == has) for k in range(3) for has in (True, False)}
    accuracy, n, label, has = min(
        ((gold == predicted)[g].mean(), g.sum(), *key) for key, g in groups.items() if g.any()
    )
    worst = {"n": n, "accuracy": accuracy, "label": label, "has_artifact": has}
    assert scores["artifacts"]["negation"]["worst_group"] == worst
    assert not {"hard", "robust_accuracy", "stress"} & scores.keys()


@pytest.mark.parametrize(
    ("gold", "predicted"), [([0, 0, 1], [0, 1, 1]), ([0, 0, 0], [0, 2, 0]), ([0, 1, 2], [0, 0, 0])]
)
def test_macro_f1_is_over_the_labels_that_occur(gold, predicted):
    tally = Tally(THREE_WAY)
    tally.add_logits(np.eye(3)[predicted], np.array(gold), None, pa.table({}))
    assert tally.headline().macro_f1 == pytest.approx(metrics.f1_score(gold, predicted, average="macro"))
    assert tally.headline().worst_slice is None


def test_logits_alone_give_the_headline_of_a_two_way_set():
    tally, table = Tally(align(NLI, BINARY)), pa.table({"slice:genre": ["a", "a", "b", "b"]})
    tally.add_logits(np.eye(3)[[0, 1, 2, 2]], np.array([0, 1, 1, 0]), np.array([False, False, False, True]), table)
    assert tally.headline().model_dump() == pytest.approx(
        {
            "accuracy": 0.75,
            "hard_accuracy": 0,
            "robust_accuracy": 0.375,
            "macro_f1": (2 / 3 + 4 / 5) / 2,
            "worst_slice": 0.5,
        }
    )


def test_two_way_sets_take_the_argmax_and_then_merge():
    tally = Tally(align(NLI, BINARY))
    rows = [{"premise": "a", "hypothesis": "b", "label": "non-entailment"}] * 2
    tally.add(scored(rows, np.array([[0.45, 0.3, 0.25], [0.1, 0.05, 0.85]]), tally.alignment))
    scores = tally.scores()
    assert scores.confusion == [[0, 0], [1, 1]]
    assert scores.calibration.expected_error == pytest.approx((0.45 + 0.1) / 2)


def test_stored_scores_without_the_derived_ones_parse_and_give_the_same_json():
    tally = Tally(THREE_WAY)
    tally.add(scored(generate(9, 0), np.random.default_rng(0).dirichlet([1, 1, 1], 9), hard=np.zeros(9, bool)))
    whole = tally.scores().model_dump()
    stored = json.loads(
        json.dumps({key: value for key, value in whole.items() if key not in ("macro_f1", "worst_slice")})
    )
    assert stored["hard"] == {"n": 0, "accuracy": None} and SetScores.model_validate(stored).model_dump() == whole


def test_the_frontier_subtracts_the_shortcut():
    main, shortcut = np.array([[1.0, 0.0], [1.0, 0.0]]), np.array([[1.9, 0.0], [3.9, 0.0]])
    frontier = Frontier.of(
        Logits(main, {"r": (main, shortcut)}), np.eye(2, dtype=bool), np.array([False, True]), [0, 1]
    )
    assert [frontier.points[Debias("r", s)] for s in (0.25, 0.3, 0.55)] == [
        Hits(2, 1, 1, 0),
        Hits(2, 2, 1, 1),
        Hits(2, 1, 1, 1),
    ]


@pytest.mark.parametrize(
    ("wanted", "own", "chosen"),
    [
        ({}, ["a", "b"], Debias("b", 0.1)),
        ({"rule": "a"}, ["a", "b"], Debias("a", 0.25)),
        ({"budget": 0.02}, ["a"], Debias("a", 1.0)),
        ({"strength": 0.2}, ["a", "b"], Debias("a", 0.2)),
        ({"rule": "b", "strength": 1}, ["a", "b"], Debias("b", 1.0)),
        ({"rule": "expert"}, [], Debias("expert", 0.0)),
        ({}, [], Debias()),
        ({"rule": "none"}, ["a"], Debias()),
    ],
)
def test_the_choice_is_the_best_hard_accuracy_within_the_budget(wanted, own, chosen):
    # The budget allows 5 of 1,000 rows. Each 0.05 of `a` loses 1 row and gains 1 hard row; of `b`, 2 and 4.
    points = {Debias(): Hits(1000, 800, 300, 100)}
    for step, strength in enumerate(STRENGTHS):
        points[Debias("a", strength)] = Hits(1000, 800 - step, 300, 100 + step)
        points[Debias("b", strength)] = Hits(1000, 800 - 2 * step, 300, 100 + 4 * step)
        points[Debias("expert", strength)] = Hits(1000, 800, 300, 100)
    assert Frontier(points).choose(DebiasSection(**{"budget": 0.005} | wanted), own) == chosen


def test_the_margin_of_robust_accuracy_matches_the_spread_of_resampled_sets():
    rng = np.random.default_rng(0)
    hard = np.arange(1000) < 250
    correct = rng.random(1000) < np.where(hard, 0.45, 0.85)
    rows = [{"premise": f"p{n}", "hypothesis": "h", "label": NLI[0 if right else 1]} for n, right in enumerate(correct)]
    tally = Tally(THREE_WAY)
    tally.add(scored(rows, np.tile([0.8, 0.1, 0.1], (1000, 1)), hard=hard))
    draws = rng.integers(0, 1000, (4000, 1000))
    on_hard = (correct & hard)[draws].sum(1) / hard[draws].sum(1)
    scores = tally.scores()
    assert scores.margin("hard_accuracy") == pytest.approx(1.96 * on_hard.std(), rel=0.05)
    assert scores.margin("robust_accuracy") == pytest.approx(
        1.96 * ((correct[draws].mean(1) + on_hard) / 2).std(), rel=0.05
    )
