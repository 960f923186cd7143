"""What the stacks add to findings, on made-up sessions whose times are known exactly."""

import re
import sqlite3
from contextlib import closing

import pytest
from pytest import approx

from harness import editable_spans
from sampled import (
    COMPUTING,
    FORWARD,
    IN_FORWARD,
    MINE,
    SCHEDULER,
    SCHEDULING,
    STANDARD,
    WORKER,
    Doing,
    Script,
    asleep,
)

BURNING = IN_FORWARD.calls("burn")
ENGINES = FORWARD[-1][1]
COPY = f"{STANDARD}/copy.py"
STEPS = 100


@pytest.fixture
def diagnose(daemon):
    def run(script):
        script.store(daemon, "made-up")
        findings = daemon.get("/sessions/made-up/findings")["findings"]
        return {f["rule"]: f for f in findings if f["severity"] != "info"}

    return run


def everywhere(*parts):
    return dict.fromkeys(range(4), parts)


@pytest.mark.parametrize("lag", [None, 0], ids=["host times", "device times"])
@pytest.mark.parametrize(
    ("parts", "name", "owner", "words"),
    [
        ([(BURNING, 30)], "burn", "user", f"burn ({MINE}:7). That is your own code."),
        ([(IN_FORWARD.calls("pad", ENGINES), 30)], "pad", "engine", "That is the engine's code."),
        (
            [(BURNING.calls("deepcopy", COPY), 25), (BURNING, 5)],
            "deepcopy",
            "library",
            "deepcopy (copy.py:7). That is a library's code, called by your own burn",
        ),
        ([(BURNING.calls(f"copy{n}", COPY), 10) for n in range(3)], "burn", "user", "your own"),
    ],
    ids=["user", "engine", "library", "many of a library's"],
)
def test_python_in_every_forward_pass_is_named(diagnose, parts, name, owner, words, lag):
    found = diagnose(Script().steps(STEPS, inside=everywhere(*parts), lag=lag))

    assert list(found) == ["host_bound"]
    finding = found["host_bound"]
    function = finding["evidence"]["functions"][0]
    assert (function["name"], function["owner"]) == (name, owner)
    assert function["ms"] == approx(30 * STEPS, rel=0.02)
    assert "30.0 ms a step went into" in finding["title"] and words in finding["title"]
    assert finding["advice"].startswith("Make burn") == (owner != "engine")
    assert ("Graphs, larger batches" in finding["advice"]) == (owner == "engine")
    if lag is None:
        assert finding["cost_ms"] == approx(31 * STEPS, rel=0.02)  # with the scheduler's own 1 ms


@pytest.mark.parametrize(
    ("parts", "lag"),
    [
        ([(COMPUTING, 30)], None),
        ([(asleep(IN_FORWARD, "await_device"), 30)], None),
        ([(BURNING, 30)], 40),
    ],
    ids=["without the GIL", "asleep, perhaps on a device", "behind the device's work"],
)
def test_time_that_may_be_the_devices_is_no_finding(diagnose, parts, lag):
    assert diagnose(Script().steps(STEPS, inside=everywhere(*parts), lag=lag)) == {}


def test_one_late_sample_is_no_evidence(daemon):
    """On a busy host, a sample also stands for the periods that the sampler slept through."""
    script = Script().steps(STEPS).steps(1, inside={0: [(BURNING, 1)]}).steps(1)
    with closing(sqlite3.connect(script.store(daemon, "made-up"))) as db, db:
        db.execute("""
            INSERT INTO stack_log SELECT 3, 500e6, 200e6, json_array(1000 * k.id + 5)
            FROM stack_kinds k JOIN stack_frames USING (stack) WHERE function = 'burn'
        """)
    ledger = daemon.get("/sessions/made-up/findings")["ledger"]

    lost_ms = sum(entry["ms"] for entry in ledger["decode_ms"] if entry["cause"] == "host_gap")
    assert lost_ms == approx(STEPS + 1)  # the scheduler's 1 ms between steps


@pytest.mark.parametrize(("ranks", "rule"), [((0, 1), "host_bound"), ((1,), "slow_rank")])
def test_the_users_function_is_the_cause_even_while_it_waits_for_a_cpu(diagnose, ranks, rule):
    parts = [(BURNING, 5), (IN_FORWARD.calls("burn", state="runnable"), 25)]
    found = diagnose(Script().steps(STEPS, inside=dict.fromkeys(ranks, parts)))

    assert list(found) == [rule] and "went into burn" in found[rule]["title"]


