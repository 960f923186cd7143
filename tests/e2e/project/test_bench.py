"""The benchmark still runs, and judges as it says. What it measures is not asserted here."""

import os
import random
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
    assert [cells[2] for cells in lines] == ["2 s", "10 B", "2 M/s", "flat"]
    failures = ("**miss**", "**cannot tell**")
    assert all(cells[-1].startswith(("holds", "aim reached", *failures)) for cells in lines)
    assert run.returncode == any(failure in run.stdout for failure in failures)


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


@pytest.mark.parametrize(
    ("usual", "tenfold", "options", "verdict"),
    [
        ([1, 2, 5], [2], {"must": 4}, "**cannot tell**"),
        ([1, 5, 6], [5], {"must": 4}, "**cannot tell**"),
        ([3, 5, 6], [5], {"must": 4, "is_rate": True}, "**cannot tell**"),
        ([1, 1, 3], [1], {"must": 4, "aim": 2}, "holds; aim missed"),
        ([1, 1, 3], [2], {"must": 4}, "holds; may grow faster than the job"),
    ],
)
def test_noise_never_makes_a_row_hold(table, usual, tenfold, options, verdict):
    figures = (table.Figure(values, "s") for values in (usual, tenfold))
    assert table.judged("row", *figures, **options).verdict == verdict


@pytest.mark.parametrize(
    ("noise", "truths", "verdict"),
    [
        (0.2, {"on": 0}, "aim reached"),
        (0.2, {"on": 0.3}, "holds; aim missed"),
        (0.2, {"on": 0.7}, "**miss**"),
        (0.2, {"on": 3, "planted": 0}, "**miss**"),
        (20, {"on": 0}, "**cannot tell**"),
        (0.2, {"on": 0, "planted": 0}, "**cannot tell**"),
        (0.2, {"on": 0, "control": -0.4}, "**cannot tell**"),
    ],
)
def test_a_paired_loss_holds_only_by_a_sound_measurement(table, noise, truths, verdict):
    import paired

    rng = random.Random(1)
    drift = [rng.uniform(10, 17) for _ in range(200)]
    costs = {
        arm: [level + truth + rng.gauss(0, noise) + 30 * (rng.random() < 0.03) for level in drift]
        for arm, truth in ({"off": 0, "control": 0, "planted": 1} | truths).items()
    }
    assert paired.judged_loss("row", costs, 0.5, 0.1).verdict == verdict


def test_the_paired_interval_is_wilcoxons(table):
    """Of 25 pairs, the tables put 89 of the 325 means outside each end. Here all means differ."""
    import paired

    loss = paired.loss([2 * 2**i for i in range(25)], [0] * 25)
    assert (loss.low, loss.high) == pytest.approx((2**12 + 2**11, 2**21 + 2**4), abs=1e-4)


def test_a_run_replaces_only_its_own_rows_in_the_document(table, tmp_path):
    import main

    text = main.DOCUMENT.read_text()
    heading = text.partition("<!-- scripts/bench -->\n")[2].partition("|")[0]
    (document := tmp_path / "performance.md").write_text(text)
    rows = {"burst": [table.Line("New", "", "", "1 s", "", "holds")]}
    main.rewrite(document, heading, rows)

    [old] = (line for line in text.splitlines() if line.startswith("| `burst` | A burst"))
    assert document.read_text() == text.replace(old, "| `burst` | New |  |  | 1 s |  |  | holds |")
    with pytest.raises(SystemExit, match="another machine's"):
        main.rewrite(document, "On 192 cores:\n\n", rows)
