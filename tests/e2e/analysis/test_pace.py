"""Devices that run behind their hosts: the example engine in virtual time, against its truth."""

import json

import pytest
from pytest import approx

import injections

STEP_MS = 20
ENGINE = {"virtual": 1, "await_window": 1, "kv_blocks": 50000, "ranks": 2, "faulty_rank": 1}
LOAD = {"clients": 4, "requests": 12, "input_tokens": 64, "output_tokens": 40}
DEVICE = {"step_us": 1000 * STEP_MS, "token_us": 0, "launch_us": 8000, "host_us": 500}

both_schedulers = pytest.mark.parametrize("ahead", [0, 1], ids=["in turn", "ahead"])


class Served:
    def __init__(self, daemon, report):
        self.truth, self.latency_ms = report["device"], 1000 * sum(report["latencies"])
        self.summary = daemon.get("/sessions/latest/summary")
        diagnosis = daemon.get("/sessions/latest/findings")
        self.warnings = {f["rule"]: f for f in diagnosis["findings"] if f["severity"] != "info"}
        self.checked = diagnosis["checked"]
        self.reasons = {entry["rule"]: entry["reason"] for entry in diagnosis["not_checked"]}


@pytest.fixture
def serve(daemon, example_engine):
    def run(**options):
        plan = injections.Run(ENGINE | LOAD | DEVICE | options)
        return Served(daemon, injections.serve(daemon, example_engine, plan)[1][0])

    return run


@both_schedulers
@pytest.mark.parametrize(
    "options",
    [
        {"host_us": 4000, "clients": 0, "rate": 1},  # idle between requests, which is no gap
        {"host_us": 45000, "input_tokens": 2000, "output_tokens": 2, "clients": 1, "think_ms": 300},
        {"graph_tokens": 3, "eager_us": 30000, "clients": 0, "rate": 3, "jitter_pct": 10},
    ],
    ids=["idling", "chunks", "some eager"],
)
def test_gaps_and_paces_are_the_devices_own(daemon, serve, ahead, options):
    served = serve(schedule_ahead=ahead, **options)
    pace, truth = served.summary["pace"], served.truth
    gap_share = truth["gap_ms"] / (truth["gap_ms"] + truth["step_ms"])
    host_share = truth["host_paced_steps"] / truth["steps"]

    assert pace["timed_steps"] == truth["steps"]
    assert pace["device_gap_ms"]["mean"] * (truth["steps"] - 1) == approx(truth["gap_ms"], abs=0.01)
    [whole] = daemon.get("/sessions/latest/timeline", interval="1h")["intervals"]
    for figures in pace, whole:
        assert figures["device_gap_share"] == approx(gap_share, abs=1e-5)
        assert figures["host_paced_share"] == approx(host_share, abs=0.02)  # near ties


@pytest.mark.parametrize("device_times", [0, 1])
def test_a_step_that_was_scheduled_ahead_takes_its_own_time(daemon, serve, device_times):
    summary = serve(schedule_ahead=1, device_times=device_times).summary
    pace = summary["pace"]

    assert summary["batches"]["decode"]["step_ms"]["p50"] == summary["itl_ms"]["p50"] == STEP_MS
    assert pace["in_flight_ms"]["p50"] == 2 * STEP_MS - 0.5
    assert pace["overlapped_steps"] == summary["batches"]["count"] - 1
    assert pace["host_paced_share"] == (0 if device_times else None)
    batches = daemon.get("/sessions/latest/batches", offset=1)["batches"]
    assert {batch["step_ms"] for batch in batches} == {STEP_MS}
    shown = daemon.cli("show").stdout
    assert "waited for the one before" in shown
    assert ("by the host in 0" in shown) == device_times
    table = daemon.download("request_summary.csv").decode()
    means = {line.split(",")[0]: line.split(",")[1] for line in table.splitlines()}
    assert float(means["exec_time (ms)"]) <= float(means["total_time (ms)"])


