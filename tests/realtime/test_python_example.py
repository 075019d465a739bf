"""The real-time example in examples/own_agent/python."""

import shlex
import sys

import pytest
from helpers import ROOT, WALL_CLOCK_BACKENDS, write_scenario

import hil

COMMAND = shlex.join([sys.executable, str(ROOT / "examples/own_agent/python/agent.py")])


@pytest.mark.parametrize("backend", WALL_CLOCK_BACKENDS)
def test_python_example_rescues_and_lands(backend):
    expectations = {"score": {"min": 0.3}, "min_separation_m": {"min": 3}, "missed_landings": {"max": 0}}
    scenario = write_scenario(vehicles=2, duration_s=30, link="lossy20", expect=expectations)
    result = hil.run(scenario, backend=backend, agent=COMMAND)
    assert (result.verdict, result.agent_lockstep) == ("pass", False), result
    assert result.link.delivered > 0
