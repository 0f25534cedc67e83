"""Threads that share a model, as a server's do, must not change each other's answers."""

from concurrent.futures import ThreadPoolExecutor, wait

import numpy as np
import pytest
import transformers
from tokenizers import processors

import nli_dist
from tests.support.classifiers import save_classifier

LONG = "A man is in the park. " * 20  # This has 140 tokens.
CALLS = {
    "count": lambda model: model.count_tokens([LONG]),
    "cut": lambda model: model.logits([LONG], ["A boy is singing."]).plain,
    "cut shorter": lambda model: nli_dist.load_model(model, max_length=12).logits([LONG], ["A boy is singing."]).plain,
}


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    """A classifier that puts the hypothesis first, so that Transformers' tokenizer must truncate its pairs."""
    folder = save_classifier(tmp_path_factory.mktemp("reversed"))
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    tokenizer.backend_tokenizer.post_processor = processors.TemplateProcessing(
        single="[CLS] $A [SEP]", pair="[CLS] $B [SEP] $A:1 [SEP]:1", special_tokens=[("[CLS]", 0), ("[SEP]", 2)]
    )
    tokenizer.save_pretrained(folder)
    return nli_dist.load_model(folder)


@pytest.mark.parametrize(("first", "second"), [("cut", "count"), ("count", "cut"), ("cut", "cut shorter")])
def test_one_threads_truncation_does_not_reach_another(model, monkeypatch, first, second):
    expected = [CALLS[name](model) for name in (first, second)]
    kind, others, waiting = type(model.architecture.stock_tokenizer), [], [CALLS[second]]
    configure = kind.set_truncation_and_padding

    def configure_and_let_the_other_run(tokenizer, **settings):
        configure(tokenizer, **settings)
        if waiting and (first == "count" or settings["max_length"]):
            others.append(pool.submit(waiting.pop(), model))
            wait(others, timeout=0.3)  # The other thread may rightly be waiting for this one.

    monkeypatch.setattr(kind, "set_truncation_and_padding", configure_and_let_the_other_run)
    with ThreadPoolExecutor(1) as pool:
        np.testing.assert_allclose(CALLS[first](model), expected[0], atol=1e-6)
    np.testing.assert_allclose(others[0].result(), expected[1], atol=1e-6)
