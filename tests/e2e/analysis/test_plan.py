"""`npuprof plan`, on sessions of vLLM's own schedulers in virtual time. A rerun is the truth."""

import json
import sqlite3
from contextlib import closing

import pytest

import plans
from command import Command
from vllm_server import RIG_DIR

pytestmark = pytest.mark.vllm

CLIENTS, RATE = {"clients": 12}, {"rate": 8}
TIGHT = {"num_gpu_blocks_override": 150, "max_num_seqs": 10}


@pytest.fixture(scope="module")
def engine(prefix, tmp_path_factory):
    with plans.virtual_engine(prefix, tmp_path_factory.mktemp("plan")) as engine:
        yield engine


@pytest.fixture(scope="module")
def npuprof(prefix, engine):
    return Command(prefix / "bin/npuprof", engine.daemon.env)


@pytest.fixture(scope="module")
def session(engine):
    return engine.record(plans.scenario(load=RATE))[0]


def edited(session, folder, *statements):
    path = folder / "edited.db"
    path.write_bytes(session.read_bytes())
    with closing(sqlite3.connect(path)) as db, db:
        for statement in statements:
            db.execute(statement)
    return path


@pytest.mark.parametrize(
    "scenario",
    [
        plans.scenario("sync", load=CLIENTS, max_num_batched_tokens=128, **TIGHT),
        plans.scenario("async", load=RATE, max_num_batched_tokens=256, **TIGHT),
        plans.scenario("sync", load=RATE | {"prefix": 64}, enable_prefix_caching=True),
        plans.scenario("ascend", load=CLIENTS, max_num_batched_tokens=1300, max_num_seqs=8),
        plans.scenario("ascend", load=CLIENTS, max_num_batched_tokens=1300, **TIGHT),
        plans.scenario("async", load={"rate": 16, "replicas": 2}),
        plans.scenario("async", load={"rate": 1, "requests": 40}),  # it is often idle
    ],
)
def test_the_model_forms_the_real_batches_and_tells_the_kind_of_load(engine, npuprof, scenario):
    session, real = engine.record(scenario)
    plan = npuprof.json("plan", session)

    assert plan["basis"]["same_steps"] == 1
    assert plan["basis"]["concurrency"] == scenario["load"].get("clients")
    if scenario["settings"]["num_gpu_blocks_override"] == TIGHT["num_gpu_blocks_override"]:
        assert npuprof.json("sql", session, "SELECT 1 FROM requests WHERE preemptions")
    for path in "tpot_ms/mean", "e2e_ms/mean", "throughput/output_tokens_per_s":
        assert plans.at(plan["measured"], path) == pytest.approx(plans.at(real, path), rel=1e-4)
        assert plans.at(plan["replayed"], path) == pytest.approx(plans.at(real, path), rel=0.1)


@pytest.mark.parametrize(
    ("load", "change"),
    [(CLIENTS, {"max_num_seqs": 4}), ({"clients": 24}, {"max_num_batched_tokens": 64})],
)
def test_a_prediction_comes_true(engine, npuprof, session, load, change):
    plan = npuprof.json("plan", session, *plans.options(load, **change))
    real = engine.run(plans.changed(plans.scenario(load=RATE), 1, load, **change))

    assert plan["changes"] == change
    assert real["ttft_ms"]["p50"] > 5 * plan["measured"]["ttft_ms"]["p50"]
    for path in "ttft_ms/p50", "tpot_ms/mean", "throughput/output_tokens_per_s":
        low, high = (plans.at(plan["predicted"]["interval"][end], path) for end in ("low", "high"))
        assert plans.at(plan["predicted"], path) == pytest.approx(plans.at(real, path), rel=0.1)
        assert low < plans.at(real, path) < high


def test_the_interval_allows_for_a_roofline_past_the_largest_step(engine, npuprof):
    base = plans.scenario(law="roofline", load={"clients": 24}, max_num_batched_tokens=128)
    change = {"max_num_batched_tokens": 1024}
    plan = npuprof.json("plan", engine.record(base)[0], *plans.options(**change))
    real = engine.run(plans.changed(base, 1, **change))["e2e_ms"]["mean"]
    predicted = plan["predicted"]

    assert (
        1.2 * predicted["e2e_ms"]["mean"] < real < predicted["interval"]["high"]["e2e_ms"]["mean"]
    )
    assert "To narrow it" in plan["to_narrow"]


