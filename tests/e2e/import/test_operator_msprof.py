"""npuprof msprof, against a stand-in that behaves as the vendor's manual and source describe."""

import contextlib
import json
import os
import pty
import signal
import socket
import stat
import subprocess
import sys

import pytest

from command import AWAITS_SIGNAL
from profiles import TIMES, kernel_table, times, write

STAND_IN = f"""#!{sys.executable}
import json, os, pathlib, signal, subprocess, sys

os.umask(0o077)
fault = os.environ.get("FAULT")
options = dict(word[2:].split("=", 1) for word in sys.argv[1:] if word.startswith("--"))
application = " ".join(word for word in sys.argv[1:] if not word.startswith("--")).split()
output = pathlib.Path(options["output"])
print("msprof says hello")

def collect():
    if fault != "collect":
        (output / "PROF_000001_1_A/device_0").mkdir(parents=True)

def export(folder):
    if fault != "export" and folder.exists():
        (folder / "mindstudio_profiler_output").mkdir()
        table = folder / "mindstudio_profiler_output/op_summary_20250101000000.csv"
        table.write_text({kernel_table()!r})

if "export" in options:
    export(output)
    sys.exit()
if "dynamic" in options:
    options["prompt"] = sys.stdin.read().split()
    collect()
else:
    if fault == "slow":
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
        print("ready", flush=True)
        signal.sigtimedwait([signal.SIGINT], 60)
    children = []
    signal.signal(signal.SIGINT, lambda *_: [it.send_signal(signal.SIGINT) for it in children])
    children.append(subprocess.Popen(application))
    children[0].wait()
    collect()
    export(output / "PROF_000001_1_A")
pathlib.Path(os.environ["CALL"]).write_text(json.dumps(options))
"""


@pytest.fixture
def with_stand_in(npuprof, tmp_path):
    write(tmp_path / "cann/tools/profiler/bin/msprof", STAND_IN).chmod(0o755)
    env = {"ASCEND_TOOLKIT_HOME": tmp_path / "cann", "CALL": tmp_path / "call.json"}
    return lambda fault: type(npuprof)(npuprof.program, npuprof.env | env | {"FAULT": fault})


@pytest.fixture
def msprof(with_stand_in, tmp_path):
    def run(*words, status=0, fault="", output=tmp_path / "out"):
        command = with_stand_in(fault)
        return command("msprof", "-o", output, *words, status=status, umask=0o022)

    return run


def options_given(tmp_path):
    return json.loads((tmp_path / "call.json").read_text())


def test_a_job_is_collected_imported_and_left_readable(msprof, tmp_path):
    words = ["a b", "it's", "$(false)", "", "--x=y"]
    job = [sys.executable, "-c", "import sys; print(sys.argv[1:])", *words]
    options = ["--level", "Level2", "--aic-metrics", "Memory", "--with", "aicpu=on", "--name", "n"]
    result = msprof("--json", *options, "--duration", "1m", "--", *job)

    summary, folder = json.loads(result.stdout), tmp_path / "out"
    assert (summary["session"]["name"], times(summary["ranks"][0])) == ("n", TIMES)
    assert str(words) in result.stderr
    passed = {"task-time": "l2", "aic-metrics": "Memory", "aicpu": "on", "duration": "60"}
    assert options_given(tmp_path) == passed | {"output": str(folder)}
    assert sorted(path.name for path in folder.iterdir()) == ["PROF_000001_1_A", "session.db"]
    for path in folder.rglob("*"):
        assert stat.S_IMODE(path.stat().st_mode) == (0o755 if path.is_dir() else 0o644), path


def test_root_gives_the_files_to_the_owner_of_the_folder_above(msprof, tmp_path):
    (tmp_path / "mount").mkdir()
    owner = 1234 if os.geteuid() == 0 and "SUDO_UID" not in os.environ else None
    if owner:
        os.chown(tmp_path / "mount", owner, owner)
    folder, outside = tmp_path / "mount/out", write(tmp_path / "secret", "")
    outside.chmod(0o600)
    msprof("--", "ln", "-s", outside, folder / "link", output=folder)
    assert (folder / "session.db").stat().st_uid == (
        owner or int(os.environ.get("SUDO_UID", 0) if os.geteuid() == 0 else os.geteuid())
    )
    assert (outside.stat().st_uid, stat.S_IMODE(outside.stat().st_mode)) == (os.geteuid(), 0o600)


