"""The daemon is killed, stopped or frozen under a model that keeps serving."""

import random
import re
import socket
import subprocess
import time
from pathlib import Path

from faults import (
    EVENTS_PER_STEP,
    assert_sound,
    assert_unbroken,
    assert_whole,
    frozen,
    measured,
    receipt_of,
    sequence_of,
    size,
    timed,
    warnings_with,
)
from harness import assert_balanced, wait_until

STRAY_WAITS = 8  # for page faults. Waiting for the daemon would take one for each kill or drop


def restart(daemon, agents):
    """Returns the seconds from the new daemon's listening to the agents' return."""
    daemon.launch()
    return timed(lambda: daemon.wait_for_agents(agents))[1]


def test_kills_at_random_moments_cost_only_the_last_commit(start_daemon, start_generator):
    daemon, chance = start_daemon(dcmi="none"), random.Random(1)
    models = [start_generator(daemon, name) for name in ("a", "b")]
    daemon.wait_for_agents(2)
    daemon.start()
    for model in models:
        model.serve(pause_us=500)
        model.do("reset")
    daemon.stop()
    losses, returns = [], []

    for _ in range(size(100, 12)):
        session = daemon.start()["session"]["id"]
        time.sleep(chance.uniform(0, 1))
        readable = len(sequence_of(daemon, models[0].pid))
        killed_ns = time.time_ns()
        daemon.kill()
        for model in models:
            steps = model.do("await", 0)["steps"]
            wait_until(lambda: model.do("report")["steps"] > steps, "serving")  # noqa: B023
        returns.append(restart(daemon, 2))

        summary = assert_sound(daemon, session)
        assert summary["session"]["state"] == "interrupted"
        assert warnings_with(summary, "interrupted")
        assert summary["receipt"]["events"]["dropped"] == 0
        sequence = sequence_of(daemon, models[0].pid)
        assert len(sequence) >= readable
        ((kept_until_ns,),) = daemon.sql("SELECT origin_ns FROM session")
        if sequence:
            assert_unbroken(sequence)
            kept_until_ns = sequence[-1][1]
        losses.append((killed_ns - kept_until_ns) / 1e9)
        assert [path.suffix for path in (daemon.state / "sessions").glob(f"{session}*")] == [".db"]

    waits = [model.do("halt")["waits"] for model in models]
    assert max(waits) <= STRAY_WAITS
    measured("times that a step slept", waits, "")
    measured("lost before a kill", losses)
    measured("until the agents are back", returns)
    measured("the longest step", [model.counts["longest_step_ns"] / 1e6 for model in models], "ms")


def test_what_was_recorded_reaches_the_disk_with_no_further_event(daemon, start_generator):
    model = start_generator(daemon)
    daemon.start()
    model.do("await", 1)
    model.do("burst", 100)
    wait_until(lambda: len(sequence_of(daemon, model.pid)) == 100, "a commit")
    daemon.kill()
    daemon.launch()

    summary = assert_sound(daemon)
    assert_whole(daemon, summary, model)
    assert summary["requests"]["finished"] == 100


def test_kills_during_a_start_or_a_stop_leave_whole_files(start_daemon, start_generator):
    daemon, chance = start_daemon(dcmi="none"), random.Random(2)
    model = start_generator(daemon)
    model.do("serve", 100)
    for _ in range(size(100, 20)):
        route = chance.choice(["start", "stop"])
        if route == "stop":
            daemon.start()
        with socket.create_connection(("127.0.0.1", daemon.port)) as client:
            client.sendall(f"POST /{route}_profile HTTP/1.0\r\n\r\n".encode())
            time.sleep(chance.uniform(0, 0.012))
            daemon.kill()
        daemon.launch()

    sessions = daemon.get("/sessions")["sessions"]
    assert sessions
    for session in sessions:
        assert session.get("state") in ("complete", "interrupted"), session
        assert_sound(daemon, session["id"])
    assert {path.suffix for path in (daemon.state / "sessions").iterdir()} == {".db"}


