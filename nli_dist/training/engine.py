"""DeepSpeed ZeRO around a method, with a state that belongs to no one stage or number of workers."""

import os
import sys
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from nli_dist.config.schema import Config
from nli_dist.methods.base import Method, Outputs
from nli_dist.models.batch import Batch
from nli_dist.training.group import Group

MOMENTS = ("exp_avg", "exp_avg_sq")
_BUCKET_VALUES = 2**24


@dataclass(frozen=True)
class OptimizerState:
    moments: dict[str, Tensor]
    """AdamW's two moments, whole, as `moment/parameter`."""
    updates: int
    """Optimizer steps taken. In fp16, a step whose gradient overflows is skipped."""
    loss_scaler: dict[str, float]


def adamw(method: nn.Module, weight_decay: float) -> torch.optim.AdamW:
    """Biases and normalisation weights do not decay. The loop sets the learning rate at each step."""
    groups = [
        {"params": [p for p in method.parameters() if (p.ndim > 1) == decays], "weight_decay": weight_decay * decays}
        for decays in (True, False)
    ]
    return torch.optim.AdamW(groups, lr=0.0, fused=True)


def zero_stage(config: Config, precision: str, group: Group) -> int:
    """One worker has nothing to partition, so ZeRO would only copy, unless it offloads or keeps fp32 master weights."""
    return (
        0 if group.size == 1 and precision == "fp32" and not config.scale.offload_optimizer else config.scale.zero_stage
    )


def _is_plain(config: Config, precision: str, group: Group) -> bool:
    """Whether DeepSpeed leaves AdamW unwrapped. It then reports no norm, so the engine clips in its place."""
    return zero_stage(config, precision, group) == 0 and precision == "fp32"


