"""Who is let in, and every stated limit with its refusal. docs/operating.md lists the same."""

import contextlib
import grp
import http.client
import json
import os
import socket
import ssl
import stat
import subprocess
from pathlib import Path

import pytest

from faults import RECORDER, frozen, receipt_of, reload, warnings_with
from harness import query, wait_until

TOKEN = "s3cret-7b1d0c"
NOBODY = 65534
needs_root = pytest.mark.skipif(os.geteuid() != 0, reason="only root can become another user")


@pytest.fixture
def daemon(start_daemon):
    return start_daemon(dcmi="none")


@pytest.fixture
def token_file(tmp_path):
    (tmp_path / "token").write_text(TOKEN + "\n")
    return tmp_path / "token"


def code_of(daemon, method="GET", path="/status", body=None, **headers):
    reply = daemon.request(method, path, body, {k.replace("_", "-"): v for k, v in headers.items()})
    return (reply.status, reply.error["code"]) if reply.status != 200 else 200


def refusal_to_start(daemon):
    result = subprocess.run(daemon.command, capture_output=True, text=True, timeout=60)
    assert result.returncode == 1
    return result.stderr


def become(agent, uid, gid=NOBODY):
    """The daemon learns who an agent is when it connects."""
    agent.run(
        f"npuprof.close(); os.setgroups([]); os.setgid({gid}); os.setuid({uid}); npuprof.open()"
    )


def window(agent, verb):
    """The status and the JSON of an engine's own request."""
    return agent.run(f"result = npuprof.window_{verb}()[:2]")


# The HTTP port


def test_every_route_but_the_health_check_needs_the_token(start_daemon, token_file):
    daemon = start_daemon(dcmi="none", args=["--token-file", token_file])
    daemon.token = TOKEN
    paths = daemon.get("/openapi.json")["paths"]
    daemon.token = None
    public = {
        path
        for path, methods in paths.items()
        for method in methods.keys() & {"get", "post", "delete"}
        if daemon.request(method.upper(), path.replace("{id}", "latest")).status != 401
    }
    assert public - {"/"} == {"/healthz"}
    assert code_of(daemon, path="/no-such-route") == (401, "token_required")
    assert daemon.request("GET", "/status").headers["WWW-Authenticate"] == "Bearer"


def test_only_the_whole_token_passes_and_it_is_never_shown(start_daemon, token_file):
    daemon = start_daemon(dcmi="none", args=["--token-file", token_file])
    for wrong in (TOKEN[:-1], TOKEN + "0", TOKEN * 2, TOKEN.upper(), "x" + TOKEN[1:]):
        reply = daemon.request(
            "POST", "/start_profile", headers={"Authorization": f"Bearer {wrong}"}
        )
        assert (reply.status, reply.error["code"]) == (401, "wrong_token")
        assert wrong not in reply.body.decode()
    for wrong in ("Bearer ", TOKEN, f"Basic {TOKEN}"):
        assert code_of(daemon, Authorization=wrong)[0] == 401
    assert code_of(daemon, path=f"/status?token={TOKEN}")[0] == 401

    daemon.token = TOKEN
    shown = json.dumps([daemon.start(), daemon.get("/status"), daemon.stop()]) + reload(daemon)
    assert TOKEN[1:-1].encode() not in (shown + daemon.log).encode() + daemon.download("session.db")


def test_the_token_can_be_a_systemd_credential(start_daemon, token_file):
    daemon = start_daemon(dcmi="none", env={"CREDENTIALS_DIRECTORY": str(token_file.parent)})
    assert code_of(daemon) == (401, "token_required")
    assert code_of(daemon, Authorization=f"bearer {TOKEN}") == 200


@pytest.mark.parametrize("content", ["", "\n", f"{TOKEN} {TOKEN}", f"{TOKEN}\0"])
def test_a_bad_token_file_stops_the_start(start_daemon, token_file, content):
    token_file.write_text(content)
    message = refusal_to_start(start_daemon(launch=False, args=["--token-file", token_file]))
    assert f"token file {token_file}" in message
    assert TOKEN not in message


