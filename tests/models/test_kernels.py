"""While a model predicts, oneDNN meets few shapes. It keeps a kernel for each, and those make memory grow."""

import re

import pytest
import torch

import nli_dist
from nli_dist.data.packing import View
from nli_dist.models.cpu_kernels import linear
from nli_dist.models.cpu_kernels.gelu import gelu
from nli_dist.models.cpu_kernels.int8 import Int8Linear, cpu_has_int8
from nli_dist.models.pretrained import Architecture
from tests.support.classifiers import save_classifier

pytestmark = pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="needs oneDNN")


def kernels(capfd, work):
    """The different calls that oneDNN reports, each without its time."""
    with torch.backends.mkldnn.verbose(torch.backends.mkldnn.VERBOSE_ON):
        work()
    return set(re.findall(r"exec,cpu,(?!reorder)(.*),[^,]*\n", capfd.readouterr().out))


def test_gelu_keeps_its_values_and_comes_in_few_sizes(capfd):
    values = torch.randn(700, 50, generator=torch.Generator().manual_seed(0)) * 3
    parts = [values[:rows] for rows in range(2, 700, 23)]
    stock = kernels(capfd, lambda: [torch.nn.functional.gelu(part) for part in parts])
    assert len(stock) == len(parts), "torch's own GELU would do: remove gelu.py"
    with torch.no_grad():
        assert len(kernels(capfd, lambda: [gelu(part) for part in parts])) == 3
        assert all(torch.equal(gelu(part), torch.nn.functional.gelu(part)) for part in parts)
        torch.testing.assert_close(gelu(values), values * (1 + torch.erf(values / 2**0.5)) / 2)


def test_no_kind_of_model_makes_a_kernel_for_each_length(capfd, tmp_path):
    folder = str(save_classifier(tmp_path))
    stock, encoder = nli_dist.load_model(folder), Architecture.named(folder).pretrained(folder, 48)

    @torch.no_grad()
    def predict():
        for words in range(1, 20):
            stock.predict(["man " * words] * 2, ["man"] * 2)
            encoder(encoder.pack([View(encoder.tokenizer.encode(["man " * words] * 2))]))

    assert len([kernel for kernel in kernels(capfd, predict) if "gelu" in kernel]) == 1


def test_large_products_come_in_few_sizes(capfd, monkeypatch):
    monkeypatch.setattr(linear, "onednn_is_faster", lambda: True)
    monkeypatch.setattr(linear, "_LEAST_MULTIPLICATIONS", 1)
    layer, values = linear.Linear(6, 4), torch.randn(3000, 6, generator=torch.Generator().manual_seed(0))

    @torch.inference_mode()
    def multiply():
        for rows in (1, 1024, *range(5, 3000, 97)):
            torch.testing.assert_close(layer(values[:rows]), values[:rows] @ layer.weight.T + layer.bias)

    assert len(kernels(capfd, multiply)) == 8


@pytest.mark.skipif(not cpu_has_int8(), reason="needs AVX2")
def test_int8_products_come_in_few_sizes(capfd):
    layer, values = Int8Linear(torch.ones(4, 6), None, torch.ones(6)), torch.ones(1100, 6)
    assert len(kernels(capfd, lambda: [layer(values[:rows]) for rows in (*range(1, 33), 1024, 1030)])) == 3
