"""Sessions that are too long to hold: see tests/bench/long_session.py."""

import contextlib
import json
import sqlite3
import statistics
import subprocess

import pytest

from harness import ROOT


@pytest.fixture
def long_session(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "tests/bench")
    import long_session

    return long_session


def test_memory_does_not_grow_with_requests_ranks_or_schedulers(prefix, long_session, tmp_path):
    npuprof = prefix / "bin/npuprof"
    if b"__asan_init" in npuprof.read_bytes() or b"__tsan_init" in npuprof.read_bytes():
        pytest.skip("a sanitizer keeps freed memory")
    short = long_session.make(tmp_path / "short.db", 100, schedulers=1, ranks=8, rate=1200)
    long = long_session.make(tmp_path / "long.db", 100, schedulers=16, ranks=32, rate=4000)

    peaks = [long_session.peak_mib(npuprof, "show", path) for path in (short, long)]
    # On a busy host the peak varies by some 13 MiB. The further requests alone would take 32.
    assert peaks[1] < peaks[0] + 22


def test_figures_stay_exact_beyond_what_is_held_in_memory(prefix, long_session, tmp_path):
    path = long_session.make(tmp_path / "session.db", 100, schedulers=2, ranks=8, rate=1200)
    with contextlib.closing(sqlite3.connect(path)) as db:
        ttfts = [ttft for (ttft,) in db.execute("SELECT ttft_ms FROM requests")]
    summary = json.loads(subprocess.check_output([prefix / "bin/npuprof", "show", "--json", path]))

    cuts = statistics.quantiles(ttfts, n=100, method="inclusive")
    assert [summary["ttft_ms"][f"p{n}"] for n in (50, 90, 99)] == pytest.approx(
        [cuts[n - 1] for n in (50, 90, 99)], abs=1e-6
    )
    assert summary["itl_ms"]["count"] == len(ttfts) * (long_session.OUTPUT_TOKENS - 1)
    [finding] = summary["findings"]
    assert (finding["rule"], finding["evidence"]["rank"]) == ("slow_rank", 5)
    assert finding["requests"] == len(ttfts) / 2
