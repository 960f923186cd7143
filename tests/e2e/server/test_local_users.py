"""With no token, the port is for root, the daemon's user and the members of allow_groups."""

import contextlib
import ctypes
import errno
import http.client
import json
import os
import platform
import select
import shutil
import socket
import socketserver
import struct
import subprocess
import tempfile
import threading
from pathlib import Path

import pytest

from browser import Browser
from containers import needs_namespaces
from doctor import apply, expect
from faults import frozen, reload
from harness import wait_until
from harness.support import PATIENCE_S

pytestmark = needs_namespaces

USERS = {"alice": 5001, "admin": 5002, "wheeler": 5003, "primary": 5004, "DOM\\o'x": 5005}
ALICE, NO_ACCOUNT = USERS["alice"], 5999
LIBC = ctypes.CDLL(None)
REFUSED = (403, "user_not_allowed")


@contextlib.contextmanager
def acting_as(uid):
    """A socket belongs to the file-system user of the thread that made it."""
    LIBC.setfsuid(uid)
    try:
        yield
    finally:
        LIBC.setfsuid(0)


def as_user(uid):
    return ["setpriv", "--reuid", str(uid), "--regid", str(uid), "--clear-groups"]


def connect(daemon, uid, address="127.0.0.1"):
    with acting_as(uid):
        client = socket.socket(socket.AF_INET6 if ":" in address else socket.AF_INET)
    client.settimeout(PATIENCE_S)
    client.connect((address, daemon.port))
    return client


def send(client, request):
    client.sendall(f"{request} HTTP/1.1\r\nHost: localhost\r\n\r\n".encode())
    return client


def receive(client):
    response = http.client.HTTPResponse(client)
    response.begin()
    body = response.read()
    return 200 if response.status == 200 else (response.status, json.loads(body)["error"]["code"])


def ask(daemon, uid, request="GET /status", address="127.0.0.1"):
    with connect(daemon, uid, address) as client:
        return receive(send(client, request))


def run_as(daemon, uid, *words):
    return subprocess.run([*as_user(uid), *words], env=daemon.env, capture_output=True, text=True)


@pytest.fixture
def public():
    """A folder that other users can reach."""
    with tempfile.TemporaryDirectory() as name:
        os.chmod(name, 0o755)
        yield Path(name)


@pytest.fixture
def etc(public):
    folder = public / "etc"
    folder.mkdir()
    lines = [f"{name}:x:{uid}:{uid}::/:/bin/sh\n" for name, uid in USERS.items()]
    (folder / "passwd").write_text("root:x:0:0::/:/bin/sh\n" + "".join(lines))
    (folder / "group").write_text("root:x:0:\nsudo:x:27:bob,admin\nwheel:x:5004:wheeler\n")
    return folder


def with_etc(etc):
    return ["unshare", "--mount", "sh", "-c", 'mount --bind "$0" /etc && exec "$@"', str(etc)]


@pytest.fixture
def start(start_daemon, etc, monkeypatch):
    """A daemon whose host has the accounts in `etc`."""

    def launch(wrapper=None, preexec_fn=None, **options):
        daemon = start_daemon(launch=False, dcmi="none", **options)
        wrapper, command = with_etc(etc) if wrapper is None else wrapper, daemon.command
        with monkeypatch.context() as patch:
            patch.setattr(type(daemon), "command", [*wrapper, *command])
            return daemon.launch(preexec_fn=preexec_fn)

    return launch


@pytest.fixture(params=["on the host", "in the image"])
def daemon(request, start, etc):
    if request.param == "on the host":
        yield start()
        return
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([*with_etc(etc), "sh", "-c", "echo; cat"], **pipes) as hosts_init:
        hosts_init.stdout.readline()
        yield start(wrapper=[], env={"NPUPROF_ACCOUNTS_DIR": f"/proc/{hosts_init.pid}/root/etc"})


