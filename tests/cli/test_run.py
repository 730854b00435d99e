"""`loudly run` with the real clients, against an endpoint on loopback."""

import io
import json
import signal
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from types import SimpleNamespace

import pytest
from scripted import code

import loudly
from loudly.cli.main import main
from loudly.sandbox import confinement
from loudly.trace.runfile import read_run

TOOLS = str(Path(__file__).parents[2] / "examples" / "fruit_tools.py")
CONFINED = confinement.probe().available
OPT_IN = [] if CONFINED else ["--unconfined"]
MANGO = code('final_answer(get_price("mango"))')


class Endpoint(BaseHTTPRequestHandler):
    def do_POST(self):
        server = self.server
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        server.requests.append(request | {"key": self.headers["Authorization"]})
        reply = server.replies[min(len(server.requests), len(server.replies)) - 1]
        choice = {"index": 0, "finish_reason": "stop", "message": {"role": "assistant", "content": reply}}
        answer = {"choices": [choice], "usage": {"prompt_tokens": 90, "completion_tokens": 10}}
        body = json.dumps(answer if reply else {"error": {"message": "wrong key"}}).encode()
        self.send_response(200 if reply else 401)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


@pytest.fixture(autouse=True)
def endpoint(monkeypatch):
    for name in ("OPENAI_API_KEY", "OPENAI_BASE_URL", "HF_TOKEN"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr(sys, "path", list(sys.path))
    with ThreadingHTTPServer(("127.0.0.1", 0), Endpoint) as server:
        server.requests, server.replies = [], [MANGO]
        server.flags = ["--model", "tiny:1b", "--api-base", f"http://127.0.0.1:{server.server_port}/v1"]
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture
def run(endpoint, capsys):
    def run(*flags, replies=(MANGO,), task="What does a mango cost?"):
        endpoint.replies = replies
        source = [] if "--agent" in flags else [*endpoint.flags, "--tools", TOOLS]
        status = main(["run", task, *source, *OPT_IN, *flags])
        return status, *capsys.readouterr()

    return run


def last():
    [report] = loudly.check("last")
    return read_run(report.path)


@pytest.mark.parametrize(("provider", "variable"), [("openai", "OPENAI_API_KEY"), ("hf", "HF_TOKEN")])
def test_a_task_is_solved_on_an_endpoint(run, endpoint, monkeypatch, provider, variable):
    monkeypatch.setenv(variable, "a-key")
    status, out, err = run("--provider", provider, "--model-option", "temperature=0.5")
    assert (status, out) == (0, "7.25\n"), err
    assert "calls get_price(fruit='mango')" in err
    [request] = endpoint.requests
    assert (request["model"], request["key"], request["temperature"]) == ("tiny:1b", "Bearer a-key", 0.5)
    assert (last().start.job, last().start.executor) == (
        "fruit_tools",
        "sandbox" if CONFINED else "unconfined",
    )


def test_json_holds_the_answer_and_the_figures(run):
    status, out, _ = run("--format", "json", replies=[code('final_answer({"lime": get_price("lime")})')])
    [report] = json.loads(out)["runs"]
    assert (status, report["answer"], report["tokens"], report["tool_calls"]) == (0, {"lime": 0.75}, 100, 1)


def test_a_trip_exits_1_with_the_finding_and_no_answer(run, endpoint):
    status, out, err = run("--repeats", "2", replies=[code('get_price("durian")')])
    assert (status, out, len(endpoint.requests)) == (1, "", 2)
    assert "no-progress-loop: `get_price`" in err


def test_no_stop_warns_and_goes_on(run):
    status, out, err = run("--no-stop", replies=[code('get_price("durian")')] * 3 + [MANGO])
    assert (status, out) == (1, "7.25\n")
    assert "warning: loudly: no-progress-loop" in err


def test_running_out_of_steps_fails_only_when_asked(run):
    replies = [code("print(1)"), "I do not know."]
    assert run("--max-steps", "1", "--fail-on", "warning", replies=replies)[0] == 1
    assert last().end.outcome == "gave-up"
    assert run("--max-steps", "1", replies=replies)[0] == 0


def test_a_refusing_endpoint_is_named(run):
    status, out, err = run(replies=[None])
    assert (status, out) == (2, "")
    assert "wrong key" in err


def test_the_terminal_gets_no_escapes_and_progress_no_secrets(run):
    reply = code('print("\\x1b[2J hunter2")  # \x1b[31m\nfinal_answer("\\x1b]0;title")')
    status, out, err = run("--redact", r"hunter\d", replies=[reply])
    assert (status, out) == (0, "\\x1b]0;title\n")
    assert "> \\x1b[2J" in err
    assert "\x1b" not in err
    assert "hunter2" not in err


def test_imports_and_the_workspace_reach_the_sandbox(run):
    reply = code('import pathlib\npathlib.Path("a.txt").write_text("hi")\nfinal_answer("ok")')
    status, _, err = run("--imports", "pathlib", "--workspace", "out", replies=[reply])
    assert (status, Path("out/a.txt").read_text()) == (0, "hi")
    assert "created a.txt" in err


def test_a_short_prompt_names_the_tools_and_the_task_may_be_piped(run, endpoint, monkeypatch):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO("Mango, café?\r\n".encode("utf-16"))))
    assert run("--short-prompt", task="-")[0] == 0
    prompt = endpoint.requests[0]["messages"][0]["content"][0]["text"]
    assert "get_price(fruit): Returns the price" in prompt
    assert len(prompt) < 500
    assert endpoint.requests[0]["messages"][1]["content"][0]["text"] == "New task:\nMango, café?"
    assert last().start.task == "Mango, café?"


