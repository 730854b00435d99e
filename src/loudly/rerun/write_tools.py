"""Which tools change the world, and so keep their recorded results in a replay."""

from collections.abc import Sequence

from loudly import settings
from loudly.rules.analysis.writes import is_open_ended, looks_like_write
from loudly.trace.run import Run


class WriteTools:
    """Whatever the caller, the run, today's agent or the settings declare. Failing all four, a guess."""

    def __init__(self, run: Run, given: Sequence[str] | None, of_agent: Sequence[str] | None) -> None:
        lists = [settings.load({"writes": given}).options.writes, of_agent]
        recorded = [run.start.options.writes]
        self._patterns = tuple(pattern for each in lists + recorded for pattern in each or ())
        self._marked = {call.start.tool for call in run.calls if call.start.writes}
        declared_today = any(each is not None for each in lists)
        self.declared = declared_today or recorded[0] is not None
        # A run file can claim that nothing writes, so its word alone never frees a tool from the guess.
        self._guesses = not declared_today

    def is_declared(self, tool: str) -> bool:
        return tool in self._marked or settings.matches(tool, self._patterns)

    def __contains__(self, tool: str) -> bool:
        if self.is_declared(tool):
            return True
        return self._guesses and (looks_like_write(tool) or is_open_ended(tool))
