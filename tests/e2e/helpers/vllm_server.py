"""Real vLLM servers from tests/rigs, and a client that keeps its own clock and counts."""

import http.client
import itertools
import json
import os
import random
import re
import signal
import subprocess
import tempfile
import time
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

import pytest

from harness import ROOT, free_port

RIGS = ROOT / "tests/rigs"
RIG_DIR = Path(os.environ.get("VLLM_RIG_DIR") or Path.home() / ".cache/vllm-rig")
RELEASES_DIR = Path(os.environ.get("VLLM_RELEASES_DIR") or Path.home() / ".cache/vllm-releases")
RAY_DIR = Path(os.environ.get("VLLM_RAY_DIR") or Path.home() / ".cache/vllm-ray")
RAY = "0.10.2+ray"  # in place of a release
PATIENCE_S = 300
# Columns of `requests`: the shortest part of the way to the first step, their sum, TTFT and all.
TIMES = "min(frontend_ms, pickup_ms, queue_ms), frontend_ms + pickup_ms + queue_ms, ttft_ms, e2e_ms"


def require(release=None):
    if not (RIG_DIR / "model.stamp").exists():
        pytest.skip("real vLLM is not installed: run tests/rigs/vllm-cpu/setup.sh")
    if release == RAY:
        if not (RAY_DIR / "ready").exists():
            pytest.skip("Ray is not installed: run tests/rigs/vllm-ray/setup.sh")
    elif release and not (RELEASES_DIR / release / "ready").exists():
        pytest.skip(f"vLLM {release} is not installed: run tests/rigs/vllm-releases/setup.sh")


def python(release=None):
    """A Python with vLLM 0.10.2 and a real model, or with a release on the stand-in platform."""
    require(None if release == "0.10.2" else release)
    if release is None:
        return [RIGS / "vllm-cpu/python.sh"]
    if release == RAY:
        return [RIGS / "vllm-ray/python.sh"]
    return [RIGS / "vllm-releases/python.sh", release]


@contextmanager
def ray_cluster(env):
    """Yields the variables that lead to it. Its workers get `env` from it, not from the server."""
    address = {"RAY_ADDRESS": f"127.0.0.1:{free_port()}"}
    with tempfile.TemporaryDirectory(prefix="ray", dir="/tmp") as folder:  # short, for sockets
        command = [*python(RAY), RIGS / "vllm-ray/head.py", folder]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        with subprocess.Popen(command, env=env | address, **pipes) as head:
            assert b"ready\n" in head.stdout, "Ray did not start"
            yield address
            head.communicate()


def assert_work_is_counted(summary):
    """Of the rigs' Llama. Attention and the output layer add to its layers' products."""
    efficiency, batches = summary["efficiency"], summary["batches"]
    assert efficiency["all"], efficiency["reason"]
    weights = 2 * (2 * 64 * 64 + 2 * 64 * 32 + 3 * 64 * 128)
    kinds = [batches[kind]["tokens"] for kind in ("prefill", "decode", "mixed")]
    tokens = sum(kind["count"] * (kind["mean"] or 0) for kind in kinds)
    assert 1 < efficiency["all"]["flops"] / (2 * weights * tokens) < 4


# In turn, since SGLang's cache matches even one token. The lower ones are for fixed prompts.
FIRST_WORDS = itertools.cycle(range(200, 1024))


def words(count):
    """A prompt of so many tokens, which shares no prefix with the hundreds before it."""
    numbers = [next(FIRST_WORDS), *random.choices(range(3, 1024), k=count - 1)]
    return " ".join(f"w{number}" for number in numbers)


