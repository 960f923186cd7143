"""A forgotten capture ends, and old sessions expire, but by default none that a person started."""

import os
import shutil
import time

import pytest

import doctor
from faults import assert_sound, reload, warnings_with
from harness import ROOT, wait_until

DAY_S = 86400
GIB = 1 << 30
SHIPPED = (ROOT / "etc/npuprofd.conf").read_text()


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


def restore(daemon, count, suffix="", year=2020):
    """Copies of the latest session under older ids, newest first."""
    source = daemon.session_path()
    ids = [f"{year}0101-000000-{number:03}abcd{suffix}" for number in reversed(range(count))]
    for each in ids:
        shutil.copy(source, source.with_name(f"{each}.db"))
    return ids


def grow(daemon, session, gib):
    """By a hole, which takes no room on the disk."""
    path = daemon.session_path(session)
    os.truncate(path, max(round(gib * 1024) << 20, path.stat().st_size))


def storage_after_reload(daemon, kept_gib):
    def counted():
        storage = daemon.get("/status")["storage"]
        return storage["kept_bytes"] / GIB == pytest.approx(kept_gib, abs=0.01) and storage

    reload(daemon)
    return wait_until(counted, f"{kept_gib} GiB to be counted")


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


def test_by_default_nothing_that_a_person_started_expires(start_daemon, start_agent):
    daemon = start_daemon(dcmi="none", config=SHIPPED + "recorder = 1s\ntriggers = none\n")
    agent = start_agent(daemon)
    daemon.wait_for_agents(1)
    record(daemon)
    daemon.post("/snapshot")
    agent.run("npuprof.window_open(duration=0.1)")  # which it never asks for
    daemon.wait_for_state("idle")
    agent.run("npuprof.window_open()")
    daemon.stop()
    ids = listed(daemon)
    assert len(ids) == 4

    ids += restore(daemon, 205) + restore(daemon, 1, "-engine", year=2019)
    for path in daemon.state.glob("sessions/*.db"):
        age(path, 1000)  # a restored file's date, or a step of the clock
    restore(daemon, 1, "-trigger", year=2018)  # whose end shows that they have been judged
    reload(daemon)
    expect(daemon, ids)


def test_what_triggers_saved_expires_by_default(daemon):
    ids = record(daemon)
    young, old = restore(daemon, 2, "-trigger", year=2021)
    age(daemon.session_path(young), 29)
    age(daemon.session_path(old), 31)
    reload(daemon)
    expect(daemon, [*ids, young])

    copies = restore(daemon, 205, "-trigger")
    reload(daemon)
    expect(daemon, [*ids, young, *copies[:198]])

    grow(daemon, copies[0], 16)
    reload(daemon)
    expect(daemon, [*ids, young])


def test_what_an_engine_was_handed_expires_even_after_a_restart(daemon, agent):
    agent.run("npuprof.window_open(); npuprof.window_close()")
    path = daemon.session_path()
    daemon.terminate()
    age(path, 31)
    daemon.launch()
    wait_until(lambda: not list(path.parent.iterdir()), "the session to expire")


@pytest.mark.parametrize(
    ("setting", "left"),
    [("keep_for = 30d", 200), ("keep_sessions = 200", 200), ("keep_size = 16G", 2)],
)
def test_a_limit_that_was_written_applies_to_all_and_the_others_do_not(daemon, setting, left):
    ids = record(daemon) + restore(daemon, 204)
    for each in ids[200:]:
        age(daemon.session_path(each), 31)
    grow(daemon, ids[2], 0 if left == 200 else 16)
    reload(daemon, setting)
    expect(daemon, ids[:left])
    record(daemon)


def test_sessions_that_fill_keep_size_refuse_a_start_after_a_warning(start_daemon):
    daemon = start_daemon(dcmi="none", config=SHIPPED + "recorder = 1s\n")
    ids = record(daemon) + restore(daemon, 2)
    grow(daemon, ids[2], 3)
    grow(daemon, ids[1], 8.9)
    assert storage_after_reload(daemon, 11.9)["problem"] is None
    doctor.expect(daemon, "disk", "ok", "free")

    grow(daemon, ids[1], 9)
    storage = storage_after_reload(daemon, 12)
    assert "take 12.0 GiB, and a start will be refused" in storage["problem"]
    assert storage["problem"] in daemon.get("/status")["warnings"]
    assert f"npuprof rm {ids[1]}" in " ".join(daemon.cli("status").stdout.split())
    assert "npuprof rm" in doctor.expect(daemon, "disk", "warning", "keep_size, 16 GiB")
    metrics = dict(
        line.split(" ", 1) for line in daemon.ok("GET", "/metrics").body.decode().splitlines()
    )
    assert float(metrics["npuprof_disk_kept_bytes"]) == storage["kept_bytes"]
    assert float(metrics["npuprof_disk_max_kept_bytes"]) == storage["max_kept_bytes"] == 16 * GIB
    ids = record(daemon) + ids

    grow(daemon, ids[2], 13)
    for route in ("/start_profile", "/snapshot"):
        reply = daemon.request("POST", route)
        assert (reply.status, reply.error["code"]) == (507, "sessions_full")
        assert f"'npuprof rm {ids[2]}'" in reply.error["message"]
    storage_after_reload(daemon, 16)
    doctor.expect(daemon, "disk", "failed", "a start is refused")
    assert listed(daemon) == ids

    assert daemon.cli("rm", ids.pop(2)).returncode == 0
    assert record(daemon) + ids == listed(daemon)
    wait_until(lambda: daemon.get("/status")["storage"]["problem"] is None)


def test_a_full_folder_takes_triggers_and_no_limit_takes_all(start_daemon, start_agent):
    daemon = start_daemon(
        dcmi="none", config="recorder = 1s\ntrigger_delay = 0\ntrigger_stall = 0.1"
    )
    ids = record(daemon) + restore(daemon, 1)
    grow(daemon, ids[1], 20)
    agent = start_agent(daemon)
    agent.wait_until_recording()
    agent.run("npuprof.request_arrived('stalled', 1); npuprof.span_begin('forward')")
    wait_until(lambda: "-trigger stopped" in daemon.log, "a trigger's session")
    ids.insert(0, listed(daemon)[0])
    assert daemon.request("POST", "/start_profile").status == 507

    reload(daemon, "recorder = 1s\nkeep_size = 0")
    assert record(daemon) + ids == listed(daemon)
    assert daemon.get("/status")["storage"]["max_kept_bytes"] is None


def test_engines_cannot_use_up_the_operators_room(daemon, agent):
    record(daemon)
    (unfetched,) = restore(daemon, 1, "-engine")
    grow(daemon, unfetched, 8)
    status, body = agent.run("result = npuprof.window_open()[:2]")
    assert (status, body["error"]["code"]) == (507, "sessions_full")
    assert "half of keep_size, 8 GiB" in storage_after_reload(daemon, 8)["problem"]
    record(daemon)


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
