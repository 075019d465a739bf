"""MAAC with no, one-level and two-level attention on cooperative navigation. There are no published values."""

from hil.training.algorithms.env_trainer import EnvTrainer, evaluate_policy, sample_random_actions
from hil.training.reproductions.experiment import Experiment, TrialResult, TrialResults, plot_learning_curves

_EPISODES = 2000
_METRICS = ("return", "completions", "collisions")
_SETTINGS = {"worlds": 256, "steps": 50, "batch": 512, "rate": 0.004, "discount": 0.85, "target_rate": 0.05}


def _evaluate_trainer(trainer: EnvTrainer) -> TrialResult:
    env = trainer.create_evaluation_env(_EPISODES)
    trained = evaluate_policy(env, trainer.make_action_function(env))
    random = evaluate_policy(trainer.create_evaluation_env(_EPISODES), sample_random_actions)
    return TrialResult(
        {name: float(trained[name].mean()) for name in _METRICS},
        {name: float(random[name].mean()) for name in _METRICS},
    )


def _get_random_baseline(results: TrialResults) -> dict[tuple[str, str], list[float]]:
    return {("random", name): [result.plot_data[name] for result in next(iter(results.values()))] for name in _METRICS}


TWO_LEVEL = Experiment(
    title="Two-level attention on cooperative navigation (on Iqbal and Sha, 2019)",
    recipe={"method": "maac", "environment": "navigation", "maac": _SETTINGS},
    section="maac",
    variants={name: {"attention": name} for name in ("none", "one-level", "two-level")},
    quick={"rounds": 25},
    evaluate=_evaluate_trainer,
    plot=lambda results: [plot_learning_curves(results, "return", "Return")],
    compare=_get_random_baseline,
)
