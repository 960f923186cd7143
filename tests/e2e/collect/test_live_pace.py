"""/metrics, top and the session agree on gaps and paces, which the script knows by construction."""

import random
import time

import pytest
from pytest import approx

from faults import frozen
from harness import wait_until
from scrapes import Scrape

US = 1000
STEPS = 60


def make_steps(start):
    """Each request has six steps. The engine then idles for 5 ms, which is no gap."""
    end = start
    for n in range(STEPS):
        scheduled = end + (5000 if n % 6 == 0 else 100) * US
        begun = scheduled + random.randrange(100, 400) * US
        gap = begun - (end if n % 6 else scheduled)
        end = begun + 1000 * US
        lag = random.choice([10, 600]) * US
        yield {"n": n, "scheduled": scheduled, "begun": begun, "end": end, "lag": lag, "gap": gap}


SCHEDULER = """
for step in {steps}:
    n, name = step["n"], str(step["n"] // 6)
    batch = npuprof.batch_begin(
        [(name, 1, 9, n % 6 < 2)], time_ns=step["scheduled"], engine_step={number})
    npuprof.batch_end(batch, time_ns=step["end"])
"""
# Only rank 1 is ever just ahead of its device.
RANK = """
for step in {steps}:
    n, lag = step["n"], step["lag"] if {rank} else 700_000
    npuprof.step_record(step["begun"], step["end"] - lag, engine_step={number})
    npuprof.step_record(step["begun"], step["end"] - lag, engine_step={number},
                        host_launched_ns=step["end"] - lag, device_launched_ns=step["end"],
                        device_start_ns=step["begun"], device_end_ns=step["end"])
"""


@pytest.mark.parametrize("number", ["n + 1", "None"], ids=["numbered", "tied by time"])
def test_the_live_figures_are_the_sessions(daemon, start_agent, number):
    scheduler = start_agent(daemon, role="scheduler")
    ranks = [start_agent(daemon, role="worker", rank=rank) for rank in range(2)]
    daemon.wait_for_agents(3)
    daemon.start()
    for agent in scheduler, *ranks:
        agent.wait_until_recording()
    steps = list(make_steps(scheduler.run("result = npuprof.now()")))
    scheduler.run(SCHEDULER.format(steps=steps, number=number))
    wait_until(lambda: Scrape(daemon)("npuprof_steps_total") == STEPS)
    with frozen(daemon.process.pid):  # or a busy machine would part the two ranks
        for rank, agent in enumerate(ranks):
            agent.run(RANK.format(steps=steps, rank=rank, number=number))
    wait_until(lambda: Scrape(daemon)("npuprof_timed_steps_total") == STEPS)

    scrape, shown = Scrape(daemon), daemon.cli("top").stdout
    host_steps = sum(step["lag"] == 10 * US for step in steps)
    gap_s, device_s = sum(step["gap"] for step in steps[1:]) / 1e9, (STEPS - 1) / 1000
    assert scrape("npuprof_host_paced_steps_total") == host_steps
    assert scrape("npuprof_device_gap_seconds_total") == approx(gap_s)
    assert scrape("npuprof_device_step_seconds_total") == approx(device_s)
    own_s = sum(step["end"] - step["scheduled"] for step in steps) / 1e9
    assert scrape("npuprof_step_seconds_total") == approx(own_s)

    shares = [gap_s / (gap_s + device_s), host_steps / STEPS]
    if time.monotonic_ns() - steps[0]["scheduled"] < 8e9:  # top forgets after ten seconds
        cells = shown.split("HOST SETS THE PACE %\n")[1].split("\n")[0].split()
        assert [float(cell) for cell in cells[2:]] == approx([100 * it for it in shares], abs=0.51)
    wait_until(lambda: scheduler.run("result = npuprof.now()") > steps[-1]["end"])
    pace = daemon.stop()["pace"]
    assert [pace["device_gap_share"], pace["host_paced_share"]] == approx(shares, abs=1e-6)
