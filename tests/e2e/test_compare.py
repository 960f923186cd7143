"""npuprof compare, on scripted runs whose true difference is known."""

import contextlib
import csv
import shutil
import sqlite3

import pytest

from harness import SHARED, Agent, Daemon
from profiles import kernel_table, write

RUN = """
import random
rng, slow, clock = random.Random({seed}), {slow}, npuprof.now()
npuprof.describe("engine_version", {version!r})
def at(ms): return clock + int(ms * 1e6)
for n in range({requests}):
    id, start = str(n), n * {gap}
    first = start + slow * rng.uniform(0.8, 1.2)
    npuprof.request_arrived(id, {prompt}, time_ns=at(start))
    for token in range(3):
        members = [(id, 1, None, False)]
        batch = npuprof.batch_begin(members, time_ns=at(first + token * slow - slow / 2))
        npuprof.batch_end(batch, time_ns=at(first + token * slow))
        npuprof.request_tokens(id, 1, time_ns=at(first + token * slow))
    npuprof.request_finished(id, "stop", time_ns=at(first + 2 * slow))
if {loses}:
    npuprof.span_record("ends before it starts", 2, 1)
"""
USUAL = {"slow": 1, "requests": 300, "prompt": 100, "gap": 0.1, "version": "1.0", "loses": False}
RUNS = {
    **{f"base{n}": {} for n in range(6)},
    **{f"slow{n}": {"slow": 1.2, "version": "<b>2|@all"} for n in range(3)},
    **{f"wild{n}": {"slow": slow} for n, slow in enumerate((0.9, 1.2, 1.6))},
    "few": {"slow": 1.2, "requests": 8},
    "long": {"slow": 1.2, "prompt": 200},
    "busy": {"slow": 1.2, "gap": 0.05},
    "lossy": {"slow": 1.2, "loses": True},
}


@pytest.fixture(scope="module")
def compare(prefix, npuprof, tmp_path_factory):
    folder = tmp_path_factory.mktemp("runs")
    daemon = Daemon(prefix, folder).launch()
    agent = Agent(daemon)
    daemon.wait_for_agents(1)
    for seed, (name, options) in enumerate(RUNS.items()):
        daemon.start()
        agent.run(RUN.format(seed=seed, **USUAL | options))
        daemon.stop()
        shutil.copy(daemon.session_path(), folder / f"{name}.db")
    agent.close()
    daemon.close()

    def run(a, b, *options, status=0, json=True):
        sides = [",".join(f"{folder}/{name}.db" for name in side.split()) for side in (a, b)]
        return (npuprof.json if json else npuprof)("compare", *sides, *options, status=status)

    return run


def test_each_figure_changes_by_what_was_injected(compare):
    result = compare("base0 base1 base2", "slow0 slow1 slow2")
    rows = {row["metric"]: row for row in result["metrics"]}

    for name in "ttft_ms.p50", "ttft_ms.mean", "e2e_ms.p90":
        assert rows[name]["low_pct"] < 20 < rows[name]["high_pct"] < 30
        assert rows[name]["verdict"] == "worse"
    for name in "tpot_ms.p50", "itl_ms.p99", "at_equal_size.decode_step_ms":
        assert rows[name]["change_pct"] == pytest.approx(20, abs=0.01)
    assert rows["workload.input_tokens"]["change_pct"] == pytest.approx(0)
    assert result["changes"] == [{"what": "engine_version", "a": "1.0", "b": "<b>2|@all"}]


@pytest.mark.parametrize(
    ("a", "b", "status"),
    [
        ("base0", "base1", 0),
        ("base0 base1 base2", "base3 base4 base5", 0),
        ("slow0", "base0", 0),
        ("base0", "slow0", 1),
    ],
)
def test_the_gate_decides(compare, a, b, status):
    result = compare(a, b, "--gate", "ttft_ms.p50:10", "--gate=tpot_ms.mean:30%", status=status)

    assert [gate["result"] for gate in result["gates"]] == [["pass", "fail"][status], "pass"]


@pytest.mark.parametrize(
    ("b", "words"),
    [
        ("wild0 wild1 wild2", "noise could explain"),
        ("few", "too few requests"),
        ("long", "prompts have 100 tokens in A and 200 in B"),
        ("busy", "requests a second"),
        ("lossy", "1 events are missing"),
    ],
)
def test_the_gate_says_when_it_cannot_tell(compare, b, words):
    result = compare("base0 base1 base2", b, "--gate", "ttft_ms.p50:10", status=3)

    assert result["result"] == "inconclusive"
    assert words in str([result["gates"][0]["reason"], *result["warnings"]])


def test_markdown_keeps_other_peoples_text_as_text(compare):
    text = compare("base0", "slow0", "--markdown", "--gate=ttft_ms.p50:10", status=1, json=False)

    assert text.stdout.startswith("### npuprof: B against A: fail")
    assert "| 1.0 | \\<b\\>2\\|@&#8203;all |" in text.stdout


@pytest.mark.parametrize(
    ("b", "gate", "words"),
    [
        ("slow0", "ttft_ms.p50", "METRIC:PERCENT"),
        ("slow0", "ttft_ms.p50:ten", "METRIC:PERCENT"),
        ("slow0", "ttft:10", "cannot be gated"),
        ("slow0 slow0", "ttft_ms.p50:10", "given twice"),
    ],
)
def test_wrong_usage_is_named(compare, b, gate, words):
    assert words in compare("base0", b, "--gate", gate, status=2, json=False).stderr


