"""A kernel window of 1,000 steps on the stand-in NPU, against its truth."""

import contextlib
import time
from pathlib import Path

from harness import assert_balanced
from kernel_ranks import KERNELS_IN_A_LAYER, Ranks
from rig import cpu_seconds, memory_mib
from table import Figure, Line, verdict

RATE = 200_000  # a second, for each rank
LAYERS = 100
KERNEL_NS = 4000  # with the collectives and the prefills, 4.5 µs each


def agent_seconds(ranks):
    """Of the threads that copy MSPTI's records."""
    threads = (it for rank in ranks.processes for it in Path(f"/proc/{rank.pid}/task").iterdir())
    ours = (it for it in threads if (it / "comm").read_text() == "npuprof-kernels\n")
    return sum(int((it / "schedstat").read_text().split()[0]) for it in ours) / 1e9


def window(rig, count, steps):
    """The rate, whether all is as it was, and what a kernel cost."""
    kernels = count * steps * LAYERS * KERNELS_IN_A_LAYER
    with (
        rig.daemon() as daemon,
        rig.new_folder() as folder,
        contextlib.closing(Ranks(daemon, Path(folder), count)) as ranks,
    ):
        daemon.wait_for_agents(count)
        daemon.start(level="kernel")
        start, used = time.monotonic(), cpu_seconds(daemon.process.pid)
        ranks.run(steps, LAYERS, KERNEL_NS)
        rate = kernels / count / (time.monotonic() - start)
        costs = {
            "agent": agent_seconds(ranks) / kernels * 1e9,
            "daemon": (cpu_seconds(daemon.process.pid) - used) / kernels * 1e9,
        }
        dropped = assert_balanced(daemon.stop())["dropped"]
        costs["memory"] = memory_mib(daemon.process.pid, "VmHWM")
        costs["disk"] = daemon.session_path().stat().st_size / kernels
        is_truth = not dropped and all(
            stored == truth
            for stored, truth in (ranks.beside_truth(daemon, n) for n in range(count))
        )
    return rate, is_truth, dropped, costs


def kernels(rig):
    steps = rig.pick(1000, 20)
    rate, is_truth, dropped, costs = window(rig, 2, steps)
    outcome = "equal to the truth" if is_truth else f"not the truth, {dropped:,} dropped"
    yield Line(
        f"A kernel window of {steps:,} steps on 2 ranks, for each rank",
        f"{RATE:,} /s, kernel for kernel",
        "",
        Figure([rate], "/s", outcome),
        "",
        verdict(is_truth and rate >= RATE),
    )
    for what, key, unit in (
        ("The agent's CPU time, a kernel", "agent", "ns"),
        ("The daemon's CPU time, a kernel", "daemon", "ns"),
        ("The daemon's peak memory meanwhile", "memory", "MiB"),
        ("Size on disk, a kernel", "disk", "B"),
    ):
        yield Line(what, "", "", Figure([costs[key]], unit), "", "")
