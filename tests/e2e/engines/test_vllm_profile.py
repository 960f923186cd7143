"""VLLM_SERVICE_PROFILER_DIR and offline LLM(), against real vLLM."""

import csv
import json
import os
import subprocess
from contextlib import ExitStack, closing
from dataclasses import dataclass
from pathlib import Path

import pytest

import vllm_server
from harness import Daemon, assert_balanced, query
from vllm_server import PATIENCE_S, Server, words

pytestmark = pytest.mark.vllm

SECRET = "w901 w902 w903 w904"


@dataclass
class Node:
    """Two instances. The second starts by `python -m`, and has the torch profiler too."""

    daemon: Daemon
    first: Server
    second: Server
    sessions: Path
    traces: Path

    def saved(self):
        return set(self.sessions.rglob("*.db"))


@pytest.fixture(scope="module")
def node(prefix, tmp_path_factory):
    vllm_server.require()
    folder = tmp_path_factory.mktemp("vllm")
    sessions, traces = folder / "profiler dir", folder / "torch"
    with ExitStack() as stack:
        daemon = stack.enter_context(closing(Daemon(prefix, folder).launch()))
        env = {**daemon.env, "VLLM_SERVICE_PROFILER_DIR": str(sessions)}
        first = stack.enter_context(Server(env, folder / "first.log"))
        env = {**env, "VLLM_TORCH_PROFILER_DIR": str(traces)}
        second = Server(env, folder / "second.log", name="../org/模型", as_module=True)
        stack.enter_context(second)
        yield Node(daemon, first.wait_until_ready(), second.wait_until_ready(), sessions, traces)


def test_the_service_profilers_steps_with_two_instances_at_once(node):
    servers, counts = (node.first, node.second), (3, 2)
    assert [server.post("/start_profile")[0] for server in servers] == [200, 200]
    for server, count in zip(servers, counts):
        server.complete_all([{"prompt": words(6), "max_tokens": 4}] * count)
    replies = [server.post("/stop_profile") for server in servers]

    assert [status for status, _ in replies] == [200, 200]
    for server, count, (_, summary) in zip(servers, counts, replies):
        path = Path(summary["saved_to"])
        assert (path.parent.parent, path.name) == (node.sessions, "session.db")
        assert path.parent.name.endswith(summary["session"]["id"])
        assert os.listdir(path.parent) == ["session.db"]
        sql = "SELECT instance, count(*), sum(output_tokens) FROM requests GROUP BY 1"
        assert query(path, sql) == [(server.name, count, 4 * count)]
    assert list(node.traces.glob("*.pt.trace.json*")), "the engine's own profiler ran too"

    result = node.daemon.cli("export", "-i", node.sessions)
    assert result.returncode == 0, result.stderr
    assert "TTFT" in result.stdout
    assert json.loads((node.sessions / "overview_trace_view.json").read_text())
    for count, (_, summary) in zip(counts, replies):
        with Path(summary["saved_to"]).with_name("request.csv").open() as table:
            assert len(list(csv.DictReader(table))) == count


def test_the_load_tester_opens_and_closes_the_window(node, tmp_path):
    earlier, report = node.saved(), tmp_path / "result.json"
    options = ["--profile", "--save-result", "--save-detailed", "--result-filename", report]
    command = [vllm_server.RIGS / "vllm-cpu/bench.sh", str(node.first.port), *options]
    subprocess.run(command, check=True, capture_output=True, timeout=PATIENCE_S)

    [session] = node.saved() - earlier
    client = json.loads(report.read_text())
    sql = "SELECT count(*), sum(input_tokens), sum(output_tokens) FROM requests"
    assert query(session, sql) == [
        (20, client["total_input_tokens"], client["total_output_tokens"])
    ]
    for index, ttft_s in enumerate(client["ttfts"]):
        sql = "SELECT ttft_ms FROM requests WHERE id = ?"
        [(ttft_ms,)] = query(session, sql, f"cmpl-benchmark-serving{index}-0")
        assert 0 < ttft_ms <= ttft_s * 1e3

    result = node.daemon.cli("reconcile", session, report)
    assert result.returncode == 0, result.stdout + result.stderr


def test_a_prompt_in_the_body_goes_nowhere(node):
    body = {"model": "tiny", "prompt": SECRET, "name": "night run"}
    started = node.first.call("POST", "/start_profile?sample_hz=5", body)
    node.first.complete(SECRET, 2)
    status, summary = node.first.post("/stop_profile", body)

    assert (started[0], status, summary["session"]["name"]) == (200, 200, "night run")
    assert "model, prompt" in started[1]
    assert query(summary["saved_to"], "SELECT sample_hz FROM session") == [(5,)]
    stored = Path(summary["saved_to"]).read_bytes().decode("latin-1")
    for text in started[1], json.dumps(summary), stored, node.daemon.log:
        assert SECRET not in text


