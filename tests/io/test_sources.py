import os
from pathlib import Path

import datasets
import pyarrow as pa
import pytest

from nli_dist.errors import InputError
from nli_dist.io.readers.hub import HubSplit
from nli_dist.io.readers.pair_reader import PairReader
from nli_dist.io.readers.sources import find_splits, is_hub, resolve


@pytest.fixture(autouse=True)
def _offline_in_a_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(datasets.config, "HF_DATASETS_CACHE", tmp_path / "cache")
    monkeypatch.setattr(datasets.config, "HF_HUB_OFFLINE", True)


@pytest.fixture
def dataset():
    columns = {"premise": ["a", "NA", "c"], "hypothesis": ["d", "e", "f"], "label": [0, 1, -1]}
    return datasets.Dataset.from_dict(columns).cast_column(
        "label", datasets.ClassLabel(names=["neutral", "entailment"])
    )


def write(*names):
    for name in names:
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(f"premise,hypothesis,label\n{Path(name).name},h,neutral\n")


def read(spec, column="premise"):
    return pa.concat_tables(PairReader(resolve(spec)))[column].to_pylist()


def test_a_folder_is_its_data_files_in_order():
    write("set/b.csv", "set/a.csv", "set/README.txt", "set/._a.csv", "set/~$a.xlsx", "set/notes.md", "set/old/c.csv")
    assert read("set/*") == ["a.csv", "b.csv"]
    assert read("set/**/[bc].csv") == ["b.csv", "c.csv"]
    with pytest.raises(InputError, match=r"subfolder old, with data such as c\.csv.*'set/\*\*/\*'.*'set/\*\.csv'"):
        resolve("set/")
    assert read("set/**/*") == ["a.csv", "b.csv", "c.csv"]
    Path("set/old/c.csv").unlink()
    assert read("set/") == ["a.csv", "b.csv"]


@pytest.mark.parametrize("spec", ["set", "set/*"])
@pytest.mark.parametrize(
    "name", ["license-agreements.csv", "LICENSE.csv", "readme-claims.txt", "_more.csv", "dataset_info-2.tsv"]
)
def test_data_is_read_though_its_name_is_like_a_documents(spec, name):
    write("set/z.csv", f"set/{name}")
    assert read(spec) == [name, "z.csv"]
    assert [file.name for file in resolve(spec, run_format=2).files] == ["z.csv"]


@pytest.mark.parametrize("spec", ["set", "set/*", "set/**"])
@pytest.mark.parametrize("name", ["b.csv.bz2", "b.jsonl.xz", "b.jsonl.zst", "b.zip", "b.dat", "part-00001", "b.xls"])
def test_a_file_in_no_known_format_is_refused_by_name(spec, name):
    write("set/a.csv", f"set/{name}")
    with pytest.raises(InputError, match=f"no known format.*: {name}. "):
        resolve(spec)
    assert [file.name for file in resolve(spec, run_format=2).files] == ["a.csv"]


def test_documents_and_metadata_are_no_data_and_any_other_file_is_named(caplog):
    write("set/a.csv", "set/.cache/b.csv")
    prose = "Copyright 2020, the authors.\nUse it, copy it, or sell it.\n"
    for name in ("README.md", "LICENSE", "LICENSE.txt", ".gitattributes", "_SUCCESS", "dataset_infos.json"):
        Path("set", name).write_text(prose)
    assert (read("set"), caplog.messages) == (["a.csv"], [])
    write("set/load.py", "set/audit/rows.jsonl", "set/audit/report.html")
    Path("set/LICENSE-MIT.txt").write_text(prose)
    Path("set/metadata.json").write_text('{\n  "title": "A set"\n}\n')
    assert read("set") == ["a.csv"]
    assert caplog.messages == ["set: not read as part of the set: LICENSE-MIT.txt, audit/, load.py, metadata.json."]


def test_a_glob_loses_no_broken_link_and_no_folder_of_parts():
    write("links/a.csv", "spark/a.csv", "spark/b.csv/part-0.csv", "bare/part-0", "bare/part-1", "bare/_SUCCESS")
    Path("links/b.csv").symlink_to("gone.csv")
    for spec in ("links", "links/*.csv"):
        with pytest.raises(InputError, match=r"b\.csv is a broken link"):
            resolve(spec)
    with pytest.raises(InputError, match=r"subfolder b\.csv"):
        resolve("spark/*.csv")
    assert read("spark/**/*.csv") == read("spark/**/**/*.csv") == ["a.csv", "part-0.csv"]
    assert read("bare/*") == ["part-0", "part-1"]


