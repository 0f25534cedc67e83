"""Checkpoints on disk: what they hold, what is pruned, and what happens to damaged ones."""

import json
import shutil
import tracemalloc
from pathlib import Path

import pytest
import torch

from nli_dist import InputError, RunError
from nli_dist.io.storage import Location
from nli_dist.training.checkpoint.shards import TensorShard
from nli_dist.training.checkpoint.store import Checkpoint, Checkpoints
from nli_dist.training.engine import OptimizerState
from nli_dist.training.process_group import span
from nli_dist.training.state import State

NEWEST, BEST = "step-000000008", "best-000000007.safetensors"
SCALER = {"cur_scale": 512.0, "cur_iter": 9, "last_overflow_iter": 2}


def weights(step, size=64):
    return {"w": torch.full((size,), float(step))}


def save(checkpoints, step, best, size=64, **more):
    state = State(step=step, best_step=best, best_score=0.625, fitted={"by_id": {2: "é", 10: "x"}})
    optimizer = OptimizerState({"exp_avg/w": torch.ones(size)}, step, SCALER)
    checkpoints.save(Checkpoint(state, weights(step, size), optimizer, **more), keep=2)


def reopened(root):
    return Checkpoints(Location.of(root))


def files(root):
    return {str(file.relative_to(root)): file.read_bytes() for file in root.rglob("*") if file.is_file()}


def fill(checkpoints):
    for step in (4, 8):
        checkpoints.save_best(step - 1, weights(step - 1))
        save(checkpoints, step, step - 1, attributes=b"counters", precision="fp16")


@pytest.fixture
def root(tmp_path):
    """Checkpoints of steps 4 and 8, whose best steps are 3 and 7."""
    fill(reopened(tmp_path / "checkpoints"))
    return tmp_path / "checkpoints"


def change_a_digit_or_the_last_bit(file):
    content = file.read_bytes()
    changed = content.replace(b"0.625", b"0.125") if file.suffix == ".json" else content[:-1] + bytes([content[-1] ^ 1])
    file.write_bytes(changed)


HARMS = {
    "cut": lambda file: file.write_bytes(file.read_bytes()[:-3]),
    "empty": lambda file: file.write_bytes(b""),
    "zeros": lambda file: file.write_bytes(bytes(file.stat().st_size)),
    "ones": lambda file: file.write_bytes(b"\xff" * file.stat().st_size),
    "changed": change_a_digit_or_the_last_bit,
}


def test_a_checkpoint_comes_back_as_it_was_saved(root):
    found = reopened(root).load(8)
    assert (found.state.step, found.attributes, found.precision) == (8, b"counters", "fp16")
    assert (found.optimizer.updates, found.optimizer.loss_scaler) == (8, SCALER)
    assert found.weights["w"].tolist() == [8] * 64 and reopened(root).load_best(7)["w"].tolist() == [7] * 64
    save(reopened(root), 12, None)
    assert (reopened(root).load(12).attributes, reopened(root).load(12).precision) == (None, None)
    before = files(root)
    assert reopened(root).set_aside_damaged() == [] and files(root) == before


@pytest.mark.parametrize("harm", HARMS)
@pytest.mark.parametrize(
    "name",
    [
        BEST,
        *(
            f"{NEWEST}/{name}"
            for name in ("weights.safetensors", "optimizer.safetensors", "attributes.pt", "state.json")
        ),
    ],
)
def test_a_damaged_file_is_named_and_the_checkpoint_before_is_used(root, name, harm):
    HARMS[harm](root / name)
    before = files(root)
    with pytest.raises(RunError, match=f"{name} is damaged"):
        reopened(root).load_best(7) if name == BEST else reopened(root).load(8)
    (sentence,) = reopened(root).set_aside_damaged()
    assert f"{root / name} is damaged" in sentence and sentence.endswith("goes on from step 4.")
    assert reopened(root).steps() == [4] and reopened(root).set_aside_damaged() == []
    assert {key.removeprefix("damaged-1/"): content for key, content in files(root).items()} == before


def test_with_no_whole_checkpoint_the_run_starts_again_and_what_was_set_aside_stays(root):
    for round_ in (1, 2):
        (root / NEWEST / "weights.safetensors").unlink()
        (root / "step-000000004/state.json").write_text("[]")
        before = files(root)
        newer, older = reopened(root).set_aside_damaged()
        assert "weights.safetensors is missing" in newer and "step-000000004/state.json is damaged" in older
        assert "starts again" in newer and "starts again" in older and reopened(root).steps() == []
        fill(reopened(root))
        assert files(root / f"damaged-{round_}") == {k: v for k, v in before.items() if not k.startswith("damaged")}


def test_damaged_best_weights_are_restored_from_the_checkpoint_of_their_step(root):
    checkpoints = reopened(root)
    checkpoints.save_best(12, weights(12))
    HARMS["changed"](root / "best-000000012.safetensors")  # before any checkpoint has recorded its checksum
    save(checkpoints, 12, 12)
    save(reopened(root), 16, 12)
    (sentence,) = reopened(root).set_aside_damaged()
    assert "best-000000012.safetensors is damaged" in sentence and sentence.endswith("goes on from step 16.")
    assert reopened(root).steps() == [12, 16] and reopened(root).load_best(12)["w"].tolist() == [12] * 64


