"""The operator rules: on made-up captures with one cause each, and on the vendor's real ones."""

import contextlib
import csv
import json
import random
import sqlite3
import uuid

import pytest

import injections
from harness import SHARED
from injections import HEALTHY, SEEDS, STRENGTHS

RANKS, LAYERS, FAULTY = 4, 30, 2
HEADER = "Name,Type,Accelerator Core,Start Time(us),Duration(us),Stream ID,Input Shapes"
# For each cause, how much at each strength.
AMOUNTS = {
    HEALTHY: (0, 0, 0),
    "host_bound": (80, 150, 400),
    "slow_rank": (0.15, 0.4, 1),
    "comm_bound": (600, 1200, 3000),
    "aicpu_fallback": (90, 200, 900),
    "format_conversion": (170, 400, 900),
    "unstable_gemm": (1.5, 3, 6),
    "expert_imbalance": (0.7, 1.2, 3),
    "slow_link": (0.6, 0.4, 0.1),
    "copy_runs": (120, 400, 900),
    "fusion_candidate": (40, 70, 120),
}
REAL = SHARED / "data/ascend"


def layer(rank, amount, rng):
    """Kernels as (type, core, µs, the gap before). `amount` gives 0 for all causes but one."""
    is_faulty = rank == FAULTY
    gemm = 300 * (1 + amount("unstable_gemm") * (rng.random() < 0.4))
    experts = 300 * (1 + amount("expert_imbalance") * is_faulty)
    kernels = [
        ("RmsNorm", "AI_VECTOR_CORE", 10, amount("copy_runs")),
        ("Mul", "AI_VECTOR_CORE", 10, amount("fusion_candidate")),
        ("MatMulV2", "AI_CORE", gemm, 0),
        ("FusedInferAttentionScore", "MIX_AIC", 250, 0),
        ("Cast", "AI_VECTOR_CORE", 20 + amount("format_conversion"), 0),
        ("ArgMax", "AI_CPU", 10 + amount("aicpu_fallback"), 0),
        ("GroupedMatmul", "AI_CORE", experts, 0),
    ]
    slowdown = 1 + amount("slow_rank") * is_faulty
    for kind, core, time_us, gap_us in kernels:
        gap_us += 2 + amount("host_bound")
        yield kind, core, time_us * slowdown * rng.uniform(0.9, 1.1), gap_us


def write_capture(folder, amount, rng):
    """Each layer ends in an all-reduce, which ends when the last rank has been in it a while."""
    rows, now_us = [[] for _ in range(RANKS)], 1.7e15
    for number in range(LAYERS):
        ends_us = []
        for rank in range(RANKS):
            time_us = now_us
            for kind, core, duration_us, gap_us in layer(rank, amount, rng):
                rows[rank].append([kind, kind, core, time_us + gap_us, duration_us, 2, '"8,64"'])
                time_us += gap_us + duration_us
            ends_us.append(time_us)
        now_us = max(ends_us) + 100 + amount("comm_bound")
        for rank, end_us in enumerate(ends_us):
            name = f"hcom_allReduce__123_{number}_1"
            rows[rank].append([name, "hcom_allReduce_", "HCCL", end_us, now_us - end_us, "N/A", ""])
    for rank in range(RANKS):
        output = folder / f"rank{rank}_ascend_pt/ASCEND_PROFILER_OUTPUT"
        output.mkdir(parents=True)
        (output.parent / f"profiler_info_{rank}.json").write_text(f'{{"rank_id": {rank}}}')
        with (output / "kernel_details.csv").open("w") as file:
            cells = ([f"{c:.3f}" if isinstance(c, float) else c for c in r] for r in rows[rank])
            csv.writer(file).writerows([HEADER.split(","), *cells])


