"""Device times in vllm-ascend's own worker, against the stand-in NPU's timeline.

A busy machine slows the hosts, so what is expected comes from the timeline and not from the knobs.
suite_vllm_on_npu.py has the other modes.
"""

import json
import time
from contextlib import closing, contextmanager
from itertools import pairwise
from statistics import median
from typing import NamedTuple

import pytest
from pytest import approx

import vllm_ascend_server
from harness import Daemon, assert_balanced, wait_until
from vllm_ascend_server import AscendServer, device_led_ns

pytestmark = pytest.mark.vllm

PROMPT, ANSWER = "w5 w6", " w775 w126 w174 w881"  # as Transformers has it: see the CPU rig
STEPS = 24
STEP_MS = 200  # well above the runner's own time
ROWS = """
    SELECT device_end_ns - device_start_ns, is_graph, batch_id
    FROM rank_steps WHERE rank = ? ORDER BY host_start_ns
"""


class Mode(NamedTuple):
    graphs: str
    is_async: bool
    ranks: int

    def __str__(self):
        return f"{self.graphs}-{'async' if self.is_async else 'sync'}-{self.ranks}"


def periods_ns(ranks):
    """From each step's end on all devices to the next one's. `ranks` has each rank's steps."""
    ends = [max(step.device_end_ns for step in steps) for steps in zip(*ranks)]
    return [end - before for before, end in pairwise(ends)]


def gap_share(ranks):
    gaps = (
        min(step.device_start_ns for step in steps) - max(step.device_end_ns for step in before)
        for before, steps in pairwise(zip(*ranks))
    )
    return sum(max(gap, 0) for gap in gaps) / sum(periods_ns(ranks))


def length_ns(step):
    return step.device_end_ns - step.device_start_ns


class Window:
    """The steps of one request: what npuprof says of them, and the truth, both by rank."""

    def __init__(self, daemon, server, **knobs):
        self.knobs, self.server, ranks = knobs, server, range(server.ranks)
        server.tune(**knobs)
        wait_until(self.have_steps_ended, "the request before")
        since_ns = time.monotonic_ns()
        daemon.start()
        self.text = server.complete(PROMPT, STEPS).texts[0]
        wait_until(self.have_steps_ended, "every rank's last step")
        self.truth = [server.steps(rank, since_ns) for rank in ranks]
        wait_until(lambda: all(map(self.widen_to_events, self.truth)), "the last events")
        self.widened = [self.widen_to_events(steps) for steps in self.truth]
        self.summary = daemon.stop()
        assert assert_balanced(self.summary)["dropped"] == 0
        assert daemon.sql("SELECT value FROM process_facts WHERE key LIKE 'warning.%'") == []

        self.rows = [daemon.sql(ROWS, rank) for rank in ranks]
        self.findings = daemon.get("/sessions/latest/findings")["findings"]
        trace = json.loads(daemon.download("trace_view.json"))["traceEvents"]
        paces = [(float(e["ts"]), e["args"]["pace"]) for e in trace if e.get("cat") == "batch"]
        self.paces = [pace for _, pace in sorted(paces)]

    def have_steps_ended(self):
        """Each rank has begun the last step, or its collectives would have held the answer up."""
        ends = [self.server.steps(rank)[-1].device_end_ns for rank in range(self.server.ranks)]
        return all(ends) and max(ends) < time.monotonic_ns()

    def widen_to_events(self, steps):
        """With the true times of npuprof's events around them, once all those have happened.

        They differ from a step's own by however long the host was held up between the two.
        """
        records = self.server.machine.tasks("record", device=steps[0].device)
        stream = steps[0].kernels[0].stream
        events = [e for e in records if e.caller.startswith("npuprof") and e.stream == stream]
        if (
            not steps[-1].host_end_ns
            < events[-1].queued_ns
            < events[-1].end_ns
            < time.monotonic_ns()
        ):
            return None
        return [
            step._replace(
                device_start_ns=max(e.end_ns for e in events if e.queued_ns < step.host_start_ns),
                device_end_ns=min(e.end_ns for e in events if e.queued_ns > step.host_end_ns),
            )
            for step in steps
        ]

    def names(self, rule):
        """As a finding, or as the effect of one."""
        return f'"rule": "{rule}"' in json.dumps(self.findings)

    def device_led_ns(self):
        """Of each step but the first."""
        return [device_led_ns(steps) for steps in zip(*self.truth)][1:]

    def device_led_shares(self):
        """The device set the pace where this is over a half."""
        return [led / period for led, period in zip(self.device_led_ns(), periods_ns(self.truth))]


