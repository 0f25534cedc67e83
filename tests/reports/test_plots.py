"""What the plots and tables of a page hold."""

import itertools
import re

import numpy as np
import pytest

from nli_dist.commands.study import page as study
from nli_dist.evaluation.debias import STRENGTHS, Debias
from nli_dist.evaluation.scores import Evaluation
from nli_dist.reports.evaluation import evaluation_page
from nli_dist.reports.figures import new_figure
from nli_dist.reports.frontier import draw_frontier
from nli_dist.reports.page import Heading, Page, Plot
from nli_dist.reports.point_labels import PointLabel, label_points
from nli_dist.reports.text import Table
from nli_dist.reports.training import training_blocks
from tests.support.scores import set_scores


@pytest.fixture
def figures(monkeypatch):
    """Collect the figure of each plot by its description, instead of rendering it."""
    found = {}

    def keep(figure, description):
        found[description] = figure
        return Plot(b"", description)

    monkeypatch.setattr(Plot, "of", keep)
    return found


def curve(slope):
    return [{"strength": s, "accuracy": 0.8 - s / 10, "hard_accuracy": 0.5 + slope * s} for s in STRENGTHS]


def assert_apart(axes):
    boxes = [text.get_window_extent() for text in axes.texts]
    assert not any(one.overlaps(other) for one, other in itertools.combinations(boxes, 2))
    assert all(axes.bbox.contains(*corner) for box in boxes for corner in box.corners())


def test_each_strength_is_written_beside_its_point_and_the_chosen_one_is_bold():
    scores = set_scores(frontier={"expert": curve(0.2)}, accuracy=0.76, hard={"n": 1, "accuracy": 0.58})
    with new_figure(8, 4) as figure:
        draw_frontier(figure, {"": (scores, Debias("expert", 0.4))})
        (axes,) = figure.axes
        assert_apart(axes)
    weights = {text.get_text(): text.get_weight() for text in axes.texts}
    assert weights == dict.fromkeys(["0", "0.25", "0.5", "0.75", "1"], "normal") | {"0.4": "bold"}
    for text in axes.texts:
        strength, (x, y) = float(text.get_text()), text.get_position()
        assert abs(x - (80 - 10 * strength)) < 0.8 and abs(y - (50 + 20 * strength)) < 2


@pytest.mark.parametrize("points", [[1], [0], [0, 1], [0.9, 1], [0.5]])
def test_an_axis_in_percent_shows_every_point_and_no_tick_beyond_0_and_100(points):
    frontier = [{"strength": at, "accuracy": each, "hard_accuracy": each} for at, each in enumerate(points)]
    scores = set_scores(frontier={"expert": frontier}, accuracy=points[0], hard={"n": 1, "accuracy": points[0]})
    with new_figure(8, 4) as figure:
        draw_frontier(figure, {"": (scores, Debias())})
    (axes,) = figure.axes
    for (low, high), ticks in [(axes.get_xlim(), axes.get_xticks()), (axes.get_ylim(), axes.get_yticks())]:
        assert high - low >= 2 - 1e-9 and low < 100 * min(points) and 100 * max(points) < high
        assert all(-1e-9 <= tick <= 100 + 1e-9 for tick in ticks if low <= tick <= high)


def test_models_with_many_curves_get_a_panel_each_on_the_same_axes():
    def panels(*rules):
        frontier = {rule: curve(0.05 * number) for number, rule in enumerate(rules)}
        frontiers = {"plain": {"expert": curve(0.2)}, "robust": frontier}
        with new_figure(10, 5) as figure:
            draw_frontier(figure, {key: (set_scores(frontier=each), Debias()) for key, each in frontiers.items()})
        return figure.axes

    assert len(panels("fused", "expert")) == 1
    plain, robust = panels("fused", "pair", "void", "expert")
    assert [axes.get_title() for axes in (plain, robust)] == ["plain", "robust"]
    assert plain.axis() == pytest.approx(robust.axis())
    assert plain.get_legend_handles_labels()[1] == ["expert", "as chosen (none)"]
    assert sum(len(line.get_xdata()) == len(STRENGTHS) for line in plain.lines) == 5


