"""Requests of different engines never mix, and the processes of one engine stay together."""

import contextlib
import os
import sqlite3
import subprocess
import sys

import pytest

import mindie
import vllm_server
from harness import query, wait_until

ARRIVE = "for n in range({count}): npuprof.request_arrived(str(n), {size})"
ANSWER = "for n in range({count}): npuprof.request_tokens(str(n), {size})"
FINISH = "for n in range({count}): npuprof.request_finished(str(n), 'stop')"
SERVED = """SELECT instance, input_tokens, output_tokens, outcome, count(*) FROM requests
            GROUP BY 1, 2, 3, 4 ORDER BY 2"""
TWO_COPIES = [("model", 1, 1, "finished", 20), ("model#2", 2, 2, "finished", 20)]

# Gives an agent children that it can pass code to, and that have an agent of their own.
LAUNCHER = f"""
import subprocess
children = []
def launch():
    loop = "import json, sys, npuprof\\nfor line in sys.stdin: exec(line); print(flush=True)"
    pipes = dict(stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
    children.append(subprocess.Popen([{sys.executable!r}, "-c", loop], **pipes))
    return children[-1].pid
def tell(index, code):
    print(code, file=children[index].stdin, flush=True)
    assert children[index].stdout.readline()
"""


class Child:
    def __init__(self, launcher):
        self.launcher = launcher
        self.pid, self.index = launcher.run("result = launch(), len(children) - 1")

    def run(self, code):
        self.launcher.run(f"tell({self.index}, {code!r})")

    def wait_until_recording(self):
        self.run("while not npuprof.enabled(): __import__('time').sleep(0.005)")


@pytest.fixture
def start_launcher(start_agent):
    def start(daemon, is_agent=False):
        launcher = start_agent(daemon)
        launcher.run(LAUNCHER + ("" if is_agent else "npuprof.close()"))
        return launcher

    return start


def serve_at_once(*engines):
    """Each is (front, core), and has the same 20 ids in flight. The Nth has N tokens in and out."""
    for step, side in ((ARRIVE, 0), (ANSWER, 1), (FINISH, 0)):
        for size, engine in enumerate(engines, 1):
            engine[side].wait_until_recording()
            engine[side].run(step.format(count=20, size=size))


def served(daemon):
    """Which copy is the first is not defined."""
    rows = daemon.sql(SERVED)
    return [(name, *row[1:]) for name, row in zip(sorted(row[0] for row in rows), rows)]


def engines(daemon):
    return sorted(sorted(engine["pids"]) for engine in daemon.get("/engines")["engines"])


def pids(*groups):
    return sorted(sorted({process.pid for process in group}) for group in groups)


@pytest.mark.parametrize("role", [None, "front+scheduler", "scheduler", "worker"])
def test_two_copies_with_no_id_are_two_instances(daemon, start_agent, role):
    a, b = (start_agent(daemon, role=role) for _ in range(2))
    daemon.start()
    serve_at_once((a, a), (b, b))

    def live_counts():
        return [each["traffic"]["ttft_ms"]["count"] for each in daemon.get("/engines")["engines"]]

    wait_until(lambda: live_counts() == [20, 20])
    summary = daemon.stop()

    assert served(daemon) == TWO_COPIES
    assert [each["name"] for each in summary["instances"]] == ["model", "model#2"]
    assert "paired" not in str(summary["receipt"]["warnings"])


def test_so_they_are_in_the_recorder(start_daemon, start_agent):
    daemon = start_daemon(config="recorder = 1m\ntriggers = none")
    a, b = start_agent(daemon), start_agent(daemon)
    serve_at_once((a, a), (b, b))
    daemon.post("/snapshot")

    assert served(daemon) == TWO_COPIES


def test_a_window_that_opens_amid_their_requests_does_not_mix_them(daemon, start_agent):
    busy, idle = start_agent(daemon), start_agent(daemon)
    busy.run("npuprof.request_arrived('0', 1)")
    daemon.wait_for_agents(2)
    daemon.start()
    idle.run("npuprof.request_arrived('0', 2)")
    busy.run("npuprof.request_tokens('0', 1); npuprof.request_finished('0', 'stop')")
    daemon.stop()

    rows = daemon.sql("SELECT input_tokens, output_tokens, outcome FROM requests ORDER BY 1")
    assert rows == [(None, 1, "partial"), (2, 0, "partial")]


def test_each_copy_has_a_window_of_its_own(daemon, start_agent):
    a, b = start_agent(daemon), start_agent(daemon)
    daemon.wait_for_agents(2)
    for copy in (a, b):
        assert copy.run("result = npuprof.window_open().http_status") == 200
    serve_at_once((a, a), (b, b))

    for size, copy in enumerate((a, b), 1):
        requests = copy.run("result = npuprof.window_close().json['requests']")
        assert (requests["finished"], requests["output_tokens"]) == (20, 20 * size)


