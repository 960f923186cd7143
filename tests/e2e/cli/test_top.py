"""npuprof top, the recorder in status, and the histograms in show."""

import contextlib
import fcntl
import os
import pty
import re
import select
import signal
import struct
import subprocess
import termios
import unicodedata

import numpy
import pytest

from command import HOSTILE
from harness import wait_until

ENTER, LEAVE, HOME = "\x1b[?1049h\x1b[?25l", "\x1b[?25h\x1b[?1049l", "\x1b[H"
OUR_CONTROLS = re.compile(r"\x1b\[(\?1049[hl]|\?25[hl]|H|2K|J)|\r")
# TTFT is 10, 20 ... 100 ms, and each request has two gaps of 4 ms. Some are told out of order.
SERVE = """
MS = 1_000_000
start = npuprof.now()
time.sleep(0.12)
for n in range(1, 11):
    if n % 2:
        npuprof.request_arrived(str(n), 7, time_ns=start)
    for gap in 0, 4, 8:
        npuprof.request_tokens(str(n), 2, time_ns=start + (10 * n + gap) * MS)
    npuprof.request_arrived(str(n), 7, time_ns=start)
    for _ in range(2):
        npuprof.request_finished(str(n), "stop", time_ns=start + (10 * n + 8) * MS)
members = [(name, 1, 9, False) for name in "abc"]
npuprof.batch_end(npuprof.batch_begin(members, waiting=5, kv_usage=0.25))
"""


def width(line):
    return sum(2 if unicodedata.east_asian_width(c) in "WF" else 1 for c in line)


def row(text, start):
    return next(line for line in text.splitlines() if line.startswith(start)).split()


def serve(daemon, agent):
    def traffic():
        figures = daemon.get("/engines")["engines"][0]["traffic"]
        return figures if figures["steps_per_s"] and figures["ttft_ms"]["count"] == 10 else None

    agent.wait_until_recording()
    agent.run(SERVE)
    return wait_until(traffic, "the step, and the requests to settle")


class Terminal:
    def __init__(self, cli, stack, rows=24, columns=80):
        self.ours, self.theirs = pty.openpty()
        stack.callback(os.close, self.ours)
        stack.callback(os.close, self.theirs)
        self.resize(rows, columns)
        self.settings, self.shown = termios.tcgetattr(self.theirs), b""
        self.process = subprocess.Popen(
            cli.words("top", "--interval", "100ms"),
            env=cli.env | {"TERM": "xterm"},
            stdin=self.theirs,
            stdout=self.theirs,
            stderr=self.theirs,
            preexec_fn=self._become_a_job,
        )
        stack.enter_context(self.process)
        stack.callback(self.process.kill)

    @staticmethod
    def _become_a_job():
        os.setpgid(0, 0)
        for number in signal.SIGINT, signal.SIGHUP, signal.SIGTSTP:
            signal.signal(number, signal.SIG_DFL)

    def resize(self, rows, columns):
        fcntl.ioctl(self.ours, termios.TIOCSWINSZ, struct.pack("4H", rows, columns, 0, 0))

    def read(self):
        while select.select([self.ours], [], [], 0)[0]:
            self.shown += os.read(self.ours, 65536)
        return self.shown.decode(errors="replace")

    def frame_with(self, text):
        """The next whole frame that has it."""

        def frame():
            return next((f for f in self.read().split(HOME)[1:-1] if text in f), None)

        self.shown = b""
        return OUR_CONTROLS.sub("", wait_until(frame, repr(text)))

    def assert_restored(self):
        wait_until(lambda: self.read().endswith(LEAVE), "the old screen")
        assert termios.tcgetattr(self.theirs) == self.settings


@pytest.fixture
def stack():
    with contextlib.ExitStack() as stack:
        yield stack


