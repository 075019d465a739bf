"""A joint policy that `hil train` trained in a user's environment, for use in the user's own loop."""

from pathlib import Path
from typing import Any

import numpy as np
import torch

from hil.envs.games.pettingzoo_adapter import PettingZooAdapter, StubEnv
from hil.errors import InputError
from hil.training import checkpoint
from hil.training.algorithms.registry import make_env_trainer
from hil.training.distributed import DistributedContext
from hil.training.loop import CHECKPOINT_FILE
from hil.training.output import TrainingOutput, get_output_directory
from hil.training.recipe import load_recipe
from hil.training.vector_envs.factory import GAMES, GameEnvFactory
from hil.training.vector_envs.games import GameVectorEnv


class Team:
    """Loads a trained joint policy from its checkpoint. Its tokens pass through the recipe's link model.

    Args:
        recipe: The recipe's name or path, as given to `hil.train`.
        out: The output directory given to `hil.train`.
        method: The method given to `hil.train`, if any.
    """

    def __init__(self, recipe: str | Path, out: str | Path | None = None, *, method: str | None = None) -> None:
        config, path = load_recipe(recipe, method)
        if not config.environment or config.environment in GAMES:
            raise InputError(
                f"{path}: environment: should be your own PettingZoo environment. Training on a scenario "
                "writes a bundle: pass that as the policy"
            )
        trainer = make_env_trainer(config, path, DistributedContext())
        self._trainer = trainer
        output = TrainingOutput(get_output_directory(recipe, out), config.method, trainer.provenance)
        checkpoint_path = output.checkpoint_directory / CHECKPOINT_FILE
        if not checkpoint_path.exists():
            raise InputError(f"{checkpoint_path}: is missing. Run hil train first")
        checkpoint.restore_checkpoint(trainer, checkpoint.read_checkpoint(checkpoint_path, trainer.provenance))
        trainer.finish_training()
        assert isinstance(trainer.env_factory, GameEnvFactory)
        self._env_factory = trainer.env_factory
        self._adapter = PettingZooAdapter(trainer.env_factory.make_environment(), trainer.env_factory.error_context)
        self.reset()

    def reset(self, seed: int = 0) -> None:
        """Clear the inboxes and seed the link model with `seed`. Call it at the start of each episode."""
        trainer = self._trainer
        game = StubEnv(self._adapter.spaces)
        self._env = GameVectorEnv(
            game,
            trainer.message_spec,
            self._env_factory.perturbations,
            lambda _: np.array([seed]),
            trainer.distributed_context.device,
        )
        self._action_function = trainer.make_action_function(self._env)

    @torch.no_grad()
    def act(self, observations: dict[Any, Any]) -> dict[Any, int]:
        """Return each agent's discrete action for a PettingZoo dict of `observations`, both keyed by agent name."""
        features = torch.from_numpy(self._adapter.encode_observations(observations))
        self._env.features = features[None].to(self._env.device)
        actions = self._action_function(self._env)
        self._env.step(actions)
        return self._adapter.decode_actions(actions[0].cpu().numpy(), observations)
