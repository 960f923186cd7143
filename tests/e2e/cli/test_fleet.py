"""start, stop and run over many daemons: lists of nodes, clocks, and nodes that fail."""

import http.server
import json
import signal
import socket
import subprocess
import threading
import time

import pytest

import fleets
from fleets import MS, S, by_name, preload, warned
from harness import query, wait_until

fleet = fleets.fleet

# Gives one name three addresses, one of them twice.
DNS_SHIM = r"""
#define _GNU_SOURCE
#include <dlfcn.h>
#include <netdb.h>
#include <string.h>

int getaddrinfo(const char *name, const char *port, const struct addrinfo *hints,
                struct addrinfo **ret)
{
    __typeof__(getaddrinfo) *real = dlsym(RTLD_NEXT, "getaddrinfo");

    if (strcmp(name, "fleet.test") != 0)
        return real(name, port, hints, ret);
    return real("127.0.0.3", port, hints, ret) ||
           real("127.0.0.2", port, hints, &(*ret)->ai_next) ||
           real("127.0.0.3", port, hints, &(*ret)->ai_next->ai_next);
}
"""


def errors(reply):
    return {node["name"]: node["error"] and node["error"]["code"] for node in reply["nodes"]}


def wall_less_monotonic():
    """With its own error."""
    tries = [(time.monotonic_ns(), time.time_ns(), time.monotonic_ns()) for _ in range(20)]
    before, wall, after = min(tries, key=lambda it: it[2] - it[0])
    return wall - before, after - before


def test_one_capture_covers_all_nodes(fleet):
    nodes = [fleet.add(name) for name in "abc"]
    started = fleet("start", "--name", "trial", "--label", "k=v")
    status = fleet.npuprof.json("nodes", fleet.list)
    fleet("mark", "load")
    stopped = fleet("stop")

    assert started["capture"] == stopped["capture"]
    assert [node["status"]["state"] for node in status["nodes"]] == ["recording"] * 3
    for place, node in enumerate(nodes, 1):
        session = node.get("/sessions/latest")
        assert (session["name"], session["state"]) == ("trial", "complete")
        assert session["labels"] == {
            "k": "v",
            "fleet.capture": started["capture"],
            "fleet.node": node.name,
            "fleet.place": f"{place}/3",
        }
        assert "clock_reading" not in json.dumps(node.get("/sessions/latest/summary"))
    assert all(node["summary"]["already_stopped"] for node in fleet("stop")["nodes"])

    summary = fleet("merge", "-o", fleet.merged)
    assert summary["session"]["id"] == started["capture"]
    assert summary["session"]["labels"] == {"k": "v", "fleet.capture": started["capture"]}
    assert warned(summary, "a and 2 more: NPU sampling is off")
    assert query(fleet.merged, "SELECT name FROM marks") == [("load",)]


def test_status_takes_nodes_as_start_does(fleet):
    fleet.add("a")
    fleet.add("b").start()

    assert [node["status"]["state"] for node in fleet("status")["nodes"]] == ["idle", "recording"]


def test_events_align_within_the_stated_bound(fleet):
    skews = {"a": (0, 0, 0), "b": (7, 3, 0), "c": (-5, 86_400, 0), "d": (2, -1, 900)}
    nodes = [fleet.add(name, wall_s=w, monotonic_s=m, ppm=p) for name, (w, m, p) in skews.items()]
    scripts = [node.engine() for node in nodes]
    start = fleet.start()
    moments = [start + i * S for i in range(4)]  # uncorrected, d would drift by 2.7 ms
    for script in scripts:
        for moment in moments:
            script.span("tick", moment, moment)
    clocks = by_name(fleet.finish(*scripts)["nodes"])

    date, slack = wall_less_monotonic()
    slack += 100_000  # the command also reads two clocks in turn, to date the session
    ticks = {}
    for name in skews:
        sql = "SELECT start_ns FROM spans WHERE node = ? AND name = 'tick' ORDER BY 1"
        ticks[name] = [time_ns for (time_ns,) in query(fleet.merged, sql, name)]
    for name, (wall_s, _, _) in skews.items():
        bound, first_bound = (clocks[it]["clock_bound_ms"] * MS for it in (name, "a"))
        assert 0 < bound < 0.5 * S
        assert abs(clocks[name]["clock_offset_ms"] * MS - wall_s * S) <= bound + slack + 10 * MS
        for moment, ours, first in zip(moments, ticks[name], ticks["a"], strict=True):
            assert abs(ours - first) <= bound + first_bound
            assert abs(ours - date - moment) <= bound + slack
    assert [clocks[name]["clock_drift_ppm"] for name in "abc"] == [None] * 3
    if clocks["d"]["clock_bound_ms"] < 0.15:  # a busy machine may hide the drift in the bound
        assert clocks["d"]["clock_drift_ppm"] == pytest.approx(900, abs=100)


