import gzip
import json
import queue
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
import sentry_sdk
from agent_makers import code_agent, make_tool

import loudly
from loudly.outlets.alerts import dispatch
from loudly.outlets.alerts.throttle import QUIET_SECONDS, UNDER_WAY_SECONDS, Throttle
from loudly.outlets.alerts.webhook import inert
from loudly.settings import SettingsError

SECRET = "ghp_" + "a1B2c3D4e5F6" * 3


@pytest.fixture
def server(monkeypatch):
    monkeypatch.setenv("no_proxy", "*")

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers["Content-Length"]))
            made.bodies.put(gzip.decompress(body) if self.headers["Content-Encoding"] == "gzip" else body)
            made.may_answer.wait(60)
            self.send_response(made.status)
            self.send_header("Location", "/elsewhere")
            self.send_header("Content-Length", "0")
            self.end_headers()

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as made:
        made.bodies, made.status, made.host = queue.Queue(), 200, f"127.0.0.1:{made.server_port}"
        made.may_answer = threading.Event()
        made.may_answer.set()
        threading.Thread(target=made.serve_forever, args=(0.01,), daemon=True).start()
        yield made
        made.may_answer.set()
        made.shutdown()


def looping(**options):
    tool = make_tool(lambda key: f"nothing for {key}", "look")
    agent = code_agent([f"print(look({SECRET!r}))"], [tool], max_steps=5)
    loudly.watch(agent, job="nightly", **options)
    return agent


def trip(**options):
    with pytest.raises(loudly.Tripped) as caught:
        looping(**options).run("Look it up.")
    return caught.value


def settle():
    for thread in threading.enumerate():
        if thread.name == "loudly-alert" and thread.daemon:
            thread.join(20)


@pytest.fixture(autouse=True)
def _patient(monkeypatch):
    """A busy machine must not look like a hanging callback."""
    monkeypatch.setattr(dispatch, "RUN_WAITS_SECONDS", 20)


def test_a_trip_is_logged_and_called_back_once_before_it_is_raised(caplog):
    got = []
    tripped = trip(alerts=["logging", got.append])
    (alert,) = got
    assert (alert.job, alert.run_id, alert.path) == ("nightly", tripped.run_id, tripped.path)
    assert alert.finding == tripped.finding
    assert alert.steps[-1].tools == ("look",)
    assert [(record.levelname, record.alert) for record in caplog.records] == [("ERROR", alert)]
    assert SECRET not in repr(alert) + caplog.text


def test_a_repeat_is_held_back():
    got = []
    trip(alerts=[got.append])
    trip(alerts=[got.append])
    assert len(got) == 1


@pytest.mark.filterwarnings("ignore:loudly")
def test_errors_alert_when_the_run_is_not_stopped():
    got = []
    looping(alerts=[got.append], stop=False).run("Look it up.")
    assert trip().rule in [alert.finding.rule for alert in got]


@pytest.mark.parametrize(("glob", "count"), [("output-munging:get_*", 1), ("output-munging:other", 0)])
def test_alert_on_chooses_findings(glob, count):
    got = []
    steps = ["x = float(get_order().split('Total: $')[1].split(';')[0])\nprint(x)", "final_answer(x)"]
    agent = code_agent(steps, [make_tool(lambda: "Total: $5; paid", "get_order")])
    loudly.watch(agent, alerts=[got.append], alert_on=[glob])
    agent.run("What is the total?")
    assert [alert.finding.rule for alert in got] == ["output-munging"] * count


def test_a_failing_callback_touches_neither_the_run_nor_the_others(caplog):
    got = []

    async def later(alert):
        got.append(alert)

    trip(alerts=[lambda _: sys.exit(SECRET), later])
    assert len(got) == 1
    assert caplog.messages == ["loudly: entry 1 of `alerts` failed: SystemExit"]


def test_a_hanging_callback_holds_neither_the_run_nor_the_exit(server):
    script = f"""
import threading, loudly
hang = lambda alert: threading.Event().wait()
try:
    with loudly.AgentTrace(alerts=[hang, "http://{server.host}/hook"]) as trace:
        look = trace.tool(lambda: "nothing")
        for _ in range(9):
            look()
except loudly.Tripped:
    print("stopped")
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, timeout=60, check=False)
    assert done.stdout.strip() == b"stopped", done.stderr
    assert server.bodies.qsize() == 1


def run_script(script):
    start = """
import loudly
from loudly.outlets.alerts import dispatch, throttle
dispatch.EXIT_WAITS_SECONDS = 20
def loop(trace):
    look = trace.tool(lambda: "nothing")
    for _ in range(9):
        look()
"""
    command = [sys.executable, "-c", start + script]
    return subprocess.run(command, capture_output=True, text=True, timeout=60, check=False)


def test_sentry_hears_of_a_trip_that_ends_the_process(server):
    done = run_script(f"""
import sentry_sdk
sentry_sdk.init("http://key@{server.host}/1", default_integrations=False)
loop(loudly.AgentTrace(alerts=["sentry"]))
""")
    assert "Tripped" in done.stderr
    assert server.bodies.qsize() == 1


@pytest.mark.skipif(sys.platform != "linux", reason="needs a safe fork")
def test_a_child_forked_while_sentry_is_slow_can_use_sentry(server):
    server.may_answer.clear()
    done = run_script(f"""
import contextlib, os, signal, time, sentry_sdk
sentry_sdk.init("http://key@{server.host}/1", default_integrations=False)
with contextlib.suppress(loudly.Tripped):
    loop(loudly.AgentTrace(alerts=["sentry"]))
time.sleep(0.2)
if os.fork() == 0:
    signal.alarm(20)
    sentry_sdk.capture_message("mine")
    print("captured", flush=True)
