"""The flight recorder is turned on and off, and resized, while the daemon runs."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from faults import frozen, reload
from harness import assert_balanced, wait_until

SERVE = """
def serve(name):
    npuprof.request_arrived(name, 10)
    batch = npuprof.batch_begin([(name, 10, 10, True)])
    npuprof.request_tokens(name, 1)
    npuprof.batch_end(batch)
    npuprof.request_finished(name, "stop")
"""
EVENTS_OF_A_REQUEST = 5
QUIET = "triggers = none\n"
MIB = 1 << 20


def by_reload(daemon, seconds, size):
    assert "restart" not in reload(daemon, f"{QUIET}recorder = {seconds}\nrecorder_size = {size}")


def by_route(daemon, seconds, size):
    daemon.post("/recorder", {"seconds": seconds, "size": size})


def by_command(daemon, seconds, size):
    words = ["on", "--seconds", seconds, "--size", size] if seconds else ["off"]
    assert daemon.cli("recorder", *words).stdout.startswith(f"Recorder {words[0]}")


def shape(daemon):
    recorder = daemon.get("/recorder")["recorder"]
    return recorder and (recorder["seconds"], recorder["max_bytes"])


def saved(daemon):
    assert_balanced(daemon.post("/snapshot"))
    return [name for (name,) in daemon.sql("SELECT id FROM requests ORDER BY 1")]


def wait_until_idle(agent):
    wait_until(lambda: not agent.run("result = npuprof.enabled()"), "the agent to stop")


@pytest.fixture
def node(start_daemon, start_agent):
    daemon = start_daemon(dcmi="none", config=QUIET)
    agent = start_agent(daemon)
    daemon.wait_for_agents(1)
    agent.run(SERVE)
    return daemon, agent


@pytest.mark.parametrize("switch", [by_reload, by_route, by_command])
def test_on_resized_off_and_on_again(node, switch):
    daemon, agent = node
    switch(daemon, "10m", "8M")
    agent.wait_until_recording()
    agent.run("serve('a')")
    switch(daemon, "20m", "2M")
    agent.run("serve('b')")
    assert (shape(daemon), saved(daemon)) == ((1200, 2 * MIB), ["a", "b"])

    switch(daemon, 0, "2M")
    wait_until_idle(agent)
    assert daemon.get("/status")["recorder"] is None
    assert daemon.request("POST", "/snapshot").error["code"] == "recorder_off"

    switch(daemon, "10m", "2M")
    agent.wait_until_recording()
    agent.run("serve('c')")
    assert saved(daemon) == ["c"]


def test_a_smaller_size_holds_at_once_and_keeps_the_newest(node):
    daemon, agent = node
    daemon.post("/recorder", seconds="10m")
    agent.wait_until_recording()
    agent.run("serve('old')")
    for filled in range(1, 9):
        agent.run("for _ in range(250): npuprof.span_record('x', 1, attributes={'a': 'a' * 1024})")
        wait_until(lambda n=filled: daemon.get("/recorder")["recorder"]["bytes"] > n * 250 * 1024)
    agent.run("serve('new')")

    assert daemon.post("/recorder", size="1M")["recorder"]["bytes"] <= MIB
    assert saved(daemon) == ["new"]


@pytest.mark.parametrize("was_on", [False, True])
def test_an_open_window_loses_nothing(node, was_on):
    daemon, agent = node
    daemon.post("/recorder", seconds=600 * was_on)
    daemon.start()
    agent.wait_until_recording()
    agent.run("""
        served, is_loaded = 0, True
        def load():
            global served
            while is_loaded:
                serve(str(served))
                served += 1
                time.sleep(0.0002)
        thread = threading.Thread(target=load)
        thread.start()
    """)
    for turn in range(21):
        daemon.post("/recorder", seconds=600 * ((turn + was_on + 1) % 2))
        agent.run("count = served\nwhile served < count + 3: time.sleep(0.001)")
    served = agent.run("is_loaded = False; thread.join(); result = served")
    summary = daemon.stop()

    assert summary["requests"]["finished"] == served
    assert assert_balanced(summary)["stored"] == served * EVENTS_OF_A_REQUEST
    wait_until(lambda: agent.run("result = npuprof.enabled()") != was_on)


def test_an_agent_that_is_leaving_a_window_records_again(start_daemon, start_agent):
    daemon = start_daemon(dcmi="none", config=QUIET + "agent_timeout = 20s")
    agent = start_agent(daemon)
    daemon.wait_for_agents(1)
    agent.run(SERVE)
    daemon.start()
    with ThreadPoolExecutor() as pool, frozen(agent.pid):
        stop = pool.submit(daemon.stop)
        daemon.wait_for_state("stopping")
        daemon.post("/recorder", seconds="10m")
    assert_balanced(stop.result())

    wait_until(lambda: daemon.get("/agents")["agents"][0]["recording"])
    agent.run("serve('after')")
    assert saved(daemon) == ["after"]


def test_a_reload_applies_only_what_changed_in_the_file(start_daemon):
    daemon = start_daemon(dcmi="none", config="recorder = 30s")
    daemon.cli("recorder", "off")
    reload(daemon, "recorder = 30s\nrecorder_size = 4M")
    assert shape(daemon) is None

    daemon.cli("recorder", "on")
    assert shape(daemon) == (30, 4 * MIB)
    reload(daemon, "recorder_size = 4M")
    assert shape(daemon) is None


def test_on_alone_keeps_a_minute_and_works_on_many_nodes(daemon):
    reply = json.loads(daemon.cli("recorder", "on", "--nodes", daemon.url, "--json").stdout)

    assert reply["nodes"][0]["answer"]["recorder"]["seconds"] == 60
    assert shape(daemon) == (60, 64 * MIB)


def test_a_wrong_change_is_refused_and_changes_nothing(daemon):
    for change in {"seconds": "2d"}, {"seconds": -1}, {"size": "1K"}, {"size": "1G"}:
        assert daemon.request("POST", "/recorder", change).error["code"] == "invalid_parameter"
    for words in ["of"], ["off", "--size", "8M"]:
        assert daemon.cli("recorder", *words).returncode == 2
    assert shape(daemon) is None
