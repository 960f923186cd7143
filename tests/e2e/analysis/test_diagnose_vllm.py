"""Causes provoked in real vLLM, with two ranks.

Three engine processes on a few cores also wait for a CPU, and are rightly told so. So each test
asks that its cause is named, with the right evidence, and not that it comes first;
the blind evaluation checks that.
"""

import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

import vllm_server
from vllm_injections import provokable, provoke
from vllm_server import words

pytestmark = pytest.mark.vllm

OPTIONS = """-tp 2 --max-num-seqs 8 --num-gpu-blocks-override 300 --max-model-len 4096
             --max-num-batched-tokens 4096"""


@pytest.fixture(scope="module")
def engine(prefix, tmp_path_factory):
    vllm_server.require()
    with provokable(prefix, tmp_path_factory.mktemp("vllm"), OPTIONS) as engine:
        yield engine


def diagnose(engine, load, **fault_of_rank_1):
    """Each rule that fired, as a root or as an effect."""
    daemon, server = engine
    provoke(server, {}, fault_of_rank_1)
    daemon.start()
    try:
        load(server)
    finally:
        daemon.stop()
    findings = daemon.get("/sessions/latest/findings")["findings"]
    print(daemon.cli("diagnose").stdout)
    return {f["rule"]: f for root in findings for f in (*root["evidence"]["effects"], root)}


def crowd(count, input_tokens, output_tokens):
    jobs = [{"prompt": words(input_tokens), "max_tokens": output_tokens} for _ in range(count)]
    return lambda server: server.complete_all(jobs)


def test_too_few_kv_blocks(engine):
    found = diagnose(engine, crowd(8, 560, 100))
    assert engine[1].metric("vllm:num_preemptions_total") > 0
    assert "preempted" in found["kv_preemption"]["title"]


def test_overload(engine):
    def load(server):
        with ThreadPoolExecutor(32) as clients:
            list(clients.map(lambda n: server.complete(words(8), 12 + n % 9), range(128)))

    found = diagnose(engine, load)
    assert "queue_saturated" in found
    assert "kv_preemption" not in found


def test_a_long_prefill_among_decodes(engine):
    def load(server):
        decoding = threading.Barrier(5)

        def decode(_):
            with server.stream(words(8), 60) as (_, finish):
                decoding.wait()
                finish()

        with ThreadPoolExecutor(4) as clients:
            done = clients.map(decode, range(4))
            decoding.wait()
            server.complete(words(4000), 1, name="long")
            list(done)

    assert "prefill_stall" in diagnose(engine, load)
    culprits = [
        part["behind"][0]
        for request in engine[0].get("/sessions/latest/explain", slowest=5)["requests"]
        for part in request["parts"]
        if part["cause"] == "prefill_stall" and "long" not in request["id"]
    ]
    assert any("long" in c["id"] and c["input_tokens"] == 4000 for c in culprits)


def test_forced_collections(engine):
    found = diagnose(engine, crowd(4, 8, 40), gc_steps=10, litter=1_000_000)
    assert found["gc_pause"]["evidence"]["rank"] == 1


def test_a_delayed_rank(engine):
    found = diagnose(engine, crowd(4, 8, 60), lag_s=0.04)
    assert "rank 1 started after" in found["slow_rank"]["title"]

    sql = "SELECT count(*) FROM spans WHERE name = ?"
    assert engine[0].sql(sql, "tokenize") == [(4,)]
    assert engine[0].sql(sql, "deliver")[0][0] > 0
    assert engine[0].sql(sql, "detokenize")[0][0] > 0
    slowest = engine[0].get("/sessions/latest/explain")["requests"][0]
    parts = {part["cause"]: part for part in slowest["parts"]}
    assert parts["slow_rank"]["rank"] == 1 and parts["frontend"]["ms"] > 0


def test_python_in_one_ranks_forward_pass_is_its_hot_spot(engine):
    diagnose(engine, crowd(1, 8, 10), burn_s=0.2)
    hotspots = engine[0].get("/sessions/latest/hotspots", rank=1, baseline_rank=0, sort="total")
    owners = {function["name"]: function["owner"] for function in hotspots["functions"]}
    [burn] = [function for function in hotspots["functions"] if function["name"] == "burn"]

    assert (owners["burn"], owners["worker_busy_loop"]) == ("user", "engine")
    assert burn["self_ms"] > 10 * burn["baseline"]["self_ms"]
    assert "acquire_read" not in owners  # in which the ranks wait for their orders


def test_a_freeze_has_every_stack_and_the_frozen_one_first(engine):
    evidence = diagnose(engine, crowd(1, 8, 40), stall_step=30, stall_s=6)["engine_stall"][
        "evidence"
    ]

    assert (evidence["rank"], evidence["functions"][0]["name"]) == (1, "provoked_step")
    assert [t["rank"] for group in evidence["stacks"] for t in group["threads"]] == [1, 0, None]


def test_each_run_of_torch_compile_is_a_span(daemon):
    script = """if True:
        import os, time
        del os.environ["TORCHDYNAMO_DISABLE"]
        import npuprof
        from npuprof.engines import process
        process.join("worker", "model", "id", 0)
        while not npuprof.enabled():
            time.sleep(0.01)
        import torch
        double = torch.compile(lambda x: 2 * x, backend="eager", dynamic=False)
        for size in 1, 1, 2, 2:
            double(torch.ones(size))
    """
    daemon.start()
    subprocess.run([*vllm_server.python(), "-c", script], env=daemon.env, check=True, timeout=300)
    daemon.stop()
    assert daemon.sql("SELECT count(*) FROM spans WHERE name = 'compile'") == [(2,)]
