"""The summary, the timeline, the pages and the SQL views against arithmetic and numpy."""

import time
from collections import Counter

import numpy as np
import pytest
from pytest import approx

from scripted import Stage
from workloads import MS, US

LATENCIES = ("ttft_ms", "tpot_ms", "frontend_ms", "pickup_ms", "queue_ms", "e2e_ms")
LIMITS = {"ttft_limit": "2ms", "tpot_limit": "0.35ms"}


@pytest.fixture
def stage(daemon, start_agent):
    return Stage(daemon, start_agent)


def close_to(expected):
    return approx(expected, abs=1e-6)


def distribution(values):
    values = [value for value in values if value is not None]
    names = ("mean", "min", "p50", "p90", "p99", "max")
    if not values:
        return {"count": 0, **dict.fromkeys(names)}
    figures = [np.mean(values), *np.percentile(values, [0, 50, 90, 99, 100])]
    return close_to({"count": len(values), **dict(zip(names, figures))})


def tally(values):
    figures = {"mean": np.mean(values), "min": min(values), "max": max(values)}
    return close_to({"count": len(values), **figures})


def gaps(requests):
    """(end, milliseconds) of each gap between two steps."""
    return [
        (later, (later - earlier) / MS)
        for request in requests
        if request.outcome != "failed"
        for (earlier, _), (later, _) in zip(request.steps, request.steps[1:])
    ]


def check_requests(figures, requests):
    counted = [request for request in requests if request.outcome != "failed"]
    whole = [request for request in requests if request.outcome != "partial"]
    finished = [request for request in requests if request.outcome == "finished"]
    good = [r for r in finished if r.ttft_ms <= 2 and (r.tpot_ms or 0) <= 0.35]
    tokens = {
        "input_tokens": sum(request.input_tokens for request in finished),
        "output_tokens": sum(request.output_tokens for request in finished),
    }

    counts = {**Counter(request.outcome for request in requests), **tokens}
    assert {name: figures["requests"][name] for name in counts} == counts
    assert figures["requests"]["finish_reasons"] == Counter(request.reason for request in whole)
    for name in LATENCIES:
        assert figures[name] == distribution(getattr(request, name) for request in counted), name
    assert figures["itl_ms"] == distribution(ms for _, ms in gaps(requests))
    rates = figures["throughput"]
    good_tokens = sum(request.output_tokens for request in good)
    assert 0 < len(good) < len(finished)
    assert figures["goodput"] == approx(
        {
            "ttft_limit_ms": 2,
            "tpot_limit_ms": 0.35,
            "requests": len(good),
            "share": len(good) / len(whole),
            "requests_per_s": rates["requests_per_s"] * len(good) / len(finished),
            "output_tokens_per_s": rates["output_tokens_per_s"]
            * good_tokens
            / tokens["output_tokens"],
        },
        abs=1e-5,
    )


def check_work(figures, requests, batches):
    """Each workload is cut off in full swing, so this is live traffic."""
    unanswered = [r for r in requests if not r.steps and not r.finished and not r.preempted]
    chunks = [tokens for b in batches for r, tokens, *_ in b.members if r in unanswered]
    prompts = [
        r.input_tokens if r.steps else r.cached_tokens if r in unanswered else 0 for r in requests
    ]
    work = {
        "requests": sum(request.is_completed for request in requests),
        "input_tokens": sum(filter(None, prompts)) + sum(chunks),
        "output_tokens": sum(request.output_tokens for request in requests),
    }
    rates = figures["throughput"]
    assert {name: rates[f"{name}_per_s"] * rates["duration_s"] for name in work} == approx(
        work, abs=0.1
    )


def check_engine(figures, requests, batches):
    assert figures["batches"]["count"] == len(batches)
    for phase in "prefill", "decode", "mixed":
        alike = [batch for batch in batches if batch.phase == phase]
        assert figures["batches"][phase] == {
            "count": len(alike),
            "size": distribution(len(batch.members) for batch in alike),
            "tokens": distribution(batch.tokens for batch in alike),
            "step_ms": distribution(batch.step_ms for batch in alike),
        }
    assert figures["batches"]["running"] == tally([len(batch.members) for batch in batches])
    assert figures["batches"]["waiting"] == tally([batch.waiting for batch in batches])
    assert figures["batches"]["kv_usage"] == tally([batch.kv_usage for batch in batches])
    assert figures["preemptions"] == {
        "count": sum(len(request.preempted) for request in requests),
        "requests": sum(bool(request.preempted) for request in requests),
    }
    told = [request for request in requests if request.cached_tokens is not None]
    assert figures["prefix_cache"]["hit_rate"] == close_to(
        sum(r.cached_tokens for r in told) / sum(r.input_tokens for r in told)
    )
    assert figures["speculation"]["acceptance_rate"] == close_to(
        sum(b.accepted_tokens for b in batches) / sum(b.draft_tokens for b in batches)
    )


