"""Device times of steps, against the timeline of the stand-in for torch_npu."""

import pytest

from harness import wait_until
from npu_standin import Machine

ENGINE = """
    import torch, torch_npu
    from torch_npu import standin
    npu, step = torch.npu, npuprof.Step()
    npu.set_device(0)

    def launch(number, work=lambda: standin.launch("MatMul", 1000, count=5)):
        standin.set_step(number)
        step.begin(number)
        work()
        step.launched()
        standin.launch("ArgMax", 300)
        step.end()
        done = npu.Event()
        done.record()
        return done

    def serve(numbers):
        "As with asynchronous scheduling, the host is a step ahead."
        last = npu.Event()
        for number in numbers:
            last, before = launch(number), last
            before.synchronize()
        last.synchronize()
"""
TIMES = """SELECT engine_step, device_start_ns + o, device_launched_ns + o, device_end_ns + o
           FROM rank_step_rows, (SELECT time_ns AS o FROM monotonic_origin) ORDER BY 1"""
KNOWN = """SELECT engine_step, host_end_ns NOT NULL, device_start_ns NOT NULL,
           device_end_ns NOT NULL FROM rank_steps ORDER BY host_start_ns"""


@pytest.fixture
def machine(prefix, tmp_path):
    return Machine(prefix, tmp_path)


@pytest.fixture
def start_engine(start_agent, machine):
    def start(daemon, setup="npuprof.device_open()", **variables):
        engine = start_agent(daemon, env=machine.env(daemon.env) | variables, rank=0)
        engine.run(ENGINE)
        engine.run(setup)
        daemon.wait_for_agents(1)
        return engine

    return start


def record(daemon, engine, code):
    daemon.start()
    engine.wait_until_recording()
    engine.run(code)
    return daemon.stop()


def our_events(machine):
    return [task for task in machine.tasks("record") if task.caller.startswith("npuprof")]


def warnings(summary):
    return " ".join(map(str, summary["receipt"]["warnings"]))


def assert_true_to(machine, rows):
    """Lengths are exact. Times may be early by as long as the clocks' first comparison took."""
    events = our_events(machine)
    [model_stream] = {task.stream for task in machine.tasks("kernel")}
    for number, *times in rows:
        truth = [e.end_ns for e in events if e.step == number and e.stream == model_stream]
        for i in range(1, len(truth)):
            assert times[i] - times[0] == pytest.approx(truth[i] - truth[0], rel=0.01, abs=50_000)
        assert times[0] <= truth[0] + 50_000


def test_steps_are_timed_to_the_last_without_disturbing_the_device(daemon, machine, start_engine):
    engine = start_engine(daemon)
    engine.run("serve(range(1, 5))")
    assert our_events(machine) == []

    summary = record(daemon, engine, "serve(range(5, 65))")
    rows = daemon.sql(TIMES)
    assert [row[0] for row in rows] == list(range(5, 65))
    assert_true_to(machine, rows)
    assert daemon.sql("SELECT count(*) FROM rank_steps WHERE device_start_ns < host_start_ns") == [
        (0,)
    ]
    assert len({event.stream for event in our_events(machine)}) == 2  # one compares the clocks
    assert machine.disturbances() == []
    assert "device times" not in warnings(summary)


def test_a_process_that_exits_leaves_its_last_step_timed(daemon, start_engine):
    engine = start_engine(daemon)
    daemon.start()
    engine.wait_until_recording()
    engine.send("serve([1, 2]); sys.exit()")
    engine.process.wait()
    daemon.stop()
    assert daemon.sql(KNOWN) == [(1, 1, 1, 1), (2, 1, 1, 1)]


def test_a_last_step_that_nobody_waited_for_is_timed(daemon, start_engine):
    """The first query of an event with a stamp says "not ready": Event::QueryEventTask in CANN."""
    engine = start_engine(daemon)
    record(daemon, engine, "done = launch(1)\nwhile not done.query(): pass")
    assert daemon.sql(KNOWN) == [(1, 1, 1, 1)]


