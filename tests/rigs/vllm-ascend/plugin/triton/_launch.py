"""Kernels that compute on every token are written out here: interpreted, they would be too slow.

The sampler's others do nothing, so it is greedy whatever a request asks for.
"""

import torch
from torch_npu.backend import kernels, replay


def _triton_rope(q_ptr, k_ptr, cos_sin_ptr, pos_ptr, IS_NEOX_STYLE, **others):
    assert IS_NEOX_STYLE
    cos, sin = cos_sin_ptr[pos_ptr, None].chunk(2, -1)
    for heads in q_ptr, k_ptr:
        first, second = heads.chunk(2, -1)
        heads.copy_(torch.cat([first * cos - second * sin, second * cos + first * sin], -1))


def _categorical_sample_kernel(sampled_ptr, logits_ptr, **others):
    sampled_ptr.copy_(logits_ptr.argmax(-1))


WRITTEN_OUT = {
    function.__name__: function for function in (_triton_rope, _categorical_sample_kernel)
}


@replay.captured_whole
def launch(kernel, grid, arguments):
    if not replay.capturing:
        kernels.launch(kernel.__name__, grid[0])
    if function := WRITTEN_OUT.get(kernel.__name__):
        function(**arguments)
    elif ".sample." not in kernel.__module__:
        kernel.interpret(grid, arguments)
