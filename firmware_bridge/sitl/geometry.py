"""The PX4 parameters that describe a `Multirotor`. The default one is PX4's own `none_iris`, and needs none."""

import numpy as np
from pymavlink.dialects.v20 import common as mavlink

from firmware_bridge.arrays import FloatArray
from firmware_bridge.dynamics.airframe import DEFAULT_MULTIROTOR, Multirotor

_VEHICLE_TYPES = {4: mavlink.MAV_TYPE_QUADROTOR, 6: mavlink.MAV_TYPE_HEXAROTOR, 8: mavlink.MAV_TYPE_OCTOROTOR}
_FIRST_MOTOR_FUNCTION = 101
_DEFAULT_MIN_THROTTLE = 0.12


def build_geometry_parameters(airframe: Multirotor) -> dict[str, float]:
    """Return the parameters that must agree with the simulated body: its rotors, their outputs and its battery."""
    if airframe == DEFAULT_MULTIROTOR:
        return {}
    parameters: dict[str, float] = {
        "MAV_TYPE": _VEHICLE_TYPES[airframe.rotor_count],
        "CA_ROTOR_COUNT": airframe.rotor_count,
        "SIM_BAT_DRAIN": 0.0,  # Disables PX4's own battery simulator. It is sent BATTERY_STATUS instead.
        "SIM_BAT_ENABLE": 0,  # The same, before PX4 1.18.
    }
    for rotor in range(airframe.rotor_count):
        parameters[f"CA_ROTOR{rotor}_PX"] = round(airframe.rotor_forward_m[rotor], 4)
        parameters[f"CA_ROTOR{rotor}_PY"] = round(airframe.rotor_right_m[rotor], 4)
        parameters[f"CA_ROTOR{rotor}_KM"] = airframe.rotor_torque_m[rotor]
        parameters[f"PWM_MAIN_FUNC{rotor + 1}"] = _FIRST_MOTOR_FUNCTION + rotor
    return parameters


def build_tuning_parameters(airframe: Multirotor) -> dict[str, float]:
    """Return the hover throttle, and the gains that give the rate loops the bandwidth of the default vehicle."""
    if airframe == DEFAULT_MULTIROTOR:
        return {}
    hover_throttle = 1 / airframe.thrust_to_weight
    gains = np.clip(_compute_control_authority(DEFAULT_MULTIROTOR) / _compute_control_authority(airframe), 0.01, 5)
    parameters = {
        "MPC_THR_HOVER": hover_throttle,
        "MPC_THR_MIN": min(_DEFAULT_MIN_THROTTLE, 0.4 * hover_throttle),
        **dict(zip(("MC_ROLLRATE_K", "MC_PITCHRATE_K", "MC_YAWRATE_K"), gains.tolist(), strict=True)),
    }
    return {name: round(value, 3) for name, value in parameters.items()}


def _compute_control_authority(airframe: Multirotor) -> FloatArray:
    """Return the angular acceleration in rad/s² for a torque command of 1 about each FRD axis, shape [3].

    PX4 scales its allocation so that the throttle changes have a mean square of 1/2 for roll and pitch, and of 1 for
    yaw.
    """
    levers_m = np.array([airframe.rotor_right_m, airframe.rotor_forward_m, airframe.rotor_torque_m])
    throttle_norms = np.sqrt(airframe.rotor_count * np.array([0.5, 0.5, 1.0]))
    torques_nm = airframe.max_thrust_n * np.linalg.norm(levers_m, axis=1) * throttle_norms
    return np.asarray(torques_nm / airframe.inertia_kgm2)