def test_a_rank_that_alone_runs_the_function_is_slow_even_if_its_peer_seldom_waits(diagnose):
    inside = {0: [(COMPUTING, 28)], 1: [(BURNING, 30)]}
    found = diagnose(Script().steps(STEPS, inside=inside))

    assert list(found) == ["slow_rank"] and found["slow_rank"]["evidence"]["rank"] == 1


@pytest.mark.parametrize(("bursts", "rule"), [(12, "host_bound"), (3, "engine_stall")])
def test_a_function_that_stalls_step_after_step_is_the_hosts_work(diagnose, bursts, rule):
    script = Script()
    for _ in range(bursts):
        script.steps(9).step(inside=everywhere((BURNING, 120)))
    found = diagnose(script.steps(STEPS))

    assert list(found) == [rule]
    assert found[rule]["evidence"]["functions"][0]["name"] == "burn"
    gaps_ms = len(script.batches) * (rule == "host_bound")
    assert found[rule]["cost_ms"] == approx(120 * bursts + gaps_ms, rel=0.02)


@pytest.mark.parametrize(("sampling_ms", "lost_ms"), [(50, 30), (15, 0)])
@pytest.mark.parametrize("calling", [Doing.calls, asleep])
def test_slow_sampling_costs_what_the_device_does_not_hide(diagnose, calling, sampling_ms, lost_ms):
    penalizing = calling(Doing(FORWARD, span="sample"), "penalize")
    found = diagnose(Script().steps(STEPS, lag=20, sampling=[(penalizing, sampling_ms)]))

    assert list(found) == ["host_bound"] * bool(lost_ms)
    for finding in found.values():
        assert finding["evidence"]["functions"][0]["name"] == "penalize"
        assert finding["cost_ms"] == approx((lost_ms + 1) * STEPS, rel=0.03)


def test_a_kv_connector_that_blocks_the_step_is_a_slow_transfer(daemon):
    receiving = asleep(IN_FORWARD.calls("MyConnector.start_load_kv"), "receive")
    path = Script().steps(STEPS, inside=everywhere((receiving, 30))).store(daemon, "made-up")
    with closing(sqlite3.connect(path)) as db, db:
        db.execute(
            "INSERT INTO process_facts SELECT id, 'setting.kv_connector', 'Mine' FROM processes"
        )
    [finding] = daemon.get("/sessions/made-up/findings")["findings"]

    assert finding["rule"] == "kv_transfer_slow" and "receive" in finding["title"]
    assert finding["cost_ms"] == approx(30 * STEPS, rel=0.01)


def test_a_function_with_an_eighth_of_the_time_is_a_note(daemon):
    Script().steps(STEPS, inside=everywhere((BURNING, 10), (COMPUTING, 60))).store(daemon, "small")
    [finding] = daemon.get("/sessions/small/findings")["findings"]

    assert (finding["rule"], finding["severity"]) == ("host_bound", "info")
    assert "10.0 ms a step went into burn" in finding["title"]


def test_a_gap_is_blamed_on_what_ran_in_it(diagnose):
    script = Script().steps(
        STEPS, scheduler=[(asleep(SCHEDULING, "fetch"), 20)], inside=everywhere((COMPUTING, 40))
    )
    finding = diagnose(script)["host_bound"]

    assert [f["name"] for f in finding["evidence"]["functions"]] == ["fetch", "schedule"]
    assert re.search(r"In the scheduler, [\d.]+ ms a step went into fetch", finding["title"])


@pytest.mark.parametrize(
    ("where", "doing"),
    [
        ("inside", BURNING),
        ("inside", asleep(IN_FORWARD, "burn")),
        ("before", Doing(WORKER).calls("burn")),
    ],
)
def test_a_slow_rank_is_named_with_what_its_peers_do_not_do(diagnose, where, doing):
    parts = {"inside": everywhere((COMPUTING, 40)), "before": {}}
    parts[where] = parts[where] | {2: [*parts[where].get(2, ()), (doing, 30)]}
    found = diagnose(Script(ranks=4).steps(STEPS, **parts))

    assert list(found) == ["slow_rank"]
    evidence = found["slow_rank"]["evidence"]
    assert (evidence["rank"], [f["name"] for f in evidence["functions"]]) == (2, ["burn"])
    assert found["slow_rank"]["cost_ms"] == approx(30 * STEPS, rel=0.02)


