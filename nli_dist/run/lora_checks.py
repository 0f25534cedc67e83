"""What can be wrong with a run's `lora` section, found before a cluster starts."""

import logging

import torch

from nli_dist.config.schema import Config, LoraSection
from nli_dist.inference.initial_model import Origin
from nli_dist.models.lora import target_layers
from nli_dist.run.folder import RunFolder
from nli_dist.training.checkpoint.frozen import FrozenWeights
from nli_dist.training.checkpoint.store import Checkpoints
from nli_dist.training.setup import build_network

logger = logging.getLogger("nli_dist")


def check_lora(config: Config, origin: Origin, n_labels: int, folder: RunFolder) -> None:
    """Refuse a target that names no layer, and a resume whose frozen weights have changed."""
    if config.lora.rank is None:
        if config.lora != LoraSection():
            logger.warning("The settings under `lora` are not used, because lora.rank is not set.")
        return
    architecture = origin.architecture()
    with torch.device("meta"):
        target_layers(architecture.blank(config.data.max_length), config.lora.targets)
    began_with = Checkpoints(folder.checkpoints).frozen_digest()
    if began_with is not None and not folder.divergence.exists():  # a run that diverged may give way to another
        with torch.random.fork_rng(devices=[]):
            FrozenWeights(build_network(config, origin, architecture, n_labels), origin.name).check_digest(began_with)
