"""Which PX4 parameters govern flight and failsafes, and why each other kind is left out."""

import functools
import json
import re
from importlib import resources

# The first match gives the reason. Every parameter that is not listed in names.json as `float` or `int` is skipped.
_REASONS_BY_PATTERN = {
    r"(CAL|TC|MBE|SYS_CAL)_": "calibration of a real sensor",
    r"(EKF2|LPE|ATT)_": "estimator setting for the real sensors",
    r"RC\d*_|MAN_|COM_(RC_(?!LOSS_T)|FLTMODE|MODE\d|DISARM_MAN|KILL_|THROW_)": "pilot input, which is not simulated",
    r"COM_(ARM(?!_BAT_MIN)|CPU_|RAM_|CC_|POWER_|FORCE_SAFETY|PREARM_|MOT_TEST|MODE_ARM|PARACHUTE|OBS_)"
    r"|CBRK_(?!FLIGHTTERM)|FD_(EXT|ESCS|ACT)_|MOTFAIL_": "check of hardware that is not simulated",
    r"(CA|THR|MOT)_|BAT\d_|BAT_(V|N|ADC|AVRG)_|MC_BAT_|MAV_TYPE": "rotors or battery, which come from `airframe`",
    r"COM_FLIGHT_UUID|LND_FLIGHT_": "flight counter",
    r"MC_(AT|NN|RAPTOR)_|(FW|VT|VTO|LNDFW|GND|RO|RA|RD|RM|PP|NPFG|RWTO|LAUN|TRIM|WEIGHT|WV|FLW|PLD|CP|UUV|PD|ICE)_": (
        "another vehicle type, or a mode that is not flown"
    ),
    r"(SENS|IMU|GPS|SEP|ASPD|PWM|DSHOT|ESC|UAVCAN|CANNODE|SER|MAV|USB|UXRCE|ZENOH|TEL|SDLOG|SYS|MNT|CAM|TRIG|EV|HIL"
    r"|SIM|SIH|ADSB|MXS|INA\d*|OSD|MSP|LIGHT|HEATER\d*|PCA9685|ISBD|VN)_": "board, driver, link or logging setting",
}


@functools.cache
def _load_names() -> dict[str, list[str]]:
    names: dict[str, list[str]] = json.loads(resources.files(__package__).joinpath("names.json").read_bytes())
    return names


@functools.cache
def load_flight_parameter_types() -> dict[str, type[int] | type[float]]:
    """Return the type of each parameter of PX4 1.15 to 1.18 that governs flight or a failsafe, by name."""
    return dict.fromkeys(_load_names()["float"], float) | dict.fromkeys(_load_names()["int"], int)


def is_known_parameter(name: str) -> bool:
    """Whether `name` governs flight, or is another parameter of PX4's simulation build. Drivers' are not."""
    return name in load_flight_parameter_types() or re.sub(r"\d+", "#", name) in _load_names()["skipped"]


def find_skip_reason(name: str) -> str | None:
    """Return why `name` is not applied, or None if it governs flight or belongs to no known family."""
    if name in load_flight_parameter_types():
        return None
    return next((reason for pattern, reason in _REASONS_BY_PATTERN.items() if re.match(pattern, name)), None)
