"""A pretend GPU, for testing the GPU path on a machine that has none.

All tensors really are on the CPU, so results are real. A tensor that is moved to "cuda" gets a mark, and the rules of
CUDA and NCCL are then checked against the marks. `findings.faults` lists what would fail on a real GPU, and
`findings.waits` lists where the host would wait for it. Kernels, streams, races and memory are not simulated.

`install` changes torch for good, so call it in a process of its own, before DeepSpeed is imported. That process needs
`ENVIRONMENT`. To run a program on the pretend GPU, use `python -m tests.pretend_gpu MODULE [ARGUMENT ...]`.
"""

ENVIRONMENT = {
    "PYTORCH_JIT": "0",  # TorchScript cannot compile the functions that `install` replaces.
    "HF_HUB_OFFLINE": "1",  # An attempt to download a kernel must fail.
    "ACCELERATE_TORCH_DEVICE": "cuda",  # Transformers' Trainer would otherwise ask torch's C++ code for the device.
}


def install(index=0):
    """Give this process the GPU with this index, and return it as a `torch.device`. Any other GPU is a fault."""
    from tests.pretend_gpu import cuda_api, rules, tensors

    device = tensors.install(index)
    cuda_api.install()
    rules.install()
    return device
