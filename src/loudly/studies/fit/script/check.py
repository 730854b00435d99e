"""Runs a drafted script in the sandbox against each run's recorded results. No real tool is called."""

from collections import deque
from dataclasses import dataclass, field
from typing import Any

from loudly.rerun.playback import Unplayable, call_text
from loudly.sandbox.box import Box
from loudly.sandbox.errors import CodeError, SandboxUnavailable
from loudly.sandbox.policy import Policy
from loudly.studies.fit.script.draft import Draft
from loudly.studies.fit.script.examples import MISSING, Example, value_or_missing
from loudly.studies.fit.script.wiring import fingerprint
from loudly.values import encode

_DRIVER = """
import functools, types
_tools = {name: functools.partial(_recorded, name) for name in _names}
run(types.SimpleNamespace(**_tools), **_parameters)
"""


@dataclass
class Check:
    matched: int = 0
    # Both are lists of {"run": ..., "reason": ...}.
    mismatches: list[dict[str, str]] = field(default_factory=list)
    unchecked: list[dict[str, str]] = field(default_factory=list)


def check_script(draft: Draft) -> Check:
    check = Check()
    with Box(Policy(max_seconds=5)) as box:
        for index, example in enumerate(draft.examples):
            try:
                mismatch = _mismatch(box, draft, index)
            except Unplayable as refusal:
                check.unchecked.append({"run": example.run.id, "reason": str(refusal)})
            except SandboxUnavailable as error:
                reason = f"this machine cannot confine code: {error.reason}"
                check.unchecked += [{"run": rest.run.id, "reason": reason} for rest in draft.examples[index:]]
                break
            else:
                if mismatch:
                    check.mismatches.append({"run": example.run.id, "reason": mismatch})
                else:
                    check.matched += 1
    return check


class _Player:
    """Serves one run's calls in order, and keeps the first thing that went wrong."""

    def __init__(self, example: Example) -> None:
        self.waiting = deque(example.calls)
        self.problem: Exception | None = None

    def serve(self, tool: str, /, *args: Any, **kwargs: Any) -> Any:
        try:
            return self._result(tool, {str(place): value for place, value in enumerate(args)} | kwargs)
        except (Unplayable, LookupError) as problem:
            self.problem = self.problem or problem
            raise

    def _result(self, tool: str, arguments: dict[str, Any]) -> Any:
        call = self.waiting.popleft() if self.waiting else None
        # Stored values, not hashes: a redacted argument can only be given as it is stored.
        recorded = (
            {key: fingerprint(value_or_missing(data)) for key, data in call.arguments.items()} if call else {}
        )
        if not call or (call.tool, recorded) != (tool, {k: fingerprint(v) for k, v in arguments.items()}):
            made = call_text(tool, {key: encode(value) for key, value in arguments.items()})
            raise LookupError(f"the script calls `{made}`, and the run has `{call or 'no more calls'}`")
        return call.outcome()[0]


def _mismatch(box: Box, draft: Draft, index: int) -> str | None:
    example = draft.examples[index]
    if example.polled:
        return f"the run polls `{example.polled[0]}`, and the script does not wait"
    player = _Player(example)
    given = {name: column[index] for name, column in draft.parameters.items() if column[index] is not MISSING}
    box.set_tools({"_recorded": player.serve})
    box.set_variables({"_names": list(example.tools), "_parameters": given})
    try:
        answer = box.run(f"{draft.source}{_DRIVER}").value
    except CodeError as error:
        if isinstance(player.problem, Unplayable):
            raise player.problem from None
        if error.kind == "sandbox":
            raise SandboxUnavailable(str(error)) from None
        return str(player.problem or f"the script fails: {str(error)[:300]}")
    if player.waiting:
        return f"the script does not call `{player.waiting[0]}`"
    wanted = example.answer
    # Many sources keep an answer only as text.
    as_text = isinstance(wanted, str) and str(answer) == wanted
    if draft.derives_answer and not as_text and fingerprint(answer) != fingerprint(wanted):
        return f"the script answers {answer!r:.100}, and the run answered {wanted!r:.100}"
    return None