def test_names():
    write("d/snli_1.0_test.jsonl.gz", "d/train-001.csv", "d/train-002.csv", "e/x.csv", "e/y.csv")
    specs = ["d/snli_1.0_test.jsonl.gz", "d/snli*", "d/train*", "e/*.csv", "e/"]
    assert [resolve(spec).name for spec in specs] == ["snli_1.0_test", "snli_1.0_test", "train", "e", "e"]


def test_an_existing_path_wins_over_a_glob_or_a_hub_name():
    assert is_hub("snli:test") and is_hub("hf:a/b:test") and not is_hub("data/snli:test")
    write("a[1].csv", "a1.csv", "snli:test")
    assert not is_hub("snli:test")
    assert read("a[1].csv") + read("snli:test") == ["a[1].csv", "snli:test"]


def test_the_fingerprint_follows_content_alone():
    write("a/x.csv", "b/x.csv")
    os.utime("b/x.csv", (0, 0))
    assert resolve("a/x.csv").fingerprint() == resolve("b").fingerprint()
    Path("b/x.csv").write_text(Path("a/x.csv").read_text().replace(",h,", ",H,"))
    assert resolve("a/x.csv").fingerprint() != resolve("b").fingerprint()


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ("", "path is empty"),
        ("none.csv", "none.csv does not exist"),
        ("snli", "as in snli:train"),
        ("none/*.csv", "No file matches"),
        ("https://example.org/a.csv", "https:// is not supported"),
        ("mixed", r"different splits: dev.csv, my_train.csv.*'mixed/\*'"),
        ("twice", "several formats: a.jsonl, a.txt"),
        ("nested", "no data files.*deep/a.csv"),
        ("pipe", "a pipe or a device"),
        ("hf:owner/name", "hf:OWNER/NAME:SPLIT"),
        ("snli:train[:10]", "one whole split"),
    ],
)
def test_unusable_specs(spec, message):
    write("mixed/my_train.csv", "mixed/dev.csv", "twice/a.jsonl", "twice/a.txt", "nested/deep/a.csv")
    os.mkfifo("pipe")
    with pytest.raises(InputError, match=message):
        resolve(spec)


def test_save_to_disk_folders(dataset):
    datasets.DatasetDict(train=dataset, validation=dataset, test=dataset).save_to_disk("saved", num_shards={"train": 2})
    assert read("saved/train") == ["a", "NA"]
    assert read("saved/train", "label") == ["neutral", "entailment"]
    assert find_splits("saved") == ("saved/train", "saved/validation", {"test": "saved/test"})
    with pytest.raises(InputError, match="saved/test, saved/train, saved/validation"):
        resolve("saved")
    Path("saved/test/state.json").write_text("{")
    with pytest.raises(InputError, match="is damaged"):
        resolve("saved/test")


def test_hub_specs():
    assert HubSplit.parse("snli:test") == HubSplit("snli:test", "stanfordnlp/snli", None, "test")
    assert HubSplit.parse("mnli:validation_matched").path == "nyu-mll/multi_nli"
    split = HubSplit.parse("hf:nyu-mll/glue:rte:validation")
    assert (split.path, split.config, split.name) == ("nyu-mll/glue", "rte", "glue:rte:validation")


def test_a_dataset_loads_through_datasets_quietly(dataset, tmp_path, capsys):
    dataset.to_parquet("corpus/train.parquet")
    dataset.select([1]).to_parquet("corpus/test.parquet")
    capsys.readouterr()
    assert read(f"hf:{tmp_path}/corpus:test", "label") == ["entailment"]
    assert resolve(f"hf:{tmp_path}/corpus:train").name == "corpus:train"
    assert capsys.readouterr() == ("", "")
    with pytest.raises(InputError, match=r"Unknown split.*dev.*train"):
        resolve(f"hf:{tmp_path}/corpus:dev")


def test_find_splits():
    write("d/train.parquet", "d/s_1.0_dev.jsonl.gz", "d/s_1.0_dev.txt", "d/s_1.0_test.csv", "d/s_1.0_test_hard.csv")
    tests = {"test": "d/s_1.0_test.csv", "hard": "d/s_1.0_test_hard.csv"}
    assert find_splits("d") == ("d/train.parquet", "d/s_1.0_dev.jsonl.gz", tests)
    write("d/other_train.csv", "e/train.csv", "g/train.csv", "g/dev.csv", "g/test.csv", "g/test_hard.csv.xz")
    with pytest.raises(InputError, match=r"test_hard\.csv\.xz"):
        find_splits("g")
    for folder, message in [("d", "several train files"), ("e", "no file with 'dev'"), ("f", "not a folder")]:
        with pytest.raises(InputError, match=message):
            find_splits(folder)
