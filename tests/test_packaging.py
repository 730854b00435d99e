"""loudly works when installed outside the checkout, with only the dependencies that it declares.

No network is needed: the new environment gets links to the copies of those dependencies that are in this one.
"""

import json
import os
import shutil
import subprocess
import sys
import sysconfig
import tomllib
import venv
from importlib.metadata import distribution
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.version import Version

from loudly.sandbox.confinement import probe

ROOT = Path(__file__).parent.parent
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))
PIP = [sys.executable, "-m", "pip", "--disable-pip-version-check"]
OFFLINE = ["--no-index", "--no-build-isolation", "--no-cache-dir"]


def run(*command, status=0):
    environment = {key: value for key, value in os.environ.items() if key not in ("PYTHONPATH", "LOUDLY_DIR")}
    done = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=300)
    assert done.returncode == status, done.stdout + done.stderr
    return done.stdout


def needed_by(requirements):
    found, waiting = {}, [Requirement(text) for text in requirements]
    while waiting:
        requirement = waiting.pop()
        package = distribution(requirement.name)
        if (key := (package.name, *requirement.extras)) not in found:
            found[key] = package
            waiting += [
                needed
                for needed in map(Requirement, package.requires or ())
                if not needed.marker
                or any(needed.marker.evaluate({"extra": extra}) for extra in ("", *requirement.extras))
            ]
    return found.values()


def new_environment(folder, requirements):
    venv.create(folder, symlinks=True)
    site = Path(sysconfig.get_path("purelib", "venv", {"base": folder}))
    for package in needed_by(requirements):
        for name in {file.parts[0] for file in package.files} - {"..", "__pycache__"}:
            if not (site / name).exists():
                (site / name).symlink_to(package.locate_file(name))
    return folder / "bin"


def pins(name):
    lines = (ROOT / name).read_text(encoding="utf-8").splitlines()
    return dict(line.split("==") for line in lines if line and not line.startswith("#"))


def wheel(source):
    run(*PIP, "wheel", *OFFLINE, "--no-deps", "--wheel-dir", source / "dist", source)
    [built] = (source / "dist").glob("loudly-*.whl")
    return built, []


def git_url(source):
    if not shutil.which("git"):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("git is not installed")
    git = ["git", "-C", source, "-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    run(*git, "init")
    run(*git, "add", ".")
    run(*git, "commit", "--no-gpg-sign", "--no-verify", "--message", "Start")
    return f"git+{source.as_uri()}", PROJECT["build-system"]["requires"]


@pytest.mark.parametrize("package", [wheel, git_url])
def test_an_installed_copy_runs_the_demo_and_checks_it(package, tmp_path, monkeypatch):
    source = tmp_path / "source"
    shutil.copytree(ROOT / "src", source / "src", ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md", "LICENSE", ".gitignore"):
        shutil.copy(ROOT / name, source)
    target, to_build = package(source)
    programs = new_environment(tmp_path / "environment", PROJECT["project"]["dependencies"] + to_build)
    run(*PIP, "--python", programs / "python", "install", *OFFLINE, target)
    shutil.rmtree(source)
    (tmp_path / "elsewhere").mkdir()
    monkeypatch.chdir(tmp_path / "elsewhere")

    installed = Path(run(programs / "python", "-c", "import loudly; print(loudly.__file__)").strip())
    assert installed.is_relative_to(programs.parent)
    assert (installed.parent / "py.typed").exists()
    assert "scripted" in run(programs / "loudly", "demo")
    checked = json.loads(run(programs / "loudly", "check", "--format", "json", status=1))
    expected = ["stopped"] * 5 + ["success"] * (2 + probe().available)
    assert sorted(report["outcome"] for report in checked["runs"]) == expected
    assert "no-progress-loop" in run(programs / "loudly", "rule", "no-progress-loop")
    web = ROOT / "src" / "loudly" / "web"
    for file in (*web.glob("templates/*"), *web.glob("static/*")):
        assert (installed.parent / "web" / file.relative_to(web)).exists()
    run(programs / "python", "-c", "import uvicorn, loudly.web.app")


def test_the_oldest_versions_that_are_tested_are_those_that_are_claimed():
    extras = PROJECT["project"]["optional-dependencies"]
    # No test loads a model, so the gigabytes of `transformers` are not installed.
    untested = {"bench", "dev", "dev-integrations", "transformers"}
    claimed = [text for name in extras.keys() - untested for text in extras[name]]
    oldest = pins("constraints-oldest.txt")
    for requirement in map(Requirement, PROJECT["project"]["dependencies"] + claimed):
        [floor] = [clause.version for clause in requirement.specifier if clause.operator == ">="]
        assert Version(oldest[requirement.name]) == Version(floor), requirement


def test_every_dependency_is_pinned():
    extras = PROJECT["project"]["optional-dependencies"]
    declared = PROJECT["project"]["dependencies"] + extras["dev"] + extras["bench"]
    assert {Requirement(text).name for text in declared} <= pins("constraints.txt").keys()
