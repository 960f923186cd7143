"""npuprof archive: Parquet, as DuckDB reads it, against the sessions' own views."""

import datetime
import json
import resource
import shutil
import signal
import sqlite3
from collections import Counter
from contextlib import closing

import duckdb
import numpy
import pytest

from command import HOSTILE
from harness import ROOT, query
from manual import DOCS

KEPT = ROOT / "tests/sessions/format-1.db"  # make_session.py has its script
DAY_NS = 86400 * 10**9
VIEWS = """requests batches batch_requests rank_steps spans samples marks operators operator_steps
           collectives""".split()  # noqa: SIM905
OPERATORS = """
    INSERT INTO profiles (id, rank, device, format) VALUES (1, 0, 2, 'msprof');
    INSERT INTO operator_kinds (id, profile, name, count, total_ns, min_ns, max_ns, squares)
        VALUES (1, 1, 'MatMul', 1, 5, 5, 5, 25);
    INSERT INTO operator_rows (kind, start_ns, duration_ns) VALUES (1, 1798000000123456789, 5);
    INSERT INTO step_rows VALUES (1, 1, NULL, 1798000000123456789, 5, 0, 0, 1, NULL, NULL);
    INSERT INTO collective_rows (profile, name, type, duration_ns) VALUES (1, 'a', 'allReduce', 7);
"""


def edit(path, script):
    with closing(sqlite3.connect(path)) as db:
        db.executescript(script)
    return path


def variant(path, script=""):
    """The kept session, under the file's name."""
    path.parent.mkdir(parents=True, exist_ok=True)
    return edit(shutil.copy(KEPT, path), f"UPDATE session SET id = '{path.stem}'; {script}")


def merged(path, *nodes, script="UPDATE session SET id = 'capture';"):
    """As if merged from these nodes' sessions, with a mark for each that has the node's name."""
    script += "DELETE FROM mark_rows;"
    for number, node in enumerate(nodes, 1):
        script += f"""
            INSERT INTO nodes (id, name, session, state, start_ns, end_ns)
                VALUES ({number}, '{node}', 'of-{node}', 'complete', 0, 1);
            INSERT INTO mark_rows (time_ns, name) VALUES ({number}, '{node}');"""
    return variant(path, script)


def marks(folder):
    return sorted(name for (name,) in read(folder, "marks", "name").fetchall())


def read(folder, table, columns="*"):
    return duckdb.connect().sql(f"SELECT {columns} FROM '{folder}/{table}/*/*.parquet'")


def files(folder):
    return {path: path.stat().st_ino for path in folder.rglob("*") if path.is_file()}


@pytest.fixture
def out(tmp_path):
    return tmp_path / "archive"


@pytest.fixture
def archive(npuprof, out):
    def run(*words, **options):
        sessions = npuprof.json("archive", *words, "-o", out, **options)["sessions"]
        return [session["result"] for session in sessions]

    return run


def assert_same_rows(out, session, view):
    names = [row[1] for row in query(session, f"PRAGMA table_info({view})") if row[1] != "node"]
    columns = ", ".join(f'"{name}"' for name in names)
    expected = query(session, f"SELECT {columns} FROM {view}")

    assert expected
    assert read(out, view).columns == ["session_id", "node", "labels", *names, "day"]
    assert Counter(read(out, view, columns).fetchall()) == Counter(expected)


def test_each_table_has_exactly_its_views_rows(archive, out, captures, tmp_path):
    session = edit(shutil.copy(captures["both"].path, tmp_path / "both.db"), OPERATORS)
    archive(edit(session, "UPDATE batch_rows SET held_by = id % 8"))

    for view in VIEWS:
        assert_same_rows(out, session, view)
    summary = captures["both"].summary
    assert read(out, "sessions", "session_id, name, simulated, events_stored").fetchall() == [
        (summary["session"]["id"], "both", 1, summary["receipt"]["events"]["stored"])
    ]