@pytest.mark.parametrize("harm", ["cut", "empty", "zeros", "ones"])
@pytest.mark.parametrize("name", ["weights.safetensors", "optimizer.safetensors", "state.json"])
def test_a_released_checkpoint_is_checked_without_checksums(tmp_path, name, harm):
    root = shutil.copytree(Path(__file__).parents[1] / "stored/v1/half/checkpoints", tmp_path / "checkpoints")
    assert reopened(root).set_aside_damaged() == [] and reopened(root).load(3).precision is None
    HARMS[harm](root / "step-000000003" / name)
    (sentence,) = reopened(root).set_aside_damaged()
    assert f"{name} is damaged" in sentence and reopened(root).steps() == []


def test_a_newer_format_is_refused_and_left_in_place(root):
    (root / NEWEST / "state.json").write_text(json.dumps({"format_version": 4}))
    with pytest.raises(InputError, match="format version 4"):
        reopened(root).set_aside_damaged()
    assert reopened(root).steps() == [4, 8]


def test_pruning_leaves_what_a_user_put_there_and_passes_an_older_damaged_checkpoint(root):
    for name in ("step-old", "step-000000004 copy", "step-4", "step-0000000004"):
        shutil.copytree(root / "step-000000004", root / name)
    for name in ("best-ever.safetensors", f"{BEST}.bak", "step-000000002"):
        (root / name).write_text("mine")
    strays = {entry.name for entry in root.iterdir()} - {"step-000000004", NEWEST, BEST, "best-000000003.safetensors"}
    (root / f".{BEST}.0a1b2c3d.partial").write_text("left by a crash")
    HARMS["cut"](root / "step-000000004/state.json")
    checkpoints = reopened(root)
    assert checkpoints.steps() == [4, 8] and checkpoints.set_aside_damaged() == []
    checkpoints.save_best(9, weights(9))
    save(checkpoints, 12, 9)
    ours = {NEWEST, "step-000000012", BEST, "best-000000009.safetensors"}
    assert {entry.name for entry in root.iterdir()} == strays | ours


WHOLE = {"w": torch.arange(35.0).view(5, 7), "scalar": torch.tensor(0.5), "count": torch.tensor([2**40 + 1])}


def shares(size):
    shapes = {"w": [5, 7], "scalar": []}
    for rank in range(size):
        parts = {name: WHOLE[name].flatten()[span(WHOLE[name].numel(), rank, size)] for name in shapes}
        yield TensorShard(parts | ({} if rank else {"count": WHOLE["count"]}), shapes, rank, size)


def save_in_shards(checkpoints, step, size):
    best, own = {}, {}
    for share in shares(size):
        best |= checkpoints.write_best(step, share)
    checkpoints.keep_best(step, best)
    for share in shares(size):
        own |= checkpoints.write(step, "weights", share) | checkpoints.write(step, "optimizer", share)
    checkpoints.save(Checkpoint(State(step=step, best_step=step), {}, OptimizerState({}, step, {})), 2, own)


@pytest.mark.parametrize("size", [2, 3, 12])
def test_shares_come_back_whole_or_in_any_other_number_of_parts(root, size):
    save_in_shards(reopened(root), 12, size)
    found = reopened(root).load(12)
    for tensors in (dict(found.weights), dict(found.optimizer.moments), reopened(root).load_best(12)):
        torch.testing.assert_close(tensors, WHOLE, rtol=0, atol=0)
    for readers in (1, 2, 5, 40):
        parts = [found.weights.part("w", span(35, rank, readers)) for rank in range(readers)]
        assert torch.cat(parts).tolist() == list(range(35))
    assert json.loads((root / "step-000000012/state.json").read_text())["format_version"] == 3
    assert {file.stat().st_mode for file in (root / "step-000000012").iterdir()} == {
        (root / NEWEST / "state.json").stat().st_mode
    }


def test_a_worker_reads_only_the_shares_that_it_needs_and_any_damaged_one_is_found(root):
    save_in_shards(reopened(root), 12, 5)
    HARMS["changed"](root / "step-000000012/optimizer.3-of-5.safetensors")
    moments = reopened(root).load(12).optimizer.moments
    assert moments.part("w", slice(7, 21)).tolist() == list(range(7, 21))
    with pytest.raises(RunError, match=r"optimizer\.3-of-5\.safetensors is damaged"):
        moments["w"]
    (sentence,) = reopened(root).set_aside_damaged()
    assert sentence.endswith("goes on from step 8.") and not list(root.glob("best-000000012*"))


def test_a_share_of_the_best_weights_is_restored_and_old_shares_are_pruned(root):
    for step in (12, 16, 20):
        save_in_shards(reopened(root), step, 2)
    (root / "best-000000020.1-of-2.safetensors").unlink()
    (sentence,) = reopened(root).set_aside_damaged()
    assert "was restored" in sentence and reopened(root).load_best(20)["w"].equal(WHOLE["w"])
    assert sorted(file.name[:14] for file in root.glob("best*")) == ["best-000000016"] * 2 + ["best-000000020"] * 2


def test_a_share_that_went_to_another_disk_completes_no_checkpoint(root, tmp_path):
    first, second = shares(2)
    own = reopened(root).write(12, "weights", first) | reopened(tmp_path / "elsewhere").write(12, "weights", second)
    with pytest.raises(RunError, match="The first worker cannot see"):
        reopened(root).save(Checkpoint(State(step=12), {}, OptimizerState({}, 12, {})), 2, own)
    assert reopened(root).steps() == [4, 8]


@pytest.mark.slow
def test_checking_holds_little_of_a_file_in_memory(tmp_path):
    save(reopened(tmp_path), 1, None, size=2**24)  # 64 MiB in each file
    tracemalloc.start()
    found = reopened(tmp_path).set_aside_damaged()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert found == [] and peak < 2**25
