"""The receiver over real HTTP, on both stores."""

import gc
import gzip
import json
import random
import socket
import subprocess
import sys
import tracemalloc
import zlib
from contextlib import ExitStack
from functools import cache
from pathlib import Path

import pytest
import requests
from agent_makers import code_agent, make_tool
from doc_pages import python_under
from fleet_agents import wait_for
from google.protobuf.json_format import Parse
from google.rpc.status_pb2 import Status
from opentelemetry.exporter.otlp.proto.http import Compression
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import (
    ExportTraceServiceRequest,
    ExportTraceServiceResponse,
)
from receiving import (
    KEY,
    body_of,
    local_verdicts,
    post,
    send,
    settle,
    span,
    spans_of,
    stored_bytes,
    verdicts,
)
from span_story import story

import loudly
from loudly.cli.main import main
from loudly.receiver import assembly as receiver_assembly
from loudly.receiver import endpoint as receiver
from loudly.receiver import inbox as inbox_module
from loudly.receiver import intake as receiver_intake
from loudly.receiver import wire as receiver_wire
from loudly.receiver.inbox import Inbox
from loudly.receiver.wire import JSON, PROTOBUF
from loudly.rules.stored_run import check_run
from loudly.store.opening import open_store
from loudly.web.app import create_app

both_types = pytest.mark.parametrize("media_type", [PROTOBUF, JSON])


@pytest.fixture(params=["folder", "postgres"])
def location(request, tmp_path):
    return request.getfixturevalue("database_url") if request.param == "postgres" else str(tmp_path / "team")


@pytest.fixture
def store(location):
    return open_store(location)


@pytest.fixture
def server(serve, store):
    return serve(create_app(store))


def parsed(response, message, media_type):
    assert response.headers["Content-Type"] == media_type
    return Parse(response.text, message()) if media_type == JSON else message.FromString(response.content)


def refusal(response, media_type=JSON):
    assert ("Retry-After" in response.headers) == (response.status_code == 503)
    return response.status_code, parsed(response, Status, media_type).message


@cache
def three_runs():
    def fetch(item):
        return f"{item} costs 7"

    looping = code_agent(["print(fetch('fig'))"] * 4 + ["final_answer(7)"], [make_tool(fetch)])
    munging = code_agent(["final_answer(fetch('plum').split('costs ')[1])"], [make_tool(fetch)])
    return [*spans_of(story()), *spans_of(looping), *spans_of(munging)]


@both_types
def test_every_encoding_is_taken_and_answered_in_the_type_of_the_request(server, store, media_type):
    def in_two_members(body):
        return gzip.compress(body[:9]) + gzip.compress(body[9:])

    packers = [(None, bytes), ("identity", bytes), ("GZIP", gzip.compress), ("deflate", zlib.compress)]
    for trace, (encoding, pack) in enumerate([*packers, ("gzip", in_two_members)], 1):
        response = post(server, pack(body_of([span(trace)], media_type)), media_type, encoding)
        assert response.status_code == 200
        assert not parsed(response, ExportTraceServiceResponse, media_type).HasField("partial_success")
    settle(store)
    assert sorted(store.ids()) == [f"{trace:032x}" for trace in range(1, 6)]


@both_types
def test_an_empty_request_succeeds(site, media_type):
    for body, encoding in [(b"", None), (b"", "gzip"), (gzip.compress(b""), "gzip")]:
        assert post(site, body, media_type, encoding).status_code == 200
    assert post(site, body_of([], media_type), media_type).status_code == 200
    assert post(site, b"{}", "Application/JSON; charset=utf-8").status_code == 200
    assert open_store().count() == 0


