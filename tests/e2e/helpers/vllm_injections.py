"""Real vLLM whose workers slow down on request, and neighbours that take its CPUs."""

import contextlib
import json
import os
import subprocess
from pathlib import Path

from harness import Daemon
from vllm_server import Server

OPTIONS = "--max-num-seqs 16 --max-model-len 4096 --max-num-batched-tokens 4096"
PLUG_IN = "[vllm.general_plugins]\nprovoke = vllm_provoke:poll_instead_of_spinning\n"


@contextlib.contextmanager
def provokable(prefix, folder, options):
    """A daemon, and a warm server whose workers are vllm_provoke's."""
    (package := folder / "provoke-1.dist-info").mkdir()
    (package / "METADATA").write_text("Name: provoke\nVersion: 1\n")
    (package / "entry_points.txt").write_text(PLUG_IN)
    with contextlib.closing(Daemon(prefix, folder).launch()) as daemon:
        env = {**daemon.env, "VLLM_SERVER_DEV_MODE": "1"}
        env["PYTHONPATH"] += f":{Path(__file__).parent}:{folder}"
        options = [*options.split(), "--worker-extension-cls", "vllm_provoke.Worker"]
        with Server(env, folder / "vllm.log", options) as server:
            server.wait_until_ready().complete("w3", 4)
            yield daemon, server


def provoke(server, *orders_by_rank):
    call = {"method": "provoke", "args": [json.dumps(orders_by_rank)]}
    assert server.call("POST", "/collective_rpc", call)[0] == 200


@contextlib.contextmanager
def busy_neighbours(count):
    """Each in its own session, since Linux may share the CPUs out by session."""
    command = ["timeout", "120", "sh", "-c", "while :; do :; done"]
    with contextlib.ExitStack() as stack:
        for _ in range(count * len(os.sched_getaffinity(0))):
            process = stack.enter_context(subprocess.Popen(command, start_new_session=True))
            stack.callback(process.terminate)
        yield
