"""`SwarmVectorEnv`, and `SwarmEnv` on top of it."""

import csv
import runpy
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from gymnasium.vector.utils import batch_space
from gymnasium.wrappers.vector import DictInfoToList, RecordEpisodeStatistics
from helpers import create_simulator, write_scenario
from pettingzoo.test import parallel_api_test, parallel_seed_test

import hil
from hil.config import run_config
from hil.onboard.inbox_view import Heard
from hil.tasks.registry import load_tasks

SEED_COUNT = 3
# A stateless policy whose goal depends on each token's value and age.
POLICY_FILE = """
import numpy as np
import hil

def speak(observation):
    return np.ones(observation.shape[:-1], bool), np.rint((observation[..., :2].clip(-1, 1) + 1) * 127)

def act(observation, tokens, ages_s, mask, senior):
    weights = (mask / (1 + 4 * ages_s))[..., None]
    centre = (weights * (tokens / 127 - 1)).sum(-2) / weights.sum(-2).clip(1e-3)
    angle = 2 * senior.sum(-1) + 9 * observation[..., 5] + ages_s.sum(-1)
    return 0.6 * np.stack((np.cos(angle), np.sin(angle)), -1) - 0.5 * centre

class Immediate(hil.Script):
    terms = hil.Terms(hil.TokenFormat((8, 8)))
    def speak(self, observation): return speak(observation)
    def act(self, observation, inbox): return act(observation, *inbox)

class Deferred(Immediate):
    "Sends the token that it computed at the previous decision."
    def begin(self, vehicles): self.message = np.zeros(len(vehicles), bool), np.zeros((len(vehicles), 2))
    def speak(self, observation): return self.message
    def act(self, observation, inbox):
        self.message = speak(observation)
        return act(observation, *inbox)
"""


def run_vector_env(env, speak, act, is_two_call):
    observations, _ = env.reset(seed=0)
    returns = np.zeros(env.num_envs)
    terminations = np.zeros(env.num_envs, bool)
    while not terminations.all():
        send, token = speak(observations["observation"])
        if is_two_call:
            observations, _ = env.exchange_messages(send, token)
            actions = {"goal": act(**observations)}
        else:
            actions = {"goal": act(**observations), "send": send, "token": token}
        observations, rewards, terminations, _, info = env.step(actions)
        returns += rewards
    return returns, info


def run_parallel_env(env, seed, speak, act, is_two_call):
    observations, _ = env.reset(seed=seed)
    episode_return = 0
    while env.agents:
        messages = {
            agent: dict(zip(("send", "token"), speak(observations[agent]["observation"]), strict=True))
            for agent in env.agents
        }
        if is_two_call:
            observations, _ = env.exchange_messages(messages)
            actions = {agent: {"goal": act(**observations[agent])} for agent in env.agents}
        else:
            actions = {agent: {"goal": act(**observations[agent]), **messages[agent]} for agent in env.agents}
        observations, rewards, _, _, infos = env.step(actions)
        episode_return += rewards["vehicle_1"]
    return episode_return, infos["vehicle_1"]


@pytest.mark.parametrize("link", ["ideal", "sik"])
@pytest.mark.parametrize("policy_class", ["Immediate", "Deferred"])
def test_both_environments_reproduce_a_sweep(link, policy_class):
    Path("policy.py").write_text(POLICY_FILE)
    functions = runpy.run_path("policy.py")
    policy = functions["speak"], functions["act"], policy_class == "Immediate"
    scenario = write_scenario(task="recon", duration_s=30, area={"north_m": 200, "east_m": 200}, link=link)
    hil.sweep(scenario, policies=[f"policy.py:{policy_class}"], seeds=SEED_COUNT, out="sweep", jobs=1)
    episodes = list(csv.DictReader(Path("sweep/episodes.csv").read_text().splitlines()))
    assert len(episodes) == SEED_COUNT

    returns, info = run_vector_env(hil.SwarmVectorEnv(scenario, SEED_COUNT, token_bits=(8, 8)), *policy)
    parallel_env = hil.SwarmEnv(scenario, token_bits=(8, 8))
    for seed, episode in enumerate(episodes):
        episode_return, measures = run_parallel_env(parallel_env, seed, *policy)
        assert 0 < float(episode["score"]) < 1
        assert [returns[seed], episode_return] == pytest.approx([float(episode["score"])] * 2, abs=1e-6)
        for name in ("score", "bytes_on_air", "tokens_delivered", "min_separation_m"):
            assert [info[name][seed], measures[name]] == pytest.approx([float(episode[name])] * 2, abs=1e-6)


