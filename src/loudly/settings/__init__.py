"""The options of a run, and where they come from: keywords or flags, `loudly.toml`, `pyproject.toml`."""

from loudly.settings.folders import project_folder, store_folder, writable_folder
from loudly.settings.merging import laid_over, load, project_settings
from loudly.settings.names import closeness, covers, is_rule_name, matches, suggestion
from loudly.settings.options import Options, Outlets, Privacy, Settings, SettingsError
from loudly.settings.review_tables import review_source, reviews, reviews_folder

__all__ = [
    "Options",
    "Outlets",
    "Privacy",
    "Settings",
    "SettingsError",
    "closeness",
    "covers",
    "is_rule_name",
    "laid_over",
    "load",
    "matches",
    "project_folder",
    "project_settings",
    "review_source",
    "reviews",
    "reviews_folder",
    "store_folder",
    "suggestion",
    "writable_folder",
]
