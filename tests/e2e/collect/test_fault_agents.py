"""One agent misbehaves beside another, whose data must stay whole."""

import socket
import struct

import pytest

from faults import (
    EVENTS_PER_STEP,
    RECORDER,
    assert_unbroken,
    assert_whole,
    frozen,
    measured,
    receipt_of,
    sequence_of,
    timed,
    warnings_with,
)
from harness import assert_balanced, wait_until


class Scene:
    def __init__(self, daemon, start_generator):
        self.daemon = daemon
        self.bystander = start_generator(daemon, "bystander")
        self.culprit = start_generator(daemon, "culprit")
        self.name = f"pid {self.culprit.pid}"
        daemon.wait_for_agents(2)
        daemon.start()
        self.bystander.serve()
        self.culprit.do("await", 1)

    def stop(self):
        self.bystander.do("halt")
        summary, seconds = timed(self.daemon.stop)
        measured("stop", [seconds])
        assert summary["session"]["state"] == "complete"
        assert_whole(self.daemon, summary, self.bystander)
        assert not warnings_with(summary, "bystander", "dropped")
        return summary


@pytest.fixture(params=RECORDER)
def scene(request, start_daemon, start_generator):
    config = RECORDER[request.param] + "\ndisk_timeout = 55s"  # a flood's stop has much to write
    return Scene(start_daemon(dcmi="none", config=config), start_generator)


def test_killed(scene):
    scene.culprit.serve(pause_us=10)
    steps = scene.culprit.do("report")["steps"]
    scene.culprit.kill()
    scene.daemon.wait_for_agents(1)
    summary = scene.stop()

    assert assert_balanced(summary)["dropped"] == 0
    assert warnings_with(summary, scene.name, "left at")
    sequence = sequence_of(scene.daemon, scene.culprit.pid)
    assert_unbroken(sequence)
    assert len(sequence) >= steps - 1


def test_frozen_at_the_stop(scene):
    scene.culprit.do("burst", 100)
    with frozen(scene.culprit.pid):
        summary = scene.stop()

    assert warnings_with(summary, scene.name, "did not answer the stop")
    assert_whole(scene.daemon, summary, scene.culprit)


def test_frozen_through_many_windows_and_then_as_good_as_new(start_daemon, start_generator):
    daemon = start_daemon(dcmi="none", config="agent_timeout = 10ms")
    model = start_generator(daemon)
    daemon.wait_for_agents(1)
    with frozen(model.pid):
        for _ in range(5):
            late = f"pid {model.pid} (model) did not answer the start"
            assert any(late in warning for warning in daemon.start()["warnings"])
            daemon.stop()
        daemon.start()
    wait_until(lambda: daemon.get("/agents")["agents"][0]["recording"])
    model.do("burst", 100)
    assert_whole(daemon, daemon.stop(), model)


def test_forking_while_another_thread_records(scene):
    scene.culprit.serve(pause_us=100)
    scene.culprit.do("fork", 30)
    events = scene.culprit.do("halt")["events"]
    summary = scene.stop()

    family = [each for each in summary["receipt"]["processes"] if "culprit" in each["instance"]]
    assert [each["stored"] for each in family[1:]] == [10 * EVENTS_PER_STEP] * 30
    assert sum(each["stored"] for each in family) == events
    assert_unbroken(sequence_of(scene.daemon, scene.culprit.pid))


def test_exec(scene):
    scene.culprit.do("burst", 7)
    scene.culprit.do("exec")
    scene.culprit.do("await", 1)
    scene.culprit.do("burst", 11)
    summary = scene.stop()

    lives = [each for each in summary["receipt"]["processes"] if each["pid"] == scene.culprit.pid]
    assert [each["stored"] for each in lives] == [7 * EVENTS_PER_STEP, 11 * EVENTS_PER_STEP]
    assert warnings_with(summary, scene.name, "left at")


def test_ten_thousand_threads(scene):
    scene.culprit.do("churn_threads", 10_000)
    receipt = receipt_of(scene.stop(), scene.culprit.pid)

    assert (receipt["produced"], receipt["stored"]) == (10_000, 10_000)
    sql = "SELECT count(*), count(DISTINCT tid) FROM spans WHERE pid = ?"
    ((spans, threads),) = scene.daemon.sql(sql, scene.culprit.pid)
    assert spans == 10_000
    assert threads > 5_000  # the kernel may use a number again