def test_a_rank_that_collects_garbage_is_not_a_slow_rank_as_well(daemon):
    script = Script()
    for _ in range(10):
        script.steps(10).steps(1, inside={1: [(IN_FORWARD.calls("collect"), 100)]})
    with closing(sqlite3.connect(script.store(daemon, "made-up"))) as db, editable_spans(db):
        db.execute("""INSERT INTO span_rows SELECT 4, 2, end_ns - 100e6, 100e6, NULL
                      FROM batch_rows WHERE end_ns - start_ns > 100e6""")
    [finding] = daemon.get("/sessions/made-up/findings")["findings"]

    assert (finding["rule"], finding["cost_ms"]) == ("gc_pause", approx(1000, rel=0.01))


@pytest.mark.parametrize("state", ["running", None], ids=["woken with the sampler", "unknown"])
def test_a_wait_for_a_cpu_that_the_stacks_cannot_see_goes_by_the_counters(daemon, state):
    """Three quarters of each step were a wait."""
    script = Script(ranks=1).steps(STEPS, before={0: [(Doing(WORKER, state, False), 33)]})
    script.doings[0] = [Doing(doing.stack, state, False) for doing in script.doings[0]]
    metrics = {"busiest_wait_pct": 75, "cpu_pct": 25}
    metrics |= {"throttled_periods_pct": 100, "throttled_time_pct": 75} if state else {}
    with closing(sqlite3.connect(script.store(daemon, "made-up"))) as db, db:
        for name, value in metrics.items():
            sql = "INSERT INTO series (metric, pid) VALUES (?, 103)"
            series = db.execute(sql, [f"process.{name}"]).lastrowid
            rows = [(series, second * 10**9, value) for second in range(6)]
            db.executemany(
                "INSERT INTO sample_rows (series, time_ns, value) VALUES (?, ?, ?)", rows
            )
    finding = daemon.get("/sessions/made-up/findings")["findings"][0]

    assert finding["rule"] == ("cpu_throttled" if state else "cpu_contention")
    assert finding["cost_ms"] == approx(33 * STEPS, rel=0.05)


def stalled(ranks=4, **parts):
    return Script(ranks).steps(30).steps(1, **parts).steps(30)


def members(group):
    return [SCHEDULER if t["rank"] is None else t["rank"] for t in group["threads"]]


def test_a_stall_has_every_stack_and_the_odd_one_first(daemon, diagnose):
    finding = diagnose(stalled(inside={2: [(asleep(IN_FORWARD, "hang"), 2000)]}))["engine_stall"]
    evidence = finding["evidence"]

    assert evidence["rank"] == 2
    assert f"The stack of rank 2 stood in hang ({MINE}:7). That is your own" in finding["title"]
    assert [(members(g), g["frames"][0]["name"], g["is_waiting"]) for g in evidence["stacks"]] == [
        ([2], "hang", False),
        ([SCHEDULER], "sched_yield", True),
        ([0, 1, 3], "all_reduce", True),
    ]
    shown = daemon.cli("diagnose", "made-up").stdout
    assert "Ranks 0, 1 and 3: blocked, in the span forward" in shown


def test_a_scheduler_that_waits_for_the_users_lock(diagnose):
    waiting = asleep(SCHEDULING.calls("admit"), "Event.wait", file=f"{STANDARD}/threading.py")
    finding = diagnose(stalled(scheduler=[(waiting, 6000)]))["engine_stall"]

    assert [members(group) for group in finding["evidence"]["stacks"]] == [
        [SCHEDULER],
        [0, 1, 2, 3],
    ]
    assert finding["evidence"]["functions"][0]["called_by"]["name"] == "admit"


def test_a_stall_in_no_one_function_blames_none(diagnose):
    parts = [(IN_FORWARD.calls(f"part{n}"), 2000) for n in range(3)]
    evidence = diagnose(stalled(inside={2: parts}))["engine_stall"]["evidence"]

    assert members(evidence["stacks"][0]) == [2] and "functions" not in evidence


def test_a_rank_that_was_stopped_with_its_sampler(diagnose):
    finding = diagnose(stalled(inside={1: [(None, 6000)]}))["engine_stall"]

    assert finding["evidence"]["rank"] == 1 and "No thread of rank 1 ran" in finding["title"]


@pytest.mark.parametrize(("file", "rank"), [(MINE, 1), (ENGINES, None)])
def test_of_two_ranks_that_both_seem_busy_only_the_users_code_is_blamed(diagnose, file, rank):
    inside = {
        0: [(asleep(IN_FORWARD, "to_list", file=ENGINES), 6000)],
        1: [(asleep(IN_FORWARD, "hang", file=file), 6000)],
    }
    evidence = diagnose(stalled(ranks=2, inside=inside))["engine_stall"]["evidence"]

    assert (evidence["rank"], len(evidence["stacks"])) == (rank, 3)
