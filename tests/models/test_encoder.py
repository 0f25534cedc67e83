import copy
import random
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch

from nli_dist.data.packing import View, soft_tokens
from nli_dist.data.synthetic import generate
from nli_dist.data.tokens import Ragged
from nli_dist.errors import InputError
from nli_dist.models.cpu_kernels.dropout import dropout
from nli_dist.models.pretrained import Architecture
from tests.support.tiny import ARCHITECTURES, DECODERS, PADDED, texts

NEEDS_GPU = [pytest.mark.gpu, pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")]
DEVICES = ["cpu", pytest.param("cuda", marks=NEEDS_GPU)]

QUICK = ("bert", "roberta", "electra", "albert", "distilbert")


def cases(names):
    return [pytest.param(name, marks=() if name in QUICK else pytest.mark.slow) for name in names]


def summary(architecture, states, inputs):
    """The first token's state, or in a decoder the last one's."""
    return states[range(len(states)), inputs["attention_mask"].sum(1) - 1] if architecture in DECODERS else states[:, 0]


def uneven_texts(count=60):
    rng = random.Random(0)
    words = " ".join(texts(generate(50, 0))[0]).split()
    return [[" ".join(rng.choices(words, k=rng.choice([1, 2, 3, 5, 8, 20, 45]))) for _ in range(count)] for _ in "ph"]


def open_pair(name, max_length=96, device="cpu"):
    """Our encoder, an untouched Transformers model with the same weights, and its tokenizer."""
    import transformers

    architecture = Architecture.named(name, dropout=0.0)
    stock = transformers.AutoModel.from_pretrained(name, config=copy.deepcopy(architecture.config), dtype=torch.float32)
    if architecture.stock_tokenizer.pad_token is None:
        architecture.stock_tokenizer.pad_token = architecture.stock_tokenizer.eos_token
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
@pytest.mark.parametrize("architecture", cases(ARCHITECTURES))
def test_all_views_in_one_pass_equal_transformers(encoders, architecture, device):
    encoder, stock, tokenizer = open_pair(encoders(architecture), device=device)
    assert encoder.packed == (architecture not in PADDED)
    premises, hypotheses = uneven_texts()
    pairs = encoder.tokenizer.pairs(premises, hypotheses)
    batch = encoder.pack([View(pairs.premise, pairs.hypothesis, ("cls", "second")), View(pairs.hypothesis)])
    if encoder.packed and device == "cpu":
        assert len(batch.tiers[0].group_sizes) > 1

    options = {"padding": True, "truncation": True, "max_length": 96, "return_tensors": "pt"}
    both = tokenizer(premises, hypotheses, **options)
    second = torch.tensor(
        [[part == 1 for part in both.sequence_ids(row)] for row in range(len(premises))], device=device
    )
    states = stock(**both.to(device)).last_hidden_state
    single = tokenizer(hypotheses, **options).to(device)
    alone = summary(architecture, stock(**single).last_hidden_state, single)
    expected = torch.stack(
        [summary(architecture, states, both), (states * second[..., None]).sum(1) / second.sum(1, keepdim=True), alone]
    )
    assert_same_outputs_and_gradients(encoder, encoder(batch), stock, expected)


@pytest.mark.parametrize("architecture", cases(["bert", "albert", "modernbert", "deberta-v2", "llama", "gpt2"]))
def test_first_and_last_layer_average(encoders, architecture):
    encoder, stock, tokenizer = open_pair(encoders(architecture), 128)
    premises, hypotheses = uneven_texts(9)
    pairs = encoder.tokenizer.pairs(premises, hypotheses)
    inputs = tokenizer(premises, hypotheses, padding=True, return_tensors="pt")
    layers, mask = stock(**inputs, output_hidden_states=True).hidden_states, inputs["attention_mask"][..., None]
    expected = ((layers[1] + layers[-1]) / 2 * mask).sum(1) / mask.sum(1)
    ours = encoder(encoder.pack([View(pairs.premise, pairs.hypothesis, ("all",))]), with_first=True)[0]
    assert_same_outputs_and_gradients(encoder, ours, stock, expected)


def test_soft_tokens_do_not_reach_a_pass_in_another_thread(encoders):
    encoder = open_pair(encoders("albert"))[0]
    tokens = encoder.tokenizer.encode(uneven_texts(7)[1])
    plain, with_soft = (encoder.pack([View(first, tokens)]) for first in (tokens, Ragged.repeat(soft_tokens([0]), 7)))
    alone, meanwhile = encoder(plain), []

    def run_another_pass(*_):
        hook.remove()
        with ThreadPoolExecutor() as pool:
            meanwhile.append(pool.submit(encoder, plain).result())

    hook = encoder.model.register_forward_pre_hook(run_another_pass)
    encoder(with_soft, torch.randn(1, 24))
    torch.testing.assert_close(meanwhile, [alone])


@pytest.mark.parametrize("architecture", cases(ARCHITECTURES))
def test_soft_tokens_replace_word_embeddings_or_their_projection(encoders, architecture):
    encoder, stock, tokenizer = open_pair(encoders(architecture))
    hypotheses, soft = uneven_texts(7)[1], torch.randn(4, 24)
    ours = encoder(
        encoder.pack([View(Ragged.repeat(soft_tokens([2, 0]), 7), encoder.tokenizer.encode(hypotheses))]), soft
    )[0]

    def place(module, arguments, embedded):
        return torch.cat([embedded[:, :1], soft[[2, 0]].expand(7, -1, -1), embedded[:, 3:]], 1)

    after = {
        "electra": "embeddings_project",
        "albert": "encoder.embedding_hidden_mapping_in",
        "deberta-v2 unshared": "embeddings.embed_proj",
    }
    entry = stock.get_submodule(after[architecture]) if architecture in after else stock.get_input_embeddings()
    entry.register_forward_hook(place)
    inputs = tokenizer([" man man"] * 7, hypotheses, padding=True, return_tensors="pt")
    expected = summary(architecture, stock(**inputs).last_hidden_state, inputs)
    assert_same_outputs_and_gradients(encoder, ours, stock, expected)


@pytest.mark.parametrize("layers", [1, 2])
@pytest.mark.parametrize("architecture", cases(["bert", "modernbert", "deberta-v2", "mistral", "gpt2"]))
def test_a_shallow_view_is_read_after_its_layers_and_each_module_is_called_once(encoders, architecture, layers):
    encoder, stock, tokenizer = open_pair(encoders(architecture), 128)
    premises, hypotheses = uneven_texts(20)
    pairs, calls = encoder.tokenizer.pairs(premises, hypotheses), []
    for module in encoder.modules():
        module.register_forward_hook(lambda module, *_: calls.append(module))
    batch = encoder.pack([View(pairs.hypothesis, layers=layers), View(pairs.premise, pairs.hypothesis)])
    both, single = (
        tokenizer(*each, padding=True, return_tensors="pt") for each in ([premises, hypotheses], [hypotheses])
    )
    early = stock(**single, output_hidden_states=True).hidden_states[layers]
    norm = {"modernbert": "final_norm", "mistral": "norm", "gpt2": "ln_f"}.get(architecture)
    if layers < stock.config.num_hidden_layers:  # Transformers' last hidden state has had the norm
        early = stock.get_submodule(norm)(early) if norm else early
        assert len(batch.tiers[1].positions) == both["attention_mask"].sum()
    expected = [summary(architecture, early, single), summary(architecture, stock(**both).last_hidden_state, both)]
    assert_same_outputs_and_gradients(encoder, encoder(batch), stock, torch.stack(expected))
    assert len(calls) == len(set(calls))


def test_views_of_several_depths_give_what_each_gives_alone(encoders):
    encoder = open_pair(encoders("bert"))[0]
    pairs = encoder.tokenizer.pairs(*uneven_texts(9))
    views = [View(pairs.premise, pairs.hypothesis, ("all", "cls")), View(pairs.premise, None, ("all",), layers=1)]
    alone = torch.cat([encoder(encoder.pack([view]), with_first=True) for view in views])
    torch.testing.assert_close(encoder(encoder.pack(views), with_first=True), alone, atol=1e-5, rtol=1e-4)


def test_layers_that_an_encoder_cannot_stop_at_are_refused(encoders):
    for architecture, layers, reason in (("bert", 3, "has 2"), ("albert", 1, "cannot run a view through fewer")):
        with pytest.raises(InputError, match=reason):
            open_pair(encoders(architecture))[0].pack([View(Ragged.of([[7]]), layers=layers)])


def test_a_projection_that_does_more_than_its_weights_is_called_and_not_folded(encoders):
    class Doubled(torch.nn.Linear):
        def forward(self, values):
            return 2 * super().forward(values)

    encoder, stock, tokenizer = open_pair(encoders("bert"))
    for model in (encoder.model, stock):
        model.encoder.layer[-1].attention.self.value.__class__ = Doubled
    ours = encoder(encoder.pack([View(encoder.tokenizer.encode(["a man"]))]))[0]
    torch.testing.assert_close(ours, stock(**tokenizer(["a man"], return_tensors="pt")).last_hidden_state[:, 0])


@pytest.mark.slow
def test_casting_to_bf16_rounds_no_rotary_frequency(encoders):
    encoder = open_pair(encoders("llama"))[0]
    batch = encoder.pack([View(Ragged.of([[7] * 90]))])
    exact = encoder.family.encode_positions(batch)
    assert torch.equal(encoder.bfloat16().family.encode_positions(batch), exact)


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
    monkeypatch.setattr("nli_dist.models.attention.Attention._folds", lambda *_: False)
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
