"""npuprof import, of the files that the vendor's library writes."""

import contextlib
import itertools
import json
import os
import shutil
import sqlite3

import pytest

from harness import assert_balanced, query
from mindie import (
    LOAD,
    Engine,
    assert_batches,
    assert_no_secret,
    assert_requests,
    spans,
    warnings,
)


def capture(folder, **options):
    """At every level, so the files hold prompts."""
    raw = folder / "prof? 100%/0710-1733"
    raw.mkdir(parents=True, exist_ok=True)
    with contextlib.closing(Engine(folder / "log", os.environ, raw=raw, **options)) as engine:
        return raw, engine.serve()


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def change(raw, sql):
    (path,) = raw.glob("*.db")
    with contextlib.closing(sqlite3.connect(path)) as db:
        db.executescript(sql)
    return path


@pytest.mark.parametrize(("generation", "dialect"), [(3, "json"), (3, "caret"), (2, "caret")])
def test_a_raw_capture_gets_our_analysis(npuprof, tmp_path, generation, dialect):
    raw, truth = capture(tmp_path, generation=generation, dialect=dialect, workers=2)
    before, output = contents(raw), tmp_path / "out/old.db"
    assert any(path.name.endswith("-wal") and b"plum" in data for path, data in before.items())
    summary = npuprof.json("import", raw.parent, "-o", output, "--name", "last July")

    assert contents(raw) == before
    assert list(output.parent.iterdir()) == [output]
    assert summary["session"]["name"] == "last July"
    assert [instance["name"] for instance in summary["instances"]] == ["node-a"]
    assert "does not count the events that it loses" in warnings(summary)
    assert_requests(output, truth)
    assert_batches(output, truth, has_capacity=generation == 3)
    assert_no_secret(output.parent)
    assert spans(output, "forward")[0]["rid"] == ",".join(request["id"] for request in LOAD[:2])

    table = "slice" if dialect == "json" else "Mstx"
    rows = sum(query(path, f"SELECT count(*) FROM {table}")[0][0] for path in raw.glob("*.db"))
    assert assert_balanced(summary) == {"produced": rows, "stored": rows, "dropped": 0}