def refuse_sock_diag():
    """A seccomp filter under which socket(AF_NETLINK, _, NETLINK_SOCK_DIAG) fails, as in qemu."""
    load, jump_if_equal, give = 0x20, 0x15, 0x06
    tests = [(0, {"x86_64": 41, "aarch64": 198}[platform.machine()]), (16, 16), (32, 4)]
    code = []
    for left, (offset, value) in zip((5, 3, 1), tests):
        code += [(load, 0, 0, offset), (jump_if_equal, 0, left, value)]
    code += [(give, 0, 0, 0x50000 | errno.EPROTONOSUPPORT), (give, 0, 0, 0x7FFF0000)]
    program = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *each) for each in code))
    header = struct.pack("HP", len(code), ctypes.addressof(program))
    assert LIBC.prctl(22, 2, header) == 0  # PR_SET_SECCOMP, SECCOMP_MODE_FILTER
    with pytest.raises(OSError, match="not supported"):
        socket.socket(socket.AF_NETLINK, socket.SOCK_DGRAM, 4)


kernels = pytest.mark.parametrize("kernel", [None, refuse_sock_diag])


def test_who_gets_in(daemon):
    answers = {name: ask(daemon, uid) for name, uid in {**USERS, "root": 0}.items()}
    assert answers == {
        "root": 200,
        "admin": 200,
        "wheeler": 200,
        "primary": 200,
        "alice": REFUSED,
        "DOM\\o'x": REFUSED,
    }
    assert ask(daemon, NO_ACCOUNT) == REFUSED

    reload(daemon, "allow_groups = perf, wheel")
    assert [ask(daemon, USERS[name]) for name in ("admin", "wheeler")] == [REFUSED, 200]
    reload(daemon, "allow_groups =")
    assert [ask(daemon, uid) for uid in (USERS["wheeler"], 0)] == [REFUSED, 200]


def test_another_user_gets_only_the_health_check_the_metrics_and_the_page(start):
    daemon = start()
    daemon.start()
    first = daemon.stop()["session"]["id"]
    second = daemon.start()["session"]["id"]
    requests = [
        f"{method.upper()} {path.replace('{id}', first)}"
        for path, methods in daemon.get("/openapi.json")["paths"].items()
        for method in methods.keys() & {"get", "post", "delete"}
    ]
    requests += ["GET /no-such-route", "PUT /status"]

    answered = {each for each in requests if ask(daemon, ALICE, each) != REFUSED}
    assert answered == {"GET /", "GET /healthz", "GET /metrics"}
    assert daemon.get("/status")["state"] == "recording"
    assert [each["id"] for each in daemon.get("/sessions")["sessions"]] == [second, first]


def test_a_member_does_the_whole_job(start, public):
    daemon = start()
    program = shutil.copy(daemon.prefix / "bin/npuprof", public)
    for words in ("run --name mine -- true", "sql mine SELECT(1)", "rm mine"):
        result = run_as(daemon, USERS["admin"], program, *words.split())
        assert result.returncode == 0, result.stderr
    assert daemon.get("/sessions")["sessions"] == []


def test_the_refusals_command_lets_the_user_in_with_no_new_connection(daemon, etc, public):
    program = shutil.copy(daemon.prefix / "bin/npuprof", public)
    tools = {"PATH": "/usr/sbin:/usr/bin:/sbin:/bin"}

    for name, has_group in (("alice", False), ("DOM\\o'x", True)):
        result = run_as(daemon, USERS[name], program, "sessions")
        remedy = result.stderr.strip().partition("no new login: ")[2]
        assert (result.returncode, result.stdout) == (1, "")
        assert f"the user {name} is in none of" in result.stderr
        assert ("groupadd" not in remedy) == has_group
        how = {"wrapper": as_user(USERS[name]), "program": program}
        assert expect(daemon, "daemon", "unknown", "allow_groups", **how) == remedy

        with connect(daemon, USERS[name]) as client:
            assert receive(send(client, "GET /status")) == REFUSED
            apply(f'sudo() {{ "$@"; }}; {remedy}', tools, wrapper=with_etc(etc))
            assert receive(send(client, "GET /status")) == 200

    with connect(daemon, ALICE) as client:
        assert receive(send(client, "GET /status")) == 200
        (etc / "group").write_text("npuprof:x:900:\n")
        assert receive(send(client, "GET /status")) == REFUSED


