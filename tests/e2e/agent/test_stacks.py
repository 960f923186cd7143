"""The stack sampler, and `npuprof stacks`."""

import json
import os
import platform
import signal
import subprocess
import sys
from pathlib import Path

import pytest

import churn
from churn import samples_by_stack
from harness import assert_balanced, wait_until

HANG = """
    def stuck_in_a_collective():
        entered.set()
        release.wait()

    def step():
        with npuprof.span("forward"):
            stuck_in_a_collective()

    entered, release = threading.Event(), threading.Event()
    threading.Thread(target=step, daemon=True).start()
    entered.wait()
"""


@pytest.fixture
def daemon(start_daemon):
    """However busy the machine is, GET /stacks waits for each agent."""
    return start_daemon(dcmi="none", config="agent_timeout = 20s")


def cpython(release):
    return churn.python_of(release) or pytest.skip("run tests/rigs/cpython/setup.sh")


def wait_for_samples(daemon, function, where="1", count=1):
    sql = f"""SELECT count(*) FROM stack_rows r JOIN stack_nodes n ON n.id = stack
              JOIN frames f ON f.id = frame WHERE function = ? AND {where}"""
    wait_until(lambda: daemon.sql(sql, function)[0][0] >= count, f"{function} where {where}")


def functions_of(daemon, session="latest"):
    return {frame[0] for stack in samples_by_stack(daemon.session_path(session)) for frame in stack}


def thread_in(daemon, function, **expected):
    """Waits for GET /stacks to show it."""

    def find():
        for thread in daemon.get("/stacks")["threads"]:
            names = [frame["name"] for frame in thread["frames"]]
            if function in names and expected.items() <= thread.items():
                return thread
        return None

    return wait_until(find, f"a thread in {function} with {expected}")


# Python's own traceback is the truth. The stack has each kind of frame and of string in it, and
# line tables with long jumps in both directions. The thread then holds the GIL in a C call.
AWKWARD = """
import asyncio, ctypes, json, sys, threading, npuprof

pause = ctypes.PyDLL(None).pause

def innermost():
    frame, frames = sys._getframe(1), []
    while frame:
        name = getattr(frame.f_code, "co_qualname", frame.f_code.co_name)
        frames.append({"name": name, "file": frame.f_code.co_filename, "line": frame.f_lineno})
        frame = frame.f_back
    print(json.dumps(frames), flush=True)
    pause()

class Maker:
    def __init__(self):
        list(self.生成())
    def 生成(self):
        yield sorted([1], key=lambda _: far())

source = "def far():\\n  return max(\\n    [1]," + "\\n" * 700 + "    key=lambda _: innermost())"
exec(compile(source, "/caf\\xe9/\\U0001f600.py", "exec"))

async def serve():
    for _ in range(100):  # until the interpreter has specialised it
        await asyncio.sleep(0)
    Maker()

npuprof.open("model")
asyncio.run(serve())
"""


@pytest.mark.parametrize("release", churn.RELEASES)
def test_a_stack_is_pythons_own_while_c_code_holds_the_gil(daemon, release):
    command = [cpython(release), "-B", "-c", AWKWARD]
    with subprocess.Popen(command, env=daemon.env, stdout=subprocess.PIPE) as process:
        try:
            truth = json.loads(process.stdout.readline())
            thread = thread_in(daemon, "innermost", state="blocked", holds_gil=True)
        finally:
            process.kill()

    assert thread["frames"][1:] == truth
    assert (thread["pid"], thread["tid"]) == (process.pid, process.pid)


@pytest.mark.parametrize("release", churn.RELEASES)
def test_churn_crashes_nothing_and_gives_possible_stacks(daemon, release):
    outcome = churn.churn(daemon, cpython(release), samples=3000)

    assert not [fault for fault, _ in outcome.wrong if fault.startswith("the name")]
    assert sum(samples for _, samples in outcome.wrong) <= outcome.receipt["stored"] / 100
    assert outcome.receipt["torn"] <= outcome.receipt["stored"] / 20