def test_a_finding_gets_a_value_and_its_gain(engine, npuprof):
    base = plans.scenario(load={"rate": 3}, max_num_batched_tokens=64)
    session, measured = engine.record(base)
    finding = npuprof.json("diagnose", session)["findings"][0]
    gain = finding["gain"]
    real = engine.run(plans.changed(base, 0, **{gain["setting"]: gain["to"]}))["ttft_ms"]["p50"]

    assert (finding["rule"], gain["from"]) == ("token_budget_full", 64)
    assert real < measured["ttft_ms"]["p50"] / 2
    assert gain["predicted"]["ttft_ms"]["p50"] == pytest.approx(real, rel=0.25)
    assert "Raise max_num_batched_tokens from 64 to" in npuprof("diagnose", session).stdout


@pytest.mark.parametrize(("requests", "is_in_summary"), [(75, True), (150, False)])
def test_only_a_small_loads_summary_has_gains(engine, npuprof, tmp_path, requests, is_in_summary):
    base = plans.scenario(load=CLIENTS | {"requests": requests}, max_num_seqs=4)
    padding = "CREATE TABLE padding AS SELECT zeroblob(2 << 20)"  # so that answers are kept
    session = edited(engine.record(base)[0], tmp_path, padding)
    shown, diagnosed = (npuprof.json(verb, session)["findings"][0] for verb in ("show", "diagnose"))

    assert diagnosed["gain"]["to"] == 16  # the first doubling that has room for all 12 clients
    assert shown["gain"] == (diagnosed["gain"] if is_in_summary else None)


def assert_comes_true(predicted, real, share):
    for path in "tpot_ms/mean", "e2e_ms/mean", "ttft_ms/p50", "throughput/output_tokens_per_s":
        assert plans.at(predicted, path) == pytest.approx(plans.at(real, path), rel=share), path


def test_more_replicas_are_predicted(engine, npuprof, session):
    load = {"clients": 30, "replicas": 3}
    plan = npuprof.json("plan", session, *plans.options(load))

    real = engine.run(plans.changed(plans.scenario(), 1, load))
    assert_comes_true(plan["predicted"], real, 0.15)


def test_speculation_is_predicted(engine, npuprof):
    base, load = plans.scenario(load=RATE) | {"drafts": 3}, {"clients": 16}
    session, measured = engine.record(base)
    plan = npuprof.json("plan", session, *plans.options(load, max_num_seqs=8))

    assert measured["tpot_ms"]["mean"] < 18  # less than any step takes
    real = engine.run(plans.changed(base, 1, load, max_num_seqs=8))
    assert_comes_true(plan["predicted"], real, 0.1)


def test_another_rate_keeps_the_bursts_that_a_load_testers_seed_repeats(engine, npuprof):
    base = plans.scenario(load={"rate": 3, "seed": 3}, max_num_seqs=8)
    session, _ = engine.record(base)
    predicted = npuprof.json("plan", session, "--rate=5")["predicted"]
    real = engine.run(plans.changed(base, 1, {"rate": 5}))

    assert predicted["ttft_ms"]["p99"] == pytest.approx(real["ttft_ms"]["p99"], rel=0.15)
    low, high = (predicted["interval"][end]["ttft_ms"]["p99"] for end in ("low", "high"))
    assert low < real["ttft_ms"]["p99"] < high


@pytest.mark.parametrize(("left_ns", "replicas"), [("NULL", 2), (-1, 1)])
def test_a_restart_is_not_a_replica(npuprof, session, tmp_path, left_ns, replicas):
    other = (
        "INSERT INTO processes (id, instance, pid, joined_ns, left_ns, produced, stored) "
        f"SELECT 9, instance, 9, -2, {left_ns}, 0, 0 FROM processes"
    )
    path = edited(session, tmp_path, other, "INSERT INTO schedulers VALUES (9, 9, 0)")

    assert plans.ask(npuprof, path)["basis"]["replicas"] == replicas


def test_the_capacity_is_real_and_optimizing_raises_it(engine, npuprof):
    base = plans.scenario(load={"rate": 2.5}, max_num_seqs=4)
    session, _ = engine.record(base)
    plan = npuprof.json("plan", session, "--ttft-limit=1s", "--optimize", "--rate=20")
    capacity, optimized = plan["capacity"], plan["optimized"]

    def ttft_ms(rate, **settings):
        rerun = plans.changed(base, 1, {"rate": rate, "requests": 600}, **settings)
        return engine.run(rerun)["ttft_ms"]["p99"]

    per_s = capacity["requests_per_s"]
    assert ttft_ms(0.7 * per_s) < 1000 < ttft_ms(1.4 * per_s)
    assert (capacity["bound_by"], capacity["setting"]) == ("ttft_ms", "max_num_seqs")
    assert (capacity["replicas_needed"] - 1) * per_s < 20 <= capacity["replicas_needed"] * per_s
    assert ttft_ms(3 * per_s, **optimized["settings"]) < 1000
    assert f"--max-num-seqs={optimized['settings']['max_num_seqs']}" in optimized["flags"]
    assert "record a load" in plan["to_narrow"]
    assert optimized["flags"] in npuprof("plan", session, "--ttft-limit=1s", "--optimize").stdout


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ("max_seqs=4", "no setting 'max_seqs'"),
        ("replicas=2", "no setting 'replicas'"),
        ("kv_blocks=100", "no setting 'kv_blocks'"),
        ("max_num_seqs=many", "max_num_seqs"),
        ("max_num_batched_tokens=8", "below max_num_seqs"),
        ("num_gpu_blocks_override=4", "longest request"),
    ],
)
def test_an_impossible_change_lists_what_can_be_set(npuprof, session, change, message):
    error = npuprof.json("plan", session, "--set", change, status=2)["error"]["message"]

    assert message in error
    assert "can set max_num_seqs, max_num_batched_tokens" in error


