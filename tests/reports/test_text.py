import pytest

from nli_dist.evaluation.scores import Evaluation
from nli_dist.reports.notes import set_notes
from tests.support.scores import set_scores


@pytest.mark.parametrize(("hard", "warned"), [(0.99, True), (0.505, False), (0.3, False), (None, False)])
def test_a_hard_subset_that_is_clearly_easier_than_its_set_gets_a_note(hard, warned):
    hans = set_scores(accuracy=0.5, interval=[0.49, 0.51], hard={"n": 9, "accuracy": hard})
    train = {"n": 9, "skipped": 0, "bad_rows": 0, "truncated": 2}
    first, *others = set_notes(Evaluation(method="", debias={}, sets={"hans": hans}, train=train))
    assert first == "train: 2 pairs were truncated."
    assert [note.startswith("hans: the hard subset is easier") for note in others] == [True] * warned