def test_each_state_is_told_apart(daemon, agent):
    daemon.start(stack_hz=500)
    agent.run("""
        import hashlib
        def loop(work):
            npuprof.sample_thread()
            os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
            while True:
                work()
        def interpret():
            for _ in range(100_000):
                pass
        def crunch(data=bytes(1 << 22)):
            hashlib.sha256(data)  # without the GIL
        def doze():
            time.sleep(1000)
        for work in interpret, interpret, crunch, crunch, doze:
            threading.Thread(target=loop, args=[work], daemon=True).start()
    """)

    wait_for_samples(daemon, "interpret", "state = 'running' AND holds_gil")
    wait_for_samples(daemon, "interpret", "state = 'gil' AND NOT holds_gil")
    wait_for_samples(daemon, "crunch", "state = 'running' AND NOT holds_gil")
    wait_for_samples(daemon, "crunch", "state = 'runnable'")
    wait_for_samples(daemon, "doze", "state = 'blocked' AND NOT holds_gil", count=20)


def test_samples_have_their_span_and_thread_and_are_no_events(daemon, agent):
    daemon.start(stack_hz=500)
    agent.run("""
        def outside(): release.acquire()
        def nested(): release.acquire()
        def block(): release.acquire()
        def after(): release.acquire()
        def work():
            npuprof.sample_thread()
            outside()
            npuprof.span_begin("nested")
            nested()
            with npuprof.span("block"):
                block()
            after()
            npuprof.span_end()
        release = threading.Lock()
        release.acquire()
        worker = threading.Thread(target=work)
        worker.start()
    """)
    spans = {"outside": "NULL", "nested": "'nested'", "block": "'block'", "after": "'nested'"}
    for function, span in spans.items():
        wait_for_samples(
            daemon, function, f"(SELECT name FROM names WHERE id = span) IS {span}", count=3
        )
        agent.run("release.release()")
    agent.run("worker.join()")
    summary = daemon.stop()

    assert assert_balanced(summary) == {"produced": 2, "stored": 2, "dropped": 0}
    assert [(summary["receipt"]["stacks"]["stored"],)] == daemon.sql(
        "SELECT count(*) FROM stack_rows"
    )
    assert daemon.sql("SELECT count(*), count(DISTINCT tid) FROM threads") == [(2, 2)]
    within = """SELECT count(*) FROM stack_rows r JOIN span_rows s ON s.thread = r.thread
                AND s.name = r.span AND time_ns BETWEEN start_ns AND start_ns + s.duration_ns"""
    assert daemon.sql(within)[0][0] >= 3


