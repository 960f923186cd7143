"""npuprof import, of the files that the vendor's library writes."""

import contextlib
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
