"""What an open window costs a step of real vLLM and real SGLang, on a paced device."""

import contextlib
import http.client
import http.server
import statistics
import threading
import time
from collections import defaultdict
from typing import NamedTuple

import sglang_server
import vllm_server
from harness import assert_balanced, wait_until
from paired import judged_loss, losses
from probes.paced_model import ARMS, PERIODS, STEP, STEP_NS, TRACE
from rig import HERE, UnavailableError, give_own_core
from table import Figure

VLLM, SGLANG = "0.35.0", "1.0.1"
MUST_PCT, AIM_PCT = 0.5, 0.1
INTERVAL_PCT, LOOK_S, LOOKS_MAX = MUST_PCT / 4, 60, 15
REQUESTS, QUEUED, TOKENS = 256, 16, 512
# The name is one that the rig lets vLLM load.
ENTRY_POINTS = "".join(
    f"[{group}]\nstandin = paced_model:register\n"
    for group in ("vllm.general_plugins", "sglang.srt.plugins")
)


class Step(NamedTuple):
    pid: int
    period: int
    cpu_ns: int
    prefill_ns: int
    requests: int
    admitted: int


class Collector(http.server.BaseHTTPRequestHandler):
    """Takes OpenTelemetry's spans, and notes only that some came."""

    def do_POST(self):
        self.server.has_spans |= b"llm_request" in self.rfile.read(
            int(self.headers["Content-Length"])
        )
        self.send_response_only(200)
        self.end_headers()


@contextlib.contextmanager
def collector():
    with http.server.HTTPServer(("127.0.0.1", 0), Collector) as server:
        server.has_spans = False
        threading.Thread(target=server.serve_forever).start()
        try:
            yield server
        finally:
            server.shutdown()


def paced_env(rig, daemon):
    folder = daemon.folder
    (package := folder / "paced-1.dist-info").mkdir()
    (package / "METADATA").write_text("Name: paced\nVersion: 1\n")
    (package / "entry_points.txt").write_text(ENTRY_POINTS)
    (folder / "steps").touch()
    return daemon.env | {
        "PYTHONPATH": f"{folder}:{daemon.env['PYTHONPATH']}:{HERE}:{HERE / 'probes'}",
        "PACED_DIR": str(folder),
        "PACED_EVENTS": str(rig.probe("libacl_rt.so")),
    }


