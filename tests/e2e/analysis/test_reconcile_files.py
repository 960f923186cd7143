"""npuprof reconcile on files as testers really leave them: odd, wrong, damaged and huge."""

import csv
import json
import os
import shutil
import subprocess
from dataclasses import asdict, dataclass, replace
from math import inf, nan
from statistics import mean

import pytest
from pytest import approx

from harness import ROOT
from load_results import (
    PREFILL_MS,
    QUEUE_MS,
    SECRET,
    WRITERS,
    Call,
    calls,
    guidellm_benchmark,
    reconciler,
    save,
    save_aisbench,
    vllm_result,
    write_session,
)

CASES = ROOT / "tests/cases"
AISBENCH = "aisbench/performances/vllm-api-stream-chat"


@pytest.fixture
def reconcile(npuprof, tmp_path):
    return reconciler(npuprof, tmp_path)


def served_in(case):
    """In every case, a request takes 4 ms to reach the engine, and each token 2 ms back."""
    with (CASES / case / "served.csv").open() as file:
        return [
            Call(
                id=row["id"],
                sent_s=(float(row["arrived_ms"]) - 4) / 1e3,
                input=int(row["input_tokens"]),
                output=int(row["output_tokens"]),
                there_ms=4,
                back_ms=2,
                outcome="aborted" if row["reason"] == "abort" else "finished",
                prefill_ms=int(row["prefill_ms"]),
            )
            for row in csv.DictReader(file)
        ]


def assert_unstreamed(result, outside_ms):
    parts = result["breakdown"]
    assert (result["streamed"], result["impossible"]) == (False, [])
    assert {*result["client"]["ttft_ms"].values(), *result["client"]["tpot_ms"].values()} == {None}
    assert parts["outside_engine_ms"] == approx(outside_ms, abs=1e-3)
    assert (parts["client_ttft_ms"], parts["stream_lag_ms"]) == (None, None)
    assert "The client did not stream" in result["text"]
    for wrong in "is spent outside", "first chunk", "= TTFT", "lag":
        assert wrong not in result["text"]


@pytest.mark.parametrize("folder", ["evalscope", "evalscope-2025", "ttft-zero", "aisbench"])
def test_a_client_that_did_not_stream_is_compared_end_to_end(reconcile, folder):
    result = reconcile(served_in("not-streamed"), CASES / "not-streamed" / folder)

    assert_unstreamed(result, outside_ms=6)
    assert result["client"]["e2e_ms"]["mean"] == approx(1049)
    assert result["server"]["e2e_ms"]["mean"] == approx(1043)


@pytest.mark.parametrize("has_ttft_row", [True, False])
def test_aisbenchs_summary_tells_that_it_did_not_stream(reconcile, tmp_path, has_ttft_row):
    shutil.copy(CASES / "not-streamed/aisbench/synthetic.json", tmp_path)
    rows = (CASES / "not-streamed/aisbench/synthetic.csv").read_text().splitlines()
    kept = [row for row in rows if has_ttft_row or not row.startswith("TTFT")]
    (tmp_path / "synthetic.csv").write_text("\n".join(kept))

    assert_unstreamed(reconcile(served_in("not-streamed"), tmp_path), outside_ms=6)


def test_guidellm_without_a_stream_is_still_joined_by_id(reconcile, tmp_path):
    sent = calls(ids="chatcmpl-{}x")
    benchmark = guidellm_benchmark(sent)
    for row in benchmark["requests"]["successful"]:
        row["time_to_first_token_ms"] = row["inter_token_latency_ms"] = None
    result = reconcile(sent, save(tmp_path / "b.json", {"benchmarks": [benchmark]}))
    gaps = [call.there_ms + call.back_ms for call in sent]

    assert_unstreamed(result, outside_ms=mean(gaps))
    assert [row["outside_engine_ms"] for row in result["requests"]] == approx(gaps)
    after = result["breakdown"]["after_engine_ms"]["mean"]
    assert after == approx(mean(call.back_ms for call in sent), abs=0.01)


@pytest.mark.parametrize("form", ["vllm", "vllm-detailed", "evalscope", "aisbench"])
def test_replies_of_one_token_are_a_stream_with_no_tpot(reconcile, tmp_path, form):
    sent = calls(output=1)
    result = reconcile(sent, WRITERS[form](tmp_path, sent))

    assert (result["streamed"], result["impossible"]) == (True, [])
    assert result["client"]["ttft_ms"]["mean"] == approx(1e3 * mean(c.ttft_s for c in sent))
    assert result["client"]["tpot_ms"]["mean"] is None


