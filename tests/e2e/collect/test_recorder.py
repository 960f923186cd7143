"""The flight recorder: snapshots, windows that begin in the past, and triggers."""

import json
import time

import pytest

from faults import Disk, footprint
from harness import assert_balanced, wait_until
from triggering import triggered

ENGINE = """
def step(name, ms=0):
    batch = npuprof.batch_begin([(name, 1, 100, False)])
    npuprof.span_begin("forward")
    time.sleep(ms / 1000)
    npuprof.span_end()
    npuprof.request_tokens(name, 1)
    npuprof.batch_end(batch)

def serve(name):
    npuprof.request_arrived(name, 10)
    step(name)
    npuprof.request_finished(name, "stop")
"""
EVENTS_OF_A_REQUEST = 6


@pytest.fixture
def node(start_daemon, start_agent):
    def start(config="triggers = none", seconds="10m", **options):
        config += "\ntrigger_delay = 0"
        daemon = start_daemon(config=config, args=["--recorder", seconds], **options)
        agent = start_agent(daemon, role="scheduler")
        agent.wait_until_recording()
        agent.run(ENGINE)
        return daemon, agent

    return start


def test_with_the_recorder_off_the_past_is_refused_with_the_remedy(daemon):
    for path in "/snapshot", "/start_profile?before=1s":
        reply = daemon.request("POST", path)
        assert (reply.status, reply.error["code"]) == (409, "recorder_off")
        assert "--recorder" in reply.error["message"]


def test_a_snapshot_saves_the_past_and_nothing_was_written_before_it(node):
    daemon, agent = node()
    agent.run("for n in range(50): serve(str(n))")
    wait_until(lambda: daemon.get("/status")["recorder"]["held_s"] > 1)
    assert list((daemon.state / "sessions").iterdir()) == []

    summary = json.loads(daemon.cli("snapshot", "--name", "look", "--json").stdout)

    assert (summary["session"]["name"], summary["session"]["stop_reason"]) == ("look", "snapshot")
    assert summary["requests"]["finished"] == 50
    assert assert_balanced(summary)["stored"] == 50 * EVENTS_OF_A_REQUEST
    assert daemon.sql("SELECT count(*) FROM samples WHERE metric = 'npu.power_w'")[0][0] > 0
    assert (
        daemon.sql(
            "SELECT count(*) FROM spans s JOIN batches b"
            " ON s.start_ns + 2000 >= b.start_ns AND s.end_ns - 2000 <= b.end_ns"
        )[0][0]
        >= 50
    )
    assert daemon.request("POST", "/stop_profile").status == 409


def test_before_says_how_far_back(node):
    daemon, agent = node()
    agent.run("serve('old')")
    daemon.post("/snapshot")  # by now the old one is on the buffer
    time.sleep(0.1)
    between = time.monotonic()

    def snapshot_of_the_new():
        """It begins after `between`, and so misses the new one if the request is held up."""
        before = time.monotonic() - between
        agent.run("serve('new')")
        summary = daemon.post("/snapshot", before=before)
        assert summary["session"]["duration_s"] >= before - 1e-6
        return daemon.sql("SELECT DISTINCT id FROM requests")

    time.sleep(0.2)
    assert wait_until(snapshot_of_the_new) == [("new",)]
    assert daemon.sql("SELECT DISTINCT tid FROM spans") == [(agent.pid,)]
    assert "held only" in str(daemon.post("/snapshot", before="9m")["receipt"]["warnings"])


def test_a_window_can_begin_in_the_past_with_no_seam(node):
    daemon, agent = node()
    agent.run("""
        npuprof.request_arrived("r", 10)
        batch = npuprof.batch_begin([("r", 10, 10, True)])
        npuprof.span_begin("across")
    """)
    daemon.start(before="5m")
    agent.run("""
        npuprof.span_end()
        npuprof.batch_end(batch)
        npuprof.request_tokens("r", 1)
        npuprof.request_finished("r", "stop")
    """)
    summary = daemon.stop()

    assert (summary["requests"]["finished"], len(summary["receipt"]["processes"])) == (1, 1)
    assert assert_balanced(summary) == {"produced": 6, "stored": 6, "dropped": 0}
    assert daemon.sql("SELECT count(*) FROM batches WHERE end_ns") == [(1,)]


