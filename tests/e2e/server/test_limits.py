"""The limits of docs/operating.md that take a crowd to reach, and allow_from over a real port."""

import contextlib
import fcntl
import json
import os
import select
import socket
import struct
import subprocess

import pytest

from faults import Disk, frozen, receipt_of, reload, warnings_with
from harness import Daemon, assert_balanced, wait_until
from harness.support import PATIENCE_S
from test_guards import become, needs_root, window

MIB = 1 << 20
OWN_NETWORK = ["unshare", "--map-root-user", "--net"]
ADDRESSES = "192.0.2.1", "192.0.2.127", "192.0.2.128", "2001:db8::1", "2001:db8:1::1"


@pytest.fixture
def daemon(start_daemon):
    return start_daemon(dcmi="none", config="http_timeout = 1h")


class IsolatedDaemon(Daemon):
    """In a network of its own, with no way out, where each of ADDRESSES is this host."""

    @property
    def command(self):
        steps = ["ip link set lo up", *(f"ip address add {it} dev lo" for it in ADDRESSES)]
        script = " && ".join([*steps, 'exec "$@"'])
        return [*OWN_NETWORK, "sh", "-c", script, "sh", *super().command]

    def visit(self, source, path="/status", *options):
        """The status of a request that comes from `source`, or its error's code."""
        enter = ["nsenter", f"--target={self.process.pid}", "-U", "-n", "--preserve-credentials"]
        url = f"http://{'[2001:db8::1]' if ':' in source else '192.0.2.1'}:{self.port}{path}"
        curl = ["curl", "-qsS", "--noproxy", "*", "--interface", source, "-w", "\n%{http_code}"]
        output = subprocess.check_output([*enter, *curl, *options, url], timeout=PATIENCE_S)
        body, _, status = output.rpartition(b"\n")
        return 200 if status == b"200" else (int(status), json.loads(body)["error"]["code"])


def test_allow_from_goes_by_the_address_of_the_connection(prefix, tmp_path):
    if subprocess.run([*OWN_NETWORK, "true"], capture_output=True).returncode:
        pytest.skip("unshare cannot make a network namespace here")
    config = "allow_from = 192.0.2.128/25, 2001:db8:1::/48"
    daemon = IsolatedDaemon(prefix, tmp_path, "none", config, args=["--listen", "[::]:0"])
    refused = 403, "address_not_allowed"

    with contextlib.closing(daemon.launch()):
        assert [daemon.visit(it) for it in ADDRESSES] == [refused, refused, 200, refused, 200]
        assert daemon.visit("127.0.0.1") == 200
        assert daemon.visit("192.0.2.127", "/start_profile", "-X", "POST") == refused
        assert daemon.visit("192.0.2.127", "/metrics") == refused
        assert daemon.visit("192.0.2.127", "/status", "-HX-Forwarded-For: 192.0.2.128") == refused

        (tmp_path / "token").write_text("s" * 32)
        reload(daemon, f"allow_from = 192.0.2.127\ntoken_file = {tmp_path / 'token'}")
        token = "--oauth2-bearer", "s" * 32
        assert daemon.visit("192.0.2.127", "/status", *token) == 200
        assert daemon.visit("192.0.2.127") == (401, "token_required")
        assert daemon.visit("192.0.2.128", "/status", *token) == refused


def test_bodies_that_arrive_at_once_share_64_mib(daemon):
    head = f"POST /mark HTTP/1.1\r\nHost: localhost\r\nContent-Length: {4 * MIB}\r\n\r\n"

    def is_refused():
        return daemon.request("POST", "/mark", b" " * 1024).status == 503

    with contextlib.ExitStack() as stack:
        clients = []
        for _ in range(16):
            assert not is_refused()
            address = "127.0.0.1", daemon.port
            clients.append(stack.enter_context(socket.create_connection(address, PATIENCE_S)))
            clients[-1].sendall(head.encode() + b" " * (4 * MIB - 1))
            wait_until(lambda: not unread_bytes(daemon.port), "the daemon to take the body")
        assert is_refused()
        assert not select.select(clients, [], [], 0)[0]
        assert daemon.get("/status")["state"] == "idle"
    wait_until(lambda: not is_refused(), "the room to be given back")


def unread_bytes(port):
    """What the kernel holds on either side of that port's connections."""
    with open("/proc/net/tcp") as table:
        rows = [line.split() for line in table if f":{port:04X} " in line]
    established = [row[4] for row in rows if row[3] == "01"]
    return sum(int(queue, 16) for queues in established for queue in queues.split(":"))


def test_the_limit_on_schedulers(daemon, start_agent):
    agent = start_agent(daemon, env={"NPUPROF_RING_KIB": "4096"})
    daemon.start()
    agent.wait_until_recording()
    agent.run("""
        for scheduler in (*range(4096 + 3), 0):
            npuprof.batch_begin([("r", 1, 1, False)], scheduler=scheduler)
    """)
    summary = daemon.stop()

    assert_balanced(summary)
    assert receipt_of(summary, agent.pid)["dropped_by_cause"] == {"limit": 3}
    assert daemon.sql("SELECT count(*) FROM batches") == [(4096 + 1,)]


