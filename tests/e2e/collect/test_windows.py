"""Opening and closing windows, and what becomes of their sessions."""

import shutil
import subprocess
import time
from datetime import datetime

from harness import assert_balanced, query, wait_until

SERVE = """
def serve(name, steps=1):
    npuprof.request_arrived(name, 10)
    for step in range(steps):
        batch = npuprof.batch_begin([(name, 1, 11 + step, False)])
        npuprof.request_tokens(name, 1)
        npuprof.batch_end(batch)
    npuprof.request_finished(name, "stop")
"""


def test_the_main_job_with_curl(daemon, agent):
    def curl(route, *options):
        command = ["curl", "-sf", "--noproxy", "*", "-X", "POST", daemon.url + route, *options]
        return subprocess.run(command, check=True, capture_output=True, text=True).stdout

    assert '"agents": 1' in curl("/start_profile", "-d", '{"name": "a b"}')
    agent.run(SERVE + "serve('r', 3)")
    assert '"output_tokens": 3' in curl("/stop_profile")
    assert daemon.get("/sessions/latest")["name"] == "a b"


def test_start_answers_once_the_agents_record_and_stop_once_they_do_not(daemon, agent):
    for _ in range(20):
        assert daemon.start()["agents"] == 1
        assert agent.run("result = npuprof.enabled()")
        daemon.stop()
        assert not agent.run("result = npuprof.enabled()")


def test_only_what_happens_in_the_window_is_kept(daemon, agent):
    agent.run(SERVE + "serve('before')")
    daemon.start()
    agent.run("serve('first')")
    first = daemon.stop()["session"]["id"]
    agent.run("serve('between')")
    daemon.start()
    agent.run("serve('second')")
    events = assert_balanced(daemon.stop())

    assert daemon.sql("SELECT id FROM requests", session=first) == [("first",)]
    assert daemon.sql("SELECT id FROM requests") == [("second",)]
    assert events == {"produced": 5, "stored": 5, "dropped": 0}


def test_a_second_stop_repeats_the_summary(daemon, agent):
    assert daemon.request("POST", "/stop_profile").status == 409
    daemon.start()
    agent.run(SERVE + "serve('r', 2)")
    summary = daemon.stop()

    assert daemon.stop() == {**summary, "already_stopped": True}
    assert daemon.get("/sessions/latest/summary") == summary


def test_a_stop_for_one_session_leaves_another_open(daemon):
    first = daemon.start()["session"]["id"]
    daemon.stop()
    daemon.start()

    assert daemon.stop(session=first)["already_stopped"]
    assert daemon.get("/status")["state"] == "recording"


def test_a_session_is_dated_by_the_wall_clock(daemon, agent):
    before = time.time_ns()
    daemon.start()
    earliest, latest = agent.run("""
        earliest = time.time_ns()
        npuprof.span_begin("nested"); npuprof.span_end()
        npuprof.request_arrived("r", 1)
        result = earliest, time.time_ns()
    """)
    session = daemon.stop()["session"]

    started = datetime.fromisoformat(session["started_at"].replace("Z", "+00:00")).timestamp()
    assert before / 1e9 - 0.002 <= started <= earliest / 1e9
    slack = 5_000_000  # the daemon may be interrupted between reading its two clocks
    for (stamp,) in daemon.sql("SELECT start_ns FROM spans UNION SELECT arrived_ns FROM requests"):
        assert earliest - slack <= stamp <= latest + slack


def test_a_duration_closes_the_window(daemon):
    daemon.start(duration="200ms")
    daemon.wait_for_state("idle")
    summary = daemon.stop()

    assert summary["already_stopped"]
    assert summary["session"]["stop_reason"] == "duration"
    assert summary["session"]["duration_s"] >= 0.2


def test_a_delay_holds_the_window_back(daemon, agent):
    daemon.start(delay="1h")
    assert daemon.get("/status")["state"] == "waiting"
    assert not agent.run("result = npuprof.enabled()")
    assert "before its delay" in str(daemon.stop()["receipt"]["warnings"])

    asked = time.time_ns()
    daemon.start(delay=0.3)
    agent.wait_until_recording()
    daemon.stop()
    assert daemon.sql("SELECT origin_ns FROM session")[0][0] >= asked + 299_000_000


STEPS = """
for step in range(1, 41):
    batch = npuprof.batch_begin([("r", 1, step, False)], engine_step={number})
    with npuprof.span("forward"):
        pass
    npuprof.batch_end(batch)
    npuprof.request_tokens("r", 1)
"""


def test_a_window_in_steps_holds_exactly_those_steps(daemon, agent):
    daemon.start(start_step=111, num_steps=5)
    agent.run(STEPS.format(number="100 + step"))
    daemon.wait_for_state("idle")
    summary = daemon.stop()

    assert summary["session"]["stop_reason"] == "steps"
    assert daemon.sql("SELECT engine_step FROM batches") == [(n,) for n in range(111, 116)]
    assert daemon.sql("SELECT count(*) FROM spans") == [(5,)]
    assert daemon.sql("SELECT output_tokens FROM requests") == [(5,)]
    assert assert_balanced(summary) == {"produced": 20, "stored": 20, "dropped": 0}


def test_steps_are_counted_from_the_start_where_the_engine_does_not_number_them(daemon, agent):
    daemon.start(start_step=3, num_steps=2)
    agent.run(STEPS.format(number=None))
    daemon.wait_for_state("idle")

    assert daemon.sql("SELECT sequence_length FROM batch_requests") == [(3,), (4,)]


