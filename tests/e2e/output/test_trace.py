"""The trace, as Perfetto's own trace processor reads it."""

import gzip
import json
import random
import time
from collections import Counter

import pytest

from perfetto import load
from scripted import AWKWARD_NAMES, Stage
from workloads import MS, US


@pytest.fixture
def stage(daemon, start_agent):
    return Stage(daemon, start_agent)


def events(stage, phase, **parameters):
    trace = stage.json("trace_view.json", **parameters)
    return [event for event in trace["traceEvents"] if event["ph"] == phase]


def stages(request, end):
    first_token = request.steps[0][0] if request.steps else None
    submitted = request.submitted or request.arrived
    edges = [request.arrived, submitted, request.queued or submitted, request.scheduled]
    edges += [first_token, request.finished or end]
    for i, name in enumerate(["frontend", "pickup", "queue", "prefill", "decode"]):
        until = edges[i + 1] or edges[-1]
        if edges[i] and until > edges[i]:
            yield name, edges[i], until - edges[i]


def test_perfetto_shows_each_request_and_batch_to_the_nanosecond(stage, tmp_path):
    workload = stage.capture(seed=1, wait_for_power=True)
    origin = stage.origin(workload)
    end = origin + round(stage.json("summary")["session"]["duration_s"] * 1e9)
    found = load(stage.get("trace_view.json"), tmp_path)

    assert Counter(name for name, *_ in found["request"]) == Counter(
        request.id for request in workload.requests
    )
    assert {parent for *_, parent in found["request"] + found["batch"]} == {""}
    assert sorted(found["batch"]) == sorted(
        (f"{b.phase} batch", b.start - origin, b.end - b.start, "") for b in workload.batches
    )
    cut = {request.id for request in workload.requests if request.is_cut}
    assert sorted(row for row in found["stage"] if row[2] and row[3] not in cut) == sorted(
        (name, start - origin, duration, request.id)
        for request in workload.requests
        if not request.is_cut
        for name, start, duration in stages(request, end)
    )
    assert [
        ts for name, ts, _, parent in found["stage"] if (name, parent) == ("queue", "queued")
    ] == [0]
    assert sorted(ts for name, ts, *_ in found["stage"] if name == "preempted") == sorted(
        moment - origin for request in workload.requests for moment in request.preempted
    )
    counters = {(group, name): count for name, _, count, group in found["counter"]}
    assert (
        counters["NPU 0 (simulated)", "npu.power_w (simulated) value"]
        == (stage.json("samples", metric="npu.power_w", device=0, **{"from": 0})["total"])
    )
    assert [n for (_, name), n in counters.items() if name == "kv_usage value"] == [
        len(workload.batches)
    ]


def test_perfetto_shows_nested_overlapping_and_open_spans(stage, tmp_path):
    engine = stage.engine("m")
    stage.start()
    rng, start = random.Random(1), time.monotonic_ns()
    tangled = [
        (start + rng.randrange(5 * MS), rng.randrange(2) * rng.randrange(MS)) for _ in range(500)
    ]
    nested = [["span_begin", ["step"], {}], ["span_begin", ["layer"], {}]] + [
        ["span_end", [], {}]
    ] * 2
    engine.play(
        [["span_record", ["tangled", at, at + length, {"n": 1}], {}] for at, length in tangled]
        + [["batch_begin", [[["r", 1, 1, False]]], {"time_ns": start + i * US}] for i in (0, 1)]
        + [["batch_end", [], {"time_ns": start + MS}]] * 2,
        until=start + 6 * MS,
    )
    engine.play([["span_begin", ["forever"], {}], *nested * 100])
    stage.mark("here")
    stage.stop()
    found = load(stage.get("trace_view.json"), tmp_path)

    spans = found["span"]
    assert Counter((name, parent) for name, *_, parent in spans if name != "tangled") == {
        ("forever", ""): 1,
        ("step", "forever"): 100,
        ("layer", "step"): 100,
    }
    assert sorted(dur for name, _, dur, _ in spans if name == "tangled") == sorted(
        length for _, length in tangled
    )
    ((origin,),) = stage.sql("SELECT origin_ns FROM session")
    assert sorted(row[:3] for row in spans if row[0] != "forever") == sorted(
        stage.sql("SELECT name, start_ns - ?, end_ns - start_ns FROM spans", origin)
    )
    assert sorted(row[2:] for row in found["batch"]) == [(MS - US, ""), (MS, "")]
    assert [name for name, *_ in found["mark"]] == ["here"]


