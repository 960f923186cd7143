import contextlib
import socket
import sqlite3
import time
from pathlib import Path

ROOT = Path(__file__).resolve().parents[3]
SHARED = ROOT.parent / "shared"
PATIENCE_S = 60  # against hangs only: no test asserts a speed


def wait_until(condition, what="the condition", timeout=PATIENCE_S):
    """Returns the condition's first true value."""
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.01)
    return value


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def query(path, sql, *parameters):
    """Rows as tuples, through a plain SQLite that knows nothing of npuprof."""
    uri = f"{Path(path).resolve().as_uri()}?mode=ro"
    with contextlib.closing(sqlite3.connect(uri, uri=True, timeout=PATIENCE_S)) as db:
        return db.execute(sql, parameters).fetchall()


def assert_balanced(summary):
    events = summary["receipt"]["events"]
    assert events["produced"] == events["stored"] + events["dropped"], summary["receipt"]
    return events