def test_sigterm_closes_the_session(daemon, start_generator):
    model = start_generator(daemon)
    daemon.start()
    model.serve()
    steps = model.do("report")["steps"]
    daemon.terminate()
    model.do("await", 0)
    assert not daemon.socket.exists()
    assert {path.suffix for path in (daemon.state / "sessions").iterdir()} == {".db"}
    daemon.launch()

    summary = assert_sound(daemon)
    assert (summary["session"]["state"], summary["session"]["stop_reason"]) == (
        "complete",
        "shutdown",
    )
    sequence = sequence_of(daemon, model.pid)
    assert_unbroken(sequence)
    assert len(sequence) >= steps - 1


def test_a_frozen_daemon_slows_nobody_and_every_drop_is_counted(daemon, start_generator):
    model = start_generator(daemon, ring_kib=64)
    daemon.start()
    model.do("await", 1)
    model.do("burst", 1)
    model.do("reset")
    with frozen(daemon.process.pid):
        assert model.do("burst", 100_000)["waits"] <= STRAY_WAITS
    summary = daemon.stop()

    receipt = receipt_of(summary, model.pid)
    assert receipt["produced"] == 100_001 * EVENTS_PER_STEP == model.counts["events"]
    assert 0 < receipt["stored"] <= (2 + 8) * (64 << 10) // 24  # with the spill blocks
    assert receipt["dropped_by_cause"] == {"ring_full": receipt["produced"] - receipt["stored"]}
    assert warnings_with(summary, f"pid {model.pid}", f"dropped {receipt['dropped']} of")


def shared_mib(pid):
    return int(re.search(r"RssShmem:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())[1]) / 1024


def test_a_burst_of_a_million_needs_no_daemon_and_its_memory_goes_back(start_daemon, start_agent):
    daemon = start_daemon(dcmi="none", config="disk_timeout = 55s")  # a sanitizer writes slowly
    agent = start_agent(daemon)
    daemon.start(stack_hz=0)
    agent.wait_until_recording()
    agent.run("def burst(count):\n  for _ in range(count):\n    with npuprof.span('s'): pass")
    agent.run("burst(1000)")
    quiet = shared_mib(agent.pid)
    with frozen(daemon.process.pid):
        agent.run("burst(1_000_000)")
        assert quiet < 5 and shared_mib(agent.pid) > 20
    wait_until(lambda: shared_mib(agent.pid) < quiet + 1.1, "all but one block to be given back")

    assert assert_balanced(daemon.stop())["dropped"] == 0
    assert daemon.sql("SELECT count(*) FROM span_rows") == [(1_001_000,)]


def test_a_model_starts_and_ends_while_the_daemon_is_frozen(daemon, start_generator):
    daemon.start()
    with frozen(daemon.process.pid):
        brief, lasting = start_generator(daemon), start_generator(daemon)
        assert brief.do("burst", 10)["steps"] == 10
        brief.close()
    lasting.do("await", 1)
    lasting.do("burst", 10)
    summary = daemon.stop()

    assert_balanced(summary)
    assert_whole(daemon, summary, lasting)


def test_a_second_daemon_is_refused_and_harms_nothing(daemon, start_daemon, start_generator):
    model = start_generator(daemon)
    daemon.start()
    model.serve()
    rivals = {
        "state folder": start_daemon(launch=False, state=daemon.state),
        "socket": start_daemon(launch=False, args=["--socket", daemon.socket]),
    }
    for what, rival in rivals.items():
        result = subprocess.run(rival.command, capture_output=True, text=True, timeout=60)
        assert result.returncode == 1
        assert f"another npuprofd is using the {what}" in result.stderr

    start_generator(daemon).do("await", 1)
    model.do("halt")
    summary = daemon.stop()
    assert summary["session"]["state"] == "complete"
    assert_whole(daemon, summary, model)
