"""npuprof reconcile: which requests are compared, and where the time went."""

import json
import subprocess
import time
from dataclasses import replace
from itertools import cycle
from statistics import mean

import numpy as np
import pytest
from pytest import approx

import vllm_server
from load_results import (
    FOREIGN_CLOCK_S,
    PREFILL_MS,
    QUEUE_MS,
    SECRET,
    TPOT_MS,
    WRITERS,
    calls,
    guidellm_benchmark,
    latencies_s,
    reconciler,
    save,
    save_evalscope,
    save_evalscope_database,
    sglang_result,
    vllm_result,
)


@pytest.fixture
def reconcile(npuprof, tmp_path):
    return reconciler(npuprof, tmp_path)


@pytest.mark.parametrize("form", WRITERS)
def test_each_testers_file_gives_the_known_figures(reconcile, tmp_path, form):
    sent = calls()
    warm_up = replace(sent[0], id="cmpl-4f2a-0", sent_s=0.1)
    result = reconcile([warm_up, *sent], WRITERS[form](tmp_path, sent))

    assert form.split("-")[0] in result["tool"].lower()
    assert result["counts_agree"]
    assert result["left_out"]["before"] == 1
    assert "warm-up" in result["text"]
    for side in result["client"], result["server"]:
        assert side["requests"] == 12
        assert side["input_tokens"] == sum(call.input for call in sent)
        assert side["output_tokens"] == sum(call.output for call in sent)
        assert side["tpot_ms"]["mean"] == approx(TPOT_MS)
    for name, values in latencies_s(sent).items():
        assert result["client"][f"{name}_ms"]["mean"] == approx(1e3 * mean(values))
        assert result["client"][f"{name}_ms"]["p50"] == approx(1e3 * np.median(values))
    assert result["server"]["ttft_ms"]["p99"] == approx(QUEUE_MS + PREFILL_MS)

    parts = result["breakdown"]
    there, back = mean(call.there_ms for call in sent), mean(call.back_ms for call in sent)
    assert parts["outside_engine_ms"] == approx(there + back)
    assert (parts["queue_ms"], parts["prefill_ms"]) == approx((QUEUE_MS, PREFILL_MS))
    assert parts["stream_lag_ms"] == approx(0, abs=1e-6)
    assert parts["before_engine_ms"]["at_least"] <= there <= parts["before_engine_ms"]["at_most"]
    assert parts["after_engine_ms"]["at_least"] <= back <= parts["after_engine_ms"]["at_most"]


@pytest.mark.parametrize(
    ("told", "expected"),
    [
        ([(0.5, 2)], (0.5, 1.5, 1)),
        ([(None, 2)], (None, 2, 1)),
        ([(0.5, None)], (0.5, None, 2.5)),
        ([(None, None)], (None, None, 3)),
        ([(0.5, 2), (None, None)], (0.25, 0.75, 2)),
    ],
)
def test_the_three_waits_add_up_whatever_the_engine_tells(reconcile, tmp_path, told, expected):
    served = [
        replace(call, submitted_ms=submitted, queued_ms=queued)
        for call, (submitted, queued) in zip(calls(), cycle(told))
    ]
    result = reconcile(served, WRITERS["vllm"](tmp_path, served))
    parts = result["breakdown"]

    assert (parts["frontend_ms"], parts["pickup_ms"], parts["queue_ms"]) == approx(expected)
    assert parts["prefill_ms"] == approx(PREFILL_MS)
    assert ("front end" in result["text"]) == (expected[0] is not None)
    assert ("pickup" in result["text"]) == (expected[1] is not None)


@pytest.mark.parametrize("clock", ["wall", "monotonic"])
def test_a_shared_clock_tells_before_from_after(reconcile, tmp_path, clock):
    sent = calls()
    wall_s, monotonic_s = min(
        ((time.monotonic(), time.time(), time.monotonic()) for _ in range(100)),
        key=lambda reading: reading[2] - reading[0],
    )[1:]
    file = save(
        tmp_path / "r.json", vllm_result(sent, clock_s=wall_s if clock == "wall" else monotonic_s)
    )
    parts = reconcile(sent, file, origin_s=wall_s)["breakdown"]

    assert parts["before_engine_ms"]["mean"] == approx(mean(c.there_ms for c in sent), abs=0.1)
    assert parts["after_engine_ms"]["mean"] == approx(mean(c.back_ms for c in sent), abs=0.1)


