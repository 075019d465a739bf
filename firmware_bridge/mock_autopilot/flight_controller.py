"""The mock's arming, flight modes and motion. Vectors are NEU, in the world frame as the autopilot estimates it."""

import math
from typing import NamedTuple

import numpy as np

from firmware_bridge import TICK_S
from firmware_bridge.arrays import FloatArray
from firmware_bridge.dynamics import response
from firmware_bridge.dynamics.battery import Battery
from firmware_bridge.faults import Faults
from firmware_bridge.flight_limits import FlightLimits
from firmware_bridge.mavlink.modes import Mode
from firmware_bridge.vehicle_model import VehicleModel
from firmware_bridge.world_frame import GroundLookup

type Vector = tuple[float, float, float]

NAN_VECTOR = (math.nan, math.nan, math.nan)

_POSITION_GAIN = 0.95  # 1/s, as MPC_XY_P.
_MAX_YAW_RATE_RADPS = math.radians(200)
_HOME_APPROACH_SPEED_MPS = 0.5
_MIN_RETURN_CLIMB_DISTANCE_M = 10.0
_HEIGHT_TOLERANCE_M = 0.8
_LANDING_SLOWDOWN_HEIGHTS_M = (5.0, 10.0)
_WARM_UP_TICKS = 10
_SPOOL_UP_TICKS = 10
_IDLE_DISARM_TICKS = 100
_LANDED_DISARM_TICKS = 20


class Setpoint(NamedTuple):
    """An offboard setpoint. NaN marks a value that is not controlled. A velocity beside a position is feedforward."""

    position_m: Vector = NAN_VECTOR
    velocity_mps: Vector = (0.0, 0.0, 0.0)
    yaw_rad: float = math.nan
    yaw_rate_radps: float = math.nan


def _build_parameters(limits: FlightLimits, for_companion: bool) -> dict[str, float]:
    """Return the parameters that the mock has: `limits`, and PX4's defaults for a multicopter within them."""
    return {
        "MIS_TAKEOFF_ALT": 2.5,
        "MPC_LAND_SPEED": limits.land_speed_mps,
        "MPC_TKO_SPEED": min(1.5, limits.climb_mps),
        "MPC_XY_CRUISE": min(5.0, limits.speed_mps),
        "MPC_XY_VEL_MAX": limits.speed_mps,
        "MPC_Z_VEL_MAX_DN": limits.descent_mps,
        "MPC_Z_VEL_MAX_UP": limits.climb_mps,
        "MPC_Z_V_AUTO_DN": min(1.5, limits.descent_mps) if for_companion else limits.land_speed_mps,
        "RTL_RETURN_ALT": 30.0 if for_companion else 0.0,
    }


