"""Whether a pilot is connected. The parameters that let the sticks take over are in failsafes.py."""

from firmware_bridge.mavlink.identity import AutopilotKind
from firmware_bridge.realtime.link_measurement import has_manual_control
from firmware_bridge.realtime.transfers import ParameterClient
from firmware_bridge.realtime.vehicle import RealtimeVehicle
from hil.backends.realtime.messages import Check, make_check

_MANUAL_CONTROL_DISABLED = 4


async def check_pilot(vehicle: RealtimeVehicle) -> Check:
    """Require live stick input: PX4 arms in offboard mode without it, and then ignores NAV_RCL_ACT."""
    if await ParameterClient(vehicle.connection).read_parameter("COM_RC_IN_MODE", int) == _MANUAL_CONTROL_DISABLED:
        detail = f"COM_RC_IN_MODE is {_MANUAL_CONTROL_DISABLED}, so PX4 ignores the pilot"
        return make_check("pilot", False, detail, "Set it to 0 for an RC transmitter, or 1 for a joystick")
    if await has_manual_control(vehicle):
        return make_check("pilot", True, "PX4 receives stick input")
    detail = "PX4 reports no stick input, so no pilot can take over"
    if vehicle.kind is AutopilotKind.SITL:
        return Check(name="pilot", result="warning", detail=f"{detail}. On an aircraft this is a no-go")
    return make_check("pilot", False, detail, "Switch on the transmitter, and check its binding and COM_RC_IN_MODE")
