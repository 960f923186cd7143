"""Captures from real Ascend nodes. Every expected figure is from the vendor's own result files."""

import json
import shutil
import sqlite3
import subprocess
from collections import Counter, defaultdict
from decimal import Decimal

import pytest
from pytest import approx

from harness import SHARED, query
from perfetto import QUERY, load
from profiles import Imported, rows_of

DATA = SHARED / "data/ascend"
OUTPUT = "ASCEND_PROFILER_OUTPUT"
TEXT = [f"text-level{level}/rank{rank}_ascend_pt" for level, rank in ("00", "01", "10", "11", "20")]
DATABASES = [f"db-level2/rank{rank}_ascend_pt" for rank in "01"]
QWEN = [f"qwen3-level2/rank_{rank}_ascend_pt" for rank in "01"]
FIGURES = ["Computing", "Communication(Not Overlapped)", "Overlapped", "Communication", "Free"]

pytestmark = pytest.mark.skipif(not DATA.exists(), reason="../shared/data/ascend is absent")


@pytest.fixture
def imported(npuprof, tmp_path):
    return lambda source: Imported(npuprof, source, tmp_path)


def vendor_table(capture, name):
    return rows_of((DATA / capture / OUTPUT / name).read_bytes().decode())


def vendor_query(capture, sql):
    return query(DATA / capture / OUTPUT / "analysis.db", sql)


def vendor_step(capture):
    if capture not in DATABASES:
        return vendor_table(capture, "step_trace_time.csv")[0]
    columns = "step, computing, communication_not_overlapped, overlapped, communication, free"
    (row,) = vendor_query(capture, f"SELECT {columns}, stage, preparing FROM StepTraceTime")
    return dict(zip(["Step", *FIGURES, "Stage", "Preparing"], row))


def vendor_communication(capture):
    """Elapse, transit and wait in ms; MB and ms over HCCS; and those two for each pair."""
    pairs = defaultdict(lambda: [0, 0])
    if capture in DATABASES:
        sums = "sum(elapse_time), sum(transit_time), sum(wait_time) FROM CommAnalyzerTime"
        each = "DISTINCT hccl_op_name, transit_size s, transit_time t FROM CommAnalyzerBandwidth"
        link = f"sum(s), sum(t) FROM (SELECT {each} WHERE transport_type = 'HCCS')"
        matrix = (
            "group_name, src_rank, dst_rank, transit_size, transit_time FROM CommAnalyzerMatrix"
        )
        for group, source, target, *traffic in vendor_query(
            capture, f"SELECT {matrix} WHERE hccl_op_name LIKE '%total'"
        ):
            pairs[group, int(source), int(target)] = traffic
        return [*vendor_query(capture, f"SELECT * FROM (SELECT {sums}), (SELECT {link})")[0]], pairs

    def sections(name):
        (step,) = json.loads((DATA / capture / OUTPUT / name).read_text()).values()
        return [item for section in step.values() for item in section.items()]

    traffic = ["Transit Size(MB)", "Transit Time(ms)"]
    totals = [info for name, info in sections("communication.json") if name == "Total Op Info"]
    sums = [
        sum(total["Communication Time Info"][f"{part} Time(ms)"] for total in totals)
        for part in ("Elapse", "Transit", "Wait")
    ] + [sum(t["Communication Bandwidth Info"]["HCCS"][key] for t in totals) for key in traffic]
    for name, links in sections("communication_matrix.json"):
        for pair, link in links.items() if "-total@" in name else ():
            for i, key in enumerate(traffic):
                pairs[(name.split("@")[1], *map(int, pair.split("-")))][i] += link[key]
    return sums, pairs


def only(capture, folder, *names):
    """A copy with these files alone, so that the vendor's results cannot be read."""
    copy = folder / "copy_ascend_pt"
    (copy / OUTPUT).mkdir(parents=True)
    for path in (path for name in names for path in (DATA / capture / OUTPUT).glob(name)):
        shutil.copyfile(path, copy / OUTPUT / path.name)
    return copy


