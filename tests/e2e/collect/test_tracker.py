"""/metrics, the triggers and the session tell the same story of seeded random workloads."""

import collections
import json
import re
import time

import pytest

from faults import frozen
from harness import wait_until
from scrapes import Scrape
from scripted import PLAYER
from workloads import MS, US, Workload

SEEDS = range(4)
LENGTH = 60 * MS


def as_drained(workload):
    """The calls as rings can yield them: what a core wrote comes before its front end's word."""
    calls, is_terse = [], workload.seed % 2  # such an engine reports batches, but no scheduling
    steps = collections.defaultdict(collections.deque)
    for function, arguments, keywords in sorted(workload.calls, key=lambda c: c[2]["time_ns"]):
        if function == "request_tokens":
            steps[arguments[0]].append([function, arguments, keywords])

    for function, arguments, keywords in workload.calls:
        later = {"time_ns": keywords["time_ns"] + 1}
        if function == "request_tokens":  # one thread reports them, so they keep their order
            calls.append(steps[arguments[0]].popleft())
            continue
        if function == "request_arrived":
            calls.append([function, arguments, later])
        if "output_tokens" in keywords:  # the core takes a stop string for an abort
            calls.append([function, [arguments[0], "abort"], later])
        if not (is_terse and function == "request_scheduled"):
            calls.append([function, arguments, keywords])
    return calls


@pytest.fixture
def serve(start_daemon, start_agent):
    def run(seed, config="triggers = none"):
        daemon = start_daemon(dcmi="none", config=f"recorder = 1m\ntrigger_delay = 0\n{config}")
        agent = start_agent(daemon)
        daemon.wait_for_agents(1)
        daemon.start()
        agent.wait_until_recording()
        workload = Workload(seed, "model", time.monotonic_ns(), LENGTH)
        with frozen(daemon.process.pid):  # or a busy machine would part a request's events
            agent.run(PLAYER.format(script=json.dumps([as_drained(workload), workload.end])))
        summary = daemon.stop()
        assert summary["receipt"]["events"]["dropped"] == 0
        agent.close()  # whatever still waits for late events is counted now
        daemon.wait_for_agents(0)
        return daemon, workload, summary

    return run


@pytest.mark.parametrize("seed", SEEDS)
def test_the_metrics_agree_with_the_session(serve, seed):
    daemon, workload, summary = serve(seed)
    scrape = Scrape(daemon)

    def histogram(name):
        return [scrape(f"npuprof_{name}_seconds_{part}") for part in ("count", "sum")]

    def stored(expression):
        [row] = daemon.sql(f"SELECT count({expression}), total({expression}) FROM requests")
        return list(row)

    outcomes = {s.labels["outcome"]: s.value for s in scrape.find("npuprof_requests_total")}
    truth = collections.Counter(request.outcome for request in workload.requests)
    live = {
        "outcomes": outcomes,
        **{
            n: scrape(f"npuprof_{n}_total")
            for n in ("input_tokens", "output_tokens", "preemptions")
        },
        **{n: histogram(n) for n in ("queue_time", "time_to_first_token", "request_duration")},
    }
    assert live == {
        "outcomes": {outcome: summary["requests"][outcome] for outcome in outcomes},
        **{n: stored(n)[1] for n in ("input_tokens", "output_tokens", "preemptions")},
        "queue_time": pytest.approx(stored("queue_ms / 1e3")),
        "time_to_first_token": pytest.approx(stored("ttft_ms / 1e3")),
        "request_duration": pytest.approx(stored("e2e_ms / 1e3")),
    }

    assert outcomes == {outcome: truth[outcome] for outcome in outcomes}

    # A histogram cannot take back the gaps of a request that fails, or one past a stop string.
    past_stops = sum("output_tokens" in keywords for *_, keywords in workload.calls)
    of_failed = sum(len(r.steps[1:]) for r in workload.requests if r.reason == "error")
    count, seconds = histogram("inter_token_latency")
    assert past_stops and count == summary["itl_ms"]["count"] + of_failed + past_stops
    assert seconds == pytest.approx(
        stored("(last_token_ns - first_token_ns) / 1e9")[1], abs=past_stops * 10e-6
    )


def longest_waits(workload):
    """For a first token and for a later one, be it that the wait ended in giving up."""
    waits = {"ttft": [], "itl": []}
    for request in workload.requests:
        moments = [request.arrived, *(time for time, _ in request.steps)]
        moments += [request.finished] * (request.reason in ("abort", "error"))
        for number, (start, end) in enumerate(zip(moments, moments[1:])):
            waits["itl" if number else "ttft"].append(end - start)
    return {trigger: max(times) for trigger, times in waits.items()}


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("margin", [-US, US])
def test_a_trigger_fires_if_and_only_if_a_wait_was_that_long(serve, seed, margin):
    longest = longest_waits(Workload(seed, "model", 0, LENGTH))
    limits = [f"trigger_{name} = {(ns + margin) / 1e9:.9f}" for name, ns in longest.items()]
    daemon, _, summary = serve(seed, "\n".join(["triggers = none", *limits]))

    fired = re.findall(r"a request waited \d+ ms (for|between)", daemon.log)
    assert sorted(fired) == (["between", "for"] if margin < 0 else [])
    assert all(summary[f"{name}_ms"]["max"] <= ns / MS for name, ns in longest.items())


def test_a_wait_that_was_a_stall_is_still_a_wait(start_daemon, start_agent):
    daemon = start_daemon(config="recorder = 1m\ntrigger_stall = 0.1\ntrigger_itl = 0.1")
    agent = start_agent(daemon)
    agent.wait_until_recording()
    agent.run("npuprof.request_tokens('r')")
    wait_until(lambda: "no step ended" in daemon.log)
    agent.run("npuprof.request_tokens('r')")
    wait_until(lambda: "between tokens" in daemon.log)


def test_a_stop_string_is_no_abort_though_the_core_is_drained_first(start_daemon, start_agent):
    daemon = start_daemon(config="recorder = 1m\ntriggers = none")
    core = start_agent(daemon, role="scheduler")
    daemon.wait_for_agents(1)
    front = start_agent(daemon, role="frontend")
    for agent in core, front:
        agent.wait_until_recording()
    with frozen(daemon.process.pid):
        front.run("npuprof.request_arrived('r', 5)")
        core.run("npuprof.request_tokens('r', 2)")
        front.run("npuprof.request_finished('r', 'stop', output_tokens=2)")
        core.run("npuprof.request_tokens('r', 1); npuprof.request_finished('r', 'abort')")

    wait_until(lambda: any(s.value for s in Scrape(daemon).find("npuprof_requests_total")))
    scrape = Scrape(daemon)
    assert scrape("npuprof_requests_total", outcome="finished") == 1
    assert scrape("npuprof_request_duration_seconds_count") == 1
    assert scrape("npuprof_output_tokens_total") == 2
