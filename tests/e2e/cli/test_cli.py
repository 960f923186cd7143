"""The npuprof command's verbs for the daemon, its usage, and what it prints."""

import http.server
import json
import os
import pty
import re
import shutil
import signal
import subprocess
import sys
import threading
import unicodedata
from datetime import datetime, timedelta

import pytest

from command import AWAITS_SIGNAL, HOSTILE, HOSTILE_SHOWN, Command
from harness import ROOT, wait_until
from profiles import kernel_table, write


def verbs(npuprof):
    return re.findall(r"^  (\w+) ", npuprof("--help").stdout, re.MULTILINE)


def row(text, start):
    return next(line for line in text.splitlines() if line.strip().startswith(start)).split()


def test_every_verb_has_help_and_is_in_the_manual(npuprof):
    manual = (ROOT / "docs/reference.md").read_text()

    assert {"start", "stop", "run", "export", "sql", "reconcile"} <= set(verbs(npuprof))
    for verb in verbs(npuprof):
        text = npuprof(verb, "--help").stdout
        assert text.startswith(f"Usage: npuprof {verb} ")
        assert "--json" in text
        assert npuprof("help", verb).stdout == text
        assert f"`{verb}" in manual
    assert "--sample-hz N" in npuprof("start", "-h").stdout
    assert re.fullmatch(r"npuprof \d+\.\d+\.\d+\n", npuprof("--version").stdout)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ([], "Usage: npuprof VERB"),
        (["strat"], "unknown verb 'strat'; did you mean 'start'?"),
        (["start_profile"], "did you mean 'start'?"),
        (["ls"], "did you mean 'sessions'?"),
        (["flamegraph"], "unknown verb 'flamegraph'; 'npuprof --help' lists them"),
        (["--json", "status"], "a verb comes before --json"),
        (["export", "--out", "x"], "did you mean --output-path?"),
        (["show", "--colour"], "show has no option --colour\n"),
        (["show", "-o", "x"], "show has no option -o\n"),
        (["start", "--nmae=x"], "start has no option --nmae; did you mean --name?"),
        (["start", "--name"], "--name needs a value"),
        (["start", "--duration", "soon"], "'duration' must be a time"),
        (["start", "--sample-hz", "51"], "from 1 to 50"),
        (["start", "--labels", "nokey"], "key=value"),
        (["start", "baseline"], "does not expect 'baseline'"),
        (["status", "--timeout", "1"], "go with --nodes"),
        (["mark"], "mark needs NAME"),
        (["mark", "x" * 2000], "1024 bytes"),
        (["run", "--"], "run needs -- COMMAND"),
        (["rm"], "rm needs ID"),
    ],
)
def test_wrong_usage_is_named_without_a_daemon(npuprof, words, message):
    result = npuprof(*words, status=2)

    assert message in result.stderr
    assert result.stdout == ""


@pytest.mark.parametrize("verb", ["export", "report", "otlp", "archive"])
def test_verbs_that_write_share_their_options_names(npuprof, captures, tmp_path, verb):
    for _ in range(2):
        npuprof(verb, captures["alpha"].path, "--output", tmp_path / "out", "--force")

    assert (tmp_path / "out").exists()


