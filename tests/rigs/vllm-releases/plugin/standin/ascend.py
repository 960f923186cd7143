"""vllm-ascend's own schedulers, for --scheduler-cls. They import torch_npu, but never call it."""

import sys
from unittest.mock import MagicMock

from vllm.version import __version__

if __version__ == "0.10.2":
    from vllm_ascend.core.scheduler import AscendScheduler

    class Scheduler(AscendScheduler):
        def __init__(self, vllm_config, *args, **kwargs):
            # vllm-ascend's platform does this. With chunked prefill it defers to vLLM's scheduler.
            vllm_config.scheduler_config.chunked_prefill_enabled = False
            super().__init__(vllm_config, *args, **kwargs)
elif __version__ == "0.11.0":
    from vllm_ascend.core.recompute_scheduler import RecomputeScheduler as Scheduler
else:
    sys.modules["torch_npu"] = MagicMock()
    from vllm_ascend.core.recompute_scheduler import AsyncRecomputeScheduler as Scheduler

__all__ = ["Scheduler"]
