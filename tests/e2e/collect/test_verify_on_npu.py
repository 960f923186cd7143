"""scripts/verify-on-npu, with the simulator for the NPUs and a stand-in for npu-smi."""

import contextlib
import dataclasses
import importlib.machinery
import importlib.util
import re
import signal
import subprocess
import sys
import time

import pytest

import profiles
from harness import ROOT, wait_until
from kernel_ranks import Ranks
from npu_standin import Machine
from test_operator_window import capture, hold, scratch, start_worker  # noqa: F401

SCRIPT = ROOT / "scripts/verify-on-npu"
NPU_SMI = ROOT / "tests/npu-smi"


@pytest.fixture(scope="module")
def script():
    loader = importlib.machinery.SourceFileLoader("verify_on_npu", str(SCRIPT))
    module = importlib.util.module_from_spec(importlib.util.spec_from_loader(loader.name, loader))
    sys.modules[loader.name] = module
    exec(compile(SCRIPT.read_text(), SCRIPT, "exec"), module.__dict__)
    return module


def metrics(**values):
    names = {"w": "power_w", "c": "temperature_c", "pct": "aicore_util_pct"}
    return {f"npu.{names.get(key, key + '_mib')}": value for key, value in values.items()}


# fmt: off
LAYOUTS = {
    "310p-duo": ("24.1.rc2", [
        (1536, 0, "310P3", "OK", "0000:07:00.0", None,
         metrics(c=52, pct=31, ddr_used=16012, ddr_total=44280), {40211}),
        (1536, 1, "310P3", "Warning", "0000:07:00.0", None,
         metrics(c=49, pct=0, ddr_used=1311, ddr_total=43693), set())]),
    "910-driver-21": ("21.0.2", [
        (3, 0, "910A", "OK", "0000:3d:00.0", None,
         metrics(w=71.4, c=44, pct=2, ddr_used=2210, ddr_total=15170, hbm_used=0, hbm_total=32768),
         None)]),
    "910b": ("24.1.rc1", [
        (6, 0, "910B3", "Alarm", "0000:41:00.0", None,
         metrics(w=212.5, c=61, pct=64, hbm_used=58120, hbm_total=65536), {7001, 7002})]),
    "a3": ("25.2.1", [
        (5, 0, "Ascend910", "OK", "0000:89:00.0", 10,
         metrics(w=171.2, c=39, pct=0, hbm_used=3150, hbm_total=65536), set()),
        (5, 1, "Ascend910", "OK", "0000:8b:00.0", 11,
         metrics(c=38, pct=0, hbm_used=2890, hbm_total=65536), set())]),
    "950": ("26.0.0", [
        (2, 0, "Ascend950PR", "OK", None, None,
         metrics(w=230.1, c=58, hbm_used=4501, hbm_total=86016), {911})]),
}
# fmt: on


@pytest.mark.parametrize("name", LAYOUTS)
def test_each_layout_of_npu_smi_is_read(script, name):
    version, chips = script.parse_npu_smi((NPU_SMI / f"{name}.txt").read_text())

    assert (version, [dataclasses.astuple(chip) for chip in chips]) == LAYOUTS[name]


@pytest.mark.parametrize("lines", [0, 2, 5, 7])
def test_a_table_that_is_cut_short_is_refused(script, lines):
    text = "\n".join((NPU_SMI / "a3.txt").read_text().splitlines()[:lines])

    with pytest.raises(script.Trouble, match="no table"):
        script.parse_npu_smi(text)


@pytest.mark.parametrize(("agreed", "verdict"), [(2, "passed"), (1, "FAILED")])
def test_a_value_must_agree_in_most_rounds(script, agreed, verdict):
    rounds = [[script.Comparison("0", "npu.power_w", 1, 2, i < agreed)] for i in range(3)]

    assert script.judge_readings(rounds).verdict == verdict


@pytest.fixture
def start_node(start_daemon):
    def start(sim="chip=910B3"):
        daemon = start_daemon(env={"NPUPROF_SIM": f"cards=2 {sim}"}, config="agent_timeout = 10s\n")
        wait_until(lambda: daemon.get("/status")["driver"]["state"] == "ok")
        return daemon

    return start


def launch(daemon, *words, **env):
    command = [sys.executable, SCRIPT, "--npu-smi", NPU_SMI / "npu-smi", "--config", daemon.config]
    command += ["--pid", daemon.process.pid, "--seconds", 0.3, "--rounds", 1]
    command += ["--hccn-tool", NPU_SMI / "npu-smi"]
    command += ["-o", daemon.folder / "report.md", *words]
    library = {"STANDIN_DCMI": str(daemon.prefix / "lib/npuprof/libdcmi-sim.so")}
    env = daemon.env | daemon.extra_env | library | env
    return subprocess.Popen([str(w) for w in command], env=env, stdout=subprocess.PIPE, text=True)


