"""Requests as OTLP traces, read by OpenTelemetry's own message definitions."""

import base64
import http.server
import json
import shutil
import sqlite3
import threading
from contextlib import closing

import pytest
from google.protobuf import json_format
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.proto.trace.v1.trace_pb2 import Span, Status

from command import HOSTILE, Command
from harness import ROOT, query

KEPT = ROOT / "tests/sessions/format-1.db"  # make_session.py has its script
MS = 1_000_000
ID_BYTES = {"traceId": 16, "spanId": 8, "parentSpanId": 8}


def decode(line):
    """Protobuf's JSON has bytes in base64, and OTLP's in hex. Unknown fields are refused."""

    def rewrite_ids(fields):
        for key in ID_BYTES.keys() & fields.keys():
            raw = bytes.fromhex(fields[key])
            assert len(raw) == ID_BYTES[key]
            assert any(raw)
            fields[key] = base64.b64encode(raw).decode()
        return fields

    return json_format.ParseDict(
        json.loads(line, object_hook=rewrite_ids), ExportTraceServiceRequest()
    )


def plain(value):
    kind = value.WhichOneof("value")
    return (
        list(map(plain, value.array_value.values))
        if kind == "array_value"
        else getattr(value, kind)
    )


def attributes(owner):
    return {pair.key: plain(pair.value) for pair in owner.attributes}


def spans_of(lines):
    """Each with its resource's attributes."""
    return [
        (span, attributes(resource.resource))
        for line in lines
        for resource in decode(line).resource_spans
        for scope in resource.scope_spans
        for span in scope.spans
    ]


def roots(spans):
    return {attributes(s)["npuprof.request.id"]: s for s, _ in spans if not s.parent_span_id}


@pytest.fixture
def export(npuprof, tmp_path):
    def run(session, *words):
        npuprof("otlp", session, "-f", "-o", tmp_path / "traces.jsonl", *words)
        return (tmp_path / "traces.jsonl").read_bytes().splitlines()

    return run


def test_a_request_is_a_trace_with_the_genai_attributes_and_its_stages(export):
    spans = spans_of(export(KEPT))

    root = roots(spans)["request-3"]
    ((arrived_ns,),) = query(KEPT, "SELECT arrived_ns FROM requests WHERE id = 'request-3'")
    stages = [
        (
            s.name,
            s.start_time_unix_nano - arrived_ns,
            s.end_time_unix_nano - arrived_ns,
            s.parent_span_id,
        )
        for s, _ in spans
        if s.trace_id == root.trace_id
    ]
    assert stages == [
        ("text_completion model", 0, 55 * MS, b""),
        ("queue", 0, 15 * MS, root.span_id),
        ("prefill", 15 * MS, 25 * MS, root.span_id),
        ("decode", 25 * MS, 55 * MS, root.span_id),
    ]
    assert (root.kind, root.status.code) == (Span.SPAN_KIND_SERVER, Status.STATUS_CODE_UNSET)
    assert attributes(root) == {
        "gen_ai.operation.name": "text_completion",
        "gen_ai.provider.name": "scripted",
        "gen_ai.request.model": "model",
        "gen_ai.response.id": "request-3",
        "gen_ai.response.finish_reasons": ["length"],
        "gen_ai.usage.input_tokens": 23,
        "gen_ai.usage.output_tokens": 4,
        "gen_ai.latency.time_in_queue": 0.015,
        "gen_ai.latency.time_to_first_token": 0.025,
        "gen_ai.latency.e2e": 0.055,
        "npuprof.request.id": "request-3",
        "npuprof.request.outcome": "finished",
        "npuprof.request.preemptions": 0,
        "npuprof.request.time_per_output_token": 0.01,
    }
    assert spans[0][1] == {
        "service.name": "model",
        "host.name": "example",
        "npuprof.session.id": query(KEPT, "SELECT id FROM session")[0][0],
        "npuprof.session.name": "kept",
        "npuprof.label.purpose": "compatibility",
        "npuprof.simulated": True,
    }
    cut = attributes(roots(spans)["cut"])
    assert cut["npuprof.request.outcome"] == "partial"
    assert not {"gen_ai.latency.e2e", "gen_ai.usage.output_tokens"} & cut.keys()


