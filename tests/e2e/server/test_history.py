"""The history, against a window over the same requests. What takes days is in test_history.c."""

import contextlib
import random
import re
import sqlite3
import subprocess
import time
from datetime import datetime, timedelta, timezone

import pytest
from pytest import approx

import fleets
import injections
from faults import Disk
from harness import query, wait_until
from scrapes import Scrape
from workloads import MS

fleet = fleets.fleet
RECORDER = "recorder = 30s\ntriggers = none\n"
LATENCIES = "queue_ms", "ttft_ms", "itl_ms", "tpot_ms", "e2e_ms"
ALL = {"from": "1d"}


def total_of(daemon, requests, **parameters):
    """Once so many have settled."""

    def settled():
        total = daemon.get("/history", **ALL, **parameters)["total"]
        return total["finished"] >= requests and total

    return wait_until(settled, f"{requests} requests in the history")


def times(entries):
    return {entry["cause"]: entry["ms"] for entry in entries}


def serve(agent, ttfts_ms):
    """Each request gets two tokens. Their times lie in the past."""
    agent.wait_until_recording()
    agent.run(f"""
for ttft in {[round(ms * MS) for ms in ttfts_ms]}:
    end = npuprof.now()
    request = f"secret-{{end}}"
    npuprof.request_arrived(request, 10, time_ns=end - ttft - {MS})
    npuprof.request_tokens(request, 1, time_ns=end - {MS})
    npuprof.request_tokens(request, 1, time_ns=end)
    npuprof.request_finished(request, "stop", time_ns=end)
""")


def kinds(daemon):
    return [event["kind"] for event in daemon.get("/history", **ALL)["events"]]


@pytest.mark.parametrize(
    ("cause", "side", "entry"),
    [
        ("queue_saturated", "ttft_ms", "queued"),
        ("kv_full", "ttft_ms", "kv_full"),
        ("kv_transfer_slow", "ttft_ms", "kv_transfer"),
        ("kv_preemption", "decode_ms", "preempted"),
        ("prefill_stall", "decode_ms", "prefill_stall"),
        ("engine_stall", "decode_ms", "engine_stall"),
        ("host_bound", "decode_ms", "host_gap"),
    ],
)
def test_it_agrees_with_a_window(start_daemon, example_engine, cause, side, entry):
    daemon, rng = start_daemon(config=RECORDER), random.Random(1)
    run = injections.workload(rng)
    injections.CAUSES[cause](run, 2, rng)
    options = [w for n, v in run.options.items() for w in (f"--{n.replace('_', '-')}", str(v))]
    daemon.start()
    with subprocess.Popen(
        [example_engine, *options], env=daemon.env, stdout=subprocess.PIPE
    ) as engine:
        try:
            engine.stdout.read()
            daemon.stop()
        finally:
            daemon.post("/recorder", seconds=0)  # the engine stays for as long as anything records

    summary = daemon.get("/sessions/latest/summary")
    total = total_of(daemon, summary["requests"]["finished"])
    for count in "finished", "aborted", "failed", "input_tokens", "output_tokens":
        assert total[count] == summary["requests"][count]
    assert total["requests"] == summary["requests"]["finished"] > 0
    assert total["steps"] == summary["batches"]["count"]
    assert total["preemptions"] == summary["preemptions"]["count"]
    for latency in LATENCIES:
        exact = {key: summary[latency][key] for key in total[latency]}
        assert total[latency]["count"] == exact["count"]
        assert total[latency] == approx(exact, rel=0.01, abs=1e-5)

    scrape = Scrape(daemon)
    for phase, latency in ("ttft", "ttft_ms"), ("decode", "tpot_ms"):
        live, stored = (times(ledger["ledger"][f"{phase}_ms"]) for ledger in (total, summary))
        seconds = scrape.find("npuprof_ledger_seconds_total", phase=phase)
        scraped = {s.labels["cause"]: 1000 * s.value / total[latency]["count"] for s in seconds}
        assert sum(live.values()) == approx(sum(stored.values()))
        assert scraped == approx(dict.fromkeys(scraped, 0) | live, abs=1e-5)
    live, stored = (times(ledger["ledger"][side]) for ledger in (total, summary))
    assert live[entry] == approx(stored[entry], rel=0.1)


