"""A saved model's files are checked against their checksums, and travel with every copy of it."""

import hashlib
import json
import shutil
from pathlib import Path

import pytest
import safetensors.torch

import nli_dist
from nli_dist.data import seen_pairs
from nli_dist.data.synthetic import generate
from nli_dist.errors import DamagedFile, InputError
from nli_dist.inference.initial_model import Origin
from nli_dist.inference.saved import (
    Card,
    SavedExpert,
    check_model,
    copy_model,
    model_digest,
    read_architecture,
    save_model,
)
from nli_dist.io.storage import Location
from tests.support.tiny import texts

PAIRS = texts(generate(5, 1))
STORED = Path(__file__).parents[1] / "stored"
FILES = ["model.safetensors", "tokenizer.json", "tokenizer_config.json", "rows.bin", "expert/model.safetensors"]


@pytest.fixture(scope="module")
def sound(tmp_path_factory):
    """A model whose expert is a whole model of format 2, and which has one extra file."""
    root, source = tmp_path_factory.mktemp("saved"), STORED / "v3/model"
    (root / "extra").write_bytes(b"some rows")
    card = Card.read(Location.of(source)).model_copy(update={"expert": "model"})
    save_model(
        Location.of(root / "model"),
        card,
        safetensors.torch.load_file(source / "model.safetensors"),
        read_architecture(card, source),
        SavedExpert("model", Location.of(STORED / "v2/model")),
        {"rows.bin": Location.of(root / "extra")},
    )
    return root / "model"


@pytest.fixture
def folder(sound, tmp_path):
    return shutil.copytree(sound, tmp_path / "model")


def assert_every_file_is_listed(folder):
    files = [file for file in folder.rglob("*") if file.is_file() and file != folder / "nli_dist.json"]
    card = json.loads((folder / "nli_dist.json").read_text())
    assert card["format_version"] == 4
    assert card["checksums"] == {
        str(file.relative_to(folder)): hashlib.sha256(file.read_bytes()).hexdigest() for file in files
    }


def test_the_card_has_the_checksum_of_every_other_file(sound, trained):
    assert_every_file_is_listed(sound)
    assert_every_file_is_listed(trained() / "model")
    assert (trained() / "model" / seen_pairs.FILE).exists()
    assert (sound / "rows.bin").read_bytes() == b"some rows"
    assert len(nli_dist.load_model(sound).predict(*PAIRS, rule="expert", strength=1)) == 5


@pytest.mark.parametrize("name", [*FILES, "expert/nli_dist.json", "expert/expert/expert.safetensors"])
def test_a_file_that_has_changed_is_refused_by_name(folder, name):
    content = (folder / name).read_bytes()
    zeros = min(len(content) // 2, 40_000)
    (folder / name).write_bytes(content[:-zeros] + (bytes(zeros) if any(content[-zeros:]) else b"\1" * zeros))
    where = Location.of(folder)
    for use in (nli_dist.load_model, lambda _: check_model(where), lambda _: Origin(where.uri, where).architecture()):
        with pytest.raises(DamagedFile, match=f"damaged or incomplete: {name} has changed"):
            use(folder)


@pytest.mark.parametrize("name", FILES)
def test_a_file_that_is_lost_is_named(folder, name):
    (folder / name).unlink()
    with pytest.raises(InputError, match=f"lacks {name}"):
        nli_dist.load_model(folder)


@pytest.mark.parametrize("change", [lambda listed: {}, lambda listed: listed | {"../outside": "0"}])
def test_a_card_needs_checksums_of_its_own_files(folder, change):
    card = json.loads((folder / "nli_dist.json").read_text())
    (folder / "nli_dist.json").write_text(json.dumps(card | {"checksums": change(card["checksums"])}))
    with pytest.raises(DamagedFile, match=r"nli_dist\.json is missing or damaged"):
        nli_dist.load_model(folder)


@pytest.mark.parametrize("version", ["v1", "v2", "v3", None])
def test_a_copy_is_in_todays_format_with_the_same_files_and_answers(sound, version, tmp_path):
    source = STORED / version / "model" if version else sound
    copy_model(Location.of(source), Location.of(tmp_path), Card.read(Location.of(source)))
    assert_every_file_is_listed(tmp_path)
    assert {file.name for file in tmp_path.rglob("*")} == {file.name for file in source.rglob("*")}
    for rule in ({}, {"rule": "none"}, {"rule": "expert", "strength": 0.7}):
        before, after = (nli_dist.load_model(each).predict(*PAIRS, **rule) for each in (source, tmp_path))
        assert before == after


def test_the_digest_of_a_released_model_follows_each_of_its_files(tmp_path):
    folder = shutil.copytree(STORED / "v3/model", tmp_path / "model")
    digests = [model_digest(Location.of(folder))]
    assert digests[0] == model_digest(Location.of(STORED / "v3/model"))
    for file in (file for file in folder.rglob("*") if file.is_file()):
        file.write_bytes(file.read_bytes() + b" ")
        digests.append(model_digest(Location.of(folder)))
    assert len(set(digests)) == len(digests) == 6
