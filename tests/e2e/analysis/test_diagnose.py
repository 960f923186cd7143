"""What a finding says, what must not be one, and sessions that lack data."""

import json
import re
import subprocess

import pytest

import injections
from harness import ROOT, wait_until
from injections import alter


@pytest.fixture
def inject(daemon, example_engine):
    def run(cause, strength=1, **options):
        plan = injections.plan(cause, strength, 0)
        plan.set(**options)
        return injections.serve(daemon, example_engine, plan)[1][0]

    return run


def diagnose(daemon):
    return daemon.get("/sessions/latest/findings")


def by_rule(daemon):
    return {finding["rule"]: finding for finding in diagnose(daemon)["findings"]}


def reasons(daemon):
    return {entry["rule"]: entry["reason"] for entry in diagnose(daemon)["not_checked"]}


def test_the_root_is_reported_with_its_effects(daemon, inject):
    inject("npu_throttled", 2, clients=0, rate=12, max_seqs=16, output_tokens=32, faulty_rank=0)
    [finding] = diagnose(daemon)["findings"]
    evidence = finding["evidence"]
    assert (finding["rule"], evidence["device"]) == ("npu_throttled", 0)
    assert {effect["rule"] for effect in evidence["effects"]} == {"slow_rank", "queue_saturated"}
    assert evidence["simulated"] and "(simulated)" in finding["title"]


def test_the_cost_is_the_latency_that_the_fault_added(daemon, inject):
    quiet = {"clients": 4, "requests": 60, "pause_every_ms": 0, "slow_pct": 0, "faulty_rank": 1}
    healthy = inject("slow_rank", late_pct=0, **quiet)
    faulty = inject("slow_rank", late_pct=50, **quiet)
    added_ms = 1000 * (sum(faulty["latencies"]) - sum(healthy["latencies"]))

    finding = by_rule(daemon)["slow_rank"]
    [(pid,)] = daemon.sql("SELECT pid FROM processes WHERE rank = 1")
    assert finding["cost_ms"] == pytest.approx(added_ms, rel=0.05)
    assert finding["share"] == pytest.approx(added_ms / 1000 / sum(faulty["latencies"]), rel=0.05)
    assert finding["requests"] == 60
    assert finding["evidence"].items() >= {"rank": 1, "pid": pid, "late_side": "host"}.items()


def test_a_throttled_card_costs_the_latency_that_it_added(daemon, inject):
    quiet = {"clients": 4, "requests": 60, "pause_every_ms": 0, "faulty_rank": 0}
    healthy = inject("npu_throttled", slow_pct=0, **quiet)
    faulty = inject("npu_throttled", **quiet)
    added_ms = 1000 * (sum(faulty["latencies"]) - sum(healthy["latencies"]))

    assert by_rule(daemon)["npu_throttled"]["cost_ms"] == pytest.approx(added_ms, rel=0.1)


def test_a_small_cause_is_not_blamed_for_the_queue_of_too_many_clients(daemon, inject):
    crowd = {"clients": 32, "max_seqs": 16, "requests": 500, "output_tokens": 32}
    healthy = inject("gc_pause", pause_every_ms=0, **crowd)
    faulty = inject("gc_pause", pause_every_ms=1000, gc_ms=100, **crowd)
    added_ms = 1000 * (sum(faulty["latencies"]) - sum(healthy["latencies"]))

    found = by_rule(daemon)
    assert list(found) == ["queue_saturated", "gc_pause"]
    assert found["gc_pause"]["cost_ms"] == pytest.approx(added_ms, rel=0.1)


