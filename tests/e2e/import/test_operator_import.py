"""Operator profiles whose figures are known by arithmetic, whole and damaged."""

import gzip
import json
import random
import shutil
import sqlite3
import statistics
from contextlib import closing

import pytest
from pytest import approx

from harness import ROOT, query
from profiles import (
    BASE_NS,
    HARDWARE,
    HOST,
    KERNELS,
    TIMES,
    Imported,
    event,
    kernel_table,
    rows_of,
    stamp,
    times,
    torch_folder,
    trace,
    write,
)

EXPECTED = [(name, BASE_NS + start * 1000, us * 1000) for name, _, _, start, us in KERNELS]


@pytest.fixture
def imported(npuprof, tmp_path):
    return lambda source: Imported(npuprof, source, tmp_path)


def operators(session):
    return query(session.path, "SELECT name, start_ns, duration_ns FROM operators ORDER BY 2")


@pytest.mark.parametrize(("steps", "cut"), [(10_000, []), (10_001, ["steps"])])
def test_a_table_that_is_cut_short_is_named(npuprof, tmp_path, steps, cut):
    rows = "".join(f"{n},mm,{10 * n},5\n" for n in range(1, steps + 1))
    write(tmp_path / "in/kernel_details.csv", "Step Id,Name,Start Time(us),Duration(us)\n" + rows)
    npuprof("import", tmp_path / "in", "-o", tmp_path / "long.db")
    result = npuprof("operators", tmp_path / "long.db", "--json")

    report = json.loads(result.stdout)
    assert (len(report["steps"]), report["cut_tables"]) == (10_000, cut)
    assert ("table steps is cut short" in result.stderr) == bool(cut)


def test_a_folder_of_ranks_is_analysed(npuprof, imported, tmp_path):
    for rank in 0, 2:
        torch_folder(tmp_path / "run", rank, trace_view_json=trace())
    session = imported(tmp_path / "run")
    assert [(row["rank"], times(row)) for row in session.ranks] == [(0, TIMES), (2, TIMES)]
    assert session.warnings == "rank 1 is missing: the job had at least 3 ranks"
    assert query(session.path, "SELECT DISTINCT start_ns - launched_ns FROM operators") == [
        (10**6,)
    ]

    report = session.report("--rank", 2)
    assert {row["unit"]: row["share"] for row in report["units"]} == approx(
        {"ai_core": 140 / 420, "vector": 50 / 420, "ai_cpu": 10 / 420, "communication": 220 / 420}
    )
    spread = {
        "mean_us": 70,
        "min_us": 40,
        "max_us": 100,
        "deviation_us": statistics.pstdev([40, 100]),
    }
    assert report["by_type"][0] == {"type": "MatMul", "core": "AI_CORE"} | spread | {
        "count": 2,
        "total_us": 140,
        "share": 0.7,
    }
    assert report["by_shape"][0]["input_shapes"] == "4,8;8"
    assert "MatMul" in npuprof("show", session.path).stdout
    assert "4,8;8" in npuprof("operators", session.path).stdout
    assert "of that rank" in npuprof("operators", session.path, "--rank", 1, status=1).stderr


def test_steps_are_counted_apart(imported, tmp_path):
    session = imported(write(tmp_path / "k.csv", kernel_table(steps=[7, 8, 8, 8, 9])))
    assert [(row["step"], *times(row).values()) for row in session.report()["steps"]] == [
        (7, 100, 0, 0, 50),
        (8, 90, 220, 60, 50),
        (9, 10, 0, 0, 0),
    ]
    assert [row["name"] for row in session.report("--step", 8)["by_name"]] == ["add_1", "mm_2"]
    assert [row["Name"] for row in session.table("kernel_details", "--step", 9)] == ["top_1"]
    assert session.ranks[0]["rank"] is None
    assert times(session.ranks[0]) == TIMES


