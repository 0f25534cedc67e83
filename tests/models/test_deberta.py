"""DeBERTa's positional scores, on sequences that take several blocks."""

import pytest
import torch

from nli_dist.models.families.deberta import _by_distance


@pytest.mark.parametrize("length", [1, 2, 64, 65, 150])
def test_debertas_products_by_distance_equal_a_lookup(length):
    tokens, table = torch.randn(2, 3, length, 4, requires_grad=True), torch.randn(2 * 160 - 1, 3, 4, requires_grad=True)
    rows = 159 + torch.arange(length) - torch.arange(length)[:, None]
    results = _by_distance(tokens, table), torch.einsum("shiw,ijhw->shij", tokens, table[rows])
    found, expected = ((each, *torch.autograd.grad(each.sin().sum(), (tokens, table))) for each in results)
    torch.testing.assert_close(found, expected, atol=1e-3, rtol=1e-4)
