"""Clients race each other, stall and hang up."""

import contextlib
import http.client
import random
import resource
import socket
import struct
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest

from faults import assert_no_growth, assert_sound, at_rest, measured, size, timed
from harness import assert_balanced, query, wait_until

CLIENTS = 200


@pytest.fixture
def connect():
    """Takes a daemon and the bytes to send. The socket has little room for a reply."""
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (limits[1], limits[1]))
    with contextlib.ExitStack() as stack:

        def open_socket(daemon, request=b""):
            client = stack.enter_context(socket.socket())
            client.settimeout(60)
            client.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
            client.connect(("127.0.0.1", daemon.port))
            client.sendall(request)
            return client

        yield open_socket
    resource.setrlimit(resource.RLIMIT_NOFILE, limits)


def request_line(method, path):
    return f"{method} {path} HTTP/1.1\r\nHost: localhost\r\n\r\n".encode()


def reset(client):
    client.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
    client.close()


@contextlib.contextmanager
def health_checks(daemon):
    def check():
        seconds = []
        while not seconds or not is_over.wait(0.02):
            seconds.append(timed(lambda: daemon.ok("GET", "/healthz"))[1])
        return seconds

    is_over = threading.Event()
    with ThreadPoolExecutor(1) as pool:
        checks = pool.submit(check)
        try:
            yield
        finally:
            is_over.set()
        measured("/healthz", checks.result())


def all_at_once(action):
    def run(number):
        barrier.wait()
        return action(number)

    barrier = threading.Barrier(CLIENTS)
    with ThreadPoolExecutor(CLIENTS) as pool:
        return list(pool.map(run, range(CLIENTS)))


def record_large_session(daemon, model):
    """Its trace is more than the buffers between the daemon and a client hold."""
    daemon.start()
    model.do("await", 1)
    model.do("burst", 15_000)
    daemon.stop()


def test_a_race_has_one_winner(daemon, start_generator):
    start_generator(daemon).do("serve", 1000)
    with health_checks(daemon):
        starts = all_at_once(lambda _: daemon.request("POST", "/start_profile"))
        (session,) = (reply.json["session"]["id"] for reply in starts if reply.status == 200)
        assert Counter(reply.status for reply in starts) == {200: 1, 409: CLIENTS - 1}
        assert all(session in reply.body.decode() for reply in starts)

        stops = all_at_once(lambda _: daemon.stop())
        assert sum(summary.pop("already_stopped", False) for summary in stops) == CLIENTS - 1
        assert all(summary == stops[0] for summary in stops)

        deletes = all_at_once(lambda _: daemon.request("DELETE", f"/sessions/{session}").status)
        assert Counter(deletes) == {200: 1, 404: CLIENTS - 1}


def test_any_mix_of_requests_leaves_a_consistent_state(start_daemon, start_generator, tmp_path):
    daemon = start_daemon(dcmi="none", config="keep_sessions = 0")
    start_generator(daemon).do("serve", 1000)
    started, deleted = [], []

    def act(number, chance):
        method, path = chance.choice(
            [
                ("POST", "/start_profile"),
                ("POST", "/stop_profile"),
                ("DELETE", f"/sessions/{chance.choice(['latest', *started[-3:]])}"),
                ("GET", f"/sessions/{chance.choice(['latest', *started[-3:]])}/session.db"),
                ("GET", "/sessions/latest/trace_view.json"),
                ("GET", "/sessions/latest/summary"),
                ("GET", "/sessions"),
            ]
        )
        reply = daemon.request(method, path)
        if reply.status != 200:
            assert reply.status in (404, 409), (path, reply.body)
        elif path == "/start_profile":
            started.append(reply.json["session"]["id"])
        elif method == "DELETE":
            deleted.append(reply.json["id"])
        elif path.endswith(".db"):
            (tmp_path / f"{number}.db").write_bytes(reply.body)
            assert query(tmp_path / f"{number}.db", "SELECT state FROM session") == [("complete",)]
        elif "receipt" in reply.json:
            assert_balanced(reply.json)

    with health_checks(daemon):
        all_at_once(
            lambda number: [
                act(number, random.Random(number * 1000 + n)) for n in range(size(50, 10))
            ]
        )
    daemon.request("POST", "/stop_profile")

    remaining = [session["id"] for session in daemon.get("/sessions")["sessions"]]
    assert sorted(remaining + deleted) == sorted(set(started)) == sorted(started)
    for session in remaining:
        assert assert_sound(daemon, session)["session"]["state"] == "complete"
    wait_until(lambda: {path.suffix for path in (daemon.state / "sessions").iterdir()} <= {".db"})


