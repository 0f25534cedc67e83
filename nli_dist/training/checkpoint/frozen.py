"""The encoder's weights that LoRA freezes. Checkpoints leave them out, so they are read again from the initial model."""

import hashlib
from functools import cached_property
from typing import Any

from nli_dist.errors import InputError
from nli_dist.methods.base import Method
from nli_dist.models.lora import is_adapter
from nli_dist.models.torch_private import version_of


class FrozenWeights:
    """The frozen weights of a network that has just been built from the model `origin`, and is still in fp32 on the CPU."""

    def __init__(self, method: Method[Any], origin: str) -> None:
        self._method, self._origin = method, origin
        named = method.encoder.named_parameters()
        self._named = {name: value for name, value in named if not value.requires_grad and not is_adapter(name)}
        self._versions = {name: version_of(value) for name, value in self._named.items()}
        self.parameters = set(self._named.values())

    @cached_property
    def digest(self) -> str:
        """A digest of the weights. Read it for the first time before an `Engine` rounds or splits them."""
        content = hashlib.sha256()
        for name in sorted(self._named):
            content.update(self._named[name].detach().contiguous().numpy().data)
        return content.hexdigest()

    def check_digest(self, expected: str | None) -> None:
        """Check that these are the weights that the adapters were trained on."""
        if expected != self.digest:
            raise InputError(
                f"The weights of {self._origin} are not those that this run began with, and a LoRA checkpoint holds "
                "no copy of them. Put them back, or choose another output_dir."
            )

    def check_untouched(self) -> None:
        """Check that the method has not written to a frozen weight, since no checkpoint would keep the change."""
        for name, parameter in self._named.items():
            if version_of(parameter) != self._versions[name]:
                raise InputError(
                    f"The method changes encoder.{name}, which LoRA freezes and does not save. Set lora.rank=null."
                )
