"""A scheduler that runs ahead and is its own rank, as SGLang's is. Times are made up.

Decodes are graphs, which take the device 20 ms. A prefill is eager, and its launch takes 120 ms, in
which the result of the decode before it lies ready.
"""

import pytest
from pytest import approx

from harness import wait_until
from scrapes import Scrape

STEPS, EVERY = 96, 12
SERVE = f"""
import time

origin, host, free, events = npuprof.now(), 0, 0, []
at = lambda ms: origin + round(ms * 1e6)
for n in range({STEPS}):
    is_prefill = n % {EVERY} == 1
    start, host = host, host + (120 if is_prefill else 1)
    began = max(free, start)
    before, free = free, max(began + 20, host + 0.01)
    launched, host = host, max(host, before) + 0.1
    events.append((n, is_prefill, start, launched, began, free, host))

def record():
    npuprof.request_arrived("r", 8, time_ns=origin)
    npuprof.request_scheduled("r", time_ns=origin)
    ending = None
    for n, is_prefill, start, launched, began, done, taken in events:
        member = ("", 500, 500, True) if is_prefill else ("r", 1, 100, False)
        batch = npuprof.batch_begin([member], time_ns=at(start), engine_step=n + 1)
        npuprof.step_record(
            at(start), at(launched), engine_step=n + 1, host_launched_ns=at(launched),
            device_start_ns=at(began), device_launched_ns=at(done), device_end_ns=at(done))
        if ending:
            npuprof.batch_end(ending, time_ns=at(taken))
            npuprof.request_tokens("r", 1, time_ns=at(taken))
        ending = batch
    npuprof.batch_end(ending, time_ns=at(free))
    npuprof.request_finished("r", "stop", time_ns=at(free))

time.sleep(max(at(free) - npuprof.now(), 0) / 1e9)
record()
"""


@pytest.fixture
def serve(start_daemon, start_agent):
    def run(stages):
        daemon = start_daemon(dcmi="none", config="recorder = 1m\ntriggers = slow_step")
        agent = start_agent(daemon, role="scheduler", rank=0)
        agent.run(f"npuprof.describe('model.pipeline_parallel_size', {stages})")
        daemon.wait_for_agents(1)
        daemon.start()
        agent.wait_until_recording()
        agent.run(SERVE)
        return daemon, daemon.stop()

    return run


def test_a_long_launch_is_its_own_steps_time_and_not_that_of_the_step_before(serve):
    daemon, summary = serve(stages=1)

    assert summary["batches"]["decode"]["step_ms"]["max"] == approx(20, abs=0.2)
    assert summary["batches"]["prefill"]["step_ms"]["p50"] == approx(100, abs=0.5)
    listed = daemon.get("/sessions/latest/batches")["batches"]
    assert [batch["step_ms"] > 99 for batch in listed] == [n % EVERY == 1 for n in range(STEPS)]
    causes = {entry["cause"] for entry in summary["ledger"]["decode_ms"] if entry["ms"] > 20}
    assert causes == {"decode", "host_launch"}

    def live_s(cause):
        return Scrape(daemon)("npuprof_ledger_seconds_total", cause=cause, phase="decode") or 0

    assert wait_until(lambda: live_s("host_launch")) == approx(0.1 * STEPS / EVERY, abs=0.11)
    assert live_s("engine_stall") == 0
    assert daemon.get("/recorder")["triggers"]["slow_step"]["firings"] == 0


def test_a_pipelines_first_stage_does_not_tell_when_a_batch_was_done(serve):
    _, summary = serve(stages=2)
    assert summary["batches"]["decode"]["step_ms"]["max"] > 119