def test_a_window_that_closed_by_itself_is_measured_again_when_fetched(fleet):
    nodes = [fleet.add("a"), fleet.add("b", wall_s=9, ppm=900)]
    fleet.start("--duration", "2s")
    for node in nodes:
        node.wait_for_state("idle")

    a, b = fleet("merge", "-o", fleet.merged)["nodes"]
    assert b["clock_drift_ppm"] or b["clock_bound_ms"] > 0.5, "1.8 ms of drift went unnoticed"
    assert abs(b["clock_offset_ms"] - 9000) <= b["clock_bound_ms"] + 10
    assert a["clock_bound_ms"] > 0


def test_down_frozen_and_refusing_nodes_are_named_and_hold_nobody_up(fleet, tmp_path):
    (tmp_path / "token").write_text("s" * 32)
    good, down, frozen, busy = (fleet.add(name) for name in ("good", "down", "frozen", "busy"))
    fleet.add("locked", args=["--token-file", tmp_path / "token"])
    down.terminate()
    frozen.process.send_signal(signal.SIGSTOP)
    other = busy.start()["session"]["id"]

    words = fleet.npuprof.words("start", "--json", "--nodes", fleet.list, "--timeout", "1h")
    with subprocess.Popen(words, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as waiting:
        good.wait_for_state("recording")  # while the frozen one has not answered
        assert waiting.poll() is None
        frozen.process.send_signal(signal.SIGCONT)
        out, err = waiting.communicate()
    assert waiting.returncode == 3
    assert errors(json.loads(out)) == {
        "good": None,
        "down": "no_daemon",
        "frozen": None,
        "busy": "already_recording",
        "locked": "token_required",
    }
    assert all(f"node {name}: ".encode() in err for name in ("down", "busy", "locked"))

    frozen.process.send_signal(signal.SIGSTOP)
    summary = fleet("stop", "--timeout", "3s", "-o", fleet.merged, status=3)
    assert [node["name"] for node in summary["nodes"]] == ["good"]
    assert warned(summary, "only 1 of the capture's 5 nodes")
    assert warned(summary, "node frozen is missing")
    assert busy.get("/status")["session"]["id"] == other

    frozen.process.send_signal(signal.SIGCONT)
    late = fleet.npuprof("merge", "--nodes", fleet.list, "-f", "-o", fleet.merged, status=3)
    assert "node frozen: it is still recording" in late.stderr
    fleet.npuprof("stop", "--nodes", frozen.entry)
    nodes = fleet("merge", "-f", "-o", fleet.merged, status=3)["nodes"]
    assert [node["name"] for node in nodes] == ["good", "frozen"]
    assert all(node["clock_bound_ms"] > 0 for node in nodes)


class FreezesAfterItsStop(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.rfile.read(int(self.headers.get("Content-Length", 0)))
        if "/summary" in self.path:
            self.rfile.read()  # until the command hangs up
            return
        session = {"id": "one", "labels": {"fleet.capture": "all"}}
        reply = {"sessions": [session], "session": session, "operator_captures": [{"state": "on"}]}
        self.send_response(200)
        self.end_headers()
        self.wfile.write(json.dumps(reply).encode())

    def do_POST(self):
        self.do_GET()


def test_the_timeout_holds_while_operators_are_awaited(npuprof):
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), FreezesAfterItsStop) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        node = f"127.0.0.1:{server.server_port}"
        words = npuprof.words("stop", "--nodes", node, "--wait", "--timeout", "2s")
        result = subprocess.run(words, env=npuprof.env, capture_output=True, text=True, timeout=60)
        server.shutdown()
    assert result.returncode == 1
    assert "timed out" in result.stderr


