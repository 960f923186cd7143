"""The operator profiler starts and stops only between steps, whenever its window ends.

The engines here are outlines of the real ones' loops, under the real hooks. A call that is given
`last_words` runs them in its middle, where a graph would be waiting for the host.
"""

import textwrap

import pytest

from profiles import write
from test_operator_window import capture, hold, scratch, start_worker, wait_for_states  # noqa: F401

VLLM = {
    "vllm/v1/worker/worker_base.py": """
        from types import SimpleNamespace as Fields

        class Runner:
            def execute_model(self, scheduler_output, intermediate_tensors=None):
                scheduler_output.last_words()

            def sample_tokens(self, last_words):
                last_words()
                return "tokens"

        class WorkerBase:
            def __init__(self, runner_type):
                self.rank, self.device = 0, None
                self.vllm_config = Fields(
                    instance_id="one",
                    model_config=Fields(served_model_name="model", runner_type=runner_type),
                    parallel_config=Fields(world_size=1, pipeline_parallel_size=1),
                )

            def init_device(self):
                self.model_runner = Runner()

            def execute_model(self, scheduler_output):
                return self.model_runner.execute_model(scheduler_output)

            def sample_tokens(self, last_words):
                return self.model_runner.sample_tokens(last_words)

            def execute_dummy_batch(self, last_words):
                last_words()

            def update_weights(self, last_words):
                last_words()

        def worker_busy_loop(worker, dequeue):
            while call := dequeue():
                getattr(worker, call[0])(call[1])

        class RayWorkerWrapper:
            def __init__(self, worker):
                self.worker = worker
                worker.init_device()

            def execute_model_ray(self, execute_model_input):
                scheduler_output, last_words = execute_model_input
                self.worker.model_runner.execute_model(scheduler_output, None)
                return self.worker.model_runner.sample_tokens(last_words)
    """,
    "ray/__init__.py": "__version__ = '2.49.2'",
    "ray/experimental/channel/shared_memory_channel.py": """
        class Channel:
            def read(self, timeout=None):
                pass
    """,
}
TOOLS = """
    import signal
    from types import SimpleNamespace as Fields
    from npuprof.engines import hooks
    seen = []

    def nothing():
        pass

    def until(condition):
        deadline = time.monotonic() + 60
        while not condition():
            assert time.monotonic() < deadline
            time.sleep(0.005)

    def is_on():
        return calls[-1][0] == "start"

    def outlast_window():
        print("null", flush=True)
        until(lambda: not npuprof.enabled())
        look()

    def look():
        signal.raise_signal(signal.SIGURG)
        seen.append(is_on())
"""
VLLM_WORKER = """
    from npuprof.engines.vllm import worker as adapter
    hooks.install("vllm", "0.20.0", adapter.ANCHORS)
    from vllm.v1.worker.worker_base import *

    def forward(last_words=nothing):
        return "execute_model", Fields(total_num_scheduled_tokens=1, last_words=last_words)

    def serve(*script):
        "Functions in the script run while the worker waits. It ends when the profiler has stopped."
        script = iter(script)

        def dequeue():
            for item in script:
                if not callable(item):
                    return item
                item()
            until(lambda: not is_on())

        worker_busy_loop(worker, dequeue)
        return seen

    SAMPLE = "sample_tokens", nothing
"""


@pytest.fixture
def engine(daemon, start_worker):  # noqa: F811
    worker = start_worker(daemon)
    worker.run(TOOLS)
    return worker


@pytest.fixture
def vllm(engine, tmp_path):
    for name, text in VLLM.items():
        write(tmp_path / "packages" / name, textwrap.dedent(text))
    for folder in list((tmp_path / "packages").glob("*/**/")):
        (folder / "__init__.py").touch()
    engine.run(f"sys.path.insert(0, {str(tmp_path / 'packages')!r})")
    engine.run(VLLM_WORKER)
    return engine


def close_window_during(daemon, worker, code):
    """Gives the code's result, which runs in a window until it calls outlast_window()."""
    daemon.start(level="operator")
    worker.wait_until_recording()
    worker.run(code)
    daemon.stop()
    result = worker.receive()
    wait_for_states(daemon, "imported")
    return result


