"""The drop-in, in a stand-in for MindIE that loads it from CANN's folder."""

import contextlib
import csv
import json
import os
import re
import subprocess
import time

import pytest

from harness import assert_balanced, query, wait_until
from kernel_ranks import mspti_env
from mindie import (
    LIBRARY,
    LOAD,
    Engine,
    assert_batches,
    assert_no_secret,
    assert_requests,
    spans,
    warnings,
)
from npu_standin import Machine

TABLES = ["request_summary.csv", "batch_summary.csv", "service_summary.csv"]


@pytest.fixture
def daemon(start_daemon, request):
    """On a busy machine, an engine may take more than the default second to answer."""
    return start_daemon(config="agent_timeout = 10s\n" + getattr(request, "param", ""))


@pytest.fixture
def link_drop_in(prefix):
    def run(*words, status=0, **env):
        command = [prefix / "lib/npuprof/mindie/link-drop-in", *words]
        env = {"PATH": os.environ["PATH"]} | env
        result = subprocess.run(command, env=env, capture_output=True, text=True)
        assert result.returncode == status, result.stderr
        return result

    return run


@pytest.fixture
def start_engine(daemon, link_drop_in, tmp_path_factory):
    with contextlib.ExitStack() as stack:

        def start(env=None, cwd=None, **options):
            home = tmp_path_factory.mktemp("cann")
            (home / "lib64").mkdir()
            link_drop_in(home)
            env = daemon.env | {"ASCEND_HOME_PATH": str(home), "HOME": str(home)} | (env or {})
            before = daemon.process and daemon.get("/status")["agents"]
            engine = Engine(home / "log", env, cwd, **options)
            engine.home = home
            stack.callback(engine.close)
            if daemon.process:
                daemon.wait_for_agents(before + 1 + options.get("workers", 0))
            return engine

        yield start


@pytest.mark.parametrize(
    ("generation", "dialect", "options"),
    [
        (3, "json", {}),
        (3, "caret", {"in_flight": 2}),
        (3, "json", {"chunk": 16}),
        (3, "python", {"chunk": 16, "in_flight": 2}),
        (2, "caret", {}),
        (2, "json", {"in_flight": 2}),
    ],
)
def test_a_window_holds_what_the_engine_did(daemon, start_engine, generation, dialect, options):
    engine = start_engine(generation=generation, dialect=dialect)
    daemon.start()
    truth = engine.serve(**options)
    summary = daemon.stop()

    assert assert_balanced(summary)["dropped"] == 0
    assert summary["instances"][0]["engine"] == "mindie"
    assert summary["itl_ms"]["count"] == sum(request["output"] - 1 for request in LOAD)
    assert_requests(daemon.session_path(), truth)
    assert_batches(daemon.session_path(), truth, has_capacity=generation == 3)
    sql = "SELECT sequence_length FROM batch_requests WHERE request_id = ? AND phase = 'decode'"
    for request in LOAD:
        lengths = range(request["input"] + 1, request["input"] + request["output"])
        assert sorted(daemon.sql(sql, request["id"])) == [(length,) for length in lengths]
    assert daemon.sql(
        "SELECT min(value), max(value) FROM samples WHERE metric = 'mindie.kv_free_blocks'"
    ) == [(min(batch["free_blocks"] for batch in truth["batches"]), 200)]
    assert ("they are derived" in warnings(summary)) == (generation == 2)
    assert_no_secret(daemon.state)


def tokens_in_timeline(daemon):
    intervals = daemon.get("/sessions/latest/timeline")["intervals"]
    return sum(i["output_tokens_per_s"] * (i["end_s"] - i["start_s"]) for i in intervals)


@pytest.mark.parametrize(("drafts", "in_flight"), [(1, 1), (3, 1), (3, 2)])
def test_speculation_gives_several_tokens_in_a_response(daemon, start_engine, drafts, in_flight):
    engine = start_engine()
    load = [*LOAD, {"id": "long", "input": 5, "output": 90}]
    daemon.start()
    truth = engine.serve(load, drafts=drafts, in_flight=in_flight)
    summary = daemon.stop()

    assert_requests(daemon.session_path(), truth, load)
    assert tokens_in_timeline(daemon) == pytest.approx(sum(r["output"] for r in load), abs=0.5)
    responses = sum("response" in name for each in truth["requests"].values() for name in each)
    assert summary["itl_ms"]["count"] == responses - len(load)