def test_a_window_from_start_to_show(cli, daemon, agent, npuprof):
    started = cli("start", "-n", "first", "--label", "a=1", "--labels=b=2", "--sample_hz", "20")
    session = daemon.get("/status")["session"]
    assert session["id"] in started.stdout
    assert (session["name"], session["labels"]) == ("first", {"a": "1", "b": "2"})
    assert row(cli("status").stdout, session["id"])[1] == "recording"
    assert session["id"] in cli("start", status=1).stderr

    for phase in "warm-up", "load":
        cli("mark", phase)
        agent.run("""
            npuprof.request_arrived("r", 11)
            npuprof.request_tokens("r", 1)
            npuprof.request_tokens("r", 2)
            npuprof.request_finished("r", "stop")
        """)
    text = cli("stop", "--ttft-limit", "1h").stdout
    summary = daemon.get("/sessions/latest/summary")

    assert "2 finished, 0 aborted" in text
    assert "22 in, 6 out" in text
    assert "2 requests (100.0 %) were within TTFT 3600000 ms\n" in text
    assert float(row(text, "TTFT")[2]) == pytest.approx(summary["ttft_ms"]["mean"], 0.01, 0.01)
    assert row(text, "warm-up")[1] == row(text, "load")[1] == "1"
    assert "(simulated)" in row(text, "0 ")
    assert cli("show", session["id"], "--ttft-limit=1h").stdout == text
    assert cli.json("show") == cli.json("show", "latest") == summary
    assert npuprof.json("show", daemon.session_path()) == summary
    assert "closed already" in cli("stop").stderr
    assert cli.json("explain", "--slowest", 2) == daemon.get("/sessions/latest/explain?slowest=2")
    exported = cli.json("export", "-i", "latest", "-o", daemon.folder / "out")
    assert exported["sessions"][0]["id"] == session["id"]


def test_errors_of_the_daemon_keep_their_code(cli, daemon):
    refusal = daemon.request("POST", "/stop_profile").error
    result = cli("stop", "--json", status=1)

    assert json.loads(result.stdout) == {"error": refusal}
    assert refusal["message"] in result.stderr
    assert "nonesuch" in cli("show", "nonesuch", status=1).stderr
    assert "no session 'x?y=1'" in cli("show", "x?y=1", status=1).stderr
    assert "not a session id" in cli("rm", "..", status=1).stderr


def test_a_session_goes_by_its_name_unless_another_has_it_too(cli, daemon):
    ids = []
    for name in "old", "升级后 100%?#", "twin", "twin", "latest", "last":
        daemon.start(name=name)
        ids.append(daemon.stop()["session"]["id"])

    comparison = cli.json("compare", "old", "升级后 100%?#")
    assert [comparison[side][0]["id"] for side in "ab"] == ids[:2]
    assert [run["id"] for run in cli.json("compare", "old", "twin")["b"]] == ids[2:4]
    assert daemon.get("/sessions/old")["id"] == ids[0]
    assert cli.json("show", "latest")["session"]["id"] == ids[5]
    assert f"{ids[3]} and {ids[2]}" in cli("rm", "twin", status=1).stderr
    refusal = daemon.request("GET", "/sessions/twin/summary")
    assert (refusal.status, refusal.error["code"]) == (409, "ambiguous_name")
    assert len(daemon.get("/sessions")["sessions"]) == len(ids)


@pytest.mark.parametrize("verb", ["show", "sql"])
@pytest.mark.parametrize("folder", ["./{}", "{}"])
def test_a_folder_that_is_no_session_says_what_to_do(cli, npuprof, tmp_path, verb, folder):
    for name in "a", "b":
        (tmp_path / "runs" / name).mkdir(parents=True)
        shutil.copy(ROOT / "tests/sessions/format-1.db", tmp_path / "runs" / name / "session.db")
    (tmp_path / "job/PROF_000001_1_A/device_0").mkdir(parents=True)
    (tmp_path / "empty").mkdir()

    def refusal(command, name):
        words = [verb, folder.format(name), *(["SELECT 1"] if verb == "sql" else [])]
        return command(*words, status=1, cwd=tmp_path).stderr

    for command in cli, npuprof:
        example = folder.format("runs/b/session.db")
        assert f"holds 2 sessions; name one, such as {example}" in refusal(command, "runs")
        assert f"npuprof import '{folder.format('job')}' -o" in refusal(command, "job")
    assert "no session" in refusal(cli, "empty")


