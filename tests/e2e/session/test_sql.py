"""npuprof sql, and the views and queries of docs/sessions.md."""

import csv
import io
import re
import shutil
import sqlite3
from contextlib import closing

import numpy as np
import pytest

from command import HOSTILE, HOSTILE_SHOWN
from harness import query, wait_until
from manual import DOCS

MANUAL = DOCS["sessions.md"].path.read_text()
QUERIES = dict(re.findall(r"^/\* (.*?) \*/\n(.*?)```", MANUAL, re.MULTILINE | re.DOTALL))
ENDLESS = "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n) SELECT max(i) FROM n"


@pytest.fixture
def capture(captures):
    return captures["alpha"]


def total(rows, column):
    return sum(row[column] for row in rows)


def test_the_manuals_queries_mean_what_they_say(npuprof, capture):
    def ask(title):
        return npuprof.json("sql", capture.path, QUERIES[title])

    client = capture.client
    ttfts = [ttft for (ttft,) in query(capture.path, "SELECT ttft_ms FROM requests")]
    preempted = ask("What preemption cost")
    useful_tokens = client["total_input_tokens"] + client["total_output_tokens"] - 40

    assert total(ask("How requests ended"), "output_tokens") == client["total_output_tokens"]
    assert ask("Any percentile")[0]["p95_ttft_ms"] == pytest.approx(
        np.percentile(ttfts, 95, method="inverted_cdf")
    )
    assert total(preempted, "preemptions") == client["preemptions"] > 0
    assert total(ask("Load, second by second"), "tokens") == useful_tokens + total(
        preempted, "recomputed_tokens"
    )
    assert [(row["rank"], row["steps"]) for row in ask("Each rank's step time")] == [
        (rank, capture.summary["batches"]["count"]) for rank in (0, 1)
    ]
    assert [row["phase"] for row in ask("Requests within limits, by phase")] == ["load"]


def test_the_manual_names_every_view_and_column(npuprof, capture):
    views = npuprof.json("sql", capture.path)

    assert {"requests", "batches", "spans", "samples"} <= {view["name"] for view in views}
    for view in views:
        section = re.search(
            rf"^### {view['name']}\n(?:(?!#).*\n)*|^\| `{view['name']}`.*", MANUAL, re.M
        )
        assert view["columns"]
        assert [name for name in view["columns"] if f"`{name}`" not in section[0]] == []
    assert "\nbatch_requests\n    batch_id, request_id" in npuprof("sql", capture.path).stdout


def test_the_three_forms(npuprof, capture):
    sql = "SELECT '模型' AS name, 1700000000123456789 AS ns, -1.5 AS real, NULL AS absent"
    sql += " UNION ALL SELECT '=1+1', 7, 0.25, x'0001'"

    assert npuprof("sql", capture.path, sql).stdout.splitlines() == [
        "name                   ns    real  absent",
        "模型  1700000000123456789  -1.500  -",
        "=1+1                    7   0.250  (2 bytes)",
    ]
    assert npuprof("sql", capture.path, sql, "--csv").stdout.splitlines() == [
        "name,ns,real,absent",
        "模型,1700000000123456789,-1.5,",
        "'=1+1,7,0.25,(2 bytes)",
    ]
    assert npuprof.json("sql", capture.path, sql) == [
        {"name": "模型", "ns": 1700000000123456789, "real": -1.5, "absent": None},
        {"name": "=1+1", "ns": 7, "real": 0.25, "absent": "(2 bytes)"},
    ]
    assert npuprof.json("sql", capture.path, "SELECT 1 WHERE 0") == []
    npuprof("sql", capture.path, sql, "--csv", "--json", status=2)


def test_text_is_kept_in_files_and_harmless_on_a_terminal(npuprof, capture):
    words = ["sql", capture.path, f"SELECT '{HOSTILE}' AS t"]

    assert npuprof.json(*words) == [{"t": HOSTILE}]
    assert list(csv.reader(io.StringIO(npuprof(*words, "--csv").stdout))) == [["t"], [HOSTILE]]
    assert npuprof(*words).stdout == f"t\n{HOSTILE_SHOWN}\n"
    for form in [], ["--csv"], ["--json"]:
        shown = npuprof.on_terminal(*words, *form)
        assert "模型" in shown
        assert re.sub("\x1b\\[K|\r|\n", "", shown).isprintable()


def test_a_long_answer_is_whole(npuprof, capture):
    ((count,),) = query(capture.path, "SELECT count(*) FROM batch_requests")
    words = ["sql", capture.path, "SELECT * FROM batch_requests"]

    assert count > 1000
    assert len(npuprof(*words).stdout.splitlines()) == count + 1
    assert len(npuprof(*words, "--csv").stdout.splitlines()) == count + 1