def check_figures(figures, workloads):
    requests = [request for workload in workloads for request in workload.requests]
    check_requests(figures, requests)
    batches = [batch for workload in workloads for batch in workload.batches]
    check_work(figures, requests, batches)
    check_engine(figures, requests, batches)


def test_scripted_times_give_the_figures_of_arithmetic(stage):
    engine = stage.engine("m", {"engine": "toy", "engine_version": "1.2", "setting.seqs": "8"})
    stage.start()
    start = time.monotonic_ns()
    calls = []
    # Request i of 1 to 5 arrives at i ms and queues for as long. Its first token takes 10 i ms,
    # and four more follow 2 i ms apart.
    for i in range(1, 6):
        arrived = start + i * MS
        first = arrived + 10 * i * MS
        calls.append(["request_arrived", [f"r{i}", 100], {"time_ns": arrived}])
        calls.append(["request_scheduled", [f"r{i}"], {"time_ns": arrived + i * MS}])
        for step in range(5):
            calls.append(["request_tokens", [f"r{i}", 1], {"time_ns": first + step * 2 * i * MS}])
        calls.append(["request_finished", [f"r{i}", "length"], {"time_ns": first + 8 * i * MS}])
    engine.play(calls)
    summary = stage.stop()

    def scaled(unit, count=5):
        figures = {"mean": 3, "min": 1, "p50": 3, "p90": 4.6, "p99": 4.96, "max": 5}
        return {"count": count, **{name: unit * value for name, value in figures.items()}}

    assert summary["ttft_ms"] == close_to(scaled(10))
    assert summary["queue_ms"] == close_to(scaled(1))
    assert summary["tpot_ms"] == close_to(scaled(2))
    assert summary["e2e_ms"] == close_to(scaled(18))
    assert summary["itl_ms"] == close_to({**scaled(2, count=20), "p90": 10, "p99": 10})
    assert summary["throughput"]["output_tokens_per_s"] == close_to(25 / 0.094)
    assert summary["receipt"]["events"] == {"produced": 40, "stored": 40, "dropped": 0}
    assert (summary["goodput"], summary["phases"]) == (None, [])
    for limit in {"ttft_limit": "30ms"}, {"tpot_limit": "6ms"}:  # which the third just meets
        assert stage.json("summary", **limit)["goodput"]["requests"] == 3
    (instance,) = summary["instances"]
    assert (instance["engine"], instance["engine_version"]) == ("toy", "1.2")
    assert instance["settings"] == {"seqs": "8"}
    assert instance["ttft_ms"] == summary["ttft_ms"]


def test_a_window_without_requests_has_no_figures(stage):
    stage.start()
    summary = stage.stop()
    assert summary["ttft_ms"] == summary["itl_ms"] == distribution([])
    assert set(summary["throughput"].values()) == {None}
    assert summary["energy"] is None
    assert sum("no agent" in warning for warning in summary["receipt"]["warnings"]) == 1


@pytest.mark.parametrize("seed", range(5))
def test_figures_agree_with_numpy(stage, seed):
    workload = stage.capture(seed)
    summary = stage.json("summary", **LIMITS)
    check_figures(summary, [workload])

    end = stage.origin(workload) + round(summary["session"]["duration_s"] * 1e9)
    unfinished = [request for request in workload.requests if request.finished is None]
    waiting = [request for request in unfinished if not request.steps]
    for name, requests in ("unfinished", unfinished), ("waiting", waiting):
        oldest = max(((end - request.arrived) / MS for request in requests), default=None)
        assert summary["requests"][name] == len(requests)
        assert summary["requests"][f"oldest_{name}_ms"] == close_to(oldest)


