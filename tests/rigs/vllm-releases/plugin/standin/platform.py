"""Chooses the worker: a real model under 0.7.3, and arithmetic under a V1 engine."""

import torch
from vllm.platforms.interface import Platform, PlatformEnum
from vllm.version import __version__

IS_V0 = __version__ == "0.7.3"


class StandInPlatform(Platform):
    _enum = PlatformEnum.OOT
    device_name = "cpu"
    device_type = "cpu"
    dist_backend = "gloo"
    simple_compile_backend = "eager"
    device_control_env_var = "STANDIN_VISIBLE_DEVICES"

    @property
    def supported_dtypes(self):
        return [torch.float32]

    @classmethod
    def check_and_update_config(cls, vllm_config):
        cache, parallel = vllm_config.cache_config, vllm_config.parallel_config
        cache.block_size = cache.block_size or 16
        parallel.disable_custom_all_reduce = True
        parallel.worker_cls = "standin.v0.Worker" if IS_V0 else "standin.v1.Worker"

    @classmethod
    def update_block_size_for_backend(cls, vllm_config):
        pass

    @classmethod
    def get_attn_backend_cls(cls, *args, **kwargs):
        return "standin.v0.Backend"

    @classmethod
    def get_device_communicator_cls(cls):
        package = "vllm.distributed.device_communicators"
        return f"{package}.base_device_communicator.DeviceCommunicatorBase"

    @classmethod
    def get_device_name(cls, device_id=0):
        return "standin"

    @classmethod
    def set_device(cls, device):
        pass

    @classmethod
    def device_count(cls):
        return 8

    @classmethod
    def get_current_memory_usage(cls, device=None):
        return 0.0

    @classmethod
    def is_pin_memory_available(cls):
        return False

    @classmethod
    def is_async_output_supported(cls, enforce_eager):
        return True

    @classmethod
    def supports_v1(cls, model_config):
        return not IS_V0