@pytest.mark.parametrize("address", ["0.0.0.0:0", "[::]:0"])
def test_an_address_beyond_loopback_needs_a_guard(start_daemon, token_file, address):
    def check(config):
        daemon = start_daemon(launch=False, config=config, args=["--listen", address, "--check"])
        return subprocess.run(daemon.command, capture_output=True, text=True, timeout=60)

    assert "token_file or allow_from" in check("").stderr
    assert check("").returncode == 1
    assert check(f"token_file = {token_file}").returncode == 0
    assert check("allow_from = 192.0.2.0/24").returncode == 0


def test_a_page_from_another_origin_cannot_drive_it(daemon):
    own, foreign = f"127.0.0.1:{daemon.port}", (403, "origin_not_allowed")
    for origin in ("http://example.org", "null", "http://127.0.0.1", f"http://{own}.example.org"):
        assert code_of(daemon, "POST", "/start_profile", Origin=origin) == foreign
    for site in ("cross-site", "same-site"):
        assert code_of(daemon, "POST", "/start_profile", Sec_Fetch_Site=site) == foreign
    preflight = daemon.request(
        "OPTIONS", "/start_profile", headers={"Origin": "http://example.org"}
    )
    assert "Access-Control-Allow-Origin" not in preflight.headers
    assert daemon.get("/status")["state"] == "idle"
    assert code_of(daemon, Origin=f"http://{own}", Sec_Fetch_Site="same-origin") == 200


def test_a_foreign_name_for_this_host_is_refused(start_daemon):
    daemon = start_daemon(dcmi="none", config="allow_hosts = npu1.example.org")
    for host in ("example.org", "localhost.example.org", "127.0.0.1.example.org:80"):
        assert code_of(daemon, Host=host, Origin=f"http://{host}") == (403, "host_not_allowed")
    for host in (
        "localhost:9910",
        "[::1]:9910",
        "192.0.2.7",
        "NPU1.example.org",
        socket.gethostname(),
    ):
        assert code_of(daemon, Host=host) == 200


def make_certificate(folder):
    folder.mkdir()
    command = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2"
    options = "-subj /CN=npuprof -addext subjectAltName=IP:127.0.0.1 -keyout key -out certificate"
    subprocess.run(f"{command} {options}".split(), cwd=folder, check=True, capture_output=True)
    return folder / "certificate", folder / "key"


def test_tls(start_daemon, tmp_path):
    certificate, key = make_certificate(tmp_path / "first")
    daemon = start_daemon(dcmi="none", config=f"tls_certificate = {certificate}\ntls_key = {key}")
    context = ssl.create_default_context(cafile=certificate)
    client = http.client.HTTPSConnection("127.0.0.1", daemon.port, context=context, timeout=60)
    with contextlib.closing(client):
        for request in (
            "POST /start_profile",
            "POST /stop_profile",
            "GET /sessions/latest/session.db",
        ):
            client.request(*request.split())
            response = client.getresponse()
            assert response.status == 200
            body = response.read()
    assert [body] == [path.read_bytes() for path in daemon.state.glob("sessions/*.db")]
    with pytest.raises((OSError, http.client.HTTPException)):
        daemon.request("GET", "/healthz")

    certificate.write_text(make_certificate(tmp_path / "second")[0].read_text())
    assert "the TLS certificate has changed, which takes a restart" in reload(daemon)
    daemon.terminate()
    assert "matching pair" in refusal_to_start(daemon)
    daemon.config.write_text(f"tls_key = {key}")
    assert "needs both" in refusal_to_start(daemon)


def test_a_reload_changes_the_token_and_leaves_the_capture_alone(daemon, agent, token_file):
    session = daemon.start()["session"]["id"]
    reload(daemon, f"token_file = {token_file}")
    assert code_of(daemon) == (401, "token_required")
    token_file.write_text("another")
    reload(daemon)
    assert code_of(daemon, Authorization=f"Bearer {TOKEN}") == (401, "wrong_token")

    for broken in ("keep_for = soon", f"token_file = {token_file}.gone"):
        assert "stays as it was" in reload(daemon, broken)
        assert code_of(daemon) == (401, "token_required")
    assert "max_agents has changed" in reload(daemon, f"token_file = {token_file}\nmax_agents = 9")
    daemon.token = "another"
    summary = daemon.stop()
    assert (summary["session"]["id"], receipt_of(summary, agent.pid)["left_s"]) == (session, None)


