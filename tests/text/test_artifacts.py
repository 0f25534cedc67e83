import math

import numpy as np
import pytest

from nli_dist.config.read_options import ReadOptions
from nli_dist.io.readers.pair_reader import PairReader
from nli_dist.io.readers.sources import resolve
from nli_dist.labels import NLI
from nli_dist.text.artifacts import Artifacts
from nli_dist.text.words import WordCounts


def columns(file):
    tables = list(PairReader(resolve(str(file)), ReadOptions()))
    return [
        [cell for table in tables for cell in table[name].to_pylist()] for name in ("premise", "hypothesis", "label")
    ]


def test_artifacts_of_worked_examples():
    premise = "A tall man is riding a red bike in the park."
    found = Artifacts.of(
        [premise] * 5, ["The man is riding.", "A man isn’t riding horses", "It is.", "red bike", "A knot, notably"]
    )
    assert found.length_difference.tolist() == [7, 6, 9, 9, 8]
    assert found.overlap.tolist() == [1, 0.5, 0, 1, 0]
    assert found.flags()["subset"].tolist() == [True, False, False, True, False]
    assert found.negation.tolist() == [False, True, False, False, False]
    assert found.contiguous.tolist() == [False, False, False, True, False]


def test_pmi_counts_a_word_once_a_hypothesis_with_a_floor_and_smoothing():
    counts = WordCounts.of(["no no cat", "no dog", "cat", "cat rare"], [0, 0, 1, 1], 2)
    first, second = counts.cues(floor=2, smoothing=1)
    # Smoothed cells: cat (2, 3), no (3, 1). They sum to 9, and the labels' columns to 5 and 4.
    assert [(cue.word, cue.count, cue.total) for cue in first] == [("no", 2, 2), ("cat", 1, 3)]
    assert first[0].pmi == pytest.approx(math.log(3 * 9 / (4 * 5)))
    assert first[0].z == pytest.approx(0.5 / math.sqrt(0.25 / 2))
    assert [(cue.word, cue.pmi) for cue in second] == [("cat", pytest.approx(math.log(3 * 9 / (5 * 4))))]


def test_snli_gives_its_known_words_and_length_slice(shared):
    _, hypotheses, labels = columns(shared / "data/snli/train.parquet")
    top = [{cue.word for cue in cues[:50]} for cues in WordCounts.of(hypotheses, map(NLI.index, labels), 3).cues()]
    assert (
        {"outdoors", "least"} <= top[0]
        and {"tall", "sad", "vacation"} <= top[1]
        and {"nobody", "sleeping", "no"} <= top[2]
    )
    premises, hypotheses, _ = columns(shared / "data/snli/snli_1.0_dev.jsonl.gz")
    assert np.sum(Artifacts.of(premises, hypotheses).flags()["length"]) == 4890


@pytest.mark.parametrize(("written", "read"), [("ync", "ync"), ("ENc", NLI)])
def test_single_letters_are_nli_labels_only_among_themselves(tmp_path, written, read):
    (tmp_path / "a.csv").write_text("premise,hypothesis,label\n" + "".join(f"p,h,{label}\n" for label in written))
    assert columns(tmp_path / "a.csv")[2] == list(read)
