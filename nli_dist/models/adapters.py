"""Load a LoRA adapter that `peft` saved, by merging it into the weights of its base model.

Transformers can attach an adapter by itself, but then it reports nothing about weights that the base model lacks. Errors
are raised as `ValueError`, and the caller adds the name of the model.
"""

import json
import posixpath
import re
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import transformers
from torch import Tensor, nn

from nli_dist.io.storage import Location, is_bucket_uri
from nli_dist.models.bucket_models import on_disk
from nli_dist.models.model_files import (
    ADAPTER_CONFIG,
    ADAPTER_WEIGHTS,
    CONFIG,
    TOKENIZER_FILES,
    check_copies_agree,
    find_file,
    read_weights,
)
from nli_dist.models.revisions import revision_of

# An adapter with any of these settings does more than change the base model's weights, so it cannot be merged.
_UNMERGEABLE = ("layer_replication", "alora_invocation_tokens", "target_parameters", "trainable_token_indices")
# The other ways to initialise an adapter also change the base model's weights, and those changes are not saved.
_PLAIN_INITIALISATIONS = (True, False, "gaussian", "eva", "orthogonal")
_LORA_PART = re.compile(r"\.lora_(A|B|embedding_A|embedding_B|magnitude_vector)(\.|$)")
_OUTPUT_LAYERS = ("classifier.weight", "classifier.out_proj.weight", "score.weight")
_ADVICE = "Merge it into its base model with peft's merge_and_unload(), and save the result in a new folder."


