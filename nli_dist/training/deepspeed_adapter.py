"""All the code that depends on DeepSpeed: its settings, its private APIs, and the differences between ZeRO stages.

`tests/training/test_engine.py` compares it with plain PyTorch at every stage and precision.
"""

import importlib
import logging
import math
import os
import sys
from collections.abc import Iterator
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from nli_dist.config.schema import Config
from nli_dist.errors import InputError
from nli_dist.models.torch_private import copy_all, version_of
from nli_dist.training.process_group import Group

MOMENTS = ("exp_avg", "exp_avg_sq")
_BUCKET_VALUES = 2**24
_NO_MODULE = -1
_DTYPES = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}


def deepspeed_config(config: Config, precision: str, stage: int, group: Group) -> dict[str, Any]:
    zero: dict[str, Any] = {
        "stage": stage,
        "reduce_bucket_size": _BUCKET_VALUES,
        "allgather_bucket_size": _BUCKET_VALUES * 8,
    }
    if group.device.type == "cpu" and stage < 3 and not config.scale.offload_optimizer:
        zero |= {"contiguous_gradients": False, "reduce_scatter": False}  # On gloo, these only add copies.
    if stage == 3:  # By default, a billion values are gathered before their use, or stay gathered after it.
        limits = ("stage3_max_reuse_distance", "stage3_prefetch_bucket_size", "sub_group_size")
        zero |= dict.fromkeys(limits, _BUCKET_VALUES) | {"stage3_max_live_parameters": 2 * _BUCKET_VALUES}
    if config.scale.offload_optimizer:
        zero["offload_optimizer"] = {"device": "cpu"}
    return {
        "train_micro_batch_size_per_gpu": math.ceil(config.train.batch_size / group.size),  # It is only for reports.
        "gradient_accumulation_steps": config.train.accumulate,
        "gradient_clipping": config.train.clip if stage else 0,  # At stage 0, `DeepSpeedAdapter` clips.
        "zero_optimization": zero,
        "zero_force_ds_cpu_optimizer": False,
        "timers": {"throughput": {"enabled": False}},  # It would wait for the GPU twice in each batch.
        "bf16": {"enabled": precision == "bf16"},
        # DeepSpeed is given a fixed loss scale, which `LossScale` then changes. DeepSpeed's dynamic scale doubles
        # before the gradient is unscaled, which halves that step's gradient.
        "fp16": {"enabled": precision == "fp16", "loss_scale": 1},
    }


def import_deepspeed(device: torch.device) -> Any:
    """Import DeepSpeed, and make it use this device."""
    os.environ["DS_ACCELERATOR"] = device.type  # Otherwise DeepSpeed takes any GPU that it sees.
    if device.type == "cuda":
        # DeepSpeed takes the GPU whose index is LOCAL_RANK, but Ray may give a worker a GPU with another index.
        os.environ["LOCAL_RANK"] = str(device.index)
        torch.cuda.set_device(device)
    # Its autotuner imports MLflow if it can, which would add over a second to each worker's start.
    hidden = sys.modules.setdefault("mlflow", None) is None  # type: ignore[arg-type]
    try:
        import deepspeed
    finally:
        if hidden:
            del sys.modules["mlflow"]
    if deepspeed.accelerator.get_accelerator().device_name() != device.type:  # An earlier run used the other kind.
        module = importlib.import_module(f"deepspeed.accelerator.{device.type}_accelerator")
        deepspeed.accelerator.set_accelerator(getattr(module, f"{device.type.upper()}_Accelerator")())
    deepspeed.ops.__compatible_ops__ = {}  # No op is needed, and probing or building one needs a compiler.
    logging.getLogger("DeepSpeed").setLevel(logging.ERROR)  # It writes to standard output, as `--json` does.
    return deepspeed


def destroy_process_group(device: torch.device) -> None:
    """End torch's process group, and make DeepSpeed forget it, so that this process can start another."""
    comm = import_deepspeed(device).comm
    (comm if comm.is_initialized() else torch.distributed).destroy_process_group()


def _partition_parameters(
    deepspeed: Any, module: nn.Module, settings: dict[str, Any], dtype: torch.dtype, group: Group
) -> None:
    """Split the first worker's parameters among all workers one by one. `initialize` would put them all on the device."""
    deepspeed.init_distributed()
    first: Any = None
    for parameter in module.parameters():
        if group.leads:
            parameter.data = parameter.data.to(group.device, dtype).contiguous()
        else:
            parameter.data = torch.empty(parameter.shape, dtype=dtype, device=group.device)
        if first is None:
            deepspeed.zero.Init(nn.ParameterList([first := parameter]), config_dict_or_path=settings, dtype=dtype)
        else:
            first.convert_to_zero_parameters([parameter])
    module.to(group.device)