def finish(daemon, process):
    """The exit status, each step's verdict and remark, and the report."""
    process.communicate(timeout=600)
    report = (daemon.folder / "report.md").read_text()
    rows = re.findall(
        r"^(\w+)(?: tier| times)? +(passed|not tried|FAILED) +(.*)$", report, re.MULTILINE
    )
    assert len(rows) == 8
    return process.returncode, {name: f"{verdict}: {text}" for name, verdict, text in rows}, report


def verify(daemon, *words, **env):
    return finish(daemon, launch(daemon, *words, **env))


@pytest.mark.parametrize("chip", ["910B3", "A3", "310P", "910", "950"])
def test_readings_that_agree(start_node, chip):
    status, steps, report = verify(start_node(f"chip={chip} frozen process=4242@1"))

    assert re.fullmatch(r"passed: (\d\d) of \1 values agree with npu-smi", steps["Readings"]), (
        report
    )
    assert steps["Counter"].startswith(f"passed: {4 if chip in ('A3', '310P') else 2} devices")
    assert (status, steps["Service"]) == (3, "not tried: no engine is connected")
    assert "The NPUs are simulated" in report
    assert re.search(r"^1 +processes +\[4242\] +\[4242\]", report, re.MULTILINE)


@pytest.mark.parametrize(
    ("ours", "theirs", "differing"),
    [
        ("", {"STANDIN_POWER_SCALE": "1"}, "npu.power_w"),
        ("health=2 process=7", {"STANDIN_FIRST_ID": "4"}, "health, physical id, processes"),
        ("profiling", {}, "npu.aicore_util_pct"),
        ("cards=1", {}, "address, chips"),
    ],
)
def test_readings_that_disagree(start_node, ours, theirs, differing):
    daemon = start_node(f"chip=A3 frozen {ours}")
    status, steps, report = verify(daemon, NPUPROF_SIM="cards=2 chip=A3 frozen", **theirs)

    assert status == 1
    assert steps["Readings"].startswith("FAILED")
    assert steps["Readings"].endswith(f"these differ: {differing}"), report


def test_link_counts_that_disagree(start_node):
    status, steps, _ = verify(start_node("chip=A3 frozen"), STANDIN_LINKS="0.5")

    assert status == 1
    assert steps["Links"].startswith("FAILED: 8 of 24 counts of NPU 3 agree; these differ: npu_")


def test_every_tier_with_an_engine(start_node, start_worker, tmp_path):  # noqa: F811
    daemon = start_node("chip=910B3 frozen")
    worker = start_worker(daemon)
    worker.run("npuprof.describe('setting.model', '/private/path')")
    for name in ("go", "done"):
        subprocess.run(["mkfifo", tmp_path / name], check=True)
    worker.send(f"""
        for name in "ab":
            open({str(tmp_path / "go")!r}).read()
            npuprof.request_arrived(name, 5)
            run_steps(12)
            npuprof.request_tokens(name, 1)
            npuprof.request_finished(name, "stop")
            open({str(tmp_path / "done")!r}, "w").close()
    """)
    load = ["sh", "-c", 'echo >"$0/go"; cat "$0/done"', tmp_path, "--api-key=hunter2"]
    status, steps, report = verify(daemon, "--", *load, STANDIN_LINKS="1")

    assert steps["Service"].startswith("passed: 1 requests")
    assert steps["Operator"].startswith("passed: 1 of 1 workers gave operators")
    assert steps["Links"] == "passed: 24 of 24 counts of NPU 1 agree"
    assert (status, steps["Device"]) == (3, "not tried: no worker records device events")
    assert steps["Kernel"].startswith("not tried: no kernels are recorded for pid")
    assert "hunter2" not in report
    assert "/private/path" not in report


TIMED_STEPS = """
    from torch_npu import standin
    npuprof.device_open()
    step = npuprof.Step()

    def run_timed_steps():
        "The device falls ever further behind. Steps are long, so that a busy host does not count."
        for _ in range(20):  # so many chances to compare the clocks undisturbed
            step.begin_dummy(), step.end()
        for number in range(1, 11):
            operators.begin_step()
            step.begin(number)
            standin.launch("Cast", 100), standin.launch("InGraph", 40_000, count=2)
            step.end()
        torch.npu.synchronize()
        operators.between_steps()
"""


