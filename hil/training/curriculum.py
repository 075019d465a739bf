"""Chooses the scenarios and seeds of each training iteration."""

import math
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from firmware_bridge.arrays import IntArray
from hil.config.links import load_link
from hil.config.run_config import build_briefing
from hil.scenario.events import Event
from hil.scenario.link_profile import LinkProfile
from hil.scenario.schema import Rectangle, Scenario
from hil.tasks.spec import Briefing
from hil.training.recipe import DomainRandomization, Stage

FIRST_TRAINING_SEED = 2**40
"""Far above the seeds that evaluations use."""
ROLLOUTS_PER_SEED = 4
"""PPO runs each seed this many times, to separate the seed's effect on the score from the policy's."""
_RAMP_FRACTION = 0.25


def sample_training_seeds(rng: np.random.Generator, count: int) -> IntArray:
    return rng.integers(FIRST_TRAINING_SEED, 2 * FIRST_TRAINING_SEED, count)


@dataclass(frozen=True)
class RolloutConfig:
    briefing: Briefing
    seeds: IntArray
    """One for each episode."""
    no_comm_env_count: int = 0
    """The inbox of this many episodes, the last, is always masked. A separate rollout would double the cost."""


class Curriculum:
    """Two thirds of the episodes are of the scenario, and one third of a randomised variation.

    The link's difficulty rises over the first quarter of the iterations.

    Args:
        briefing: The scenario to train for.
        randomization: The distribution of the variations.
        stage: Gives the episode counts, and any link that replaces the scenario's.
        base_directory: The base of relative link paths.
    """

    def __init__(
        self, briefing: Briefing, randomization: DomainRandomization, stage: Stage, base_directory: Path
    ) -> None:
        self._randomization = randomization
        self._stage = stage
        self._links = [load_link(name, base_directory, "variety.links") for name in randomization.links]
        self._blackout = load_link("blackout")
        self.briefing = briefing.with_link(load_link(stage.link, base_directory, "link") if stage.link else None)

    def sample_rollout_configs(
        self, iteration: int, rng: np.random.Generator, process_count: int
    ) -> list[RolloutConfig]:
        """Return one process's part of the iteration: the scenario's rollout, and then the variation's."""
        stage = self._stage
        scenario = self.briefing.scenario
        difficulty = min((iteration + 1) / (_RAMP_FRACTION * stage.rounds), 1)
        is_imitating = iteration < stage.imitation_rounds
        episode_count = stage.episodes / 2 if is_imitating else stage.episodes
        repeats = 1 if is_imitating else ROLLOUTS_PER_SEED
        no_comm_fraction = 0 if stage.trigger == "never" else self._randomization.deaf_share

        def sample_rollout_config(variation: Scenario, fraction: float) -> RolloutConfig:
            # The number of agents in a rollout stays constant, so a larger fleet gets fewer episodes.
            episodes = episode_count * fraction * scenario.vehicles / variation.vehicles
            seed_count = math.ceil(episodes / repeats / process_count)
            seeds = sample_training_seeds(rng, seed_count).repeat(repeats)
            return RolloutConfig(
                build_briefing(variation, task=self.briefing.task),
                seeds,
                repeats * round(seed_count * no_comm_fraction),
            )

        assert isinstance(scenario.link, LinkProfile)
        link = scenario.link.model_copy(update={"loss": scenario.link.loss * difficulty})
        return [
            sample_rollout_config(scenario.model_copy(update={"link": link}), 2 / 3),
            sample_rollout_config(self._randomize_scenario(difficulty, rng), 1 / 3),
        ]

    def _randomize_scenario(self, difficulty: float, rng: np.random.Generator) -> Scenario:
        scenario = self.briefing.scenario
        randomization = self._randomization
        scale = rng.choice(randomization.area_scales)
        vehicle_count = int(rng.choice(randomization.vehicles))
        north_scale, east_scale = scale * rng.uniform(0.8, 1.2, 2)
        area = scenario.area
        if isinstance(area, Rectangle):
            area = Rectangle.model_construct(north_m=area.north_m * north_scale, east_m=area.east_m * east_scale)
        duration_s = max(round(scenario.duration_s * min(scale * rng.uniform(0.7, 1.2), 1.1)), 1)

        events = []
        outage_at_s, crash_at_s = rng.uniform(0, 0.9 * duration_s, 2)
        if rng.random() < randomization.outage_share:
            events.append(Event(at_s=outage_at_s, for_s=rng.uniform(0.1, 0.3) * duration_s, link=self._blackout))
        if rng.random() < randomization.crash_share:
            events.append(Event(at_s=crash_at_s, fault="agent_crash", vehicle=int(rng.integers(vehicle_count)) + 1))
        link = self._links[rng.integers(math.ceil(difficulty * len(self._links)))]
        update = {"vehicles": vehicle_count, "area": area, "duration_s": duration_s, "link": link, "events": events}
        return scenario.model_copy(update=update)
