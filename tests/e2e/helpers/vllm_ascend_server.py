"""vllm-ascend on the stand-in NPU, from tests/rigs/vllm-ascend, and the truth about its steps."""

import json
import os
import subprocess
from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

import pytest

import vllm_server
from harness import free_port
from npu_standin import Machine

ASCEND_DIR = Path(os.environ.get("VLLM_ASCEND_DIR") or Path.home() / ".cache/vllm-ascend")


def require():
    if not (ASCEND_DIR / "model").exists():
        pytest.skip("vllm-ascend is not installed: run tests/rigs/vllm-ascend/setup.sh")


class Step(NamedTuple):
    """Of one rank, from the entry of execute_model to the return of sample_tokens.

    Times are those of time.monotonic_ns(), and None for what has not happened.
    """

    number: int
    device: int
    host_start_ns: int
    host_end_ns: int
    device_start_ns: int  # when the device had done all that was launched before host_start_ns
    device_end_ns: int
    kernels: list  # with the collectives

    @property
    def is_graph(self):
        return any(kernel.graph for kernel in self.kernels)


class AscendServer(vllm_server.Server):
    def __init__(self, prefix, env, folder, graphs="eager", is_async=True, ranks=1, options=()):
        """`graphs` is eager, full or piecewise."""
        require()
        self.port, self.name, self.log = free_port(), "tiny", folder / "vllm.log"
        self.machine, self.knobs, self.ranks = Machine(prefix, folder), folder / "knobs.json", ranks
        self.tune()
        command = [vllm_server.RIGS / "vllm-ascend/serve.sh", str(self.port), graphs, *options]
        command += ["-tp", str(ranks), f"--{'' if is_async else 'no-'}async-scheduling"]
        env = env | self.machine.env(env, real_torch=True) | {"ASCEND_RIG_KNOBS": str(self.knobs)}
        with self.log.open("w") as output:
            self.process = subprocess.Popen(
                command, env=env, cwd=folder, stdout=output, stderr=output, start_new_session=True
            )

    def tune(self, **knobs):
        """From the next step on. Knobs that are not named get their defaults: see the README."""
        draft = self.knobs.with_suffix(".new")
        draft.write_text(json.dumps(knobs))
        draft.rename(self.knobs)

    def steps(self, device=0, since_ns=0):
        by_number = defaultdict(list)
        for task in self.machine.tasks("record", "kernel", "collective", device=device):
            by_number[task.step].append(task)
        steps = [_step(tasks) for number, tasks in by_number.items() if number]
        return [step for step in steps if step.host_start_ns >= since_ns]


def _step(tasks):
    marks = {task.caller: task for task in tasks if task.kind == "record"}
    start, end = marks["ascendrig.steps:begin_step"], marks.get("ascendrig.steps:end_step")
    kernels = [task for task in tasks if task.kind != "record"]
    host = start.queued_ns, end and end.queued_ns
    return Step(start.step, start.device, *host, start.end_ns, end and end.end_ns, kernels)


def device_led_ns(ranks):
    """For how long before a step's end no host was waited for: `ranks` has each rank's Step.

    It follows the kernels back, at each collective to the rank that came last, until one began as
    soon as it was launched. A faster host could have shortened only what came before.
    """
    kernels = max((step.kernels for step in ranks), key=lambda kernels: kernels[-1].end_ns)
    end_ns = kernels[-1].end_ns
    for index in reversed(range(len(kernels))):
        if kernels[index].kind == "collective":
            kernels = max((step.kernels for step in ranks), key=lambda k: k[index].start_ns)
        if kernels[index].start_ns == kernels[index].launched_ns:
            break
    return end_ns - kernels[index].start_ns
