"""A forgotten capture ends, and old sessions expire."""

import os
import shutil
import time

import pytest

from faults import assert_sound, reload, warnings_with
from harness import wait_until

DAY_S = 86400


@pytest.fixture
def daemon(start_daemon):
    return start_daemon(dcmi="none")


def record(daemon, count=1):
    """Ids, newest first, as they are listed."""
    ids = []
    for _ in range(count):
        daemon.start()
        ids.insert(0, daemon.stop()["session"]["id"])
    return ids


def listed(daemon):
    return [session["id"] for session in daemon.get("/sessions")["sessions"]]


def expect(daemon, ids):
    wait_until(lambda: len(listed(daemon)) <= len(ids), "sessions to expire")
    assert listed(daemon) == ids


def age(path, days):
    then = time.time() - days * DAY_S
    os.utime(path, (then, then))


def test_by_count(start_daemon):
    daemon = start_daemon(dcmi="none", config="keep_sessions = 3")
    ids = record(daemon, 5)
    expect(daemon, ids[:3])
    wait_until(lambda: f"session {ids[4]} expired under keep_sessions" in daemon.log)


def test_by_size_but_never_the_newest(daemon):
    ids = record(daemon, 4)
    size = sum(daemon.session_path(each).stat().st_size for each in ids[:2])
    reload(daemon, f"keep_size = {size}")
    expect(daemon, ids[:2])
    reload(daemon, "keep_size = 1")
    expect(daemon, ids[:1])


def test_by_age_and_count_by_default(daemon):
    young, old = record(daemon, 2)
    age(daemon.session_path(young), 29)
    age(daemon.session_path(old), 31)
    reload(daemon)
    expect(daemon, [young])

    copies = [f"20200101-000000-{number:03}abcd" for number in reversed(range(205))]
    for copy in copies:
        os.link(daemon.session_path(young), daemon.state / "sessions" / f"{copy}.db")
    reload(daemon)
    expect(daemon, [young, *copies[:199]])


def test_a_pin_outlasts_every_limit_and_a_restart(daemon):
    newest, _, pinned = record(daemon, 3)
    daemon.post(f"/sessions/{pinned}/pin")
    age(daemon.session_path(pinned), 1000)
    daemon.terminate()
    daemon.config.write_text("keep_sessions = 1\nkeep_size = 1")
    daemon.launch()
    expect(daemon, [newest, pinned])
    assert daemon.request("DELETE", f"/sessions/{pinned}").error["code"] == "pinned"

    daemon.ok("DELETE", f"/sessions/{pinned}/pin")
    reload(daemon)
    expect(daemon, [newest])


def test_the_open_session_and_files_brought_in_are_left_alone(daemon):
    record(daemon)
    baseline = daemon.state / "sessions/baseline.db"
    shutil.copy(daemon.session_path(), baseline)
    age(baseline, 1000)
    session = daemon.start()["session"]["id"]
    reload(daemon, "keep_for = 1ms")
    expect(daemon, [session, "baseline"])


def test_engines_cannot_push_the_operators_sessions_out(daemon, agent):
    operators, engines = record(daemon, 2), []
    for _ in range(8):
        agent.run("npuprof.window_open(); npuprof.window_close()")
        engines.insert(0, listed(daemon)[0])
    reload(daemon, "keep_sessions = 6")
    expect(daemon, engines[:4] + operators)


def test_a_clock_that_was_set_back_does_not_expire_new_sessions(daemon):
    record(daemon)
    daemon.session_path().rename(daemon.state / "sessions/20990101-000000-000abcd.db")
    daemon.terminate()
    daemon.config.write_text("keep_sessions = 1")
    daemon.launch()
    expect(daemon, record(daemon))


def test_a_forgotten_capture_ends_at_the_longest_duration(start_daemon):
    daemon = start_daemon(config="max_duration = 200ms")
    for parameters in ({}, {"duration": "1h"}, {"num_steps": 5}, {"start_step": 5}):
        daemon.start(**parameters)
        daemon.wait_for_state("idle")
        summary = daemon.stop()
        assert summary["session"]["stop_reason"] == "time_limit"
        assert warnings_with(summary, "max_duration")


def test_a_forgotten_capture_ends_at_the_largest_size(start_daemon, start_generator):
    daemon = start_daemon(dcmi="none", config="max_session_size = 1M")
    model = start_generator(daemon)
    daemon.start()
    model.serve(pause_us=1)
    daemon.wait_for_state("idle")
    model.do("await", 0)

    session = assert_sound(daemon)["session"]
    assert (session["state"], session["stop_reason"]) == ("complete", "size_limit")
    assert warnings_with(daemon.stop(), "max_session_size")
    assert daemon.session_path().stat().st_size >= 1 << 20
