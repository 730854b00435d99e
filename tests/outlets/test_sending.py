import gzip
import json
import os
import subprocess
import sys
import threading
import time
import zlib
from email.utils import formatdate
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.proto.collector.trace.v1 import trace_service_pb2 as otlp
from opentelemetry.sdk.resources import OTELResourceDetector
from sample_runs import healthy, looping, save

import loudly
from loudly.cli.main import main
from loudly.outlets.otlp import delivery, endpoint, request, sending
from loudly.outlets.post import posted
from loudly.render.otlp import to_otlp_protobuf
from loudly.render.spans import spans_of
from loudly.rules.stored_run import check_run
from loudly.settings import SettingsError
from loudly.trace.runfile import read_run

OTEL = "OTEL_EXPORTER_OTLP_"


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        server = self.server
        if int(self.headers["Content-Length"]) > server.limit:
            # Hangs up with the body unread, as many servers do.
            self.send_error(413)
            return
        body = self.rfile.read(int(self.headers["Content-Length"]))
        unpack = {"gzip": gzip.decompress, "deflate": zlib.decompress, None: bytes}
        body = unpack[self.headers["Content-Encoding"]](body)
        server.requests.append((self.path, self.headers, body))
        if server.hangs:
            server.released.wait(60)
            return
        status, headers, content = server.answers.pop(0) if server.answers else (200, {}, b"")
        if server.poison and server.poison in body:
            status = 503
        if status == 200 and self.headers["Content-Type"] == "application/x-protobuf":
            (resource,) = otlp.ExportTraceServiceRequest.FromString(body).resource_spans
            server.services.add(resource.resource.attributes[0].value.string_value)
            server.spans += resource.scope_spans[0].spans
        self.send_response(status)
        for name, value in {**headers, "Content-Length": str(len(content))}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(content)

    def log_message(self, *_):
        pass


@pytest.fixture
def server(monkeypatch):
    for name in list(os.environ):
        if name.startswith(("OTEL_", "LOUDLY_SEND")) or name.lower().endswith("_proxy"):
            monkeypatch.delenv(name)
    endpoint._warn_once.cache_clear()
    monkeypatch.setattr(request, "_FIRST_PAUSE", 0.001)
    monkeypatch.setattr(sending, "_POLL_SECONDS", 0.02)
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as made:
        made.requests, made.answers, made.spans, made.services = [], [], [], set()
        made.hangs, made.released = False, threading.Event()
        made.limit, made.poison = float("inf"), None
        made.url = f"http://127.0.0.1:{made.server_port}"
        threading.Thread(target=made.serve_forever, args=(0.01,), daemon=True).start()
        yield made
        made.released.set()
        made.shutdown()


@pytest.fixture
def path(tmp_path):
    return save(looping(), tmp_path / "runs")


def expected(path):
    run = read_run(path)
    return [span.span_id for span in spans_of(run, check_run(run))]


def received(server):
    return [span.span_id.hex() for span in server.spans]


