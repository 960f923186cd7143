"""test_vllm_on_npu.py in every mode and at several strengths. With -s it prints its figures.

These are held against each step's own beginning and end, so they need a quiet machine.
"""

import itertools

import pytest

from test_vllm_on_npu import (
    Mode,
    assert_times_are_true,
    gap_share,
    hang,
    length_ns,
    periods_ns,
    started,
)

MODES = [Mode(*each) for each in itertools.product(["eager", "full"], [False, True], [1, 2])]
MODES.append(Mode("piecewise", is_async=True, ranks=1))


@pytest.fixture(scope="module", params=MODES, ids=str)
def engine(request, prefix, tmp_path_factory):
    with started(request.param, prefix, tmp_path_factory) as engine:
        engine.server.complete("w7", 2)
        yield engine


def figures(windows):
    """Whether each step's time and pace are right, and the largest error of a gap share."""
    times, paces, gaps = [], [], []
    for window in windows:
        for rows, truth in zip(window.rows, window.truth):
            lengths = map(length_ns, truth)
            times += [abs(row[0] - ns) <= max(ns / 100, 50_000) for row, ns in zip(rows, lengths)]
        shares = zip(window.paces[1:], window.device_led_shares())
        paces += [pace == ("device" if share > 0.5 else "host") for pace, share in shares]
        gaps.append(abs(window.summary["pace"]["device_gap_share"] - gap_share(window.truth)))
    return times, paces, max(gaps)


def test_figures(engine):
    hidden = [engine.record_device_paced(200, shares) for shares in [(0.2, 0.3), (0.4, 0.6)]]
    slow = [engine.record_host_paced(60, share) for share in (0.95, 0.25)]
    times, paces, gap_error = figures(hidden + slow)
    print(
        f"\n{engine.mode}: {sum(times)} of {len(times)} times and {sum(paces)} of {len(paces)} "
        f"paces are right; gap shares are within {100 * gap_error:.2f} points"
    )

    assert engine.server.machine.disturbances() == []
    assert len({window.text for window in hidden + slow}) == 1
    assert [w.knobs for w in hidden if w.names("slow_rank") or w.names("host_bound")] == []
    assert [w.knobs for w in slow if not w.names("host_bound")] == []
    for window in hidden:
        step_ms = window.summary["batches"]["decode"]["step_ms"]["p50"]
        assert step_ms == pytest.approx(window.summary["itl_ms"]["p50"], rel=0.1)
    for window in hidden + slow:
        assert_times_are_true(window)
    assert all(times) and gap_error < 0.02 and sum(paces) >= 0.95 * len(paces)


@pytest.mark.parametrize(("place", "rank"), [("before", 1), ("host", 1), ("device", None)])
def test_a_hang(engine, place, rank):
    if engine.mode.ranks == 1:
        pytest.skip("there is no rank 1")
    # Not by the stacks, to which a wait in the stand-in looks like a user's own code.
    suspects = [each["rank"] for each in hang(engine, place)["ranks"] if each["suspect"]]
    assert suspects == ([] if rank is None else [rank])


def test_one_late_host_sets_the_pace_of_all(engine):
    window = engine.record(device_ms=10, ranks={engine.mode.ranks - 1: {"prepare_ms": 150}})

    assert sum(window.device_led_ns()) < 0.5 * sum(periods_ns(window.truth))
    assert window.paces.count("host") >= 0.95 * len(window.paces)
