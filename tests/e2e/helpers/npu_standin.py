"""Runs programs on tests/rigs/torch-npu-standin, and reads what its devices really did."""

import os
import struct
from typing import NamedTuple

from harness import ROOT

RIG = "tests/rigs/torch-npu-standin"

# As in runtime/timeline.h and timeline.c.
KINDS = ["kernel", "collective", "record", "wait", "stall", "sync", "drain", "illegal", "captured"]
DISTURBANCES = KINDS[KINDS.index("sync") :]
TASK = struct.Struct("5qQ7IH2B")
NAME_SIZE = 256
NAMES_AT = 1 << 16
TASKS_AT = NAMES_AT + 16384 * NAME_SIZE


class Task(NamedTuple):
    """Times are those of time.monotonic_ns(). They may lie ahead, and are None while unknown."""

    kind: str
    name: str  # for a record or a host's call, "CALL MODULE:FUNCTION", or C's function alone
    device: int
    stream: int
    step: int
    graph: int
    queued_ns: int
    launched_ns: int
    start_ns: int
    end_ns: int

    @property
    def caller(self):
        return self.name.partition(" ")[2]


class Machine:
    """The processes that run with its env() share its devices."""

    def __init__(self, prefix, folder):
        self.libraries, self.timeline = prefix.parent / RIG, folder / "npu-timeline"
        self.timeline.touch()
        assert (self.libraries / "libacl_rt.so").exists(), "this needs a prefix from scripts/build"

    def env(self, base=os.environ, real_torch=False):
        """The variables to add to `base`."""

        def extended(name, *folders):
            return {name: os.pathsep.join(filter(None, [base.get(name), *map(str, folders)]))}

        return {
            **extended("PYTHONPATH", ROOT / RIG, *[] if real_torch else [ROOT / RIG / "no-torch"]),
            **extended("LD_LIBRARY_PATH", self.libraries),
            "STANDIN_NPU_TIMELINE": str(self.timeline),
        }

    def tasks(self, *kinds, device=None, since_ns=0):
        """In the order of the hosts' calls."""
        with self.timeline.open("rb") as file:
            task_count, name_count = struct.unpack("2I", file.read(8).ljust(8, b"\0"))
            file.seek(NAMES_AT)
            names = [file.read(NAME_SIZE).rstrip(b"\0").decode() for _ in range(name_count)]
            file.seek(TASKS_AT + TASK.size)
            rows = TASK.iter_unpack(file.read(max(task_count - 1, 0) * TASK.size))
        tasks = (
            Task(KINDS[kind], names[name], on, stream, step, graph, *(t or None for t in times))
            for *times, _, _, name, _, _, graph, step, _, _, stream, on, kind in rows
            if times[0] > since_ns  # one that is being written has no time yet
        )
        return [t for t in tasks if t.kind in (kinds or KINDS) and device in (None, t.device)]

    def disturbances(self, package="npuprof"):
        """What a package, or any C code, did to make the host wait or to spoil a capture."""
        tasks = self.tasks(*DISTURBANCES)
        return [task for task in tasks if task.caller.startswith(package) or not task.caller]
