"""Keep a pair's answer independent of the lengths of other pairs, both in its batch and in earlier ones."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch

# The families whose states do not change when a sequence is padded on the right.
_TAKE_PADDING = {
    *("albert", "bert", "camembert", "deberta", "deberta-v2", "distilbert", "electra", "modernbert", "mpnet"),
    *("roberta", "xlm-roberta", "bart", "t5", "gpt2", "llama", "mistral", "qwen2", "qwen3"),
}
_SWITCHING = threading.RLock()


def takes_padding(config: Any) -> bool:
    """Return whether padding leaves a model's output unchanged, so that different lengths can share a batch."""
    rope = getattr(config, "rope_parameters", None) or {}
    # LongRoPE chooses its frequencies by the longest sequence of the batch.
    return config.model_type in _TAKE_PADDING and rope.get("rope_type") != "longrope"


def check_repeatable(config: Any) -> None:
    """Raise `ValueError` for a model that would give one pair different answers at different times."""
    hashes = config.model_type == "reformer" and "lsh" in config.attn_layers
    if hashes and (config.hash_seed is None or config.num_buckets is None):
        raise ValueError(
            "its attention hashes tokens at random, so its answers would change from one call to the next. "
            "Set hash_seed and num_buckets in its config.json."
        )


@contextmanager
def keeping_sparse_attention(model: Any, length: int) -> Iterator[None]:
    """Wrap a forward pass over sequences of `length` tokens, so that the pass does not change the model.

    At its first short batch, BigBird switches permanently from sparse to full attention. Here it switches for one batch.
    """
    config = model.config
    if getattr(config, "attention_type", None) != "block_sparse":
        yield
        return
    switch = next(module for module in model.modules() if hasattr(module, "set_attention_type")).set_attention_type
    with _SWITCHING:  # a server's threads share one model
        random_state = np.random.get_state()  # sparse attention seeds NumPy's global generator
        try:
            if length <= (5 + 2 * config.num_random_blocks) * config.block_size:
                with torch.device("meta"):  # a switch builds new layers, and at once replaces them with the old ones
                    switch("original_full")
            yield
        finally:
            with torch.device("meta"):
                switch("block_sparse")
            np.random.set_state(random_state)
