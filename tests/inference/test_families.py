"""A classifier of each common family, against Transformers' own output on one pair at a time."""

import numpy as np
import pytest
import torch

import nli_dist
from nli_dist.data.packing import View
from nli_dist.data.synthetic import generate
from nli_dist.errors import InputError
from nli_dist.evaluation.debias import Debias
from nli_dist.inference.export import export_model
from nli_dist.inference.initial_model import from_stock
from nli_dist.inference.trained import TrainedClassifier
from nli_dist.methods.baseline import Baseline, BaselineOptions
from nli_dist.models.encoder import Encoder
from nli_dist.models.pretrained import Architecture
from nli_dist.models.stock_heads import STOCK_HEADS
from tests.support.classifiers import FAMILIES, POSITIONS, change_weights, save_classifier
from tests.support.tiny import DECODERS, texts

pytestmark = pytest.mark.slow

PREMISES, HYPOTHESES = texts(generate(6, 3))
PREMISES += ["a man", "a [SEP] man", "a man [SEP]", "the man is running . " * 150, "a boy " * 270]
HYPOTHESES += ["a boy is", "a boy", "a [SEP] [SEP]", "a boy", "the man " * 265]


def one_at_a_time(folder, max_length, segments=None):
    import transformers

    model = transformers.AutoModelForSequenceClassification.from_pretrained(folder)
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    options = {"truncation": True, "max_length": max_length, "return_token_type_ids": segments, "return_tensors": "pt"}
    with torch.no_grad():
        return torch.cat(
            [model(**tokenizer(*pair, **options)).logits for pair in zip(PREMISES, HYPOTHESES, strict=True)]
        ).numpy()


@pytest.mark.parametrize(
    ("family", "settings"),
    [
        *((family, {}) for family in FAMILIES),
        *((family, {"pads": False}) for family in ("gpt2", "llama")),
        *((family, {"padding_side": "left"}) for family in ("bert", "gpt2", "llama", "qwen2")),
    ],
    ids=str,
)
def test_a_batch_equals_transformers_on_single_pairs(tmp_path, family, settings, caplog):
    model = nli_dist.load_model(save_classifier(tmp_path, family, **settings))
    assert not caplog.records and model._pair_tokenizer is not None
    shifted = dict.fromkeys(("roberta", "xlm-roberta", "camembert", "mpnet"), POSITIONS - 2)
    max_length = (shifted | {"xlnet": 512, "t5": 512}).get(family, POSITIONS)
    expected = one_at_a_time(tmp_path, max_length, segments=family in ("albert", "xlnet") or None)
    logits = model.logits(PREMISES, HYPOTHESES)
    assert expected.std(0).min() > 1e-3
    np.testing.assert_allclose(logits.plain, expected, atol=2e-5)
    assert logits.truncated == 2 or family == "qwen2"  # whose tokens here are single letters
    if family in ("albert", "xlnet"):
        assert np.abs(one_at_a_time(tmp_path, max_length, segments=False) - expected).max() > 1e-3


def test_a_tokenizer_that_keeps_the_ends_of_texts_or_is_written_in_python(tmp_path):
    import transformers

    left, python = save_classifier(tmp_path / "left"), save_classifier(tmp_path / "python", "t5", vocab_size=384)
    transformers.AutoTokenizer.from_pretrained(left, truncation_side="left").save_pretrained(left)
    (python / "tokenizer.json").unlink()
    transformers.ByT5Tokenizer(model_max_length=60).save_pretrained(python)
    config = transformers.AutoConfig.from_pretrained(python, eos_token_id=1, pad_token_id=0)
    config.save_pretrained(python)
    for folder, max_length in ((left, POSITIONS), (python, 60)):
        found = nli_dist.load_model(folder).logits(PREMISES, HYPOTHESES).plain
        np.testing.assert_allclose(found, one_at_a_time(folder, max_length), atol=2e-5)


def as_trained(stock):
    architecture, base, head = from_stock(stock)
    encoder = Encoder.wrap(base, architecture.tokenizer, stock.max_length)
    method = Baseline(BaselineOptions(name="baseline"), encoder, len(stock.labels), 0.0)
    method.head = head
    return TrainedClassifier(method, architecture, stock.labels, None, {}, Debias())