def deepspeed_config(config: Config, precision: str, group: Group) -> dict[str, Any]:
    zero: dict[str, Any] = {
        "stage": zero_stage(config, precision, group),
        "reduce_bucket_size": _BUCKET_VALUES,
        "allgather_bucket_size": _BUCKET_VALUES * 8,
    }
    if group.device.type == "cpu" and zero["stage"] < 3 and not config.scale.offload_optimizer:
        zero |= {"contiguous_gradients": False, "reduce_scatter": False}  # on gloo, these only add copies
    if config.scale.offload_optimizer:
        zero["offload_optimizer"] = {"device": "cpu"}
    return {
        "train_micro_batch_size_per_gpu": -(-config.train.batch_size // group.size),  # DeepSpeed only reports with it
        "gradient_accumulation_steps": config.train.accumulate,
        "gradient_clipping": 0 if _is_plain(config, precision, group) else config.train.clip,
        "zero_optimization": zero,
        "zero_force_ds_cpu_optimizer": False,
        "bf16": {"enabled": precision == "bf16"},
        "fp16": {"enabled": precision == "fp16"},
    }


def import_deepspeed(device: torch.device) -> Any:
    os.environ["DS_ACCELERATOR"] = device.type  # else it takes any GPU that it sees
    # Its autotuner imports MLflow if it can, which would add over a second to each worker's start.
    hidden = sys.modules.setdefault("mlflow", None) is None  # type: ignore[arg-type]
    try:
        import deepspeed
    finally:
        if hidden:
            del sys.modules["mlflow"]
    deepspeed.ops.__compatible_ops__ = {}  # no op is needed, and probing or building one needs a compiler
    return deepspeed


class Engine:
    """Every worker must make the same calls in the same order."""

    def __init__(
        self, method: Method[Any], config: Config, precision: str, group: Group, resumed: OptimizerState | None = None
    ) -> None:
        deepspeed = import_deepspeed(group.device)
        self._fragments = deepspeed.utils
        self._group = group
        stage = zero_stage(config, precision, group)
        self._partitioned = stage > 0
        self._largest_norm = config.train.clip
        self._parameters = dict(method.named_parameters())
        exact = {name: tensor.detach().to("cpu", copy=True) for name, tensor in method.state_dict().items()}
        self._buffers = {name: tensor for name, tensor in exact.items() if name not in self._parameters}
        self._adamw = adamw(method, config.train.weight_decay)
        given = [p for adam_group in self._adamw.param_groups for p in adam_group["params"]]
        self._engine, *_ = deepspeed.initialize(
            model=method, optimizer=self._adamw, config=deepspeed_config(config, precision, group)
        )
        self._updated = [p for adam_group in self._adamw.param_groups for p in adam_group["params"]]
        if stage == 3:  # it lends AdamW its partitions only during a step
            self._updated = list(self._engine.optimizer.fp32_partitioned_groups_flat)
        # At stage 0, AdamW updates each parameter or its fp32 copy. At the others, it updates flat partitions.
        self._masters = {} if self._partitioned else dict(zip(given, self._updated, strict=True))
        self._plain = _is_plain(config, precision, group)
        if self._plain and group.size == 1:
            self._engine.enable_backward_allreduce = False
        self._restore(exact if precision != "fp32" else None, resumed)

    def __call__(self, batch: Batch) -> Outputs:
        return self._engine(batch)

    def set_lr(self, lr: float) -> None:
        for adam_group in self._adamw.param_groups:
            adam_group["lr"] = lr

    def learn(self, loss: Tensor) -> Tensor | None:
        """Back-propagate a whole batch's loss. After a step's last batch, update and return the gradient's norm."""
        updates = self._engine.is_gradient_accumulation_boundary()
        self._engine.backward(loss * self._group.size)  # DeepSpeed averages the workers' gradients; we need their sum
        norm = self._clip() if updates and self._plain else None
        self._engine.step()
        if updates and not self._plain:
            norm = torch.as_tensor(self._engine.get_global_grad_norm())
        return norm

    def _clip(self) -> Tensor:
        """Fused AdamW divides by `grad_scale` as it goes, which saves a pass."""
        norm = nn.utils.get_total_norm([p.grad for p in self._parameters.values() if p.grad is not None])
        if self._largest_norm:
            self._adamw.grad_scale = ((norm + 1e-6) / self._largest_norm).clamp(min=1)  # type: ignore[attr-defined]
        return norm

    def weights(self) -> dict[str, Tensor]:
        """A whole fp32 copy on the leader; empty elsewhere."""
        return self._gather(None) | self._buffers if self._group.leads else self._gather(None)

    def optimizer_state(self) -> OptimizerState:
        moments = {f"{moment}/{name}": value for moment in MOMENTS for name, value in self._gather(moment).items()}
        scaler = {name: getattr(self._scaler, name) for name in _SCALER_FIELDS if hasattr(self._scaler, name)}
        return OptimizerState(moments, int(self._adamw.state[self._updated[0]]["step"]), scaler)

    @property
    def _scaler(self) -> Any:
        """fp16's dynamic loss scale, which ZeRO and stage 0 keep under different names."""
        optimizer = self._engine.optimizer
        held = getattr(optimizer, "loss_scaler", None) or getattr(optimizer, "loss_scale_config", None)
        return held if self._engine.fp16_enabled() else None

    def _gather(self, moment: str | None) -> dict[str, Tensor]:
        whole = {}
        for name, parameter in self._parameters.items():
            if not self._partitioned:
                master = self._masters[parameter]
                value = master if moment is None else self._adamw.state[master][moment]
            elif moment is None:
                value = self._fragments.safe_get_full_fp32_param(parameter)
            else:
                value = self._fragments.safe_get_full_optimizer_state(parameter, moment)
            if self._group.leads:
                whole[name] = value.detach().to("cpu", copy=True)
        return whole

    @torch.no_grad()
    def _restore(self, exact: dict[str, Tensor] | None, resumed: OptimizerState | None) -> None:
        """Give AdamW its state now, as it would only after a step, and undo the rounding of fp32 master weights."""
        for tensor in self._updated:
            step = torch.tensor(float(resumed.updates if resumed else 0), device=tensor.device)
            self._adamw.state[tensor] = {"step": step, **{moment: torch.zeros_like(tensor) for moment in MOMENTS}}
        if link := getattr(self._engine.optimizer, "_lazy_init_hp_params_optimizer_state", None):
            link()
        for name, parameter in self._parameters.items():
            if exact is not None:
                self._set(parameter, None, exact[name])
            for moment in MOMENTS if resumed else ():
                assert resumed is not None
                self._set(parameter, moment, resumed.moments[f"{moment}/{name}"])
        if resumed and self._scaler is not None:
            for name, value in resumed.loss_scaler.items():
                setattr(self._scaler, name, value)

    def _set(self, parameter: nn.Parameter, moment: str | None, value: Tensor) -> None:
        if not self._partitioned:
            master = self._masters[parameter]
            (master if moment is None else self._adamw.state[master][moment]).copy_(value)
            return
        if hasattr(parameter, "ds_id"):  # ZeRO-3 pads a parameter to split evenly, and its setter does not
            share = parameter.ds_tensor.ds_numel  # type: ignore[attr-defined]
            padded = nn.functional.pad(value.flatten(), (0, share * self._group.size - value.numel()))
            own = padded.view(self._group.size, share)[self._group.rank]
            if moment is None:
                self._fragments.safe_set_local_fp32_param(parameter, own)
            else:
                self._fragments.safe_set_local_optimizer_state(parameter, own, moment)
        elif moment is None:
            self._fragments.safe_set_full_fp32_param(parameter, value)
        else:
            self._fragments.safe_set_full_optimizer_state(parameter, value, moment)


_SCALER_FIELDS = ("cur_scale", "cur_iter", "last_overflow_iter", "cur_hysteresis")
