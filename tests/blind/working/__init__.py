"""The situations to study while mending the diagnosis."""

from . import ascend, sglang, vllm

SITUATIONS = [each for engine in (vllm, sglang, ascend) for each in engine.FAULTY + engine.HEALTHY]
