"""The Python package, and the core that the engines' adapters share."""

import configparser
import json
import platform
import re
import shutil
import subprocess
import sys
import textwrap

import pytest

import hook_calls
from harness import ROOT, assert_balanced, query

MS = 1_000_000


def record(daemon, agent, code):
    daemon.start()
    result = agent.run(code)
    assert assert_balanced(daemon.stop())["dropped"] == 0
    return result


def spans(daemon):
    return daemon.sql("SELECT name, start_ns, end_ns FROM spans ORDER BY start_ns")


def error_of(agent, statement):
    return agent.run(f"""
        try:
            {statement}
        except Exception as error:
            result = f"{{type(error).__name__}}: {{error}}"
    """)


def test_spans_nest_recurse_and_survive_exceptions(daemon, agent):
    code = '''
        import contextlib
        kept = npuprof.span("kept")

        @npuprof.span("call")
        def descend(depth):
            """Its own text."""
            return descend(depth - 1) + 1 if depth else 0

        with contextlib.suppress(KeyError), npuprof.span("raises"):
            raise KeyError
        with contextlib.ExitStack() as stack:
            stack.enter_context(npuprof.span("stacked"))
            result = descend(2), descend.__name__, descend.__doc__
        for _ in range(2):
            with kept:
                pass
        npuprof.span_begin("nested")
        npuprof.span_end()
    '''
    assert record(daemon, agent, code) == [2, "descend", "Its own text."]

    rows = spans(daemon)
    assert " ".join(row[0] for row in rows) == "raises stacked call call call kept kept nested"
    for outer, inner in zip(rows[1:4], rows[2:5]):
        assert outer[1] < inner[1] <= inner[2] < outer[2]


def test_spans_of_interleaved_tasks_keep_their_own_times(daemon, agent):
    code = """
        import asyncio

        @npuprof.span("task")
        async def task(name, turn):
            with npuprof.span("block"), npuprof.span(name):
                await turn.wait()
            return name

        async def main():
            turns = asyncio.Event(), asyncio.Event()
            tasks = [asyncio.create_task(task(name, turn)) for name, turn in zip("ab", turns)]
            await asyncio.sleep(0)
            return [turn.set() or await task for turn, task in zip(turns, tasks)]

        result = asyncio.run(main())
    """
    assert record(daemon, agent, code) == ["a", "b"]

    rows = spans(daemon)
    assert [row[0] for row in rows] == ["task", "block", "a", "task", "block", "b"]
    assert [rows.index(row) for row in sorted(rows, key=lambda row: row[2])] == [2, 1, 0, 5, 4, 3]
    assert rows[5][1] < rows[2][2], "b began before a ended"


def test_many_names_in_any_form_keep_their_own_spans(daemon, agent):
    code = """
        class Word(str):
            pass

        names = [f"n{number}" for number in range(1000)]
        for form in str, str, Word, lambda name: "".join(name), str:
            for name in names:
                with npuprof.span(form(name)), npuprof.span(form(name)):
                    pass
    """
    record(daemon, agent, code)
    assert [row[0] for row in spans(daemon)] == 5 * [f"n{twice // 2}" for twice in range(2000)]


def test_only_spans_that_begin_in_the_window_count(daemon, agent):
    agent.run("""
        decorated = npuprof.span("decorated while off")(lambda: None)
        npuprof.span("abandoned").__enter__()
        early = npuprof.span("early")
        early.__enter__()
    """)
    code = """
        early.__exit__(None, None, None)
        decorated()
        with npuprof.span("abandoned"):
            pass
    """
    record(daemon, agent, code)
    assert [row[0] for row in spans(daemon)] == ["decorated while off", "abandoned"]


def test_spans_leak_nothing(daemon, agent):
    code = """
        def work():
            for _ in range(2000):
                with npuprof.span("a"), npuprof.span("a"):
                    npuprof.span_record("b", npuprof.now(), None, {"k": "v"})
                    npuprof.batch_end(npuprof.batch_begin([("r", 1, None, False)]))
        work()
        before = sys.getallocatedblocks(), sys.getrefcount(None)
        work()
        result = sys.getallocatedblocks() - before[0], sys.getrefcount(None) - before[1]
    """
    assert all(abs(change) < 100 for change in record(daemon, agent, code))


