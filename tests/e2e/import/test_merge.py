"""npuprof merge, and everything that reads a merged session."""

import contextlib
import csv
import io
import json
import random
import resource
import shutil
import signal
import sqlite3
import subprocess
from types import SimpleNamespace

import numpy as np
import pytest
from pytest import approx

import fleets
from browser import Browser
from fleets import MS, Fleet, warned
from harness import ROOT, assert_balanced, query, wait_until
from profiles import KERNELS, TIMES, torch_folder, trace

fleet = fleets.fleet

HOSTILE = "<img/src=x>'\"=1"
COUNT, STEP = 12, 2 * MS


@pytest.fixture(scope="module")
def split(npuprof, prefix, tmp_path_factory):
    """Prefill on one node and decode on two, as vLLM names and orders them behind its proxy."""
    with contextlib.closing(Fleet(npuprof, prefix, tmp_path_factory.mktemp("split"))) as fleet:
        nodes = [
            fleet.add("p", wall_s=6, monotonic_s=1000, dcmi="sim"),
            fleet.add("d", wall_s=-3, dcmi="sim"),
            fleet.add("e", monotonic_s=5),
        ]
        nodes[2].name = HOSTILE
        roles = "kv_producer", "kv_consumer", "kv_consumer"
        prefill, *decodes = (
            node.engine(facts={"setting.kv_role": role}, role="scheduler", rank=0)
            for node, role in zip(nodes, roles)
        )
        for node in nodes[:2]:
            wait_until(lambda node=node: node.get("/devices")["devices"], "the devices")
        start, chance, truth = fleet.start(), random.Random(1), []
        for i in range(COUNT):
            caller, arrived = f"chatcmpl-{i % 8}", start + i * 80 * MS  # callers' ids recur
            queue, tokens = chance.randrange(1, 9) * MS, chance.randrange(2, 9)
            there = arrived + queue + 20 * MS + 3 * MS
            prefill.serve(
                f"{caller}-p{i}", arrived, arrived + queue, 20 * MS, 1, 100, caller_id=caller
            )
            decode = decodes[i % 2]
            decode.serve(f"{caller}-d{i}", there, there + 5 * MS, STEP, tokens, caller_id=caller)
            decode.update(f"{caller}-d{i}", remote_kv_ns=4 * MS)
            ttft = (there + 5 * MS + STEP - arrived) / MS
            e2e = ttft + (tokens - 1) * STEP / MS
            truth.append(SimpleNamespace(queue=queue / MS, ttft=ttft, e2e=e2e, tokens=tokens))
        end = start + COUNT * 80 * MS
        prefill.serve("lone-p", end, end, MS, 1, 100)
        decodes[0].serve("lone-d", end, end, MS, 3)
        decodes[0].update("lone-d", remote_kv_ns=1)
        summary = fleet.finish(prefill, *decodes)
        bounds = sorted(node["clock_bound_ms"] for node in summary["nodes"])
        paths = [node.session_path() for node in nodes]
        own = [node.get("/sessions/latest/summary") for node in nodes]
    return SimpleNamespace(
        path=fleet.merged, summary=summary, truth=truth, doubt=sum(bounds[1:]), paths=paths, own=own
    )


