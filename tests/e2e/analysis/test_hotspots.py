"""npuprof hotspots and the stacks' exports, on made-up sessions whose times are known exactly."""

import contextlib
import re
import shutil
import sqlite3
from collections import Counter

import pytest
from pytest import approx

import perfetto
from harness import Daemon
from sampled import (
    IN_FORWARD,
    MINE,
    QUEUE,
    SCHEDULING,
    SERVING,
    SITE,
    STANDARD,
    Script,
    asleep,
)

BURNING = IN_FORWARD.calls("Hook.burn")
WALKING = SCHEDULING.calls("walk", line=1).calls("visit").calls("walk", line=2)
ENCODING = SERVING.calls("log_request").calls("dumps", f"{STANDARD}/json/__init__.py", 231)
AWKWARD = 'a;b "c"\n\x1b[2J 模型'


def usual_script(burn_ms=30, prefix=""):
    """Rank 1 burns in each of 40 steps. In the last 10 the scheduler also sleeps."""
    script = Script(prefix=prefix)
    parts = {"inside": {1: [(BURNING, burn_ms)]}, "front": [(ENCODING, 3)]}
    script.idle(500, scheduler_does=SCHEDULING)
    script.steps(30, scheduler=[(WALKING, 2)], **parts)
    script.mark("late")
    script.steps(10, scheduler=[(WALKING, 2), (asleep(SCHEDULING, "nap"), 50)], **parts)
    script.idle(5000)
    return script


@pytest.fixture(scope="module")
def daemon(prefix, tmp_path_factory):
    with contextlib.closing(Daemon(prefix, tmp_path_factory.mktemp("daemon")).launch()) as daemon:
        yield daemon


@pytest.fixture(scope="module")
def path(daemon):
    return usual_script().store(daemon, "usual")


@pytest.fixture
def ask(daemon, path):
    return lambda session="usual", **params: daemon.get(f"/sessions/{session}/hotspots", **params)


def column(answer, field="self_ms"):
    return {f["name"]: f[field] for f in answer["functions"] if f[field]}


def by_name(answer):
    return {function["name"]: function for function in answer["functions"]}


def test_what_costs_the_service_comes_first_and_waiting_does_not_count(ask):
    answer = ask()
    own = {"burn": 1200, "linear": 800, "nap": 500, "dumps": 120, "walk": 80, "schedule": 40}

    assert list(column(answer).items()) == list(own.items())
    assert answer["functions"][0] == {
        "name": "burn",
        "qualified_name": "Hook.burn",
        "file": MINE,
        "line": 7,
        "module": MINE,
        "owner": "user",
        "self_ms": 1200,
        "total_ms": 1200,
        "self_ms_per_step": 30,
        "total_ms_per_step": 30,
        "self_share": approx(1200 / 2740, abs=1e-6),
        "total_share": approx(1200 / 2740, abs=1e-6),
        "self_error_ms": approx(1.96 * 1200**0.5),
        "states_ms": {"running": 1200, "gil": 0, "runnable": 0, "blocked": 0},
        "processes": 1,
    }
    assert by_name(answer)["linear"]["self_ms_per_step"] == 10  # in each of the two ranks
    assert answer["time_ms"] + answer["idle_ms"] == approx(4 * 1000 * answer["duration_s"])
    assert ask(idle="true")["functions"][0]["name"] == "sched_yield"


def test_recursion_counts_once_and_the_line_is_the_costliest(ask):
    functions = by_name(ask())

    assert [functions["walk"][field] for field in ("self_ms", "total_ms", "line")] == [80, 80, 2]
    assert functions["schedule"]["total_ms"] == 40 + 80 + 500
    assert list(column(ask(sort="total", limit=1), "total_ms").values()) == [2000]


def test_owners_go_by_the_packages_folders_and_not_by_their_names(ask):
    found = {f["qualified_name"]: (f["owner"], f["module"]) for f in ask()["functions"]}

    assert found["Scheduler.schedule"] == ("engine", "vllm/v1/core/scheduler.py")
    assert found["linear"] == ("library", "torch/nn/functional.py")
    assert found["dumps"] == ("library", "json/__init__.py")
    assert found["Server.run"] == ("library", "uvicorn/server.py")
    assert found["nap"] == ("user", MINE)


@pytest.mark.parametrize(
    ("params", "steps", "own"),
    [
        ({"rank": 0}, 40, {"linear": 400}),
        ({"role": "front", "instance": "model"}, 40, {"dumps": 120}),
        ({"role": "worker", "phase": "late"}, 10, {"burn": 300, "linear": 200}),
        ({"role": "worker", "phase": "prefill"}, 1, {"burn": 30, "linear": 20}),
        ({"rank": 1, "steps": "decode,usual"}, 29, {"burn": 870, "linear": 290}),
        ({"role": "scheduler", "steps": "slow"}, 10, {"nap": 500, "walk": 20, "schedule": 10}),
        ({"rank": 1, "from": "500ms", "to": "586ms"}, 2, {"burn": 60, "linear": 20}),
        ({"from": "1h"}, 0, {}),
    ],
)
def test_filters(ask, params, steps, own):
    answer = ask(**params)
    assert (answer["steps"], column(answer)) == (steps, own)


