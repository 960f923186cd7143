"""npuprof reconcile. Each tester's file is written here from known times, in that tester's form."""

import json
import random
import sqlite3
import subprocess
import time
from contextlib import closing
from dataclasses import dataclass, replace
from statistics import mean

import numpy as np
import pytest
from pytest import approx

import vllm_server
from harness import ROOT

SECRET = "a private prompt"
ORIGIN_S = 1_700_000_000
FOREIGN_CLOCK_S = 987_654_321.5  # another host's perf_counter() when the window opened
QUEUE_MS, PREFILL_MS, TPOT_MS = 3, 20, 10


@dataclass
class Call:
    """One request. It takes `there_ms` to reach the engine, and each token `back_ms` to return."""

    id: str
    sent_s: float
    input: int
    output: int
    there_ms: float
    back_ms: float
    outcome: str = "finished"

    @property
    def ttft_s(self):
        return (self.there_ms + QUEUE_MS + PREFILL_MS + self.back_ms) / 1e3

    @property
    def e2e_s(self):
        return self.ttft_s + (self.output - 1) * TPOT_MS / 1e3


def calls(count=12, start_s=1.0, ids="cmpl-benchmark-serving{}-0", seed=1, output=None):
    rng = random.Random(seed)
    return [
        Call(
            id=ids.format(i) if ids else f"{rng.getrandbits(128):032x}",
            sent_s=start_s + 0.05 * i + rng.uniform(0, 0.04),
            input=64 if output else rng.randint(20, 200),
            output=output or rng.randint(2, 40),
            there_ms=rng.uniform(4, 6),
            back_ms=rng.uniform(1, 2),
        )
        for i in range(count)
    ]


def write_session(path, served, origin_s=ORIGIN_S):
    with closing(sqlite3.connect(path)) as db, db:
        db.executescript(
            "PRAGMA synchronous = OFF; PRAGMA application_id = 0x4e505550; PRAGMA user_version = 1;"
            + (ROOT / "daemon/store/schema.sql").read_text()
        )
        db.execute(
            "INSERT INTO session (id, state, level, origin_ns, duration_ns)"
            " VALUES ('s', 'complete', 'service', ?, 60e9)",
            [round(origin_s * 1e9)],
        )
        db.execute("INSERT INTO instances VALUES (1, 'tiny'), (2, 'other')")
        for call in served:
            arrived = round(call.sent_s * 1e9 + call.there_ms * 1e6)
            first = arrived + (QUEUE_MS + PREFILL_MS) * 10**6
            last = first + (call.output - 1) * TPOT_MS * 10**6
            row = {
                "instance": 2 if call.id.startswith("other") else 1,
                "name": call.id,
                "outcome": call.outcome,
                "arrived_ns": arrived,
                "first_seen_ns": arrived,
                "scheduled_ns": arrived + QUEUE_MS * 10**6,
                "first_token_ns": first,
                "last_token_ns": last,
                "finished_ns": last,
                "input_tokens": call.input,
                "output_tokens": call.output,
                "preemptions": 0,
                "logged_steps": 0,
                "is_unordered": 0,
            }
            db.execute(
                f"INSERT INTO request_rows ({','.join(row)}) VALUES (:{',:'.join(row)})", row
            )
    return path


def duration_s(sent):
    return max(call.sent_s + call.e2e_s for call in sent) - sent[0].sent_s


def latencies_s(sent):
    return {
        "ttft": [call.ttft_s for call in sent],
        "tpot": [TPOT_MS / 1e3] * len(sent),
        "e2e": [call.e2e_s for call in sent],
    }


def vllm_result(sent, detailed=True, clock_s=None, e2e_name="e2el"):
    result = {
        "request_rate": "inf",
        "num_prompts": len(sent),
        "duration": duration_s(sent) + 0.01,
        "completed": len(sent),
        "total_input_tokens": sum(call.input for call in sent),
        "total_output_tokens": sum(call.output for call in sent),
    }
    for name, values in latencies_s(sent).items():
        name = e2e_name if name == "e2e" else name
        result[f"mean_{name}_ms"] = 1e3 * mean(values)
        result[f"median_{name}_ms"] = 1e3 * np.median(values)
        result[f"p99_{name}_ms"] = 1e3 * np.percentile(values, 99)
    if detailed:
        result["input_lens"] = [call.input for call in sent]
        result["output_lens"] = [call.output for call in sent]
        result["ttfts"] = [call.ttft_s for call in sent]
        result["itls"] = [[TPOT_MS / 1e3] * (call.output - 1) for call in sent]
        result["generated_texts"] = [SECRET + ' "NaN" \\ \0 \ud83d 你好'] * len(sent)
        result["errors"] = [""] * len(sent)
    if clock_s is not None:
        result["start_times"] = [clock_s + call.sent_s for call in sent]
    return result