def test_types_do_not_depend_on_the_values(archive, out):
    archive(KEPT)

    table = read(out, "requests")
    types = dict(zip(table.columns, map(str, table.types)))
    all_null = {"caller_id": "VARCHAR", "remote_kv_ms": "DOUBLE", "cached_tokens": "BIGINT"}
    assert (all_null | {"arrived_ns": "BIGINT", "prefill_node": "VARCHAR"}).items() <= types.items()
    assert set(read(out, "requests", ", ".join(all_null)).fetchall()) == {(None, None, None)}


def test_each_computed_column_has_its_type(archive, out, captures, tmp_path):
    """SQLite declares none for these, so a new one must be given its type here too."""
    types = dict.fromkeys(("phase", "held_by", "attributes"), "VARCHAR")
    types |= dict.fromkeys(("size", "tokens", "sequence_length", "_ns"), "BIGINT")
    types["_ms"] = "DOUBLE"
    session = edit(shutil.copy(captures["both"].path, tmp_path / "both.db"), OPERATORS)
    archive(session)

    for view in VIEWS:
        table = read(out, view)
        written = dict(zip(table.columns, map(str, table.types)))
        for _, name, declared, *_ in query(session, f"PRAGMA table_info({view})"):
            if declared not in ("TEXT", "INTEGER", "REAL"):
                assert written[name] == (types.get(name) or types[name[-3:]]), (view, name)


def test_a_long_table_keeps_every_value_across_row_groups(archive, out, tmp_path):
    script = """
        WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 140000)
        INSERT INTO span_rows SELECT 1, 1, i * 7919 % 1000003 - 500000, i,
            CASE WHEN i > 139990 THEN hex(zeroblob(600000)) || i WHEN i < 70000 THEN '"' || i
                 WHEN i % 3 THEN substr('ab', 1, i % 5) END FROM n"""
    session = variant(tmp_path / "long.db", "DELETE FROM span_rows;" + script)
    archive(session, "--tables", "spans")

    assert_same_rows(out, session, "spans")
    groups = duckdb.sql(f"""
        SELECT row_group_num_rows, stats_min_value, stats_max_value
        FROM parquet_metadata('{out}/spans/*/*.parquet') WHERE path_in_schema = 'start_ns'""")
    starts = iter(ns for (ns,) in query(session, "SELECT start_ns FROM spans"))
    assert len(groups) > 3
    for count, low, high in groups.fetchall():
        part = [next(starts) for _ in range(count)]
        assert (int(low), int(high)) == (min(part), max(part))


def test_a_wide_tables_row_groups_are_bounded_in_bytes(archive, out, tmp_path):
    """A row group is what the writer holds in memory."""
    script = """
        WITH RECURSIVE n(i) AS (SELECT 100 UNION ALL SELECT i + 1 FROM n WHERE i < 60000)
        INSERT INTO batch_rows
        SELECT 1, i, i, i, i, 1, 0, 8, 0, 8, 1, 0, 0.5, 9, 2, 1, 0, i FROM n"""
    archive(variant(tmp_path / "wide.db", script), "--tables", "batches")

    sizes = duckdb.sql(f"SELECT row_group_bytes FROM parquet_metadata('{out}/batches/*/*.parquet')")
    assert 3 << 20 < max(sizes.fetchall())[0] < 4.1 * 2**20


def test_text_stays_text_and_an_id_stays_in_its_folder(archive, out, tmp_path):
    script = f"""
        UPDATE session SET id = '../../*'; UPDATE labels SET value = '{HOSTILE}';
        UPDATE mark_rows SET name = CAST(x'61ff62' AS TEXT);"""
    archive(variant(tmp_path / "in/odd.db", script))

    ((id, labels, name),) = read(out, "marks", "session_id, labels, name").fetchall()
    assert (id, json.loads(labels), name) == ("../../*", {"purpose": HOSTILE}, "a?b")
    assert {path.name for path in tmp_path.iterdir()} == {"in", "archive"}