@pytest.mark.parametrize("in_flight", [1, 2])
def test_speculation_counts_in_requests_that_cross_an_edge(daemon, start_engine, in_flight):
    engine = start_engine()
    options = {"drafts": 3, "in_flight": in_flight}
    load = [{"id": "ends", "input": 5, "output": 400}, {"id": "stays", "input": 5, "output": 2000}]
    engine.serve(load, steps=20, **options)
    daemon.start()
    truth = engine.serve([{"id": "begins", "input": 5, "output": 2000}], steps=300, **options)
    rates = daemon.stop()["throughput"]

    counted = rates["output_tokens_per_s"] * rates["duration_s"]
    assert counted == pytest.approx(truth["tokens"], rel=0.01)


def test_nothing_is_asked_for_outside_a_window_nor_ever_above_info(daemon, start_engine):
    engine = start_engine()
    levels = "[library.IsEnable(level) for level in (0, 10, 20, 21, 30, 40)]"
    threads = f"/proc/{engine.process.pid}/task"
    assert engine.ask(levels) == [False] * 6
    idle_threads = len(os.listdir(threads))
    daemon.start()
    assert engine.ask(levels) == [True] * 3 + [False] * 3
    daemon.stop()
    assert engine.ask(levels) == [False] * 6
    wait_until(lambda: len(os.listdir(threads)) == idle_threads, "the parsing thread to go")


@pytest.mark.parametrize(("generation", "dialect"), [(3, "json"), (2, "caret")])
def test_workers_are_traced_only_on_request(daemon, start_engine, generation, dialect):
    engine = start_engine(generation=generation, dialect=dialect, workers=2)
    daemon.start()
    engine.serve()
    summary = daemon.stop()
    assert engine.ask("[worker.ask('waits') for worker in workers]") == [[], []]
    assert spans(daemon.session_path(), "forward") == []
    assert [instance["name"] for instance in summary["instances"]] == ["mindie"]

    daemon.start(worker_spans=True)
    truth = engine.serve()
    daemon.stop()
    assert_requests(daemon.session_path(), truth)
    assert daemon.sql(
        "SELECT instance, rank, count(*) FROM spans WHERE name = 'forward' GROUP BY 1, 2"
    ) == [("mindie", rank, len(truth["batches"])) for rank in (0, 1)]
    timed = "SELECT count(DISTINCT batch_id) FROM rank_steps WHERE device_end_ns GROUP BY rank"
    assert daemon.sql(timed) == [(len(truth["batches"]),)] * 2
    names = {str(link["to"]): link["from"] for link in spans(daemon.session_path(), "Link")}
    first = spans(daemon.session_path(), "forward")[0]["rid"].split(",")
    assert [names.get(name, name) for name in first] == [request["id"] for request in LOAD[:2]]


def test_workers_give_their_kernels_without_being_traced(daemon, start_engine, tmp_path):
    engine = start_engine(mspti_env(Machine(daemon.prefix, tmp_path), daemon.env), workers=1)

    def run_in_worker(code):
        engine.ask(f"workers[0].ask({f'exec({code!r}, globals())'!r})")

    run_in_worker(
        "import torch; from torch_npu import standin; torch.npu.set_device(0); own = step\n"
        "def step(ids): standin.launch('Add', 500, count=3); torch.npu.synchronize(); own(ids)"
    )
    assert daemon.start(level="kernel")["warnings"] == []
    batches = len(engine.serve()["batches"])
    daemon.stop()

    assert engine.ask("workers[0].ask('waits')") == []
    counts = daemon.sql("SELECT batch_id, count(*) FROM operators GROUP BY 1")
    assert counts == [(batch + 1, 3) for batch in range(batches)]