def test_a_foreign_clock_gives_the_bounds_that_causality_allows(reconcile, tmp_path):
    sent = calls()
    result = reconcile(sent, save(tmp_path / "r.json", vllm_result(sent, clock_s=FOREIGN_CLOCK_S)))
    there, back = [call.there_ms for call in sent], [call.back_ms for call in sent]

    assert result["breakdown"]["before_engine_ms"] == {
        "mean": None,
        "at_least": approx(mean(there) - min(there), abs=0.01),
        "at_most": approx(mean(there) + min(back), abs=0.01),
    }
    assert "The two ranges add up to" in result["text"]


@pytest.mark.parametrize(
    "ids",
    [
        "cmpl-benchmark-serving{}-0",
        "chatcmpl-benchmark-serving{}",
        "cmpl-bench-0a1b2c3d-{}-0-12345678",
        "chatcmpl-bench-0a1b2c3d-{}-9f8e7d6c",
    ],
)
def test_ids_pick_the_test_out_of_other_traffic(reconcile, tmp_path, ids):
    sent = calls(ids=ids)
    others = calls(5, start_s=1.1, ids="cmpl-someone{}-0", seed=2)
    result = reconcile(sent + others, save(tmp_path / "r.json", vllm_result(sent)))

    assert (result["matched_by"], result["left_out"]["during"]) == ("id", 5)
    assert {row["id"]: row["outside_engine_ms"] for row in result["requests"]} == {
        call.id: approx(call.there_ms + call.back_ms) for call in sent
    }
    worst = max(sent, key=lambda call: call.there_ms + call.back_ms)
    assert f"DIFFERENCE {worst.id} " in result["text"]


@pytest.mark.parametrize("form", ["vllm", "vllm-detailed", "sglang", "evalscope-database"])
@pytest.mark.parametrize("stage", range(3))
def test_one_stage_of_a_sweep_is_found(reconcile, tmp_path, form, stage):
    """Every request has the same lengths, and ids recur, so only times tell the stages apart."""
    stages = [
        [
            replace(call, sent_s=10 * (i + 1) + call.sent_s * (i + 1), there_ms=call.there_ms + i)
            for call in calls(output=16, seed=i)
        ]
        for i in range(3)
    ]
    served = [
        call
        for sent in stages
        for call in [replace(sent[0], id="cmpl-test-0", sent_s=sent[0].sent_s - 0.3), *sent]
    ]
    result = reconcile(served, WRITERS[form](tmp_path, stages[stage]))

    assert (result["left_out"]["before"], result["left_out"]["after"]) == (
        13 * stage + 1,
        13 * (2 - stage),
    )


def test_runs_of_one_file_are_chosen(reconcile, npuprof, tmp_path):
    first, second = calls(5, ids=None), calls(7, start_s=5, ids=None, seed=2)
    file = save(tmp_path / "r.jsonl", sglang_result(first), sglang_result(second))

    last = reconcile(first + second, file)
    assert (last["run"], last["runs"], last["server"]["requests"]) == (2, 2, 7)
    assert reconcile(first + second, file, "--run", "1")["left_out"]["after"] == 7
    refused = npuprof("reconcile", tmp_path / "session.db", file, "--run", "3", status=2)
    assert "no run 3" in refused.stderr


def test_guidellm_warm_up_and_samples(reconcile, tmp_path):
    warm_up, sent = calls(3, start_s=0.1, ids="chatcmpl-w{}x"), calls(start_s=2, ids="cmpl-{}x-0")
    whole = save(tmp_path / "a.json", {"benchmarks": [guidellm_benchmark(sent, warm_up + sent)]})
    sample = save(tmp_path / "b.json", {"benchmarks": [guidellm_benchmark(sent, sent[::4])]})

    assert len(reconcile(warm_up + sent, whole)["requests"]) == 12
    result = reconcile(warm_up + sent, sample)
    assert (result["server"]["requests"], result["breakdown"]["requests"]) == (12, 3)


def test_an_id_that_every_request_has_joins_none(reconcile, tmp_path):
    sent = calls(ids="chatcmpl-one-header-for-all")
    file = save(tmp_path / "b.json", {"benchmarks": [guidellm_benchmark(sent)]})
    result = reconcile(sent, file)

    assert (result["matched_by"], result["requests"]) == ("all", [])
    assert result["server"]["output_tokens"] == sum(call.output for call in sent)
    assert set(result["left_out"].values()) == {0}


