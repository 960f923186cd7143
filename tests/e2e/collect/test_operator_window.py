"""level=operator: in real vLLM with torch.profiler, and in workers with a stand-in torch_npu."""

import csv
import json
import os
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

import vllm_server
from harness import assert_balanced, query, wait_until
from harness.support import SHARED
from npu_standin import Machine
from vllm_server import Server, words

KERNELS = """\
Name,Type,Accelerator Core,Start Time(us),Duration(us)
MatMul1,MatMul,AI_CORE,1736413971411629.128,7.5
Add1,Add,AI_VECTOR_CORE,1736413971411729.128,2.5
"""
WORKER = """
    import torch, torch_npu
    from npuprof import operators
    from torch_npu.profiler import calls
    torch.npu.set_device(0)
    operators.offer(lambda frame: frame.f_back is None)  # it waits for the test's next line

    def run_steps(count):
        for _ in range(count):
            operators.begin_step()
            with npuprof.span("forward"):
                pass
            operators.between_steps()
"""


@pytest.fixture
def capture(tmp_path):
    """What the stand-in's parser gives."""
    output = tmp_path / "capture/ASCEND_PROFILER_OUTPUT"
    output.mkdir(parents=True)
    (output / "kernel_details.csv").write_text(KERNELS)
    return output.parent


@pytest.fixture
def scratch(tmp_path):
    (tmp_path / "scratch").mkdir()
    return tmp_path / "scratch"


@pytest.fixture
def hold(tmp_path):
    """While this file exists, the parser does not finish."""
    yield tmp_path / "hold"
    (tmp_path / "hold").unlink(missing_ok=True)


@pytest.fixture
def start_worker(prefix, tmp_path, start_agent, capture, scratch, hold):
    machine = Machine(prefix, tmp_path)

    def start(daemon, rank=0, **variables):
        env = {
            **machine.env(daemon.env),
            "PYTHONDONTWRITEBYTECODE": 1,
            "TMPDIR": scratch,
            "STANDIN_CAPTURE": capture,
            "STANDIN_HOLD": hold,
            **variables,
        }
        worker = start_agent(daemon, env={k: str(v) for k, v in env.items()}, rank=rank)
        worker.run(WORKER)
        wait_until(lambda: worker.pid in [a["pid"] for a in daemon.get("/agents")["agents"]])
        return worker

    return start


def captures(daemon, session="latest"):
    return daemon.get(f"/sessions/{session}/summary")["operator_captures"]


def wait_for_states(daemon, *states):
    wait_until(lambda: tuple(row["state"] for row in captures(daemon)) == states, str(states))
    return captures(daemon)


def wait_until_tidy(daemon, scratch):
    wait_until(lambda: not os.listdir(scratch) + os.listdir(daemon.state / "deliveries"))
    assert not list(daemon.state.glob("sessions/*.new*"))


@pytest.mark.vllm
def test_vllms_operators_are_in_their_batches_twice_in_a_row(daemon, tmp_path, scratch):
    vllm_server.require()
    prompt = words(23)
    # vLLM's sockets would follow TMPDIR, which may be too deep for a socket's path.
    env = {**daemon.env, "TMPDIR": str(scratch), "VLLM_RPC_BASE_PATH": str(daemon.socket.parent)}
    with Server(env, tmp_path / "vllm.log") as server:
        expected = server.wait_until_ready().complete(prompt, 12, ignore_eos=True).texts
        # The second request is over before the ten steps are, so that its worker falls idle.
        for length, tokens, steps in (29, 14, 10), (37, 4, 4):
            assert daemon.start(level="operator", shapes=True)["warnings"] == []
            completion = server.complete(words(length), tokens, ignore_eos=True)
            summary = daemon.stop()
            assert summary["session"]["level"] == "operator"
            assert summary["requests"]["output_tokens"] == tokens
            assert assert_balanced(summary)["dropped"] == 0

            result = daemon.cli("stop", "--wait", "--json")
            assert result.returncode == 0, result.stdout + result.stderr
            [row] = json.loads(result.stdout)["operator_captures"]
            assert (row["state"], row["steps"], row["rank"]) == ("imported", steps, 0)
            assert_in_their_batches(daemon, completion, steps)
            [(spans_ms,)] = daemon.sql(
                "SELECT sum(end_ns - start_ns) / 1e6 FROM spans WHERE name GLOB 'operator_prof*'"
            )
            assert 0 < spans_ms <= row["pause_ms"] + 0.001
        assert server.complete(prompt, 12, ignore_eos=True).texts == expected
        wait_until(lambda: not list(scratch.glob("npuprof-operators-*")))


