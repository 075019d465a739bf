"""Selects and runs the trainer of a recipe without stages. A scenario yields a bundle, an environment its metrics."""

import json
from pathlib import Path
from typing import Any

from hil.recording.result import EVALUATION_FILE
from hil.training.algorithms.env_trainer import EnvTrainer, evaluate_policy, sample_random_actions
from hil.training.algorithms.fish import FishTrainer
from hil.training.algorithms.maac import MaacTrainer
from hil.training.algorithms.qtran import QtranTrainer
from hil.training.algorithms.schednet import SchedNetTrainer
from hil.training.algorithms.transformer import TransformerTrainer
from hil.training.distributed import DistributedContext
from hil.training.loop import Progress, run_training_loop
from hil.training.output import TrainingOutput
from hil.training.recipe import Recipe
from hil.training.vector_envs.factory import DroneEnvFactory, create_env_factory

_EVALUATION_EPISODES = 200
_TRAINERS: dict[str, Any] = {"transformer": TransformerTrainer, "schednet": SchedNetTrainer, "maac": MaacTrainer}


def make_env_trainer(recipe: Recipe, recipe_path: Path, distributed_context: DistributedContext) -> EnvTrainer:
    trainer: EnvTrainer = _TRAINERS.get(recipe.method, QtranTrainer)(
        recipe, create_env_factory(recipe, recipe_path), distributed_context
    )
    return trainer


def make_trainer(
    recipe: Recipe, recipe_path: Path, distributed_context: DistributedContext
) -> EnvTrainer | FishTrainer:
    if recipe.method == "fish":
        return FishTrainer(recipe, recipe_path, distributed_context)
    return make_env_trainer(recipe, recipe_path, distributed_context)


def train_method(recipe: Recipe, recipe_path: Path, directory: Path, progress: Progress | None) -> Path:
    """Train or resume `recipe.method` under `directory`, and return the directory of the bundle or evaluation."""
    distributed_context = DistributedContext()
    trainer = make_trainer(recipe, recipe_path, distributed_context)
    output = TrainingOutput(directory, recipe.method, trainer.provenance)
    with distributed_context.join_process_group():
        if not distributed_context.run_on_rank_zero(output.has_finished_bundle):
            run_training_loop(trainer, recipe.method, output.checkpoint_directory, output.provenance, progress)
            distributed_context.run_on_rank_zero(lambda: _write_output(trainer, output))
    return output.export_directory


def _write_output(trainer: EnvTrainer | FishTrainer, output: TrainingOutput) -> None:
    trainer.finish_training()
    if isinstance(trainer.env_factory, DroneEnvFactory):
        module, bundle_spec = trainer.build_export_module(trainer.env_factory.action_adapter)
        output.export_bundle(module, trainer.env_factory.briefing.task, bundle_spec)
        return
    output.export_directory.mkdir(parents=True, exist_ok=True)
    (output.export_directory / EVALUATION_FILE).write_text(
        json.dumps(_evaluate_trainer(trainer), indent=2) + "\n", encoding="utf-8"
    )


def _evaluate_trainer(trainer: EnvTrainer | FishTrainer) -> dict[str, Any]:
    if isinstance(trainer, FishTrainer):
        return trainer.evaluate_held_out()
    means = {}
    for name in ("trained", "random"):
        env = trainer.create_evaluation_env(_EVALUATION_EPISODES)
        metrics = evaluate_policy(
            env, trainer.make_action_function(env) if name == "trained" else sample_random_actions
        )
        means[name] = {metric: float(values.mean()) for metric, values in metrics.items()}
    return {"episodes": _EVALUATION_EPISODES, **means}
