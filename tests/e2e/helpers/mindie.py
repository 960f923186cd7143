"""The stand-in for MindIE, and what any session of it must agree with."""

import json
import subprocess
import sys

from harness import ROOT, query
from harness.support import PATIENCE_S

ENGINE = ROOT / "tests/mindie-engine/engine.py"
LIBRARY = "libms_service_profiler.so"
SECRETS = (b"plum", b"987654321")
KV_BLOCKS = 200
# The session's times are monotonic, and anchored to the wall clock once.
SLACK_NS = 300_000

LOAD = [
    {"id": "endpoint_common_0", "input": 40, "output": 6},
    {"id": "endpoint_common_1", "input": 7, "output": 1},
    {"id": 'a"b\\:{,}^ 模型', "input": 70, "output": 9},
    {"id": "12", "input": 18, "output": 4},
]


class Engine:
    def __init__(self, log, env, cwd=None, **options):
        words = [word for name, value in options.items() for word in (f"--{name}", str(value))]
        self.log_path = log
        with log.open("w") as stderr:
            self.process = subprocess.Popen(
                [sys.executable, "-B", ENGINE, *words],
                env=env,
                cwd=cwd,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=stderr,
                text=True,
            )
        self.ask("0")

    @property
    def log(self):
        return self.log_path.read_text()

    def ask(self, expression):
        print(expression, file=self.process.stdin, flush=True)
        line = self.process.stdout.readline()
        assert line, self.log
        return json.loads(line)

    def run(self, code):
        self.ask(f"exec({code!r}, globals())")

    def serve(self, requests=LOAD, **options):
        return self.ask(f"serve({requests!r}, **{options!r})")

    @property
    def is_on(self):
        return self.ask("library.IsEnable(20)")

    def close(self):
        try:
            if self.process.returncode is None:
                self.process.communicate(timeout=PATIENCE_S)
                assert self.process.returncode == 0, self.log
        finally:
            self.process.kill()


def assert_within(time_ns, bounds):
    assert bounds[0] - SLACK_NS <= time_ns <= bounds[1] + SLACK_NS


def assert_requests(path, truth, load=LOAD):
    rows = query(
        path,
        "SELECT id, input_tokens, output_tokens, outcome, finish_reason, arrived_ns, "
        "first_token_ns, finished_ns FROM requests ORDER BY arrived_ns",
    )
    assert [row[:5] for row in rows] == [
        (request["id"], request["input"], request["output"], "finished", None) for request in load
    ]
    for name, _, output, *_, arrived, first_token, finished in rows:
        moments = truth["requests"][name]
        assert_within(arrived, moments["arrived"])
        assert_within(first_token, moments["first_token"])
        if last := moments.get(f"response {output}"):
            assert_within(finished, last)


def assert_batches(path, truth, has_capacity=True):
    rows = query(path, "SELECT id, end_ns, kv_usage FROM batches ORDER BY start_ns")
    for (number, end, usage), batch in zip(rows, truth["batches"]):
        sql = "SELECT request_id, phase, tokens FROM batch_requests WHERE batch_id = ?"
        assert sorted(query(path, sql, number)) == sorted(map(tuple, batch["members"]))
        assert usage == (1 - batch["free_blocks"] / KV_BLOCKS if has_capacity else None)
        assert end is not None
        if "ended" in batch:
            assert_within(end, batch["ended"])
    assert len(rows) == len(truth["batches"])


def assert_no_secret(folder):
    files = [path for path in folder.rglob("*") if path.is_file()]
    assert files
    assert not [path for path in files for secret in SECRETS if secret in path.read_bytes()]


def spans(path, name):
    rows = query(path, "SELECT attributes FROM spans WHERE name = ? ORDER BY start_ns", name)
    return [json.loads(attributes or "{}") for (attributes,) in rows]


def warnings(summary):
    return "\n".join(summary["receipt"]["warnings"])