def add_links_and_copies(path, amount, rng):
    """These come from other files of a capture, and go straight into the session here."""
    with contextlib.closing(sqlite3.connect(path)) as db, db:
        db.execute("PRAGMA synchronous = OFF")
        db.execute("INSERT INTO slice_labels VALUES (900, 'MEMCPY_ASYNC', NULL)")
        for profile, rank in db.execute("SELECT id, rank FROM profiles").fetchall():
            speed = 20 * rng.uniform(0.95, 1.05) * ((rank == FAULTY and amount("slow_link")) or 1)
            link = (profile, rank, (rank + 1) % RANKS, 6e7, round(6e7 / speed))
            db.execute("INSERT INTO matrix_rows VALUES (?, NULL, '1', ?, ?, 'HCCS', ?, ?)", link)
            db.execute("INSERT INTO tracks VALUES (?, ?, 'hardware', '', 0)", (900 + rank, profile))
            copy_ns = 1000 + 200 * amount("copy_runs")
            starts_ns = (n // 5 * 10**7 + n % 5 * copy_ns for n in range(5 * LAYERS))
            copies = ((900 + rank, start_ns, copy_ns) for start_ns in starts_ns)
            db.executemany("INSERT INTO slice_rows VALUES (?, 900, ?, ?)", copies)


@pytest.fixture
def diagnose(npuprof, tmp_path):
    def run(folder, amend=lambda path: None):
        path = tmp_path / f"{uuid.uuid4()}.db"
        npuprof("import", folder, "-o", path)
        amend(path)
        return npuprof.json("diagnose", path)["findings"]

    return run


def test_the_injected_cause_comes_first(diagnose, tmp_path):
    def run(cause, strength, seed):
        def amount(name):
            return AMOUNTS[cause][strength] if name == cause else 0

        rng, folder = random.Random(f"{cause} {strength} {seed}"), tmp_path / str(uuid.uuid4())
        write_capture(folder, amount, rng)
        findings = diagnose(folder, lambda path: add_links_and_copies(path, amount, rng))
        if cause in ("slow_rank", "expert_imbalance") and findings:
            assert findings[0]["evidence"].get("rank", FAULTY) == FAULTY
        return injections.verdict(cause, findings)

    injections.assert_mostly_right(
        {c: [run(c, strength, seed) for seed in SEEDS for strength in STRENGTHS] for c in AMOUNTS}
    )


@pytest.mark.parametrize(
    ("call", "parallelism", "words"),
    [
        ("allReduce", "tensor", "less tensor"),
        ("receive", "pipeline", "pipeline stages"),
        ("alltoallv", "expert", "experts"),
        ("allGather", None, "within one node"),
    ],
)
def test_the_advice_fits_the_calls_that_take_the_time(diagnose, tmp_path, call, parallelism, words):
    write_capture(tmp_path / "in", lambda name: 3000 * (name == "comm_bound"), random.Random(1))
    for table in tmp_path.glob("in/*/*/kernel_details.csv"):
        table.write_text(table.read_text().replace("allReduce", call))

    (finding,) = (it for it in diagnose(tmp_path / "in") if it["rule"] == "comm_bound")
    assert finding["evidence"]["parallelism"] == parallelism
    assert words in finding["advice"]
    assert ("tensor" in finding["advice"]) == (parallelism == "tensor")


def test_a_share_does_not_shrink_in_a_capture_longer_than_the_sample(diagnose, tmp_path):
    """Each 100 µs has two kernels of 5 µs that are 20 apart, a long one, and 4 copies of 2 µs."""
    rounds = 25_000
    with (tmp_path / "kernel_details.csv").open("w") as file:
        file.write("Name,Start Time(us),Duration(us)\n")
        file.writelines(
            f"a,{t},5\nb,{t + 25},5\nc,{t + 30},70\n" for t in range(0, 100 * rounds, 100)
        )

    def add_copies(path):
        with contextlib.closing(sqlite3.connect(path)) as db, db:
            db.execute("INSERT INTO slice_labels VALUES (900, 'MEMCPY_ASYNC', NULL)")
            db.execute("INSERT INTO tracks SELECT 900, id, 'hardware', '', 0 FROM profiles")
            starts_ns = ((n // 4 * 100_000 + n % 4 * 2000,) for n in range(4 * rounds))
            db.executemany("INSERT INTO slice_rows VALUES (900, 900, ?, 2000)", starts_ns)
            db.execute("UPDATE step_rows SET computing_ns = computing_ns + free_ns, free_ns = 0")

    found = {
        f["rule"]: f["evidence"] for f in diagnose(tmp_path / "kernel_details.csv", add_copies)
    }
    assert found["fusion_candidate"]["time_share"] == pytest.approx(0.2, rel=0.01)
    assert found["copy_runs"]["time_share"] == pytest.approx(0.08, rel=0.01)
    assert found["copy_runs"]["runs"] == pytest.approx(rounds, rel=0.01)


def test_a_rank_behind_a_long_one_is_looked_at(diagnose, tmp_path):
    """Rank 0 is healthy, and has more rows than are read. Rank 1 is as in the test above."""
    rounds = ["a,{0},99\n"] * 60_000, ["a,{0},5\nb,{1},5\nc,{2},70\n"] * 100
    for rank, rows in enumerate(rounds):
        folder = tmp_path / f"in/{rank}_ascend_pt"
        folder.mkdir(parents=True)
        (folder / f"profiler_info_{rank}.json").write_text(json.dumps({"rank_id": rank}))
        lines = (row.format(100 * n, 100 * n + 25, 100 * n + 30) for n, row in enumerate(rows))
        (folder / "kernel_details.csv").write_text(
            "Name,Start Time(us),Duration(us)\n" + "".join(lines)
        )

    def add_copies(path):
        with contextlib.closing(sqlite3.connect(path)) as db, db:
            db.execute("INSERT INTO slice_labels VALUES (900, 'MEMCPY_ASYNC', NULL)")
            db.execute("INSERT INTO tracks SELECT 900 + rank, id, 'hardware', '', 0 FROM profiles")
            copies = [(900, n * 100_000) for n in range(60_000)]
            copies += [(901, n // 4 * 100_000 + n % 4 * 2000) for n in range(400)]
            db.executemany("INSERT INTO slice_rows VALUES (?, 900, ?, 2000)", copies)
            db.execute("UPDATE step_rows SET computing_ns = computing_ns + free_ns, free_ns = 0")

    found = {f["rule"]: f["evidence"] for f in diagnose(tmp_path / "in", add_copies)}
    shares = {rule: (each["rank"], each["time_share"]) for rule, each in found.items()}
    assert shares == {
        "fusion_candidate": (1, pytest.approx(0.2, rel=0.01)),
        "copy_runs": (1, pytest.approx(0.08, rel=0.01)),
    }


def vendors(capture, name):
    if not REAL.exists():
        pytest.skip(f"the real captures are not in {REAL}")
    paths = sorted((REAL / capture).glob(f"*/ASCEND_PROFILER_OUTPUT/{name}.csv"))
    return [list(csv.DictReader(path.read_text().splitlines())) for path in paths]


@pytest.mark.parametrize("capture", ["text-level1", "qwen3-level2"])
def test_costs_in_real_captures_are_the_vendors_figures(diagnose, capture):
    steps = [rows[0] for rows in vendors(capture, "step_trace_time")]
    exposed_us = min(float(step["Communication(Not Overlapped)"]) for step in steps)
    expected_us = {"comm_bound": exposed_us}
    if capture == "text-level1":
        expected_us["host_bound"] = max(float(step["Free"]) for step in steps)
        types = vendors(capture, "op_statistic")[0]
        conversions = (row for row in types if row["OP Type"] in ("Cast", "TransData"))
        expected_us["format_conversion"] = sum(float(row["Total Time(us)"]) for row in conversions)

    costs_us = {f["rule"]: 1000 * f["cost_ms"] for f in diagnose(REAL / capture)}
    assert costs_us == pytest.approx(expected_us, abs=1)


def test_kernels_of_an_unknown_core_count_as_computing(diagnose, tmp_path):
    events = [
        {"ph": "X", "pid": 1, "tid": 1, "name": name, "ts": 1736408883000000 + start, "dur": us}
        | {"args": {"Task Type": core}}
        for name, core, start, us in [("ArgMax", "AI_CPU", 0, 200), ("Add", "AI_CORE", 200, 800)]
    ]
    (tmp_path / "trace_view.json").write_text(json.dumps(events))
    (finding,) = diagnose(tmp_path / "trace_view.json")
    assert (finding["rule"], finding["evidence"]["computing_share"]) == ("aicpu_fallback", 0.2)