def test_the_remedy_for_a_refusal_is_a_verb(cli, daemon, tmp_path):
    for words in ["show"], ["stop"], ["mark", "load"]:
        assert "'npuprof start'" in cli(*words, status=1).stderr
    daemon.start()
    for words in ["start"], ["rm", "latest"], ["sql", "latest"]:
        assert "'npuprof stop'" in cli(*words, status=1).stderr
    assert "'npuprof sessions'" in cli("show", "nonesuch", status=1).stderr

    table = tmp_path / "capture/kernel_details.csv"
    table.parent.mkdir()
    table.write_text("Name,Start Time(us),Duration(us)\n" * 100)
    for words in ["operators", table], ["show", table.parent], ["export", "-i", table.parent]:
        assert "npuprof import" in cli(*words, status=1).stderr


def test_sessions_are_listed_pinned_and_deleted(cli, daemon):
    assert "No sessions" in cli("sessions").stdout
    ids = []
    for _ in range(3):
        daemon.start()
        ids.append(daemon.stop()["session"]["id"])

    assert [line.split()[0] for line in cli("sessions").stdout.splitlines()] == ["ID", *ids[::-1]]
    cli("pin", ids[0], "latest")
    cli("unpin", ids[2])
    assert [s["pinned"] for s in cli.json("sessions")["sessions"]] == [False, False, True]
    assert row(cli("sessions").stdout, ids[0])[-1] == "yes"

    path = daemon.session_path(ids[0])
    result = cli("rm", "nonesuch", path, ids[1], "latest", status=1)
    assert result.stdout == f"Deleted {ids[1]}\nDeleted {ids[2]}\n"
    assert "is a path" in result.stderr
    assert [s["id"] for s in daemon.get("/sessions")["sessions"]] == [ids[0]]


def test_devices_and_agents(cli, daemon, start_agent):
    assert "No engine" in cli("agents").stdout
    agent = start_agent(daemon, role="worker")
    daemon.wait_for_agents(1)
    wait_until(lambda: [d for d in daemon.get("/devices")["devices"] if d["metrics"]])

    assert row(cli("agents").stdout, str(agent.pid))[2:] == ["model", "worker", "-", "-", "no"]
    lines = cli("devices").stdout.splitlines()[1:]
    assert len(lines) == len(cli.json("devices")["devices"]) > 0
    assert all("(simulated)" in line for line in lines)
    assert "simulated devices" in cli("status").stdout


def test_without_a_driver_status_says_why(npuprof, start_daemon, tmp_path):
    daemon = start_daemon(dcmi=tmp_path / "absent.so")
    wait_until(lambda: "absent.so" in str(daemon.get("/status")["warnings"]))

    assert "No devices" in npuprof.using(daemon)("devices").stdout
    assert "absent.so" in npuprof.using(daemon)("status").stdout


def columns(text):
    return sum(
        0 if unicodedata.combining(c) else 2 if unicodedata.east_asian_width(c) in "WF" else 1
        for c in text
    )


@pytest.mark.parametrize("locale", ["C", "C.UTF-8"])
def test_names_stay_text_and_columns_stay_aligned(npuprof, daemon, locale):
    cli = npuprof.using(daemon, LC_ALL=locale)
    for name in "plain", "昇腾推理服务", "e\u0301te\u0301", HOSTILE:
        cli("start", "--name", name, "--label", "k=v")
        cli("stop")
    listing = cli("sessions").stdout

    assert len({columns(line[: line.index("k=v")]) for line in listing.splitlines()[1:]}) == 1
    for text in listing, cli("show").stdout, cli(HOSTILE, status=2).stderr:
        assert HOSTILE_SHOWN in text
    as_json = cli("show", "--json").stdout
    assert json.loads(as_json)["session"]["name"] == HOSTILE
    assert as_json.replace("\n", "").isprintable()


def test_no_daemon_and_bad_addresses(npuprof, closed_url):
    assert f"no daemon answers at {closed_url}" in npuprof("status", status=1).stderr
    for url in "file:///dev/null", closed_url + "/?x", "http://[::1":
        command = Command(npuprof.program, npuprof.env | {"NPUPROF_URL": url})
        assert "NPUPROF_URL is" in command("status", status=1).stderr


