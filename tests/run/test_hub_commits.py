"""A run keeps reading a Hub model at the commit that it began with. The Hub here is a local cache, read offline."""

import random
import shutil

import pyarrow as pa
import pytest

from nli_dist import InputError
from nli_dist.commands.tune.plan import SearchPlan
from nli_dist.run.execute import is_finished
from nli_dist.run.planning import plan_run, plan_together
from nli_dist.run.searches import Search
from nli_dist.run.settings import resolve_config
from nli_dist.training.loop import read_rows_here
from tests.support.changes import change_weights, edit_json, swap_words
from tests.support.classifiers import save_classifier
from tests.support.jobs import Crash, crashing, local_job, run_here

pytestmark = pytest.mark.slow

NAME, FIRST, SECOND = "owner/model", "a" * 40, "b" * 40


class Hub:
    """A repository with two commits, whose weights, tokenizers and configs differ. `main` starts at the first."""

    def __init__(self, cache, model):
        self.folder, rng = cache / "models--owner--model", random.Random(0)
        for commit in (FIRST, SECOND):
            snapshot = shutil.copytree(model, self.folder / "snapshots" / commit)
        change_weights(snapshot, rng)
        swap_words(snapshot, rng)
        edit_json(snapshot / "config.json", layer_norm_eps=0.5)
        (self.folder / "refs").mkdir()
        self.move_main(FIRST)

    def move_main(self, commit):
        (self.folder / "refs/main").write_text(commit)


@pytest.fixture
def hub(tmp_path, monkeypatch, process_group):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    return Hub(tmp_path / "hub", save_classifier(tmp_path / "source", "bert"))


@pytest.fixture
def small(recipe):
    train = {"max_steps": 3, "batch_size": 8, "lr": 3e-3, "warmup_steps": 0, "checkpoint_every": 2, "log_every": 1}
    return recipe | {"train": train, "data": recipe["data"] | {"test": {}, "max_length": 32}}


@pytest.mark.parametrize(
    "settings",
    [
        {"encoder": NAME, "method": "conf_reg"},
        {"train.init_from": NAME, "lora.rank": 2, "method": {"name": "distill", "teacher": NAME}},
    ],
    ids=["encoder", "init_from and teacher"],
)
def test_a_run_goes_on_with_its_commit_when_main_moves(hub, small, tmp_path, settings):
    def job(name, cache="warm"):
        return local_job(small, settings | {"output_dir": tmp_path / name, "data.cache_dir": str(tmp_path / cache)})

    whole, cut = job("whole"), job("cut")
    hub.move_main(SECOND)  # after the plans, and before the workers open the model
    run_here(whole)
    with pytest.raises(Crash):
        run_here(cut, crashing(read_rows_here, 2))
    resumed, newer = job("cut", "empty"), job("newer")
    run_here(resumed)
    for name in ("model.safetensors", "tokenizer.json"):
        assert (resumed.folder.model / name).read() == (whole.folder.model / name).read()
    assert is_finished(plan_run(resumed.config).folder)
    assert newer.train.read(0)["teacher"] != whole.train.read(0)["teacher"]
    hub.move_main(FIRST)
    run_here(unmoved := job("unmoved", "other"))
    assert unmoved.folder.history.read() == whole.folder.history.read()


@pytest.mark.parametrize("revision", [None, SECOND])
def test_an_adapters_base_model_is_held_too(hub, small, tmp_path, revision):
    import peft
    import transformers

    model = transformers.AutoModelForSequenceClassification.from_pretrained(NAME)
    adapter = peft.LoraConfig(task_type="SEQ_CLS", r=2, init_lora_weights=False)
    peft.get_peft_model(model, adapter).save_pretrained(tmp_path / "adapter", save_embedding_layers=False)
    local = shutil.copytree(tmp_path / "adapter", tmp_path / "local")
    edit_json(
        local / "adapter_config.json", base_model_name_or_path=str(hub.folder / "snapshots" / (revision or FIRST))
    )
    edit_json(tmp_path / "adapter/adapter_config.json", revision=revision)

    def job(teacher, cache):
        method = {"name": "distill", "teacher": str(tmp_path / teacher)}
        places = {"output_dir": tmp_path / f"run-{teacher}", "data.cache_dir": str(tmp_path / cache)}
        return local_job(small, {"encoder": NAME, "method": method} | places)

    def answers(own):
        return pa.concat_tables(own.train.columns["teacher"])

    expected = answers(job("local", "first"))
    job("adapter", "first").folder.history.file.write(b'{"step": 1}\n')
    hub.move_main(SECOND)
    assert answers(job("adapter", "empty")) == expected


def test_a_commit_that_is_gone_is_named(hub, small, tmp_path):
    job = local_job(small, {"encoder": NAME, "output_dir": tmp_path / "run"})
    job.folder.history.file.write(b'{"step": 1}\n')
    hub.move_main(SECOND)
    shutil.rmtree(hub.folder / "snapshots" / FIRST)
    with pytest.raises(InputError, match=f"began with the commit {FIRST} of {NAME}"):
        plan_run(job.config)


def test_runs_that_are_compared_share_the_commit_of_those_that_have_begun(hub, small, tmp_path):
    runs = [{"encoder": NAME, "output_dir": tmp_path / f"seed{seed}", "seed": seed} for seed in (0, 1)]
    local_job(small, runs[1]).folder.history.file.write(b'{"step": 1}\n')
    space = {"encoder": {"choice": [small["encoder"], NAME]}}
    search = Search.check(small | {"output_dir": str(tmp_path / "search"), "tune": {"space": space}})
    SearchPlan.of(search).record()
    hub.move_main(SECOND)
    plans = [
        *plan_together(resolve_config(small, own) for own in runs),
        SearchPlan.of(search).trial(1, {"encoder": NAME}),
    ]
    assert [plan.commits for plan in plans] == [{NAME: FIRST}] * 3
    assert plan_run(resolve_config(small, runs[0])).commits == {NAME: SECOND}
