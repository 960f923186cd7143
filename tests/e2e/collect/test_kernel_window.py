"""level=kernel, against a stand-in libmspti.so whose device keeps the truth."""

import contextlib
import json
import signal
import sqlite3
import time

import pytest

from harness import query, wait_until
from kernel_ranks import KERNELS_IN_A_LAYER, Ranks, mspti_env
from npu_standin import Machine
from profiles import rows_of

PATIENT = "agent_timeout = 20s\n"  # so that a busy machine cannot make an agent late


@pytest.fixture
def daemon(start_daemon):
    return start_daemon(config=PATIENT)


@pytest.fixture
def start_ranks(tmp_path_factory):
    with contextlib.ExitStack() as stack:

        def start(daemon, count=2, **env):
            ranks = Ranks(daemon, tmp_path_factory.mktemp("npu"), count, **env)
            stack.callback(ranks.close)
            daemon.wait_for_agents(count)
            return ranks

        yield start


@pytest.fixture
def start_worker(start_agent, tmp_path):
    """A Python process that has its device open."""

    def start(daemon, rank=0, has_mspti=True, **env):
        machine = Machine(daemon.prefix, tmp_path)
        given = mspti_env(machine, daemon.env) if has_mspti else machine.env(daemon.env)
        worker = start_agent(daemon, env=given | env, role="worker", rank=rank)
        worker.run(f"import torch; from torch_npu import standin; torch.npu.set_device({rank})")
        worker.machine = machine
        return worker

    return start


def launch(worker, count=3):
    worker.run(f"""
        with npuprof.span("work"):
            standin.launch("MatMul", device_us=10, count={count})
            torch.npu.synchronize()
    """)


def assert_is_truth(daemon, ranks, rank):
    stored, truth = ranks.beside_truth(daemon, rank)
    assert stored == truth


def test_a_window_of_1000_steps_equals_the_truth(daemon, start_ranks):
    ranks = start_ranks(daemon)
    assert daemon.start(level="kernel")["warnings"] == []
    ranks.run(1000, layers=3, kernel_ns=[30_000, 40_000])
    summary = daemon.stop()

    assert summary["session"]["level"] == "kernel"
    assert summary["receipt"]["events"]["dropped"] == 0
    assert not [it for it in summary["receipt"]["warnings"] if "kernel" in it or "paused" in it]
    assert ranks.machine.disturbances() == []
    for rank in 0, 1:
        assert_is_truth(daemon, ranks, rank)
        truth = ranks.machine.tasks("kernel", "collective", device=rank)
        assert len(truth) == 1000 * 3 * KERNELS_IN_A_LAYER

        steps = {}
        for task in truth:
            times = steps.setdefault(
                task.step, {"start": task.start_ns, "kernel": 0, "collective": 0}
            )
            times[task.kind] += task.end_ns - task.start_ns
            times["free"] = task.end_ns - times["start"] - times["kernel"] - times["collective"]
        expected = [(n, it["kernel"], it["collective"], it["free"]) for n, it in steps.items()]
        for key in "step", "batch_id":
            assert expected == daemon.sql(
                f"SELECT {key}, computing_ns, communication_ns, free_ns FROM operator_steps "
                f"WHERE rank = ? AND {key} NOT NULL ORDER BY 1",
                rank,
            )
        assert daemon.sql(
            "SELECT batch_id, type, duration_ns FROM collectives WHERE rank = ? ORDER BY start_ns",
            rank,
        ) == [
            (it.step, "allReduce", it.end_ns - it.start_ns) for it in truth if it.kind != "kernel"
        ]

    # Each step is 3 records of the rank's, and 2 of the scheduler's.
    stored = sorted(it["stored"] for it in summary["receipt"]["processes"])
    assert stored == [33_000, 35_000]