@contextlib.contextmanager
def tunnel(daemon, uid):
    """As `ssh -L` is for that user. Gives its URL."""

    class Forwarder(socketserver.BaseRequestHandler):
        def handle(self):
            with acting_as(uid):
                far = socket.create_connection(("127.0.0.1", daemon.port))
            other = {far: self.request, self.request: far}
            with far, contextlib.suppress(ConnectionError):
                while data := (end := select.select(other, [], [])[0][0]).recv(1 << 16):
                    other[end].sendall(data)

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Forwarder) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        try:
            yield f"http://127.0.0.1:{server.server_address[1]}"
        finally:
            server.shutdown()


def test_the_page_shows_the_command(start, etc):
    (etc / "group").write_text("npuprof:x:900:\n")
    daemon, page = start(), Browser()
    with tunnel(daemon, ALICE) as url, page.driver:
        page.open(url)
        assert "alice is in none of" in page.texts("#failure .problem")[0]
        assert page.texts("#failure code") == ["sudo usermod -aG 'npuprof' 'alice'"]

        (etc / "group").write_text("npuprof:x:900:alice\n")
        page.find("#failure button").click()
        page.wait_for_text("#state", "idle")


def test_the_daemons_own_user_gets_in(start_daemon, public):
    daemon = start_daemon(launch=False, dcmi="none", state=public / "state")
    daemon.prefix = shutil.copytree(daemon.prefix / "bin", public / "bin").parent
    daemon.config = Path(shutil.copy(daemon.config, public))
    for folder in (public, daemon.socket.parent):
        os.chown(folder, NO_ACCOUNT, NO_ACCOUNT)
    daemon.launch(user=NO_ACCOUNT, group=NO_ACCOUNT, extra_groups=[])
    assert [ask(daemon, uid) for uid in (NO_ACCOUNT, 0, NO_ACCOUNT - 1)] == [200, 200, REFUSED]


def test_a_token_stands_in_for_the_groups(start, public):
    (public / "token").write_text("secret")
    daemon = start(args=["--token-file", public / "token"])
    assert ask(daemon, 0) == ask(daemon, ALICE, "GET /metrics") == (401, "token_required")
    daemon.token = "secret"
    with acting_as(ALICE):
        assert daemon.request("GET", "/status").status == 200


@kernels
@pytest.mark.parametrize(
    ("listen", "addresses"),
    [
        ("127.0.0.1", ["127.0.0.1", "::ffff:127.0.0.1"]),
        ("[::1]", ["::1"]),
        ("[::]", ["127.0.0.1", "127.8.9.10", "::ffff:127.0.0.1", "::1"]),
    ],
)
def test_every_form_of_loopback(start, kernel, listen, addresses):
    options = {"args": ["--listen", f"{listen}:0"], "config": "allow_from = 192.0.2.0/24"}
    with own_network():
        daemon = start(preexec_fn=kernel, **options)
        for address in addresses:
            answers = [ask(daemon, uid, address=address) for uid in (0, USERS["admin"], ALICE)]
            assert answers == [200, 200, REFUSED], address


@contextlib.contextmanager
def own_network():
    """This thread, and what it starts, get a network of their own. Gives a path to it."""
    new_network = 0x40000000
    with open("/proc/thread-self/ns/net") as before:
        assert LIBC.unshare(new_network) == 0
        try:
            ip("link set lo up")
            with open("/proc/thread-self/ns/net") as own:
                yield f"/proc/{os.getpid()}/fd/{own.fileno()}"
        finally:
            assert LIBC.setns(before.fileno(), new_network) == 0


