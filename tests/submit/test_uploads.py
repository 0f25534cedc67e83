"""A job's local inputs reach its bucket or its shared folder, and are the same inputs there."""

import gzip
import json
import shutil
import socket
import stat
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import datasets
import numpy as np
import pandas as pd
import pytest

import nli_dist
from nli_dist import InputError
from nli_dist.commands.submit import command, local_sets, uploads
from nli_dist.commands.submit.cluster_access import ClusterAccess
from nli_dist.commands.submit.payload import Payload
from nli_dist.data.synthetic import generate
from nli_dist.inference.content import ModelContent
from nli_dist.io.readers.sources import resolve
from nli_dist.io.storage import Location
from nli_dist.models import bucket_models
from nli_dist.run.identity import claim
from nli_dist.run.planning import plan_run
from nli_dist.run.settings import resolve_config
from tests.inference.test_folders import change_json, save_adapter, table
from tests.support.classifiers import save_classifier
from tests.support.jobs import local_job, run_here
from tests.support.suites import write_suite
from tests.support.tiny import write_rows

STORED_MODEL = Path(__file__).parents[1] / "stored/v3/model"


@pytest.fixture(autouse=True)
def laptop(tmp_path, monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", "http://mlflow.example:5000")
    monkeypatch.setenv("KUBECONFIG", str(tmp_path / "absent"))
    monkeypatch.setenv("NLI_DIST_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(bucket_models, "_TIMESTAMP_SECONDS", 0)
    for name in ("laptop", "team"):
        (tmp_path / name).mkdir()
    monkeypatch.chdir(tmp_path / "laptop")
    write_rows(Path("train.jsonl"), generate(60, 0))
    return tmp_path / "laptop"


@pytest.fixture(params=["shared folder", pytest.param("bucket", marks=pytest.mark.slow)])
def root(request, tmp_path):
    return request.getfixturevalue("s3") if request.param == "bucket" else Location.of(tmp_path / "team")


@pytest.fixture
def copies(monkeypatch):
    """The name of each file that is copied."""
    names, copy_to = [], Location.copy_to

    def copy(file, target, **options):
        names.append(file.name)
        copy_to(file, target, **options)

    monkeypatch.setattr(Location, "copy_to", copy)
    return names


def packed(root, recipe, name="train"):
    workload = command._check(name, command._tables_as_files(recipe | {"output_dir": f"{root}/run"}))
    return workload.packed(ClusterAccess(same_machine=False, shared=[root.uri] if root.is_local else []))


def sent(root, recipe, name="train"):
    """Upload a recipe's inputs, and return the recipe that its job would run."""
    payload, needed = packed(root, recipe, name)
    for upload in needed:
        upload.send()
    received = Payload.decode(payload.entrypoint.split()[-1])
    received.check_uploads()
    return received.recipe


def names_in(uri):
    return {file.uri.removeprefix(f"{uri}/") for file in Location.of(uri).children(recursive=True)}


def test_every_form_of_set_is_the_same_set_on_the_cluster(root, laptop):
    rows = generate(30, 1)
    for folder in ("scitail", "parts [1]/b", "parts [1]/a"):
        Path(folder).mkdir(parents=True)
        for number, name in enumerate(("x-2.jsonl", "x-10.jsonl")):
            write_rows(Path(folder, name), generate(10, len(folder) + number + ord(folder[-1])))
        Path(folder, ".env").write_text("TOKEN=1")
        Path(folder, "README.md").write_text("Some prose.")
    Path("Odd name.CSV.gz").write_bytes(gzip.compress(pd.DataFrame(rows).to_csv(index=False).encode()))
    datasets.Dataset.from_list(rows).save_to_disk("saved")
    sets = {"file": "Odd name.CSV.gz", "folder": "scitail/", "glob": "parts*/*/x-*.jsonl", "dataset": "saved"}
    tests = {name: {"path": path} for name, path in sets.items()} | {"frame": pd.DataFrame(rows)}
    data = sent(root, {"data": {"train": ["snli:train", "train.jsonl"], "test": tests}})["data"]

    assert data["train"][0] == "snli:train" and data["test"]["frame"].startswith(root.uri if root.is_local else "s3:")
    assert [json.loads(line) for line in Location.of(data["test"]["frame"]).read().splitlines()] == rows
    for name, path in sets.items():
        here, there = resolve(path), resolve(data["test"][name]["path"])
        assert "/nli-dist-inputs/" in there.spec and there.files[0].is_local == root.is_local
        assert (there.name, there.file_names, there.fingerprint()) == (here.name, here.file_names, here.fingerprint())
    assert names_in(data["test"]["folder"]["path"]) == {"x-2.jsonl", "x-10.jsonl"}


def test_a_suite_is_the_same_suite_on_the_cluster_and_a_bad_one_is_not_sent(root, laptop, encoders):
    for name in ("dev", "far"):
        write_suite(laptop / name, len(name) + ord(name[0]))
        Path(name, "README.md").write_text("Some prose.")
    suites = {"validation_suite": "dev/", "suites": {"grid": {"path": "far"}}}
    recipe = {"encoder": encoders("bert"), "data": {"train": "train.jsonl", **suites}}
    data = sent(root, recipe)["data"]
    assert names_in(data["suites"]["grid"]["path"]) == {"facts.parquet", "three.jsonl", "two.csv", "wee.jsonl"}
    here, there = (plan_run(resolve_config(each, [])).sets.fingerprints for each in (recipe, recipe | {"data": data}))
    assert here == there and {"validation_suite", "suites.grid"} < here.keys()
    assert "/nli-dist-inputs/" in data["validation_suite"]
    write_rows(Path("far/wee.jsonl"), [row | {"label": "neutral"} for row in generate(3, 0)])
    for train in ("train.jsonl", "snli:train"):
        with pytest.raises(InputError, match=r"wee\.jsonl has no row that is entailed"):
            packed(root, {"data": {"train": train, **suites}})


def test_a_run_that_began_here_resumes_with_every_model_uploaded(root, laptop, encoders):
    shutil.copytree(encoders("bert"), "encoder")
    shutil.copytree(STORED_MODEL, "earlier/model")
    save_adapter(laptop)
    for junk in ("encoder/.env", "encoder/.git/config", "encoder/checkpoint-5/model.safetensors", "earlier/run.json"):
        Location.of(junk).write(b"private")
    change_json(laptop / "adapter/adapter_config.json", base_model_name_or_path="base")
    data = {"train": "train.jsonl", "max_length": 32, "augment": {"near_premise": 1, "teacher": "adapter"}}
    recipes = {
        "a": {"encoder": "encoder", "data": data, "method": {"name": "ldcrn", "vectors_from": "earlier"}},
        "b": {
            "encoder": "encoder",  # This is not read.
            "train": {"init_from": "base"},
            "data": {
                "train": "train.jsonl",
                "max_length": 32,
                "augment": {"teacher": "adapter"},
            },  # Nor is this teacher.
            "debias": {"expert": "earlier/model"},
        },
        "c": {"encoder": "earlier", "data": data, "method": {"name": "distill", "teacher": {"encoder": "encoder"}}},
    }
    begun, received = {}, {}
    for name, recipe in recipes.items():
        plan = begun[name] = plan_run(resolve_config(recipe, {"output_dir": f"{root}/{name}/run"}))
        claim(plan.folder, plan.config, plan.fingerprints, plan.run_format)
        plan.folder.history.file.write(b'{"step": 1}\n')
        received[name] = sent(root / name, recipe)
    for each in laptop.iterdir():
        shutil.move(each, laptop.parent)

    for name, recipe in received.items():
        assert plan_run(resolve_config(recipe, ())).fingerprints == begun[name].fingerprints
    assert names_in(received["a"]["encoder"]) == {file.name for file in Path(encoders("bert")).iterdir()}
    assert names_in(received["a"]["method"]["vectors_from"]) == names_in(str(STORED_MODEL))
    assert received["b"]["encoder"] == "encoder"


def test_paths_in_a_search_and_a_study_are_uploaded_once(root, encoders, copies):
    write_rows(Path("other.jsonl"), [row | {"note": root.uri} for row in generate(60, 1)])
    shutil.copytree(encoders("bert"), "renamed")
    base = {"encoder": encoders("bert"), "data": {"train": "train.jsonl", "validation": "10"}}
    space = {"data.train": {"choice": ["train.jsonl", {"path": "other.jsonl"}]}, "encoder": {"grid": ["renamed"]}}
    search = sent(root, base | {"tune": {"space": space}}, "tune")
    first, other = search["tune"]["space"]["data.train"]["choice"]
    assert first == search["data"]["train"] and search["tune"]["space"]["encoder"]["grid"] == [search["encoder"]]
    assert "other.jsonl" in copies and len(copies) == len(set(copies))

    copies.clear()
    variants = {
        "plain": {},
        "other": {"data.train": "other.jsonl", "method": {"name": "distill", "teacher": {"encoder": "renamed"}}},
    }
    variant = sent(root, base | {"study": {"variants": variants}}, "study")["study"]["variants"]["other"]
    assert (variant["data.train"], variant["method"]["teacher"]["encoder"]) == (other["path"], search["encoder"])
    assert copies == []


def test_an_interrupted_or_damaged_upload_never_passes_for_a_whole_one(root, monkeypatch, copies):
    Path("parts").mkdir()
    for number in range(3):
        write_rows(Path(f"parts/{number}.jsonl"), [row | {"note": root.uri} for row in generate(30, number)])
    payload, (upload,) = packed(root, {"data": {"train": "parts"}})
    monkeypatch.setattr(uploads, "_LARGE_BYTES", 1)

    def is_refused():
        with pytest.raises(InputError, match="missing or incomplete"):
            payload.check_uploads()
        copies.clear()
        return True

    assert is_refused()
    Path("parts/2.jsonl").rename("away")
    with pytest.raises((OSError, InputError)):
        upload.send()
    assert is_refused() and names_in(upload.folder.uri) == {"parts/0.jsonl", "parts/1.jsonl"}

    Path("parts/2.jsonl").write_text(Path("away").read_text().swapcase())
    with pytest.raises(InputError, match="changed while it was being uploaded"):
        upload.send()
    assert is_refused() and "parts/2.jsonl" not in names_in(upload.folder.uri)

    Path("away").rename("parts/2.jsonl")
    assert sent(root, {"data": {"train": "parts"}}) == payload.recipe and copies == ["2.jsonl"]
    (upload.folder / "parts/0.jsonl").delete()
    assert is_refused() and sent(root, {"data": {"train": "parts"}}) == payload.recipe and copies == ["0.jsonl"]


def cut_weights():
    Path("model/model.safetensors").write_bytes(Path("model/model.safetensors").read_bytes()[:-100])


def name_weights_outside():
    Path("model/model.safetensors").rename("elsewhere.safetensors")
    Path("model/model.safetensors.index.json").write_text(json.dumps({"weight_map": {"a": "../elsewhere.safetensors"}}))


def lose_the_base():
    save_adapter(Path.cwd())
    shutil.rmtree("base")


@pytest.mark.parametrize(
    ("settings", "damage", "message"),
    [
        ({"data.columns.label": "verdict"}, None, "verdict"),
        ({"data.columns.label": "verdict", "data.validation": "snli:validation"}, None, "verdict"),
        ({"data.test.odd": "odd.jsonl"}, None, "maybe"),
        ({"encoder": "model"}, cut_weights, "encoder: Cannot load"),
        ({"encoder": "model"}, Path("model/model.safetensors").unlink, "holds no weights"),
        ({"encoder": "model"}, Path("model/tokenizer.json").unlink, "tokenizer"),
        ({"encoder": "model"}, name_weights_outside, "outside its folder"),
        ({"train.init_from": "model"}, None, "not a sequence classifier"),
        ({"train.init_from": "adapter"}, lose_the_base, "its base model"),
        ({"debias.expert": "model"}, None, "debias.expert: There is no model in model"),
    ],
)
def test_bad_input_is_refused_before_anything_is_sent(tmp_path, encoders, settings, damage, message):
    shutil.copytree(encoders("bert"), "model")
    write_rows(Path("odd.jsonl"), [row | {"label": "maybe"} for row in generate(9, 1)])
    if damage:
        damage()
    recipe = {"data": {"train": "train.jsonl"}, "output_dir": str(tmp_path / "team/run")}
    with pytest.raises(InputError, match=message):  # Without a kubeconfig, getting any further is another error.
        command.submit("k8s", "train", recipe, settings, shared=[str(tmp_path / "team")])
    assert not any((tmp_path / "team").iterdir())


def test_a_large_set_without_labels_is_accepted_for_a_teacher(tmp_path, monkeypatch):
    monkeypatch.setattr(local_sets, "LEAST_BYTES", 0)
    write_rows(Path("raw.jsonl"), [{"premise": "A man sits.", "hypothesis": "He rests."}])
    recipe = {"data": {"train": ["train.jsonl", "raw.jsonl"]}}
    assert len(packed(Location.of(tmp_path / "team"), recipe | {"method": {"name": "distill", "teacher": {}}})[1]) == 2
    with pytest.raises(InputError, match="label"):
        packed(Location.of(tmp_path / "team"), recipe)


def test_a_shared_folder_that_this_machine_lacks_takes_no_upload(tmp_path):
    with pytest.raises(InputError, match="which this machine does not mount"):
        packed(Location.of(tmp_path / "absent"), {"data": {"train": "train.jsonl"}})


def test_a_dry_run_says_where_inputs_would_go_and_contacts_nothing(laptop, monkeypatch, caplog):
    save_adapter(laptop)
    change_json(laptop / "adapter/adapter_config.json", base_model_name_or_path="someone/base")
    attempts = []
    monkeypatch.setattr(socket.socket, "connect", lambda *arguments: attempts.append(arguments) or 1 / 0)
    monkeypatch.setattr(socket, "getaddrinfo", lambda *arguments: attempts.append(arguments) or 1 / 0)
    monkeypatch.setattr(Location, "copy_to", None)
    caplog.set_level("INFO", "nli_dist")
    data = {"train": pd.DataFrame(generate(30, 0)), "cache_dir": "s3://bucket/cache"}
    recipe = {"data": data, "train": {"init_from": "adapter"}, "output_dir": "s3://bucket/runs/a"}
    planned = command.submit("127.0.0.1:8265", "train", recipe, dry_run=True).request["recipe"]
    assert planned["data"]["train"].startswith("s3://bucket/cache/nli-dist-inputs/") and attempts == []
    assert f"Would upload adapter (2 files, 0.0 MB) to {planned['train']['init_from']}." in caplog.text
    assert planned["data"]["cache_dir"] == "s3://bucket/cache"


@pytest.mark.slow
class TestHuggingFaceFoldersInABucket:
    def test_a_node_downloads_a_model_once_into_a_private_cache(self, s3, laptop, tmp_path, copies):
        local = save_classifier(laptop / "model")
        (local / "optimizer.pt").write_bytes(b"not read")
        Location.of(local).copy_to(s3 / "model")
        copies.clear()
        with ThreadPoolExecutor(4) as pool:
            (copy,) = set(pool.map(bucket_models.on_disk, [f"{s3}/model", f"{s3}/model/"] * 2))
        np.testing.assert_array_equal(table(nli_dist.load_model(f"{s3}/model")), table(nli_dist.load_model(local)))
        assert sorted(copies) == ["config.json", "model.safetensors", "tokenizer.json", "tokenizer_config.json"]
        assert Path(copy).is_relative_to(tmp_path / "cache")
        assert not any(stat.S_IMODE(path.stat().st_mode) & 0o077 for path in (tmp_path / "cache").rglob("*"))

    def test_a_model_that_is_replaced_within_a_second_is_another_model(self, s3, laptop, monkeypatch):
        monkeypatch.setattr(bucket_models, "_TIMESTAMP_SECONDS", 1)
        local = save_classifier(laptop / "model", layer_norm_eps=0.25)
        Location.of(local).copy_to(s3 / "model", last="config.json")
        content = ModelContent.of_stock(f"{s3}/model", {})
        assert content.digest == ModelContent.of_stock(str(local), {}).digest
        (s3 / "model/config.json").write((local / "config.json").read_bytes().replace(b"0.25", b"0.75"))
        with pytest.raises(InputError, match="not those that this run began with"):
            content.check()

    def test_an_adapter_finds_its_base_model_above_it(self, s3, laptop):
        _, wanted = save_adapter(laptop)
        change_json(laptop / "adapter/adapter_config.json", base_model_name_or_path="./base")
        digest = ModelContent.of_stock("adapter", {}).digest
        for name, target in (("adapter", "tuned/adapter"), ("base", "base")):
            Location.of(name).copy_to(s3 / target)
            shutil.rmtree(name)
        np.testing.assert_allclose(table(nli_dist.load_model(f"{s3}/tuned/adapter")), wanted, atol=1e-5)
        assert ModelContent.of_stock(f"{s3}/tuned/adapter", {}).digest == digest
        (s3 / "base").delete()
        with pytest.raises(InputError, match="its base model"):
            nli_dist.load_model(f"{s3}/tuned/adapter")

    def test_a_run_trains_from_them_and_its_model_needs_neither(self, s3, laptop, tmp_path, encoders, process_group):
        Location.of(encoders("bert")).copy_to(s3 / "encoder")
        Location.of(save_classifier(laptop / "teacher")).copy_to(s3 / "teacher")
        recipe = {"encoder": f"{s3}/encoder", "method": {"name": "distill", "teacher": f"{s3}/teacher"}}
        assert run_here(local_job(recipe, ["data.train=train.jsonl", "train.max_steps=2", "output_dir=run"]))
        s3.delete()
        shutil.rmtree(tmp_path / "cache")
        assert nli_dist.load_model("run").predict(["A man is running."], ["The man is eating."])[0]["label"]
