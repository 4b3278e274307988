"""A second device for torch, which refuses what CUDA refuses and computes with the CPU's kernels.

torch cannot forget a backend, so `install` belongs in a process of its own.
"""

from contextlib import nullcontext

import torch
from torch.utils._pytree import tree_leaves, tree_map_only
from torch.utils.backend_registration import (
    _DummyBackendModule,
    _setup_privateuseone_for_python_backend,
)

NAME = "sim"
aten = torch.ops.aten
_CPU_KERNEL = torch._C.DispatchKeySet(torch._C.DispatchKey.CPU)
_CROSSING = {aten.copy_.default, aten._copy_from.default}
_INDEXING = {aten.index.Tensor, aten._index_put_impl_.default, aten.index_put_.default}
_libraries = []

refusals = []
"""The operators that were given tensors of both devices, whether or not the error was caught."""


def spy(operator):
    """Is called ahead of each kernel. Tests replace it."""


class _Backend(_DummyBackendModule):
    def device(self, device):
        return nullcontext()

    def get_amp_supported_dtype(self):
        return [torch.float16]

    def get_rng_state(self, device=None):
        return torch.get_rng_state()

    def set_rng_state(self, state, device=None):
        torch.set_rng_state(state)

    def manual_seed(self, seed):
        torch.default_generator.manual_seed(seed)


def install():
    _setup_privateuseone_for_python_backend(NAME, _Backend())
    everything, own = torch.library.Library("_", "IMPL"), torch.library.Library("aten", "IMPL")
    everything.fallback(_kernel, "PrivateUse1")
    # torch would compute these another way on a device that it does not know.
    for name in (
        "convolution",
        "convolution_backward",
        "native_layer_norm",
        "native_group_norm",
        "copy_",
    ):
        operator = getattr(aten, name).default
        own.impl(name, lambda *a, _op=operator, **k: _kernel(_op, *a, **k), "PrivateUse1")
    own.impl("_has_compatible_shallow_copy_type", lambda *pair: True, "PrivateUse1")  # as for CUDA
    _libraries.extend([everything, own])


def _point(tensor, like, device):
    """Make `tensor` another view of the memory of `like`, which it keeps alive."""
    memory = like.untyped_storage()
    storage = getattr(memory, "host", None) if device == "cpu" else None
    if storage is None:
        make = torch._C._construct_storage_from_data_pointer
        storage = make(
            memory.data_ptr(), torch.device(device, None if device == "cpu" else 0), memory.nbytes()
        )
        storage.host = memory
    aten.set_.source_Storage_storage_offset.redispatch(
        _CPU_KERNEL, tensor, storage, like.storage_offset(), like.shape, like.stride()
    )
    return tensor


def _on_host(tensor):
    return tensor if tensor.is_cpu else _point(torch.empty(0, dtype=tensor.dtype), tensor, "cpu")


def _on_device(tensor):
    return _point(torch._C._acc.create_empty_tensor((0,), tensor.dtype), tensor, NAME)


def _rewrapped(value, parameter, first):
    """The dispatcher hands a number back as Python's own, where the kernel takes a tensor."""
    if isinstance(value, int | float) and str(parameter.type) == "Tensor":
        dtype = torch.result_type(first, value) if isinstance(first, torch.Tensor) else None
        return torch.tensor(value, dtype=dtype)
    return value


def _kernel(operator, *args, **kwargs):
    spy(operator)
    tensors = [x for x in tree_leaves((args, kwargs)) if isinstance(x, torch.Tensor)]
    free = args[1] if operator in _INDEXING else tensors if operator in _CROSSING else ()
    if any(x.is_cpu and x.ndim and not any(x is y for y in free) for x in tensors) or (
        operator is aten.cat.out and any(x.is_cpu for x in tensors)
    ):
        refusals.append(str(operator))
        raise RuntimeError(f"Expected all tensors to be on the same device, in {operator}")
    hosts = {id(x): _on_host(x) for x in tensors}
    args, kwargs = tree_map_only(torch.Tensor, lambda x: hosts[id(x)], (args, kwargs))
    if not torch._C._should_allow_numbers_as_tensors(operator.overloadpacket.__name__):
        args = [
            _rewrapped(*pair, args[0])
            for pair in zip(args, operator._schema.arguments, strict=False)
        ]
    kwargs |= {"device": "cpu"} if "device" in kwargs else {}
    given = {id(hosts[id(x)]): x for x in tensors}

    def returned(host):
        own = given.get(id(host))
        if own is None:
            return _on_device(host)
        moved = (own.data_ptr(), own.shape, own.stride()) != (
            host.data_ptr(),
            host.shape,
            host.stride(),
        )
        return _point(own, host, NAME) if moved else own

    return tree_map_only(torch.Tensor, returned, operator(*args, **kwargs))