def test_an_instance_is_named_after_its_model_and_copies_stay_apart(daemon, start_engine, tmp_path):
    (tmp_path / "conf").mkdir()
    deploy = {"ModelDeployConfig": {"maxSeqLen": 2560, "ModelConfig": [{"modelName": "qwen3"}]}}
    (tmp_path / "conf/config.json").write_text(json.dumps({"BackendConfig": deploy}, indent=4))
    engines = [start_engine({"MIES_INSTALL_PATH": str(tmp_path)}, workers=1) for _ in range(2)]
    daemon.start()
    for engine in engines:
        engine.serve()
    summary = daemon.stop()

    assert [(i["name"], i["requests"]["finished"]) for i in summary["instances"]] == [
        ("qwen3", 4),
        ("qwen3#2", 4),
    ]
    assert summary["instances"][0]["settings"].items() >= {("maxSeqLen", "2560"), ("Role", "0")}
    instances = [process["instance"] for process in summary["receipt"]["processes"]]
    assert sorted(instances) == ["qwen3", "qwen3", "qwen3#2", "qwen3#2"]


def test_a_models_work_is_counted_from_its_folder(daemon, start_engine, tmp_path):
    sizes = {"num_hidden_layers": 1, "hidden_size": 64, "intermediate_size": 256, "vocab_size": 9}
    sizes |= {"num_attention_heads": 4, "layer_types": ["full_attention"], "head_dim": None}
    names = [f"self_attn.{p}_proj" for p in "qkvo"] + [f"mlp.{p}_proj" for p in ("gate", "up")]
    model = {"modelWeightPath": str(tmp_path), "worldSize": 2}
    files = {
        "conf/config.json": {"BackendConfig": {"ModelDeployConfig": {"ModelConfig": [model]}}},
        "config.json": sizes | {"model_type": "qwen2", "quantize": "w8a8", "_name_or_path": "/x"},
        "quant_model_description_w8a8.json": {f"model.layers.0.{n}.weight": "W8A8" for n in names}
        | {"model.layers.0.mlp.down_proj.weight": "FLOAT"},
    }
    (tmp_path / "conf").mkdir()
    for name, content in files.items():
        (tmp_path / name).write_text(json.dumps(content, indent=2))
    engine = start_engine({"MIES_INSTALL_PATH": str(tmp_path)}, workers=1)
    daemon.start()
    engine.serve()
    summary = daemon.stop()

    assert summary["efficiency"]["all"]["batches"] == summary["batches"]["count"]
    facts = dict(daemon.sql("SELECT key, value FROM process_facts WHERE key LIKE 'model.%'"))
    assert facts["model.tensor_parallel_size"] == "2"
    assert (facts["model.format.up_proj"], facts["model.format.down_proj"]) == ("W8A8:1", "FLOAT:1")
    assert "/x" not in facts.values()


@pytest.mark.parametrize("generation", [2, 3])
def test_an_abort_is_derived_and_marked(daemon, start_engine, generation):
    engine = start_engine(generation=generation)
    daemon.start()
    engine.serve([LOAD[0], {"id": "left", "input": 5, "output": 9, "abort_after": 3}])
    time.sleep(0.1)  # the least for which an answer must lie untaken
    summary = daemon.stop()
    assert daemon.sql("SELECT outcome, output_tokens FROM requests WHERE id = 'left'") == [
        ("aborted", 3)
    ]
    assert "'abort' is derived" in warnings(summary)


def test_unstated_input_is_derived_and_health_checks_are_left_out(daemon, start_engine):
    engine = start_engine()
    load = [LOAD[0] | {"has_encode": False}]
    probe = {"id": "endpoint_common_9", "input": 1, "output": 20, "is_probe": True}
    daemon.start()
    truth = engine.serve([*load, probe], chunk=16)
    summary = daemon.stop()
    assert_requests(daemon.session_path(), truth, load)
    assert_batches(daemon.session_path(), truth)
    assert "derived from the prefill" in warnings(summary)


@pytest.mark.parametrize("generation", [2, 3])
def test_requests_that_the_window_cuts_are_partial(daemon, start_engine, generation):
    engine = start_engine(generation=generation)
    engine.serve([LOAD[0]], steps=2)
    engine.run("span = client.begin('httpReq', 'Request')")
    daemon.start()
    engine.run("client.end(span, {'rid': 'early'})")
    engine.serve([LOAD[3]])
    engine.serve([LOAD[2]], steps=3)
    daemon.stop()
    assert daemon.sql(
        "SELECT outcome, output_tokens, ttft_ms IS NULL FROM requests ORDER BY 1, 2"
    ) == [("finished", 4, 0), ("partial", 3, 0), ("partial", 4, 1)]


