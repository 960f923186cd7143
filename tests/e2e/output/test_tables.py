"""The vendor's CSV tables, read as a script would, against the raw events."""

import ast
import csv
import io
import time
from datetime import datetime, timedelta, timezone

import numpy as np
import pytest
from pytest import approx

from scripted import AWKWARD_NAMES, Stage
from workloads import KV_BLOCKS, MS

KV = "total_blocks,used_blocks,free_blocks,blocks_allocated,blocks_freed,kvcache_usage_rate"
BATCH_HEADER = (
    "name,res_list,start_datetime,end_datetime,during_time(ms),batch_type,prof_id,batch_size,"
    "{kv}prefill_batch_size,decode_batch_size,prefill_scheduled_tokens,decode_scheduled_tokens,"
    "total_scheduled_tokens,dp_rank,{drafts}start_time(ms),end_time(ms)"
)
HEADERS = {
    "request.csv": "http_rid,start_datetime,recv_token_size,reply_token_size,execution_time(ms),"
    "queue_wait_time(ms),first_token_latency(ms),cache_hit_rate,start_time(ms),instance",
    "batch.csv": BATCH_HEADER.format(kv="", drafts=""),
    "kvcache.csv": f"name,start_time,{KV}",
    "request_summary.csv": "Metric,Average,Max,Min,P50,P90,P99",
    "batch_summary.csv": "Metric,Average,Max,Min,P50,P90,P99",
    "service_summary.csv": "Metric,Value",
}


@pytest.fixture
def stage(daemon, start_agent):
    return Stage(daemon, start_agent)


def read(stage, name):
    rows = list(csv.DictReader(io.StringIO(stage.get(name).decode(), newline="")))
    assert all(None not in row and None not in row.values() for row in rows)
    return rows


def numbers(row, *columns):
    return [None if row[name] in ("", "N/A") else float(row[name]) for name in columns]


def read_figures(stage, name):
    return {row["Metric"]: numbers(row, *list(row)[1:]) for row in read(stage, name)}


def figures(values):
    values = [value for value in values if value is not None]
    expected = [np.mean(values), *np.percentile(values, [100, 0, 50, 90, 99])]
    return approx(expected, abs=0.6e-4)


def unix_ms(date):
    shanghai = timezone(timedelta(hours=8))
    return (
        datetime.strptime(date, "%Y-%m-%d %H:%M:%S:%f").replace(tzinfo=shanghai).timestamp() * 1e3
    )


def test_empty_tables_have_their_headers_and_no_invented_figures(stage):
    stage.start()
    stage.stop()
    for name, header in HEADERS.items():
        assert stage.get(name).decode().splitlines()[0] == header
    assert read(stage, "request.csv") == []
    assert read_figures(stage, "request_summary.csv")["total_time (ms)"] == [None] * 6


def test_request_rows(stage):
    before_ms = time.time() * 1e3
    workload = stage.capture(seed=1)
    requests = sorted(workload.requests, key=lambda r: r.arrived or r.steps[0][0])
    rows = read(stage, "request.csv")

    assert [row["http_rid"] for row in rows] == [request.id for request in requests]
    for row, r in zip(rows, requests):
        hit_rate = None if r.cached_tokens is None else r.cached_tokens / r.input_tokens
        assert numbers(row, *list(row)[2:-2]) == approx(
            [r.input_tokens, r.output_tokens, r.e2e_ms, r.queue_ms, r.ttft_ms, hit_rate], abs=1e-8
        )
        assert row["instance"] == "m"
        if r.arrived:
            assert before_ms < float(row["start_time(ms)"]) < time.time() * 1e3
            assert unix_ms(row["start_datetime"]) == approx(float(row["start_time(ms)"]), abs=0.002)