@pytest.mark.parametrize("family", STOCK_HEADS)
def test_a_stock_head_is_taken_over_and_exported_with_the_same_logits(tmp_path, family):
    labels = ("contradiction", "entailment", "neutral")
    stock = nli_dist.load_model(save_classifier(tmp_path / "stock", family, labels))
    expected = one_at_a_time(tmp_path / "stock", stock.max_length, segments=family == "albert" or None)
    ours = as_trained(stock)
    np.testing.assert_allclose(ours.logits(PREMISES, HYPOTHESES).plain, expected, atol=2e-5)
    assert ours.labels == labels
    named = Architecture.named(str(tmp_path / "stock"), with_head=True)
    assert ours.architecture.tokenizer.fingerprint == named.tokenizer.fingerprint
    assert ours.architecture.blank(16).state_dict().keys() == ours.method.encoder.state_dict().keys()

    export_model(ours, Debias(), tmp_path / "again")
    np.testing.assert_allclose(one_at_a_time(tmp_path / "again", None), expected, atol=2e-5)

    for parameter in ours.method.parameters():
        parameter.data.zero_()
    np.testing.assert_allclose(stock.logits(PREMISES, HYPOTHESES).plain, expected, atol=2e-5)


@pytest.mark.parametrize("pooling", ["cls", "mean"])
def test_modernberts_pooling_and_the_weights_of_its_heads_norm_are_kept(tmp_path, pooling):
    folder = save_classifier(tmp_path / "stock", "modernbert", classifier_pooling=pooling, norm_bias=True)
    change_weights(
        folder, lambda weights: weights | {f"head.norm.{each}": torch.randn(24) for each in ("weight", "bias")}
    )
    ours, expected = as_trained(nli_dist.load_model(folder)), one_at_a_time(folder, POSITIONS)
    np.testing.assert_allclose(ours.logits(PREMISES, HYPOTHESES).plain, expected, atol=2e-5)
    export_model(ours, Debias(), tmp_path / "again")
    np.testing.assert_allclose(one_at_a_time(tmp_path / "again", None), expected, atol=2e-5)


def test_a_decoder_whose_tokenizer_drops_line_breaks_is_refused(tmp_path):
    with pytest.raises(InputError, match="to lay a pair out"):
        Architecture.named(str(save_classifier(tmp_path, "gpt2")))


def test_export_sets_debertas_activation_and_refuses_one_that_a_family_cannot_have(tmp_path):
    deberta, bert = (as_trained(nli_dist.load_model(save_classifier(tmp_path / f, f))) for f in ("deberta-v2", "bert"))
    deberta.method.head.activation, bert.method.head.activation = "tanh", "gelu"
    export_model(deberta, Debias(), tmp_path / "out")
    np.testing.assert_allclose(
        one_at_a_time(tmp_path / "out", None), deberta.logits(PREMISES, HYPOTHESES).plain, atol=2e-5
    )
    with pytest.raises(InputError, match="another kind of head"):
        export_model(bert, Debias(), tmp_path / "refused")


def test_any_other_head_is_not_taken_over(tmp_path):
    blind = nli_dist.load_model(save_classifier(tmp_path / "bert"))
    blind.segments = False  # as a tokenizer that gives no segment ids would have it, where training gives them
    for model in (
        blind,
        nli_dist.load_model(tmp_path / "bert", labels=["entailment", "other", "other"]),
        nli_dist.load_model(save_classifier(tmp_path / "modernbert", "modernbert", classifier_activation="silu")),
        nli_dist.load_model(save_classifier(tmp_path / "silu", "deberta-v2", pooler_hidden_act="silu")),
    ):
        with pytest.raises(InputError, match="encoder=NAME takes the encoder alone"):
            from_stock(model)


@pytest.mark.parametrize("family", ["xlnet", "bart"])
def test_a_model_whose_first_token_does_not_see_the_pair_is_no_encoder(tmp_path, family):
    with pytest.raises(InputError, match="not a BERT-like encoder"):
        Architecture.named(str(save_classifier(tmp_path, family)))


@pytest.mark.parametrize("family", FAMILIES)
def test_no_family_is_used_without_its_tokenizer(tmp_path, family):
    for file in save_classifier(tmp_path, family).glob("tokenizer*"):
        file.unlink()
    with pytest.raises(InputError, match="no tokenizer files"):
        nli_dist.load_model(tmp_path)


@pytest.mark.parametrize("family", [family for family in STOCK_HEADS if family not in DECODERS])
def test_each_encoder_gives_transformers_own_first_state(tmp_path, family):
    import transformers

    name = str(save_classifier(tmp_path, family))
    architecture, stock = Architecture.named(name), transformers.AutoModel.from_pretrained(name)
    encoder = architecture.pretrained(name, architecture.longest).eval()
    pairs = encoder.tokenizer.pairs(PREMISES, HYPOTHESES)
    options = {"truncation": True, "max_length": architecture.longest, "return_token_type_ids": encoder.segments}
    inputs = architecture.stock_tokenizer(PREMISES, HYPOTHESES, padding=True, return_tensors="pt", **options)
    with torch.no_grad():
        ours = encoder(encoder.pack([View(pairs.premise, pairs.hypothesis)]))[0]
        torch.testing.assert_close(ours, stock(**inputs).last_hidden_state[:, 0], atol=5e-5, rtol=1e-4)
