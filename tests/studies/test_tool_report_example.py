"""The example of docs/tools.md, taken further than the page shows."""

import json
import runpy
from pathlib import Path

from agent_makers import code_agent
from doc_pages import python_under

import loudly
from loudly.cli.main import main


def ask(tool_source, code, times):
    path = Path(f"shop{len(tool_source)}.py")
    path.write_text(tool_source, encoding="utf-8")
    tool = runpy.run_path(str(path))["get_order"]
    for _ in range(times):
        assert loudly.watch(code_agent([code], [tool]), job="orders").run("What does A-17 cost?") == 42.5


def test_from_prose_to_a_fixed_tool(capsys):
    prose, munging, fixed, plain = python_under("docs/tools.md", "From a workaround to a fixed tool")

    def said(*argv):
        assert main(list(argv)) == 0
        return capsys.readouterr().out

    ask(prose, munging, 3)
    assert munging.splitlines()[1] in said("tools", "--format", "markdown")

    ask(fixed, plain, 1)
    assert loudly.check("last")[0].findings == []
    assert "In 3 of 4 runs the agent" in said("tools")
    trend = json.loads(said("trend", "--format", "json"))
    assert [(each["tool"], each["parts"]) for each in trend["changes"]] == [
        ("get_order", ["signature", "description"])
    ]
    assert trend["overall"]["verdict"]["verdict"] == "too-few-runs"