def test_an_agent_keeps_its_own_options_and_flags_override_them(run):
    Path("mine.py").write_text(f"""
import loudly
from scripted import ScriptedModel, code
from smolagents import CodeAgent

print("loading")
box = loudly.Sandbox(imports=["csv"], unconfined={not CONFINED})
agent = CodeAgent([], ScriptedModel([code("import csv, json\\nfinal_answer(3)")]), executor=box)
loudly.watch(agent, repeats=5, max_tokens=50_000)
""")
    assert run("--agent", "mine.py:agent", "--repeats", "4", "--imports", "json")[:2] == (0, "3\n")
    start = last().start
    assert (start.job, start.options.repeats, start.options.max_tokens) == ("mine", 4, 50_000)


def test_flags_add_to_an_agents_own_tables(run):
    Path("mine.py").write_text(f"""
import loudly
from scripted import ScriptedModel, code
from smolagents import CodeAgent

box = loudly.Sandbox(unconfined={not CONFINED})
agent = CodeAgent([], ScriptedModel([code("final_answer(3)")]), executor=box)
prices = dict(scripted=dict(input=1, output=1))
loudly.watch(agent, repeats={{"*": 2, "poll": 9}}, prices=prices, max_cost=1, tags=dict(env="prod"))
""")
    flags = ["--repeats", "click=7", "--prices", "other=2,2", "--tag", "user=u-17"]
    assert run("--agent", "mine.py:agent", *flags)[:2] == (0, "3\n")
    start = last().start
    assert start.options.repeats == {"*": 2, "poll": 9, "click": 7}
    assert (start.options.prices.keys(), start.tags.keys()) == ({"scripted", "other"}, {"env", "user"})


def test_without_confinement_only_the_opt_in_runs_code(run, endpoint, monkeypatch, capsys):
    monkeypatch.setattr(confinement, "probe", lambda: SimpleNamespace(available=False, why="an old kernel"))
    assert main(["run", "Go.", *endpoint.flags]) == 2
    assert "--unconfined" in capsys.readouterr().err
    assert not endpoint.requests
    status, _, err = run("--unconfined")
    assert (status, last().start.executor) == (0, "unconfined")
    assert "UNCONFINED" in err


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--tools", "nowhere.py"], "nowhere.py: no such file"),
        (["--api-base", "localhost:8000"], "a whole URL"),
        (["--api-base", ""], "set OPENAI_API_KEY"),
        (["--api-key-env", "NOT_SET"], "is not set"),
        (["--redact", "("], "broken pattern"),
        (["--step-seconds", "nan"], "above 0"),
        (["--agent", "a.py:b", "--tools", TOOLS], "its own tools"),
        (["--agent", "a.py:b", "--provider", "hf"], "need --model"),
    ],
)
def test_a_slip_is_named_before_the_model_is_called(run, endpoint, flags, message):
    status, out, err = run(*flags)
    assert (status, out, endpoint.requests) == (2, "", [])
    assert message in err


@pytest.mark.parametrize("provider", ["openai", "transformers"])
def test_a_missing_extra_names_its_install_command(run, monkeypatch, provider):
    monkeypatch.setitem(sys.modules, provider, None)
    status, _, err = run("--provider", provider)
    assert status == 2
    assert f'pip install ".[{provider}]"' in err


@pytest.mark.skipif(sys.platform == "win32", reason="sends SIGINT")
def test_progress_is_live_and_ctrl_c_is_clean(endpoint):
    endpoint.replies = [code("import time\ntime.sleep(600)")]
    command = [sys.executable, "-m", "loudly", "run", "Wait.", *endpoint.flags, *OPT_IN, "--max-steps", "1"]
    # A shell's background job would pass on an ignored SIGINT.
    former = signal.signal(signal.SIGINT, signal.default_int_handler)
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        signal.signal(signal.SIGINT, former)
        assert any("time.sleep(600)" in line for line in process.stderr)
        process.send_signal(signal.SIGINT)
        rest = process.stderr.read()
    assert process.returncode == 130
    assert "Traceback" not in rest
    assert (last().end.outcome, last().end.reason) == ("interrupted", "KeyboardInterrupt")


def test_the_sandboxs_flags_are_checked_before_the_run(run):
    Path("mine.py").write_text("""
from scripted import ScriptedModel, code
from smolagents import CodeAgent

agent = CodeAgent([], ScriptedModel([code("final_answer(3)")]))
""")
    status, out, err = run("--agent", "mine.py:agent", "--imports", "absent_by_flag", *OPT_IN)
    assert (status, out, err.count("absent_by_flag")) == (0, "3\n", 1)
    assert err.startswith("warning: loudly: the sandbox may import 'absent_by_flag', but it is not installed")
    status, _, err = run("--agent", "mine.py:agent", "--max-memory-mb", "9" * 23, *OPT_IN)
    assert (status, err.startswith("error: `max_memory_mb` must be at most")) == (2, True)
