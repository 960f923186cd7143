"""Load tests of real servers whose steps follow a law, kept as sessions with a note on each."""

import contextlib
import json
import random
import shutil
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import sglang_server
import vllm_server
from harness import Daemon
from step_laws import arrivals_s, draw_length

SGLANG = "1.0.1"
INPUT_TOKENS, OUTPUT_TOKENS = 120, 14
PLUG_INS = """
[vllm.general_plugins]
pace = paced_steps:pace_vllm
poll = vllm_provoke:poll_instead_of_spinning
[sglang.srt.plugins]
pace = paced_steps:pace_sglang
"""


def flags(settings):
    words = {name: f"--{name.replace('_', '-')}" for name in settings}
    return [
        words[name] if value is True else f"{words[name]}={value}"
        for name, value in settings.items()
        if value is not False
    ]


class PacedServer:
    def __init__(self, daemon, server, law_path):
        self.daemon, self.server, self.law_path = daemon, server, law_path

    def complete(self, body):
        status, text = self.server.call("POST", "/v1/completions", body)
        assert status == 200, text

    def offer(self, load):
        """The dataset gives the lengths, and the seed gives the arrivals."""
        lengths = random.Random(load["dataset"])
        bodies = [
            {
                "model": self.server.name,
                "prompt": vllm_server.words(draw_length(lengths, INPUT_TOKENS)),
                "max_tokens": draw_length(lengths, OUTPUT_TOKENS),
                "temperature": 0,
                "ignore_eos": True,
            }
            for _ in range(load["requests"])
        ]
        due_s = [0] * len(bodies)
        if "rate" in load:
            due_s = arrivals_s(random.Random(load["seed"]), len(bodies), load["rate"])
        with ThreadPoolExecutor(load.get("clients", len(bodies))) as pool:
            start_s, replies = time.monotonic(), []
            for body, offset_s in zip(bodies, due_s):
                time.sleep(max(start_s + offset_s - time.monotonic(), 0))
                replies.append(pool.submit(self.complete, body))
            for reply in replies:
                reply.result()

    def record(self, path, run):
        """Keeps the session at `path` with .db, and `run` and its figures with .json."""
        self.law_path.write_text(run["law"])
        self.daemon.start(stack_hz=0)
        self.offer(run["load"])
        summary = self.daemon.stop()
        assert summary["receipt"]["events"]["dropped"] == 0
        figures = {key: summary[key] for key in ("ttft_ms", "tpot_ms", "e2e_ms", "throughput")}
        shutil.copy(self.daemon.session_path(), f"{path}.db")
        Path(f"{path}.json").write_text(json.dumps(run | {"figures": figures}))
        return figures


@contextlib.contextmanager
def paced_server(prefix, folder, engine, settings):
    """A warm server with a daemon of its own."""
    (package := folder / "paced-1.dist-info").mkdir(parents=True)
    (package / "METADATA").write_text("Name: paced\nVersion: 1\n")
    (package / "entry_points.txt").write_text(PLUG_INS)
    (law_path := folder / "law").write_text("linear")
    with contextlib.closing(Daemon(prefix, folder).launch()) as daemon:
        env, log = daemon.env | {"PACED_LAW": str(law_path)}, folder / "server.log"
        env["PYTHONPATH"] += f":{Path(__file__).parent}:{folder}"
        if engine == "sglang":
            sglang_server.require(SGLANG)
            server = sglang_server.Server(env, log, SGLANG, flags(settings))
        else:
            server = vllm_server.Server(env, log, ["--max-model-len=1024", *flags(settings)])
        with server:
            paced = PacedServer(daemon, server.wait_until_ready(), law_path)
            paced.offer({"clients": 8, "requests": 24, "dataset": 0})
            yield paced


def load_runs(folder):
    return [
        json.loads(path.read_text()) | {"session": path.with_suffix(".db")}
        for path in sorted(folder.glob("*.json"))
    ]