@pytest.mark.parametrize(
    "script",
    [
        "forward(), ('sample_tokens', outlast_window)",
        "forward(outlast_window), look, SAMPLE",
        "forward(), SAMPLE, ('update_weights', outlast_window)",
        "forward(), SAMPLE, ('update_weights', outlast_window), ('execute_dummy_batch', look)",
        "forward(), SAMPLE, ('update_weights', outlast_window), forward(look), look, SAMPLE",
    ],
    ids=["sampling", "before sampling", "an unknown call", "a dummy batch", "the next step"],
)
def test_vllm_is_not_stopped_in(daemon, vllm, script):
    vllm.run("worker = WorkerBase('generate'); worker.init_device()")
    assert set(close_window_during(daemon, vllm, f"result = serve({script})")) == {True}


def test_vllms_last_step_has_its_sampling(daemon, vllm):
    vllm.run("worker = WorkerBase('generate'); worker.init_device()")
    daemon.start(level="operator")
    script = "*[forward(look), ('sample_tokens', look)] * 11"
    assert vllm.run(f"result = serve({script})") == [True] * 20 + [False] * 2


def test_a_pooling_models_step_needs_no_sampling(daemon, vllm):
    vllm.run("worker = WorkerBase('pooling'); worker.init_device()")
    assert close_window_during(daemon, vllm, "result = serve(forward(outlast_window))") == [True]


def test_a_script_with_vllm_inside_is_stopped_once_it_is_out_of_vllm(daemon, vllm):
    vllm.run("worker = WorkerBase('generate'); worker.init_device()")
    code = """
        worker.execute_model(forward()[1]), worker.sample_tokens(nothing)
        worker.update_weights(outlast_window)
        result = seen
    """
    assert close_window_during(daemon, vllm, code) == [True]


def test_rays_thread_is_not_stopped_while_another_runs_a_dummy_batch(daemon, vllm):
    code = """
        from concurrent.futures import ThreadPoolExecutor
        from ray.experimental.channel.shared_memory_channel import Channel
        graph, actor = ThreadPoolExecutor(1), RayWorkerWrapper(WorkerBase("generate"))

        def poll():
            graph.submit(Channel().read, 0.1).result()
            look()

        actor.worker.execute_dummy_batch(nothing)
        graph.submit(actor.execute_model_ray, (forward()[1], nothing)).result()
        actor.worker.update_weights(outlast_window)
        actor.worker.execute_dummy_batch(poll)
        poll()
        result = seen
    """
    assert close_window_during(daemon, vllm, code) == [True, True, False]
    spans = daemon.sql("SELECT name FROM spans WHERE name NOT GLOB '[go]*' ORDER BY start_ns")
    assert spans == [("dummy_forward",), ("forward",), ("sample",)]


def test_sglang_is_stopped_only_at_the_top_of_its_loop(daemon, engine):
    code = """
        from npuprof.engines.sglang import rank
        hooks.install("sglang", "1.0.1", ())
        scheduler = Fields(run_batch=lambda batch: None, process_input_requests=lambda them: None)
        scheduler.tp_worker = Fields(model_runner=Fields(device="npu"))
        recorder = rank.RankRecorder(scheduler, {"speculative_algorithm": None})
        hooks.attach(scheduler, rank.SCHEDULER_HOOKS, recorder)

        decode = Fields(is_prebuilt=nothing, is_idle=nothing, is_extend=nothing)
        scheduler.run_batch(Fields(forward_mode=decode))
        outlast_window()  # as in the sampling that it puts off
        scheduler.process_input_requests([])
        look()
        result = seen
    """
    assert close_window_during(daemon, engine, code) == [True, False]


def test_another_engine_is_stopped_only_where_it_says(daemon, engine):
    code = """
        operators.begin_step()
        operators.between_steps()
        outlast_window()
        operators.between_steps()
        look()
        result = seen
    """
    engine.run("operators.offer()")
    assert close_window_during(daemon, engine, code) == [True, False]