def test_a_request_is_followed_from_prefill_to_decode_and_counted_once(split):
    summary, truth = split.summary, split.truth
    tokens = sum(it.tokens for it in truth)

    counts = {"finished": COUNT, "partial": 2, "input_tokens": 100 * COUNT, "output_tokens": tokens}
    assert summary["requests"].items() >= counts.items()
    for key, name in ("ttft_ms", "ttft"), ("e2e_ms", "e2e"):
        values = [getattr(it, name) for it in truth]
        assert summary[key]["count"] == COUNT
        assert summary[key]["mean"] == approx(np.mean(values), abs=split.doubt)
        assert summary[key]["p90"] == approx(np.percentile(values, 90), abs=split.doubt)
    assert summary["tpot_ms"]["min"] == summary["tpot_ms"]["max"] == STEP / MS
    assert summary["itl_ms"]["count"] == tokens - COUNT + 2
    assert warned(summary, "1 request was seen only in prefill and 1 only in decode")
    assert warned(summary, f"{COUNT} of the {COUNT + 1} prefilled were joined")
    assert warned(summary, "or a missing prefill or decode leg, cut 2 requests")

    sql = """SELECT queue_ms, ttft_ms, output_tokens, prefill_node, node,
             (SELECT count(*) FROM batch_requests WHERE request_serial = serial)
             FROM requests WHERE outcome = 'finished' ORDER BY arrived_ns"""
    assert query(split.path, sql) == [
        (it.queue, approx(it.ttft, abs=split.doubt), it.tokens, "p", node, it.tokens + 1)
        for it, node in zip(truth, ["d", HOSTILE] * COUNT)
    ]


def test_the_summary_tells_nodes_apart(split):
    summary, nodes = split.summary, split.summary["nodes"]

    assert [node["name"] for node in nodes] == ["p", "d", HOSTILE]
    assert [node["prefilled_requests"] for node in nodes] == [COUNT, 0, 0]
    assert [node["requests"]["finished"] for node in nodes] == [0, COUNT / 2, COUNT / 2]
    assert [it["name"] for it in summary["instances"]] == ["model@p", "model@d", f"model@{HOSTILE}"]
    for node, own in zip(nodes, split.own):
        assert node["batches"] == own["batches"]
        assert node["host"] == own["host"]
        assert node["itl_ms"] == own["itl_ms"]
        devices = [it | {"node": None} for it in summary["devices"] if it["node"] == node["name"]]
        assert devices == own["devices"]
    assert len(summary["devices"]) == 16
    assert [it["node"] for it in summary["receipt"]["processes"]] == ["p", "d", HOSTILE]
    assert assert_balanced(summary)["stored"] == sum(
        own["receipt"]["events"]["stored"] for own in split.own
    )
    sql = "SELECT node, count(DISTINCT device), min(simulated) FROM samples WHERE device >= 0"
    assert query(split.path, f"{sql} GROUP BY 1") == [("d", 8, 1), ("p", 8, 1)]


def test_merging_the_files_gives_what_fetching_gave(npuprof, split, tmp_path):
    summary = npuprof.json("merge", *split.paths[::-1], "-o", tmp_path / "again.db", "--no-trace")

    assert summary == split.summary
    assert [path.name for path in tmp_path.iterdir()] == ["again.db"]
    offset = summary["nodes"][0]["clock_offset_ms"]
    assert f"{offset:+.3f} ± " in npuprof("show", split.path).stdout


def test_explain_covers_both_legs(npuprof, split):
    request = npuprof.json("explain", split.path, "chatcmpl-3-p3")
    parts = {part["cause"]: part["ms"] for part in request["parts"]}
    truth = split.truth[3]

    assert (request["prefill_node"], request["node"]) == ("p", HOSTILE)
    assert sum(parts.values()) == approx(request["e2e_ms"])
    assert request["e2e_ms"] == approx(truth.e2e, abs=split.doubt)
    assert parts.get("handover", 0) == approx(3, abs=split.doubt)
    if split.doubt < 3:
        (queued,) = (part for part in request["parts"] if part["cause"] == "queued")
        assert (queued["on_prefill_node_ms"], queued["ms"]) == approx(
            (truth.queue, truth.queue + 1)
        )
        assert parts["kv_transfer"] == 4
        assert parts["prefill"] == approx(20 + STEP / MS)


def test_the_client_is_idle_only_while_both_sides_are(npuprof, split):
    findings = npuprof.json("diagnose", split.path)["findings"]
    [idle] = [it["evidence"]["idle_ms"] for it in findings if it["rule"] == "client_limited"]

    busy = sum(it.e2e - 3 for it in split.truth)  # less the handover
    assert idle == approx(COUNT * 80 - busy, abs=COUNT * split.doubt + 1e-3)


