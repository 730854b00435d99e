import inspect
from pathlib import Path
from typing import get_type_hints

import pytest

import loudly
from loudly.settings import Options, Outlets, Privacy, SettingsError
from loudly.settings.keywords import RunOptions
from loudly.settings.options import Labels


def test_every_setting_is_a_keyword():
    settings = {name for group in (Options, Privacy, Outlets, Labels) for name in group.__struct_fields__}
    assert RunOptions.__annotations__.keys() == settings | {"workspace"}


@pytest.mark.parametrize("function", [loudly.watch, loudly.AgentTrace.__init__])
def test_help_and_hints_spell_the_options_out(function):
    assert "\n    max_tokens: The cap on tokens" in inspect.getdoc(function)
    assert inspect.signature(function).parameters["max_tokens"].annotation == int | None
    assert get_type_hints(function)["max_tokens"] == int | None


def test_a_mistyped_keyword_is_refused_even_as_none():
    with pytest.raises(TypeError, match="'max_token': did you mean `max_tokens`"):
        loudly.AgentTrace(max_token=None)


@pytest.mark.parametrize("text", ['tool = "loudly"', "[[tool]]\nloudly = 1", "tool.loudly = 1"])
def test_settings_that_are_no_table_are_refused(text):
    Path("pyproject.toml").write_text(text)
    with pytest.raises(SettingsError, match=r"write \[tool.loudly\]"):
        loudly.AgentTrace("job")
