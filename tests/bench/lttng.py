"""An LTTng session daemon of our own.

Applications always look for the machine's daemon too, under /run and /dev/shm. So ours and its
applications run in a mount namespace in which those two folders are empty.
"""

import contextlib
import os
import shutil
import subprocess
import time

from harness import free_port, wait_until
from rig import UnavailableError, output, running

UNSHARE = ("unshare", "--map-root-user", "--mount")
ISOLATE = 'mount -t tmpfs run /run && mount -t tmpfs shm /dev/shm && exec "$@"'


class Lttng:
    def __init__(self, pid, env):
        self.env = env
        self.enter = ("nsenter", f"--target={pid}", "--user", "--mount", "--preserve-credentials")

    def command(self, *words, **options):
        """Returns the seconds that it took."""
        start = time.perf_counter()
        output(*self.enter, "lttng", "--no-sessiond", "--quiet", *words, env=self.env, **options)
        return time.perf_counter() - start

    @contextlib.contextmanager
    def session(self):
        """It records into memory, over its oldest events: LTTng's cheapest way, with no drops."""
        self.command("create", "bench", "--snapshot", "--no-output")
        self.command("enable-event", "--userspace", "bench:*")
        yield
        self.command("destroy", "bench")

    @contextlib.contextmanager
    def recording(self):
        with self.session():
            self.command("start")
            yield


@contextlib.contextmanager
def session_daemon(rig):
    if not shutil.which("lttng-sessiond"):
        raise UnavailableError("lttng-tools is not installed")
    if subprocess.run([*UNSHARE, "true"]).returncode:
        raise UnavailableError("LTTng needs a user namespace here, and unshare was refused")
    with rig.new_folder() as home:
        env = {**os.environ, "LTTNG_HOME": home}
        pid_file = os.path.join(home, "pid")
        command = ["lttng-sessiond", "--no-kernel", "--quiet", f"--pidfile={pid_file}"]
        command += [f"--agent-tcp-port={free_port()}", f"--load={home}", "--group=root"]
        with running(*UNSHARE, "sh", "-c", ISOLATE, "sh", *command, env=env) as process:
            wait_until(lambda: os.path.exists(pid_file), "LTTng's daemon")
            lttng = Lttng(process.pid, env)

            def answers():
                with contextlib.suppress(subprocess.CalledProcessError):
                    return lttng.command("list", stderr=subprocess.DEVNULL)

            wait_until(answers, "LTTng's daemon to answer")
            yield lttng