def test_perfetto_draws_an_arrow_from_each_prefill_to_its_decode(split):
    sql = """SELECT op.name || ' > ' || ip.name AS way, count(*) AS n FROM flow
             JOIN slice o ON o.id = slice_out JOIN slice i ON i.id = slice_in
             JOIN thread_track ot ON ot.id = o.track_id JOIN thread oh ON oh.utid = ot.utid
             JOIN thread_track it ON it.id = i.track_id JOIN thread ih ON ih.utid = it.utid
             JOIN process op ON op.upid = oh.upid JOIN process ip ON ip.upid = ih.upid GROUP BY 1
             UNION ALL SELECT name, value FROM stats WHERE value > 0 AND severity != 'info'
             UNION ALL SELECT name, 1 FROM process WHERE name LIKE '%NPU 0%'"""
    if not shutil.which("node"):
        pytest.skip("the Perfetto rig needs Node.js")
    drawn = split.path.with_name("overview_trace_view.json")
    result = subprocess.run([ROOT / "tests/rigs/perfetto/query", drawn, sql], capture_output=True)
    if result.returncode == 3:
        pytest.skip(f"the Perfetto rig is not set up: {result.stderr.decode().strip()}")

    assert dict(list(csv.reader(io.StringIO(result.stdout.decode())))[1:]) == {
        "[p] model@p: requests > [d] model@d: requests": "6",
        f"[p] model@p: requests > [{HOSTILE}] model@{HOSTILE}: requests": "6",
        "[p] NPU 0 (simulated)": "1",
        "[d] NPU 0 (simulated)": "1",
    }, result.stderr
    [described] = json.loads(drawn.read_text())["otherData"]["sessions"]
    assert all(node["clock_bound_ms"] > 0 for node in described["nodes"])


