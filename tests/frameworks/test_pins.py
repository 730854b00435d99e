import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]


def test_the_docs_name_the_pinned_versions():
    named = re.findall(r"`([\w-]+==[\d.]+)`", (ROOT / "docs/frameworks.md").read_text(encoding="utf-8"))
    assert named
    assert set(named) <= set((ROOT / "constraints.txt").read_text(encoding="utf-8").split())


@pytest.mark.parametrize(
    ("name", "agent", "change"),
    [
        ("openai_agents", "agents.Agent('a')", "del agents.run.start_streaming"),
        ("openai_agents", "agents.Agent('a')", "agents.run.start_streaming = lambda renamed: None"),
        (
            "pydantic_ai",
            "pydantic_ai.Agent()",
            "del pydantic_ai.capabilities.AbstractCapability.prepare_model_request",
        ),
        (
            "langchain",
            "langgraph.func.entrypoint()(lambda given: given)",
            "del langgraph.prebuilt.ToolNode._run_one",
        ),
    ],
)
def test_a_version_that_lacks_an_internal_is_refused(driver_named, name, agent, change):
    driver_named(name)
    modules = re.findall(r"(?:agents|pydantic_ai|langgraph)(?:\.[a-z]+\b)?", f"{agent} {change}")
    code = f"import loudly, {', '.join(modules)}; agent = {agent}; {change}; loudly.watch(agent)"
    ran = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=False)
    assert re.match("ImportError: loudly cannot watch .* docs/frameworks.md", ran.stderr.splitlines()[-1])
