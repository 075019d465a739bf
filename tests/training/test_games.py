"""The vectorised benchmark games."""

import numpy as np
import pytest
from mpe2 import simple_spread_v4

from hil.envs.games.matrix import BROAD_DECOY
from hil.envs.games.navigation import LANDMARKS, VELOCITIES, Navigation
from hil.envs.games.predators import HAS_SEEN, Predators


def test_navigation_matches_mpe2_step_for_step():
    game = Navigation(1)
    reference = simple_spread_v4.parallel_env()
    random = np.random.default_rng(0)
    collisions = 0
    for seed in range(30):
        reference.reset(seed=seed)
        game.reset(np.array([0]), np.array([seed]))
        world = reference.unwrapped.world
        names = reference.possible_agents
        game.bodies[0, :LANDMARKS] = [agent.state.p_pos for agent in world.agents]
        game.bodies[0, LANDMARKS:VELOCITIES] = [landmark.state.p_pos for landmark in world.landmarks]
        while reference.agents:
            actions = random.integers(5, size=(1, 3))
            expected_observations, expected_rewards, _, expected_truncations, _ = reference.step(
                dict(zip(names, actions[0].tolist(), strict=True))
            )
            rewards, _, truncated = game.step(actions)
            np.testing.assert_allclose(game.observations[0], [expected_observations[name] for name in names], atol=1e-5)
            np.testing.assert_allclose(rewards[0], [expected_rewards[name] for name in names], atol=1e-5)
            assert truncated[0] == all(expected_truncations.values())
        collisions += game.compute_metrics()["collisions"][0]
    assert collisions > 10


def test_navigation_rejects_out_of_range_action():
    with pytest.raises(ValueError, match="from 0 to 4"):
        Navigation(1).step(np.array([[0, 5, 1]]))


@pytest.mark.parametrize(("first_cell", "last_cell", "caught"), [((1, 1), (4, 4), True), ((2, 2), (5, 5), False)])
def test_only_first_predator_has_sight_radius_two(first_cell, last_cell, caught):
    game = Predators(200)
    game.reset(np.arange(200), np.arange(200))
    game.cells[:] = [first_cell, (2, 3), (3, 2), last_cell, (3, 3)]
    _, terminated, _ = game.step(np.zeros((200, 4), int))
    prey_is_stationary = (game.cells[:, -1] == 3).all(1)
    assert prey_is_stationary.any()
    assert (terminated[prey_is_stationary] == caught).all()
    assert game.observations[prey_is_stationary, 0, HAS_SEEN].all()


def test_additive_fit_of_21_action_game_selects_local_maximum():
    assert (BROAD_DECOY[5, 15], BROAD_DECOY.max(), BROAD_DECOY[15, 5]) == (10, 10, 5)
    assert BROAD_DECOY.mean(1).argmax() > 10 > BROAD_DECOY.mean(0).argmax()