def assert_same_traffic(report, capture, group=None):
    (*_, size_mb, time_ms), pairs = vendor_communication(capture)
    (link,) = report["links"]
    assert link["link"] == "HCCS"
    assert [link["size_mb"], link["time_us"] / 1e3] == approx([size_mb, time_ms], abs=1e-4)
    assert link["bandwidth_gb_per_s"] == approx(size_mb / time_ms, abs=1e-4)
    ours = {
        (row["group_id"], row["from_member"], row["to_member"]): approx(
            [row["size_mb"], row["time_us"] / 1e3], abs=1e-4
        )
        for row in report["matrix"]
    }
    assert ours == {(group or key[0], *key[1:]): value for key, value in pairs.items()}


def assert_same_times(report, capture):
    ours = [
        sum(row[key] for row in report["collectives"]) / 1e3
        for key in ("total_us", "transit_us", "wait_us")
    ]
    assert ours == approx(vendor_communication(capture)[0][:3], abs=1e-4)


@pytest.mark.parametrize(
    ("capture", "source"),
    [(capture, "kernel_details.csv") for capture in [*TEXT, QWEN[0]]]
    + [(capture, "trace_view.json") for capture in TEXT]
    + [(capture, "ascend_pytorch_profiler*") for capture in DATABASES],
)
def test_step_times_come_from_the_kernels_alone(imported, tmp_path, capture, source):
    (ours,) = imported(only(capture, tmp_path, source)).table("step_trace_time")
    theirs = vendor_step(capture)
    assert ours["Step"] == theirs["Step"]
    for figure in FIGURES:
        assert float(ours[figure]) == approx(float(theirs[figure]), abs=0.03), figure
    # The vendor takes these two from doubles that step by 0.25 us.
    for figure in ["Stage"] + ["Preparing"] * (source != "kernel_details.csv"):
        assert float(ours[figure]) == approx(float(theirs[figure]), abs=0.5), figure


@pytest.mark.parametrize("capture", TEXT + DATABASES + QWEN)
def test_a_whole_folder_gives_the_vendors_results(imported, capture):
    session, theirs = imported(DATA / capture), vendor_step(capture)
    (rank,) = session.ranks
    assert rank["rank"] == int(capture[-len("0_ascend_pt")])
    for figure in "Computing", "Communication", "Overlapped", "Free":
        assert rank[f"{figure.lower()}_us"] == approx(float(theirs[figure]), abs=0.03)
    assert ("the vendor's figures" in session.warnings) == (capture == QWEN[1])
    assert "own table" not in session.warnings

    report = session.report()
    if "level0" in capture:
        assert [(row["count"], row["transit_us"]) for row in report["collectives"]] == [(4, None)]
    else:
        assert_same_times(report, capture)
        assert_same_traffic(report, capture)


@pytest.mark.parametrize("capture", [*TEXT[2:], QWEN[0]])
def test_operator_statistics_equal_the_vendors(imported, capture):
    session = imported(DATA / capture)
    ours = {(row["OP Type"], row["Core Type"]): row for row in session.table("op_statistic")}
    listed = {(row["type"], row["core"]): row for row in session.report()["by_type"]}
    theirs = vendor_table(capture, "op_statistic.csv")
    assert len(ours) == len(listed) == len(theirs)
    for row in theirs:
        key = row["OP Type"], row["Core Type"]
        for column in row.keys() - {"OP Type", "Core Type", "Device_id"}:
            assert float(ours[key][column]) == approx(float(row[column]), abs=0.01), (key, column)
        assert listed[key]["share"] * 100 == approx(float(row["Ratio(%)"]), abs=0.001)


@pytest.mark.parametrize("capture", [TEXT[2], QWEN[0]])
def test_each_kernel_is_exact_and_pipes_are_weighted_by_time(imported, capture):
    session, kernels = imported(DATA / capture), vendor_table(capture, "kernel_details.csv")
    assert query(session.path, "SELECT name, start_ns, duration_ns FROM operators") == [
        (row["Name"], Decimal(row["Start Time(us)"]) * 1000, Decimal(row["Duration(us)"]) * 1000)
        for row in kernels
    ]
    pipes = {(row["type"], row["metric"]): row["mean"] for row in session.report()["pipes"]}
    matmuls = [row for row in kernels if row["Type"] == "MatMulV2"]
    durations = [float(row["Duration(us)"]) for row in matmuls]
    busy = sum(float(row["aic_mac_ratio"]) * us for row, us in zip(matmuls, durations))
    assert pipes["MatMulV2", "aic_mac_ratio"] == approx(busy / sum(durations))


