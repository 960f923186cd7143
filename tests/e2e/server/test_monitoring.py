"""GET /metrics, the dashboard and the alerts, against a real Prometheus and its promtool."""

import json
import math
import re
import subprocess
import urllib.error
import urllib.parse
import urllib.request

import pytest

from command import capture
from harness import ROOT, free_port, wait_until
from scrapes import Scrape

MONITORING = "share/npuprof/monitoring"
ALERT_TESTS = ROOT / "tests/e2e/helpers/monitoring_alerts.yml"
AWKWARD = 'a"b\\n} 1\n# 模型\t,x="y'
LATENCIES = {
    "queue_time": "queue_ms",
    "time_to_first_token": "ttft_ms",
    "inter_token_latency": "itl_ms",
    "request_duration": "e2e_ms",
}

# Each request queues for 4 ms, has its first token at 25 ms, two more 12 ms apart, and ends at 60.
SERVE = """
    def serve(id, reason="stop"):
        start = npuprof.now()
        time.sleep(0.06)
        at = lambda ms: start + ms * 1_000_000
        npuprof.request_arrived(id, 100, time_ns=at(0))
        batch = npuprof.batch_begin([(id, 100, 100, True)], time_ns=at(4), waiting=3, kv_usage=0.5)
        npuprof.batch_end(batch, time_ns=at(25))
        for ms in 25, 37, 49:
            npuprof.request_tokens(id, 2, time_ns=at(ms))
        npuprof.request_preempted(id, time_ns=at(50))
        for _ in "the scheduler", "the front end":
            npuprof.request_finished(id, reason, time_ns=at(60), input_tokens=100)
"""


def scrape_when(daemon, metric, value, **labels):
    def attempt():
        scrape = Scrape(daemon)
        return scrape if scrape(metric, **labels) == value else None

    return wait_until(attempt, f"{metric} {labels} to be {value}")


def scrape_devices(daemon):
    def attempt():
        scrape = Scrape(daemon)
        return scrape if {s.value for s in scrape.find("npuprof_npu_up")} == {1} else None

    return wait_until(attempt, "every device to be read")


def test_devices_have_npu_exporters_names_units_and_labels(start_daemon):
    daemon = start_daemon(env={"NPUPROF_SIM": "chip=910B3 cards=2 first_id=4 ecc=3 process=77"})
    scrape = scrape_devices(daemon)

    labels = {
        "id": "5",
        "vdie_id": "5151ABCD-0000D802-00000000-00000000-00000005",
        "pcie_bus_info": "0000:86:00.0",
        "simulated": "true",
    }
    (clock,) = scrape.find("npu_chip_info_aicore_current_freq", id="5")
    assert (clock.labels, clock.value) == (labels | {"model_name": "910B3-Ascend-V1"}, 1800)
    (name,) = scrape.find("npu_chip_info_name", id="5")
    assert (name.labels, name.value) == (labels | {"name": "910B3-Ascend-V1"}, 1)
    assert scrape("npu_chip_info_hbm_total_memory", id="5") == 65536
    used = scrape("npu_chip_info_hbm_used_memory", id="5")
    assert scrape("npu_chip_info_hbm_utilization", id="5") == 100 * used // 65536
    assert 88 <= scrape("npu_chip_info_power", id="5") <= 330
    assert 0.7 < scrape("npu_chip_info_voltage", id="5") < 1
    assert scrape("npu_chip_info_health_status", id="5") == 1
    assert scrape("npu_chip_info_process_info", id="5", process_id="77") > 0
    assert scrape("npuprof_npu_hbm_frequency_hertz", id="5") == 1.6e9
    assert scrape("npu_chip_info_total_memory", id="5") is None
    assert scrape("machine_npu_nums") == scrape("machine_healthy_npu_nums") == 2
    of_devices = [s for s in scrape.samples if re.match("npu_|machine_|npuprof_npu_", s.name)]
    assert all(sample.labels["simulated"] == "true" for sample in of_devices)


