"""Detect whether a device multiplies bf16 matrices in hardware. Emulated bf16 is several times slower than fp32."""

import os

import torch

from nli_dist.models.torch_private import onednn_takes_bf16

_INSTRUCTIONS = ("avx512_bf16", "amx_bf16", "bf16", "sve_bf16")  # the last two are Arm's
_LIMITS_WITHOUT_BF16 = ("SSE41", "AVX", "AVX2", "AVX2_VNNI", "AVX2_VNNI_2", "AVX512_CORE", "AVX512_CORE_VNNI")


def has_native_bf16(device: torch.device) -> bool:
    """Return whether the device has bf16 instructions and, on a CPU, whether oneDNN is allowed to use them.

    Asking oneDNN is not enough, because it reports bf16 support on any CPU with AVX-512, even where it emulates it.
    """
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    cpu = torch.cpu.get_capabilities()
    limit = os.environ.get("ONEDNN_MAX_CPU_ISA") or os.environ.get("DNNL_MAX_CPU_ISA", "")
    has_instructions = any(cpu.get(name) for name in _INSTRUCTIONS)
    return has_instructions and limit.upper() not in _LIMITS_WITHOUT_BF16 and onednn_takes_bf16()
