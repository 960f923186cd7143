"""Runs npuprof doctor, and its remedies. It is always told which processes to look at."""

import json
import subprocess

from harness.support import PATIENCE_S

EXIT_STATUS = {"ok": 0, "warning": 0, "failed": 1, "unknown": 3}
SECRET = "hunter2"
# A row is an engine, its list of plug-ins, and whether that excludes us.
ALLOW_LISTS = [
    ("vllm", "ascend,npuprof", False),
    ("vllm", "ascend, npuprof", True),
    ("vllm", "", True),
    ("sglang", "ascend, npuprof", False),
    ("sglang", "npuprof2", True),
    ("sglang", "", False),
]


def examine(daemon, *pids, wrapper=(), env=None, program=None, check=None):
    """The findings; those of one `check` if it is given."""
    command = [*wrapper, program or daemon.prefix / "bin/npuprof", "doctor", "--json"]
    command += ["--config", daemon.config, *pids]
    if not pids:  # itself, so that no engine is looked at
        command = ["sh", "-c", 'exec "$@" $$', "sh", *command]
    result = subprocess.run(
        [str(word) for word in command],
        env=daemon.env | (env or {}),
        capture_output=True,
        text=True,
        timeout=PATIENCE_S,
    )
    assert result.stdout, result.stderr
    assert SECRET not in result.stdout + result.stderr
    report = json.loads(result.stdout)
    statuses = {each["status"] for each in report["checks"]}
    worst = next(name for name in ("failed", "unknown", "warning", "ok") if name in statuses)
    assert (report["status"], result.returncode) == (worst, EXIT_STATUS[worst])
    assert all(bool(each["remedy"]) == (each["status"] != "ok") for each in report["checks"])
    return [each for each in report["checks"] if check in (None, each["check"])]


def expect(daemon, check, status, phrase, *pids, **how):
    """The remedy of the one finding that the check has."""
    findings = examine(daemon, *pids, check=check, **how)
    assert [each["status"] for each in findings] == [status], findings
    assert phrase in findings[0]["message"]
    return findings[0]["remedy"]


def apply(remedy, env, wrapper=()):
    """Runs it in a shell, and gives the environment that the shell then has."""
    script = f"{{ {remedy}\n}} >&2 && env -0"
    output = subprocess.check_output([*wrapper, "bash", "-c", script], env=env)
    return dict(
        pair.split("=", 1) for pair in output.decode(errors="surrogateescape").split("\0")[:-1]
    )


def recording(remedy, program, env):
    """The arguments that the remedy gives to a program that is not here."""
    script = f'{program}() {{ printf "%s\\0" "$@"; }}\n{remedy}'
    return subprocess.check_output(["bash", "-c", script], env=env, text=True).split("\0")[:-1]