def assert_the_eight_requests(result, failed):
    client = result["client"]
    assert (result["matched_by"], result["impossible"]) == ("order", [])
    assert (client["failed"], result["left_out"]["before"]) == (failed, 1)
    for side in client, result["server"]:
        assert (side["requests"], side["input_tokens"], side["output_tokens"]) == (8, 1080, 200)
    assert client["duration_s"] == approx(0.779)
    means = [client[name]["mean"] for name in ("ttft_ms", "tpot_ms", "e2e_ms")]
    assert means == approx([49, 10, 289], abs=0.1)  # AISBench's last chunk has only the usage
    assert result["breakdown"]["outside_engine_ms"] == approx(6, abs=1e-3)


@pytest.mark.parametrize(
    "name",
    [
        ".",
        "..",
        "../..",
        "synthetic.json",
        "synthetic.csv",
        "synthetic_details.jsonl",
        "db_data/93bd04cf.db",
    ],
)
def test_aisbench_is_read_from_its_folder_or_any_file(reconcile, name):
    result = reconcile(served_in("aisbench"), CASES / AISBENCH / name)

    assert_the_eight_requests(result, failed=1)
    assert result["tool"] == "AISBench"
    before = result["breakdown"]["before_engine_ms"]
    assert (before["at_least"], before["at_most"]) == approx((0, 6), abs=1e-3)


def cut_short(path):
    path.write_bytes(path.read_bytes()[:1000])


def save_as_a_spreadsheet_does(folder):
    (folder / "synthetic_details.jsonl").unlink()
    table = folder / "synthetic.csv"
    table.write_text(table.read_text().replace(",", ";").replace("\n", "\r\n"), "utf-8-sig")


DAMAGE = {
    "93bd04cf.db: unable to open": lambda d: shutil.rmtree(d / "db_data"),
    "93bd04cf.db: database disk image": lambda d: cut_short(d / "db_data/93bd04cf.db"),
    "details.jsonl is cut short at line 3": lambda d: cut_short(d / "synthetic_details.jsonl"),
    "has 16 successful requests, and the summary counts 8": lambda d: (
        d / "synthetic_details.jsonl"
    ).write_text((d / "synthetic_details.jsonl").read_text() * 2),
    "Counts agree": save_as_a_spreadsheet_does,
}


@pytest.mark.parametrize("said", DAMAGE)
def test_aisbenchs_summary_stands_in_for_its_details(reconcile, tmp_path, said):
    folder = shutil.copytree(CASES / AISBENCH, tmp_path / "run [1] {a,b}")
    DAMAGE[said](folder)
    result = reconcile(served_in("aisbench"), folder)

    assert_the_eight_requests(result, failed=1)
    assert result["client"]["e2e_ms"]["p99"] == 426.2
    assert said in result["text"]


def test_aisbenchs_stable_stage_is_widened_to_the_run(reconcile, tmp_path):
    sent = calls()
    result = reconcile(sent, save_aisbench(tmp_path, sent, "stable", counted=sent[3:9]))

    assert result["client"]["output_tokens"] == sum(call.output for call in sent)
    assert "stable stage" in result["text"]


def test_a_folder_with_several_results_or_parts_of_one_says_so(reconcile, tmp_path):
    def refusal(path):
        return reconcile([], path, status=1)["error"]["message"]

    run = tmp_path / "run"
    first, second = (shutil.copytree(CASES / AISBENCH, run / model) for model in "ab")
    assert f"give one, such as {first}/synthetic.json or {second}/" in refusal(run)

    (second / "synthetic_details.jsonl").unlink()
    (second / "synthetic.csv").write_text("Performance Parameters,Stage\nE2EL,stable\n")
    assert "has no row E2EL for the stage" in refusal(second)

    (first / "synthetic.json").unlink()
    assert "holds no result" in refusal(first)
    assert "give the JSON file" in refusal(first / "synthetic.csv")
    assert "must be beside it" in refusal(first / "synthetic_details.jsonl")


def test_guidellms_layout_of_2025_is_read(reconcile):
    result = reconcile(served_in("guidellm-2025"), CASES / "guidellm-2025")

    assert_the_eight_requests(result, failed=0)


