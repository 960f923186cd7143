"""A vLLM platform that needs no device, for releases and modes that cpurig does not run."""


def register():
    return "standin.platform.StandInPlatform"
