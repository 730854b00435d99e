"""Does what a page's blocks say, in the current folder. docs/code-map.md describes the marks."""

import io
import json
import re
import runpy
import shlex
import subprocess
import sys
import tomllib
from contextlib import redirect_stderr, redirect_stdout
from pathlib import Path
from urllib.parse import urlsplit
from urllib.request import urlopen

from fleet_agents import wait_for
from scripted import ScriptedModel, code
from smolagents import CodeAgent, Tool

import loudly
from loudly import settings
from loudly.cli.main import main
from loudly.importers import registry
from loudly.rules.registry import validate
from loudly.store.folder import FolderStore

# Added to a command, which would otherwise take a minute.
SHORTER = {"fuzz": ["--programs", "4"]}
# At a command's prompts. A review: past every step, then the verdict, the lesson and a name.
TYPED = {"compare": b"y\n", "review": b"\n" * 10 + b"right\nThe price is a number.\nA Reader\n"}
_SERVER = re.compile(r"https://\w+\.example\.com|http://127\.0\.0\.1:8318")
_DATABASE = "postgresql://loudly@db.example.com/loudly"
_RUN_ID = re.compile(r"\brun [0-9a-f]{8}\b")


class _Terminal(io.TextIOWrapper):
    def isatty(self):
        return True


def assert_shown(shown, printed):
    """`shown` must be whole lines of `printed`, run ids aside. A line of `...` stands for any lines."""
    parts = _RUN_ID.sub("run ID", shown).split("...\n")
    pattern = r"(?:.*\n)*?".join(map(re.escape, parts))
    assert re.search(f"^{pattern}", _RUN_ID.sub("run ID", printed), re.MULTILINE), f"it printed:\n{printed}"


class Reader:
    def __init__(self, request):
        self.fixture = request.getfixturevalue
        self.patch, self.ports = self.fixture("monkeypatch"), self.fixture("own_ports")
        self.at_end = request.addfinalizer
        self.names = {"loudly": loudly, "CodeAgent": CodeAgent}

    def follow(self, block):
        if block.mark == "not run":
            return
        text = self._with_own_servers(block.text)
        if block.mark == "file":
            Path(block.value).parent.mkdir(parents=True, exist_ok=True)
            Path(block.value).write_text(text, encoding="utf-8")
            if block.language == "python":
                self.names |= runpy.run_path(block.value)
        elif block.mark == "output of":
            assert_shown(text, self._command(block.value))
        elif block.mark == "agent's code":
            self._as_agent(text, runs=int(block.value.split()[0]))
        elif block.language == "python":
            self._python(text, block.place)
        elif block.language == "sh":
            for line in text.replace("\\\n", "").splitlines():
                self._command(line)
        elif block.language == "console":
            assert text.startswith("$ "), "use `sh` for commands without their output"
            for session in re.split(r"(?m)^\$ ", text)[1:]:
                line, _, shown = session.partition("\n")
                assert_shown(shown, self._command(line))
        elif block.language == "toml":
            self._toml(text)
        elif block.language == "json":
            for line in text.splitlines():
                json.loads(line)
        else:
            assert block.language == "text", "mark it `<!-- not run: REASON -->`"

    def _with_own_servers(self, text):
        if _SERVER.search(text) or "send=True" in text:
            self.address, self.server_store = self.fixture("server")
            self.ports.add(urlsplit(self.address).port)
            self.patch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", self.address)
        # Before anything runs, since libpq and other processes pass the guard on sockets.
        others = re.findall(r"\w+://\S+", _SERVER.sub("", text).replace(_DATABASE, ""))
        assert not others, f"no server of the test's stands in for {others}"
        if _DATABASE in text:
            text = text.replace(_DATABASE, shlex.quote(self.fixture("database_url")))
        return _SERVER.sub(lambda _: self.address, text)

    def _python(self, text, place):
        from agents import build, model, tools

        self.names |= {"agent": build(), "build_agent": build, "model": model, "tools": tools}
        sends = "send=" in text or "OTLPSpanExporter" in text
        stored = self._runs_on_server() if sends else 0
        exec(compile(text, place, "exec"), self.names)
        for name in re.findall(r"(?m)^def (test_\w+)", text):
            self.names[name]()
        if instrumentor := self.names.pop("SmolagentsInstrumentor", None):
            self.at_end(instrumentor().uninstrument)
        # An example that only sets an agent up has shown nothing until that agent has run.
        if (sends or "watch(" in text) and not re.search(r"\.(run|resume)\(", text):
            agent = self.names["agent"]
            assert agent.run("What does a mango cost?") == 7.25
            agent.cleanup()
        if provider := self.names.pop("provider", None):
            provider.shutdown()
        if sends:
            wait_for(lambda: self._runs_on_server() != stored, "the run to reach the server", 60)

    def _runs_on_server(self):
        return sum(report.outcome == "success" for report in FolderStore(self.server_store).reports())

    def _as_agent(self, text, runs):
        tools = [value for value in self.names.values() if isinstance(value, Tool)]
        for _ in range(runs):
            agent = CodeAgent(tools, ScriptedModel([code(text)]), verbosity_level=-1)
            loudly.watch(agent, job="orders").run("What does order A-17 cost?")
            assert loudly.last_run(agent).outcome == "success"

    def _toml(self, text):
        table = tomllib.loads(text)
        if groups := table.get("project", {}).get("entry-points"):
            # What installing such a project would leave.
            (info := Path("example-1.dist-info")).mkdir()
            (info / "METADATA").write_text("Metadata-Version: 2.1\nName: example\nVersion: 1\n")
            lines = [f"[{group}]\n{name} = {to}\n" for group in groups for name, to in groups[group].items()]
            (info / "entry_points.txt").write_text("".join(lines))
            registry._plug_ins.cache_clear()
            return
        Path("loudly.toml").write_text(text, encoding="utf-8")
        for job in (None, *table.get("jobs", ())):
            validate(settings.load(job=job).options)
        if "review" in table:
            self._command("loudly review --run")

    def _command(self, line):
        """Its output. It must exit 0, unless its comment says `exits 1`."""
        program, *words = shlex.split(line, comments=True) or [""]
        if program == "export":
            for word in words:
                self.patch.setenv(*word.split("=", 1))
        if program in ("", "export"):
            return ""
        assert program == "loudly", f"only loudly is run: mark the block with `{line}` as not run"
        assert not {"|", "&&", ";", "<", ">"} & set(words), f"there is no shell here: {line}"
        if words[0] == "serve":
            return self._serve(words)
        out, err = io.StringIO(), _Terminal(io.BytesIO(), encoding="utf-8", write_through=True)
        with self.patch.context() as patch, redirect_stdout(out), redirect_stderr(err):
            patch.setattr(sys, "stdin", _Terminal(io.BytesIO(TYPED.get(words[0], b"")), encoding="utf-8"))
            status = main([*words, *SHORTER.get(words[0], ())])
        expected = 1 if re.search(r"#.*\bexits 1\b", line) else 0
        assert status == expected, (
            f"{line}\nexits {status}:\n{out.getvalue()}{err.buffer.getvalue().decode()}"
        )
        return out.getvalue()

    def _serve(self, words):
        command = [sys.executable, "-m", "loudly", *words, "--port", "0"]
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
            try:
                printed = process.stdout.readline()
                assert printed.startswith("Serving at http://127.0.0.1:")
                self.ports.add(urlsplit(address := printed.split()[-1]).port)
                with urlopen(address, timeout=60) as page:
                    assert b'href="/runs/' in page.read()
            finally:
                process.terminate()
        return printed