def test_the_analysis_works_on_it(daemon, start_ranks, npuprof, tmp_path):
    ranks = start_ranks(daemon)
    daemon.start(level="kernel")
    ranks.run(20, layers=2, kernel_ns=100_000)
    daemon.stop()
    path = daemon.session_path()

    # 2 prefill steps at twice the time, and 18 decode steps, of 2 layers on 2 ranks.
    report = npuprof.json("operators", path)
    types = {it["type"]: (it["core"], it["count"], it["total_us"]) for it in report["by_type"]}
    assert types == {
        "MatMulV2": ("AI_CORE", 160, 17600),
        "MatMulV3": ("AI_CORE", 160, 17600),
        "FusedInferAttentionScore": ("MIX_AIC", 80, 8800),
        **dict.fromkeys(["RmsNorm", "Cos", "Add", "SwiGlu"], ("AI_VECTOR_CORE", 80, 8800)),
    }
    assert [(it["format"], it["steps"]) for it in report["profiles"]] == [("mspti", 20)] * 2
    assert [it["computing_us"] for it in report["ranks"]] == [39600, 39600]
    assert query(
        path,
        "SELECT input_shapes, input_types, count(*) FROM operators WHERE unit = 'communication' "
        "GROUP BY 1, 2",
    ) == [("4096", "BFP16", 72), ("524288", "BFP16", 8)]

    events = json.loads(daemon.download("trace_view.json"))["traceEvents"]
    assert sum(it.get("cat") == "operator" for it in events) == 800
    assert len(rows_of(daemon.download("kernel_details.csv").decode("utf-8-sig"))) == 800
    assert npuprof.json("merge", path, "-o", tmp_path / "m.db")["session"]["level"] == "kernel"
    assert query(tmp_path / "m.db", "SELECT count(batch_id) FROM operators") == [(800,)]

    unchecked = {it["rule"] for it in npuprof.json("diagnose", path)["not_checked"]}
    assert {"copy_runs", "unstable_gemm"} <= unchecked
    assert not {"slow_rank", "comm_bound", "aicpu_fallback", "format_conversion"} & unchecked


def test_operators_are_limited_to_a_phase(daemon, start_ranks, npuprof, tmp_path):
    """Steps 1 and 11 are prefills, whose kernels take 200 µs, against 100."""
    ranks = start_ranks(daemon, 1)
    daemon.start(level="kernel")
    ranks.run(12, layers=1, kernel_ns=100_000)
    daemon.stop()
    path = daemon.session_path()

    for phase, batches, time_us in ("prefill", [1, 11], 200), ("decode", [*range(2, 11), 12], 100):
        report, steps = daemon.get("/sessions/latest/operators", phase=phase), len(batches)
        assert report == npuprof.json("operators", path, "--phase", phase)
        assert [it["batch"] for it in report["steps"]] == batches
        assert [it["computing_us"] for it in report["ranks"]] == [9 * steps * time_us]
        assert [it["count"] for it in report["collectives"]] == [steps]
        assert {it["mean_us"] for it in report["by_type"]} == {time_us}

        npuprof("export", "-i", path, "-o", tmp_path, "--phase", phase)
        for name, count in ("kernel_details.csv", 10 * steps), ("step_trace_time.csv", steps):
            assert (tmp_path / name).read_bytes() == daemon.download(name, phase=phase)
            rows = rows_of((tmp_path / name).read_text("utf-8-sig"))
            assert (len(rows), {int(it["Batch"]) for it in rows}) == (count, set(batches))


def test_kernel_windows_are_compared_phase_by_phase(daemon, start_ranks, npuprof):
    ranks, paths = start_ranks(daemon, 1), []
    for steps, kernel_ns in (10, 100_000), (15, 150_000):
        daemon.start(level="kernel")
        ranks.run(steps, layers=1, kernel_ns=kernel_ns)
        daemon.stop()
        paths.append(daemon.session_path())
    rows = npuprof.json("compare", *paths)["kernels"]

    figures = {(it["phase"], it["kernel"]): (it["a"], it["b"], it["b_calls"]) for it in rows}
    assert len(figures) == 2 * 8
    assert figures["prefill", "MatMulV3"] == pytest.approx((400, 600, 2))
    assert figures["decode", "SwiGlu"] == pytest.approx((100, 150, 1))
    assert figures["decode", "hcom_allReduce_"] == pytest.approx((5, 5, 1))


SLOW_CARD = {"steps": 2, "layers": 8, "kernel_ns": [100_000, 100_000, 5_000_000]}
SLOW_HOST = {"steps": 12, "layers": 1, "host_ns": [0, 0, 150_000_000]}


