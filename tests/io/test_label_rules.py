"""Renaming labels, the advice on labels that cannot be used, and the reader's notices."""

import pytest

from nli_dist.config.read_options import ReadOptions
from nli_dist.data.rows import load_rows
from nli_dist.errors import InputError
from nli_dist.io.cache import Cache
from nli_dist.io.readers.formats.base import CHUNK_ROWS
from nli_dist.labels import BINARY, NLI, align
from tests.support.reading import HEAD, column, jsonl, labelled, refuses, table

E, N, C, NOT = *NLI, "non-entailment"
FEVER = {"SUPPORTS": E, "REFUTES": C, "NOT ENOUGH INFO": N}


@pytest.mark.parametrize(
    ("cells", "mapping", "expected"),
    [
        (["supports", " Not Enough Info ", "REFUTES"], FEVER, [E, N, C]),
        ([1, "2.0", 3], {1: "n", 2.0: "c", "3": "Entails"}, [N, C, E]),
        (["TRUE", "false"], {True: E, False: "not_entailment"}, [E, NOT]),
        ([E, N, C], {N: NOT, C: NOT, "absent": E}, [E, NOT, NOT]),
        (["e", "n", "contradictory"], {N: NOT, C: NOT}, [E, NOT, NOT]),
        ([E, N, C], {E: C, C: E}, [C, N, E]),
        ([E, "other", "hidden", C], {"other": "-", "hidden": None}, [E, C]),
        (["implique\u0301", C], {"impliqu\u00e9": E}, [E, C]),
        ([-1, 1, ""], {-1: C, 1: E}, [C, E]),
        (["entails", N], {N: N}, [E, N]),
        (["entails", N], {"absent": C}, [E, NOT]),
    ],
)
@pytest.mark.parametrize("allowed", [None, NLI])
def test_a_mapping_renames_labels(reader, cells, mapping, expected, allowed):
    assert column(reader(labelled(*cells), options={"labels": mapping}, allowed=allowed)) == expected


def test_a_mapping_is_checked_and_survives_being_stored():
    options = ReadOptions.parse({"labels": {1.0: "E", "Hidden ": None}})
    assert options.labels == {"1": E, "hidden": "-"}
    assert ReadOptions.parse(options.model_dump(mode="json")) == options
    for labels, cause in [({"a": E, "A": N}, "two names"), ({"a": ""}, "one name"), ("a=b", "a list.*or a mapping")]:
        with pytest.raises(InputError, match=cause):
            ReadOptions.parse({"labels": labels})


def test_a_mapping_reaches_class_names_and_yields_to_them_on_numbers(reader):
    assert column(reader(table([1, 0], ["SUPPORTS", "REFUTES"]), options={"labels": FEVER})) == [C, E]
    pairs = reader(table([0, 1, 2], list(NLI)), options={"labels": {1: N, 2: C, 3: E}})
    assert (column(pairs), pairs.notices) == ([E, N, C], [])
    pairs = reader(table([0, 1, 2], list(NLI)), options={"labels": {0: C, 2: E}})
    assert column(pairs) == [E, N, C]
    assert "already names its label numbers" in pairs.notices[0]


def test_the_n_beside_a_renamed_y_is_not_neutral(reader):
    refuses(reader(labelled("y", "n"), options={"labels": {"y": E}}, allowed=NLI), "unknown label 'n'")


def test_other_words_for_nli_labels(reader):
    assert column(reader(labelled("contradictory", E, N))) == [C, E, N]
    for allowed in (None, NLI, BINARY):
        assert column(reader(labelled("entailed", "not-entailed"), allowed=allowed)) == [E, NOT]
    own = ["entailed", "not-entailed"]
    assert column(reader(labelled(*own), allowed=own)) == own
    assert column(reader(labelled("contradictory", "consistent"))) == ["contradictory", "consistent"]


def test_two_way_and_three_way_rows_may_be_mixed(reader):
    assert column(reader(labelled(E, N, C, NOT))) == [E, N, C, NOT]
    assert column(reader(labelled("entails", N, NOT))) == [E, N, NOT]


def test_another_tasks_labels_get_the_mapping_to_write(reader):
    content = labelled(*["SUPPORTS"] * CHUNK_ROWS, "REFUTES", "NOT ENOUGH INFO")
    form = "--labels 'SUPPORTS=NAME,REFUTES=NAME,NOT ENOUGH INFO=NAME'"
    message = refuses(reader(content, allowed=NLI), "row 2", "'REFUTES', 'NOT ENOUGH INFO'", form, "--model-labels")
    assert "--skip" not in message
    refuses(reader(content, options={"skip_bad_rows": True}, allowed=NLI), "no usable rows", form)
    own, hans = ["supports", "refutes", "not enough info"], labelled(E, NOT)
    assert "--skip" not in refuses(reader(hans, allowed=own), "--labels entailment=NAME,non-entailment=NAME")
    assert column(reader(hans, options={"labels": {E: "SUPPORTS", NOT: "REFUTES"}}, allowed=own)) == own[:2]
    with pytest.raises(InputError, match=r"the set's are entailment.*--model-labels A=B"):
        align(own, [E])