def assert_in_their_batches(daemon, completion, steps):
    """A step looks its tokens up once, so the shape of that operator says which batch it is of."""
    rows = daemon.sql(
        "SELECT b.tokens, o.input_shapes, o.start_ns BETWEEN b.start_ns AND b.end_ns, r.request_id "
        "FROM operators o LEFT JOIN batches b ON b.id = o.batch_id "
        "LEFT JOIN batch_requests r ON r.batch_id = b.id "
        "WHERE o.name = 'aten::embedding' ORDER BY o.start_ns"
    )
    assert [row[0] for row in rows] == [completion.input_tokens] + [1] * (steps - 1)
    for tokens, shapes, is_inside, request in rows:
        assert shapes.split(";")[1] == str(tokens)
        assert is_inside
        assert completion.name in request
    assert daemon.sql("SELECT count(DISTINCT batch_id) FROM operators") == [(steps,)]


def test_real_captures_arrive_whole_from_each_rank(daemon, start_worker, scratch):
    folders = [SHARED / f"data/ascend/text-level1/rank{rank}_ascend_pt" for rank in (0, 1)]
    if not folders[0].exists():
        pytest.skip(f"{folders[0]} is absent")
    workers = [start_worker(daemon, r, STANDIN_CAPTURE=f) for r, f in enumerate(folders)]
    daemon.start(level="operator")
    for worker in workers:
        worker.run("run_steps(10)")
    daemon.stop()

    wait_for_states(daemon, "imported", "imported")
    ranks = daemon.get("/sessions/latest/summary")["ranks"]
    for rank, folder in zip(ranks, folders, strict=True):
        with (folder / "ASCEND_PROFILER_OUTPUT/step_trace_time.csv").open() as file:
            [vendors] = csv.DictReader(file)
        assert rank["computing_us"] == pytest.approx(float(vendors["Computing"]), abs=0.1)
    wait_until_tidy(daemon, scratch)


def test_the_options_reach_the_chosen_ranks_for_ten_steps(daemon, start_worker):
    left_out, chosen = start_worker(daemon, 0), start_worker(daemon, 1)
    reply = daemon.start(level="Level2", aic_metrics="Memory", memory=True, ranks=[1, 7])
    assert ["rank 7" in warning for warning in reply["warnings"]] == [True]

    options = {"record_shapes": False, "profile_memory": True, "with_stack": False}
    start = ["start", {**options, "experimental_config": ["Level2", "Memory"]}]
    assert chosen.run("run_steps(9); result = calls") == [start]
    assert chosen.run("run_steps(1); result = calls") == [start, ["stop"]]
    assert chosen.run("run_steps(20); result = calls") == [start, ["stop"]]
    assert left_out.run("run_steps(3); result = calls") == []
    result = daemon.cli("stop", "--wait")

    assert result.returncode == 0, result.stderr
    assert "imported" in result.stdout
    assert "paused the model" in result.stdout
    assert daemon.sql("SELECT rank, name FROM operators") == [(1, "MatMul1"), (1, "Add1")]
    assert daemon.sql("SELECT count(*) FROM spans WHERE name = 'forward'") == [(33,)]


