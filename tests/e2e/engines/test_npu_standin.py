"""The stand-in for torch_npu keeps the real one's rules: other tests take it for the truth."""

import os
import subprocess
import sys
import textwrap

import pytest

from harness import wait_until
from npu_standin import DISTURBANCES, Machine

PRELUDE = """
import ctypes, os, sys, time
import torch, torch_npu
from torch_npu import standin
npu, rank = torch.npu, int(sys.argv[1])
npu.set_device(rank)
acl = ctypes.CDLL("libacl_rt.so", os.RTLD_NOLOAD)

def stamp(event):
    time_us = ctypes.c_uint64()
    error = acl.aclrtEventGetTimestamp(ctypes.c_void_p(event.npu_event), ctypes.byref(time_us))
    return error, time_us.value

def fails(call):
    try:
        call()
    except RuntimeError as error:
        return int(str(error).split()[-1])
"""


@pytest.fixture
def machine(prefix, tmp_path):
    return Machine(prefix, tmp_path)


def start(machine, code, rank=0, **variables):
    command = [sys.executable, "-c", PRELUDE + textwrap.dedent(code), str(rank)]
    return subprocess.Popen(command, env=os.environ | machine.env() | variables)


def run(machine, code, **variables):
    assert start(machine, code, **variables).wait() == 0


def test_a_kernel_starts_when_it_is_launched_and_its_stream_is_free(machine):
    code = """
        standin.launch("Long", device_us=3_600e6)
        standin.launch("Short", device_us=7, host_us=100, count=2)
        with npu.stream(npu.Stream()):
            standin.launch("Beside", device_us=5)
            npu.current_stream().wait_stream(npu.default_stream())
            standin.launch("After", device_us=5)
    """
    run(machine, code)

    long, first, second, beside, after = machine.tasks("kernel")
    assert long.queued_ns < long.launched_ns == long.start_ns == long.end_ns - 3_600 * 10**9
    assert (first.start_ns, second.end_ns) == (long.end_ns, long.end_ns + 14_000)
    assert second.queued_ns - long.queued_ns >= 200_000
    assert (beside.start_ns, after.start_ns) == (beside.launched_ns, second.end_ns)
    assert machine.tasks(*DISTURBANCES) == []


def test_a_collective_holds_each_device_until_the_last_rank_comes_but_no_host(machine):
    code = """
        standin.collective(2, device_us=30)
        standin.launch("Next", device_us=10)
        npu.synchronize()
    """
    early = start(machine, code, rank=0)
    wait_until(lambda: machine.tasks("sync"))
    assert [task.end_ns for task in machine.tasks("collective", "kernel")] == [None, None]

    late = start(machine, code, rank=1)
    assert (early.wait(), late.wait()) == (0, 0)
    waiting, last = machine.tasks("collective")
    assert waiting.start_ns < last.start_ns
    assert waiting.end_ns == last.end_ns == last.start_ns + 30_000
    assert machine.tasks("kernel", device=0)[0].start_ns == last.end_ns


def test_an_event_has_a_stamp_of_the_devices_clock_once_it_is_seen_complete(machine):
    code = """
        first, second = npu.Event(enable_timing=True), npu.Event(enable_timing=True)
        assert first.query() and first.npu_event == 0
        standin.stall()
        first.record()
        standin.launch("MatMul", device_us=200_000)
        second.record()
        assert not first.query() and stamp(first)[0] == 107006
        standin.resume()
        npu.synchronize()
        assert stamp(first)[0] == 107006
        assert first.query() and second.query()
        assert abs(stamp(second)[1] - stamp(first)[1] - 200_004) <= 1  # 20 ppm
        assert abs(stamp(first)[1] - time.monotonic() * 1e6) > 3_600e6
    """
    run(machine, code)


def test_the_first_query_after_an_event_with_a_stamp_only_has_it_collected(machine):
    code = """
        timed, plain = npu.Event(enable_timing=True), npu.Event()
        timed.record(), plain.record()
        while not plain.query():
            pass
        assert not timed.query()
        time.sleep(0.001)
        assert timed.query()
    """
    run(machine, code)


def test_each_wait_and_drain_is_logged_with_its_caller(machine):
    code = """
        def quiet():
            event.record(), event.query(), event.npu_event, npu.is_current_stream_capturing()
        def loud():
            event.elapsed_time(event), npu.current_stream().npu_stream, event.synchronize()
        event = npu.Event(enable_timing=True)
        quiet(), loud()
        acl.aclrtSynchronizeEvent(ctypes.c_void_p(event.npu_event))
    """
    run(machine, code)

    assert [(task.kind, task.name) for task in machine.disturbances("__main__")] == [
        ("drain", "Event.elapsed_time __main__:loud"),
        ("sync", "Event.elapsed_time __main__:loud"),
        ("sync", "Event.elapsed_time __main__:loud"),
        ("drain", "Stream.npu_stream __main__:loud"),
        ("sync", "Event.synchronize __main__:loud"),
        ("sync", "aclrtSynchronizeEvent"),
    ]


def test_a_capture_runs_nothing_and_forbids_queries_and_a_replay_runs_it_all(machine):
    code = """
        graph, before, inside = npu.NPUGraph(), npu.Event(), npu.Event()
        before.record()
        with npu.graph(graph):
            assert npu.is_current_stream_capturing()
            standin.launch("MatMul", device_us=10, count=3)
            inside.record()
            errors = [fails(call) for call in (before.query, inside.query, npu.synchronize)]
        assert errors == [107030, 107028, 107027] and not npu.is_current_stream_capturing()
        for step in 1, 2:
            standin.set_step(step)
            graph.replay()
    """
    run(machine, code)

    assert [(task.step, task.graph) for task in machine.tasks("kernel")] == [(1, 1)] * 3 + [
        (2, 1)
    ] * 3
    assert [task.kind for task in machine.tasks("captured", "illegal")] == ["captured"] + [
        "illegal"
    ] * 3


def test_events_run_out(machine):
    code = """
        events = [npu.Event() for _ in range(4)]
        assert [fails(event.record) for event in events] == [None, None, None, 207007]
        del events[0]
        events[-1].record()
    """
    run(machine, code, STANDIN_NPU_EVENTS="3")