def until(condition):
    deadline = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def test_a_growing_file_arrives_once_through_an_outage(server, path, caplog):
    whole, wanted = path.read_bytes(), expected(path)
    path.write_bytes(whole[: len(whole) // 2])
    server.answers = [(503, {}, b""), (429, {}, b"")]
    sender = sending.start(path, server.url)
    until(lambda: server.spans)
    assert len(server.spans) < len(wanted)
    with path.open("ab") as file:
        file.write(whole[len(whole) // 2 :])
    sender.finish()
    assert sender.done.wait(30)
    assert received(server) == wanted
    assert "finding" in [event.name for event in server.spans[-1].events]
    assert caplog.text.count("cannot send") == 1


def test_a_live_run_leaves_nothing_for_export(server, monkeypatch):
    monkeypatch.setenv(OTEL + "ENDPOINT", server.url)
    with loudly.AgentTrace("quiet") as trace:
        trace.log("model", tokens=5)
    with loudly.AgentTrace("nightly", send=True) as trace:
        trace.log("model", tokens=5, reply="long " * 500)
    until(lambda: all(sender.done.is_set() for sender in sending._courier.senders.copy()) and server.spans)
    assert (server.services, server.spans[-1].parent_span_id) == ({"nightly"}, b"")
    before = len(server.requests)
    assert main(["export", trace.run_id, "--to", server.url]) == 0
    assert len(server.requests) == before


def test_export_goes_on_where_it_stopped(server, path, monkeypatch):
    monkeypatch.setattr(delivery, "BATCH_SPANS", 2)
    command = ["export", str(path), "--to", server.url]
    server.answers = [(200, {}, b"")] + [(503, {}, b"")] * 5
    assert main(command) == 2
    assert len(server.spans) == 2
    assert main(command) == main(command) == 0
    assert received(server) == expected(path)
    assert main([*command, "--again"]) == main([*command[:-1], server.url + "/other"]) == 0
    assert received(server) == expected(path) * 3


def test_a_crashed_run_is_sent_with_its_root(server, tmp_path):
    path = save(healthy(), tmp_path / "runs")
    path.write_bytes(b"".join(path.read_bytes().splitlines(keepends=True)[:3]))
    assert main(["export", str(path), "--to", server.url]) == 0
    assert (server.spans[-1].parent_span_id, server.spans[-1].status.code) == (b"", 2)


@pytest.mark.parametrize("status", [302, 307, 400, 401, 404, 500])
def test_other_refusals_are_neither_retried_nor_followed(status, server, path, capsys):
    server.answers = [(status, {"Location": server.url + "/elsewhere"}, b"")]
    assert main(["export", str(path), "--to", server.url + "?key=hidden"]) == 2
    said = capsys.readouterr().err
    assert (len(server.requests), f"HTTP {status}" in said, "hidden" in said) == (1, True, False)


def test_a_request_that_is_too_large_is_split(server, path, monkeypatch):
    monkeypatch.setenv(OTEL + "COMPRESSION", "none")
    run = read_run(path)
    server.limit = max(len(to_otlp_protobuf([span], run.start.job)) for span in spans_of(run, check_run(run)))
    command = ["export", str(path), "--to", server.url]
    assert main(command) == main(command) == 0
    assert received(server) == expected(path)
    sender = sending.start(path, server.url + "/live")
    sender.finish()
    assert sender.done.wait(30)
    assert received(server) == expected(path) * 2


def test_a_span_that_is_too_large_is_reported_and_the_others_go(server, path, monkeypatch, capsys):
    monkeypatch.setenv(OTEL + "COMPRESSION", "none")
    run = read_run(path)
    sizes = {s.span_id: len(to_otlp_protobuf([s], run.start.job)) for s in spans_of(run, check_run(run))}
    server.limit = max(sizes.values()) - 1
    assert main(["export", str(path), "--to", server.url]) == 2
    assert received(server) == [span for span, size in sizes.items() if size <= server.limit]
    assert "one span alone" in capsys.readouterr().err


def test_an_answer_that_comes_before_the_body_is_sent_is_heard(server):
    server.limit = 0
    with posted(server.url, bytes(30_000_000), {}, 30) as answer:
        assert answer.status == 413


def test_a_run_that_always_fails_holds_up_no_other_and_no_thread_is_left(server):
    server.poison = b"cursed"
    for job in ("cursed", "fine"):
        with loudly.AgentTrace(job, send=server.url) as trace:
            trace.log("model", tokens=5)
    until(lambda: server.services == {"fine"})
    server.poison = None
    until(lambda: "loudly-send" not in [thread.name for thread in threading.enumerate()])
    assert server.services == {"cursed", "fine"}


def test_export_reaches_the_exact_address_of_the_variable(server, path, monkeypatch):
    monkeypatch.setenv(OTEL + "TRACES_ENDPOINT", server.url + "/exact")
    assert main(["export", str(path), "--to", server.url + "/exact"]) == 0
    assert [route for route, _, _ in server.requests] == ["/exact"]


def test_a_settings_file_sends_live_runs_only_and_a_keyword_overrides_it(server, path, tmp_path):
    (tmp_path / "loudly.toml").write_text(f'send = "{server.url}"\nalerts = ["{server.url}/hook"]')
    for command in ("check", "show", "export", "import"):
        assert main([command, str(path)]) in (0, 1)
    for job, send in (("private", False), ("shared", None)):
        with loudly.AgentTrace(job, send=send) as trace:
            trace.log("model", tokens=5)
    until(lambda: server.spans and not sending._courier.senders)
    assert server.services == {"shared"}
    assert {route for route, _, _ in server.requests} == {"/v1/traces"}


def test_a_partial_success_is_not_noted_as_delivered(server, path, capsys):
    partial = otlp.ExportTraceServiceResponse(partial_success={"rejected_spans": 1})
    server.answers = [(200, {}, partial.SerializeToString())]
    assert [main(["export", str(path), "--to", server.url]) for _ in range(2)] == [2, 0]
    assert "rejected 1 of" in capsys.readouterr().err
    assert len(server.requests) == 2


@pytest.mark.parametrize("as_date", [False, True])
def test_retry_after_is_honoured(as_date, server):
    server.answers = [(429, {"Retry-After": formatdate(time.time() + 600) if as_date else "600"}, b"")]
    with pytest.raises(request.Undelivered) as caught:
        request.post(sending.endpoint(server.url), [], "job")
    assert 500 < caught.value.pause(1) <= 600


def test_the_standard_variables_shape_the_request(server, path, monkeypatch):
    given = {"PROTOCOL": "http/json", "COMPRESSION": "none", "HEADERS": "x-team=a%20b, x-key=c=="}
    for name, value in (given | {"TRACES_ENDPOINT": server.url + "/exact", "TIMEOUT": "20000"}).items():
        monkeypatch.setenv(OTEL + name, value)
    monkeypatch.setenv("LOUDLY_SEND_TOKEN", "token")
    sender = sending.start(path, True)
    sender.finish()
    assert sender.done.wait(30)
    route, headers, body = server.requests[0]
    assert (route, sender.to.timeout, headers["Content-Encoding"]) == ("/exact", 20, None)
    assert [headers[name] for name in ("x-team", "x-key", "authorization")] == ["a b", "c==", "Bearer token"]
    assert json.loads(body)["resourceSpans"][0]["scopeSpans"][0]["spans"][0]["spanId"] == expected(path)[0]


def live_run(send, **logged):
    with loudly.AgentTrace("job", send=send) as trace:
        trace.log("model", tokens=5, **logged)
    until(lambda: not sending._courier.senders)
    return trace


@pytest.mark.parametrize(
    ("value", "seconds"),
    [("30", 30), ("2.5", 2.5), (" 1e1 ", 10), ("", 10), ("0", 3600), ("inf", 3600), ("5000", 5), ("nan", 10)],
)
def test_a_timeout_is_in_seconds(value, seconds, server, monkeypatch):
    monkeypatch.setenv(OTEL + "TIMEOUT", value)
    assert sending.endpoint(server.url).timeout == seconds
    live_run(server.url)
    assert server.services == {"job"}


@pytest.mark.parametrize(
    "variables",
    [
        {"COMPRESSION": " Deflate"},
        {"COMPRESSION": "GZIP", "TRACES_COMPRESSION": ""},
        {"COMPRESSION": "gzip", "TRACES_COMPRESSION": "none"},
        {"COMPRESSION": "zstd", "TIMEOUT": "5s", "PROTOCOL": "grpc"},
        {"HEADERS": "X-A = b%20c ,,broken, x-b=50%25 off,x-c=,=d,x-d=caf%C3%A9"},
        {"HEADERS": "x-a=1,x-b=2", "TRACES_HEADERS": "x-b=3"},
        {"ENDPOINT": "http://me:p%40ss@HOST/base/"},
        {"TRACES_ENDPOINT": "http://HOST/exact", "CERTIFICATE": "absent.pem"},
    ],
    ids=str,
)
def test_a_request_is_shaped_as_pythons_own_exporter_shapes_it(variables, server, monkeypatch):
    for name, value in ({"ENDPOINT": server.url, "COMPRESSION": "none"} | variables).items():
        monkeypatch.setenv(OTEL + name, value.replace("HOST", server.url.removeprefix("http://")))
    live_run(True)
    server.answers = [(202, {}, b"")]
    exporter = OTLPSpanExporter()
    assert exporter.export([]).name == "SUCCESS"
    exporter.shutdown()
    names = ("content-type", "content-encoding", "authorization", "x-a", "x-b", "x-c", "x-d")
    ours, *_, theirs = ((route, *map(headers.get, names)) for route, headers, _ in server.requests)
    assert ours == theirs


@pytest.mark.parametrize(
    ("name", "value", "said", "arrives"),
    [
        ("PROTOCOL", "grpc", "gRPC", True),
        ("COMPRESSION", "hidden", "gzip, deflate or none", True),
        ("TIMEOUT", "-1", "seconds", True),
        ("HEADERS", "key=hidden%0D%0Ab", "entry 1", True),
        ("CERTIFICATE", "hidden.pem", "PEM", False),
        ("ENDPOINT", "hidden:4317", "http or https", False),
    ],
)
def test_a_bad_variable_is_named_and_never_raises(name, value, said, arrives, server, monkeypatch, caplog):
    monkeypatch.setenv(OTEL + "ENDPOINT", server.url if arrives else server.url.replace("http", "https"))
    monkeypatch.setenv(OTEL + name, value)
    live_run(True)
    [warning] = caplog.messages
    assert OTEL + name in warning and said in warning and "hidden" not in warning
    assert bool(server.spans) == arrives


@pytest.mark.parametrize(
    ("url", "said"), [("127.0.0.1:1", "http or https"), ("http://me:x@127.0.0.1", "login")]
)
def test_a_bad_url_of_loudlys_own_is_an_error(url, said, server):
    with pytest.raises(SettingsError, match=said):
        loudly.AgentTrace("job", send=url)


@pytest.mark.parametrize(("value", "arrives"), [(" True", False), ("false", True), ("1", True), ("", True)])
def test_a_disabled_sdk_stops_live_sending_but_not_an_export(value, arrives, server, monkeypatch):
    monkeypatch.setenv("OTEL_SDK_DISABLED", value)
    trace = live_run(server.url)
    assert bool(server.requests) == arrives
    assert main(["export", trace.run_id, "--to", server.url]) == 0
    assert server.services == {"job"}


def test_resource_attributes_travel_and_the_job_stays_the_service(server, monkeypatch):
    monkeypatch.setenv("OTEL_RESOURCE_ATTRIBUTES", "team = a%2Cb ,broken,rule=x=y,service.name=other,")
    live_run(server.url)
    [batch] = otlp.ExportTraceServiceRequest.FromString(server.requests[0][2]).resource_spans
    sent = {pair.key: pair.value.string_value for pair in batch.resource.attributes}
    assert sent == {**OTELResourceDetector().detect().attributes, "service.name": "job"}
    assert sent["team"] == "a,b"


@pytest.mark.parametrize(
    ("model", "provider"),
    [
        ("o3-mini", "openai"),
        ("claude-sonnet-4-5", "anthropic"),
        ("us.anthropic.claude-sonnet-4-5-v1:0", "aws.bedrock"),
        ("vertex_ai/claude-sonnet-4-5", "gcp.vertex_ai"),
        ("google-gla:gemini-2.5-pro", "gcp.gemini"),
        ("gpt-oss:20b", "unknown"),
    ],
)
def test_a_model_span_names_its_provider(model, provider, server):
    live_run(server.url, model=model)
    [call] = [span for span in server.spans if span.name.startswith("chat")]
    assert {pair.key: pair.value.string_value for pair in call.attributes}["gen_ai.provider.name"] == provider


def run_script(server, last):
    script = f"""
import loudly, multiprocessing, weakref
# As many libraries do. It puts the closing of forgotten traces last among the exit handlers.
weakref.finalize(loudly, int)
def job(name):
    with loudly.AgentTrace(name, send={server.url!r}) as trace:
        trace.log("model", tokens=5)
job("parent")
{last}
"""
    return subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, timeout=40, check=True
    )


def test_a_hanging_server_does_not_hold_the_process(server, monkeypatch):
    monkeypatch.setenv(OTEL + "TIMEOUT", "600000")
    server.hangs = True
    assert run_script(server, "job('second')").stderr.count("cannot send") == 1


def test_a_trace_that_is_never_closed_is_sent_whole_at_exit(server):
    run_script(server, f"trace = loudly.AgentTrace('open', send={server.url!r})")
    assert (server.services, [span.parent_span_id for span in server.spans].count(b"")) == (
        {"parent", "open"},
        2,
    )


@pytest.mark.skipif(sys.platform != "linux", reason="needs a safe fork")
def test_a_forked_child_sends_its_own_runs(server):
    run_script(server, "multiprocessing.get_context('fork').Process(target=job, args=['child']).start()")
    assert server.services == {"parent", "child"}
    assert len({(span.trace_id, span.span_id) for span in server.spans}) == len(server.spans)
