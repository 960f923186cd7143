"""Devices, host counters and the driver's faults, as an operator sees them over HTTP."""

import shutil
from pathlib import Path

import pytest

from harness import Daemon, wait_until

CLOCK = "npu.aicore_freq_mhz"
TIME_STEP_NS = 50_000_000  # by which a sample's time may precede its value


@pytest.fixture
def play(tmp_path):
    """Tells the simulator what to play from now on."""

    def write(script):
        (tmp_path / "draft").write_text(script)
        (tmp_path / "draft").rename(tmp_path / "script")

    return write


@pytest.fixture
def simulate(start_daemon, tmp_path):
    def start(node):
        env = {"NPUPROF_SIM": node, "NPUPROF_SIM_FILE": str(tmp_path / "script")}
        daemon = start_daemon(env=env)
        wait_until(lambda: is_well(daemon), "every device to be read")
        return daemon

    return start


def devices(daemon):
    return {device["id"]: device for device in daemon.get("/devices")["devices"]}


def driver(daemon):
    return daemon.get("/status")["driver"]


def is_well(daemon):
    return {device["state"] for device in devices(daemon).values()} == {"ok"}


def mark(daemon, name):
    """Returns the mark's time."""
    daemon.post("/mark", name=name)
    return wait_until(lambda: daemon.sql("SELECT time_ns FROM marks WHERE name = ?", name))[0][0]


def count(daemon, metric, device=None, after=0, before=2**63 - 1):
    sql = """SELECT count(*) FROM samples
             WHERE metric = ? AND device IS ? AND time_ns BETWEEN ? AND ?"""
    return daemon.sql(sql, metric, device, after, before)[0][0]


def wait_for_samples(daemon, metric, device=None, after=0, wanted=3):
    wait_until(lambda: count(daemon, metric, device, after) >= wanted, f"{metric} of {device}")


@pytest.mark.parametrize(
    ("chip", "model", "chips", "cards", "memory"),
    [
        ("910B3", "910B3", 8, 8, {"npu.hbm_total_mib": 65536}),
        ("A3", "Ascend910_9392", 16, 8, {"npu.hbm_total_mib": 65536}),
        ("310P", "310P3", 4, 2, {"npu.ddr_total_mib": 44280}),
        ("910", "910ProB", 8, 8, {"npu.hbm_total_mib": 32768, "npu.ddr_total_mib": 15039}),
        ("950", "Ascend950PR_9579", 8, 8, {"npu.hbm_total_mib": 131072}),
    ],
)
def test_each_chip_is_recorded_with_the_counters_it_has(
    simulate, chip, model, chips, cards, memory
):
    daemon = simulate(f"chip={chip} load=70")
    assert {(d["model"], d["health"], d["simulated"]) for d in devices(daemon).values()} == {
        (model, "good", True)
    }
    assert (driver(daemon)["state"], driver(daemon)["devices"]) == ("ok", chips)

    daemon.start()
    wait_for_samples(daemon, CLOCK, chips - 1)
    summary = daemon.stop()

    assert [(d["id"], d["simulated"]) for d in summary["devices"]] == [
        (i, True) for i in range(chips)
    ]
    sql = "SELECT DISTINCT metric, value FROM samples WHERE metric LIKE 'npu.%total_mib'"
    assert dict(daemon.sql(sql)) == memory
    sql = "SELECT DISTINCT device, value, simulated FROM samples WHERE metric = ? ORDER BY 1"
    assert daemon.sql(sql, "npu.aicore_util_pct") == [(i, 70, 1) for i in range(chips)]
    assert len({device for device, _, _ in daemon.sql(sql, "npu.power_w")}) == cards