class Engine:
    def __init__(self, mode, daemon, server):
        self.mode, self.daemon, self.server = mode, daemon, server

    def record(self, **knobs):
        return Window(self.daemon, self.server, **knobs)

    def record_device_paced(self, step_ms=STEP_MS, launch_shares=(0.2, 0.4)):
        """With ranks that launch for those shares of a step, which grows until it hides them."""
        while True:
            launches = {r: {"launch_ms": share * step_ms} for r, share in enumerate(launch_shares)}
            window = self.record(device_ms=step_ms, ranks=launches)
            share = sum(window.device_led_ns()) / sum(periods_ns(window.truth))
            if share > 0.9 and min(window.device_led_shares()) > 0.5:
                return window
            step_ms *= 2
            assert step_ms < 5000, "the hosts never got ahead of their devices"

    def record_host_paced(self, step_ms=STEP_MS / 2, device_share=0.95):
        """A graph has next to nothing to launch, so its host is slow before it."""
        if self.mode.graphs == "eager":
            return self.record(device_ms=device_share * step_ms, launch_ms=0.975 * step_ms)
        return self.record(device_ms=step_ms / 50, prepare_ms=step_ms)


@contextmanager
def started(mode, prefix, tmp_path_factory):
    vllm_ascend_server.require()
    with (
        closing(Daemon(prefix, tmp_path_factory.mktemp("daemon")).launch()) as daemon,
        AscendServer(prefix, daemon.env, tmp_path_factory.mktemp("vllm"), *mode) as server,
    ):
        yield Engine(mode, daemon, server.wait_until_ready())


def assert_times_are_true(window):
    for rows, truth, widened in zip(window.rows, window.truth, window.widened):
        lengths = [row[0] for row in rows]
        assert len(lengths) == STEPS
        assert lengths == approx(list(map(length_ns, widened)), rel=0.01, abs=50_000)
        assert median(ns / length_ns(step) for ns, step in zip(lengths, truth)) == approx(
            1, abs=0.01
        )
    share = window.summary["pace"]["device_gap_share"]
    assert share == approx(gap_share(window.widened), abs=0.02)


def assert_paces_are_true(window):
    """Of the steps that one side clearly led."""
    shares = zip(window.paces[1:], window.device_led_shares())
    clear = [(pace, share) for pace, share in shares if not 0.05 < share < 0.85]
    wrong = [(pace, share) for pace, share in clear if (pace == "device") != (share > 0.5)]
    assert clear and len(wrong) <= 0.05 * STEPS, wrong


def hang(engine, place):
    """Gives the evidence of the stall that rank 1 causes."""
    engine.server.tune()
    engine.daemon.start()
    with engine.server.stream(PROMPT, 2000):
        engine.server.tune(ranks={1: {"hang": place}})
        try:
            wait_until(lambda: has_stood_still(engine.server, seconds=4), "the stall")
            engine.daemon.stop()
        finally:
            engine.server.tune(device_ms=0)
    engine.server.complete(PROMPT, 2)  # by then the engine has dropped the other request
    findings = engine.daemon.get("/sessions/latest/findings")["findings"]
    return next(finding["evidence"] for finding in findings if finding["rule"] == "engine_stall")


def has_stood_still(server, seconds):
    return not server.machine.tasks("kernel", since_ns=time.monotonic_ns() - seconds * 10**9)


@pytest.fixture(scope="class")
def engine(request, prefix, tmp_path_factory):
    with started(request.cls.mode, prefix, tmp_path_factory) as engine:
        yield engine