def test_a_chip_has_the_pod_of_the_agents_on_it(start_daemon, start_agent, tmp_path):
    script = tmp_path / "script"
    daemon = start_daemon(env={"NPUPROF_SIM": "cards=2", "NPUPROF_SIM_FILE": str(script)})
    agents = [start_agent(daemon) for _ in range(2)]
    for n, agent in enumerate(agents):
        facts = {"pod.namespace": "serving", "pod.name": f"qwen-{n}", "container.name": "vllm"}
        agent.run(f"for fact in {facts}.items(): npuprof.describe(*fact)")
    script.write_text(f"process={agents[1].pid}@1")

    pod = {"namespace": "serving", "pod_name": "qwen-1", "container_name": "vllm"}
    scrape = scrape_when(daemon, "container_npu_total_memory", 65536, id="1", **pod)
    assert scrape.find("npu_chip_info_utilization", id="1", **pod)
    assert not scrape.find("npuprof_npu_up", **pod)
    assert not any("pod_name" in s.labels for s in scrape.samples if s.labels.get("id") == "0")
    assert_accepted_and_documented(scrape.text)

    agents[0].run("npuprof.describe('device', '1')")
    scrape = scrape_when(daemon, "npu_chip_info_name", 1, pod_name="not_displayed_for_multi_pod")
    assert "container_npu" not in scrape.text


def test_a_card_of_two_chips_with_no_hbm(start_daemon):
    scrape = scrape_devices(start_daemon(env={"NPUPROF_SIM": "chip=310P cards=1"}))

    watts = scrape("npuprof_npu_card_power_watts")
    assert [sample.value for sample in scrape.find("npu_chip_info_power")] == [watts, watts]
    assert scrape("npu_chip_info_total_memory", id="0") == 44280
    assert scrape("npuprof_npu_ecc_uncorrected_total", id="0") == 0
    assert "_hbm_" not in scrape.text
    assert (scrape("machine_card_nums"), scrape("machine_npu_nums")) == (1, 2)


def test_a_device_that_hangs_has_no_values_and_holds_up_no_scrape(start_daemon, tmp_path):
    script = tmp_path / "script"
    daemon = start_daemon(env={"NPUPROF_SIM": "cards=3", "NPUPROF_SIM_FILE": str(script)})
    scrape_devices(daemon)

    script.write_text("hang@1 health=2@2 error_codes=2@2")
    scrape_when(daemon, "npuprof_npu_up", 0, id="1")
    scrape = scrape_when(daemon, "npu_chip_info_health_status", 0, id="2")

    assert {s.name: s.value for s in scrape.samples if s.labels.get("id") == "1"} == {
        "npu_chip_info_name": 1,
        "npu_chip_info_health_status": -1,
        "npuprof_npu_up": 0,
        "npuprof_npu_rated_frequency_hertz": 1.8e9,
    }
    assert scrape("npuprof_sampler_restarts_total") >= 1
    scrape = scrape_when(daemon, "npu_chip_info_error_code", 0x80E01801, id="2")
    assert scrape("npu_chip_info_error_code_1", id="2")
    assert scrape("npu_chip_info_error_code_2", id="2") is None


def test_with_no_driver_there_is_no_device_metric(start_daemon):
    assert not re.search("npu_|driver", Scrape(start_daemon(dcmi="none")).text)
    assert "npu_" not in scrape_when(start_daemon(dcmi="/absent"), "npuprof_driver_up", 0).text


def test_serving_is_counted_while_it_is_recorded_and_the_totals_carry_on(daemon, agent):
    agent.run(SERVE + "    serve('unseen')")
    before = Scrape(daemon)
    assert before("npuprof_model_observed", model="model") == 0
    assert before("npuprof_output_tokens_total") == 0
    assert before("npuprof_waiting_requests") is None

    stored = 0
    for ended, reason in enumerate(["stop", "abort", "error", "length"], 1):
        daemon.start()
        agent.run(f"serve('same id', {reason!r})")
        during = scrape_when(daemon, "npuprof_preemptions_total", ended)
        stored += daemon.stop()["receipt"]["events"]["stored"]
    assert during("npuprof_model_observed") == during("npuprof_recording_windows") == 1
    assert during("npuprof_waiting_requests") == 3
    assert during("npuprof_kv_cache_usage_ratio") == 0.5

    after = Scrape(daemon)
    outcomes = {s.labels["outcome"]: s.value for s in after.find("npuprof_requests_total")}
    assert outcomes == {"finished": 2, "aborted": 1, "failed": 1}
    assert (after("npuprof_input_tokens_total"), after("npuprof_output_tokens_total")) == (400, 24)
    for name, count, seconds, below, bound in [
        ("queue_time", 4, 0.004, "0.002", "0.005"),
        ("time_to_first_token", 4, 0.025, "0.02", "0.03"),
        ("inter_token_latency", 8, 0.012, "0.01", "0.015"),
        ("request_duration", 2, 0.06, "0.05", "0.075"),
    ]:
        metric = f"npuprof_{name}_seconds"
        assert [after(f"{metric}_bucket", le=le) for le in (below, bound)] == [0, count]
        assert after(f"{metric}_bucket", le="+Inf") == count
        assert after(f"{metric}_count") == count
        assert after(f"{metric}_sum") == pytest.approx(count * seconds)
    assert after("npuprof_kv_cache_usage_ratio") is None
    assert (after("npuprof_events_stored_total"), after("npuprof_sessions_total")) == (stored, 4)


