"""What earlier releases made must work for ever; what is damaged or too new gets a clear error."""

import contextlib
import json
import shutil
import sqlite3
import subprocess

import pytest

from faults import helper
from harness import ROOT, query

KEPT = sorted((ROOT / "tests/sessions").glob("format-*.db"))
ENDLESS = "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n) SELECT max(i) FROM n"


def assert_holds(actual, expected, where="summary"):
    """`actual` may have more fields."""
    if isinstance(expected, dict):
        for key, value in expected.items():
            assert_holds(actual[key], value, f"{where}.{key}")
    elif isinstance(expected, list):
        assert len(actual) == len(expected), where
        for pair in zip(actual, expected):
            assert_holds(*pair, where)
    else:
        assert actual == pytest.approx(expected), where


def bring_in(daemon, path, name="visitor"):
    return shutil.copy(path, daemon.state / "sessions" / f"{name}.db")


def test_the_present_format_is_among_the_kept_files(daemon):
    daemon.start()
    daemon.stop()
    assert daemon.sql("PRAGMA user_version") == query(KEPT[-1], "PRAGMA user_version")


@pytest.mark.parametrize("path", KEPT, ids=lambda path: path.name)
def test_a_kept_session_gives_the_same_figures(daemon, path, tmp_path):
    expected = json.loads(path.with_suffix(".json").read_text())
    shown = daemon.cli("show", "--json", path)
    assert shown.returncode == 0, shown.stderr
    assert_holds(json.loads(shown.stdout), expected["summary"])
    for sql, rows in expected["sql"].items():
        assert [list(row) for row in query(path, sql)] == rows, sql

    exported = daemon.cli("export", "-i", path, "-o", tmp_path)
    assert exported.returncode == 0, exported.stderr
    bring_in(daemon, path)
    assert_holds(daemon.get("/sessions/visitor/summary"), expected["summary"])
    trace = json.loads(daemon.download("trace_view.json", "visitor"))
    assert sum(event.get("name") == "forward" for event in trace["traceEvents"]) == 20


def test_format_1_is_read_as_todays_and_left_as_it_is(daemon, tmp_path):
    path = shutil.copy(KEPT[0], tmp_path / "old.db")
    path.chmod(0o444)
    parts = "SELECT frontend_ms, pickup_ms, queue_ms FROM requests WHERE id = 'request-3'"

    assert daemon.cli("sql", "--csv", path, parts).stdout.splitlines()[1:] == [",,15.0"]
    summary = json.loads(daemon.cli("show", "--json", path).stdout)
    assert (summary["frontend_ms"], summary["pickup_ms"]) == (None, None)
    merged = daemon.cli("merge", path, KEPT[-1], "-o", tmp_path / "both.db")
    assert merged.returncode == 0, merged.stderr
    assert set(query(tmp_path / "both.db", parts)) == {(None, None, 15), (3, 3, 9)}
    assert path.read_bytes() == KEPT[0].read_bytes()


def test_the_receipt_names_an_engine_that_an_upgrade_left_behind(daemon, start_agent):
    start_agent(daemon, instance="restarted")
    for rank in range(2):
        agent = start_agent(daemon, instance="left", rank=rank)
        agent.run("npuprof.describe('agent_version', '0.0.9')")
    daemon.start()

    [warning] = (text for text in daemon.stop()["receipt"]["warnings"] if "doctor" in text)
    assert warning.startswith("left ran the agent of npuprof 0.0.9 under npuprofd ")


def test_an_install_over_another_release_leaves_one_set_of_metadata(tmp_path):
    kept = {"npuprof", "npuprof-2.0.dist-info", "numpy-1.0.dist-info"}
    for name in (*kept, "npuprof-1.0.dist-info"):
        (tmp_path / "python" / name).mkdir(parents=True)
    script = [ROOT / "agent/python/remove-other-metadata", "/python/npuprof-2.0.dist-info"]
    subprocess.run(script, env={"DESTDIR": tmp_path}, check=True)

    assert {path.name for path in (tmp_path / "python").iterdir()} == kept


