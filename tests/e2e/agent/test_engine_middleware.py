"""What the adapters put around an engine's HTTP server, tried on small applications."""

import json

import pytest

from harness import ROOT, wait_until

SERVER = """
    import asyncio
    from pathlib import Path
    from npuprof.engines import asgi

    def call(app, path, body=b""):
        scope = {"type": "http", "method": "POST", "path": path, "query_string": b""}
        sent = []

        async def receive():
            return {"type": "http.request", "body": body}

        async def send(message):
            sent.append(message)

        asyncio.run(app(scope, receive, send))
        return sent and (sent[0]["status"], json.loads(sent[1]["body"]))

    async def no_such_route(scope, receive, send):
        await send({"type": "http.response.start", "status": 404})
"""


@pytest.fixture
def post(agent, tmp_path):
    agent.run(SERVER)
    agent.run(f"app = asgi.ProfileRoutes(no_such_route, Path({str(tmp_path)!r}))")
    return lambda path, body="": agent.run(f"result = call(app, {path!r}, {body.encode()!r})")


def test_only_a_calls_first_turn_arrives_with_it(agent):
    agent.run(SERVER)
    before, first, sample, later_turn, after, outside = agent.run("""
        async def chat(*_):
            result.append(asgi.arrival_ns("first", set()))
            result.append(asgi.arrival_ns("sample", {"first"}))
            result.append(asgi.arrival_ns("after a tool", {"of another call"}))

        result = [time.monotonic_ns()]
        call(asgi.StampArrival(chat), "/v1/responses")
        result += time.monotonic_ns(), asgi.arrival_ns("offline", set())
    """)
    assert before <= first == sample <= after
    assert later_turn is outside is None


def test_only_parameters_leave_the_engine(daemon, post, tmp_path):
    body = {"name": "run", "prompt": "private " * 100_000, "model": "m"}
    status, started = post("/start_profile", json.dumps(body))
    assert status == 200
    assert "these fields of the body were ignored: prompt, model" in started["warnings"]

    status, stopped = post("/stop_profile")
    assert (status, stopped["session"]["name"]) == (200, "run")
    [saved] = tmp_path.glob("*/session.db")
    assert stopped["saved_to"] == str(saved)
    assert b"private" not in saved.read_bytes()


@pytest.mark.parametrize("body", ["{", "[]", "[" * 100_000], ids=["cut", "list", "deep"])
def test_a_body_that_is_no_object_opens_nothing(daemon, post, body):
    status, reply = post("/start_profile", body)
    assert (status, reply["error"]["code"]) == (400, "bad_json")
    assert daemon.get("/sessions")["sessions"] == []


def test_an_engines_route_takes_each_of_the_daemons_parameters(agent):
    route = json.loads((ROOT / "proto/openapi.json").read_text())["paths"]["/start_profile"]["post"]
    names = {parameter["$ref"].rpartition("/")[2] for parameter in route["parameters"]}

    carried = agent.run("from npuprof.engines import windows; result = windows.PARAMETERS")
    assert set(carried) == names - {"instances"}


@pytest.mark.parametrize(
    "routes", ["asgi.ProfileRoutes", "profile._Routes"], ids=["vllm", "sglang"]
)
def test_a_rate_of_zero_reaches_the_daemon(daemon, agent, post, tmp_path, routes):
    def metrics():
        return {metric for [metric] in daemon.sql("SELECT DISTINCT metric FROM samples")}

    agent.run("from npuprof.engines.sglang import profile")
    agent.run(f"app = {routes}(no_such_route, Path({str(tmp_path)!r}))")
    thinned = {"host.memory_used_mib", "npu.hbm_used_mib"}

    assert post("/start_profile")[0] == 200
    wait_until(lambda: thinned <= metrics())
    post("/stop_profile")
    others = metrics() - thinned - {"host.cpu_pct", "npu.ddr_used_mib"}

    assert post("/start_profile", '{"host_usage_hz": 0, "npu_memory_hz": 0}')[0] == 200
    wait_until(lambda: {"host", "npu"} <= {metric.split(".")[0] for metric in metrics() & others})
    post("/stop_profile")
    assert not thinned & metrics()