def test_instances_and_phases_have_their_own_figures(stage):
    engines = [stage.engine("a"), stage.engine("b")]
    stage.start()
    phases = {}
    for number, name in enumerate([None, "warm", "hot"]):
        if name:
            stage.mark(name)
        phases[name] = [engine.serve(10 * number + i) for i, engine in enumerate(engines)]
    stage.stop()

    summary = stage.json("summary", **LIMITS)
    check_figures(summary, [workload for pair in phases.values() for workload in pair])
    assert [phase["name"] for phase in summary["phases"]] == list(phases)
    for phase in summary["phases"]:
        check_figures(phase, phases[phase["name"]])
    assert sum(phase["duration_s"] for phase in summary["phases"]) == close_to(
        summary["session"]["duration_s"]
    )
    instances = {instance["name"]: instance for instance in summary["instances"]}
    for i, name in enumerate("ab"):
        check_figures(instances[name], [pair[i] for pair in phases.values()])
        assert stage.json("requests", instance=name, limit=0)["total"] == sum(
            len(pair[i].requests) for pair in phases.values()
        )


def check_interval(interval, workload, origin):
    start, end = (origin + round(interval[edge] * 1e9) for edge in ("start_s", "end_s"))
    requests = workload.requests
    counted = [request for request in requests if request.outcome != "failed"]

    def holds(moment):
        return moment is not None and start <= moment < end

    def per_s(count):
        return close_to(count / (end - start) * 1e9)

    assert interval["arrivals_per_s"] == per_s(sum(holds(r.arrived) for r in requests))
    assert interval["requests_per_s"] == per_s(
        sum(holds(r.finished) for r in requests if r.is_completed)
    )
    assert interval["output_tokens_per_s"] == per_s(
        sum(tokens for r in requests for moment, tokens in r.steps if holds(moment))
    )
    assert interval["ttft_ms"] == distribution(
        r.ttft_ms for r in counted if r.steps and holds(r.steps[0][0])
    )
    assert interval["tpot_ms"] == distribution(r.tpot_ms for r in counted if holds(r.finished))
    assert interval["itl_ms"] == distribution(ms for at, ms in gaps(requests) if holds(at))
    queues = [(r.arrived, r.scheduled or r.finished or end) for r in requests if r.arrived]
    waited_ns = sum(max(0, min(until, end) - max(since, start)) for since, until in queues)
    assert interval["waiting"] == close_to(waited_ns / (end - start))
    sizes = [len(batch.members) for batch in workload.batches if holds(batch.start)]
    assert interval["batch_size"]["max"] == max(sizes, default=None)


def test_the_timeline_agrees_with_numpy(stage):
    workload = stage.capture(seed=7)
    origin = stage.origin(workload)
    first_s = (workload.batches[0].start - origin) // MS / 1000
    timeline = stage.json("timeline", interval="20ms", to=first_s + 0.2, **{"from": first_s})

    assert sum(interval["batch_size"]["count"] for interval in timeline["intervals"]) == len(
        workload.batches
    )
    for interval in timeline["intervals"]:
        check_interval(interval, workload, origin)


def test_views_and_pages_agree_with_the_raw_events(stage):
    workload = stage.capture(seed=8)
    columns = ("id", "outcome", "input_tokens", "output_tokens", *LATENCIES)
    by_arrival = sorted(workload.requests, key=lambda r: r.arrived or r.steps[0][0])
    expected = [[getattr(request, name) for name in columns] for request in by_arrival]

    paged = stage.pages("requests", limit=100)
    assert len(paged) == len(expected)
    for item, values in zip(paged, expected):
        (row,) = stage.sql(
            f"SELECT {', '.join(columns)} FROM requests WHERE serial = ?", item["serial"]
        )
        assert list(row) == close_to(values)
        assert [item[name] for name in columns] == close_to(values)

    members = [
        (number, request.id, "prefill" if is_prefill else "decode", tokens, length)
        for number, batch in enumerate(workload.batches, 1)
        for request, tokens, length, is_prefill in batch.members
    ]
    names = ("request_id", "phase", "tokens", "sequence_length")
    batches = stage.pages("batches", limit=64)
    assert [(b["phase"], b["size"], b["tokens"], b["step_ms"]) for b in batches] == [
        (b.phase, len(b.members), b.tokens, close_to(b.step_ms)) for b in workload.batches
    ]
    assert sorted(members) == sorted(
        (batch["id"], *(member[name] for name in names))
        for batch in batches
        for member in batch["members"]
    )
    assert sorted(members) == sorted(
        stage.sql(f"SELECT batch_id, {', '.join(names)} FROM batch_requests")
    )


