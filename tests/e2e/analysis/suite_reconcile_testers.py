"""The real AISBench and guidellm against real vLLM. Each tester takes longer to start than vLLM
does, so this runs only when named. Expected values are from the testers' own summaries.
"""

import csv
import json
from contextlib import closing
from statistics import mean

import pytest
from pytest import approx

import load_testers
import vllm_server
from harness import Daemon

REQUESTS = 16


@pytest.fixture(scope="module")
def served(prefix, tmp_path_factory):
    load_testers.require()
    folder = tmp_path_factory.mktemp("vllm")
    with (
        closing(Daemon(prefix, folder).launch()) as daemon,
        vllm_server.Server(daemon.env, folder / "vllm.log") as server,
    ):
        yield daemon, server.wait_until_ready()


@pytest.fixture
def server(served):
    return served[1]


@pytest.fixture
def run(npuprof, served, tmp_path):
    """Records a tester's command. The answer is of the result that the pattern then finds."""

    def record_and_reconcile(command, pattern):
        ours = npuprof.using(served[0])
        ours("run", "--", *command, cwd=tmp_path)
        (result,) = tmp_path.glob(pattern)
        print(ours("reconcile", "latest", result).stdout)
        return ours.json("reconcile", "latest", result), result

    return record_and_reconcile


def assert_both_sides_agree(answer, counts, stream):
    for side in answer["client"], answer["server"]:
        assert (side["requests"], side["input_tokens"], side["output_tokens"]) == counts
    assert (answer["streamed"], answer["impossible"]) == (stream, [])

    parts = answer["breakdown"]
    names = "outside_engine", "frontend", "pickup", "queue", "prefill", "decode"
    assert all(parts[f"{name}_ms"] > 0 for name in names)
    total = sum(parts[f"{name}_ms"] for name in names) + (parts["stream_lag_ms"] if stream else 0)
    assert total == approx(answer["client"]["e2e_ms"]["mean"])
    assert 0 < parts["before_engine_ms"]["mean"] < parts["outside_engine_ms"]


@pytest.mark.parametrize("stream", [True, False])
def test_aisbench(run, server, tmp_path, stream):
    command = load_testers.aisbench(server, tmp_path, REQUESTS, stream)
    answer, folder = run(command, "*/performances")
    (summary,) = folder.glob("*/synthetic.json")
    totals = {name: stages["total"] for name, stages in json.loads(summary.read_text()).items()}
    with summary.with_suffix(".csv").open() as file:
        rows = {row["Performance Parameters"]: row for row in csv.DictReader(file)}

    counts = REQUESTS, totals["Total Input Tokens"], totals["Total Generated Tokens"]
    assert_both_sides_agree(answer, counts, stream)
    assert answer["left_out"]["before"] == 1
    compared = {"E2EL": "e2e_ms"} | ({"TTFT": "ttft_ms", "TPOT": "tpot_ms"} if stream else {})
    for metric, name in compared.items():
        theirs = [float(rows[metric][column].split()[0]) for column in ("Average", "Median", "P99")]
        assert list(answer["client"][name].values()) == approx(theirs, abs=0.06)


@pytest.mark.parametrize(
    ("constraint", "stream"),
    [("kind=max_duration,seconds=3", True), (f"kind=max_requests,count={REQUESTS}", False)],
)
def test_guidellm(run, server, tmp_path, constraint, stream):
    command = load_testers.guidellm(server, tmp_path, constraint, stream)
    answer, file = run(command, "benchmarks.json")
    (benchmark,) = json.loads(file.read_text())["benchmarks"]
    metrics = benchmark["metrics"]

    def theirs(name, figure="mean"):
        return metrics[name]["successful"][figure]

    requests = metrics["request_totals"]["successful"]
    tokens = [round(theirs(f"{side}_token_count", "total_sum")) for side in ("prompt", "output")]
    assert_both_sides_agree(answer, (requests, *tokens), stream)
    assert (answer["matched_by"], len(answer["requests"])) == ("id", requests)
    assert answer["client"]["e2e_ms"]["mean"] == approx(1e3 * theirs("request_latency"))
    assert answer["client"]["duration_s"] >= answer["server"]["duration_s"]
    if stream:
        assert answer["client"]["ttft_ms"]["mean"] == approx(theirs("time_to_first_token_ms"))
        # Its own mean of these is weighted by tokens.
        gaps = [row["inter_token_latency_ms"] for row in benchmark["requests"]["successful"]]
        assert answer["client"]["tpot_ms"]["mean"] == approx(mean(gaps))