def test_comments_stdin_and_json_functions(npuprof, capture):
    sql = "-- adds up\nSELECT sum(value) AS n FROM json_each('[1, 2]'); -- done"

    assert npuprof.json("sql", capture.path, sql) == [{"n": 3}]
    assert npuprof.json("sql", capture.path, "-", input="\ufeff" + sql) == [{"n": 3}]


@pytest.mark.parametrize(
    "sql",
    [
        "DELETE FROM request_rows",
        "DELETE FROM requests",
        "DROP VIEW requests",
        "CREATE TEMP TABLE t (x)",
        "ATTACH 'other.db' AS other",
        "VACUUM INTO 'other.db'",
        "PRAGMA user_version = 9",
        "SELECT 1; UPDATE session SET name = 'x'",
        "COMMIT",
    ],
)
def test_nothing_is_written(npuprof, capture, tmp_path, sql):
    path = tmp_path / "s.db"
    shutil.copy(capture.path, path)

    assert "read-only" in npuprof("sql", path, sql, status=1, cwd=tmp_path).stderr
    assert list(tmp_path.iterdir()) == [path]
    assert path.read_bytes() == capture.path.read_bytes()


@pytest.mark.parametrize(
    ("sql", "message"),
    [
        ("SELEKT 1", "syntax error"),
        ("SELECT nonesuch FROM requests", "no such column: nonesuch"),
        ("SELECT 1; SELECT 2", "exactly one statement"),
        (" ", "exactly one statement"),
        ("SELECT 1 AS a, 2 AS a", "name of its own"),
        ("SELECT load_extension('absent')", "not authorized"),
        ("SELECT zeroblob(1000000000)", "too big"),
        (ENDLESS, "stopped after 0.2 s"),
    ],
)
def test_a_bad_query_is_named(npuprof, capture, sql, message):
    answer = npuprof.json("sql", capture.path, sql, "--timeout", "200ms", status=1)

    assert message in answer["error"]["message"]


@pytest.mark.parametrize(
    "ending", ["n ORDER BY -i", "(SELECT DISTINCT i, b FROM n) LIMIT 1 OFFSET 300"]
)
def test_temporary_files_are_bounded(npuprof, capture, ending):
    sql = (
        "WITH RECURSIVE n(i, b) AS (SELECT 1, 0 UNION ALL "
        f"SELECT i + 1, randomblob(100000) FROM n LIMIT 300) SELECT i, b FROM {ending}"
    )
    error = npuprof.json("sql", capture.path, sql, "--temp-size", "8M", status=1)["error"]

    assert error["code"] == "query_too_large"
    assert "8 MiB of temporary files; narrow it, or raise --temp-size" in error["message"]
    rows = npuprof.json("sql", capture.path, sql)
    assert [row["i"] for row in rows] == (list(range(300, 0, -1)) if "ORDER" in sql else [])


def test_a_files_own_endless_view_is_stopped(npuprof, capture, tmp_path):
    path = shutil.copy(capture.path, tmp_path)
    with closing(sqlite3.connect(path)) as db:
        db.executescript(f"DROP VIEW requests; CREATE VIEW requests AS {ENDLESS}")

    result = npuprof("sql", path, "SELECT * FROM requests", "--timeout=0.1", status=1)
    assert "--timeout" in result.stderr


def test_a_copy_without_its_wal_file_is_named_as_such(npuprof, daemon, tmp_path):
    daemon.start()
    daemon.post("/mark", {"name": "one"})
    live, copy = daemon.session_path(), tmp_path / "copy.db"
    wait_until(lambda: query(live, "SELECT 1 FROM marks, session WHERE duration_ns > 0"))
    shutil.copy(live, copy)

    for verb in "show", "diagnose", "sql":
        assert "without its -wal file, which has all" in npuprof(verb, copy, status=1).stderr
    shutil.copy(f"{live}-wal", f"{copy}-wal")
    assert npuprof("sql", copy, "SELECT name FROM marks").stderr == ""

    with closing(sqlite3.connect(copy)) as db:  # as the daemon does after some megabytes
        db.execute("PRAGMA wal_checkpoint(TRUNCATE)")
    result = npuprof("sql", copy, "SELECT name FROM marks")
    assert "one" in result.stdout
    assert "without its -wal file, so it has only the first" in result.stderr
    assert "without its -wal file" in npuprof.json("show", copy)["receipt"]["warnings"][0]


def test_a_session_of_the_daemon_leaves_no_copy(npuprof, daemon, tmp_path):
    cli = npuprof.using(daemon, TMPDIR=str(tmp_path))
    first = daemon.start()["session"]["id"]
    daemon.post("/mark", {"name": "one"})
    daemon.stop()
    daemon.start()

    assert cli.json("sql", first, "SELECT name FROM marks") == [{"name": "one"}]
    assert cli.json("sql", "latest", "SELECT 1", status=1)["error"]["code"] == "still_recording"
    assert "nonesuch" in cli("sql", "nonesuch", "SELECT 1", status=1).stderr
    assert list(tmp_path.iterdir()) == []
