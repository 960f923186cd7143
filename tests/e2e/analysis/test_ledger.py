"""The ledger and what rests on it. The truth is the client's clock, or the same load without the
cause.
"""

import contextlib
import json
import random
import sqlite3
import time
from collections import Counter
from statistics import fmean, quantiles

import pytest
from pytest import approx

import injections
from injections import alter
from scripted import Stage
from workloads import MS

SIDES = "ttft_ms", "decode_ms"
NS = 1e-6  # in milliseconds
STEADY = {"virtual": 1, "await_window": 1, "step_us": 30000, "token_us": 50, "jitter_pct": 5}
STEADY |= {"kv_blocks": 50000, "max_batched_tokens": 4096, "max_seqs": 32, "ranks": 1}
STEADY |= {"requests": 90, "rate": 4, "input_tokens": 300, "output_tokens": 32}


@pytest.fixture
def serve(daemon, example_engine):
    """Gives what the client saw."""

    def run(**options):
        return injections.serve(daemon, example_engine, injections.Run(STEADY | options))[1][0]

    return run


def diagnose(daemon, **parameters):
    return daemon.get("/sessions/latest/findings", **parameters)


def times(entries):
    return {entry["cause"]: entry["ms"] for entry in entries}


def total(entries):
    return sum(entry["ms"] for entry in entries)


def warnings(diagnosis):
    return [finding["rule"] for finding in diagnosis["findings"] if finding["severity"] != "info"]


def added_ms(faulty, healthy):
    return 1000 * (sum(faulty["latencies"]) - sum(healthy["latencies"]))


@pytest.mark.parametrize("seed", range(8))
def test_it_adds_up_under_random_faults(daemon, example_engine, seed):
    rng = random.Random(seed)
    run = injections.workload(rng)
    for cause in rng.sample(sorted(set(injections.CAUSES) - {"dp_imbalance"}), 3):
        injections.CAUSES[cause](run, rng.randrange(3), rng)
    run.set(requests=rng.randint(30, 100), long_tokens=min(run["long_tokens"], 1000))
    run.set(kv_blocks=max(run["kv_blocks"], 200), max_batched_tokens=rng.choice([128, 2048]))
    run.set(launch_us=rng.choice([0, 9000]), schedule_ahead=0)
    run.set(schedule_ahead=bool(run["launch_us"]) and not run["draft_tokens"] and seed % 2)
    _, [client] = injections.serve(daemon, example_engine, run)

    ledger = daemon.get("/sessions/latest/summary")["ledger"]
    ttfts = [1000 * seconds for seconds in client["ttfts"]]
    decodes = [1000 * seconds - ttft for seconds, ttft in zip(client["latencies"], ttfts)]
    tpots = [time / (tokens - 1) for time, tokens in zip(decodes, client["output_lens"])]
    assert ledger == diagnose(daemon)["ledger"]
    assert total(ledger["ttft_ms"]) == approx(fmean(ttfts), abs=NS)
    assert total(ledger["decode_ms"]) == approx(fmean(decodes), abs=NS)
    assert all(entry["ms"] > 0 for entry in ledger["ttft_ms"] + ledger["decode_ms"])

    for side, values, ranks in ("ttft_ms", ttfts, ttfts), ("decode_ms", decodes, tpots):
        least = quantiles(ranks, n=10, method="inclusive")[-1] * (1 - 1e-7)
        slowest = [value for value, rank in zip(values, ranks) if rank >= least]
        assert total(ledger["slowest_tenth"][side]) == approx(fmean(slowest), abs=NS)

    explained, booked = Counter(), Counter(times(ledger["ttft_ms"]))
    booked.update(times(ledger["decode_ms"]))
    for request in daemon.get("/sessions/latest/explain", slowest=100)["requests"]:
        explained.update({cause: ms / len(ttfts) for cause, ms in times(request["parts"]).items()})
    for cause in {*booked, *explained}:
        assert booked[cause] == approx(explained[cause], abs=3 * NS), cause


def test_a_healthy_service_gets_one_sentence_and_one_line(daemon, serve):
    client = serve()
    diagnosis = diagnose(daemon)

    assert (diagnosis["state"], warnings(diagnosis), diagnosis["changes"]) == ("healthy", [], [])
    assert (
        f"healthy: of a mean TTFT of {1000 * fmean(client['ttfts']):.0f} ms" in diagnosis["verdict"]
    )
    assert "unexplained" not in times(diagnosis["ledger"]["decode_ms"])
    shown = daemon.cli("diagnose").stdout.splitlines()
    assert shown[-1].startswith("Not checked") and "--level kernel" in shown[-1]


