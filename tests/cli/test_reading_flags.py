import pytest

from nli_dist import InputError
from nli_dist.terminal.flags import parse_labels


@pytest.mark.parametrize(
    ("text", "parsed"),
    [
        ("yes, no", ["yes", "no"]),
        ("SUPPORTS=entailment, NOT ENOUGH INFO = neutral", {"SUPPORTS": "entailment", "NOT ENOUGH INFO": "neutral"}),
        ("<=50K,>50K", ["<=50K", ">50K"]),
        ("<,=,>", ["<", "=", ">"]),
        ("<=50K=low,>50K=high", {"<=50K": "low", ">50K": "high"}),
        (None, None),
    ],
)
def test_labels_are_a_list_or_new_names(text, parsed):
    assert parse_labels(text, "--labels") == parsed


@pytest.mark.parametrize(
    ("text", "message"),
    [("a=b,c", "not a mix: 'c'"), ("a=,c=d", "'a=' is not A=B"), ("a,b,", "empty name"), ("a=b,a=c", "two new names")],
)
def test_labels_in_neither_form_are_refused(text, message):
    with pytest.raises(InputError, match=f"--model-labels .*{message}"):
        parse_labels(text, "--model-labels")


@pytest.mark.parametrize("command", ["audit", "evaluate", "compare", "promote", "predict"])
def test_every_command_that_reads_data_has_the_reading_flags(cli, command):
    code, out, _ = cli(command, "--help")
    flags = [
        "--premise-column",
        "--hypothesis-column",
        "--id-column",
        "--group-column",
        "--no-header",
        "--encoding",
        "--skip-bad-rows",
    ]
    assert code == 0 and all(flag in out for flag in flags) and "--reading" not in out
    assert ("--label-column" in out) == ("--labels" in out) == (command != "predict")