def sglang_result(sent, detailed=False):
    result = vllm_result(sent, detailed, e2e_name="e2e_latency")
    del result["num_prompts"]
    return result | {
        "request_rate": float("inf"),
        "concurrency": float("nan"),
        "server_info": {"random_seed": 2**70},
        "total_output_tokens_retokenized": result["total_output_tokens"] - 1,
    }


def guidellm_benchmark(sent, listed=None):
    def spread(values, scale=1):
        figures = {
            "mean": scale * mean(values),
            "median": scale * np.median(values),
            "count": len(values),
            "total_sum": scale * sum(values),
            "percentiles": {"p99": scale * max(values)},
        }
        return {"successful": figures}

    rows = [
        {
            "request_id": "guidellm's own",
            "response_id": call.id.removesuffix("-0"),
            "request_args": SECRET,
            "output": SECRET,
            "prompt_tokens": call.input,
            "output_tokens": call.output,
            "time_to_first_token_ms": 1e3 * call.ttft_s,
            "time_per_output_token_ms": 1e3 * call.e2e_s / call.output,
            "inter_token_latency_ms": TPOT_MS,
            "request_latency": call.e2e_s,
            "info": {"timings": {"request_start": ORIGIN_S + call.sent_s}},
        }
        for call in (sent if listed is None else listed)
    ]
    times = latencies_s(sent)
    return {
        "start_time": ORIGIN_S + sent[0].sent_s,
        "end_time": ORIGIN_S + sent[0].sent_s + duration_s(sent),
        "duration": duration_s(sent),
        "requests": {"successful": rows},
        "metrics": {
            "request_totals": {"successful": len(sent), "errored": 0, "incomplete": 0},
            "prompt_token_count": spread([call.input for call in sent]),
            "output_token_count": spread([call.output for call in sent]),
            "time_to_first_token_ms": spread(times["ttft"], 1e3),
            "inter_token_latency_ms": spread(times["tpot"], 1e3),
            "time_per_output_token_ms": spread([999]),
            "request_latency": spread(times["e2e"]),
        },
    }


def save(path, *results):
    path.write_text("\n".join(json.dumps(result) for result in results))
    return path


def save_evalscope(folder, sent, is_old=False):
    times = {name: mean(values) for name, values in latencies_s(sent).items()}
    medians = {name: np.median(values) for name, values in latencies_s(sent).items()}
    tokens = [round(mean(getattr(call, side) for call in sent), 4) for side in ("input", "output")]
    if is_old:
        summary = {
            "Time taken for tests (s)": duration_s(sent),
            "Succeed requests": len(sent),
            "Failed requests": 0,
            "Average latency (s)": times["e2e"],
            "Average time to first token (s)": times["ttft"],
            "Average time per output token (s)": times["tpot"],
            "Average input tokens per request": tokens[0],
            "Average output tokens per request": tokens[1],
        }
        row = {"TTFT (s)": medians["ttft"], "TPOT (s)": medians["tpot"], "ITL (s)": float("nan")}
    else:
        summary = {
            "Test Duration (s)": duration_s(sent),
            "Success Requests": len(sent),
            "Failed Requests": 0,
            "Avg Latency (s)": times["e2e"],
            "Avg TTFT (ms)": 1e3 * times["ttft"],
            "Avg TPOT (ms)": 1e3 * times["tpot"],
            "Avg Input Tokens": tokens[0],
            "Avg Output Tokens": tokens[1],
        }
        row = {"TTFT (ms)": 1e3 * medians["ttft"], "TPOT (ms)": 1e3 * medians["tpot"]}
    row |= {"Percentiles": "50%", "Latency (s)": medians["e2e"]}
    save(folder / "benchmark_percentile.json", [{"Percentiles": "10%", "Latency (s)": 0}, row])
    return save(folder / "benchmark_summary.json", summary)