def test_instances_limits_who_records(daemon, start_agent):
    wanted, other = start_agent(daemon, instance="a"), start_agent(daemon, instance="b")
    daemon.wait_for_agents(2)
    reply = daemon.start(instances=["a", "typo"])

    assert reply["agents"] == 1
    assert "'typo'" in str(reply["warnings"])
    assert wanted.run("result = npuprof.enabled()")
    assert not other.run("result = npuprof.enabled()")
    wait_until(lambda: daemon.get("/sessions/latest/samples", metric="process.rss_mib")["total"])
    daemon.stop()
    assert daemon.sql("SELECT DISTINCT pid FROM samples WHERE pid") == [(wanted.pid,)]


def test_two_copies_of_a_model_stay_apart(daemon, start_agent):
    copies = [start_agent(daemon, instance_id=name) for name in "xy"]
    daemon.wait_for_agents(2)
    daemon.start()
    for copy in copies:
        copy.run(SERVE + "serve('same id')")
    daemon.stop()

    assert sorted(daemon.sql("SELECT instance, output_tokens FROM requests")) == [
        ("model", 1),
        ("model#2", 1),
    ]


def test_engines_have_windows_of_their_own_at_once(daemon, start_agent, tmp_path):
    engines = {name: start_agent(daemon, instance=name) for name in "ab"}
    daemon.wait_for_agents(2)
    for engine in engines.values():
        assert engine.run("result = npuprof.window_open().http_status") == 200
    assert engines["a"].run("result = npuprof.window_open().http_status") == 409
    assert daemon.request("POST", "/start_profile").status == 409

    for name, engine in engines.items():
        engine.run(SERVE + f"serve('for {name}')")
    for name, engine in engines.items():
        copy = tmp_path / f"{name}.db"
        engine.run(f"open({str(copy)!r}, 'wb').write(npuprof.window_close().session_file.read())")
        assert query(copy, "SELECT instance, id FROM requests") == [(name, f"for {name}")]


def test_an_engine_cannot_close_the_operators_window(daemon, agent):
    daemon.start()

    assert agent.run("result = npuprof.window_close().http_status") == 409
    assert daemon.get("/status")["state"] == "recording"


def test_start_warns_of_no_agents_and_of_missing_hooks(daemon, start_agent):
    assert "no agent" in daemon.start()["warnings"][0]
    daemon.stop()

    start_agent(daemon).run("npuprof.describe('warning.hook', 'schedule() is missing')")
    daemon.wait_for_agents(1)
    assert "schedule() is missing" in daemon.start()["warnings"][0]


def test_marks_need_a_window_and_a_name(daemon):
    assert daemon.request("POST", "/mark", name="x").status == 409
    daemon.start()
    assert daemon.request("POST", "/mark").error["code"] == "missing_parameter"
    daemon.post("/mark", name="'); DROP TABLE session; --")
    daemon.stop()

    assert daemon.sql("SELECT name FROM marks") == [("'); DROP TABLE session; --",)]


def test_an_open_session_can_be_read_but_not_taken_away(daemon, agent):
    daemon.start()
    agent.run(SERVE + "serve('r')")
    wait_until(lambda: daemon.get("/sessions/latest/summary")["requests"]["finished"] == 1)

    assert daemon.get("/sessions/latest")["state"] == "recording"
    assert daemon.request("GET", "/sessions/latest/session.db").status == 409
    assert daemon.request("DELETE", "/sessions/latest").status == 409


def test_sessions_outlive_the_daemon_as_single_files(daemon, tmp_path):
    ids = []
    for name in "abc":
        ids.insert(0, daemon.start(name=name, labels={"键": "值"})["session"]["id"])
        daemon.stop()
    daemon.terminate()
    assert sorted(path.name for path in (daemon.state / "sessions").iterdir()) == sorted(
        f"{id}.db" for id in ids
    )
    daemon.launch()

    sessions = daemon.get("/sessions")["sessions"]
    assert [(s["id"], s["state"], s["labels"]) for s in sessions] == [
        (id, "complete", {"键": "值"}) for id in ids
    ]
    assert daemon.download("session.db") == daemon.session_path().read_bytes()
    daemon.ok("DELETE", "/sessions/latest")
    assert daemon.get("/sessions/latest")["id"] == ids[1]


def test_the_views_work_in_a_plain_shell(daemon, agent, tmp_path):
    views = {
        "requests": "id, instance, arrived_ns, first_token_ns, finished_ns, input_tokens, "
        "output_tokens, finish_reason, queue_ms, ttft_ms, tpot_ms, e2e_ms",
        "batches": "id, instance, start_ns, end_ns, phase, size, tokens",
        "batch_requests": "batch_id, request_id, phase, tokens, sequence_length",
        "spans": "name, pid, tid, start_ns, end_ns",
        "samples": "time_ns, metric, device, pid, value",
        "operators": "rank, name, type, core, stream, start_ns, duration_ns",
    }
    daemon.start()
    agent.run(SERVE + "with npuprof.span('s'): serve('r', 2); npuprof.counter('c', 1)")
    daemon.stop()
    copy = shutil.copy(daemon.session_path(), tmp_path)

    for view, columns in views.items():
        command = ["sqlite3", "-readonly", copy, f"SELECT {columns} FROM {view}"]
        rows = subprocess.run(command, check=True, capture_output=True, text=True).stdout
        assert bool(rows) == (view != "operators")
