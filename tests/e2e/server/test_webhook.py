"""The webhook: what it sends, when it tries again, and that its URL stays a secret."""

import base64
import contextlib
import datetime
import socket
import subprocess
import time
from pathlib import Path

import pytest

from faults import reload
from harness import wait_until
from scrapes import Scrape
from triggering import Receiver, scripted_node, triggered

CONFIG = "triggers = none\ntrigger_ttft = 1s\ntrigger_delay = 0\n"
SECRET = "s3cr3t"


@pytest.fixture
def fire(start_daemon, start_agent):
    def run(url, timeout="60s", more=""):
        config = f"{CONFIG}webhook = {url}\nwebhook_timeout = {timeout}\n{more}"
        daemon, agent = scripted_node(start_daemon, start_agent, config)
        agent.run("wait(100)")
        return daemon

    return run


def outcome(daemon):
    def tally():
        found = daemon.get("/recorder")["webhook"]
        return found["sent"] + found["failed"] and found

    return wait_until(tally, "the webhook's outcome")


def helpers_of(daemon):
    for process in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):  # any other may end meanwhile
            if f"(npuprof-webhook) S {daemon.process.pid} " in (process / "stat").read_text():
                yield process


def with_secrets(url):
    return url.replace("//", f"//user:{SECRET}@") + f"/hook/{SECRET}?token={SECRET}"


def assert_secret_kept(daemon):
    triggered(daemon)
    routes = "/status", "/recorder", "/metrics", "/sessions", "/sessions/latest/summary"
    texts = [daemon.ok("GET", route).body for route in routes]
    texts += [daemon.cli(verb).stdout.encode() for verb in ("status", "recorder")]
    daemon.terminate()
    texts += [path.read_bytes() for path in daemon.state.rglob("*") if path.is_file()]

    assert [text for text in [*texts, daemon.log.encode()] if SECRET.encode() in text] == []


def test_a_receiver_gets_what_alertmanager_would_send_it(fire):
    with Receiver() as receiver:
        before = time.time()
        daemon = fire(with_secrets(receiver.url))
        assert outcome(daemon) == {"sent": 1, "failed": 0, "problem": None}
    [(path, headers, message)] = receiver.posts
    [session], [alert] = triggered(daemon), message["alerts"]

    assert path == f"/hook/{SECRET}?token={SECRET}"
    assert headers["Content-Type"] == "application/json"
    assert base64.b64decode(headers["Authorization"].split()[1]).decode() == f"user:{SECRET}"
    assert (message["version"], message["status"], alert["status"]) == ("4", "firing", "firing")
    assert alert["labels"] == message["commonLabels"]
    assert alert["labels"] == {
        "alertname": "NpuprofTrigger",
        "instance": socket.gethostname(),
        "model": "model",
        "session": session["id"],
        "severity": "warning",
        "trigger": "ttft",
    }
    assert alert["annotations"] == {
        "summary": session["labels"]["ttft"],
        "description": daemon.get("/sessions/latest/findings")["verdict"],
    }
    began = datetime.datetime.fromisoformat(alert["startsAt"].replace("Z", "+00:00")).timestamp()
    assert before - 101 < began < time.time() - 99
    assert Scrape(daemon)("npuprof_webhook_messages_total", outcome="sent") == 1
    assert_secret_kept(daemon)


def test_alertmanager_gets_an_array_and_the_same_again_after_its_failure(fire):
    with Receiver([503]) as receiver:
        assert outcome(fire(f"{receiver.url}/prefix/api/v2/alerts"))["sent"] == 1
    [first], [second] = (body for _, _, body in receiver.posts)

    assert first == second
    assert set(first) == {"labels", "annotations", "startsAt"}


@pytest.mark.parametrize("status", [400, 302])
def test_a_refusal_or_a_redirection_is_final(fire, status):
    with Receiver([status]) as receiver:
        daemon = fire(with_secrets(receiver.url))
        problem = outcome(daemon)["problem"]

    assert problem.endswith(f"after 1 attempt: the receiver answered with status {status}")
    assert len(receiver.posts) == 1
    assert problem in daemon.get("/status")["warnings"]
    assert_secret_kept(daemon)


def test_a_silent_receiver_gets_four_attempts_with_a_deadline(fire):
    with Receiver([None] * 9) as receiver:
        daemon = fire(with_secrets(receiver.url), timeout="20ms")
        assert "after 4 attempts: no answer within webhook_timeout" in outcome(daemon)["problem"]

    assert len(receiver.posts) <= 4
    assert_secret_kept(daemon)


def test_the_daemon_goes_on_while_the_receiver_is_silent_and_no_process_shows_the_url(fire):
    with Receiver([None]) as receiver:
        daemon = fire(with_secrets(receiver.url))
        wait_until(lambda: receiver.posts)
        daemon.start()
        daemon.stop()
        [helper] = wait_until(lambda: list(helpers_of(daemon)))
        shown = (helper / "cmdline").read_bytes() + (helper / "environ").read_bytes()

        assert daemon.get("/recorder")["webhook"] == {"sent": 0, "failed": 0, "problem": None}
    assert SECRET.encode() not in shown


def test_an_alert_goes_out_though_no_session_could_be_saved(fire):
    with Receiver() as receiver:
        assert outcome(fire(receiver.url, more="min_free_space = 1000T"))["sent"] == 1
    [alert] = receiver.posts[0][2]["alerts"]

    assert "session" not in alert["labels"]
    assert "waited 100000 ms" in alert["annotations"]["summary"]


def test_the_url_can_be_in_a_file_as_an_editor_saves_it(start_daemon, start_agent, tmp_path):
    daemon, agent = scripted_node(start_daemon, start_agent, CONFIG)
    with Receiver() as receiver:
        (tmp_path / "url").write_bytes(f"\ufeff{receiver.url}/hook \r\n".encode())
        reload(daemon, f"recorder = 10m\n{CONFIG}webhook_file = {tmp_path}/url")
        agent.run("wait(2)")
        wait_until(lambda: receiver.posts)

    assert receiver.posts[0][0] == "/hook"


@pytest.mark.parametrize(
    "line",
    [
        f"webhook = file:///{SECRET}",
        f"webhook = 127.0.0.1/{SECRET}",
        f"webhook = http:///{SECRET}",
        f"webhook = http://127.0.0.1/{SECRET} more",
        f"webhook http://127.0.0.1/{SECRET}?a=b",
        f"webhook_file = http://127.0.0.1/{SECRET}",
    ],
)
def test_a_wrong_url_is_refused_and_not_repeated(start_daemon, line):
    daemon = start_daemon(launch=False, config=line, args=["--check"])
    checked = subprocess.run(daemon.command, capture_output=True, text=True, check=False)

    assert checked.returncode == 1
    assert "line 1" in checked.stderr and SECRET not in checked.stderr
