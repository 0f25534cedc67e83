"""A LoRA adapter that `peft` saved, as a model: its base model, with the adapter merged into the weights.

Transformers would attach an adapter by itself, but then reports nothing about the weights that the base model lacks.
The errors are `ValueError`s, for the caller to say which model they are about.
"""

import json
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from torch import Tensor, nn

from nli_dist.models.folders import CONFIG, TOKENIZER_FILES, check_copies_agree, find_file, read_weights
from nli_dist.models.revisions import revision_of

ADAPTER_CONFIG = "adapter_config.json"
ADAPTER_WEIGHTS = ("adapter_model.safetensors", "adapter_model.bin")
# With these, an adapter is more than a change to the base model's own weights.
_UNMERGEABLE = ("layer_replication", "alora_invocation_tokens", "target_parameters", "trainable_token_indices")
# The other ways to initialise an adapter also change the base model's weights, and those changes are not saved.
_PLAIN_INITIALISATIONS = (True, False, "gaussian", "eva", "orthogonal")
_LORA_PART = re.compile(r"\.lora_(A|B|embedding_A|embedding_B|magnitude_vector)(\.|$)")
_OUTPUT_LAYERS = ("classifier.weight", "classifier.out_proj.weight", "score.weight")
_ADVICE = "Merge it into its base model with peft's merge_and_unload(), and save the result in a new folder."


