"""Rates and energy where requests cross the edges of a window or a phase, against arithmetic."""

import csv
import io
import time

import pytest
from pytest import approx

from harness import wait_until
from scripted import Stage
from workloads import MS

CLIENTS, PROMPT, STEPS = 5, 30, 400

# Staggered clients that each ask for `length` tokens over and over. The diary has each step's
# time, and how many requests ended in it.
ENGINE = """
diary = []
def serve():
    for step in range(1, 100_000):
        time.sleep(0.001)
        turns = [divmod(step + {length} * n // {clients}, {length}) for n in range({clients})]
        now = npuprof.now()
        npuprof.tokens_record({{f"{{n}}-{{t}}": 1 for n, (t, _) in enumerate(turns)}}, time_ns=now)
        ended = [(n, turn) for n, (turn, given) in enumerate(turns) if given == {length} - 1]
        for n, turn in ended:
            npuprof.request_finished(f"{{n}}-{{turn}}", "length", time_ns=now)
            npuprof.request_arrived(f"{{n}}-{{turn + 1}}", {prompt}, time_ns=now)
        diary.append((now, len(ended)))
threading.Thread(target=serve, daemon=True).start()
"""


@pytest.fixture
def stage(daemon, start_agent):
    return Stage(daemon, start_agent)


class Traffic:
    """Begins before the window and outlasts it. The engine's own diary is the truth."""

    def __init__(self, stage, length, marks=()):
        agent = stage.engine("m").agent
        agent.run(ENGINE.format(clients=CLIENTS, prompt=PROMPT, length=length))
        stage.start()
        for name in (*marks, None):
            steps = agent.run("result = len(diary)") + STEPS
            wait_until(lambda steps=steps: agent.run("result = len(diary)") > steps)
            if name:
                stage.mark(name)
        self.summary = stage.stop()
        self.diary = agent.run("result = diary[:]")
        ((self.origin,),) = stage.sql("SELECT time_ns FROM monotonic_origin")

    def check(self, figures, start_s, duration_s):
        """To within the step at either edge."""
        steps = [n for at, n in self.diary if 0 <= (at - self.origin) / 1e9 - start_s < duration_s]
        rates = figures["throughput"]
        work = {name: rate * duration_s for name, rate in rates.items()}

        assert rates["duration_s"] == approx(duration_s, rel=0.01)
        assert work["output_tokens_per_s"] == approx(CLIENTS * len(steps), rel=0.01)
        assert work["requests_per_s"] == approx(sum(steps), abs=1.1)
        assert work["input_tokens_per_s"] / PROMPT == approx(sum(steps), abs=1.1)
        if "energy" in figures:
            joules = figures["energy"]["joules"] / (CLIENTS * len(steps))
            assert figures["energy"]["joules_per_output_token"] == approx(joules, rel=0.01)


@pytest.mark.parametrize("length", [STEPS // 2, 100 * STEPS], ids=["half the window", "longer"])
def test_live_traffic_has_its_true_rates_everywhere(stage, length):
    traffic = Traffic(stage, length)
    summary = traffic.summary

    traffic.check(summary, 0, summary["session"]["duration_s"])
    assert summary["instances"][0]["throughput"] == summary["throughput"]
    table = dict(csv.reader(io.StringIO(stage.get("service_summary.csv").decode())))
    assert float(table["generate_token_speed (token/s)"]) == approx(
        summary["throughput"]["output_tokens_per_s"]
    )


def test_each_phase_has_the_work_that_was_done_in_it(stage):
    traffic = Traffic(stage, STEPS * 2 // 3, marks=["second", "third"])
    phases = traffic.summary["phases"]

    assert [phase["name"] for phase in phases] == [None, "second", "third"]
    for phase in phases:
        traffic.check(phase, phase["start_s"], phase["duration_s"])


def life(name, start, tokens, reason):
    """A token every 10 ms."""
    times = [start + 10 * MS * step for step in range(1, tokens + 1)]
    calls = [["request_arrived", [name, PROMPT], {"time_ns": start}]]
    calls += [["request_tokens", [name, 1], {"time_ns": now}] for now in times]
    if reason:
        calls.append(["request_finished", [name, reason], {"time_ns": times[-1]}])
    return calls


def rates_of(stage, *lives):
    """Each life is its start in milliseconds, its tokens and its reason."""
    engine = stage.engine("m")
    stage.start()
    start = time.monotonic_ns()
    calls = [life(f"r{i}", start + ms * MS, *rest) for i, (ms, *rest) in enumerate(lives)]
    engine.play([call for each in calls for call in each], until=start + 400 * MS)
    return stage.stop()["throughput"]


def test_a_load_test_inside_the_window_is_counted_as_its_tester_counts(stage):
    rates = rates_of(stage, (0, 10, "stop"), (50, 15, "length"), (20, 5, "abort"), (0, 0, None))

    assert rates == approx(
        {
            "duration_s": 0.2,
            "requests_per_s": 2 / 0.2,
            "input_tokens_per_s": 2 * PROMPT / 0.2,
            "output_tokens_per_s": 25 / 0.2,
        }
    )


def test_a_finish_that_was_never_reported_adds_no_idle_time(stage):
    rates = rates_of(stage, (0, 20, "stop"), (0, 5, None))

    assert (rates["duration_s"], rates["output_tokens_per_s"]) == approx((0.2, 25 / 0.2))


def test_an_engine_that_hangs_is_not_idle(stage):
    rates = rates_of(stage, (0, 10, "stop"), (0, 20, None))

    assert rates["duration_s"] >= 0.4
    assert rates["output_tokens_per_s"] * rates["duration_s"] == approx(30)


def test_an_instance_has_the_energy_of_its_own_cards(stage):
    devices = {"solo": 1, "sharing": 2, "sharing too": 2}
    engines = [stage.engine(name, {"device": device}) for name, device in devices.items()]
    engines.append(stage.engine("somewhere"))
    stage.start()
    start = time.monotonic_ns()
    for engine in engines:
        engine.play(life("r", start, 10, "stop"))
    power = "FROM samples WHERE metric = 'npu.power_w' AND device = 1"
    wait_until(lambda: stage.sql(f"SELECT 1 {power}"))
    energy = {each["name"]: each["energy"] for each in stage.stop()["instances"]}

    ((least_w, most_w),) = stage.sql(f"SELECT min(value), max(value) {power}")
    assert least_w - 1e-3 <= energy["solo"]["mean_power_w"] <= most_w + 1e-3
    assert energy["solo"]["joules_per_output_token"] == approx(energy["solo"]["joules"] / 10)
    assert [name for name in energy if energy[name]] == ["solo"]
    assert "W on the cards of solo alone" in stage.daemon.cli("show", "latest").stdout