def test_a_node_that_died_in_the_window_is_merged_once_it_is_back(fleet):
    fleet.add("a")
    dying = fleet.add("b", wall_s=4)
    fleet.start()
    wait_until(lambda: dying.sql("SELECT 1 FROM host_facts WHERE key GLOB 'clock*'"), "a commit")
    dying.kill()
    assert errors(fleet("stop", status=3)) == {"a": None, "b": "no_daemon"}

    dying.launch()
    summary = fleet("merge", "-o", fleet.merged)
    node = summary["nodes"][1]
    assert node["state"] == "interrupted"
    assert abs(node["clock_offset_ms"] - 4000) <= node["clock_bound_ms"] + 10
    assert warned(summary, "b: the capture ended early: it was interrupted")


def test_a_node_that_missed_the_latest_capture_gives_no_older_session(fleet):
    a, _ = fleet.add("a"), fleet.add("b")
    first = fleet("start")["capture"]
    fleet("stop")
    fleet.npuprof("run", "--nodes", a.entry, "--", "true")

    assert [it["name"] for it in fleet("merge", "-o", fleet.merged, status=3)["nodes"]] == ["a"]
    assert len(fleet("merge", "--capture", first, "-f", "-o", fleet.merged)["nodes"]) == 2


def test_run_stops_every_node_and_keeps_the_commands_status(fleet):
    nodes = [fleet.add(name) for name in "ab"]
    summary = fleet("run", "-o", fleet.merged, "--wait", "--", "sh", "-c", "exit 7", status=7)

    assert len(summary["nodes"]) == 2
    assert [node.get("/status")["state"] for node in nodes] == ["idle"] * 2

    again = fleet("run", "-o", fleet.merged, "--", "true", status=1)
    assert again["error"]["code"] == "exists"
    assert len(nodes[0].get("/sessions")["sessions"]) == 1


def test_run_does_not_run_when_no_node_records(npuprof, closed_url, tmp_path):
    result = npuprof("run", "--nodes", closed_url, "--", "touch", tmp_path / "ran", status=1)

    assert "no daemon answers" in result.stderr
    assert not (tmp_path / "ran").exists()


def test_a_file_of_nodes_with_tokens_ipv6_and_https(fleet, tmp_path):
    command = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2"
    options = "-subj /CN=npuprof -addext subjectAltName=IP:127.0.0.1 -keyout key -out certificate"
    subprocess.run(f"{command} {options}".split(), cwd=tmp_path, check=True, capture_output=True)
    for name in "shared", "own":
        (tmp_path / name).write_text(name * 8 + "\n")
    tls = f"tls_certificate = {tmp_path}/certificate\ntls_key = {tmp_path}/key"
    secure = fleet.add("secure", config=tls, args=["--token-file", tmp_path / "shared"])
    apart = fleet.add("apart", args=["--token-file", tmp_path / "own"])
    try:
        socket.create_server(("::1", 0), family=socket.AF_INET6).close()
        host = "[::1]"
        port = fleet.add("six", args=["--listen", "[::1]:0"]).port
    except OSError:  # then as an IPv6 address that stands for one of IPv4
        host, port = "[::ffff:127.0.0.1]", fleet.add("six").port
    lines = [
        "\ufeff# the fleet",
        f"https://127.0.0.1:{secure.port}/  slots=8",
        "",
        f"\t127.0.0.1:{apart.port} name=模型<b> token_file={tmp_path}/own # its own",
        f"{host}:{port} name=six",
    ]
    (tmp_path / "nodes").write_bytes("\r\n".join(lines).encode())
    npuprof = fleet.npuprof.using(
        apart, NPUPROF_TOKEN="shared" * 8, CURL_CA_BUNDLE=str(tmp_path / "certificate")
    )

    summary = npuprof.json("run", "--nodes", tmp_path / "nodes", "-o", fleet.merged, "--", "true")
    assert list(by_name(summary["nodes"])) == [f"127.0.0.1:{secure.port}", "模型<b>", "six"]
    untrusting = fleet.npuprof.using(apart, NPUPROF_TOKEN="shared" * 8)
    reply = untrusting.json("nodes", f"@{tmp_path}/nodes", status=3)
    assert "certificate" in reply["nodes"][0]["error"]["message"]


