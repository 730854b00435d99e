"""The error for a step that was ended from outside, in words for the model."""

import re
from collections.abc import Container, Iterable

from loudly.sandbox.errors import CodeError, Kind
from loudly.sandbox.link import Interrupted
from loudly.sandbox.messages import TookOver
from loudly.sandbox.policy import Policy
from loudly.sandbox.wire import Malformed

_FRAME = re.compile(r'^  File "<step[^"\n]{0,40}>", line (\d{1,9}) in (.{1,100})$', re.MULTILINE)
_FATAL = re.compile(r"Fatal Python error: ([A-Za-z -]{1,60})")


def explain_interruption(
    problem: Interrupted | Malformed, policy: Policy, takeover: TookOver | None, given: Container[str]
) -> CodeError:
    """`given` has the names of the user's variables, which a restart gets again."""
    stack = takeover.stack if takeover else ""
    kind, error_type, what = _what_happened(problem, policy, stack)
    sentences = [f"{error_type}: {what}" if error_type else what]
    line = None
    if frame := _FRAME.search(stack):
        line = int(frame[1])
        sentences.append(f"It was at line {line}{'' if frame[2] == '<module>' else f', in {frame[2]}'}.")
    if takeover is None:
        sentences.append("The variables, functions and imports of earlier steps are lost: define them again.")
    else:
        sentences.append(_what_is_kept(takeover, given))
        if error_type == "MemoryError" and 2 * takeover.held_mb > policy.max_memory_mb:
            sentences.append(f"They hold {takeover.held_mb} MB: `del` the large ones in your next step.")
        if takeover.lost_threads and not takeover.restarted:
            sentences.append(
                "Threads of earlier steps have ended, and their unfinished jobs: start them again."
            )
    return CodeError(" ".join(sentences), kind, error_type, line)


def _listed(names: Iterable[str]) -> str:
    return ", ".join(f"`{name}`" for name in names)


def _what_is_kept(takeover: TookOver, given: Container[str]) -> str:
    if not takeover.restarted:
        return "Variables are as they were before this step. Its files and tool calls stay."
    names = _listed(name for name in takeover.gone if name not in given)
    reset = _listed(name for name in takeover.gone if name in given)
    unnamed = takeover.gone_count - len(takeover.gone)
    more = f" and {unnamed} more" if unnamed > 0 else ""
    rest = "The other variables" if takeover.gone else "Variables"
    return (
        "A library's threads ended with the step, so the sandbox restarted Python. "
        + (f"These variables are gone, so define them again: {names}{more}. " if names else "")
        + (f"These are again as the user gave them: {reset}. " if reset else "")
        + f"{rest} and the imports are as they were before "
        "this step. Its files and tool calls stay. What libraries held themselves is gone: settings, random "
        "seeds, open charts and in-memory tables."
    )


def _what_happened(
    problem: Interrupted | Malformed, policy: Policy, stack: str
) -> tuple[Kind, str | None, str]:
    if isinstance(problem, Malformed):
        return "sandbox", None, f"The sandbox's worker sent a malformed message ({problem})."
    match problem.cause:
        case "time":
            return "limit", "TimeoutError", f"The step passed its time limit of {policy.max_seconds:g} s."
        case "abort":
            return "limit", None, "The step was stopped from outside."
        case "memory":
            return "limit", "MemoryError", f"The step passed the memory limit of {policy.max_memory_mb} MB."
        case "disk":
            return "limit", "OSError", f"Files passed the disk limit of {policy.max_disk_mb} MB: delete some."
        case "crash":
            how = f"crashed ({fatal[1]})" if (fatal := _FATAL.search(stack)) else "ended"
            return "runtime", None, f"The Python process {how} while it ran the code."
    return "sandbox", None, "The sandbox's worker ended unexpectedly."
