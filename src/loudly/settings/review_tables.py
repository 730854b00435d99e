"""What the project's files say of reviews."""

from pathlib import Path
from typing import Any

from loudly.settings.files import project_tables
from loudly.settings.folders import project_folder, user_path
from loudly.settings.options import SettingsError


def reviews() -> list[dict[str, Any]]:
    """The `[[review]]` tables as they are written, those of `pyproject.toml` first."""
    found: list[dict[str, Any]] = []
    for path, table in project_tables():
        tables = table.get("review", [])
        if not isinstance(tables, list) or not all(isinstance(each, dict) for each in tables):
            raise SettingsError(f"{path}: `review` is a list of tables: write [[review]]")
        found += map(dict, tables)
    return found


def review_source(job: str | None) -> Path:
    """The file that holds the job's `[[review]]` table."""
    (pyproject, table), (own, _) = project_tables()
    return pyproject if any(each.get("job") == job for each in table.get("review", [])) else own


def reviews_folder() -> Path:
    """Where reviews and other write-ups are kept: `reviews_dir`, from the project folder."""
    named = "reviews"
    for path, table in project_tables():
        named = table.get("reviews_dir", table.get("reviews-dir", named))
        if not isinstance(named, str) or not named or "\0" in named:
            raise SettingsError(f"{path}: `reviews_dir` is the path of a folder, not {named!r}")
    return project_folder() / user_path(named)
