import io
import json
import subprocess
import sys
from collections import namedtuple
from dataclasses import make_dataclass
from types import SimpleNamespace

import pytest
from agent_makers import code_agent, events, make_tool, recorded
from hypothesis import given
from hypothesis import strategies as st

import loudly
from loudly.trace.events import ToolResult
from loudly.trace.failure import judge, reports_failure
from loudly.values.tags import Opaque

FAILED_TEXTS = [
    "Exit code: 2\nno such file",
    "ERROR: relation does not exist",
    "Error: disk full",
    "\n error: no such file",
    "ERROR - cannot connect",
    "Error",
    "[ERROR] no route",
    "**Error:** no route",
    "❌ Error: no route",
    "Error 404: not found",
    "HTTP Error 503: unavailable",
    "Error: 0 rows were written",
    "Error fetching the webpage: timed out",
    "Error executing tool 'save': full",
    "An unexpected error occurred: timeout",
    "Failed to save the note",
    "fatal: not a git repository",
    "requests.exceptions.ConnectionError: refused",
    'Traceback (most recent call last):\n  File "a.py"',
]
SOUND_TEXTS = [
    "ERROR:root:certificate expired",
    "[ERROR] 2024-03-01 10:00:02 certificate expired",
    "[ERROR] certificate expired\n[INFO] renewed",
    "Exit code: 0\nError: this is what the file says",
    "Exit code 137 means that the process was killed",
    "status=error exit_code=2 job=nightly",
    "",
    "Error rates fell 3%",
    "Errors: 0",
    "Error: none",
    "Failed: 0, passed: 12",
    "Error-correcting codes are old",
    "Error handling in Go: a guide",
    "Error::new(kind)",
    "# Error\n\nThis page explains errors.",
    "# Error: what it means\n\nThis page explains errors.",
    "[Error](https://example.com) is a class",
    "1. Error: disk full - how to mend it",
    "12:00 started\nError: disk full\n12:01 recovered",
    "ValueError is raised when a value is wrong",
    '{"error": broken',
    '[{"error": "one row of many"}]',
]
FAILED_MAPPINGS = [
    {"error": "disk full"},
    {"Error": {"code": 404, "message": "gone"}},
    {"error": True},
    {"ok": False},
    {"success": False, "data": None},
    {"status": "error"},
    {"status": "FAILED", "message": "no"},
    {"isError": True, "content": []},
    {"errors": [{"message": "bad query"}], "data": None},
]
SOUND_MAPPINGS = [
    {},
    {"error": None},
    {"error": ""},
    {"error": False},
    {"error": 0.03},
    {"error": {"code": 0, "message": "fine"}},
    {"errors": []},
    {"errors": ["a typo"], "file": "a.py"},
    {"ok": True, "error": "an old one"},
    {"success": 0},
    {"status": "failed", "payment_id": 7},
    {"rows": [{"error": "disk full"}]},
]


@pytest.mark.parametrize("text", FAILED_TEXTS + SOUND_TEXTS)
def test_texts(text):
    assert reports_failure(text) is (text in FAILED_TEXTS)


@pytest.mark.parametrize("form", [dict, json.dumps, repr])
@pytest.mark.parametrize("mapping", FAILED_MAPPINGS + SOUND_MAPPINGS, ids=str)
def test_mappings_and_their_text(mapping, form):
    assert reports_failure(form(mapping)) is (mapping in FAILED_MAPPINGS)


def test_odd_values_never_raise():
    class Hostile(dict):
        def items(self):
            raise RuntimeError

    assert not any(map(reports_failure, [Hostile(), None, False, b"\xff", '{"ok":' * 3000]))
    assert reports_failure(OSError("returned, not raised"))


@given(st.text())
def test_an_error_further_in_is_content(text):
    assert not reports_failure(f"Results for {text}\nError: disk full")