def test_the_manuals_query_runs_over_many_sessions(archive, out, tmp_path):
    for day, release, factor in (0, "1.0", 1), (1, "1.1", 2):
        for node in 1, 2, 3:
            script = f"""
                UPDATE session SET origin_ns = {(20000 + day) * DAY_NS + node};
                INSERT INTO labels VALUES ('release', '{release}');
                UPDATE host_facts SET value = 'node-{node}' WHERE key = 'hostname';
                UPDATE request_rows
                SET first_token_ns = first_token_ns + {factor * (node % 3)}000000"""
            variant(tmp_path / f"nodes/{node}/s{day}{node}.db", script)
    archive(tmp_path / "nodes")

    (sql,) = (
        block.text for block in DOCS["sessions.md"].blocks if "DuckDB" in (block.excuse or "")
    )
    p99 = [
        pytest.approx(
            numpy.percentile([5 * n + 10 + f * k for n in range(5) for k in range(3)], 99)
        )
        for f in (1, 2)
    ]
    assert duckdb.sql(sql.replace("/data/npuprof", str(out))).fetchall() == [
        (datetime.date(2024, 10, 4), "1.0", 3, p99[0], "node-2"),
        (datetime.date(2024, 10, 5), "1.1", 3, p99[1], "node-2"),
    ]


def test_only_what_is_new_is_written(archive, out, tmp_path):
    folder = tmp_path / "sessions"
    first = variant(folder / "a.db")
    assert archive(folder, "--tables", "requests") == ["written"]
    before = {path: inode for path, inode in files(out).items() if path.suffix == ".parquet"}
    assert {path.parts[-3] for path in before} == {"sessions", "requests"}

    shutil.copy(first, folder / "copy-of-a.db")
    late = variant(folder / "late.db", "UPDATE session SET state = 'recording'")
    assert archive(folder) == ["written", "unchanged", "recording"]
    assert before.items() < files(out).items()

    edit(late, "UPDATE session SET state = 'complete'")
    assert archive(folder) == ["unchanged", "unchanged", "written"]
    edit(late, OPERATORS)
    assert archive(folder) == ["unchanged", "unchanged", "written"]
    assert archive(first, "-f") == ["written"]
    assert (len(read(out, "requests")), len(read(out, "operators"))) == (14, 1)


def test_what_an_earlier_format_wrote_is_written_again(archive, out, tmp_path):
    session = variant(tmp_path / "a.db")
    assert archive(session) == ["written"]
    [path] = (
        path
        for path in out.glob(".npuprof-archive/**/*")
        if path.is_file() and b"source" in path.read_bytes()
    )
    stamp = json.loads(path.read_text())
    path.write_text(json.dumps(stamp | {"source": stamp["source"][:4]}))  # as 0.1.0 wrote it

    assert archive(session) == ["written"]
    assert archive(session) == ["unchanged"]


def test_merged_sessions_are_kept_apart_from_their_parts(archive, out, tmp_path):
    variant(tmp_path / "in/part.db")
    script = """
        INSERT INTO nodes (id, name, session, state, start_ns, end_ns)
            VALUES (1, 'far', 'part', 'complete', 0, 1);
        UPDATE request_rows SET node = 1"""
    variant(tmp_path / "in/whole.db", script)

    assert archive(tmp_path / "in") == ["written", "other_kind"]
    shutil.rmtree(out)
    assert archive(tmp_path / "in", "--merged") == ["other_kind", "written"]
    assert set(read(out, "requests", "session_id, node").fetchall()) == {("whole", "far")}


