"""What an event costs the served model, in its own threads' CPU time."""

import json
import sys
from functools import partial

from lttng import session_daemon
from rig import HERE, captured, output
from table import Figure, Line, judged

BURST = 20_000
PAUSE_US = 8_000  # for each thread


def ratios(numerators, denominators):
    return [a / b for a, b in zip(numerators, denominators)]


def probe_ns(rig, subject, bursts, size=BURST, threads=1, enter=(), env=None):
    command = (*enter, rig.probe(f"costs-{subject}"), threads, bursts, size, PAUSE_US * threads)
    return float(output(*command, env=env))


def recording_ns(rig, daemon, bursts, threads=1, **variables):
    env = {**daemon.env, **variables}
    return captured(daemon, partial(probe_ns, rig, "npuprof", bursts, threads=threads, env=env))


def span(rig):
    with rig.daemon() as daemon, session_daemon(rig) as lttng:
        lttng_ns = partial(probe_ns, rig, "lttng", enter=lttng.enter, env=lttng.env)

        def lttng_recording_ns():
            with lttng.recording():
                return lttng_ns(5)

        ns = rig.interleave(
            {
                "off": partial(probe_ns, rig, "npuprof", 5, 1_000_000, env=daemon.env),
                "off x10": partial(probe_ns, rig, "npuprof", 5, 10_000_000, env=daemon.env),
                "lttng off": partial(lttng_ns, 5, 1_000_000),
                "on x10": partial(recording_ns, rig, daemon, 50),
                "clock": partial(probe_ns, rig, "clock", 5),
                "on": partial(recording_ns, rig, daemon, 5),
                "lttng": lttng_recording_ns,
                "fallback": partial(recording_ns, rig, daemon, 5, NPUPROF_CLOCK="monotonic"),
            },
            rounds=9,
        )
    plain = {name: Figure(values, "ns") for name, values in ns.items()}
    peers = {"LTTng-UST": plain["lttng off"]}
    yield judged("A C span, tracing off", plain["off"], plain["off x10"], 2, 0.5, peers=peers)

    def relative(other, unit):
        return [Figure(ratios(ns[name], ns[other]), unit) for name in ("on", "on x10")]

    peers = {"LTTng-UST": plain["lttng"], "npuprof without the cycle counter": plain["fallback"]}
    yield judged("A C span, recording", plain["on"], plain["on x10"], peers=peers)
    peers = {"C is": plain["clock"]}
    yield judged("The same, in readings of the clock", *relative("clock", "C"), 1.5, 1, peers=peers)
    yield judged("The same, against two LTTng-UST events", *relative("lttng", "times"), 0.333)


def threads(rig):
    bursts = {1: 8, 8: 4, 80: 1}
    with rig.daemon() as daemon, session_daemon(rig) as lttng:

        def lttng_ns(count):
            with lttng.recording():
                return probe_ns(rig, "lttng", 4, threads=count, enter=lttng.enter, env=lttng.env)

        ours = {count: partial(recording_ns, rig, daemon, n, count) for count, n in bursts.items()}
        theirs = {f"lttng {count}": partial(lttng_ns, count) for count in (1, 8)}
        ns = rig.interleave({**ours, **theirs}, rounds=3)
    usual, tenfold = (Figure(ratios(ns[count], ns[1]), "times") for count in (8, 80))
    peers = {"LTTng-UST": Figure(ratios(ns["lttng 8"], ns["lttng 1"]), "times")}
    yield judged("A span's CPU time from 8 threads, against one", usual, tenfold, 1.2, peers=peers)


def python_costs(daemon, is_recording, scale):
    """Ten times the size is ten times the requests in a step, and the spans in a round."""
    command = (sys.executable, HERE / "python_costs.py", "--rounds", 3)
    command += ("--requests", 256 * scale, "--spans", BURST * scale)
    measure = partial(output, *command, env=daemon.env)
    return json.loads(captured(daemon, measure) if is_recording else measure())


def peer_ns(tracer, spans):
    return float(output(sys.executable, HERE / "probes/python_peers.py", tracer, spans))


def python(rig):
    with rig.daemon() as daemon:
        ours = {
            (is_recording, scale): partial(python_costs, daemon, is_recording, scale)
            for is_recording in (True, False)
            for scale in (1, 10)
        }
        spans = {"viztracer": BURST, "viztracer_call": BURST}
        spans |= {"opentelemetry": 2000, "opentelemetry_off": 2000}
        theirs = {tracer: partial(peer_ns, tracer, count) for tracer, count in spans.items()}
        runs = rig.interleave({**ours, **theirs}, rounds=5)

    def sizes(is_recording, key, unit):
        return [Figure([run[key] for run in runs[is_recording, n]], unit) for n in (1, 10)]

    peer = {tracer: Figure(runs[tracer], "ns") for tracer in theirs}
    peers = {
        "viztracer": peer["viztracer"],
        "viztracer on a call": peer["viztracer_call"],
        "OpenTelemetry": peer["opentelemetry"],
    }
    yield judged("A Python span, recording", *sizes(True, "span_ns", "ns"), 200, 100, peers=peers)
    peers = {"OpenTelemetry": peer["opentelemetry_off"]}
    yield judged("A Python span, off", *sizes(False, "span_ns", "ns"), 80, 40, peers=peers)
    what, key = "vLLM adapter, a step of 256 requests", "step_with_turnover_us"
    yield judged(f"{what}, recording", *sizes(True, key, "µs"), 50, 20, growth=10)
    yield judged(f"{what}, off", *sizes(False, key, "µs"), 1, growth=10)


def step_us(rig, daemon, is_recording, scale):
    command = (sys.executable, HERE / "step_costs.py", rig.probe("libacl_rt.so"), "--rounds", 7)
    measure = partial(output, *command, "--steps", 200 * scale, env=daemon.env)
    return json.loads(captured(daemon, measure) if is_recording else measure())["step_us"]


def step(rig):
    """Ten times the size is ten times the steps in a round."""
    with rig.daemon() as daemon:
        cases = [(is_recording, scale) for is_recording in (True, False) for scale in (1, 10)]
        runs = rig.interleave(
            {case: partial(step_us, rig, daemon, *case) for case in cases}, rounds=5
        )
    what = "A vLLM worker's step with device times, beside the event calls"
    for is_recording, state, must in (True, "recording", 10), (False, "off", 1):
        figures = (Figure(runs[is_recording, scale], "µs") for scale in (1, 10))
        yield judged(f"{what}, {state}", *figures, must)


def mindie(rig):
    """It has no target, and one size: MindIE decides what it sends."""
    library = rig.build / "prefix/lib/npuprof/mindie/libms_service_profiler.so"
    with rig.daemon() as daemon:
        measure = partial(output, rig.probe("costs-mindie"), library, env=daemon.env)
        runs = rig.interleave({"on": partial(captured, daemon, measure), "off": measure}, rounds=2)
    for state, key, what in (("on", "span_ns", "recording"), ("off", "off_ns", "off")):
        figure = Figure([json.loads(run)[key] for run in runs[state]], "ns")
        yield Line(f"A MindIE span with its message, {what}", "", "", figure, "", "")