def save_evalscope_database(folder, sent, clock_s=FOREIGN_CLOCK_S):
    with closing(sqlite3.connect(folder / "benchmark_data.db")) as db, db:
        db.execute(
            "CREATE TABLE result (request, start_time, success, latency, first_chunk_latency,"
            " prompt_tokens, completion_tokens)"
        )
        db.executemany(
            "INSERT INTO result VALUES (?, ?, 1, ?, ?, ?, ?)",
            [(SECRET, clock_s + c.sent_s, c.e2e_s, c.ttft_s, c.input, c.output) for c in sent],
        )
    return folder / "benchmark_data.db"


@pytest.fixture
def reconcile(npuprof, tmp_path):
    def run(served, file, *options, status=0, origin_s=ORIGIN_S):
        session = tmp_path / "session.db"
        session.unlink(missing_ok=True)
        write_session(session, served, origin_s)
        text = npuprof("reconcile", session, file, *options, status=status)
        data = npuprof("reconcile", session, file, *options, "--json", status=status)
        assert SECRET not in text.stdout + text.stderr + data.stdout + data.stderr
        return json.loads(data.stdout) | {"text": " ".join(text.stdout.split())}

    return run


WRITERS = {
    "vllm": lambda d, sent: save(d / "r.json", vllm_result(sent, detailed=False)),
    "vllm-detailed": lambda d, sent: save(d / "r.json", vllm_result(sent)),
    "sglang": lambda d, sent: save(d / "r.jsonl", sglang_result(sent)),
    "sglang-detailed": lambda d, sent: save(d / "r.jsonl", sglang_result(sent, detailed=True)),
    "evalscope": save_evalscope,
    "evalscope-1.1": lambda d, sent: save_evalscope(d, sent, is_old=True),
    "evalscope-percentiles": lambda d, sent: save_evalscope(d, sent).with_name(
        "benchmark_percentile.json"
    ),
    "evalscope-folder": lambda d, sent: save_evalscope(d, sent).parent,
    "evalscope-database": save_evalscope_database,
    "guidellm": lambda d, sent: save(d / "b.json", {"benchmarks": [guidellm_benchmark(sent)]}),
    "guidellm-totals": lambda d, sent: save(
        d / "b.json", {"benchmarks": [guidellm_benchmark(sent, listed=[])]}
    ),
}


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


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_saved_again_reads_the_same(reconcile, tmp_path, encoding):
    file = save(tmp_path / "r.json", vllm_result(calls()))
    expected = reconcile(calls(), file)
    file.write_text(json.dumps(vllm_result(calls()), indent=4).replace("\n", "\r\n"), encoding)

    assert reconcile(calls(), file) == expected


GOOD = json.dumps(vllm_result(calls()))
BAD_FILES = {
    "is empty": "",
    "is cut short at line 2": GOOD + "\n" + GOOD[: GOOD.index(SECRET) + len(SECRET)],
    "is not valid JSON at line 1": f'{{"a": "b" "{SECRET}"}}',
    "names a field twice": '{"completed": 1, "completed": 2}',
    "not the result of a load tester": '{"prompt": "hello"}',
    "'completed' is missing or": GOOD.replace('"completed": 12', '"completed": "a dozen"'),
    "'total_output_tokens' is missing or": GOOD.replace("total_output_tokens", "tokens"),
    "'output_lens' is missing or": GOOD.replace('"output_lens": [', '"output_lens": [1, '),
    "evalscope's benchmark_data.db": "SQLite format 3\0" + SECRET * 100,
}


@pytest.mark.parametrize("message", BAD_FILES)
def test_a_bad_file_is_refused_and_never_quoted(reconcile, tmp_path, message):
    (tmp_path / "r.json").write_text(BAD_FILES[message])

    assert message in reconcile(calls(), tmp_path / "r.json", status=1)["error"]["message"]


def test_a_missing_file_is_named(reconcile, tmp_path):
    message = reconcile(calls(), tmp_path / "absent.json", status=1)["error"]["message"]

    assert "absent.json: No such file" in message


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