@pytest.mark.parametrize("allowed", [None, NLI])
def test_numbers_get_no_guessed_order(reader, allowed):
    message = refuses(reader(labelled(1, 0), allowed=allowed), "'0', '1'", "Give 2 names", "--labels NAME,NAME)")
    assert "entail" not in message
    refuses(reader(labelled(2, 3, 1), allowed=allowed), "'1', '2', '3'", "--labels 1=NAME,2=NAME,3=NAME")
    message = refuses(reader(labelled(1, 2, 3), options={"labels": NLI}, allowed=allowed), "'1', '2', '3'", "1=NAME")
    assert "--skip" not in message


def test_a_chosen_column_of_0_and_1_needs_no_names_until_a_model_does(reader):
    options = {"columns": {"label": "label"}}
    pairs = reader(labelled(1, 0), options=options)
    assert column(pairs) == ["1", "0"]
    assert "--labels 0=NAME,1=NAME" in pairs.notices[0]
    refuses(reader(labelled(1, 0), options=options, allowed=NLI), "bare number")
    refuses(reader(labelled(1, 0, 2), options=options), "bare number")


@pytest.mark.parametrize("evidence", ["", []])
def test_skipping_is_not_advised_where_it_drops_a_label_and_says_so_if_it_does(reader, evidence):
    rows = [{"evidence": evidence, "claim": "h", "label": "NOT ENOUGH INFO"}] * 2
    content = jsonl([{"evidence": "p", "claim": "h", "label": "SUPPORTS"}, *rows])
    assert "--skip" not in refuses(reader(content, "a.jsonl"), "row 2", "with the label 'not enough info'")
    pairs = reader(content, "a.jsonl", {"skip_bad_rows": True})
    assert column(pairs) == ["supports"]
    assert pairs.notices == ["skipping bad rows dropped every row with the label 'not enough info' (2 rows)."]
    pairs = reader(content + jsonl([rows[0] | {"evidence": "p"}]), "a.jsonl", {"skip_bad_rows": True})
    assert (len(column(pairs)), pairs.notices) == (2, [])


def test_skipping_an_unknown_label_is_told(reader):
    pairs = reader(labelled(0, 1, 2, 3), options={"labels": NLI, "skip_bad_rows": True})
    assert (column(pairs), pairs.notices) == (
        [E, N, C],
        ["skipping bad rows dropped every row with the label '3' (1 row)."],
    )


def test_a_column_that_was_passed_over_is_named_if_it_disagrees(reader):
    def notices(content, **options):
        list(pairs := reader("premise,hypothesis,label," + content, options=options))
        return pairs.notices

    differing = "gold\np,h,n,e\np,h,e,c\np,h,c,c\n"
    (notice,) = notices(differing)
    assert all(part in notice for part in ("column 'label'", "'gold' differs from it in 2 rows", "--label-column"))
    assert notices(differing, columns={"label": "label"}) == []
    assert notices("gold\np,h,e,Entailment\np,h,c,\np,h,n\n") == notices("gold\np,h,e,0\np,h,c,2\n") == []
    assert "1 row." in notices("gold\np,h,e,0\np,h,e,0\np,h,c,0\n")[0]
    assert notices("sentence1\np,h,e,p\n") == []
    assert "--premise-column" in notices("context\np,h,e,more\n")[0]


def test_a_set_without_contradiction_is_told_also_from_the_cache(reader, tmp_path, caplog):
    source, cache = reader(labelled(E, N)).source, Cache.at(str(tmp_path / "cache"))
    for _ in range(2):
        caplog.clear()
        assert load_rows(source, ReadOptions(), cache, allowed=NLI).label_counts == {E: 1, N: 1}
        (message,) = caplog.messages
        assert all(part in message for part in ("a.csv: ", "no contradiction", "--labels neutral=non-entailment"))
    caplog.clear()
    assert load_rows(source, ReadOptions.parse({"labels": {N: NOT}}), cache, allowed=NLI).label_counts == {E: 1, NOT: 1}
    load_rows(source, ReadOptions(), cache, allowed=BINARY)
    assert caplog.messages == []


def test_the_cache_tells_scitail_from_the_same_rows_under_another_name(reader, tmp_path):
    cache = Cache.at(str(tmp_path / "cache"))
    sources = [reader(labelled(E, N), name).source for name in ("a.csv", "scitail.csv")]
    assert [list(load_rows(source, ReadOptions(), cache).label_counts) for source in sources] == [[E, N], [E, NOT]]


def test_control_characters_in_labels_are_escaped(reader):
    odd = "\x1b[2Jx\x9b"
    messages = [
        refuses(reader(labelled(odd), allowed=NLI), r"\x1b[2Jx\x9b"),
        refuses(reader(labelled(E), allowed=[odd, "b"]), r"\x1b"),
        refuses(reader(table([5], [odd, "b"])), r"\x1b"),
        refuses(reader(f"{HEAD},h,{odd}\n"), r"\x1b"),
    ]
    assert all(message.isprintable() for message in messages)