def test_windows_come_and_go_under_load_and_the_buffer_misses_nothing(node):
    daemon, agent = node()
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
    for _ in range(10):
        daemon.start()
        daemon.post("/snapshot", before=0.05)
        assert assert_balanced(daemon.stop())["dropped"] == 0
        assert daemon.sql("SELECT count(*) FROM spans WHERE tid = 0") == [(0,)]
    served = agent.run("is_loaded = False; thread.join(); result = served")
    summary = daemon.post("/snapshot")

    assert summary["requests"]["finished"] == served
    assert assert_balanced(summary)["stored"] == served * EVENTS_OF_A_REQUEST


def test_under_overload_the_oldest_goes_and_memory_stays_bounded(node):
    daemon, agent = node("triggers = none\nrecorder_size = 1M")
    agent.run("serve('first')")
    for _ in range(20):
        agent.run("for _ in range(10000): npuprof.counter('flood', 1)")
        wait_until(lambda: daemon.post("/snapshot", before=0.001))
        assert daemon.get("/status")["recorder"]["bytes"] <= 1 << 20
    agent.run("serve('last')")
    assert_balanced(daemon.post("/snapshot"))

    assert daemon.sql("SELECT id FROM requests") == [("last",)]


def test_a_snapshot_borrows_the_buffer_and_keeps_what_that_forgets(start_daemon, start_agent):
    """A copy would be made on the event loop, which drains no ring meanwhile."""
    config = "recorder = 10m\nrecorder_size = 40M\ntriggers = none\ndisk_timeout = 100ms"
    daemon = start_daemon(launch=False, dcmi="none", config=config)
    disk = Disk(daemon)
    agent = start_agent(daemon.launch(), env={"NPUPROF_RING_KIB": "65536"})
    agent.wait_until_recording()
    agent.run("""
        def fill(name, count):
            for _ in range(count):
                npuprof.span_record(name, npuprof.now(), attributes={"text": "x" * 1024})
        fill("old", 32_000)
    """)
    wait_until(lambda: daemon.get("/status")["recorder"]["bytes"] > 32_000 * 1024)
    before = footprint(daemon.process.pid)["memory_mib"]
    with disk.being("hung"):
        assert daemon.request("POST", "/snapshot").error["code"] == "disk_slow"
        assert footprint(daemon.process.pid)["memory_mib"] < before + 12
        agent.run("fill('new', 50_000)")
        agent.close()
        daemon.wait_for_agents(0)  # so all of it is on the buffer
    wait_until(lambda: [s["state"] for s in daemon.get("/sessions")["sessions"]] == ["complete"])

    assert daemon.sql("SELECT name, count(*) FROM spans GROUP BY 1") == [("old", 32_000)]


def test_an_engines_window_reaches_only_into_its_own_past(node, start_agent):
    daemon, agent = node()
    other = start_agent(daemon, instance="other")
    other.wait_until_recording()
    other.run(ENGINE + "serve('theirs')")
    agent.run("serve('ours'); npuprof.window_open(before='1m'); npuprof.window_close()")

    assert daemon.sql("SELECT id FROM requests") == [("ours",)]
    assert (other.pid,) not in daemon.sql("SELECT DISTINCT pid FROM samples")


SCRIPTED_STEPS = """
clock = npuprof.now() - 60 * 10**9
def timed(members, ms):
    global clock
    batch = npuprof.batch_begin(members, time_ns=clock)
    clock += int(ms * 1e6)
    npuprof.batch_end(batch, time_ns=clock)
for n in range(100):
    timed([("r", 1, 100 + n, False)], 20)
timed([("big", 8000, 8000, True)], 900)
timed([("r", 1, 200, False)], 400)
"""
WAITS = "npuprof.request_arrived('r', 1, time_ns=npuprof.now() - 3 * 10**9)\n"
EMPTY_CHUNK = WAITS + "npuprof.request_tokens('r', 0, time_ns=npuprof.now() - 2 * 10**9)\n"


