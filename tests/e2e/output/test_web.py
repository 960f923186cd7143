"""The web page and the report, in a real browser."""

import contextlib
import json
import re
import shutil
import sqlite3
import subprocess
from datetime import datetime, timedelta, timezone

from pytest import approx

import injections
from browser import DOWN, ENTER, ESCAPE, HOSTILE, shelve
from harness import query, wait_until
from kernel_ranks import KERNELS_IN_A_LAYER, Ranks
from profiles import torch_folder, write
from sampled import SCHEDULING, Script

MANY, SPIKE, GAP_NS, SPIKE_MS = 100_000, 61_234, 10**7, 7000


def session_id(capture):
    return capture.summary["session"]["id"]


def milliseconds(text):
    value, unit = text.replace(",", "").split()
    return float(value) * {"µs": 1e-3, "ms": 1, "s": 1e3}[unit]


def click(page, selector):
    """Whatever lies over it, and although it may be drawn anew at any moment."""
    script = "const it = document.querySelector(arguments[0]); it?.click(); return !!it"
    wait_until(lambda: page.driver.execute_script(script, selector), selector)


def wait_for_texts(page, selector, texts):
    wait_until(lambda: page.texts(selector) == texts, f"{texts} in {selector}")


def both_pages(daemon, session, folder):
    """The addresses of a session on the daemon's page, and of its report."""
    (folder / "report.html").write_bytes(daemon.download("report.html", session))
    return f"{daemon.url}/#/session/{session}", f"{(folder / 'report.html').as_uri()}#/"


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
    click(page, "[name=timeline]")
    page.find(".lane[data-blocks]")  # so all has its final width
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
    page.wait_for_text("#detail h3", "The step at")
    assert len(page.texts("#members tbody tr")) == size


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
    assert page.texts(".tabs [aria-selected=true]") == ["概览"]
    click(page, ".finding .to-range")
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

    page.wait_until_shown()  # a call that was still out would get a 404 too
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
    assert page.texts(".tabs :not([hidden])") == ["Overview", "Timeline", "Operators"]
    assert page.texts("#headline, #empty") == []
    click(page, "[name=operators]")
    click(page, "#operators tbody button")
    page.find(".by-shape")
    assert page.texts(".by-shape td")[:3] == ["4,8; 8", "–", "4"]
    assert page.texts("#operators tbody tr:first-child td")[:6] == [
        *("MatMul", "AI_CORE", "4", "70 µs", "100 µs", "280 µs")
    ]
    assert page.texts("#ranks tbody tr:last-child td")[:4] == ["1", "200 µs", "160 µs", "100 µs"]
    assert page.texts("#matrix .heat") == ["12", "12"]
    click(page, "[name=timeline]")
    wait_for_texts(
        page, ".lane", [f"Rank {n} {it}" for n in (0, 1) for it in ("kernels", "collectives")]
    )


def test_names_stay_text_in_the_page_and_in_the_report(page, daemon, start_agent, tmp_path):
    agent = start_agent(daemon, instance=HOSTILE)
    daemon.wait_for_agents(1)
    daemon.start(name=HOSTILE, labels={"label": HOSTILE})
    agent.run(f"npuprof.request_arrived({HOSTILE!r}, 1)")
    daemon.stop()

    page.open(daemon.url)
    page.wait_for_text("#sessions a", HOSTILE)
    page.wait_for_text("#engines td", HOSTILE)
    for url in both_pages(daemon, "latest", tmp_path):
        page.open(f"{url}?view=timeline")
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
            DELETE FROM batch_rows; DELETE FROM preemption_rows; DELETE FROM span_packs;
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
    assert page.range() == [610, 620]
    page.find(f"[data-id='{slowest}']").send_keys(ENTER)
    page.wait_for_text("#detail h3", f"{slowest} · 7,090 ms")
    click(page, "[name=overview]")
    page.wait_for_text("#headline .value", "100,000")
    click(page, "[name=requests]")
    click(page, ".sorter[name=ttft]")
    page.wait_for_text("#requests tbody tr:first-child", slowest)
    assert "of 100,000 requests" in page.texts("#requests .notice")[0]
    assert [url for url in page.take_requests() if not url.startswith(("file:", "data:"))] == []


def test_a_finding_has_its_cost_and_its_evidence(page, daemon, captures):
    shelve(daemon, captures["alpha"].path, "alpha")
    findings = daemon.get("/sessions/alpha/findings")["findings"]
    evidence = {f["rule"]: f["evidence"] for f in findings}
    page.open(f"{daemon.url}/#/session/alpha")

    page.wait_for_text(
        ".finding details", f"Preemptions: {evidence['kv_preemption']['preemptions']}"
    )
    assert re.search(r"cost [\d.,]+ m?s.*Show \d\d:\d\d:\d\d", page.texts(".finding")[0])


