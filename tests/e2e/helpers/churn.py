"""Samples churner.py, and judges the stacks by what that program can do."""

import ast
import os
import re
import signal
import subprocess
import time
from collections import Counter
from pathlib import Path
from typing import NamedTuple

from harness import query, wait_until

CHURNER = Path(__file__).with_name("churner.py")
RELEASES = ("3.9", "3.10", "3.11", "3.12", "3.13", "3.14", "3.15")
CPYTHONS = Path(os.environ.get("CPYTHONS_DIR", Path.home() / ".cache/cpythons"))
CALLERS = {
    "left_leaf": {"left_middle"},
    "left_middle": {"left"},
    "left": {"call", "inner_generator"},
    "right_leaf": {"right_middle"},
    "right_middle": {"right"},
    "right": {"call", "recurse", "tick"},
    "inner_generator": {"outer_generator"},
    "outer_generator": {"call"},
    "recurse": {"call", "recurse"},
    "call": {"repeat", "live_briefly", "fork"},
    "tick": {"task", "Handle._run", "_run"},  # asyncio closes one that was left
}
WORKS = {("call",), ("generate",), ("schedule",), ("fork",)}
CUT = "(outer frames)"
ROOTS = {"<module>", "Thread._bootstrap", "_bootstrap", CUT}


class Outcome(NamedTuple):
    receipt: dict
    wrong: list  # (what, samples) of stacks that the program never has
    growth_kib: int  # of the process's memory, over the last two thirds of the samples


def python_of(release):
    """None if tests/rigs/cpython/setup.sh has not installed it."""
    return CPYTHONS / release / "bin/python" if (CPYTHONS / release / "ready").exists() else None


def samples_by_stack(path):
    """How often each was seen: a tuple of (function, file, line), outermost first."""
    nodes = (
        "SELECT n.id, parent, function, file, line FROM stack_nodes n JOIN frames f ON f.id = frame"
    )
    stacks, counts = {None: ()}, Counter()
    for node, parent, *frame in query(path, f"{nodes} ORDER BY n.id"):
        stacks[node] = (*stacks[parent], tuple(frame))
    for node, count in query(path, "SELECT stack, count(*) FROM stack_rows GROUP BY 1"):
        counts[stacks[node]] += count
    return counts


def fault_of(stack, lines):
    names = [function for function, _, _ in stack]
    for caller, (function, file, line) in zip([None, *names], stack):
        made = re.fullmatch(r"made_(\d+)", function)
        if "prompt" in function + file or function in ("?", "(unnamed)"):
            return f"the name {function!r} in {file!r}"
        if made and (file != f"<made {made[1]}>" or line not in (None, int(made[1]) + 1)):
            return f"{function} at {file}:{line}"
        if file == str(CHURNER) and line and line not in lines.get(function, [line]):
            return f"{function} at line {line}"
        if file == str(CHURNER) and caller not in (CUT, *CALLERS.get(function, [caller])):
            return f"{caller} calls {function}"
    is_ending = len(stack) < 4 and stack[0][1] != str(CHURNER)  # a thread's last clean-up
    return None if names[0] in ROOTS or is_ending else f"it begins in {names[0]}"


def resident_kib(pid):
    return int(re.search(r"RssAnon:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())[1])


def cpu_seconds(pid):
    """Of all its threads and of the children that it has waited for."""
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2].split()
    return sum(map(int, fields[11:15])) / os.sysconf("SC_CLK_TCK")


def churn(daemon, python, samples, seed=1, env=None, wrapper=(), copies=1, cores=None):
    """Until so many samples are stored at the highest rate, and each kind of work was seen.

    With `cores`, the churner is stopped so often that it and the daemon take no more on average.
    """

    def keep_to_cores():
        used = cpu_seconds(process.pid) + cpu_seconds(daemon.process.pid)
        used += time.process_time() - own_seconds
        process.send_signal(signal.SIGSTOP)
        time.sleep(max(start + used / cores - time.monotonic(), 0))
        process.send_signal(signal.SIGCONT)

    def wait_for(count):
        while daemon.sql("SELECT total(stored) FROM stack_receipts")[0][0] < count:
            assert process.poll() is None, f"the churner ended with {process.returncode}"
            assert time.monotonic() < deadline, "too few samples came"
            time.sleep(0.1)
            if cores:
                keep_to_cores()
        return resident_kib(process.pid)

    start, own_seconds = time.monotonic(), time.process_time()
    deadline = start + 60 + samples / 100
    daemon.start(stack_hz=1000)
    command = [*wrapper, python, "-B", CHURNER, str(seed), str(copies)]
    process = subprocess.Popen(command, env={**daemon.env, **(env or {})}, stdin=subprocess.PIPE)
    try:
        growth_kib = -wait_for(samples / 3) + wait_for(samples)
        wait_until(lambda: set(daemon.sql("SELECT function FROM frames")) >= WORKS, "every work")
        process.stdin.close()
        wait_until(lambda: process.poll() is not None, "the churner to end")
        assert process.returncode == 0
    finally:
        process.kill()
    receipt = daemon.stop()["receipt"]["stacks"]

    functions = [node for node in ast.parse(CHURNER.read_text()).body if hasattr(node, "name")]
    lines = {node.name: range(node.lineno, node.end_lineno + 1) for node in functions}
    stacks = samples_by_stack(daemon.session_path())
    assert sum(stacks.values()) == receipt["stored"]
    wrong = [(fault, n) for stack, n in stacks.items() if (fault := fault_of(stack, lines))]
    return Outcome(receipt, wrong, growth_kib)
