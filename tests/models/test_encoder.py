import copy
import random

import numpy as np
import pytest
import torch

from nli_dist.data.generated import generate
from nli_dist.data.packing import View, soft_tokens
from nli_dist.data.tokens import Ragged
from nli_dist.models.dropout import dropout
from nli_dist.models.pretrained import Architecture
from tests.support.tiny import ARCHITECTURES, texts

DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU"))]


def uneven_texts(count=60):
    rng = random.Random(0)
    words = " ".join(texts(generate(50, 0))[0]).split()
    return [[" ".join(rng.choices(words, k=rng.choice([1, 2, 3, 5, 8, 20, 45]))) for _ in range(count)] for _ in "ph"]


def open_pair(name, max_length=96, device="cpu"):
    """Our encoder, an untouched Transformers model with the same weights, and its tokenizer."""
    import transformers

    architecture = Architecture.named(name, dropout=0.0)
    stock = transformers.AutoModel.from_pretrained(name, config=copy.deepcopy(architecture.config))
    return (
        architecture.pretrained(name, max_length).to(device).train(),
        stock.to(device).train(),
        architecture.stock_tokenizer,
    )


def assert_same_outputs_and_gradients(encoder, ours, stock, theirs):
    torch.testing.assert_close(ours, theirs, atol=5e-5, rtol=1e-4)
    weights = torch.randn(ours.shape, generator=torch.Generator().manual_seed(0)).to(ours.device)
    (ours * weights).sum().backward()
    (theirs * weights).sum().backward()
    expected = dict(stock.named_parameters())
    largest = max(parameter.grad.abs().max() for parameter in encoder.parameters())
    for name, parameter in encoder.model.named_parameters():
        torch.testing.assert_close(parameter.grad, expected[name].grad, atol=2e-5 * largest, rtol=1e-3, msg=name)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_all_views_in_one_pass_equal_transformers(encoders, architecture, device):
    encoder, stock, tokenizer = open_pair(encoders(architecture), device=device)
    assert encoder.packed == (architecture in ("bert", "roberta", "electra"))
    premises, hypotheses = uneven_texts()
    pairs = encoder.tokenizer.pairs(premises, hypotheses)
    batch = encoder.pack([View(pairs.premise, pairs.hypothesis, ("cls", "second")), View(pairs.hypothesis)])
    if encoder.packed and device == "cpu":
        assert len(batch.group_sizes) > 1

    options = {"padding": True, "truncation": True, "max_length": 96, "return_tensors": "pt"}
    both = tokenizer(premises, hypotheses, **options)
    second = torch.tensor(
        [[part == 1 for part in both.sequence_ids(row)] for row in range(len(premises))], device=device
    )
    states = stock(**both.to(device)).last_hidden_state
    alone = stock(**tokenizer(hypotheses, **options).to(device)).last_hidden_state
    expected = torch.stack(
        [states[:, 0], (states * second[..., None]).sum(1) / second.sum(1, keepdim=True), alone[:, 0]]
    )
    assert_same_outputs_and_gradients(encoder, encoder(batch), stock, expected)


@pytest.mark.parametrize("architecture", ["bert", "distilbert"])
def test_first_and_last_layer_average(encoders, architecture):
    encoder, stock, tokenizer = open_pair(encoders(architecture), 128)
    premises, hypotheses = uneven_texts(9)
    pairs = encoder.tokenizer.pairs(premises, hypotheses)
    inputs = tokenizer(premises, hypotheses, padding=True, return_tensors="pt")
    layers, mask = stock(**inputs, output_hidden_states=True).hidden_states, inputs["attention_mask"][..., None]
    expected = ((layers[1] + layers[-1]) / 2 * mask).sum(1) / mask.sum(1)
    ours = encoder(encoder.pack([View(pairs.premise, pairs.hypothesis, ("all",))]), with_first=True)[0]
    assert_same_outputs_and_gradients(encoder, ours, stock, expected)


