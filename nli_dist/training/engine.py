"""Updates a method's weights, and gives its state as whole fp32 tensors that any stage or number of workers can load."""

from collections.abc import Set
from dataclasses import asdict, dataclass

import torch
from torch import Tensor, nn

from nli_dist.config.schema import Config
from nli_dist.errors import Diverged, InputError
from nli_dist.methods.base import Outputs
from nli_dist.models.batch import Batch
from nli_dist.training.group import Group
from nli_dist.training.loss_scale import LossScale
from nli_dist.training.zero import MOMENTS, Zero, import_deepspeed

_HALVES = (torch.float16, torch.bfloat16)


@dataclass(frozen=True)
class OptimizerState:
    moments: dict[str, Tensor]
    """AdamW's two moments, whole, as `moment/parameter`. A frozen parameter has none."""
    updates: int
    """Optimizer steps taken. In fp16, a step whose gradient overflows is skipped."""
    loss_scaler: dict[str, float]


def adamw(method: nn.Module, weight_decay: float) -> torch.optim.AdamW:
    """Biases and normalisation weights do not decay. The loop sets the learning rate at each step."""
    trained = _trained(method).values()
    if not trained:
        raise InputError("Every parameter of the method is frozen, so there is nothing to train.")
    groups = [
        {"params": [p for p in trained if (p.ndim > 1) == decays], "weight_decay": weight_decay * decays}
        for decays in (True, False)
    ]
    return torch.optim.AdamW([group for group in groups if group["params"]], lr=0.0, fused=True)


class Engine:
    """Every worker must make the same calls in the same order."""

    def __init__(
        self,
        method: nn.Module,
        config: Config,
        precision: str,
        group: Group,
        resumed: OptimizerState | None = None,
        unsaved: Set[nn.Parameter] = frozenset(),
    ) -> None:
        """`unsaved` are frozen parameters that `weights` leaves out, so that they are never copied or gathered."""
        self._method, self._group, self._mixed = method, group, precision != "fp32"
        self._trained, self._unsaved = _trained(method), unsaved
        saved = [p for p in method.parameters() if p.requires_grad or (group.leads and p not in unsaved)]
        exact = {p: _copy(p) for p in saved} if self._mixed else {}  # before DeepSpeed rounds them
        self._frozen_exact = {p: value for p, value in exact.items() if not p.requires_grad}
        self._adamw = adamw(method, config.train.weight_decay)
        self._zero = Zero(import_deepspeed(group.device), method, self._adamw, config, precision, group)
        self.stage = self._zero.stage
        """The ZeRO stage in use, which is 0 where one worker would gain nothing by another."""

        updates = resumed.updates if resumed else 0
        self._zero.start_adamw(updates)
        for name, parameter in self._trained.items():
            if exact:
                self._zero.write(parameter, None, exact[parameter])
            for moment in MOMENTS:
                if resumed:
                    self._zero.write(parameter, moment, resumed.moments[f"{moment}/{name}"])
        scale = LossScale.stored({"cur_iter": updates} | (resumed.loss_scaler if resumed else {}))
        self._steps, self._scale = scale.cur_iter, scale if precision == "fp16" else None
        if self._scale:
            self._zero.set_loss_scale(self._scale.cur_scale)

    def __call__(self, batch: Batch) -> Outputs:
        return self._zero.forward(batch)

    def close(self) -> None:
        """After the last use. Its memory is free at the next garbage collection once nothing refers to it."""
        self._zero.close()

    def set_lr(self, lr: float) -> None:
        for adam_group in self._adamw.param_groups:
            adam_group["lr"] = lr

    def learn(self, loss: Tensor) -> Tensor | None:
        """Back-propagate a loss computed from `Group.whole_batch`.

        After a step's last batch, update and return the gradient's norm, which is infinite if fp16 skipped the step.
        A trained parameter that the loss does not reach has a gradient of zero.
        """
        for parameter in self._zero.split_parameters_in(loss):
            name = next(name for name, trained in self._trained.items() if trained is parameter)
            raise InputError(
                f"The loss reads {name}, which ZeRO stage 3 splits among the workers. Set scale.zero_stage=2."
            )
        norm = self._zero.learn(loss)
        if self._mixed:
            self._widen_buffers()
        if norm is not None:
            self._steps += 1
            if self._scale:
                self._scale.update(self._zero.skipped)
                self._zero.set_loss_scale(self._scale.cur_scale)
            elif self._zero.skipped:
                raise self._diverged("the gradient is")
        return norm

    def weights(self) -> dict[str, Tensor]:
        """A whole fp32 copy of the method's `state_dict`, but for `unsaved`, on the leader; empty elsewhere."""
        if changed := sorted(_trained(self._method).keys() ^ self._trained.keys()):
            raise InputError(f"The method added, froze or unfroze {changed[0]} while it trained. Do that in build().")
        trained = self._gather(None)
        first_names = {parameter: name for name, parameter in self._trained.items()}
        whole = {}
        for name, tensor in self._method.state_dict(keep_vars=True).items():
            if tensor in self._unsaved:
                continue
            if isinstance(tensor, nn.Parameter) and tensor not in first_names:
                value = self._frozen(tensor)
            elif name in trained or not self._group.leads:
                continue
            else:  # a buffer, or another name for a tied parameter
                value = trained[first_names[tensor]] if tensor in first_names else tensor
            if self._group.leads:
                whole[name] = _copy(value)
        return trained | whole

    def optimizer_state(self) -> OptimizerState:
        moments = {f"{moment}/{name}": value for moment in MOMENTS for name, value in self._gather(moment).items()}
        return OptimizerState(moments, self._zero.updates, asdict(self._scale) if self._scale else {})

    def _gather(self, moment: str | None) -> dict[str, Tensor]:
        """The trained parameters, or one of their moments, on the leader. None that is not finite may be saved."""
        whole, sums = {}, []
        for name, parameter in self._trained.items():
            value = self._zero.read(parameter, moment).detach()
            sums.append(value.sum())
            if self._group.leads:
                whole[name] = _copy(value)
        if not torch.stack(sums).isfinite().all():
            raise self._diverged("the weights are" if moment is None else "the gradient is")
        return whole

    def _frozen(self, parameter: nn.Parameter) -> Tensor:
        """Its value before rounding, unless the method has changed it, as one that keeps a moving average does."""
        value, exact = self._zero.read_frozen(parameter), self._frozen_exact.get(parameter)
        return exact if exact is not None and torch.equal(exact.to(value), value) else value.float()

    def _widen_buffers(self) -> None:
        """A buffer that the method replaced by a half-precision result goes back to fp32, as it does on a resume."""
        for name, buffer in list(self._method.named_buffers(remove_duplicate=False)):
            if buffer.dtype in _HALVES and not name.startswith("encoder."):
                path, _, leaf = name.rpartition(".")
                setattr(self._method.get_submodule(path), leaf, buffer.float())

    def _diverged(self, what: str) -> Diverged:
        return Diverged(f"Training diverged: {what} not finite at step {self._steps}. Try a lower train.lr.")


def _trained(method: nn.Module) -> dict[str, nn.Parameter]:
    return {name: parameter for name, parameter in method.named_parameters() if parameter.requires_grad}


def _copy(tensor: Tensor) -> Tensor:
    """On the CPU and contiguous, as safetensors needs."""
    return tensor.detach().to("cpu", copy=True, memory_format=torch.contiguous_format)
