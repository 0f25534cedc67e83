"""Caches and resumes identify a model by its content. After any change to it, a warm cache gives what an empty one gives."""

import json
import random
import shutil
from collections import Counter
from pathlib import Path

import pyarrow as pa
import pytest
import safetensors.torch
import torch

from nli_dist import InputError
from nli_dist.commands.study.command import _training_key
from nli_dist.commands.tune.plan import SearchPlan
from nli_dist.data.synthetic import generate
from nli_dist.inference.saved import Card, copy_model
from nli_dist.io.storage import Location
from nli_dist.run.execute import is_finished
from nli_dist.run.folder import RunFolder
from nli_dist.run.identity import claim
from nli_dist.run.planning import plan_run
from nli_dist.run.searches import Search
from nli_dist.run.settings import resolve_config
from tests.support.changes import change_weights, edit_json, swap_words
from tests.support.classifiers import save_classifier
from tests.support.jobs import local_job, prepare_here, run_here
from tests.support.tiny import write_rows

pytestmark = pytest.mark.slow

STORED_MODEL = Path(__file__).parents[1] / "stored/v3/model"


def _recalibrate(folder, rng):
    edit_json(folder / "nli_dist.json", temperature=rng.uniform(2, 4), temperatures={})


CHANGES = {
    "encoder": {
        "weights": change_weights,
        "vocabulary": swap_words,
        "config": lambda folder, rng: edit_json(folder / "config.json", layer_norm_eps=rng.uniform(0.3, 1)),
    },
    "stock": {
        "weights": change_weights,
        "vocabulary": swap_words,
        "config": lambda folder, rng: edit_json(folder / "config.json", layer_norm_eps=rng.uniform(0.3, 1)),
        "length": lambda folder, rng: edit_json(folder / "tokenizer_config.json", model_max_length=rng.randint(9, 12)),
        "side": lambda folder, rng: edit_json(folder / "tokenizer_config.json", truncation_side="left"),
        "labels": lambda folder, rng: edit_json(
            folder / "config.json",
            id2label={0: "neutral", 1: "contradiction", 2: "entailment"},
            label2id={"neutral": 0, "contradiction": 1, "entailment": 2},
        ),
    },
    "saved": {
        "weights": change_weights,
        "vocabulary": swap_words,
        "length": lambda folder, rng: edit_json(folder / "nli_dist.json", max_length=rng.randint(9, 12)),
        "temperature": _recalibrate,
        "debiasing": lambda folder, rng: edit_json(
            folder / "nli_dist.json", debias={"rule": "expert", "strength": rng.uniform(1.1, 2)}
        ),
        "expert": lambda folder, rng: change_weights(folder / "expert", rng, "expert.safetensors"),
    },
}
"""For each kind of model, the ways in which it can change in place."""

USES = {
    "encoder": ("encoder", lambda model: {"encoder": model}),
    "conf_reg": ("encoder", lambda model: {"encoder": model, "method": "conf_reg"}),
    "jtt": ("encoder", lambda model: {"encoder": model, "method": {"name": "jtt", "first_steps": 2}}),
    "shallow": ("encoder", lambda model: {"encoder": model, "method": {"name": "reweight", "expert": "shallow"}}),
    "inline teacher": ("encoder", lambda model: {"method": {"name": "distill", "teacher": {"encoder": model}}}),
    "stock teacher": ("stock", lambda model: {"method": {"name": "distill", "teacher": model}}),
    "saved teacher": ("saved", lambda model: {"method": {"name": "distill", "teacher": model}}),
    "labeller": ("stock", lambda model: {"data.augment": {"near_premise": 1, "teacher": model}}),
    "stock init_from": ("stock", lambda model: {"train.init_from": model, "method": "conf_reg"}),
    "saved init_from": ("saved", lambda model: {"train.init_from": model, "method": "conf_reg"}),
    "saved encoder": ("saved", lambda model: {"encoder": model}),
    "expert": ("saved", lambda model: {"debias.expert": model}),
    "vectors_from": ("saved", lambda model: {"method": {"name": "ldcrn", "vectors_from": model}}),
}
"""The ways in which a run can name a model: the model's kind, and the settings."""