@pytest.mark.parametrize("name", ["..%2F..%2Fstolen", "%2E%2E", "..", "x" * 300])
def test_a_session_id_cannot_leave_the_folder(daemon, name):
    daemon.start()
    daemon.stop()
    daemon.session_path().rename(daemon.folder / "stolen.db")
    for method, path in (("GET", "/session.db"), ("DELETE", ""), ("POST", "/pin")):
        assert code_of(daemon, method, f"/sessions/{name}{path}")[0] == 404
    assert (daemon.folder / "stolen.db").exists()


def test_a_nul_does_not_cut_a_path_short(daemon):
    daemon.start()
    daemon.stop()
    assert code_of(daemon, "DELETE", "/sessions/latest%00/pin") == (404, "no_such_session")
    assert code_of(daemon, "POST", "/start_profile?name=a%00b") == (400, "invalid_parameter")
    assert len(daemon.get("/sessions")["sessions"]) == 1


# The agents' socket


def test_the_socket_is_open_to_all_unless_it_is_told_otherwise(daemon, start_daemon):
    assert stat.S_IMODE(daemon.socket.stat().st_mode) == 0o666
    assert "no group" in refusal_to_start(start_daemon(launch=False, config="socket_group = ???"))


@needs_root
def test_the_sockets_mode_and_group_decide_who_connects(start_daemon, start_agent):
    config = f"socket_mode = 0660\nsocket_group = {grp.getgrgid(NOBODY).gr_name}"
    daemon = start_daemon(dcmi="none", config=config)
    insider, outsider = start_agent(daemon), start_agent(daemon)
    become(insider, 12345)
    become(outsider, 12346, gid=12346)

    wait_until(lambda: [each["uid"] for each in daemon.get("/agents")["agents"]] == [12345])
    daemon.start()
    insider.wait_until_recording()
    insider.run("npuprof.counter('c', 1)")
    assert [each["stored"] for each in daemon.stop()["receipt"]["processes"]] == [1]
    outsider.run("""
        try:
            npuprof.window_open()
            raise AssertionError
        except PermissionError:
            pass
    """)


@needs_root
def test_an_agent_in_a_container_is_known_by_the_hosts_pid(daemon, start_agent):
    wrapper = ["unshare", "--pid", "--net", "--fork", "--kill-child"]
    if subprocess.run([*wrapper, "true"], capture_output=True).returncode:
        pytest.skip("unshare cannot make a pid namespace here")
    agent = start_agent(daemon, wrapper=wrapper)
    daemon.start()
    agent.wait_until_recording()
    assert agent.run("npuprof.counter('c', 1); result = os.getpid()") == 1

    ((pid, stored),) = (
        (each["pid"], each["stored"]) for each in daemon.stop()["receipt"]["processes"]
    )
    assert stored == 1
    assert f"PPid:\t{agent.pid}\n" in Path(f"/proc/{pid}/status").read_text()


def close_and_save(agent, path):
    path.write_bytes(bytes.fromhex(agent.run("result = npuprof.window_close()[2].read().hex()")))
    return path


@needs_root
def test_an_engines_window_holds_no_other_users_or_instances_data(daemon, start_agent, tmp_path):
    own, namesake = start_agent(daemon), start_agent(daemon)
    neighbour = start_agent(daemon, instance="secret-model")
    for agent in (own, neighbour):
        become(agent, NOBODY)
    wait_until(
        lambda: sorted(a["uid"] for a in daemon.get("/agents")["agents"]) == [0, NOBODY, NOBODY]
    )
    with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as stranger:
        stranger.connect(str(daemon.socket))
        stranger.send(b"nonsense")
        stranger.recv(1)

    assert window(own, "open")[1]["agents"] == 1
    own.wait_until_recording()
    for agent, name in ((own, "own"), (namesake, "secret"), (neighbour, "secret")):
        agent.run(f"npuprof.request_arrived('{name}-request', 1)")
    for agent in (namesake, neighbour):
        assert window(agent, "close")[0] == 409
    wait_until(
        lambda: daemon.sql("SELECT 1 FROM samples WHERE pid NOT NULL"), "a process's samples"
    )
    path = close_and_save(own, tmp_path / "own.db")

    assert query(path, "SELECT id FROM requests") == [("own-request",)]
    assert query(path, "SELECT DISTINCT pid FROM samples WHERE pid NOT NULL") == [(own.pid,)]
    assert b"secret" not in path.read_bytes()
    assert b"turned away" not in path.read_bytes()
    assert window(namesake, "close")[0] == 409  # nor afterwards