@both_schedulers
@pytest.mark.parametrize(("launch_ms", "work_ms"), [(19.5, 19), (19.5, 5), (60, 20)])
def test_a_host_that_launches_all_through_the_step_sets_the_pace(serve, ahead, launch_ms, work_ms):
    served = serve(schedule_ahead=ahead, launch_us=int(1000 * launch_ms), step_us=1000 * work_ms)

    assert list(served.warnings) == ["host_bound"]
    evidence = served.warnings["host_bound"]["evidence"]
    assert evidence["host_paced_share"] == 1
    assert evidence["launch_ms_per_step"] == approx(launch_ms, rel=0.03)


@both_schedulers
def test_without_device_times_long_launches_are_not_checked(serve, ahead):
    served = serve(schedule_ahead=ahead, launch_us=19500, device_times=0)
    assert "device times" in served.reasons["host_bound"]
    assert "host_bound" in serve(schedule_ahead=ahead, device_times=0).checked


def test_a_step_that_may_have_waited_for_its_device_has_no_pace(daemon, serve):
    before = serve().summary["pace"]
    injections.alter(daemon, "UPDATE rank_step_rows SET host_launched_ns = NULL")
    summary = daemon.get("/sessions/latest/summary")

    assert summary["pace"] == before | {"timed_steps": 0, "host_paced_share": None}
    assert "host_bound" not in json.dumps(summary["findings"])


@both_schedulers
@pytest.mark.parametrize("device_times", [0, 1])
@pytest.mark.parametrize("slower_ms", [4, 8])
def test_a_slower_launch_that_the_device_hides_is_no_finding(serve, ahead, device_times, slower_ms):
    options = {"schedule_ahead": ahead, "device_times": device_times}
    served = serve(slow_launch_us=1000 * slower_ms, **options)

    assert served.latency_ms == approx(serve(**options).latency_ms)
    assert served.warnings == {}


@both_schedulers
@pytest.mark.parametrize("slower_ms", [16, 50])
def test_a_launch_that_outlasts_the_device_names_its_rank(serve, ahead, slower_ms):
    healthy = serve(schedule_ahead=ahead)
    served = serve(schedule_ahead=ahead, slow_launch_us=1000 * slower_ms)

    assert list(served.warnings) == ["slow_rank"]
    finding = served.warnings["slow_rank"]
    assert finding["evidence"].items() >= {"rank": 1, "late_side": "host"}.items()
    assert "up to" in finding["title"]
    assert served.latency_ms - healthy.latency_ms <= finding["cost_ms"] < served.latency_ms


def test_a_late_start_costs_only_where_the_device_has_no_work_left(serve):
    late = serve(late_pct=30)
    assert list(late.warnings) == ["slow_rank"]
    added_ms = late.latency_ms - serve().latency_ms
    assert late.warnings["slow_rank"]["cost_ms"] == approx(added_ms, rel=0.1)

    assert serve(late_pct=30, schedule_ahead=1).warnings == {}


def test_the_gap_on_the_device_costs_what_it_added(serve):
    slow = serve(host_us=10000)
    added_ms = slow.latency_ms - serve(host_us=0).latency_ms

    assert slow.warnings["host_bound"]["cost_ms"] == approx(added_ms, rel=0.05)


@pytest.mark.parametrize(("prepare_ms", "host_paced_share"), [(8, 0), (30, 1)])
def test_inputs_that_are_slow_to_prepare_cost_what_they_added(serve, prepare_ms, host_paced_share):
    graphs = {"launch_us": 100, "host_us": 0}
    slow = serve(prepare_us=1000 * prepare_ms, **graphs)
    added_ms = slow.latency_ms - serve(**graphs).latency_ms

    assert slow.warnings["host_bound"]["cost_ms"] == approx(added_ms, rel=0.05)
    assert slow.summary["pace"]["host_paced_share"] == host_paced_share
    ahead = serve(prepare_us=1000 * prepare_ms, schedule_ahead=1, **graphs)
    assert ("host_bound" in ahead.warnings) == (prepare_ms > STEP_MS)


GROWING = {"clients": 0, "rate": 6, "requests": 60, "graph_tokens": 4, "input_tokens": 2}