@pytest.mark.parametrize(
    ("fault", "call", "side"),
    [
        (SLOW_CARD, "hcom_allReduce_", "device"),
        (SLOW_CARD, "MoeDistributeDispatchV2", "device"),
        (SLOW_HOST, "hcom_allReduce_", "host"),
    ],
)
def test_the_rank_that_arrives_last_is_named(daemon, start_ranks, npuprof, fault, call, side):
    """A busy machine makes any host late now and then, so the truth says who was last how often.

    As with real events, the slow rank's steps end a little early, which costs them a collective.
    """
    ranks = start_ranks(daemon, 3, COLLECTIVE=call, EARLY_NS="25000")
    daemon.start(level="kernel")
    ranks.run(**fault)
    daemon.stop()
    calls = list(zip(*(ranks.machine.tasks("collective", device=rank) for rank in range(3))))
    last = sum(max(parts, key=lambda it: it.start_ns).device == 2 for parts in calls)

    path = daemon.session_path()
    with contextlib.closing(sqlite3.connect(path)) as db, db:
        db.execute("DELETE FROM rank_step_rows")  # which would show the late host first
    findings = npuprof.json("diagnose", path)["findings"]
    (evidence,) = (it["evidence"] for it in findings if it["rule"] == "slow_rank")
    assert (evidence["rank"], evidence["late_side"]) == (2, side)
    assert (evidence["late_collectives"], evidence["collectives"]) == (last, len(calls))


def test_a_merge_ties_the_kernels_of_a_node_without_a_scheduler(start_daemon, npuprof, tmp_path):
    nodes = [start_daemon(config=PATIENT) for _ in range(2)]
    with contextlib.closing(Ranks(nodes, tmp_path)) as ranks:
        for node in nodes:
            node.wait_for_agents(1)
            node.start(level="kernel")
        ranks.run(12, kernel_ns=100_000)
        for node in nodes:
            node.stop()
    assert nodes[1].sql("SELECT count(step), count(batch_id) FROM operators") == [(240, 0)]
    merged = tmp_path / "merged.db"
    npuprof("merge", *(node.session_path() for node in nodes), "-o", merged)

    for view, each in ("operators", 20), ("collectives", 2), ("operator_steps", 1):
        assert query(
            merged,
            f"SELECT engine_step, count(*) FROM {view} JOIN batches b ON b.id = batch_id "
            "WHERE rank = 1 GROUP BY 1",
        ) == [(step, each) for step in range(1, 13)]


def test_kernels_can_be_read_while_the_window_is_open(daemon, start_ranks):
    ranks = start_ranks(daemon, 1)
    daemon.start(level="kernel")
    ranks.run(10, kernel_ns=100_000)
    done = "SELECT count(*) FROM operators WHERE step < 10"
    wait_until(lambda: daemon.sql(done) == [(180,)], "the kernels")
    daemon.stop()
    assert_is_truth(daemon, ranks, 0)


def test_a_window_in_steps_has_only_theirs(daemon, start_ranks):
    ranks = start_ranks(daemon, 1)
    daemon.start(level="kernel", start_step=5, num_steps=10)
    ranks.run(30, kernel_ns=100_000, host_ns=1_000_000)
    daemon.wait_for_state("idle")
    assert daemon.sql(
        "SELECT engine_step, count(*) FROM operators "
        "LEFT JOIN batches b ON b.id = batch_id GROUP BY 1"
    ) == [(step, 20) for step in range(5, 15)]


@pytest.mark.parametrize("config", ["", "recorder = 60s\n"])
def test_windows_follow_each_other(start_daemon, start_ranks, config):
    daemon = start_daemon(config=PATIENT + config)
    ranks = start_ranks(daemon)
    for parameters, expected in (
        ({"level": "kernel"}, [(0, 100), (1, 100)]),
        ({}, []),
        ({"level": "kernel", "ranks": [1]}, [(1, 100)]),
    ):
        ranks.run(1)
        assert daemon.start(**parameters)["warnings"] == []
        ranks.run(5)
        assert daemon.stop()["receipt"]["events"]["dropped"] == 0
        assert daemon.sql("SELECT rank, count(*) FROM operators GROUP BY 1") == expected


