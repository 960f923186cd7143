"""The opening burst of a load test, set apart in the summary."""

import pytest

PLAY = """
clock = npuprof.now()
for n, (start, ttft) in enumerate({load}):
    arrived, first, end = (clock + int(ms * 1e6) for ms in (start, start + ttft, start + 20))
    npuprof.request_arrived(str(n), 10, time_ns=arrived)
    npuprof.request_tokens(str(n), 1, time_ns=first)
    npuprof.request_finished(str(n), "stop", time_ns=end)
while npuprof.now() <= end:
    time.sleep(0.005)
"""
# As (arrival, TTFT) in ms. Each request lives for 20 ms.
WARM_UP = [(0, 15)]
BURST = [(30 + n / 10, 1 + n) for n in range(10)]
STEADY = [(51 + n, 2) for n in range(40)]


@pytest.fixture
def serve(daemon, start_agent):
    agent = start_agent(daemon)
    daemon.wait_for_agents(1)
    daemon.start()
    return lambda load: agent.run(PLAY.format(load=load))


def test_the_burst_and_the_rest_are_told_apart_after_a_warm_up(serve, daemon, cli):
    serve(WARM_UP + BURST + STEADY)
    summary = daemon.stop()
    burst = summary["opening_burst"]

    assert (burst["requests"], burst["ttft_ms"]["count"]) == (10, 10)
    assert [burst["ttft_ms"][key] for key in ("min", "max")] == pytest.approx([1, 10], abs=0.01)
    assert burst["later_ttft_ms"]["count"] == 40
    assert burst["later_ttft_ms"]["max"] == pytest.approx(2, abs=0.01)
    assert summary["ttft_ms"]["count"] == 51
    assert "opening burst" in cli("show").stdout


@pytest.mark.parametrize("load", [STEADY, BURST, BURST[:7] + STEADY])
def test_steady_load_a_burst_alone_and_a_few_clients_have_none(serve, daemon, load):
    serve(load)

    assert daemon.stop()["opening_burst"] is None


def test_each_phase_has_its_own(serve, daemon):
    for name, load in ("steady", STEADY), ("burst", BURST + STEADY):
        daemon.post("/mark", name=name)
        serve(load)
    steady, burst = daemon.stop()["phases"]

    assert steady["opening_burst"] is None
    assert burst["opening_burst"]["requests"] == 10