@pytest.mark.parametrize("task", ["rescue", "formation"])
def test_script_gets_the_batch_backends_measures_with_loss_and_a_crash(task):
    scenario = write_scenario(
        task=task,
        duration_s=60,
        area={"north_m": 150, "east_m": 150},
        link={"delay_ms": 150, "loss": 0.2},
        events=[{"at_s": 40, "fault": "agent_crash", "vehicle": 2}],
    )
    config = run_config.load_run_config(scenario)
    script = config.policy.create_policy(config.briefing)
    terms = script.terms
    env = hil.SwarmVectorEnv(
        scenario, 4, token_bits=terms.token.bits, decision_s=terms.decision_s, max_age_s=terms.max_age_s
    )
    script.begin(np.tile(np.arange(3), 4))

    def speak(observation):
        return map(env.unflatten_agents, script.speak(env.flatten_agents(observation)))

    def act(observation, **inbox):
        inbox_rows = Heard(**{key: env.flatten_agents(array) for key, array in inbox.items()})
        return env.unflatten_agents(script.act(env.flatten_agents(observation), inbox_rows))

    returns, info = run_vector_env(env, speak, act, is_two_call=True)
    expected = create_simulator(scenario, range(4)).run_episodes()
    np.testing.assert_equal({name: info[name] for name in expected}, expected)
    assert returns == pytest.approx(expected["score"])
    assert returns.sum() > 0
    assert info["tokens_dropped"].sum() > 0


@pytest.mark.parametrize("is_two_call", [True, False])
@pytest.mark.parametrize(("link", "expected_ages_s"), [("ideal", {0}), ({"delay_ms": 1500, "loss": 0.3}, {2, 3, 4})])
def test_source_steps_identify_the_step_that_supplied_each_token(short, link, expected_ages_s, is_two_call):
    env = hil.SwarmVectorEnv(short, 4, token_bits=(32,), max_age_s=4, link=link)
    env.reset(seed=0)
    goal = np.zeros((4, 3, 2))
    send = np.ones((4, 3), bool)
    token = np.zeros((4, 3, 1), np.float32)  # Reused, while the link still holds its earlier values.
    ages_s = set()
    for step in range(12):
        token[:] = step + 0.25
        if is_two_call:
            observations, info = env.exchange_messages(send, token)
            assert not env.step({"goal": goal})[0]["mask"].any()
        else:
            observations, _, _, _, info = env.step({"goal": goal, "send": send, "token": token})
        mask = observations["mask"]
        np.testing.assert_equal(info["source_steps"], np.where(mask, observations["tokens"][..., 0] - 0.25, -1))
        ages_s.update(observations["ages_s"][mask].tolist())
    assert ages_s == expected_ages_s


@pytest.mark.parametrize("token_bits", [(8, 3), (32, 32), (4, 32), ()])
@pytest.mark.parametrize("vehicles", [2, 4])
def test_sampled_actions_give_values_within_the_spaces(short, token_bits, vehicles):
    env = hil.SwarmVectorEnv(short, 2, token_bits=token_bits, vehicles=vehicles)
    env.action_space.seed(0)
    first_observations, _ = env.reset(seed=0)
    assert first_observations in env.observation_space
    assert env.observation_space == batch_space(env.single_observation_space, 2)
    for _ in range(4):
        observations, _, _, _, info = env.step(env.action_space.sample())
        assert observations in env.observation_space
        assert env.state()[1] in env.single_state_space
    np.testing.assert_equal(observations["senior"], first_observations["senior"])
    assert observations["mask"].any()
    assert info["bytes_on_air"].sum() > 0


def test_state_holds_the_true_positions_and_the_observations(short):
    env = hil.SwarmVectorEnv(short, 2)
    env.reset(seed=0)
    for _ in range(3):
        observations, _, _, _, info = env.step({"goal": np.full((2, 3, 2), 0.5)})
    measure_names = env.briefing.task.measures
    vehicle_features, measures = np.split(env.state(), [-len(measure_names)], axis=1)
    truth, observation = np.split(vehicle_features.reshape(2, 3, -1), [6], axis=2)
    np.testing.assert_equal(observation, observations["observation"])
    np.testing.assert_allclose(truth[..., [0, 1, 3, 4]], observation[..., :4], atol=0.05)
    np.testing.assert_allclose(measures.T, np.nan_to_num([info[name] for name in measure_names]), rtol=1e-6)