def test_pages_filter_and_sort(stage):
    workload = stage.capture(seed=9)
    for name in "ttft_ms", "tpot_ms", "queue_ms", "e2e_ms":
        values = [getattr(request, name) for request in workload.requests]
        slowest = sorted((value for value in values if value is not None), reverse=True)[:5]
        page = stage.json("requests", sort=name[: -len("_ms")], limit=5)
        assert [request[name] for request in page["requests"]] == close_to(slowest)
    for name in "ttft_ms", "input_tokens", "output_tokens":
        values = [getattr(request, name) for request in workload.requests]
        least = sorted(value for value in values if value is not None)[:5]
        page = stage.json("requests", sort=name.removesuffix("_ms"), reverse="true", limit=5)
        assert [request[name] for request in page["requests"]] == close_to(least)

    ids = Counter(request.id for request in workload.requests)
    assert 0 < stage.json("requests", search="1")["total"] == sum(ids[i] for i in ids if "1" in i)
    assert stage.json("requests", search="%")["total"] == 0
    reused, times = ids.most_common(1)[0]
    assert stage.json("requests", id=reused)["total"] == times > 1
    assert stage.json("requests", outcome="aborted")["total"] == sum(
        request.outcome == "aborted" for request in workload.requests
    )
    edges = [(workload.batches[i].start - stage.origin(workload)) / 1e9 for i in (10, 30)]
    page = stage.json("batches", members="false", **dict(zip(("from", "to"), edges)))
    assert [batch["id"] for batch in page["batches"]] == list(range(11, 31))
    assert "members" not in page["batches"][0]
    assert stage.json("batches", phase="decode")["total"] == sum(
        batch.phase == "decode" for batch in workload.batches
    )


def test_a_page_of_a_metric_that_the_session_lacks_says_which_it_has(stage):
    stage.capture(seed=10, wait_for_power=True)
    metrics = {sample["metric"] for sample in stage.pages("samples")}
    page = stage.json("samples", metric='npu."power')

    assert (page["total"], page["samples"]) == (0, [])
    cause, listed = page["warnings"][0].split("; it has: ")
    assert cause.endswith("""has no metric 'npu."power'""")
    assert listed.split(", ") == sorted(metrics)
    assert "warnings" not in stage.json("samples", metric="npu.power_w", device=999)


def test_energy_and_device_figures_agree_with_the_samples(stage):
    stage.capture(seed=10, wait_for_power=True)
    summary = stage.json("summary")
    moments_s = np.arange(0, summary["throughput"]["duration_s"], US / 1e9)  # one is older

    watts = 0
    for device in summary["devices"]:
        samples = stage.pages("samples", metric="npu.power_w", device=device["id"])
        assert device["simulated"] and all(sample["simulated"] for sample in samples)
        times, values = zip(*((sample["time_s"], sample["value"]) for sample in samples))
        assert device["counters"]["npu.power_w"] == tally(values)
        watts += np.interp(moments_s, times, values).mean()

    throughput = summary["throughput"]
    assert summary["energy"] == {
        "joules": approx(watts * throughput["duration_s"], rel=1e-4),
        "mean_power_w": approx(watts, rel=1e-4),
        "joules_per_output_token": approx(watts / throughput["output_tokens_per_s"], rel=1e-4),
        "simulated": True,
    }


@pytest.mark.parametrize(
    ("name", "parameters", "cause"),
    [
        ("requests", {"instance": "other"}, "no instance 'other'; it has: m"),
        ("trace_view.json", {"instance": "other"}, "no instance 'other'"),
        ("trace_view.json.gz", {"from": "2s", "to": "1s"}, "must lie before"),
        ("trace_view.json", {"layers": "kernels"}, "requests, batches"),
        ("summary", {"ttft_limit": "soon"}, "ttft_limit"),
    ],
)
def test_a_bad_parameter_is_refused_with_its_cause(stage, name, parameters, cause):
    stage.engine("m")
    stage.start()
    stage.stop()
    assert cause in stage.refusal(name, **parameters)
