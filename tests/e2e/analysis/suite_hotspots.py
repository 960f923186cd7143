"""Hot spots and findings on real vLLM and SGLang with two ranks, against clocks that are not ours.

It needs a quiet machine, `py-spy` 0.4.4 with the right to trace, and `go`.
"""

import contextlib
import json
import math
import re
import subprocess
import time
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

import pytest
from pytest import approx

import planted
import sglang_server
import vllm_server
from harness import Daemon, wait_until
from vllm_server import words

PLUG_IN = "".join(
    f"[{group}]\nplanted = planted:register\n"
    for group in ("vllm.general_plugins", "sglang.srt.plugins")
)
PLACES = {
    "vllm": {
        "scheduler": "vllm.v1.core.sched.scheduler Scheduler _update_after_schedule",
        "worker": "vllm.model_executor.models.llama LlamaModel forward",
        "front": "vllm.v1.engine.output_processor OutputProcessor _update_stats_from_output",
    },
    "sglang": {
        "scheduler": "sglang.srt.managers.schedule_batch ScheduleBatch prepare_for_decode",
        "worker": "sglang.srt.models.llama LlamaModel forward",
        "front": "sglang.srt.managers.tokenizer_manager TokenizerManager _handle_batch_output",
    },
}
CONFIG = "recorder = 60s\ntriggers = stall\n"


@dataclass
class Engine:
    name: str
    daemon: Daemon
    server: vllm_server.Server
    folder: Path

    def plant(self, role=None, function="planted_burn", seconds=0.03, rank=None, calls=None):
        place = PLACES[self.name].get(role, "").split()
        orders = dict(zip(("module", "class", "method"), place))
        orders |= {"function": function, "seconds": seconds, "rank": rank, "calls": calls}
        (self.folder / "next").write_text(json.dumps(orders | {"at": time.time()}))
        (self.folder / "next").rename(self.folder / "orders")
        time.sleep(1)  # for each process to read them
        (self.folder / "log").write_text("")

    def serve(self, tokens):
        """Gives the time that the planted function took by its own clock."""
        self.daemon.start()
        self.server.complete(words(8), tokens)
        time.sleep(0.3)  # for the step that was scheduled ahead
        self.daemon.stop()
        runs = (line.split() for line in (self.folder / "log").read_text().splitlines())
        return 1000 * sum(float(end) - float(start) for start, end in runs)

    def findings(self, session="latest"):
        print(self.daemon.cli("diagnose", session).stdout)
        return self.daemon.get(f"/sessions/{session}/findings")["findings"]


@pytest.fixture(scope="module", params=list(PLACES))
def engine(request, prefix, tmp_path_factory):
    folder = tmp_path_factory.mktemp(request.param)
    (package := folder / "planted-1.dist-info").mkdir()
    (package / "METADATA").write_text("Name: planted\nVersion: 1\n")
    (package / "entry_points.txt").write_text(PLUG_IN)
    (folder / "orders").write_text("{}")
    with contextlib.closing(Daemon(prefix, folder, config=CONFIG).launch()) as daemon:
        env = daemon.env | {"PLANTED_DIR": str(folder), "SGLANG_CPU_OMP_THREADS_BIND": "0|1"}
        env["PYTHONPATH"] += f":{Path(planted.__file__).parent}:{folder}"
        if request.param == "vllm":
            server = vllm_server.Server(env, folder / "engine.log", ["-tp", "2"])
        else:
            server = sglang_server.Server(env, folder / "engine.log", "1.0.1", ["--tp-size", "2"])
        with server:
            server.wait_until_ready().complete("w3", 20)
            yield Engine(request.param, daemon, server, folder)


@pytest.mark.parametrize(
    ("role", "function"),
    [(role, "planted_burn") for role in PLACES["vllm"]] + [("worker", "planted_sleep")],
)
def test_a_planted_function_is_first_with_its_own_time(engine, role, function):
    engine.plant(role, function, seconds=0.05)
    true_ms = engine.serve(70)
    print(engine.daemon.cli("hotspots", "--limit", 6).stdout)
    first = engine.daemon.get("/sessions/latest/hotspots")["functions"][0]
    print(f"RESULT {engine.name} {role} {function}: {first['self_ms'] / true_ms - 1:+.1%}")

    assert (first["name"], first["owner"]) == (function, "user")
    assert first["self_ms"] == approx(true_ms, rel=0.1)