def test_a_service_at_its_capacity_is_told_so(daemon, serve):
    serve(clients=24, max_seqs=8, requests=150)
    diagnosis = diagnose(daemon)

    assert (diagnosis["state"], warnings(diagnosis)) == ("at_capacity", ["queue_saturated"])
    assert diagnosis["ledger"]["ttft_ms"][0]["cause"] == "queued"


@pytest.mark.parametrize(("budget", "host_us"), [(48, 0), (96, 15000)])
def test_a_small_token_budget_costs_what_a_large_one_gains(daemon, serve, budget, host_us):
    healthy = serve(rate=2, host_us=host_us)
    before = daemon.session_path()
    faulty = serve(rate=2, host_us=host_us, max_batched_tokens=budget)
    [finding] = (f for f in diagnose(daemon)["findings"] if f["rule"] != "host_bound")

    assert finding["rule"] == "token_budget_full"
    assert f"--max-num-batched-tokens (now {budget})" in finding["advice"]
    assert finding["cost_ms"] == approx(added_ms(faulty, healthy), rel=0.25)

    comparison = json.loads(daemon.cli("compare", "--json", before, daemon.session_path()).stdout)
    assert comparison["why"][0]["cause"] == "token_budget_full"
    assert total(comparison["why"]) == approx(added_ms(faulty, healthy) / 90, abs=20 * NS)
    assert comparison["conclusion"].startswith("B is worse than A: its mean TTFT")
    assert daemon.cli("compare", before, daemon.session_path()).stdout.startswith("B is worse")


def test_a_conclusion_has_the_cause_of_its_own_figure_and_what_got_worse(daemon, serve):
    """The host's gap is most of the gain in all, but the budget is most of that in TTFT."""
    serve(rate=2, host_us=15000, max_batched_tokens=48)
    before = daemon.session_path()
    serve(rate=2)
    comparison = json.loads(daemon.cli("compare", "--json", before, daemon.session_path()).stdout)
    assert comparison["why"][0]["cause"] == "host_gap"
    assert "its mean TTFT" in comparison["conclusion"]
    assert "token budget" in comparison["conclusion"]
    assert "But" not in comparison["conclusion"]

    long_prompts = {"rate": 2, "input_tokens": 2000, "requests": 300}
    serve(max_batched_tokens=160, **long_prompts)
    before = daemon.session_path()
    serve(**long_prompts)
    conclusion = json.loads(daemon.cli("compare", "--json", before, daemon.session_path()).stdout)[
        "conclusion"
    ]
    assert conclusion.startswith("B is better") and "But its p99 of ITL" in conclusion


def test_chunks_in_steps_of_their_own_are_the_budgets_doing_and_not_the_prompts(daemon, serve):
    serve(clients=4, input_tokens=900, token_us=300, max_batched_tokens=96, requests=30)
    alter(  # as SGLang runs them
        daemon,
        """UPDATE batch_rows SET prefill_tokens = prefill_tokens + decode_tokens,
               decode_size = 0, decode_tokens = 0 WHERE prefill_size > 0""",
    )
    assert warnings(diagnose(daemon))[0] == "token_budget_full"


@pytest.mark.parametrize("stall_ms", [200, 2000, 20000])
def test_a_freeze_of_any_length_is_a_stall(daemon, serve, stall_ms):
    healthy = serve(clients=6, jitter_pct=0)
    faulty = serve(clients=6, jitter_pct=0, stall_step=150, stall_ms=stall_ms)
    [(start_s,)] = daemon.sql("SELECT start_ns / 1e9 FROM batch_rows WHERE step = 150")
    diagnosis = diagnose(daemon)
    [finding] = diagnosis["findings"]

    assert (finding["rule"], finding["start_s"]) == ("engine_stall", approx(start_s))
    assert finding["cost_ms"] == approx(added_ms(faulty, healthy), rel=0.02)
    booked_ms = sum(times(diagnosis["ledger"][s]).get("engine_stall", 0) for s in SIDES)
    assert 90 * booked_ms == approx(finding["cost_ms"], rel=0.01)

    inside = {"from": start_s + stall_ms / 4000, "to": start_s + stall_ms / 2000}
    assert [f["rule"] for f in diagnose(daemon, **inside)["findings"]] == ["engine_stall"]
    assert diagnose(daemon, to=start_s - 0.1)["findings"] == []


