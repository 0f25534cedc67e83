"""A pair's answer depends neither on what was scored before it, nor on the other pairs of its batch."""

import numpy as np
import pytest
import torch
import transformers

import nli_dist
from nli_dist.data.synthetic import generate
from nli_dist.errors import InputError
from nli_dist.labels import NLI
from nli_dist.models.cpu_kernels.int8 import cpu_has_int8
from tests.support.classifiers import save_classifier
from tests.support.tiny import SIZES, texts

SHORT, LONG = ("A man.", "A boy."), (" ".join(row["premise"] for row in generate(4, 1)), "A man is not sleeping.")
_SPARSE = {"block_size": 2, "num_random_blocks": 1}
_BART = {"d_model": 24, "eos_token_id": 2, "decoder_start_token_id": 2, "init_std": 0.2} | {
    f"{half}_{key}": value
    for half in ("encoder", "decoder")
    for key, value in {"layers": 1, "attention_heads": 3, "ffn_dim": 40}.items()
}
_LONGROPE = {"rope_type": "longrope", "original_max_position_embeddings": 16, "rope_theta": 100.0, "factor": 8.0}
CONFIGS = {
    "big_bird": SIZES | _SPARSE | {"sep_token_id": 2},
    "bigbird_pegasus": _BART | _SPARSE,
    "llama": SIZES | {"rope_parameters": _LONGROPE | {"short_factor": [1.0] * 4, "long_factor": [4.0] * 4}},
    "convbert": SIZES | {"num_attention_heads": 4, "embedding_size": 24},
    "reformer": {"hidden_size": 24, "attn_layers": ["lsh"], "axial_pos_embds": False},
}


def save(folder, family):
    tokenizer = transformers.AutoTokenizer.from_pretrained(save_classifier(folder, "roberta"))
    usual = {"vocab_size": len(tokenizer), "pad_token_id": 1, "initializer_range": 0.2, "max_position_embeddings": 128}
    config = transformers.AutoConfig.for_model(family, id2label=dict(enumerate(NLI)), **usual, **CONFIGS[family])
    transformers.AutoModelForSequenceClassification.from_config(config).save_pretrained(folder)
    return tokenizer


def table(model, pairs):
    return np.array([list(answer["probabilities"].values()) for answer in model.predict(*zip(*pairs, strict=True))])


@pytest.mark.parametrize("family", ["big_bird", "bigbird_pegasus", "llama"])
def test_a_pair_gets_what_a_freshly_loaded_model_gives_it_alone(tmp_path, family):
    tokenizer, wanted = save(tmp_path, family), {}
    for pair in (SHORT, LONG):
        fresh = transformers.AutoModelForSequenceClassification.from_pretrained(tmp_path)
        wanted[pair] = fresh(**tokenizer(*pair, return_tensors="pt")).logits.softmax(1)[0].tolist()
    torch_state, numpy_state = torch.get_rng_state(), np.random.get_state()[1]
    model = nli_dist.load_model(tmp_path)
    for pairs in ([LONG], [SHORT], [LONG], [LONG, SHORT]):
        np.testing.assert_allclose(table(model, pairs), [wanted[pair] for pair in pairs], atol=1e-5)
    assert torch.equal(torch_state, torch.get_rng_state())
    assert (numpy_state == np.random.get_state()[1]).all()


@pytest.mark.parametrize(("family", "method"), [("big_bird", "baseline"), ("convbert", "corsair")])
def test_a_trained_model_answers_each_pair_as_it_does_alone(tmp_path, trained, family, method):
    save(tmp_path, family)
    rule = ["debias.strength=0.5"] if method == "corsair" else []
    run = trained(f"encoder={tmp_path}", f"method.name={method}", "train.max_steps=2", *rule)
    pairs = [LONG, SHORT, *zip(*texts(generate(4, 3)), strict=True), LONG]
    model = nli_dist.load_model(run)
    alone = np.concatenate([table(model, [pair]) for pair in pairs])
    np.testing.assert_allclose(table(model, pairs), alone, atol=1e-6)
    assert (alone[0] == alone[-1]).all()


def test_a_model_that_hashes_at_random_is_refused(tmp_path):
    save(tmp_path, "reformer")
    with pytest.raises(InputError, match="Set hash_seed and num_buckets"):
        nli_dist.load_model(tmp_path)


@pytest.mark.skipif(not cpu_has_int8(), reason="needs an x86 CPU with AVX2")
@pytest.mark.parametrize("kind", ["stock", "bert", "albert"])
def test_in_int8_a_pair_is_never_padded_and_gets_the_same_answer_alone(tmp_path, trained, encoders, kind):
    source = save_classifier(tmp_path) if kind == "stock" else trained(f"encoder={encoders(kind)}", "train.max_steps=2")
    model, pairs = nli_dist.load_model(source, precision="int8"), list(zip(*texts(generate(60, 3)), strict=True))
    masks = []

    def note_mask(module, args, kwargs):
        masks.append(kwargs["attention_mask"].bool() if kind == "stock" else args[0].tiers[0].real)

    (model.network if kind == "stock" else model.network.encoder).register_forward_pre_hook(note_mask, with_kwargs=True)
    together = table(model, pairs)
    assert masks and all(mask.all() for mask in masks)
    np.testing.assert_allclose(together, np.concatenate([table(model, [pair]) for pair in pairs]), atol=1e-5)
