"""Evaluates the diagnosis on real engines. See tests/blind/README.md."""

import argparse
import os
import signal
import sys
from fnmatch import fnmatch
from pathlib import Path

import held_out
import working
from record import record
from score import score

from harness import ROOT

HALVES = {"working": working.SITUATIONS, "held-out": held_out.SITUATIONS}


def main() -> int:
    parser = argparse.ArgumentParser(prog="evaluate-diagnosis", description=__doc__)
    verbs = parser.add_subparsers(dest="verb", required=True)
    recording = verbs.add_parser("record", help="record what FOLDER still lacks of both halves")
    recording.add_argument("folder", type=Path)
    recording.add_argument("patterns", nargs="*", default=["*"], help="of situations' names")
    recording.add_argument("--half", choices=HALVES, help="record only this one")
    scoring = verbs.add_parser("score", help="diagnose one half, and hold it against the truth")
    scoring.add_argument("folder", type=Path, help="such as FOLDER/working")
    arguments = parser.parse_args()
    prefix = Path(os.environ.get("NPUPROF_PREFIX") or ROOT / "build/prefix").resolve()
    if not (prefix / "bin/npuprof").exists():
        parser.error(f"{prefix} has no npuprof: run scripts/build, or set NPUPROF_PREFIX")

    if arguments.verb == "score":
        if not any(arguments.folder.glob("*.db")):
            parser.error(f"{arguments.folder} has no sessions")
        score(arguments.folder, prefix)
        return 0
    chosen = {
        half: [
            each for each in situations if any(fnmatch(each.name, p) for p in arguments.patterns)
        ]
        for half, situations in HALVES.items()
        if arguments.half in (None, half)
    }
    if not any(chosen.values()):
        parser.error("no situation has such a name")
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the engines are stopped
    return 1 if record(chosen, prefix, arguments.folder.resolve()) else 0


if __name__ == "__main__":
    sys.exit(main())
