"""Windows that end before they were asked to: the receipt, a later stop, and `run`'s status."""

import json
import subprocess

import pytest

import fleets
from faults import warnings_with
from harness import wait_until

fleet = fleets.fleet

RESTARTS = {"terminate": "stopped or restarted", "kill": "interrupted"}
OPEN = "result = npuprof.window_open().http_status"
CLOSE = "reply = npuprof.window_close(); result = reply.http_status, reply.json"


@pytest.fixture
def daemon(start_daemon):
    return start_daemon(dcmi="none")


def restart(daemon, how="terminate"):
    getattr(daemon, how)()
    daemon.launch()


def assert_ended_early(summary, cause):
    covered = f"covers only the first {summary['session']['duration_s']:.1f} s"
    assert warnings_with(summary, "ended") == [summary["receipt"]["ended_early"]]
    assert warnings_with(summary, cause, covered)


def run_until(npuprof, options, event):
    """`npuprof run`, with a command that succeeds once `event` has returned."""
    words = npuprof.words("run", "--json", *options, "--", "sh", "-c", "echo begun; cat")
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen(words, env=npuprof.env, text=True, **pipes) as process:
        assert "begun\n" in process.stderr
        event()
        stdout, stderr = process.communicate(timeout=60)
    return process.returncode, json.loads(stdout), stderr


@pytest.mark.parametrize("how", RESTARTS)
def test_a_stop_after_a_restart_answers_with_the_session(daemon, how):
    session = daemon.start()["session"]["id"]
    restart(daemon, how)
    restart(daemon, how)

    summary = daemon.stop()
    assert (summary["session"]["id"], summary["already_stopped"]) == (session, True)
    assert_ended_early(summary, RESTARTS[how])

    daemon.start()
    assert daemon.stop()["receipt"]["ended_early"] is None
    restart(daemon, how)
    assert daemon.request("POST", "/stop_profile").error["code"] == "not_recording"


def test_a_snapshot_is_no_answer_to_a_stop(start_daemon):
    daemon = start_daemon(dcmi="none", config="recorder = 5s")
    session = daemon.start()["session"]["id"]
    daemon.post("/snapshot")
    restart(daemon)

    assert daemon.stop()["session"]["id"] == session


@pytest.mark.parametrize("how", RESTARTS)
def test_after_a_restart_each_engine_gets_its_own_session(daemon, start_agent, how):
    scopes = ("a", "1"), ("a", "2"), ("b", "1"), ("b", "2"), ("a", "3")
    *openers, stopper, stranger = engines = [
        start_agent(daemon, instance=name, instance_id=copy) for name, copy in scopes
    ]
    daemon.wait_for_agents(len(engines))
    ids = [e.run("result = npuprof.window_open().json['session']['id']") for e in openers]
    assert (stopper.run(OPEN), stopper.run(CLOSE)[0]) == (200, 200)
    restart(daemon, how)

    for engine, session in zip(openers, ids):
        status, summary = engine.run(CLOSE)
        assert (status, summary["session"]["id"]) == (200, session)
        assert engine.run("result = reply.session_file.read(6).decode()") == "SQLite"
        assert_ended_early(summary, RESTARTS[how])
    assert stopper.run(CLOSE)[0] == stranger.run(CLOSE)[0] == 409


def test_no_engine_gets_the_operators_session_after_a_restart(daemon, agent):
    daemon.start()
    restart(daemon)

    assert agent.run(CLOSE)[0] == 409


@pytest.mark.parametrize("how", RESTARTS)
def test_run_is_inconclusive_across_a_restart(cli, daemon, how):
    status, summary, stderr = run_until(cli, [], lambda: restart(daemon, how))

    assert status == 3
    assert_ended_early(summary, RESTARTS[how])
    assert summary["receipt"]["ended_early"] in stderr


def test_run_is_inconclusive_at_a_limit_but_not_at_its_own_duration(npuprof, start_daemon):
    daemon = start_daemon(dcmi="none", config="max_duration = 300ms")
    cli = npuprof.using(daemon)

    status, summary, _ = run_until(cli, [], lambda: daemon.wait_for_state("idle"))
    assert status == 3
    assert_ended_early(summary, "max_duration")
    cli("stop")

    status, summary, _ = run_until(cli, ["--duration=0.1"], lambda: daemon.wait_for_state("idle"))
    assert (status, summary["receipt"]["ended_early"]) == (0, None)

    wait = "until npuprof status --json | grep -q idle; do sleep 0.05; done; exit 7"
    cli("run", "--", "sh", "-c", wait, status=7)


@pytest.mark.parametrize("merges", [False, True], ids=["apart", "merged"])
def test_a_fleets_run_is_inconclusive_if_one_node_ends_early(npuprof, fleet, merges):
    _, b = fleet.add("a"), fleet.add("b")
    options = ["--nodes", fleet.list] + ["-o", fleet.merged] * merges
    status, output, stderr = run_until(npuprof, options, lambda: restart(b))

    own = b.get("/sessions/latest/summary")["receipt"]["ended_early"]
    assert status == 3
    assert f"b: {own}" in stderr
    assert "a: the capture ended" not in stderr
    if merges:
        assert output["receipt"]["ended_early"] == f"b: {own}"
        assert warnings_with(output, "ended early") == [f"b: {own}"]


def test_waiting_for_operators_that_no_worker_records_is_inconclusive(cli, fleet):
    fleet.add("a")
    for nodes in [], ["--nodes", fleet.list]:
        result = cli("run", *nodes, "--level", "operator", "--wait", "--", "true", status=3)
        assert "no worker recorded operators" in result.stderr
        cli("run", *nodes, "--wait", "--", "true")


@pytest.mark.parametrize("delay", [0, 3600])
def test_an_engines_window_closes_with_its_last_process(daemon, start_agent, delay):
    opener, other = (start_agent(daemon, instance_id="x", rank=rank) for rank in range(2))
    bystander = start_agent(daemon, instance="another")
    daemon.wait_for_agents(3)
    assert opener.run(f"result = npuprof.window_open(delay={delay}).http_status") == 200
    assert bystander.run(OPEN) == 200

    opener.close()
    daemon.wait_for_agents(2)
    doomed, kept = (window["id"] for window in daemon.get("/status")["windows"])
    assert daemon.get("/status")["state"] != "stopping"
    other.close()
    wait_until(lambda: [window["id"] for window in daemon.get("/status")["windows"]] == [kept])

    summary = daemon.get(f"/sessions/{doomed}/summary")
    assert summary["session"]["stop_reason"] == "engine_gone"
    assert_ended_early(summary, "the engine that opened it has exited")
    assert start_agent(daemon, instance_id="x").run(OPEN) == 200


def test_workers_that_outlive_their_server_keep_no_window_open(daemon, start_agent):
    roles = "front", "front", "scheduler+worker"
    first, second, worker = (start_agent(daemon, instance_id="x", role=role) for role in roles)
    daemon.wait_for_agents(3)
    assert first.run(OPEN) == 200

    first.close()
    daemon.wait_for_agents(2)
    assert daemon.get("/status")["state"] == "recording"
    second.close()
    daemon.wait_for_state("idle")

    assert daemon.stop()["session"]["stop_reason"] == "engine_gone"
    wait_until(lambda: not worker.run("result = npuprof.enabled()"))


def test_the_operators_window_outlasts_an_engine(daemon, agent):
    daemon.start()
    agent.close()
    daemon.wait_for_agents(0)

    summary = daemon.stop()
    assert (summary["session"]["stop_reason"], summary["receipt"]["ended_early"]) == (
        "request",
        None,
    )
