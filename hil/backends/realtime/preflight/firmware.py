"""Checks that the autopilot's firmware and sensor source suit the backend."""

from firmware_bridge.errors import TransferError, UnknownParameterError
from firmware_bridge.mavlink.identity import AutopilotKind, format_firmware_name, parse_version
from firmware_bridge.realtime.transfers import ParameterClient
from firmware_bridge.realtime.urls import Url
from firmware_bridge.realtime.vehicle import RealtimeVehicle
from firmware_bridge.sitl.install import MIN_VERSION, TESTED_VERSION
from hil.backends.realtime.messages import Check, make_check
from hil.scenario.fleet import VehicleConfig

_MIN_SENSOR_FEED_BAUD = 460_800
# Each of these parameters exists only in firmware that was built with its module.
_MODULE_PARAMETERS = {"pwm_out_sim": ("HIL_ACT_FUNC1", int), "simulator_sih": ("SIH_MASS", float)}
_MISSING_MODULE_FIX = "Flash firmware that has it: https://docs.px4.io/v1.18/en/sim_sih/hardware"


def check_firmware(vehicle: RealtimeVehicle, name: str) -> Check:
    detail = format_firmware_name(vehicle.kind, vehicle.firmware)
    if vehicle.kind is AutopilotKind.MOCK or (vehicle.is_px4 and vehicle.firmware.startswith(f"{TESTED_VERSION}.")):
        return make_check("firmware", True, detail)
    if not vehicle.is_px4:
        return make_check("firmware", False, f"{name} does not run PX4", "Flash PX4")
    if parse_version(vehicle.firmware) < MIN_VERSION:
        return make_check("firmware", False, f"{name} runs {detail}", f"Flash PX4 {TESTED_VERSION}")
    return Check(name="firmware", result="warning", detail=f"{detail}, and only {TESTED_VERSION} is tested")


async def check_sensors(vehicle: RealtimeVehicle, vehicle_config: VehicleConfig, name: str, backend: str) -> Check:
    kind = vehicle.kind
    if backend == "field":
        if kind is AutopilotKind.HITL:
            return make_check("simulation", False, f"{name} simulates its sensors", "Set SYS_HITL to 0, and reboot")
        is_unexpected_simulator = kind is not AutopilotKind.REAL and not vehicle_config.simulated
        return Check(name="simulation", result="warning" if is_unexpected_simulator else "go", detail=f"reports {kind}")
    if kind is AutopilotKind.REAL:
        fix = "Set SYS_HITL to 2, or to 1 with feed_sensors, and reboot"
        return make_check("simulation", False, f"{name} does not report simulation, so bench will not arm it", fix)
    url = Url.parse(vehicle_config.url) if vehicle_config.url else None
    if vehicle_config.feed_sensors and url and url.is_serial and url.port_or_baud < _MIN_SENSOR_FEED_BAUD:
        return make_check("simulation", False, f"{name} is too slow for 24 kB/s of sensors", "Use USB, at 921600")
    hitl_error = ""
    if kind is AutopilotKind.HITL:
        hitl_error = await _find_hitl_error(ParameterClient(vehicle.connection), vehicle_config)
    return make_check("simulation", not hitl_error, f"{name} {hitl_error}" if hitl_error else f"reports {kind}")


async def _find_hitl_error(parameters: ParameterClient, vehicle_config: VehicleConfig) -> str:
    """A board sets its HIL flag from SYS_HITL alone, even when the modules that simulate are missing."""
    expected_mode = 1 if vehicle_config.feed_sensors else 2
    mode = await parameters.read_parameter("SYS_HITL", int)
    if mode != expected_mode:
        return f"has SYS_HITL={mode}. That must be 1 with feed_sensors, and 2 without. Change one, and reboot"
    for module in list(_MODULE_PARAMETERS)[:expected_mode]:
        try:
            await parameters.read_parameter(*_MODULE_PARAMETERS[module])
        except UnknownParameterError:
            return f"has firmware without simulation: {module} is missing. {_MISSING_MODULE_FIX}"
        except TransferError as error:
            return (
                f"did not confirm that it has {module}: {error}. Check the link. "
                f"PX4 before 1.18 also times out when the module is absent. In that case: {_MISSING_MODULE_FIX}"
            )
    return ""
