"""Checks that the autopilot allows the speeds and the braking on which the flight is planned."""

from firmware_bridge.realtime.transfers import ParameterClient
from hil.backends.realtime.messages import Check
from hil.onboard.altitude_layers import CLIMB_MPS, DESCENT_MPS
from hil.scenario.schema import Scenario

_TOLERANCE = 0.01


async def check_limits(parameters: ParameterClient, scenario: Scenario, is_required: bool) -> Check:
    """Compare the autopilot's limits with the plan. They are never raised. A failed read raises TransferError.

    Args:
        parameters: The autopilot's parameters.
        scenario: The resolved scenario.
        is_required: Whether a lower limit is a no-go, and not a warning.
    """
    planned = scenario.flight_limits
    minimums = {
        "MPC_XY_VEL_MAX": scenario.top_speed_mps,
        "MPC_Z_VEL_MAX_UP": min(CLIMB_MPS, planned.climb_mps),
        "MPC_Z_VEL_MAX_DN": min(DESCENT_MPS, planned.descent_mps),
        "MPC_TILTMAX_AIR": scenario.braking.min_tilt_deg,
    }
    shortfalls = []
    for name, minimum in minimums.items():
        value = await parameters.read_parameter(name, float)
        if value < minimum * (1 - _TOLERANCE):
            shortfalls.append(f"{name} is {value:g}, but the flight is planned on {minimum:.3g}")
    if not shortfalls:
        return Check(name="limits", result="go", detail="the autopilot allows the planned speeds and braking")
    detail = f"{'; '.join(shortfalls)}. Give the scenario this vehicle's parameter file as px4_parameters"
    return Check(name="limits", result="no-go" if is_required else "warning", detail=detail)
