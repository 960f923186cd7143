"""Real SGLang servers from tests/rigs/sglang-cpu, and a client that keeps its own clock."""

import json
import os
import subprocess
import time
import uuid
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import pytest

import vllm_server
from harness import ROOT, free_port, wait_until

RIG = ROOT / "tests/rigs/sglang-cpu"
RIG_DIR = Path(os.environ.get("SGLANG_RIG_DIR") or Path.home() / ".cache/sglang-rig")
ADMIN_KEY = "test-key"  # from 1.0 the profile routes answer 403 on a server that has none


def require(release):
    if not (RIG_DIR / release / "ready").exists():
        pytest.skip(f"SGLang {release} is not installed: run tests/rigs/sglang-cpu/setup.sh")


@dataclass
class Generation:
    """What the client saw. Times are seconds of the monotonic clock."""

    id: str
    sent_s: float
    first_token_s: float = None
    done_s: float = None
    text: str = None
    meta: dict = None  # the engine's own account, from the last chunk

    def take(self, chunk):
        self.first_token_s = self.first_token_s or time.monotonic()
        self.text, self.meta = chunk.get("text"), chunk.get("meta_info")

    @property
    def retractions(self):
        return self.meta.get("num_retractions", self.meta.get("total_retractions"))


class Server(vllm_server.Server):
    """Speaks SGLang's own /generate, whose replies say the most."""

    def __init__(self, env, log, release, options=()):
        self.port, self.name, self.log = free_port(), "tiny", log
        command = [RIG / "serve.sh", release, str(self.port), "--admin-api-key", ADMIN_KEY]
        with log.open("w") as output:
            self.process = subprocess.Popen(
                [*command, *options], env=env, stdout=output, stderr=output, start_new_session=True
            )

    def wait_until_ready(self):
        def has_warmed_up():
            text = self.log.read_text(errors="replace")
            assert self.process.poll() is None, f"SGLang did not start:\n{text[-6000:]}"
            return "The server is fired up" in text

        wait_until(has_warmed_up, "SGLang to start", vllm_server.PATIENCE_S)
        return self

    def _request(self, method, path, body=None, headers=()):
        headers = {"Authorization": f"Bearer {ADMIN_KEY}", **dict(headers)}
        return super()._request(method, path, body, headers)

    @contextmanager
    def stream(self, prompt, max_tokens, name=None, **sampling):
        """Yields the Generation at its first token, and a function that reads the rest."""
        generation = Generation(name or uuid.uuid4().hex, time.monotonic())
        body = {
            "rid": generation.id,
            "text": prompt,
            "stream": True,
            "sampling_params": {"max_new_tokens": max_tokens, "temperature": 0, **sampling},
        }
        with self._request("POST", "/generate", body) as response:
            assert response.status == 200, response.read()
            chunks = (json.loads(line[6:]) for line in response if line.startswith(b"data: {"))

            def finish():
                for chunk in chunks:
                    generation.take(chunk)
                generation.done_s = time.monotonic()
                return generation

            generation.take(next(chunks))
            yield generation, finish
