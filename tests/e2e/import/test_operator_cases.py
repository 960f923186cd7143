"""Captures in the shapes that serving gives them. Their figures are known by arithmetic."""

from pathlib import Path

import pytest
from pytest import approx

from harness import query
from profiles import (
    HOST,
    KERNELS,
    Imported,
    event,
    kernel_table,
    stamp,
    torch_folder,
    trace,
    write,
)

CASES = Path(__file__).parents[2] / "cases"
HOUR_US = 3600 * 10**6
SUPERKERNEL = (
    f"sk_1_none_start_static_kernel_Cast_{'ab' * 32}_7_d0_end_static_kernel_Add_{'0' * 64}"
)


@pytest.fixture
def imported(npuprof, tmp_path):
    return lambda source: Imported(npuprof, source, tmp_path)


@pytest.fixture
def of_kernels(imported, tmp_path):
    return lambda kernels: imported(write(tmp_path / "kernel_details.csv", kernel_table(kernels)))


def totals(rows, key="type"):
    return {row[key]: row["total_us"] for row in rows}


def findings(session):
    return {f["rule"]: f for f in session.npuprof.json("diagnose", session.path)["findings"]}


def test_msprofs_done_markers_are_not_read(imported):
    session = imported(CASES / "done-marker")
    assert [row["rank"] for row in session.ranks] == [3]
    assert session.warnings == "ranks 0, 1, 2 are missing: the job had at least 4 ranks"


def test_the_needed_columns_may_come_after_hundreds_of_others(imported):
    session = imported(CASES / "wide-table")
    assert query(session.path, "SELECT count(*) FROM operators") == [(8,)]
    assert [(row["computing_us"], row["free_us"]) for row in session.ranks] == [(400, 7)]
    assert session.warnings == ""


def test_the_limits_on_columns_and_counters_are_named(npuprof, imported, tmp_path):
    def table(count):
        header, *rows = kernel_table().splitlines()
        header += "".join(f",c{i}_ratio" for i in range(count))
        lines = [header] + [row + ",1" * count for row in rows]
        return write(tmp_path / "kernel_details.csv", "\n".join(lines))

    assert "over 48 core counters; those from c48_ratio on" in imported(table(50)).warnings
    result = npuprof("import", table(16384), "-o", tmp_path / "wide.db", status=1)
    assert "row 1 has over 16384 columns" in result.stderr


def test_a_bad_number_in_a_table_of_steps_or_memory_is_named(npuprof, imported, tmp_path):
    memory = ["Component,Timestamp(us),Total Reserved(MB)"]
    memory += [f"PTA,{stamp(i)},{mib}" for i, mib in enumerate([10, "2 110", 30])]
    session = imported(torch_folder(tmp_path, 0, memory_record_csv="\n".join(memory)))
    assert "row 3: Total Reserved(MB) is '2 110', which is not a plain number" in session.warnings
    assert [row["peak_mib"] for row in session.report()["memory"]] == [30]

    steps = "Computing,Communication,Overlapped,Free\n#DIV/0!,1,0,1\n"
    path = write(tmp_path / "step_trace_time.csv", steps)
    result = npuprof("import", path, "-o", tmp_path / "steps.db", status=1)
    assert "row 2: Computing is '#DIV/0!'" in result.stderr


def test_fused_communication_is_shown_apart_and_its_waiting_is_found(npuprof, imported):
    session = imported(CASES / "fused-moe-wait")
    (rank,) = session.ranks
    assert (rank["computing_us"], rank["fused_communication_us"]) == (9120, 6720)
    units = totals(session.report()["units"], "unit")
    assert units.pop("fused_communication") == 6720
    assert sum(units.values()) == 2400
    assert sum(float(row["Total Time(us)"]) for row in session.table("op_statistic")) == 9120
    assert "FUSED COMMUNICATION" in npuprof("operators", session.path).stdout

    (finding,) = findings(session).values()
    assert (finding["rule"], finding["cost_ms"]) == ("peer_wait", approx(6))
    assert finding["evidence"]["time_share"] == approx(6000 / 9203, abs=1e-3)
    assert finding["evidence"]["operator"] == "MoeDistributeDispatchV2"


def dispatches(durations_us):
    kind = "MoeDistributeDispatchV2"
    starts = [sum(durations_us[:i]) for i in range(len(durations_us))]
    return [(kind, kind, "MIX_AIV", *times) for times in zip(starts, durations_us)]


def test_the_rank_that_the_others_wait_for_is_named(imported, tmp_path):
    for rank, durations_us in enumerate([[40, 440] * 6, [40, 50] * 6, [40, 400] * 6]):
        table = kernel_table(dispatches(durations_us))
        torch_folder(tmp_path / "run", rank, kernel_details_csv=table)
    evidence = findings(imported(tmp_path / "run"))["peer_wait"]["evidence"]
    assert (evidence["rank"], evidence["least_waiting_rank"]) == (0, 1)


