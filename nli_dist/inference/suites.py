"""Score a suite with a model. Each set goes through `score_rows` as a set with two labels, entailed and not."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from itertools import chain

from nli_dist.data.rows import Rows
from nli_dist.data.suites import Suite, class_counts
from nli_dist.evaluation.scored import Scored
from nli_dist.evaluation.scores import SuiteScores
from nli_dist.evaluation.suites import SetAnswers, suite_scores
from nli_dist.inference.classifier import Classifier
from nli_dist.inference.scoring import ALONE, Workers, score_rows


def score_two_way(
    model: Classifier, rows: Rows, workers: Workers = ALONE, *, every_rule: bool = False
) -> Iterator[Scored]:
    """Yield this worker's share of a suite's set. A row is predicted entailed if `predict` gives it that label."""
    return score_rows(model, replace(rows, label_counts=class_counts(rows)), workers=workers, every_rule=every_rule)


def gather_answers(stream: Iterable[Scored], workers: Workers = ALONE) -> SetAnswers:
    """Join the streams that `score_two_way` gave to all the workers."""
    return SetAnswers.joined(chain.from_iterable(workers.gather([SetAnswers.of(scored) for scored in stream])))


def score_suites(model: Classifier, suites: Mapping[str, Suite], workers: Workers = ALONE) -> dict[str, SuiteScores]:
    def answers(suite: Suite) -> dict[str, SetAnswers]:
        return {name: gather_answers(score_two_way(model, rows, workers), workers) for name, rows in suite.items()}

    return {name: suite_scores(suite, answers(suite)) for name, suite in suites.items()}
