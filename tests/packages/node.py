"""A clean Debian that really boots, with namespaces of its own, the network's too."""

import json
import shutil
import subprocess
from pathlib import Path

from built import make_root, run
from harness.support import PATIENCE_S, wait_until

ENV = {"PATH": "/usr/sbin:/usr/bin:/sbin:/bin", "DEBIAN_FRONTEND": "noninteractive"}


class Node:
    def __init__(self, root):
        self.root, self.process, self.pid = root, None, None
        self.env = dict(ENV)
        run("cp", "--archive", make_root("clean"), root)
        self.nspawn = ["systemd-nspawn", "--quiet", "--register=no", "--directory", str(root)]
        if not Path("/run/systemd/system").exists():
            self.nspawn.append("--keep-unit")

    def path(self, name):
        return self.root / name.lstrip("/")

    def add(self, file, folder="/root"):
        self.path(folder).mkdir(exist_ok=True)
        shutil.copy(file, self.path(folder))
        return f"{folder}/{file.name}"

    def prepare(self, script):
        """Before the boot, with the network."""
        variables = [f"--setenv={name}={value}" for name, value in self.env.items()]
        options = ["--pipe", "--resolv-conf=copy-host", *variables]
        return run(*self.nspawn, *options, "/bin/sh", "-ec", script)

    def launch(self, *words):
        """Takes systemd-nspawn's options, and what is to be process 1."""
        variables = [f"--setenv={name}={value}" for name, value in self.env.items()]
        options = ["--private-network", "--console=pipe", "--kill-signal=SIGKILL", *variables]
        self.process = subprocess.Popen([*self.nspawn, *options, *words], stdin=subprocess.DEVNULL)
        self.pid = wait_until(self._find_process_1, "the node's first process")

    def _find_process_1(self):
        assert self.process.poll() is None
        for pid in subprocess.getoutput(f"pgrep --parent {self.process.pid}").split():
            if subprocess.getoutput(f"ps -o comm= {pid}") in ("systemd", "npuprofd"):
                return pid
        return None

    def boot(self, *options):
        self.launch("--boot", *options)
        wait_until(lambda: self.succeeds("systemctl is-active multi-user.target"), "the boot")

    def close(self):
        if self.process:
            self.process.terminate()
            self.process.wait(PATIENCE_S)
        shutil.rmtree(self.root)

    @property
    def enter(self):
        return ["nsenter", "--all", "--target", self.pid]

    def shell(self, script):
        return run(*self.enter, "/bin/sh", "-ec", script, env=self.env).strip()

    def succeeds(self, script):
        return self.shell(f"if ({script}) >/dev/null 2>&1; then echo yes; fi") == "yes"

    def npuprof(self, words):
        return json.loads(self.shell(f"npuprof {words} --json"))

    def wait_for_agents(self, count):
        wait_until(lambda: self.succeeds("npuprof status"), "the daemon")
        wait_until(lambda: self.npuprof("status")["agents"] == count, f"{count} agents")

    def start(self):
        return self.npuprof("start")

    def stop(self):
        return self.npuprof("stop")