def test_only_steps_whose_pace_the_host_set(daemon, ask):
    script = Script(ranks=1)
    script.steps(30, inside={0: [(IN_FORWARD.calls("hidden"), 5)]}, lag=20)
    script.steps(20, inside={0: [(BURNING, 30)]}, lag=0)
    script.store(daemon, "paced")

    assert column(ask("paced", rank=0, steps="host_paced")) == {"burn": 600, "linear": 200}
    assert column(ask("paced", rank=0, steps="device_paced")) == {"linear": 300, "hidden": 150}


def test_a_wait_that_the_user_added_is_a_hot_spot_and_the_engines_is_not(daemon, ask):
    lock = {"file": f"{STANDARD}/threading.py"}
    sync = {"file": f"{SITE}/torch_npu/npu/streams.py"}
    script = Script(ranks=1).steps(
        10,
        scheduler=[
            (asleep(SCHEDULING, "Condition.wait", **lock), 7),
            (asleep(SCHEDULING.calls("fetch"), "Condition.wait", **lock), 3),
        ],
        front=[(asleep(SERVING, "look_up"), 4)],
        inside={
            0: [
                (asleep(IN_FORWARD, "Event.synchronize", **sync), 6),
                (asleep(IN_FORWARD.calls("peek"), "Event.synchronize", **sync), 2),
            ]
        },
    )
    script.store(daemon, "waits")

    own = {"linear": 100, "look_up": 40, "wait": 30, "synchronize": 20, "schedule": 10}
    assert column(ask("waits")) == own


def test_the_difference_between_ranks_steps_phases_and_sessions(daemon, ask, cli, path):
    def changes(**params):
        answer = ask(**params)
        assert answer["change_unit"] == "ms_per_step"
        return column(answer, "self_change")

    assert changes(rank=1, baseline_rank=0) == {"burn": 30}
    assert changes(rank=0, baseline_rank=1) == {"burn": -30}
    assert changes(steps="slow", baseline_steps="usual") == {"nap": 50}
    assert changes(phase="late", baseline_phase="prefill") == {"nap": 50}

    other = usual_script(burn_ms=18, prefix="/elsewhere").store(daemon, "other")
    assert changes(baseline="other") == {"burn": 12}
    for session, baseline in ("usual", "other"), (path, "other"), ("usual", other):
        assert cli.json("hotspots", session, "--baseline", baseline) == ask(baseline="other")
    assert re.search(r"\+12\.00 .* Hook.burn", cli("hotspots", path, "--baseline", other).stdout)
    [burn] = cli.json("compare", other, path)["functions"]
    assert (burn["name"], burn["self_change"], burn["unit"]) == ("burn", 12, "ms_per_step")
    assert cli.json("compare", other, path, "--from", 9999)["functions"] == []


def test_the_command_gives_the_same_from_a_file(npuprof, ask, path):
    assert npuprof.json("hotspots", path) == ask()
    shown = npuprof("hotspots", path, "--limit", 2).stdout
    assert re.search(rf"1200 .* 30.00 +running +user +Hook.burn \({MINE}:7\)\n.* linear ", shown)