def test_an_empty_trace_loads(stage, tmp_path):
    stage.start()
    stage.stop()
    assert load(stage.get("trace_view.json", layers="requests"), tmp_path) == {}


def test_batches_carry_their_details(stage):
    batches = stage.capture(seed=2).batches
    details = [event["args"] for event in events(stage, "X") if event["cat"] == "batch"]

    assert len(details) == len(batches)
    for args, batch in zip(details, batches):
        lengths = map(int, args["sequence_lengths"].split(", "))
        assert dict(zip(args["request_ids"].split(", "), lengths)) == {
            request.id: length for request, _, length, _ in batch.members
        }
        assert (args["phase"], args["size"]) == (batch.phase, len(batch.members))


def test_a_trace_is_cut_by_range_instance_and_layer(stage, tmp_path):
    engines = [stage.engine("a"), stage.engine("b")]
    stage.start()
    _, workload = (engine.serve(seed) for seed, engine in enumerate(engines))
    stage.stop()

    origin = stage.origin(workload)
    first, last = (workload.batches[i].start + 50 * US - origin for i in (100, 120))
    cut = {"from": first / 1e9, "to": last / 1e9}
    found = load(stage.get("trace_view.json", **cut), tmp_path)
    assert len(found["batch"]) == 21
    assert min(ts for _, ts, *_ in found["batch"] + found["request"]) == first
    assert max(ts + dur for _, ts, dur, _ in found["batch"] + found["request"]) == last

    slices = events(stage, "X", instance="b", layers="batches")
    assert len(slices) == len(workload.batches)
    assert not any("request_ids" in event["args"] for event in slices)
    assert events(stage, "C", layers="requests,members,spans") == []

    whole = stage.get("trace_view.json")
    assert gzip.decompress(stage.get("trace_view.json.gz")) == whole
    assert stage.get("overview_trace_view.json") == whole


def test_an_overview_puts_sessions_on_one_clock(stage, tmp_path):
    engine = stage.engine("m")
    workloads, origins = [], []
    for seed in range(2):
        stage.start()
        workloads.append(engine.serve(seed))
        stage.stop()
        origins.append(stage.origin(workloads[-1]))
    exported = stage.daemon.cli("export", "-i", stage.daemon.state, "-o", tmp_path / "out")
    assert exported.returncode == 0, exported.stderr
    found = load((tmp_path / "out/overview_trace_view.json").read_bytes(), tmp_path)

    # Each session reads the wall clock for itself, so they agree only so far.
    starts = [batch.start - origins[0] for workload in workloads for batch in workload.batches]
    assert sorted(ts for _, ts, *_ in found["batch"]) == pytest.approx(starts, abs=50 * MS)


def test_awkward_names_stay_text(stage, tmp_path):
    stage.capture_awkward_names()
    trace = stage.get("trace_view.json")
    found = load(trace, tmp_path)

    for category in "request", "span":
        assert sorted(name for name, *_ in found[category]) == sorted(AWKWARD_NAMES)
    spans = [event for event in json.loads(trace)["traceEvents"] if event.get("cat") == "span"]
    assert all(span["args"] == {span["name"]: span["name"]} for span in spans)


def test_every_event_is_of_a_phase_that_mindstudio_insight_reads(stage):
    stage.capture(seed=1)

    assert {event["ph"] for event in stage.json("trace_view.json")["traceEvents"]} <= set("MXICstf")
    assert {event["name"] for event in events(stage, "I")} == {"preempted"}