def test_dispatches_that_vary_with_their_load_are_no_waiting(of_kernels):
    assert findings(of_kernels(dispatches([40, 55, 70] * 4))) == {}


def test_superkernels_are_told_apart_by_their_operators(npuprof, imported):
    session = imported(CASES / "superkernel/alone")
    types = session.report()["by_type"]
    assert totals(types) == {
        "SuperKernel(FusedInferAttentionScore)": 720,
        "SuperKernel(RmsNorm..QuantBatchMatmulV3)": 300,
        "MatMulV2": 120,
        "SuperKernel(SwiGlu..DynamicQuant)": 60,
    }
    assert types[0]["share"] == approx(0.6)
    assert {row["OP Type"] for row in session.table("op_statistic")} == {"SuperKernel", "MatMulV2"}

    lines = npuprof("operators", session.path).stdout.splitlines()
    (line,) = (line for line in lines if line.startswith("sk_2_none(FusedInferAttentionScore)"))
    assert len(line) <= 110


def test_a_superkernel_whose_parts_are_listed_counts_once(imported):
    session = imported(CASES / "superkernel/enclosing")
    parts = {"MatMulV2": 600, "FusedInferAttentionScore": 300, "Cast": 180, "RmsNorm": 120}
    assert session.ranks[0]["computing_us"] == 1200
    assert totals(session.report()["by_type"]) == parts
    assert sum(totals(session.report("--step", 1)["units"], "unit").values()) == 400
    finding = findings(session)["format_conversion"]
    assert (finding["evidence"]["computing_share"], finding["cost_ms"]) == approx((0.15, 0.18))


def test_a_superkernel_does_not_enclose_its_neighbours(imported, tmp_path):
    """One runs on another stream, and one is stamped before the superkernel has ended."""
    kernels = [
        (SUPERKERNEL, "SuperKernel", "MIX_AIC", 0, 100),
        ("beside", "Mul", "AI_VECTOR_CORE", 5, 90),
        ("early", "Neg", "AI_VECTOR_CORE", 98, 2),
    ]
    table = kernel_table(kernels).replace("2,beside", "3,beside")
    types = imported(write(tmp_path / "kernel_details.csv", table)).report()["by_type"]
    assert totals(types) == {"SuperKernel(Cast..Add)": 100, "Mul": 90, "Neg": 2}


@pytest.mark.parametrize(
    ("case", "total_us", "alone_us"), [("around", 5050, 50), ("inside", 4000, 0)]
)
def test_the_ai_cpu_costs_nothing_beside_another_kernel(imported, case, total_us, alone_us):
    session = imported(CASES / "aicpu-hidden" / case)
    (hidden,) = (row for row in session.report()["pipes"] if row["metric"] == "hidden_ratio")
    assert total_us * (1 - hidden["mean"]) == approx(alone_us, abs=1e-6)
    assert findings(session) == {}


def test_the_ai_cpu_operator_that_is_named_is_the_one_that_runs_alone(of_kernels):
    kernels = [
        ("top", "TopK", "AI_CPU", 1010, 200),
        ("feeder", "Feeder", "AI_CPU", 0, 1010),
        ("layer", "Layer", "MIX_AIC", 5, 1000),
    ]
    finding = findings(of_kernels(kernels))["aicpu_fallback"]
    assert (finding["evidence"]["operator"], finding["cost_ms"]) == ("TopK", approx(0.21))


def test_events_of_another_time_do_not_stretch_the_window(imported, tmp_path):
    """The host's calls of the hours before the kernels follow each other, and so they stay."""
    hours = [-9000, -2, -1, 15336]
    calls = [event(f"at {h}", HOST, HOST, h * HOUR_US, 5, cat="cpu_op") for h in hours]
    session = imported(torch_folder(tmp_path, 0, trace_view_json=trace() + calls))
    assert session.summary["session"]["duration_s"] == approx(7200 + 460e-6, abs=1e-6)
    assert "over an hour from its operators were left out, 2 in all" in session.warnings
    kept = "SELECT name FROM slice_rows JOIN slice_labels ON id = label WHERE name GLOB 'at *'"
    assert sorted(query(session.path, kept)) == [("at -1",), ("at -2",)]


def test_captures_of_different_days_are_named_as_such(imported, tmp_path):
    for rank in 0, 1:
        kernels = [(*rest, start + rank * 48 * HOUR_US, us) for *rest, start, us in KERNELS]
        torch_folder(tmp_path / "run", rank, kernel_details_csv=kernel_table(kernels))
    assert "no operator ran for 48 h of the window" in imported(tmp_path / "run").warnings