@pytest.mark.parametrize("is_sampled", [False, True])
@pytest.mark.parametrize(
    ("limit", "tokens", "duration_s"), [("max-seconds", 341, 2.099), ("max-requests", 217, 2.449)]
)
def test_guidellms_rate_is_over_the_requests_that_it_counts(
    reconcile, tmp_path, limit, tokens, duration_s, is_sampled
):
    case = f"guidellm-ends-early/{limit}"
    report = json.loads((CASES / case / "benchmarks.json").read_text())
    if is_sampled:
        del report["benchmarks"][0]["requests"]["successful"][3:]
        report["benchmarks"][0]["metrics"]["output_token_count"]["successful"]["total_sum"] -= 1e-13
    client = reconcile(served_in(case), save(tmp_path / "b.json", report))["client"]

    assert client["output_tokens"] == tokens
    assert client["duration_s"] == approx(duration_s, abs=1e-4)
    assert client["output_tokens_per_s"] == approx(tokens / duration_s, abs=0.01)


@dataclass
class Mistimed(Call):
    ttft_s: float = 0
    e2e_s: float = 0


@pytest.mark.parametrize("form", ["vllm", "evalscope-database", "guidellm", "aisbench"])
@pytest.mark.parametrize(
    ("ttft_s", "e2e_s", "value", "problem"),
    [
        (-0.5, 0.1, "TTFT", "negative"),
        (0, 0.1, "TTFT", "zero"),
        (nan, 0.1, "TTFT", "not a number"),
        (0.2, 0.1, "TTFT", "past the end of the reply"),
        (0.02, -0.1, "latency", "negative"),
        (0.02, 0, "latency", "zero"),
        (0.02, inf, "latency", "not a number"),
        (0.02, 1.7e9, "latency", "longer than the test"),
    ],
)
def test_a_time_that_cannot_be_true_is_named_and_left_out_on_both_sides(
    reconcile, tmp_path, form, ttft_s, e2e_s, value, problem
):
    """The two are slow in the engine too, so the server's means would show them."""
    served = [replace(c, prefill_ms=90) if i in (3, 7) else c for i, c in enumerate(calls())]
    sound = [call for call in served if call.prefill_ms == PREFILL_MS]
    sent = [c if c in sound else Mistimed(**asdict(c), ttft_s=ttft_s, e2e_s=e2e_s) for c in served]
    if form == "vllm":
        details = {"ttfts": [c.ttft_s for c in sent], "latencies": [c.e2e_s for c in sent]}
        file = save(tmp_path / "r.json", vllm_result(served) | details)
    elif form == "aisbench":
        file = save_aisbench(tmp_path, sent, counted=served)
    elif form == "guidellm":
        file = save(tmp_path / "b.json", {"benchmarks": [guidellm_benchmark(served, sent)]})
    else:
        file = WRITERS[form](tmp_path, sent)
        problem = problem.replace("not a number", "missing")  # SQLite has no NaN
    result = reconcile(served, file)

    first = 2 if form == "aisbench" else 4
    assert result["impossible"] == [
        {"value": value, "problem": problem, "requests": 2, "first": first}
    ]
    assert f"the client's {value} is {problem} for 2 requests" in result["text"]
    assert result["client"]["requests"] == result["server"]["requests"] == 12
    assert result["client"]["ttft_ms"]["mean"] == approx(1e3 * mean(c.ttft_s for c in sound))
    assert result["client"]["e2e_ms"]["mean"] == approx(1e3 * mean(c.e2e_s for c in sound))
    assert result["server"]["ttft_ms"]["p99"] == approx(QUEUE_MS + PREFILL_MS)
    parts = result["breakdown"]
    assert parts["requests"] == 10
    assert parts["outside_engine_ms"] == approx(mean(c.there_ms + c.back_ms for c in sound))
    assert parts["stream_lag_ms"] == approx(0, abs=1e-3)


@pytest.mark.parametrize(
    ("field", "written", "figure", "said"),
    [
        ("mean_ttft_ms", -3, "ttft_ms/mean", "mean TTFT in the client's summary is negative"),
        ("mean_ttft_ms", 500, "ttft_ms/mean", "mean TTFT in the client's summary is past the end"),
        ("p99_tpot_ms", nan, "tpot_ms/p99", "p99 of TPOT in the client's summary is not a number"),
        ("mean_e2el_ms", 0, "e2e_ms/mean", "mean latency in the client's summary is zero"),
        ("duration", 0, "output_tokens_per_s", "duration in the client's summary is zero"),
    ],
)
def test_a_summarys_figure_that_cannot_be_true_is_named_and_unknown(
    reconcile, tmp_path, field, written, figure, said
):
    summary = vllm_result(calls(), detailed=False) | {field: written}
    result = reconcile(calls(), save(tmp_path / "r.json", summary))

    value = result["client"]
    for name in figure.split("/"):
        value = value[name]
    assert value is None
    assert len(result["impossible"]) == 1
    assert said in result["text"]


