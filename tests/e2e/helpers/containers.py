"""Containers made of the kernel's own parts, since the tests have no container runtime."""

import contextlib
import functools
import os
import secrets
import shlex
import subprocess
from pathlib import Path

import pytest

from harness import wait_until

PYTHON = "/usr/bin/python3"  # the tests' own may be in root's home
NOBODY = ["setpriv", "--reuid", "65534", "--regid", "65534", "--clear-groups"]
UNSHARE = ["unshare", "--mount", "--pid", "--uts", "--net", "--cgroup", "--fork", "--kill-child"]

needs_namespaces = pytest.mark.skipif(
    os.geteuid() != 0 or subprocess.run([*UNSHARE, "true"], capture_output=True).returncode != 0,
    reason="only root can make namespaces and become another user",
)

# The image is the host's /usr, and nothing else of the host.
IMAGE = """
mount -t tmpfs -o mode=755 image "$0" && cd "$0"
mkdir usr proc dev etc && mkdir -m 1777 tmp
mount --bind -o ro /usr usr && mount -t proc proc proc
for name in bin sbin lib lib64; do ln -s "usr/$name" "$name"; done
"""


def container(root, mounts, uid=1234, cgroup=None, setup=""):
    """A command that runs the words after it as pid 1. `mounts` maps inner paths to the host's."""
    root.mkdir()
    lines = [IMAGE]
    for inner, outer in mounts.items():
        make = f"mkdir -p .{inner}"
        if not Path(outer).is_dir():
            make = f"mkdir -p .{Path(inner).parent} && touch .{inner}"
        lines += [make, f"mount --bind {shlex.quote(str(outer))} .{inner}"]
    user = f"--reuid {uid} --regid {uid} --clear-groups --pdeathsig keep"
    lines += [setup, f'exec chroot . setpriv {user} "$@"']
    enter = entering(cgroup) if cgroup else []
    return [*enter, *UNSHARE, "sh", "-ec", "\n".join(lines), str(root)]


def entering(cgroup):
    """A command that runs the words after it in that cgroup."""
    return ["sh", "-ec", 'echo $$ >"$0/cgroup.procs"; exec "$@"', str(cgroup)]


def two_mounts(daemon):
    return {"/run/npuprof": daemon.socket.parent, "/opt/npuprof": daemon.env["PYTHONPATH"]}


def first_process(process):
    """The host's pid of pid 1 in the container that `process` made."""
    children = Path(f"/proc/{process.pid}/task/{process.pid}/children")
    return int(wait_until(children.read_text, "the container's first process"))


@contextlib.contextmanager
def cgroup(folder, path):
    """A real cgroup below the tests' own, in the unified hierarchy, with no controller.

    A hierarchy made for the purpose would outlive its unmounting, and break systemd-nspawn.
    """
    run = functools.partial(subprocess.run, check=True)
    folder.mkdir()
    run(["mount", "-t", "cgroup2", "tests", folder])

    def remove(level):
        with contextlib.suppress(OSError):
            level.rmdir()
        return not level.exists()

    with contextlib.ExitStack() as stack:
        stack.callback(run, ["umount", folder])
        level = folder / Path("/proc/self/cgroup").read_text().partition("0::/")[2].strip()
        for name in f"npuprof-{secrets.token_hex(4)}", *Path(path).parts:
            level /= name
            level.mkdir()
            stack.callback(wait_until, functools.partial(remove, level), "the cgroup to empty")
        yield level
