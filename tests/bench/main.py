"""Measures npuprof beside its peers, and prints a table in Markdown. See docs/performance.md.

Exits with 1 unless each "must reach" was shown to hold.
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
from table import CANNOT_TELL, MISS, Line, parse, render

DOCUMENT = ROOT / "docs/performance.md"


def parse_arguments():
    parser = argparse.ArgumentParser(prog="scripts/bench", description=__doc__)
    parser.add_argument(
        "rows", nargs="*", metavar="ROW", help=f"{', '.join(ROWS)}; default: all but clock"
    )
    mode = parser.add_mutually_exclusive_group()
    mode.add_argument("--quick", action="store_true", help="smaller jobs and fewer rounds")
    mode.add_argument("--write", action="store_true", help="replace those rows in the document")
    parser.add_argument("--build", type=Path, default=ROOT / "build", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if unknown := set(arguments.rows) - set(ROWS):
        parser.error(f"no row is called {min(unknown)}; there are: {', '.join(ROWS)}")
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


def rewrite(document, heading, rows):
    """Keeps the other rows, if they were measured on the same machine."""
    head, opening, rest = document.read_text().partition("<!-- scripts/bench -->\n")
    table, closing, tail = rest.partition("<!-- end -->")
    if not closing:
        sys.exit(f"{document} must have the line <!-- scripts/bench -->, and later <!-- end -->")
    if table.startswith(heading):
        rows = parse(table) | rows
    elif not rows.keys() >= DEFAULT_ROWS.keys():
        sys.exit(f"the table in {document} is another machine's: only a whole run can replace it")
    table = render({name: rows[name] for name in ROWS if name in rows})
    document.write_text(f"{head}{opening}{heading}{table}\n{closing}{tail}")


def main():
    arguments = parse_arguments()
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))  # so that the daemons are ended too
    # Not in /tmp, which may be memory: sessions must pay for a disk.
    with tempfile.TemporaryDirectory(prefix="bench-", dir=arguments.build) as folder:
        rig = Rig(arguments.build.resolve(), Path(folder).resolve(), arguments.quick)
        rows = {name: list(measure(rig, name)) for name in arguments.rows or DEFAULT_ROWS}

    heading = f"`scripts/bench{' --quick' * arguments.quick}` on {hardware()}:\n\n"
    print(heading + render(rows))
    if arguments.write:
        rewrite(DOCUMENT, heading, rows)
    verdicts = (line.verdict for lines in rows.values() for line in lines)
    return int(any(text.startswith((MISS, CANNOT_TELL)) for text in verdicts))


if __name__ == "__main__":
    sys.exit(main())