@pytest.mark.parametrize(
    ("params", "code"),
    [
        ({"rank": 5}, "no_such_process"),
        ({"instance": "other"}, "no_such_instance"),
        ({"phase": "early"}, "no_such_phase"),
        ({"steps": "host_paced"}, "no_device_times"),
        ({"steps": "decode", "baseline_steps": "mixed"}, "no_samples"),
        ({"baseline": "absent"}, "no_such_session"),
    ],
)
def test_a_question_without_an_answer_is_refused(daemon, path, params, code):
    reply = daemon.request("GET", "/sessions/usual/hotspots", **params)
    assert (reply.status // 100, reply.error["code"]) == (4, code)


def test_a_session_without_stacks_says_so(daemon, cli, ask):
    daemon.start()
    daemon.stop()
    assert ask("latest")["functions"] == []
    assert "has no stacks" in cli("hotspots").stdout


def test_the_views_give_each_samples_state_step_and_span(npuprof, path):
    def rows(sql):
        return [tuple(row.values()) for row in npuprof.json("sql", path, sql)]

    assert rows(
        "SELECT batch_id, rank, state, span, sum(duration_ns) / 1e6 FROM stack_samples "
        "WHERE function IN ('Hook.burn', 'nap') GROUP BY 1, 2, 3, 4"
    ) == [
        row
        for batch in range(1, 41)
        for row in [(batch, None, "blocked", None, 50), (batch, 1, "running", "forward", 30)]
        if batch > 30 or row[1]
    ]
    outside = "SELECT count(*) FROM stack_samples WHERE rank = 0 AND batch_id IS NULL"
    assert rows(outside) == [(500 + 3 + 5000,)]
    assert rows(
        "SELECT DISTINCT caller.function FROM stack_samples JOIN stack_frames own USING (stack) "
        "JOIN stack_frames caller ON caller.stack = own.caller WHERE own.function = 'dumps'"
    ) == [("log_request",)]


def test_folded_stacks(daemon, npuprof, ask, path, tmp_path):
    folded = daemon.download("stacks.folded", "usual").decode()
    own = Counter()
    for line in folded.splitlines():
        stack, time_ms = line.rsplit(" ", 1)
        own[re.search(r"(\w+) \([^;]*$", stack)[1]] += int(time_ms)

    assert own == column(ask())
    assert (
        "model: rank 1;worker_busy_loop (vllm/v1/executor/multiproc_executor.py);"
        f"Runner.execute_model (vllm/v1/worker/runner.py);Hook.burn ({MINE}) 1200\n"
    ) in folded
    assert npuprof("hotspots", path, "--format", "folded").stdout == folded
    npuprof("export", path, "-o", tmp_path)
    assert (tmp_path / "stacks.folded").read_text() == folded
    assert (tmp_path / "stacks.pb.gz").read_bytes() == daemon.download("stacks.pb.gz", "usual")


def test_the_trace_has_the_samples(daemon, ask, tmp_path):
    trace = daemon.download("trace_view.json", "usual", layers="stacks,spans")
    own = Counter()
    for name, _, duration_ns, _ in perfetto.load(trace, tmp_path)["stack"]:
        own[name] += duration_ns / 1e6

    every = ask(idle="true")["functions"]
    assert own == {f["qualified_name"]: f["self_ms"] for f in every if f["self_ms"]}
    assert b'"stack"' not in daemon.download("trace_view.json", "usual", layers="spans")


@pytest.mark.parametrize("wait", ["acquire_read", "spin_until_readable", "_wait_until_readable"])
def test_polling_for_the_ranks_is_idle_whoever_made_it_sleep(daemon, ask, wait):
    polling = asleep(SCHEDULING.calls(f"MessageQueue.{wait}", QUEUE), "patched_yield")
    Script(ranks=1).steps(3, scheduler=[(polling, 50)]).store(daemon, wait)

    assert "patched_yield" not in by_name(ask(wait))
    assert by_name(ask(wait, idle="true"))["patched_yield"]["self_ms"] == 150


def test_names_stay_text(daemon, npuprof, ask):
    script = Script(ranks=1).steps(3, scheduler=[(SCHEDULING.calls(AWKWARD, AWKWARD), 50)])
    path = script.store(daemon, "awkward")

    assert ask("awkward")["functions"][0]["name"] == AWKWARD
    assert "\x1b" not in npuprof("hotspots", path).stdout
    lines = daemon.download("stacks.folded", "awkward").decode().splitlines()
    assert [line.count(";") for line in lines] == [2, 3, 3]


@pytest.mark.parametrize(
    "damage",
    [
        "UPDATE stack_nodes SET parent = id",
        "UPDATE stack_nodes SET parent = 1000 - id, frame = frame + id % 2 * 1000",
        "UPDATE stack_kinds SET stack = -stack WHERE id % 2; UPDATE stack_kinds SET state = x'ff'",
        "UPDATE stack_log SET entries = '[1e400,-5,99999999999999999999999,' || entries",
        "UPDATE stack_log SET entries = '[99999999999999999999999,1000', period_ns = 1 << 62",
        "UPDATE stack_log SET start_ns = iif(rowid % 2, 1, -1) << 62, period_ns = -1",
        "UPDATE frames SET function = x'ff00', file = printf('%.99999c', '/'), line = 1 << 40",
        "DELETE FROM threads",
        "WITH RECURSIVE n(i) AS (SELECT 1000 UNION ALL SELECT i + 1 FROM n WHERE i < 5000) "
        "INSERT INTO stack_nodes SELECT i, i - 1, 1 FROM n; UPDATE stack_kinds SET stack = 4000",
    ],
)
def test_damaged_stacks_are_survived(npuprof, path, tmp_path, damage):
    copy = shutil.copy(path, tmp_path)
    with contextlib.closing(sqlite3.connect(copy)) as db:
        db.executescript(damage)

    assert all(f["self_ms"] <= f["total_ms"] for f in npuprof.json("hotspots", copy)["functions"])
    npuprof("export", copy, "-o", tmp_path / "out")