def test_an_idle_engines_last_step_is_timed_while_the_window_is_open(daemon, start_engine):
    engine = start_engine(daemon)
    daemon.start()
    engine.wait_until_recording()
    engine.run("launch(1, standin.stall); standin.resume()")
    wait_until(lambda: daemon.sql(KNOWN) == [(1, 1, 1, 1)])


@pytest.mark.parametrize("is_host_in_step", [True, False])
def test_a_stuck_device_shows_while_the_host_keeps_the_gil(daemon, start_engine, is_host_in_step):
    engine = start_engine(daemon)
    daemon.start()
    engine.wait_until_recording()
    engine.run("wait = lambda: (event := npu.Event(True), event.record(), event.recorded_time())")
    stuck = "lambda: (standin.stall(), wait())" if is_host_in_step else "standin.stall"
    engine.send(f"launch(1); launch(2, {stuck}); wait()")
    wait_until(lambda: daemon.sql(KNOWN) == [(1, 1, 1, 1), (2, not is_host_in_step, 1, 0)])
    engine.close()


def test_a_step_that_hung_before_the_window_is_in_it(start_daemon, start_engine):
    """The flight recorder listens, so the rank knows of the step."""
    daemon = start_daemon(args=["--recorder", "10"])
    engine = start_engine(daemon)
    engine.wait_until_recording()
    engine.run("step.begin(7); standin.stall()")
    daemon.start()
    wait_until(lambda: daemon.sql(KNOWN) == [(7, 0, 1, 0)])


def test_a_window_has_no_step_of_an_earlier_one(daemon, machine, start_engine):
    engine = start_engine(daemon)
    record(daemon, engine, "launch(1, standin.stall); step.begin(2)")
    record(daemon, engine, "standin.resume(); step.end(); serve([3, 4])")
    assert daemon.sql(KNOWN) == [(3, 1, 1, 1), (4, 1, 1, 1)]


def test_a_device_far_behind_costs_times_but_no_more_events(daemon, machine, start_engine):
    engine = start_engine(daemon, STANDIN_NPU_EVENTS="100")
    daemon.start()
    engine.wait_until_recording()
    engine.run("launch(1, standin.stall)\nfor n in range(2, 41): launch(n)\nstandin.resume()")
    wait_until(lambda: (32, 1, 1, 1) in daemon.sql(KNOWN))
    engine.run("serve([41, 42])")
    summary = daemon.stop()
    timed = [row for row in daemon.sql(TIMES) if row[3]]
    assert [row[0] for row in timed] == [*range(1, 33), 41, 42]
    assert_true_to(machine, timed)
    assert machine.disturbances() == []
    assert "32 earlier steps had no stamps" in warnings(summary)


def test_a_capture_is_left_alone(daemon, machine, start_engine):
    """It begins with unread events, has a step in it, and lasts until its window has closed."""
    engine = start_engine(daemon)
    code = """
        launch(1, standin.stall), standin.resume()
        graph = npu.NPUGraph()
        (capture := npu.graph(graph)).__enter__()
        step.begin(2), standin.launch("MatMul", 2000), step.launched(), step.end()
    """
    record(daemon, engine, code)
    assert daemon.sql(KNOWN)[1] == (2, 1, 0, 0)
    record(
        daemon, engine, "capture.__exit__(None, None, None); launch(3, graph.replay).synchronize()"
    )
    [(_, start_ns, launched_ns, _)] = daemon.sql(TIMES)
    assert launched_ns - start_ns >= 1_990_000
    assert machine.disturbances() == []


