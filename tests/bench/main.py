"""Measures npuprof beside its peers, and prints a table in Markdown. See docs/performance.md.

Exits with 1 if a "must reach" was missed or a row could not be measured.
"""

import argparse
import os
import platform
import re
import signal
import sys
import tempfile
import time
import traceback
from pathlib import Path

from harness import ROOT
from rig import Rig, UnavailableError, output
from rows import DEFAULT_ROWS, ROWS
from table import MISS, Line, render

DOCUMENT = ROOT / "docs/performance.md"


def parse_arguments():
    parser = argparse.ArgumentParser(prog="scripts/bench", description=__doc__)
    parser.add_argument(
        "rows", nargs="*", metavar="ROW", help=f"{', '.join(ROWS)}; default: all but clock"
    )
    mode = parser.add_mutually_exclusive_group()
    mode.add_argument("--quick", action="store_true", help="smaller jobs and fewer rounds")
    mode.add_argument("--write", action="store_true", help="rewrite the document's table")
    parser.add_argument("--build", type=Path, default=ROOT / "build", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if unknown := set(arguments.rows) - set(ROWS):
        parser.error(f"no row is called {min(unknown)}; there are: {', '.join(ROWS)}")
    if arguments.write and arguments.rows not in ([], ["clock"]):
        parser.error("--write takes a whole run, or the row clock alone")
    return arguments


def hardware():
    facts = dict(re.findall(r"^\s*(.+?):\s+(.+)$", output("lscpu", env={"LC_ALL": "C"}), re.M))
    guest = f" under {facts['Hypervisor vendor']}" if "Hypervisor vendor" in facts else ""
    return (
        f"{len(os.sched_getaffinity(0))} cores of {facts.get('Model name', 'an unnamed CPU')} "
        f"({platform.machine()}){guest}, Linux {platform.release().split('-')[0]}, "
        f"Python {platform.python_version()}"
    )


def measure(rig, name):
    start = time.monotonic()
    print(f"{name}: ", end="", file=sys.stderr, flush=True)
    try:
        yield from ROWS[name](rig)
    except UnavailableError as lack:
        yield Line(name, "", "", f"not measured: {lack}", "", MISS)
    except Exception:  # the other rows' minutes are not wasted
        traceback.print_exc()
        yield Line(name, "", "", "failed", "", MISS)
    print(f"{time.monotonic() - start:.0f} s", file=sys.stderr)


def rewrite(marker, text):
    head, opening, rest = DOCUMENT.read_text().partition(f"<!-- {marker} -->\n")
    _, closing, tail = rest.partition("<!-- end -->")
    if not closing:
        sys.exit(f"{DOCUMENT} must have the line <!-- {marker} -->, and later <!-- end -->")
    DOCUMENT.write_text(f"{head}{opening}{text}\n{closing}{tail}")


def main():
    arguments = parse_arguments()
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))  # so that the daemons are ended too
    # Not in /tmp, which may be memory: sessions must pay for a disk.
    with tempfile.TemporaryDirectory(prefix="bench-", dir=arguments.build) as folder:
        rig = Rig(arguments.build.resolve(), Path(folder).resolve(), arguments.quick)
        lines = [line for name in arguments.rows or DEFAULT_ROWS for line in measure(rig, name)]

    command = " ".join(["scripts/bench", *["--quick"] * arguments.quick, *arguments.rows])
    text = f"`{command}` on {hardware()}:\n\n{render(lines)}"
    print(text)
    if arguments.write:
        rewrite(command, text)
    return int(any(MISS in line.verdict for line in lines))


if __name__ == "__main__":
    sys.exit(main())