def test_an_id_may_be_used_again(daemon, start_engine):
    engine = start_engine()
    daemon.start()
    for tokens in 3, 5:
        engine.serve([{"id": "same", "input": 10 * tokens, "output": tokens}])
    daemon.stop()
    assert daemon.sql("SELECT input_tokens, output_tokens FROM requests") == [(30, 3), (50, 5)]


@pytest.mark.parametrize("dialect", ["caret", "json", "python", "python-old"])
def test_unknown_events_are_spans_on_their_threads_without_prompts(daemon, start_engine, dialect):
    engine = start_engine(dialect=dialect)
    kept = {"rid": "r1", "rank": 3, "share": 0.25, "mode": "eager 图", "num_tokens": 7}
    private = {"tokens": [987654321], "firsttoken": 987654321, "list": [987654321]}
    private |= {"stats": {"first_10": 987654321}, "textinput": 'x","k":"plum^,^k^:^plum'}
    daemon.start()
    engine.run(f"""
import threading
span = client.begin("novel", "Other")
thread = threading.Thread(target=client.end, args=(span, {kept | private!r}))
thread.start(), thread.join()
client.event("instant", "Other", {{"depth=": 4}})
library.AddMetaInfo(b"prompt", b"plum")""")
    daemon.stop()

    assert spans(daemon.session_path(), "novel") == [{"domain": "Other"} | kept]
    assert spans(daemon.session_path(), "instant") == [{"domain": "Other", "depth": 4}]
    assert daemon.sql("SELECT tid, end_ns > start_ns FROM spans ORDER BY start_ns") == [
        (engine.ask("thread.native_id"), 1),
        (engine.process.pid, 0),
    ]
    assert_no_secret(daemon.state)


def test_every_message_is_stored_or_counted(daemon, start_engine):
    engine = start_engine()
    daemon.start()
    engine.run("""
import threading
def flood(text=b'{"pad":[' + b'[],' * 30000 + b'1]}'):
    for _ in range(150):
        library.MarkEventEx(b"flood", b"", text)
library.MarkEvent(b'{"name":"broken')
library.MarkEvent(b" " * (1 << 20))
threads = [threading.Thread(target=flood) for _ in range(4)]
[thread.start() for thread in threads], [thread.join() for thread in threads]""")
    summary = daemon.stop()

    events, causes = (
        assert_balanced(summary),
        summary["receipt"]["processes"][0]["dropped_by_cause"],
    )
    assert events["produced"] == 602
    assert causes.items() >= {("invalid_argument", 1), ("too_large", 1)}
    assert len(spans(daemon.session_path(), "flood")) == 600 - causes.get("ring_full", 0)


def test_an_exit_loses_nothing_and_a_fork_gets_its_own_connection(daemon, start_engine):
    engine = start_engine()
    daemon.start(worker_spans=True)
    engine.run("""
import ctypes, os, time
if not (child := os.fork()):
    while not library.IsEnable(20):
        time.sleep(0.01)
    client.event("child", "Other")
    ctypes.CDLL(None).exit(0)
os.waitpid(child, 0)
client.event("parent", "Other")""")
    child = engine.ask("child")
    engine.close()
    daemon.stop()
    assert daemon.sql("SELECT name, pid, tid, instance FROM spans ORDER BY 1") == [
        ("child", child, child, "mindie"),
        ("parent", engine.process.pid, engine.process.pid, "mindie"),
    ]


def test_the_engine_outlives_its_daemon_and_is_told_of_windows(daemon, start_engine):
    engine = start_engine()
    engine.run("""
import ctypes
heard = []
callbacks = [ctypes.CFUNCTYPE(None)(lambda word=word: heard.append(word)) for word in "+-"]
library.RegisterProfilerStartCallback(callbacks[0])
library.RegisterProfilerStopCallback(callbacks[1])""")
    daemon.start()
    daemon.kill()
    engine.serve()
    wait_until(lambda: not engine.is_on, "the engine to notice")
    daemon.launch().wait_for_agents(1)
    daemon.start()
    truth = engine.serve()
    daemon.stop()
    assert_requests(daemon.session_path(), truth)
    assert engine.ask("heard") == list("+-+-")


