"""What an open window costs a step of real vLLM and real SGLang, on a paced device."""

import bisect
import contextlib
import http.client
import http.server
import statistics
import threading
import time
from collections import defaultdict
from functools import partial
from typing import NamedTuple

import sglang_server
import vllm_server
from harness import wait_until
from paired import judged_loss, losses, take_turns
from probes import paced_model
from probes.paced_model import NOTHING, PLANT, STEP, STEP_NS, TRACE
from rig import HERE, UnavailableError, captured, give_own_core, thread_seconds
from table import Line

VLLM, SGLANG = "0.35.0", "1.0.1"
MUST_PCT, AIM_PCT = 0.5, 0.1
REQUESTS, QUEUED, TOKENS = 256, 16, 512
SETTLE_S, PERIOD_S = 0.04, 0.16
# The name is one that the rig lets vLLM load.
ENTRY_POINTS = "".join(
    f"[{group}]\nstandin = paced_model:register\n"
    for group in ("vllm.general_plugins", "sglang.srt.plugins")
)


class Step(NamedTuple):
    pid: int
    start_ns: int
    end_ns: int
    requests: int
    admitted: int


class Period(NamedTuple):
    start_ns: int
    end_ns: int
    front_pct: float  # of the time, that the API server's loop was on a CPU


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
    (folder / "order").write_bytes(bytes([NOTHING]))
    (folder / "steps").touch()
    return daemon.env | {
        "PYTHONPATH": f"{daemon.env['PYTHONPATH']}:{HERE}:{HERE / 'probes'}:{folder}",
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


def read_steps(folder):
    log = (folder / "steps").read_bytes()
    return [Step(*row) for row in STEP.iter_unpack(log[: len(log) - len(log) % STEP.size])]


def host_costs(steps, periods):
    """Each period's mean host time in per cent of a step, less what its admissions usually take."""
    times = defaultdict(list)
    for step in steps:
        times[step.admitted].append(step.end_ns - step.start_ns)
    usual = {admitted: statistics.median(values) for admitted, values in times.items()}
    starts, ends = [step.start_ns for step in steps], [step.end_ns for step in steps]

    def cost(period):
        first, last = bisect.bisect(starts, period.start_ns), bisect.bisect(ends, period.end_ns)
        own = steps[first:last] or [steps[last]]  # the one that filled it
        return statistics.mean(s.end_ns - s.start_ns - usual[s.admitted] for s in own)

    return {arm: [100 * cost(period) / STEP_NS for period in own] for arm, own in periods.items()}


def assert_everything_is_on(daemon):
    daemon.start()
    time.sleep(2 * PERIOD_S)
    receipt = daemon.stop()["receipt"]
    assert receipt["stacks"]["stored"] and daemon.sql("SELECT 1 FROM batches"), receipt
    assert daemon.sql("SELECT 1 FROM rank_steps WHERE device_end_ns"), receipt


def take_periods(rig, daemon, server, ask, orders):
    order = paced_model.map_order(daemon.folder)

    def period(addition=NOTHING):
        order[0] = addition
        start_ns, used = time.monotonic_ns(), thread_seconds(server.process.pid)
        time.sleep(PERIOD_S)
        end_ns, used = time.monotonic_ns(), thread_seconds(server.process.pid) - used
        order[0] = NOTHING
        return Period(start_ns, end_ns, 100 * used * 1e9 / (end_ns - start_ns))

    def settled_period():
        time.sleep(SETTLE_S)
        return period()

    def full_steps():
        return [step for step in read_steps(daemon.folder) if step.requests == REQUESTS]

    server.wait_until_ready()
    keep_full(ask)
    pid = wait_until(full_steps, "a full batch")[0].pid
    arms = {name: partial(period, addition) for name, addition in orders.items()}
    arms |= {"off": period, "on": partial(captured, daemon, settled_period)}
    with give_own_core(pid):
        assert_everything_is_on(daemon)
        periods = take_turns(arms, rig.pick(110, 0))
    end_ns = time.monotonic_ns()
    wait_until(lambda: read_steps(daemon.folder)[-1].end_ns > end_ns, "the last step")
    return periods


def measure(rig, daemon, name, server, ask, **peers):
    with server:
        periods = take_periods(
            rig, daemon, server, ask, {"control": NOTHING, "planted": PLANT, **peers}
        )
    steps = [s for s in read_steps(daemon.folder) if s.start_ns > periods["off"][0].start_ns - 1e9]
    assert statistics.mean(step.requests for step in steps) > 0.95 * REQUESTS, "the load fell off"

    what = f"{name}, a step of 20 ms with {REQUESTS} requests: time lost to a window"
    yield judged_loss(what, host_costs(steps, periods), MUST_PCT, AIM_PCT)
    front = losses({arm: [period.front_pct for period in own] for arm, own in periods.items()})
    del front["planted"]
    yield Line("Its API server's added share of a core", "", "", front.pop("on"), "", "", front)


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
        yield from measure(rig, daemon, f"vLLM {VLLM}", server, ask, OpenTelemetry=TRACE)
        assert spans.has_spans, "vLLM traced nothing"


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
        yield from measure(rig, daemon, f"SGLang {SGLANG}", server, ask)