def test_samples_cover_the_time_and_keep_step_with_nothing(daemon, agent):
    daemon.start(stack_hz=500)
    wait_for_samples(daemon, "<module>", count=500)
    receipt = daemon.stop()["receipt"]["stacks"]
    rows = daemon.sql("SELECT time_ns, duration_ns FROM stack_rows ORDER BY 1")

    period_ns = 2_000_000
    assert receipt["hz"] == 500
    assert len({time_ns % period_ns * 8 // period_ns for time_ns, _ in rows}) == 8
    [(first_ns, last_ns)] = daemon.sql(
        "SELECT min(start_ns), max(start_ns + period_ns * json_array_length(entries)) "
        "FROM stack_log"
    )
    gaps_ns = last_ns - first_ns - sum(duration_ns for _, duration_ns in rows)
    assert 0 <= gaps_ns <= (receipt["missed"] + receipt["torn"] * 101) * period_ns


def test_a_stop_of_the_process_is_missed_time_and_no_functions(start_daemon, start_agent):
    daemon = start_daemon(dcmi="none")
    agent = start_agent(daemon)
    daemon.start(stack_hz=100)
    wait_for_samples(daemon, "<module>")
    agent.process.send_signal(signal.SIGSTOP)
    wait_until(lambda: "did not answer" in str(daemon.get("/stacks")["warnings"]))
    assert "did not answer" in daemon.cli("stacks").stderr  # each waits for a second
    agent.process.send_signal(signal.SIGCONT)
    wait_until(lambda: daemon.sql("SELECT missed >= 190 FROM stack_receipts") == [(1,)])

    assert any("stack samples" in each for each in daemon.stop()["receipt"]["warnings"])
    assert daemon.sql("SELECT max(duration_ns) <= 210e6 FROM stack_rows") == [(1,)]
    thread_in(daemon, "<module>")


def test_which_threads_are_sampled(daemon, agent):
    code = """
        def run(work):
            ready = threading.Event()
            def body():
                result.append(work())
                ready.set()
                end.wait()
            body.__code__ = body.__code__.replace(co_filename=work.__name__)
            threads.append(threading.Thread(target=body))
            threads[-1].start()
            ready.wait()
        def scheduler(): npuprof.batch_begin([])
        def rank(): npuprof.span_begin("forward")
        def stepper(): npuprof.Step().begin()
        def other(): npuprof.span_begin("load")
        def chosen(): return npuprof.sample_thread()
        def excused(): npuprof.sample_thread(False); npuprof.batch_begin([])
        end, threads, result = threading.Event(), [], []
        for work in [scheduler, rank, stepper, other, excused] + [chosen] * 13:
            run(work)
    """
    assert agent.run(code)[5:] == [True] * 12 + [False]

    def all_threads():
        """One that is still on its way to the wait may change under the reading."""
        answer = daemon.get("/stacks")
        return not answer["warnings"] and answer["threads"]

    threads = wait_until(all_threads)
    files = {frame["file"] for thread in threads for frame in thread["frames"]}
    assert len(threads) == 16
    assert files >= {"scheduler", "rank", "stepper", "chosen"}
    assert not files & {"other", "excused"}

    agent.run("end.set(); [thread.join() for thread in threads]")
    assert [thread["tid"] for thread in daemon.get("/stacks")["threads"]] == [agent.pid]


def agent_thread(pid):
    tasks = Path(f"/proc/{pid}/task").iterdir()
    return next((task for task in tasks if (task / "comm").read_text() == "npuprof\n"), None)


def has_sampler(pid):
    return "npuprof-stacks" in Path(f"/proc/{pid}/maps").read_text()


def sleeps_without_a_timeout(task):
    call = (task / "syscall").read_text().split()  # ppoll's third argument
    return len(call) > 4 and call[2:4] == ["0x2", "0x0"]


@pytest.mark.parametrize(
    ("config", "asked", "hz"),
    [
        ("", {}, 50),
        ("stack_hz = 0", {}, None),
        ("stack_hz = 0", {"stack_hz": 200}, 200),
        ("recorder = 5s", {"stack_hz": 0}, None),
    ],
)
def test_the_rate_is_the_windows_or_the_settings(start_daemon, start_agent, config, asked, hz):
    daemon = start_daemon(dcmi="none", config=config)
    agent = start_agent(daemon)
    daemon.wait_for_agents(1)
    task = wait_until(lambda: agent_thread(agent.pid))
    daemon.start(**asked)
    if hz:
        wait_for_samples(daemon, "<module>")
    else:
        wait_until(lambda: not has_sampler(agent.pid))

    assert (daemon.stop()["receipt"]["stacks"] or {}).get("hz") == hz
    if "recorder" not in config:
        wait_until(lambda: sleeps_without_a_timeout(task))
        assert not has_sampler(agent.pid)


def test_the_flag_and_the_engines_own_window_take_the_rate(daemon, agent):
    assert "1000" in daemon.cli("start", "--stack-hz", "1001").stderr
    assert daemon.cli("start", "--stack-hz", "120").returncode == 0
    wait_for_samples(daemon, "<module>")
    assert daemon.stop()["receipt"]["stacks"]["hz"] == 120

    start = "from npuprof.engines import windows; import pathlib; result = windows.start"
    status, body = agent.run(f"{start}(pathlib.Path({str(daemon.folder)!r}), {{'stack_hz': 70}})")
    assert status == 200, body
    wait_for_samples(daemon, "<module>")
    assert daemon.stop()["receipt"]["stacks"]["hz"] == 70


def test_the_recorder_keeps_names_and_lets_stacks_give_way(start_daemon, start_agent):
    daemon = start_daemon(dcmi="none", config="recorder = 10m\nrecorder_size = 1M\nstack_hz = 1000")
    agent = start_agent(daemon)
    agent.wait_until_recording()
    agent.run("""
        npuprof.request_arrived("early", 5)
        def descend(depth):
            return descend(depth - 1) if depth else (npuprof.sample_thread(), time.sleep(1000))
        for _ in range(8):
            threading.Thread(target=descend, args=[200], daemon=True).start()
    """)

    def snapshot_of_a_full_buffer():
        warnings = daemon.post("/snapshot")["receipt"]["warnings"]
        return any("have no stacks" in warning for warning in warnings)

    wait_until(snapshot_of_a_full_buffer)
    assert daemon.sql("SELECT id FROM requests") == [("early",)]
    assert "descend" in functions_of(daemon) and "(unnamed)" not in functions_of(daemon)


def test_a_triggered_session_has_the_stack_of_the_stall(start_daemon, start_agent):
    daemon = start_daemon(config="recorder = 10m\ntrigger_stall = 300ms\ntrigger_delay = 0")
    agent = start_agent(daemon)
    agent.wait_until_recording()
    agent.run(HANG)
    thread_in(daemon, "stuck_in_a_collective", span="forward")
    wait_until(lambda: daemon.post("/snapshot") and "stuck_in_a_collective" in functions_of(daemon))
    agent.run("npuprof.request_arrived('r', 5); npuprof.batch_begin([('r', 5, 5, True)])")

    def triggered():
        return [s for s in daemon.get("/sessions")["sessions"] if s["stop_reason"] == "trigger"]

    assert "stuck_in_a_collective" in functions_of(daemon, wait_until(triggered)[0]["id"])


def test_stacks_now_needs_no_window_and_disturbs_none(daemon, start_agent):
    agents = [start_agent(daemon, role="worker", rank=rank) for rank in range(3)]
    start_agent(daemon, instance="other")
    daemon.wait_for_agents(4)
    agents[1].run(HANG)
    thread = thread_in(daemon, "stuck_in_a_collective", state="blocked")

    assert (thread["instance"], thread["role"], thread["rank"]) == ("model", "worker", 1)
    assert daemon.get("/sessions")["sessions"] == []
    assert not any(agent["recording"] for agent in daemon.get("/agents")["agents"])
    assert "stuck_in_a_collective" in daemon.cli("stacks").stdout
    assert "stuck_in_a_collective" not in daemon.cli("stacks", "--instances", "other").stdout
    fleet = json.loads(daemon.cli("stacks", "--json", "--nodes", f"127.0.0.1:{daemon.port}").stdout)
    assert [thread["node"][:9] for thread in fleet["threads"]] == ["127.0.0.1"] * 5

    daemon.start(stack_hz=0)
    assert len(daemon.get("/stacks")["threads"]) == 5
    assert daemon.stop()["receipt"]["stacks"] is None


def test_an_unknown_python_stays_off_and_says_so(daemon):
    code = """
import sys, npuprof
sys.version_info = (3, 99, 0)
npuprof.open("model"); print(flush=True); sys.stdin.read()"""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", code], env=daemon.env, **pipes) as process:
        process.stdout.readline()
        daemon.wait_for_agents(1)
        daemon.start()
        now, receipt = daemon.get("/stacks"), daemon.stop()["receipt"]

    assert (now["threads"], receipt["stacks"]) == ([], None)
    for warnings in now["warnings"], receipt["warnings"]:
        assert any("does not know CPython" in warning for warning in warnings)


@pytest.mark.parametrize("minor", [m for m in (9, 12, 13) if m != sys.version_info[1]])
def test_the_layout_of_another_release_is_found_out(daemon, minor):
    code = f"""
import sys, npuprof
sys.version_info = (3, {minor}, 0)
print(npuprof._stacks._find_problem())"""
    output = subprocess.check_output([sys.executable, "-c", code], env=daemon.env, text=True)
    assert "cannot be read" in output


def test_it_works_where_reading_memory_is_punished(daemon, agent):
    """A seccomp filter on all threads, which kills the process for process_vm_readv and ptrace."""
    numbers = {"x86_64": (317, 310, 101), "aarch64": (277, 270, 117)}[platform.machine()]
    code = f"""
        import ctypes, struct
        seccomp, readv, ptrace = {numbers}
        rules = [(0x20, 0, 0, 0), (0x15, 2, 0, readv), (0x15, 1, 0, ptrace),
                 (6, 0, 0, 0x7FFF0000), (6, 0, 0, 0x80000000)]
        packed = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *r) for r in rules))
        libc = ctypes.CDLL(None)
        libc.prctl(38, 1, 0, 0, 0)
        program = struct.pack("HP", len(rules), ctypes.addressof(packed))
        result = libc.syscall(seccomp, 1, 1, program)
    """
    assert agent.run(code) == 0
    agent.run(HANG)
    thread_in(daemon, "stuck_in_a_collective")


FORKS_BEFORE_IT_OPENS = """
import os, sys, npuprof
npuprof.sample_thread()
if os.fork() == 0:
    def in_the_child():
        npuprof.open("model")
        sys.stdin.read()
    in_the_child()
else:
    os.wait()
"""


def test_a_child_that_was_forked_before_the_agent_opened_has_its_own_state(daemon):
    command = [sys.executable, "-c", FORKS_BEFORE_IT_OPENS]
    with subprocess.Popen(command, env=daemon.env, stdin=subprocess.PIPE) as parent:
        thread = thread_in(daemon, "in_the_child", state="blocked")

    assert thread["tid"] == thread["pid"] != parent.pid


def test_a_forked_child_is_sampled_as_itself(daemon, agent):
    daemon.start(stack_hz=200)
    agent.run(HANG)
    wait_for_samples(daemon, "<module>")
    child = agent.run("""
        def in_the_child():
            npuprof.counter("connects", 1)
            time.sleep(1000)
        result = os.fork() or in_the_child()
    """)
    try:
        wait_for_samples(daemon, "in_the_child", "state = 'blocked'")
        assert [t["tid"] for t in daemon.get("/stacks")["threads"] if t["pid"] == child] == [child]
    finally:
        os.kill(child, signal.SIGKILL)


def test_a_merge_keeps_each_nodes_stacks(start_daemon, start_agent, tmp_path):
    stacks, paths = [], []
    for name in "first", "second":
        daemon = start_daemon(dcmi="none")
        agent = start_agent(daemon, instance=name)
        daemon.wait_for_agents(1)
        daemon.start(stack_hz=200)
        agent.wait_until_recording()
        agent.run(HANG.replace("stuck_in_a_collective", name))
        wait_for_samples(
            daemon, "Condition.wait" if sys.version_info >= (3, 11) else "wait", "span"
        )
        daemon.stop()
        stacks.append(samples_by_stack(daemon.session_path()))
        paths.append(daemon.session_path())

    merged = daemon.cli("merge", *paths, "-o", tmp_path / "both.db", "--no-trace")
    assert merged.returncode == 0, merged.stderr
    both = samples_by_stack(tmp_path / "both.db")
    assert both == stacks[0] + stacks[1]
