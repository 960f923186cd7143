"""Plays events with known times through the real agent and daemon, and fetches the results."""

import json
import time

from harness import wait_until
from workloads import MS, Workload

AWKWARD_NAMES = ["=1+1", "@SUM(A1)", 'a,"b"', "it's \\ {x}: [y]", "昇腾推理", "two\nlines\x1b"]

# Scripted times lie in the past when they are reported. A batch_end ends the oldest open batch.
PLAYER = """
calls, until = json.loads({script!r})
while npuprof.now() <= until:
    time.sleep(0.005)
handles = []
for function, arguments, keywords in calls:
    if function == "batch_begin":
        handles.append(npuprof.batch_begin(map(tuple, *arguments), **keywords))
    elif function == "batch_end":
        npuprof.batch_end(handles.pop(0), **keywords)
    else:
        getattr(npuprof, function)(*arguments, **keywords)
"""


class Engine:
    def __init__(self, agent, instance):
        self.agent, self.instance = agent, instance

    def play(self, calls, until=0):
        until = max(until, *(keywords.get("time_ns", 0) for *_, keywords in calls))
        self.agent.wait_until_recording()
        self.agent.run(PLAYER.format(script=json.dumps([calls, until])))

    def serve(self, seed, before_window=None):
        workload = Workload(seed, self.instance, time.monotonic_ns())
        if before_window:
            workload.add_cut_requests(before_window)
        self.play(workload.calls, until=workload.end)
        return workload


class Stage:
    """A daemon, the engines that report to it, and its latest session."""

    def __init__(self, daemon, start_agent):
        self.daemon, self._start_agent, self._engines = daemon, start_agent, 0
        self.start, self.stop = daemon.start, daemon.stop
        self.get, self.sql = daemon.download, daemon.sql

    def engine(self, instance, facts=None):
        agent = self._start_agent(self.daemon, instance=instance)
        for key, value in (facts or {}).items():
            agent.run(f"npuprof.describe({key!r}, {value!r})")
        self._engines += 1
        self.daemon.wait_for_agents(self._engines)
        return Engine(agent, instance)

    def mark(self, name):
        self.daemon.post("/mark", name=name)

    def capture(self, seed, wait_for_power=False):
        """A whole session of one random workload, with requests cut at both ends."""
        engine = self.engine("m")
        before_window = time.monotonic_ns() - MS
        self.start()
        workload = engine.serve(seed, before_window)
        if wait_for_power:
            wait_until(self._has_power_of_each_device, "samples")
        assert self.stop()["receipt"]["events"]["dropped"] == 0
        return workload

    def _has_power_of_each_device(self):
        devices = self.json("summary")["devices"]
        return devices and all("npu.power_w" in device["counters"] for device in devices)

    def capture_awkward_names(self):
        engine = self.engine("m")
        self.start()
        start = time.monotonic_ns()
        calls = []
        for i, name in enumerate(AWKWARD_NAMES):
            calls.append(["request_arrived", [name, 1], {"time_ns": start + i}])
            calls.append(["span_record", [name, start + i, start + i + 1, {name: name}], {}])
        members = [[name, 1, 1, True] for name in AWKWARD_NAMES]
        engine.play([*calls, ["batch_begin", [members], {"time_ns": start + MS}]])
        self.stop()

    def origin(self, workload):
        """When the window opened, on the monotonic clock."""
        first = workload.requests[0]
        stored = self.json("requests", id=first.id)["requests"][0]
        return first.arrived - round(stored["arrived_s"] * 1e9)

    def json(self, name, **parameters):
        return json.loads(self.get(name, **parameters))

    def pages(self, name, **parameters):
        items, offset = [], 0
        while offset is not None:
            page = self.json(name, offset=offset, **parameters)
            items += page[name]
            offset = page["next_offset"]
        assert len(items) == page["total"]
        return items

    def refusal(self, name, **parameters):
        reply = self.daemon.request("GET", f"/sessions/latest/{name}", **parameters)
        assert reply.status == 400
        assert reply.error["code"] in ("invalid_parameter", "no_such_instance")
        return reply.error["message"]