@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_soft_tokens_replace_word_embeddings_or_their_projection(encoders, architecture):
    encoder, stock, tokenizer = open_pair(encoders(architecture))
    hypotheses, soft = uneven_texts(7)[1], torch.randn(4, 24)
    ours = encoder(
        encoder.pack([View(Ragged.repeat(soft_tokens([2, 0]), 7), encoder.tokenizer.encode(hypotheses))]), soft
    )[0]

    def place(module, arguments, embedded):
        return torch.cat([embedded[:, :1], soft[[2, 0]].expand(7, -1, -1), embedded[:, 3:]], 1)

    entry = {"electra": "embeddings_project", "albert": "encoder.embedding_hidden_mapping_in"}
    stock.get_submodule(entry.get(architecture, "embeddings.word_embeddings")).register_forward_hook(place)
    expected = stock(**tokenizer(["man man"] * 7, hypotheses, padding=True, return_tensors="pt")).last_hidden_state[
        :, 0
    ]
    assert_same_outputs_and_gradients(encoder, ours, stock, expected)


def test_linear_layers_see_no_padding_and_the_last_only_what_is_read(encoders):
    encoder, _, tokenizer = open_pair(encoders("bert"), 128)
    premises, hypotheses = uneven_texts(9)
    seen = []
    for layer in encoder.model.encoder.layer:
        layer.intermediate.dense.register_forward_hook(lambda module, inputs, output: seen.append(len(output)))
    pairs = encoder.tokenizer.pairs(premises, hypotheses)
    encoder(encoder.pack([View(pairs.premise, pairs.hypothesis)]))
    assert seen == [sum(map(len, tokenizer(premises, hypotheses)["input_ids"])), 9]


def test_folding_the_last_keys_and_values_changes_nothing_under_dropout(encoders, monkeypatch):
    name, calls = encoders("bert"), []
    folded = Architecture.named(name, dropout=0.3).pretrained(name, 96).train()
    for parameter in folded.parameters():
        torch.nn.init.normal_(parameter, std=0.3)  # the biases too, which start at 0
    plain, pairs = copy.deepcopy(folded), folded.tokenizer.pairs(*uneven_texts())
    for encoder in (folded, plain):
        encoder.model.encoder.layer[-1].attention.self.key.register_forward_hook(lambda *_, e=encoder: calls.append(e))

    def states(encoder):
        torch.manual_seed(0)
        return encoder(encoder.pack([View(pairs.premise, pairs.hypothesis), View(pairs.hypothesis)]))

    ours = states(folded)
    monkeypatch.setattr("nli_dist.models.encoder._folds_keys_and_values", lambda *_: False)
    assert_same_outputs_and_gradients(folded, ours, plain.model, states(plain))
    assert calls == [plain]


@pytest.mark.slow
@pytest.mark.parametrize("name", ["google/bert_uncased_L-2_H-128_A-2", "FacebookAI/roberta-base"])
def test_real_checkpoints_and_their_tokenizers(name):
    encoder, stock, tokenizer = open_pair(name, 24)
    premises, hypotheses = (
        ["Zoë isn't here,  is she? 🙂", "A man " * 20, "Yes."],
        ["She left.", "Two dogs run.", "It rains a lot. " * 9],
    )
    pairs = encoder.tokenizer.pairs(premises, hypotheses)
    inputs = tokenizer(premises, hypotheses, padding=True, truncation=True, max_length=24, return_tensors="pt")
    with torch.no_grad():
        ours = encoder(encoder.pack([View(pairs.premise, pairs.hypothesis)]))[0]
        torch.testing.assert_close(ours, stock(**inputs).last_hidden_state[:, 0], atol=5e-5, rtol=1e-4)


def test_dropout_drops_its_share_keeps_the_mean_and_follows_torchs_seed():
    torch.manual_seed(0)
    first, second = (dropout(torch.ones(1001, 333), 0.1, True) for _ in range(2))
    assert (first == 0).float().mean() == pytest.approx(0.1, abs=0.002)
    np.testing.assert_allclose(first.unique(), [0, 1 / 0.9], rtol=1e-4)
    torch.manual_seed(0)
    assert torch.equal(dropout(torch.ones(1001, 333), 0.1, True), first) and not torch.equal(first, second)
