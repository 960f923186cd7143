"""How long thirty days of history take to read, and how large their file is."""

import contextlib

from harness import Daemon
from rig import output
from table import Figure, Line, judged, verdict

from .control import timed

BOUND_MB = 100
INSTANCES = 2, 20


def measure(rig, instances):
    with (
        rig.new_folder() as folder,
        contextlib.closing(Daemon(rig.build / "prefix", folder)) as daemon,
    ):
        daemon.state.mkdir()
        output(rig.probe("make-history"), daemon.state / "history.db", instances)
        daemon.launch()

        def ask():
            return daemon.ok("GET", "/history", interval="1h", **{"from": "30d"})

        hours = len(ask().json["intervals"])
        assert hours >= 30 * 24 - 2 or instances > INSTANCES[0]  # the bound then costs the oldest
        note = f"{hours / 24:.0f} days of {instances} busy instances"
        times = [1e3 * timed(ask)[0] for _ in range(rig.pick(9, 2))]
        size = (daemon.state / "history.db").stat().st_size / 1e6
        return Figure(times, "ms", note), Figure([size], "MB", note)


def history(rig):
    times, sizes = zip(*(measure(rig, count) for count in rig.pick(INSTANCES, (1, 2))))
    yield judged("History: thirty days by the hour", *times, must=200, growth=10)
    holds = all(size.median <= BOUND_MB for size in sizes)
    yield Line("History: its file after 31 days", f"{BOUND_MB} MB", "", *sizes, verdict(holds))
