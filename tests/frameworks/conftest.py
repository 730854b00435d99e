"""Every test that takes `driver` runs for each file of `drivers/`, and with `way`, in each of its ways."""

import threading
from functools import cache
from importlib import import_module
from pathlib import Path

import pytest

NAMES = sorted(path.stem for path in Path(__file__).with_name("drivers").glob("*.py"))


@cache
def load(name):
    """The driver, or the name of the package that is missing."""
    try:
        return import_module(f"frameworks.drivers.{name}").DRIVER
    except ModuleNotFoundError as error:
        return error.name


def pytest_configure(config):
    config.addinivalue_line("markers", "needs(*abilities): skipped for a driver that `lacks` one")


def pytest_generate_tests(metafunc):
    if "way" in metafunc.fixturenames:
        pairs = [(name, way) for name in NAMES for way in getattr(load(name), "ways", ["absent"])]
        metafunc.parametrize(("driver", "way"), pairs, indirect=["driver"])
    elif "driver" in metafunc.fixturenames:
        metafunc.parametrize("driver", NAMES, indirect=True)
    if "other_driver" in metafunc.fixturenames:
        metafunc.parametrize("other_driver", NAMES, indirect=True)


@pytest.fixture
def driver_named(absent):
    def find(name):
        if isinstance(found := load(name), str):
            absent(f"{found} is not installed")
        return found

    return find


@pytest.fixture
def driver(request, driver_named):
    found = driver_named(request.param)
    way = request.node.callspec.params.get("way")
    for mark in request.node.iter_markers("needs"):
        for ability in mark.args:
            if reason := found.lacks.get(ability) or found.lacks.get((ability, way)):
                pytest.skip(reason)
    return found


@pytest.fixture
def other_driver(request, driver_named):
    return driver_named(request.param)


@pytest.fixture
def hang():
    """Call it to block until the test is over."""
    over = threading.Event()
    yield lambda: over.wait(60)
    over.set()
