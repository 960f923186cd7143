"""What the page draws from: a chart with its lanes and its overview, and the flame graph."""

import contextlib
import shutil
import sqlite3
import subprocess
import sys

import pytest
from pytest import approx

from harness import ROOT, Daemon, query
from sampled import SCHEDULING, Script

# Beside steady work: a request that outlives most, device times, and two long steps in a row.
UNEVEN = """
UPDATE request_rows SET finished_ns = 170e9, last_token_ns = 170e9 WHERE id = 1000;
UPDATE rank_step_rows SET device_start_ns = host_start_ns + 1e6, device_end_ns = host_end_ns + 4e6
WHERE process = 1;
UPDATE batch_rows SET end_ns = start_ns + 25e6 WHERE scheduler = 2 AND step IN (4001, 4002);
"""


@pytest.fixture(scope="module")
def daemon(prefix, tmp_path_factory):
    with contextlib.closing(Daemon(prefix, tmp_path_factory.mktemp("chart")).launch()) as daemon:
        yield daemon


@pytest.fixture(scope="module")
def long(daemon):
    """Of 180 s, with 4 schedulers: large enough for an overview."""
    path = daemon.state / "sessions/long.db"
    script = ROOT / "tests/bench/long_session.py"
    subprocess.run(
        [sys.executable, script, daemon.folder / "long.db", "180", "4"],
        env={"PYTHONPATH": ROOT / "tests/e2e/helpers"},
        check=True,
    )
    with contextlib.closing(sqlite3.connect(daemon.folder / "long.db")) as db:
        db.executescript(UNEVEN)
    shutil.move(daemon.folder / "long.db", path)
    return path


@pytest.fixture(scope="module")
def scripted(daemon):
    """Steps of 13 ms: 1 to schedule, 10 to launch, 2 more on the devices. Some take 20 ms more."""
    slow = [(SCHEDULING.calls("slow_hook"), 20)]
    return Script().steps(10, lag=2).steps(5, lag=2, scheduler=slow).store(daemon, "scripted")


def chart(daemon, session, start=None, end=None, **parameters):
    edges = {} if start is None else {"from": f"{start:.9f}", "to": f"{end:.9f}"}
    return daemon.get(f"/sessions/{session}/chart", **edges, **parameters)


def test_lanes_have_each_ranks_host_and_device(daemon, scripted):
    drawn = chart(daemon, "scripted", 0.013, 0.026, points=13, blocks=100)
    lanes = {(lane["kind"], lane["rank"]): lane for lane in drawn["lanes"]}

    def second_step(lane):
        return [
            (round(1000 * start), round(1000 * end), drawn["block_names"][name])
            for start, end, name, batch in lane["blocks"]
            if batch == 2
        ]

    assert list(lanes) == [("steps", None), ("host", 0), ("device", 0), ("host", 1), ("device", 1)]
    assert second_step(lanes["steps", None]) == [(14, 26, "decode")]
    assert second_step(lanes["host", 1]) == [(14, 24, "step"), (24, 26, "device_wait")]
    assert second_step(lanes["device", 1]) == [(14, 26, "step")]
    assert lanes["host", 1]["busy_pct"] == [0] + [100] * 10 + [0, 0]
    assert lanes["device", 1]["busy_pct"] == [0] + [100] * 12


@pytest.mark.parametrize("room", [{"blocks": 50}, {"blocks": 1000, "points": 20}])
def test_the_fullest_lanes_give_up_their_blocks(daemon, scripted, room):
    lanes = chart(daemon, "scripted", **room)["lanes"]

    assert [lane["blocks"] and len(lane["blocks"]) for lane in lanes] == [15, None, 15, None, 15]


def test_a_flame_graph_has_the_scripts_times(daemon, scripted):
    def frames(**edges):
        flame = daemon.get("/sessions/scripted/flame", role="scheduler", **edges)
        return [(frame["depth"], frame["name"], frame["ms"]) for frame in flame["frames"]]

    assert frames() == [
        (0, "the scheduler", 115),
        (1, "run_busy_loop", 115),
        (2, "Scheduler.schedule", 115),
        (3, "slow_hook", 100),
    ]
    assert frames(to=0.13)[-1] == (2, "Scheduler.schedule", 10)


@pytest.mark.parametrize("snap", ["true", "false"])
def test_the_batches_are_the_longest(daemon, long, snap):
    listed = chart(daemon, "long", rows=10, points=256, snap=snap)["batches"]
    longest = "SELECT (end_ns - start_ns) / 1e6 FROM batch_rows ORDER BY 1 DESC LIMIT 10"

    assert [(row["step_ms"],) for row in listed["rows"]] == query(long, longest)
    assert {16002, 16006} <= {row["id"] for row in listed["rows"]}
    assert listed["total"] == 180 * 40 * 4


@pytest.mark.parametrize(("start", "end"), [(0, 0.5), (99.99, 100.3), (90, 95), (179, 180)])
def test_a_narrow_range_is_the_same_through_the_overview(daemon, long, start, end):
    asked = {"points": 256, "rows": 20, "blocks": 20000}

    assert chart(daemon, "long", start, end, snap="true", **asked) == chart(
        daemon, "long", start, end, **asked
    )
    assert long.with_suffix(".overview").exists()


@pytest.mark.parametrize(("start", "end"), [(0, 180), (20.01, 170.3), (101, 131)])
def test_a_wide_range_is_the_same_but_for_its_edges(daemon, long, start, end):
    quick = chart(daemon, "long", start, end, points=256, snap="true")
    points = len(quick["series"]["ttft_ms_max"])
    exact = chart(daemon, "long", quick["from_s"], quick["to_s"], points=points)
    slice_s = (quick["to_s"] - quick["from_s"]) / points

    assert 128 <= points <= 256
    assert 0 <= start - quick["from_s"] < slice_s and 0 <= quick["to_s"] - end <= slice_s
    assert quick["series"] == exact["series"]
    assert len(quick["lanes"]) == len(exact["lanes"]) == 4 + 16 + 1 + 16
    for ours, lane in zip(quick["lanes"], exact["lanes"]):
        assert ours["busy_pct"] == approx(lane["busy_pct"], abs=1)
    for rows in "requests", "batches":
        assert quick[rows]["total"] == exact[rows]["total"]
    assert 1000 in [row["serial"] for row in quick["requests"]["rows"]]


def test_an_overview_that_was_cut_short_is_made_again(daemon, long):
    drawn, kept = chart(daemon, "long", snap="true"), long.with_suffix(".overview")
    whole = kept.read_bytes()
    kept.write_bytes(whole[:-1])

    assert chart(daemon, "long", snap="true") == drawn
    assert kept.read_bytes() == whole
