"""What an open capture costs real vLLM."""

import math
import statistics
import time
from pathlib import Path

import vllm_server
from rig import UnavailableError, captured
from table import Line, verdict

AIM_PCT = 0.5
TOKENS = {16: 48, 160: 16}  # for each request, by how many run at once


def serve_seconds(server, requests):
    """One call with many prompts, so that the client takes next to no CPU from the server."""
    body = {"model": "tiny", "max_tokens": TOKENS[requests], "temperature": 0, "ignore_eos": True}
    body["prompt"] = [vllm_server.words(8) for _ in range(requests)]
    start = time.perf_counter()
    status, reply = server.post("/v1/completions", body)
    seconds = time.perf_counter() - start
    assert status == 200 and reply["usage"]["completion_tokens"] == requests * TOKENS[requests]
    return seconds


def losses_pct(daemon, server, requests, budget_s):
    """Of pairs of runs, which take turns to have the capture first."""

    def trial():
        serve_seconds(server, 16)  # past the work of the start or the stop
        return serve_seconds(server, requests)

    losses, deadline = [], time.monotonic() + budget_s
    while time.monotonic() < deadline or len(losses) < 8:
        order = (True, False) if len(losses) % 2 else (False, True)
        seconds = {is_open: captured(daemon, trial) if is_open else trial() for is_open in order}
        losses.append(100 * (1 - seconds[False] / seconds[True]))
    return losses


def median_interval(values):
    """At least 95 %, by the sign test: it assumes nothing of the noise, which has long tails."""
    count, outside, chance = len(values), 0, 0
    while (chance := chance + 2 * math.comb(count, outside) / 2**count) <= 0.05:
        outside += 1
    return sorted(values)[outside - 1], sorted(values)[-outside]


def describe(losses):
    low, high = median_interval(losses)
    median = statistics.median(losses)
    return f"{median:.1f} % (95 % interval {low:.1f} to {high:.1f}; {len(losses)} pairs)"


def vllm(rig):
    if not (vllm_server.RIG_DIR / "model.stamp").exists():
        raise UnavailableError("run tests/rigs/vllm-cpu/setup.sh for real vLLM")
    with rig.daemon() as daemon:
        log = Path(daemon.folder, "vllm.log")
        with vllm_server.Server(daemon.env, log, ("--disable-uvicorn-access-log",)) as server:
            server.wait_until_ready()
            usual = losses_pct(daemon, server, 16, rig.pick(50, 0))
            tenfold = losses_pct(daemon, server, 160, rig.pick(20, 0))
    low, high = median_interval(usual)
    yield Line(
        "Real vLLM, 16 requests at once: throughput lost to a capture",
        "within noise",
        f"{AIM_PCT} %",
        describe(usual),
        describe(tenfold),
        verdict(low <= 0 or high < AIM_PCT, high < AIM_PCT),
    )
