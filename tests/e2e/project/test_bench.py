"""The benchmark still runs, and judges as it says. What it measures is not asserted here."""

import os
import subprocess
import sys

import pytest

from harness import ROOT

BENCH = ROOT / "tests/bench"


@pytest.fixture
def table(monkeypatch):
    monkeypatch.syspath_prepend(BENCH)
    import table

    return table


def test_a_quick_run_prints_a_verdict_for_each_line(prefix):
    if not (prefix.parent / "tests/bench/feed-serving").exists():
        pytest.skip("the prefix is not in a build folder: run scripts/build")
    command = [sys.executable, BENCH / "main.py", "--build", prefix.parent, "--quick"]
    env = {**os.environ, "PYTHONPATH": str(ROOT / "tests/e2e/helpers")}
    run = subprocess.run([*command, "stop", "export"], env=env, capture_output=True, text=True)

    assert "Traceback" not in run.stderr, run.stderr
    lines = [line.split(" | ") for line in run.stdout.splitlines() if line.startswith("| ")][1:]
    assert [cells[1] for cells in lines] == ["2 s", "10 B", "2 M/s", "flat"]
    assert all(cells[-1].startswith(("holds", "aim reached", "**miss**")) for cells in lines)
    assert run.returncode == ("**miss**" in run.stdout)


@pytest.mark.parametrize(
    ("usual", "tenfold", "options", "verdict"),
    [
        (1, 1, {"must": 4, "aim": 2}, "aim reached"),
        (3, 3, {"must": 4, "aim": 2}, "holds; aim missed"),
        (5, 5, {"must": 4, "aim": 2}, "**miss**"),
        (1, 1, {"must": 2, "aim": 4, "is_rate": True}, "**miss**"),
        (3, 30, {"must": 4, "growth": 10}, "holds"),
        (3, 60, {"must": 4, "growth": 10}, "holds; **grows faster than the job**"),
        (6, 3, {"must": 2, "is_rate": True}, "holds; **grows faster than the job**"),
    ],
)
def test_verdicts(table, usual, tenfold, options, verdict):
    figures = (table.Figure([value], "s") for value in (usual, tenfold))
    assert table.judged("row", *figures, **options).verdict == verdict