@pytest.mark.parametrize("chip", ["310P", "910"])
def test_a_chip_that_cannot_tell_gives_no_false_zero(start_daemon, start_worker, tmp_path, chip):
    script = tmp_path / "script"
    env = {"NPUPROF_SIM": f"chip={chip} cards=2 profiling", "NPUPROF_SIM_FILE": str(script)}
    daemon = start_daemon(env=env)
    worker = start_worker(daemon)
    script.write_text(f"process={worker.pid}@0")
    wait_until(lambda: daemon.get("/agents")["agents"][0]["device"] == 0)

    def times(metric, device):
        sql = "SELECT time_ns FROM samples WHERE metric = ? AND device = ? AND time_ns > ?"
        return [time_ns for (time_ns,) in daemon.sql(sql, f"npu.{metric}", device, begun_ns)]

    daemon.start(level="operator", duration=60, num_steps=2)
    worker.run("run_steps(1)")
    begun_ns = time.time_ns()
    wait_until(lambda: len(times("health", 0)) > 2 and times("aicore_util_pct", 1))
    assert "npu.aicore_util_pct" not in daemon.get("/devices")["devices"][0]["metrics"]
    assert times("aicore_util_pct", 0) == times("vector_util_pct", 0) == []
    worker.run("run_steps(1)")
    daemon.cli("stop", "--wait")
    wait_until(lambda: "npu.aicore_util_pct" in daemon.get("/devices")["devices"][0]["metrics"])


def test_replicas_keep_their_operators_apart(daemon, start_worker):
    first, second = start_worker(daemon, 0), start_worker(daemon, 0)
    second.run("npuprof.describe('job_rank', '1')")
    for ranks, expected in ([0, 1], [(0,), (1,)]), ([1], [(1,)]):
        assert not daemon.start(level="operator", ranks=ranks).get("warnings")
        for worker in first, second:
            worker.run("run_steps(10)")
        assert daemon.cli("stop", "--wait").returncode == 0
        assert daemon.sql("SELECT DISTINCT rank FROM operators ORDER BY 1") == expected


def test_stop_does_not_wait_for_an_idle_worker_or_its_parser(daemon, start_worker, hold, scratch):
    worker = start_worker(daemon)
    hold.touch()
    daemon.start(level="operator")
    worker.run("run_steps(2)")
    wait_until(lambda: [row["steps"] for row in captures(daemon)] == [2], "a report")
    summary = daemon.stop()
    assert summary["operator_captures"][0]["pause_ms"] > 0
    assert any("still to come" in warning for warning in summary["receipt"]["warnings"])

    assert wait_for_states(daemon, "parsing")[0]["steps"] == 2
    assert worker.run("import signal; result = signal.getsignal(signal.SIGURG)") == 0
    worker.close = worker.process.kill  # its child holds its output open
    worker.process.kill()
    with ThreadPoolExecutor(1) as pool:
        settled = pool.submit(wait_for_states, daemon, "imported")
        hold.unlink()
        while not settled.done():
            copy = hold.with_name("copy.db")
            copy.write_bytes(daemon.download("session.db"))
            assert query(copy, "SELECT count(*) FROM operators") in ([(0,)], [(2,)])
    assert settled.result()[0]["error"] is None
    wait_until_tidy(daemon, scratch)


@pytest.mark.parametrize("steps_before", [0, 2])
def test_an_operators_failure_reaches_the_engine(daemon, start_worker, steps_before):
    """torch_npu raises it only once, and the profiler's start or stop is the next to ask."""
    worker = start_worker(daemon)
    daemon.start(level="operator", num_steps=2)
    worker.wait_until_recording()
    worker.run(f"""
        for _ in range({steps_before}):
            operators.begin_step()
        torch_npu.standin.fail("MatMul")
        try:
            operators.begin_step()
        except RuntimeError as error:
            npuprof.counter("heard", "MatMul" in str(error))
    """)
    assert "MatMul" in wait_for_states(daemon, "failed")[0]["error"]
    daemon.stop()
    assert daemon.sql("SELECT value FROM samples WHERE metric = 'heard'") == [(1,)]