def test_the_live_ledger_of_a_request_is_what_arithmetic_gives(fleet):
    node = fleet.add("a", config=RECORDER)
    script, at = node.engine(), time.monotonic_ns() - 1000 * MS
    script.at(at, "request_arrived", "r", 100)
    script.at(at + 7 * MS, "request_submitted", "r")
    script.at(at + 9 * MS, "request_queued", "r")
    script.span("gc", at + 51 * MS, at + 81 * MS)
    script.span("compile", at + 90 * MS, at + 94 * MS)
    script.steps("r", at + 10 * MS, 40 * MS, 1, prompt=100)
    end = script.steps("r", at + 85 * MS, 20 * MS, 2)
    script.at(end, "request_finished", "r", "length")
    script.play()

    ledger = total_of(node, 1)["ledger"]
    assert times(ledger["ttft_ms"]) == {"prefill": 40, "frontend": 7, "pickup": 2, "queued": 1}
    assert times(ledger["decode_ms"]) == {
        "decode": 36,
        "gc_pause": 30,
        "host_gap": 5,
        "graph_compile": 4,
    }


def test_a_step_at_the_token_budget_costs_what_its_prompt_does_not(fleet):
    node = fleet.add("a", config=RECORDER)
    script = node.engine(facts={"setting.max_num_batched_tokens": "64"})
    at = time.monotonic_ns() - 1000 * MS
    at = script.steps("earlier", at, 10 * MS, 1)  # shows what any step takes
    script.at(at, "request_arrived", "r", 160)
    for tokens in 64, 64, 32:
        script.at(at, "batch_begin", [["r", tokens, tokens, True]])
        script.at(at := at + 14 * MS, "batch_end")
    script.at(at, "request_tokens", "r", 1)
    script.at(at, "request_finished", "r", "length")
    script.play()

    ledger = total_of(node, 1)["ledger"]
    assert times(ledger["ttft_ms"]) == {"prefill": 22, "token_budget_full": 20}


def test_it_outlives_the_daemon_and_tells_an_engines_restart_from_that(start_daemon, start_agent):
    daemon = start_daemon(config=RECORDER)
    first = start_agent(daemon, instance="qwen")
    first.run("npuprof.describe('setting.max_num_seqs', '8')")
    serve(first, [10] * 3)
    total_of(daemon, 3)
    daemon.terminate()
    daemon.launch().wait_for_agents(1)
    assert kinds(daemon) == ["start"]

    first.leave()
    wait_until(lambda: kinds(daemon) == ["start", "stop"], "the stop")
    second = start_agent(daemon, instance="qwen")
    second.run("npuprof.describe('setting.max_num_seqs', '64'); npuprof.describe('device', '2')")
    serve(second, [20] * 2)
    total_of(daemon, 5)
    wait_until(lambda: total_of(daemon, 5, instance="qwen")["devices"]["power_w"], "its NPU")
    history = daemon.get("/history", **ALL)
    assert kinds(daemon) == ["start", "stop", "restart", "settings"]
    assert history["settings"] == {"qwen": {"max_num_seqs": "64"}}
    assert history["simulated"] and history["total"]["devices"]["aicore_util_pct"] == approx(
        50, 0.2
    )

    daemon.terminate()
    daemon.config.write_text("")
    history = daemon.launch().get("/history", **ALL)
    assert (history["recording"], history["total"]["output_tokens"]) == (False, 10)
    assert b"secret" not in (daemon.state / "history.db").read_bytes()


def test_each_firing_is_entered_whether_it_is_saved_or_not(start_daemon, start_agent):
    daemon = start_daemon(config="recorder = 30s\ntriggers = ttft\ntrigger_ttft = 100ms\n")
    agent = start_agent(daemon, instance="qwen")

    def firings():
        history = daemon.get("/history", **ALL)
        events = [event for event in history["events"] if event["kind"] == "trigger"]
        assert sum(event["count"] for event in events) == history["total"]["firings"]
        return [(event["instance"], event["trigger"], event["saved"]) for event in events]

    serve(agent, [300])
    wait_until(lambda: firings() == [("qwen", "ttft", True)], "the first firing")
    wait_until(lambda: daemon.get("/history", **ALL)["sessions"], "its session")
    serve(agent, [200])
    wait_until(lambda: ("qwen", "ttft", False) in firings(), "the second firing")


