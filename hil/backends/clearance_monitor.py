"""Measures height above the ground from the true states alone, so that it applies to any agent.

A take-off and a landing are recognised by their shape. A height counts towards `min_ground_clearance_m` once the
vehicle, without having landed, is level above _CRUISE_HEIGHT_M or has moved _TERMINAL_RADIUS_M. Distance covered
during the first climb, or during a descent towards the ground, is not part of that movement.
"""

import math

import numpy as np

from firmware_bridge import TICK_S
from firmware_bridge.arrays import BoolArray, FloatArray, RecordArray
from firmware_bridge.jit import jit_compile
from hil.geometry import compute_length
from hil.recording.events import CEILING_KIND, GROUND_COLLISION_KIND, LOW_CLEARANCE_KIND, EventRecord
from hil.scenario.terrain import HeightGrid
from hil.scenario.terrain_lookup import interpolate_height
from hil.scenario.timeline import FaultState
from hil.tasks.spec import Briefing

_CRUISE_HEIGHT_M = 10.0
_TERMINAL_RADIUS_M = 10.0
_CONTACT_HEIGHT_M = 0.1
_MIN_VERTICAL_MPS = 0.15  # Half of PX4's final landing speed.
_MAX_TOUCHDOWN_MPS = 3.5
_MAX_LEVEL_CONTACT_MPS = 2.0
_VEHICLE = np.dtype(
    [
        ("min_clearance_m", "f8"),
        ("max_height_m", "f8"),
        ("pending_clearance_m", "f8"),  # The minimum of the heights that may still be part of a landing.
        ("moved_north_m", "f8"),
        ("moved_east_m", "f8"),
        ("is_cruising", "?"),  # False on the ground and during the take-off.
        ("is_contact_unsafe", "?"),  # Whether ground contact at the last velocity would be a crash.
        ("has_crashed", "?"),
    ],
    align=True,
)


class ClearanceMonitor:
    def __init__(self, briefing: Briefing, world_count: int) -> None:
        self._grid = briefing.terrain.grid
        self._expect = briefing.scenario.expect
        self._vehicles = np.zeros((world_count, briefing.scenario.vehicles), _VEHICLE)
        self._has_lost_gps = np.zeros(briefing.scenario.vehicles, bool)
        self._reported_violations: set[EventRecord] = set()
        self._vehicles["min_clearance_m"] = np.inf
        self._vehicles["pending_clearance_m"] = np.inf

    def update_clearances(self, truth: FloatArray, lost_control: BoolArray, fault_state: FaultState) -> None:
        """Measure one tick. A vehicle is not measured while a scripted motor failure or GPS loss brings it down.

        Args:
            truth: The true states, [world, vehicle, 6]. NaN where a state is unknown.
            lost_control: Whether the autopilot's failsafe has taken over, [world, vehicle].
            fault_state: With one entry for each vehicle.
        """
        self._has_lost_gps |= fault_state.gps_off
        _update_clearances(
            self._grid, truth, lost_control, self._has_lost_gps, fault_state.motor_failed, self._vehicles
        )

    def take_new_violations(self) -> list[EventRecord]:
        """Return an event for each vehicle of the first world that has missed a bound since the last call."""
        violations = []
        clearance_bounds = self._expect.get("min_ground_clearance_m")
        min_clearance_m = clearance_bounds.min if clearance_bounds else None
        height_bounds = self._expect.get("max_height_agl_m")
        max_height_m = height_bounds.max if height_bounds else None
        for vehicle_id, (clearance_m, height_m, *_, has_crashed) in enumerate(self._vehicles[0].tolist(), 1):
            if min_clearance_m is not None and clearance_m < min_clearance_m:
                text = f"less than {min_clearance_m:g} m above the ground"
                violations.append(EventRecord(LOW_CLEARANCE_KIND, vehicle_id, True, text))
            if max_height_m is not None and height_m > max_height_m:
                text = f"more than {max_height_m:g} m above the ground"
                violations.append(EventRecord(CEILING_KIND, vehicle_id, True, text))
            if has_crashed:
                violations.append(EventRecord(GROUND_COLLISION_KIND, vehicle_id, True, "hit the ground"))
        new_violations = [violation for violation in violations if violation not in self._reported_violations]
        self._reported_violations.update(new_violations)
        return new_violations

    def compute_metrics(self) -> dict[str, FloatArray]:
        """The measures so far, each [world]. The clearance is NaN until a vehicle has taken off."""
        clearance_m = self._vehicles["min_clearance_m"].min(1)
        return {
            "min_ground_clearance_m": np.where(np.isinf(clearance_m), np.nan, clearance_m),
            "max_height_agl_m": self._vehicles["max_height_m"].max(1),
            "ground_collisions": self._vehicles["has_crashed"].sum(1, float),
        }


