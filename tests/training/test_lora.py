"""LoRA runs against plain PyTorch with `peft` and Transformers' own forward pass, and what they save."""

import copy
import json
import logging
import shutil
import subprocess
import sys
from contextlib import suppress
from unittest.mock import patch

import numpy as np
import pytest
import safetensors.torch
import torch
from torch.testing import assert_close

import nli_dist
from nli_dist import InputError
from nli_dist.config.schema import LoraSection
from nli_dist.data.sampler import Order
from nli_dist.data.synthetic import generate
from nli_dist.models.lora import target_layers
from nli_dist.models.pretrained import Architecture
from nli_dist.run.checks import check_before_training
from nli_dist.run.planning import plan_run
from nli_dist.run.settings import resolve_config, settings_digest
from nli_dist.training import deepspeed_adapter as zero
from nli_dist.training.checkpoint.store import Checkpoints
from nli_dist.training.dataloader import pack_rows
from nli_dist.training.engine import Engine
from nli_dist.training.loop import read_rows_here
from nli_dist.training.setup import new_method
from tests.support.jobs import Crash, assert_same_weights, crashing, last_weights, local_job, run_here, work
from tests.support.stages import stages_taken
from tests.support.tiny import texts, write_rows
from tests.support.workers import on_two_workers

RANK, ALPHA, STEPS, ROWS = 4, 12, 4, 6
SETTINGS = {"lora.rank": RANK, "lora.alpha": ALPHA, "train.dropout": 0, "train.max_steps": STEPS, "train.clip": 0.8}
SETTINGS |= {"train.batch_size": ROWS, "train.checkpoint_every": 2, "train.eval_every": 3, "train.warmup_steps": 1}
DROPOUT = {"train.dropout": 0.1, "lora.dropout": 0.2}
LAYOUTS = [("bert", 0), ("bert", 1), ("bert", 2), ("bert", 3), ("llama", 3), ("gpt2", 3)]
PAIRS = texts(generate(8, 7))


class Smoothed(nli_dist.Method):
    def losses(self, outputs, targets):
        return torch.nn.functional.cross_entropy(outputs["logits"], targets.label, label_smoothing=0.1)


class WithNorm(Smoothed):
    def build(self):
        super().build()
        self.encoder.model.embeddings.LayerNorm.requires_grad_()


class Meddling(Smoothed):
    def losses(self, outputs, targets):
        self.encoder.model.embeddings.word_embeddings.weight.mul_(0.99)
        return super().losses(outputs, targets)


@pytest.fixture(scope="module")
def job(recipe, process_group, tmp_path_factory):
    validation = write_rows(tmp_path_factory.mktemp("lora") / "dev.jsonl", generate(12, 1))
    small = recipe | {"data": {"train": recipe["data"]["train"], "validation": validation}}
    return lambda more=None: local_job(small, SETTINGS | {"output_dir": tmp_path_factory.mktemp("run")} | (more or {}))


class PlainPeft(torch.nn.Module):
    """`peft`'s own model, run one row at a time. It takes its first weights and its token ids from the run."""

    def __init__(self, run, weights=None):
        import peft
        import transformers

        super().__init__()
        architecture = run.origin.architecture(0.0)
        ours = new_method(run, architecture)
        stock = transformers.AutoModel.from_pretrained(run.config.encoder, config=architecture.config)
        self.decodes = stock.config.model_type in ("llama", "gpt2")
        self.has_types, stock.pooler = stock.config.model_type in ("bert", "albert"), None
        settings = peft.LoraConfig(
            r=RANK, lora_alpha=ALPHA, target_modules="all-linear", fan_in_fan_out=stock.config.model_type == "gpt2"
        )
        self.encoder, self.head = peft.get_peft_model(stock, settings).base_model, copy.deepcopy(ours.head)
        self.pack = lambda row: pack_rows(row, ours, training=False)
        given = weights or ours.state_dict()
        with torch.no_grad():
            for name, parameter in self.trained().items():
                parameter.copy_(given[name])

    def trained(self):
        return {name: parameter for name, parameter in self.named_parameters() if parameter.requires_grad}

    def forward(self, table):
        states = []
        for batch in (self.pack(table.slice(row, 1)) for row in range(len(table))):
            types = {"token_type_ids": batch.types[None]} if self.has_types else {}
            tokens = self.encoder.model(input_ids=batch.ids[None], **types).last_hidden_state[0]
            states.append(tokens[-1 if self.decodes else 0])
        return self.head(torch.stack(states))