@pytest.mark.parametrize(
    "change",
    ["tensor_parallel_size=4", "quantization=ascend", "enable_prefix_caching=true",
     "num_gpu_blocks_override=8000"],
)  # fmt: skip
def test_what_the_session_cannot_tell_gets_no_number(npuprof, session, change):
    plan = npuprof.json("plan", session, "--set", change, "--ttft-limit=1s", status=3)

    assert plan["cannot_tell"]
    assert (plan["predicted"], plan["capacity"]) == (None, None)


def test_the_cache_grows_by_the_cards_memory_and_no_further(npuprof, session, tmp_path):
    model = json.loads((RIG_DIR / "model/config.json").read_text())
    head = model.get("head_dim") or model["hidden_size"] // model["num_attention_heads"]
    block_mib = (
        2 * 4 * 16 * head * model["num_key_value_heads"] * model["num_hidden_layers"] / 2**20
    )
    series = "(1001, 'npu.hbm_total_mib', 0, NULL, 0), (1002, 'npu.hbm_used_mib', 0, NULL, 0)"
    card = edited(
        session,
        tmp_path,
        "DELETE FROM sample_rows",
        "UPDATE processes SET device = 0",
        "REPLACE INTO process_facts VALUES (1, 'setting.gpu_memory_utilization', 0.9)",
        f"INSERT INTO series VALUES {series}",
        "INSERT INTO sample_rows VALUES (1001, 0, 1024), (1002, 0, 924)",
    )
    grown = npuprof.json("plan", card, "--set=gpu_memory_utilization=0.95")["changes"]
    refusal = npuprof("plan", card, "--set=gpu_memory_utilization=1", status=2).stderr

    assert grown["num_gpu_blocks_override"] == 4000 + 0.05 * 1024 // block_mib
    assert f"at most {3999 + 100 // block_mib:.0f} blocks" in refusal


def test_without_a_block_size_only_the_cache_cannot_be_planned(npuprof, session, tmp_path):
    path = edited(session, tmp_path, "DELETE FROM process_facts WHERE key = 'setting.block_size'")
    plan = npuprof.json("plan", path, "--set=max_num_seqs=8")

    assert plan["predicted"] and plan["basis"]["settings"]["num_gpu_blocks_override"] is None
    assert "KV block" in npuprof("plan", path, "--set=num_gpu_blocks_override=900", status=3).stdout


def test_a_session_that_the_replay_does_not_match_gets_no_number(npuprof, session, tmp_path):
    late = "UPDATE request_rows SET first_token_ns = first_token_ns + 90e6 WHERE output_tokens > 9"
    plan = npuprof.json("plan", edited(session, tmp_path, late), "--rate=4", status=3)

    assert "does not match" in plan["cannot_tell"]
    assert plan["predicted"] is None


def test_a_sweep_names_its_best_phase_within_the_limits(npuprof, session, tmp_path):
    marks = "INSERT INTO mark_rows VALUES (0, 'slow'), (6e9, 'good'), (12e9, 'late')"
    late = "UPDATE request_rows SET arrived_ns = arrived_ns - 5e9 WHERE arrived_ns > 17e9"
    fewer = "DELETE FROM request_rows WHERE arrived_ns < 6e9 AND id % 2"
    sweep = edited(session, tmp_path, marks, late, fewer)
    plan = npuprof.json("plan", sweep, "--ttft-limit=1s", "--phase=good")

    assert (plan["phase"], plan["best_phase"]["name"]) == ("good", "good")


def test_the_route_gives_what_the_command_does(engine, npuprof):
    engine.record(plans.scenario(load=CLIENTS))
    answer = engine.daemon.get("/sessions/latest/plan", set="max_num_seqs=6", concurrency=8)
    words = ["--set", "max-num-seqs=6", "--concurrency", "8"]

    assert answer["predicted"]["ttft_ms"]["count"] == plans.LOAD["requests"]
    assert answer == npuprof.json("plan", "latest", *words)
    assert answer == npuprof.json("plan", engine.daemon.session_path(), *words)