def write_kernels(folder, kernels, late_us):
    """As the vendor's parser would. A graph's kernels have no launch."""
    to_wall_ns = max(time.time_ns() - time.monotonic_ns() for _ in range(5)) - profiles.BASE_NS
    rows, events = [], []
    for i, kernel in enumerate(kernels):
        start_us = (kernel.start_ns + to_wall_ns) // 1000 + late_us
        rows.append(
            (f"k{i}", kernel.name, "AI_CORE", start_us, (kernel.end_ns - kernel.start_ns) // 1000)
        )
    for event in profiles.trace(rows):
        kernel = kernels[event["id"] - profiles.BASE_NS] if "id" in event else None
        if event["ph"] == "s":
            event["ts"] = profiles.stamp((kernel.queued_ns + to_wall_ns) // 1000)
        if not kernel or kernel.name != "InGraph":
            events.append(event)
    profiles.write(
        folder / "ASCEND_PROFILER_OUTPUT/kernel_details.csv", profiles.kernel_table(rows)
    )
    profiles.write(folder / "ASCEND_PROFILER_OUTPUT/trace_view.json", events)


@pytest.mark.parametrize(("late_us", "verdict"), [(0, "passed"), (20_000, "FAILED")])
def test_device_times_against_the_kernels(
    start_node,
    start_worker,  # noqa: F811
    prefix,
    tmp_path,
    capture,  # noqa: F811
    hold,  # noqa: F811
    late_us,
    verdict,
):
    daemon = start_node("chip=910B3 frozen")
    worker = start_worker(daemon)
    worker.run(TIMED_STEPS)
    hold.touch()
    load = ["sh", "-c", 'test -e "$0/second" && cat "$0/done"; touch "$0/second"', tmp_path]
    subprocess.run(["mkfifo", tmp_path / "done"], check=True)
    process = launch(daemon, "--npu-smi", "/absent", "--", *load)

    wait_until(lambda: worker.run("result = bool(npuprof._agent.operator_order())"))
    worker.run("run_timed_steps()")
    write_kernels(capture, Machine(prefix, tmp_path).tasks("kernel"), late_us)
    hold.unlink()
    (tmp_path / "done").write_text("")
    _, steps, report = finish(daemon, process)

    assert re.fullmatch(f"{verdict}: \\d+ of 10 steps begin and end .*", steps["Device"]), report


@pytest.mark.parametrize(
    ("quirk", "outcome"),
    [
        ("", "passed: 200 kernels of 2 ranks, 200 of them in a step"),
        ("silent", "FAILED: no kernels"),
    ],
)
def test_the_kernel_tier(start_node, tmp_path, quirk, outcome):
    daemon = start_node()
    go, done = tmp_path / "go", tmp_path / "done"
    subprocess.run(["mkfifo", go, done], check=True)
    with contextlib.closing(Ranks(daemon, tmp_path, STANDIN_MSPTI=quirk)) as ranks:
        daemon.wait_for_agents(2)
        load = ["sh", "-c", 'echo >"$0"; cat "$1"', go, done]
        process = launch(daemon, "--npu-smi", "/absent", "--", *load)
        for _ in "service", "kernel":
            go.read_text()
            ranks.run(5)
            done.write_text("")
        _, steps, report = finish(daemon, process)

    assert steps["Kernel"].startswith(outcome), report


def test_a_load_that_fails_or_is_not_seen(start_node, start_agent):
    daemon = start_node()
    start_agent(daemon)
    daemon.wait_for_agents(1)
    no_smi = ["--npu-smi", "/absent"]

    steps = verify(daemon, *no_smi, "--", "false")[1]
    assert steps["Readings"].startswith("not tried: there is no /absent")
    assert steps["Service"] == "FAILED: the load command ended with status 1"
    assert verify(daemon, *no_smi, "--", "true")[1]["Service"].startswith("FAILED: the load ran")
    assert daemon.get("/status")["state"] == "idle"


def test_someone_elses_window_is_left_open(start_node):
    daemon = start_node()
    session = daemon.start()["session"]["id"]
    status, steps, _ = verify(daemon)

    assert (status, session in steps["Counter"]) == (1, True)
    assert daemon.get("/status")["session"]["id"] == session


def test_an_interruption_closes_the_window_and_leaves_a_report(start_node):
    daemon = start_node()
    process = launch(daemon, "--npu-smi", "/absent", "--seconds", 600)
    wait_until(lambda: (daemon.get("/status")["session"] or {}).get("duration_s", 0) > 0.5)
    process.send_signal(signal.SIGTERM)
    status, steps, _ = finish(daemon, process)

    assert (status, steps["Counter"]) == (3, "not tried: interrupted")
    assert daemon.get("/status")["state"] == "idle"
