"""SchedNet, MAAC, QTRAN and their baselines."""

import json
import runpy
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
import yaml
from helpers import ROOT, create_simulator, is_slow, write_scenario
from helpers import run_hil as command

import hil
from hil.training.algorithms.env_trainer import evaluate_policy
from hil.training.algorithms.registry import make_env_trainer
from hil.training.distributed import DistributedContext
from hil.training.recipe import Recipe, load_recipe

EXAMPLE = ROOT / "examples/own_environment"
SHORT_TRAINING = {"rounds": 3, "worlds": 16, "steps": 20, "updates": 40, "batch": 64, "width": 32, "rate": 0.01}
SHIPPED_METHODS = ("schednet", "maac", "qtran-alt", "fish")


def write_recipe(**keys):
    shutil.copy(EXAMPLE / "signals.py", ".")
    Path("mine.yaml").write_text(yaml.safe_dump(keys))
    return "mine.yaml"


def make_schednet_trainer(**settings):
    recipe = Recipe(method="schednet", environment="predator-prey", schednet=SHORT_TRAINING | settings)
    return make_env_trainer(recipe, Path(), DistributedContext())


def test_matrix_game_matches_published_payoffs_and_reuses_trials():
    summary = command("reproduce", "qtran-matrix", "--quick", "--json").json
    rows = {(row["method"], row["metric"]): row for row in summary["rows"]}
    payoffs = [rows[method, "greedy_payoff"] for method in ("qtran-base", "qtran-alt", "vdn", "qmix")]
    assert [row["ours"] for row in payoffs] == [row["published"] for row in payoffs] == [8, 8, 0, 0]
    assert max(rows[method, "worst_joint_error"]["ours"] for method in ("qtran-base", "qtran-alt")) < 0.1
    assert 'id="qtran-alt-summed"' in Path(summary["report"]).read_text()
    modification_times = {path: path.stat().st_mtime_ns for path in Path().glob("runs/*/*/*/*")}
    assert hil.reproduce("qtran-matrix", quick=True) == summary
    assert modification_times == {path: path.stat().st_mtime_ns for path in modification_times} != {}


@pytest.mark.parametrize(
    ("method", "settings", "min_return"),
    [
        # Without the scout's message, the best mean return is 7.5 of 10.
        ("transformer", {}, 9),
        ("schednet", {"schednet": SHORT_TRAINING | {"rounds": 8, "arbitration": "central"}}, 9),
        *(
            ("maac", {"maac": SHORT_TRAINING | {"attention": attention}}, 7)
            for attention in ("none", "one-level", "two-level")
        ),
        *((method, {}, 7) for method in ("qtran-base", "qtran-alt", "vdn", "qmix")),
    ],
)
def test_method_learns_pettingzoo_environment(method, settings, min_return):
    recipe = write_recipe(
        environment="signals.py:Signals", **{"ppo": SHORT_TRAINING | {"rounds": 8}, "qtran": SHORT_TRAINING} | settings
    )
    evaluation = json.loads((hil.train(recipe, method=method) / "evaluation.json").read_text())
    assert evaluation["trained"]["return"] > min_return > 6 > evaluation["random"]["return"]

    team = hil.Team(recipe, method=method)
    environment = runpy.run_path("signals.py")["Signals"]()
    mean_return = 0
    for seed in range(40):
        observations, _ = environment.reset(seed=seed)
        team.reset()
        while environment.agents:
            observations, rewards, *_ = environment.step(team.act(observations))
            mean_return += rewards["scout"] / 40
    assert mean_return > min_return - 0.3


@pytest.mark.parametrize(
    ("settings", "min_senders", "max_senders"),
    [
        ({"scheduler": "top", "speakers": 2, "arbitration": "central"}, 2, 2),
        ({"scheduler": "softmax", "arbitration": "central", "pooling": "attention", "weight_penalty": 0.1}, 1, 1),
        ({"scheduler": "gumbel", "arbitration": "central", "topology": "leader", "extrapolate": True}, 1, 1),
        ({"scheduler": "round-robin"}, 1, 1.2),
        ({"scheduler": "full"}, 4, 4),
        ({"scheduler": "full", "null_below": 1}, 0, 3.5),
        ({"scheduler": "top", "arbitration": "exchange", "tree_depth": 3}, 1.01, 3),
    ],
)
def test_sender_count_matches_scheduler(settings, min_senders, max_senders):
    trainer = make_schednet_trainer(rounds=1, updates=2, rate=1e-4, **settings)
    trainer.run_iteration()
    trainer.finish_training()
    assert (
        min_senders
        <= trainer.collect_diagnostics(trainer.create_evaluation_env(8), 40)["sent"].sum(-1).mean()
        <= max_senders
    )


def test_evaluation_counts_first_episode_of_every_env():
    trainer = make_schednet_trainer()
    env = trainer.create_evaluation_env(20)
    steps = evaluate_policy(env, trainer.make_action_function(env))["steps"]
    assert (len(steps), steps.max()) == (20, 500)
    assert steps.min() < 500


@is_slow
def test_schednet_tree_bundle_counts_weight_in_token_bytes():
    torch.manual_seed(0)
    settings = SHORT_TRAINING | {"rounds": 1, "updates": 2, "tree_depth": 3, "extrapolate": True, "token_values": 2}
    scenario = write_scenario(task="formation", duration_s=10)
    bundle = hil.train(write_recipe(method="schednet", scenario=scenario.name, schednet=settings))
    assert hil.check(bundle)["token_bits"] == [8, 8, 8]
    metrics = create_simulator(scenario, policy=bundle).run_episodes()
    assert metrics["bytes_on_air"] == 5 * metrics["tokens_sent"] > 0


@pytest.mark.parametrize("method", SHIPPED_METHODS)
def test_shipped_method_outscores_random_policy(method):
    provenance = hil.check(ROOT / "models/formation" / method)["made_by"]
    assert provenance["recipe"] == load_recipe("formation-methods", method)[0].dump_provenance()
    trained_metrics, random_metrics = (
        create_simulator("formation", range(8), policy=name).run_episodes() for name in (method, "random")
    )
    assert np.min(trained_metrics["score"]) > np.max(random_metrics["score"]) + 0.1
    assert trained_metrics["collisions"].sum() == 0


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"method": "maac"}, "scenario: is missing"),
        ({"method": "maac", "environment": "navigaton"}, "navigation"),
        ({"method": "maac", "environment": "signals.py:Missing"}, "Missing"),
        ({"method": "maac", "environment": "builtins:dict"}, "ParallelEnv"),
        (
            {
                "method": "vdn",
                "environment": "mpe2.simple_v3:parallel_env",
                "environment_options": {"continuous_actions": True},
            },
            "Discrete",
        ),
        ({"method": "schednet", "scenario": "rescue", "schednet": {"arbitration": "central"}}, "no central"),
        ({"method": "qmix", "scenario": "rescue", "rewards": {"scor": 1}}, "score"),
        ({"method": "fish", "scenario": "rescue"}, "only formation"),
    ],
)
def test_invalid_recipe_error_names_cause(keys, message):
    with pytest.raises(hil.InputError, match=message):
        hil.train(write_recipe(**keys))
    assert not Path("runs").exists()