def test_a_kill_keeps_the_minutes_that_have_ended(fleet):
    """The node's minute ends in a few seconds. If that is missed, the next will do."""
    node = fleet.add("a", wall_s=117 - int(time.time()) % 60, config=RECORDER)
    serve(node.engine().engine.agent, [10] * 4)
    total_of(node, 4)
    ends_s = (time.time() + node.wall_s) // 60 * 60 + 60
    path = node.state / "history.db"

    def has_saved_since():
        sql = "SELECT 1 FROM rollups WHERE start_s >= ?"
        with contextlib.suppress(sqlite3.OperationalError):  # it is being made, or written
            return path.exists() and query(path, sql, ends_s)

    wait_until(has_saved_since, "the minute's end", timeout=180)
    node.kill()
    assert node.launch().get("/history", **ALL)["total"]["finished"] == 4


def test_a_damaged_file_stops_no_window(start_daemon, start_agent):
    daemon = start_daemon(launch=False, config=RECORDER)
    daemon.state.mkdir()
    (daemon.state / "history.db").write_bytes(random.Random(1).randbytes(20000))
    agent = start_agent(daemon.launch())
    daemon.wait_for_agents(1)
    daemon.start()
    agent.run("import time; time.sleep(0.005)")  # so that they arrive inside the window
    serve(agent, [1] * 2)

    assert daemon.stop()["ttft_ms"]["count"] == 2
    assert total_of(daemon, 2)["requests"] == 2
    assert "damage" in kinds(daemon)
    assert (daemon.state / "history.db.damaged").stat().st_size == 20000


def test_what_a_full_disk_refuses_is_shown_and_saved_later(start_daemon, start_agent):
    daemon = start_daemon(launch=False, config=RECORDER)
    disk = Disk(daemon)
    daemon.launch()

    def complaint(path):
        return any("history cannot be saved" in text for text in daemon.get(path)["warnings"])

    with disk.being("full"):
        serve(start_agent(daemon), [10] * 2)
        wait_until(lambda: complaint("/status"), "the warning")
        assert total_of(daemon, 2)["requests"] == 2 and complaint("/history")
    daemon.start()
    assert daemon.stop()["session"]["state"] == "complete"
    daemon.terminate()
    assert total_of(daemon.launch(), 2)["requests"] == 2


def test_the_command_reads_times_in_the_users_zone(start_daemon, start_agent, npuprof):
    daemon = start_daemon(config=RECORDER, env={"TZ": "WEST+7"})
    cli = npuprof.using(daemon, TZ="EAST-8")
    serve(start_agent(daemon, instance="qwen"), [40] * 3)
    total_of(daemon, 3)
    session = daemon.post("/snapshot", name="now")["session"]["id"]
    then = datetime.now(timezone(timedelta(hours=8))).replace(second=0) - timedelta(hours=3)

    history = cli.json("history", f"{then:%H:%M}", "--interval", "1m")
    assert history["from"] == f"{then.astimezone(timezone.utc):%Y-%m-%dT%H:%M}:00.000Z"
    assert sum(interval["requests"] for interval in history["intervals"]) == 3
    assert [each["id"] for each in history["sessions"]] == [session]

    shown = cli("history", "2h", "--baseline-from", "3d").stdout
    assert re.search(r"^in all +3 +\S+ +(39|40)\.", shown, re.MULTILINE)
    assert session in shown and "qwen connected" in shown and "NPUs are simulated" in shown
    assert "Nothing was recorded in the baseline" in shown
    assert "only of qwen" in cli("history", "--instance", "llama").stdout
    assert cli.json("history", "3d", "2d")["sessions"] == []
    assert "'teatime' is not a time" in cli("history", "teatime", status=2).stderr
    assert daemon.request("GET", "/history", to="2h", **{"from": "1h"}).status == 400


def test_nodes_percentiles_are_merged_and_not_averaged(fleet):
    for name, ttfts_ms in ("a", [10] * 9), ("b", [500] * 2):
        node = fleet.add(name, config=RECORDER)
        serve(node.engine().engine.agent, ttfts_ms)
        total_of(node, len(ttfts_ms))

    answer = fleet("history")
    assert [node["history"]["total"]["requests"] for node in answer["nodes"]] == [9, 2]
    assert answer["total"]["ttft_ms"] == approx(
        {"count": 11, "mean": 1090 / 11, "p50": 10, "p90": 500, "p99": 500}, rel=0.01
    )
    node.kill()
    shown = fleet.npuprof("history", "--nodes", fleet.list, status=3)
    assert re.search(r"^in all +9 ", shown.stdout, re.MULTILINE) and "node b" in shown.stderr