def test_the_totals_agree_with_an_engines_session(start_daemon, example_engine):
    daemon = start_daemon(args=["--recorder", "5s"])  # or the stop's last drain is not counted
    summary = capture(daemon, example_engine, "load", ["alpha"]).summary
    scrape = scrape_when(daemon, "npuprof_requests_total", 40, outcome="finished")

    for tokens in "input_tokens", "output_tokens":
        assert scrape(f"npuprof_{tokens}_total") == summary["requests"][tokens]
    assert scrape("npuprof_steps_total") == summary["batches"]["count"]
    for name, key in LATENCIES.items():
        count, mean_ms = summary[key]["count"], summary[key]["mean"]
        assert scrape(f"npuprof_{name}_seconds_count") == count
        assert scrape(f"npuprof_{name}_seconds_sum") == pytest.approx(count * mean_ms / 1e3, 1e-3)


def test_events_are_counted_before_the_window_closes(daemon, agent):
    daemon.start()
    agent.run("npuprof.counter('kept', 1); npuprof.span_record('backwards', 2, 1)")

    scrape = scrape_when(daemon, "npuprof_events_stored_total", 1)
    wait_until(lambda: sum(s.value for s in Scrape(daemon).find("npuprof_events_dropped_total")))
    assert scrape("npuprof_sessions_total") == 0
    assert daemon.stop()["receipt"]["events"]["dropped"] == 1
    assert sum(s.value for s in Scrape(daemon).find("npuprof_events_dropped_total")) == 1


def test_a_models_name_stays_text(daemon, start_agent):
    start_agent(daemon, instance=AWKWARD, role="scheduler")
    daemon.wait_for_agents(1)
    assert [it.labels["model"] for it in Scrape(daemon).find("npuprof_steps_total")] == [AWKWARD]


def test_ever_new_names_share_one_series_past_the_limit(start_daemon, start_agent):
    daemon = start_daemon(dcmi="none", args=["--recorder", "5s"])
    agent = start_agent(daemon, instance="名" * 80)
    agent.wait_until_recording()

    for n in range(40):
        agent.run("npuprof.request_tokens('a')")
        wait_until(
            lambda n=n: sum(s.value for s in Scrape(daemon).find("npuprof_output_tokens_total")) > n
        )
        agent.run(f"npuprof.describe('instance', 'model {n}')")

    scrape = Scrape(daemon)
    tokens = {s.labels["model"]: s.value for s in scrape.find("npuprof_output_tokens_total")}
    named = {"名" * 66 + "??", *(f"model {n}" for n in range(31))}
    assert tokens == dict.fromkeys(named, 1) | {"(others)": 8}


@pytest.fixture
def busy(start_daemon, start_agent):
    """A daemon that has every metric but the DDR's, with requests that keep coming."""
    env = {"NPUPROF_SIM": "cards=1 process=77 error_codes=1"}
    daemon = start_daemon(env=env, args=["--recorder", "5s"])
    agent = start_agent(daemon, instance=AWKWARD)
    agent.wait_until_recording()
    agent.send(SERVE + "    for n in range(10_000): serve(str(n))")
    scrape_devices(daemon)
    scrape_when(daemon, "npuprof_waiting_requests", 3)
    return daemon


