"""The encoder's GPU path, on random weights. It needs torch and Transformers alone:

python -m unittest tests/gpu/test_gpu.py
"""

import copy
import unittest

import torch

from benchmarks.encoder import random_model, random_pairs, stock_inputs, wrap
from nli_dist.data.packing import View

SMALL = {"hidden_size": 64, "num_hidden_layers": 3, "num_attention_heads": 2, "intermediate_size": 128}
NO_DROPOUT = {"hidden_dropout_prob": 0.0, "attention_probs_dropout_prob": 0.0}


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


@unittest.skipUnless(torch.cuda.is_available(), "needs a GPU")
class OnGpu(OnAnyDevice, unittest.TestCase):
    device = torch.device("cuda")

    def test_attention_takes_a_fused_kernel(self):
        from torch.nn.attention import SDPBackend, sdpa_kernel

        encoder = wrap(self.model()).bfloat16()
        with sdpa_kernel([SDPBackend.EFFICIENT_ATTENTION, SDPBackend.CUDNN_ATTENTION]):  # else it raises
            self.assertTrue(states(encoder, random_pairs(16, 0)).isfinite().all())

    def test_a_step_never_makes_the_host_wait(self):
        encoder = wrap(self.model()).bfloat16()
        optimizer = torch.optim.AdamW(encoder.parameters(), fused=True)
        before = encoder.model.embeddings.LayerNorm.bias.clone()
        self.addCleanup(torch.cuda.set_sync_debug_mode, "default")
        for seed, mode in enumerate(("default", "error")):  # the first step makes AdamW's state
            torch.cuda.set_sync_debug_mode(mode)
            states(encoder, random_pairs(16, seed))[:, 0].sum().backward()
            optimizer.step()
        torch.cuda.set_sync_debug_mode("default")
        self.assertFalse(torch.equal(before, encoder.model.embeddings.LayerNorm.bias))

    def test_compiled_layers_give_the_same_states(self):
        encoder, pairs = wrap(self.model(**NO_DROPOUT)), random_pairs(16, 0)
        eager = states(encoder, pairs)
        encoder.compile_layers()
        torch.testing.assert_close(states(encoder, pairs), eager, atol=1e-4, rtol=1e-3)