def train_plainly(run):
    import transformers

    model, settings, history = PlainPeft(run), run.config.train, []
    trained = model.trained()
    groups = [{"params": [p], "weight_decay": settings.weight_decay * ("bias" not in n)} for n, p in trained.items()]
    adamw = torch.optim.AdamW(groups, settings.lr)
    schedule = transformers.get_linear_schedule_with_warmup(adamw, settings.warmup_steps, STEPS)
    order = Order(run.train, ROWS, run.config.seed)
    for table in order.cut(read_rows_here(order, range(STEPS)), range(STEPS)):
        loss = torch.nn.functional.cross_entropy(model(table), torch.tensor(table["label"].to_pylist()))
        loss.backward()
        history.append((loss.item(), torch.nn.utils.clip_grad_norm_(trained.values(), settings.clip).item()))
        adamw.step()
        schedule.step()
        adamw.zero_grad()
    return history, {name: parameter.detach() for name, parameter in trained.items()} | model.head.state_dict(
        prefix="head."
    )


def saved_weights(run):
    return safetensors.torch.load((run.folder.model / "model.safetensors").read())


def best_weights(run):
    return Checkpoints(run.folder.checkpoints).load_best(run.folder.metrics.read_json()["best_step"])


def probabilities(model):
    return [
        list(answer["probabilities"].values()) for answer in nli_dist.load_model(model).predict(*PAIRS, rule="none")
    ]


def run_cases(group, cases):
    """As with a real encoder, stage 3 splits the frozen matrices and keeps the adapters whole."""
    usual = zero.deepspeed_config

    def splitting(*arguments):
        config = usual(*arguments)
        config["zero_optimization"]["stage3_param_persistence_threshold"] = 300
        return config

    with (
        patch.object(zero, "deepspeed_config", splitting),
        patch.object(Engine, "_frozen", autospec=True, side_effect=Engine._frozen) as gathered,
        patch("gc.collect"),
        stages_taken() as taken,
    ):
        for run, cut_at in cases:
            with suppress(Crash):
                work(run, group, read_rows_here if cut_at is None else crashing(read_rows_here, cut_at))
    assert all(call.args[1].ds_numel == 3 for call in gathered.call_args_list)  # only a decoder head's fixed bias
    return taken


@pytest.fixture(scope="module")
def on_two(job, encoders, tmp_path_factory):
    runs = {(name, stage): job({"encoder": encoders(name), "scale.zero_stage": stage}) for name, stage in LAYOUTS}
    hard = DROPOUT | {"method.name": "ldcrn", "scale.zero_stage": 3, "scale.precision": "bf16", "train.accumulate": 2}
    runs |= {name: job(hard) for name in ("whole", "broken")}
    cases = [(runs["broken"], 6), *((run, None) for run in runs.values())]
    stages = [run.config.scale.zero_stage for run, _ in cases]
    assert on_two_workers(tmp_path_factory.mktemp("workers"), run_cases, cases) == [stages, stages]
    return runs


def assert_trained_as_plain_pytorch(run):
    history, weights = train_plainly(run)
    found = [(line["loss"], line["grad_norm"]) for line in run.folder.history.read()]
    np.testing.assert_allclose(found, history, rtol=1e-4)
    assert_same_weights(last_weights(run), weights, atol=1e-4)  # the names too: it holds only what trains
    assert all(value.abs().max() > 1e-3 for name, value in weights.items() if "lora_B" in name)


def assert_merged_logits_are_pefts(run):
    table, saved = run.validation.read(0), nli_dist.load_model(str(run.folder.model)).method.eval()
    with torch.no_grad():
        expected = PlainPeft(run, best_weights(run))(table)
        assert_close(saved(pack_rows(table, saved, training=False))["logits"], expected, rtol=0, atol=2e-5)


