"""Save weights, and load them strictly: a weight that is missing, wrongly shaped, left over or not finite is an error.

Errors are raised as `ValueError` and name the weight. The caller adds the name of the model.
"""

import hashlib
import logging
import os
import re
import tempfile
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from torch import Tensor, nn
from transformers.utils import has_file

from nli_dist.io.storage import Location
from nli_dist.models.adapters import ADAPTER_CONFIG, Adapter
from nli_dist.models.bucket_models import on_disk
from nli_dist.models.model_files import WEIGHT_FILES, WRAPPERS, check_copies_agree, unwrapped
from nli_dist.models.revisions import revision_of

logger = logging.getLogger("nli_dist")

# A valid checkpoint may hold these unused weights: pretraining heads, and buffers from older versions of Transformers.
_HARMLESS = re.compile(
    r"(^|\.)(pooler|cls|lm_head|lm_loss|\w*predictions)\.|(position_ids|attn\.(masked_)?bias|\._weight)$"
    r"|deberta\.embeddings\.position_embeddings"
)
_NAMES_SHOWN = 3


def load_pretrained(auto_class: Any, name: str, config: Any) -> Any:
    """Load a Transformers model in fp32. An encoder may lack its pooler, and may come from a model that has a head.

    If `name` is a LoRA adapter, the result is its base model with the adapter merged in.
    """
    adapter, name = Adapter.find(name), on_disk(name)
    if adapter is None:
        return _load_whole(auto_class, name, config)
    _refuse_weights_beside_adapter(auto_class, name, config)
    if Adapter.find(adapter.base):
        raise ValueError(f"it is an adapter, and its base model '{adapter.base}' holds an adapter too.")
    try:
        return _load_whole(auto_class, on_disk(adapter.base), config, adapter)
    except OSError:
        raise ValueError(adapter.missing_base()) from None


def _refuse_weights_beside_adapter(auto_class: Any, name: str, config: Any) -> None:
    full = next((file for file in WEIGHT_FILES if has_file(name, file, revision=revision_of(name))), None)
    if full is None:
        return
    problem = (
        f"it holds both full weights ({full}) and an adapter ({ADAPTER_CONFIG}), and nothing says whether the adapter "
        "is already merged into them. Keep the adapter in a folder of its own."
    )
    if Path(name).is_dir():  # say as well if moving the adapter away would not be enough
        with tempfile.TemporaryDirectory() as without_adapter:
            for file in Path(name).resolve().iterdir():
                if not file.name.startswith("adapter_"):
                    Path(without_adapter, file.name).symlink_to(file)
            try:
                _load_whole(auto_class, without_adapter, config)
            except ValueError as error:
                problem += f" Also, {error}"
    raise ValueError(problem)


def _load_whole(auto_class: Any, name: str, config: Any, adapter: Adapter | None = None) -> Any:
    check_copies_agree(name, WEIGHT_FILES)
    with torch.random.fork_rng(devices=[]):  # loading a model must not change the caller's random state
        model, report = auto_class.from_pretrained(
            name,
            config=config,
            revision=adapter.revision if adapter else revision_of(name),
            dtype=torch.float32,
            weights_only=True,
            trust_remote_code=False,
            use_kernels=False,  # on a GPU, Transformers would otherwise download code from the Hub
            key_mapping=WRAPPERS,
            ignore_mismatched_sizes=True,  # so that they are in the report, by name
            output_loading_info=True,
        )
        replaced = set[str]()
        if adapter:
            merge = adapter.merge_into(model)
            _refuse(merge.missing, merge.misshapen, [key for key in merge.surplus if not _HARMLESS.search(key)])
            replaced = merge.replaced
    bare, prefix = model.base_model is model, f"{model.base_model_prefix}."
    unused = {key for key in report["unexpected_keys"] if not _HARMLESS.search(key)}
    in_layers = {_in_any_layer(key.removeprefix(prefix)) for key, _ in model.named_parameters()}
    _refuse(
        missing=[key for key in set(report["missing_keys"]) - replaced if not (bare and key.startswith("pooler."))],
        misshapen={
            key: (actual, expected) for key, actual, expected in report["mismatched_keys"] if key not in replaced
        },
        surplus=[key for key in unused if _in_any_layer(key.removeprefix(prefix)) in in_layers],
    )
    _check_finite(model)
    if bare:
        unused = {key for key in unused if key.removeprefix(prefix).split(".")[0] in dict(model.named_children())}
    if unused:
        logger.warning("'%s' holds weights that a %s does not use: %s.", name, type(model).__name__, _some(unused))
    return model


