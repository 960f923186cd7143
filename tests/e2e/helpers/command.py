"""Fixtures for the tests of the npuprof command."""

import contextlib
import json
import os
import pty
import shutil
import socket
import subprocess
from dataclasses import dataclass
from pathlib import Path

import pytest

from harness import ROOT, Daemon

HOSTILE = 'a,"b" 模型\x1b[2J\x07\x7f\x9b\u202e\nend'
HOSTILE_SHOWN = r'a,"b" 模型\u001b[2J\u0007\u007f\u009b\u202e\nend'
# All at once into a small cache: chunks, mixed batches and preemptions, whatever the timing.
LOAD = """--rate 0 --requests 40 --input-tokens 96 --output-tokens 48 --kv-blocks 64
          --max-batched-tokens 64 --step-us 200 --token-us 2 --await-window 1"""
# Says which signal came first and who sent it: pid 0 is the terminal.
AWAITS_SIGNAL = """
import signal, sys
awaited = {signal.SIGHUP, signal.SIGINT, signal.SIGTERM}
signal.pthread_sigmask(signal.SIG_BLOCK, awaited)
print("ready", flush=True)
info = signal.sigtimedwait(awaited, 60)
print(info.si_signo, info.si_pid, signal.sigtimedwait(awaited, 0.2) is not None, flush=True)
sys.exit(42)
"""


@dataclass
class Command:
    program: Path
    env: dict

    def using(self, daemon, **env):
        return Command(self.program, daemon.env | env)

    def words(self, *words):
        return [str(word) for word in (self.program, *words)]

    def __call__(self, *words, status=0, **run):
        result = subprocess.run(
            self.words(*words), env=self.env, capture_output=True, text=True, timeout=300, **run
        )
        assert result.returncode == status, result.stdout + result.stderr
        return result

    def json(self, verb, *words, **run):
        return json.loads(self(verb, "--json", *words, **run).stdout)

    def on_terminal(self, *words):
        """Everything that a terminal would be sent."""
        ours, theirs = pty.openpty()
        shown = b""
        with subprocess.Popen(self.words(*words), env=self.env, stdout=theirs, stderr=theirs):
            os.close(theirs)
            with contextlib.suppress(OSError), open(ours, "rb", buffering=0) as terminal:
                while chunk := terminal.read(65536):
                    shown += chunk
        return shown.decode()


@dataclass
class Capture:
    path: Path
    summary: dict
    client: dict


@pytest.fixture(scope="session")
def closed_url():
    """Nobody listens there, and nobody can begin to."""
    with socket.socket() as holder:
        holder.bind(("127.0.0.1", 0))
        yield f"http://127.0.0.1:{holder.getsockname()[1]}"


@pytest.fixture(scope="session")
def npuprof(prefix, closed_url):
    """With no daemon."""
    return Command(prefix / "bin/npuprof", os.environ | {"NPUPROF_URL": closed_url})


@pytest.fixture
def cli(npuprof, daemon):
    return npuprof.using(daemon)


@pytest.fixture(scope="session")
def example_engine(prefix, tmp_path_factory):
    program = tmp_path_factory.mktemp("engine") / "example-engine"
    sources = sorted((ROOT / "tests/example-engine").glob("*.c"))
    flags = [f"-I{prefix}/include", f"-L{prefix}/lib", f"-Wl,-rpath,{prefix}/lib"]
    subprocess.run(["cc", *sources, *flags, "-lnpuprof", "-lm", "-o", program], check=True)
    return program


def capture(daemon, engine, name, instances):
    client = None
    with contextlib.ExitStack() as engines:
        daemon.start(name=name)
        daemon.post("/mark", {"name": "load"})
        for instance in instances:
            env = daemon.env | {"NPUPROF_INSTANCE": instance}
            process = subprocess.Popen([engine, *LOAD.split()], env=env, stdout=subprocess.PIPE)
            engines.enter_context(process)
            engines.callback(process.kill)
            client = json.load(process.stdout)
        summary = daemon.stop()
    path = shutil.copy(daemon.session_path(), daemon.folder / f"{name}.db")
    return Capture(Path(path), summary, client)


@pytest.fixture(scope="session")
def captures(prefix, example_engine, tmp_path_factory):
    """Session files of the example engine, by name. Tests copy them, and never change them."""
    folder = tmp_path_factory.mktemp("captures")
    plans = {"alpha": ["alpha"], "beta": ["beta"], "both": ["alpha", "beta"], "idle": []}
    with contextlib.closing(Daemon(prefix, folder).launch()) as daemon:
        return {name: capture(daemon, example_engine, name, plan) for name, plan in plans.items()}