def test_without_a_timeline_preparing_is_the_vendors(imported, tmp_path):
    vendors = "Step,Computing,Overlapped,Communication,Free,Preparing\n1,200,60,220,100,18.5\n"
    session = imported(torch_folder(tmp_path, 0, step_trace_time_csv=vendors))
    assert [row["Preparing"] for row in session.table("step_trace_time")] == ["18.5"]


def test_a_kernel_within_another_streams_adds_no_time_and_frees_none(imported, tmp_path):
    kernels = [*KERNELS[:1], ("short", "Add", "AI_VECTOR_CORE", 20, 10), *KERNELS[1:]]
    assert times(imported(write(tmp_path / "k.csv", kernel_table(kernels))).ranks[0]) == TIMES


def test_only_receiving_is_a_bubble(imported, tmp_path):
    kernels = [
        *KERNELS,
        ("hcom_send__1_0_1", "hcom_send_", "HCCL", 500, 7),
        ("hcom_receive__1_0_1", "hcom_receive_", "HCCL", 510, 30),
    ]
    session = imported(write(tmp_path / "k.csv", kernel_table(kernels)))
    assert query(session.path, "SELECT bubble_ns FROM operator_steps") == [(30_000,)]


def test_a_kernel_belongs_to_the_step_that_launched_it(imported, tmp_path):
    steps = [
        event("ProfilerStep#1", HOST, HOST, -1001, 200, cat="cpu_op"),
        event("ProfilerStep#2", HOST, HOST, -800, 2000, cat="cpu_op"),
    ]
    session = imported(write(tmp_path / "trace_view.json", trace() + steps))
    assert operators(session) == EXPECTED
    assert query(session.path, "SELECT step FROM operators") == [(1,), (1,), (1,), (2,), (2,)]


@pytest.mark.parametrize("source", ["trace_view.json", "."])
def test_each_of_many_kernels_finds_its_launch_in_any_order(imported, tmp_path, source):
    kernels = [(f"mm_{i}", "MatMul", "AI_CORE", 7 * i, 5) for i in range(5000)]
    shuffled, events = kernels.copy(), trace(kernels)
    for items in shuffled, events:
        random.Random(1).shuffle(items)
    files = {"kernel_details_csv": kernel_table(shuffled), "trace_view_json": events}
    session = imported(torch_folder(tmp_path, 0, **files) / "ASCEND_PROFILER_OUTPUT" / source)

    assert query(session.path, "SELECT name, launched_ns FROM operators ORDER BY start_ns") == [
        (name, BASE_NS + (start - 1000) * 1000) for name, _, _, start, _ in kernels
    ]


def test_newer_analyses_span_copies_and_leave_out_a_collectives_kernel(imported, tmp_path):
    kernels = [*KERNELS, ("allreduceAicpuKernel", "allreduceAicpuKernel", "AI_CPU", 180, 220)]
    free = [event("Free", HARDWARE + 32, 3, -30, 30), event("Free", HARDWARE + 32, 3, 460, 7)]
    table = kernel_table(kernels, steps=[""] * 6)
    folder = torch_folder(tmp_path, 0, kernel_details_csv=table, trace_view_json=trace() + free)
    assert times(imported(folder).ranks[0]) == TIMES | {"free_us": 137}


@pytest.mark.parametrize("source", ["kernel_details.csv", "trace_view.json", "."])
def test_a_collective_on_vector_cores_counts_once(npuprof, imported, tmp_path, source):
    table = kernel_table([("AivKernel", "hcom_allReduce_", "COMMUNICATION", 180, 220), *KERNELS])
    on_device = event("AivKernel", HARDWARE, 2, 180, 220, args={"Task Type": "AI_VECTOR_CORE"})
    files = {"kernel_details_csv": table, "trace_view_json": [on_device, *trace()]}
    session = imported(torch_folder(tmp_path, 0, **files) / "ASCEND_PROFILER_OUTPUT" / source)

    report = session.report()
    assert operators(session) == EXPECTED
    assert [(row["count"], row["total_us"]) for row in report["collectives"]] == [(1, 220)]
    npuprof("export", "-i", session.path, "-o", tmp_path / "out")
    (path,) = (tmp_path / "out").rglob("trace_view.json")
    events = json.loads(path.read_bytes())["traceEvents"]
    layers = {e["pid"]: e["args"]["name"] for e in events if e["name"] == "process_name"}
    names = "AivKernel", "hcom_allReduce__1_0_1"
    assert sorted((e["name"], layers[e["pid"]]) for e in events if e["name"] in names) == [
        ("AivKernel", "Ascend Hardware (rank 0)"),
        ("hcom_allReduce__1_0_1", "Communication (rank 0)"),
    ]