@pytest.mark.parametrize("seed", [1, 2])
@pytest.mark.parametrize("part", ["header", "catalog", "records"])
def test_scribbling(scene, part, seed):
    with frozen(scene.daemon.process.pid):
        scene.culprit.do("burst", 100)
        scene.culprit.do(f"scribble_on_{part}", seed)
    assert scene.culprit.do("burst", 100)["steps"] == 200
    summary = scene.stop()

    assert warnings_with(summary, scene.name, "malformed" if part == "records" else "wrote over")
    assert_balanced(summary)


def test_floods_do_not_crowd_out_a_quiet_agent(scene, start_generator):
    floods = [start_generator(scene.daemon, "flood", ring_kib=16 << 10) for _ in range(3)]
    for flood in floods:
        flood.serve(pause_us=0)
    wait_until(lambda: all(flood.do("report")["steps"] > 100_000 for flood in floods))
    for flood in floods:
        flood.do("halt")
    summary = scene.stop()

    assert_balanced(summary)
    for flood in floods:
        assert receipt_of(summary, flood.pid)["produced"] == flood.counts["events"]


@pytest.mark.parametrize("then", ["close", "report"])
def test_a_program_that_takes_the_agents_descriptors_keeps_them_to_itself(scene, then):
    scene.culprit.do("burst", 10)
    scene.culprit.do("take_descriptors")
    scene.culprit.do(then)
    summary = scene.stop()
    scene.culprit.do("await", 0)

    scene.culprit.do("check_descriptors")
    assert_whole(scene.daemon, summary, scene.culprit)


def test_a_limit_on_file_size_does_not_kill_the_model(daemon, start_generator):
    small, tiny = (
        start_generator(daemon, wrapper=["prlimit", f"--fsize={limit}"]) for limit in (10**8, 10**6)
    )
    daemon.start()
    small.do("await", 1)
    assert [model.do("burst", 10)["steps"] for model in (small, tiny)] == [10, 10]
    assert_whole(daemon, daemon.stop(), small)


def test_a_program_with_no_standard_streams_does_not_print_into_the_agent(daemon, start_agent):
    agent = start_agent(daemon)
    daemon.start()
    pid = agent.run("""
        result = os.fork()
        if result == 0:
            os.closerange(0, 3)
            while not npuprof.enabled():
                time.sleep(0.001)
            for fd in range(3):
                try:
                    os.write(fd, b"a line of the log" * 100)
                except OSError:
                    pass
            npuprof.counter("c", 1)
            os._exit(0)
        os.waitpid(result, 0)
    """)
    assert receipt_of(daemon.stop(), pid)["stored"] == 1


@pytest.mark.parametrize(
    ("message", "words"),
    [
        (b"GET / HTTP/1.0\r\n\r\n", "did not start with a greeting"),
        (b"\1", "a message of 1 bytes"),
        (struct.pack("<I", 5) + bytes(100 << 10), "a message of 102404 bytes"),
        (struct.pack("<II", 1, 1), "greeting is malformed"),
        (struct.pack("<IIIIq", 1, 1, 64 << 10, 0, 0), "no sealed memfd"),
        (struct.pack("<IIIIq", 1, 1, 1000, 0, 0), "ring size, 1000"),
        (struct.pack("<IIIIq", 1, 99, 64 << 10, 0, 0), "upgrade npuprofd"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_is_no_agent_is_turned_away(scene, message, words):
    with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as stranger:
        stranger.settimeout(60)
        stranger.connect(str(scene.daemon.socket))
        stranger.send(message)
        assert stranger.recv(100) == b""
    assert warnings_with(scene.stop(), "turned away", words)


def test_a_rank_that_is_missing_and_agents_that_say_nothing_are_warned_of(daemon, start_agent):
    for rank in (0, 1, 3):
        start_agent(daemon, rank=rank).run("npuprof.describe('world_size', '4')")
    daemon.wait_for_agents(3)
    daemon.start()
    summary = daemon.stop()

    assert warnings_with(summary, "1 of 4 ranks (2)")
    assert warnings_with(summary, "recorded no events")


@pytest.mark.parametrize(
    "setting",
    [
        "NPUPROF_RING_KIB=lots",
        "NPUPROF_RING_KIB=-1",
        f"NPUPROF_RING_KIB={10**30}",
        "NPUPROF_CLOCK=sundial",
    ],
)
def test_a_bad_setting_never_stops_the_model(daemon, start_generator, setting):
    model = start_generator(daemon, wrapper=["env", setting])
    deaf = start_generator(daemon, wrapper=["env", f"NPUPROF_SOCKET={daemon.socket}{'x' * 200}"])
    daemon.start()
    model.do("await", 1)
    assert [each.do("burst", 10)["steps"] for each in (model, deaf)] == [10, 10]
    assert_whole(daemon, daemon.stop(), model)
