"""How smolagents' errors begin, where that decides how a dump or a console log is read."""

import re

OUT_OF_STEPS = ("Reached max steps", "Reached max iterations")
MODEL_FAILED = ("Error in generating", "Error while generating")
# A reply held no action. Only a CodeAgent says the first, and only a ToolCallingAgent the second.
NO_CODE = "Error in code parsing"
NO_CALL = "Error while parsing tool call"
# These end a step before any of its code or tools can run.
BEFORE_ACTING = re.compile(r"Error (?:in|while) (?:code parsing|parsing|generating)|Code parsing failed")