# A kernel's duration and the time that its counters cover, in microseconds, and a ratio.
COUNTED = [(20, 7041, 0.001), (20, 40, 0.5), (1, 9, 0.5)]


def counters_as_table(folder, core):
    column = {"aic": "aicore_time(us)", "aiv": "aiv_time(us)"}[core]
    rows = [f"mm,MatMul,{stamp(100 * i)},{a},{b},{c}\n" for i, (a, b, c) in enumerate(COUNTED)]
    header = f"Name,Type,Start Time(us),Duration(us),{column},{core}_mte2_ratio\n"
    return write(folder / "k.csv", header + "".join(rows))


def counters_as_database(folder, core):
    with closing(sqlite3.connect(folder / "msprof_1.db")) as db:
        db.executescript(f"""
            CREATE TABLE STRING_IDS (id, value);
            INSERT INTO STRING_IDS
                VALUES (1, 'MatMul'), (2, '{core}_total_time'), (3, '{core}_mte2_ratio');
            CREATE TABLE COMPUTE_TASK_INFO (name, opType, globalTaskId);
            CREATE TABLE TASK (startNs, endNs, globalTaskId);
            CREATE TABLE TASK_PMU_INFO (globalTaskId, name, value)
        """)
        for i, (us, counted_us, ratio) in enumerate(COUNTED):
            start_ns = BASE_NS + i * 100_000
            db.executescript(f"""
                INSERT INTO COMPUTE_TASK_INFO VALUES (1, 1, {i});
                INSERT INTO TASK VALUES ({start_ns}, {start_ns + us * 1000}, {i});
                INSERT INTO TASK_PMU_INFO VALUES ({i}, 2, {counted_us * 1e3}), ({i}, 3, {ratio})
            """)
    return folder / "msprof_1.db"


@pytest.mark.parametrize("core", ["aic", "aiv"])
@pytest.mark.parametrize("make", [counters_as_table, counters_as_database])
def test_counters_that_began_before_their_kernel_are_left_out(imported, tmp_path, make, core):
    session = imported(make(tmp_path, core))
    report = session.report()
    assert [(row["metric"], row["mean"]) for row in report["pipes"]] == [
        (f"{core}_mte2_ratio", 0.5)
    ]
    assert [row["count"] for row in report["by_type"]] == [3]
    assert "left out, for 1 of the kernels" in session.warnings


def test_an_older_trace_has_untyped_kernels_and_no_device_in_its_pids(imported, tmp_path):
    def label(pid):
        return {"ph": "M", "name": "process_labels", "pid": pid, "args": {"labels": "NPU"}}

    untyped = {"args": {"Task Type": "Other"}}
    events = [
        label(800),
        event("aclnnAdd_AddAiCore_Add", 800, 2, 0, 10, **untyped),
        event("MEMCPY_ASYNC", 800, 2, 20, 5, **untyped),
        event("Other", 800, 2, 25, 5, **untyped),
        label(1003611),
        event("hcom_allReduce__1_0_1", 1003611, 0, 40, 30, args={"alg_type": "MESH"}),
    ]
    session = imported(write(tmp_path / "trace_view.json", events))
    assert query(session.path, "SELECT name, device, unit FROM operators") == [
        ("aclnnAdd_AddAiCore_Add", None, None),
        ("hcom_allReduce__1_0_1", None, "communication"),
    ]


