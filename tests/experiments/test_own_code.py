"""A task file and a policy class with arguments, 3D velocities, and sized and addressed tokens, end to end."""

import csv
import pickle
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import yaml
from helpers import ROOT, find_free_port, is_slow, run_hil, write_scenario

import hil
from hil.config.run_config import load_run_config
from hil.onboard.inbox_view import Heard
from hil.policy.manifest import TermsFields
from hil.recording.reader import read_topic

TASK = "code/beacon.py:BEACON"
POLICY = "code/chain.py:Chain"


@pytest.fixture
def scenario():
    Path("code").mkdir()
    shutil.copy(ROOT / "examples/own_task/beacon.py", "code")
    shutil.copy(ROOT / "examples/own_policy/chain.py", "code")
    fields = {"task": "beacon.py:BEACON", "policy": "chain.py:Chain", "policy_arguments": {"height_m": 25}}
    return write_scenario("code/chain.yaml", vehicles=4, **fields)


def read_recorded(result, topic):
    return [message for _, message in read_topic(Path(result.folder) / "flight.mcap", topic)]


def list_deliveries(result):
    names = ("task_tick", "sender", "receiver", "fate", "corrupted")
    messages = read_recorded(result, "/link")
    return sorted(row for message in messages for row in zip(*(message[name] for name in names), strict=True))


def test_tokens_reach_only_their_destination_and_are_billed_at_their_size(scenario):
    result = hil.run(scenario, backend="fast", link="ideal")
    assert {(sender, receiver) for _, sender, receiver, *_ in list_deliveries(result)} == {(1, 2), (2, 3), (3, 4)}
    assert (result.link.sent, result.link.delivered) == (60, 60)
    # `speak` passes the position on one decision after it arrives, so vehicle 2 sends one heartbeat and 3 sends two.
    assert result.link.bytes_on_air == 3 * 4 + 57 * 12
    assert result.score == 1
    # Vehicles that gather over the beacon are stacked below the one that holds the requested height.
    assert np.array(read_recorded(result, "/truth")[199]["position_m"])[:, 2].max() == pytest.approx(25, abs=1)


def test_fast_and_the_proxy_deliver_alike_and_both_replay(scenario):
    Path("radio.yaml").write_text("{rate_bps: 600, delay_ms: 150, loss: 0.2, corrupt: 0.3}")
    fast, builtin = (hil.run(scenario, backend=backend, link="radio.yaml") for backend in ("fast", "builtin"))
    assert (fast.verdict, builtin.verdict) == ("pass", "pass")
    assert list_deliveries(fast) == list_deliveries(builtin)
    assert fast.link == builtin.link
    assert fast.link.dropped > 0
    assert fast.link.rejected > 0
    for result in (fast, builtin):
        comparison = hil.replay(result.folder, POLICY, task=TASK)
        assert (comparison["verdict"], comparison["max_action_difference"]) == ("pass", 0)
    comparison = hil.replay(fast.folder, POLICY, policy_arguments={"height_m": 35}, task=TASK)
    assert (comparison["verdict"], comparison["max_action_difference"]) == ("pass", pytest.approx(5))


def test_replay_gives_speak_the_inbox_that_it_had():
    Path("echo.py").write_text("""
import hil, numpy as np
class Echo(hil.Script):
    terms = hil.Terms(hil.TokenFormat((16,)), speak_sees_inbox=True)
    def speak(self, observations, inbox):
        self.total = (inbox.tokens[..., 0] + inbox.ages_s).sum(1, keepdims=True)
        return np.ones(len(observations), bool), (self.total + 1) % 100
    def act(self, observations, inbox):
        return np.tile(self.total / 200, 2)
""")
    Path("slow.yaml").write_text("{delay_ms: 500, jitter_ms: 500, loss: 0.2}")
    result = hil.run(write_scenario(), backend="fast", policy="echo.py:Echo", link="slow.yaml")
    assert np.ptp([message["action"] for message in read_recorded(result, "/decisions")]) > 0.1
    assert hil.replay(result.folder, "echo.py:Echo")["max_action_difference"] == 0


def test_run_directory_flies_again_and_opens_without_executing_code(scenario, monkeypatch):
    process = run_hil("run", scenario, "--backend", "fast", "--policy-argument", "gain=0.4", "--out", "run", "--json")
    assert process.json["policy_arguments"] == {"height_m": 25, "gain": 0.4}
    directory = Path("run").resolve()
    marker = Path("executed").resolve()
    paths = list(Path("code").resolve().glob("*.py"))
    monkeypatch.chdir("run")
    assert hil.run("scenario.yaml", backend="fast", out="../again").measures == process.json["measures"]

    for path in paths:
        path.write_text(f"open({str(marker)!r}, 'w')")
    assert "gain = 0.4" in hil.write_report(directory).read_text()
    hil.export(directory, directory / "export")
    with pytest.raises(hil.InputError, match="never executed"):
        hil.replay(directory)
    assert not marker.exists()
    with (directory / "export/decisions.csv").open(encoding="utf-8-sig") as file:
        first_row = next(csv.DictReader(file))
    assert float(first_row["action_up_mps"]) == pytest.approx(0.4 * (25 - 15))


def test_policy_arguments_are_a_sweep_axis_and_reach_suite_workers(scenario):
    rows = hil.sweep(scenario, links="ideal", vary={"policy_arguments.gain": [0, 0.5]}, seeds=8, jobs=1)["rows"]
    assert rows[0]["score"] < 0.3
    assert rows[1]["score"] == 1
    Path("suite.yaml").write_text(
        yaml.safe_dump({"scenarios": ["code/chain.yaml"], "expect_mean": {"score": {"min": 1}}})
    )
    assert hil.suite("suite.yaml", backend="fast", jobs=1, policy_arguments={"gain": 0})["verdict"] == "fail"


