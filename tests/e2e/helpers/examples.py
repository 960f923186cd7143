"""Runs one of the manual's blocks as a reader would, but on a port and in a folder of its own."""

import contextlib
import json
import os
import re
import shlex
import shutil
import signal
import socket
import sqlite3
import subprocess
import sys

import pytest

import mindie
import profiles
from command import LOAD, capture
from harness import Daemon, assert_balanced, free_port, query, wait_until
from harness.support import PATIENCE_S

RUNS = ["session", "old", "new", "a1", "a2", "a3", "b1", "b2", "b3"]
# All that a block finds on PATH besides npuprof, so it cannot reach for sudo, ssh or a cluster.
TOOLS = [
    "as",
    "cat",
    "cc",
    "cp",
    "curl",
    "head",
    "ld",
    "mv",
    "pkg-config",
    "sh",
    "sleep",
    "sqlite3",
]
CURLRC = 'fail-with-body\nsilent\nshow-error\nnoproxy = "*"\n'
SYSTEM_PATH = r"(?<![\w.~/}])/(?:data|etc|opt|run|tmp|usr|var)\b"
ADDRESS = r"(?:(?<=://)|(?<=nodes[ =]))[\w.:,@-]+|(?<![\w.-])[a-z\d][a-z\d.-]*:\d{4,5}\b"

# The example engine brings its own load, and reports on it as this load tester does. It then stays
# until the window closes, so the script ends with the report.
LOAD_TEST = "{{ {engine} {load} & }} | cat"
VLLM = """[ "$1 $2" = "bench serve" ] || exit 127
case "$*" in *"--result-filename client.json"*) exec >client.json ;; esac
{load_test}"""


def write_script(path, text):
    profiles.write(path, f"#!/bin/sh\n{text}\n").chmod(0o755)


def await_driver(daemon):
    wait_until(lambda: daemon.get("/status")["driver"]["state"] != "starting", "the driver")
    driver = daemon.get("/status")["driver"]
    assert driver["state"] in ("ok", "off"), driver


def make_samples(prefix, engine, folder):
    """The files that the examples name, in home/; and a session to be `latest`, in state/."""
    home = folder / "home"
    load_test = LOAD_TEST.format(engine=shlex.quote(str(engine)), load=" ".join(LOAD.split()))
    write_script(home / "load-test", f"{load_test} >/dev/null")
    write_script(folder / "bin/vllm", VLLM.format(load_test=load_test))
    write_script(folder / "bin/python3", f'exec {shlex.quote(sys.executable)} "$@"')
    (folder / "bin/example-engine").symlink_to(engine)
    for tool in filter(shutil.which, TOOLS):
        (folder / "bin" / tool).symlink_to(shutil.which(tool))
    profiles.write(home / ".curlrc", CURLRC)

    with contextlib.closing(Daemon(prefix, folder).launch()) as daemon:
        await_driver(daemon)
        sample = capture(daemon, engine, "sample", ["qwen"])
    for name in RUNS:  # all alike, so that no gate fails on a busy machine too
        with contextlib.closing(
            sqlite3.connect(shutil.copy(sample.path, home / f"{name}.db"))
        ) as db:
            db.executescript(f"UPDATE session SET id = '{name}'")
    profiles.write(home / "client.json", sample.client)
    shutil.copytree(folder / "state", home / "var/lib/npuprof")

    for rank in 0, 1:
        profiles.torch_folder(home / "profiles", rank)
    raw = home / "prof_dir/0710-1733"
    raw.mkdir(parents=True)
    with contextlib.closing(mindie.Engine(folder / "log", os.environ, raw=raw)) as server:
        server.serve()
    return folder


