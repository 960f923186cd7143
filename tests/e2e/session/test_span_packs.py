"""Spans lie many to a row. Plain SQL and npuprof's own reader must each get every one back."""

import contextlib
import json
import sqlite3

import pytest

# Stretches of like spans, so that a pack's fields have every width from none to days.
RECORD = """
    import random
    rng, now, result = random.Random(3), npuprof.now(), []
    for stretch in range(40):
        spread, longest, text = 10 ** rng.randrange(15), 10 ** rng.randrange(13), rng.randrange(3)
        names = [f"name {n}" for n in range(rng.choice([1, 2, 150]))]
        for _ in range(rng.randrange(300)):
            start = now + rng.randrange(spread)
            span = rng.choice(names), start, start + rng.randrange(longest)
            attributes = {"注": "é" * rng.randrange(200)} if rng.random() < text / 2 else None
            npuprof.span_record(*span, attributes)
            result.append([span[0], start - now, span[2] - start, attributes])
    npuprof.span_record("now", now, now)
"""
SPANS = """SELECT name, start_ns - (SELECT start_ns FROM spans WHERE name = 'now'),
           end_ns - start_ns, attributes FROM spans WHERE name != 'now'"""


@pytest.fixture
def truth(daemon, agent):
    daemon.start()
    agent.wait_until_recording()
    spans = agent.run(RECORD)
    daemon.stop()
    return spans


def test_every_span_comes_back(daemon, truth):
    assert [[*row, text and json.loads(text)] for *row, text in daemon.sql(SPANS)] == truth

    events = json.loads(daemon.download("trace_view.json"))["traceEvents"]
    drawn = [
        [event["name"], round(event["dur"] * 1000), event.get("args") or None]
        for event in reversed(events)
        if event.get("cat") == "span" and event["name"] != "now"
    ]
    assert drawn == [[name, duration, attributes] for name, _, duration, attributes in truth]


@pytest.mark.parametrize(
    "damage",
    [
        "count = 0",
        "count = 129",
        "starts = zeroblob(2 * count + 1)",
        "text_end = text_end + 1000000",
    ],
)
def test_a_damaged_pack_is_named(daemon, truth, damage, tmp_path):
    with contextlib.closing(sqlite3.connect(daemon.session_path())) as db, db:
        db.execute(f"UPDATE span_packs SET {damage}")

    for words in ["show"], ["archive", "-o", tmp_path]:
        result = daemon.cli(*words, daemon.session_path())
        assert (result.returncode, "its spans are incomplete" in result.stderr) == (1, True)


def test_a_join_on_spans_gets_an_index(daemon, truth):
    plan = daemon.sql("EXPLAIN QUERY PLAN SELECT * FROM spans JOIN spans b USING (attributes)")
    assert any("INDEX (attributes=?)" in step for *_, step in plan)