class FlightController:
    def __init__(
        self, start: tuple[float, float], for_companion: bool, vehicle: VehicleModel, get_ground_height: GroundLookup
    ) -> None:
        """
        Args:
            start: The start and home position: north and east in metres.
            for_companion: Apply PX4's return height and faster automatic descent, and leave Land or Return on
                disarming. Without it the vehicle moves as on `fast`.
            vehicle: The airframe and its response.
            get_ground_height: The ground on which it stands.
        """
        self.vehicle = vehicle
        self.battery = Battery(vehicle.airframe)
        self._get_ground_height = get_ground_height
        self.ground_m = get_ground_height(*start)
        """The height of the ground below the vehicle, up from the origin."""
        self.for_companion = for_companion
        self._limits = vehicle.limits
        self.parameters = _build_parameters(self._limits, for_companion)
        self.tick = 0
        self.mode = Mode.HOLD
        self.yaw_rad = 0.0
        self.yaw_rate_radps = 0.0
        self.cruise_speed_mps: float | None = None
        """Replaces MPC_XY_CRUISE until the mode changes."""
        self._state = np.zeros((1, response.STATE_SIZE))
        self._state[0, :3] = *start, self.ground_m
        self.home: Vector = (start[0], start[1], self.ground_m)
        """Also the origin of the local frame."""
        self._ticks_without_gps = 0
        self._gps_error_north_m = 0.0
        self._armed_tick: int | None = None
        self._last_airborne_tick: int | None = None
        self._setpoint = Setpoint()
        self._setpoint_tick: int | None = None
        self._target = Setpoint()
        """The position and yaw that Hold flies to, or the height that Takeoff or Return climbs to."""

    @property
    def truth(self) -> FloatArray:
        return self._state[0, :6].copy()

    @property
    def position_m(self) -> Vector:
        north, east, up = self._state[0, :3].tolist()
        return north + self._gps_error_north_m, east, up

    @property
    def velocity_mps(self) -> Vector:
        north, east, up = self._state[0, response.VELOCITY : response.VELOCITY + 3].tolist()
        return north, east, up

    @property
    def thrust_mps2(self) -> Vector:
        """The acceleration from thrust, less that which balances gravity."""
        north, east, up = self._state[0, response.THRUST : response.THRUST + 3].tolist()
        return north, east, up

    @property
    def height_m(self) -> float:
        """Above the ground."""
        return float(self._state[0, 2]) - self.ground_m

    @property
    def is_armed(self) -> bool:
        return self._armed_tick is not None

    @property
    def is_armable(self) -> bool:
        is_offboard_ready = self.mode is Mode.OFFBOARD and self._has_setpoints
        return self.tick >= _WARM_UP_TICKS and (self.mode in (Mode.HOLD, Mode.TAKEOFF) or is_offboard_ready)

    @property
    def has_gps(self) -> bool:
        return self._ticks_without_gps == 0

    @property
    def has_lost_position(self) -> bool:
        return self._ticks_without_gps > self._limits.dead_reckoning_ticks

    @property
    def is_in_failsafe(self) -> bool:
        """As in PX4, the offboard failsafe clears when setpoints resume."""
        return self.is_armed and (self.has_lost_position or (self.mode is Mode.OFFBOARD and not self._has_setpoints))

    @property
    def _has_setpoints(self) -> bool:
        return self._setpoint_tick is not None and self.tick - self._setpoint_tick <= self._limits.offboard_loss_ticks

    def step(self, wind: FloatArray, faults: Faults) -> None:
        """Advance by one tick. `wind` is the air's NEU velocity in m/s, shape [3]."""
        self.tick += 1
        self._ticks_without_gps = self._ticks_without_gps + 1 if faults.gps_off else 0
        self._gps_error_north_m += faults.gps_drift_mps * TICK_S
        if self._armed_tick is None:
            if self.height_m > 0:
                self._step_dynamics((0.0, 0.0, 0.0), wind, motor_failed=True)
            return
        if self.tick - self._armed_tick > _SPOOL_UP_TICKS:
            self._step_dynamics(self._compute_velocity(wind), wind, faults.motor_failed or self.battery.is_empty[0])
        if self.height_m > 0:
            self._last_airborne_tick = self.tick
            self._step_yaw()
        if self._last_airborne_tick is None:
            should_disarm = self.tick - self._armed_tick >= _IDLE_DISARM_TICKS
        else:
            should_disarm = self.tick - self._last_airborne_tick >= _LANDED_DISARM_TICKS
        if should_disarm:
            self.try_disarm()

    def try_arm(self) -> bool:
        if self._armed_tick is None and self.is_armable:
            self._armed_tick = self.tick
            self._last_airborne_tick = None
        return self.is_armed

    def try_disarm(self, force: bool = False) -> bool:
        """In the air this needs `force`, and the vehicle then falls."""
        if self.is_armed and (force or self.height_m <= 0):
            self._armed_tick = None
            if self.for_companion and self.mode is not Mode.OFFBOARD:
                self.try_switch_mode(Mode.HOLD)
        return not self.is_armed

    def try_switch_mode(self, mode: Mode) -> bool:
        """As in PX4, a disarmed vehicle accepts any mode, and checks the mode's requirements on arming."""
        if mode is Mode.OTHER or (mode is Mode.OFFBOARD and self.is_armed and not self._has_setpoints):
            return False
        if mode is not self.mode:
            self.cruise_speed_mps = None
        self.mode = mode
        self._target = Setpoint()
        north, east, up = self.position_m
        if mode is Mode.TAKEOFF:
            self.set_target((math.nan, math.nan, up + self.parameters["MIS_TAKEOFF_ALT"]))
        distance_m = math.dist((north, east), self.home[:2])
        if mode is Mode.RETURN and distance_m > _MIN_RETURN_CLIMB_DISTANCE_M:
            return_height_m = min(self.parameters["RTL_RETURN_ALT"], distance_m)  # PX4's 45° cone above home.
            self.set_target((math.nan, math.nan, self.home[2] + return_height_m))
        return True

    def set_target(self, position_m: Vector, yaw_rad: float = math.nan) -> None:
        """Set where Hold flies to. Takeoff and Return use only the height, and never descend to it."""
        self._target = Setpoint(position_m, yaw_rad=yaw_rad)

    def set_setpoint(self, setpoint: Setpoint) -> None:
        self._setpoint = setpoint
        self._setpoint_tick = self.tick

    def _step_dynamics(self, velocity_mps: Vector, wind: FloatArray, motor_failed: bool) -> None:
        response.step_response_model(
            self._state,
            np.array([velocity_mps]),
            wind[None],
            self.vehicle.gains,
            self.vehicle.airframe.quadratic_drag,
            np.array([motor_failed]),
            np.array([self.ground_m]),
        )
        north, east, up = self._state[0, :3].tolist()
        has_touched = up <= self.ground_m
        self.ground_m = self._get_ground_height(north, east)
        if has_touched or up < self.ground_m:  # It moved along the slope in the tick of its touchdown.
            self._state[0, 2] = self.ground_m
        self.battery.discharge_tick(self.truth[None], wind[None], np.array([self.height_m]))

    def _step_yaw(self) -> None:
        setpoint = self._setpoint if self.mode is Mode.OFFBOARD and self._has_setpoints else self._target
        rate_radps = 0.0
        if math.isfinite(setpoint.yaw_rad):
            rate_radps = math.remainder(setpoint.yaw_rad - self.yaw_rad, math.tau) / TICK_S
        elif math.isfinite(setpoint.yaw_rate_radps):
            rate_radps = setpoint.yaw_rate_radps
        self.yaw_rate_radps = min(max(rate_radps, -_MAX_YAW_RATE_RADPS), _MAX_YAW_RATE_RADPS)
        self.yaw_rad = math.remainder(self.yaw_rad + self.yaw_rate_radps * TICK_S, math.tau)

    def _compute_velocity(self, wind: FloatArray) -> Vector:
        """Return the velocity setpoint of the current mode in m/s. Ends a take-off that has reached its height."""
        if self.has_lost_position:  # PX4 descends in a level attitude, and so drifts with the wind.
            return wind[0], wind[1], -self._limits.land_speed_mps
        match self.mode:
            case Mode.OFFBOARD if self._has_setpoints:
                return self._limit_velocity(self._track_setpoint(self._setpoint))
            case Mode.HOLD if math.isfinite(self._target.position_m[0]):
                offset_m = np.subtract(self._target.position_m[:2], self.position_m[:2])
                north, east = response.compute_approach_velocity(offset_m, self._get_cruise_speed())
                return self._limit_velocity((north, east, self._track_setpoint(self._target)[2]))
            case Mode.HOLD:
                return self._limit_velocity(self._track_setpoint(self._target))
            case Mode.TAKEOFF:
                return self._compute_take_off_velocity()
            case Mode.RETURN:
                return self._compute_return_velocity()
            case Mode.LAND:
                return 0.0, 0.0, -self._compute_landing_speed()
        return 0.0, 0.0, 0.0

    def _track_setpoint(self, setpoint: Setpoint) -> Vector:
        if setpoint.position_m is NAN_VECTOR:
            return setpoint.velocity_mps
        north, east, up = (
            speed + _POSITION_GAIN * (target - actual) if math.isfinite(target) else speed
            for target, actual, speed in zip(setpoint.position_m, self.position_m, setpoint.velocity_mps, strict=True)
        )
        return north, east, up

    def _limit_velocity(self, velocity_mps: Vector) -> Vector:
        north, east, up = velocity_mps
        parameters = self.parameters
        scale = min(parameters["MPC_XY_VEL_MAX"] / max(math.hypot(north, east), 1e-9), 1.0)
        return (
            scale * north,
            scale * east,
            min(max(up, -parameters["MPC_Z_VEL_MAX_DN"]), parameters["MPC_Z_VEL_MAX_UP"]),
        )

    def _get_cruise_speed(self) -> float:
        return self.cruise_speed_mps or self.parameters["MPC_XY_CRUISE"]

    def _compute_landing_speed(self) -> float:
        speeds_mps = self.parameters["MPC_LAND_SPEED"], self.parameters["MPC_Z_V_AUTO_DN"]
        return float(np.interp(self.height_m, _LANDING_SLOWDOWN_HEIGHTS_M, speeds_mps))

    def _compute_take_off_velocity(self) -> Vector:
        climb_m = self._target.position_m[2] - self.position_m[2]
        if climb_m <= 0:
            self._target = Setpoint()
        if not climb_m > _HEIGHT_TOLERANCE_M:
            self.mode = Mode.HOLD
            return 0.0, 0.0, 0.0
        return 0.0, 0.0, min(_POSITION_GAIN * climb_m, self.parameters["MPC_TKO_SPEED"])

    def _compute_return_velocity(self) -> Vector:
        if self._target.position_m[2] - self.position_m[2] > _HEIGHT_TOLERANCE_M:
            return self._limit_velocity(self._track_setpoint(self._target))
        self._target = Setpoint()
        speed_mps = self._get_cruise_speed()
        north, east = np.clip(0.5 * (self.home[:2] - self._state[0, :2]), -speed_mps, speed_mps)
        is_above_home = math.hypot(north, east) < _HOME_APPROACH_SPEED_MPS
        return north, east, -self._compute_landing_speed() if is_above_home else 0.0