def test_real_tool_results(shared_data):
    runs = json.loads((shared_data / "tau-airline" / "gpt-4o-airline.json").read_bytes())
    results = [message["content"] for run in runs for message in run["traj"] if message["role"] == "tool"]
    # That benchmark's tools mark every failure with this prefix.
    failed = [result for result in results if result.startswith("Error:")]
    assert failed
    assert list(filter(reports_failure, results)) == failed


def slotted(fields):
    return make_dataclass("Result", fields, slots=True)(**fields)


@pytest.mark.parametrize(
    "form",
    [
        dict,
        json.dumps,
        repr,
        slotted,
        lambda fields: SimpleNamespace(**fields),
        lambda fields: namedtuple("Result", fields)(**fields),
        lambda fields: repr(slotted(fields)),
        lambda fields: Opaque("Result", repr(slotted(fields))),
    ],
)
@pytest.mark.parametrize(
    ("fields", "verdict"),
    [
        ({"exit_code": 1, "output": "expected 20", "duration_ms": 4}, (False, 1)),
        ({"stdout": "x" * 30_000, "returncode": -9}, (False, -9)),
        ({"exitCode": 0, "output": "Error: a line, returncode=3", "error": "a warning"}, (True, 0)),
        ({"returncode": 1, "stdout": "", "stderr": ""}, (True, 1)),
        ({"returncode": 1, "stdout": None, "stderr": None}, (False, 1)),
        ({"success": True, "code": 2, "stderr": "no such file"}, (False, 2)),
        ({"job": "nightly", "exit_code": 137, "output": "killed"}, (True, None)),
        ({"content": ["archived"], "isError": True}, (False, None)),
        ({"error": "the row's own", "isError": False}, (True, None)),
        ({"status_code": 503, "body": "try later"}, (False, None)),
        ({"status_code": 200, "body": "Error: a page about errors"}, (True, None)),
        ({"url": "https://example.com/a", "status_code": 404}, (True, None)),
        ({"level": "error", "ts": 17, "error": "certificate expired"}, (True, None)),
    ],
)
def test_codes_and_flags_decide_in_every_form(fields, verdict, form):
    assert judge(form(fields)) == verdict


@pytest.mark.parametrize("failed", [True, False])
def test_mcp_results(failed):
    types = pytest.importorskip("mcp.types")
    text = types.TextContent(type="text", text="Error: it's (is_error=True")
    result = types.CallToolResult(content=[text], isError=failed)
    forms = [result, repr(result), str(result), result.model_dump(), result.model_dump_json(by_alias=True)]
    assert set(map(reports_failure, forms)) == {failed}


@pytest.mark.parametrize("status", [200, 302, 404, 503])
def test_http_responses_stay_unread(status):
    streamed = pytest.importorskip("httpx").Response(status, content=iter([b"body"]))
    plain = pytest.importorskip("requests").Response()
    plain.status_code, plain.raw = status, io.BytesIO(b"body")
    assert set(map(reports_failure, [streamed, plain, repr(streamed), repr(plain)])) == {status >= 400}
    assert streamed.read() == plain.content == b"body"


def test_no_property_runs():
    ran = []

    class Lazy:
        ok = __dict__ = property(ran.append)

        def __getattr__(self, name):
            ran.append(name)

    assert judge(Lazy()).ok
    assert not ran


def test_what_a_log_reader_fetched_is_content():
    assert judge("ERROR: certificate expired", "read_log").ok
    assert not judge("Error: no such log", "read_log").ok
    assert not judge("ERROR: certificate expired", "get_login").ok


@pytest.mark.parametrize("sandbox", [False, True])
def test_a_live_call_keeps_its_exit_code(sandbox):
    def shell():
        return subprocess.run([sys.executable, "-c", "print(1); exit(3)"], capture_output=True, check=False)

    agent = loudly.watch(code_agent(["shell()", "final_answer(1)"], [make_tool(shell)]), sandbox=sandbox)
    agent.run("Try it.")
    result = events(recorded(agent), ToolResult)[0]
    assert (result.ok, result.exit_code) == (False, 3)
