"""The device "npu" for a real PyTorch 2.14, which calls install() as it does the real torch_npu.

A tensor that is asked for on "npu" lies on the CPU, and each operator is computed at once. Those
in kernels.py and hccl.py also launch a task on the stand-in's device, which holds the time.
"""

import functools
import sys
from types import ModuleType, SimpleNamespace

import torch

import torch_npu

from .. import npu
from . import hccl, kernels, replay

HBM_BYTES = 64 << 30
NPU_DTYPES = "float4_e2m1fn_x2", "float8_e8m0fnu", "hifloat8"

_aten = torch.library.Library("aten", "IMPL")


def _nothing(*arguments, **options):
    pass


def _zero(*arguments, **options):
    return 0


def _add_module(name, **members):
    parent, _, child = name.rpartition(".")
    module = sys.modules[name] = ModuleType(name)
    vars(module).update(members, __path__=[])
    setattr(sys.modules[parent], child, module)


def _place_tensors_on_the_cpu():
    def on_the_cpu(create):
        return lambda *sizes, device=None, pin_memory=None, **options: create(*sizes, **options)

    def never_pinned(create):
        @functools.wraps(create)
        def unpinned(*arguments, pin_memory=False, **options):
            return create(*arguments, **options)

        return unpinned

    register = torch.library.Library.impl

    def register_for_the_cpu(library, name, function, dispatch_key="", **options):
        if library.ns == "vllm" and dispatch_key == "PrivateUse1":
            dispatch_key = "CPU"
        return register(library, name, function, dispatch_key, **options)

    aten = torch.ops.aten
    for name, create in (
        ("empty.memory_format", aten.empty.memory_format),
        ("empty_strided", aten.empty_strided.default),
    ):
        _aten.impl(name, on_the_cpu(functools.partial(create, device="cpu")), "PrivateUse1")
    torch.library.Library.impl = register_for_the_cpu

    torch.utils._device._device_constructors()  # `with torch.device(...)` needs the originals
    for name in "empty", "empty_like", "full", "ones", "zeros", "zeros_like", "tensor", "arange":
        setattr(torch, name, never_pinned(getattr(torch, name)))
    torch.Tensor.pin_memory = torch.Tensor.clone
    torch.Tensor.is_pinned = lambda tensor: True
    torch.Tensor.npu = lambda tensor, *arguments, **options: tensor.clone()
    torch.Tensor.record_stream = _nothing


def _complete_torch_npu():
    chip = SimpleNamespace(
        name=npu.get_device_name(), total_memory=HBM_BYTES, cube_core_num=20, vector_core_num=40
    )
    memory = {
        "empty_cache": _nothing,
        "reset_peak_memory_stats": _nothing,
        "memory_allocated": _zero,
        "memory_reserved": _zero,
        "max_memory_allocated": _zero,
        "memory_stats": lambda device=None: {"allocated_bytes.all.peak": 0},
    }
    vars(npu).update(
        memory,
        **{name: getattr(replay, name) for name in replay.__all__},
        mem_get_info=lambda device=None: (HBM_BYTES, HBM_BYTES),
        get_device_properties=lambda device=None: chip,
        get_soc_version=lambda: 223,
        memory=SimpleNamespace(NPUPluggableAllocator=object, MemPool=object),
        config=SimpleNamespace(),
        manual_seed_all=_nothing,
        _is_in_bad_fork=lambda: False,
    )
    vars(torch.accelerator).update(
        memory,
        get_memory_info=npu.mem_get_info,
        empty_host_cache=_nothing,
        synchronize=npu.synchronize,
        current_stream=npu.current_stream,
        set_stream=npu.set_stream,
        current_device_index=npu.current_device,
        set_device_index=npu.set_device,
        device_count=npu.device_count,
    )
    torch.Event, torch.Stream = npu.Event, npu.Stream
    vars(torch_npu).update({name: getattr(kernels, name) for name in kernels.__all__})
    vars(torch_npu).update({name: name for name in NPU_DTYPES})
    torch.nn.functional.linear = kernels.linear

    _add_module("torch_npu._C", _weak_ref_tensor=lambda tensor: tensor)
    _add_module("torch_npu._C._distributed_c10d", ProcessGroupHCCL=hccl.ProcessGroupHCCL)
    _add_module("torch_npu._inductor")
    _add_module("torch_npu.op_plugin")
    _add_module("torch_npu.op_plugin.atb")
    _add_module("torch_npu.op_plugin.atb._atb_ops", _register_atb_extensions=_nothing)
    _add_module("torch_npu.profiler.dynamic_profile")


def install():
    import torch.utils._device

    del torch.npu, sys.modules["torch.npu"]  # PyTorch sets them itself
    _complete_torch_npu()
    torch.utils.backend_registration._setup_privateuseone_for_python_backend("npu", npu)
    _place_tensors_on_the_cpu()
    torch.distributed.Backend.register_backend(
        "hccl", hccl.ProcessGroupHCCL.create, extended_api=True, devices=["npu"]
    )
