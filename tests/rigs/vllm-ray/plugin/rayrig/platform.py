"""The CPU rig's platform, with the names by which vllm-ascend asks Ray for devices."""

from cpurig.platform import RigPlatform


class RayPlatform(RigPlatform):
    ray_device_key = "NPU"
    device_control_env_var = "ASCEND_RT_VISIBLE_DEVICES"