else:
    os.wait()
os._exit(0)
""")
    assert done.stdout == "captured\n"


def test_a_trace_that_is_never_closed_alerts_at_exit(server):
    run_script(f'trace = loudly.AgentTrace(alerts=["http://{server.host}/hook"], stop=False); loop(trace)')
    assert [json.loads(body)["finding"]["rule"] for body in server.bodies.queue] == ["no-progress-loop"]


def test_the_processes_of_a_cron_job_share_one_count(server):
    for quiet in (300, 300, 300, 0):
        run_script(f"""
throttle.QUIET_SECONDS = {quiet}
loop(loudly.AgentTrace(alerts=["http://{server.host}/hook"]))
""")
    assert [json.loads(body)["held_back"] for body in server.bodies.queue] == [0, 2]


def test_an_alert_that_died_with_its_process_is_counted_and_silences_nothing(tmp_path):
    run_script(f"import pathlib; throttle.Throttle(pathlib.Path({str(tmp_path)!r}), 'a', int).admit()")
    assert Throttle(tmp_path, "a", lambda: 1).admit() is None
    assert Throttle(tmp_path, "a", lambda: UNDER_WAY_SECONDS).admit() == 2


def test_a_callback_can_read_its_run():
    got = []
    agent = looping(alerts=[lambda _: got.append(loudly.last_run(agent).id)])
    with pytest.raises(loudly.Tripped) as caught:
        agent.run("Look it up.")
    assert got == [caught.value.run_id]


def test_a_webhook_gets_redacted_json_and_its_url_is_not_stored(server, tmp_path):
    tripped = trip(alerts=[f"http://{server.host}/hush-hush"])
    raw = server.bodies.get(timeout=20)
    body = json.loads(raw)
    assert body["run_id"] == tripped.run_id
    assert tripped.rule in body["text"]
    assert "look(" in body["steps"][-1]["code"]
    assert SECRET.encode() not in raw
    assert not any(b"hush-hush" in path.read_bytes() for path in tmp_path.rglob("*") if path.is_file())


@pytest.mark.parametrize("status", [302, 500])
def test_a_failed_webhook_is_logged_without_its_url_and_silences_nothing(server, caplog, status):
    for server.status in (status, 200):
        trip(alerts=[f"http://{server.host}/hush-hush"])
        settle()
    assert caplog.messages == [f"loudly: entry 1 of `alerts` failed: it answered {status}"]
    assert [json.loads(body)["held_back"] for body in server.bodies.queue] == [0, 1]


@pytest.mark.parametrize("live", ["<!channel>", "@here", "#general", "https://", "a.example", "](x)"])
def test_chat_text_cannot_mention_or_link(live):
    assert live not in inert(f"see {live} now")


@pytest.mark.parametrize("live", ["192.0.2.1", "www.1", "1.example", "1.5.example", "tel:555", "@1.5", "#1"])
def test_digits_do_not_keep_a_link_or_a_mention_alive(live):
    assert live not in inert(f"see {live} now")


@pytest.mark.parametrize("plain", ["$0.000063 spent", "took 1,200.5s.", "at 12:30:05.2", "version 1.26.0"])
def test_chat_text_leaves_numbers_whole(plain):
    assert inert(plain) == plain


def test_sentry_gets_a_grouped_event_and_the_scope_is_left_alone(server):
    client = sentry_sdk.Client(
        f"http://key@{server.host}/1",
        default_integrations=False,
        attach_stacktrace=True,
        send_client_reports=False,
        _experiments={"transport_compression_algo": "gzip"},
    )
    sentry_sdk.get_global_scope().set_client(client)
    try:
        with sentry_sdk.isolation_scope() as scope:
            scope.set_tag("mine", SECRET)
            tripped = trip(alerts=["sentry"])
            raw = server.bodies.get(timeout=20)
            after = scope.apply_to_event({}, {})
    finally:
        settle()
        sentry_sdk.get_global_scope().set_client(None)
        client.close()
    event = json.loads(raw.splitlines()[2])
    assert event["fingerprint"] == ["loudly", "nightly", tripped.rule, tripped.finding.tool or ""]
    assert "look(" in event["breadcrumbs"]["values"][-1]["message"]
    assert SECRET.encode() not in raw
    assert b"frames" not in raw
    assert after["tags"] == {"mine": SECRET}
    assert not after["breadcrumbs"]["values"]


def test_sentry_without_a_client_says_so(caplog):
    trip(alerts=["sentry"])
    settle()
    assert "sentry_sdk.init" in caplog.text


@pytest.mark.parametrize("writable", [True, False])
def test_the_throttle_counts_what_it_held_back(tmp_path, writable):
    folder = tmp_path / "alerts"
    if not writable:
        folder.touch()

    def admit(now, key="a"):
        throttle = Throttle(folder, key, lambda: now)
        if (held_back := throttle.admit()) is not None:
            throttle.arrived(held_back)
        return held_back

    assert [admit(0), admit(1), admit(QUIET_SECONDS - 1), admit(2, "b")] == [0, None, None, 0]
    assert [admit(QUIET_SECONDS), admit(QUIET_SECONDS * 2)] == [2, 0]


@pytest.mark.parametrize(
    "entry", ["hush", "ftp://x/hush", "http:///hush", "http://x:hush/", "http://hush@x", 3]
)
def test_a_wrong_entry_is_refused_without_being_quoted(entry):
    with pytest.raises(SettingsError, match="entry 2") as caught:
        dispatch.validate(["logging", entry])
    assert "hush" not in str(caught.value)


def test_a_missing_extra_names_its_install_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "sentry_sdk", None)
    with pytest.raises(SettingsError, match="pip install sentry-sdk"):
        dispatch.validate(["sentry"])