def test_step_after_a_termination_starts_the_next_seeds():
    scenario = write_scenario(task="formation", duration_s=3, wind={"gust_mps": 3})
    env = RecordEpisodeStatistics(hil.SwarmVectorEnv(scenario, 2))
    actions = {"goal": np.zeros((2, 3, 2))}
    env.reset(seed=5)
    steps = [env.step(actions) for _ in range(7)]
    assert [terminations.all() for _, _, terminations, _, _ in steps] == [False, False, True, False, False, False, True]
    assert not steps[3][1].any()
    observations, _, _, _, info = steps[-1]
    assert info["episode"]["r"] == pytest.approx(info["score"])

    reference = DictInfoToList(hil.SwarmVectorEnv(scenario, 2))
    reference.reset(seed=[7, 8])
    expected_observations, _, _, _, infos = [reference.step(actions) for _ in range(3)][-1]
    np.testing.assert_equal(observations, expected_observations)
    assert infos[1]["score"] == info["score"][1]
    assert not np.array_equal(observations["observation"], steps[2][0]["observation"])


def test_reset_options_apply_until_the_next_reset(short):
    env = hil.SwarmVectorEnv(short, link="ideal")
    for options, expected in (({"link": "blackout"}, False), (None, True)):
        env.reset(options=options)
        observations, _ = env.exchange_messages(np.ones((1, 3)), np.ones((1, 3, 4)))
        assert observations["mask"].any() == expected


@pytest.mark.parametrize("env_class", ["SwarmVectorEnv", "SwarmEnv"])
@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"options": {"vehicles": 5}}, "would change the spaces"),
        ({"options": {"lnk": "sik"}}, "lnk"),
        ({"options": {"reset_mask": np.ones(1, bool)}}, "reset_mask is not supported"),
        ({"seed": -1}, "seed: should be"),
        ({"seed": 0.5}, "seed: should be"),
        ({"seed": [1, 2]}, "seed: should be"),
    ],
)
def test_invalid_reset_is_refused(short, env_class, arguments, message):
    with pytest.raises(hil.InputError, match=message):
        getattr(hil, env_class)(short).reset(**arguments)


def test_invalid_call_is_refused_without_advancing_the_episode(short):
    with pytest.raises(hil.InputError, match="num_envs"):
        hil.SwarmVectorEnv(short, 0)
    with pytest.raises(hil.InputError, match="cannot carry"):
        hil.SwarmVectorEnv(short, link="lora", token_bits=(32,) * 200)
    env = hil.SwarmVectorEnv(short, token_bits=(2,))
    actions = {"goal": np.ones((1, 3, 2)), "send": np.ones((1, 3)), "token": np.ones((1, 3, 1))}
    with pytest.raises(hil.InputError, match="Call reset"):
        env.step(actions)
    env.reset()
    env.step(actions)
    state = env.state()
    for changes, message in (
        ({"token": np.full((1, 3, 1), 4)}, "does not fit"),
        ({"goal": np.zeros((3, 2))}, r"goal: should have the shape \(1, 3, 2\)"),
        ({"goals": 0}, "should be a dict of goal"),
    ):
        with pytest.raises(hil.InputError, match=message):
            env.step(actions | changes)
    with pytest.raises(hil.InputError, match="already sent"):
        env.exchange_messages(actions["send"], actions["token"])
    np.testing.assert_equal(env.state(), state)


def test_task_without_a_script_opens(monkeypatch):
    tasks = {"scriptless": replace(load_tasks()["rescue"], name="scriptless")}
    monkeypatch.setattr("hil.config.tasks.load_tasks", lambda: tasks)
    scenario = write_scenario(task="scriptless")
    with pytest.raises(hil.InputError, match="scripted"):
        run_config.load_run_config(scenario)
    env = hil.SwarmVectorEnv(scenario, 2)
    env.reset()
    assert env.step(env.action_space.sample())[0] in env.observation_space


def test_vector_env_does_not_import_torch():
    program = "import sys, hil; hil.SwarmVectorEnv('rescue'); sys.exit('torch' in sys.modules)"
    subprocess.run([sys.executable, "-c", program], check=True)


@pytest.mark.parametrize("task", load_tasks())
def test_every_task_passes_the_pettingzoo_api_test(task):
    env = hil.SwarmEnv(task, duration_s=30)
    parallel_api_test(env, num_cycles=100)
    parallel_seed_test(lambda: hil.SwarmEnv(task, duration_s=10))
    env.reset(seed=1)
    for _ in range(3):
        observations, *_ = env.step({agent: env.action_space(agent).sample() for agent in env.agents})
        assert all(observation in env.observation_space(agent) for agent, observation in observations.items())
        assert env.state() in env.state_space
