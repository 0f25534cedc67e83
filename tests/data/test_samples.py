"""Samples that are bounded in bytes, and the experts that are fitted on them."""

import numpy as np
import pytest

from nli_dist.arguments.sets import InputSet
from nli_dist.data import samples
from nli_dist.data.corpus import one_label_each
from nli_dist.data.rows import sample, take
from nli_dist.data.synthetic import generate
from nli_dist.io.cache import Cache
from nli_dist.labels import NLI
from nli_dist.models import expert_cache as fitting
from nli_dist.models.experts import LinearExpert, features
from tests.support.tiny import write_rows


@pytest.fixture
def rows(tmp_path, monkeypatch):
    monkeypatch.setattr(samples, "BATCH_BYTES", 20_000)
    return InputSet.of(write_rows(tmp_path / "set.jsonl", generate(2500, 0)), None).load()


def test_a_sample_ends_with_the_row_that_reaches_its_bytes(rows):
    places = samples.limit_to_bytes(rows, samples.sample_positions(rows, 900, 3), ["premise"], 5000)
    drawn = take(rows, places)
    sizes = [len(text.encode()) for text in drawn["premise"].to_pylist()]
    assert drawn == sample(rows, 900, 3)[: len(places)] and sum(sizes[:-1]) < 5000 <= sum(sizes)


@pytest.mark.parametrize("kind", ["premise", "overlap"])
def test_an_expert_of_an_old_run_format_is_that_of_the_whole_sample_in_one_batch(rows, monkeypatch, kind):
    monkeypatch.setattr(fitting, "SAMPLE_BYTES", 5000)
    table = sample(rows, 2500, 0)
    inputs = features(kind, table["premise"].to_pylist(), table["hypothesis"].to_pylist())
    expected = LinearExpert.fit(kind, inputs, one_label_each(table, NLI), 3)
    whole, limited = (
        LinearExpert.from_bytes(
            kind, (fitting.fit_expert(kind, rows, NLI, 0, Cache.at(), limit_bytes=limit) / fitting.WEIGHTS).read()
        )
        for limit in (False, True)
    )
    assert np.array_equal(whole.weight, expected.weight)
    assert np.array_equal(limited.weight, expected.weight) == (kind == "overlap")
    assert np.allclose(fitting.text_predictor(whole)(table), expected.predict(inputs), atol=1e-6)