def test_a_name_stands_for_all_its_addresses(fleet, tmp_path):
    port = fleet.add("a", args=["--listen", "127.0.0.2:0"]).port
    other = fleet.add("b", args=["--listen", f"127.0.0.3:{port}"])
    npuprof = fleet.npuprof.using(other, **preload(DNS_SHIM, tmp_path / "dns.so"))

    reply = npuprof.json("run", "--nodes", f"fleet.test:{port}", "--", "true")
    assert errors(reply) == {f"127.0.0.2:{port}": None, f"127.0.0.3:{port}": None}


def test_one_daemon_under_two_addresses_counts_once(fleet):
    node = fleet.add("a")
    both = f"{node.entry},localhost:{node.port}"

    summary = fleet.npuprof.json("run", "--nodes", both, "-o", fleet.merged, "--", "true", status=3)
    assert len(summary["nodes"]) == 1
    assert warned(summary, "it is the same daemon as a")


@pytest.mark.parametrize(
    ("content", "complaint"),
    [
        (b"", "names no node"),
        (b"# none\n,\n", "names no node"),
        (b"127.0.0.1\n127.0.0.1:9910\n", "names 127.0.0.1 twice"),
        (b"127.0.0.1:1 name=a\n127.0.0.1:2 name=a\n", "names a twice"),
        (b"127.0.0.1:1\r\n127.0.0.1 node1\r\n", "line 2: 'node1' follows an address"),
        (b"127.0.0.1:99999", "line 1: '127.0.0.1:99999' is not an address"),
        (b"ftp://127.0.0.1", "is not an address"),
        (b"root@127.0.0.1", "is not an address"),
        (b"node[1-4]", "is not an address"),
        (b"127.0.0.1 token_file=/no/such", "cannot read the token file /no/such"),
        (b"127.0.0.1 token_file=/dev/null", "line 1: the token file /dev/null is empty"),
        ("127.0.0.1\n".encode("utf-16"), "save it as UTF-8"),
        ("".join(f"127.0.0.1:{n}\n" for n in range(1, 5000)).encode(), "up to 4096 nodes"),
        (b"#" * (2 << 20), "over 1 MiB"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_file_of_nodes_starts_nothing(npuprof, tmp_path, content, complaint):
    (tmp_path / "nodes").write_bytes(content)

    assert complaint in npuprof("start", "--nodes", tmp_path / "nodes", status=1).stderr


def test_a_token_is_read_as_the_daemon_reads_its_own(fleet, tmp_path):
    (tmp_path / "token").write_text(" " + "s" * 32 + " \r\n")
    node = fleet.add("locked", args=["--token-file", tmp_path / "token"])
    npuprof = fleet.npuprof.using(node, HOME=str(tmp_path), NPUPROF_TOKEN="s" * 32 + " ")

    for option in " token_file=~/token", "":
        answer = npuprof.json("status", "--nodes", f"127.0.0.1:{node.port}{option}")
        assert answer["nodes"][0]["status"]["state"] == "idle"


@pytest.mark.parametrize("nodes", ["127.0.0.1:1 token=hush", "http://me:hush@127.0.0.1:1"])
def test_a_secret_in_the_wrong_place_is_not_echoed(npuprof, nodes):
    complaint = npuprof("status", "--nodes", nodes, status=1).stderr
    assert "an address" in complaint
    assert "hush" not in complaint


def test_options_that_need_nodes(npuprof):
    assert "go with --nodes" in npuprof("stop", "-o", "x.db", status=2).stderr
    assert "nodes ./no-nodes: No such" in npuprof("start", "--nodes", "./no-nodes", status=1).stderr


def test_a_clock_reading_needs_an_open_session_and_every_parameter(daemon):
    reading = daemon.get("/clock") | {"moment": "start", "reference": "r", "bound_us": 1}
    reading |= {"reference_us": 1, "reference_unix_us": 1, "session": "gone"}

    assert abs(reading["monotonic_us"] * 1000 - time.monotonic_ns()) < 60 * S
    assert daemon.request("POST", "/clock", reading).error["code"] == "not_recording"
    del reading["bound_us"]
    assert "'bound_us'" in daemon.request("POST", "/clock", reading).error["message"]
