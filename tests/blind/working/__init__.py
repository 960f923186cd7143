"""The situations to study while mending the diagnosis."""

from . import ascend, mixed, sglang, vllm

SITUATIONS = [each for part in (vllm, sglang, ascend, mixed) for each in part.FAULTY + part.HEALTHY]