def test_every_field_reaches_the_session(daemon, agent):
    code = f"""
        t = npuprof.now()
        npuprof.describe("setting.size", 16)
        npuprof.request_arrived("请求", time_ns=t, caller_id="mine")
        npuprof.request_scheduled("请求", time_ns=t + 2 * {MS}, input_tokens=9, cached_tokens=4)
        handle = npuprof.batch_begin(
            iter([npuprof.Member("请求", 5, 9, True), ("other", 3, None, False)]),
            time_ns=t + 2 * {MS}, engine_step=7, running=2, waiting=1, kv_usage=0.25,
            kv_blocks=64, draft_tokens=2, is_graph=True, held_by=npuprof.Hold.GRAMMAR,
        )
        time.sleep(0.02)  # so that none of these times lies ahead
        npuprof.batch_end(handle, time_ns=t + 5 * {MS}, accepted_tokens=1)
        npuprof.tokens_record({{"请求": 1, "other": 2}}, time_ns=t + 5 * {MS})
        npuprof.request_preempted("请求", time_ns=t + 6 * {MS})
        npuprof.request_tokens("请求", 2, time_ns=t + 11 * {MS})
        npuprof.request_tokens("请求", time_ns=t + 12 * {MS})
        npuprof.request_updated("请求", remote_kv_ns={MS})
        npuprof.request_finished("请求", "stop", time_ns=t + 13 * {MS}, output_tokens=3)
        npuprof.span_record("load", t, t + {MS}, {{"n": -3, "x": 0.5, "s": 'a"b'}})
        npuprof.counter("depth", 2.5)
    """
    record(daemon, agent, code)

    columns = "input_tokens, cached_tokens, output_tokens, preemptions, caller_id, finish_reason"
    times = "queue_ms, ttft_ms, tpot_ms, e2e_ms, remote_kv_ms"
    assert daemon.sql(f"SELECT {columns}, {times} FROM requests WHERE id = '请求'") == [
        (9, 4, 3, 1, "mine", "stop", 2, 5, 3, 13, 1)
    ]
    columns = "engine_step, running, waiting, kv_usage, kv_blocks, draft_tokens, accepted_tokens"
    assert daemon.sql(f"SELECT end_ns - start_ns, {columns}, is_graph FROM batches") == [
        (3 * MS, 7, 2, 1, 0.25, 64, 2, 1, 1)
    ]
    assert daemon.sql("SELECT held_by FROM batches") == [("grammar",)]
    columns = "request_id, phase, tokens, sequence_length"
    assert daemon.sql(f"SELECT {columns} FROM batch_requests ORDER BY 1") == [
        ("other", "decode", 3, None),
        ("请求", "prefill", 5, 9),
    ]
    [(duration_ns, attributes)] = daemon.sql("SELECT end_ns - start_ns, attributes FROM spans")
    assert (duration_ns, json.loads(attributes)) == (MS, {"n": -3, "x": 0.5, "s": 'a"b'})
    assert daemon.sql("SELECT value FROM samples WHERE metric = 'depth'") == [(2.5,)]
    assert daemon.sql("SELECT value FROM process_facts WHERE key = 'setting.size'") == [("16",)]


def test_a_request_that_the_core_resumes_after_its_stop_string_is_still_one(daemon, agent):
    code = """
        npuprof.request_arrived("r", 4)
        npuprof.request_scheduled("r")
        npuprof.request_tokens("r")
        npuprof.request_preempted("r")
        npuprof.request_finished("r", "stop", output_tokens=1)
        npuprof.batch_end(npuprof.batch_begin([("r", 5, 5, True)]))
        npuprof.request_finished("r", "abort")
    """
    record(daemon, agent, code)
    assert daemon.sql("SELECT outcome, finish_reason FROM requests") == [("finished", "stop")]


def test_a_wrong_argument_is_named_whether_or_not_a_window_is_open(daemon, agent):
    cases = {
        "npuprof.span(3)": "TypeError: expected a str",
        "npuprof.span('s')(3)": "TypeError: span('s') decorates functions",
        "npuprof.span('s')(lambda: (yield))": "TypeError: a call to a generator",
        "npuprof.Span()": "TypeError: call npuprof.span",
        "npuprof.request_arrived(b'id')": "TypeError: expected a str",
        "npuprof.request_arrived('id', -1)": "ValueError: -1 is not between",
        "npuprof.request_tokens('id', 2**32)": "ValueError: 4294967296 is not between",
        "npuprof.request_finished('id', time_ns=1.5)": "TypeError",
        "npuprof.tokens_record(['id'])": "TypeError: an output is a tuple",
        "npuprof.batch_begin([('id', 1)])": "TypeError: a member is a tuple",
        "npuprof.span_record('s', 1, 2, {'k': None})": "TypeError: attribute 'k'",
    }
    for _ in "off", "recording":
        for statement, start in cases.items():
            assert error_of(agent, statement).startswith(start), statement
        daemon.request("POST", "/start_profile")
    assert daemon.stop()["receipt"]["events"]["produced"] == 0


