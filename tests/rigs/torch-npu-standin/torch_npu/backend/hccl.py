"""The backend "hccl" of torch.distributed: collectives that take time on the devices.

No data passes between ranks, since that would make one host wait for another, which HCCL does not.
Each rank computes as if its peers had given zeros.
"""

import torch
from torch._C._distributed_c10d import _create_work_from_future

from .. import standin
from . import replay


def _done():
    future = torch.futures.Future()
    future.set_result(None)
    return _create_work_from_future(future)


class ProcessGroupHCCL(torch.distributed.ProcessGroup):
    class Options:
        def __init__(self):
            self.hccl_config = {}

    @classmethod
    def create(cls, group, options):
        self = cls(group.group_rank, group.group_size)
        self._name = group.group_id
        return self

    @property
    def group_name(self):
        return self._name

    def getBackendName(self):
        return "hccl"

    @replay.captured_whole
    def _launch(self, name, tensor):
        if not replay.capturing:
            group = f"group_name_{self._name}"
            standin.collective(self.size(), name=name, group=group, elements=tensor.numel())

    def allreduce(self, tensors, options=None):
        self._launch("hcom_allReduce_", tensors[0])
        return _done()

    def all_gather_single(self, output, own, options=None):
        self._launch("hcom_allGather_", own)
        output.zero_().view(self.size(), -1)[self.rank()] = own.flatten()
        return _done()

    _allgather_base = all_gather_single