@pytest.mark.parametrize(
    ("path", "body", "cause"),
    [
        ("/start_profile?nmae=x", None, "nmae"),
        ("/start_profile", '{"name": ', "JSON"),
        ("/start_profile", b"\xff\xfe", "JSON"),
        ("/start_profile", "sample_hz=500", "sample_hz"),
        ("/start_profile", {"duration": [1]}, "duration"),
    ],
)
def test_a_bad_start_names_its_cause(node, path, body, cause):
    status, reply = node.first.post(path, body)
    assert status == 400
    assert cause in reply["error"]["message"]


def test_starting_or_stopping_twice(node):
    assert [node.first.post("/start_profile")[0] for _ in range(2)] == [200, 409]
    (_, summary), (status, again) = (node.first.post("/stop_profile") for _ in range(2))
    assert (status, again["already_stopped"]) == (200, True)
    assert again["saved_to"] == summary["saved_to"]


def test_a_folder_that_cannot_be_written_loses_no_session(node):
    session = node.first.post("/start_profile")[1]["session"]["id"]
    aside = node.sessions.rename(node.sessions.with_name("aside"))
    node.sessions.write_text("in the way")
    try:
        replies = [node.first.post(path) for path in ("/stop_profile", "/start_profile")]
    finally:
        node.sessions.unlink()
        aside.rename(node.sessions)

    for status, reply in replies:
        assert status == 500
        assert str(node.sessions) in reply["error"]["message"]
    assert session in replies[0][1]["error"]["message"]
    assert session in node.first.post("/stop_profile")[1]["saved_to"]


def test_the_engine_serves_on_without_a_daemon_and_says_how_to_start_one(node):
    agents, text = node.daemon.get("/status")["agents"], node.first.complete("w5 w6", 4).texts
    node.daemon.start()
    node.daemon.kill()
    try:
        status, reply = node.first.post("/start_profile")
        assert node.first.complete("w5 w6", 4).texts == text
    finally:
        node.daemon.launch()
    assert status == 503
    assert "systemctl start npuprofd" in reply["error"]["message"]
    assert str(node.daemon.socket) in reply["error"]["message"]

    node.daemon.wait_for_agents(agents)
    node.first.post("/start_profile")
    node.first.complete("w5 w6", 4)
    assert node.first.post("/stop_profile")[1]["requests"]["output_tokens"] == 4


OFFLINE = """
import gc, os
from vllm import LLM, SamplingParams

if __name__ == "__main__":
    llm = LLM(os.environ["VLLM_RIG_MODEL"], enforce_eager=True, dtype="float32")
    is_own_window = "VLLM_SERVICE_PROFILER_DIR" in os.environ
    if is_own_window:
        llm.generate("w9", SamplingParams(max_tokens=2))
        llm.start_profile()
    gc.collect()
    llm.generate(["w5 w6", "w7 w8 w9"], SamplingParams(max_tokens=7, temperature=0))
    if is_own_window:
        llm.stop_profile()
"""


def assert_has_the_offline_job(path):
    sql = "SELECT input_tokens, output_tokens, outcome, ttft_ms > 0 FROM requests ORDER BY 1"
    assert query(path, sql) == [(2, 7, "finished", 1), (3, 7, "finished", 1)]
    sql = "SELECT count(*) > 0 FROM spans WHERE name = 'gc' AND attributes LIKE '%generation%2%'"
    assert query(path, sql) == [(1,)]


@pytest.mark.parametrize("release", [None, "0.7.3"])
def test_an_offline_script_under_run_loses_nothing(daemon, tmp_path, release):
    (tmp_path / "job.py").write_text(OFFLINE)
    result = daemon.cli("run", "--", *vllm_server.python(release), tmp_path / "job.py")

    assert result.returncode == 0, result.stderr
    assert_has_the_offline_job(daemon.session_path())
    assert assert_balanced(daemon.get("/sessions/latest/summary"))["dropped"] == 0


def test_an_offline_script_opens_its_own_window(daemon, tmp_path):
    (tmp_path / "job.py").write_text(OFFLINE)
    env = {"VLLM_SERVICE_PROFILER_DIR": "out", "VLLM_ENABLE_V1_MULTIPROCESSING": "0"}
    command = [*vllm_server.python(), "job.py"]
    subprocess.run(command, cwd=tmp_path, env={**daemon.env, **env}, check=True, timeout=PATIENCE_S)

    [path] = tmp_path.glob("out/*/session.db")
    assert_has_the_offline_job(path)
    assert query(path, "SELECT role FROM processes") == [("front+scheduler+worker",)]