def test_batch_and_kvcache_rows(stage):
    batches = stage.capture(seed=2).batches
    rows, kv_rows = read(stage, "batch.csv"), read(stage, "kvcache.csv")
    types = {"prefill": "Prefill", "decode": "Decode", "mixed": "Prefill, Decode"}
    used = [round(batch.kv_usage * KV_BLOCKS) for batch in batches]
    changes = [[None, None]] + [[max(0, d), max(0, -d)] for d in np.diff(used)]

    assert ",".join(rows[0]) == BATCH_HEADER.format(
        kv=f"{KV},", drafts="accepted_ratio,accepted_ratio_per_pos,"
    )
    assert len(rows) == len(kv_rows) == len(batches)
    for row, kv_row, batch, blocks, change in zip(rows, kv_rows, batches, used, changes):
        listed = [tuple(member.values()) for member in ast.literal_eval(row["res_list"])]
        assert sorted(listed) == sorted(
            (request.id, int(not is_prefill), tokens)
            for request, tokens, _, is_prefill in batch.members
        )
        start, end = numbers(row, "start_time(ms)", "end_time(ms)")
        assert end - start == approx(batch.step_ms, abs=0.002)
        assert row["batch_type"] == types[batch.phase]
        assert numbers(row, "during_time(ms)", "batch_size", "total_scheduled_tokens") == approx(
            [batch.step_ms, len(batch.members), batch.tokens]
        )
        accepted = batch.accepted_tokens / batch.draft_tokens if batch.draft_tokens else None
        assert numbers(row, "accepted_ratio") == approx([accepted])
        kv = [KV_BLOCKS, blocks, KV_BLOCKS - blocks, *change, batch.kv_usage]
        assert numbers(row, *KV.split(",")) == numbers(kv_row, *KV.split(",")) == approx(kv)


def test_summary_tables(stage):
    workload = stage.capture(seed=3)
    batches = workload.batches
    counted = [request for request in workload.requests if request.outcome != "failed"]
    finished = [request for request in counted if request.outcome == "finished"]

    def execution_ms(request):
        return sum(b.step_ms for b in batches if any(m[0] is request for m in b.members))

    assert read_figures(stage, "request_summary.csv") == {
        "first_token_latency (ms)": figures(r.ttft_ms for r in counted),
        "subsequent_token_latency (ms)": figures(
            gap / MS for r in counted for gap in np.diff([at for at, _ in r.steps])
        ),
        "total_time (ms)": figures(r.e2e_ms for r in finished),
        "exec_time (ms)": figures(map(execution_ms, finished)),
        "waiting_time (ms)": figures(r.queue_ms for r in counted),
        "input_token_num": figures(r.input_tokens for r in finished),
        "generated_token_num": figures(r.output_tokens for r in finished),
    }
    assert read_figures(stage, "batch_summary.csv") == {
        "prefill_batch_num": figures(sum(m[3] for m in b.members) or None for b in batches),
        "decode_batch_num": figures(sum(not m[3] for m in b.members) or None for b in batches),
        "prefill_exec_time (ms)": figures(b.step_ms for b in batches if b.phase != "decode"),
        "decode_exec_time (ms)": figures(b.step_ms for b in batches if b.phase == "decode"),
    }
    rates = stage.json("summary")["throughput"]
    prompts, replies = (rates[f"{kind}_tokens_per_s"] for kind in ("input", "output"))
    assert read_figures(stage, "service_summary.csv") == {
        "total_input_token_num": [round(prompts * rates["duration_s"])],
        "total_generated_token_num": [sum(r.output_tokens for r in workload.requests)],
        "generate_token_speed (token/s)": approx([replies], abs=0.6e-4),
        "generate_all_token_speed (token/s)": approx([prompts + replies], abs=0.6e-4),
    }


def test_awkward_ids_stay_text(stage):
    stage.capture_awkward_names()

    ids = [row["http_rid"] for row in read(stage, "request.csv")]
    assert ids == ["'" + name if name[0] in "=@" else name for name in AWKWARD_NAMES]
    (batch,) = read(stage, "batch.csv")
    assert [member["rid"] for member in ast.literal_eval(batch["res_list"])] == AWKWARD_NAMES
    assert [request["id"] for request in stage.json("requests")["requests"]] == AWKWARD_NAMES
