import http.client
import json
import os
import re
import signal
import subprocess
import tempfile
import urllib.parse
from dataclasses import dataclass
from pathlib import Path

from .support import PATIENCE_S, query, wait_until


@dataclass
class Reply:
    status: int
    headers: http.client.HTTPMessage
    body: bytes

    @property
    def json(self):
        return json.loads(self.body)

    @property
    def error(self):
        return self.json["error"]


class Daemon:
    """One npuprofd, on a free port and in a folder of its own. It can be started again."""

    def __init__(self, prefix, folder, dcmi="sim", config="", env=None, args=(), state=None):
        self.prefix, self.folder = Path(prefix), Path(folder)
        self.state = Path(state or self.folder / "state")
        self._short_folder = tempfile.TemporaryDirectory(prefix="npuprof-")  # paths have a limit
        os.chmod(self._short_folder.name, 0o755)
        self.socket = Path(self._short_folder.name) / "agent.sock"
        self.config = self.folder / "npuprofd.conf"
        self.log_path = self.folder / "npuprofd.log"
        self.dcmi, self.args, self.extra_env = dcmi, list(args), env or {}
        self.port, self.process, self.token = 0, None, None
        self.folder.mkdir(parents=True, exist_ok=True)
        self.config.write_text(config)

    @property
    def command(self):
        flags = {
            "--config": self.config,
            "--listen": f"127.0.0.1:{self.port}",
            "--state-dir": self.state,
            "--socket": self.socket,
            "--dcmi": self.dcmi,
        }
        words = [self.prefix / "bin/npuprofd", *(w for pair in flags.items() for w in pair)]
        return [str(word) for word in words + self.args]

    @property
    def url(self):
        return f"http://127.0.0.1:{self.port}"

    @property
    def env(self):
        """For an agent, an engine or the command that should use this daemon."""
        return {
            **os.environ,
            "NPUPROF_SOCKET": str(self.socket),
            "NPUPROF_URL": self.url,
            "PYTHONPATH": os.environ.get("NPUPROF_TEST_PYTHONPATH")
            or str(self.prefix / "lib/npuprof/python"),
            "PATH": f"{self.prefix / 'bin'}:{os.environ['PATH']}",
        }

    @property
    def log(self):
        return self.log_path.read_text(errors="replace")

    def launch(self, **popen):
        with self.log_path.open("w") as log:
            env = {**os.environ, **self.extra_env}
            self.process = subprocess.Popen(self.command, stderr=log, env=env, **popen)

        def listening():
            assert self.process.poll() is None, self.log
            return re.search(r"listening on https?://\S+:(\d+),", self.log)

        self.port = int(wait_until(listening, "the daemon to listen")[1])
        return self

    def kill(self):
        self.process.kill()
        self.process.wait()
        self.process = None

    def terminate(self):
        """Also fails if it crashed earlier, or if a sanitizer complains."""
        process, self.process = self.process, None
        process.send_signal(signal.SIGCONT)
        process.terminate()
        try:
            assert process.wait(PATIENCE_S) == 0, self.log
        finally:
            process.kill()

    def close(self):
        try:
            if self.process:
                self.terminate()
        finally:
            self._short_folder.cleanup()

    def request(self, method, path, body=None, headers=None, **parameters):
        """`body` is bytes, text, or anything else as JSON. Keywords go into the query."""
        if parameters:
            path += "?" + urllib.parse.urlencode(parameters)
        if body is not None and not isinstance(body, bytes):
            body = (body if isinstance(body, str) else json.dumps(body)).encode()
        token = {"Authorization": f"Bearer {self.token}"} if self.token else {}
        connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=PATIENCE_S)
        try:
            connection.request(method, path, body, {**token, **(headers or {})})
            response = connection.getresponse()
            return Reply(response.status, response.headers, response.read())
        finally:
            connection.close()

    def ok(self, method, path, body=None, **parameters):
        reply = self.request(method, path, body, **parameters)
        assert reply.status == 200, reply.body
        return reply

    def get(self, path, **parameters):
        return self.ok("GET", path, **parameters).json

    def post(self, path, body=None, **parameters):
        return self.ok("POST", path, body, **parameters).json

    def download(self, name, session="latest", **parameters):
        return self.ok("GET", f"/sessions/{session}/{name}", **parameters).body

    def start(self, **parameters):
        return self.post("/start_profile", parameters or None)

    def stop(self, **parameters):
        return self.post("/stop_profile", parameters or None)

    def wait_for_agents(self, count):
        wait_until(lambda: self.get("/status")["agents"] == count, f"{count} agents")

    def wait_for_state(self, state):
        wait_until(lambda: self.get("/status")["state"] == state, f"the state {state}")

    def session_path(self, session="latest"):
        return self.state / "sessions" / f"{self.get(f'/sessions/{session}')['id']}.db"

    def sql(self, sql, *parameters, session="latest"):
        return query(self.session_path(session), sql, *parameters)

    def cli(self, *words, **run):
        """Runs the npuprof command against this daemon."""
        command = [str(word) for word in (self.prefix / "bin/npuprof", *words)]
        run = {"env": self.env, "capture_output": True, "text": True, "timeout": 600, **run}
        return subprocess.run(command, **run)