class Switch:
    def __init__(self, folder):
        self.path, self.results = folder / "ms_service_profiler_config.json", folder / "prof"

    def write(self, enable, **keys):
        self.path.write_text(json.dumps({"enable": enable, "prof_dir": "./prof"} | keys, indent=4))

    def turn_on(self, engine, **keys):
        count = engine.log.count("recording session")
        self.write(1, **keys)
        wait_until(lambda: engine.log.count("recording session") > count, "the window")

    def wait_for_results(self, count=1):
        wait_until(lambda: len(list(self.results.glob("[0-9]*"))) == count, "the results")
        return sorted(self.results.iterdir())


@pytest.fixture
def switch(tmp_path):
    return Switch(tmp_path)


@pytest.fixture
def start_switched(start_engine, switch):
    env = {"SERVICE_PROF_CONFIG_PATH": f"./{switch.path.name}"}
    return lambda **options: start_engine(env, switch.path.parent, **options)


def test_flipping_enable_leaves_all_three_summary_tables(daemon, start_switched, switch):
    keys = {"profiler_level": "odd", "host_system_usage_freq": -1, "npu_memory_usage_freq": -1}
    switch.write(0, **keys)
    engine = start_switched(workers=2)
    switch.turn_on(engine, **keys)
    truth = engine.serve()
    switch.write(0, **keys)
    (folder,) = switch.wait_for_results()

    assert re.fullmatch(r"\d{4}-\d{4}", folder.name)
    for name in [*TABLES, "request.csv", "batch.csv", "kvcache.csv"]:
        assert (folder / name).read_bytes() == daemon.download(name)
    service = dict(csv.reader((folder / "service_summary.csv").read_text().splitlines()))
    assert float(service["total_generated_token_num"]) == sum(r["output"] for r in LOAD)
    assert_requests(folder / "session.db", truth)
    assert "profiler_level is unknown" in warnings(
        json.loads((folder / "summary.json").read_text())
    )


def test_quick_flips_each_give_a_folder_of_their_own(start_switched, switch):
    engine = start_switched()
    wait_until(switch.path.exists, "the default file")
    assert json.loads(switch.path.read_text())["enable"] == 0
    for count in 1, 2, 3:
        switch.turn_on(engine)
        engine.serve(LOAD[:count])
        switch.write(0)
        os.utime(switch.path, (0, 0))  # the vendor goes by whole seconds of this
        folders = switch.wait_for_results(count)
    sql = "SELECT count(*) FROM requests"
    assert sorted(query(folder / "session.db", sql)[0][0] for folder in folders) == [1, 2, 3]


def test_the_level_the_domains_and_the_frequencies_are_honoured(daemon, start_switched, switch):
    engine = start_switched(dialect="caret", workers=1)
    rates = {"host_system_usage_freq": 2, "npu_memory_usage_freq": 25}
    switch.turn_on(engine, profiler_level="VERBOSE", domain=" Request; Engine ", **rates)
    assert engine.ask("[library.IsEnable(20), library.IsEnable(30)]") == [True, False]
    assert engine.ask("[library.IsValidDomain(d) for d in (b'Engine', b'Eng')]") == [True, False]
    truth = engine.serve()
    switch.write(0)
    switch.wait_for_results()
    assert_requests(daemon.session_path(), truth)
    assert daemon.sql("SELECT (SELECT count(*) FROM batches), sample_hz FROM session") == [(0, 25)]

    switch.turn_on(engine, profiler_level="L0", worker_spans=True, **dict.fromkeys(rates, -1))
    levels = "[library.IsEnable(10), library.IsEnable(20)]"
    assert engine.ask(levels) == engine.ask(f"workers[0].ask({levels!r})") == [True, False]
    switch.write(0, profiler_level="L0", domain="Request")
    switch.wait_for_results(2)
    assert daemon.sql("SELECT sample_hz FROM session") == [(1,)]

    daemon.start()
    truth = engine.serve()
    assert "profiler_level" not in warnings(daemon.stop())
    assert_batches(daemon.session_path(), truth)