def reordered(text):
    rows = rows_of(text)
    columns = ["Notes", *reversed(rows[0])]
    lines = [columns] + [[row.get(column, "a\nb") for column in columns] for row in rows[::-1]]
    return "\n".join(",".join('"' + cell.replace('"', '""') + '"' for cell in row) for row in lines)


def european(text):
    lines = [rows_of(text)[0].keys()] + [row.values() for row in rows_of(text)]
    quoted = [[f'"{c[1:-1]}"' if ";" in c else c.replace(".", ",") for c in row] for row in lines]
    return "\ufeffKernels;\n\n" + "".join(";".join(row) + "\n" for row in quoted) + ";;;\n"


@pytest.mark.parametrize("save", [reordered, european, str.lower])
def test_a_table_that_was_saved_again_gives_the_same(imported, tmp_path, save):
    text = kernel_table()
    text = text.replace(text[:60], save(text[:60])) if save is str.lower else save(text)
    session = imported(write(tmp_path / "kernel_details.csv", text))
    assert operators(session) == EXPECTED
    assert times(session.ranks[0]) == TIMES


def rounded(text):
    for *_, start, _ in KERNELS:
        text = text.replace(stamp(start), stamp(start)[:15] + "0")
    return text


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("k.csv", kernel_table().replace(stamp(150), "1.73641E+15"), "spreadsheet has rounded"),
        ("k.csv", rounded(kernel_table()), "spreadsheet has rounded"),
        ("k.csv", kernel_table().replace(",220,", ',"1,220",'), "thousands"),
        ("k.csv", kernel_table().replace(",220,", ",-1,"), "row 4: Duration(us) is '-1'"),
        ("k.csv", kernel_table().replace("Duration(us)", "Time"), "no column 'Duration(us)'"),
        ("k.csv", "", "holds no operators"),
        ("t.json", "hello", "is not JSON"),
        ("t.json", '{"a": 1}', "holds no operators"),
        ("p.db", "hello" * 100, "not a database"),
    ],
)
def test_a_bad_file_is_refused_with_its_cause(npuprof, tmp_path, name, content, cause):
    path = write(tmp_path / name, content)
    assert cause in npuprof("import", path, "-o", tmp_path / "out.db", status=1).stderr
    assert list(tmp_path.iterdir()) == [path]


@pytest.mark.parametrize("has_operators", [False, True])
def test_a_table_beside_another_captures_database_is_read_or_named(
    imported, tmp_path, has_operators
):
    folder = write(tmp_path / "mixed/op_summary_1.csv", kernel_table()).parent
    with closing(sqlite3.connect(folder / "msprof_1.db")) as db:
        db.executescript(f"""
            CREATE TABLE STRING_IDS AS SELECT 1 AS id, 'Other' AS value;
            CREATE TABLE COMPUTE_TASK_INFO AS SELECT 1 AS name, 7 AS globalTaskId
                WHERE {int(has_operators)};
            CREATE TABLE TASK AS SELECT {BASE_NS} AS startNs, {BASE_NS + 40} AS endNs,
                7 AS globalTaskId WHERE {int(has_operators)};
        """)

    session = imported(folder)

    assert operators(session) == ([("Other", BASE_NS, 40)] if has_operators else EXPECTED)
    [(message,)] = query(session.path, "SELECT message FROM warnings WHERE code = 'file_left_out'")
    assert ("op_summary_1.csv" if has_operators else "msprof_1.db") + " was left out" in message


