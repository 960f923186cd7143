"""The web page and the report, in a real browser."""

import contextlib
import json
import re
import shutil
import sqlite3
import subprocess

from pytest import approx

from browser import DOWN, ENTER, ESCAPE, HOSTILE, shelve
from harness import wait_until
from profiles import torch_folder, write

MANY, SPIKE, GAP_NS, SPIKE_MS = 100_000, 61_234, 10**7, 7000


def session_id(capture):
    return capture.summary["session"]["id"]


def milliseconds(text):
    value, unit = text.replace(",", "").split()
    return float(value) * {"µs": 1e-3, "ms": 1, "s": 1e3}[unit]


def assert_figures(page, summary):
    finished, ttft, tpot, e2e, rate, *_ = page.texts("#headline .value")
    assert finished == f"{summary['requests']['finished']:,}"
    assert [milliseconds(text) for text in (ttft, tpot, e2e)] == approx(
        [summary[key]["p50"] for key in ("ttft_ms", "tpot_ms", "e2e_ms")], rel=0.006
    )
    assert float(rate.replace(",", "")) == approx(
        summary["throughput"]["output_tokens_per_s"], rel=0.006
    )
    assert page.texts("#latency figcaption") == ["TTFT", "TPOT", "End to end"]
    assert page.texts("#receipt .value")[1] == f"{summary['receipt']['events']['stored']:,}"


def test_a_capture_from_start_to_an_explained_request(page, daemon, example_engine):
    page.open(daemon.url)
    page.wait_for_text("#devices .badge", "simulated")
    page.find("#name").send_keys("by hand", ENTER)
    page.wait_for_text("#state", "recording")
    command = [example_engine, "--requests", "60", "--rate", "100", "--output-tokens", "16"]
    command += ["--await-window", "1"]
    with subprocess.Popen(command, env=daemon.env, stdout=subprocess.PIPE) as engine:
        try:
            json.load(engine.stdout)
            page.wait_for_text("#load", "TTFT p50")
        finally:
            engine.kill()
    page.find("#stop").click()
    page.wait_for_text("h1", "by handsimulated devices")
    page.wait_until_shown()

    summary = daemon.get("/sessions/latest/summary")
    assert summary["requests"]["finished"] > 0
    assert_figures(page, summary)

    length = summary["session"]["duration_s"]
    page.drag(".u-over", 0.25, 0.75)
    assert page.range() == approx([length / 4, length * 3 / 4], abs=length / 100)
    zoomed = page.range()
    page.driver.refresh()
    assert page.range() == zoomed
    page.find("#timeline").send_keys("+")
    assert page.range() == approx([length * 3 / 8, length * 5 / 8], abs=length / 100)
    page.press("0")
    assert page.range() == approx([0, length], abs=0.001)

    page.find("button.request").send_keys(DOWN, ENTER)
    second = daemon.get("/sessions/latest/requests")["requests"][1]["id"]
    page.wait_for_text("#detail h3", f"{second} ·")
    parts = daemon.get("/sessions/latest/explain", request=second)["parts"]
    shown = [milliseconds(text) for text in page.texts("#detail td:nth-child(2)")]
    assert shown == approx([part["ms"] for part in parts], rel=0.006)
    page.press(ESCAPE)
    assert not page.find("#detail").is_displayed()

    size = int(page.texts("#batches td:nth-child(5)")[0])
    page.find("#batches button").send_keys(ENTER)
    page.wait_for_text("#detail h3", "The batch at")
    assert len(page.texts("#detail tbody tr")) == size


def test_a_finding_leads_to_its_range_in_chinese_and_in_the_dark(page, daemon, captures):
    shelve(daemon, captures["both"].path, session_id(captures["both"]))
    finding = captures["both"].summary["findings"][0]
    page.open(f"{daemon.url}/#/session/latest")
    light = page.find("body").value_of_css_property("background-color")
    page.find("#theme").click()
    page.find("#language").click()
    page.wait_until_shown()

    assert page.find("body").value_of_css_property("background-color") != light
    assert page.texts("#findings h2") == ["诊断结论"]
    assert page.texts(".finding strong")[0] == finding["title"]
    page.find(".finding button").click()
    start, end = page.range()
    length = captures["both"].summary["session"]["duration_s"]
    margin = max((finding["end_s"] - finding["start_s"]) / 10, 0.05)
    assert start - 0.001 <= max(finding["start_s"], 0) and finding["end_s"] <= end + 0.001
    wanted = min(finding["end_s"] - finding["start_s"] + 2 * margin, length)
    assert end - start == approx(wanted, abs=0.002)
    page.driver.execute_script("localStorage.clear()")