def test_domains_are_understood_as_people_type_them(start_switched, switch):
    engine = start_switched()
    names = ["Request", "KVCache", "Schedule", "BatchSchedule", "Engine"]
    spellings = [
        ("Request;\tKVCache\n;", names[:2]),
        ("request, kvcache", names[:2]),
        ("Request\uff1bKVCache", names[:2]),
        (["Request", "KVCache"], names[:2]),
        ("BatchSchedule", names[2:4]),
        (None, names),
        ("Reqest;Engine", ["Engine"]),
    ]
    for count, (typed, meant) in enumerate(spellings, 1):
        assert "has no domain" not in engine.log
        switch.turn_on(engine, domain=typed)
        assert engine.ask(f"[d for d in {names} if library.IsValidDomain(d.encode())]") == meant
        switch.write(0)
        switch.wait_for_results(count)
    assert 'MindIE has no domain "Reqest"' in engine.log


@pytest.mark.parametrize("home", ["~", "$HOME", " ${HOME}"])
def test_paths_may_begin_with_the_home_folder(start_engine, tmp_path, home):
    switch = Switch(tmp_path)
    engine = start_engine(
        {"HOME": str(tmp_path), "SERVICE_PROF_CONFIG_PATH": f"~/{switch.path.name}"}
    )
    wait_until(switch.path.exists, "the default file")
    switch.turn_on(engine, prof_dir=f"{home}/prof ")
    switch.write(0)
    (folder,) = switch.wait_for_results()
    assert (folder / "session.db").exists()


@pytest.mark.parametrize(("host", "npu"), [(2, 50), (50, 2), (-1, 50), (50, -1), (51, 50)])
def test_each_frequency_governs_its_own_counters(daemon, start_switched, switch, host, npu):
    def count(metric):
        sql = "SELECT count(*) FROM samples WHERE metric = ? AND NOT ifnull(device, 0)"
        return daemon.sql(sql, metric)[0][0]

    switch.turn_on(start_switched(), host_system_usage_freq=host, npu_memory_usage_freq=npu)
    wait_until(lambda: daemon.request("GET", "/sessions/latest").status == 200)
    wait_until(lambda: min(count("npu.aicore_util_pct"), count("host.memory_total_mib")) >= 40)
    summary = daemon.stop()

    for hz, metric in (host, "host.memory_used_mib"), (npu, "npu.hbm_used_mib"):
        if hz == 50:
            assert count(metric) >= 20
        elif hz == 2:
            assert 2 <= count(metric) <= 2 * summary["session"]["duration_s"] + 2
        else:
            assert count(metric) == 0
    assert ("outside 1 to 50" in warnings(summary)) == (host == 51)


@pytest.mark.parametrize("keys", [{"timelimit": 1}, {"profiler_step_num": 2}, {}])
def test_a_window_that_ends_otherwise_resets_enable(daemon, start_switched, switch, keys):
    engine = start_switched()
    switch.turn_on(engine, **keys)
    engine.serve()
    if not keys:
        daemon.stop()
    (folder,) = switch.wait_for_results()
    assert json.loads(switch.path.read_text()) == {"enable": 0, "prof_dir": "./prof"} | keys
    assert all((folder / name).exists() for name in TABLES)
    switch.turn_on(engine)


@pytest.mark.parametrize("daemon", ["recorder = 30s"], indirect=True)
def test_its_end_is_seen_while_the_flight_recorder_goes_on(daemon, start_switched, switch):
    engine = start_switched()
    switch.turn_on(engine, profiler_level="L0")
    assert not engine.is_on
    daemon.stop()

    switch.wait_for_results()
    assert json.loads(switch.path.read_text())["enable"] == 0
    assert engine.is_on, "the recorder must get the default level back"