def test_a_program_opens_its_own_window(daemon, agent, tmp_path):
    result = agent.run(f"""
        replies = npuprof.window_open(sample_hz=0), npuprof.window_open(name="n")
        statuses = [reply.http_status for reply in replies]
        with npuprof.span("inside"):
            pass
        reply = npuprof.window_close()
        with reply.session_file as source, open({str(tmp_path / "copy.db")!r}, "wb") as copy:
            copy.write(source.read())
        result = statuses, reply.json["session"]["name"], npuprof.enabled()
    """)
    assert result == [[400, 200], "n", False]
    assert query(tmp_path / "copy.db", "SELECT name FROM spans") == [("inside",)]

    daemon.terminate()
    assert re.match("FileNotFound|ConnectionRefused", error_of(agent, "npuprof.window_open()"))


def test_the_folder_alone_suffices(prefix, daemon, tmp_path):
    folder = shutil.copytree(prefix / "lib/npuprof/python", tmp_path / "mounted")
    code = """
        import importlib.metadata, npuprof
        npuprof.open("alone")
        npuprof.counter("seen", 1)
        print(*(point.group for point in importlib.metadata.distribution("npuprof").entry_points))
        print(open("/proc/self/maps").read())
    """
    daemon.start()
    command = [sys.executable, "-S", "-c", textwrap.dedent(code)]
    output = subprocess.check_output(command, env={**daemon.env, "PYTHONPATH": folder}, text=True)
    daemon.stop()

    assert "vllm.general_plugins" in output
    assert "libnpuprof" not in output
    assert daemon.sql("SELECT value FROM samples WHERE metric = 'seen'") == [(1,)]


def test_a_wheel_and_an_install_have_the_same_entry_points(prefix):
    installed = configparser.ConfigParser()
    installed.read(prefix.glob("lib/npuprof/python/*.dist-info/entry_points.txt"))
    pattern = r'^\[project\.entry-points\."(.+)"\]\n(\w+) = "(.+)"'
    declared = re.findall(pattern, (ROOT / "pyproject.toml").read_text(), re.MULTILINE)
    assert declared
    assert sorted(declared) == sorted(
        (g, *item) for g in installed for item in installed[g].items()
    )


ENGINE = """
class Core:
    def step(self, value):
        return 10 // value

class Faster(Core):
    pass

Plain, Core = Core, Faster  # as vllm-ascend rebinds vLLM's Scheduler
"""


@pytest.fixture
def hooked(agent, tmp_path):
    """The agent, able to import a small engine that it has not imported yet."""
    (tmp_path / "engine").mkdir()
    (tmp_path / "engine/__init__.py").touch()
    (tmp_path / "engine/core.py").write_text(ENGINE)
    agent.run(f"""
        sys.path.append({str(tmp_path)!r})
        from npuprof.engines import hooks, process
        from npuprof.engines.hooks import Hook
        seen = []
    """)
    return agent


def test_hooks_wait_for_the_import_and_go_by_release(daemon, hooked):
    code = """
        def around(core, value):
            try:
                seen.append((value, (yield)))
            except GeneratorExit:
                seen.append("raised")
                raise

        hooks.install("engine", "0.10.2rc1", [
            Hook("engine.core:Core.step", around, since="0.9.2", before="0.11.0"),
            Hook("engine.core:Core.step", lambda *_: seen.append("old"), before="0.10.2"),
            Hook("engine.core:Core.absent", around, since="0.10.3"),
        ])
        seen.append("engine" in sys.modules)
        from engine.core import Plain
        seen.append(Plain().step(value=5))
        try:
            Plain().step(0)
        except ZeroDivisionError:
            result = seen
    """
    assert record(daemon, hooked, code) == [False, [5, 2], 2, "raised"]
    assert hooked.run("result = Plain().step(2), len(seen)") == [5, 4], "no window, no handler"
    assert daemon.sql("SELECT key FROM process_facts WHERE key LIKE 'warning%'") == []


def test_a_hook_passes_every_argument_on(agent):
    hook_calls.assert_arguments_pass(agent)


