import pytest
from helpers import run_mosquitto, write_scenario
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=200, database=None)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def _change_to_temporary_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(autouse=True)
def _isolate_response_cache(tmp_path_factory, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))


@pytest.fixture
def short():
    """A scenario that lands again within a minute of simulated time."""
    return write_scenario()


@pytest.fixture
def broker(tmp_path):
    with run_mosquitto(tmp_path) as mosquitto:
        yield mosquitto
