"""Fits cpurig's V0 worker and attention to vLLM 0.7.3, which then runs the rig's real model."""

from functools import partial

from cpurig.attention import PagedAttention
from cpurig.v0 import RigBackend, RigWorker
from vllm.distributed import init_distributed_environment
from vllm.worker import worker

BLOCKS = 1024


class Attention(PagedAttention):
    def __init__(self, num_heads, head_size, scale, num_kv_heads, *unused):
        super().__init__(num_heads, head_size, scale, num_kv_heads)


class Backend(RigBackend):
    @staticmethod
    def get_impl_cls():
        return Attention


class Worker(RigWorker):
    def init_device(self):
        worker.init_distributed_environment = partial(init_distributed_environment, backend="gloo")
        super().init_device()

    def determine_num_available_blocks(self):
        return BLOCKS, BLOCKS