@pytest.mark.parametrize("roles", [(None, None), ("front", "scheduler")])
def test_an_engine_of_several_processes_is_one(daemon, start_agent, roles):
    ranks = [start_agent(daemon, role="worker", rank=rank) for rank in range(2)]
    core, front, other_front = (start_agent(daemon, role=roles[n]) for n in (1, 0, 0))
    daemon.start()
    serve_at_once((front, core))
    serve_at_once((other_front, core))
    assert engines(daemon) == pids([*ranks, core, front, other_front])

    assert [each["name"] for each in daemon.stop()["instances"]] == ["model"]
    assert served(daemon) == [("model", 1, 1, "finished", 40)]


def test_processes_go_with_their_launcher_in_whatever_order_they_connect(daemon, start_launcher):
    a, b = ([Child(each) for _ in range(3)] for each in [start_launcher(daemon) for _ in "ab"])
    daemon.start()
    roles = ["'front'", "'scheduler'", "'worker', 0"]
    for engine, n in [(a, 0), (b, 1), (b, 2), (a, 1), (b, 0), (a, 2)]:
        engine[n].run(f"npuprof.open('model', {roles[n]})")
        engine[n].wait_until_recording()
    serve_at_once(a, b)
    assert engines(daemon) == pids(a, b)

    os.kill(a[1].pid, 9)  # what is left of one copy does not become part of the other
    daemon.wait_for_agents(5)
    b[2].run("npuprof.describe('rank', '1')")
    assert engines(daemon) == pids([a[0], a[2]], b)
    summary = daemon.stop()

    assert served(daemon) == TWO_COPIES
    assert len(summary["instances"]) == 2
    assert "paired" not in str(summary["receipt"]["warnings"])


def test_a_pairing_by_order_alone_is_named_as_a_guess(daemon, start_agent):
    a, b = ([start_agent(daemon, role=role) for role in ("front", "scheduler")] for _ in "ab")
    daemon.start()
    serve_at_once(a, b)

    assert "paired in the order of their starting" in str(daemon.stop()["receipt"]["warnings"])
    assert served(daemon) == TWO_COPIES


def test_copies_that_one_supervisor_starts_stay_apart(daemon, start_launcher):
    supervisor = start_launcher(daemon, is_agent=True)
    a, b = Child(supervisor), Child(supervisor)
    for copy in (a, b):
        copy.run("npuprof.open('model')")
    daemon.start()
    serve_at_once((a, a), (b, b))
    daemon.stop()

    assert served(daemon) == TWO_COPIES


@pytest.mark.parametrize("has_served", [False, True])
def test_so_do_the_servers_that_it_forks(daemon, agent, has_served):
    if has_served:
        for step in ARRIVE, ANSWER, FINISH:
            agent.run(step.format(count=1, size=9))
    daemon.start()
    agent.wait_until_recording()
    agent.run(f"""
        import multiprocessing
        both = multiprocessing.get_context("fork").Barrier(2)
        for size in (1, 2):
            if os.fork() == 0:
                while not npuprof.enabled():
                    time.sleep(0.005)
                for step in {(ARRIVE, ANSWER, FINISH)!r}:
                    exec(step.format(count=20, size=size))
                    both.wait()
                os._exit(0)
        os.wait(), os.wait()
    """)
    daemon.stop()

    rows = served(daemon)
    assert [row[1:] for row in rows] == [row[1:] for row in TWO_COPIES]
    assert rows[0][0] != rows[1][0]


@pytest.mark.parametrize("options", [{}, {"instance_id": "fixed"}])
@pytest.mark.parametrize("has_core", [False, True])
def test_a_restarted_engine_inherits_no_request(start_daemon, start_agent, options, has_core):
    daemon = start_daemon(config="recorder = 1m\ntriggers = none\ntrigger_ttft = 20s")
    core = start_agent(daemon, role="scheduler", **options) if has_core else None
    daemon.start()
    if core:  # once it has recorded, the instance outlives its front end
        core.wait_until_recording()
        core.run("npuprof.counter('up', 1)")
    old = start_agent(daemon, **options)
    old.wait_until_recording()
    old.run("npuprof.request_arrived('0', 9, time_ns=npuprof.now() - 30 * 10**9)")
    old.close()
    daemon.wait_for_agents(has_core)

    new = start_agent(daemon, **options)
    serve_at_once((new, core or new))
    wait_until(lambda: daemon.get("/engines")["engines"][0]["traffic"]["ttft_ms"]["count"] == 20)
    assert daemon.get("/engines")["engines"][0]["traffic"]["ttft_ms"]["p99"] < 20_000
    summary = daemon.stop()

    assert daemon.sql(SERVED) == [("model", 1, 1, "finished", 20), ("model", 9, 0, "partial", 1)]
    assert summary["ttft_ms"]["max"] < 20_000
    assert "first token" not in daemon.log