def keep_full(ask):
    """Until the server ends. The first requests' lengths differ, so that they end evenly."""

    def client(tokens):
        with contextlib.suppress(OSError, http.client.HTTPException):
            while ask(vllm_server.words(8), tokens)[0] == 200:
                tokens = TOKENS

    for number in range(REQUESTS + QUEUED):
        tokens = min(TOKENS * (REQUESTS + QUEUED - number) // REQUESTS + 50, TOKENS + 50)
        threading.Thread(target=client, args=[tokens], daemon=True).start()


def read_log(path, layout):
    log = path.read_bytes()
    return layout.iter_unpack(log[: len(log) - len(log) % layout.size])


def read_steps(daemon):
    return [Step(*row) for row in read_log(daemon.folder / "steps", STEP)]


def costs_by_arm(steps, percent=lambda step: 100 * step.cpu_ns / STEP_NS):
    """Less what is usual for a step that admits as many, and ends as many: the next one tells."""
    kinds = [(step.admitted, after.admitted) for step, after in zip(steps, steps[1:] + steps[:1])]
    by_kind, costs = defaultdict(list), {period: [] for period in PERIODS}
    for step, kind in zip(steps, kinds):
        by_kind[kind].append(percent(step))
    usual = {kind: statistics.median(values) for kind, values in by_kind.items()}
    for step, kind in zip(steps, kinds):
        costs[PERIODS[step.period]].append(percent(step) - usual[kind])
    return {arm: costs[arm] for arm in ARMS}


def take_rounds(rig, daemon):
    """Until the interval is narrow enough, wherever it lies, or the time is up."""
    first = len(read_steps(daemon)) // len(PERIODS) + 1
    for _ in range(rig.pick(LOOKS_MAX, 1)):
        time.sleep(rig.pick(LOOK_S, 6))
        steps = read_steps(daemon)
        steps = steps[first * len(PERIODS) : len(steps) - len(steps) % len(PERIODS)]
        control = losses(costs_by_arm(steps))["control"]
        if control.high - control.low <= INTERVAL_PCT:
            break
    return steps


def measure(rig, daemon, server, ask):
    with server:
        server.wait_until_ready()
        keep_full(ask)
        full = wait_until(lambda: [s for s in read_steps(daemon) if s.requests == REQUESTS], "load")
        with give_own_core(full[0].pid):
            daemon.start()
            steps = take_rounds(rig, daemon)
            summary = daemon.stop()

    assert statistics.mean(step.requests for step in steps) > 0.95 * REQUESTS, "the load fell off"
    assert not assert_balanced(summary)["dropped"] and summary["receipt"]["stacks"]["stored"]
    for recorded in "batches", "rank_steps WHERE device_end_ns":
        [(count,)] = daemon.sql(f"SELECT count(*) FROM {recorded}")
        assert count >= 0.9 * 2 * len(steps) / len(PERIODS), f"only {count} {recorded}"
    return steps


def line(engine, steps, peers):
    what = f"{engine}, a step of 20 ms with {REQUESTS} requests: time lost to recording"
    return judged_loss(what, costs_by_arm(steps), MUST_PCT, AIM_PCT, peers)


def vllm(rig):
    if not (vllm_server.RELEASES_DIR / VLLM / "ready").exists():
        raise UnavailableError("run tests/rigs/vllm-releases/setup.sh for real vLLM")

    def ask(prompt, tokens):
        body = {"model": "tiny", "prompt": prompt, "max_tokens": tokens, "ignore_eos": True}
        return server.call("POST", "/v1/completions", body)

    with rig.daemon() as daemon, collector() as spans:
        env = paced_env(rig, daemon) | {"OTEL_EXPORTER_OTLP_TRACES_PROTOCOL": "http/protobuf"}
        options = f"--max-num-seqs {REQUESTS} --num-gpu-blocks-override 16384"
        options += " --disable-uvicorn-access-log"
        options += f" --otlp-traces-endpoint http://127.0.0.1:{spans.server_port}/v1/traces"
        server = vllm_server.Server(env, daemon.folder / "engine.log", options.split(), VLLM)
        steps = measure(rig, daemon, server, ask)
        assert spans.has_spans, "vLLM traced nothing"
        traces_ns = [ns for (ns,) in read_log(daemon.folder / "traces", TRACE)]
    tracing = Figure([100 * ns * REQUESTS / TOKENS / STEP_NS for ns in traces_ns], "%")
    yield line(f"vLLM {VLLM}", steps, {"OpenTelemetry, in the API server's thread,": tracing})


def sglang(rig):
    if not (sglang_server.RIG_DIR / SGLANG / "ready").exists():
        raise UnavailableError("run tests/rigs/sglang-cpu/setup.sh for real SGLang")

    def ask(prompt, tokens):
        sampling = {"max_new_tokens": tokens, "temperature": 0, "ignore_eos": True}
        return server.call("POST", "/generate", {"text": prompt, "sampling_params": sampling})

    with rig.daemon() as daemon:
        options = ["--max-total-tokens", str(2 * REQUESTS * TOKENS)]
        server = sglang_server.Server(
            paced_env(rig, daemon), daemon.folder / "engine.log", SGLANG, options
        )
        steps = measure(rig, daemon, server, ask)
    both = costs_by_arm(steps, lambda step: 100 * (step.cpu_ns + step.prefill_ns) / STEP_NS)
    peers = {"with the prefill steps between charged to it,": losses(both)["on"]}
    yield line(f"SGLang {SGLANG}", steps, peers)
