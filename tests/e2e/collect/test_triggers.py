"""Which firings are counted and saved, and what a trigger needs no limit to see."""

import time

import pytest

from faults import Disk, frozen, reload
from harness import wait_until
from scrapes import Scrape
from triggering import SCRIPT, Receiver, scripted_node, triggered

LIMIT = "triggers = none\ntrigger_ttft = 1s\n"


@pytest.fixture
def node(start_daemon, start_agent):
    return lambda config: scripted_node(start_daemon, start_agent, config)


@pytest.fixture
def node_on_disk(start_daemon, start_agent):
    """The disk hangs only once it is told to, and whoever waits for it gives up soon."""

    def start(config, **agent_options):
        config = f"recorder = 10m\ndisk_timeout = 10ms\nagent_timeout = 10ms\n{config}"
        daemon = start_daemon(launch=False, dcmi="none", config=config)
        disk = Disk(daemon)
        agent = start_agent(daemon.launch(), **agent_options)
        agent.wait_until_recording()
        agent.run(SCRIPT)
        return daemon, agent, disk

    return start


def counts(daemon, trigger):
    found = daemon.get("/recorder")["triggers"][trigger]
    return found["firings"], found["saves"]


def test_every_firing_is_counted_and_a_clearly_worse_one_is_saved(node):
    daemon, agent = node(LIMIT + "trigger_delay = 0")
    for firings, (seconds, saves) in enumerate([(3, 1), (2, 1), (5.9, 1), (6.1, 2), (9, 2)], 1):
        agent.run(f"wait({seconds})")
        wait_until(lambda n=firings: counts(daemon, "ttft")[0] == n)
        assert counts(daemon, "ttft")[1] == saves
        sessions = triggered(daemon, saves)

    assert [s["labels"]["ttft"].split()[3] for s in sessions] == ["6100", "3000"]
    events = daemon.get("/history", **{"from": "1h"})["events"]
    entered = [event for event in events if event["kind"] == "trigger"]
    assert sum(event["count"] for event in entered) == 5
    assert sum(event["saved"] for event in entered) == 2
    assert Scrape(daemon)("npuprof_trigger_firings_total", trigger="ttft") == 5
    assert Scrape(daemon)("npuprof_trigger_saves_total", trigger="ttft") == 2
    assert ["ttft", "yes", "5", "2"] in map(str.split, daemon.cli("recorder").stdout.splitlines())


@pytest.mark.parametrize("change", [{"seconds": 0}, {"seconds": 0.001}, {"size": "8M"}])
def test_a_session_that_is_due_is_named_after_the_worst_and_saved_before_the_recorder_shrinks(
    node, change
):
    daemon, agent = node(LIMIT + "trigger_delay = 1h")
    agent.run("wait(2); wait(30); wait(3)")
    wait_until(lambda: counts(daemon, "ttft") == (3, 1))
    daemon.post("/recorder", **change)

    [session] = triggered(daemon)
    assert "waited 30000 ms" in session["name"]
    assert daemon.sql("SELECT count(*) FROM requests") == [(3,)]


@pytest.mark.parametrize("end", ["recorder off", "shutdown"])
def test_a_session_that_is_due_is_saved_at_the_end_though_another_is_being_written(
    node_on_disk, end
):
    daemon, agent, disk = node_on_disk(LIMIT + "trigger_delay = 0")
    with disk.being("hung"):
        assert daemon.request("POST", "/snapshot").error["code"] == "disk_slow"
        agent.run("wait(2)")
        wait_until(lambda: counts(daemon, "ttft") == (1, 1))
        if end == "shutdown":
            daemon.process.terminate()
            wait_until(lambda: daemon.request("GET", "/status").status == 503)
        else:
            daemon.post("/recorder", seconds=0)
    if end == "shutdown":
        daemon.terminate()
        daemon.launch()

    [session] = triggered(daemon)
    assert daemon.sql("SELECT count(*) FROM requests", session=session["id"]) == [(1,)]


def test_a_hung_disk_holds_back_no_alert_and_its_sessions_still_get_their_verdicts(node_on_disk):
    with Receiver() as receiver:
        daemon, agent, disk = node_on_disk(f"{LIMIT}trigger_delay = 0\nwebhook = {receiver.url}")
        with disk.being("hung"):
            agent.run("wait(2)")
            wait_until(lambda: len(receiver.posts) == 1, "the alert of the save that hangs")
            agent.run("wait(30)")
            wait_until(lambda: len(receiver.posts) == 2, "the alert of the one that waits for it")
        sessions = triggered(daemon, 2)
        daemon.terminate()

    summaries = [body["commonAnnotations"]["summary"] for _, _, body in receiver.posts]
    assert summaries == [session["labels"]["ttft"] for session in reversed(sessions)]


def test_a_session_that_no_longer_holds_the_trouble_gets_no_verdict(start_daemon, start_agent):
    daemon = start_daemon(dcmi="none", config=f"recorder = 50ms\n{LIMIT}trigger_delay = 100ms")
    agent = start_agent(daemon)
    agent.wait_until_recording()
    agent.run(SCRIPT + "wait(2)")

    [session] = triggered(daemon)
    assert session["name"] == f"saved too late: {session['labels']['ttft']}"


