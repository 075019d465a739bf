import json
from pathlib import Path

import numpy as np
import pytest
from helpers import run_hil, write_scenario
from report_helpers import copy_modified_run, copy_run

import hil

IMPAIRED_LINK = {"loss": 0.2, "delay_ms": 900, "jitter_ms": 300, "duplicate": 0.2, "reorder": 0.2, "corrupt": 0.1}


@pytest.mark.parametrize(
    ("task", "policy", "vehicles"),
    [
        ("rescue", "teacher", 3),
        ("rescue", "student", 1),
        ("rescue", "scripted-silent", 3),
        *((task, "scripted", 3) for task in ("recon", "delivery", "rescue", "formation")),
    ],
)
def test_replay_with_recorded_policy_reproduces_actions(task, policy, vehicles):
    events = [{"at_s": 5, "for_s": 3, "vehicle": 2, "fault": "babble"}] if policy == "teacher" else []
    scenario = write_scenario(task=task, policy=policy, vehicles=vehicles, link=IMPAIRED_LINK, events=events)
    result = hil.run(scenario, backend="fast")
    replayed = hil.replay(result.folder)
    assert replayed["decisions"] == vehicles * 20 / result.decision_s
    assert replayed["max_action_difference"] < 1e-5
    assert (replayed["verdict"], replayed["tokens_misstamped"], replayed["notes"]) == ("pass", 0, [])


def make_stamp_shifter(offset):
    def shift_stamps(decision):
        stamps = np.array(decision["stamps"])
        decision["stamps"] = np.where(stamps >= 0, stamps + offset, -1).tolist()

    return shift_stamps


@pytest.mark.parametrize("offset", [-1, 1])
def test_shifted_stamps_are_detected_when_policy_ignores_ages(reference_run, offset):
    assert hil.replay(reference_run)["verdict"] == "pass"
    shifted = hil.replay(copy_modified_run(reference_run, "/decisions", make_stamp_shifter(offset)))
    assert shifted["verdict"] == "fail"
    assert shifted["tokens_misstamped"] > 200


def test_shifted_stamps_change_age_dependent_actions_and_exit_1():
    result = hil.run(write_scenario(task="formation", area={"north_m": 200, "east_m": 200}), backend="fast")
    process = run_hil("replay", copy_modified_run(Path(result.folder), "/decisions", make_stamp_shifter(-1)), "--json")
    assert process.returncode == 1
    assert process.json["max_action_difference"] > 1e-3
    assert "PARTED" in process.stderr


def test_replay_with_other_policy_reports_divergence_intervals(reference_run):
    replayed = hil.replay(reference_run, "offset")
    assert (replayed["verdict"], replayed["decisions_parted"], replayed["tokens_masked"]) == ("pass", 5, 0)
    assert replayed["max_action_difference"] == pytest.approx(0.1)
    assert replayed["partings"] == [
        {"vehicle": 2, "from_s": 20, "to_s": 24, "decisions": 5, "max_goal_distance_m": pytest.approx(8)}
    ]


def test_tokens_of_another_format_are_masked(reference_run):
    replayed = hil.replay(reference_run, "student")
    empty_inbox_run = copy_modified_run(
        reference_run, "/inboxes", lambda inbox: inbox.update(slots=[], choices=[], tokens=[])
    )
    assert replayed["tokens_masked"] > 200
    assert "cannot decode" in replayed["notes"][0]
    assert replayed["partings"] == hil.replay(empty_inbox_run, "student")["partings"] != []


def test_non_finite_recorded_goal_counts_as_divergence(reference_run):
    replayed = hil.replay(
        copy_modified_run(reference_run, "/decisions", lambda message: message["action"].__setitem__(0, [None, None]))
    )
    assert (replayed["verdict"], replayed["decisions_parted"], replayed["max_action_difference"]) == ("fail", 40, None)


def test_missed_hardware_decision_is_excluded(reference_run):
    def clear_decision(decision):
        if decision["round"][0] >= 35:
            for name in ("observation", "action"):
                decision[name][2] = [0] * len(decision[name][2])

    path = copy_modified_run(reference_run, "/decisions", clear_decision) / "result.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | {"backend": "bench"}))
    replayed = hil.replay(path.parent)
    assert (replayed["verdict"], replayed["decisions"]) == ("pass", 115)
    assert len(hil.export(path.parent)[0].read_text().splitlines()) == 1 + 115


def test_code_named_by_run_directory_is_never_executed(reference_run):
    directory = copy_run(reference_run)
    Path("untrusted.py").write_text("open('ran', 'w')")
    name = f"{Path('untrusted.py').resolve()}:Untrusted"
    for file in ("result.json", "scenario.yaml"):
        (directory / file).write_text((directory / file).read_text().replace("counting", name))
    with pytest.raises(hil.InputError, match="Name the policy with `policy=`"):
        hil.replay(directory)
    assert name in hil.write_report(directory).read_text()
    hil.export(directory)
    assert hil.replay(directory, "counting")["max_action_difference"] == 0
    assert not Path("ran").exists()


def test_run_with_older_task_version_is_rejected(reference_run):
    path = copy_run(reference_run) / "result.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | {"versions": {"task": "0"}}))
    with pytest.raises(hil.InputError, match=r"versions\.task: is 0"):
        hil.replay(path.parent)
