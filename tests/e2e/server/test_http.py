"""How parameters arrive, and what a mistake gets."""

import shutil
import subprocess
from urllib.parse import unquote_plus

import pytest

from harness import wait_until

FORM = {"Content-Type": "application/x-www-form-urlencoded"}


@pytest.mark.parametrize(
    ("path", "body"),
    [
        ("/start_profile?name=a+%26+%E6%98%87&labels=k%3Dv&sample_hz=2", None),
        ("/start_profile", '{"name": "a & 昇", "labels": {"k": "v"}, "sample_hz": "2"}'),
        ("/start_profile", '\ufeff {"name": "a & 昇", "labels": {"k": "v"}, "delay": null}\r\n'),
        ("/start_profile", "name=a+%26+昇&labels=k=v\n"),
        ("/start_profile?name=a+%26+%E6%98%87", '{"name": "overridden", "labels": "k=v"}'),
    ],
)
def test_parameters_come_from_the_query_a_json_body_or_a_form(daemon, agent, path, body):
    reply = daemon.request("POST", path, body, FORM).json

    assert (reply["session"]["name"], reply["session"]["labels"]) == ("a & 昇", {"k": "v"})
    assert reply["warnings"] == []


@pytest.mark.parametrize("typed", ["100%", "5%2", "%zz", "50%+1", "%-1", "a%2Bb+c", "%2541"])
def test_a_form_is_decoded_as_a_browser_would(daemon, typed):
    reply = daemon.request("POST", "/start_profile", f"name={typed}", FORM).json

    assert reply["session"]["name"] == unquote_plus(typed)


def test_a_load_testers_completion_request_is_taken_and_never_kept(daemon):
    body = {"model": "m", "prompt": "SECRET\0" * 100_000, "seed": 2**70, "stream": True}
    started = daemon.ok("POST", "/start_profile", body)
    stopped = daemon.ok("POST", "/stop_profile", body)
    broken = daemon.request("POST", "/start_profile", '{"prompt": SECRET}')

    assert "'prompt'" in started.json["warnings"][0]
    assert "'prompt'" in stopped.json["warnings"][0]
    for text in started.body, stopped.body, broken.body, daemon.download("session.db"):
        assert b"SECRET" not in text
    assert "SECRET" not in daemon.log


MISTAKES = [
    ("POST", "/stop_profile", '{"name": ', 400, "not valid JSON"),
    ("POST", "/stop_profile", "[1]", 400, "JSON object"),
    ("POST", "/stop_profile", "just words", 400, "neither a JSON object nor a form"),
    ("POST", "/start_profile", "name=a%00b", 400, "neither a JSON object nor a form"),
    ("POST", "/stop_profile?verbose=1", None, 400, "unknown parameter 'verbose'"),
    ("POST", "/stop_profile", {"ttft_limit": []}, 400, "'ttft_limit' must be a time"),
    ("POST", "/start_profile", {"name": 5}, 400, "'name' must be text"),
    ("POST", "/start_profile", {"labels": {"k": 1}}, 400, "'labels' must be"),
    ("POST", "/start_profile?sample_hz=51", None, 400, "from 1 to 50"),
    ("POST", "/start_profile?duration=soon", None, 400, "500ms"),
    ("POST", "/start_profile?level=deep", None, 400, "one of: service"),
    ("POST", "/start_profile?name=%ff", None, 400, "UTF-8"),
    ("POST", "/start_profile?name=a%00b", None, 400, "NUL"),
    ("POST", "/start_profile", None, 409, "is open"),
    ("GET", "/stop_profile", None, 405, "takes POST"),
    ("PUT", "/sessions/latest", None, 405, "takes GET, POST, DELETE"),
    ("GET", "/stop", None, 404, "/openapi.json"),
    ("GET", "/sessions/absent/summary", None, 404, "no session 'absent'"),
    ("GET", "/sessions/absent/trace_view.json", None, 404, "no session 'absent'"),
    ("GET", "/sessions/latest/diagnose", None, 404, "a session has summary, timeline, findings"),
    ("DELETE", "/sessions/..%2flock", None, 404, "nothing at"),
    ("GET", "/sessions/latest/requests?limit=-1", None, 400, "'limit'"),
]


def test_each_mistake_is_named_and_leaves_the_open_capture_alone(daemon, agent):
    session = daemon.start()["session"]["id"]
    for method, path, body, status, words in MISTAKES:
        reply = daemon.request(method, path, body)
        assert reply.status == status, (path, reply.body)
        assert words in reply.error["message"]
        assert (status == 405) == ("Allow" in reply.headers)
        agent.run("npuprof.counter('alive', 1)")
    summary = daemon.stop()

    assert (summary["session"]["id"], summary["session"]["stop_reason"]) == (session, "request")
    assert summary["receipt"]["events"]["stored"] == len(MISTAKES)


def test_agents_are_listed_as_the_host_knows_them(daemon, start_agent):
    agent = start_agent(daemon, instance="llama", role="worker", rank=3)
    agent.run("npuprof.describe('device', 5)")

    [listed] = wait_until(lambda: [a for a in daemon.get("/agents")["agents"] if a["device"]])
    expected = {"pid": agent.pid, "instance": "llama", "role": "worker", "rank": 3, "device": 5}
    assert expected.items() <= listed.items()


def test_replies_match_the_openapi_document(daemon, agent, tmp_path):
    program = shutil.which("schemathesis") or pytest.skip("needs schemathesis")
    daemon.start()
    agent.run("npuprof.request_arrived('r', 1); npuprof.batch_begin([('r', 1, 1, True)])")
    daemon.stop()
    daemon.post("/sessions/latest/pin")
    checks = "not_a_server_error,status_code_conformance,content_type_conformance,"
    checks += "response_schema_conformance"

    for selection in "--include-method=GET", "--exclude-method=GET":  # read before it is deleted
        command = [program, "run", f"{daemon.url}/openapi.json", selection, f"--checks={checks}"]
        command += ["--max-examples=8", "--seed=1", "--phases=examples,fuzzing"]
        command += ["--suppress-health-check=all"]
        run = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
        assert run.returncode == 0, run.stdout