def as_in_manual(name):
    name = re.sub(r"^(npu_chip_info_hccs.*)\d$", r"\1N", name)
    name = re.sub("^(npu_chip_(?:mac|roce))_[rt]x", r"\1_D", name)
    return re.sub("^npu_chip_(info_)?", "", name)


def assert_accepted_and_documented(text):
    lint = subprocess.run(
        ["promtool", "check", "metrics"], input=text.encode(), capture_output=True
    )
    assert (lint.returncode, lint.stderr) == (0, b"")

    manual = (ROOT / "docs/monitoring.md").read_text()
    names = re.findall(r"^# TYPE (\S+)", text, re.MULTILINE)
    assert [name for name in names if f"`{as_in_manual(name)}`" not in manual] == []


def test_promtool_accepts_the_metrics_and_the_manual_names_them(busy, start_daemon):
    for rate in "hccs_bandwidth_info_total_tx", "bandwidth_tx":
        wait_until(lambda name=f"npu_chip_info_{rate}": Scrape(busy)(name), rate)
    assert_accepted_and_documented(Scrape(busy).text)
    with_ddr = start_daemon(env={"NPUPROF_SIM": "chip=310P"})
    assert_accepted_and_documented(scrape_devices(with_ddr).text)


def test_each_alert_fires_when_it_should_and_only_then(prefix):
    rules = prefix / MONITORING / "alerts.yml"
    for words in ("check", "rules", rules), ("test", "rules", ALERT_TESTS):
        result = subprocess.run(["promtool", *words], capture_output=True, text=True)
        assert result.returncode == 0, result.stdout + result.stderr

    tested = re.findall(r'alertname="(\w+)"', ALERT_TESTS.read_text())
    assert set(re.findall(r"alert: (\w+)", rules.read_text())) == set(tested)


@pytest.fixture
def ask_prometheus(busy, tmp_path):
    """Gives a query's result, from a Prometheus that scrapes `busy`."""
    job = {"job_name": "npuprof", "static_configs": [{"targets": [f"127.0.0.1:{busy.port}"]}]}
    config = {"global": {"scrape_interval": "500ms"}, "scrape_configs": [job]}
    (tmp_path / "prometheus.yml").write_text(json.dumps(config))
    address = f"127.0.0.1:{free_port()}"
    flags = ["--config.file=prometheus.yml", "--storage.tsdb.path=data", "--log.level=warn"]
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))

    def ask(query):
        assert server.poll() is None
        url = f"http://{address}/api/v1/query?{urllib.parse.urlencode({'query': query})}"
        try:
            with direct.open(url) as reply:
                return json.load(reply)["data"]["result"]
        except urllib.error.URLError as error:  # it is still starting
            assert getattr(error, "code", 503) == 503, query
            return []

    command = ["prometheus", *flags, f"--web.listen-address={address}"]
    with subprocess.Popen(command, cwd=tmp_path) as server:
        yield ask
        server.kill()


def test_each_query_of_the_dashboard_finds_data_in_a_real_prometheus(prefix, ask_prometheus):
    dashboard = json.loads((prefix / MONITORING / "dashboard.json").read_text())
    queries = [t["expr"] for panel in dashboard["panels"] for t in panel.get("targets", [])]
    assert len(queries) > 20
    for variable in dashboard["templating"]["list"][1:]:
        metric, label = re.fullmatch(r"label_values\((\w+), (\w+)\)", variable["query"]).groups()
        queries.append(f'{metric}{{{label}!=""}}')
    rules = (prefix / MONITORING / "alerts.yml").read_text()
    queries += set(
        re.findall(r"npuprof_\w+", rules)
    )  # its own tests would not notice a misspelling

    def has_data(query):
        query = re.sub(r"\$node|\$model", "(?s).*", query).replace("$__rate_interval", "1m")
        return any(math.isfinite(float(row["value"][1])) for row in ask_prometheus(query))

    for query in queries:
        wait_until(lambda query=query: has_data(query), query)

    (median,) = ask_prometheus(
        "histogram_quantile(0.5, rate(npuprof_time_to_first_token_seconds_bucket[1m]))"
    )
    assert median["metric"]["model"] == AWKWARD
    assert float(median["value"][1]) == pytest.approx(0.025)
