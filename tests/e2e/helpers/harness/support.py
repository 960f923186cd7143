import contextlib
import socket
import sqlite3
import time
from pathlib import Path

ROOT = Path(__file__).resolve().parents[4]
SHARED = ROOT.parent / "shared"
PATIENCE_S = 60  # against hangs only: no test asserts a speed

_claims = []  # held until this process ends


def wait_until(condition, what="the condition", timeout=PATIENCE_S):
    """Returns the condition's first true value."""
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.01)
    return value


def free_port():
    """One that stays free until it is used: neither the kernel nor another test hands it out."""
    first_ephemeral = int(Path("/proc/sys/net/ipv4/ip_local_port_range").read_text().split()[0])
    claim = socket.socket(socket.AF_UNIX)
    _claims.append(claim)
    for port in range(max(first_ephemeral, 12_000) - 1, 10_000, -1):
        with contextlib.suppress(OSError), socket.socket() as probe:
            probe.bind(("127.0.0.1", port))
            claim.bind(f"\0npuprof-test-port-{port}")
            return port
    raise AssertionError("no port is free")


def query(path, sql, *parameters):
    """Rows as tuples, through a plain SQLite that knows nothing of npuprof."""
    uri = f"{Path(path).resolve().as_uri()}?mode=ro"
    with contextlib.closing(sqlite3.connect(uri, uri=True, timeout=PATIENCE_S)) as db:
        return db.execute(sql, parameters).fetchall()


def assert_balanced(summary):
    events = summary["receipt"]["events"]
    assert events["produced"] == events["stored"] + events["dropped"], summary["receipt"]
    return events
