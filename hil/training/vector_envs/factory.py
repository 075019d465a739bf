"""Resolves a recipe's scenario or game once, and creates vector environments of it."""

import pkgutil
import runpy
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import torch

from hil.config import names
from hil.config.links import load_link
from hil.config.overrides import Overrides
from hil.config.run_config import load_briefing
from hil.envs.games.game import Game
from hil.envs.games.matrix import BROAD_DECOY, NARROW_PEAK, MatrixGame
from hil.envs.games.navigation import Navigation
from hil.envs.games.predators import Predators
from hil.errors import InputError, wrap_user_errors
from hil.scenario.validation import suggest_choice
from hil.training.recipe import Recipe, dump_scenario_provenance
from hil.training.vector_envs.base import MessageSpec, SeedSource, VectorEnv
from hil.training.vector_envs.drones import DiscreteActionAdapter, DroneVectorEnv
from hil.training.vector_envs.games import GameVectorEnv, Perturbations

GAMES: dict[str, Callable[[int], Game]] = {
    "navigation": Navigation,
    "predator-prey": Predators,
    "matrix-3": partial(MatrixGame, NARROW_PEAK),
    "matrix-21": partial(MatrixGame, BROAD_DECOY),
}
"""By name, the constructor of each built-in game. It takes the number of environments."""


class DroneEnvFactory:
    """For a recipe with a `scenario`. Relative paths start from the directory of `recipe_path`."""

    def __init__(self, recipe: Recipe, recipe_path: Path) -> None:
        base_directory = recipe_path.parent
        self.scenario_path = names.resolve_path(
            recipe.scenario or "", names.list_scenarios(), base_directory, f"{recipe_path}: scenario"
        )
        link = load_link(recipe.link, base_directory, f"{recipe_path}: link") if recipe.link else None
        overrides = Overrides(recipe.practice, base_directory, f"{recipe_path}: practice.{{key}}")
        self.briefing = load_briefing(self.scenario_path, overrides).with_link(link)
        task = self.briefing.task
        for name in recipe.rewards:
            if name not in task.measures:
                raise InputError(
                    f"{recipe_path}: rewards: {task.name} has no {name}. {suggest_choice(name, list(task.measures))}"
                )
        self._reward_weights = recipe.rewards
        self.provenance: dict[str, Any] = {"scenario": dump_scenario_provenance(self.briefing.scenario)}
        self.action_adapter = DiscreteActionAdapter(task, recipe.moving)
        self.spaces = self.action_adapter.build_spaces(self.briefing.scenario.vehicles)

    def create_env(
        self, message_spec: MessageSpec, num_envs: int, seed_source: SeedSource, device: torch.device
    ) -> VectorEnv:
        action_adapter = self.action_adapter.to(device)
        return DroneVectorEnv(self.briefing, action_adapter, self._reward_weights, message_spec, num_envs, seed_source)


class GameEnvFactory:
    """For a recipe with an `environment`: a built-in game, or a user's PettingZoo environment."""

    def __init__(self, recipe: Recipe, recipe_path: Path) -> None:
        name = recipe.environment or ""
        self.error_context = f"{recipe_path}: environment"
        if name in GAMES:
            self._create_game = GAMES[name]
        else:
            from hil.envs.games.pettingzoo_adapter import PettingZooGame

            self.make_environment = _load_user_factory(
                name, recipe.environment_options, recipe_path.parent, self.error_context
            )
            self._create_game = partial(PettingZooGame, self.make_environment, self.error_context)
        self.spaces = self._create_game(1).spaces
        self.provenance: dict[str, Any] = {"spaces": [self.spaces.agents, self.spaces.actions, self.spaces.features]}
        self.perturbations = Perturbations(
            load_link(recipe.link or "ideal", recipe_path.parent, f"{recipe_path}: link")
        )

    def create_env(
        self,
        message_spec: MessageSpec,
        num_envs: int,
        seed_source: SeedSource,
        device: torch.device,
        perturbations: Perturbations | None = None,
    ) -> GameVectorEnv:
        game = self._create_game(num_envs)
        return GameVectorEnv(game, message_spec, perturbations or self.perturbations, seed_source, device)


type EnvFactory = DroneEnvFactory | GameEnvFactory


def create_env_factory(recipe: Recipe, recipe_path: Path) -> EnvFactory:
    if recipe.scenario:
        return DroneEnvFactory(recipe, recipe_path)
    return GameEnvFactory(recipe, recipe_path)


def _load_user_factory(
    name: str, options: dict[str, Any], base_directory: Path, error_context: str
) -> Callable[[], Any]:
    """Load `file.py:function` or `module:function`, and bind `options`. It runs without a sandbox."""
    module_name, _, function_name = name.rpartition(":")
    if not module_name:
        raise InputError(
            f"{error_context}: {name} is not a built-in game, file.py:function or module:function. "
            f"{suggest_choice(name, list(GAMES))}"
        )
    is_file = module_name.lower().endswith(".py")
    source = (
        names.resolve_path(module_name, {}, base_directory, error_context) if is_file else f"{error_context}: {name}"
    )
    with wrap_user_errors(source):
        factory = runpy.run_path(str(source))[function_name] if is_file else pkgutil.resolve_name(name)

    def make_environment() -> Any:
        with wrap_user_errors(source):
            return factory(**options)

    return make_environment
