import pytest

from nli_dist.config.schema import Config, ScaleSection
from nli_dist.training.zero_stage import ModelSize, choose_zero_stage, lowest_stage_that_fits
from tests.support.jobs import ALONE

BILLION = 10**9


def test_a_workers_bytes_for_each_parameter():
    trained, frozen = ModelSize(1, 0, 0), ModelSize(0, 1, 0)
    assert [trained.state_bytes(stage, 4, offloaded=False) for stage in range(4)] == [20, 11, 8, 5]
    assert [trained.state_bytes(stage, 4, offloaded=True) for stage in (1, 2, 3)] == [8, 5, 2]
    assert [frozen.state_bytes(stage, 4, offloaded=False) for stage in range(4)] == [4, 4, 4, 1]


@pytest.mark.parametrize(
    ("trained", "frozen", "activations", "gigabytes", "settings", "expected"),
    [
        (0.11, 0, 5, 16, {}, 0),  # BERT-base on a T4
        (0.11, 0, 500, 16, {}, 0),  # no stage would help with those activations
        (0.11, 0, 5, 16, {"offload_optimizer": True}, 1),
        (1.5, 0, 4, 40, {}, 0),  # 30 GB of the 34 that are left
        (1.5, 0, 4, 24, {}, 1),  # 14.25 of 18
        (1.5, 0, 4, 16, {}, 2),  # 9 of 10
        (7, 0, 10, 40, {}, 3),
        (70, 0, 10, 40, {}, 3),
        (7, 0, 10, 40, {"compile": True}, 2),
        (0.02, 7, 10, 80, {}, 0),  # LoRA
        (0.02, 7, 10, 24, {}, 3),
    ],
)
def test_auto_is_the_lowest_stage_that_fits_on_8_workers(trained, frozen, activations, gigabytes, settings, expected):
    size = ModelSize(trained * BILLION, frozen * BILLION, activations * BILLION)
    assert lowest_stage_that_fits(size, gigabytes * BILLION, ScaleSection(**settings), 8) == expected


@pytest.mark.parametrize(("offload", "expected"), [(False, 0), (True, 3)])
def test_one_worker_takes_stage_0_unless_it_offloads(offload, expected):
    config = Config.parse({"data": {"train": "-"}, "scale": {"zero_stage": 3, "offload_optimizer": offload}})
    assert choose_zero_stage(config, None, ALONE) == expected
