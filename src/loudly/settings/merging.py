"""Lays keywords or flags over a run's recorded options, its job's table and the project's files."""

from collections.abc import Mapping
from typing import Any

import msgspec

from loudly.settings.files import project_tables
from loudly.settings.options import Labels, Options, Outlets, Privacy, Settings, SettingsError
from loudly.settings.validation import checked_options

_NO_OPTIONS = ("jobs", "review", "reviews_dir", "reviews-dir")


def load(
    given: Mapping[str, Any] | None = None,
    *,
    recorded: Options | None = None,
    job: str | None = None,
    project: Mapping[str, Any] | None = None,
) -> Settings:
    """From `given` (None means "not given"), then a run's `recorded` options, the job's table, the files.

    With `project`, as `project_settings` gave it, the files are not read again.
    """
    merged = dict(project or project_settings())
    merged = laid_over(merged, merged.pop("jobs").get(job, {}))
    if recorded is not None:
        merged = laid_over(merged, msgspec.to_builtins(recorded))
    stated = {key: value for key, value in (given or {}).items() if value is not None}
    merged = laid_over(merged, checked_options(stated, ""))
    rules = tuple(merged.pop("rules", ()))
    options = msgspec.structs.replace(msgspec.convert(merged, Options), rules=rules)
    privacy, outlets = msgspec.convert(merged, Privacy), msgspec.convert(merged, Outlets)
    return Settings(options, privacy, outlets, msgspec.convert(merged, Labels))


def project_settings() -> dict[str, Any]:
    """The options in the project's files, with each job's own under `jobs`."""
    merged: dict[str, Any] = {}
    jobs: dict[str, dict[str, Any]] = {}
    for path, table in project_tables():
        options = {key: value for key, value in table.items() if key not in _NO_OPTIONS}
        merged = laid_over(merged, checked_options(options, f"{path}: ", path.parent))
        tables = table.get("jobs", {})
        if not isinstance(tables, dict) or not all(isinstance(each, dict) for each in tables.values()):
            raise SettingsError(f"{path}: `jobs` holds one table for each job: write [jobs.NAME]")
        for job, own in tables.items():
            jobs[job] = laid_over(
                jobs.get(job, {}), checked_options(own, f"{path}: job `{job}`: ", path.parent)
            )
    return merged | {"jobs": jobs}


def laid_over(lower: dict[str, Any], upper: dict[str, Any]) -> dict[str, Any]:
    """Tags, own rules and prices add up, so that naming one more switches none off."""
    merged = lower | upper
    if "tags" in upper:
        merged["tags"] = lower.get("tags", {}) | upper["tags"]
    # An empty `rules` or `prices` clears them.
    if upper.get("rules"):
        merged["rules"] = (*lower.get("rules", ()), *upper["rules"])
    if upper.get("prices"):
        merged["prices"] = lower.get("prices", {}) | upper["prices"]
    table, earlier = upper.get("repeats"), lower.get("repeats")
    if isinstance(table, dict) and earlier is not None and "*" not in table:
        # A table that names some tools leaves the others as they were.
        merged["repeats"] = (earlier if isinstance(earlier, dict) else {"*": earlier}) | table
    return merged