class Reader:
    """Has a home with the samples in it, and a daemon on simulated NPUs with one session."""

    def __init__(self, samples, daemon, home):
        self.samples, self.daemon, self.home = samples, daemon, home
        shutil.copytree(samples / "home", home, dirs_exist_ok=True)
        shutil.copytree(samples / "state", daemon.state)
        daemon.config.write_text("recorder = 60s\n")
        # A daemon that a block starts has these for its defaults.
        self.port = free_port()
        settings = f"listen = 127.0.0.1:{self.port}\nstate_dir = {daemon.state}\n"
        profiles.write(home / "own.conf", f"{settings}socket = {daemon.socket}\ndcmi = none\n")
        program = shlex.join([f"{daemon.prefix}/bin/npuprofd", "--config", f"{home}/own.conf"])
        write_script(home / "bin/npuprofd", f'exec {program} "$@"')

    @property
    def env(self):
        prefix = self.daemon.prefix
        ours = {k: v for k, v in self.daemon.env.items() if k.startswith(("NPUPROF", "PYTHON"))}
        return ours | {
            "HOME": self.home,
            "PATH": f"{self.home}/bin:{self.samples}/bin:{prefix}/bin",
            "PKG_CONFIG_PATH": prefix / "lib/pkgconfig",
            "LD_LIBRARY_PATH": prefix / "lib",
        }

    def localized(self, text):
        """With the default port and the system's folders replaced by the reader's own."""
        address = f"127.0.0.1:{self.daemon.port}"
        text = text.replace("localhost:9910", address)
        assert set(re.findall(ADDRESS, text)) <= {address}, "it names a host that is not the test's"
        folders = {"/usr": self.daemon.prefix, "/tmp": self.daemon.socket.parent}  # a short path
        return re.sub(SYSTEM_PATH, lambda m: str(folders.get(m[0], f"{self.home}{m[0]}")), text)

    @contextlib.contextmanager
    def shell(self, script):
        """Fails if any command does. What it left in the background lives until the exit."""
        words = [shutil.which("bash"), "-euo", "pipefail", "-c", script]
        with (self.home / "output").open("w+") as output:
            streams = {"stdin": subprocess.DEVNULL, "stdout": output, "stderr": output}
            shell = subprocess.Popen(
                words, cwd=self.home, env=self.env, start_new_session=True, **streams
            )
            try:
                status = shell.wait(PATIENCE_S)
                assert status == 0, (self.home / "output").read_text(errors="replace")[-3000:]
                yield
            finally:
                with contextlib.suppress(ProcessLookupError):
                    os.killpg(shell.pid, signal.SIGKILL)

    def type(self, script):
        with self.shell(script):
            pass

    def run_sh(self, text):
        if re.search(r"(?<!\S)npuprofd .*&$", text, re.MULTILINE):
            return self.run_daemon(text)
        self.daemon.launch()
        return self.type(self.localized(text))

    def run_daemon(self, text):
        daemon = self.daemon
        daemon.port = self.port

        def is_listening():
            with socket.socket() as probe:
                return probe.connect_ex(("127.0.0.1", daemon.port)) == 0

        with self.shell(self.localized(text)):
            wait_until(is_listening, "the block's daemon")
            await_driver(daemon)

    def run_program(self, name, text, command):
        """It must record something, in its own window or in one that is open."""
        (self.home / name).write_text(text)
        self.daemon.launch()
        if "window_open" not in text:
            self.daemon.start()
        self.type(command)
        events = assert_balanced(self.daemon.stop())
        assert events["stored"] > 0 and events["dropped"] == 0, f"it recorded {events}"

    def run_c(self, text):
        build = "cc -Wall -Werror example.c $(pkg-config --cflags --libs npuprof)"
        self.run_program("example.c", text, f"{build}; ./a.out")

    def run_python(self, text):
        self.run_program("example.py", text, "python3 example.py")

    def run_sql(self, text):
        """It must find something, and the same as in a SQLite that knows nothing of npuprof."""
        (self.home / "query.sql").write_text(text)
        self.type("npuprof sql session.db --json - <query.sql >rows.json")
        rows = [tuple(row.values()) for row in json.loads((self.home / "rows.json").read_text())]
        plain = query(self.home / "session.db", text)
        assert rows and rows == [pytest.approx(row) for row in plain], (rows, plain)

    def run(self, block):
        getattr(self, f"run_{block.language}")(block.text)
