import json
import logging
import math
import xml.dom.minidom
from types import SimpleNamespace

from nli_dist.progress import Progress, time_left
from nli_dist.reports.figures import new_figure
from nli_dist.reports.page import Plot
from nli_dist.terminal import display

RAW, SHOWN = "é\x1b[2J\r\x9b\u202e\x07", r"é\x1b[2J\r\x9b\u202e\x07"


def test_control_characters_are_spelt_out_in_errors_tables_sentences_notices_and_progress(cli, capsys):
    assert SHOWN in cli("audit", f"{RAW}.csv")[2]
    display.print_table([RAW], [[RAW]])
    display.out.print(RAW)
    logging.getLogger("nli_dist").warning("%s", RAW)
    with display.progress_bar() as show:
        show(Progress(RAW))
    out, err = capsys.readouterr()
    assert (out.count(SHOWN), err.count(SHOWN)) == (3, 2) and "\x1b" not in out + err


def test_a_plot_of_a_label_with_control_characters_is_well_formed():
    with new_figure(1, 1) as figure:
        figure.text(0, 0, RAW)
        assert xml.dom.minidom.parseString(Plot.of(figure, "").content).documentElement.tagName == "svg"


def test_json_has_null_for_what_is_not_a_number(cli, capsys):
    cli("--version")
    display.print_json({"a": [math.nan, -math.inf, 0.1], "b": "NaN"})
    assert json.loads(capsys.readouterr().out) == {"a": [None, None, 0.1], "b": "NaN"}


def test_the_time_left_counts_down_between_counts_and_starts_again_for_the_next_set(monkeypatch):
    estimate = display._TimeEstimate()

    def left(seconds, done, total=4, **known):
        monkeypatch.setattr(display, "time", SimpleNamespace(monotonic=lambda: seconds))
        return estimate.seconds_left(Progress("scoring", done, total, **known))

    assert [left(0, 0), left(50, 0), left(100, 1), left(130, 1), left(160, 1), left(500, 1)] == [0, 0, 300, 270, 240, 0]
    assert [left(600, 0), left(610, 1), left(611, 1, seconds_left=7)] == [0, 30, 7]
    assert [left(700, 2, 9), left(701, 3, 9)] == [0, 6]


def test_the_time_left_of_runs_that_share_a_cluster_falls_steadily():
    """Six runs take 100 seconds each. Two go at a time, and the second starts 10 seconds after the first."""
    starts = [0, 10, 100, 110, 200, 210]
    for now in range(0, 310, 5):
        ended = [100 for start in starts if start + 100 <= now]
        ages = [now - start for start in starts if start <= now < start + 100]
        assert time_left(ended, ages, 6 - len(ended), 2) == (310 - now if ended else None)
    assert time_left([100], [250], 2, 1) == 100, "a run that is late may end at any moment"