def test_every_way_of_asking_gives_the_same(daemon, inject):
    faults = {"gc_ms": 300, "transfer_ms": 900, "slow_pct": 40, "draft_tokens": 2, "accept_pct": 5}
    inject("healthy", **faults)
    answer = diagnose(daemon)
    findings = answer["findings"]
    ranks = [(finding["severity"] != "info", finding["cost_ms"]) for finding in findings]

    assert len(findings) > 3 and ranks == sorted(ranks, reverse=True)
    summary = daemon.get("/sessions/latest/summary")
    assert summary["findings"] == findings[:3]
    assert daemon.get("/sessions/latest/summary", max_findings=100)["findings"] == findings
    assert daemon.get("/sessions/latest/summary", max_findings=0) == summary | {"findings": None}
    for session in "latest", daemon.session_path():
        assert json.loads(daemon.cli("diagnose", "--json", session).stdout) == answer
    shown, told = (" ".join(daemon.cli(verb).stdout.split()) for verb in ("show", "diagnose"))
    assert findings[0]["title"] in shown
    assert all(f["title"] in told and f["advice"] in told for f in findings)


@pytest.mark.parametrize(
    ("facts", "flags"),
    [
        ("engine=other", ""),
        ("engine=vllm async_scheduling=true cudagraph_mode=FULL_AND_PIECEWISE", ""),
        ("engine=vllm async_scheduling=false", "--async-scheduling"),
        (
            "engine=vllm enforce_eager=true cudagraph_mode=NONE",
            "--enforce-eager --compilation-config",
        ),
        (
            "engine=sglang disable_overlap_schedule=true async_scheduling=false",
            "--disable-overlap-schedule",
        ),
        ("engine=sglang disable_overlap_schedule=false", ""),
        ("engine=sglang disable_decode_cuda_graph=true", "--disable-decode-cuda-graph"),
    ],
)
def test_advice_fits_the_engine_as_it_is_set_up(daemon, inject, facts, flags):
    inject("host_bound")
    assert re.findall("--[a-z-]+", advice(daemon, "host_bound", facts)) == flags.split()


def test_advice_names_only_what_that_vllm_ascend_has(daemon, inject):
    inject("dp_imbalance")
    for release, switch in (
        ("0.11.0", []),
        ("0.18.0", ["VLLM_ASCEND_BALANCE_SCHEDULING"]),
        ("0.23.0", ["enable_balance_scheduling"]),
        ("0.35.0rc1", []),
    ):
        text = advice(daemon, "dp_imbalance", f"engine=vllm vllm_ascend_version={release}")
        assert re.findall(r"\w+_\w+", text) == switch


def advice(daemon, rule, facts):
    pairs = (re.sub("^(?!engine=)", "setting.", fact).split("=") for fact in facts.split())
    rows = ", ".join(f"('{key}', '{value}')" for key, value in pairs)
    alter(daemon, f"REPLACE INTO process_facts SELECT id, v.* FROM processes, (VALUES {rows}) v")
    return by_rule(daemon)[rule]["advice"]


LOOKALIKES = {
    "pipeline stages": (
        "slow_rank",
        "INSERT INTO process_facts SELECT id, 'pp_rank', rank FROM processes WHERE rank >= 0",
    ),
    "a rotating laggard": (
        "slow_rank",
        """UPDATE rank_step_rows SET process = (SELECT sum(id) FROM processes WHERE rank >= 0)
           - process WHERE batch % 2""",
    ),
    "an idle clock": (
        "npu_throttled",
        """UPDATE sample_rows SET value = 0
           WHERE series IN (SELECT id FROM series WHERE metric = 'npu.aicore_util_pct')""",
    ),
    "stale samples": ("npu_throttled", "UPDATE sample_rows SET time_ns = -9e9"),
    "no request in flight": ("gc_pause", "UPDATE span_rows SET start_ns = start_ns + 1e12"),
    "lost events": (
        "engine_stall",
        "INSERT INTO process_drops SELECT id, 'ring_full', 1 FROM processes",
    ),
}


@pytest.mark.parametrize(("cause", "change"), LOOKALIKES.values(), ids=LOOKALIKES)
def test_what_only_looks_like_a_cause(daemon, inject, cause, change):
    inject(cause, ranks=2, requests=40, clients=6, output_tokens=64)
    assert cause in by_rule(daemon)
    alter(daemon, change)
    assert cause not in by_rule(daemon)


def test_the_only_long_prompt_is_no_stall(daemon, inject):
    inject("engine_stall", 0, token_us=1)
    assert "engine_stall" in by_rule(daemon)

    longest = "SELECT max(end_ns - start_ns) FROM batch_rows"
    alter(
        daemon,
        f"UPDATE batch_rows SET prefill_tokens = 16000 WHERE end_ns - start_ns = ({longest})",
    )
    assert "engine_stall" not in by_rule(daemon)


