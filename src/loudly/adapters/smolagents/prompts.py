"""The system prompts of `--short-prompt`, and whether an agent has one of its own."""

from importlib.resources import files
from typing import Any

import yaml  # type: ignore[import-untyped,unused-ignore]
from smolagents import CodeAgent, ToolCallingAgent

from loudly.adapters.loading import LoadError

# Both prompts say this, with the same example, so that neither arm is told more.
_FUNCTIONS_AND_TASK = """\
Functions:
{% for tool in tools.values() %}{{ tool.name }}({{ tool.inputs | join(", ") }}): {{ tool.description }}
{% endfor %}{% for agent in managed_agents.values() %}{{ agent.name }}(task): {{ agent.description }}
{% endfor %}{% if custom_instructions %}{{ custom_instructions }}
{% endif %}
Example task: What is the weather in Paris?
"""

# A small model loses its way in the stock prompt, and is slow over its 2,000 tokens.
_SHORT_FOR_CODE = (
    "You solve tasks by writing Python code between {{ code_block_opening_tag }} and "
    "{{ code_block_closing_tag }}. Call final_answer(x) to finish.\n"
    f"{_FUNCTIONS_AND_TASK}"
    "{{ code_block_opening_tag }}\n"
    'w = get_weather("Paris")\n'
    "final_answer(w)\n"
    "{{ code_block_closing_tag }}"
)
_SHORT_FOR_CALLS = (
    "You solve tasks by calling functions. Reply with one call, in JSON. Call final_answer to finish.\n"
    f"{_FUNCTIONS_AND_TASK}"
    '{"name": "get_weather", "arguments": {"city": "Paris"}}\n'
    "Observation: sunny\n"
    '{"name": "final_answer", "arguments": {"answer": "sunny"}}'
)


def has_own_prompt(agent: Any) -> bool:
    """Whether a CodeAgent's system prompt is one that its twin cannot be given."""
    stock = (
        yaml.safe_load(files("smolagents.prompts").joinpath(name).read_text(encoding="utf-8"))
        for name in ("code_agent.yaml", "structured_code_agent.yaml")
    )
    return all(agent.prompt_templates["system_prompt"] != each["system_prompt"] for each in stock)


def has_short_prompt(agent: Any) -> bool:
    return bool(agent.prompt_templates["system_prompt"] == _SHORT_FOR_CODE)


def shorten_prompt(agent: Any) -> None:
    if not isinstance(agent, CodeAgent | ToolCallingAgent):
        raise LoadError(f"--short-prompt has no prompt for a {type(agent).__name__}")
    prompt = _SHORT_FOR_CODE if isinstance(agent, CodeAgent) else _SHORT_FOR_CALLS
    agent.prompt_templates = {**agent.prompt_templates, "system_prompt": prompt}