def test_a_count_or_a_send_time_that_cannot_be_true_spoils_only_itself(reconcile, tmp_path):
    sent = calls()
    summary = vllm_result(sent, clock_s=1000)
    summary["input_lens"][2], summary["start_times"][5] = -1, 0
    result = reconcile(sent, save(tmp_path / "r.json", summary))

    assert [tuple(kind.values()) for kind in result["impossible"]] == [
        ("count of input tokens", "negative", 1, 3),
        ("send time", "zero", 1, 6),
    ]
    assert (result["client"]["input_tokens"], result["breakdown"]["requests"]) == (None, 12)


def reconcile_in_32_mib(npuprof, tmp_path, text):
    """Through a pipe, so that nothing large is kept on the disk."""
    if os.environ.get("NPUPROF_TEST_SANITIZER"):
        pytest.skip("a sanitizer maps more than any limit")
    session = write_session(tmp_path / "session.db", calls())
    command = npuprof.words("reconcile", "--json", session, "/dev/stdin")
    done = subprocess.run(
        ["prlimit", f"--data={32 << 20}", *command],
        input=text,
        capture_output=True,
        text=True,
        env=npuprof.env,
        timeout=300,
    )
    return json.loads(done.stdout)


def test_memory_does_not_follow_texts_gaps_or_other_runs(npuprof, tmp_path):
    sent = calls()
    result = vllm_result(sent)
    earlier = json.dumps(result | {"ttfts": [0] * 20_000}) + "\n"
    result["generated_texts"][0] = "\\ \ud83d x" * (3 << 20)
    result["itls"] = [gaps + [0] * 100_000 for gaps in result["itls"]]
    answer = reconcile_in_32_mib(npuprof, tmp_path, earlier * 60 + json.dumps(result))

    assert (answer["runs"], len(answer["requests"])) == (61, 12)
    latencies_ms = [row["client"]["e2e_ms"] for row in answer["requests"]]
    assert latencies_ms == approx([1e3 * call.e2e_s for call in sent])


def test_a_lack_of_memory_is_not_blamed_on_the_file(npuprof, tmp_path):
    answer = reconcile_in_32_mib(npuprof, tmp_path, json.dumps({"ttfts": [1] * 2_000_000}))

    assert answer["error"] == {"code": "out_of_memory", "message": "out of memory"}


def test_a_file_saved_again_reads_the_same_or_names_its_encoding(reconcile, tmp_path):
    file = save(tmp_path / "r.json", vllm_result(calls()))
    expected = reconcile(calls(), file)
    text = json.dumps(vllm_result(calls()), indent=4).replace("\\u4f60", "你").replace("\n", "\r\n")

    file.write_text(text, "utf-8-sig")
    assert reconcile(calls(), file) == expected
    file.write_text(text, "utf-16")
    assert "save it as UTF-8" in reconcile(calls(), file, status=1)["error"]["message"]


GOOD = json.dumps(vllm_result(calls()))
BAD_FILES = {
    "is empty": "",
    "is cut short at line 2": GOOD + "\n" + GOOD[: GOOD.index(SECRET) + len(SECRET)],
    "is not valid JSON at line 1": f'{{"a": "b" "{SECRET}"}}',
    "is nested too deeply": "[" * 1000,
    "names a field twice": '{"completed": 1, "completed": 2}',
    "not the result of a load tester": '{"prompt": "hello"}',
    "'completed' is missing or": GOOD.replace('"completed": 12', '"completed": "a dozen"'),
    "'total_output_tokens' is missing or": GOOD.replace("total_output_tokens", "tokens"),
    "'output_lens' is missing or": GOOD.replace('"output_lens": [', '"output_lens": [1, '),
    "evalscope's benchmark_data.db": "SQLite format 3\0" + SECRET * 100,
}


@pytest.mark.parametrize("message", BAD_FILES)
def test_a_bad_file_is_refused_and_never_quoted(reconcile, tmp_path, message):
    (tmp_path / "r.json").write_text(BAD_FILES[message])

    assert message in reconcile(calls(), tmp_path / "r.json", status=1)["error"]["message"]


def test_a_missing_file_is_named(reconcile, tmp_path):
    message = reconcile(calls(), tmp_path / "absent.json", status=1)["error"]["message"]

    assert "absent.json: No such file" in message