def test_events_that_wait_for_a_windows_disk_are_no_stall(node_on_disk):
    config = "triggers = stall\ntrigger_stall = 1h"
    daemon, agent, disk = node_on_disk(config, env={"NPUPROF_RING_KIB": "65536"})
    with disk.being("hung"):
        daemon.start()
        with frozen(daemon.process.pid):  # so that one round takes more than may wait for the disk
            agent.run("""
                npuprof.request_arrived("r", 1)
                for _ in range(33_000):
                    npuprof.span_record("wide", npuprof.now(), attributes={"text": "x" * 1024})
            """)
        wait_until(lambda: daemon.get("/recorder")["recorder"]["bytes"] > 33_000 * 1024)
        agent.run("npuprof.request_tokens('r', 1)")
        reload(daemon, daemon.config.read_text().replace("1h", "100ms"))
        time.sleep(0.6)  # the watch looks four times a second
        assert counts(daemon, "stall") == (0, 0)

    wait_until(lambda: counts(daemon, "stall")[0], "the stall that is real")


@pytest.mark.parametrize(
    ("trouble", "trigger", "words"),
    [
        ("serve(12, ttft_ms=900)", "ttft", "for their first tokens where 100 ms is usual"),
        ("serve(12, itl_ms=100)", "itl", "between tokens where 20 ms is usual"),
    ],
)
def test_with_no_limit_a_latency_is_held_against_the_past_at_like_load(
    node, trouble, trigger, words
):
    # Scripted times are so old that the requests in flight would be written off as stalled.
    daemon, agent = node("triggers = ttft, itl\ntrigger_delay = 0\ntrigger_stall = 1h")
    served = agent.run("""
        for _ in range(2):
            serve(20, others=31, ttft_ms=900, itl_ms=100)
            serve(30)
        result = served
    """)
    wait_until(
        lambda: sum(s.value for s in Scrape(daemon).find("npuprof_requests_total")) == served
    )
    assert counts(daemon, "ttft") == counts(daemon, "itl") == (0, 0)

    agent.run(trouble)
    session = triggered(daemon)[-1]
    assert session["labels"]["trigger"] == trigger
    assert words in session["name"]
    assert counts(daemon, "itl" if trigger == "ttft" else "ttft") == (0, 0)


def test_the_recorder_and_the_triggers_outlast_a_windows_hung_disk(node_on_disk):
    daemon, agent, disk = node_on_disk(LIMIT, env={"NPUPROF_RING_KIB": "65536"})
    with disk.being("hung"):
        daemon.start()
        agent.run("""
            for _ in range(40_000):  # more than may wait for the disk
                npuprof.span_record("wide", npuprof.now(), attributes={"text": "x" * 1024})
        """)
        wait_until(lambda: daemon.get("/recorder")["recorder"]["bytes"] > 40_000 * 1024)
        agent.run("wait(2)")
        wait_until(lambda: counts(daemon, "ttft")[0], "the firing")

    wait_until(lambda: daemon.get("/history?from=1h")["intervals"][-1]["output_tokens"] == 1)
    wait_until(lambda: daemon.request("POST", "/stop_profile").status == 200)
    [receipt] = daemon.stop()["receipt"]["processes"]
    assert receipt["produced"] == receipt["stored"] + receipt["dropped"] > 40_000
    assert list(receipt["dropped_by_cause"]) == ["backlog"]


def test_a_lasting_slowdown_fires_though_no_step_is_slow_enough(node):
    daemon, agent = node("triggers = slow_step, slowdown\ntrigger_delay = 0")
    agent.run("steps(30, ms=50); steps(60, ms=80)")

    assert "steps took 1.6 times their usual time" in triggered(daemon)[0]["name"]
    wait_until(lambda: counts(daemon, "slowdown")[0] >= 4)
    assert counts(daemon, "slowdown")[1] == 1
    assert counts(daemon, "slow_step") == (0, 0)


def test_the_name_carries_the_diagnosis_and_so_does_the_file(node):
    daemon, agent = node("triggers = slow_step\ntrigger_delay = 1h")
    agent.run("""
        start = npuprof.now()
        time.sleep(0.7)
        clock = start
        npuprof.request_arrived("r", 10, time_ns=clock)
        for n in range(120):
            batch = npuprof.batch_begin([("r", 1 if n else 10, 10 + n, not n)], time_ns=clock)
            clock += 10**6 * (500 if n == 100 else 1)
            npuprof.batch_end(batch, time_ns=clock)
            npuprof.request_tokens("r", 1, time_ns=clock)
        npuprof.request_finished("r", "stop", time_ns=clock)
    """)
    wait_until(lambda: counts(daemon, "slow_step") == (1, 1))
    daemon.post("/recorder", seconds=0)
    [session] = triggered(daemon)

    [worst, *_] = daemon.get("/sessions/latest/findings")["findings"]
    assert session["name"] == f"degraded by {worst['rule']}: {session['labels']['slow_step']}"
    assert daemon.sql("SELECT name FROM session") == [(session["name"],)]


@pytest.mark.parametrize(
    ("config", "off"),
    [
        ("", set()),
        ("trigger_itl = 0", {"itl"}),
        (
            "triggers = slow_step, stall, device\ntrigger_ttft = 1",
            {"slowdown", "dead_worker", "itl"},
        ),
    ],
)
def test_which_triggers_are_on(start_daemon, config, off):
    triggers = start_daemon(dcmi="none", config=config).get("/recorder")["triggers"]

    assert {name for name, trigger in triggers.items() if not trigger["enabled"]} == off