@pytest.fixture(scope="class")
def unrecorded_text(engine):
    engine.server.tune(device_ms=1)
    return engine.server.complete(PROMPT, STEPS).texts[0]


@pytest.fixture(scope="class")
def device_paced(engine, unrecorded_text):
    return engine.record_device_paced()


@pytest.fixture(scope="class")
def host_paced(engine, unrecorded_text):
    return engine.record_host_paced()


class Checks:
    mode: Mode

    def test_device_times_and_gaps_are_true(self, device_paced, host_paced):
        assert_times_are_true(device_paced)
        assert_times_are_true(host_paced)

    def test_each_steps_pace_is_true(self, device_paced, host_paced):
        assert_paces_are_true(device_paced)
        assert_paces_are_true(host_paced)

    def test_each_row_has_its_batch_and_what_really_ran(self, device_paced):
        for rows, truth in zip(device_paced.rows, device_paced.truth):
            assert [row[1] for row in rows] == [step.is_graph for step in truth]
            assert truth[-1].is_graph == (self.mode.graphs != "eager")
            assert [row[2] for row in rows] == list(range(1, STEPS + 1))

    def test_a_steps_times_are_in_order(self, engine, host_paced):
        sql = """SELECT DISTINCT host_start_ns <= host_prepared_ns
                 AND host_prepared_ns <= host_launched_ns AND host_launched_ns <= host_end_ns
                 AND device_start_ns < device_launched_ns AND device_launched_ns < device_end_ns
                 FROM rank_steps"""
        assert engine.daemon.sql(sql, session=host_paced.summary["session"]["id"]) == [(1,)]

    def test_nothing_waits_for_npuprof(self, engine, unrecorded_text, device_paced, host_paced):
        assert unrecorded_text.startswith(ANSWER)
        assert device_paced.text == host_paced.text == unrecorded_text
        assert engine.server.machine.tasks("sync")  # the engine's own
        assert engine.server.machine.disturbances() == []

    def test_a_host_that_takes_the_whole_step_is_host_bound(self, host_paced):
        assert host_paced.names("host_bound")

    def test_launches_that_the_device_hides_are_no_finding(self, engine, device_paced):
        """From the second step on: a host that is late for the first is much of a lone TTFT."""
        session = device_paced.summary["session"]["id"]
        [(from_s,)] = engine.daemon.sql("SELECT min(end_ns) / 1e9 FROM batch_rows", session=session)
        answer = engine.daemon.get(f"/sessions/{session}/findings", **{"from": from_s})

        for rule in "slow_rank", "host_bound":
            assert f'"rule": "{rule}"' not in json.dumps(answer["findings"])

    def test_a_step_takes_as_long_as_a_token(self, device_paced):
        summary, period_ms = device_paced.summary, median(periods_ns(device_paced.truth)) / 1e6
        assert summary["batches"]["decode"]["step_ms"]["p50"] == approx(period_ms, rel=0.2)
        assert summary["itl_ms"]["p50"] == approx(period_ms, rel=0.2)
        assert (summary["pace"]["overlapped_steps"] > 0) == self.mode.is_async


class TestTwoEagerRanksScheduledAhead(Checks):
    mode = Mode("eager", is_async=True, ranks=2)

    def test_a_hang_names_its_rank(self, engine):
        evidence = hang(engine, "host")
        suspects = [(r["rank"], r["state"]) for r in evidence["ranks"] if r["suspect"]]
        assert suspects == [(1, "in_step")]


class TestOneRankWithGraphs(Checks):
    mode = Mode("full", is_async=False, ranks=1)

    def test_a_graph_has_its_padded_size(self, engine):
        engine.server.tune()
        engine.daemon.start()
        engine.server.complete([PROMPT] * 3, 100)
        engine.daemon.stop()
        sql = "SELECT DISTINCT is_graph, padded_tokens FROM batches WHERE decode_size = 3"
        assert engine.daemon.sql(sql) == [(1, 4)]
