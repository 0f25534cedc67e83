import pytest

from nli_dist.reports.text import set_notes


@pytest.mark.parametrize(("hard", "warned"), [(0.99, True), (0.505, False), (0.3, False), (None, False)])
def test_a_hard_subset_that_is_clearly_easier_than_its_set_gets_a_note(hard, warned):
    sets = {"train": {"truncated": 2}, "hans": {"accuracy": 0.5, "interval": [0.49, 0.51], "hard": {"accuracy": hard}}}
    first, *others = set_notes(sets)
    assert first == "train: 2 pairs were truncated."
    assert [note.startswith("hans: the hard subset is easier") for note in others] == [True] * warned