@jit_compile
def _update_clearances(
    grid: HeightGrid,
    truth: FloatArray,
    lost_control: BoolArray,
    has_lost_gps: BoolArray,
    motor_failed: BoolArray,
    vehicles: RecordArray,
) -> None:
    for world in range(len(truth)):
        for index in range(truth.shape[1]):
            vehicle = vehicles[world, index]
            north = truth[world, index, 0]
            east = truth[world, index, 1]
            north_mps = truth[world, index, 3]
            east_mps = truth[world, index, 4]
            up_mps = truth[world, index, 5]
            is_exempt = motor_failed[index] or (has_lost_gps[index] and lost_control[world, index])
            if is_exempt or not math.isfinite(north + east + truth[world, index, 2]):
                continue
            ground_m = interpolate_height(grid, north, east)
            height_m = truth[world, index, 2] - ground_m
            vehicle["max_height_m"] = max(vehicle["max_height_m"], height_m)
            is_descending = up_mps < -_MIN_VERTICAL_MPS
            direction = -1.0 if vehicle["is_cruising"] else 1.0
            is_terminal = direction * up_mps > _MIN_VERTICAL_MPS
            if is_terminal:  # Flight along a slope is neither a take-off nor a landing.
                rise_m = interpolate_height(grid, north + north_mps * TICK_S, east + east_mps * TICK_S) - ground_m
                is_terminal = direction * (up_mps - rise_m / TICK_S) > _MIN_VERTICAL_MPS

            is_on_ground = height_m < _CONTACT_HEIGHT_M
            if is_on_ground and vehicle["is_contact_unsafe"]:
                vehicle["has_crashed"] = True
                vehicle["min_clearance_m"] = 0.0
            max_contact_mps = _MAX_TOUCHDOWN_MPS if is_descending or is_on_ground else _MAX_LEVEL_CONTACT_MPS
            vehicle["is_contact_unsafe"] = (
                compute_length(north_mps, east_mps) > max_contact_mps or up_mps < -_MAX_TOUCHDOWN_MPS
            )

            if not vehicle["is_cruising"]:
                vehicle["pending_clearance_m"] = math.inf
            vehicle["pending_clearance_m"] = min(vehicle["pending_clearance_m"], height_m)
            if is_on_ground:
                vehicle["is_cruising"] = False
            elif is_terminal:
                continue
            else:
                vehicle["moved_north_m"] += north_mps * TICK_S
                vehicle["moved_east_m"] += east_mps * TICK_S
                moved_m = compute_length(vehicle["moved_north_m"], vehicle["moved_east_m"])
                if height_m < _CRUISE_HEIGHT_M and moved_m < _TERMINAL_RADIUS_M:
                    continue
                vehicle["is_cruising"] = True
                vehicle["min_clearance_m"] = min(vehicle["min_clearance_m"], vehicle["pending_clearance_m"])
            vehicle["pending_clearance_m"] = math.inf
            vehicle["moved_north_m"] = 0.0
            vehicle["moved_east_m"] = 0.0
