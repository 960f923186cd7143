"""The links' traffic and errors, from the simulator to a session, /metrics and a finding."""

from pathlib import Path

import pytest

from harness import wait_until
from scrapes import Scrape
from test_devices import CLOCK, is_well, mark, play, simulate, wait_for_samples  # noqa: F401

HCCS_TX, ROCE_TX = "npu.hccs_tx_mib_per_s", "npu.roce_tx_mib_per_s"
# At half load. The simulator's HCCS traffic is that of seven links.
TRAFFIC = {
    HCCS_TX: 7 * 4000,
    "npu.hccs_rx_mib_per_s": 7 * 3000,
    ROCE_TX: 2000,
    "npu.roce_rx_mib_per_s": 1500,
}
WITHIN = 0.11  # which holds under any load, since a rate waits until its interval is known so well


def values(daemon, metric, device):
    sql = "SELECT value FROM samples WHERE metric = ? AND device = ? ORDER BY time_ns"
    return [value for (value,) in daemon.sql(sql, metric, device)]


def sampler_count(daemon):
    pid = daemon.process.pid
    return len(Path(f"/proc/{pid}/task/{pid}/children").read_text().split())


def link_finding(daemon):
    answer = daemon.get("/sessions/latest/findings")
    assert "link_errors" in answer["checked"]
    return next((each for each in answer["findings"] if each["rule"] == "link_errors"), None)


def test_rates_reach_the_session_and_metrics_and_errors_name_their_link(simulate):  # noqa: F811
    faults = "hccs_errors=900@2 hccs_link=5 roce_errors=400@1 roce_retries=300@1 pcie_errors=200@0"
    daemon = simulate(f"chip=A3 cards=2 sio_errors=100@3 {faults}")
    rising = {
        ("npu.hccs5_errors_per_s", 2): 900,
        ("npu.roce_errors_per_s", 1): 400,
        ("npu.roce_retries_per_s", 1): 300,
        ("npu.pcie_errors_per_s", 0): 200,
        ("npu.sio_errors_per_s", 3): 100,
    }
    expected = rising | {(metric, 3): rate for metric, rate in TRAFFIC.items()}
    daemon.start()
    for metric, device in expected:
        wait_for_samples(daemon, metric, device, wanted=1)

    gib = 2**30 / 2**20
    for name, device, value in [
        ("npu_chip_info_hccs_bandwidth_info_tx_7", "3", 4000 / gib),
        ("npu_chip_info_hccs_bandwidth_info_total_rx", "3", 7 * 3000 / gib),
        ("npu_chip_info_bandwidth_tx", "3", 2000 * 2**20 / 1e6),
    ]:
        found = wait_until(lambda n=name, d=device: Scrape(daemon)(n, id=d, simulated="true"), name)
        assert found == pytest.approx(value, rel=WITHIN)
    for name, device in [
        ("npu_chip_info_hccs_statistic_info_crc_err_cnt_5", "2"),
        ("npu_chip_mac_rx_bad_pkt_num", "1"),
        ("npu_chip_roce_new_pkt_rty_num", "1"),
        ("npuprof_npu_pcie_errors_total", "0"),
        ("npu_chip_info_sio_crc_rx_err_cnt", "3"),
    ]:
        found = wait_until(lambda n=name: [s for s in Scrape(daemon).find(n) if s.value], name)
        assert [sample.labels["id"] for sample in found] == [device]
    daemon.stop()

    for (metric, device), rate in expected.items():
        for value in values(daemon, metric, device):
            assert value == pytest.approx(rate, rel=WITHIN + 0.02), metric  # counts are whole
    finding = link_finding(daemon)
    assert finding["title"].startswith("HCCS link 5 of NPU 2 (simulated) counted errors in ")
    assert {(each["metric"], each["device"]) for each in finding["evidence"]["links"]} == set(
        rising
    )


def test_old_errors_and_resets_of_narrow_counts_are_no_finding(simulate, play):  # noqa: F811
    daemon = simulate("cards=1 load=100 narrow_counts")
    play("hccs_errors=1000 pcie_errors=1000")
    wait_until(lambda: Scrape(daemon)("npuprof_npu_pcie_errors_total"), "errors")
    play("load=50")  # which shows when the sampler has seen it
    wait_until(lambda: (Scrape(daemon)("npu_chip_info_bandwidth_tx") or 1e9) < 2500, "the change")
    daemon.start()
    wait_for_samples(daemon, HCCS_TX, 0, wanted=1)
    play("load=50 link_resets=1")
    wait_until(lambda: Scrape(daemon)("npuprof_npu_pcie_errors_total") == 0, "the reset")
    wait_for_samples(daemon, HCCS_TX, 0, after=mark(daemon, "reset"), wanted=1)
    daemon.stop()

    assert max(values(daemon, HCCS_TX, 0)) == pytest.approx(TRAFFIC[HCCS_TX], rel=WITHIN)
    assert link_finding(daemon) is None


def test_a_call_that_never_returns_holds_up_no_sensor(simulate, play):  # noqa: F811
    daemon = simulate("cards=2")
    play("hang@0 only=hccs")
    daemon.start(sample_hz=20)

    # The link's process is stuck in its very first call, and until it is replaced no link is read.
    wait_until(lambda: "HCCS counters of NPU 0 cannot be read" in daemon.log, "the deadline")
    for metric, device in (HCCS_TX, 1), (ROCE_TX, 0):
        wait_for_samples(daemon, metric, device, wanted=1)
    wait_until(lambda: is_well(daemon), "every device to be well")
    daemon.stop()

    [(first_link_ns,)] = daemon.sql("SELECT min(time_ns) FROM samples WHERE metric LIKE '%per_s'")
    sql = "SELECT count(*) FROM samples WHERE metric = ? AND device = 0 AND time_ns < ?"
    assert daemon.sql(sql, CLOCK, first_link_ns - 2e9)[0][0] >= 5
    assert values(daemon, HCCS_TX, 0) == []


def test_links_cost_an_idle_daemon_no_process(simulate):  # noqa: F811
    daemon = simulate("cards=1")
    assert sampler_count(daemon) == 1
    daemon.start()
    wait_until(lambda: sampler_count(daemon) == 2, "the links' process")
    daemon.stop()
    wait_until(lambda: sampler_count(daemon) == 1, "it to end")
