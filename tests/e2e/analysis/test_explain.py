"""A request's parts, against arithmetic on the example engine's settings and its client's clock."""

import pytest

import injections
from command import HOSTILE, HOSTILE_SHOWN

# Without jitter a step is 10 ms and 0.1 ms a token, and the ranks take it up 1 % of that later.
PLAIN = {"virtual": 1, "await_window": 1, "step_us": 10000, "token_us": 100, "kv_blocks": 9000}


@pytest.fixture
def serve(daemon, example_engine):
    def run(**options):
        return injections.serve(daemon, example_engine, injections.Run(PLAIN | options))[1][0]

    return run


def explain(daemon, **parameters):
    return daemon.get("/sessions/latest/explain", **parameters)


def parts_of(explanation):
    return {part["cause"]: part for part in explanation["parts"]}


def times_of(explanation):
    return {cause: part["ms"] for cause, part in parts_of(explanation).items()}


def test_a_lone_request_has_the_parts_that_were_injected(daemon, serve):
    options = {"tokenize_us": 7000, "transfer_ms": 30, "host_us": 2000, "slow_pct": 50}
    client = serve(requests=1, input_tokens=200, faulty_rank=1, **options)
    prefill, decodes = 10 + 0.1 * client["input_lens"][0], client["output_lens"][0] - 1
    work = prefill + 10.1 * decodes

    explanation = explain(daemon, request="req-0")
    expected = {
        "frontend": 7,
        "kv_transfer": 30,
        "prefill": prefill,
        "decode": 10.1 * decodes,
        "slow_rank": work / 2,
        "host_gap": 2 * decodes + work / 100,
    }
    assert times_of(explanation) == pytest.approx(expected, abs=1e-3)
    assert parts_of(explanation)["slow_rank"]["rank"] == 1


def test_a_pause_is_not_taken_for_a_slow_rank(daemon, serve):
    serve(requests=1, gc_ms=200, pause_every_ms=100)
    [(pauses,)] = daemon.sql("SELECT count(*) FROM spans WHERE name = 'gc'")
    times = times_of(explain(daemon, request="req-0"))
    assert pauses > 1 and times["gc_pause"] == pytest.approx(200 * pauses)
    assert "slow_rank" not in times


def test_it_says_whose_prefill_was_in_the_way(daemon, serve):
    long = {"long_every": 2, "long_tokens": 20000, "max_batched_tokens": 4096}
    serve(requests=2, rate=100, input_tokens=16, output_tokens=200, **long)
    stall = parts_of(explain(daemon, request="req-0"))["prefill_stall"]
    assert stall["ms"] == pytest.approx(20000 * 0.1, rel=0.01)
    culprit = {"id": "req-1", "serial": 2, "input_tokens": 20000, "ms": stall["ms"]}
    assert stall["behind"] == [culprit]


def test_a_preemption_lasts_until_the_next_token(daemon, serve):
    serve(requests=2, rate=0, input_tokens=64, output_tokens=400, kv_blocks=45)
    [(name, preemptions)] = daemon.sql("SELECT id, preemptions FROM requests WHERE preemptions")
    sql = """SELECT max(end_ns - before) / 1e6 FROM (
                 SELECT end_ns, lag(end_ns) OVER (ORDER BY end_ns) AS before FROM batches
                 JOIN batch_requests ON batch_id = id WHERE request_id = ?)"""
    [(longest_gap_ms,)] = daemon.sql(sql, name)
    assert preemptions == 1
    assert times_of(explain(daemon, request=name))["preempted"] == pytest.approx(longest_gap_ms)


@pytest.mark.parametrize("cause", ["kv_preemption", "gc_pause", "engine_stall", "prefill_stall"])
def test_the_parts_add_up_to_what_the_client_saw(daemon, example_engine, cause):
    _, [client] = injections.serve(daemon, example_engine, injections.plan(cause, 2, 1))
    slowest = explain(daemon, slowest=100)["requests"]

    latencies_ns = sorted((round(s * 1e9) for s in client["latencies"]), reverse=True)
    sums_ns = [sum(round(part["ms"] * 1e6) for part in each["parts"]) for each in slowest]
    assert sums_ns == latencies_ns[:100] == [round(each["e2e_ms"] * 1e6) for each in slowest]
    assert all(part["ms"] > 0 for each in slowest for part in each["parts"])
    assert any(cause.replace("kv_preemption", "preempted") in parts_of(each) for each in slowest)


def test_ids_that_recur_are_cut_or_are_the_callers(daemon, agent):
    daemon.start()
    agent.wait_until_recording()
    agent.run(f"""
        time.sleep(0.1)  # so that all of it lies in the window
        now = npuprof.now()
        for start_ms, life_ms in (90, 10), (70, 30), (30, 20):
            arrived = now - start_ms * 10**6
            npuprof.request_arrived({HOSTILE!r}, 5, time_ns=arrived, caller_id="mine")
            npuprof.request_finished({HOSTILE!r}, "abort", time_ns=arrived + life_ms * 10**6)
        npuprof.request_arrived("open", 5)
    """)
    daemon.stop()

    mine = explain(daemon, request="mine")
    assert (mine["id"], mine["matches"], mine["outcome"]) == (HOSTILE, 3, "aborted")
    assert times_of(mine) == {"queued": 30}
    assert [explain(daemon, request="mine", serial=n)["e2e_ms"] for n in (1, 2, 3)] == [10, 30, 20]
    assert explain(daemon, request="open")["outcome"] == "partial"
    for session in "latest", daemon.session_path():
        shown = daemon.cli("explain", session, HOSTILE).stdout
        assert HOSTILE_SHOWN in shown and "slowest of 3" in shown


def test_mistakes_are_named(daemon):
    daemon.start()
    daemon.stop()
    assert explain(daemon) == {"requests": []}
    for parameters, status, word in [
        ({"request": "nobody"}, 404, "nobody"),
        ({"slowest": 101}, 400, "100"),
        ({"request": "a", "slowest": 1}, 400, "not both"),
        ({"serial": 1}, 400, "give the request too"),
    ]:
        reply = daemon.request("GET", "/sessions/latest/explain", **parameters)
        assert reply.status == status and word in reply.error["message"]
    assert daemon.cli("explain", "latest", "nobody").returncode == 1
    assert daemon.cli("explain", "latest", "a", "--slowest", 2).returncode == 2


def test_the_slowest_to_their_first_token(daemon, serve):
    client = serve(requests=40, rate=30, input_tokens=300, output_tokens=40, max_seqs=4)
    by_client = sorted(range(40), key=lambda n: -client["ttfts"][n])[:5]

    def slowest(**parameters):
        return [request["id"] for request in explain(daemon, slowest=5, **parameters)["requests"]]

    assert slowest(sort="ttft") == [f"req-{n}" for n in by_client] != slowest()