def test_a_process_that_ends_hands_over_its_last_kernels(daemon, start_ranks):
    """Also once the library has made the objects that it destroys at exit."""
    ranks = start_ranks(daemon, 1)
    daemon.start(level="kernel")
    ranks.run(5)
    wait_until(lambda: daemon.sql("SELECT 1 FROM operators"), "a kernel")
    ranks.run(5)
    assert ranks.leave() == [0]
    daemon.stop()
    assert_is_truth(daemon, ranks, 0)


def test_each_kernel_is_stored_or_counted_while_the_daemon_is_frozen(daemon, start_worker):
    worker = start_worker(daemon, NPUPROF_RING_KIB="64", STANDIN_MSPTI="untimed")
    daemon.start(level="kernel")
    daemon.process.send_signal(signal.SIGSTOP)
    worker.run("""
        standin.launch("MatMul", device_us=0.01, count=1_000_000)
        torch.npu.synchronize()
        import ctypes
        library = ctypes.CDLL("libmspti.so")
        library.msptiActivityDisable(9)  # which reads the device to its end
        library.msptiActivityFlushAll(1)
    """)
    daemon.process.send_signal(signal.SIGCONT)
    (process,) = daemon.stop()["receipt"]["processes"]

    assert process["produced"] == 1_100_000
    assert daemon.sql("SELECT count(*) FROM operators") == [(process["stored"],)]
    assert process["stored"] + sum(process["dropped_by_cause"].values()) == process["produced"]
    assert set(process["dropped_by_cause"]) == {"ring_full", "invalid_argument"}
    assert process["dropped_by_cause"]["ring_full"] > 400_000


def test_kernels_without_steps_and_beside_each_other(daemon, start_worker, npuprof):
    """An AI CPU kernel lies within a long one on another stream, and a second runs alone."""
    worker = start_worker(daemon)
    daemon.start(level="kernel")
    worker.run("""
        standin.launch("RunAicpuRpcSrvLaunch", device_us=100)
        standin.launch("MatMul", device_us=300_000)
        with torch.npu.stream(torch.npu.Stream()):
            standin.launch("aclnnUnique_UniqueAiCpu_Unique", device_us=1000, host_us=1000)
        torch.npu.synchronize()
        standin.launch("aclnnUnique_UniqueAiCpu_Unique", device_us=3000)
        torch.npu.synchronize()
    """)
    daemon.stop()
    _, long, beside, alone = worker.machine.tasks("kernel")
    hidden_ns = max(min(long.end_ns, beside.end_ns) - max(long.start_ns, beside.start_ns), 0)

    report = npuprof.json("operators", daemon.session_path())
    assert [(it["type"], it["metric"], it["mean"]) for it in report["pipes"]] == (
        [("Unique", "hidden_ratio", pytest.approx(hidden_ns / 4e6))] if hidden_ns else []
    )
    ((step, computing_ns, free_ns),) = daemon.sql(
        "SELECT step, computing_ns, free_ns FROM operator_steps"
    )
    assert (step, computing_ns) == (None, 304_000_000 - hidden_ns)
    assert computing_ns + free_ns == alone.end_ns - min(long.start_ns, beside.start_ns)


GRAPH_ENGINE = """
    npuprof.describe("world_size", "2")
    npuprof.device_open()
    step, graph = npuprof.Step(), torch.npu.NPUGraph()
    with torch.npu.graph(graph):
        standin.launch("MatMul", device_us=kernel_us)
        standin.collective(2, device_us=2000, group="tp")
        standin.launch("Add", device_us=100)

    def serve(count):
        for number in range(count):
            step.begin(number)
            step.dispatched(True, 8)
            graph.replay()
            standin.collective(2, device_us=50, name="hcom_allGather_", group="tp")
            step.end()
        torch.npu.synchronize()
"""


def record_graphs(daemon, start_worker, **env):
    """12 steps of two ranks, which both launch ahead. Gives the second, which is slow."""
    workers = [start_worker(daemon, rank, **env) for rank in (0, 1)]
    for worker, kernel_us in zip(workers, (1000, 30_000)):
        worker.run(f"kernel_us = {kernel_us}")
        worker.run(GRAPH_ENGINE)
    daemon.start(level="kernel")
    for worker in workers:
        worker.send("serve(12)")
    for worker in workers:
        worker.receive()
    return workers[1], daemon.stop()["receipt"]["warnings"]


