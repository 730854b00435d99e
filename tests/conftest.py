import os
from importlib.util import find_spec
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

# The same few examples on every run. `--hypothesis-profile=thorough` searches afresh, and for longer.
settings.register_profile(
    "quick",
    max_examples=50,
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=[HealthCheck.too_slow, HealthCheck.function_scoped_fixture],
)
settings.register_profile("thorough", settings.get_profile("quick"), max_examples=2000, derandomize=False)
settings.load_profile("quick")

# The frameworks under test report to nobody.
os.environ.update(
    GRADIO_ANALYTICS_ENABLED="False",
    HF_HUB_DISABLE_TELEMETRY="1",
    LANGSMITH_TRACING="false",
    OPENAI_AGENTS_DISABLE_TRACING="1",
    PYDANTIC_AI_NO_VERSION_CHECK="1",
)


@pytest.fixture(autouse=True)
def _own_folder(tmp_path, monkeypatch):
    """No test sees another's runs, or this project's settings."""
    monkeypatch.setenv("LOUDLY_DIR", str(tmp_path / ".loudly"))
    monkeypatch.delenv("LOUDLY_STORE", raising=False)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path.parent / "cache"))
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="session")
def shared_data():
    """Real traces, which are not part of the project. LOUDLY_TEST_DATA names their folder."""
    folder = os.environ.get("LOUDLY_TEST_DATA")
    if not folder:
        pytest.skip("LOUDLY_TEST_DATA does not name a folder of real traces")
    return Path(folder)


@pytest.fixture(scope="session")
def absent():
    """Call it with what this machine lacks. That is a skip, except in CI, which must have everything."""
    return pytest.fail if os.environ.get("CI") else pytest.skip


@pytest.fixture(scope="session")
def confinable(absent):
    from loudly.sandbox.confinement import probe

    if not (offer := probe()).available:
        absent(f"this machine cannot confine code: {offer.why}")


@pytest.fixture(scope="session")
def postgres(absent):
    from postgres import Postgres, programs

    if programs() is None or find_spec("psycopg") is None:
        absent("PostgreSQL's server, or psycopg, is not installed")
    with Postgres() as server:
        yield server


@pytest.fixture
def database_url(postgres):
    """Of a new, empty database."""
    return postgres.new_database()


@pytest.fixture(scope="session")
def pgbouncer(postgres, absent):
    from postgres import PgBouncer, pgbouncer_program

    if pgbouncer_program() is None:
        absent("PgBouncer is not installed")
    with PgBouncer(postgres) as pooler:
        yield pooler