@needs_root
def test_nor_does_the_past_that_an_engine_asks_of_the_recorder(start_daemon, start_agent, tmp_path):
    daemon = start_daemon(dcmi="none", config=RECORDER["recorder"])
    own, namesake = start_agent(daemon), start_agent(daemon)
    neighbour = start_agent(daemon, instance="secret-model")
    become(namesake, NOBODY)
    for agent, name in ((own, "own"), (namesake, "secret"), (neighbour, "secret")):
        agent.wait_until_recording()
        agent.run(f"npuprof.request_arrived('{name}-request', 1)")
    assert own.run("result = npuprof.window_open(before=30)[0]") == 200
    path = close_and_save(own, tmp_path / "own.db")

    assert query(path, "SELECT id FROM requests") == [("own-request",)]
    assert b"secret" not in path.read_bytes()


def test_a_process_that_changes_its_instance_leaves_the_window(
    daemon, agent, start_agent, tmp_path
):
    turncoat = start_agent(daemon)
    daemon.wait_for_agents(2)
    window(agent, "open")
    turncoat.wait_until_recording()
    turncoat.run("npuprof.open(instance='secret'); npuprof.request_arrived('secret-request', 1)")
    wait_until(lambda: not turncoat.run("result = npuprof.enabled()"))
    assert b"secret" not in close_and_save(agent, tmp_path / "own.db").read_bytes()


def test_engine_windows_can_be_turned_off_while_one_is_open(daemon, agent):
    assert window(agent, "open")[0] == 200
    reload(daemon, "engine_windows = off")
    assert window(agent, "close")[0] == 200
    status, reply = window(agent, "open")
    assert (status, reply["error"]["code"]) == (403, "engine_windows_off")
    assert daemon.start()["agents"] == 1


def test_the_limit_on_one_users_windows(daemon, agent):
    replies = agent.run("""
        result = []
        for number in range(17):
            npuprof.open(instance=f"model-{number}")
            result.append(npuprof.window_open()[:2])
    """)
    assert [status for status, _ in replies] == [200] * 16 + [409]
    assert replies[-1][1]["error"]["code"] == "too_many_windows"


@pytest.mark.parametrize("setting", ["max_agents", "max_agents_per_user"])
def test_an_agent_past_the_quota_is_named_and_gets_the_next_place(
    start_daemon, start_generator, setting
):
    daemon = start_daemon(dcmi="none", config=f"{setting} = 1")
    first = start_generator(daemon)
    daemon.wait_for_agents(1)
    daemon.start()
    second = start_generator(daemon)
    wait_until(
        lambda: any(f"raise {setting}" in each for each in daemon.get("/status")["warnings"])
    )
    assert second.do("burst", 5)["events"] == 0
    first.close()
    second.do("await", 1)
    assert warnings_with(daemon.stop(), f"pid {second.pid} was turned away", f"raise {setting}")


@needs_root
def test_one_users_quota_leaves_room_for_another(start_daemon, start_agent):
    daemon = start_daemon(dcmi="none", config="max_agents_per_user = 1")
    agents = [start_agent(daemon) for _ in range(3)]
    become(agents[2], NOBODY)
    wait_until(
        lambda: sorted(each["uid"] for each in daemon.get("/agents")["agents"]) == [0, NOBODY]
    )