def test_a_database_whose_writer_was_killed_is_read_whole_and_left_as_it_was(imported, tmp_path):
    with closing(sqlite3.connect(tmp_path / "msprof_1.db")) as db:
        db.executescript(f"""
            PRAGMA journal_mode = WAL;
            CREATE TABLE STRING_IDS AS SELECT 1 AS id, 'MatMul' AS value;
            CREATE TABLE COMPUTE_TASK_INFO AS SELECT 1 AS name, 7 AS globalTaskId;
            CREATE TABLE TASK (startNs, endNs, globalTaskId);
            INSERT INTO TASK VALUES ({BASE_NS}, {BASE_NS + 40}, 7)
        """)
        left = {name: (tmp_path / name).read_bytes() for name in ("msprof_1.db", "msprof_1.db-wal")}
    folder = tmp_path / "left"
    folder.mkdir()
    for name, content in left.items():
        (folder / name).write_bytes(content)

    assert operators(imported(folder)) == [("MatMul", BASE_NS, 40)]
    assert {path.name: path.read_bytes() for path in folder.iterdir()} == left


@pytest.mark.parametrize("is_gzipped", [False, True])
def test_a_trace_that_is_cut_off_keeps_what_is_whole(imported, tmp_path, is_gzipped):
    text = json.dumps(trace())
    cut = text[: text.index("mm_2") + 60].encode()
    path = tmp_path / ("trace_view.json" + ".gz" * is_gzipped)
    path.write_bytes(gzip.compress(cut)[:-8] if is_gzipped else cut)
    session = imported(path)
    assert operators(session) == EXPECTED[:3]
    assert f"{path} is cut off after {len(cut)} bytes" in session.warnings


def test_a_table_that_is_cut_off_says_so(imported, tmp_path):
    text = kernel_table()
    session = imported(write(tmp_path / "k.csv", text[: text.index(stamp(450)) + 9]))
    assert operators(session) == EXPECTED[:4]
    assert "cut off in row 6" in session.warnings

    vendors = "Step,Computing,Overlapped,Communication,Free\n1,200,60,220,100\n"
    table = kernel_table(KERNELS[:4])
    folder = torch_folder(tmp_path, 0, kernel_details_csv=table, step_trace_time_csv=vendors)
    assert "190 us of computing time, and the vendor's own table 200" in imported(folder).warnings


def test_msprofs_folder_has_slices_devices_and_old_exports(imported, tmp_path):
    header = "Device_id,Model ID,Op Name,OP Type,Task Type,Task Start Time(us),Task Duration(us)\n"
    folder = tmp_path / "PROF_000001_20250101_X"
    for name, device, model, us in [
        ("slice_0_20250101000000", 0, 1, 99),
        ("slice_0_20250102000000", 0, 1, 10),
        ("slice_1_20250102000001", 1, 2, 20),
    ]:
        row = f"{device},{model},mm,MatMul,AI_CORE,{stamp(0)}\t,{us}\n"
        write(folder / f"mindstudio_profiler_output/op_summary_{name}.csv", header + row)
    write(folder / "device_1/info.json.1", {"rank_id": 9})
    traffic = {"Transit Size(MB)": 2, "Transit Time(ms)": 0.5}
    collective = {
        "Communication Time Info": {"Elapse Time(ms)": 1, "Wait Time(ms)": 0.25},
        "Communication Bandwidth Info": {"RDMA": traffic},
    }
    write(
        folder / "analyze/communication.json", {"hcom_send__1@7": collective, "Total": collective}
    )
    write(folder / "analyze/communication_matrix.json", {"hcom_send__1@7": {"0-1": traffic}})

    session = imported(tmp_path)
    assert [(r["rank"], r["device"], r["computing_us"]) for r in session.ranks] == [
        (0, 0, 10),
        (9, 1, 20),
    ]
    assert [row["total_us"] for row in session.report("--model", 2)["by_type"]] == [20]
    report = session.report()
    assert [(row["type"], row["wait_us"]) for row in report["collectives"]] == [("send", 250)]
    assert [row["bandwidth_gb_per_s"] for row in report["links"] + report["matrix"]] == [4, 4]