@pytest.mark.parametrize("eager_ms", [20, 60])
def test_steps_that_ran_eagerly_are_evidence_of_a_graph_miss(serve, eager_ms):
    served = serve(eager_us=1000 * eager_ms, **GROWING)

    assert list(served.warnings) == ["graph_miss"]
    evidence = served.warnings["graph_miss"]["evidence"]
    assert (evidence["largest_fast_tokens"], evidence["smallest_eager_tokens"]) == (4, 5)
    assert evidence["step_ms_above"] == approx(8 + eager_ms, rel=0.03)


def test_eager_steps_that_cost_nothing_are_no_graph_miss(serve):
    served = serve(eager_us=5000, **GROWING)
    assert served.warnings == {} and "graph_miss" in served.checked


@pytest.mark.parametrize(
    "change",
    [
        "INSERT INTO process_facts SELECT process, 'setting.enforce_eager', 'true' FROM schedulers",
        "UPDATE batch_rows SET is_graph = 0",
        "UPDATE batch_rows SET is_graph = 1",
    ],
)
def test_a_jump_that_graphs_do_not_explain_is_no_graph_miss(daemon, serve, change):
    assert "graph_miss" in serve(eager_us=60000, device_times=0, **GROWING).warnings

    injections.alter(daemon, change)
    assert "graph_miss" not in json.dumps(daemon.get("/sessions/latest/findings")["findings"])


def test_under_tensor_parallelism_a_slow_card_is_not_ruled_out(daemon, serve):
    assert "slow_rank" in serve().checked

    injections.alter(
        daemon,
        "INSERT INTO process_facts SELECT process, 'setting.tp_size', '2' FROM schedulers",
    )
    unchecked = daemon.get("/sessions/latest/findings")["not_checked"]
    assert "only kernels" in next(it["reason"] for it in unchecked if it["rule"] == "slow_rank")


@both_schedulers
@pytest.mark.parametrize(("place", "state"), [(1, "not_entered"), (2, "in_step"), (0, None)])
def test_a_stall_names_the_rank_that_was_behind(serve, ahead, place, state):
    stall = {"stall_step": 30, "stall_ms": 9000, "stall_place": place}
    finding = serve(ranks=4, faulty_rank=2, schedule_ahead=ahead, **stall).warnings["engine_stall"]
    evidence = finding["evidence"]

    assert sorted(rank["rank"] for rank in evidence["ranks"]) == [0, 1, 2, 3]
    suspects = [(rank["rank"], rank["state"]) for rank in evidence["ranks"] if rank["suspect"]]
    assert suspects == ([(2, state)] if state else [])
    assert evidence["rank"] == evidence["device"] == (2 if state else None)
    assert ("rank 2 (NPU 2)" if state else "none stands out") in finding["title"]


def test_the_trace_has_each_ranks_device_under_its_host(daemon, serve):
    steps = serve(schedule_ahead=1).truth["steps"]
    events = json.loads(daemon.download("trace_view.json"))["traceEvents"]
    names = {(e["pid"], e["tid"]): e["args"]["name"] for e in events if e["name"] == "thread_name"}

    for (pid,) in daemon.sql("SELECT pid FROM processes WHERE rank NOT NULL"):
        assert [name for track, name in names.items() if track[0] == pid][-2:] == [
            "host 1",
            "device 1",
        ]
        slices = [e for e in events if e.get("cat") == "device" and e["pid"] == pid]
        assert [e["args"]["batch_id"] for e in slices] == list(range(1, steps + 1))
        assert {e["dur"] for e in slices} == {1000 * STEP_MS}
    assert {e["args"]["pace"] for e in events if e.get("cat") == "batch"} == {"device"}


def test_a_comparison_shows_the_gaps(daemon, serve):
    before = serve(host_us=1000).summary["session"]["id"]
    serve(host_us=5000)
    metrics = daemon.get("/sessions/latest/compare", baseline=before)["metrics"]
    [gap] = (row for row in metrics if row["metric"] == "pace.device_gap_ms.mean")

    assert gap["b"] - gap["a"] == approx(4, abs=0.05)