def ip(*commands, network=None):
    enter = ["nsenter", f"--net={network}"] if network else []
    subprocess.run([*enter, "ip", "-batch", "-"], input="\n".join(commands), text=True, check=True)


def test_the_hosts_own_address_is_no_way_round_and_other_hosts_go_by_allow_from(start):
    def set_up(last, network=None):
        addresses = [f"192.0.2.{last}/24 dev wire", f"2001:db8::{last}/64 dev wire nodad"]
        ip(*(f"address add {each}" for each in addresses), "link set wire up", network=network)

    addresses = ("192.0.2.1", "2001:db8::1")
    config = "allow_from = 192.0.2.0/24, 2001:db8::/64"
    with own_network() as other_host:
        with own_network():
            daemon = start(args=["--listen", "[::]:0"], config=config)
            ip(f"link add wire type veth peer name wire netns {other_host}")
            set_up(2, other_host)
            set_up(1)
            for address in addresses:
                assert [ask(daemon, uid, address=address) for uid in (0, ALICE)] == [200, REFUSED]
        assert [ask(daemon, ALICE, address=each) for each in addresses] == [200, 200]


@kernels
@pytest.mark.parametrize("ending", ["close", "reset"])
def test_a_socket_that_has_been_closed_does_not_read_as_roots(start, kernel, ending):
    daemon = start(preexec_fn=kernel)
    session = daemon.start()["session"]["id"]
    with frozen(daemon.process.pid), connect(daemon, ALICE) as client:
        send(client, "POST /stop_profile")
        port = client.getsockname()[1]
        if ending == "reset":
            client.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        client.close()
        wait_until(lambda: owner_of(port, daemon.port) != ALICE, "the kernel to forget the owner")

    wait_until(lambda: owner_of(daemon.port, port) is None, "the daemon to hang up")
    assert daemon.get("/status")["session"]["id"] == session
    assert not daemon.stop().get("already_stopped")


def owner_of(*ports):
    rows = [line.split() for line in Path("/proc/net/tcp").read_text().splitlines()]
    ends = [f"0100007F:{each:04X}" for each in ports]
    return next((int(row[7]) for row in rows if row[1:3] == ends), None)


@kernels
def test_a_client_that_has_only_finished_sending_is_known(start, kernel):
    daemon = start(preexec_fn=kernel)
    with connect(daemon, 0) as client:
        with frozen(daemon.process.pid):
            send(client, "GET /status").shutdown(socket.SHUT_WR)
        assert receive(client) == 200


def test_a_name_service_that_hangs_holds_up_nobody_else(start, etc):
    daemon = start(wrapper=[], env={"NPUPROF_ACCOUNTS_DIR": str(etc)})
    groups = (etc / "group").rename(etc / "group.real")
    os.mkfifo(etc / "group")  # opening it waits for a writer

    with contextlib.ExitStack() as stack:
        admins = [stack.enter_context(connect(daemon, USERS["admin"])) for _ in range(257)]
        try:
            for admin in admins:
                send(admin, "GET /status")
            (surplus,), _, _ = select.select(admins, [], [], PATIENCE_S)
            assert receive(surplus) == (503, "busy")
            assert ask(daemon, ALICE, "GET /healthz") == 200
            daemon.start()
            assert daemon.stop()["session"]["state"] == "complete"
        finally:
            os.link(etc / "group", etc / "pipe")
            groups.rename(etc / "group")
            stack.callback(os.close, os.open(etc / "pipe", os.O_RDWR))
        assert {receive(admin) for admin in admins if admin is not surplus} == {200}


def test_other_users_cannot_read_the_state_folder(start_daemon, public):
    """As an earlier release left a container's volume."""
    for folder in ("state", "state/sessions"):
        (public / folder).mkdir()
        (public / folder).chmod(0o755)

    for state in (public / "state", public / "new"):
        daemon = start_daemon(dcmi="none", state=state)
        daemon.start()
        daemon.stop()
        result = run_as(daemon, ALICE, "cat", daemon.session_path())
        assert "Permission denied" in result.stderr
