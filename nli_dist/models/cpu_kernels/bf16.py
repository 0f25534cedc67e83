"""Whether a device multiplies bf16 matrices in hardware. Where bf16 is emulated, it is several times slower than fp32."""

import os

import torch

_INSTRUCTIONS = ("avx512_bf16", "amx_bf16", "bf16", "sve_bf16")  # the last two are Arm's
_LIMITS_WITHOUT_BF16 = ("SSE41", "AVX", "AVX2", "AVX2_VNNI", "AVX2_VNNI_2", "AVX512_CORE", "AVX512_CORE_VNNI")


def has_native_bf16(device: torch.device) -> bool:
    """On a CPU, the instructions must be there and oneDNN must be free to use them.

    oneDNN's own answer is not enough: it says yes for any AVX-512, on which it emulates them.
    """
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    cpu = torch.cpu.get_capabilities()
    limit = os.environ.get("ONEDNN_MAX_CPU_ISA") or os.environ.get("DNNL_MAX_CPU_ISA", "")
    has_instructions = any(cpu.get(name) for name in _INSTRUCTIONS)
    return has_instructions and limit.upper() not in _LIMITS_WITHOUT_BF16 and _onednn_takes_bf16()


def _onednn_takes_bf16() -> bool:
    return torch.backends.mkldnn.is_available() and torch.ops.mkldnn._is_mkldnn_bf16_supported()
