"""Conflict detection for stops and landings near other vehicles. Nothing here runs on the wall clock."""

import numpy as np
import pytest
from boards import FRAME

from firmware_bridge import TICK_S
from firmware_bridge.mavlink.modes import Mode
from hil.backends.realtime.agent_service.virtual_sensors import VirtualSensors
from hil.backends.realtime.ground.clearance import find_conflicts
from hil.backends.realtime.messages import Location, PeerState
from hil.config.run_config import load_run_config
from hil.onboard.controller import GoalController
from hil.onboard.safety_filter import SafetyFilter


def make_location(north_m, east_m, height_m, home_m=(0, 0), velocity_mps=(0, 0), return_height_m=0, mode=Mode.HOLD):
    return Location(
        armed=height_m > 0,
        mode=mode,
        position_deg=FRAME.to_geodetic(north_m, east_m, 0)[:2],
        velocity_mps=velocity_mps,
        height_m=height_m,
        home_deg=FRAME.to_geodetic(*home_m, 0)[:2],
        return_height_m=return_height_m,
    )


@pytest.mark.parametrize(
    ("mode", "first", "second", "expected"),
    [
        pytest.param(Mode.LAND, (50, 0, 15), (50, 8, 20), [[], []], id="apart"),
        pytest.param(Mode.LAND, (50, 0, 15), (50, 1, 20), [[], [0]], id="stacked"),
        pytest.param(Mode.LAND, (50, 0, 17), (50, 1, 15), [[1], []], id="stacked 2 m apart in reverse order"),
        pytest.param(Mode.LAND, (50, 0, 0), (50, 1, 20), [[], [0]], id="above a landed vehicle"),
        pytest.param(Mode.LAND, (40, 0, 15, (0, 0), (5, 0)), (50, 0, 20), [[], [0]], id="braking underneath"),
        pytest.param(Mode.RETURN, (50, 0, 15), (50, 0, 20, (0, 8)), [[], []], id="stacked in their layers"),
        pytest.param(Mode.RETURN, (0, 50, 15), (0, 8, 20, (0, 8)), [[], [0]], id="crossing the other's pad"),
        pytest.param(Mode.RETURN, (0, 8, 0), (50, 0, 20, (0, 8)), [[], [0]], id="pad occupied"),
        pytest.param(
            Mode.RETURN, (50, 0, 15, (0, 0), (0, 0), 60), (50, 0, 20, (0, 8), (0, 0), 60), [[1], []], id="both climb"
        ),
    ],
)
def test_conflicts_between_two_vehicles(mode, first, second, expected):
    locations = {0: make_location(*first), 1: make_location(*second)}
    conflicts = find_conflicts(locations, [index for index in locations if locations[index].armed], mode)
    assert [conflicts.get(index, []) for index in locations] == expected


def test_upper_of_two_vehicles_that_already_land_has_the_conflict():
    locations = {0: make_location(0, 0, 20, mode=Mode.LAND), 1: make_location(0, 0, 15, mode=Mode.LAND)}
    assert find_conflicts(locations, [0, 1], Mode.LAND) == {0: [1], 1: []}


@pytest.mark.parametrize("teammate_height_m", [15, 0], ids=["holding", "landed"])
@pytest.mark.parametrize("last_speed_mps", [0, 5])
def test_final_landing_avoids_a_teammate_whose_agent_died(teammate_height_m, last_speed_mps):
    briefing = load_run_config("rescue", {"vehicles": 2, "policy": "scripted"}).briefing
    pads = briefing.area.compute_home_positions(2)[1:]
    teammate = np.array([*pads[0] + 0.1, teammate_height_m])
    virtual_sensors = VirtualSensors(briefing, 1, beacon_hz=1)
    last_state = (teammate[0] - 2 * last_speed_mps, teammate[1], 15, last_speed_mps, 0, 0)
    virtual_sensors.update_peer(PeerState(vehicle=0, at_s=0, state=last_state, absent=False, parked=False))
    safety_filter = SafetyFilter(briefing, 1)
    controller = GoalController(briefing.area, 1, safety_filter.top_speed_mps, safety_filter.braking)
    states = np.array([[*pads[0], 20.0, 0, 0, 0]])
    for _ in range(400):
        proximity_tracks = virtual_sensors.compute_proximity_tracks(60, states[0], absent=False, is_descending=True)
        velocities, interventions = controller.compute_velocities(states, pads, np.zeros(1))
        states[0, 3:] = safety_filter.compute_setpoints(states, velocities, interventions, proximity_tracks)[0]
        states[0, :3] += TICK_S * states[0, 3:]
        assert np.linalg.norm(states[0, :3] - teammate) > 2
