"""The state folder's disk fills up, turns read-only, breaks, slows down or hangs."""

import contextlib
import os
import sqlite3
import subprocess

import pytest

from faults import (
    SANITIZED,
    Disk,
    assert_sound,
    assert_unbroken,
    assert_whole,
    footprint,
    receipt_of,
    sequence_of,
    warnings_with,
)
from harness import query, wait_until

MIB = 1 << 20
CAUSES = {
    "full": (507, "disk_full", "No space left"),
    "read-only": (500, "storage", "Read-only file system"),
    "broken": (500, "storage", "Input/output error"),
}


@pytest.fixture
def on_disk(start_daemon):
    def start(config=""):
        daemon = start_daemon(launch=False, dcmi="none", config=config)
        disk = Disk(daemon)
        return daemon.launch(), disk

    return start


@pytest.fixture
def small_disk(tmp_path):
    """A real file system of 24 MiB. Ask for it before the daemon, which must go first."""
    mount = ["mount", "-t", "tmpfs", "-o", "size=24m", "tmpfs", tmp_path]
    if subprocess.run(mount, capture_output=True).returncode:
        pytest.skip("mounting a tmpfs is not permitted here")
    yield tmp_path
    subprocess.run(["umount", "--lazy", tmp_path], check=True)


def record_one(daemon, model):
    """Returns its path and its bytes."""
    daemon.start()
    model.do("await", 1)
    model.do("burst", 10)
    summary = daemon.stop()
    assert (summary["session"]["state"], summary["requests"]["finished"]) == ("complete", 10)
    return daemon.session_path(), daemon.session_path().read_bytes()


def start_model(daemon, start_generator, **options):
    model = start_generator(daemon, **options)
    daemon.wait_for_agents(1)
    return model


@pytest.mark.parametrize("state", CAUSES)
def test_a_start_on_a_failed_disk_says_why_and_leaves_it_idle(on_disk, start_generator, state):
    daemon, disk = on_disk()
    model = start_model(daemon, start_generator)
    older, content = record_one(daemon, model)
    status, code, words = CAUSES[state]

    with disk.being(state):
        reply = daemon.request("POST", "/start_profile")
        assert (reply.status, reply.error["code"]) == (status, code)
        assert words in reply.error["message"]
        assert daemon.get("/status")["state"] == "idle"
        assert daemon.download("session.db") == content
        model.do("await", 0)
    assert list(older.parent.iterdir()) == [older]
    record_one(daemon, model)


@pytest.mark.parametrize("state", CAUSES)
def test_a_disk_that_fails_ends_the_capture_with_what_it_has(on_disk, start_generator, state):
    daemon, disk = on_disk()
    model = start_model(daemon, start_generator)
    older, content = record_one(daemon, model)
    daemon.start()
    model.serve()
    committed = len(wait_until(lambda: sequence_of(daemon, model.pid), "a commit"))

    with disk.being(state):
        daemon.wait_for_state("idle")
        model.do("await", 0)
        summary = daemon.stop()
        assert (summary["session"]["state"], summary["session"]["stop_reason"]) == (
            "interrupted",
            CAUSES[state][1],
        )
        assert warnings_with(summary, "ended early", CAUSES[state][2])
        assert summary["requests"]["finished"] >= committed - 1
    model.do("halt")

    daemon.download("session.db")
    assert assert_sound(daemon)["session"]["state"] == "interrupted"
    assert_unbroken(sequence_of(daemon, model.pid))
    assert older.read_bytes() == content
    record_one(daemon, model)


def test_a_disk_that_really_fills_up(small_disk, start_daemon, start_generator):
    (small_disk / "ballast").write_bytes(bytes(10 * MIB))
    daemon = start_daemon(dcmi="none", state=small_disk, config="min_free_space = 0")
    model = start_model(daemon, start_generator)
    older, content = record_one(daemon, model)
    daemon.start()
    model.serve(pause_us=0)
    daemon.wait_for_state("idle")
    model.do("halt")
    summary = daemon.stop()

    assert summary["session"]["stop_reason"] == "disk_full"
    assert warnings_with(summary, "ended early", "free some space")
    assert receipt_of(summary, model.pid)["dropped_by_cause"]["storage"] > 0
    assert assert_sound(daemon)["session"]["state"] == "interrupted"
    assert older.read_bytes() == content
    daemon.ok("DELETE", "/sessions/latest")
    record_one(daemon, model)


