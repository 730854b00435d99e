"""The line that leads the answer of a stopped run. It is read again where an agent's memory is imported."""

import re

_LINE = "[loudly] This run was stopped by the rule `{}` before it finished."
_PATTERN = re.compile(r"([^`\s]+)".join(map(re.escape, _LINE.split("{}"))))


def stop_line(rule: str) -> str:
    return _LINE.format(rule)


def stopping_rule(answer: str) -> str | None:
    return found[1] if (found := _PATTERN.match(answer)) else None
