"""The scenario key `agent`, and the documents that a program exchanges with the testbed."""

import json
from pathlib import Path

import jsonschema
import numpy as np
import pytest
from helpers import write_scenario

import hil
from firmware_bridge.mavlink.companion import CompanionState
from hil.backends.external import documents
from hil.backends.external.claims import ClaimChecker
from hil.backends.phases import Phase
from hil.config.run_config import load_run_config
from hil.recording.sites import Site
from hil.tasks.evaluator import Evaluator


def test_working_directory_is_that_of_the_file_or_the_current_one():
    Path("team/bin").mkdir(parents=True)
    Path("team/agent").touch(0o755)
    in_file = write_scenario("team/a.yaml", policy=None, agent="./agent 'a b'")
    assert load_run_config(in_file).scenario.agent_directory == str(Path("team").resolve())
    with_key = write_scenario("team/b.yaml", policy=None, agent="../agent", agent_directory="bin")
    assert load_run_config(with_key).scenario.agent_directory == str(Path("team/bin").resolve())
    assert load_run_config(with_key, {"agent": "team/agent"}).scenario.agent_directory == str(Path.cwd())


def test_option_chooses_between_policy_and_agent(short):
    with_agent = load_run_config(short, {"agent": "true"})
    assert (with_agent.scenario.policy, with_agent.policy.name) == (None, "agent")
    assert "agent_crashes" in with_agent.scenario.expect
    assert "non_finite_actions" not in with_agent.scenario.expect
    path = write_scenario(policy=None, agent="true", expect={"true_findings": {"min": 1}})
    with_policy = load_run_config(path, {"policy": "scripted"})
    assert not with_policy.has_agent
    assert with_policy.notes == ["not used: expect.true_findings, which is measured only for an agent program"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"agent": "true", "policy": "scripted"}, "only one of the two"),
        ({"agent": ""}, "should be a command"),
        ({"agent": "true 'open"}, "Check its quotes"),
        ({"agent": "A=1 true"}, "is not on PATH"),
        ({"agent": "./short.yaml"}, "is not an executable file"),
        ({"agent": "true", "backend": "fast"}, "no MAVLink and no MQTT"),
        ({"agent": "true", "backend": "field", "fleet": "wingmen"}, "no safety filter"),
        ({"agent": "true", "broker": "mqtt://127.0.0.1:1"}, "`broker=`: does not work"),
    ],
)
def test_bad_arguments_are_refused_before_any_output(short, arguments, message):
    with pytest.raises(hil.InputError, match=message):
        hil.run(short, out="run", **arguments)
    assert not Path("run").exists()


def test_fast_sweep_and_suite_refuse_an_agent(short):
    with pytest.raises(hil.InputError, match="no MAVLink"):
        hil.sweep(short, agents="true")
    with pytest.raises(hil.InputError, match="no MAVLink"):
        hil.suite("smoke", backend="fast", agent="true")


@pytest.mark.parametrize(
    ("task", "keys"),
    [
        ("rescue", {"sightings"}),
        ("recon", {"sightings"}),
        ("delivery", {"depot", "destination"}),
        ("formation", {"route", "leader"}),
    ],
)
def test_each_task_gives_readings_that_fit_the_schema(task, keys):
    briefing = load_run_config(task, {"agent": "true", "vehicles": 2}).briefing
    for document in documents.build_briefings(briefing, [briefing.scenario.origin] * 2):
        jsonschema.validate(json.loads(document.model_dump_json()), hil.schema("briefing"))
    evaluator = Evaluator(briefing, np.zeros(1, np.int64))
    validator = jsonschema.Draft202012Validator(hil.schema("sensors"))
    fields_by_key = {}
    for tick in range(1200):
        sites = [site for site in evaluator.list_sites(tick) if site.state in ("fixed", "hidden")][:4]
        truth = np.zeros((1, 2, 6))
        truth[..., :2] = sites[tick // 50 % len(sites)].position_m if sites else 0
        for index, readings in enumerate(evaluator.world.sense(tick, truth)[0]):
            fields = documents.convert_readings(task, index, readings)
            fields_by_key |= {key: fields for key, value in fields.items() if value}
    assert set(fields_by_key) == keys
    for fields in fields_by_key.values():
        tracks = np.array([[1.0] * 6, [np.nan] * 6])
        message = json.loads(documents.encode_sensor_message(5, Phase.TASK, 3, 60, CompanionState(), tracks, fields))
        validator.validate(message)
        assert set(message) <= set(validator.schema["properties"])
        assert len(message["nearby"]) == 1


def test_claims_count_each_real_detected_site_once():
    sites = [Site("person", (0, 0), "open", 0), Site("decoy", (50, 0), "open", 0), Site("person", (99, 0), "hidden", 0)]
    checker = ClaimChecker()
    for north_m in (0, 9, 11, 50, 99):
        checker.check_finding((north_m, 0), sites)
    checker.check_drop((11, 0), sites)
    assert checker.compute_metrics() == {"true_findings": 1, "false_findings": 3, "true_drops": 1, "false_drops": 0}