@pytest.mark.parametrize(
    ("fault", "reason"),
    [
        ("del npu.Event.npu_event", "no attribute 'npu_event'"),
        ("npu.Event.record = lambda *_: 1 / 0", "ZeroDivisionError"),
        ("device_events._RUNTIMES = ['libc.so.6']", "has no aclrtQueryEventStatus"),
        ("npu.get_device_name = lambda: 'Ascend310P3'", "an Ascend310P3 gives"),
        ("sys.modules['torch_npu'] = None", "ModuleNotFoundError"),
    ],
)
def test_events_that_fail_leave_null_and_a_reason(daemon, start_engine, fault, reason):
    setup = f"from npuprof.engines import device_events\n{fault}\nnpuprof.device_open()"
    engine = start_engine(daemon, setup)
    summary = record(daemon, engine, "for n in 1, 2: step.begin(n), step.launched(), step.end()")
    assert daemon.sql(KNOWN) == [(1, 1, 0, 0), (2, 1, 0, 0)]
    assert reason in warnings(summary)


def test_events_can_be_turned_off(daemon, machine, start_engine):
    record(daemon, start_engine(daemon, NPUPROF_DEVICE_EVENTS="0"), "serve([1])")
    assert (daemon.sql(KNOWN), our_events(machine)) == ([(1, 1, 0, 0)], [])


def test_sglang_is_timed_on_its_forward_stream(daemon, machine, start_engine):
    """An outline of its run_batch() with overlap, under the real hooks."""
    setup = """
        from types import SimpleNamespace as Fields
        from npuprof.engines import hooks
        from npuprof.engines.sglang import rank
        hooks.install("sglang", "1.0.1", ())
        forward_stream, graphs = npu.Stream(), Fields(bs=0)

        def forward(batch):
            runner.forward()
            standin.launch("MatMul", 1000, count=5)
            graphs.bs = 8
            return Fields(can_run_cuda_graph=not batch.forward_mode.is_extend())

        def run_batch(batch):
            scheduler.forward_ct += 1
            standin.set_step(scheduler.forward_ct)
            with npu.stream(forward_stream):
                return scheduler.model_worker.forward_batch_generation(batch)

        def batch(kind):
            kinds = "prebuilt", "idle", "extend"
            return Fields(forward_mode=Fields(**{f"is_{k}": (k == kind).__bool__ for k in kinds}))

        runner = Fields(device="npu", decode_cuda_graph_runner=graphs, forward=lambda: None)
        worker = Fields(
            model_runner=runner, forward_batch_generation=forward, forward_batch_embedding=forward
        )
        scheduler = Fields(
            run_batch=run_batch, process_input_requests=print, forward_ct=0, tp_worker=worker,
            model_worker=worker,
        )
        rank.watch(scheduler, {"speculative_algorithm": None})
    """
    code = """
        for kind in "extend", "decode", "idle", "decode":
            scheduler.run_batch(batch(kind))
        npu.synchronize()
    """
    record(daemon, start_engine(daemon, setup), code)
    sql = "SELECT engine_step, is_dummy, is_graph, padded_tokens FROM rank_step_rows"
    assert daemon.sql(sql) == [(1, 0, 0, None), (2, 0, 1, 8), (None, 1, 1, 8), (4, 0, 1, 8)]
    assert daemon.sql("SELECT count(host_prepared_ns) FROM rank_steps") == [(4,)]
    assert_true_to(machine, [row for row in daemon.sql(TIMES) if row[0]])
    assert machine.disturbances() == []


