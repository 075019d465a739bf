"""The shipped policies' scores on `fast`, and the isolation between agents."""

import numpy as np
import pytest
from helpers import create_simulator

import hil


@pytest.mark.parametrize(("task", "byte_ratio"), [("recon", 50), ("delivery", 200), ("rescue", 200)])
def test_student_matches_script_with_few_bytes_and_silent_policy_on_blackout(task, byte_ratio):
    def compute_mean_metrics(policy, link, episode_count=200):
        return {
            name: values.mean()
            for name, values in create_simulator(task, range(episode_count), policy=policy, link=link)
            .run_episodes()
            .items()
        }

    student = compute_mean_metrics("student", "lossy20")
    silent = compute_mean_metrics("silent", "lossy20")
    assert student["score"] > compute_mean_metrics("scripted", "lossy20")["score"] - 0.03
    assert student["score"] > silent["score"] + 0.1
    assert student["bytes_on_air"] * byte_ratio < compute_mean_metrics("teacher", "ideal", 1)["bytes_on_air"]
    assert compute_mean_metrics("student", "blackout")["score"] == pytest.approx(silent["score"], abs=0.08)
    assert silent["bytes_on_air"] == student["collisions"] == 0


def test_formation_student_outscores_silent_script():
    student, silent = (
        create_simulator("formation", range(30), policy=name).run_episodes() for name in ("student", "scripted-silent")
    )
    assert student["score"].mean() > silent["score"].mean() + 0.1


def test_message_ablation_lowers_student_score():
    intact, shuffled, random = hil.sweep("rescue", messages=["intact", "shuffled", "random"], seeds=60, jobs=1)["rows"]
    assert shuffled["set"] == {"messages": "shuffled"}
    assert max(shuffled["score"], random["score"]) < intact["score"] - 0.2
    assert min(shuffled["bytes_on_air"], random["bytes_on_air"]) > 0
    with pytest.raises(hil.InputError, match="needs the fast backend"):
        hil.sweep("rescue", messages=["shuffled"], backend="builtin")


@pytest.mark.parametrize("policy", ["student", "teacher", "scripted"])
def test_agent_is_independent_of_out_of_range_teammate_on_blackout(policy):
    def record_first_agent(link, teammate_position):
        """The teammate is held far outside every sensor's range, where its policy keeps running and transmitting."""
        simulator = create_simulator(seeds=[5], vehicles=2, policy=policy, link=link, rules={"decoys": 0})
        trace = []
        for _ in range(900):
            simulator.autopilots.states[1, :6] = (*teammate_position, 100, 0, 0, 0)
            simulator.step()
            trace.append([np.asarray(array[0]).tolist() for array in simulator.core.get_decision_record().values()])
            trace.append(simulator.core.safety_filter.setpoints[0].tolist())
        return trace, simulator.channel.sent[0]

    targets = create_simulator(seeds=[5], rules={"decoys": 0}).evaluator.world.targets.table[0]
    person_position = max(targets[["north", "east"]].tolist(), key=lambda position: position[1])
    (trace_with_detection, sent_count), (trace_without_detection, _) = (
        record_first_agent("blackout", position) for position in (person_position, (-20, -20))
    )
    assert sent_count > 0
    assert trace_with_detection == trace_without_detection
    assert record_first_agent("ideal", person_position)[0] != record_first_agent("ideal", (-20, -20))[0]


def test_episode_does_not_depend_on_its_batch():
    single, batch = (create_simulator(seeds=seeds, policy="scripted").run_episodes() for seeds in ([4], range(7)))
    assert {name: values[0] for name, values in single.items()} == {name: values[4] for name, values in batch.items()}


@pytest.mark.parametrize("vehicles", [1, 2, 64])
def test_student_scores_without_collisions_at_any_fleet_size(vehicles):
    metrics = create_simulator(vehicles=vehicles, seeds=range(2 if vehicles > 2 else 60)).run_episodes()
    assert metrics["score"].mean() > 0.2
    assert metrics["collisions"].sum() == 0
