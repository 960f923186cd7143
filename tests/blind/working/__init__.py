"""The situations to study while mending the diagnosis."""

from . import ascend, assorted, mixed, sglang, varied, vllm

PARTS = (vllm, sglang, ascend, mixed, assorted, varied)
SITUATIONS = [each for part in PARTS for each in part.FAULTY + part.HEALTHY]