def test_another_kind_of_server_is_named(npuprof):
    with http.server.HTTPServer(("127.0.0.1", 0), http.server.BaseHTTPRequestHandler) as server:
        threading.Thread(target=server.handle_request, daemon=True).start()
        url = f"127.0.0.1:{server.server_port}"
        command = Command(npuprof.program, npuprof.env | {"NPUPROF_URL": url})

        assert "HTTP 501, and not as npuprofd" in command("status", status=1).stderr


def test_the_token_is_sent_and_loopback_takes_no_proxy(npuprof, start_daemon, closed_url, tmp_path):
    token = "0123456789abcdef" * 2
    (tmp_path / "token").write_text(token + "\n")
    (tmp_path / "token").chmod(0o600)
    daemon = start_daemon(args=["--token-file", tmp_path / "token"])
    proxied = {"http_proxy": closed_url, "ALL_PROXY": closed_url, "no_proxy": "", "NO_PROXY": ""}

    assert "NPUPROF_TOKEN" in npuprof.using(daemon)("sessions", status=1).stderr
    assert npuprof.using(daemon, NPUPROF_TOKEN=token, **proxied).json("sessions")["sessions"] == []
    two_lines = npuprof.using(daemon, NPUPROF_TOKEN=token + "\nX: y")
    assert "single line" in two_lines("sessions", status=1).stderr


def test_output_that_cannot_be_written_is_a_failure(npuprof):
    with open("/dev/full", "w") as full:
        result = subprocess.run(npuprof.words("--help"), stdout=full, stderr=subprocess.PIPE)

    assert (result.returncode, b"No space left" in result.stderr) == (1, True)


@pytest.mark.parametrize(
    ("command", "status"),
    [
        (["true"], 0),
        (["sh", "-c", "exit 7"], 7),
        (["sh", "-c", "kill -9 $$"], 137),
        (["no-such-program"], 127),
        (["/dev/null"], 126),
    ],
)
def test_run_always_stops_and_passes_the_status_on(cli, daemon, command, status):
    summary = cli.json("run", "--name", "job", *command, status=status)

    assert (summary["session"]["name"], summary["session"]["state"]) == ("job", "complete")
    assert daemon.get("/status")["state"] == "idle"


def test_run_keeps_the_commands_options_and_streams(cli):
    script = 'cat; echo "$@"; npuprof status'
    words = ["--", "sh", "-c", script, "sh", "--help", "--json"]

    assert cli("run", *words, input="in\n").stdout.startswith(
        "in\n--help --json\nState    recording\n"
    )
    assert "in\n--help --json\n" in cli("run", "--json", *words, input="in\n").stderr


def test_run_does_nothing_if_the_window_cannot_open(cli, daemon, tmp_path):
    daemon.start()
    cli("run", "--", "touch", tmp_path / "ran", status=1)

    assert not (tmp_path / "ran").exists()
    assert daemon.get("/status")["state"] == "recording"


def test_run_stops_only_its_own_session(cli, daemon):
    script = "npuprof stop && npuprof start --name theirs"
    summary = cli.json("run", "--name", "ours", "--", "sh", "-c", script)

    assert summary["session"]["name"] == "ours"
    assert daemon.get("/status")["session"]["name"] == "theirs"


def test_run_fails_if_the_stop_does(cli):
    script = "npuprof stop && npuprof rm latest && exit $0"

    cli("run", "--", "sh", "-c", script, "0", status=1)
    cli("run", "--", "sh", "-c", script, "9", status=9)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP, "ctrl-c"])
