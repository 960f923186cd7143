"""The rig's plug-in of vLLM."""

import os
import time

import absent


def register():
    from torch_npu.backend import kernels

    from . import steps

    # vllm-ascend imports these for its sleep mode and for other models than ours. Transformers
    # has seen by now that they are missing, and so leaves them alone.
    for package in "acl", "fla_npu", "torchvision":
        absent.install(package)
    absent.install("scipy", {"scipy": {"__version__": "1.16"}})  # which Numba checks
    kernels.launch = steps.launch
    os.sched_yield = lambda: time.sleep(1e-3)  # ranks that poll for work would take every core
