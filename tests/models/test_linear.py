import numpy as np
import pytest
import torch

from nli_dist.models.cpu_kernels import linear
from nli_dist.training.loop import read_rows_here
from tests.support.jobs import Crash, assert_same_weights, crashing, last_weights, local_job, run_here
from tests.support.stages import stages_taken

pytestmark = pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="this torch has no oneDNN")


@pytest.fixture
def products(monkeypatch):
    """Every product goes to oneDNN, whatever its size and the CPU. The list gains an item for each."""
    seen, product = [], linear.onednn_product
    monkeypatch.setattr(linear, "onednn_is_faster", lambda: True)
    monkeypatch.setattr(linear, "_LEAST_MULTIPLICATIONS", 1)
    monkeypatch.setattr(linear, "onednn_product", lambda *arguments: seen.append(1) or product(*arguments))
    return seen


@pytest.mark.parametrize("shape", [(1, 5, 3), (37, 24, 40), (301, 130, 64)])
def test_values_and_gradients_are_those_of_the_formulas(products, shape):
    tokens, features, outputs = shape
    torch.manual_seed(0)
    layer, values = linear.Linear(features, outputs), torch.randn(tokens, features, requires_grad=True)
    gradient = torch.randn(outputs, tokens).T  # not contiguous
    found = layer(values)
    found.backward(gradient)
    x, w, b, g = (each.detach().double().numpy() for each in (values, layer.weight, layer.bias, gradient))
    expected = [x @ w.T + b, g @ w, g.T @ x, g.sum(0)]
    for ours, theirs in zip([found.detach(), values.grad, layer.weight.grad, layer.bias.grad], expected, strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-4)
    assert len(products) == 2


def test_a_layer_without_a_bias(products):
    layer, values = linear.Linear(8, 4, bias=False), torch.randn(5, 8)
    layer(values).sum().backward()
    torch.testing.assert_close(layer.weight.grad, values.sum(0).expand(4, 8))
    with torch.no_grad():
        torch.testing.assert_close(layer(values), values @ layer.weight.T)
    assert len(products) == 3


def test_other_precisions_are_left_to_torch(products):
    found = linear.Linear(8, 4, dtype=torch.bfloat16)(torch.ones(3, 8, dtype=torch.bfloat16))
    assert found.dtype == torch.bfloat16 and not products


@pytest.mark.parametrize(("tokens", "rounded"), [(1, 64), (64, 64), (70, 128)])
def test_bf16_rounds_the_token_count_up_and_keeps_values_and_gradients(monkeypatch, tokens, rounded):
    seen, product = [], torch.nn.functional.linear
    monkeypatch.setattr(torch.nn.functional, "linear", lambda x, *more: seen.append(len(x)) or product(x, *more))
    random = np.random.default_rng(0)  # small whole numbers, whose sums bf16 holds exactly
    x, w, b, g = (random.integers(-1, 2, shape) for shape in ((tokens, 6), (4, 6), 4, (tokens, 4)))
    layer, values = linear.Linear(6, 4, dtype=torch.bfloat16), torch.tensor(x).bfloat16().requires_grad_()
    layer.load_state_dict({"weight": torch.tensor(w), "bias": torch.tensor(b)})
    found = layer(values)
    found.backward(torch.tensor(g).bfloat16())
    ours = [found.detach(), values.grad, layer.weight.grad, layer.bias.grad]
    assert [each.tolist() for each in ours] == [each.tolist() for each in (x @ w.T + b, g @ w, g.T @ x, g.sum(0))]
    assert seen == [rounded]


@pytest.mark.usefixtures("process_group")
@pytest.mark.parametrize("stage", [0, 2, 3])
@pytest.mark.slow
def test_a_run_resumes_exactly_and_follows_one_without_onednn(products, recipe, tmp_path, monkeypatch, stage):
    settings = [f"scale.zero_stage={stage}", f"scale.offload_optimizer={stage > 0}"]  # so that one worker uses ZeRO
    whole, broken, plain = (local_job(recipe, [f"output_dir={tmp_path / name}", *settings]) for name in "abc")
    with stages_taken() as taken:
        run_here(whole)
        with pytest.raises(Crash):
            run_here(broken, crashing(read_rows_here, 7))
        run_here(broken)
    assert products and taken == [stage] * 3
    assert_same_weights(last_weights(broken), last_weights(whole))

    monkeypatch.setattr(linear, "onednn_is_faster", lambda: False)
    run_here(plain)
    for ours, theirs in zip(whole.folder.history.read(), plain.folder.history.read(), strict=True):
        assert ours == pytest.approx(theirs, rel=1e-3)
