"""Several daemons on loopback, each with clocks of its own, and scripts for their engines."""

import contextlib
import subprocess
import time

import pytest

from harness import Agent, Daemon
from scripted import Engine

MS, S = 10**6, 10**9

# Steps a process's wall clock, and from a given moment on lets its monotonic clock run fast.
CLOCK_SHIM = r"""
#include <stdlib.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

int clock_gettime(clockid_t clock, struct timespec *now)
{
    int r = syscall(SYS_clock_gettime, clock, now);
    long long ns = now->tv_sec * 1000000000LL + now->tv_nsec;

    if (clock == CLOCK_REALTIME)
        ns += atoll(getenv("WALL_NS"));
    if (clock == CLOCK_MONOTONIC)
        ns += (ns - atoll(getenv("SINCE_NS"))) * atoll(getenv("PPM")) / 1000000;
    *now = (struct timespec){ ns / 1000000000, ns % 1000000000 };
    return r;
}
"""


def preload(source, path):
    compiler = ["cc", "-shared", "-fPIC", "-xc", "-", "-o", path]
    subprocess.run(compiler, input=source, text=True, check=True)
    # With its wall clock set back, a daemon takes its host sampler for stuck, and leaves it be.
    return {"LD_PRELOAD": str(path), "ASAN_OPTIONS": "verify_asan_link_order=0:detect_leaks=0"}


class Node(Daemon):
    """Scripts give times on the test's monotonic clock. The node reports them on its own."""

    def __init__(self, fleet, name, wall_s=0, monotonic_s=0, ppm=0, **options):
        self.fleet, self.name, self.agents = fleet, name, 0
        self.wall_s, self.monotonic_s, self.ppm = wall_s, monotonic_s, ppm
        self.since = time.monotonic_ns() + monotonic_s * S
        self.wrapper = ["unshare", "--map-root-user", "--time", f"--monotonic={monotonic_s}"]
        self.wrapper *= bool(monotonic_s)
        if self.wrapper and subprocess.run([*self.wrapper, "true"]).returncode:
            pytest.skip("unshare cannot make a time namespace here")
        clocks = {"WALL_NS": str(wall_s * S), "SINCE_NS": str(self.since), "PPM": str(ppm)}
        env = fleet.shim() | clocks if wall_s or ppm else {}
        # Real stacks would fall into the scripts' made-up steps.
        options = {
            "dcmi": "none",
            **options,
            "config": f"stack_hz = 0\n{options.get('config', '')}",
        }
        super().__init__(fleet.prefix, fleet.folder / name, env=env, **options)

    @property
    def command(self):
        return self.wrapper + super().command

    @property
    def entry(self):
        return f"127.0.0.1:{self.port} name={self.name}"

    def own(self, time_ns):
        time_ns += self.monotonic_s * S
        return time_ns + (time_ns - self.since) * self.ppm // 10**6

    def engine(self, instance="model", facts=None, **options):
        env = self.extra_env | {"NPUPROF_CLOCK": "monotonic"}
        agent = Agent(self, env, self.wrapper, instance=instance, **options)
        self.fleet.stack.callback(agent.close)
        for key, value in (facts or {}).items():
            agent.run(f"npuprof.describe({key!r}, {value!r})")
        self.agents += 1
        self.wait_for_agents(self.agents)
        return Script(self, Engine(agent, instance))


class Script:
    """What one process will report."""

    def __init__(self, node, engine):
        self.node, self.engine, self.calls, self.until = node, engine, [], 0

    def at(self, time_ns, function, *arguments, **keywords):
        self.calls.append([function, arguments, {"time_ns": self.node.own(time_ns), **keywords}])

    def update(self, request, **keywords):
        self.calls.append(["request_updated", [request], keywords])

    def span(self, name, start, end):
        self.until = max(self.until, self.node.own(end))
        self.calls.append(["span_record", [name, self.node.own(start), self.node.own(end)], {}])

    def steps(self, request, start, step, count, prompt=0):
        """Each gives a token. The first computes the prompt, if there is one. Returns their end."""
        for i in range(count):
            member = [request, prompt if prompt and not i else 1, 100 + i, bool(prompt and not i)]
            self.at(start + i * step, "batch_begin", [member])
            self.at(start + (i + 1) * step, "batch_end")
            self.at(start + (i + 1) * step, "request_tokens", request, 1)
        return start + count * step

    def serve(self, request, arrived, scheduled, step, count, prompt=0, **arrival):
        self.at(arrived, "request_arrived", request, 100, **arrival)
        self.at(scheduled, "request_scheduled", request)
        end = self.steps(request, scheduled, step, count, prompt)
        self.at(end, "request_finished", request, "length")

    def play(self):
        self.engine.play(self.calls, self.until)


class Fleet:
    def __init__(self, npuprof, prefix, folder):
        self.npuprof, self.prefix, self.folder = npuprof, prefix, folder
        self.stack, self.nodes, self._shim = contextlib.ExitStack(), [], None

    def close(self):
        self.stack.close()

    def shim(self):
        self._shim = self._shim or preload(CLOCK_SHIM, self.folder / "clocks.so")
        return self._shim

    def add(self, name, **options):
        node = Node(self, name, **options)
        self.stack.callback(node.close)
        self.nodes.append(node.launch())
        return node

    @property
    def list(self):
        return ",".join(node.entry for node in self.nodes)

    def __call__(self, verb, *words, **run):
        return self.npuprof.json(verb, "--nodes", self.list, *words, **run)

    def start(self, *words):
        """Returns a time at which every window is open."""
        self("start", *words)
        return time.monotonic_ns()

    @property
    def merged(self):
        return self.folder / "out/merged.db"

    def finish(self, *scripts):
        for script in scripts:
            script.play()
        return self("stop", "-o", self.merged)


@pytest.fixture
def fleet(npuprof, prefix, tmp_path):
    with contextlib.closing(Fleet(npuprof, prefix, tmp_path)) as fleet:
        yield fleet


def by_name(rows):
    return {row["name"]: row for row in rows}


def warned(summary, text):
    return any(text in warning for warning in summary["receipt"]["warnings"])