def test_crowded_labels_neither_overlap_nor_leave_the_plot():
    points = np.random.default_rng(0).normal(size=(30, 2))
    with new_figure(3, 2) as figure:
        axes = figure.subplots()
        axes.scatter(*points.T)
        labels = [PointLabel(x, y, f"{number / 100}") for number, (x, y) in enumerate(points)]
        label_points({axes: [*labels, PointLabel(0, np.nan, "nowhere"), labels[0]._replace(text="again")]})
        assert_apart(axes)
    shown = {text.get_text() for text in axes.texts}
    assert len(shown) > 10 and "0.0" in shown and not shown & {"nowhere", "again"}


def test_a_study_labels_its_frontier_and_shows_a_suites_higher_floor(figures):
    frontier = {"test": {"chosen": curve(0.2)[6], "curve": curve(0.2)}}
    scores = {"suites.s.mean": {"scores": [0.6], "mean": 0.6}}
    variants = {"a": {"debias": [{"rule": "expert", "strength": 0.3}], "scores": scores, "frontier": frontier}}
    floors = {"suites.s.mean": {"commonest": 0.5, "overlap": 0.67}}
    study.study_page("s", {"baseline": "a", "seeds": [0], "columns": [*scores], "variants": variants, "floors": floors})
    (frontier_axes,), (runs_axes,) = (figure.axes for figure in figures.values())
    assert {text.get_text() for text in frontier_axes.texts} >= {"0", "0.3", "0.5"}
    assert [line.get_xdata()[0] for line in runs_axes.lines] == pytest.approx([60, 67])


def test_a_long_history_is_drawn_as_means_beside_the_validation_scores(figures):
    history = [{"step": n, "loss": 2.0 * n, "pair_loss": n, "lr": 0.1} for n in range(1, 601)]
    history[0]["pair_loss"] = None
    evaluations = [{"step": 300 * n, "accuracy": n / 4, "hard_accuracy": None} for n in (1, 2)]
    assert "the mean of 2 logged steps" in training_blocks(history, evaluations, [300])[1]
    (figure,) = figures.values()
    (loss, term, saved), (accuracy, _) = (axes.lines for axes in figure.axes)
    assert loss.get_xydata()[[0, -1]].tolist() == [[1.5, 3], [599.5, 1199]] and term.get_xydata()[0, 1] == 2.5
    assert accuracy.get_xydata().tolist() == [[300, 25], [600, 50]] and saved.get_xdata()[0] == 300
    assert training_blocks([], evaluations, [0]) == []


NO_ROWS, ONE_ROW = [[0] * 3] * 3, [[1, 0, 0], [0] * 3, [0] * 3]


@pytest.mark.parametrize(
    ("every", "overlapping", "titles"),
    [
        (np.eye(3, dtype=int).tolist(), ONE_ROW, ["all rows", "rows with high overlap"]),
        (ONE_ROW, NO_ROWS, ["all rows"]),
        (ONE_ROW, ONE_ROW, ["all rows"]),
        (NO_ROWS, NO_ROWS, []),
    ],
)
def test_empty_matrices_and_rows_are_left_out(figures, every, overlapping, titles):
    scores = set_scores(confusion=every, high_overlap_confusion=overlapping)
    page = evaluation_page("m", Evaluation(method="", debias=Debias(), sets={"a": scores}, findings=["None."]))
    drawn = [axes.get_title() for name, figure in figures.items() if "confusion" in name for axes in figure.axes]
    assert drawn == titles and "– (0)" not in page.html().decode().partition("<h3>Length")[2]
    assert b"<table" not in Page("", [Heading("Empty"), Table(["a"], [])]).html()


def test_text_that_does_not_fit_across_the_page_gets_a_line_of_its_own():
    def cells(premise):
        table = Table(["id", "premise", "hypothesis", "p"], [["c1", premise, "A short claim.", "0.5"]], 3)
        html = Page("", [table]).html().decode()
        return re.findall(r"<th\b[^>]*>(\w+)", html), re.findall(r'colspan="3">.*<p>(.*)</p>', html)

    assert cells("A man runs.") == (["id", "premise", "hypothesis", "p"], [])
    assert cells("word " * 400) == (["id", "hypothesis", "p"], ["word " * 400])
