"""The engine, which updates a method's weights and exports its state as fp32 tensors that any ZeRO stage can load."""

from collections.abc import Mapping, Set
from dataclasses import asdict, dataclass

import torch
from torch import Tensor, nn

from nli_dist.config.schema import Config
from nli_dist.errors import Diverged, InputError
from nli_dist.methods.base import Outputs
from nli_dist.models.batch import Batch
from nli_dist.training.checkpoint.shards import TensorShard, flat_part
from nli_dist.training.deepspeed_adapter import MOMENTS, DeepSpeedAdapter
from nli_dist.training.loss_scale import LossScale
from nli_dist.training.process_group import Group

GATHERED_VALUES = 200_000_000
"""Above this number of trained values, checkpoints are sharded. A worker that gathers them needs 12 bytes for each."""
_HALF_DTYPES = (torch.float16, torch.bfloat16)


@dataclass(frozen=True)
class OptimizerState:
    moments: Mapping[str, Tensor]
    """AdamW's two moments of each trained parameter, under the keys `MOMENT/PARAMETER`."""
    updates: int
    """The number of optimizer steps taken. It leaves out fp16 steps that were skipped because of an overflow."""
    loss_scaler: dict[str, float]


def adamw(method: nn.Module, weight_decay: float) -> torch.optim.AdamW:
    """Return an AdamW that does not decay biases or normalisation weights. The loop sets its learning rate at each step."""
    trained = _trained(method).values()
    if not trained:
        raise InputError("Every parameter of the method is frozen, so there is nothing to train.")
    groups = [
        {"params": [p for p in trained if (p.ndim > 1) == decays], "weight_decay": weight_decay if decays else 0.0}
        for decays in (True, False)
    ]
    return torch.optim.AdamW([group for group in groups if group["params"]], lr=0.0, fused=True)