@dataclass(frozen=True)
class Adapter:
    name: str
    """The adapter's local folder, or its name on the Hub."""
    settings: dict[str, Any]
    """The content of `adapter_config.json`."""
    source: Location | None = None
    """The folder in a bucket that `name` is a copy of, if it is one."""

    @staticmethod
    def find(name: str) -> "Adapter | None":
        source, name = Location.of(name) if is_bucket_uri(name) else None, on_disk(name)
        file = find_file(name, ADAPTER_CONFIG)
        if file is None:
            if stray := next((each for each in ADAPTER_WEIGHTS if Path(name, each).is_file()), None):
                raise ValueError(f"it holds an adapter's weights ({stray}), but no {ADAPTER_CONFIG}.")
            return None
        return Adapter(name, json.loads(file.read_bytes()), source)

    @cached_property
    def base(self) -> str:
        """The base model's folder, on disk or in a bucket, or its name on the Hub.

        A relative path refers to the directory in which the adapter was trained. So it is looked for in the working
        directory and in every folder above the adapter, which also lets a worker in another directory find it.
        """
        named = self.settings.get("base_model_name_or_path")
        if not named:
            raise ValueError(f"its {ADAPTER_CONFIG} names no base model. Set base_model_name_or_path there.")
        if is_bucket_uri(named):
            return Location.of(named).uri
        above = Path(self.name).resolve().parents if Path(self.name).is_dir() and not self.source else ()
        found = {str((start / named).resolve()) for start in (Path.cwd(), *above) if (start / named / CONFIG).is_file()}
        folders = sorted(found | (_models_above(self.source, named) if self.source else set()))
        if len(folders) > 1:
            raise ValueError(
                f"its base model '{named}' could be {' or '.join(folders)}. Give the full path in {ADAPTER_CONFIG}."
            )
        return folders[0] if folders else named

    @property
    def revision(self) -> str | None:
        """The revision of the base model on the Hub, if the adapter names one or the run has pinned one."""
        return revision_of(self.base, self.settings.get("revision"))

    @property
    def has_tokenizer(self) -> bool:
        return any(find_file(self.name, file) for file in TOKENIZER_FILES)

    def config(self) -> Any:
        """Return the config beside the adapter, or else the base model's with as many labels as the adapter's head has."""
        load = partial(transformers.AutoConfig.from_pretrained, trust_remote_code=False)
        if find_file(self.name, CONFIG):
            config = load(self.name, revision=revision_of(self.name))
        else:
            try:
                config = load(on_disk(self.base), revision=self.revision)
            except OSError:
                raise ValueError(self.missing_base()) from None
            weights = self.weights()
            outputs = [len(weights[key]) for key in _OUTPUT_LAYERS if key in weights]
            if outputs and outputs[0] != config.num_labels:
                config.num_labels = outputs[0]
        if self.settings.get("task_type") == "SEQ_CLS":
            config.architectures = [f"{type(config).__name__.removesuffix('Config')}ForSequenceClassification"]
        return config

    def missing_base(self) -> str:
        return (
            f"it is an adapter, and its base model '{self.base}' is neither a folder with a Hugging Face model nor a "
            f"Hub model that can be reached. Correct base_model_name_or_path in {ADAPTER_CONFIG}."
        )

    def weights(self) -> dict[str, Tensor]:
        """Return the adapter's LoRA matrices, and any whole layers that were saved with them, such as a head."""
        check_copies_agree(self.name, ADAPTER_WEIGHTS)
        file = next(filter(None, (find_file(self.name, each) for each in ADAPTER_WEIGHTS)), None)
        if file is None:
            raise ValueError(f"it has an {ADAPTER_CONFIG}, but no {ADAPTER_WEIGHTS[0]}.")
        weights = {key: value for key, value in read_weights(file).items() if ".original_module." not in key}
        return {_plain(key.removeprefix("base_model.model.")): value for key, value in weights.items()}

    def merge_into(self, model: Any) -> "Merge":
        """Merge the adapter into the weights of its base model, which may be a classifier or an encoder without a head."""
        import peft  # a model without an adapter must load without this package

        saved, prefix, bare = self.weights(), model.base_model_prefix, model.base_model is model
        # The adapter's weight names have the base model's prefix only if it was trained on a model with a head.
        if not any(key.startswith(f"{prefix}.") for key in saved):
            root, start = model.base_model, "" if bare else f"{prefix}."
        else:
            root, start = nn.ModuleDict({prefix: model}) if bare else model, ""
            if bare:
                saved = {key: value for key, value in saved.items() if key.startswith(f"{prefix}.")}
        peft.inject_adapter_in_model(peft.LoraConfig.from_peft_type(**self._lora_settings()), root)
        layers = {name: layer for name, layer in root.named_modules() if isinstance(layer, peft.tuners.lora.LoraLayer)}
        # A layer that was trained whole has no adapter, and a bare encoder's pooler is never read.
        adapted = {_LORA_PART.split(key)[0] for key in saved if _LORA_PART.search(key)}
        plain = {name for name in layers.keys() - adapted if f"{name}.weight" in saved or (bare and "pooler" in name)}
        state = {_plain(key): value for key, value in root.state_dict().items()}
        shapes = {key: (saved[key].shape, state[key].shape) for key in state.keys() & saved.keys()}
        absent = {key for key in state.keys() - saved.keys() if _LORA_PART.search(key)}
        merge = Merge(
            replaced={(start + key).removeprefix(f"{prefix}." if bare else "") for key in shapes},
            missing={key for key in absent if _LORA_PART.split(key)[0] not in plain},
            misshapen={key: pair for key, pair in shapes.items() if pair[0] != pair[1]},
            surplus=saved.keys() - state.keys(),
        )
        for key in shapes.keys() - merge.misshapen.keys():
            state[key].copy_(saved[key])
        for name, layer in layers.items():
            if name not in plain:
                layer.merge()
            root.set_submodule(name, layer.get_base_layer())
        del root.peft_config
        model.requires_grad_(True)  # peft froze the base model
        return merge

    def _lora_settings(self) -> dict[str, Any]:
        settings, kind = self.settings, self.settings.get("peft_type")
        if kind != "LORA":
            raise ValueError(f"it is an adapter of the type {kind}, and only LoRA is read. {_ADVICE}")
        unusable = [key for key in _UNMERGEABLE if settings.get(key)]
        if settings.get("init_lora_weights", True) not in _PLAIN_INITIALISATIONS:
            unusable.append("init_lora_weights")
        if unusable:
            key = unusable[0]
            raise ValueError(f"it is an adapter with {key}={settings[key]}, which is not read. {_ADVICE}")
        # The saved values replace the initial ones, and whole layers are copied straight into the base model.
        return settings | {"init_lora_weights": True, "modules_to_save": None, "task_type": None}


@dataclass(frozen=True)
class Merge:
    """A report of how the weights of an adapter matched those of its base model, by name."""

    replaced: set[str]
    """The model's weights that came from the adapter, and that the base model therefore need not have."""
    missing: set[str]
    misshapen: dict[str, tuple[Any, Any]]
    """The actual shape and the expected shape of each weight that has the wrong shape."""
    surplus: set[str]


def _models_above(folder: Location, path: str) -> set[str]:
    """Return the URIs of the models that a relative path leads to, from the folders above this one in its bucket."""
    bucket, found = folder.bucket, set[str]()
    for start in Path(folder.uri.removeprefix(f"{bucket}/")).parents:
        key = posixpath.normpath(start / path)
        with suppress(OSError):  # The credentials may cover only a part of the bucket.
            if not {"", ".", ".."} & set(key.split("/")) and (bucket / key / CONFIG).exists():
                found.add((bucket / key).uri)
    return found


def _plain(key: str) -> str:
    """Return a weight's name without the parts that `peft` adds to it in memory."""
    return re.sub(r"\.(base_layer|modules_to_save)(?=\.)|(?<=magnitude_vector)\..*|\.default(?=\.|$)", "", key)