def test_aiv_kernels_stand_for_the_collectives_of_a_graph(daemon, start_worker, npuprof):
    """The gather is outside the graph, so it comes both as a collective and as a kernel."""
    worker, warnings = record_graphs(daemon, start_worker, HCCL_OP_EXPANSION_MODE="AIV")

    for rank in 0, 1:
        truth = [
            (it.name.split("_")[1], it.end_ns - it.start_ns)
            for it in worker.machine.tasks("collective", device=rank)
        ]
        sql = "SELECT type, duration_ns FROM collectives WHERE rank = ? ORDER BY start_ns"
        assert (len(truth), daemon.sql(sql, rank)) == (24, truth)
        sql = "SELECT sum(communication_ns) FROM operator_steps WHERE rank = ?"
        assert daemon.sql(sql, rank) == [(sum(time_ns for _, time_ns in truth),)]
    assert not [it for it in warnings if "collectives" in it]
    unchecked = npuprof.json("diagnose", daemon.session_path())["not_checked"]
    assert not [it for it in unchecked if "collectives" in it["reason"]]


def test_a_wait_in_a_graphs_unseen_collective_is_not_called_idle(daemon, start_worker, npuprof):
    _, warnings = record_graphs(daemon, start_worker)

    assert daemon.sql("SELECT DISTINCT type FROM collectives") == [("allGather",)]
    assert sum("collectives inside graphs" in it for it in warnings) == 1
    report = npuprof.json("diagnose", daemon.session_path())
    assert not [it for it in report["findings"] if "free_share" in it["evidence"]]
    unchecked = {it["rule"] for it in report["not_checked"] if "inside graphs" in it["reason"]}
    assert {"comm_bound", "fusion_candidate"} <= unchecked


def test_a_kernel_with_a_start_from_the_last_window_is_dropped(daemon, start_worker):
    worker = start_worker(daemon, STANDIN_MSPTI="cut")
    worker.run("""
        with torch.npu.graph(graph := torch.npu.NPUGraph()):
            standin.launch("MatMul", device_us=10, count=3)
    """)
    for _ in range(2):
        daemon.start(level="kernel")
        worker.run("graph.replay(); torch.npu.synchronize(); time.sleep(0.02)")
        (process,) = daemon.stop()["receipt"]["processes"]

    assert daemon.sql("SELECT duration_ns FROM operators") == [(10_000,)] * 2
    assert process["dropped_by_cause"] == {"invalid_argument": 1}


def test_a_worker_without_steps_goes_by_its_schedulers_batches(daemon, start_worker, start_agent):
    """As MindIE's do."""
    scheduler, worker = start_agent(daemon, role="scheduler"), start_worker(daemon)
    daemon.start(level="kernel")
    for count in 3, 5:
        scheduler.run("time.sleep(0.002); batch = npuprof.batch_begin([('r', 1, 9, False)])")
        launch(worker, count)
        scheduler.run("npuprof.batch_end(batch)")
    assert daemon.stop()["receipt"]["events"]["dropped"] == 0
    assert daemon.sql("SELECT batch_id, count(*) FROM operators GROUP BY 1") == [(1, 3), (2, 5)]


