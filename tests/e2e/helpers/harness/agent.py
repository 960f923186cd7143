import contextlib
import json
import os
import subprocess
import sys
import textwrap

# Runs each line of its input as a piece of code, and answers with that code's `result`.
INTERPRETER = """
import json, os, sys, threading, time
import npuprof
for line in sys.stdin:
    result = None
    exec(json.loads(line))
    print(json.dumps(result), flush=True)
"""


class Agent:
    """A Python process with the real agent in it, which runs the code that a test sends."""

    def __init__(self, daemon, env=None, wrapper=(), **options):
        self.process = subprocess.Popen(
            [*wrapper, sys.executable, "-c", INTERPRETER],
            env={**daemon.env, **(env or {})},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )
        self.pid = self.process.pid
        self.run(f"npuprof.open(**{ {'instance': 'model', **options}!r})")

    def send(self, code):
        print(json.dumps(textwrap.dedent(code)), file=self.process.stdin, flush=True)

    def receive(self):
        line = self.process.stdout.readline()
        assert line, "the agent's process ended"
        return json.loads(line)

    def run(self, code):
        self.send(code)
        return self.receive()

    def wait_until_recording(self):
        self.run("""
            deadline = time.monotonic() + 60
            while not npuprof.enabled():
                assert time.monotonic() < deadline
                time.sleep(0.005)
        """)

    def leave(self):
        """Lets it exit by itself, for scripts/coverage: its counts are written only then."""
        if "NPUPROF_TEST_COVERAGE" in os.environ and self.process.poll() is None:
            with contextlib.suppress(subprocess.TimeoutExpired):
                self.process.communicate(timeout=5)
        if not self.process.stdout.closed:
            self.close()

    def close(self):
        self.process.kill()
        self.process.communicate()