def as_marks(raw, mhz):
    """Each file as CANN 8.1's library and `msprof --export` would have left it."""
    begin_ns, raw_ns, counted_ns, counter = 1_700_000_000 * 10**9, 876 * 10**12, 7_000_000, 10**13

    def ticks(time_ns):
        if not mhz:
            return time_ns - begin_ns + raw_ns
        return counter + (time_ns - begin_ns - counted_ns) * mhz // 1000

    def marks(events, ids):
        for text, flag, start, end in events:
            if text.startswith("{"):  # that release's Python client
                text = text.replace('"', "^")
            if flag == 1 and len(text) <= 128:
                yield "marker", ticks(end), ticks(end), next(ids), text
                continue
            span = next(ids)
            for i, at in enumerate(range(0, len(text), 100)):
                time = ticks(end) + i
                yield "marker", time, time, next(ids), f"span={span}*{text[at : at + 100]}"
            if flag == 2:  # the range of a long instant is never ended
                yield "start/end", ticks(start), ticks(end), span, "its name"

    folder = raw.with_name("0710-1800")
    for number, path in enumerate(sorted(raw.glob("*.db"), reverse=True)):
        host = folder / f"PROF_000001_20250710173300000_{number}/host"
        (host / "sqlite").mkdir(parents=True)
        info = {"hostname": "node-a", "CPU": [{"Frequency": f"{mhz:f}" if mhz else ""}]}
        start = {"collectionTimeBegin": str(begin_ns // 1000), "clockMonotonicRaw": str(raw_ns)}
        (host / "info.json").write_text(json.dumps(info))
        (host / "start_info").write_text(json.dumps(start))
        (host / "host_start.log").write_text(
            f"[Host]\nclock_monotonic_raw: {raw_ns + counted_ns}\ncntvct: {counter}\n"
            "cntvct_diff: 0\n"
        )
        events = query(path, "SELECT message, flag, timestamp, endTimestamp FROM Mstx")
        [(pid,)] = query(path, "SELECT max(pid) FROM Mstx")
        with contextlib.closing(sqlite3.connect(host / "sqlite/msproftx.db")) as db, db:
            columns = "pid, tid, event_type, start_time, end_time, mark_id, message"
            db.execute(f"CREATE TABLE MsprofTxEx ({columns})")
            rows = reversed(list(marks(events, itertools.count(1))))
            db.executemany(f"INSERT INTO MsprofTxEx VALUES ({pid}, {pid}, ?, ?, ?, ?, ?)", rows)
    return folder


@pytest.mark.parametrize("mhz", [100, None])
def test_the_marks_of_cann_8_1_are_read(npuprof, tmp_path, mhz):
    raw, truth = capture(tmp_path, generation=2, dialect="caret", workers=2)
    folder, output = as_marks(raw, mhz), tmp_path / "out/old.db"
    summary = npuprof.json("import", folder, "-o", output)

    assert [instance["name"] for instance in summary["instances"]] == ["node-a"]
    assert_requests(output, truth)
    assert_batches(output, truth, has_capacity=False)
    assert_no_secret(output.parent)
    assert spans(output, "forward")[0]["rid"] == ",".join(request["id"] for request in LOAD[:2])
    rows = sum(query(path, "SELECT count(*) FROM Mstx")[0][0] for path in raw.glob("*.db"))
    assert assert_balanced(summary) == {"produced": rows, "stored": rows, "dropped": 0}


def test_marks_that_cannot_be_read_yet_or_dated_say_so(npuprof, tmp_path):
    folder = as_marks(capture(tmp_path, generation=2, dialect="caret")[0], 100)
    (host,) = folder.glob("*/host")

    def refusal():
        return npuprof.json("import", folder, "-o", tmp_path / "o.db", status=1)["error"]["message"]

    (host / "data").mkdir()
    (host / "sqlite/msproftx.db").rename(host / "data/aging.additional.msproftx.slice_0")
    assert f"msprof --export=on --output='{host.parent}'" in refusal()
    (host / "host_start.log").write_text("")
    assert "cannot date the events" in refusal()


def test_two_servers_are_two_instances(npuprof, tmp_path):
    for _ in range(2):
        capture(tmp_path)
    summary = npuprof.json("import", tmp_path, "-o", tmp_path / "pair.db")
    assert [instance["requests"]["finished"] for instance in summary["instances"]] == [4, 4]


def test_rubbish_rows_are_counted_and_the_rest_is_kept(npuprof, tmp_path):
    raw, truth = capture(tmp_path)
    path = change(
        raw,
        """INSERT INTO slice SELECT timestamp, 0, 'x', '', '{"cut', pid, tid FROM slice LIMIT 1;
           INSERT INTO slice VALUES ('soon', NULL, NULL, NULL, NULL, NULL, NULL);
           INSERT INTO slice SELECT 0, timestamp, '', '', '{}', pid, tid FROM slice LIMIT 1""",
    )
    summary = npuprof.json("import", path, "-o", tmp_path / "out.db")
    assert assert_balanced(summary)["dropped"] == 2
    assert summary["session"]["duration_s"] < 600
    assert_requests(tmp_path / "out.db", truth)


def test_a_failure_names_its_cause_and_leaves_the_output_as_it_was(npuprof, tmp_path):
    raw, _ = capture(tmp_path)
    output = tmp_path / "out/kept.db"
    output.parent.mkdir()
    output.write_text("earlier")

    def refusal(*words, status=1):
        result = npuprof.json("import", *words, status=status)
        assert contents(output.parent) == {output: b"earlier"}
        return result["error"]["message"]

    assert "-o FILE.db" in refusal(raw, status=2)
    assert "-f replaces it" in refusal(raw, "-o", output)
    assert "No such file" in refusal(tmp_path / "absent", "-f", "-o", output)
    assert "ms_service_*.db" in refusal(output.parent, "-f", "-o", output)
    whole = shutil.copy(change(raw, "VACUUM"), tmp_path / "ms_service_whole-1.db")
    path = change(raw, "DELETE FROM slice")
    assert "hold no event" in refusal(raw, "-f", "-o", output)
    path.write_bytes(whole.read_bytes()[:9000])
    assert f"{path}: database disk image is malformed" in refusal(raw, "-f", "-o", output)

    assert npuprof.json("import", whole, "-f", "-o", output)["requests"]["finished"] == len(LOAD)