def test_a_stall_that_outlasts_the_window_names_the_open_spans(daemon, inject):
    inject("healthy", clients=4, ranks=2)
    alter(daemon, "UPDATE session SET duration_ns = duration_ns + 60e9")
    assert "engine_stall" not in by_rule(daemon)  # it is only idle

    alter(
        daemon,
        """UPDATE request_rows SET finished_ns = NULL, outcome = 'partial'
           WHERE finished_ns = (SELECT max(finished_ns) FROM request_rows);
           INSERT INTO open_spans SELECT t.id, n.id, 0 FROM threads t, names n
           JOIN processes p ON p.id = process WHERE rank = 1 AND n.name = 'forward'""",
    )
    stall = by_rule(daemon)["engine_stall"]
    assert stall["severity"] == "critical" and "window's end" in stall["title"]
    assert stall["evidence"]["longest_s"] == pytest.approx(61, abs=0.01)
    assert [(s["rank"], s["span"]) for s in stall["evidence"]["open_spans"]] == [(1, "forward")]


def test_a_pause_in_an_engine_without_batches_is_in_the_stop_reply(daemon, agent):
    daemon.start()
    agent.wait_until_recording()
    agent.run("""
        npuprof.request_arrived("a", 5)
        npuprof.request_scheduled("a")
        start = npuprof.now()
        time.sleep(0.2)
        npuprof.span_record("gc", start, start + 200 * 10**6)
        npuprof.request_tokens("a", 1)
        npuprof.request_finished("a", "stop")
    """)
    [finding] = (f for f in daemon.stop()["findings"] if f["rule"] == "gc_pause")
    assert finding["cost_ms"] == pytest.approx(200, abs=20)  # time is cut into slices of 20 ms
    assert reasons(daemon)["graph_miss"] == "the engine reported no batches"


def test_a_throttled_card_is_found_without_an_engine(start_daemon):
    daemon = start_daemon(env={"NPUPROF_SIM": "cards=2 load=90 throttle=4@1"})
    daemon.start()
    finding = wait_until(lambda: by_rule(daemon).get("npu_throttled"))
    assert (
        finding["evidence"].items() >= {"device": 1, "slow_devices": 1, "throttle_mask": 4}.items()
    )
    assert finding["share"] is None and finding["requests"] is None


def test_an_empty_session_checks_nothing_and_the_manual_has_every_rule(start_daemon):
    daemon = start_daemon(dcmi="none")
    daemon.start()
    daemon.stop()
    answer = diagnose(daemon)
    assert answer["findings"] == answer["checked"] == []

    manual = (ROOT / "docs/findings.md").read_text().split("## The rules")[1].split("\n## ")[0]
    assert set(re.findall(r"^\| `(\w+)`", manual, re.MULTILINE)) == set(reasons(daemon))


def test_a_stall_names_the_length_of_the_prompt(daemon, inject):
    inject("prefill_stall")
    finding = by_rule(daemon)["prefill_stall"]
    longest = max(r["input_tokens"] for r in daemon.get("/sessions/latest/requests")["requests"])

    assert f"prompts of up to {longest} tokens" in finding["title"]


def test_ranks_are_compared_after_a_restart_in_the_window(daemon, example_engine):
    daemon.start()
    for _ in range(2):
        load = "--requests 4 --output-tokens 100 --step-us 500 --await-window 1"
        words = [example_engine, *load.split()]
        with subprocess.Popen(words, env=daemon.env, stdout=subprocess.PIPE) as engine:
            engine.stdout.read()
            engine.kill()
        daemon.wait_for_agents(0)
    daemon.stop()

    assert "slow_rank" in diagnose(daemon)["checked"]


def test_a_reason_is_given_once(daemon):
    daemon.start()
    daemon.stop()

    for reason in reasons(daemon).values():
        parts = reason.split(", and ")
        assert len(parts) == len(set(parts))
