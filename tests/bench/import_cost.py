#!/usr/bin/env python3
"""Prints as JSON how fast `npuprof import` reads a large trace, and in how much memory.

The trace is a sample repeated at later times: a real trace_view.json if one is given, or else one
that is made up of kernels, their launches and the arrows between them.
"""

import argparse
import json
import os
import re
import subprocess
import tempfile
import time
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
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


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--prefix", type=Path, default=ROOT / "build/prefix")
    parser.add_argument("--sample", type=Path, help="a trace_view.json of torch_npu")
    parser.add_argument("--megabytes", type=int, default=1000)
    options = parser.parse_args()

    with tempfile.TemporaryDirectory() as folder:
        trace, session = Path(folder, "trace_view.json"), Path(folder, "session.db")
        events = json.loads(options.sample.read_text()) if options.sample else made_up_events()
        write_trace(trace, events, options.megabytes * 10**6)

        command = [options.prefix / "bin/npuprof", "import", trace, "-o", session, "--json"]
        start = time.monotonic()
        with subprocess.Popen(command, stdout=subprocess.PIPE) as importer:
            assert importer.stdout
            summary = json.load(importer.stdout)
            usage = os.wait4(importer.pid, 0)[2]
        wall_s, megabytes = time.monotonic() - start, trace.stat().st_size / 1e6
        result = {
            "trace_mb": round(megabytes),
            "operators": sum(unit["count"] for unit in summary["operators"]["units"]),
            "session_mb": round(session.stat().st_size / 1e6),
            "mb_per_s": round(megabytes / wall_s),
            "mb_per_cpu_s": round(megabytes / (usage.ru_utime + usage.ru_stime)),
            "peak_mib": round(usage.ru_maxrss / 1024),
        }
    print(json.dumps(result))


if __name__ == "__main__":
    main()