@pytest.mark.slow
class TestOnTwoWorkers:
    @pytest.mark.parametrize(("architecture", "stage"), LAYOUTS)
    def test_it_trains_and_predicts_as_plain_pytorch_with_peft(self, on_two, architecture, stage):
        assert_trained_as_plain_pytorch(on_two[architecture, stage])
        assert_merged_logits_are_pefts(on_two[architecture, stage])

    def test_ldcrn_resumes_exactly_in_bf16_with_dropout(self, on_two):
        whole, broken = on_two["whole"], on_two["broken"]
        assert broken.folder.history.read() == whole.folder.history.read()
        assert_same_weights(last_weights(broken), last_weights(whole))
        assert_same_weights(saved_weights(broken), saved_weights(whole))
        assert last_weights(whole)["label_vectors"].any()

    def test_a_bf16_run_is_merged_onto_the_exact_pretrained_weights(self, on_two):
        run = on_two["whole"]
        saved, best = saved_weights(run), best_weights(run)
        pretrained = safetensors.torch.load_file(f"{run.config.encoder}/model.safetensors")
        adapted = 0
        for name in (name for name in saved if name.startswith("encoder.")):
            expected, layer = pretrained[name.removeprefix("encoder.model.")], name.removesuffix(".weight")
            if f"{layer}.lora_A.default.weight" in best:
                a, b = (best[f"{layer}.lora_{part}.default.weight"] for part in "AB")
                assert_close(saved[name], expected + ALPHA / RANK * b @ a, rtol=0, atol=1e-7)
                adapted += 1
            else:
                assert torch.equal(saved[name], expected), name
        assert adapted == 2 * 6