def test_the_free_space_floor_ends_a_capture_and_refuses_the_next(
    small_disk, start_daemon, start_generator
):
    daemon = start_daemon(dcmi="none", state=small_disk, config="min_free_space = 12M")
    model = start_model(daemon, start_generator)
    daemon.start()
    model.do("await", 1)
    model.do("burst", 100)
    (small_disk / "someone else's").write_bytes(bytes(12 * MIB + 1))
    daemon.wait_for_state("idle")
    summary = daemon.stop()

    assert (summary["session"]["state"], summary["session"]["stop_reason"]) == (
        "complete",
        "free_space",
    )
    assert warnings_with(summary, "min_free_space")
    assert_whole(daemon, summary, model)
    reply = daemon.request("POST", "/start_profile")
    assert reply.status == 507
    assert "min_free_space is 12 MiB" in reply.error["message"]


def test_a_slow_disk_loses_nothing_of_an_ordinary_load(on_disk, start_generator):
    daemon, disk = on_disk()
    model = start_model(daemon, start_generator)
    with disk.being("slow"):
        daemon.start()
        model.serve()
        wait_until(lambda: sequence_of(daemon, model.pid), "a commit")
        model.do("halt")
        assert_whole(daemon, daemon.stop(), model)


def test_a_hung_disk_holds_up_nobody_and_what_waits_is_bounded(on_disk, start_generator):
    daemon, disk = on_disk("disk_timeout = 100ms")
    flood = start_model(daemon, start_generator)
    quiet = start_generator(daemon, "quiet")
    daemon.wait_for_agents(2)
    session = daemon.start()["session"]["id"]
    wait_until(lambda: daemon.request("GET", f"/sessions/{session}").status == 200)
    for model in (flood, quiet):
        model.do("await", 1)

    with disk.being("hung"):
        for _ in range(100):  # 130 MB of events
            flood.do("burst", 6000)
            quiet.do("burst", 1)
            assert daemon.get("/status")["state"] == "recording"
        assert SANITIZED or footprint(daemon.process.pid)["memory_mib"] < 64
        reply = daemon.request("POST", "/stop_profile")
        assert (reply.status, reply.error["code"]) == (503, "disk_slow")
        assert session in reply.error["message"]
        flood.do("await", 0)
    daemon.wait_for_state("idle")
    summary = daemon.stop()

    receipt = receipt_of(summary, flood.pid)
    assert receipt["produced"] == flood.counts["events"] == receipt["stored"] + receipt["dropped"]
    # The daemon's queue, the ring and the spill blocks together are within what a stop takes.
    assert 0 < 130e6 * receipt["stored"] / receipt["produced"] < 80 * 2**20
    assert warnings_with(summary, f"pid {flood.pid}", "faster disk")
    assert_whole(daemon, summary, quiet)


def test_a_start_on_a_hung_disk_warns_and_records(on_disk, start_generator):
    daemon, disk = on_disk("disk_timeout = 100ms")
    model = start_model(daemon, start_generator)
    with disk.being("hung"):
        assert any("disk has not answered" in warning for warning in daemon.start()["warnings"])
        model.do("await", 1)
        model.do("burst", 100)
    wait_until(lambda: daemon.request("POST", "/stop_profile").status == 200)
    assert_whole(daemon, daemon.stop(), model)


def test_a_disk_that_hangs_and_then_fails_is_not_answered_with_an_older_session(on_disk):
    daemon, disk = on_disk("disk_timeout = 100ms")
    daemon.start()
    wait_until(lambda: daemon.request("POST", "/stop_profile").status == 200)
    with disk.being("hung"):
        daemon.start()
        disk.turn("full")
        daemon.wait_for_state("idle")
        assert daemon.request("POST", "/stop_profile").error["code"] in ("disk_full", "storage")


def test_a_reader_of_the_open_file_cannot_spoil_a_download(daemon, start_generator, tmp_path):
    model = start_model(daemon, start_generator)
    daemon.start()
    with contextlib.closing(sqlite3.connect(daemon.session_path(), isolation_level=None)) as reader:
        reader.execute("BEGIN")
        reader.execute("SELECT * FROM requests").fetchall()
        model.do("await", 1)
        model.do("burst", 100)
        assert daemon.stop()["requests"]["finished"] == 100
        reply = daemon.request("GET", "/sessions/latest/session.db")
        assert (reply.status, reply.error["code"]) == (409, "unfinished")

    (tmp_path / "copy.db").write_bytes(daemon.download("session.db"))
    assert query(tmp_path / "copy.db", "SELECT count(*) FROM requests") == [(100,)]


def test_the_state_folder_vanishes(daemon, start_generator):
    model = start_model(daemon, start_generator)
    daemon.start()
    os.rename(daemon.state / "sessions", daemon.state / "elsewhere")
    model.do("burst", 10)
    assert daemon.request("POST", "/stop_profile").status in (404, 500)
    reply = daemon.request("POST", "/start_profile")
    assert "check the state folder" in reply.error["message"]

    os.rename(daemon.state / "elsewhere", daemon.state / "sessions")
    record_one(daemon, model)