needs_captures = pytest.mark.skipif(
    not SHARED.exists(), reason="needs the real captures in ../shared"
)


@needs_captures
def test_operator_shares_add_up_and_agree_with_the_vendors_table(npuprof, tmp_path):
    table = min((SHARED / "data/ascend").rglob("op_statistic.csv"))
    npuprof("import", table.parent, "-o", tmp_path / "a.db")
    rows = npuprof.json("compare", tmp_path / "a.db", tmp_path / "a.db")["operators"]
    shares = {row["metric"]: row["a"] for row in rows if row["metric"].endswith("share_pct")}
    with table.open() as file:
        vendor = [
            (row["OP Type"].lower(), float(row["Total Time(us)"])) for row in csv.DictReader(file)
        ]
    matmul, norm = (sum(us for name, us in vendor if word in name) for word in ("matmul", "norm"))

    assert sum(shares.values()) == pytest.approx(100)
    assert shares["norm.share_pct"] / shares["matmul.share_pct"] == pytest.approx(
        norm / matmul, rel=1e-3
    )


def imported(npuprof, path, kernels):
    table = write(path.with_suffix("") / "kernel_details.csv", kernel_table(kernels))
    npuprof("import", table, "-o", path)
    return path


def test_operators_are_compared_by_phase_and_by_token(npuprof, tmp_path):
    kernels = [("m", "MatMul", "AI_CORE", 1000 * n, us) for n, us in enumerate((800, 30, 50))]
    norm = ("n", "RmsNorm", "AI_VECTOR_CORE", 3000, 10)
    a = imported(npuprof, tmp_path / "a.db", [*kernels, norm])
    b = imported(npuprof, tmp_path / "b.db", kernels)
    with contextlib.closing(sqlite3.connect(a)) as db:
        db.executescript("""
            INSERT INTO batch_rows (scheduler, step, id, start_ns, prefill_size, decode_size,
                                    prefill_tokens, decode_tokens)
            VALUES (1, 1, 1, 0, 1, 1, 399, 1), (1, 2, 2, 1, 0, 3, 0, 3), (1, 3, 3, 2, 0, 5, 0, 5);
            UPDATE operator_rows SET batch = CASE duration_ns WHEN 800000 THEN 1
                                             WHEN 30000 THEN 2 ELSE 3 END;
            INSERT INTO step_rows (profile, batch, computing_ns, communication_ns, overlapped_ns,
                                   free_ns)
            VALUES (1, 1, 800000, 0, 0, 200000), (1, 2, 30000, 0, 0, 4000),
                   (1, 3, 60000, 0, 0, 6000);
        """)
    rows = {row["metric"]: row for row in npuprof.json("compare", a, b)["operators"]}
    expected = {
        "prefill.matmul.share_pct": 80,
        "prefill.matmul.ms_per_step": 0.8,
        "prefill.matmul.us_per_token": 2,
        "decode.matmul.share_pct": 80,
        "decode.matmul.ms_per_step": 0.04,
        "decode.matmul.us_per_token": 10,
        "decode.norm.share_pct": 10,
        "decode.free.ms_per_step": 0.005,
    }

    assert {name: rows[name]["a"] for name in expected} == pytest.approx(expected)
    assert rows["decode.matmul.ms_per_step"]["b"] is None
    assert "matmul.us_per_token" not in rows
    assert rows["norm.ms_per_step"]["change_pct"] == -100


def test_an_interval_with_no_upper_end_is_not_printed_as_zero(npuprof, captures, tmp_path):
    path = shutil.copy(captures["alpha"].path, tmp_path)
    with contextlib.closing(sqlite3.connect(path)) as db:
        db.executescript("""
            UPDATE request_rows SET arrived_ns = id,
                                    scheduled_ns = id + iif(id <= 12, 1000000000, 1000)
        """)
    rows = {row["metric"]: row for row in npuprof.json("compare", path, path)["metrics"]}
    lines = npuprof("compare", path, path).stdout.splitlines()

    assert (rows["queue_ms.p50"]["low_pct"], rows["queue_ms.p50"]["high_pct"]) == (-100, None)
    assert " to " not in next(line for line in lines if line.startswith("queue_ms.p50"))


@needs_captures
def test_a_rank_without_kernels_is_not_averaged_in(npuprof, tmp_path):
    both = SHARED / "data/ascend/qwen3-level2"
    npuprof("import", both, "-o", tmp_path / "a.db")
    npuprof("import", both / "rank_0_ascend_pt", "-o", tmp_path / "b.db")
    rows = npuprof.json("compare", tmp_path / "a.db", tmp_path / "b.db")["operators"]

    assert rows
    assert [row["a"] for row in rows] == pytest.approx([row["b"] for row in rows])


def test_captures_without_steps_are_compared_by_their_time(npuprof, tmp_path):
    a, b = (
        imported(npuprof, tmp_path / f"{us}.db", [("m", "MatMul", "AI_CORE", 0, us)])
        for us in (800, 200)
    )
    rows = {row["metric"]: row for row in npuprof.json("compare", a, b)["operators"]}

    assert [rows["matmul.ms_per_rank"][side] for side in "ab"] == pytest.approx([0.8, 0.2])