def test_clear_leaves_the_session_alone(msprof, tmp_path):
    msprof("--clear", "--", "true")
    assert [path.name for path in (tmp_path / "out").iterdir()] == ["session.db"]


def test_a_failed_job_is_noticed_and_still_imported(msprof, tmp_path):
    assert "failed with status 7" in msprof("--", "sh", "-c", "exit 7", status=7).stderr
    assert (tmp_path / "out/session.db").exists()


def interrupt(command, number, *words):
    """Once somebody is ready. Gives the ended process, and what was printed after that."""
    keyboard, terminal = pty.openpty()
    with subprocess.Popen(
        ["env", "--default-signal", "setsid", "--ctty", *command.words("msprof", *words)],
        env=command.env,
        stdin=terminal,
        stdout=subprocess.PIPE,
        text=True,
    ) as process:
        assert "ready\n" in process.stdout
        if number == "ctrl-c":
            os.write(keyboard, b"\x03")
        else:
            process.send_signal(number)
        lines = process.stdout.readlines()
    os.close(keyboard)
    os.close(terminal)
    return process, lines


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP, "ctrl-c"])
def test_a_signal_reaches_the_job_once_and_its_record_is_imported(with_stand_in, tmp_path, number):
    words = ["-o", tmp_path / "out", "--", sys.executable, "-c", AWAITS_SIGNAL]
    process, lines = interrupt(with_stand_in(""), number, *words)

    first = f"{signal.SIGINT:d} 0" if number == "ctrl-c" else f"{number:d} {process.pid}"
    assert (lines[0], process.returncode) == (f"{first} False\n", 42)
    assert sorted(os.listdir(tmp_path / "out")) == ["PROF_000001_1_A", "session.db"]


def test_a_job_that_is_interrupted_before_its_start_does_not_run(with_stand_in, tmp_path):
    words = ["-o", tmp_path / "out", "--", "touch", tmp_path / "ran"]
    process, _ = interrupt(with_stand_in("slow"), signal.SIGINT, *words)

    assert (process.returncode, (tmp_path / "ran").exists()) == (1, False)


@pytest.mark.parametrize(
    ("fault", "cause"), [("collect", "recorded nothing"), ("export", "msprof --export=on")]
)
def test_msprofs_silent_failures_are_noticed(msprof, tmp_path, fault, cause):
    assert cause in msprof("--clear", "--", "true", fault=fault, status=1).stderr
    assert bool(list((tmp_path / "out").iterdir())) == (fault == "export")


@contextlib.contextmanager
def worker(address):
    """It listens as CANN does. Its environment shows no variable, as under a process title."""
    with (
        socket.socket(socket.AF_UNIX) as listener,
        subprocess.Popen(["cat"], stdin=subprocess.PIPE, env={}) as process,
    ):
        listener.bind(address.format(process.pid))
        listener.listen()
        yield process


@pytest.mark.parametrize("home", [".", "\0"])
def test_it_attaches_to_a_worker_that_changed_its_title(msprof, tmp_path, monkeypatch, home):
    monkeypatch.chdir(tmp_path)  # its whole path may be too long for a socket
    with worker(home + "/dynamic_profiling_socket_{}") as target:
        result = msprof("--json", "--pid", target.pid, "--duration", 1)
    assert times(json.loads(result.stdout)["ranks"][0]) == TIMES
    given = options_given(tmp_path)
    assert (given["pid"], given["prompt"]) == (str(target.pid), ["start", "stop", "quit"])


def test_it_attaches_only_to_a_process_that_waits_for_it(msprof, tmp_path):
    with worker("\0/dynamic_profiling_socket_{}0") as target:
        assert "PROFILING_MODE=dynamic" in msprof("--pid", target.pid, status=1).stderr
    assert "there is none" in msprof("--pid", target.pid, status=1).stderr
    assert not (tmp_path / "out").exists()


def test_what_cannot_work_is_refused_before_the_job_runs(msprof, tmp_path):
    job = ["--", "touch", tmp_path / "ran"]
    assert "either a command" in msprof(status=2).stderr
    assert "refuses a path" in msprof(*job, output=tmp_path / "a;b", status=1).stderr
    assert "not an empty folder" in msprof(*job, output=tmp_path, status=1).stderr
    assert [path.name for path in tmp_path.iterdir()] == ["cann"]


def test_the_level_operator_means_what_it_does_in_a_window(msprof, tmp_path):
    msprof("--level", "operator", "--", "true")
    assert options_given(tmp_path)["task-time"] == "l1"