@pytest.mark.parametrize(("rank", "rule"), [(None, "host_bound"), (1, "slow_rank")])
def test_python_in_every_forward_pass_is_the_first_finding(engine, rank, rule):
    engine.plant("worker", rank=rank)
    engine.serve(80)
    finding = engine.findings()[0]

    assert finding["rule"] == rule
    assert "planted_burn" in finding["title"] and "your own code" in finding["title"]


@pytest.mark.parametrize(
    ("role", "function", "rank"),
    [
        ("worker", "planted_sleep", 1),
        ("worker", "planted_burn", 0),
        ("scheduler", "planted_sleep", 0),
    ],
)
def test_a_freeze_of_two_seconds_has_its_function_and_rank(engine, role, function, rank):
    rank = None if (engine.name, role) == ("vllm", "scheduler") else rank
    engine.plant(role, function, seconds=2, rank=rank, calls=[30])
    engine.serve(60)
    finding = engine.findings()[0]

    assert (finding["rule"], finding["evidence"]["rank"]) == ("engine_stall", rank)
    assert function in finding["title"]


def test_a_hang_is_in_the_live_stacks_and_in_the_triggered_session(engine):
    def triggered():
        sessions = engine.daemon.get("/sessions")["sessions"]
        return [s["id"] for s in sessions if "stall" in s["labels"] and s["state"] == "complete"]

    engine.plant("worker", "planted_sleep", seconds=10, rank=1, calls=[30])
    with engine.server.stream(words(8), 60) as (_, finish):
        [session] = wait_until(triggered, "a triggered session")
        shown = engine.daemon.cli("stacks").stdout
        finish()
    print(shown)
    [finding] = [f for f in engine.findings(session) if f["rule"] == "engine_stall"]

    assert re.match(r"Rank 1 .*\n +planted_sleep", shown)
    assert finding["evidence"]["rank"] == 1 and "planted_sleep" in finding["title"]


def test_a_healthy_run_blames_no_function(engine):
    engine.plant()
    engine.serve(200)
    print(engine.daemon.cli("hotspots").stdout)

    assert not [f for f in engine.findings() if "went into" in f["title"]]


def spy_on(pid, path, seconds):
    """It stops the process for each sample, so it reads no torn stack."""
    options = f"--rate 100 --duration {seconds} --idle --threads --format raw --nolineno"
    command = ["py-spy", "record", "--pid", str(pid), "--output", path, *options.split()]
    return subprocess.Popen(command, stdout=subprocess.DEVNULL)


def test_the_ten_costliest_shares_are_py_spys(engine, tmp_path):
    engine.plant()
    [pid] = [a["pid"] for a in engine.daemon.get("/agents")["agents"] if a["rank"] == 1]
    with engine.server.stream(words(8), 4000) as _:
        engine.daemon.start(stack_hz=100)
        assert spy_on(pid, tmp_path / "spied", 10).wait() == 0
        engine.daemon.stop()

    theirs, ours = Counter(), Counter()
    for line in (tmp_path / "spied").read_text().splitlines():
        if "MainThread" in line.split(";")[0]:
            name, file, count = re.search(r"([^;]*) \(([^;]*)\) (\d+)$", line).groups()
            theirs[name, Path(file).name] += int(count)
    answer = engine.daemon.get("/sessions/latest/hotspots", rank=1, idle="true")
    for function in answer["functions"]:
        ours[function["qualified_name"], Path(function["file"]).name] += function["self_share"]

    errors = []
    for key, share in ours.most_common(10):
        other = theirs[key] / theirs.total()
        mean = (share + other) / 2
        error = math.sqrt(mean * (1 - mean) * (1 / answer["samples"] + 1 / theirs.total()))
        errors.append(abs(share - other) / error)
        print(f"RESULT {engine.name} {share:6.1%} {other:6.1%} {errors[-1]:.1f} errors {key}")
    assert max(errors) < 3


def test_pprof_reads_the_same_times(engine, tmp_path):
    (tmp_path / "stacks.pb.gz").write_bytes(engine.daemon.download("stacks.pb.gz"))
    command = ["go", "tool", "pprof", "-top", "-unit=ms", "-nodefraction=0", "stacks.pb.gz"]
    top = subprocess.run(command, cwd=tmp_path, check=True, capture_output=True, text=True).stdout

    theirs = sum(map(float, re.findall(r"^ *([\d.]+)ms +[\d.]+% ", top, re.M)))
    answer = engine.daemon.get("/sessions/latest/hotspots")
    first = answer["functions"][0]
    assert theirs == approx(answer["time_ms"]) and theirs > 0
    assert re.search(rf"\n *{first['self_ms']:.0f}ms .* {re.escape(first['qualified_name'])}", top)