def test_those_who_come_during_a_stall_pay_though_their_batch_is_made_within_it(daemon, serve):
    healthy = serve(jitter_pct=0)
    faulty = serve(jitter_pct=0, stall_step=150, stall_ms=3000)
    alter(
        daemon,
        """UPDATE batch_rows SET start_ns = start_ns - 1000000 WHERE step = 151;
           UPDATE request_rows SET scheduled_ns = scheduled_ns - 1000000
           WHERE scheduled_ns = (SELECT end_ns FROM batch_rows WHERE step = 150)""",
    )
    finding = diagnose(daemon)["findings"][0]

    assert finding["rule"] == "engine_stall"
    assert finding["cost_ms"] == approx(added_ms(faulty, healthy), rel=0.25)


def test_a_busy_api_server_costs_the_wait_in_its_sockets_too(daemon, serve):
    healthy = serve(requests=600, output_tokens=4)
    faulty = serve(requests=600, output_tokens=4, tokenize_us=180_000)
    costs = [diagnose(daemon)["findings"][0]["cost_ms"]]
    alter(  # as a server sees it that stamps an arrival only when it takes the request
        daemon,
        """UPDATE request_rows AS r SET arrived_ns = (
               SELECT start_ns + duration_ns - 180000000 FROM span_rows
               WHERE json_extract(attributes, '$.request') = r.name)""",
    )
    [finding] = diagnose(daemon)["findings"]

    assert finding["rule"] == "frontend_bound" and "only the client sees" in finding["title"]
    assert finding["evidence"]["mean_tokenize_ms"] == approx(180)
    assert [*costs, finding["cost_ms"]] == approx([added_ms(faulty, healthy)] * 2, rel=0.25)