def test_a_database_of_another_run_beside_the_summary_is_not_used(reconcile, tmp_path):
    sent = calls(ids=None)
    save_evalscope_database(tmp_path, calls(seed=9))

    assert reconcile(sent, save_evalscope(tmp_path, sent))["counts_agree"]


def test_failures_template_tokens_and_instances_are_accounted_for(reconcile, tmp_path):
    sent = calls(ids=None)
    result = vllm_result(sent)
    for name in "input_lens", "output_lens", "ttfts":
        result[name].append(0)
    result["itls"].append([])
    result["errors"].append(SECRET)
    served = [replace(call, input=call.input + 7) for call in sent]
    served += [replace(sent[0], outcome="aborted"), *calls(4, ids="other-{}x")]
    answer = reconcile(served, save(tmp_path / "r.json", result), "--instance", "tiny")

    assert (answer["client"]["failed"], answer["server"]["failed"]) == (1, 1)
    assert "7 more input tokens for each request" in answer["text"]


def test_a_slow_client_is_named(reconcile, tmp_path):
    sent = [replace(call, there_ms=50) for call in calls()]
    quick = reconcile(calls(), WRITERS["vllm"](tmp_path, calls()))

    assert "spent outside the engine" not in quick["text"]
    assert "spent outside the engine" in reconcile(sent, WRITERS["vllm"](tmp_path, sent))["text"]


def test_a_window_that_cut_the_test_is_inconclusive(reconcile, tmp_path):
    sent = calls()
    served = [*sent[:8], replace(sent[8], outcome="partial")]

    totals = reconcile(served, WRITERS["vllm"](tmp_path, sent), status=3)
    assert "lacks 4 of the client's 12" in totals["text"]
    assert totals["left_out"]["partial"] == 1
    assert totals["breakdown"] is None
    detailed = reconcile(served, WRITERS["vllm-detailed"](tmp_path, sent), status=3)
    assert detailed["breakdown"]["requests"] == 8


@pytest.mark.parametrize("served", [[], calls(seed=5)])
def test_a_file_of_another_run_is_inconclusive(reconcile, tmp_path, served):
    result = reconcile(served, WRITERS["vllm-detailed"](tmp_path, calls()), status=3)

    assert "another run" in result["text"]
    assert result["breakdown"] is None


@pytest.mark.vllm
def test_real_vllm_bench_serve(npuprof, daemon, tmp_path):
    """Once through the engine's own port, as --profile does it, and once under `npuprof run`."""
    folder = tmp_path / "profiles"
    env = daemon.env | {"VLLM_SERVICE_PROFILER_DIR": str(folder)}
    with vllm_server.Server(env, tmp_path / "vllm.log") as server:
        server.wait_until_ready()
        bench = [vllm_server.RIGS / "vllm-cpu/bench.sh", str(server.port), "--request-rate", "20"]
        bench += ["--random-range-ratio", "0.5", "--save-result", "--result-dir", tmp_path]
        detailed = ["--profile", "--save-detailed", "--result-filename", "detailed.json"]
        subprocess.run([*bench, *detailed], check=True, timeout=vllm_server.PATIENCE_S)
        npuprof.using(daemon)("run", "--", *bench, "--result-filename", "totals.json")

    (session,) = folder.glob("*/session.db")
    profiled = npuprof.json("reconcile", session, tmp_path / "detailed.json")
    wrapped = npuprof.using(daemon).json("reconcile", "latest", tmp_path / "totals.json")

    for result, file in (profiled, "detailed.json"), (wrapped, "totals.json"):
        client = json.loads((tmp_path / file).read_text())
        assert result["server"]["requests"] == client["completed"] == 20
        assert result["server"]["input_tokens"] == client["total_input_tokens"]
        assert result["server"]["output_tokens"] == client["total_output_tokens"]
        assert 0 < result["breakdown"]["outside_engine_ms"] < client["mean_ttft_ms"]
    assert (profiled["matched_by"], profiled["left_out"]["before"]) == ("id", 0)
    assert len(profiled["requests"]) == 20
    assert all(request["outside_engine_ms"] > 0 for request in profiled["requests"])
    assert wrapped["left_out"]["before"] == 1