def test_a_hook_that_fails_or_does_not_fit_is_only_a_warning(daemon, hooked):
    hooked.run("""
        def early(recorder, value):
            raise ValueError("a private prompt")

        def late(recorder, value):
            (yield).no_such_field

        from engine.core import Plain
        hooks.install("engine", "1.0.0", [
            Hook("engine.moved:serve", early), Hook("engine.core:Core.renamed", early)
        ])
        core = Plain()
        hooks.attach(core, [
            Hook("engine.core:Early.step", early),
            Hook("engine.core:Late.step", late),
            Hook("engine.core:Off.step", lambda *_: None, while_off=early),
            Hook("engine.core:Core.gone", early),
        ], object())
        assert core.step(5) == 2
    """)
    daemon.start()
    assert hooked.run("result = core.step(5)") == 2
    warnings = "\n".join(daemon.stop()["receipt"]["warnings"])

    for name in "moved:serve", "Core.renamed", "Core.gone":
        assert f"{name} does not fit" in warnings
    for name in "Early.step", "Late.step", "Off.step":
        assert f"{name} failed" in warnings
    assert "no_such_field" in warnings
    assert "private" not in warnings


@pytest.mark.parametrize("place", ["before", "after", "on closing"])
def test_a_signal_that_lands_in_a_hook_reaches_the_engine(hooked, place):
    code = f"""
        def around(recorder, value):
            if {place!r} == "before":
                raise SystemExit(3)
            try:
                yield
            finally:
                raise SystemExit(3)

        from engine.core import Plain
        hooks.install("engine", "1.0.0", [])
        core = Plain()
        hooks.attach(core, [Hook("engine.core:Core.step", around, always=True)], object())
        try:
            result = core.step({0 if place == "on closing" else 5})
        except SystemExit as exit:
            result = exit.code
    """
    assert hooked.run(code) == 3


def test_collections_are_spans_in_an_engines_processes(daemon, hooked):
    hooked.run("import gc; gc.disable(); process.join('worker', 'm', 'id', 1)")
    hooked.run("process.join('front', 'm', 'id')")
    record(daemon, hooked, "gc.collect(1)")

    [(name, attributes)] = daemon.sql("SELECT name, attributes FROM spans")
    assert (name, json.loads(attributes)) == ("gc", {"generation": 1})
    assert daemon.sql("SELECT role, rank FROM processes") == [("front+worker", 1)]


def test_a_device_index_becomes_the_hosts_id(hooked, tmp_path):
    minors = {3: "/dev/null", 5: "/dev/zero", 7: "/dev/full", 8: "/dev/random"}
    for name, minor in {"davinci0": 7, "davinci10": 3, "davinci5": 5, "davinci_manager": 8}.items():
        (tmp_path / name).symlink_to(minors[minor])
    (tmp_path / "davinci1").mkdir()  # what Docker makes of a volume that the host lacks
    result = hooked.run(f"""
        import pathlib
        result = []
        for visible, index in zip(["", "", "", "1,2", "1,2", "x", "-1"], [0, 2, 3, 0, 2, 0, 0]):
            os.environ["ASCEND_RT_VISIBLE_DEVICES"] = visible
            result.append(process.physical_device(index, pathlib.Path({str(tmp_path)!r})))
    """)
    assert result == [3, 7, None, 5, None, None, None]


def test_the_toolkits_version_is_read_where_there_is_one(hooked, tmp_path):
    hooked.run("from npuprof.engines import settings")
    ask = f"os.environ['ASCEND_HOME_PATH'] = {str(tmp_path)!r}; result = settings.cann_version()"
    assert hooked.run(ask) is None
    info = tmp_path / f"{platform.machine()}-linux/ascend_toolkit_install.info"
    info.parent.mkdir()
    info.write_text("package_name=Ascend-cann-toolkit\ninnerversion=V100\nversion=8.2.RC1\n")
    assert hooked.run(ask) == "8.2.RC1"


@pytest.mark.parametrize("is_recording", [False, True])
def test_the_cost_benchmark_runs_the_real_hooks(daemon, is_recording):
    if is_recording:
        daemon.start()
    command = [sys.executable, ROOT / "tests/bench/python_costs.py", "--rounds", "1"]
    result = subprocess.run(command, env=daemon.env, capture_output=True, text=True, check=True)

    assert result.stderr == ""  # where a failed hook would be logged
    assert json.loads(result.stdout)["recording"] == is_recording
    if is_recording:
        daemon.stop()
        assert daemon.sql("SELECT DISTINCT size FROM batches") == [(256,)]


def test_the_step_benchmark_times_its_steps(daemon, prefix):
    daemon.start()
    library = prefix.parent / "tests/bench/libacl_rt.so"
    command = [sys.executable, ROOT / "tests/bench/step_costs.py", library, "--rounds", "1"]
    result = subprocess.run(command, env=daemon.env, capture_output=True, text=True, check=True)
    daemon.stop()

    assert (result.stderr, json.loads(result.stdout)["recording"]) == ("", True)
    assert daemon.sql(
        "SELECT count(device_end_ns), min(is_graph), min(padded_tokens) FROM rank_steps"
    ) == [(250, 1, 256)]
