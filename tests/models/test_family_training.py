"""Each family that is not BERT's, through the methods and the product's own loop."""

import json

import numpy as np
import pytest
import torch

import nli_dist
from nli_dist.config.schema import MethodSection
from nli_dist.data.synthetic import generate
from nli_dist.errors import InputError
from nli_dist.methods import METHODS
from nli_dist.methods.factory import build_method, method_options
from nli_dist.models.pretrained import Architecture
from nli_dist.run.planning import plan_run
from nli_dist.run.settings import resolve_config
from nli_dist.training.loop import read_rows_here
from nli_dist.training.setup import fit_initial_state, new_method
from tests.support import jobs
from tests.support.classifiers import save_classifier
from tests.support.stages import stages_taken
from tests.support.tiny import DECODERS, least_settings, read_lines, texts

pytestmark = pytest.mark.slow

FAMILIES = ["distilbert", "modernbert", "deberta-v2", *DECODERS]
PAIRS = texts(generate(9, 5))


def built(folder, **settings):
    encoder = Architecture.named(folder).pretrained(folder, 64)
    return build_method(method_options(MethodSection.parse(settings)), encoder, 3)


@pytest.mark.parametrize("family", FAMILIES)
def test_every_method_reaches_every_weight_that_trains(encoders, family):
    encoder = Architecture.named(encoders(family)).pretrained(encoders(family), 64).train()
    pairs = encoder.tokenizer.pairs(*PAIRS)
    for settings in (*map(least_settings, METHODS), {"name": "baseline", "pooling": "first_last_avg"}):
        method = build_method(method_options(MethodSection.parse(settings)), encoder, 3)
        method.zero_grad()
        sum(output.square().sum() for output in method(encoder.pack(method.training_views(pairs))).values()).backward()
        for name, parameter in method.named_parameters():
            assert not parameter.requires_grad or parameter.grad.isfinite().all(), (settings, name)


@pytest.mark.parametrize("family", FAMILIES)
def test_zero_3_trains_as_stage_0_does_and_the_model_opens(recipe, encoders, process_group, tmp_path, family):
    settings = [f"encoder={encoders(family)}", "method={name: ldcrn, hypothesis_layers: 1}", "train.max_steps=3"]
    plain, split = (
        jobs.local_job(recipe, [f"output_dir={tmp_path / name}", "train.dropout=0", *settings, *scale])
        for name, scale in (("plain", []), ("split", ["scale.zero_stage=3", "scale.offload_optimizer=true"]))
    )
    with stages_taken() as taken:
        for job in (plain, split):
            jobs.run_here(job)
    assert taken == [0, 3]
    norms = [
        [line["grad_norm"] for line in read_lines(tmp_path / name / "history.jsonl")] for name in ("plain", "split")
    ]
    np.testing.assert_allclose(*norms, rtol=1e-3)
    logits = [nli_dist.load_model(tmp_path / name).logits(*PAIRS).plain for name in ("plain", "split")]
    np.testing.assert_allclose(*logits, atol=1e-3)


@pytest.mark.parametrize("family", ["modernbert", "deberta-v2", "qwen3", "gpt2"])
def test_bf16_follows_fp32(encoders, trained, family):
    settings = [f"encoder={encoders(family)}", "method.name=ldcrn", "train.max_steps=2", "train.dropout=0"]
    runs = (trained(*settings, f"scale.precision={precision}") for precision in ("fp32", "bf16"))
    exact, rounded = ([line["loss"] for line in read_lines(run / "history.jsonl")] for run in runs)
    assert rounded != exact and rounded == pytest.approx(exact, rel=0.05)


def test_a_decoders_pair_is_a_start_token_and_two_lines_and_is_saved_so(encoders, trained):
    model = nli_dist.load_model(
        trained(
            f"encoder={encoders('gpt2')}",
            "data.max_length=18",
            "data.long=cut",
            "train.max_steps=4",
            "method.name=baseline",
        )
    )
    tokenizer = model.architecture.stock_tokenizer
    assert tokenizer.convert_ids_to_tokens(tokenizer("A man", "A boy")["input_ids"]) == [
        *("<|endoftext|>", "A", "Ġman", "Ċ", "A", "Ġboy", "Ċ")
    ]
    assert model.architecture.tokenizer.pair == Architecture.named(encoders("gpt2")).tokenizer.pair