@pytest.mark.parametrize(
    ("config", "code", "trigger", "words"),
    [
        ("", SCRIPTED_STEPS, "slow_step", "400 ms where 20 ms was due"),
        ("trigger_ttft = 2s", WAITS + "step('r')", "ttft", "first token"),
        ("trigger_ttft = 2s", WAITS + "npuprof.request_finished('r', 'abort')", "ttft", "first"),
        ("trigger_ttft = 2s", EMPTY_CHUNK + "step('r')", "ttft", "first token"),
        ("trigger_itl = 50ms", "step('r'); step('r', ms=80)", "itl", "between tokens"),
        ("trigger_stall = 0.2", "step('r'); npuprof.span_begin('forward')", "stall", "no step"),
    ],
)
def test_triggers_save_a_session_that_says_why(node, config, code, trigger, words):
    daemon, agent = node(config if trigger == "stall" else f"{config}\ntrigger_stall = 1h")
    agent.run(code)
    [session] = triggered(daemon)

    assert session["labels"]["trigger"] == trigger
    assert words in session["name"]
    assert f"pid {agent.pid}" in session["name"]
    assert daemon.sql("SELECT count(*) FROM open_spans") == [(trigger == "stall",)]


def test_a_dead_worker_is_a_trigger_and_an_idle_one_that_leaves_is_not(node, start_agent):
    daemon, agent = node("trigger_stall = 1h")
    idle = start_agent(daemon)
    idle.wait_until_recording()
    idle.run(ENGINE + "serve('done')")
    idle.close()
    daemon.wait_for_agents(1)
    agent.run("npuprof.request_arrived('r', 1); npuprof.span_begin('forward')")
    agent.close()
    [session] = triggered(daemon)

    assert f"pid {agent.pid} (model, scheduler) went away" in session["name"]
    assert daemon.sql("SELECT id, outcome FROM requests") == [
        ("done", "finished"),
        ("r", "partial"),
    ]
    assert daemon.sql("SELECT count(*) FROM open_spans") == [(1,)]


@pytest.mark.parametrize(
    ("fault", "words"), [("throttle=4@3", "throttled"), ("health=2@3", "health")]
)
def test_a_sick_device_is_a_trigger(node, tmp_path, fault, words):
    (tmp_path / "npus").write_text(fault)
    daemon, _ = node("", env={"NPUPROF_SIM_FILE": str(tmp_path / "npus")})
    [session] = triggered(daemon)

    assert "NPU 3" in session["name"]
    assert words in session["name"]


def test_a_kind_of_trigger_rests_and_does_not_hide_another(node):
    daemon, agent = node("triggers = none\ntrigger_ttft = 2s\ntrigger_itl = 50ms")
    agent.run(WAITS + "npuprof.request_finished('r', 'abort')")
    triggered(daemon)
    agent.run(WAITS.replace("'r'", "'s'") + "step('s'); step('s', ms=80)")
    wait_until(lambda: len(triggered(daemon)) > 1)

    assert [s["labels"]["trigger"] for s in triggered(daemon)] == ["itl", "ttft"]


def test_a_trigger_during_a_window_leaves_latest_to_the_window(node):
    daemon, agent = node("triggers = none\ntrigger_ttft = 2s")
    window = daemon.start()["session"]["id"]
    agent.run(WAITS + "step('r')")
    triggered(daemon)

    assert daemon.get("/sessions/latest")["id"] == window
    daemon.stop()
    assert daemon.get("/sessions/latest")["id"] == window


def test_a_trigger_well_after_a_window_is_the_latest(node):
    daemon, agent = node("triggers = none\ntrigger_ttft = 2s", seconds="1s")
    daemon.start()
    daemon.stop()
    out_of_reach = time.monotonic() + 1.1
    wait_until(lambda: time.monotonic() > out_of_reach)
    agent.run(WAITS + "step('r')")
    [session] = triggered(daemon)

    assert daemon.get("/sessions/latest")["id"] == session["id"]


def test_the_command_says_once_what_a_trigger_saw(node, npuprof):
    daemon, agent = node("triggers = none\ntrigger_ttft = 2s")
    agent.run(WAITS + "step('r')")
    [session] = triggered(daemon)

    assert session["name"].endswith(session["labels"]["ttft"])
    for verb in "sessions", "show", "diagnose":
        shown = npuprof.using(daemon)(verb).stdout
        assert shown.count(session["labels"]["ttft"]) == 1
        assert "trigger=ttft" in shown


def test_a_snapshot_reports_goodput_as_a_stop_does(node, npuprof):
    daemon, agent = node()
    agent.run("serve('r')")

    assert npuprof.using(daemon).json("snapshot", "--ttft-limit", "1h")["goodput"]["requests"] == 1