def test_one_long_intake_costs_all_who_come_during_it(daemon, start_agent):
    """The server stamps the twelve, which were sent evenly over its 2.6 s, only when it is free."""
    stage, hold_ms, calls = Stage(daemon, start_agent), 2600, []
    engine = stage.engine("m")
    stage.start()
    origin = time.monotonic_ns()
    for n in range(13):
        name, handed = str(n), origin + (hold_ms + n) * MS
        arrived = handed - MS if n else origin
        calls += [
            ["request_arrived", [name, 10], {"time_ns": arrived}],
            ["span_record", ["tokenize", arrived, handed, {"request": name}], {}],
            ["batch_begin", [[[name, 10, 10, True]]], {"time_ns": handed}],
            ["batch_end", [], {"time_ns": handed + MS // 2}],
            ["request_tokens", [name, 1], {"time_ns": handed + MS // 2}],
            ["request_finished", [name, "stop"], {"time_ns": handed + 100 * MS}],
        ]
    engine.play(calls)
    [finding] = stage.stop()["findings"]

    assert finding["rule"] == "frontend_bound"
    assert finding["cost_ms"] == approx(sum(hold_ms - 200 * n for n in range(13)), rel=0.02)


@pytest.mark.parametrize(("lag_ms", "rules"), [(5, []), (600, ["frontend_bound"])])
def test_last_tokens_that_reach_the_api_server_late(daemon, serve, lag_ms, rules):
    serve()
    alter(
        daemon,
        f"""INSERT INTO names VALUES (99, 'deliver');
            INSERT INTO span_rows SELECT 1, 99, finished_ns + {lag_ms}000000, 0,
                json_object('request', name) FROM request_rows""",
    )
    found = diagnose(daemon)["findings"]

    assert [(f["rule"], f["cost_ms"]) for f in found] == [(r, approx(90 * lag_ms)) for r in rules]


def test_a_job_sent_at_once_is_a_burst_and_its_prompts_stalls_are_its_effect(daemon, serve):
    serve(
        requests=27,
        rate=160,
        input_tokens=700,
        output_tokens=10,
        token_us=100,
        max_batched_tokens=2560,
    )
    finding = diagnose(daemon)["findings"][0]

    assert finding["rule"] == "arrival_burst"
    assert [effect["rule"] for effect in finding["evidence"]["effects"]] == ["prefill_stall"]


def test_an_overload_of_prompts_also_costs_the_decoding_that_they_crowd_out(daemon, serve):
    load = {"input_tokens": 2000, "output_tokens": 8, "token_us": 100, "max_seqs": 64}
    healthy, faulty = serve(**load, rate=1), serve(**load, rate=6)
    finding = diagnose(daemon)["findings"][0]

    assert finding["rule"] == "queue_saturated"
    assert finding["cost_ms"] == approx(added_ms(faulty, healthy), rel=0.25)


def test_the_pause_of_an_operator_window_is_owned_up_to(daemon, serve):
    serve(stall_step=150, stall_ms=6000)
    alter(
        daemon,
        """INSERT INTO names VALUES (99, 'operator_profiler_stop');
           INSERT INTO span_rows SELECT 1, 99, start_ns, 6e9, NULL
           FROM batch_rows WHERE step = 150""",
    )
    [finding] = diagnose(daemon)["findings"]
    assert finding["severity"] == "info" and "operator window" in finding["title"]


def test_a_first_step_that_never_ends_is_a_stall(daemon, serve):
    serve(requests=1)
    alter(
        daemon,
        """DELETE FROM batch_rows WHERE step > 1; UPDATE batch_rows SET end_ns = NULL;
           UPDATE session SET duration_ns = 30e9""",
    )
    assert warnings(diagnose(daemon)) == ["engine_stall"]


def test_a_wait_for_a_cpu_that_delayed_no_step_is_no_cause(daemon, example_engine):
    def contention(**options):
        run = injections.Run(STEADY | options, {("process.busiest_wait_pct", None): 40})
        injections.serve(daemon, example_engine, run)
        return warnings(diagnose(daemon))

    assert contention(ranks=2) == []
    assert contention(ranks=2, host_us=20000) == ["cpu_contention"]


@pytest.mark.parametrize(
    ("hold", "cause"),
    [(3, "kv_full"), (4, "kv_transfer"), (5, "adapter_wait"), (6, "grammar_wait"),
     (7, "scheduler_policy")],
)  # fmt: skip
def test_the_engines_own_reason_for_a_wait_is_believed(daemon, serve, hold, cause):
    serve(clients=12, max_seqs=4, requests=40)
    queued_ms = times(diagnose(daemon)["ledger"]["ttft_ms"])["queued"]
    alter(
        daemon,
        f"""DELETE FROM process_facts WHERE key = 'setting.max_num_seqs';
            UPDATE batch_rows SET held_by = {hold} WHERE waiting > 0""",
    )
    diagnosis = diagnose(daemon)

    assert diagnosis["ledger"]["ttft_ms"][0] == {"cause": cause, "ms": approx(queued_ms)}
    assert warnings(diagnosis) == [cause.replace("kv_transfer", "kv_transfer_slow")]


def test_a_wait_that_holds_an_unseen_prefill_is_no_slow_transfer(daemon, serve):
    serve(transfer_ms=400)
    assert warnings(diagnose(daemon)) == ["kv_transfer_slow"]

    fact = "'setting.kv_connector', 'MooncakeLayerwiseConnector'"
    alter(daemon, f"INSERT INTO process_facts SELECT id, {fact} FROM processes")
    diagnosis = diagnose(daemon)
    assert warnings(diagnosis) == [] and "prefill node" in diagnosis["record_next"]
    assert diagnosis["ledger"]["ttft_ms"][0] == {"cause": "remote_prefill", "ms": 400}


def stretch_time(daemon, after_s, change):
    """Applies `change`, SQL in which {} is a time, to every time after that one."""
    columns = {
        "batch_rows": "start_ns end_ns",
        "request_rows": "arrived_ns scheduled_ns first_token_ns last_token_ns finished_ns "
        "first_seen_ns",
        "session": "duration_ns",
    }
    alter(daemon, "DELETE FROM span_rows; DELETE FROM rank_step_rows; DELETE FROM token_log")
    for table, names in columns.items():
        for name in names.split():
            moved = f"CAST({change.format(name)} AS INTEGER)"
            alter(daemon, f"UPDATE {table} SET {name} = {moved} WHERE {name} > {after_s}e9")


def test_a_slowdown_is_dated_and_its_time_is_unexplained(daemon, serve):
    serve(clients=6, requests=150)
    stretch_time(daemon, 15, "15e9 + ({} - 15e9) * 1.5")
    diagnosis = diagnose(daemon)
    [change], [finding] = diagnosis["changes"], diagnosis["findings"]
    [(late_ms,)] = daemon.sql(
        "SELECT total(finished_ns - max(arrived_ns, 15e9)) / 1e6 FROM request_rows "
        "WHERE finished_ns > 15e9"
    )

    assert (change["what"], change["time_s"]) == ("step_time", approx(15, abs=0.1))
    assert change["factor"] == approx(1.5, abs=0.03)
    assert change["why"][0]["cause"] == finding["rule"] == "unexplained"
    assert finding["cost_ms"] == approx(late_ms / 3, rel=0.1)


def test_a_rise_in_the_load_is_dated(daemon, serve):
    serve(rate=2, requests=400, output_tokens=4)
    alter(daemon, "DELETE FROM batch_rows")
    stretch_time(daemon, 100, "100e9 + ({} - 100e9) / 4")
    [change] = diagnose(daemon)["changes"]

    assert (change["what"], change["time_s"]) == ("arrival_rate", approx(100, abs=3))
    assert change["factor"] == approx(4, rel=0.25)


def test_each_phase_of_a_sweep_is_judged_by_itself(daemon, example_engine):
    loads = {"light": {"clients": 2, "requests": 20}, "heavy": {"clients": 24, "requests": 60}}
    loads["frozen"] = loads["light"] | {"stall_step": 100, "stall_ms": 3000}
    for load in loads.values():
        load.update(max_seqs=8)
    paths, clients = [], {}
    for name, load in loads.items():
        path, [clients[name]] = injections.serve(
            daemon, example_engine, injections.Run(STEADY | load)
        )
        paths.append(path)
    string_together(paths, list(loads), pause_s=30)
    diagnosis = diagnose(daemon)

    phases = {phase["name"]: phase for phase in diagnosis["phases"]}
    assert [p["state"] for p in phases.values()] == ["healthy", "at_capacity", "degraded"]
    found = {f["rule"]: f["phases"] for f in diagnosis["findings"] if f["rule"] != "arrival_burst"}
    assert found == {"queue_saturated": ["heavy"], "engine_stall": ["frozen"]}
    for name, client in clients.items():
        alone = diagnose(daemon, phase=name)
        assert total(alone["ledger"]["ttft_ms"]) == approx(1000 * fmean(client["ttfts"]), abs=NS)
        assert (alone["verdict"], alone["state"]) == (
            phases[name]["verdict"],
            phases[name]["state"],
        )
        [slowest] = daemon.get("/sessions/latest/explain", phase=name)["requests"]
        assert slowest["e2e_ms"] == approx(1000 * max(client["latencies"]))

    sides = {"baseline": "latest", "baseline_phase": "light", "phase": "heavy"}
    comparison = daemon.get("/sessions/latest/compare", **sides)
    [ttft] = (row for row in comparison["metrics"] if row["metric"] == "ttft_ms.mean")
    assert [ttft["a"], ttft["b"]] == approx([1000 * fmean(clients[n]["ttfts"]) for n in loads][:2])
    assert comparison["why"][0]["cause"] == "queued"

    for verb in ["diagnose"], ["explain"], ["compare", "latest", "latest"]:
        refusal = daemon.cli(*verb, "--phase", "medium")
        assert refusal.returncode == 1 and "light, heavy, frozen" in refusal.stderr


def string_together(paths, names, pause_s):
    """Gives the last session the requests and batches of all, with marks and pauses between."""
    with contextlib.closing(sqlite3.connect(paths[-1], isolation_level=None)) as db:
        tables = "request_rows", "batch_rows", "batch_runs"
        parts = []
        for path in paths:
            with contextlib.closing(sqlite3.connect(path)) as part:
                part.row_factory = sqlite3.Row
                parts.append({t: [*map(dict, part.execute(f"SELECT * FROM {t}"))] for t in tables})
        for table in *tables, "span_packs", "rank_step_rows", "token_log", "sample_rows":
            db.execute(f"DELETE FROM {table}")

        db.execute("BEGIN")
        time_ns = requests = steps = 0
        for name, part in zip(names, parts):
            db.execute("INSERT INTO mark_rows VALUES (?, ?)", (time_ns, name))
            shifts = {
                "request_rows": {"id": requests},
                "batch_rows": {"id": steps, "step": steps},
                "batch_runs": {"id": 10 * requests, "request": requests, "first_step": steps},
            }
            for table, rows in part.items():
                for row in rows:
                    moved = [
                        value and value + shifts[table].get(key, time_ns * key.endswith("_ns"))
                        if isinstance(value, int)
                        else value
                        for key, value in row.items()
                    ]
                    db.execute(f"INSERT INTO {table} VALUES ({','.join('?' * len(row))})", moved)
            requests, steps = requests + len(part[tables[0]]), steps + len(part[tables[1]])
            time_ns += part["batch_rows"][-1]["end_ns"] + pause_s * 10**9
        db.execute("UPDATE session SET duration_ns = ?", (time_ns,))
        db.execute("COMMIT")


def test_sentences_can_be_rebuilt_from_their_parts(daemon, serve):
    serve(max_batched_tokens=64, gc_ms=400, pause_every_ms=3000, transfer_ms=300, rate=2)
    diagnosis = diagnose(daemon)
    texts = [(diagnosis, "verdict")]
    texts += [(finding, key) for finding in diagnosis["findings"] for key in ("title", "advice")]

    assert len(diagnosis["findings"]) >= 3
    for holder, key in texts:
        parts = holder[f"{key}_parts"]
        assert " ".join(p["template"].format(*p["values"]) for p in parts) == holder[key]
        assert not any(c.isdigit() for p in parts for c in p["template"])
