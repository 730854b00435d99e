"""A job with side effects that breaks off in a chosen way. Each half runs in a process of its own."""

import os
import signal
import sys
import time
from pathlib import Path

from agent_makers import code_agent, make_tool
from scripted import code
from smolagents import ChatMessage, TokenUsage

import loudly
from loudly.cli.main import main

_FIRST = "import math\ndef double(x): return math.floor(2 * x)\nk = save(21)"
_LAST = "save('c')\nfinal_answer(f'got {double(k)}')"
_SECOND = {
    "loop": "save('a')\nwhile True: look()",
    "kill-in-tool": "save('a')\nsave('die')",
    "seconds": "save('a')\nsave('hang')",
}


def _log(name, entry):
    with Path(name).open("a") as file:
        file.write(f"{entry} ")


def _die(_=None):
    os.kill(os.getpid(), signal.SIGKILL)


def save(x):
    _log("effects", x)
    if x == "die":
        _die()
    if x == "hang":
        time.sleep(60)
    return x


def _reply(name, source, tokens=1):
    def reply(messages):

        _log("asked", name)
        Path("shown").write_text(str([message.content for message in messages]))
        return ChatMessage("assistant", code(source), token_usage=TokenUsage(tokens, 0))

    return reply


def _team(steps):
    tools = [make_tool(save), make_tool(lambda: "nothing yet", "look")]
    if not Path("managed").exists():
        return code_agent(steps, tools)
    helper = code_agent(steps, tools, name="helper", description="Helps.")
    work = "save('m')\nreport = helper('go')\nsave('n')\nfinal_answer(report)"
    return code_agent([_reply("manager", work)], tools[:1], managed_agents=[helper])


def build():
    return _team([_reply("last", _LAST)])


def _enter(folder):
    os.chdir(folder)
    os.environ["LOUDLY_DIR"] = str(Path(folder, ".loudly"))


def break_off(folder, how, sandbox):
    _enter(folder)
    second = _reply("second", _SECOND.get(how, "save('a')"), tokens=1000)
    options = {"budget": {"max_tokens": 500}, "seconds": {"max_seconds": 2}}.get(how, {})
    try:
        loudly.watch(_team([_reply("first", _FIRST), second, _die]), sandbox=sandbox, **options).run("Do it.")
    except loudly.Tripped:
        sys.exit(3)


def go_on(folder, sandbox, by_command):
    _enter(folder)
    with Path("answer").open("w") as sys.stdout:
        if not by_command:
            print(loudly.resume(loudly.watch(build(), sandbox=sandbox), "last"))
            return
        flags = [] if sandbox else ["--unconfined"]
        if status := main(["resume", "last", "--agent", "resumed_job:build", *flags]):
            sys.exit(status)
