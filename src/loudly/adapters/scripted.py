"""A released import path, which stored comparisons name."""

from loudly.adapters.smolagents.scripted import ScriptedModel, code

__all__ = ["ScriptedModel", "code"]
