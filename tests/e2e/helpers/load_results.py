"""For tests of `npuprof reconcile`: a session and each tester's file, from the same known times."""

import io
import json
import random
import sqlite3
from contextlib import closing
from dataclasses import dataclass
from statistics import mean

import numpy as np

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
    prefill_ms: float = PREFILL_MS
    submitted_ms: float = None  # after its arrival, if the engine tells
    queued_ms: float = None

    @property
    def ttft_s(self):
        return (self.there_ms + QUEUE_MS + self.prefill_ms + self.back_ms) / 1e3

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
            "PRAGMA synchronous = OFF; PRAGMA application_id = 0x4e505550; PRAGMA user_version = 3;"
            + (ROOT / "daemon/session/schema.sql").read_text()
        )
        db.execute(
            "INSERT INTO session (id, state, level, origin_ns, duration_ns)"
            " VALUES ('s', 'complete', 'service', ?, 60e9)",
            [round(origin_s * 1e9)],
        )
        db.execute("INSERT INTO instances VALUES (1, 'tiny'), (2, 'other')")
        for call in served:
            arrived = round(call.sent_s * 1e9 + call.there_ms * 1e6)
            first = arrived + (QUEUE_MS + call.prefill_ms) * 10**6
            last = first + (call.output - 1) * TPOT_MS * 10**6
            row = {
                "instance": 2 if call.id.startswith("other") else 1,
                "name": call.id,
                "outcome": call.outcome,
                "arrived_ns": arrived,
                "first_seen_ns": arrived,
                "submitted_ns": call.submitted_ms and arrived + round(call.submitted_ms * 1e6),
                "queued_ns": call.queued_ms and arrived + round(call.queued_ms * 1e6),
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
            "output_tokens_per_second": spread([sum(c.output for c in sent) / duration_s(sent)]),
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


def save_aisbench(folder, sent, stage="total", counted=None):
    """Two processes, each with a database, and the lines in no order."""
    (folder / "db_data").mkdir(exist_ok=True)
    lines = []
    for name, share in ("a.db", sent[1::2]), ("b.db", sent[::2]):
        with closing(sqlite3.connect(folder / "db_data" / name)) as db, db:
            db.execute("CREATE TABLE numpy_store (id INTEGER PRIMARY KEY, arr_blob BLOB)")
            for call in share:
                times = FOREIGN_CLOCK_S / 1e3 + call.sent_s + np.array([0, call.ttft_s, call.e2e_s])
                np.save(blob := io.BytesIO(), times)
                row = db.execute("INSERT INTO numpy_store VALUES (NULL, ?)", [blob.getvalue()])
                lines.append(
                    {
                        "success": True,
                        "time_points": {"__db_ref__": row.lastrowid},
                        "input_tokens": call.input,
                        "output_tokens": call.output,
                        "input": [{"role": "user", "content": SECRET}],
                        "db_name": name,
                    }
                )
    save(folder / "gsm8k_details.jsonl", *lines)
    return save_aisbench_summary(folder, counted or sent, stage)


def save_aisbench_summary(folder, sent, stage="total"):
    totals = {
        "Benchmark Duration": f"{1e3 * duration_s(sent)} ms",
        "Failed Requests": 0,
        "Success Requests": len(sent),
        "Total Input Tokens": sum(call.input for call in sent),
        "Total Generated Tokens": sum(call.output for call in sent),
    }
    rows = ["Performance Parameters,Stage,Median,Average,N"] + [
        f"{name},{stage},{1e3 * np.median(times)} ms,{1e3 * mean(times)} ms,{len(sent)}"
        for name, times in zip(("TTFT", "TPOT", "E2EL"), latencies_s(sent).values())
    ]
    (folder / "gsm8k.csv").write_text("\n".join(rows))
    return save(folder / "gsm8k.json", {name: {stage: value} for name, value in totals.items()})


def reconciler(npuprof, tmp_path):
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
    "aisbench": save_aisbench,
    "aisbench-summary": save_aisbench_summary,
    "guidellm": lambda d, sent: save(d / "b.json", {"benchmarks": [guidellm_benchmark(sent)]}),
    "guidellm-totals": lambda d, sent: save(
        d / "b.json", {"benchmarks": [guidellm_benchmark(sent, listed=[])]}
    ),
}
