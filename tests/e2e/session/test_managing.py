"""Sessions are searched, paged, renamed and labelled, and none is damaged by it."""

import contextlib
import os
import shutil
import sqlite3
from concurrent.futures import ThreadPoolExecutor

import pytest

from command import HOSTILE
from faults import reload
from harness import ROOT, query


@pytest.fixture
def daemon(start_daemon):
    return start_daemon(dcmi="none")


def record(daemon, **parameters):
    daemon.start(**parameters)
    return daemon.stop()["session"]["id"]


def rows_but_annotations(path):
    with contextlib.closing(sqlite3.connect(path)) as db:
        assert db.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
        annotations = ('INSERT INTO "labels"', 'INSERT INTO "session"')
        return [line for line in db.iterdump() if not line.startswith(annotations)]


def test_sessions_are_searched_and_paged(daemon, cli):
    old = record(daemon, name="Baseline 基线", labels={"tp": "4"})
    middle = record(daemon, name="baseline", labels={"tp": "8"})
    new = record(daemon, name="100%")
    daemon.post(f"/sessions/{middle}/pin")
    (daemon.state / "sessions/broken.db").write_text("not a session" * 100)

    def page(**parameters):
        reply = daemon.get("/sessions", **parameters)
        return [each["id"] for each in reply["sessions"]], reply["total"], reply["next_offset"]

    assert page() == ([new, middle, old, "broken"], 4, None)
    assert page(limit=2, offset=1) == ([middle, old], 4, 3)
    assert page(limit=2, offset=2) == ([old, "broken"], 4, None)
    assert page(limit=0) == page(offset=9) == ([], 4, None)
    assert page(search="BASE", limit=1) == ([middle], 2, 1)
    assert page(search="BASE", offset=1) == ([old], 2, None)
    assert page(search=" base  tp=4 ") == page(search="基线") == ([old], 1, None)
    assert page(search="%") == page(search=new) == ([new], 1, None)
    assert page(pinned=True) == ([middle], 1, None)
    assert page(pinned=False, search="base") == ([old], 1, None)
    printed = cli("sessions", "--search", "base", "--limit", "1").stdout
    assert middle in printed and old not in printed and "--offset 1" in printed


@pytest.mark.parametrize("format", [1, 2])
def test_a_new_name_and_labels_are_in_the_file_and_all_else_stays(daemon, cli, format):
    path = daemon.state / "sessions/copied.db"
    shutil.copy(ROOT / f"tests/sessions/format-{format}.db", path)
    os.utime(path, (1e9, 1e9))
    path.chmod(0o440)
    rows, before = rows_but_annotations(path), daemon.get("/sessions/copied/summary")

    cli("rename", "copied", HOSTILE)
    cli("label", "copied", "tp=4,8", "gone=1", "empty=")
    cli("label", "copied", "tp=2=x", "--remove", "gone,unknown")

    labels = before["session"]["labels"] | {"tp": "2=x", "empty": ""}
    before["session"] |= {"name": HOSTILE, "labels": labels}
    assert daemon.get("/sessions/copied/summary") == before
    assert daemon.download("session.db", "copied") == path.read_bytes()
    assert rows_but_annotations(path) == rows
    assert query(path, "PRAGMA user_version") == [(format,)]
    assert (path.stat().st_mtime, path.stat().st_mode & 0o777) == (1e9, 0o440)
    assert cli.json("rename", "copied", "")["name"] is None


def test_changes_at_once_all_arrive_while_others_read(daemon):
    id = record(daemon)

    def label_and_read(number):
        daemon.post(f"/sessions/{id}", {"labels": {f"key{number}": "x"}})
        assert f"key{number}" in daemon.get(f"/sessions/{id}/summary")["session"]["labels"]

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(label_and_read, range(16)))
    assert len(daemon.get(f"/sessions/{id}")["labels"]) == 16


def test_what_is_refused_leaves_the_file_as_it_was(daemon, cli):
    id = record(daemon, labels={f"key{number}": "x" for number in range(64)})
    folder = daemon.state / "sessions"
    for name, sql in ("later", "PRAGMA user_version = 999"), ("odd", "DROP TABLE labels"):
        with contextlib.closing(
            sqlite3.connect(shutil.copy(folder / f"{id}.db", folder / f"{name}.db"))
        ) as db:
            db.execute(sql)
    before = {path: path.read_bytes() for path in folder.iterdir()}

    def refusal(session, **body):
        return daemon.request("POST", f"/sessions/{session}", body).error["code"]

    assert refusal(id) == "missing_parameter"
    assert refusal(id, labels={"more": "x"}) == "invalid_parameter"
    assert refusal("later", name="x") == "newer_format"
    assert refusal("odd", name="x") == "damaged_session"
    assert refusal("none", name="x") == "no_such_session"
    assert "KEY=VALUE" in cli("label", id, "bare", status=2).stderr
    reload(daemon, "min_free_space = 1000T")
    assert refusal(id, name="x") == "disk_full"
    assert {path: path.read_bytes() for path in folder.iterdir()} == before

    reload(daemon, "")
    assert refusal(daemon.start()["session"]["id"], name="x") == "still_recording"


def test_a_session_that_ended_early_is_listed_with_the_reason(daemon, cli):
    record(daemon)
    daemon.start()
    daemon.terminate()
    daemon.launch()

    cut, whole = daemon.get("/sessions")["sessions"]
    assert "npuprofd was stopped or restarted" in cut["ended_early"]
    assert whole["ended_early"] is None
    heading, first, second = cli("sessions").stdout.splitlines()
    assert "ENDED EARLY" in heading and "shutdown" in first and "request" not in second