def test_requests_that_still_wait_are_counted_beside_the_latencies(page, daemon, start_agent):
    agent = start_agent(daemon)
    daemon.wait_for_agents(1)
    daemon.start()
    agent.run("npuprof.request_arrived('a', 1); npuprof.request_arrived('b', 1)")
    daemon.stop()
    page.open(f"{daemon.url}/#/session/latest")

    page.wait_for_text("#waiting", "2 requests had no token")


def test_a_copied_session_opens_on_its_verdict_and_keeps_its_link(page, daemon, captures):
    shelve(daemon, captures["alpha"].path, "copied")
    diagnosis = daemon.get("/sessions/copied/findings")
    page.open(f"{daemon.url}/#/session/latest?view=overview")

    assert page.driver.current_url == f"{daemon.url}/#/session/copied?view=overview"
    for piece in re.split(r"(?<=through )\w+", diagnosis["verdict"]):  # a rule gets its name
        assert piece in page.texts("#verdict .verdict")[0]
    for n, side in enumerate(("ttft_ms", "decode_ms"), 1):
        cells = page.texts(f"#verdict figure:nth-child({n}) td:nth-child(2)")
        shown, entries = (
            list(map(milliseconds, cells)),
            [it["ms"] for it in diagnosis["ledger"][side]],
        )
        assert (shown[0], sum(shown)) == approx((entries[0], sum(entries)), rel=0.006)
    for link in page.driver.find_elements("css selector", "#downloads a"):
        assert daemon.request("GET", f"/{link.get_dom_attribute('href')}").status == 200
    assert "request.csv" in page.texts("#downloads a")


def test_a_call_that_fails_leaves_the_rest_and_can_be_tried_again(page, daemon, captures):
    shelve(daemon, captures["alpha"].path, "alpha")
    for route, failed, shown in [
        ("summary", "#headline", "#verdict"),
        ("findings", "#verdict", "#headline"),
    ]:
        page.driver.get("about:blank")
        page.driver.execute_cdp_cmd("Network.setBlockedURLs", {"urls": [f"*/{route}"]})
        try:
            page.open(f"{daemon.url}/#/session/alpha")
            page.find(f"main:has({shown}):has(.failed):not(:has({failed}))")
        finally:
            page.driver.execute_cdp_cmd("Network.setBlockedURLs", {"urls": []})
        page.driver.execute_script("document.querySelector('.failed button')?.click()")
        page.find(failed)


def test_requests_are_sorted_filtered_and_told_apart(page, daemon, captures, tmp_path):
    """Both instances have req-0 to req-39."""
    shelve(daemon, captures["both"].path, "both")
    rows = daemon.sql("SELECT id, instance, ttft_ms, e2e_ms FROM requests", session="both")
    by_ttft = [row[0] for row in sorted(rows, key=lambda row: row[2]) if row[1] == "beta"]
    twins = {row[1]: row[3] for row in rows if row[0] == "req-17"}

    for url in both_pages(daemon, "both", tmp_path):
        page.open(f"{url}?view=requests")
        assert page.texts("#found") == ["1 to 50 of 80"]
        click(page, "[name=next]")
        wait_for_texts(page, "#found", ["51 to 80 of 80"])

        page.find("[name=search]").send_keys("q-17")
        wait_for_texts(page, "#requests td:first-child", ["req-17"] * 2)
        for n, instance in enumerate(page.texts("#requests td:nth-child(2)"), 1):
            click(page, f"#requests tbody tr:nth-child({n}) button")
            page.wait_for_text("#detail .note", instance)
            took = page.texts("#detail h3")[0].split(" · ")[1]
            assert milliseconds(took) == approx(twins[instance], rel=0.006)

        page.driver.get("about:blank")
        page.open(f"{url}?view=requests&instance=beta&sort=ttft")
        assert page.texts("#requests td:first-child") == by_ttft[::-1]
        click(page, ".sorter[name=ttft]")
        wait_for_texts(page, "#requests td:first-child", by_ttft)


