"""Replace the functions with which Python code creates a tensor on a device, moves it, or asks where it is."""

import functools

import torch
from torch import Tensor
from torch.utils._pytree import tree_map_only

from tests.pretend_gpu import findings, marks
from tests.pretend_gpu.marks import Place, place_named, place_of, put

_REAL = torch._C.TensorBase
_FILLED = ("empty", "zeros", "ones", "full")
_RANDOM = ("rand", "randn")
_OTHERS = ("arange", "empty_strided", "eye", "linspace", "randint", "randperm")


def around(owner, name):
    """Return a decorator that replaces a function. The replacement is passed the real one as its first argument."""
    real = getattr(owner, name)

    def replace(replacement):
        setattr(owner, name, functools.wraps(real)(lambda *args, **kwargs: replacement(real, *args, **kwargs)))

    return replace


def install(index):
    from torch._dynamo.trace_rules import get_torch_obj_rule_map
    from torch.utils._device import _device_constructors

    get_torch_obj_rule_map(), _device_constructors()  # torch makes these lists once, and they need its real functions.
    marks.own.device = torch.device("cuda", index)
    _replace_attributes()
    _replace_conversions()
    for name in (*_FILLED, *_RANDOM, *_OTHERS):
        around(torch, name)(_create)
    for name in (*_FILLED, *_RANDOM):
        around(torch, f"{name}_like")(_create_like)
    for name in _FILLED:
        around(Tensor, f"new_{name}")(_create_like)
    for name in ("tensor", "as_tensor"):
        around(torch, name)(_create_from_data)
    Tensor.new_tensor = lambda self, data, **options: torch.tensor(
        data, **{"dtype": self.dtype, "device": self.device} | options
    )
    around(torch, "save")(lambda real, value, *a, **k: real(tree_map_only(Tensor, Tensor.cpu, value), *a, **k))
    around(torch, "load")(_load)
    around(torch._C, "_group_tensors_by_device_and_dtype")(_group_by_marked_device)
    return marks.own.device


def _replace_attributes():
    def set_gradient(tensor, gradient):
        if gradient is not None and {place_of(tensor), place_of(gradient)} == {Place.HOST, Place.GPU}:
            findings.add(findings.faults, "a gradient is on another device than its tensor")
        _REAL.grad.__set__(tensor, gradient)

    Tensor.is_cuda = property(lambda self: place_of(self) is not Place.HOST)
    Tensor.device = property(lambda self: marks.own.device if self.is_cuda else _REAL.device.__get__(self))
    Tensor.is_cpu = property(lambda self: self.device.type == "cpu")
    Tensor.grad = property(_REAL.grad.__get__, set_gradient, _REAL.grad.__delete__)
    Tensor.is_pinned = lambda self, *device: False


def _replace_conversions():
    def noting(name, kind, what, action=None, *, when_on_gpu=True):
        @around(Tensor, name)
        def _(real, tensor, *args, **kwargs):
            if tensor.is_cuda == when_on_gpu and not kwargs.get("force"):
                findings.add(kind, what)
            return action(tensor) if action else real(tensor, *args, **kwargs)

    Tensor.to = Tensor.type_as = _to
    Tensor.cpu = lambda self: _to(self, "cpu")
    Tensor.cuda = lambda self, device=None, **options: _to(self, "cuda" if device is None else device, **options)
    noting("numpy", findings.faults, "numpy() is called on a GPU tensor")
    noting("__reduce_ex__", findings.faults, "a GPU tensor is pickled")
    noting("pin_memory", findings.faults, "a GPU tensor is pinned", Tensor.clone)
    noting("record_stream", findings.faults, "a CPU tensor is given a stream", lambda _: None, when_on_gpu=False)
    noting("tolist", findings.waits, "tolist()")
    around(Tensor, "__deepcopy__")(lambda real, tensor, memo: put(real(tensor, memo), place_of(tensor)))


class _Copy(torch.autograd.Function):
    """A copy to another place. Its gradient is copied back."""

    @staticmethod
    def forward(context, tensor, target):
        context.source = place_of(tensor)
        return put(tensor.clone(), target)

    @staticmethod
    def backward(context, gradient):
        return put(gradient.clone(), context.source), None


def _to(tensor, *args, **options):
    for argument in args:
        if isinstance(argument, Tensor):
            options |= {"device": argument.device, "dtype": argument.dtype}
        elif argument is not None:
            options[{torch.dtype: "dtype", bool: "non_blocking"}.get(type(argument), "device")] = argument
    device, non_blocking = options.pop("device", None), options.pop("non_blocking", False)
    options["dtype"] = options.get("dtype") or tensor.dtype
    if device is None or str(device) == "meta" or tensor.is_meta:
        return _REAL.to(tensor, device=device, **options)
    target = place_named(device)
    if place_of(tensor) is Place.UNKNOWN:
        put(tensor, target)
    converted = _REAL.to(tensor, **options)
    if place_of(tensor) is target:
        return put(converted, target)
    if target is Place.GPU:
        findings.add(findings.uploads, "a copy to the GPU")
    if not non_blocking:
        findings.add(findings.waits, f"a blocking copy to the {target.name}")
    return _Copy.apply(converted, target)


def _create(real, *args, device=None, pin_memory=False, **options):
    place = Place.HOST if device is None else place_named(device)
    on_device = {} if device is None else {"device": "cpu" if place is Place.GPU else device}
    created = real(*args, **on_device, **options)
    return created if "out" in options else put(created, place)


def _create_like(real, model, *args, device=None, **options):
    return _create(real, model, *args, device=model.device if device is None else device, **options)


def _create_from_data(real, data, *args, device=None, **options):
    if isinstance(data, Tensor):
        return _to(real(data, *args, **options), device)
    if device is not None and place_named(device) is Place.GPU:
        return _to(_create(real, data, *args, **options), device)
    return _create(real, data, *args, device=device, **options)


def _load(real, file, map_location=None, **options):
    place = Place.HOST if map_location is None else place_named(map_location)
    loaded = real(file, map_location="cpu", **options)
    tree_map_only(Tensor, lambda tensor: put(tensor, place), loaded)
    return loaded


def _group_by_marked_device(real, *args):
    """Optimizers group their tensors in C++, which sees only the CPU, and then move tensors to each group's device."""
    return {(group[0][0][0].device, dtype): group for (_, dtype), group in real(*args).items()}
