"""The int8 layer, and the private torch operators under it, against arithmetic in NumPy."""

import pickle

import numpy as np
import pytest
import torch

from nli_dist.models.cpu_kernels.int8 import (
    Int8Linear,
    cpu_has_int8,
    integer_product,
    pack_weight,
    round_tokens,
    round_weight,
)

pytestmark = pytest.mark.skipif(not cpu_has_int8(), reason="needs AVX2")


def random(*shape):
    return torch.randn(*shape, generator=torch.Generator().manual_seed(sum(shape)))


def error(found, expected):
    return np.linalg.norm(found.numpy() - expected) / np.linalg.norm(expected)


@pytest.mark.parametrize("inputs", [5, 64])
def test_the_largest_codes_do_not_saturate(inputs):
    weight = torch.cat([torch.ones(1, inputs), -torch.ones(1, inputs), torch.zeros(1, inputs), random(40, inputs)])
    codes, scales = round_weight(weight)
    assert ((codes * scales[:, None] - weight).abs() <= scales[:, None] * 0.501).all()
    values = np.stack([np.full(inputs, 255), np.random.default_rng(0).integers(0, 256, inputs)])
    found = integer_product(torch.tensor(values, dtype=torch.uint8), pack_weight(codes, torch.ones(len(codes))))
    np.testing.assert_array_equal(found, values @ codes.numpy().astype(np.int64).T)


def test_each_token_has_its_own_range():
    codes, scale, offset = round_tokens(torch.tensor([[-1.0, 0.02, 4.1], [100.0, 610.0, 300.0], [7.0, 7.0, 7.0]]))
    assert codes[:3].tolist() == [[0, 51, 255], [0, 255, 100], [0, 0, 0]]
    np.testing.assert_allclose(torch.cat([scale, offset], 1), [[0.02, -1], [2, 100], [0, 7]], rtol=1e-6)


@pytest.mark.parametrize("shape", [(1,), (3, 11), (1100,)])
def test_a_layer_is_close_to_the_formula_whatever_else_is_in_the_batch(shape):
    weight, bias, values = random(40, 23), random(40), random(*shape, 23) + 1
    layer = pickle.loads(pickle.dumps(Int8Linear(weight, bias, torch.ones(23))))
    found = layer(values)
    assert 0 < error(found, values.numpy() @ weight.numpy().T + bias.numpy()) < 0.015
    beside_a_giant = layer(torch.cat([values.view(-1, 23), 1000 * random(1, 23)]))
    torch.testing.assert_close(beside_a_giant[:-1], found.view(-1, 40))


def test_an_outlying_input_does_not_drown_the_others():
    weight, values = random(96, 64), random(50, 64)
    values[:, 3], weight[:, 3] = 200, weight[:, 3] / 200
    expected = values.numpy() @ weight.numpy().T
    assert error(Int8Linear(weight, None, torch.ones(64))(values), expected) > 0.2
    assert error(Int8Linear(weight, None, values.abs().amax(0))(values), expected) < 0.08
