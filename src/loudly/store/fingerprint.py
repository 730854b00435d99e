"""Names all that a run's findings depend on besides the run, so that a store can tell when they are stale."""

import hashlib
import sys
from contextlib import suppress
from functools import cache
from pathlib import Path

from loudly import settings
from loudly.rules.registry import RULES, learn_project_rules
from loudly.trace.cost.price_list import edition

_PACKAGE = Path(__file__).parent.parent
_SOURCES = (
    *(f"{package}/**/*.py" for package in ("rules", "trace", "wording", "values", "settings")),
    # They decide what the index holds of a run.
    *(f"store/{name}.py" for name in ("rows", "tool_rows", "terms", "words", "keys", "legacy_imports")),
)


def fingerprint() -> str:
    learn_project_rules()
    project = sorted(settings.project_settings().items())
    rules = tuple(sorted((name, rule.__module__) for name, rule in RULES.items()))
    return hashlib.sha256(ascii((project, rules, edition(), _source_hash(rules))).encode()).hexdigest()


@cache
def _source_hash(rules: tuple[tuple[str, str], ...]) -> str:
    """Read once, since a process goes on with the code that it loaded."""
    paths = {path for pattern in _SOURCES for path in _PACKAGE.glob(pattern)}
    paths |= {Path(file) for _, module in rules if (file := getattr(sys.modules.get(module), "__file__", ""))}
    digest = hashlib.sha256()
    for path in sorted(paths):
        with suppress(OSError):
            digest.update(path.read_bytes())
    return digest.hexdigest()