class Bench:
    """A model in `folder` that a test may change, and small runs that use it."""

    def __init__(self, root, encoders, use):
        self.root, self.folder = root, root / "model"
        self.kind, self.settings = USES[use]
        if self.kind == "stock":
            save_classifier(self.folder, "bert")
            edit_json(self.folder / "tokenizer_config.json", model_max_length=14)
        else:
            shutil.copytree(STORED_MODEL if self.kind == "saved" else encoders("bert"), self.folder)
        sets = {"train": generate(40, 0), "validation": generate(12, 1)}
        self.recipe = {
            "encoder": encoders("bert"),
            "data": {name: write_rows(root / f"{name}.jsonl", rows) for name, rows in sets.items()},
            "train": {"max_steps": 2, "batch_size": 8, "lr": 3e-3, "warmup_steps": 0},
        }

    def overrides(self, run="run", cache="warm", **more):
        places = {"output_dir": str(self.root / run), "data.cache_dir": str(self.root / cache)}
        lengths = {"data.max_length": 32, "data.long": "cut"}  # The model's 14 tokens leave no room for a window.
        return self.settings(str(self.folder)) | places | lengths | more

    def plan(self, *places, **more):
        return plan_run(resolve_config(self.recipe, self.overrides(*places, **more)))

    def prepared(self, *places, **more):
        """Every column that the workers would read."""
        job = local_job(self.recipe, self.overrides(*places, **more))
        return [pa.concat_tables(map(own.read, range(len(own.tokens.sizes)))) for own in (job.train, job.validation)]

    def begin(self):
        """Leave the record and the history of a run that has taken a step."""
        plan = self.plan()
        claim(plan.folder, plan.config, plan.fingerprints, plan.run_format)
        plan.folder.history.file.write(b'{"step": 1}\n')
        return plan


@pytest.fixture
def bench(tmp_path, encoders, process_group):
    return lambda use: Bench(tmp_path, encoders, use)


@pytest.mark.parametrize(
    ("use", "changes"),
    [
        ("encoder", ["vocabulary"]),
        ("conf_reg", ["weights", "config"]),
        ("jtt", ["weights"]),
        ("shallow", ["weights"]),
        ("inline teacher", ["vocabulary"]),
        ("stock teacher", list(CHANGES["stock"])),
        ("saved teacher", list(CHANGES["saved"])),
        ("labeller", ["weights", "labels"]),
        ("stock init_from", ["weights"]),
        ("saved init_from", ["vocabulary"]),
        ("expert", ["weights", "vocabulary", "length", "temperature"]),
    ],
)
def test_a_warm_cache_gives_what_an_empty_one_gives(bench, use, changes):
    own, rng = bench(use), random.Random(use)
    before = own.prepared()
    for name in rng.sample(changes, len(changes)):
        CHANGES[own.kind][name](own.folder, rng)
        warm = own.prepared(f"warm-{name}")
        assert warm == own.prepared(f"cold-{name}", f"empty-{name}"), name
        assert warm != before, f"the change of {name} must show in the columns"
        before = warm


@pytest.mark.parametrize("use", USES)
def test_a_resume_is_refused_by_name_after_any_change_and_goes_on_after_a_move(bench, use, tmp_path):
    own, rng = bench(use), random.Random(use)
    began, original = own.begin(), shutil.copytree(own.folder, tmp_path / "original")
    for name, change in CHANGES[own.kind].items():
        if (use, name) == ("stock init_from", "side"):
            continue  # training cannot take over a model that cuts the start of a text
        change(own.folder, rng)
        with pytest.raises(InputError, match=rf"has changed \({own.folder}\)"):
            own.plan()
        assert _training_key(own.plan(name)) != _training_key(began), "a study would take the old run's weights"
        shutil.copytree(original, own.folder, dirs_exist_ok=True)
    for unrelated in ("README.md", ".git/HEAD", "onnx/model.onnx", "tf_model.h5"):
        Location.of(own.folder / unrelated).write(b"unrelated")
    own.folder = own.folder.rename(tmp_path / "moved")
    assert own.plan().fingerprints == began.fingerprints
    change_weights(own.folder, rng)
    with pytest.raises(InputError, match=str(own.folder)):
        own.plan()


def test_a_finished_run_stays_finished_and_its_teacher_is_not_trained_again(bench, tmp_path, caplog):
    own = bench("conf_reg")
    run_here(local_job(own.recipe, own.overrides()))
    own.folder = own.folder.rename(tmp_path / "moved")
    assert is_finished(own.plan().folder)
    caplog.set_level("INFO", "nli_dist")
    caplog.clear()
    own.prepared("other")
    assert "Training the teacher" not in caplog.text


@pytest.mark.parametrize("name", ["model.safetensors", "tokenizer.json", "expert/expert.safetensors"])
def test_a_finished_run_with_a_damaged_model_is_not_finished(trained, tmp_path, name):
    run = shutil.copytree(trained(), tmp_path / "run")
    assert is_finished(RunFolder(Location.of(run)))
    file = run / "model" / name
    file.write_bytes(file.read_bytes()[:-40] + bytes(40))
    assert not is_finished(RunFolder(Location.of(run)))


def test_a_damaged_expert_is_refused_though_its_answers_are_cached(bench):
    own = bench("expert")
    where = Location.of(own.folder)
    copy_model(where, where, Card.read(where))  # now it has checksums
    own.prepared()
    swap_words(own.folder, random.Random(0))
    with pytest.raises(InputError, match=r"tokenizer\.json has changed since it was saved"):
        own.plan("other")


