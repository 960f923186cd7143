"""The main job on real vLLM, under traffic that outlasts the window, against vLLM's own metrics."""

import re
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest
from pytest import approx

import vllm_server
from harness import assert_balanced, wait_until
from vllm_injections import provokable, provoke
from vllm_server import words

pytestmark = pytest.mark.vllm

SLOTS, PROMPT, TOKENS, STEP_S = 100, 8, 100, 0.04
FINISHED = "request_queue_time_seconds_count"


def scrape(server):
    text = server.call("GET", "/metrics")[1]
    values = {n: float(v) for n, v in re.findall(r"^vllm:(\w+)\{.*\} (\S+)$", text, re.M)}
    return {**values, "time_s": time.monotonic()}


@contextmanager
def traffic(server, clients):
    """Each client asks again as soon as it has its answer. Their first requests stagger them."""
    is_over = threading.Event()

    def client(number):
        tokens = 1 + TOKENS * number // clients
        while not is_over.is_set():
            body = {"model": server.name, "prompt": words(PROMPT), "max_tokens": tokens}
            assert server.post("/v1/completions", {**body, "temperature": 0})[0] == 200
            tokens = TOKENS

    with ThreadPoolExecutor(clients) as pool:
        results = pool.map(client, range(clients))
        try:
            yield
        finally:
            is_over.set()
        list(results)


@pytest.fixture(scope="module")
def engine(prefix, tmp_path_factory):
    vllm_server.require()
    with provokable(prefix, tmp_path_factory.mktemp("vllm"), f"--max-num-seqs {SLOTS}") as pair:
        provoke(pair[1], {"step_s": STEP_S})
        yield pair


def scrape_at(server, finished):
    """Once so many requests have finished in all."""

    def attempt():
        time.sleep(0.05)
        metrics = scrape(server)
        return metrics[FINISHED] >= finished and metrics

    return wait_until(attempt, timeout=vllm_server.PATIENCE_S)


def growth(name, before, after, per="time_s"):
    return (after[name] - before[name]) / (after[per] - before[per])


@pytest.mark.parametrize("clients", [SLOTS - 5, SLOTS + 10], ids=["no queue", "a queue"])
def test_rates_and_queue_time_agree_with_vllms_metrics(engine, clients):
    daemon, server = engine
    with traffic(server, clients):
        scrape_at(server, scrape(server)[FINISHED] + clients)
        daemon.start()
        opened = scrape(server)
        # vLLM tells a request's queue time only as it finishes, so those figures lag the window.
        older_gone = scrape_at(server, opened[FINISHED] + clients)
        closed = scrape_at(server, opened[FINISHED] + 2 * SLOTS)
        summary = daemon.stop()
        all_gone = scrape_at(server, closed[FINISHED] + min(clients, SLOTS))

    assert assert_balanced(summary)["dropped"] == 0
    assert summary["requests"]["partial"] >= summary["requests"]["finished"] > 0
    queue_ms = 1000 * growth("request_queue_time_seconds_sum", older_gone, all_gone, FINISHED)
    ours = [summary["throughput"][f"{kind}_tokens_per_s"] for kind in ("input", "output")]
    theirs = [growth(f"{kind}_tokens_total", opened, closed) for kind in ("prompt", "generation")]
    print(f"tokens/s {ours} and {theirs}; queue {summary['queue_ms']['mean']} and {queue_ms} ms")
    assert ours == approx(theirs, rel=0.02)
    assert summary["queue_ms"]["mean"] == approx(queue_ms, abs=1, rel=0.05)
    assert summary["pickup_ms"]["mean"] > 2  # so the sum of the parts would not have passed