@pytest.mark.parametrize("base_comes_last", [False, True])
def test_pytorchs_outermost_calls_are_its_operators(imported, tmp_path, base_comes_last):
    def call(name, start, duration, **args):
        return event(name, 1, 1, 0, duration, cat="cpu_op", args=args) | {"ts": start}

    events = [
        call("aten::addmm", 11, 5),
        call("aten::linear", 10.001, 8, **{"Input Dims": [[4, 8], [], [2]]}),
        call("Torch-Compiled Region: 0/0", 9, 50),
        call("c10d::allreduce_", 20.001, 3),
    ]
    parts = [{"baseTimeNanoseconds": BASE_NS}, {"traceEvents": events}]
    first, last = parts[::-1] if base_comes_last else parts
    header = {"schemaVersion": 1, "distributedInfo": {"rank": 1, "world_size": 2}}
    write(tmp_path / "run/host_1.1.pt.trace.json", header | first | last)

    session = imported(tmp_path / "run")
    assert query(session.path, "SELECT rank, name, start_ns, input_shapes FROM operators") == [
        (1, "aten::linear", BASE_NS + 10001, "4,8;;2"),
        (1, "c10d::allreduce_", BASE_NS + 20001, None),
    ]
    assert list(times(session.ranks[0]).values()) == [8, 3, 0, 2]
    assert "rank 0 is missing" in session.warnings


@pytest.mark.parametrize(("category", "name"), [("Operator", "aten::mm"), ("Kernel", "sgemm")])
def test_pytorchs_first_traces_have_other_categories(imported, tmp_path, category, name):
    events = [event("aten::mm", 1, 1, 0, 9, cat="Operator"), event(name, 0, 7, 2, 5, cat=category)]
    header = {"schemaVersion": 1, "traceEvents": events[: 1 + (category == "Kernel")]}
    session = imported(write(tmp_path / "worker0.pt.trace.json", header))
    assert query(session.path, "SELECT name FROM operators") == [(name,)]


def test_canns_export_serves_where_torch_npu_has_made_none(imported, tmp_path):
    folder = tmp_path / "run/worker_ascend_pt"
    write(folder / "profiler_info_0.json", {"rank_id": 0})
    export = folder / "PROF_000001_20250101_X/mindstudio_profiler_output"
    write(export / "op_summary_20250101000000.csv", kernel_table())
    session = imported(tmp_path / "run")
    assert [(row["rank"], times(row)) for row in session.ranks] == [(0, TIMES)]
    assert "has only CANN's export" in session.warnings

    write(folder / "ASCEND_PROFILER_OUTPUT/kernel_details.csv", kernel_table(KERNELS[:1]))
    session = imported(tmp_path / "run")
    assert (operators(session), session.warnings) == (EXPECTED[:1], "")


def test_a_raw_folder_goes_to_the_vendors_parser_or_gets_its_command(npuprof, tmp_path):
    raw = tmp_path / "run/it's_ascend_pt"
    write(raw / "FRAMEWORK/torch.op_range", "")
    write(raw / "ASCEND_PROFILER_OUTPUT/analyse.done", "")
    refusal = npuprof("import", raw, "-o", tmp_path / "out.db", status=1).stderr
    assert "import analyse" in refusal
    assert "it'\\''s_ascend_pt'" in refusal

    torch_folder(tmp_path / "run", 0)
    assert "left out: it's_ascend_pt" in Imported(npuprof, tmp_path / "run", tmp_path).warnings

    stand_in = f"""def analyse(path):
        print("parsing")
        open(path + "/ASCEND_PROFILER_OUTPUT/kernel_details.csv", "w").write({kernel_table()!r})"""
    write(tmp_path / "site/torch_npu/profiler/profiler.py", stand_in)
    with_parser = type(npuprof)(npuprof.program, npuprof.env | {"PYTHONPATH": tmp_path / "site"})
    assert operators(Imported(with_parser, raw, tmp_path)) == EXPECTED