@pytest.mark.parametrize("use", ["encoder", "shallow", "stock teacher", "expert"])
def test_a_model_that_is_replaced_after_the_plan_is_refused(bench, use):
    own = bench(use)
    plan = own.plan()
    change_weights(own.folder, random.Random(0))
    with pytest.raises(InputError, match=f"The files of {own.folder} are not those"):
        prepare_here(plan)


def test_an_expert_that_is_replaced_during_training_is_not_saved_with_the_model(bench):
    own = bench("expert")
    job = local_job(own.recipe, own.overrides())
    change_weights(own.folder, random.Random(0))
    with pytest.raises(InputError, match=f"The files of {own.folder} are not those"):
        run_here(job)
    assert not job.folder.metrics.exists()


@pytest.mark.parametrize("use", ["conf_reg", "shallow"])
def test_inner_runs_have_the_precision_that_their_run_began_with(bench, use):
    own, bf16 = bench(use), {"scale.precision": "bf16"}
    own.begin()
    first = own.prepared()
    assert own.prepared(**bf16) == first
    assert own.prepared("other", **bf16) != first


def test_slices_that_choose_the_model_cannot_change(bench, tmp_path):
    own = bench("encoder")
    write_rows(tmp_path / "validation.jsonl", [row | {"a": "x", "b": "y"} for row in generate(12, 1)])
    own.recipe["train"]["select_by"], own.recipe["data"]["slices"] = "worst_slice", ["a"]
    own.begin()
    with pytest.raises(InputError, match=r"data\.slices has changed"):
        own.plan(**{"data.slices": ["b"]})


def test_an_adapter_is_known_by_its_own_weights_and_its_base_models(bench, tmp_path):
    import peft
    import transformers

    own, rng = bench("stock teacher"), random.Random(0)
    base, own.folder = own.folder, tmp_path / "adapter"
    model = transformers.AutoModelForSequenceClassification.from_pretrained(base)
    settings = peft.LoraConfig(task_type="SEQ_CLS", r=2, init_lora_weights=False)
    peft.get_peft_model(model, settings).save_pretrained(own.folder)
    own.begin()
    changes = {
        "base": lambda: change_weights(base, rng),
        "vocabulary": lambda: swap_words(base, rng),
        "adapter": lambda: change_weights(own.folder, rng, "adapter_model.safetensors"),
        "alpha": lambda: edit_json(own.folder / "adapter_config.json", lora_alpha=1),
    }
    before = own.prepared()
    for name, change in changes.items():
        change()
        warm = own.prepared(name)
        assert before != warm == own.prepared(name, f"empty-{name}")
        before = warm
        with pytest.raises(InputError, match=rf"its teacher has changed \({own.folder}, or its base model {base}\)"):
            own.plan()


def test_only_the_weights_that_are_loaded_count(bench):
    import transformers

    own = bench("encoder")
    model = transformers.AutoModel.from_pretrained(own.folder)
    (own.folder / "model.safetensors").unlink()
    model.save_pretrained(own.folder, max_shard_size="20KB")
    began = own.begin()
    torch.save(model.state_dict(), own.folder / "pytorch_model.bin")
    assert own.plan().fingerprints == began.fingerprints
    shards = json.loads((own.folder / "model.safetensors.index.json").read_text())["weight_map"].values()
    change_weights(own.folder, random.Random(0), max(shards))
    with pytest.raises(InputError, match="its encoder has changed"):
        own.plan()


def test_a_large_file_is_hashed_once_until_it_is_written_again(bench, monkeypatch):
    own, hashed, sha256 = bench("conf_reg"), Counter(), Location.sha256
    weights = own.folder / "model.safetensors"
    safetensors.torch.save_file(safetensors.torch.load(weights.read_bytes()) | {"cls.x": torch.zeros(5 << 20)}, weights)
    monkeypatch.setattr(Location, "sha256", lambda file: hashed.update([file.path]) or sha256(file))
    (first,) = {own.plan(f"run{seed}", seed=seed).origin_digest for seed in range(3)}
    assert hashed[str(weights)] == 1
    other = shutil.copytree(own.folder, own.root / "other")
    change_weights(other, random.Random(0))
    shutil.copystat(weights, other / weights.name)
    shutil.copy2(other / weights.name, weights)  # the same size and modification time
    assert own.plan().origin_digest != first


def test_a_search_is_held_to_every_model_in_its_space(bench, encoders):
    own = bench("encoder")
    space = {"encoder": {"choice": [encoders("bert"), str(own.folder)]}}
    search = Search.check(own.recipe | {"output_dir": str(own.root / "search"), "tune": {"space": space}})
    planned = SearchPlan.of(search)
    planned.record()
    SearchPlan.of(search)
    change_weights(own.folder, random.Random(0))
    for attempt in (lambda: SearchPlan.of(search), lambda: planned.trial(1, {"encoder": str(own.folder)})):
        with pytest.raises(InputError, match=f"holds a search with other settings: {own.folder} has changed"):
            attempt()