def test_two_captures_of_one_engine_export_as_one_instance(daemon, start_agent, npuprof, tmp_path):
    a, b = start_agent(daemon), start_agent(daemon)
    daemon.wait_for_agents(2)

    def capture(engine, name):
        engine.run(f"""
            npuprof.window_open()
            npuprof.request_arrived("r", 1)
            open({str(tmp_path / name)!r}, "wb").write(npuprof.window_close().session_file.read())
        """)
        return npuprof("export", "-i", tmp_path, "-o", tmp_path / ".out").stdout

    capture(a, "first.db")
    assert "2 sessions of 1 instance on one clock" in capture(a, "second.db")
    assert "3 sessions of 2 instances on one clock" in capture(b, "third.db")


def raw_capture(folder, sql=""):
    folder.mkdir(parents=True, exist_ok=True)
    before = set(folder.glob("*.db"))
    with contextlib.closing(mindie.Engine(folder / "log", os.environ, raw=folder)) as engine:
        engine.serve()
    (path,) = set(folder.glob("*.db")) - before
    change(path, sql)
    return path


def change(path, sql):
    with contextlib.closing(sqlite3.connect(path)) as db:
        db.executescript(sql)


def imported(npuprof, folder):
    npuprof("import", folder, "-o", folder / "out.db")
    sql = "SELECT instance, outcome, count(*) FROM requests GROUP BY 1, 2"
    return query(folder / "out.db", sql)


@pytest.mark.parametrize("folders", ["ab", "aa"])
def test_imported_servers_with_one_pid_or_no_parents_stay_apart(npuprof, tmp_path, folders):
    same_pid, no_parents = "UPDATE slice SET pid = 7", "DELETE FROM Meta WHERE name = 'ppid'"
    for name in folders:
        path = raw_capture(tmp_path / name, same_pid if folders == "ab" else no_parents)
        [(start,)] = query(path, "SELECT min(timestamp) FROM slice WHERE timestamp")
        change(path, f"UPDATE slice SET timestamp = timestamp - {start} + {17 * 10**17}")

    assert imported(npuprof, tmp_path) == [("node-a", "finished", 4), ("node-a#2", "finished", 4)]


def test_an_imported_restart_inherits_no_request(npuprof, tmp_path):
    killed = "DELETE FROM slice WHERE rowid > (SELECT min(rowid) FROM slice WHERE name = 'httpReq')"
    raw_capture(tmp_path / "a", f"UPDATE slice SET pid = 7; {killed}")
    raw_capture(tmp_path / "b", "UPDATE slice SET pid = 7")

    assert imported(npuprof, tmp_path) == [("node-a", "finished", 4), ("node-a", "partial", 1)]


TWO_LLMS = """
import os
from vllm import LLM, SamplingParams

if __name__ == "__main__":
    options = dict(enforce_eager=True, dtype="float32")
    options["additional_config"] = {"enable_cpu_binding": False, "password": "hunter2"}
    first, second = (LLM(os.environ["VLLM_RIG_MODEL"], **options) for _ in range(2))
    first.generate("w5 w6", SamplingParams(max_tokens=3, temperature=0))
    second.generate("w7 w8 w9", SamplingParams(max_tokens=4, temperature=0))
"""


@pytest.mark.vllm
def test_two_real_engines_in_one_script_stay_apart(daemon, tmp_path):
    vllm_server.require(None)
    (tmp_path / "job.py").write_text(TWO_LLMS)
    daemon.start()
    command = [*vllm_server.python(), tmp_path / "job.py"]
    subprocess.run(command, env=daemon.env, check=True, timeout=vllm_server.PATIENCE_S)
    summary = daemon.stop()

    rows = daemon.sql(SERVED)
    assert [row[1:] for row in rows] == [(2, 3, "finished", 1), (3, 4, "finished", 1)]
    assert rows[0][0] != rows[1][0]
    settings = [each["settings"]["additional_config"] for each in summary["instances"]]
    assert settings == ['{"enable_cpu_binding": false}'] * 2
    assert b"hunter2" not in daemon.session_path().read_bytes()


def test_of_two_engines_in_one_process_only_the_latest_is_recorded(daemon, agent):
    daemon.start()
    agent.wait_until_recording()
    replies = agent.run("""
        from types import SimpleNamespace as Object
        from npuprof.engines import hooks
        from npuprof.engines.vllm import identity

        def engine(name, size):
            model, parallel = Object(served_model_name=name), Object(world_size=1)
            config = Object(instance_id=name, model_config=model, parallel_config=parallel)
            identity.join("scheduler", config)
            core = Object(add=lambda request: size)
            report = lambda recorder, request: npuprof.request_arrived(request, size)
            hooks.attach(core, [hooks.Hook("vllm:Core.add", report, always=True)], core)
            return core

        hooks.install("vllm", "0.10.2", [])
        first, second = engine("first", 1), engine("second", 2)
        result = second.add("0"), first.add("0"), first.add("1")
    """)
    summary = daemon.stop()

    assert replies == [2, 1, 1]
    assert daemon.sql("SELECT instance, id, input_tokens FROM requests") == [("second", "0", 2)]
    assert "only the latest is recorded" in str(summary["receipt"]["warnings"])