def test_a_failure_is_an_error_and_text_stays_text(daemon, start_agent):
    agent = start_agent(daemon, instance=HOSTILE)
    daemon.wait_for_agents(1)
    daemon.start(labels={"who": HOSTILE})
    agent.run(f"""
        npuprof.request_arrived("chatcmpl-1-x", 9, caller_id={HOSTILE!r})
        npuprof.request_scheduled("chatcmpl-1-x", cached_tokens=5)
        npuprof.request_finished("chatcmpl-1-x", "error")
    """)
    daemon.stop()

    (root, resource), *_ = spans_of(daemon.download("otlp_traces.jsonl").splitlines())
    assert (root.name, root.status.code) == (f"chat {HOSTILE}", Status.STATUS_CODE_ERROR)
    assert resource["service.name"] == resource["npuprof.label.who"] == HOSTILE
    expected = {
        "error.type": "_OTHER",
        "gen_ai.response.id": HOSTILE,
        "gen_ai.usage.cache_read.input_tokens": 5,
    }
    assert expected.items() <= attributes(root).items()


def test_messages_are_cut_by_size_and_instance_and_ids_are_stable(export, captures):
    both = captures["both"].path
    lines = export(both, "--batch-size", 16)

    assert [len(roots(spans_of([line]))) for line in lines] == [16, 16, 8] * 2
    spans = spans_of(lines)
    assert spans == spans_of(export(both))
    assert len({span.span_id for span, _ in spans}) == len(spans)
    others = spans_of(export(captures["alpha"].path))
    assert len({span.trace_id for span, _ in spans + others}) == 120
    assert spans_of(export(both, "--instance", "beta")) == [
        pair for pair in spans if pair[1]["service.name"] == "beta"
    ]
    assert export(captures["idle"].path) == []


def test_a_range_selects_by_arrival(export):
    ((ns,),) = query(KEPT, "SELECT arrived_ns FROM request_rows WHERE name = 'request-1'")
    lines = export(KEPT, "--from", ns / 1e9 - 0.05, "--to", ns / 1e9 + 0.15)

    assert list(roots(spans_of(lines))) == ["request-1", "request-2"]


def test_a_failed_export_leaves_the_old_file(npuprof, tmp_path):
    session, output = shutil.copy(KEPT, tmp_path / "session.db"), tmp_path / "traces.jsonl"
    output.write_text("old")
    assert "-f replaces it" in npuprof("otlp", session, "-o", output, status=1).stderr
    with closing(sqlite3.connect(session)) as db:
        db.execute("DROP TABLE process_facts")

    assert "damaged" in npuprof("otlp", session, "-f", "-o", output, status=1).stderr
    assert output.read_text() == "old"
    assert sorted(tmp_path.iterdir()) == [session, output]


class Collector(http.server.BaseHTTPRequestHandler):
    """Gives the server's `answers` in turn, and then accepts."""

    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        self.server.posts.append((self.path, self.headers, body))
        status, reply, headers = (
            self.server.answers.pop(0) if self.server.answers else (200, {}, {})
        )
        reply = (reply if isinstance(reply, str) else json.dumps(reply)).encode()
        self.send_response(status)
        for header in (headers | {"Content-Length": len(reply)}).items():
            self.send_header(*header)
        self.end_headers()
        self.wfile.write(reply)


@pytest.fixture
def collector():
    with http.server.HTTPServer(("127.0.0.2", 0), Collector) as server:
        server.posts, server.answers = [], []
        server.url = f"http://127.0.0.2:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()


