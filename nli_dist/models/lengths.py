"""Keep a pair's answer independent of the lengths of other pairs, both in its batch and in earlier ones."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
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
    return config.model_type in _TAKE_PADDING and not _has_long_rope(config)


def _has_long_rope(config: Any) -> bool:
    """Return whether the model sets its rotary frequencies in each pass, by the longest sequence of the batch."""
    return (getattr(config, "rope_parameters", None) or {}).get("rope_type") == "longrope"


def check_repeatable(config: Any) -> None:
    """Raise `ValueError` for a model that would give one pair different answers at different times."""
    hashes = config.model_type == "reformer" and "lsh" in config.attn_layers
    if hashes and (config.hash_seed is None or config.num_buckets is None):
        raise ValueError(
            "its attention hashes tokens at random, so its answers would change from one call to the next. "
            "Set hash_seed and num_buckets in its config.json."
        )


@contextmanager
def isolated_pass(model: Any, length: int) -> Iterator[None]:
    """Wrap a forward pass over sequences of `length` tokens, so that it changes no later pass and none beside it.

    At its first short batch, BigBird switches permanently from sparse to full attention. Here it switches for one batch.
    Such a model, and one with LongRoPE, runs for one of a server's threads at a time.
    """
    config = model.config
    if getattr(config, "attention_type", None) != "block_sparse":
        with _SWITCHING if _has_long_rope(config) else nullcontext():
            yield
        return
    switch = next(module for module in model.modules() if hasattr(module, "set_attention_type")).set_attention_type
    with _SWITCHING:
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