def test_task_file_is_pickled_with_its_source(scenario):
    data = pickle.dumps(load_run_config(scenario, {"rules.radius_m": 7}))
    Path("code/beacon.py").unlink()
    code = "import pickle, sys; print(pickle.load(sys.stdin.buffer).briefing.rules.radius_m)"
    assert float(subprocess.check_output([sys.executable, "-c", code], input=data)) == 7


def test_another_policy_does_not_inherit_the_arguments(scenario):
    assert load_run_config(scenario, {"policy": "scripted"}).policy.arguments == {}
    assert load_run_config(scenario, {"policy": POLICY}).policy.arguments == {"height_m": 25}


def test_vector_env_scores_as_a_sweep_does(scenario):
    run_config = load_run_config(scenario, {"link": "lora"})
    terms = {"length_field": 1, "destination_field": 0, "action": "velocity_3d", "speak_sees_inbox": True}
    env = hil.SwarmVectorEnv(scenario, 3, token_bits=(7, 2, 32, 32), link="lora", **terms)
    policy = run_config.policy.create_policy(run_config.briefing)
    policy.begin(np.tile(np.arange(4), 3))

    def get_inputs(observations):
        assert observations in env.observation_space
        rows = {key: env.flatten_agents(array) for key, array in observations.items()}
        return rows.pop("observation"), Heard(**rows)

    observations, _ = env.reset(seed=0)
    for _ in range(20):
        observations, _ = env.exchange_messages(*map(env.unflatten_agents, policy.speak(*get_inputs(observations))))
        observations, *_, info = env.step({"goal": env.unflatten_agents(policy.act(*get_inputs(observations)))})
    means = hil.sweep(scenario, links="lora", seeds=3, jobs=1)["rows"][0]["means"]
    for name in ("score", "bytes_on_air", "min_separation_m"):
        assert info[name].mean() == pytest.approx(means[name], abs=1e-4)
    assert env.state()[0] in env.single_state_space

    env.reset()
    env.action_space.seed(0)
    for _ in range(10):
        *_, info = env.step(env.action_space.sample())
    assert info["tokens_sent"].min() > 0


@pytest.mark.parametrize(
    ("overrides", "expected_message"),
    [
        ({"policy_arguments.heigth_m": 1}, "unexpected keyword argument 'heigth_m'.*height_m, gain"),
        ({"task": "rescue", "policy": "student", "policy_arguments.gain": 1}, "takes no policy_arguments"),
        ({"task": "code/beacon.py"}, "names no task"),
        ({"task": "code/beacon.py:BEACN"}, "has no Task called BEACN.*BEACON"),
        ({"task": "code/missing.py:BEACON"}, "neither built in nor a file"),
        ({"task": "broken.py:TASK"}, "broken.py, line 2.*needs a world"),
        ({"task": "copied.py:RESCUE"}, "has the name of the built-in task"),
    ],
)
def test_bad_task_or_arguments_name_the_cause(scenario, overrides, expected_message):
    Path("broken.py").write_text("import hil\nTASK = hil.Task('empty')")
    Path("copied.py").write_text("from hil.tasks.rescue import RESCUE")
    with pytest.raises(hil.InputError, match=expected_message):
        load_run_config(scenario, overrides)


def test_vector_env_takes_every_stored_term(scenario):
    run_config = load_run_config(scenario)
    env = hil.SwarmVectorEnv(run_config.briefing, **TermsFields.dump_terms(run_config.policy.terms))
    assert env.terms == run_config.policy.terms


def test_field_refuses_3d_actions_for_two_real_aircraft(scenario):
    vehicles = [{"system_id": system_id, "url": f"udpin://127.0.0.1:{find_free_port()}"} for system_id in (1, 2)]
    Path("fleet.yaml").write_text(yaml.safe_dump({"vehicles": vehicles}))
    with pytest.raises(hil.InputError, match="leave the altitude layers"):
        hil.run(scenario, backend="field", fleet="fleet.yaml")


@is_slow
def test_bundle_exports_with_every_term(scenario):
    torch = pytest.importorskip("torch")

    class Climb(torch.nn.Module):
        def speak(self, observation, mask):
            ones = torch.ones_like(observation[:, 0])
            return {"send": ones > 0, "token": torch.stack((ones, ones * (mask.sum(1) > 0), ones), 1)}

        def act(self, observation):
            return {"goal": torch.cat((observation[:, :2], 0 * observation[:, -1:] + 12), 1)}

    terms = {"destination_field": 0, "length_field": 1, "action": "goal_3d", "speak_sees_inbox": True}
    bundle = hil.export_bundle(Climb(), TASK, "bundle", token_bits=(7, 1, 8), **terms)
    result = hil.run(scenario, backend="fast", policy=bundle, link="ideal")
    assert (result.link.delivered, result.link.bytes_on_air) == (60, 60 * 3)
    assert np.array(read_recorded(result, "/truth")[199]["position_m"])[:, 2] == pytest.approx(12, abs=0.5)


def test_unknown_destination_is_refused(scenario):
    path = Path("code/chain.py")
    path.write_text(path.read_text().replace("token(destinations,", "token(destinations + 1,"))
    with pytest.raises(hil.InputError, match="addressed to vehicle 5"):
        hil.run(scenario, backend="fast")
