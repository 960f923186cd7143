"""npuprof compare, on scripted runs whose true difference is known."""

import contextlib
import csv
import shutil
import sqlite3
import uuid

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
        batch = npuprof.batch_begin(
            members, kv_blocks={blocks}, time_ns=at(first + token * slow - slow / 2)
        )
        npuprof.batch_end(batch, time_ns=at(first + token * slow))
        npuprof.request_tokens(id, 1, time_ns=at(first + token * slow))
    npuprof.request_finished(id, "stop", time_ns=at(first + 2 * slow))
if {loses}:
    npuprof.span_record("ends before it starts", 2, 1)
"""
USUAL = {"slow": 1, "requests": 300, "prompt": 100, "gap": 0.1, "version": "1.0", "loses": False}
USUAL |= {"blocks": 512}
RUNS = {
    **{f"base{n}": {} for n in range(6)},
    **{f"slow{n}": {"slow": 1.2, "version": "<b>2|@all"} for n in range(3)},
    **{f"wild{n}": {"slow": slow} for n, slow in enumerate((0.9, 1.2, 1.6))},
    "gross": {"slow": 3},
    "few": {"slow": 1.2, "requests": 8},
    "long": {"slow": 1.2, "prompt": 200},
    "busy": {"slow": 1.2, "gap": 0.05},
    "cramped": {"blocks": 64},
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
        path = shutil.copy(daemon.session_path(), folder / f"{name}.db")
        with contextlib.closing(sqlite3.connect(path)) as db:  # scripted times ignore the host
            db.executescript("DELETE FROM sample_rows")
    agent.close()
    daemon.close()

    def run(a, b, *options, status=0, json=True):
        sides = [",".join(f"{folder}/{name}.db" for name in side.split()) for side in (a, b)]
        return (npuprof.json if json else npuprof)("compare", *sides, *options, status=status)

    def altered(name, sql):
        """The name of a copy of that run, with an id of its own."""
        copy = uuid.uuid4().hex
        path = shutil.copy(folder / f"{name}.db", folder / f"{copy}.db")
        with contextlib.closing(sqlite3.connect(path)) as db:
            db.executescript(f"UPDATE session SET id = '{copy}'; {sql}")
        return copy

    run.altered = altered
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
        ("base0 base1 base2", "base3 base4 base5", 0),
        ("base0 base1 base2", "slow0 slow1 slow2", 1),
        ("gross", "base0", 0),
    ],
)
def test_the_gate_decides(compare, a, b, status):
    result = compare(a, b, "--gate", "ttft_ms.p50:10", "--gate=tpot_ms.mean:30%", status=status)

    assert [gate["result"] for gate in result["gates"]] == [["pass", "fail"][status], "pass"]


@pytest.mark.parametrize("b", ["base1", "slow0"])
def test_one_run_a_side_settles_no_small_change(compare, b):
    (gate,) = compare("base0", b, "--gate", "ttft_ms.p50:10", status=3)["gates"]

    assert gate["low_pct"] < 10 < gate["high_pct"]
    assert gate["runs_needed"] == 3
    assert "3 runs a side" in gate["reason"]


def test_a_failure_needs_the_whole_interval_beyond_the_limit(compare):
    (gate,) = compare("base0 base1 base2", "slow0 slow1 slow2", "--gate=ttft_ms.p50:18", status=3)[
        "gates"
    ]

    assert 0 < gate["low_pct"] < 18 < gate["change_pct"]
    assert gate["runs_needed"] > 3
    assert f"{gate['runs_needed']} runs a side" in gate["reason"]


def test_many_gates_share_the_chance_of_a_wrong_verdict(compare):
    names = [f"ttft_ms.{statistic}" for statistic in ("mean", "p50", "p90")] + ["e2e_ms.p50"]
    result = compare("base0 base1 base2", "base3 base4 base5", *(f"--gate={n}:20" for n in names))
    rows = {row["metric"]: row for row in result["metrics"]}

    for gate in result["gates"]:
        assert gate["confidence_pct"] == pytest.approx(97.5)
        assert gate["high_pct"] > rows[gate["metric"]]["high_pct"]


@pytest.mark.parametrize(
    ("sql", "words"),
    [
        *(
            (f"UPDATE session SET stop_reason = '{reason}'", "it ended early")
            for reason in ("shutdown", "time_limit", "size_limit", "free_space")
        ),
        ("UPDATE session SET state = 'interrupted'", "it ended early"),
        ("UPDATE session SET state = 'recording'", "still open"),
        ("INSERT INTO warnings VALUES ('agent_late', '')", "joined late"),
        ("INSERT INTO process_facts SELECT id, 'warning.hook.f', 'x' FROM processes", "a hook"),
        (
            """UPDATE processes SET left_ns = 1e12;
               UPDATE request_rows SET outcome = 'partial', finished_ns = NULL WHERE id = 300""",
            "left in the middle",
        ),
    ],
)
def test_a_part_of_a_run_gets_no_verdict(compare, sql, words):
    cut = compare.altered("base0", sql)

    for a, b in ("gross", cut), (cut, "gross"):
        result = compare(a, b, "--gate", "ttft_ms.p50:10", status=3)
        assert words in str(result["warnings"])
        assert result["gates"][0]["runs_needed"] is None


def test_a_busy_host_is_not_taken_for_a_regression(compare):
    def side(prefix, wait_pct):
        sql = f"""
            INSERT INTO series (id, metric, pid) VALUES (9999, 'process.busiest_wait_pct', 1);
            INSERT INTO sample_rows VALUES (9999, 0, {wait_pct})"""
        return " ".join(compare.altered(f"{prefix}{n}", sql) for n in range(3))

    gate = "--gate=ttft_ms.p50:10"
    result = compare(side("base", 0), side("slow", 20), gate, status=3)

    assert "a busy host could explain it" in result["gates"][0]["reason"]
    assert "0 % of A's time and 20 % of B's" in str(result["warnings"])
    compare(side("base", 20), side("slow", 20), gate, status=1)
    compare(side("base", 20), side("slow", 0), gate, status=1)
    compare(side("base", 20), side("base", 0), gate, status=3)  # it could hide one, too


def test_a_split_queue_time_is_compared_only_with_its_like(compare):
    def split(name, frontend_ns):
        return compare.altered(
            name,
            f"""UPDATE request_rows SET submitted_ns = arrived_ns + {frontend_ns},
                queued_ns = arrived_ns + {frontend_ns} + 2000""",
        )

    a, b = split("base0", 1000), split("base1", 3000)
    alike = compare(a, b, "--gate=frontend_ms.p50:10", status=1)
    unlike = compare("base0", b, "--gate=queue_ms.p50:500", status=3)
    changes = [{row["metric"]: row["change_pct"] for row in r["metrics"]} for r in (alike, unlike)]

    assert [changes[0][f"{part}_ms.mean"] for part in ("frontend", "pickup")] == pytest.approx(
        [200, 0]
    )
    assert changes[0]["queue_ms.mean"] is not None
    assert changes[1]["queue_ms.mean"] is None
    assert "does not mean the same" in unlike["gates"][0]["reason"]


def test_a_job_that_exits_after_its_requests_is_whole(compare):
    job = compare.altered("base0", "UPDATE processes SET left_ns = 1e12")

    compare(job, "gross", "--gate", "ttft_ms.p50:10", status=1)


def test_lost_power_samples_stop_only_the_gates_on_energy(compare):
    powered = """
        DELETE FROM sample_rows; DELETE FROM series; DELETE FROM devices;
        UPDATE session SET duration_ns = 1e9;
        INSERT INTO devices (id, card, simulated) VALUES (0, 0, 1), (1, 1, 1), (2, 1, 1);
        INSERT INTO series (id, metric, device) VALUES (1, 'npu.power_w', 0), (2, 'npu.power_w', 1);
        INSERT INTO sample_rows VALUES (1, 0, 100), (2, 0, 100);
    """
    a, b = (" ".join(compare.altered(f"base{n}", powered) for n in side) for side in ("012", "34"))
    gap = compare.altered("base5", f"{powered} UPDATE session SET duration_ns = 9e9")
    gates = "--gate=energy.mean_power_w:10", "--gate=ttft_ms.p50:10"

    compare(a, b, *gates)
    result = compare(a, f"{b} {gap}", *gates, status=3)
    assert [gate["result"] for gate in result["gates"]] == ["inconclusive", "pass"]


@pytest.mark.parametrize(("b", "blocks"), [("cramped", "64"), ("base1 cramped", "512 / 64")])
def test_the_size_of_the_kv_cache_is_a_setting_of_every_run(compare, b, blocks):
    assert compare("base0", b)["changes"] == [
        {"what": "setting.kv_blocks", "a": "512", "b": blocks}
    ]


@pytest.mark.parametrize("kind", ["folder", "file", "other sessions"])
def test_what_shares_a_sessions_name_does_not_hide_it(cli, daemon, captures, tmp_path, kind):
    ids = {"old": [], "new": []}
    for name in "old", "old", "new":
        daemon.start(name=name)
        ids[name].append(daemon.stop()["session"]["id"])
    for path in (tmp_path / name for name in ids):
        path.write_text("a log") if kind == "file" else path.mkdir()
        if kind == "other sessions":
            shutil.copy(captures["alpha"].path, path)
    result = cli.json("compare", "old", "new", cwd=tmp_path)

    assert [[run["id"] for run in result[side]] for side in "ab"] == list(ids.values())
    assert cli.json("show", "new", cwd=tmp_path)["session"]["id"] == ids["new"][0]
    assert cli.json("sql", "new", "SELECT name FROM session", cwd=tmp_path) == [{"name": "new"}]
    for verb in "archive", "export":
        assert ids["new"][0] in cli(verb, "new", "-o", verb, "--json", cwd=tmp_path).stdout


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
    sides = "base0 base1 base2", "slow0 slow1 slow2"
    text = compare(*sides, "--markdown", "--gate=ttft_ms.p50:10", status=1, json=False)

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


def test_kernels_are_compared_one_by_one_and_shape_by_shape(npuprof, tmp_path):
    """B is slower at one shape only, has a new shape and a Cast, and has lost its Add."""

    def capture(name, *kernels):
        calls = [(kind, us, shape) for kind, shape, us, count in kernels for _ in range(count)]
        table = "Step Id,Name,Type,Start Time(us),Duration(us),Input Shapes\n" + "".join(
            f"{step},k{n},{kind},{10**6 * step + 1000 * n},{us},{shape}\n"
            for step in (1, 2)
            for n, (kind, us, shape) in enumerate(calls)
        )
        npuprof(
            "import",
            write(tmp_path / name / "kernel_details.csv", table),
            "-o",
            tmp_path / name / "s.db",
        )
        return tmp_path / name / "s.db"

    same = [(f"Op{n}", "8", 1, 1) for n in range(12)] + [("MatMul", "16", 40, 1)]
    a = capture("a", *same, ("MatMul", "8", 20, 4), ("Add", "8", 7, 1))
    b = capture("b", *same, ("MatMul", "8", 30, 4), ("MatMul", "4", 9, 1), ("Cast", "8", 5, 3))
    comparison = npuprof.json("compare", a, b)

    def first(table, count, *keys):
        return [tuple(row[key] for key in keys) for row in comparison[table][:count]]

    assert first("kernels", 3, "kernel", "a", "b", "a_calls", "b_calls", "cost_us") == [
        ("MatMul", 120, 169, 5, 6, 49),
        ("Cast", 0, 15, 0, 3, 15),
        ("Add", 7, 0, 1, 0, -7),
    ]
    assert first("shapes", 1, "kernel", "input_shapes", "a", "b", "change_pct", "cost_us") == [
        ("MatMul", "8", 20, 30, pytest.approx(50), 40)
    ]
    assert [row["cost_us"] for row in comparison["shapes"][1:]] == [0] * 13
    for form in [], ["--markdown"]:
        text = npuprof("compare", a, b, *form).stdout.replace("\\", "")
        assert (text.count("us_per_step"), text.count("us_per_call")) == (10, 10)

    refused = npuprof("operators", a, "--phase", "decode", status=2)
    assert "tied to no batch" in refused.stderr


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
