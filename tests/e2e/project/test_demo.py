"""scripts/demo, and the example engine that it profiles."""

import json
import os
import subprocess
import tempfile

import pytest

import vllm_server
from harness import ROOT, assert_balanced, query


def demo(prefix, output, *options, **env):
    words = [ROOT / "scripts/demo", "--prefix", prefix, "--output", output, *options]
    return subprocess.run(words, env=os.environ | env, capture_output=True, text=True, timeout=600)


def assert_demo_worked(result, output, requests):
    assert result.returncode == 0, result.stdout + result.stderr
    assert f"Requests    {requests} finished" in result.stdout
    assert "Counts   agree; requests are matched by id" in result.stdout
    assert "(simulated)" in result.stdout
    assert f"Trace    {output}/trace_view.json" in result.stdout
    assert json.loads((output / "trace_view.json").read_text())["traceEvents"]


def test_the_demo_profiles_the_example_engine_and_tidies_up(prefix, tmp_path):
    output = tmp_path / "the results"

    with tempfile.TemporaryDirectory() as scratch:  # short enough for a socket's path
        assert_demo_worked(demo(prefix, output, TMPDIR=scratch), output, 200)
        assert os.listdir(scratch) == []


@pytest.mark.vllm
def test_the_demo_profiles_real_vllm(prefix, tmp_path):
    vllm_server.require()

    assert_demo_worked(demo(prefix, tmp_path, "--vllm"), tmp_path, 100 + 1)  # and a warm-up


def test_the_demo_says_how_to_get_a_vllm(prefix, tmp_path):
    result = demo(prefix, tmp_path / "out", "--vllm", VLLM_RIG_DIR=str(tmp_path / "absent"))

    assert result.returncode == 1
    assert "setup.sh" in result.stderr


def test_the_engines_session_holds_what_its_client_counted(captures):
    summary, client, path = (getattr(captures["alpha"], a) for a in ("summary", "client", "path"))
    rows = query(path, "SELECT id, input_tokens, output_tokens, ttft_ms FROM requests")
    served = {name: figures for name, *figures in rows}

    assert len(served) == summary["requests"]["finished"] == client["completed"]
    for i, ttft_s in enumerate(client["ttfts"]):
        input_tokens, output_tokens, ttft_ms = served[f"req-{i}"]
        assert (input_tokens, output_tokens) == (client["input_lens"][i], client["output_lens"][i])
        assert ttft_ms <= 1e3 * ttft_s + 0.1
    assert assert_balanced(summary)["dropped"] == 0
    assert captures["beta"].client["output_lens"] == client["output_lens"]


def test_the_engine_keeps_to_its_budgets(captures):
    path = captures["alpha"].path
    blocks = "SELECT sum((sequence_length + 15) / 16) AS n FROM batch_requests GROUP BY batch_id"

    assert query(path, "SELECT max(tokens) FROM batches") == [(64,)]
    assert query(path, f"SELECT max(n) FROM ({blocks})") == [(64,)]
    assert query(path, "SELECT count(DISTINCT phase) FROM batches") == [(3,)]
