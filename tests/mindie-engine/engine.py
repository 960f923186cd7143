"""A stand-in for MindIE: a server, and workers that it starts as MindIE does.

Each line of input is a Python expression, and its value is the line of output, as JSON.
"""

import argparse
import json
import os
import subprocess
import sys
import time

from client import DETAILED, Client, RawCapture, load_library
from serving import SECRET_TOKEN, Mindie2, Mindie3


def parse_options():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--generation", type=int, choices=(2, 3), default=3)
    parser.add_argument("--dialect", default="json")
    parser.add_argument("--workers", type=int, default=0)
    parser.add_argument("--raw", help="write the vendor's capture there, and load no library")
    parser.add_argument("--local_rank", type=int)
    parser.add_argument("--local_world_size", type=int)
    parser.add_argument("--parent_pid", type=int)
    return parser.parse_args()


class Worker:
    def __init__(self, options, rank):
        dialect = "python" if options.dialect == "json" else "python-old"
        words = ["--dialect", dialect, "--local_rank", rank, "--local_world_size", options.workers]
        words += ["--parent_pid", os.getpid()] if options.generation == 3 else []
        words += ["--raw", options.raw] if options.raw else []
        self.process = subprocess.Popen(
            [sys.executable, __file__, *map(str, words)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )
        self.ask("0")

    def ask(self, expression):
        print(expression, file=self.process.stdin, flush=True)
        return json.loads(self.process.stdout.readline())


def worker_names(client):
    waits = []

    def step(ids):
        if client.library.IsEnable(20):
            waits.append("for the device")
        span = client.begin("forward", "ModelExecute")
        client.event("Sampler", "ModelExecute", {"input_ids": [SECRET_TOKEN]}, DETAILED)
        client.end(span, {"rid": [{"rid": str(name)} for name in ids], "blocks": [1] * len(ids)})

    return {"step": step, "waits": waits}


def server_names(client, options):
    workers = [Worker(options, rank) for rank in range(options.workers)]

    def run_model(ids):
        time.sleep(0.001)
        for worker in workers:
            worker.ask(f"step({ids!r})")

    engine = (Mindie3 if options.generation == 3 else Mindie2)(client, run_model)
    return {"serve": engine.serve, "workers": workers}


def main():
    options = parse_options()
    library = RawCapture(options.raw) if options.raw else load_library()
    client = Client(library, options.dialect)
    is_worker = options.local_rank is not None
    names = worker_names(client) if is_worker else server_names(client, options)
    names |= {"library": library, "client": client}
    for line in sys.stdin:
        print(json.dumps(eval(line, names)), flush=True)
    for worker in names.get("workers", []):
        worker.process.communicate()
    if options.raw:
        os._exit(0)


main()