@pytest.mark.parametrize("method", ["baseline", "ldcrn"])
def test_training_goes_on_from_a_stock_decoder_with_its_logits(cli, recipe, encoders, trained, tmp_path, method):
    run = trained(
        f"encoder={encoders('gpt2')}",
        "data.max_length=18",
        "data.long=cut",
        "train.max_steps=4",
        "method.name=baseline",
    )
    assert cli("export", run, "stock")[0] == 0
    settings = [
        "train.init_from=stock",
        "data.max_length=18",
        "data.long=cut",
        f"method.name={method}",
        "output_dir=next",
    ]
    job = jobs.local_job({key: value for key, value in recipe.items() if key != "encoder"}, settings)
    network = new_method(job, job.origin.architecture())
    fit_initial_state(network, job)
    with torch.no_grad():
        found = network.eval()(network.encoder.pack(network.views(network.encoder.tokenizer.pairs(*PAIRS))))["logits"]
    model = nli_dist.load_model(run)
    np.testing.assert_allclose(found, model.logits(*PAIRS).plain / model.temperature, atol=1e-5)


def test_only_ldcrns_second_view_is_shallow(encoders):
    method = built(encoders("bert"), name="ldcrn", hypothesis_layers=1)
    assert [view.layers for view in method.views(method.encoder.tokenizer.pairs(*PAIRS), ["void"])] == [None, 1, None]


@pytest.mark.parametrize(
    ("family", "method", "reason"),
    [
        ("bert", "{name: ldcrn, hypothesis_layers: 3}", "more than the encoder's 2"),
        ("albert", "{name: ldcrn, hypothesis_layers: 1}", "runs packed"),
        ("gpt2", "{name: corsair}", "mask token"),
    ],
)
def test_a_method_that_the_encoder_cannot_serve_is_refused_in_the_plan(
    recipe, encoders, tmp_path, family, method, reason
):
    with pytest.raises(InputError, match=reason):
        plan_run(resolve_config(recipe, [f"output_dir={tmp_path}", f"encoder={encoders(family)}", f"method={method}"]))


@pytest.mark.parametrize(("family", "settings"), [("modernbert", {"classifier_pooling": "mean"}), ("llama", {})])
def test_a_stock_classifier_keeps_its_own_pooling_and_layout(recipe, trained, tmp_path, family, settings):
    folder = save_classifier(tmp_path, family, **settings)
    run = trained(f"train.init_from={folder}", "data.max_length=48", "train.max_steps=1", "train.lr=1e-12")
    found, expected = (nli_dist.load_model(each).logits(*PAIRS).plain for each in (run, folder))
    np.testing.assert_allclose(found, expected, atol=1e-4)


def test_modernberts_head_survives_a_resume_and_is_tanh_where_none_is_named(recipe, encoders, process_group, tmp_path):
    job = jobs.local_job(recipe, [f"output_dir={tmp_path}", f"encoder={encoders('modernbert')}", "train.max_steps=6"])
    with pytest.raises(jobs.Crash):
        jobs.run_here(job, jobs.crashing(read_rows_here, 5))
    jobs.run_here(job)
    assert nli_dist.load_model(tmp_path).method.head.activation == "gelu_norm"
    card = tmp_path / "model/nli_dist.json"
    card.write_text(json.dumps(json.loads(card.read_text()) | {"format_version": 1, "activations": {}}))
    assert nli_dist.load_model(tmp_path).method.head.activation == "tanh"


def test_ldcrns_random_controls_have_the_norms_of_what_they_replace(recipe, encoders, tmp_path):
    fitted = []
    for name, controls in (("real", []), ("random", ["method.label_vectors=random", "method.void_premise=random"])):
        job = jobs.local_job(recipe, [f"output_dir={tmp_path / name}", "method.name=ldcrn", *controls])
        method = new_method(job, job.origin.architecture())
        fit_initial_state(method, job)
        fitted.append(torch.cat([method.label_vectors, method.void_premise]))
    torch.testing.assert_close(*(each.norm(dim=1) for each in fitted))
    assert torch.cosine_similarity(*fitted).abs().max() < 0.7