@pytest.mark.parametrize("capture", TEXT[2:] + DATABASES)
def test_traffic_is_derived_from_tasks_without_the_vendors_analysis(imported, tmp_path, capture):
    report = imported(only(capture, tmp_path, "trace_view.json", "ascend_*")).report()
    assert_same_traffic(report, capture, group="0" if capture in TEXT else None)
    assert report["collectives"][0]["wait_us"] is None  # these files do not mark the main plane


def test_transit_and_wait_are_derived_where_the_main_plane_is_marked(imported, tmp_path):
    copy = only(DATABASES[0], tmp_path, "ascend_*")
    with sqlite3.connect(next((copy / OUTPUT).iterdir())) as db:
        db.execute("ALTER TABLE COMMUNICATION_TASK_INFO ADD isMaster")
        db.execute("UPDATE COMMUNICATION_TASK_INFO SET isMaster = planeId = 1")
    assert_same_times(imported(copy).report(), DATABASES[0])


def test_members_of_groups_become_ranks_and_missing_ranks_are_named(imported):
    session = imported(DATA / "qwen3-level2")
    pipeline = [row for row in session.report()["matrix"] if row["group_id"].endswith("764")]
    assert [(row["from_rank"], row["to_rank"]) for row in pipeline] == [(1, 1), (1, 3)]
    assert "ranks 2, 3 are missing" in session.warnings


def test_the_memory_peak_is_the_highest_record(imported):
    peaks = {row["name"]: row["peak_mib"] for row in imported(DATA / TEXT[2]).report()["memory"]}
    records = [r for r in vendor_table(TEXT[2], "memory_record.csv") if r["Component"] == "PTA"]
    assert peaks["PTA/allocated"] == approx(max(float(r["Total Allocated(MB)"]) for r in records))


@pytest.mark.parametrize(("name", "count"), [("op_summary_1.csv", None), ("msprof_0.db", 11)])
def test_msprofs_own_files_are_read(imported, name, count):
    path = DATA / "msprof-fragments" / name
    expected = count or len(rows_of(path.read_text()))
    assert query(imported(path).path, "SELECT count(*) FROM operators") == [(expected,)]


def test_marks_that_were_added_to_a_database_later_are_not_in_its_window(imported):
    path = DATA / "msprof-fragments/msprof_0.db"
    ((start_ns, end_ns),) = query(path, "SELECT startTimeNs, endTimeNs FROM SESSION_TIME_INFO")
    assert 0.1 < imported(path).summary["session"]["duration_s"] <= (end_ns - start_ns) / 1e9


@pytest.mark.parametrize("capture", [TEXT[4], DATABASES[0]])
def test_perfetto_reads_every_layer_and_arrow(npuprof, imported, tmp_path, capture):
    session = imported(DATA / capture)
    npuprof("export", "-i", session.path, "-o", tmp_path / "out")
    (path,) = (tmp_path / "out").rglob("trace_view.json")
    events = json.loads(path.read_bytes())["traceEvents"]
    assert {event["ph"] for event in events} == set("MXCsf")  # what MindStudio Insight reads
    titles = "Python,CANN,Ascend Hardware,Communication,Overlap Analysis,AI Core Freq,HBM,NPU MEM"
    assert {event["args"]["name"] for event in events if event["name"] == "process_name"} == {
        f"{title} (rank 0)" for title in titles.split(",")
    }

    found = load(path.read_bytes(), tmp_path)
    assert len(found["operator"]) == 191
    assert len(found["task"]) == sum(event.get("cat") == "task" for event in events)
    sums = Counter()
    for name, _, duration, _ in found["overlap"]:
        sums[name] += duration / 1e3
    theirs = vendor_step(capture)
    assert sums == {name: approx(float(theirs[name]), abs=0.03) for name in sums}
    assert len(sums) == 4

    # Two kernels of the text capture are stamped earlier than CANN's whole call, and get no arrow.
    ends = Counter(event["name"] for event in events if event["ph"] == "f")
    assert ends == {"torch_to_npu": 191, "HostToDevice": 189 if capture in TEXT else 191}
    sql = "select count(*) n from flow join slice s on s.id = slice_in where category = 'operator'"
    arrows = subprocess.run([QUERY, path, sql], capture_output=True, text=True, check=True).stdout
    assert rows_of(arrows) == [{"n": str(sum(ends.values()))}]