def test_recording_interrupted_empty_and_deleted_sessions(page, daemon):
    first = daemon.start()["session"]["id"]
    page.open(f"{daemon.url}/#/session/{first}")
    assert "Still recording" in page.texts(".notice")[0]
    assert page.texts("#downloads") == []

    daemon.kill()
    daemon.launch()
    page.driver.refresh()
    page.wait_for_text("h1", "interrupted")
    page.wait_for_text("#receipt", "interrupted")
    assert page.find("#empty").is_displayed()
    assert page.texts("#headline, #latency") == []

    daemon.ok("DELETE", f"/sessions/{first}")
    page.driver.refresh()
    page.wait_for_text("#failure", "was deleted")
    assert ["404" in error for error in page.take_errors()] == [True]


def test_a_session_of_operators_alone(page, daemon, npuprof, tmp_path):
    traffic = {"Transport Type": "HCCS", "Transit Size(MB)": 12, "Transit Time(ms)": 3}
    for rank in 0, 1:
        folder = torch_folder(tmp_path / "profile", rank)
        links = {
            "step1": {"collective": {"hcom_allReduce__1_0_1@7": {f"{rank}-{1 - rank}": traffic}}}
        }
        write(folder / "ASCEND_PROFILER_OUTPUT/communication_matrix.json", links)
    npuprof("import", tmp_path / "profile", "-o", daemon.state / "sessions/operators.db")

    page.open(f"{daemon.url}/#/session/operators")
    assert page.texts("#operators tbody tr:first-child td")[:5] == [
        *("MatMul", "AI_CORE", "4", "70 µs", "280 µs")
    ]
    assert page.texts("#ranks tbody tr:last-child td")[:4] == ["1", "200 µs", "160 µs", "100 µs"]
    assert page.texts("#matrix .heat") == ["12", "12"]
    assert page.texts("#headline, #empty, #timeline") == []


def test_names_stay_text_in_the_page_and_in_the_report(page, daemon, start_agent, tmp_path):
    agent = start_agent(daemon, instance=HOSTILE)
    daemon.wait_for_agents(1)
    daemon.start(name=HOSTILE, labels={"label": HOSTILE})
    agent.run(f"npuprof.request_arrived({HOSTILE!r}, 1)")
    daemon.stop()
    (tmp_path / "report.html").write_bytes(daemon.download("report.html"))

    page.open(daemon.url)
    page.wait_for_text("#sessions a", HOSTILE)
    page.wait_for_text("#engines td", HOSTILE)
    for url in f"{daemon.url}/#/session/latest", (tmp_path / "report.html").as_uri():
        page.open(url)
        page.find("button.request").send_keys(ENTER)
        page.wait_for_text("#detail h3", HOSTILE)
        assert page.texts("h1")[0].startswith(HOSTILE)
        assert page.texts("img") == []

    policy = daemon.ok("GET", "/").headers["Content-Security-Policy"]
    assert policy.startswith("default-src 'none'; script-src 'sha256-")
    assert "unsafe" not in policy


def test_the_page_asks_for_the_token_and_downloads_with_it(page, start_daemon, tmp_path):
    token = tmp_path / "token"
    token.touch(0o600)
    token.write_text("a-token-that-is-long-enough")
    daemon = start_daemon(args=["--token-file", token])
    daemon.token = token.read_text()
    daemon.start(name="guarded")
    daemon.stop()

    page.open(f"{daemon.url}/#/session/latest")
    page.find("#token").send_keys("wrong", ENTER)
    page.wait_for_text("#login", "That is not the token")
    page.find("#token").send_keys(daemon.token, ENTER)
    page.wait_for_text("h1", "guarded")
    assert ["401" in error for error in page.take_errors()] == [True, True]

    saving = {"behavior": "allow", "downloadPath": str(tmp_path)}
    page.driver.execute_cdp_cmd("Browser.setDownloadBehavior", saving)
    page.find("#downloads a").send_keys(ENTER)
    saved, expected = tmp_path / "report.html", daemon.download("report.html")
    wait_until(lambda: saved.exists() and saved.read_bytes() == expected, "the download")


