import json
import os
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
from sample_runs import healthy, save

import loudly
from loudly.importers.registry import FORMATS, GROUP
from loudly.settings import SettingsError

PLUG_IN = """
from loudly.importers.builder import RunBuilder

def recognises(source):
    return source.start(5) == b"DIARY"

def read(source):
    run = RunBuilder(source, "diary", job=source.text.split()[1])
    run.answer("Done.")
    yield run.finish()
"""


@pytest.fixture
def check(tmp_path):
    site = tmp_path / "site"
    (info := site / "diary-1.dist-info").mkdir(parents=True)
    (info / "METADATA").write_text("Metadata-Version: 2.1\nName: diary\nVersion: 1\n")
    (info / "entry_points.txt").write_text(f"[{GROUP}]\ndiary = diary_importer\n")
    (site / "diary_importer.py").write_text(PLUG_IN)

    def run(*arguments):
        command = [sys.executable, "-m", "loudly", "check", "--format", "json", *arguments]
        done = subprocess.run(command, env=os.environ | {"PYTHONPATH": str(site)}, capture_output=True)
        return json.loads(done.stdout)

    return run


def test_a_plug_in_is_found_and_its_crash_fails_one_file(check):
    Path("bad").write_text("DIARY")
    Path("good").write_text("DIARY shopping")
    result = check("bad", "good")
    assert [run["job"] for run in result["runs"]] == ["shopping"]
    assert result["unreadable"][0]["reason"].startswith("the diary importer crashed with IndexError")


def test_from_overrides_detection(check):
    Path("plain").write_text("Monday shopping")
    assert check("plain", "--from", "diary")["runs"][0]["job"] == "shopping"


def test_format_in_python(tmp_path):
    path = save(healthy(), tmp_path)
    assert loudly.check(path, format="loudly")
    with pytest.raises(loudly.Unreadable):
        loudly.check(path, format="smolagents")
    with pytest.raises(SettingsError, match="the formats are loudly, "):
        loudly.check(path, format="nonsense")


def test_the_built_in_formats_are_declared_as_entry_points():
    project = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text(encoding="utf-8"))
    assert project["project"]["entry-points"][GROUP] == FORMATS
