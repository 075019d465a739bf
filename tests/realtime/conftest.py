import gc
import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest


@pytest.fixture(autouse=True)
def _isolate_state_directory(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))
    monkeypatch.delenv("HIL_FLEET_KEY", raising=False)


@pytest.fixture
def faulty_policy_plugins(tmp_path, monkeypatch):
    """Installs the policies of faulty_policies.py as plugins for child processes."""
    plugin = tmp_path / "plugins" / "faulty_policies-0.dist-info"
    plugin.mkdir(parents=True)
    (plugin / "METADATA").write_text("Metadata-Version: 2.1\nName: faulty_policies\nVersion: 0\n")
    (plugin / "entry_points.txt").write_text(
        "[swarm_hil.scripts]\nrescue.faulty = faulty_policies:Faulty\n"
        "rescue.hostile = faulty_policies:Hostile\n"
        "rescue.flooding = faulty_policies:Flooding\n"
        "rescue.stacked = faulty_policies:Stacked\n"
    )
    paths = plugin.parent, Path(__file__).parent, os.environ.get("PYTHONPATH")
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join(map(str, filter(None, paths))))


@pytest.fixture
def run_concurrently(subtests, tmp_path, faulty_policy_plugins):
    """Runs wall-clock scenarios as concurrent subtests, since they mostly wait. Each gets its own directory.

    HIL_TEST_SCENARIO selects those whose name contains its value.
    """

    def run_scenarios(firmware, *scenarios):
        name_filter = os.environ.get("HIL_TEST_SCENARIO", "")
        selected = [scenario for scenario in scenarios if name_filter in scenario.__name__]
        if not selected:
            pytest.skip(f"no scenario name contains HIL_TEST_SCENARIO={name_filter}")
        gc.disable()  # A full collection would stall every cable at once.
        with ThreadPoolExecutor(len(selected)) as pool:
            futures = {}
            for scenario in selected:
                directory = tmp_path / scenario.__name__
                directory.mkdir()
                futures[scenario.__name__] = pool.submit(scenario, firmware, directory)
        gc.enable()
        for name, future in futures.items():
            with subtests.test(name):
                future.result()

    return run_scenarios