def test_run_hands_a_signal_on_once_and_stops(cli, daemon, number):
    keyboard, terminal = pty.openpty()
    words = cli.words("run", "--", sys.executable, "-c", AWAITS_SIGNAL)
    with subprocess.Popen(
        ["env", "--default-signal", "setsid", "--ctty", *words],
        env=cli.env,
        stdin=terminal,
        stdout=subprocess.PIPE,
        text=True,
    ) as process:
        assert process.stdout.readline() == "ready\n"
        if number == "ctrl-c":
            os.write(keyboard, b"\x03")
        else:
            process.send_signal(number)
        heard, *summary = process.stdout.readlines()
    os.close(keyboard)
    os.close(terminal)

    first = f"{signal.SIGINT:d} 0" if number == "ctrl-c" else f"{number:d} {process.pid}"
    assert heard == f"{first} False\n"
    assert process.returncode == 42
    assert summary[0].startswith("Session")
    assert daemon.get("/status")["state"] == "idle"


@pytest.mark.parametrize("verb", ["show", "diagnose"])
def test_a_finding_has_its_local_time_of_day(npuprof, captures, verb):
    summary = captures["alpha"].summary
    opened = datetime.fromisoformat(summary["session"]["started_at"].replace("Z", "+00:00"))
    began = opened + timedelta(hours=8, seconds=summary["findings"][0]["start_s"])
    in_china = type(npuprof)(npuprof.program, npuprof.env | {"TZ": "CST-8"})
    shown = in_china(verb, captures["alpha"].path).stdout

    assert summary["session"]["id"] in shown
    assert f" at {began:%H:%M:%S}, from " in shown


@pytest.mark.parametrize("folder", ["./prof_dir", "prof_dir"])
def test_a_folder_with_one_session_below_it_is_that_session(
    cli, npuprof, captures, tmp_path, folder
):
    (tmp_path / "prof_dir/0710-1733").mkdir(parents=True)
    shutil.copy(captures["alpha"].path, tmp_path / "prof_dir/0710-1733/session.db")

    for command in cli, npuprof:
        assert command.json("show", folder, cwd=tmp_path)["session"]["name"] == "alpha"
        assert command.json("diagnose", folder, cwd=tmp_path)["checked"]
        assert command.json("sql", folder, "SELECT 1 AS n", cwd=tmp_path) == [{"n": 1}]


def test_import_says_when_there_is_a_session_already(npuprof, captures, tmp_path):
    (tmp_path / "prof_dir").mkdir()
    session = shutil.copy(captures["alpha"].path, tmp_path / "prof_dir/session.db")

    for path in session, tmp_path / "prof_dir":
        refusal = npuprof("import", path, "-o", tmp_path / "out.db", status=1).stderr
        assert f"{session} is a session already" in refusal


def test_an_operator_profile_takes_the_words_of_the_manual(npuprof, tmp_path):
    session, table = tmp_path / "a.db", write(tmp_path / "kernel_details.csv", kernel_table())
    npuprof("import", f"--input-path={table}", "-o", session)

    by_json_name = npuprof("operators", session, "--csv", "by_type").stdout
    assert by_json_name == npuprof("operators", session, "--csv", "op_statistic").stdout
    without_csv = {"profiles", "ranks", "models", "cut_tables"}
    for name in set(npuprof.json("operators", session)) - without_csv:
        npuprof("operators", session, "--csv", name)
    assert "no operator fits" in npuprof("operators", session, "--step", "77").stderr
    assert not npuprof("operators", session).stderr
    assert "Requests" not in npuprof("export", "-i", session, "-o", tmp_path / "out").stdout


def test_requests_in_flight_at_the_end_are_shown_with_their_age(cli, daemon, start_agent):
    agent = start_agent(daemon)
    daemon.wait_for_agents(1)
    daemon.start()
    agent.run("npuprof.request_arrived('a', 1); npuprof.request_tokens('a', 1)")
    agent.run("npuprof.request_arrived('b', 1)")
    shown = cli("stop").stdout

    assert "Unfinished  2 in flight at the end, the oldest for " in shown
    assert "Waiting     1 without a token" in shown
