"""Makes spans, sends them to a server, and looks into its store."""

import json
from contextlib import closing, suppress
from pathlib import Path

import requests
from fleet_agents import wait_for
from google.protobuf.json_format import Parse
from opentelemetry.exporter.otlp.proto.common.trace_encoder import encode_spans
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import (
    ExportTraceServiceRequest,
)
from span_story import traced

from loudly.cli.main import main
from loudly.receiver.inbox_databases import database_of
from loudly.receiver.wire import JSON, PROTOBUF

KEY = "sk-ant-api03-" + "Zq7x" * 12


def span(trace=1, number=1, parent=0, kind="AGENT", name="helper", **attributes):
    attributes = {"openinference.span.kind": kind} | attributes
    return {
        "traceId": f"{trace:032x}",
        "spanId": f"{number:016x}",
        "parentSpanId": f"{parent:016x}" if parent else "",
        "name": name,
        "startTimeUnixNano": str(1_800_000_000 * 10**9 + number * 1000),
        "endTimeUnixNano": str(1_800_000_000 * 10**9 + number * 1000 + 500),
        "attributes": [{"key": key, "value": {"stringValue": value}} for key, value in attributes.items()],
    }


def body_of(spans, media_type=JSON, resource=None):
    if media_type == JSON:
        batch = {"resource": resource or {}, "scopeSpans": [{"spans": spans}]}
        return json.dumps({"resourceSpans": [batch], "unknown": 1}).encode()
    request = ExportTraceServiceRequest()
    scope = request.resource_spans.add().scope_spans.add()
    for each in spans:
        made = Parse(json.dumps({k: v for k, v in each.items() if not k.endswith("Id")}), scope.spans.add())
        ids = (bytes.fromhex(each[key]) for key in ("traceId", "spanId", "parentSpanId"))
        made.trace_id, made.span_id, made.parent_span_id = ids
    return request.SerializeToString()


def post(server, body, media_type=JSON, encoding=None):
    headers = {"Content-Type": media_type, "Content-Encoding": encoding}
    return requests.post(f"{server}/v1/traces", body, headers=headers, timeout=60)


def send(server, spans):
    """Of `span`, or the SDK's own."""
    is_sdk = not isinstance(spans[0], dict)
    body = encode_spans(spans).SerializeToString() if is_sdk else body_of(spans)
    response = post(server, body, PROTOBUF if is_sdk else JSON)
    assert (response.status_code, response.content) == (200, b"" if is_sdk else b"{}")


def in_inbox(store, sql):
    with closing(database_of(store)) as database, database.reading() as db:
        return db.rows(sql)


def settle(store):
    waiting = "SELECT 1 FROM inbox_traces WHERE due IS NOT NULL"
    wait_for(lambda: not in_inbox(store, waiting), "the inbox to be worked off", seconds=60)


def verdicts(capsys, *arguments):
    capsys.readouterr()
    main(["check", "--format", "json", *map(str, arguments)])
    return {run.pop("id"): run | {"source": ""} for run in json.loads(capsys.readouterr().out)["runs"]}


def local_verdicts(capsys, spans):
    # A nameless agent takes its job from the file, and on a server from the format.
    Path("otlp.pb").write_bytes(encode_spans(spans).SerializeToString())
    return verdicts(capsys, "otlp.pb")


def spans_of(agent, task="What does the fruit cost?"):
    with traced() as exporter:
        agent.run(task)
    return list(exporter.get_finished_spans())


def stored_bytes(store):
    """All that either store has written."""
    if hasattr(store, "connection"):
        rows = in_inbox(store, "SELECT body FROM inbox_spans UNION ALL SELECT body FROM bodies")
        return b"".join(body for (body,) in rows)
    found = []
    for path in Path(store.location).rglob("*"):
        with suppress(OSError):
            found.append(path.read_bytes())
    return b"".join(found)