@pytest.mark.parametrize(
    ("fault", "state", "cause"),
    [
        ("hang", "unresponsive", "did not answer"),
        ("block", "unresponsive", "did not answer"),
        ("crash", "unresponsive", "died"),
        ("error=-8005", "lost", "-8005"),
        ("booting", "lost", "booting"),
        ("vanish", "lost", "no such device"),
    ],
)
def test_a_failing_device_leaves_a_gap_and_resumes(simulate, play, fault, state, cause):
    daemon = simulate("cards=3")
    daemon.start(sample_hz=20)
    wait_for_samples(daemon, CLOCK, 1)

    play(f"{fault}@1")
    wait_until(lambda: "NPU 1 " in (driver(daemon)["problem"] or ""), "the fault to show")
    sick = devices(daemon)[1]
    assert (sick["state"], sick["metrics"], sick["processes"]) == (state, {}, None)
    assert cause in sick["problem"]

    # HTTP answers, and everything else is sampled, for as long as the fault lasts.
    failed_ns = mark(daemon, "failed")
    for metric, device in [(CLOCK, 0), (CLOCK, 2), ("host.cpu_pct", None)]:
        wait_for_samples(daemon, metric, device, after=failed_ns, wanted=10)
    mended_ns = mark(daemon, "mended")
    play("")
    wait_for_samples(daemon, CLOCK, 1, after=mended_ns)
    wait_until(lambda: driver(daemon)["state"] == "ok", "the driver to be well")
    summary = daemon.stop()

    sql = "SELECT metric FROM samples WHERE device = 1 AND time_ns BETWEEN ? AND ?"
    assert daemon.sql(sql, failed_ns, mended_ns - TIME_STEP_NS) == []
    assert daemon.sql("SELECT DISTINCT value FROM samples WHERE metric = ?", CLOCK) == [(1800,)]
    assert "NPU 1 " in str(summary["receipt"]["warnings"])


def test_the_whole_driver_hangs_and_captures_still_work(simulate, play):
    daemon = simulate("cards=2")
    play("block")
    daemon.start()
    wait_until(lambda: "2 NPUs" in (driver(daemon)["problem"] or ""), "both devices to fail")
    daemon.stop()

    daemon.start()
    wait_for_samples(daemon, "host.cpu_pct")
    daemon.stop()
    assert daemon.sql("SELECT count(*) FROM samples WHERE device IS NOT NULL") == [(0,)]

    play("")
    wait_until(lambda: is_well(daemon), "sampling to resume")


@pytest.mark.parametrize(
    ("fault", "metric", "value"),
    [("sentinels", "npu.temperature_c", 52), ("profiling", "npu.aicore_util_pct", 50)],
)
def test_false_values_leave_a_gap(simulate, play, fault, metric, value):
    daemon = simulate("cards=1")
    daemon.start()
    play(fault)
    wait_until(lambda: metric not in devices(daemon)[0]["metrics"], "the value to vanish")
    failed_ns = mark(daemon, "failed")
    wait_for_samples(daemon, "npu.health", 0, after=failed_ns)
    mended_ns = mark(daemon, "mended")
    play("")
    wait_for_samples(daemon, metric, 0, after=mended_ns)
    daemon.stop()

    assert count(daemon, metric, 0, after=failed_ns, before=mended_ns - TIME_STEP_NS) == 0
    assert daemon.sql("SELECT DISTINCT value FROM samples WHERE metric = ?", metric) == [(value,)]


def test_an_agents_process_is_sampled_and_placed_on_its_device(simulate, play, start_agent):
    daemon = simulate("cards=4")
    agent = start_agent(daemon)
    daemon.wait_for_agents(1)
    play(f"process={agent.pid}@2")
    wait_until(lambda: daemon.get("/agents")["agents"][0]["device"] == 2, "the agent's device")

    agent.run("ballast = b'x' * (200 << 20)")
    daemon.start(sample_hz=50)
    wait_for_samples(daemon, "process.cpu_pct")
    daemon.stop()

    status = Path(f"/proc/{agent.pid}/status").read_text()
    rss_mib = int(status.split("VmRSS:")[1].split()[0]) / 1024
    sql = "SELECT pid, max(value) FROM samples WHERE metric = 'process.rss_mib' GROUP BY 1"
    assert daemon.sql(sql) == [(agent.pid, pytest.approx(rss_mib, rel=0.1))]


@pytest.mark.parametrize(
    ("dcmi", "state", "cause"),
    [("none", "off", "is off"), ("/nowhere/libdcmi.so", "unavailable", "/nowhere/libdcmi.so")],
)
def test_with_no_driver_the_host_is_still_sampled(start_daemon, dcmi, state, cause):
    daemon = start_daemon(dcmi=dcmi)
    wait_until(lambda: driver(daemon)["state"] == state, f"the driver to be {state}")
    assert cause in driver(daemon)["problem"]
    assert devices(daemon) == {}

    daemon.start()
    wait_for_samples(daemon, "host.memory_used_mib")
    assert daemon.stop()["devices"] == []


def test_a_moved_prefix_uses_its_own_simulator(prefix, tmp_path):
    moved = shutil.copytree(prefix, tmp_path / "moved", symlinks=True)
    daemon = Daemon(moved, tmp_path / "daemon")
    try:
        daemon.launch()
        wait_until(lambda: is_well(daemon), "every device to be read")
        assert driver(daemon)["library"] == str(moved / "lib/npuprof/libdcmi-sim.so")
    finally:
        daemon.close()