@pytest.fixture
def send(npuprof):
    def run(*words, status=0, **variables):
        env = {name: value for name, value in npuprof.env.items() if not name.startswith("OTEL_")}
        env |= {f"OTEL_EXPORTER_OTLP_{name}": value for name, value in variables.items()}
        return Command(npuprof.program, env)("otlp", KEPT, "--batch-size", 4, *words, status=status)

    return run


def test_no_loopback_address_goes_through_a_proxy(npuprof, collector, closed_url):
    env = {name: value for name, value in npuprof.env.items() if name.lower() != "no_proxy"}
    proxied = Command(npuprof.program, env | {"http_proxy": closed_url})

    proxied("otlp", KEPT, "--endpoint", collector.url, "--retries", 0)
    assert len(collector.posts) == 1


def test_a_busy_collector_gets_each_message_again(send, collector, export):
    collector.answers = [(200, {}, {}), (503, {"message": "queue is full"}, {"Retry-After": 1})]
    result = send("--endpoint", collector.url, "--header", "Authorization=Basic YTpi==", "--json")

    first, second = export(KEPT, "--batch-size", 4)
    assert [body.strip() for _, _, body in collector.posts] == [first, second, second]
    assert {(path, h["Content-Type"], h["Authorization"]) for path, h, _ in collector.posts} == {
        ("/v1/traces", "application/json", "Basic YTpi==")
    }
    assert "queue is full; trying again in 1.0 s" in result.stderr
    assert json.loads(result.stdout)["spans"] == len(spans_of([first, second]))


def test_opentelemetrys_variables_are_read(send, collector):
    send(ENDPOINT=collector.url + "/otlp/", HEADERS="a = one%20two%2C, b=2,")
    send(ENDPOINT=collector.url, TRACES_ENDPOINT=collector.url + "/exact", TRACES_HEADERS="a=3")

    assert [(path, h["a"], h["b"]) for path, h, _ in collector.posts[::2]] == [
        ("/otlp/v1/traces", "one two,", "2"),
        ("/exact", "3", None),
    ]


@pytest.mark.parametrize("count", ["3", 3])
def test_a_partial_success_is_counted_and_not_sent_again(send, collector, count):
    partial = {"partialSuccess": {"rejectedSpans": count, "errorMessage": "too old"}}
    collector.answers = [(200, partial, {})]

    result = send("--endpoint", collector.url, status=1)
    assert "rejected 3 of 23 spans: too old" in result.stderr
    assert len(collector.posts) == 2


@pytest.mark.parametrize(
    ("answer", "message"),
    [
        ((401, {"message": "no key"}, {}), "HTTP 401: no key; check --header"),
        ((413, "", {}), "HTTP 413; lower --batch-size"),
        ((307, "", {"Location": "/elsewhere"}), "HTTP 307; check the endpoint"),
        ((200, "<html>", {"Content-Type": "text/html"}), "did not answer as a collector does"),
    ],
)
def test_a_refusal_is_final_and_says_how_much_was_sent(send, collector, answer, message):
    collector.answers = [(200, {}, {}), answer]

    result = send("--endpoint", collector.url.replace("//", "//user:secret@"), status=1)
    assert message in result.stderr
    assert "only the first 15 spans" in result.stderr
    assert "secret" not in result.stderr
    assert len(collector.posts) == 2


def test_bad_settings_send_nothing(send, collector, closed_url):
    assert "--endpoint URL" in send(status=2).stderr
    assert "like http://" in send("--endpoint", "file:///traces", status=2).stderr
    for headers in "a=secret%0D%0Ab: c", "secret", "a b=secret":
        complaint = send(ENDPOINT=collector.url, HEADERS=headers, status=2).stderr
        assert "NAME=VALUE" in complaint
        assert "secret" not in complaint
    assert "no answer from" in send("--endpoint", closed_url, "--retries", 0, status=1).stderr
    assert collector.posts == []
