"""How fast `npuprof import` reads a large trace: a sample, repeated at later times."""

import json
import os
import re
import time
from pathlib import Path

from harness import query
from harness.support import SHARED
from long_session import peak_mib
from rig import UnavailableError
from table import Figure, judged

REAL = SHARED / "data/ascend/text-level1/rank0_ascend_pt/ASCEND_PROFILER_OUTPUT/trace_view.json"
# The seconds of a time, and the id of an arrow, which each copy needs its own of.
CHANGING = re.compile(r'(?<="ts": ")\d{10}|(?<="id": )"?(?=\d)')


def made_up_events() -> list[dict[str, object]]:
    events: list[dict[str, object]] = []
    for i in range(2000):
        host = {"pid": 1, "tid": 1, "ts": f"{1736408883000000 + 100 * i}.123"}
        device = {"pid": 2, "tid": 2, "ts": f"{1736408883000050 + 100 * i}.456"}
        arrow = {"name": "torch_to_npu", "cat": "async_npu", "bp": "e", "id": i + 1}
        call = {"Sequence number": -1, "Input Dims": f"{i % 64},4096;\r\n4096,4096"}
        task = {"Model Id": 4294967295, "Task Type": "AI_CORE", "Task Id": i, "connection_id": i}
        events += [
            {"ph": "X", "name": f"aten::op{i % 50}", "cat": "cpu_op", "dur": 20.5, "args": call}
            | host,
            {"ph": "X", "name": f"aclnnKernel{i % 50}", "dur": 41.25, "args": task} | device,
            {"ph": "s"} | arrow | host,
            {"ph": "f"} | arrow | device,
        ]
    return events


def write_trace(path: Path, events: list[dict[str, object]], size: int) -> None:
    sample = json.dumps([event for event in events if event["ph"] != "M"])[1:-1]
    template = CHANGING.sub(
        lambda found: "\0" + found[0][-1] if len(found[0]) > 1 else found[0] + "\1", sample
    )
    with path.open("w") as out:
        out.write(json.dumps([event for event in events if event["ph"] == "M"] + [{}])[:-1])
        for copy in range(size // len(sample) + 1):
            seconds = str(173640888 + copy)
            out.write("," + template.replace("\0", seconds).replace("\1", str(1000 + copy)))
        out.write("]")


def import_once(rig, trace):
    """MB a second, and the peak in MiB."""
    session = trace.with_name("session.db")
    start = time.perf_counter()
    peak = peak_mib(rig.build / "prefix/bin/npuprof", "import", trace, "-o", session)
    seconds = time.perf_counter() - start
    assert query(session, "SELECT 1 FROM operators LIMIT 1")
    session.unlink()
    return trace.stat().st_size / 1e6 / seconds, peak


def measure(rig, events, megabytes):
    with rig.new_folder() as folder:
        trace = Path(folder, "trace_view.json")
        write_trace(trace, events, megabytes * 10**6)
        os.sync()  # or the import's own sync waits for the trace's
        rates, peaks = zip(*(import_once(rig, trace) for _ in range(rig.pick(3, 1))))
    return Figure(rates, "MB/s"), Figure(peaks, "MiB")


def imports(rig):
    if not REAL.exists():
        raise UnavailableError("the real trace is in ../shared/data/ascend")
    size, events = rig.pick(1000, 10), json.loads(REAL.read_text())
    rate, peak = measure(rig, events, size)
    double_rate, double_peak = measure(rig, events, 2 * size)
    double_rate.note = double_peak.note = "at twice the size"
    yield judged(f"Import of a real trace, {size:,} MB", rate, double_rate, 150, is_rate=True)
    yield judged("Its peak memory", peak, double_peak, 200)
    rate, peak = measure(rig, made_up_events(), size // 3)
    rate.note = f"in {peak.median:.0f} MiB"
    yield judged("The same, of nothing but kernels and launches", rate, "", 150, is_rate=True)
