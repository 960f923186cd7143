"""Records the runs that the situations need, and files each situation under its half."""

import json
import shutil
import statistics
import sys
import threading
import time
import traceback
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

from engines import Engine, Setup
from loads import Client, Stream, Timing
from plants import During, Quota
from situation import Run, Situation

WARM_UP = (Stream(12, (20, 300), (4, 8), clients=6),)


def hold(part: During, engine: Engine, done: threading.Event) -> None:
    if not done.wait(part.start_s):
        with part.plant.applied(engine):
            done.wait(min(part.duration_s, threading.TIMEOUT_MAX))


def measure(run: Run, engine: Engine) -> list[Timing]:
    parts = [plant for plant in run.plants if isinstance(plant, During)]
    with ExitStack() as stack:
        for plant in run.plants:
            if not isinstance(plant, During):
                stack.enter_context(plant.applied(engine))
        client, done = Client(engine.server, run.load), threading.Event()
        engine.daemon.start()
        stack.callback(engine.daemon.stop)
        with ThreadPoolExecutor(len(parts) + 1) as pool:
            holders = [pool.submit(hold, part, engine, done) for part in parts]
            try:
                timings = client.run()
            finally:
                done.set()
        for holder in holders:
            holder.result()
    return timings


def record_run(run: Run, engine: Engine, store: Path) -> None:
    began = time.monotonic()
    timings = measure(run, engine)
    shutil.copy(engine.daemon.session_path(), store / f"{run.key}.db")
    figures = dict(zip(Timing._fields, zip(*timings)))
    (store / f"{run.key}.json").write_text(json.dumps(figures))  # last: it marks the run as done
    means = ", ".join(f"{name} {statistics.mean(ms):.0f}" for name, ms in figures.items())
    print(f"  {run.key}: {means}, in {time.monotonic() - began:.1f} s", flush=True)


def record_setup(setup: Setup, runs: list[Run], prefix: Path, store: Path) -> None:
    began, folder = time.monotonic(), store / f"engine-{runs[0].key}"
    shutil.rmtree(folder, ignore_errors=True)
    with ExitStack() as stack:
        engine = Engine(setup, prefix, folder, stack)
        if any(isinstance(plant, Quota) for run in runs for plant in run.plants):
            engine.confine()
        engine.wait_until_ready()
        Client(engine.server, WARM_UP).run()
        print(f"{setup} started in {time.monotonic() - began:.0f} s", flush=True)
        for run in runs:
            try:
                record_run(run, engine, store)
            except Exception:
                print(f"  {run.key} failed:", traceback.format_exc(), file=sys.stderr)


def file_situation(situation: Situation, store: Path, half: Path) -> bool:
    """Writes all that scoring needs. It returns false if a run is missing."""
    paths = [store / f"{run.key}.json" for run in situation.runs]
    if not all(path.exists() for path in paths):
        return False
    client, *interventions = (json.loads(path.read_text()) for path in paths)
    changes = [
        {"rules": cause.rules.split(), "rank": cause.rank, "function": cause.function}
        | {"client_without": figures}
        for cause, figures in zip(situation.changes, interventions)
    ]
    facts = {"story": situation.story, "report": situation.report}
    facts |= {"is_healthy": not situation.causes, "client": client, "changes": changes}
    half.mkdir(exist_ok=True)
    shutil.copy(paths[0].with_suffix(".db"), half / f"{situation.name}.db")
    (half / f"{situation.name}.json").write_text(json.dumps(facts))
    return True


def record(halves: dict[str, list[Situation]], prefix: Path, folder: Path) -> int:
    """Returns how many situations are still incomplete."""
    store = folder / "runs"
    store.mkdir(parents=True, exist_ok=True)
    situations = [(half, situation) for half in halves for situation in halves[half]]
    wanted: dict[Setup, list[Run]] = defaultdict(list)
    for run in dict.fromkeys(run for _, situation in situations for run in situation.runs):
        if not (store / f"{run.key}.json").exists():
            wanted[run.setup].append(run)
    try:
        # The setups that most situations need come first, in case the recording is cut short.
        for setup, runs in sorted(wanted.items(), key=lambda pair: -len(pair[1])):
            try:
                record_setup(setup, runs, prefix, store)
            except Exception:
                print(f"{setup} failed:", traceback.format_exc(), file=sys.stderr)
    finally:
        filed = sum(file_situation(each, store, folder / half) for half, each in situations)
        print(f"{filed} of {len(situations)} situations are recorded in {folder}")
    return len(situations) - filed
