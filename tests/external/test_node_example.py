"""The lockstep example in examples/own_agent/node."""

import shlex
import shutil
import subprocess

import pytest
from helpers import ROOT, is_slow, needs_px4, write_scenario

import hil

EXAMPLE = ROOT / "examples/own_agent/node"
COMMAND = shlex.join(["node", str(EXAMPLE / "agent.js")])
MIN_NODE_VERSION = 26


@pytest.fixture
def scenario():
    if not shutil.which("node"):
        pytest.skip("Node.js was not found")
    version = subprocess.check_output(["node", "--version"], text=True).strip()
    if int(version.removeprefix("v").partition(".")[0]) < MIN_NODE_VERSION:
        pytest.skip(f"the example needs Node.js {MIN_NODE_VERSION}, and found {version}")
    if not (EXAMPLE / "node_modules").exists():
        pytest.skip(f"the example's modules are missing: run `npm ci --prefix {EXAMPLE}`")
    expectations = {"score": {"min": 0.5}, "min_separation_m": {"min": 3}, "missed_landings": {"max": 0}}
    return write_scenario(duration_s=45, link="lossy20", expect=expectations)


def test_node_example_rescues_lands_and_repeats_exactly(scenario):
    first, second = (hil.run(scenario, backend="builtin", agent=COMMAND) for _ in range(2))
    assert (first.verdict, first.agent_lockstep) == ("pass", True), first
    assert first.link.dropped > 0
    assert first.measures == second.measures


@needs_px4
@is_slow
def test_node_example_flies_px4(scenario):
    result = hil.run(scenario, backend="sitl", agent=COMMAND)
    assert (result.verdict, result.agent_lockstep) == ("pass", True), result
