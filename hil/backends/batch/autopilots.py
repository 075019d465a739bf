"""A model of the autopilot for many vehicles at once: its velocity response, and its failsafes."""

import numpy as np

from firmware_bridge import TICK_S
from firmware_bridge.arrays import BoolArray, FloatArray
from firmware_bridge.dynamics import response
from firmware_bridge.faults import REPOSITION_SPEED_MPS
from firmware_bridge.vehicle_model import VehicleModel
from hil.onboard.landing import LandingPlanner
from hil.scenario.terrain import Terrain
from hil.scenario.timeline import FaultState


class BatchAutopilot:
    """Arrays have one row for each vehicle. Each starts at rest over its home position, with `heights_m` as up."""

    def __init__(
        self, vehicle: VehicleModel, terrain: Terrain, home_positions: FloatArray, heights_m: FloatArray
    ) -> None:
        row_count = len(home_positions)
        self.states = np.zeros((row_count, response.STATE_SIZE))
        self.states[:, :2] = home_positions
        self.states[:, 2] = heights_m
        self._terrain = terrain
        self.ground_m = terrain.get_ground_heights(home_positions)
        """The height of the ground below each vehicle, up from the origin."""
        self._limits = vehicle.limits
        self._clips_setpoints = bool(vehicle.px4_parameters)  # The safety filter keeps within PX4's default limits.
        self._gains = vehicle.gains
        self._quadratic_drag = vehicle.airframe.quadratic_drag
        self._drift_m = np.zeros(row_count)
        self._ticks_without_gps = np.zeros(row_count, int)
        self._ticks_without_setpoint = np.zeros(row_count, int)
        self._last_setpoints = np.zeros((row_count, 3))

    def estimate_states(self) -> FloatArray:
        """The true position and velocity with the GPS drift added, [row, 6]."""
        estimates = self.states[:, :6].copy()
        estimates[:, 0] += self._drift_m
        return estimates

    def update_faults(self, fault_state: FaultState) -> BoolArray:
        """Advance the faults by one tick. Returns whether each vehicle is airborne and out of offboard control."""
        self._drift_m += fault_state.drift_mps * TICK_S
        self._ticks_without_gps = np.where(fault_state.gps_off, self._ticks_without_gps + 1, 0)
        self._ticks_without_setpoint = np.where(fault_state.hung, self._ticks_without_setpoint + 1, 0)
        has_failed = fault_state.motor_failed | self._is_position_lost
        has_failed |= self._ticks_without_setpoint > self._limits.offboard_loss_ticks
        return has_failed & (self.states[:, 2] > self.ground_m)

    def override_setpoints(
        self, setpoints: FloatArray, fault_state: FaultState, lost_control: BoolArray, landing: LandingPlanner
    ) -> FloatArray:
        """The velocities, [row, 3], that the autopilots follow in their failsafe, Hold and Land modes."""
        setpoints = np.where(fault_state.hung[:, None], self._last_setpoints, setpoints)
        self._last_setpoints = setpoints
        setpoints[lost_control] = 0
        if landing.is_recovered.any():
            offsets_m = (landing.points - self.estimate_states()[:, :2])[landing.is_recovered]
            setpoints[landing.is_recovered, :2] = response.compute_approach_velocity(offsets_m, REPOSITION_SPEED_MPS)
        setpoints[self._is_position_lost] = (0, 0, -self._limits.land_speed_mps)
        return np.where(landing.needs_land_mode[:, None], (0, 0, -self._limits.land_speed_mps), setpoints)

    def step(self, setpoints: FloatArray, winds: FloatArray, fault_state: FaultState) -> None:
        """Advance `states` by one tick. `setpoints` and `winds` are velocities in m/s, [row, 3]."""
        if self._clips_setpoints:
            setpoints = self._limits.clip_velocities(setpoints)
        if (is_lost := self._is_position_lost).any():  # PX4 descends in a level attitude, and so drifts with the wind.
            setpoints = np.where(is_lost[:, None] & (True, True, False), winds, setpoints)
        response.step_response_model(
            self.states, setpoints, winds, self._gains, self._quadratic_drag, fault_state.motor_failed, self.ground_m
        )
        if not self._terrain.is_level:
            # A vehicle that touched the ground stays on it, although it moved along the slope in that tick.
            heights_m = self.states[:, 2]
            has_touched = heights_m <= self.ground_m
            self.ground_m = self._terrain.get_ground_heights(self.states)
            np.copyto(heights_m, self.ground_m, where=has_touched | (heights_m < self.ground_m))

    @property
    def _is_position_lost(self) -> BoolArray:
        return self._ticks_without_gps > self._limits.dead_reckoning_ticks