def test_the_tables_name_each_rows_node(npuprof, split, tmp_path):
    npuprof("export", "-i", split.path, "-o", tmp_path)

    def nodes_in(name):
        with (tmp_path / name).open(encoding="utf-8-sig", newline="") as file:
            return [row["node"] for row in csv.DictReader(file)]

    assert nodes_in("request.csv")[:COUNT] == ["d", HOSTILE] * (COUNT // 2)
    assert nodes_in("batch.csv").count("p") == COUNT + 1


def test_the_page_and_the_report_show_the_nodes(npuprof, split, daemon, tmp_path):
    npuprof("report", split.path, "-o", tmp_path / "report.html")
    shutil.copy(split.path, daemon.state / "sessions/merged.db")
    browser = Browser()
    try:
        for url in (tmp_path / "report.html").as_uri(), f"{daemon.url}/#/session/merged":
            browser.open(url)
            assert browser.texts("#nodes td:first-child") == ["p", "d", HOSTILE]
            assert all("±" in text for text in browser.texts("#nodes td:nth-child(2)"))
            assert browser.texts("#devices td:first-child") == ["p"] * 8 + ["d"] * 8
            assert browser.texts("#headline .value")[0] == str(COUNT)
            assert browser.take_errors() == []
    finally:
        browser.driver.quit()


def test_legs_that_begin_together_are_joined_by_their_room(fleet):
    """SGLang's router sends both at once, and each side makes up an id."""
    prefill, decode = (
        fleet.add(mode, wall_s=skew).engine(facts={"setting.disaggregation_mode": mode})
        for mode, skew in (("prefill", 3), ("decode", 0))
    )
    start = fleet.start()
    decode.serve("bbbb", start, start + 250 * MS, STEP, 4, caller_id="room-7")
    prefill.serve("aaaa", start + 100 * MS, start + 110 * MS, 100 * MS, 1, 100, caller_id="room-7")
    summary = fleet.finish(prefill, decode)

    assert (summary["requests"]["finished"], summary["requests"]["output_tokens"]) == (1, 4)
    assert summary["ttft_ms"]["max"] == 252
    request = fleet.npuprof.json("explain", fleet.merged, "room-7")
    assert sum(part["ms"] for part in request["parts"]) == approx(request["e2e_ms"]) == 258


def test_plain_replicas_with_the_same_ids_stay_apart(fleet):
    scripts = [fleet.add(name).engine(role="scheduler", rank=0, instance_id="x") for name in "ab"]
    start = fleet.start()
    scripts[0].serve("0", start, start, STEP, 1, 100)
    scripts[1].serve("0", start + 9 * MS, start + 9 * MS, STEP, 5, 100)
    summary = fleet.finish(*scripts)

    assert (summary["requests"]["finished"], summary["requests"]["output_tokens"]) == (2, 6)
    assert [it["name"] for it in summary["instances"]] == ["model@a", "model@b"]


@pytest.mark.parametrize(
    ("pieces", "groups", "is_guess"),
    [
        ("0:x: 0:y: 1:x: 1:y:", ["0,2", "1,3"], False),  # by their ids
        ("0:a:kv_producer 0:b:kv_consumer 1:c:kv_producer 1:d:kv_consumer", ["0,2", "1,3"], False),
        ("0:a: 1:b: 0:c: 1:d:", ["0,1", "2,3"], False),  # by their order
        ("0:a: 0:b: 1:c: 1:d:", ["0,3", "1,2"], True),
    ],
)
def test_which_ranks_make_an_instance(npuprof, tmp_path, pieces, groups, is_guess):
    """Each piece is a node's rank, instance id and role."""
    paths = []
    for node, piece in enumerate(pieces.split()):
        rank, copy, role = piece.split(":")
        sql = f"""UPDATE session SET id = '{node}'; UPDATE processes SET rank = {rank};
                  REPLACE INTO host_facts VALUES ('hostname', '{node}');
                  REPLACE INTO process_facts VALUES (1, 'instance_id', '{copy}'),
                      (1, 'setting.kv_role', '{role}')"""
        paths.append(altered(ROOT / "tests/sessions/format-1.db", tmp_path / f"{node}.db", sql))
    summary = npuprof.json("merge", *paths, "-o", tmp_path / "m.db", "--no-trace")

    found = {}
    for process in summary["receipt"]["processes"]:
        found.setdefault(process["instance"], []).append(process["node"])
    assert [",".join(nodes) for nodes in found.values()] == groups
    assert warned(summary, "fit several instances") == is_guess


def test_a_request_that_one_node_received_and_another_computed_is_one(fleet):
    a, b = fleet.add("a"), fleet.add("b", wall_s=5, monotonic_s=2)
    front = a.engine(role="front+scheduler", facts={"dp_rank": "0"}, instance_id="one")
    core = b.engine(role="scheduler", facts={"dp_rank": "1"}, instance_id="another")
    start = fleet.start() + 100 * MS
    front.at(start, "request_arrived", "r", 100)
    core.at(start + 100 * MS, "request_scheduled", "r")
    end = core.steps("r", start + 100 * MS, STEP, 5, 100)
    front.at(end + 100 * MS, "request_finished", "r", "stop")
    front.span("idle", end, end + 200 * MS)
    summary = fleet.finish(front, core)

    doubt = sum(node["clock_bound_ms"] for node in summary["nodes"])
    assert [it["name"] for it in summary["instances"]] == ["model"]
    sql = "SELECT outcome, queue_ms, ttft_ms, tpot_ms, e2e_ms, output_tokens, node FROM requests"
    assert query(fleet.merged, sql) == [
        ("finished", approx(100, abs=doubt), approx(102, abs=doubt), 2, 210, 5, "b")
    ]


def test_a_node_that_is_slow_to_stop_is_not_left_out(fleet):
    node = fleet.add("slow", config="agent_timeout = 3s")
    frozen = node.engine().engine.agent.process
    fleet.start()
    frozen.send_signal(signal.SIGSTOP)
    try:
        summary = fleet("stop", "--timeout", "2s", "-o", fleet.merged)
    finally:
        frozen.send_signal(signal.SIGCONT)

    assert [node["name"] for node in summary["nodes"]] == ["slow"]


def lockstep(fleet, late_ranks):
    """One instance with two ranks on each of two nodes, and its findings."""
    nodes = fleet.add("a", wall_s=-2), fleet.add("b", wall_s=4, monotonic_s=9)
    ranks = [
        nodes[rank // 2].engine(
            role="worker" if rank else "scheduler+worker",
            rank=rank,
            facts={"world_size": "4"},
            instance_id=f"launched on {rank // 2}",
        )
        for rank in range(4)
    ]
    start, step = fleet.start(), 40 * MS
    ranks[0].serve("r", start, start, step, 42, 100)
    for i in range(42):
        for rank, script in enumerate(ranks):
            lag = 20 * MS * (rank in late_ranks)
            script.span("forward", start + i * step + MS + lag, start + (i + 1) * step - 4 * MS)
    summary = fleet.finish(*ranks)

    assert [it["name"] for it in summary["instances"]] == ["model"]
    assert not warned(summary, "nothing was heard")
    tied = "SELECT rank, count(DISTINCT batch_id) FROM rank_steps GROUP BY 1"
    assert query(fleet.merged, tied) == [(rank, 42) for rank in range(4)]
    findings = fleet.npuprof.json("diagnose", fleet.merged)["findings"]
    return {it["rule"]: it for it in findings if it["rule"] in ("slow_rank", "slow_node")}


def test_a_slow_rank_is_found_across_nodes(fleet):
    [(rule, finding)] = lockstep(fleet, [3]).items()

    assert (rule, finding["evidence"]["rank"], finding["evidence"]["node"]) == ("slow_rank", 3, "b")
    assert "rank 3 on b" in finding["title"]


def test_a_slow_rank_is_found_among_hundreds(fleet, tmp_path):
    """Rank 3, which lags, becomes the last of 384. The ranks before it are copies of rank 1."""
    lockstep(fleet, [3])
    sql = """
        CREATE TEMP TABLE n AS WITH RECURSIVE n(i) AS
            (SELECT 3 UNION ALL SELECT i + 1 FROM n WHERE i < 383) SELECT i FROM n;
        CREATE TEMP TABLE model AS SELECT i, p.*
            FROM n, processes p WHERE rank = iif(i = 383, 3, 1);
        INSERT INTO processes (id, instance, pid, role, rank, joined_ns, produced, stored)
            SELECT 1000 + i + (id >> 32 << 32), instance, i, role, i, joined_ns, 0, 0 FROM model;
        INSERT INTO rank_step_rows (process, batch, host_start_ns, host_end_ns)
            SELECT 1000 + i + (id >> 32 << 32), batch, host_start_ns, host_end_ns
            FROM model JOIN rank_step_rows ON process = id;
        DELETE FROM rank_step_rows WHERE process = (SELECT id FROM model WHERE i = 383)"""
    wide = altered(fleet.merged, tmp_path / "wide.db", sql)

    findings = fleet.npuprof.json("diagnose", wide)["findings"]
    assert [it["evidence"]["rank"] for it in findings if it["rule"] == "slow_rank"] == [383]


def test_a_node_whose_ranks_all_lag_is_found(fleet):
    [(rule, finding)] = lockstep(fleet, [2, 3]).items()

    assert (rule, finding["evidence"]["node"]) == ("slow_node", "b")
    assert 10 < finding["evidence"]["ms_per_step"] <= 20


def test_skewed_clocks_alone_make_no_rank_slow(fleet):
    assert lockstep(fleet, []) == {}


def test_a_replica_that_is_slower_than_its_peers_is_found(fleet):
    steps = {"a": 10 * MS, "b": 15 * MS, "c": 10 * MS}
    scripts = [fleet.add(name).engine(role="scheduler") for name in steps]
    start = fleet.start()
    for script, step in zip(scripts, steps.values()):
        script.serve("r", start, start, step, 30, 100)

    [finding] = [it for it in fleet.finish(*scripts)["findings"] if it["rule"] == "slow_node"]
    assert finding["evidence"].items() >= {"node": "b", "step_ms": 15, "peers_step_ms": 10}.items()
    assert finding["cost_ms"] == approx(29 * 5)


def test_sessions_without_readings_merge_on_their_wall_clocks(npuprof, captures, tmp_path):
    parts = [captures["alpha"], captures["both"]]
    summary = npuprof.json("merge", *(it.path for it in parts), "-o", tmp_path / "m.db")

    assert [(it["clock_offset_ms"], it["clock_bound_ms"]) for it in summary["nodes"]] == [
        (None, None)
    ] * 2
    assert warned(summary, "the error of times between nodes is unknown")
    assert warned(summary, "do not overlap")
    assert summary["nodes"][1]["name"] == summary["nodes"][0]["name"] + "#2"
    for sql in (
        "SELECT id, arrived_ns, ttft_ms, tpot_ms, output_tokens, preemptions FROM requests",
        "SELECT start_ns, end_ns, phase, size, tokens, kv_usage, pid FROM batches",
        "SELECT request_id, phase, tokens, sequence_length FROM batch_requests",
        "SELECT name, pid, tid, start_ns, end_ns, rank FROM spans",
        "SELECT time_ns, metric, coalesce(device, -1), coalesce(pid, -1), value FROM samples",
    ):
        expected = [row for part in parts for row in query(part.path, sql)]
        assert expected
        assert sorted(query(tmp_path / "m.db", sql), key=repr) == sorted(expected, key=repr)
    ttfts = [ttft for it in parts for (ttft,) in query(it.path, "SELECT ttft_ms FROM requests")]
    assert summary["ttft_ms"]["p99"] == approx(np.percentile(ttfts, 99))
    assert [it["itl_ms"] for it in summary["nodes"]] == [it.summary["itl_ms"] for it in parts]


def test_operators_merge(npuprof, tmp_path):
    paths = [tmp_path / "a.db", tmp_path / "b.db"]
    for rank, path in enumerate(paths):
        torch_folder(tmp_path / f"profile{rank}", 0, trace_view_json=trace())
        npuprof("import", tmp_path / f"profile{rank}", "-o", path)
        with contextlib.closing(sqlite3.connect(path)) as db, db:
            db.execute("UPDATE session SET id = ?", [path.stem])
            db.execute("REPLACE INTO host_facts VALUES ('hostname', ?)", [path.stem])
    merged = tmp_path / "out/m.db"
    summary = npuprof.json("merge", *paths, "-o", merged)

    assert [rank["node"] for rank in summary["ranks"]] == ["a", "b"]
    assert all(rank.items() >= TIMES.items() for rank in summary["ranks"])
    for view in "operators", "operator_steps", "collectives":
        for path in paths:
            ours = query(merged, f"SELECT * FROM {view} WHERE node = ?", path.stem)
            unnamed = [tuple(None if it == path.stem else it for it in row) for row in ours]
            assert unnamed == query(path, f"SELECT * FROM {view}") != []
    events = json.loads(merged.with_name("overview_trace_view.json").read_text())["traceEvents"]
    assert len({it["id"] for it in events if it["ph"] == "f"}) == 2 * len(KERNELS)
    npuprof("export", "-i", merged)
    with merged.with_name("kernel_details.csv").open(encoding="utf-8-sig") as file:
        assert [row["node"] for row in csv.DictReader(file)] == ["a"] * 5 + ["b"] * 5


def test_one_rank_on_two_nodes_is_told_apart(npuprof, tmp_path):
    """As a prefill and a decode instance each have a rank 0."""
    peaks = "".join(
        f"INSERT INTO tracks VALUES ({900 + i}, 1, 'memory', 'pool{i}', 0);"
        f"INSERT INTO track_values VALUES ({900 + i}, 0, {i});"
        for i in range(5)
    )
    torch_folder(tmp_path / "profile", 0, trace_view_json=trace())
    npuprof("import", tmp_path / "profile", "-o", tmp_path / "one.db")
    naming = "UPDATE session SET id = '{0}'; REPLACE INTO host_facts VALUES ('hostname', '{0}');"
    paths = [altered(tmp_path / "one.db", tmp_path / n, naming.format(n) + peaks) for n in "ab"]

    shown = npuprof("merge", *paths, "-o", tmp_path / "m.db").stdout
    assert [line[0] for line in shown.splitlines() if " pool" in line] == ["a"] * 4 + ["b"] * 4

    def statistics(name):
        text = npuprof("operators", tmp_path / name, "--csv", "op_statistic").stdout
        return list(csv.DictReader(io.StringIO(text)))

    own = statistics("one.db")
    assert statistics("m.db") == [row | {"node": node} for node in "ab" for row in own] != []


def test_every_table_is_merged_or_known_not_to_be(split):
    """A table that is added to the format must be added to the merge."""
    source = (ROOT / "daemon/import/merge/copy.c").read_text()
    made_otherwise = "session labels host_facts mark_rows instances names nodes node_facts leg_rows"
    tables = query(split.path, "SELECT name FROM sqlite_master WHERE type = 'table'")

    left = {name for (name,) in tables if f'{{ "{name}",' not in source}
    assert left == {
        *made_otherwise.split(),
        "warnings",
        "monotonic_origin",
        "span_packs",
        "pack_places",
    }


def refusal(npuprof, tmp_path, *sessions, status=1, **run):
    """Nothing of the output is left, not even its folder."""
    reply = npuprof.json("merge", *sessions, "-o", tmp_path / "out/m.db", status=status, **run)
    assert not (tmp_path / "out").exists()
    return reply["error"]


def altered(source, path, sql):
    shutil.copy(source, path)
    with contextlib.closing(sqlite3.connect(path)) as db:
        db.executescript(sql)
    return path


def test_what_does_not_belong_together_is_refused(npuprof, split, tmp_path):
    first, second, _ = split.paths
    copy = shutil.copy(first, tmp_path / "copy.db")
    sql = "UPDATE labels SET value = 'other' WHERE key = 'fleet.capture'"
    other = altered(second, tmp_path / "other.db", sql)

    assert refusal(npuprof, tmp_path, first, copy)["code"] == "same_session"
    assert refusal(npuprof, tmp_path, first, other)["code"] == "different_captures"
    assert refusal(npuprof, tmp_path, first, split.path)["code"] == "already_merged"
    assert refusal(npuprof, tmp_path, first, tmp_path / "none.db")["code"] == "no_such_session"
    assert refusal(npuprof, tmp_path, status=2)["code"] == "usage"
    assert "is among the sessions" in npuprof("merge", copy, "-f", "-o", copy, status=2).stderr
    mixed = npuprof.json("merge", "--mixed", first, other, "-o", tmp_path / "mixed.db")
    assert warned(mixed, "only 2 of the capture's 3 nodes")


@pytest.mark.parametrize(
    "sql",
    [
        "DROP TABLE span_packs",
        "UPDATE token_log SET entries = x'ff'",
        "UPDATE request_rows SET id = -id",
        "UPDATE request_rows SET id = id + 9000000000000000000",
        "ALTER TABLE batch_runs RENAME TO old; CREATE TABLE batch_runs AS SELECT * FROM old;"
        "UPDATE batch_runs SET steps = NULL",
        "CREATE TABLE old AS SELECT * FROM request_rows; DROP TABLE request_rows;"
        "CREATE TABLE request_rows AS SELECT * FROM old; UPDATE request_rows SET id = NULL",
    ],
)
def test_a_damaged_session_is_named_and_nothing_is_written(npuprof, split, tmp_path, sql):
    error = refusal(
        npuprof, tmp_path, split.paths[0], altered(split.paths[1], tmp_path / "x.db", sql)
    )

    assert error["code"] == "damaged_session"
    assert "x.db" in error["message"]


def test_an_overview_is_replaced_only_if_it_is_ours(npuprof, split, tmp_path):
    overview = tmp_path / "overview_trace_view.json"
    overview.write_text("the vendor's")
    words = ["merge", *split.paths, "-o", tmp_path / "a.db"]

    assert f"{overview} exists" in npuprof(*words, status=1).stderr
    assert overview.read_text() == "the vendor's"
    npuprof(*words, "-f")
    npuprof("merge", *split.paths[:2], "-o", tmp_path / "b.db")
    npuprof("export", tmp_path / "a.db", "--layers", "requests")


def test_a_cut_or_foreign_file_is_refused(npuprof, split, tmp_path):
    whole = split.paths[1].read_bytes()
    for content, code in (whole[: len(whole) // 2], "damaged_session"), (b"a,b\n", "not_a_session"):
        (tmp_path / "x.db").write_bytes(content)
        assert refusal(npuprof, tmp_path, split.paths[0], tmp_path / "x.db")["code"] == code


def test_wild_values_give_a_session_or_a_refusal(npuprof, split, tmp_path):
    columns = query(
        split.paths[1],
        "SELECT t.name, c.name FROM sqlite_master t, pragma_table_info(t.name) c "
        "WHERE t.type = 'table'",
    )
    wild = ["NULL", "-1", "9223372036854775807", "-9223372036854775808", "1e308", "x'ff00'", "'%s'"]
    chance, merged = random.Random(2), 0
    for _ in range(30):
        changes = [
            f"UPDATE OR IGNORE {table} SET {column} = {chance.choice(wild)}"
            for table, column in chance.sample(columns, 20)
            if column not in ("id", "place")
        ]
        damaged = altered(split.paths[1], tmp_path / "x.db", ";".join(changes))
        words = npuprof.words(
            "merge", "--json", "-f", split.paths[0], damaged, "-o", tmp_path / "m.db"
        )
        result = subprocess.run(words, capture_output=True, timeout=60)
        assert result.returncode == ("error" in json.loads(result.stdout)), (changes, result.stderr)
        merged += result.returncode == 0
    assert merged > 5


def test_a_failed_write_leaves_the_old_output(npuprof, split, tmp_path):
    def limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (split.path.stat().st_size - 4096,) * 2)

    (tmp_path / "m.db").write_text("old")
    assert "exists" in npuprof("merge", *split.paths, "-o", tmp_path / "m.db", status=1).stderr
    result = npuprof(
        "merge", *split.paths, "-f", "-o", tmp_path / "m.db", status=1, preexec_fn=limit
    )

    assert "cannot write" in result.stderr
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {"m.db": "old"}


@pytest.mark.parametrize(("transfer_ms", "is_slow"), [(2, False), (200, True)])
def test_a_layer_wise_transfer_counts_only_after_the_prefill(fleet, transfer_ms, is_slow):
    nodes = fleet.add("p"), fleet.add("d")
    prefill, decode = (
        node.engine(facts={"setting.kv_role": role}, role="scheduler", rank=0)
        for node, role in zip(nodes, ("kv_producer", "kv_consumer"))
    )
    start = fleet.start()
    ready = start + (400 + transfer_ms) * MS
    prefill.serve("p", start + MS, start + MS, 399 * MS, 1, 100, caller_id="r")
    decode.serve("d", start, ready, STEP, 4, caller_id="r")
    decode.update("d", remote_kv_ns=ready - start)
    summary = fleet.finish(prefill, decode)

    ledger = {entry["cause"]: entry["ms"] for entry in summary["ledger"]["ttft_ms"]}
    doubt = sum(node["clock_bound_ms"] for node in summary["nodes"]) + 1e-3
    assert sum(ledger.values()) == approx(summary["ttft_ms"]["mean"])
    assert ledger.get("kv_transfer", 0) == approx(transfer_ms, abs=doubt)
    if doubt < 40:
        assert [it["rule"] for it in summary["findings"]] == ["kv_transfer_slow"] * is_slow