def test_a_range_has_its_time_of_day_its_diagnosis_and_its_flame_graph(page, daemon, tmp_path):
    slow = [(SCHEDULING.calls("slow_hook"), 20)]
    script = Script().steps(100, lag=2).steps(30, lag=2, scheduler=slow).steps(100, lag=2)
    script.store(daemon, "hook")
    with contextlib.closing(sqlite3.connect(daemon.session_path("hook"))) as db, db:
        db.execute("INSERT INTO stack_receipts VALUES (2, 1000, 3590, 0, 0, 0)")
    on_daemon, in_report = both_pages(daemon, "hook", tmp_path)
    started = daemon.get("/sessions/hook")["started_at"].replace("Z", "+00:00")
    second = datetime.fromisoformat(started) + timedelta(seconds=1)
    second = second.astimezone(timezone(timedelta(hours=5, minutes=30)))

    page.driver.execute_cdp_cmd("Emulation.setTimezoneOverride", {"timezoneId": "Asia/Kolkata"})
    try:
        page.open(f"{on_daemon}?from=1&to=1.8")
        assert page.texts("#clock")[0].startswith(f"{second:%F %T.%f}"[:-3])
        assert page.texts(".zone") == ["UTC+05:30"]
    finally:
        page.driver.execute_cdp_cmd("Emulation.setTimezoneOverride", {"timezoneId": ""})

    # The hook runs from 1.301 s on, for 20 ms in each 33.
    page.find("#flame [title^='slow_hook'][title*=' 304 ms']")
    verdict = daemon.get("/sessions/hook/findings", **{"from": 1, "to": 1.8})["verdict"]
    assert verdict != daemon.get("/sessions/hook/findings")["verdict"]
    page.wait_for_text("#diagnosis .verdict", verdict.replace("host_bound", "“Bound by the host”"))

    # The middle of the range is in step 104, which runs from 1.420 to 1.432 s.
    page.open(f"{on_daemon}?from=1.376&to=1.476")
    page.find(".lane[data-kind=steps][data-blocks='3'] canvas").click()
    page.wait_for_text("#detail h3", "12 ms")
    assert page.range() == approx([1.4188, 1.4332], abs=0.001)
    page.find("#timeline").send_keys("0")
    page.find("#flame [title^='slow_hook'][title*=' 600 ms']")

    page.open(f"{in_report}?from=1&to=1.8")
    page.find("#flame [title^='slow_hook'][title*=' 600 ms']")
    page.wait_for_text("#diagnosis", "takes the daemon")
    ranks = [f"Rank {rank} {side}" for rank in (0, 1) for side in ("host", "device")]
    assert page.texts(".lane") == ["Steps", *ranks]


def test_a_step_opens_to_its_kernels_and_an_operator_to_its_phases(page, start_daemon, tmp_path):
    daemon = start_daemon(config="agent_timeout = 20s\n")
    with contextlib.closing(Ranks(daemon, tmp_path)) as ranks:
        daemon.wait_for_agents(2)
        daemon.start(level="kernel")
        ranks.run(20, layers=2, kernel_ns=100_000)
        daemon.stop()
    on_daemon, in_report = both_pages(daemon, "latest", tmp_path)
    [(start, end)] = query(
        daemon.session_path(),
        "SELECT min(start_ns) / 1e9, max(start_ns + duration_ns) / 1e9 FROM operator_rows "
        "WHERE batch = 5 AND kind IN (SELECT k.id FROM operator_kinds k JOIN profiles p "
        "ON p.id = profile WHERE rank = 0 AND activity = 'computing')",
    )

    page.open(f"{on_daemon}?from={start + 1e-5}&to={end - 1e-5}&batch=5")
    page.wait_for_text("#kernels", "MatMulV2")
    page.find(f".lane[data-kind=kernels][data-blocks='{2 * (KERNELS_IN_A_LAYER - 1)}']")

    # Of 2 layers on 2 ranks: 2 prefill steps at twice the time, and 18 decode steps.
    for url in on_daemon, in_report:
        page.driver.get("about:blank")
        page.open(f"{url}?view=operators")
        page.find("#operators input").send_keys("swiglu")
        click(page, "#operators tbody button")
        wait_for_texts(
            page,
            ".by-phase td:nth-child(-n+3)",
            ["prefill", "8", "200 µs", "decode", "72", "100 µs"],
        )


def test_a_plan_has_its_curve_and_tries_a_setting(page, daemon, example_engine, tmp_path):
    load = {"virtual": 1, "await_window": 1, "requests": 100, "rate": 30, "kv_blocks": 9000}
    injections.serve(daemon, example_engine, injections.Run(load | {"max_seqs": 4, "seed": 1}))
    recorded = daemon.get("/sessions/latest/plan", ttft_limit="86400s")
    tried = daemon.get("/sessions/latest/plan", ttft_limit="500ms", set="max_num_seqs=8")

    def rates(selector):
        return [float(text.split()[0]) for text in page.texts(selector)]

    for url in reversed(both_pages(daemon, "latest", tmp_path)):
        page.open(f"{url}?view=plan")
        curve = [point["requests_per_s"] for point in recorded["capacity"]["curve"]]
        assert rates("#points td:nth-child(2)") == approx(curve, rel=0.006)
        assert len(page.texts("#curves canvas")) == 2
        assert "Raise max_num_seqs from 4" in page.texts(".suggestion")[0]

    page.find("[name='set.max_num_seqs']").send_keys("8")
    page.find("[name=ttft_limit]").send_keys("500", ENTER)
    for _ in "as typed", "as its address has it":
        page.wait_for_text("#capacity", "With your changes")
        assert rates("#capacity .value")[1] == approx(
            tried["capacity"]["requests_per_s"], rel=0.006
        )
        predicted = milliseconds(page.texts("#figures td:nth-child(4)")[0])
        assert predicted == approx(tried["predicted"]["ttft_ms"]["p50"], rel=0.006)
        page.driver.refresh()
    page.wait_until_shown()