def test_each_failure_is_named_and_the_good_rank_is_kept(start_daemon, start_worker, tmp_path):
    daemon = start_daemon(config="max_session_size = 4M\n")
    large, broken = (tmp_path / name / "ASCEND_PROFILER_OUTPUT" for name in ("large", "broken"))
    for output, text in (large, " " * 5_000_000), (broken, "no,such,columns\n1,2,3\n"):
        output.mkdir(parents=True)
        (output / "kernel_details.csv").write_text(text)
    raises = "torch_npu.profiler.profile.{} = lambda self: 1 / 0; run_steps(10)"
    cases = [
        ({}, "run_steps(10)", None),
        ({"STANDIN_CAPTURE": ""}, "run_steps(10)", "PATH: Export CANN Profiling data failed"),
        ({"STANDIN_DEVICE_BUSY": 1}, "run_steps(10)", "CANN's profiler did not start"),
        ({"STANDIN_CAPTURE": large.parent}, "run_steps(10)", "max_session_size"),
        ({"STANDIN_CAPTURE": broken.parent}, "run_steps(10)", "kernel_details.csv"),
        ({"PROFILING_MODE": "dynamic"}, "run_steps(1)", "PROFILING_MODE"),
        ({}, "torch_npu.profiler.profile().start(); run_steps(1)", "another profiler"),
        ({}, raises.format("start"), "ZeroDivisionError"),
        ({}, raises.format("stop"), "ZeroDivisionError"),
        ({}, "pass", "ran no step"),
        ({}, "run_steps(1)", "process ended"),
    ]
    workers = [start_worker(daemon, rank, **case[0]) for rank, case in enumerate(cases)]
    daemon.start(level="operator", num_steps=10)
    for worker, (_, code, _) in zip(workers, cases):
        worker.run(code)
    workers[-1].process.kill()
    workers[-1].process.wait()
    result = daemon.cli("stop", "--wait", "--json")

    assert result.returncode == 1
    assert "10 of 11 workers" in result.stderr
    summary = json.loads(result.stdout)
    for row, (_, _, cause) in zip(summary["operator_captures"][1:], cases[1:], strict=True):
        assert cause in row["error"]
        assert any(row["error"] in warning for warning in summary["receipt"]["warnings"])
    assert daemon.sql("SELECT DISTINCT rank FROM operators") == [(0,)]
    for worker in workers[:-1]:
        worker.run("run_steps(1)")


def test_the_engines_own_profiler_takes_over_and_keeps_its_folder(daemon, start_worker, tmp_path):
    worker, own = start_worker(daemon), tmp_path / "own"
    own.mkdir()
    worker.run(f"torch_npu.profiler.tensorboard_trace_handler({str(own)!r}, analyse_flag=False)")
    daemon.start(level="operator")
    calls = worker.run("run_steps(3); torch_npu.profiler.profile().start(); result = calls")
    daemon.stop()

    assert [call[0] for call in calls] == ["start", "stop", "start"]
    assert len(os.listdir(own)) == 1
    assert wait_for_states(daemon, "imported")[0]["steps"] == 3


@pytest.mark.parametrize("end", ["kill", "terminate"])
def test_a_daemon_that_ends_leaves_no_worker_awaited(daemon, start_worker, hold, scratch, end):
    worker = start_worker(daemon)
    hold.touch()
    daemon.start(level="operator")
    worker.run("run_steps(10)")
    daemon.stop()
    wait_for_states(daemon, "parsing")
    getattr(daemon, end)()
    daemon.launch()

    assert "npuprofd stopped" in captures(daemon)[0]["error"]
    assert daemon.sql("SELECT count(*) FROM spans WHERE name = 'forward'") == [(10,)]
    wait_until_tidy(daemon, scratch)


