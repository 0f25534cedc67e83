"""Updates a method's weights, and gives its state as fp32 tensors that any stage or number of workers can load."""

from collections.abc import Mapping, Set
from dataclasses import asdict, dataclass

import torch
from torch import Tensor, nn

from nli_dist.config.schema import Config
from nli_dist.errors import Diverged, InputError
from nli_dist.methods.base import Outputs
from nli_dist.models.batch import Batch
from nli_dist.training.checkpoint.shards import Shared, flat_part
from nli_dist.training.deepspeed_adapter import MOMENTS, Zero, import_deepspeed, zero_stage
from nli_dist.training.loss_scale import LossScale
from nli_dist.training.process_group import Group

GATHERED_VALUES = 200_000_000
"""The most trained values that one worker gathers and saves, below stage 3. It holds 12 bytes for each meanwhile."""
_HALVES = (torch.float16, torch.bfloat16)


@dataclass(frozen=True)
class OptimizerState:
    moments: Mapping[str, Tensor]
    """AdamW's two moments, as `moment/parameter`. A frozen parameter has none."""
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
        stored: Mapping[str, Tensor] | None = None,
    ) -> None:
        """`unsaved` are frozen parameters that `weights` leaves out, so that they are never copied or gathered.

        At stage 3, parameters take their values from `stored` if it is given, and else from the first worker's method.
        """
        self._method, self._group, self.precision = method, group, precision
        self._trained, self._unsaved = _trained(method), unsaved
        self._shapes = {parameter: parameter.shape for parameter in method.parameters()}
        self.stage = zero_stage(config, precision, group)
        """The ZeRO stage in use, which is 0 where one worker would gain nothing by another."""
        large = sum(parameter.numel() for parameter in self._trained.values()) > GATHERED_VALUES
        self.in_shares = group.size > 1 and (self.stage == 3 or large)
        """Whether each worker saves its own span of every parameter. If not, the first saves them whole."""

        saved = {name: parameter for name, parameter in method.named_parameters() if parameter not in unsaved}
        rounds = precision != "fp32"
        exact = {p: self._held(p) for p in saved.values()} if rounds and stored is None else {}
        self._adamw = adamw(method, config.train.weight_decay)
        self._zero = Zero(import_deepspeed(group.device), method, self._adamw, config, precision, group)
        self._frozen_exact: dict[nn.Parameter, Tensor] = {}
        for name, parameter in saved.items() if rounds or stored is not None else ():
            value = exact.pop(parameter) if stored is None else self._read(stored, name, parameter)
            self._zero.write(parameter, None, value)
            if rounds and not parameter.requires_grad:
                self._frozen_exact[parameter] = self._to_save(value, parameter)

        updates = resumed.updates if resumed else 0
        self._zero.start_adamw(updates)
        for name, parameter in self._trained.items():
            for moment in MOMENTS:
                if resumed:
                    self._zero.write(parameter, moment, self._read(resumed.moments, f"{moment}/{name}", parameter))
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
        if self.precision != "fp32":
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
        """This worker's part of the method's `state_dict`, but for `unsaved`, in fp32. The first has the buffers.

        Shares may be views of the engine's own memory, which the next step changes. Whole tensors are copies.
        """
        if changed := sorted(_trained(self._method).keys() ^ self._trained.keys()):
            raise InputError(f"The method added, froze or unfroze {changed[0]} while it trained. Do that in build().")
        trained = dict(zip(self._trained.values(), self._collect(None).values(), strict=True))
        own = {}
        for name, tensor in self._method.state_dict(keep_vars=True).items():
            if not isinstance(tensor, nn.Parameter):
                if self._group.leads:
                    own[name] = _copy(tensor)
            elif tensor not in self._unsaved:
                own[name] = trained[tensor] if tensor in trained else self._frozen(tensor)
        return own

    def optimizer_state(self) -> OptimizerState:
        """With this worker's part of the moments, as in `weights`."""
        moments = {f"{moment}/{name}": value for moment in MOMENTS for name, value in self._collect(moment).items()}
        return OptimizerState(moments, self._zero.updates, asdict(self._scale) if self._scale else {})

    def shared(self, own: Mapping[str, Tensor]) -> Shared:
        """What `weights` or `optimizer_state` gave, with the shapes that it was cut from."""
        parameters = dict(self._method.named_parameters(remove_duplicate=False))
        of = {key: parameters.get(key.partition("/")[2] if key.startswith(MOMENTS) else key) for key in own}
        shapes = {key: list(self._shapes[parameter]) for key, parameter in of.items() if parameter is not None}
        return Shared(own, shapes, self._group.rank, self._group.size)

    def _held(self, parameter: nn.Parameter) -> Tensor:
        """Before DeepSpeed rounds it: a copy of as much of the parameter as `Zero.write` takes."""
        return self._group.scatter(parameter) if self.stage == 3 else _copy(parameter)

    def _read(self, tensors: Mapping[str, Tensor], name: str, parameter: nn.Parameter) -> Tensor:
        """As much of a stored tensor as `Zero.write` takes."""
        if self.stage < 3:
            return tensors[name]
        return flat_part(tensors, name, self._group.span(self._shapes[parameter].numel()))

    def _to_save(self, held: Tensor, parameter: nn.Parameter) -> Tensor:
        """This worker's part of what `Zero.read` gives. It is empty where the first worker saves everything."""
        held = held.detach()
        if not self.in_shares:
            return _copy(held).view(self._shapes[parameter]) if self._group.leads else torch.empty(0)
        own = held if self.stage == 3 else held.flatten()[self._group.span(held.numel())]
        return _copy(own) if self.stage in (1, 2) else own.cpu()  # there a view would keep the gathered whole alive

    def _collect(self, moment: str | None) -> dict[str, Tensor]:
        """The trained parameters, or one of their moments. None that is not finite may be saved."""
        own, sums = {}, []
        for name, parameter in self._trained.items():
            held = self._zero.read(parameter, moment).detach()
            sums.append(held.sum())
            own[name] = self._to_save(held, parameter)
        if not all(self._group.gather(bool(torch.stack(sums).isfinite().all()))):
            raise self._diverged("the weights are" if moment is None else "the gradient is")
        return own

    def _frozen(self, parameter: nn.Parameter) -> Tensor:
        """Its value before rounding, unless the method has changed it, as one that keeps a moving average does."""
        value, exact = self._to_save(self._zero.read(parameter), parameter), self._frozen_exact.get(parameter)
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