def test_a_wrong_file_changes_nothing_and_is_reported(daemon, start_switched, switch):
    engine = start_switched()
    switch.turn_on(engine)
    for text, reason in [
        ('{"enable": 0, "prof_d', "not a whole JSON object"),
        ('{"enable": false}', '"enable" must be 0 or 1'),
        (" " * 70000, "64 KiB or larger"),
        ('{"enable": 0, "timelimit": "5"}', '"timelimit" must be'),
    ]:
        switch.path.write_text(text)
        wait_until(lambda reason=reason: reason in engine.log, reason)
        assert engine.is_on
    assert '"timelimit" must be' in warnings(daemon.stop())


def test_enable_waits_for_a_folder_and_a_daemon_and_an_exit_saves(daemon, start_switched, switch):
    daemon.terminate()
    switch.results.write_text("in the way")
    switch.write(1)
    engine = start_switched()
    wait_until(lambda: "cannot write to prof_dir" in engine.log, "the report")
    switch.results.unlink()
    wait_until(lambda: "cannot reach npuprofd" in engine.log, "the report")
    daemon.launch()
    wait_until(lambda: "recording session" in engine.log and engine.is_on, "the window")
    engine.serve()
    engine.close()
    (folder,) = switch.wait_for_results()
    assert query(folder / "session.db", "SELECT count(*) FROM requests") == [(len(LOAD),)]


def test_the_program_can_open_a_window_itself(start_engine):
    engine = start_engine()
    engine.ask("library.StartServerProfiler()")
    wait_until(lambda: "recording session" in engine.log, "the window")
    truth = engine.serve()
    engine.ask("library.StopServerProfiler()")
    found = wait_until(lambda: list(engine.home.glob(".ms_server_profiler/[0-9]*/session.db")))
    assert_requests(found[0], truth)


def test_the_library_needs_libc_alone_and_exports_the_vendors_names_alone(prefix):
    path = prefix / "lib/npuprof/mindie" / LIBRARY
    dynamic = subprocess.check_output(["readelf", "-d", path], text=True)
    needed = re.findall(r"NEEDED.*\[(.*?)[.-]", dynamic)
    assert set(needed) <= {"libc", "libpthread", "libdl", "ld", "libasan", "libubsan", "libtsan"}
    assert f"soname: [{LIBRARY}]" in dynamic
    assert "NODELETE" in dynamic
    symbols = subprocess.check_output(["nm", "-Dj", "--defined-only", path], text=True)
    vendors = """IsEnable IsValidDomain GetEnableDomainFilter StartSpan StartSpanWithName
        MarkSpanAttr EndSpan MarkEvent SpanEndEx MarkEventEx AddMetaInfo SetProfilerCurrentStep
        StartServerProfiler StopServerProfiler RegisterProfilerStartCallback
        RegisterProfilerStopCallback RegisterProfilerStartMetricCallback
        RegisterProfilerStopMetricCallback GetTorchProfilerEnable GetProfPath GetAclTaskTimeLevel
        GetAclProfAicoreMetrics GetTorchProfStepNum GetTorchProfStack GetTorchProfModules"""
    assert sorted(symbols.split()) == sorted(vendors.split())


@pytest.mark.parametrize("is_one_folder", [True, False])
def test_linking_is_reversible(prefix, link_drop_in, tmp_path, is_one_folder):
    home = tmp_path / "CANN 8.1"
    python_side, server_side = home / "aarch64-linux/lib64", home / "lib64"
    python_side.mkdir(parents=True)
    if is_one_folder:
        server_side.symlink_to(python_side)
    else:
        server_side.mkdir()
    (python_side / LIBRARY).write_text("the vendor's")
    before = sorted(home.rglob("*"))

    for _ in range(2):
        link_drop_in(ASCEND_HOME_PATH=str(home))
        for folder in python_side, server_side:
            assert (folder / LIBRARY).resolve() == prefix / "lib/npuprof/mindie" / LIBRARY
    for _ in range(2):
        link_drop_in("--undo", home)
        assert (python_side / LIBRARY).read_text() == "the vendor's"
        assert sorted(home.rglob("*")) == before


def test_linking_says_what_it_lacks(link_drop_in, tmp_path):
    assert "ASCEND_HOME_PATH is not set" in link_drop_in(status=1).stderr
    assert "has no lib64" in link_drop_in(tmp_path, status=1).stderr
    assert "Usage" in link_drop_in("--redo", status=2).stderr