class DeepSpeedAdapter:
    """Runs a module and its AdamW under DeepSpeed, with one interface for all stages. Every worker makes the same calls.

    At stage 0, DeepSpeed adds up the workers' gradients, and this class clips and applies them. DeepSpeed's own code for
    that reports no norm in fp32, is slow in bf16, and waits for the GPU once for each parameter in fp16.
    """

    def __init__(
        self, module: nn.Module, adamw: torch.optim.AdamW, config: Config, precision: str, stage: int, group: Group
    ) -> None:
        deepspeed = import_deepspeed(group.device)
        self._deepspeed, self._adamw, self._group = deepspeed, adamw, group
        self._max_norm, self._precision, self.stage = config.train.clip, precision, stage
        parameters = self._adamw_tensors()
        settings = deepspeed_config(config, precision, stage, group)
        if stage == 3:
            _partition_parameters(deepspeed, module, settings, _DTYPES[precision], group)
        self._engine, *_ = deepspeed.initialize(model=module, optimizer=adamw, config=settings)
        # Stage 0 would otherwise add the workers' gradients up in one further copy of them all.
        self._engine.allreduce_gradients = partial(self._engine.allreduce_gradients, bucket_size=_BUCKET_VALUES)
        self._optimizer = self._engine.optimizer
        # At stage 0, AdamW updates each parameter or its fp32 copy. At the others, it updates flat partitions, which
        # stage 3 puts in AdamW's parameter groups only during a step.
        self._updated = list(self._optimizer.fp32_partitioned_groups_flat) if self.stage == 3 else self._adamw_tensors()
        self._masters = {} if self.stage else dict(zip(parameters, self._updated, strict=True))
        self._loss_scale = 1.0
        self.skipped = False
        """Whether the last step changed nothing, because its gradient was not finite."""
        if not stage and group.size == 1:
            self._engine.enable_backward_allreduce = False
        if not stage and precision != "fp32":
            self._optimizer.step = self._update_masters
        self._versions = {p: version_of(p) for p in module.parameters() if self.stage == 3 and not p.requires_grad}

    def _gather_small_parameters(self) -> None:
        """Keep the small parameters gathered until the next update, so that a loss can read them.

        Stage 3 does this by itself only after it has seen the same modules called in the same order twice.
        """
        if self.stage == 3 and (small := self._optimizer.persistent_parameters):
            small[0].all_gather(small)
            for parameter in small:
                parameter.ds_active_sub_modules.add(_NO_MODULE)

    def _adamw_tensors(self) -> list[Tensor]:
        return [tensor for adam_group in self._adamw.param_groups for tensor in adam_group["params"]]

    def close(self) -> None:
        """Remove DeepSpeed's hooks, which would otherwise keep the optimizer's state in memory for ever."""
        self._engine.destroy()

    def forward(self, batch: Any) -> Any:
        return self._engine(batch)

    def set_loss_scale(self, scale: float) -> None:
        """Set the fp16 loss scale. Call it only between steps."""
        self._loss_scale = scale
        if self.stage:
            self._optimizer.loss_scaler.cur_scale = scale

    def learn(self, loss: Tensor) -> Tensor | None:
        """Back-propagate the loss. After a step's last batch, apply the workers' mean gradient and return its norm."""
        updates = self._engine.is_gradient_accumulation_boundary()
        self._engine.backward(loss if self.stage or self._loss_scale == 1 else loss * self._loss_scale)
        norm = self._clip() if updates and not self.stage else None
        self._engine.step()
        if updates and self.stage:
            self._gather_small_parameters()
            self.skipped = bool(self._optimizer.overflow)
            norm = torch.as_tensor(self._engine.get_global_grad_norm() or 0.0)
        return torch.tensor(math.inf) if updates and self.skipped else norm

    def _clip(self) -> Tensor:
        """Give AdamW the gradient in fp32, and return its norm. Fused AdamW divides it by `grad_scale`, which saves a pass."""
        # AdamW would skip a parameter that has no gradient, but the other stages treat its gradient as zero.
        gradients = [torch.zeros_like(p) if p.grad is None else p.grad for p in self._masters]
        if self._precision != "fp32":
            gradients = copy_all([torch.empty_like(master) for master in self._masters.values()], gradients)
        for (parameter, master), gradient in zip(self._masters.items(), gradients, strict=True):
            parameter.grad, master.grad = None, gradient
        norm = nn.utils.get_total_norm(gradients) / self._loss_scale
        self.skipped = self._precision == "fp16" and not norm.isfinite()  # Only here does the host wait for the GPU.
        if self._max_norm or self._precision == "fp16":
            excess = ((norm + 1e-6) / (self._max_norm or math.inf)).clamp(min=1)
            self._adamw.grad_scale = excess * self._loss_scale  # type: ignore[attr-defined]
        return norm

    @torch.no_grad()
    def _update_masters(self) -> None:
        """Take stage 0's step in 16 bits: update the fp32 copies of the parameters, and round them into the module."""
        if not self.skipped:
            self._adamw.step()
            copy_all(list(self._masters), list(self._masters.values()))
        self._adamw.zero_grad()

    def split_parameters_in(self, loss: Tensor) -> Iterator[Tensor]:
        """Yield the parameters that the loss reads outside any module's call, where stage 3 does not gather them."""
        pending: list[Any] = [loss.grad_fn] if self.stage == 3 else []
        seen = set()
        while pending:
            node = pending.pop()
            # A PreBackwardFunction marks the output of a module's call.
            if node is None or node in seen or node.name().startswith("PreBackwardFunction"):
                continue
            seen.add(node)
            pending += [earlier for earlier, _ in node.next_functions]
            if not getattr(getattr(node, "variable", None), "ds_persist", True):
                yield node.variable

    @property
    def updates(self) -> int:
        return int(self._adamw.state[self._updated[0]]["step"])

    def start_adamw(self, updates: int) -> None:
        """Create AdamW's state now, and not in its first step, with moments of zero that `write` can then fill."""
        for tensor in self._updated:
            step = torch.tensor(float(updates), device=tensor.device)
            self._adamw.state[tensor] = {"step": step, **{moment: torch.zeros_like(tensor) for moment in MOMENTS}}
        if link := getattr(self._optimizer, "_lazy_init_hp_params_optimizer_state", None):
            link()
        self._gather_small_parameters()

    def read(self, parameter: Any, moment: str | None = None) -> Tensor:
        """Return a parameter's value or one of its AdamW moments. At stage 3, it is this worker's flattened span of it.

        It is in fp32 unless the parameter is frozen. A frozen one is kept only in the precision that the module computes in.
        """
        fragments = self._deepspeed.utils
        if self.stage == 3:
            span = self._group.span(parameter.ds_numel)
            return self._padded_part(parameter, moment)[: span.stop - span.start]
        if not parameter.requires_grad:
            return parameter
        if not self.stage:
            master = self._masters[parameter]
            return master if moment is None else self._adamw.state[master][moment]
        if moment is None:
            return fragments.safe_get_full_fp32_param(parameter)
        return fragments.safe_get_full_optimizer_state(parameter, moment)

    def _padded_part(self, parameter: Any, moment: str | None) -> Tensor:
        if parameter.requires_grad:  # DeepSpeed's public getters would move an offloaded state to the GPU.
            return self._optimizer._get_fp32_opt_state_partition(parameter, False, moment)[0]
        if version_of(parameter) != self._versions[parameter]:
            raise InputError(
                "The method changes a frozen parameter, and ZeRO stage 3 drops such changes. "
                "Make it a buffer, or set scale.zero_stage=2."
            )
        return parameter.ds_tensor

    @torch.no_grad()
    def write(self, parameter: Any, moment: str | None, value: Tensor) -> None:
        """Set the tensor that `read` returns. Write values before `start_adamw`, and moments after it."""
        fragments = self._deepspeed.utils
        if self.stage == 3:
            self.read(parameter, moment).copy_(value)
            if moment is None:
                parameter.ds_tensor[: len(value)].copy_(value)
        elif not parameter.requires_grad:
            pass  # A frozen parameter has no fp32 copy to set.
        elif not self.stage:
            self.read(parameter, moment).copy_(value)
        elif moment is None:
            fragments.safe_set_full_fp32_param(parameter, value)
        else:
            fragments.safe_set_full_optimizer_state(parameter, value, moment)