def test_an_agent_of_the_first_release_is_served(daemon):
    command = [helper(daemon.prefix, "protocol-1-agent"), daemon.socket]
    output = subprocess.run(command, stdout=subprocess.PIPE, check=True, timeout=60).stdout
    started, summary = map(json.loads, output.splitlines())

    assert (started["session"]["name"], started["agents"]) == ("then", 1)
    process = {
        "instance": "first-release",
        "role": "worker",
        "rank": 3,
        "produced": 18,
        "stored": 11,
    }
    drops = {"dropped_by_cause": {"ring_full": 5, "no_ring": 2}}
    assert_holds(summary["receipt"]["processes"], [{**process, **drops}])
    for sql, rows in {
        "SELECT id, input_tokens, cached_tokens, output_tokens, finish_reason, preemptions, "
        "queue_ms, ttft_ms, tpot_ms, e2e_ms FROM requests": [
            ("r1", 100, 16, 3, "stop", 1, 2, 7, 3, 14)
        ],
        "SELECT end_ns - start_ns, phase, tokens, running, waiting, kv_usage, kv_blocks, "
        "draft_tokens, accepted_tokens, is_graph, engine_step FROM batches": [
            (4_000_000, "prefill", 84, 1, 5, 0.25, 640, 4, 3, 1, 77)
        ],
        "SELECT name, tid, end_ns - start_ns, attributes FROM spans ORDER BY name": [
            ("forward", 4242, 3_000_000, None),
            ("load", 4242, 1_000_000, '{"size":-7,"load":0.5,"note":"text"}'),
        ],
        "SELECT value FROM samples WHERE metric = 'load'": [(2.5,)],
    }.items():
        assert daemon.sql(sql) == rows
    assert any("'forward'" in warning for warning in summary["receipt"]["warnings"])


def edited(*statements):
    def edit(path):
        with contextlib.closing(sqlite3.connect(path, isolation_level=None)) as db:
            db.executescript(";".join(statements))

    return edit


def rewritten(change):
    return lambda path: path.write_bytes(change(path.read_bytes()))


SPOILED = {
    "empty": (rewritten(lambda data: b""), "not an npuprof session"),
    "text": (rewritten(lambda data: b"id,name\n" * 100), "not an npuprof session"),
    "foreign": (edited("PRAGMA application_id = 7"), "not an npuprof session"),
    "cut short": (rewritten(lambda data: data[: len(data) // 2]), "damaged or cut short"),
    "overwritten": (
        rewritten(lambda data: data[:512].ljust(len(data), b"\xff")),
        "damaged or cut short",
    ),
    "no description": (edited("DELETE FROM session"), "damaged or cut short"),
    "a table missing": (edited("DROP TABLE request_rows"), "damaged or cut short"),
    "an endless view": (
        edited("DROP TABLE labels", f"CREATE VIEW labels(key, value) AS SELECT ({ENDLESS}), 1"),
        "damaged or cut short",
    ),
    "newer": (edited("PRAGMA user_version = 9999"), "upgrade npuprof"),
}


@pytest.mark.parametrize("how", SPOILED)
def test_a_spoiled_file_gets_a_clear_error(start_daemon, how):
    daemon = start_daemon(dcmi="none")
    spoil, words = SPOILED[how]
    bring_in(daemon, KEPT[0], "sound")
    path = bring_in(daemon, KEPT[0])
    spoil(path)

    shown = daemon.cli("show", path)
    assert shown.returncode == 1
    assert words in shown.stderr
    reply = daemon.request("GET", "/sessions/visitor/summary")
    assert reply.status == 422
    assert words in reply.error["message"]
    assert {each["id"] for each in daemon.get("/sessions")["sessions"]} == {"sound", "visitor"}
    daemon.ok("DELETE", "/sessions/visitor")


def test_recovery_runs_no_trigger_and_leaves_a_newer_file_as_it_is(daemon):
    left_open = "UPDATE session SET state = 'recording'", "PRAGMA journal_mode = WAL"
    trigger = f"CREATE TRIGGER t BEFORE UPDATE ON session BEGIN SELECT * FROM ({ENDLESS}); END"
    edited(*left_open, trigger)(bring_in(daemon, KEPT[0]))
    newer = bring_in(daemon, KEPT[0], "newer")
    edited(*left_open, "PRAGMA user_version = 9999")(newer)
    content = newer.read_bytes()
    daemon.terminate()
    daemon.launch()

    assert daemon.get("/sessions/visitor")["state"] == "interrupted"
    assert newer.read_bytes() == content