@both_types
def test_bad_requests_get_a_status(site, media_type):
    good = body_of([span()], media_type)
    for body, encoding, status, words in [
        (good[:-3], None, 400, "not an OTLP export request"),
        (b"[" * 100_000, None, 400, "not an OTLP export request"),
        (good, "gzip", 400, "not gzip"),
        (good, "deflate", 400, "not deflate"),
        (gzip.compress(good)[:-9], "gzip", 400, "cut off"),
        (good, "br", 415, "gzip or deflate"),
        (gzip.compress(bytes(receiver.MAX_REQUEST_BYTES + 1), 1), "gzip", 413, "smaller batches"),
    ]:
        found, message = refusal(post(site, body, media_type, encoding), media_type)
        assert found == status and words in message
    assert refusal(post(site, good, "text/plain"), PROTOBUF)[0] == 415
    put = requests.put(f"{site}/v1/traces", good, headers={"Content-Type": media_type}, timeout=60)
    assert refusal(put, media_type)[0] == 405 and put.headers["Allow"] == "POST"
    assert post(site, good, media_type).status_code == 200


@both_types
def test_bad_spans_are_counted_and_the_rest_are_kept(server, store, media_type, monkeypatch):
    monkeypatch.setattr(inbox_module, "MAX_TRACE_BYTES", 5000)
    spans = [span(), span(trace=0), span(number=0), span(1, 2, 1, "TOOL", text="x" * 6000)]
    response = post(server, body_of(spans, media_type), media_type)
    partial = parsed(response, ExportTraceServiceResponse, media_type).partial_success
    assert (response.status_code, partial.rejected_spans) == (200, 3)
    assert "2 span(s) had no valid" in partial.error_message and "1 span(s) would" in partial.error_message
    settle(store)
    assert store.count() == 1
    report = check_run(store.read(f"{1:032x}"))
    assert any("refused some of this run's spans" in note for note in report.notes)
    assert report.tool_calls is None and "no-progress-loop" in {gap.rule for gap in report.not_checked}


def test_odd_values_are_kept_or_counted_and_never_retried(server, store):
    odd = span(name="half \ud800 \0", **{"input.value": '{"task": "\\ud800", "n": NaN}', "x": "[" * 5000})
    odd["attributes"] += [
        {"key": "big", "value": {"intValue": str(10**30)}},
        {"key": "nan", "value": {"doubleValue": "NaN"}},
    ]
    deep = span(2, text="[" * 800 + "]" * 800)
    response = post(server, body_of([odd | {"spanId": "00000000000000AB"}, deep]))
    assert response.status_code == 200
    settle(store)
    rejected = parsed(response, ExportTraceServiceResponse, JSON).partial_success.rejected_spans
    assert store.jobs() != [] and "unreadable-traces" not in store.jobs() and store.count() + rejected == 2


@both_types
def test_too_many_spans_are_refused(site, media_type, monkeypatch):
    monkeypatch.setattr(receiver_wire, "MAX_SPANS", 2)
    body = body_of([span(number=number) for number in (1, 2, 3)], media_type)
    assert refusal(post(site, body, media_type), media_type)[0] == 413


def test_a_large_resource_is_not_copied_without_end(site, monkeypatch):
    monkeypatch.setattr(receiver_intake, "MAX_ROW_BYTES", 100_000)
    resource = {"attributes": [{"key": "host", "value": {"stringValue": "x" * 20_000}}]}
    assert refusal(post(site, body_of([span(number=n) for n in range(1, 9)], JSON, resource)))[0] == 413


@pytest.mark.parametrize("compression", list(Compression))
def test_the_stock_exporter(server, store, location, compression, capsys):
    exporter = OTLPSpanExporter(f"{server}/v1/traces", compression=compression, timeout=60)
    assert exporter.export(three_runs()).name == "SUCCESS"
    exporter.shutdown()
    settle(store)
    local = local_verdicts(capsys, three_runs())
    assert verdicts(capsys, "--store", location) == local
    rules = {finding["rule"] for run in local.values() for finding in run["findings"]}
    assert len(local) == 3 and rules >= {"no-progress-loop", "output-munging"}