@dataclass
class Completion:
    """What the client saw. Times are seconds of the monotonic clock."""

    name: str  # a part of the engine's id for it
    sent_s: float
    first_token_s: float = None
    done_s: float = None
    input_tokens: int = None
    output_tokens: int = None
    texts: dict = field(default_factory=dict)  # by choice
    reasons: dict = field(default_factory=dict)

    def take(self, chunk):
        self.first_token_s = self.first_token_s or time.monotonic()
        for choice in chunk["choices"]:
            text = choice["text"] if "text" in choice else choice["delta"].get("content") or ""
            self.texts[choice["index"]] = self.texts.get(choice["index"], "") + text
            self.reasons[choice["index"]] = choice["finish_reason"]
        if usage := chunk.get("usage"):
            self.input_tokens = usage["prompt_tokens"]
            self.output_tokens = usage["completion_tokens"]


class Server:
    def __init__(self, env, log, options=(), release=None, name="tiny", as_module=False):
        self.port, self.name, self.log = free_port(), name, log
        program = ["vllm.entrypoints.cli.main", "serve"]
        if as_module:
            program = ["vllm.entrypoints.openai.api_server", "--model"]
        command = [*python(release), "-m", *program, RIG_DIR / "model"]
        command += ["--served-model-name", name, "--host", "127.0.0.1", "--port", str(self.port)]
        command += ["--enforce-eager", "--dtype", "float32", *options]
        with log.open("w") as output:
            self.process = subprocess.Popen(
                command, env=env, stdout=output, stderr=output, start_new_session=True
            )

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.process.terminate()
        with suppress(subprocess.TimeoutExpired):
            self.process.wait(5)
        with suppress(ProcessLookupError):
            os.killpg(self.process.pid, signal.SIGKILL)  # the group that we made
        self.process.wait()

    def wait_until_ready(self):
        deadline = time.monotonic() + PATIENCE_S
        while self.process.poll() is None and time.monotonic() < deadline:
            with suppress(ConnectionError):
                if self.call("GET", "/health")[0] == 200:
                    return self
            time.sleep(0.1)
        raise AssertionError(f"vLLM did not start:\n{self.log.read_text()[-6000:]}")

    @contextmanager
    def _request(self, method, path, body=None, headers=()):
        connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=PATIENCE_S)
        with closing(connection):
            body = json.dumps(body) if isinstance(body, dict) else body
            headers = {"Content-Type": "application/json", **dict(headers)}
            connection.request(method, path, body, headers)
            with connection.getresponse() as response:
                yield response

    def call(self, method, path, body=None):
        with self._request(method, path, body) as response:
            return response.status, response.read().decode()

    def post(self, path, body=None):
        status, text = self.call("POST", path, body)
        return status, json.loads(text)

    def metric(self, name):
        pattern = rf"^{name}\{{.*\}} (\S+)$"
        return sum(map(float, re.findall(pattern, self.call("GET", "/metrics")[1], re.MULTILINE)))

    @contextmanager
    def stream(self, prompt, max_tokens, name=None, **fields):
        """Yields the Completion at its first token, and a function that reads the rest."""
        is_chat = isinstance(prompt, dict)
        body = {
            "model": self.name,
            **({"messages": [prompt]} if is_chat else {"prompt": prompt}),
            "max_tokens": max_tokens,
            "temperature": 0,
            "stream": True,
            "stream_options": {"include_usage": True},
            **fields,
        }
        path = "/v1/chat/completions" if is_chat else "/v1/completions"
        completion = Completion(name or uuid.uuid4().hex, time.monotonic())
        with self._request("POST", path, body, {"X-Request-Id": completion.name}) as response:
            assert response.status == 200, response.read()
            chunks = (json.loads(line[6:]) for line in response if line.startswith(b"data: {"))

            def finish():
                for chunk in chunks:
                    completion.take(chunk)
                completion.done_s = time.monotonic()
                return completion

            completion.take(next(chunks))
            yield completion, finish

    def complete(self, prompt, max_tokens, **fields):
        with self.stream(prompt, max_tokens, **fields) as (_, finish):
            return finish()

    def complete_all(self, jobs):
        """Each job is the keyword arguments of complete(). They run at once."""
        with ThreadPoolExecutor(len(jobs)) as pool:
            return list(pool.map(lambda job: self.complete(**job), jobs))