@dataclass(frozen=True)
class Adapter:
    name: str
    """The adapter's folder, or its name on the Hub."""
    settings: dict[str, Any]
    """The content of `adapter_config.json`."""

    @staticmethod
    def find(name: str) -> "Adapter | None":
        """The adapter in a folder or a Hub repository, or None if there is none."""
        file = find_file(name, ADAPTER_CONFIG)
        if file is None:
            if stray := next((each for each in ADAPTER_WEIGHTS if Path(name, each).is_file()), None):
                raise ValueError(f"it holds an adapter's weights ({stray}), but no {ADAPTER_CONFIG}.")
            return None
        return Adapter(name, json.loads(file.read_bytes()))

    @property
    def base(self) -> str:
        """The base model's folder, or its name on the Hub.

        A relative path was relative to wherever the adapter was trained. So it is looked for in the working directory
        and in every folder above the adapter, which also lets a worker in another directory find it.
        """
        named = self.settings.get("base_model_name_or_path")
        if not named:
            raise ValueError(f"its {ADAPTER_CONFIG} names no base model. Set base_model_name_or_path there.")
        starts = [Path.cwd(), *(Path(self.name).resolve().parents if Path(self.name).is_dir() else ())]
        folders = sorted({str((start / named).resolve()) for start in starts if (start / named / CONFIG).is_file()})
        if len(folders) > 1:
            raise ValueError(
                f"its base model '{named}' could be {' or '.join(folders)}. Give the full path in {ADAPTER_CONFIG}."
            )
        return folders[0] if folders else named

    @property
    def revision(self) -> str | None:
        """The revision of the base model on the Hub, if the adapter names one or a run holds it to one."""
        return revision_of(self.base, self.settings.get("revision"))

    @property
    def has_tokenizer(self) -> bool:
        return any(find_file(self.name, file) for file in TOKENIZER_FILES)

    def config(self) -> Any:
        """The config beside the adapter, or else the base model's, fitted to any classifier head that the adapter has."""
        from transformers import AutoConfig

        if find_file(self.name, CONFIG):
            config = AutoConfig.from_pretrained(self.name, revision=revision_of(self.name), trust_remote_code=False)
        else:
            try:
                config = AutoConfig.from_pretrained(self.base, revision=self.revision, trust_remote_code=False)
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
            f"Hub model in reach. Correct base_model_name_or_path in {ADAPTER_CONFIG}."
        )

    def weights(self) -> dict[str, Tensor]:
        """The adapter's own matrices, and any whole layers saved with them, such as a head."""
        check_copies_agree(self.name, ADAPTER_WEIGHTS)
        file = next(filter(None, (find_file(self.name, each) for each in ADAPTER_WEIGHTS)), None)
        if file is None:
            raise ValueError(f"it has an {ADAPTER_CONFIG}, but no {ADAPTER_WEIGHTS[0]}.")
        weights = {key: value for key, value in read_weights(file).items() if ".original_module." not in key}
        return {_plain(key.removeprefix("base_model.model.")): value for key, value in weights.items()}

    def merge_into(self, model: Any) -> "Merge":
        """Change the weights of the base model, which may be a classifier or a bare encoder, to the adapted ones."""
        import peft
        from peft.tuners.lora import LoraLayer

        given, prefix, bare = self.weights(), model.base_model_prefix, model.base_model is model
        # The adapter's names, and those in its settings, are those of the kind of model that it was trained on.
        if not any(key.startswith(f"{prefix}.") for key in given):
            root, start = model.base_model, "" if bare else f"{prefix}."
        else:
            root, start = nn.ModuleDict({prefix: model}) if bare else model, ""
            if bare:
                given = {key: value for key, value in given.items() if key.startswith(f"{prefix}.")}
        peft.inject_adapter_in_model(self._lora_config(), root)
        layers = {name: layer for name, layer in root.named_modules() if isinstance(layer, LoraLayer)}
        # A layer that was trained whole has no adapter, and a bare encoder's pooler is never read.
        adapted = {_LORA_PART.split(key)[0] for key in given if _LORA_PART.search(key)}
        plain = {name for name in layers.keys() - adapted if f"{name}.weight" in given or (bare and "pooler" in name)}
        own = {_plain(key): value for key, value in root.state_dict().items()}
        shared = own.keys() & given.keys()
        merge = Merge(
            replaced={(start + key).removeprefix(f"{prefix}." if bare else "") for key in shared},
            missing={
                key
                for key in own.keys() - given.keys()
                if _LORA_PART.search(key) and _LORA_PART.split(key)[0] not in plain
            },
            misshapen={key: (given[key].shape, own[key].shape) for key in shared if given[key].shape != own[key].shape},
            surplus=given.keys() - own.keys(),
        )
        for key in shared - merge.misshapen.keys():
            own[key].copy_(given[key])
        for name, layer in layers.items():
            if name not in plain:
                layer.merge()
            root.set_submodule(name, layer.get_base_layer())
        del root.peft_config
        model.requires_grad_(True)  # peft froze the base model
        return merge

    def _lora_config(self) -> Any:
        import peft

        settings = self.settings
        if settings.get("peft_type") != "LORA":
            raise ValueError(
                f"it is an adapter of the type {settings.get('peft_type')}, and only LoRA is read. {_ADVICE}"
            )
        unusable = [key for key in _UNMERGEABLE if settings.get(key)]
        if settings.get("init_lora_weights", True) not in _PLAIN_INITIALISATIONS:
            unusable.append("init_lora_weights")
        if unusable:
            raise ValueError(
                f"it is an adapter with {unusable[0]}={settings[unusable[0]]}, which is not read. {_ADVICE}"
            )
        # The saved values replace the initial ones, and whole layers are copied straight into the base model.
        return peft.LoraConfig.from_peft_type(
            **settings | {"init_lora_weights": True, "modules_to_save": None, "task_type": None}
        )


@dataclass(frozen=True)
class Merge:
    """How an adapter's weights fitted its base model, by their names."""

    replaced: set[str]
    """The model's weights that came from the adapter, and that the base model therefore need not have."""
    missing: set[str]
    misshapen: dict[str, tuple[Any, Any]]
    """For each weight of the wrong shape, the shape found and the shape needed."""
    surplus: set[str]


def _plain(key: str) -> str:
    """A weight's name without the parts that `peft` adds to it in memory."""
    return re.sub(r"\.(base_layer|modules_to_save)(?=\.)|(?<=magnitude_vector)\..*|\.default(?=\.|$)", "", key)