@pytest.mark.parametrize("source", ["window", "recorder", "both"])
def test_rates_and_latencies_are_those_that_were_played(start_daemon, start_agent, npuprof, source):
    daemon = start_daemon(config="triggers = none\n" + "recorder = 1m" * (source != "window"))
    cli, agent = npuprof.using(daemon), start_agent(daemon)
    worker = start_agent(daemon, role="worker")
    daemon.wait_for_agents(2)
    if source != "recorder":
        daemon.start()

    traffic = serve(daemon, agent)
    text, top = cli("top").stdout, cli.json("top")

    counts = [traffic[f"{x}_per_s"] * traffic["period_s"] for x in ("requests", "output_tokens")]
    assert counts == pytest.approx([10, 60])
    assert traffic["ttft_ms"] == pytest.approx({"count": 10, "p50": 50, "p99": 100}, rel=1 / 32)
    assert traffic["itl_ms"] == pytest.approx({"count": 20, "p50": 4, "p99": 4}, rel=1 / 32)
    shown = [float(cell) for cell in row(text, "model")[3:]]
    assert shown == pytest.approx([50, 100, 4, 4, 3, 5, 25], rel=0.04)
    assert [sorted(engine["pids"]) for engine in top["engines"]] == [
        sorted([agent.pid, worker.pid])
    ]
    assert text.count("(simulated)") == len(top["devices"]) > 0
    assert "\x1b" not in text and max(map(width, text.splitlines())) <= 80
    assert len(daemon.get("/sessions")["sessions"]) == (source != "recorder")
    recorder = " ".join(row(cli("status").stdout, "Recorder"))
    assert re.match("Recorder off" if source == "window" else "Recorder on.*60.0 s.*MiB", recorder)


def test_between_windows_it_says_what_is_needed_and_keeps_nothing(daemon, agent, cli):
    daemon.start()
    serve(daemon, agent)
    daemon.stop()

    text = cli("top").stdout
    assert row(text, "model")[1:] == ["-"] * 9
    assert "need a window ('npuprof start') or the flight recorder" in text

    daemon.start()
    traffic = cli.json("top")["engines"][0]["traffic"]
    assert (traffic["requests_per_s"], traffic["ttft_ms"]["p50"]) == (0, None)


def test_with_no_daemon_it_fails_and_leaves_the_terminal_alone(npuprof, stack):
    terminal = Terminal(npuprof, stack)

    assert terminal.process.wait() == 1
    wait_until(lambda: npuprof.env["NPUPROF_URL"] in terminal.read(), "the error")
    assert ENTER not in terminal.read()


def test_the_live_view_follows_the_node_fits_and_obeys_no_name(daemon, start_agent, cli, stack):
    terminal = Terminal(cli, stack)
    terminal.frame_with("No engine is connected")
    assert not termios.tcgetattr(terminal.theirs)[3] & termios.ECHO

    start_agent(daemon, instance=HOSTILE + "模型\x1b[2J")
    frame = terminal.frame_with(r"模型\u001b[2J")
    assert all(c.isprintable() or c == "\n" for c in frame)
    assert max(map(width, frame.splitlines())) <= 80

    terminal.resize(5, 30)
    lines = terminal.frame_with("more lines").split("\n")
    assert (len(lines), max(map(width, lines))) == (5, 30)

    terminal.resize(24, 80)
    daemon.terminate()
    terminal.frame_with("Trying again")
    os.write(terminal.ours, b"q")
    wait_until(lambda: terminal.read().endswith(LEAVE), "the old screen")
    assert terminal.process.wait() == 0
    terminal.assert_restored()


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_a_signal_restores_the_terminal_and_so_does_a_pause(cli, stack, number):
    terminal = Terminal(cli, stack)
    terminal.frame_with("NPU")

    terminal.process.send_signal(signal.SIGTSTP)
    os.waitid(os.P_PID, terminal.process.pid, os.WSTOPPED)
    terminal.assert_restored()
    terminal.process.send_signal(signal.SIGCONT)
    terminal.frame_with("NPU")
    assert ENTER in terminal.read()

    terminal.process.send_signal(number)
    assert terminal.process.wait() == -number
    terminal.assert_restored()


def test_show_draws_the_histograms_that_numpy_counts(daemon, agent, cli):
    daemon.start()
    serve(daemon, agent)
    histograms = daemon.stop()["histograms"]
    text = cli("show").stdout

    counts = numpy.histogram(numpy.log(range(10, 101, 10)), bins=32)[0].tolist()
    assert histograms["ttft_ms"] == {"from": 10, "to": 100, "counts": counts}
    assert histograms["tpot_ms"] is None  # all are the same
    assert "10.00  " + "".join(" █"[count] for count in counts) + "  100.0" in text
