"""Conformance tests that every registered task must pass."""

import numpy as np
import pytest
from helpers import create_simulator

from hil.backends.batch.simulator import BatchSimulator
from hil.config.run_config import load_run_config
from hil.policy.scripted.parts import Script, position
from hil.tasks.registry import list_measure_names, load_tasks

pytestmark = pytest.mark.parametrize("task", load_tasks())

IRREGULAR_AREA = {
    "area": {
        "polygons_m": [
            [[[0, 0], [0, 200], [90, 200], [90, 80], [220, 80], [220, 0]]],
            [[[150, 140], [150, 220], [220, 220]]],
        ]
    },
    "no_fly_m": [[[30, 30], [30, 120], [60, 120], [60, 30]]],
    "sites_m": [[10, 10], [45, 50], [200, 40]],
}


@pytest.mark.parametrize("policy", ["scripted", "scripted-silent"])
@pytest.mark.parametrize(
    "overrides",
    [
        {"vehicles": 1},
        {"vehicles": 3, "area": {"north_m": 25, "east_m": 40}},
        {"vehicles": 64, "duration_s": 40},
        IRREGULAR_AREA,
    ],
    ids=["one", "tiny", "64", "irregular"],
)
def test_scripts_score_without_collisions_or_fence_breaches(task, policy, overrides):
    simulator = create_simulator(task, range(2 if overrides.get("vehicles") == 64 else 8), policy=policy, **overrides)
    while simulator.tick < simulator.timeline.ticks:
        simulator.step()
        assert np.isfinite(simulator.core.observations).all()
        assert np.isfinite(simulator.core.actions).all()
    metrics = simulator.compute_metrics()
    assert set(metrics) == set(list_measure_names(load_tasks()[task]))
    assert ((metrics["score"] >= 0) & (metrics["score"] <= 1)).all()
    assert metrics["score"].mean() > 0.05
    assert metrics["collisions"].sum() == metrics["fence_breaches"].sum() == 0
    assert policy == "scripted" or metrics["bytes_on_air"].sum() == 0


def test_episode_depends_only_on_its_seed(task):
    single, batch = (create_simulator(task, seeds, policy="scripted").run_episodes() for seeds in ([4], range(7)))
    np.testing.assert_equal(
        {name: values[0] for name, values in single.items()}, {name: values[4] for name, values in batch.items()}
    )
    assert len(set(batch["score"])) > 1


def test_communicating_script_outscores_silent_script(task):
    communicating, silent = (
        create_simulator(task, range(200), policy=name, link="ideal").run_episodes()
        for name in ("scripted", "scripted-silent")
    )
    assert communicating["score"].mean() >= silent["score"].mean() + 0.15
    assert silent["score"].mean() > 0.5


def test_hovering_scores_below_expected_minimum(task):
    class Hover(Script):
        def act(self, observations, heard):
            return position(observations)

    run_config = load_run_config(task)
    scores = BatchSimulator(run_config.briefing, Hover(run_config.briefing), np.arange(50)).run_episodes()["score"]
    assert scores.max() < run_config.scenario.expect["score"].min


def test_observation_depends_only_on_own_readings(task):
    """Given the same readings and states, vehicle 2 has the same observations alone as in a batch of four."""
    simulator = create_simulator(task, [1], policy="scripted", duration_s=70)
    briefing = load_run_config(task, {"duration_s": 70}).briefing.for_agents()
    fleet_knowledge = simulator.core._knowledge
    single_knowledge = briefing.knowledge(np.array([1]))
    matches = []

    class ComparingKnowledge:
        def remember(self, tick, *arrays):
            fleet_knowledge.remember(tick, *arrays)
            single_knowledge.remember(tick, *(array[1:2].copy() for array in arrays))

        def observe(self, tick, state, goals, observations):
            single_observation = observations[1:2].copy()
            fleet_knowledge.observe(tick, state, goals, observations)
            single_knowledge.observe(tick, state[1:2], goals[1:2], single_observation)
            matches.append((single_observation == observations[1:2]).all())

    simulator.core._knowledge = ComparingKnowledge()
    simulator.run_episodes()
    assert len(matches) >= 70
    assert all(matches)


def test_script_tolerates_babbling_and_corrupted_tokens(task):
    events = [{"at_s": 5, "vehicle": 2, "fault": "babble"}]
    clean, noisy = (
        create_simulator(task, range(20), policy="scripted", link=link, events=events).run_episodes()
        for link in ("ideal", {"corrupt": 0.3})
    )
    assert clean["score"].mean() > 0.4
    assert noisy["collisions"].sum() == noisy["fence_breaches"].sum() == 0