@pytest.mark.slow
class TestOnOneWorker:
    @pytest.mark.parametrize("architecture", ["bert", "distilbert", "modernbert", "deberta-v2", "albert"])
    def test_no_shortcut_of_an_encoder_passes_an_adapter_by(self, job, encoders, architecture):
        """Such as the one that folds the last layer's keys and values by reading their weights."""
        run = job({"encoder": encoders(architecture)})
        run_here(run)
        assert all(value.any() for name, value in last_weights(run).items() if "lora_B" in name)
        assert_merged_logits_are_pefts(run)

    def test_a_checkpoint_holds_the_chosen_adapters_and_the_head(self, job):
        run = job({"lora.targets": "query,attention.output.dense"})
        run_here(run)
        values = 2 * 2 * 2 * RANK * 24 + (24 * 24 + 24) + (3 * 24 + 3)  # layers × targets × (A and B), and the head
        checkpoints = Checkpoints(run.folder.checkpoints)
        last = checkpoints.load(STEPS)
        found = [last.weights, best_weights(run), last.optimizer.moments]
        assert [sum(tensor.numel() for tensor in each.values()) for each in found] == [values, values, 2 * values]
        assert (run.folder.checkpoints / "step-000000004/state.json").read_json()["format_version"] == 2

    def test_dropout_and_the_seed_reach_the_adapters(self, job):
        plain, dropping = job(), job({"lora.dropout": 0.5})
        losses = [[line["loss"] for line in run.folder.history.read()] for run in (plain, dropping) if run_here(run)]
        assert losses[0][0] == losses[1][0] and losses[0][-1] != losses[1][-1]  # B starts at zero
        name = "encoder.model.encoder.layer.0.attention.self.query.lora_A.default.weight"
        first = [new_method(run, run.origin.architecture()).state_dict()[name] for run in (plain, job({"seed": 1}))]
        assert not torch.equal(*first)

    def test_a_loss_only_method_is_saved_and_exported_as_a_model_that_needs_no_peft(self, job, tmp_path):
        run = job({"method.name": Smoothed, "debias.rule": "none"})
        run_here(run)
        assert (run.folder.model / "nli_dist.json").read_json()["method"] == {"name": "baseline"}
        script = (
            "import json, sys; sys.modules['peft'] = None; import nli_dist, nli_dist.training.worker\n"
            "saved, stock, pairs = sys.argv[1:]; nli_dist.export(saved, stock)\n"
            "answers = [nli_dist.load_model(each).predict(*json.loads(pairs)) for each in (saved, stock)]\n"
            "print(json.dumps([[list(row['probabilities'].values()) for row in rows] for rows in answers]))"
        )
        arguments = [str(run.folder.model), tmp_path / "stock", json.dumps(PAIRS)]
        for found in json.loads(subprocess.check_output([sys.executable, "-c", script, *arguments])):
            np.testing.assert_allclose(found, probabilities(str(run.folder.model)), atol=1e-5)

    def test_init_from_starts_at_that_models_probabilities(self, job, trained):
        earlier = trained()
        run = job({"train.init_from": str(earlier), "train.max_steps": 0})
        assert run_here(run)["notices"] == []
        assert probabilities(str(run.folder.model)) == probabilities(earlier)
        anew = job({"train.init_from": str(earlier), "train.max_steps": 0, "debias.calibrate": True})
        assert run_here(anew)["temperature"] != run.folder.metrics.read_json()["temperature"]

    def test_a_resume_on_other_frozen_weights_is_refused_until_they_are_back(self, job, encoders, tmp_path):
        file = shutil.copytree(encoders("bert"), tmp_path / "encoder") / "model.safetensors"
        run, original = job({"encoder": str(file.parent)}), file.read_bytes()
        with pytest.raises(Crash):
            run_here(run, crashing(read_rows_here, 3))
        changed = safetensors.torch.load(original)
        changed["embeddings.LayerNorm.bias"][0] += 1e-6
        safetensors.torch.save_file(changed, file)
        with pytest.raises(InputError, match="its encoder has changed"):
            plan_run(run.config)
        record = run.folder.identity.read_json()  # as earlier releases wrote it, with no fingerprint of the encoder
        del record["fingerprints"]["model.encoder"]
        run.folder.identity.write_json(record)
        for attempt in (lambda: check_before_training(plan_run(run.config)), lambda: run_here(run)):
            with pytest.raises(InputError, match="encoder are not those that this run began with"):
                attempt()
        file.write_bytes(original)
        check_before_training(plan_run(run.config))
        run_here(run)
        assert_trained_as_plain_pytorch(run)

    def test_a_method_that_changes_a_frozen_weight_is_refused(self, job):
        with pytest.raises(InputError, match=r"changes encoder\.model\.embeddings\.word_embeddings\.weight"):
            run_here(job({"method.name": Meddling}))

    def test_weights_that_a_method_unfreezes_are_trained_and_saved(self, job):
        run, name = job({"method.name": WithNorm}), "encoder.model.embeddings.LayerNorm.bias"
        run_here(run)
        assert saved_weights(run)[name].any() and torch.equal(saved_weights(run)[name], best_weights(run)[name])

    def test_wrong_settings_are_refused_or_told_before_training(self, job, caplog):
        for targets, message in {"query,vlaue": "'vlaue'. Did you mean 'value'", "LayerNorm": "no linear"}.items():
            plan = plan_run(job({"lora.targets": targets}).config)
            with pytest.raises(InputError, match=f"lora.targets: .*{message}"):
                check_before_training(plan)
        with caplog.at_level(logging.WARNING, "nli_dist"):
            check_before_training(plan_run(job({"lora.rank": None}).config))
        assert "lora.rank is not set" in caplog.text

    def test_a_layer_that_shares_its_weight_gets_no_adapter(self, encoders):
        encoder = Architecture.named(encoders("bert")).blank(32)
        first, second = (layer.attention.self for layer in encoder.model.encoder.layer)
        second.key.weight = first.key.weight
        assert {name.rpartition(".")[2] for name in target_layers(encoder, None)} == {"query", "value", "dense"}


@pytest.mark.parametrize("values", [{"rank": 0}, {"rank": True}, {"alpha": 0}, {"dropout": 1}, {"targets": []}])
def test_a_value_out_of_range_is_refused(values):
    with pytest.raises(InputError, match=f"lora.{next(iter(values))}"):
        LoraSection.parse(values, "lora.")


def test_lora_is_part_of_a_default_folders_name_only_when_it_is_set():
    plain, adapted = (resolve_config({"data": {"train": "a.jsonl"}}, more) for more in ([], ["lora.rank=8"]))
    assert settings_digest(plain) == "154c960f" != settings_digest(adapted)  # as in the first release