def test_the_manuals_agent_needs_no_loudly(site):
    [setup] = python_under("docs/team.md", "Receive runs from agents without loudly")
    agent = """
import sys, smolagents
class Model(smolagents.Model):
    def generate(self, messages, **options):
        return smolagents.ChatMessage(role="assistant", content="<code>final_answer(7)</code>")
smolagents.CodeAgent([], Model(), name="pricing").run("What does a fig cost?")
assert "loudly" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", setup.replace("http://127.0.0.1:8318", site) + agent], check=True)
    store = open_store()
    settle(store)
    assert [(run.job, run.outcome, run.steps) for run in store.reports()] == [("pricing", "success", 1)]


@pytest.mark.parametrize("seed", range(4))
def test_spans_late_twice_shuffled_and_split_make_the_same_runs(
    serve, store, location, seed, capsys, monkeypatch
):
    monkeypatch.setattr(inbox_module, "_ROOTLESS_SECONDS", 0)
    servers = [serve(create_app(open_store(location))) for _ in range(2)]
    chance = random.Random(seed)
    waiting = three_runs() + chance.sample(three_runs(), 12)
    chance.shuffle(waiting)
    while waiting:
        size = chance.randint(1, 9)
        send(chance.choice(servers), waiting[:size])
        del waiting[:size]
        if chance.random() < 0.3:
            # So that the spans which follow find a run that is already made.
            settle(store)
    settle(store)
    assert verdicts(capsys, "--store", location) == local_verdicts(capsys, three_runs())


def test_a_run_shows_before_its_root_comes(server, store):
    spans = spans_of(story())
    send(server, spans[:5])
    settle(store)
    assert [report.outcome for report in store.reports()] == ["unknown"]
    send(server, spans[5:])
    settle(store)
    assert [report.outcome for report in store.reports()] == ["success"]


def test_different_spans_with_one_id_are_both_kept(server, store):
    send(server, [span(), span(1, 2, 1, "TOOL", "search"), span(1, 2, 1, "TOOL", "save")])
    settle(store)
    assert store.reports()[0].tool_calls == 2


def test_traces_without_an_agent_make_no_run(server, store):
    chat = [span(2, 1, 0, "CHAIN"), span(2, 2, 1, "LLM"), span(2, 3, 1, "LLM")]
    send(server, [span(1, kind="", name="GET /"), *chat, span(3, kind="LLM"), span(4, 2, 1, "LLM")])
    settle(store)
    assert store.count() == 0
    send(server, [span(4)])
    settle(store)
    assert store.ids() == [f"{4:032x}"]


def test_a_trace_that_cannot_be_read_is_listed_and_blocks_no_other(server, store):
    send(server, [*(span(1, number, number - 1) for number in range(1, 300)), span(2)])
    settle(store)
    assert sorted(store.jobs()) == ["helper", "unreadable-traces"]
    assert "nested deeper" in requests.get(f"{server}/runs/{1:032x}", timeout=60).text


def test_late_spans_that_cannot_be_read_leave_a_note_on_the_run(server, store):
    send(server, [span()])
    settle(store)
    send(server, [span(1, number, number - 1) for number in range(2, 300)])
    settle(store)
    run = store.read(f"{1:032x}")
    assert run.start.job == "helper" and "nested deeper" in run.notes[-1]


def test_a_run_that_the_store_refuses_is_listed_and_tried_again(server, store, monkeypatch):
    method = "put_all" if hasattr(store, "put_all") else "put"
    put, refused = getattr(store, method), {f"{1:032x}"}

    def choosy(given):
        runs = given if method == "put_all" else [given]
        if any(run.id in refused and run.start.job == "helper" for run in runs):
            raise OSError("no space")
        return put(given)

    monkeypatch.setattr(store, method, choosy)
    monkeypatch.setattr(receiver_assembly, "_FAILURES_BEFORE_NOTE", 1)
    monkeypatch.setattr(inbox_module, "_LONGEST_WAIT", 0.05)
    send(server, [span(1), span(2)])
    wait_for(lambda: sorted(store.jobs()) == ["helper", "unreadable-traces"], "the note")
    refused.clear()
    settle(store)
    assert [report.job for report in store.reports()] == ["helper", "helper"]


@pytest.mark.parametrize("repeats", [False, True])
@pytest.mark.parametrize("batch", [1, 100])
def test_secrets_never_reach_the_disk_and_findings_stay(server, store, location, repeats, batch, capsys):
    def login(user, password):
        return f"Hello {user}"

    def account(number):
        return f"{KEY}{number[-1]}"

    Path("loudly.toml").write_text("redact = ['ACCT-\\d{4}']")
    numbers = [1] * 4 if repeats else range(4)
    steps = [f"print(login('ann', 'tiger{n}lily'))" for n in numbers]
    steps += [f"print(account('ACCT-000{n}'))" for n in numbers]
    agent = code_agent([*steps, "final_answer('tiger1lily')"], [make_tool(login), make_tool(account)])
    spans = spans_of(agent, f"Use {KEY} for it")
    for at in range(0, len(spans), batch):
        send(server, spans[at : at + batch])
    settle(store)
    written = stored_bytes(store)
    assert b"Hello ann" in written
    assert [secret for secret in (KEY, "lily", "ACCT-0") if secret.encode() in written] == []
    local = local_verdicts(capsys, spans)
    assert verdicts(capsys, "--store", location) == local
    [run] = local.values()
    assert any(finding["rule"] == "no-progress-loop" for finding in run["findings"]) == repeats
    stored = store.read(store.ids()[0])
    assert stored.start.task == "Use [REDACTED] for it" and "redacted" in stored.start.marks
    assert "[REDACTED][_" not in repr(stored.events)


def test_secrets_in_every_part_of_a_span(server, store):
    root = span(name=KEY, **{"http.request.header.authorization": "swordfish", "early": "tiger1lily"})
    root["status"] = {"code": 2, "message": KEY}
    root["events"] = [{"name": KEY, "attributes": root["attributes"]}]
    request = ExportTraceServiceRequest.FromString(
        body_of([root, span(1, 2, password="tiger1lily")], PROTOBUF)
    )
    [batch] = request.resource_spans
    batch.resource.attributes.add(key="args").value.array_value.values.add(bytes_value=KEY.encode())
    assert post(server, request.SerializeToString(), PROTOBUF).status_code == 200
    settle(store)
    written = stored_bytes(store)
    assert [secret for secret in (KEY, "swordfish", "lily") if secret.encode() in written] == []
    assert b'"args":["[REDACTED]' in written


def recorded_loop():
    def account(number):
        return f"{number} is empty. " * 30

    steps = ["print(account('ACCT-1234567').split('.'))  # " + "Why? " * 60]
    agent = loudly.watch(code_agent(steps, [make_tool(account)]))
    with pytest.raises(loudly.Tripped):
        agent.run("Look")
    return loudly.last_run(agent)


def test_the_servers_patterns_apply_to_a_watched_agents_run(server, store, location, capsys):
    run = recorded_loop()
    assert main(["export", "--format", "otlp", "--output", "run.json"]) == 0
    Path("loudly.toml").write_text("redact = ['ACCT-\\d{7}']")
    assert post(server, Path("run.json").read_bytes()).status_code == 200
    settle(store)
    assert b"ACCT-1" not in stored_bytes(store)
    assert {mark for event in store.read(run.id).events for mark in event.marks} == {"redacted"}
    assert [f.rule for f in store.reports()[0].findings] == [f.rule for f in run.findings]


def test_a_run_that_was_recorded_into_the_same_store_is_left_alone(site):
    path = Path(recorded_loop().path)
    before = path.read_bytes()
    assert main(["export", "--to", site]) == 0
    settle(open_store())
    assert path.read_bytes() == before


def test_what_was_acknowledged_survives_a_kill(serve, store, location):
    command = [sys.executable, "-m", "loudly", "serve", "--port", "0", "--store", location]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            address = process.stdout.readline().split()[-1].rstrip("/")
            for first in range(1, 200, 50):
                send(address, [span(trace) for trace in range(first, first + 50)])
        finally:
            process.kill()
    serve(create_app(store))
    settle(store)
    assert store.count() == 200


def stall(stack, server, announced, sent):
    connection = stack.enter_context(socket.create_connection(("127.0.0.1", int(server.split(":")[2])), 60))
    head = f"POST /v1/traces HTTP/1.1\r\nHost: 127.0.0.1\r\nContent-Type: {JSON}\r\n"
    connection.sendall(f"{head}Content-Length: {announced}\r\n\r\n".encode() + b" " * sent)
    return connection


def test_slow_bodies_are_charged_what_they_hold(site, monkeypatch):
    monkeypatch.setattr(receiver, "MAX_BYTES_IN_FLIGHT", 2**20)
    with ExitStack() as stack:
        for _ in range(3):
            stall(stack, site, receiver.MAX_REQUEST_BYTES, 10)
        send(site, [span()])
        for _ in range(8):
            stall(stack, site, 1000, 10)
        wait_for(lambda: post(site, b"{}").status_code == 503, "the budget to run out", seconds=20)
        assert refusal(post(site, b"{}"))[0] == 503
    wait_for(lambda: post(site, b" " * 10**6 + b"{}").status_code == 200, "all of the budget to come back")


def test_a_body_that_is_too_slow_or_too_large(site, monkeypatch):
    with ExitStack() as stack:
        assert b" 413 " in stall(stack, site, 10**12, 0).recv(100)
        monkeypatch.setattr(receiver, "MAX_REQUEST_BYTES", 2**20)
        assert refusal(post(site, (b" " * 2**16 for _ in range(40))))[0] == 413
        monkeypatch.setattr(receiver, "_READ_SECONDS", 0.05)
        assert b" 503 " in stall(stack, site, 1000, 10).recv(100)


def test_refused_bodies_are_let_go_at_once(site, monkeypatch):
    monkeypatch.setattr(receiver, "MAX_REQUEST_BYTES", 2**22)
    bomb = gzip.compress(bytes(2**23))
    assert post(site, bomb, JSON, "gzip").status_code == 413
    gc.disable()
    tracemalloc.start()
    try:
        assert {post(site, bomb, JSON, "gzip").status_code for _ in range(10)} == {413}
        assert tracemalloc.get_traced_memory()[0] < 2 * 2**22
    finally:
        tracemalloc.stop()
        gc.enable()


def test_a_backlog_is_answered_with_503(server, store, monkeypatch):
    monkeypatch.setattr(inbox_module, "MAX_BACKLOG_BYTES", 10)
    with monkeypatch.context() as stuck:
        stuck.setattr(Inbox, "assemble", lambda *_: 0)
        numbers = iter(range(1, 10**6))
        wait_for(lambda: post(server, body_of([span(next(numbers))])).status_code == 503, "a backlog")
        assert refusal(post(server, body_of([span()])))[0] == 503
    wait_for(lambda: post(server, body_of([span()])).status_code == 200, "the backlog to go")


def test_a_database_that_is_down_is_answered_with_503(serve, postgres, database_url):
    server = serve(create_app(open_store(database_url)))
    postgres.stop()
    try:
        assert refusal(post(server, body_of([span()])))[0] == 503
    finally:
        postgres.start()
    wait_for(lambda: post(server, body_of([span()])).status_code == 200, "the database")


def test_nothing_is_taken_while_the_patterns_cannot_be_read(site):
    Path("loudly.toml").write_text("redact = [")
    assert refusal(post(site, body_of([span()])))[0] == 503


def test_real_traces(server, store, location, shared_data, capsys):
    local = {}
    for path in sorted((shared_data / "otlp").iterdir()):
        document = json.loads(path.read_bytes())
        for request in document if isinstance(document, list) else [document]:
            assert post(server, json.dumps(request)).text == "{}"
        # That one is a retrieval chain with one model call, and no agent.
        if path.name != "rag_earnings_agent.json":
            local |= verdicts(capsys, path)
    settle(store)
    received = verdicts(capsys, "--store", location)
    assert len(local) >= 2
    assert {key: run | {"job": ""} for key, run in received.items()} == {
        key: run | {"job": ""} for key, run in local.items()
    }