def test_clients_that_hang_up_leave_nothing_behind(start_daemon, start_generator, connect):
    daemon = start_daemon(dcmi="none")
    record_large_session(daemon, start_generator(daemon))
    trace = request_line("GET", "/sessions/latest/trace_view.json")
    before = at_rest(daemon)

    for _ in range(20):
        reset(connect(daemon, b"POST /start_profile HTTP/1.1\r\nContent-Length: 99\r\n\r\n{"))
        reset(connect(daemon, trace))
        client = connect(daemon, trace)
        assert client.recv(12) == b"HTTP/1.1 200"
        reset(client)
    assert daemon.get("/status")["state"] == "idle"

    for route, state in (("/start_profile", "recording"), ("/stop_profile", "idle")):
        client = connect(daemon, request_line("POST", route))
        daemon.wait_for_state(state)
        reset(client)
    assert daemon.stop()["already_stopped"]
    assert_no_growth(daemon.process.pid, before, memory_slack_mib=16)


def test_clients_that_trickle_are_cut_off(start_daemon, connect):
    daemon = start_daemon(dcmi="none", config="http_timeout = 1s")
    clients = {
        connect(daemon, b"GET /status HTTP/1.1\r\nX-Slow: "),
        connect(daemon, b"POST /start_profile HTTP/1.1\r\nContent-Length: 1000000\r\n\r\n"),
    }

    def all_are_cut_off():
        for client in list(clients):
            try:
                client.send(b" ")
            except OSError:
                clients.remove(client)
        return not clients

    wait_until(all_are_cut_off)
    assert daemon.get("/status")["state"] == "idle"


def test_silent_clients_cannot_use_up_the_connections(start_daemon, connect):
    daemon = start_daemon(dcmi="none", config="http_timeout = 1h")
    with health_checks(daemon):
        silent = [connect(daemon) for _ in range(1500)]
    daemon.start()
    daemon.stop()
    assert silent[0].recv(1) == b""


def test_stalled_downloads_hold_up_neither_a_capture_nor_the_exit(
    start_daemon, start_generator, connect
):
    daemon = start_daemon(dcmi="none", config="http_timeout = 1h")
    record_large_session(daemon, start_generator(daemon))
    path = f"/sessions/{daemon.session_path().stem}/trace_view.json"

    with health_checks(daemon):
        for _ in range(1100):
            connect(daemon, request_line("GET", path))
        wait_until(lambda: daemon.request("GET", "/sessions").status == 503, "a refusal")
        assert "512 requests" in daemon.request("GET", "/sessions").error["message"]
        daemon.start()
        assert daemon.stop()["session"]["state"] == "complete"
    daemon.terminate()


def test_a_download_outlives_the_deletion_of_its_session(daemon, start_generator):
    record_large_session(daemon, start_generator(daemon))
    whole = daemon.download("trace_view.json")
    with contextlib.closing(http.client.HTTPConnection("127.0.0.1", daemon.port)) as client:
        client.request("GET", "/sessions/latest/trace_view.json")
        response = client.getresponse()
        daemon.ok("DELETE", "/sessions/latest")
        assert response.read() == whole