def save_tensors(file: Location, tensors: Mapping[str, Tensor], metadata: dict[str, str] | None = None) -> str:
    """Write tensors to a safetensors file, and return its SHA-256. Only a tensor that has two names is copied first."""
    distinct, seen = {}, set[int]()
    for name, tensor in tensors.items():
        distinct[name] = tensor.clone() if tensor.data_ptr() in seen else tensor.contiguous()
        seen.add(tensor.data_ptr())
    with file.staged() as path:
        try:
            safetensors.torch.save_file(distinct, path, metadata)
        except safetensors.SafetensorError as error:  # for a full disk, safetensors gives the errno only in its message
            if number := re.search(r"os error (\d+)", str(error)):
                raise OSError(int(number[1]), os.strerror(int(number[1]))) from None
            raise
        with path.open("rb") as written:
            return hashlib.file_digest(written, "sha256").hexdigest()


def load_state(module: nn.Module, weights: Mapping[str, Tensor], *, assign: bool = False) -> None:
    """Load weights as `module.load_state_dict` does, but with one-line errors and a check that they are finite."""
    expected = module.state_dict()
    stored = {key if key in expected else unwrapped(key): value for key, value in weights.items()}
    shapes = {key: (stored[key].shape, expected[key].shape) for key in expected.keys() & stored.keys()}
    _refuse(
        missing=expected.keys() - stored.keys(),
        misshapen={key: pair for key, pair in shapes.items() if pair[0] != pair[1]},
        surplus=stored.keys() - expected.keys(),
    )
    module.load_state_dict(stored, assign=assign)
    _check_finite(module)


def fit_buffers(module: nn.Module, weights: Mapping[str, Tensor]) -> None:
    """Give a new network the buffers that training added or changed in shape or type, so that `weights` can be loaded."""
    built, device = module.state_dict(keep_vars=True), next(module.parameters()).device
    for name in (name for name in weights if not isinstance(built.get(name), nn.Parameter)):
        current, stored = built.get(name), weights[name]
        if current is None or (current.shape, current.dtype) != (stored.shape, stored.dtype):
            path, _, leaf = name.rpartition(".")
            module.get_submodule(path).register_buffer(leaf, torch.empty_like(stored, device=device))


def _in_any_layer(key: str) -> str:
    return re.sub(r"\.\d+\.", ".N.", key)


def _refuse(missing: Collection[str], misshapen: Mapping[str, tuple[Any, Any]], surplus: Collection[str]) -> None:
    if missing:
        raise ValueError(f"its weights lack {_some(missing)}.")
    if misshapen:
        key = min(misshapen)
        actual, expected = map(list, misshapen[key])
        others = f", and {len(misshapen) - 1} more weights do not fit" if len(misshapen) > 1 else ""
        raise ValueError(f"the weight {key} has the shape {actual} where its config needs {expected}{others}.")
    if surplus:
        raise ValueError(f"its config has no place for the weights {_some(surplus)}.")


def _check_finite(module: nn.Module) -> None:
    broken = [key for key, value in module.named_parameters() if not value.isfinite().all()]
    broken += [key for key, value in module.named_buffers() if value.isnan().any()]  # a mask may be infinite
    if broken:
        raise ValueError(f"there are NaN or infinite values in the weights {_some(broken)}.")


def _some(keys: Collection[str]) -> str:
    more = len(keys) - _NAMES_SHOWN
    return ", ".join(sorted(keys)[:_NAMES_SHOWN]) + (f" and {more} more" if more > 0 else "")
