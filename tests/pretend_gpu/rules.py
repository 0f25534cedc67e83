"""CUDA's and NCCL's rules, which are checked for every operator that torch runs, in the backward pass too."""

import threading

import torch
import torch.distributed as dist
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode

from tests.pretend_gpu import findings
from tests.pretend_gpu.marks import Place, place_named, place_of, put
from tests.pretend_gpu.tensors import around

_NEED_VALUES = {"_local_scalar_dense", "item", "is_nonzero", "equal", "allclose", "nonzero", "masked_select"}
_NEED_VALUES |= {"_unique2", "unique_dim", "unique_consecutive", "bincount"}
"""The host must read these operators' results, or needs the values to know the size of the result."""
_COPIES = {"copy_", "_foreach_copy_", "set_"}
_INDEXING = {"index", "index_put", "index_put_", "_index_put_impl_"}
_READ_NO_VALUES = {"_has_compatible_shallow_copy_type", "is_same_size"}
_sending = threading.local()


def install():
    @around(threading.Thread, "run")
    def _(real, thread):  # A dispatch mode applies only to the thread that enters it.
        with _Rules():
            real(thread)

    @around(dist, "init_process_group")
    def _(real, backend, **options):  # gloo does the real work. If DeepSpeed knew, it would copy tensors to the CPU.
        dist.get_backend = lambda group=None: backend
        return real("gloo", **options)

    @around(dist, "all_gather_object")
    def _(real, *args, **kwargs):  # With NCCL, torch itself copies the pickles to the selected GPU and back.
        place_named("cuda")
        findings.add(findings.waits, "all_gather_object")
        _sending.objects = True
        try:
            return real(*args, **kwargs)
        finally:
            _sending.objects = False

    _Rules().__enter__()


class _Rules(TorchDispatchMode):
    @classmethod
    def _should_skip_dynamo(cls):
        return False  # Otherwise every operator goes through Dynamo's wrapper, which is slow.

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        name, kwargs = operator.overloadpacket.__name__, kwargs or {}
        inputs = _tensors_in([*args, *kwargs.values()])
        places = [place_of(tensor) for tensor in inputs]
        result = operator(*args, **kwargs)
        if operator.namespace == "c10d":
            is_data = name != "barrier" and not getattr(_sending, "objects", False)
            if is_data and Place.HOST in places and dist.get_backend() == "nccl":
                findings.add(findings.faults, f"NCCL's {name} is given a CPU tensor")
        elif name in _COPIES:
            if name == "copy_" and {Place.HOST, Place.GPU} <= set(places) and not any(args[2:]):
                findings.add(findings.waits, "a blocking copy_")
        else:
            on_host = [tensor for tensor, place in zip(inputs, places, strict=True) if place is Place.HOST]
            if Place.GPU in places:
                _check(name, args, on_host, starts_on_host=places[0] is Place.HOST)
                _mark(result, Place.GPU, on_host)
            elif not on_host or (Place.UNKNOWN in places and not any(tensor.dim() for tensor in on_host)):
                _mark(result, Place.UNKNOWN, on_host)
        return result


def _check(name, args, on_host, *, starts_on_host):
    """Check an operator that has an input on the GPU. CUDA accepts a CPU tensor there only as a scalar or an index."""
    if name in _NEED_VALUES:
        findings.add(findings.waits, name)
    if name in _INDEXING and not starts_on_host:
        indices = _tensors_in(args[1])
        on_host = [tensor for tensor in on_host if not any(tensor is index for index in indices)]
        if any(index.dtype == torch.bool or place_of(index) is Place.HOST for index in indices):
            findings.add(findings.waits, "indexing by a mask or by a CPU tensor")
    changes_host = starts_on_host and name.endswith("_")
    is_mixed = any(tensor.dim() or name in ("cat", "stack") for tensor in on_host)
    if (changes_host or is_mixed) and name not in _READ_NO_VALUES:
        findings.add(findings.faults, f"{name} is given both CPU and GPU tensors")


def _mark(result, place, on_host):
    """Mark an operator's results, except for those that share their memory with an input on the host."""
    host_memory = [tensor.untyped_storage() for tensor in on_host if tensor.layout == torch.strided]
    for tensor in _tensors_in([result]):
        if tensor.layout == torch.strided and not any(tensor.untyped_storage() is each for each in host_memory):
            put(tensor, place)


def _tensors_in(values):
    found = []
    for value in values:
        if isinstance(value, list | tuple):
            found += _tensors_in(value)
        elif isinstance(value, Tensor):
            found.append(value)
    return found