def test_a_deleted_session_stays_deleted(daemon, start_worker, hold, scratch):
    worker = start_worker(daemon)
    hold.touch()
    daemon.start(level="operator")
    worker.run("run_steps(10)")
    daemon.stop()
    daemon.ok("DELETE", "/sessions/latest")
    hold.unlink()

    wait_until_tidy(daemon, scratch)
    assert daemon.get("/sessions")["sessions"] == []


def test_a_worker_that_has_only_just_offered_gets_its_order(start_daemon, start_agent):
    """The flight recorder reads a process's facts only from time to time."""
    daemon = start_daemon(args=["--recorder", "30s"])
    worker = start_agent(daemon, rank=0)
    worker.wait_until_recording()
    worker.run("from npuprof import _agent, operators")
    for _ in range(10):
        worker.run("operators.offer()")
        daemon.start(level="Level0", before="1s")
        assert len(daemon.stop()["operator_captures"]) == 1
        worker.run("_agent.describe('takes_operator_orders', '')")
        daemon.start()
        daemon.stop()


def test_windows_in_a_row_while_the_flight_recorder_is_on(start_daemon, start_worker):
    daemon = start_daemon(args=["--recorder", "30s"])
    worker = start_worker(daemon)
    for steps in 2, 3:
        daemon.start(level="Level0", num_steps=steps)
        worker.run("run_steps(5)")
        daemon.stop()
        assert wait_for_states(daemon, "imported")[0]["steps"] == steps
    daemon.start()
    assert worker.run("run_steps(5); result = len(calls)") == 4
    assert daemon.stop()["operator_captures"] == []


def test_a_delivery_needs_its_ticket_and_a_plain_name(daemon, start_worker, capture):
    worker = start_worker(daemon)
    daemon.start(level="operator")
    statuses = worker.run(f"""
        file = open({str(capture / "ASCEND_PROFILER_OUTPUT/kernel_details.csv")!r})
        ticket = json.loads(npuprof._agent.operator_order())["ticket"]
        result = []
        for given, name in ("0" * 32, "a.csv"), (ticket, "a.csv"), (ticket, "../a.csv"):
            report = json.dumps(dict(ticket=given, state="parsing", file=name))
            result.append(npuprof._agent.operator_report(report, file.fileno())[0])
    """)
    daemon.stop()

    assert statuses == [404, 200, 400]
    assert "NAME.csv" in wait_for_states(daemon, "failed")[0]["error"]


def test_parameters_that_cannot_work_are_refused(daemon, agent):
    for parameters, cause in [
        ({"shapes": 1}, "needs level=operator"),
        ({"level": "Level0", "aic_metrics": "Memory"}, "Level1"),
        ({"level": "operator", "aic_metrics": "all"}, "PipeUtilization"),
        ({"level": "operator", "ranks": "0-3"}, "0,1"),
        ({"level": "operator", "start_step": 5}, "delay"),
    ]:
        reply = daemon.request("POST", "/start_profile", **parameters)
        assert (reply.status, cause in reply.error["message"]) == (400, True), reply.body
    assert "no worker" in daemon.start(level="operator")["warnings"][0]
    assert daemon.stop()["operator_captures"] == []


def test_a_session_that_gains_operators_after_its_engines_stop_is_kept(daemon, start_worker, hold):
    worker = start_worker(daemon)
    hold.touch()
    worker.run("npuprof.window_open(level='operator', num_steps=2)")
    worker.wait_until_recording()
    worker.run("run_steps(12); npuprof.window_close()")
    wait_for_states(daemon, "parsing")
    worker.run("npuprof.window_close()")
    handed = daemon.session_path().with_suffix(".handed")
    wait_until(handed.exists, "the engine's copy to be noted")

    hold.unlink()
    wait_for_states(daemon, "imported")
    assert not handed.exists()
    worker.run("npuprof.window_close()")
    wait_until(handed.exists, "the whole copy to be noted")
