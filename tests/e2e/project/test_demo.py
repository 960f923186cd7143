"""scripts/demo, and the example engine that it profiles."""

import json
import os
import re
import statistics
import subprocess
import tempfile

import pytest
from pytest import approx

import vllm_server
from harness import ROOT, assert_balanced, query

REQUESTS = 60


def demo(prefix, output, *options, **env):
    words = [ROOT / "scripts/demo", "--prefix", prefix, "--output", output, *options]
    return subprocess.run(words, env=os.environ | env, capture_output=True, text=True, timeout=600)


def row(screen, title):
    """The figures of the last line that has this title."""
    return [float(cell) for cell in re.findall(rf"^{title} +(.*)", screen, re.M)[-1].split()]


def client_ttft_ms(folder):
    return 1e3 * statistics.median(json.loads((folder / "client.json").read_text())["ttfts"])


def setting(folder, name):
    sql = f"SELECT DISTINCT value FROM process_facts WHERE key = 'setting.{name}'"
    [(value,)] = query(folder / "session.db", sql)
    return int(value)


def assert_demo_worked(result, output, requests):
    assert result.returncode == 0, result.stdout + result.stderr
    assert f"Requests    {requests} finished" in result.stdout
    assert "simulated NPUs" in result.stdout
    assert f"The results are in {output}" in result.stdout
    assert "Counts   agree; requests are matched by id" in (output / "reconcile.txt").read_text()
    assert json.loads((output / "trace_view.json").read_text())["traceEvents"]
    assert len((output / "request.csv").read_text().splitlines()) == 1 + requests


def test_the_demo_profiles_the_example_engine_in_any_locale_and_tidies_up(prefix, tmp_path):
    """In real time, where a busy machine can change the verdict and the advice."""
    output = tmp_path / "the results"

    with tempfile.TemporaryDirectory() as scratch:  # short enough for a socket's path
        result = demo(prefix, output, TMPDIR=scratch, LC_ALL="zh_CN.UTF-8", LANGUAGE="")
        assert_demo_worked(result, output, REQUESTS)
        assert os.listdir(scratch) == []


@pytest.mark.parametrize(
    "name, options",
    [
        ("max_num_seqs", ""),
        ("max_num_batched_tokens", "--max-seqs 16 --max-batched-tokens 16"),
    ],
)
def test_the_second_run_has_the_advised_value_and_fits_the_screen(prefix, tmp_path, name, options):
    result = demo(prefix, tmp_path, "--", "--virtual", "1", *options.split())
    assert_demo_worked(result, tmp_path, REQUESTS)
    screen, after = result.stdout, tmp_path / "after"

    advised = re.search(rf"Raise {name} from (\d+) to (\d+)", screen).groups()
    assert (setting(tmp_path, name), setting(after, name)) == tuple(map(int, advised))
    assert "B is better than A" in screen
    before, predicted, _, _, measured = row(screen, "TTFT p50, ms")
    assert [before, measured] == approx([client_ttft_ms(tmp_path), client_ttft_ms(after)], abs=0.1)
    assert predicted == approx(measured, rel=0.15)
    assert re.search(r"MEASURED +REPLAYED +PREDICTED.*\nTTFT p50", screen)
    shown = (screen + result.stderr).replace(str(tmp_path), "OUTPUT").replace(str(prefix), "PREFIX")
    lines = shown.splitlines()
    assert len(lines) <= 44 and max(map(len, lines)) <= 100


def test_without_advice_there_is_no_second_run_nor_an_earlier_demos(prefix, tmp_path):
    (tmp_path / "compare.txt").touch()
    result = demo(prefix, tmp_path, "--", "--virtual", "1", "--max-seqs", "64")

    assert_demo_worked(result, tmp_path, REQUESTS)
    assert "no second run" in result.stdout
    assert not (tmp_path / "after").exists() and not (tmp_path / "compare.txt").exists()


@pytest.mark.vllm
def test_the_demo_profiles_real_vllm(prefix, tmp_path):
    """Whether a plan can tell depends on the machine's load."""
    vllm_server.require()
    result = demo(prefix, tmp_path, "--vllm")

    assert_demo_worked(result, tmp_path, 100 + 1)  # and a warm-up
    advice = re.search(r"Raise (\w+) from \d+ to (\d+)", result.stdout)
    if advice:
        assert setting(tmp_path / "after", advice[1]) == int(advice[2])
    else:
        assert "no second run" in result.stdout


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