def test_a_flood_of_refusals_hides_no_other_warning(start_daemon, start_agent):
    daemon = start_daemon(dcmi="none", config="max_duration = 1h\nagent_timeout = 10ms")
    daemon.start()
    for size in range(70_000, 70_300):
        with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as stranger:
            stranger.connect(str(daemon.socket))
            stranger.send(bytes(size))
            stranger.recv(1)
    agent = start_agent(daemon)
    agent.wait_until_recording()
    with frozen(agent.pid):
        daemon.stop()
    counts = dict(daemon.sql("SELECT code, count(*) FROM warnings GROUP BY code"))
    assert (counts["agent_refused"], counts["agent_late"]) == (64 + 1, 1)


# Limits


def labels(count):
    return {"labels": {f"key{n}": "value" for n in range(count)}}


def nested(depth):
    return '{"a":' + "[" * (depth - 1) + "]" * (depth - 1) + "}"


LIMITS = {
    "name": ({"name": "n" * 1024}, {"name": "n" * 1025}, "1024 bytes"),
    "label": ({"labels": {"k": "v" * 1024}}, {"labels": {"k": "v" * 1025}}, "1024 bytes"),
    "key": ({"labels": {"k" * 1024: ""}}, {"labels": {"k" * 1025: ""}}, "1024 bytes"),
    "labels": (labels(64), labels(65), "up to 64"),
    "instances": ({"instances": ["m"] * 64}, {"instances": ["m"] * 65}, "up to 64"),
    "nesting": (nested(2048), nested(2049), "depth"),
}


@pytest.mark.parametrize("limit", LIMITS)
def test_limits_on_parameters(daemon, limit):
    largest, too_large, words = LIMITS[limit]
    reply = daemon.request("POST", "/start_profile", too_large)
    assert reply.status == 400
    assert words in reply.error["message"]
    daemon.post("/start_profile", largest)


def test_the_limit_on_a_body(daemon):
    def send(*arguments, **options):
        with contextlib.closing(http.client.HTTPConnection("127.0.0.1", daemon.port)) as client:
            client.request("POST", "/start_profile", *arguments, **options)
            response = client.getresponse()
            return response.status, response.read()

    refusals = [send(headers={"Content-Length": (4 << 20) + 1}), send(iter([b" " * (1 << 20)] * 5))]
    assert all(status == 413 and b"4 MiB" in body for status, body in refusals)
    assert send(b" " * (4 << 20))[0] == 200


def test_the_limit_on_headers(daemon):
    for head, status in (
        ("GET /" + "a" * 33_000, b"414"),
        ("GET / HTTP/1.1\r\nA: " + "a" * 33_000, b"431"),
    ):
        with socket.create_connection(("127.0.0.1", daemon.port), timeout=60) as client:
            client.sendall(head.encode())
            assert client.recv(12).endswith(status)


def test_the_limit_on_marks(daemon):
    daemon.start()
    for _ in range(1000):
        daemon.post("/mark", name="m")
    assert code_of(daemon, "POST", "/mark?name=m") == (409, "too_many_marks")
    assert daemon.stop()["session"]["state"] == "complete"


def test_the_limit_on_rings(daemon, start_generator):
    model = start_generator(daemon, ring_kib=64)
    daemon.start()
    model.do("await", 1)
    model.do("crowd_threads", 300)
    receipt = receipt_of(daemon.stop(), model.pid)
    assert (receipt["stored"], receipt["dropped_by_cause"]) == (256, {"no_ring": 44})


def test_the_limits_on_names_facts_and_the_size_of_an_event(daemon, start_agent):
    agent = start_agent(daemon, env={"NPUPROF_RING_KIB": "1024"})
    daemon.start()
    agent.wait_until_recording()
    agent.run("""
        for number in range(16400):
            npuprof.counter(f"name-{number}", 1)
        for number in range(600):
            npuprof.describe(f"setting.{number}", "x")
        npuprof.batch_begin([("r" * 250, 1, 1, True)] * 4000)
    """)
    summary = daemon.stop()

    counts = "SELECT count(DISTINCT metric), sum(metric = '(unnamed)') FROM samples"
    assert daemon.sql(f"{counts} WHERE metric GLOB '*name*'") == [(16384 + 1, 16)]
    assert warnings_with(summary, "16384 names")
    assert warnings_with(summary, "more than 512 facts")
    assert receipt_of(summary, agent.pid)["dropped_by_cause"] == {"too_large": 1}
