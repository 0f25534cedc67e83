"""The encoder's weights that LoRA freezes. Checkpoints leave them out, and they are read again from the run's origin."""

import hashlib
from collections.abc import Mapping
from typing import Any

from torch import Tensor

from nli_dist.errors import InputError, RunError
from nli_dist.methods.base import Method
from nli_dist.models.lora import is_adapter
from nli_dist.models.weights import fit_buffers


class FrozenWeights:
    """Those of a network that has just been built from `origin`, and is still in fp32 on the CPU."""

    def __init__(self, method: Method[Any], origin: str) -> None:
        self._method, self._origin = method, origin
        named = method.encoder.named_parameters()
        self._named = {name: value for name, value in named if not value.requires_grad and not is_adapter(name)}
        self._versions = {name: value._version for name, value in self._named.items()}
        self.parameters = set(self._named.values())
        content = hashlib.sha256()
        for name in sorted(self._named):
            content.update(self._named[name].detach().contiguous().numpy().data)
        self.digest = content.hexdigest()

    def check_digest(self, expected: str | None) -> None:
        """Refuse weights other than those that the adapters were trained on."""
        if expected != self.digest:
            raise InputError(
                f"The weights of {self._origin} are not those that this run began with, and a LoRA checkpoint holds "
                "no copy of them. Put them back, or choose another output_dir."
            )

    def check_untouched(self) -> None:
        """Refuse a method that has written to one, since no checkpoint would keep the change."""
        for name, parameter in self._named.items():
            if parameter._version != self._versions[name]:
                raise InputError(
                    f"The method changes encoder.{name}, which LoRA freezes and does not save. Set lora.rank=null."
                )

    def load_others(self, weights: Mapping[str, Tensor]) -> None:
        """Give the network everything else, from a checkpoint."""
        state = self._method.state_dict(keep_vars=True)
        fit_buffers(self._method, weights)
        missing, surplus = self._method.load_state_dict(weights, strict=False)
        if unfit := [name for name in missing if state[name] not in self.parameters] + surplus:
            raise RunError(f"The checkpoint does not fit the network: only one of them has {unfit[0]}.")