def test_the_start_says_why_there_will_be_no_kernels(daemon, start_worker, start_agent, tmp_path):
    (tmp_path / "lib64").symlink_to(Machine(daemon.prefix, tmp_path).libraries / "mspti")
    refused = {
        "set_env.sh": start_worker(daemon, 0, has_mspti=False),
        "LD_PRELOAD=": start_worker(daemon, 1, STANDIN_MSPTI="cann8"),
        "PROFILING_MODE": start_worker(daemon, 2, PROFILING_MODE="dynamic"),
        "another profiler": start_worker(daemon, 3),
    }
    refused["another profiler"].run("""
        import ctypes
        ctypes.CDLL("libmspti.so").msptiSubscribe(ctypes.byref(ctypes.c_void_p()), None, None)
    """)
    working = [
        start_worker(daemon, 4, has_mspti=False, ASCEND_HOME_PATH=str(tmp_path)),
        start_worker(daemon, 5, STANDIN_MSPTI="cann8", LD_PRELOAD="libmspti.so"),
        start_worker(daemon, 6, STANDIN_MSPTI="no-hccl", LD_PRELOAD="libmspti.so"),
    ]
    silent = start_worker(daemon, 7, STANDIN_MSPTI="silent")
    for _ in range(2):
        start_agent(daemon, role="worker")
    start_agent(daemon, role="front")
    daemon.wait_for_agents(11)

    warnings = daemon.start(level="kernel")["warnings"]
    for worker in *refused.values(), *working, silent:
        launch(worker)
    receipt = daemon.stop()["receipt"]["warnings"]

    def said_of(worker, texts):
        return [text for text in texts if f"pid {worker.pid} " in text]

    for words, worker in refused.items():
        (text,) = said_of(worker, warnings)
        assert words in text
        assert said_of(worker, receipt) == [text]
    assert "no collectives" in said_of(working[2], warnings)[0]
    assert sum("and 1 more: the process has not loaded CANN" in it for it in warnings) == 1
    assert len(warnings) == 6
    assert "MSPTI reported no kernel" in said_of(silent, receipt)[0]
    assert daemon.sql("SELECT rank, count(*) FROM operators GROUP BY 1") == [(4, 3), (5, 3), (6, 3)]
    assert daemon.sql("SELECT count(*) FROM spans WHERE name = 'work'") == [(8,)]


@pytest.mark.parametrize("chip", ["310P", "910"])
def test_a_chip_without_mspti_is_not_asked(start_daemon, start_worker, chip):
    daemon = start_daemon(config=PATIENT, env={"NPUPROF_SIM": f"chip={chip}"})
    worker = start_worker(daemon)
    wait_until(lambda: daemon.get("/devices")["devices"])
    (warning,) = daemon.start(level="kernel")["warnings"]
    launch(worker)
    daemon.stop()

    assert "has no MSPTI" in warning
    assert "libmspti" not in worker.run("result = open('/proc/self/maps').read()")
    assert daemon.sql("SELECT count(*) FROM spans") == [(1,)]


def test_a_library_that_hangs_costs_only_the_kernels(start_daemon, start_worker):
    daemon = start_daemon()
    worker = start_worker(daemon, STANDIN_MSPTI="stuck")
    daemon.start(level="kernel")
    wait_until(lambda: (launch(worker), daemon.sql("SELECT 1 FROM operators"))[1], "a kernel")
    assert any("did not answer the stop" in it for it in daemon.stop()["receipt"]["warnings"])

    daemon.start()
    wait_until(lambda: (launch(worker), daemon.sql("SELECT 1 FROM spans"))[1], "a span")


def test_a_forked_child_leaves_the_parents_kernels_alone(daemon, start_worker):
    worker = start_worker(daemon)
    daemon.start(level="kernel")
    launch(worker)
    status = worker.run("""
        if not (child := os.fork()):
            import ctypes
            ctypes.CDLL(None).exit(7)  # with the C library's exit handlers
        result = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    """)
    launch(worker)
    daemon.stop()
    assert (status, daemon.sql("SELECT count(*) FROM operators")) == (7, [(6,)])


def test_the_drivers_false_zero_is_left_out(start_daemon, start_worker, tmp_path):
    script = tmp_path / "script"
    env = {"NPUPROF_SIM": "cards=2 load=0", "NPUPROF_SIM_FILE": str(script)}
    daemon = start_daemon(config=PATIENT, env=env)
    worker = start_worker(daemon)
    script.write_text(f"process={worker.pid}@0")
    wait_until(lambda: daemon.get("/agents")["agents"][0]["device"] == 0)

    def times(metric, device):
        sql = "SELECT time_ns FROM samples WHERE metric = ? AND device = ? AND time_ns > ?"
        return daemon.sql(sql, f"npu.{metric}", device, begun_ns)

    daemon.start(level="kernel")
    begun_ns = time.time_ns()
    wait_until(lambda: len(times("health", 0)) > 2 and times("aicore_util_pct", 1))
    assert times("aicore_util_pct", 0) == []
    daemon.stop()
    wait_until(lambda: "npu.aicore_util_pct" in daemon.get("/devices")["devices"][0]["metrics"])