@pytest.mark.parametrize(("in_flight", "oldest"), [(100_000, "finished"), (100_001, "partial")])
def test_the_limit_on_requests_in_flight(daemon, start_agent, in_flight, oldest):
    agent = start_agent(daemon, env={"NPUPROF_RING_KIB": "16384"})
    daemon.start()
    agent.wait_until_recording()
    agent.run(f"for number in range({in_flight}): npuprof.request_arrived(str(number), 1)")
    wait_until(lambda: daemon.sql("SELECT max(id) FROM request_rows") == [(in_flight,)])
    agent.run(f"for number in 0, {in_flight - 1}: npuprof.request_finished(str(number), 'stop')")
    summary = daemon.stop()

    assert assert_balanced(summary)["dropped"] == 0
    sql = "SELECT outcome FROM requests WHERE id IN ('0', ?) AND input_tokens ORDER BY arrived_ns"
    assert daemon.sql(sql, str(in_flight - 1)) == [(oldest,), ("finished",)]
    assert bool(warnings_with(summary, "100000 requests were in flight")) == (oldest == "partial")


@pytest.mark.parametrize("is_read_at_once", [False, True], ids=["in small rounds", "in one round"])
def test_what_a_stop_has_no_room_for_is_counted_as_backlog(
    start_daemon, start_agent, is_read_at_once
):
    daemon = start_daemon(launch=False, dcmi="none", config="disk_timeout = 100ms")
    disk = Disk(daemon)
    agent = start_agent(daemon.launch(), env={"NPUPROF_RING_KIB": "16384"})
    daemon.start()
    agent.wait_until_recording()
    wait_until(lambda: daemon.request("GET", "/sessions/latest").status == 200)
    with disk.being("hung"):
        with frozen(daemon.process.pid) if is_read_at_once else contextlib.nullcontext():
            agent.run("""
                def fill_a_ring():  # but not to the brim
                    for _ in range(15_000):
                        npuprof.span_record("wide", npuprof.now(), attributes={"text": "x" * 1024})
                    all_have_rings.wait()

                all_have_rings = threading.Barrier(8 + 1, timeout=60)
                for _ in range(8):
                    threading.Thread(target=fill_a_ring).start()
                all_have_rings.wait()
            """)
        assert daemon.request("POST", "/stop_profile").error["code"] == "disk_slow"
    daemon.wait_for_state("idle")

    receipt = receipt_of(daemon.stop(), agent.pid)
    assert receipt["dropped_by_cause"] == {"backlog": 8 * 15_000 - receipt["stored"]}
    assert 70 * 1024 < receipt["stored"] < 80 * 1024


def connect(daemon, message, *descriptors):
    """The messages are those of proto/control.h."""
    peer = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
    peer.connect(str(daemon.socket))
    peer.settimeout(PATIENCE_S)
    socket.send_fds(peer, [message], descriptors)
    return peer


def test_the_limit_on_engines_that_wait(start_daemon):
    def ask(kind):
        return stack.enter_context(connect(daemon, struct.pack("<II256s256s", kind, 1, b"m", b"")))

    def status_of(peer):
        return struct.unpack_from("<II", peer.recv(MIB))[1]

    open_window, close_window = 5, 6
    daemon = start_daemon(launch=False, dcmi="none", config="disk_timeout = 1h")
    disk = Disk(daemon)
    daemon.launch()
    with contextlib.ExitStack() as stack:
        assert status_of(ask(open_window)) == 200
        with disk.being("hung"):
            engines = [ask(close_window) for _ in range(64 + 1)]
            assert select.select(engines, [], [], PATIENCE_S)[0]
        assert sorted(map(status_of, engines)) == [200] * 64 + [503]
        assert status_of(ask(close_window)) == 200


def test_the_limit_on_processes_that_join(daemon):
    """Each connection is a process to the daemon, and they can share one empty arena."""
    ring_size = 64 << 10
    hello = struct.pack("<IIIIq", 1, 1, ring_size, 0, 0)
    with open(os.memfd_create("arena", os.MFD_ALLOW_SEALING), "wb") as arena:
        arena.truncate(2 * MIB + 256 * ring_size)
        fcntl.fcntl(arena, fcntl.F_ADD_SEALS, fcntl.F_SEAL_SHRINK)
        daemon.start()
        for _ in range(16_384 // 128):
            for peer in [connect(daemon, hello, arena.fileno()) for _ in range(128)]:
                with peer:
                    assert peer.recv(100)  # the order to record
        daemon.wait_for_agents(0)
        with connect(daemon, hello, arena.fileno()):
            daemon.wait_for_agents(1)
            summary = daemon.stop()

    assert daemon.sql("SELECT count(*) FROM processes") == [(16_384,)]
    assert warnings_with(summary, "later processes are left out")


@needs_root
def test_the_limit_on_all_engines_windows(daemon, start_agent):
    agents = [start_agent(daemon) for _ in range(3)]
    for uid, agent in enumerate(agents, 60_000):
        become(agent, uid)
    for agent in agents[:2]:
        for number in range(16):
            agent.run(f"npuprof.open(instance='model-{agent.pid}-{number}')")
            assert window(agent, "open")[0] == 200

    status, reply = window(agents[2], "open")
    assert (status, reply["error"]["code"]) == (409, "too_many_windows")
    assert window(agents[0], "close")[0] == 200
    assert window(agents[2], "open")[0] == 200