def test_a_capture_merged_again_replaces_its_rows_across_midnight(archive, out, tmp_path):
    node = """INSERT INTO nodes (id, name, session, state, start_ns, end_ns)
              VALUES ({0}, 'n{0}', 'part-{0}', 'complete', 0, 1);"""
    after, before = (f"UPDATE session SET origin_ns = {20000 * DAY_NS + ns};" for ns in (1, -1))
    whole = variant(tmp_path / "whole.db", node.format(1) + after)
    archive(whole, variant(tmp_path / "other.db", node.format(3) + after), "--merged")
    edit(whole, node.format(2) + before + "DELETE FROM mark_rows")

    assert archive(whole, "--merged") == ["written"]
    assert Counter(read(out, "requests", "session_id, day").fetchall()) == {
        ("whole", datetime.date(2024, 10, 3)): 7,
        ("other", datetime.date(2024, 10, 4)): 7,
    }
    assert read(out, "marks", "session_id").fetchall() == [("other",)]


@pytest.mark.parametrize(("first", "second"), [([], ["--merged"]), (["--merged"], [])])
def test_one_archive_never_holds_both_kinds(npuprof, archive, out, tmp_path, first, second):
    variant(tmp_path / "in/of-a.db")
    merged(tmp_path / "in/whole.db", "a")
    archive(tmp_path / "in", *first)

    refusal = npuprof("archive", tmp_path / "in", "-o", out, *second, status=1).stderr
    assert "choose another folder" in refusal
    assert len(read(out, "requests")) == 7


@pytest.mark.parametrize("is_one_run", [True, False])
@pytest.mark.parametrize(
    ("merges", "results", "held"),
    [
        ("ab cd", "written written", "abcd"),  # a large fleet, merged in groups
        ("ab cd cde", "written written written", "abcde"),
        ("abc ab", "written unchanged", "abc"),  # the merge that lacked a late node
        ("ab cd abcd", "written written unchanged", "abcd"),
        ("ab bc", "written failed", "ab"),
        ("ab cd abcde", "written written failed", "abcd"),
    ],
)
def test_each_nodes_rows_are_there_once(archive, out, tmp_path, merges, results, held, is_one_run):
    paths = [merged(tmp_path / f"{nodes}.db", *nodes) for nodes in merges.split()]

    def run(*paths, status):
        return archive(*paths, "--merged", "--tables", "marks", status=status)

    if is_one_run:
        found = run(*paths, status=int("failed" in results))
    else:
        found = [run(p, status=int(r == "failed"))[0] for p, r in zip(paths, results.split())]
    assert found == results.split()
    assert marks(out) == list(held)


def test_a_mixed_merge_that_gains_a_node_has_another_id_and_replaces_its_rows(
    archive, out, tmp_path
):
    archive(merged(tmp_path / "merged-1.db", *"ab", script=""), "--merged")
    archive(merged(tmp_path / "merged-2.db", *"abc", script=""), "--merged", "--tables", "spans")

    assert marks(out) == list("abc")
    assert read(out, "sessions", "session_id").fetchall() == [("merged-2",)]


def test_a_damaged_session_leaves_nothing_and_costs_no_other(archive, out, tmp_path):
    variant(tmp_path / "in/bad.db", "UPDATE series SET device = 'text'")
    endless = "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i FROM n) SELECT i FROM n"
    variant(tmp_path / "in/good.db", f"DROP VIEW requests; CREATE VIEW requests AS {endless}")

    assert archive(tmp_path / "in", status=1) == ["failed", "written"]
    assert all(path.name.startswith("good-") for path in files(out))
    assert len(read(out, "requests")) == 7


def test_a_write_that_fails_leaves_nothing(npuprof, archive, out):
    def limit_files():
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (2500, 2500))

    result = npuprof("archive", KEPT, "-o", out, status=1, preexec_fn=limit_files)
    assert f"cannot write {out}/requests/" in result.stderr
    assert files(out) == {}
    assert archive(KEPT) == ["written"]


def test_a_session_of_the_daemon_is_fetched(cli, daemon, out):
    daemon.start(name="fetched")
    daemon.stop()

    assert "1 written" in cli("archive", "latest", "-o", out).stdout
    assert read(out, "sessions", "name").fetchall() == [("fetched",)]
