"""A multirotor with its sensors and its battery: throttles in, the simulator's MAVLink messages out."""

import numpy as np

from firmware_bridge import TICK_S
from firmware_bridge.arrays import ByteArray, FloatArray, Record, RecordArray
from firmware_bridge.dynamics import rigid_body, sensors
from firmware_bridge.dynamics.airframe import AIRFRAME, Multirotor
from firmware_bridge.dynamics.battery import Battery
from firmware_bridge.faults import Faults
from firmware_bridge.jit import jit_compile
from firmware_bridge.sitl import STEPS_PER_S, wire
from firmware_bridge.world_frame import WorldFrame

STEPS_PER_TICK = round(STEPS_PER_S * TICK_S)
_SLOW_SENSOR_STEPS = 4
_NED_TO_NEU = np.array([1.0, 1.0, -1.0, 1.0, 1.0, -1.0])
_GPS_BUFFER_BYTES = 64
_CRASH_SPEED_MPS = 2.5
_BODY = np.dtype(
    [
        *AIRFRAME.descr,
        ("state", "f8", rigid_body.STATE_SIZE),
        ("field", "f8", 3),  # NED, gauss.
        ("wind", "f8", 3),  # NEU, m/s.
        ("noise", "f8", (STEPS_PER_TICK, len(sensors.INERTIAL_NOISE))),
        ("altitude_m", "f8"),
        ("ground_m", "f8"),
        *((name, "i8") for name in ("stamp_us", "step", "working_rotors", "fix_bytes")),
        ("frames", "u1", _GPS_BUFFER_BYTES + len(wire.BLANK_SENSOR_FRAME)),  # GPS frame, right-aligned, then sensors.
    ],
    align=True,
)


class SimulatedAirframe:
    """Call `begin_tick`, then `step_airframe` on its `bodies` for each step of the tick, and then `end_tick`."""

    def __init__(
        self, airframe: Multirotor, frame: WorldFrame, start: tuple[float, float], seed: int, system_id: int
    ) -> None:
        """`start` is north and east in metres. `seed` and `system_id` together seed the sensor noise."""
        self.bodies = airframe.fill_record(np.zeros(1, _BODY))
        self.battery = Battery(airframe)
        self._get_ground_height = frame.get_ground_height
        self.ground_m = frame.get_ground_height(*start)
        """The height of the ground below the vehicle, up from the origin."""
        self._body: Record = self.bodies[0]
        self._body["state"] = rigid_body.make_resting_state(*start, self.ground_m)
        self._body["field"] = sensors.compute_magnetic_field(frame)
        self._body["altitude_m"] = frame.altitude_m
        self._body["frames"][_GPS_BUFFER_BYTES:] = list(wire.BLANK_SENSOR_FRAME)
        self._rng = np.random.default_rng([seed, system_id])
        self._gps = sensors.Gps(frame, self._rng)
        self._has_crashed = False

    @property
    def stamp_us(self) -> int:
        return int(self._body["stamp_us"])

    @property
    def truth(self) -> FloatArray:
        """The true NEU position in metres and velocity in m/s, shape [6]."""
        return np.asarray(self._body["state"][:6] * _NED_TO_NEU)

    @property
    def has_lost_thrust(self) -> bool:
        return bool(self._has_crashed or self.battery.is_empty[0])

    def begin_tick(self, wind: FloatArray, faults: Faults) -> None:
        """Draw the tick's noise and GPS fix. `wind` is the air's NEU velocity in m/s, shape [3]."""
        body = self._body
        truth = self.truth
        self.ground_m = self._get_ground_height(truth[0], truth[1])
        self._rng.standard_normal(out=body["noise"])
        fix = wire.pack_gps_frame(self.stamp_us, *self._gps.read_fix(truth, faults.gps_drift_mps))
        body["frames"][_GPS_BUFFER_BYTES - len(fix) : _GPS_BUFFER_BYTES] = np.frombuffer(fix, np.uint8)
        body["fix_bytes"] = 0 if faults.gps_off else len(fix)
        is_falling = faults.motor_failed or (faults.rotor_failed and truth[5] < -_CRASH_SPEED_MPS)
        self._has_crashed |= is_falling and truth[2] - self.ground_m < 1
        body["working_rotors"] = self._count_working_rotors(faults)
        body["ground_m"] = self.ground_m
        body["wind"] = wind
        body["step"] = 0

    def end_tick(self) -> None:
        truth = self.truth[None]
        self.battery.discharge_tick(truth, self._body["wind"][None], truth[:, 2] - self.ground_m)

    def _count_working_rotors(self, faults: Faults) -> int:
        """A quadrotor falls by itself without one rotor. A larger vehicle that must fall loses them all."""
        rotor_count = self.battery.airframe.rotor_count
        if self.has_lost_thrust or (faults.motor_failed and rotor_count > 4):
            return 0
        return rotor_count - (faults.motor_failed or faults.rotor_failed)


@jit_compile
def step_airframe(bodies: RecordArray, throttles: FloatArray) -> ByteArray:
    """Advance by one step, and return the MAVLink frames to send. The next step overwrites them."""
    body = bodies[0]
    rigid_body.integrate_state(
        body, body["state"], throttles, body["working_rotors"], body["wind"], body["ground_m"], 1 / STEPS_PER_S
    )
    body["stamp_us"] += 1_000_000 // STEPS_PER_S
    inertial = sensors.read_inertial(body["state"], body["field"], body["altitude_m"], body["noise"][body["step"]])
    frames: ByteArray = body["frames"][_GPS_BUFFER_BYTES - body["fix_bytes"] :]
    wire.fill_sensor_frame(
        frames[body["fix_bytes"] :], body["stamp_us"], inertial, body["step"] % _SLOW_SENSOR_STEPS == 0
    )
    body["fix_bytes"] = 0
    body["step"] = body["step"] + 1
    return frames
