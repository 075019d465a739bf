"""Every kind of event, on every backend."""

from pathlib import Path

import numpy as np
import pytest
from helpers import FLIGHT_BACKENDS, run_hil, write_scenario

import hil
from hil.recording.reader import read_topic

BACKENDS = ["fast", *FLIGHT_BACKENDS]


def read_positions(result, topic="/truth"):
    """[tick of the task, vehicle, 3]."""
    recording = Path(result.folder) / "flight.mcap"
    start = next(time for time, message in read_topic(recording, "/phases") if message["phase"] == "task")
    return np.array([message["position_m"] for time, message in read_topic(recording, topic) if time >= start], float)


@pytest.mark.parametrize("backend", BACKENDS)
def test_each_vehicle_fault_has_its_effect(backend):
    faults = [
        ("gps_off", {}),
        ("motor_failure", {}),
        ("battery_drain", {"remaining_s": 70}),
        ("gps_drift", {"for_s": 10}),
        ("agent_hang", {"for_s": 3}),
        ("agent_crash", {}),
    ]
    events = [
        {"at_s": 10, "vehicle": vehicle_id, "fault": fault, **extra_keys}
        for vehicle_id, (fault, extra_keys) in enumerate(faults, 1)
    ]
    scenario = write_scenario(
        task="recon", vehicles=7, duration_s=60, area={"north_m": 200, "east_m": 200}, events=events
    )
    result = hil.run(scenario, backend=backend)
    assert (result.verdict, result.error, result.measures["failsafes"]) == ("pass", None, 4)
    assert result.clock_skew_s < 0.1

    truth = read_positions(result)
    estimates = read_positions(result, "/poses")
    assert truth[599, :3, 2] == pytest.approx([0, 0, 0], abs=0.1), "vehicles 1 to 3 have landed or fallen"
    assert truth[140, 1, 2] < 0.1
    assert truth[599, 2, :2] == pytest.approx(truth[0, 2, :2], abs=1), "vehicle 3 is on its pad"
    assert estimates[300, 3, 0] - truth[300, 3, 0] == pytest.approx(3, abs=0.7)
    assert np.abs(truth[599, 4:6] - truth[250, 4:6]).max() < 1.5, "vehicles 5 and 6 hold, although the hang ended"
    assert np.ptp(truth[250:599, 6, :2], axis=0).max() > 30


@pytest.mark.parametrize("backend", BACKENDS)
def test_link_and_wind_events_have_their_effects(backend):
    events = [
        {"at_s": 2, "for_s": 3, "link": "blackout"},
        {"at_s": 6, "for_s": 3, "partition": [[1]]},
        {"at_s": 10, "for_s": 2, "vehicle": 3, "fault": "babble"},
        {"at_s": 12, "wind": {"speed_mps": 8, "gust_mps": 2}},
    ]
    result = hil.run(write_scenario(link="ideal", policy="teacher", events=events), backend=backend)
    assert (result.verdict, result.link.dropped_by_cause) == ("pass", {"lost": 18, "blocked": 12})
    assert (result.link.sent, result.link.rejected) == (60 + 18, 2 * 18)
    decisions = read_topic(Path(result.folder) / "flight.mcap", "/decisions")
    masks = [[stamp >= 0 for stamp in message["stamps"][0]] for _, message in decisions]
    assert (masks[10], masks[11], masks[19]) == ([True, True], [True, False], [True, False])


INEFFECTIVE_EVENTS = [
    {"wind": {"speed_mps": 0.1}},
    {"vehicle": 1, "fault": "gps_off", "for_s": 1},
    {"vehicle": 2, "fault": "gps_drift", "for_s": 1},
    {"vehicle": 2, "fault": "agent_hang", "for_s": 0.5},
    {"vehicle": 3, "fault": "battery_drain", "remaining_s": 1000},
    {"vehicle": 3, "fault": "babble", "for_s": 1, "at_s": 5.5},
]


@pytest.mark.parametrize("backend", BACKENDS)
def test_event_without_effect_makes_the_run_invalid(backend):
    scenario = write_scenario(
        policy="scripted-silent", link={"range_m": 0.1}, events=[{"at_s": 5, **event} for event in INEFFECTIVE_EVENTS]
    )
    completed = run_hil("run", scenario, "--backend", backend, "--json")
    assert (completed.returncode, completed.json["verdict"]) == (3, "invalid")
    assert completed.json["error"].startswith("NoEffect: events[1] (wind): the wind changed by under 0.5 m/s")
    assert len(completed.json["events_without_effect"]) == len(INEFFECTIVE_EVENTS)


@pytest.mark.parametrize("backend", ["fast", "builtin"])
def test_effect_that_first_shows_after_the_task_counts(backend):
    result = hil.run(write_scenario(events=[{"at_s": 19.9, "vehicle": 1, "fault": "agent_crash"}]), backend=backend)
    assert (result.verdict, result.measures["failsafes"]) == ("pass", 1)


def test_a_vehicle_turns_home_before_its_battery_is_empty():
    result = hil.run(
        write_scenario(task="recon", duration_s=200, endurance_s=120, area={"north_m": 300, "east_m": 300}),
        backend="builtin",
    )
    truth = read_positions(result)
    assert (result.verdict, result.measures["failsafes"]) == ("pass", 0)
    assert truth[500, :, 2].min() > 10
    assert truth[1199, :, 2].max() == 0
