"""The encoders' kernels, on random weights. `make gpu-check` runs the class `OnGpu`, which needs a real GPU."""

import copy
import shutil
import sysconfig
import unittest
from pathlib import Path

import pytest
import torch
import transformers

from nli_dist.data.packing import View
from nli_dist.models.cpu_kernels.bf16 import has_native_bf16
from tests.support.random_encoders import random_model, random_pairs, stock_inputs, wrap

SMALL = {"hidden_size": 64, "num_hidden_layers": 3, "num_attention_heads": 2, "intermediate_size": 128}
NO_DROPOUT = {"hidden_dropout_prob": 0.0, "attention_probs_dropout_prob": 0.0}
CAN_COMPILE = shutil.which("gcc") and Path(sysconfig.get_path("include"), "Python.h").exists()
FAMILIES = {  # one for each kind of mask or bias that attention takes
    "modernbert": {"local_attention": 8},
    "mistral": {"num_key_value_heads": 1, "sliding_window": 5},
    "deberta-v2": {"relative_attention": True, "pos_att_type": ["p2c", "c2p"], "position_buckets": 8},
}


def states(encoder, pairs):
    return encoder(encoder.pack([View(pairs.premise, pairs.hypothesis)]))[0]


class OnAnyDevice:
    """These run on the CPU too, so that the checks themselves are known to work."""

    def model(self, **settings):
        return random_model(**SMALL, **settings).bert.to(self.device).train()

    def test_states_and_gradients_equal_transformers(self):
        stock, pairs = self.model(**NO_DROPOUT), random_pairs(16, 0)
        encoder, weights = wrap(copy.deepcopy(stock)), torch.randn(16, 64, device=self.device)
        found, expected = states(encoder, pairs), stock(**stock_inputs(pairs, self.device)).last_hidden_state[:, 0]
        torch.testing.assert_close(found, expected, atol=1e-4, rtol=1e-3)
        for each in (found, expected):
            (each * weights).sum().backward()
        for name, parameter in encoder.model.named_parameters():
            torch.testing.assert_close(parameter.grad, stock.get_parameter(name).grad, atol=1e-3, rtol=1e-3)

    @pytest.mark.slow
    def test_other_families_equal_transformers(self):
        for family, settings in FAMILIES.items():
            with self.subTest(family):
                config = transformers.AutoConfig.for_model(family, **SMALL, **settings)
                stock, pairs = transformers.AutoModel.from_config(config).to(self.device).eval(), random_pairs(16, 0)
                inputs = stock_inputs(pairs, self.device)
                real = inputs["attention_mask"]
                read = real.sum(1) - 1 if family == "mistral" else 0
                expected = stock(input_ids=inputs["input_ids"], attention_mask=real).last_hidden_state[range(16), read]
                torch.testing.assert_close(states(wrap(stock), pairs), expected, atol=1e-4, rtol=1e-3)

    def test_attention_stays_off_cudnn_and_leaves_the_setting_as_it_was(self):
        encoder, seen = wrap(self.model()), []
        query = encoder.model.encoder.layer[0].attention.self.query
        query.register_forward_hook(lambda *_: seen.append(torch.backends.cuda.cudnn_sdp_enabled()))
        states(encoder, random_pairs(2, 0))
        self.assertEqual([*seen, torch.backends.cuda.cudnn_sdp_enabled()], [False, True])

    def test_bf16_is_close_to_fp32(self):
        encoder, pairs = wrap(self.model(**NO_DROPOUT)), random_pairs(16, 0)
        exact = states(encoder, pairs)
        torch.testing.assert_close(states(encoder.bfloat16(), pairs).float(), exact, atol=0.1, rtol=0.05)

    def test_attention_dropout_is_applied_and_seeded(self):
        encoder = wrap(self.model(hidden_dropout_prob=0.0, attention_probs_dropout_prob=0.5)).bfloat16()
        found = []
        for seed in (0, 0, 1):
            torch.manual_seed(seed)
            found.append(states(encoder, random_pairs(16, 0)))
        self.assertTrue(torch.equal(found[0], found[1]))
        self.assertFalse(torch.equal(found[0], found[2]))

    def test_one_compiled_graph_serves_every_batch_and_layer(self):
        encoder, graphs = wrap(self.model()), []
        torch.compiler.reset()
        encoder.compile_layers(lambda graph, inputs: graphs.append(graph) or graph.forward)
        for rows in (16, 9, 1, 31):
            states(encoder, random_pairs(rows, rows)).sum().backward()
        self.assertEqual(len(graphs), 1)


class OnCpu(OnAnyDevice, unittest.TestCase):
    device = torch.device("cpu")


@pytest.mark.gpu
@unittest.skipUnless(torch.cuda.is_available(), "needs a GPU")
class OnGpu(OnAnyDevice, unittest.TestCase):
    device = torch.device("cuda")

    def test_attention_takes_a_fused_kernel(self):
        from torch.nn.attention import SDPBackend, sdpa_kernel

        encoder = wrap(self.model()).to(torch.bfloat16 if has_native_bf16(self.device) else torch.float16)
        with sdpa_kernel(SDPBackend.EFFICIENT_ATTENTION):  # else it raises
            self.assertTrue(states(encoder, random_pairs(16, 0)).isfinite().all())

    @unittest.skipUnless(CAN_COMPILE, "scale.compile needs a C compiler and Python's headers")
    def test_compiled_layers_give_the_same_states(self):
        encoder, pairs = wrap(self.model(**NO_DROPOUT)), random_pairs(16, 0)
        eager = states(encoder, pairs)
        encoder.compile_layers()
        torch.testing.assert_close(states(encoder, pairs), eager, atol=1e-4, rtol=1e-3)
