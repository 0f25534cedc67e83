import json
import logging
import math
import xml.dom.minidom

from nli_dist.progress import Progress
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
        assert xml.dom.minidom.parseString(Plot.of(figure, "").svg).documentElement.tagName == "svg"


def test_json_has_null_for_what_is_not_a_number(cli, capsys):
    cli("--version")
    display.print_json({"a": [math.nan, -math.inf, 0.1], "b": "NaN"})
    assert json.loads(capsys.readouterr().out) == {"a": [None, None, 0.1], "b": "NaN"}