def test_a_terminal_sees_a_progress_bar(npuprof, tmp_path):
    shown = npuprof.on_terminal("import", torch_folder(tmp_path, 0), "-o", tmp_path / "out.db")
    assert f"[{'#' * 30}] 100 %" in shown


def test_the_daemon_and_export_give_the_same_tables(npuprof, imported, start_daemon, tmp_path):
    hostile = [("=1+1 \x1b[2J模型", "MatMul", "AI_CORE", 0, 1)]
    session = imported(write(tmp_path / "k.csv", kernel_table(hostile)))
    assert "\x1b" not in npuprof("operators", session.path).stdout
    assert session.table("operator_names")[0]["name"] == "'=1+1 \x1b[2J模型"

    daemon, name = start_daemon(), session.summary["session"]["id"]
    shutil.copy(session.path, daemon.state / f"sessions/{name}.db")
    assert npuprof.using(daemon).json("operators", name) == session.report()
    told = npuprof("export", "-i", session.path, "-o", tmp_path / "out")
    assert "imported from a profile" in " ".join((told.stdout + told.stderr).split())
    (table,) = (tmp_path / "out").rglob("op_statistic.csv")
    assert rows_of(table.read_text()) == session.table("op_statistic")


def test_two_captures_of_one_rank_are_not_mixed_silently(npuprof, tmp_path):
    for capture in "monday", "tuesday":
        torch_folder(tmp_path / "profiles" / capture, 0)

    assert "rank 0 is in 2 of these" in Imported(npuprof, tmp_path / "profiles", tmp_path).warnings
    assert Imported(npuprof, tmp_path / "profiles/monday", tmp_path).warnings == ""


@pytest.mark.parametrize("format", [1, 2])
def test_the_operators_of_older_formats_are_read_as_todays(npuprof, tmp_path, format):
    """Format 1 counts their times from the Unix epoch, and neither has an offset for a track."""
    memory = f"Component,Timestamp(us),Total Reserved(MB)\nAPP,{stamp(7)},5\n"
    for rank in 0, 1:
        torch_folder(tmp_path / "in", rank, trace_view_json=trace(), memory_record_csv=memory)
    new, old = tmp_path / "new.db", tmp_path / "old.db"
    npuprof("import", tmp_path / "in", "-o", new)
    shutil.copy(ROOT / f"tests/sessions/format-{format}.db", old)
    with closing(sqlite3.connect(old)) as db, db:
        db.execute("ATTACH ? AS new", [str(new)])
        (origin_ns,) = db.execute("SELECT origin_ns FROM new.session").fetchone()
        shift_ns = origin_ns if format == 1 else 0
        for (table,) in db.execute(
            "SELECT name FROM main.sqlite_schema WHERE type = 'table'"
        ).fetchall():
            columns = [
                f"{name} + {shift_ns - (origin_ns if table == 'slice_rows' else 0)}"
                if name in ("start_ns", "launch_ns", "call_ns", "time_ns")
                else name
                for _, name, *_ in db.execute(f"PRAGMA main.table_info({table})")
            ]
            db.execute(f"DELETE FROM main.{table}")
            db.execute(f"INSERT INTO main.{table} SELECT {', '.join(columns)} FROM new.{table}")

    def answers(path):
        npuprof("export", "-i", path, "-o", tmp_path / path.stem)
        views = "operators", "operator_steps", "collectives"
        return (
            {file.name: file.read_bytes() for file in (tmp_path / path.stem).glob("*.[cj]s*")},
            [npuprof("sql", "--csv", path, f"SELECT * FROM {view}").stdout for view in views],
            npuprof.json("operators", path),
            npuprof.json("diagnose", path)["findings"],
        )

    assert query(old, "SELECT min(start_ns) FROM operator_rows") == [(shift_ns + 1_000_000,)]
    assert query(new, "SELECT min(start_ns) FROM operator_rows") == [(1_000_000,)]
    assert query(new, "SELECT min(start_ns) FROM operators") == [(BASE_NS,)]
    assert answers(old) == answers(new)