def make_long_session(source, path):
    """A request each 10 ms, with a TTFT of 20 to 69 ms; but one waits for 7 s."""
    with contextlib.closing(sqlite3.connect(shutil.copy(source, path))) as db, db:
        db.executescript(f"""
            DELETE FROM request_rows; DELETE FROM token_log; DELETE FROM batch_runs;
            DELETE FROM batch_rows; DELETE FROM preemption_rows; DELETE FROM span_rows;
            UPDATE session SET duration_ns = {(MANY + 100) * GAP_NS};
            WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < {MANY}),
            r AS (SELECT i, i * {GAP_NS} AS at,
                  i * {GAP_NS} + iif(i = {SPIKE}, {SPIKE_MS}, 20 + i % 50) * 1000000 AS first
                  FROM n)
            INSERT INTO request_rows SELECT i, 1, printf('chatcmpl-%032d', i), NULL, 'finished',
                'stop', at, first - 5000000, first, first + 90000000, first + 90000000, at, 100,
                10, NULL, 0, NULL, 0, 0, 0, NULL, NULL FROM r;
            INSERT INTO batch_rows (scheduler, step, id, start_ns, end_ns, prefill_size,
                decode_size, prefill_tokens, decode_tokens, running, waiting, kv_usage)
            SELECT 1, id, id, arrived_ns, arrived_ns + 5000000, id % 2, 9, 100 * (id % 2), 9, 9,
                id % 3, id % 97 / 100.0 FROM request_rows;
        """)


def test_a_long_session_keeps_its_spike_and_its_report_is_small(
    page, daemon, captures, npuprof, tmp_path
):
    path, report = daemon.state / "sessions/long.db", tmp_path / "long.html"
    make_long_session(captures["alpha"].path, path)
    slowest = f"chatcmpl-{SPIKE:032}"

    chart = daemon.get("/sessions/long/chart", points=100, rows=10)
    slice_s = chart["to_s"] / 100
    peaks = [69] * 100
    peaks[int((SPIKE * GAP_NS / 1e9 + SPIKE_MS / 1e3) / slice_s)] = SPIKE_MS
    assert chart["series"]["ttft_ms_max"] == peaks
    assert sum(chart["series"]["arrived_per_s"]) * slice_s == approx(MANY, rel=1e-4)
    assert chart["requests"]["total"] == MANY
    assert slowest in [row["id"] for row in chart["requests"]["rows"]]
    # All of these began before the range: the spike, and those of the last 110 to 159 ms.
    crowd = daemon.get("/sessions/long/chart", rows=5, **{"from": 615.001, "to": 615.002})[
        "requests"
    ]
    assert (crowd["total"], len(crowd["rows"]), crowd["rows"][0]["id"]) == (16, 5, slowest)

    npuprof("report", path, "-o", report)
    assert "exists" in npuprof("report", path, "-o", report, status=1).stderr
    assert report.stat().st_size < 5_000_000
    page.open(f"{report.as_uri()}#/?from=610&to=620")
    assert page.texts("#headline .value")[0] == "100,000"
    assert page.range() == [610, 620]
    page.find(f"[data-id='{slowest}']").send_keys(ENTER)
    page.wait_for_text("#detail h3", f"{slowest} · 7,090 ms")
    assert [url for url in page.take_requests() if not url.startswith(("file:", "data:"))] == []


def test_a_finding_has_its_cost_and_its_evidence(page, daemon, captures):
    shelve(daemon, captures["alpha"].path, "alpha")
    evidence = {f["rule"]: f["evidence"] for f in captures["alpha"].summary["findings"]}
    page.open(f"{daemon.url}/#/session/alpha")

    page.wait_for_text(
        ".finding details", f"preemptions: {evidence['kv_preemption']['preemptions']}"
    )
    assert re.search(r"\d\d:\d\d:\d\d · cost [\d.,]+ m?s", page.texts(".finding")[0])


def test_requests_that_still_wait_are_counted_beside_the_latencies(page, daemon, start_agent):
    agent = start_agent(daemon)
    daemon.wait_for_agents(1)
    daemon.start()
    agent.run("npuprof.request_arrived('a', 1); npuprof.request_arrived('b', 1)")
    daemon.stop()
    page.open(f"{daemon.url}/#/session/latest")

    page.wait_for_text("#waiting", "2 requests had no token")