# Outlines of vllm-ascend's workers before the second model runner, under the real hooks.
VLLM = """
    from enum import Enum
    from types import SimpleNamespace as Fields
    from npuprof.engines import hooks
    from npuprof.engines.vllm import worker as adapter
    context = sys.modules["vllm.forward_context"] = Fields(create_forward_context=lambda: None)
    hooks.imports.exists = lambda name: True
    hooks.install("vllm", RELEASE, ()), hooks.install("vllm_ascend", RELEASE, ())

    Mode = Enum("CUDAGraphMode", "NONE PIECEWISE")

    def dispatch(batch_descriptor):
        "As in 0.10.2, an eager step has no descriptor."
        is_graph = batch_descriptor.num_tokens <= 8
        mode = Mode.PIECEWISE if is_graph else Mode.NONE
        return mode, Fields(num_tokens=8) if is_graph else None

    class Runner:
        __module__ = "vllm_ascend.worker.model_runner_v1"
        aclgraph_dispatcher = Fields(dispatch=dispatch)

        def _generate_process_reqs_hidden_states(self):
            standin.launch("MatMul", 1000, count=5)

        def execute_model(self, scheduler_output, intermediate_tensors=None):
            tokens = scheduler_output.total_num_scheduled_tokens
            self.aclgraph_dispatcher.dispatch(Fields(num_tokens=tokens))
            context.create_forward_context()
            self._generate_process_reqs_hidden_states()
            return self.sample_tokens(None) if RELEASE == "0.10.2" else None

        def sample_tokens(self, grammar_output):
            self.aclgraph_dispatcher.dispatch(Fields(num_tokens=99))  # for the draft model
            standin.launch("ArgMax", 300), npu.synchronize()
            return "tokens"

    class TorchairRunner(Runner):
        __module__ = "vllm_ascend.torchair.torchair_model_runner"

    runner = RUNNER()
    worker = Fields(
        rank=0, device=Fields(type="npu", index=0), model_runner=runner, init_device=lambda: None,
        execute_model=runner.execute_model, execute_dummy_batch=lambda: None,
        vllm_config=Fields(
            instance_id="one",
            model_config=Fields(served_model_name="model", runner_type="generate"),
            parallel_config=Fields(world_size=STAGES, pipeline_parallel_size=STAGES),
        ),
    )
    if RELEASE != "0.10.2":
        worker.sample_tokens = runner.sample_tokens
    adapter._watch_v1(worker), worker.init_device()

    def run(number, tokens):
        standin.set_step(number)
        output = Fields(total_num_scheduled_tokens=tokens, npuprof_step=number)
        if worker.execute_model(output) is None and STAGES == 1:
            worker.sample_tokens(None)
"""
DISPATCHED = [(1, 0, 20, 1), (2, 1, 8, 1)]


@pytest.mark.parametrize(
    ("release", "runner", "stages", "expected"),
    [
        ("0.10.2", "Runner", 1, DISPATCHED),
        ("0.10.2", "TorchairRunner", 1, [(1, None, None, 1), (2, None, None, 1)]),
        ("0.18.0", "Runner", 1, DISPATCHED),
        ("0.18.0", "Runner", 2, DISPATCHED),
    ],
)
def test_vllm_ascends_steps(daemon, machine, start_engine, release, runner, stages, expected):
    setup = VLLM.replace("RELEASE", repr(release)).replace("RUNNER", runner)
    engine = start_engine(daemon, setup.replace("STAGES", str(stages)))
    code = "run(1, 20), run(2, 3), worker.execute_dummy_batch(), npu.synchronize()"
    summary = record(daemon, engine, code)

    *steps, dummy = daemon.sql(
        """SELECT engine_step, is_graph, padded_tokens, host_prepared_ns <= device_launched_ns,
           is_dummy, device_end_ns NOT NULL FROM rank_steps ORDER BY host_start_ns"""
    )
    assert (steps, dummy[4:]) == ([(*row, 0, 1) for row in expected], (1, 1))
    assert_true_to(machine, [row for row in daemon.sql(TIMES) if row[0] == 1])
    assert (machine.disturbances(), "hook" in warnings(summary)) == ([], False)


@pytest.mark.parametrize("method", ["execute_model", "sample_tokens"])
def test_an_operators_failure_reaches_the_engine(daemon, start_engine, method):
    """torch_npu raises it only once, and the next to use its queue is the agent's event."""
    setup = VLLM.replace("RELEASE", "'0.18.0'").replace("RUNNER", "Runner").replace("STAGES", "1")
    failing = f"    Runner.{method} = lambda *_: standin.fail('MatMul')\n    runner = Runner()"
    engine = start_engine(daemon, setup.replace("    runner = Runner()", failing))
    code = """
        try:
            run(1, 20)
        except RuntimeError as error:
            npuprof.counter("heard", "MatMul" in str(error))
    """
    record(daemon, engine, code)
    assert daemon.sql("SELECT value FROM samples WHERE metric = 'heard'") == [(1,)]
