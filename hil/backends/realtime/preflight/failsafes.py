"""The parameters of the autopilot's own failsafes, which take over when the agent fails."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from firmware_bridge.realtime.transfers import ParameterClient
from hil.backends.realtime.messages import Check
from hil.backends.realtime.preflight.terrain import NO_CLIMB_RADIUS_M
from hil.onboard.altitude_layers import CEILING_M, compute_layer_altitudes
from hil.scenario.area import Area

_FENCE_MARGIN_M = 20
_HEIGHT_MARGIN_M = 5
_DEFAULT_MAX_DISTANCE_M = 500.0
_AUTO_AND_OFFBOARD_EXCEPTIONS = 0b110
_AUTO_AND_OFFBOARD_OVERRIDES = 0b11
_UNSAFE_RETURN = "its straight Return could cross a no-fly zone or leave the fence"


class ParameterRule(NamedTuple):
    safe_value: float
    """What --set-parameters sets: an int or a float, as in PX4."""
    accepts: Callable[[float], bool]
    consequence: str
    """What follows from a value that is not accepted."""
    applies_on_bench: bool = False
    min_version: tuple[int, int] = (0, 0)
    max_version: tuple[float, float] = (math.inf, math.inf)
    """With `min_version`, the PX4 releases that the rule applies to. Before 1.18, PX4 does not answer a read of an
    unknown parameter, so only the version distinguishes an absent parameter from a lost message."""


PILOT_RULES = {
    "COM_RCL_EXCEPT": ParameterRule(
        0, lambda bits: not int(bits) & _AUTO_AND_OFFBOARD_EXCEPTIONS, "losing the pilot's radio is ignored"
    ),
    "COM_RC_OVERRIDE": ParameterRule(
        _AUTO_AND_OFFBOARD_OVERRIDES,
        lambda bits: int(bits) & _AUTO_AND_OFFBOARD_OVERRIDES == _AUTO_AND_OFFBOARD_OVERRIDES,
        "the sticks do not take over from both offboard and auto modes",
        max_version=(1, 17),
    ),
    "MAN_OVERRIDE_SPD": ParameterRule(
        1.0, lambda speed: speed >= 0, "the sticks do not take over", min_version=(1, 18)
    ),
}


def build_rules(vehicle_index: int, area: Area | None, rise_m: float = 0) -> dict[str, ParameterRule]:
    """Build the rules for every flight, by parameter name.

    Args:
        vehicle_index: From 0.
        area: The scenario's area, if there is one.
        rise_m: How far the ground rises above home, from which PX4 measures GF_MAX_VER_DIST.
    """
    layer_m = float(compute_layer_altitudes(np.array(vehicle_index)))
    diagonal_m = float(math.ceil(math.dist(*np.reshape(area.airspace.bounds, (2, 2))))) if area else 1.0
    return {
        "COM_OF_LOSS_T": ParameterRule(
            1.0, lambda seconds: 0.99 < seconds < 1.21, "a dead agent is not caught after 1 s", True
        ),
        "COM_OBL_RC_ACT": ParameterRule(5, (3, 4, 5).__contains__, "lost setpoints need a pilot, or stop the motors"),
        "NAV_DLL_ACT": ParameterRule(2, (1, 2, 3).__contains__, "nothing safe follows a lost link"),
        "COM_DLL_EXCEPT": ParameterRule(
            0,
            lambda bits: not int(bits) & _AUTO_AND_OFFBOARD_EXCEPTIONS,
            "a lost link is ignored in offboard or auto modes",
            min_version=(1, 16),
        ),
        "NAV_RCL_ACT": ParameterRule(2, (1, 2, 3, 7).__contains__, "losing the pilot's radio stops the motors"),
        "COM_LOW_BAT_ACT": ParameterRule(3, (2, 3).__contains__, "a low battery only warns"),
        "GF_ACTION": ParameterRule(2, (2, 3, 5).__contains__, "the fence does not stop it safely"),
        "GF_MAX_HOR_DIST": ParameterRule(
            diagonal_m + _FENCE_MARGIN_M if area else _DEFAULT_MAX_DISTANCE_M,
            lambda metres: metres >= diagonal_m,
            "distance is unlimited, or limited to less than the area",
        ),
        "GF_MAX_VER_DIST": ParameterRule(
            CEILING_M + rise_m,
            lambda metres: layer_m + _HEIGHT_MARGIN_M <= metres - rise_m <= CEILING_M,
            "height is not limited between its layer and the ceiling",
        ),
        "RTL_RETURN_ALT": ParameterRule(
            layer_m, lambda metres: abs(metres - layer_m) <= 1, "it returns outside its own layer"
        ),
        "RTL_TYPE": ParameterRule(0, (0,).__contains__, "it may return along an old mission, or not to its pad"),
        "MAV_FWDEXTSP": ParameterRule(1, (1,).__contains__, "it ignores setpoints", True),
        "SYS_FAILURE_EN": ParameterRule(0, (0,).__contains__, "failures can be injected"),
    }


def _reject_return(return_value: int, safe_value: int) -> ParameterRule:
    return ParameterRule(safe_value, lambda value: value != return_value, _UNSAFE_RETURN)


NO_RETURN_RULES = {
    "COM_OBL_RC_ACT": _reject_return(3, 5),
    "NAV_DLL_ACT": _reject_return(2, 1),
    "NAV_RCL_ACT": _reject_return(2, 1),
    "COM_LOW_BAT_ACT": _reject_return(3, 2),
    "GF_ACTION": _reject_return(3, 2),
    "COM_FLTT_LOW_ACT": _reject_return(3, 1),
    "COM_WIND_MAX_ACT": _reject_return(3, 5),
    "COM_ACT_FAIL_ACT": _reject_return(3, 2),
    "COM_PARACHUTE": _reject_return(3, 4)._replace(min_version=(1, 18)),
    "COM_ARM_ODID": _reject_return(3, 4)._replace(min_version=(1, 18)),
    "COM_GNSSLOSS_ACT": _reject_return(1, 2)._replace(min_version=(1, 18)),
    "COM_IMB_PROP_ACT": _reject_return(1, 2)._replace(max_version=(1, 17)),
    "COM_POS_LOW_ACT": _reject_return(3, 5)._replace(min_version=(1, 16)),
    # The action of these two limits is always Return.
    "COM_POS_LOW_EPH": ParameterRule(-1.0, lambda metres: metres < 0, _UNSAFE_RETURN, max_version=(1, 15)),
    "COM_FLT_TIME_MAX": ParameterRule(-1, lambda seconds: seconds <= 0, _UNSAFE_RETURN),
}
"""Each parameter that can select Return for a multicopter in offboard or Hold mode (PX4's failsafe.cpp)."""


def build_height_control_rules(rise_m: float) -> dict[str, ParameterRule]:
    """For a policy with 3D actions. `rise_m` is as in `build_rules`."""
    ceiling_m = CEILING_M + rise_m
    return {
        "GF_MAX_VER_DIST": ParameterRule(ceiling_m, lambda metres: metres >= ceiling_m, "a 3D action can breach it"),
    }


def build_terrain_rules(return_error: str | None) -> dict[str, ParameterRule]:
    """For ground that is not level. `return_error` is why a Return is unsafe, if it is."""
    if return_error:
        consequence = f"its straight Return {return_error}"
        return {name: rule._replace(consequence=consequence) for name, rule in NO_RETURN_RULES.items()}
    return {
        name: ParameterRule(
            NO_CLIMB_RADIUS_M, lambda metres: metres <= NO_CLIMB_RADIUS_M, "it may return below RTL_RETURN_ALT"
        )
        for name in ("RTL_MIN_DIST", "NAV_ACC_RAD")
    }


async def check_failsafes(
    parameters: ParameterClient,
    rule_sets: list[dict[str, ParameterRule]],
    version: tuple[int, ...],
    backend: str,
    may_set: bool,
) -> tuple[Check, dict[str, float]]:
    """Return the check and the parameter changes to make. A failed read raises TransferError.

    Args:
        parameters: The autopilot's parameters.
        rule_sets: Rules by parameter name. A value must satisfy all sets; the last one gives its safe value.
        version: PX4's major and minor version.
        backend: `field` or `bench`.
        may_set: Whether the operator consented to changes. If not, none are returned.
    """
    values: dict[str, float] = {}
    violations: dict[str, ParameterRule] = {}
    for rules in rule_sets:
        for name, rule in rules.items():
            if not rule.min_version <= version <= rule.max_version:
                continue
            if name not in values:
                values[name] = await parameters.read_parameter(name, type(rule.safe_value))
            if name in violations:
                violations[name] = violations[name]._replace(safe_value=rule.safe_value)
            elif not rule.accepts(values[name]):
                violations[name] = rule
    if may_set or not violations:
        changes = {name: rule.safe_value for name, rule in violations.items()}
        summary = ", ".join(f"{name} {values[name]:g} to {value:g}" for name, value in changes.items())
        detail = f"for this flight: {summary}" if changes else "all safe"
        return Check(name="failsafes", result="go", detail=detail), changes
    errors = [
        f"{name} is {values[name]:g}, so {rule.consequence}: set {rule.safe_value:g}"
        for name, rule in violations.items()
        if backend == "field" or rule.applies_on_bench
    ]
    if errors:
        detail = f"{'; '.join(errors)}. `hil run --set-parameters` does so for one flight"
        return Check(name="failsafes", result="no-go", detail=detail), {}
    return Check(name="failsafes", result="warning", detail=f"field would refuse {', '.join(violations)}"), {}
