"""Reads loudly's tables in `pyproject.toml` and `loudly.toml`."""

from functools import lru_cache
from pathlib import Path
from typing import Any

from loudly.decoding import decode_text
from loudly.settings.folders import project_folder
from loudly.settings.options import SettingsError


def project_tables() -> list[tuple[Path, dict[str, Any]]]:
    folder = project_folder()
    pyproject, own = folder / "pyproject.toml", folder / "loudly.toml"
    tools = _read_toml(pyproject, only_with="loudly").get("tool", {})
    table = tools.get("loudly", {}) if isinstance(tools, dict) else None
    if not isinstance(table, dict):
        raise SettingsError(f"{pyproject}: `tool.loudly` is a table: write [tool.loudly]")
    return [(pyproject, table), (own, _read_toml(own))]


def _read_toml(path: Path, only_with: str = "") -> dict[str, Any]:
    try:
        text = decode_text(path.read_bytes())
        return _parsed_toml(text) if only_with in text else {}
    except FileNotFoundError:
        return {}
    except (OSError, ValueError) as error:
        raise SettingsError(f"{path}: {error}") from None


@lru_cache(maxsize=2)
def _parsed_toml(text: str) -> dict[str, Any]:
    import tomllib

    return tomllib.loads(text)