class Engine:
    """Trains a method with DeepSpeed. Every worker must make the same calls in the same order.

    Args:
        stage: The ZeRO stage, from `choose_zero_stage`.
        resumed: The optimizer's state from a checkpoint.
        unsaved: Frozen parameters that `weights` leaves out, so that they are never copied or gathered.
        stored: A checkpoint's weights, for stage 3. Without them, parameters get the first worker's values.
    """

    def __init__(
        self,
        method: nn.Module,
        config: Config,
        precision: str,
        stage: int,
        group: Group,
        resumed: OptimizerState | None = None,
        unsaved: Set[nn.Parameter] = frozenset(),
        stored: Mapping[str, Tensor] | None = None,
    ) -> None:
        self._method, self._group, self.precision = method, group, precision
        self._trained, self._unsaved = _trained(method), unsaved
        self._shapes = {parameter: parameter.shape for parameter in method.parameters()}
        self.stage = stage
        large = sum(parameter.numel() for parameter in self._trained.values()) > GATHERED_VALUES
        self.is_sharded = group.size > 1 and (self.stage == 3 or large)
        """Whether each worker saves a span of every parameter. If not, the first worker saves everything."""

        saved = {name: parameter for name, parameter in method.named_parameters() if parameter not in unsaved}
        is_mixed = precision != "fp32"
        exact = {p: self._unrounded(p) for p in saved.values()} if is_mixed and stored is None else {}
        self._adamw = adamw(method, config.train.weight_decay)
        self._adapter = DeepSpeedAdapter(method, self._adamw, config, precision, stage, group)
        self._frozen_exact: dict[nn.Parameter, Tensor] = {}
        if is_mixed or stored is not None:
            for name, parameter in saved.items():
                value = exact.pop(parameter) if stored is None else self._read(stored, name, parameter)
                self._adapter.write(parameter, None, value)
                if is_mixed and not parameter.requires_grad:
                    self._frozen_exact[parameter] = self._to_save(value, parameter)

        updates = resumed.updates if resumed else 0
        self._adapter.start_adamw(updates)
        if resumed:
            for name, parameter in self._trained.items():
                for moment in MOMENTS:
                    value = self._read(resumed.moments, f"{moment}/{name}", parameter)
                    self._adapter.write(parameter, moment, value)
        scale = LossScale.stored({"cur_iter": updates} | (resumed.loss_scaler if resumed else {}))
        self._steps, self._scale = scale.cur_iter, scale if precision == "fp16" else None
        if self._scale:
            self._adapter.set_loss_scale(self._scale.cur_scale)

    def __call__(self, batch: Batch) -> Outputs:
        return self._adapter.forward(batch)

    def close(self) -> None:
        """Shut the engine down. Once nothing refers to it, the next garbage collection frees its memory."""
        self._adapter.close()

    def set_lr(self, lr: float) -> None:
        for adam_group in self._adamw.param_groups:
            adam_group["lr"] = lr

    def learn(self, loss: Tensor) -> Tensor | None:
        """Back-propagate a loss that was computed from `Group.whole_batch`.

        After a step's last batch, update the weights and return the gradient's norm, which is infinite if fp16 skipped
        the step. A trained parameter that the loss does not depend on has a gradient of zero.
        """
        for parameter in self._adapter.split_parameters_in(loss):
            name = next(name for name, trained in self._trained.items() if trained is parameter)
            raise InputError(
                f"The loss reads {name}, which ZeRO stage 3 splits among the workers. Set scale.zero_stage=2."
            )
        norm = self._adapter.learn(loss)
        if self.precision != "fp32":
            self._widen_buffers()
        if norm is not None:
            self._steps += 1
            if self._scale:
                self._scale.update(self._adapter.skipped)
                self._adapter.set_loss_scale(self._scale.cur_scale)
            elif self._adapter.skipped:
                raise self._diverged("the gradient is")
        return norm

    def weights(self) -> dict[str, Tensor]:
        """Return this worker's part of the method's `state_dict`, in fp32. Only the first worker returns the buffers.

        Shards may be views of the engine's memory, which the next step changes. Tensors that are not sharded are copies.
        """
        if changed := sorted(_trained(self._method).keys() ^ self._trained.keys()):
            raise InputError(f"The method added, froze or unfroze {changed[0]} while it trained. Do that in build().")
        trained = dict(zip(self._trained.values(), self._collect(None).values(), strict=True))
        tensors = {}
        for name, tensor in self._method.state_dict(keep_vars=True).items():
            if not isinstance(tensor, nn.Parameter):
                if self._group.leads:
                    tensors[name] = _copy(tensor)
            elif tensor not in self._unsaved:
                tensors[name] = trained[tensor] if tensor in trained else self._frozen(tensor)
        return tensors

    def optimizer_state(self) -> OptimizerState:
        """Return the optimizer's state, with this worker's part of the moments."""
        moments = {f"{moment}/{name}": value for moment in MOMENTS for name, value in self._collect(moment).items()}
        return OptimizerState(moments, self._adapter.updates, asdict(self._scale) if self._scale else {})

    def as_shard(self, tensors: Mapping[str, Tensor]) -> TensorShard:
        """Return this worker's tensors from `weights` or `optimizer_state` as a shard that can be saved."""
        parameters = dict(self._method.named_parameters(remove_duplicate=False))
        by_key = {key: parameters.get(key.partition("/")[2] if key.startswith(MOMENTS) else key) for key in tensors}
        shapes = {key: list(self._shapes[parameter]) for key, parameter in by_key.items() if parameter is not None}
        return TensorShard(tensors, shapes, self._group.rank, self._group.size)

    def _unrounded(self, parameter: nn.Parameter) -> Tensor:
        """Copy a parameter, or at stage 3 this worker's span of it, before DeepSpeed rounds it to half precision."""
        return self._group.scatter(parameter) if self.stage == 3 else _copy(parameter)

    def _read(self, tensors: Mapping[str, Tensor], name: str, parameter: nn.Parameter) -> Tensor:
        """Read a stored tensor, or at stage 3 this worker's span of it."""
        if self.stage < 3:
            return tensors[name]
        return flat_part(tensors, name, self._group.span(self._shapes[parameter].numel()))

    def _to_save(self, value: Tensor, parameter: nn.Parameter) -> Tensor:
        """Return the part of a tensor that this worker saves. It is empty if the first worker saves everything."""
        value = value.detach()
        if not self.is_sharded:
            return _copy(value).view(self._shapes[parameter]) if self._group.leads else torch.empty(0)
        part = value if self.stage == 3 else value.flatten()[self._group.span(value.numel())]
        # At stages 1 and 2, a view would keep the whole gathered tensor in memory.
        return _copy(part) if self.stage in (1, 2) else part.cpu()

    def _collect(self, moment: str | None) -> dict[str, Tensor]:
        """Return this worker's part of the trained parameters, or of one of their moments. They must all be finite."""
        tensors, sums = {}, []
        for name, parameter in self._trained.items():
            value = self._adapter.read(parameter, moment).detach()
            sums.append(value.sum())
            tensors[name] = self._to_save(value, parameter)
        if not all(self._group.gather(bool(torch.stack(sums).isfinite().all()))):
            raise self._diverged("the weights are" if moment is None else "the gradient is")
        return tensors

    def _frozen(self, parameter: nn.Parameter) -> Tensor:
        """Return a frozen parameter as it was before rounding, unless the method has changed it, as for a moving average."""
        value, exact = self._to_save(self._adapter.read(parameter), parameter), self._frozen_exact.get(parameter)
        return exact if exact is not None and torch.equal(exact.to(value), value) else value.float()

    def _widen_buffers(self) -> None:
        """Convert buffers that the method replaced with half-precision tensors back to fp32, as a resume would."""
        for name, buffer in list(self._method.named_buffers(remove_duplicate=False)):
            if buffer.dtype in _HALF_DTYPES and not name.startswith("encoder."):
                path, _, leaf = name.rpartition(".")
                setattr(self._method.get_submodule(path), leaf, buffer.float())

    def _diverged(self, what: str) -> Diverged:
        return Diverged(f"Training diverged: {what} not finite at step {self._steps}. Try a lower train.lr.")


def _trained(method: nn.Module) -> dict[str, nn.Parameter]:
    return {name: parameter for name, parameter in method.named_parameters() if parameter.requires_grad}


def _copy(tensor: Tensor) -> Tensor:
    """Return a contiguous copy on the CPU, as safetensors needs."""
    return tensor.detach().to("cpu", copy=True, memory_format=torch.contiguous_format)
