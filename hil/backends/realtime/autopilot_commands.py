"""Executes an operator's stop, locate and restore requests directly on one autopilot."""

from firmware_bridge.errors import BridgeError, PortError, SilentEndpointError
from firmware_bridge.mavlink.modes import Mode
from firmware_bridge.mavlink.vehicle import Vehicle
from firmware_bridge.realtime.vehicle import RealtimeVehicle
from hil.backends.realtime import autopilots
from hil.backends.realtime.journal import Journal
from hil.backends.realtime.location import read_location
from hil.backends.realtime.messages import AgentStatus, AutopilotRequest, LocateRequest, RestoreRequest, StopRequest
from hil.config.fleets import FleetFile
from hil.scenario.fleet import VehicleConfig

DISARMED = "disarmed"
_NOTHING_TO_RESTORE = "nothing to restore"
_MODE_CHANGE_TIMEOUT_S = 4.0
_SHARED_PORT_TIMEOUT_S = 2.5


async def execute_request(
    fleet_file: FleetFile, vehicle_config: VehicleConfig, request: AutopilotRequest
) -> AgentStatus:
    """Carry out `request` on the autopilot of `vehicle_config`, whether or not an agent is flying it."""
    if isinstance(request, RestoreRequest):
        if vehicle_config.simulated:
            return AgentStatus(answer=_NOTHING_TO_RESTORE)
        return AgentStatus(answer=await _restore_vehicle(fleet_file, vehicle_config))
    if isinstance(request, StopRequest) or request.hold:
        autopilots.get_stop_flag_path(fleet_file, vehicle_config).touch()
    try:
        async with autopilots.attach_vehicle(fleet_file, vehicle_config, timeout_s=_SHARED_PORT_TIMEOUT_S) as vehicle:
            return await _execute_on_vehicle(fleet_file, vehicle_config, vehicle, request)
    except PortError as error:
        if isinstance(request, LocateRequest) and vehicle_config.simulated:
            return AgentStatus(answer=str(error))  # It exists only during a run, so it is in no other vehicle's path.
        raise
    except SilentEndpointError:
        if not (vehicle_config.url or "").startswith("serial"):
            raise
    # The process that holds the port may be frozen.
    async with autopilots.attach_nonexclusive(vehicle_config) as vehicle:
        return await _execute_on_vehicle(fleet_file, vehicle_config, vehicle, request)


async def _execute_on_vehicle(
    fleet_file: FleetFile, vehicle_config: VehicleConfig, vehicle: RealtimeVehicle, request: StopRequest | LocateRequest
) -> AgentStatus:
    mode = Mode[request.action.upper()]
    if isinstance(request, StopRequest):
        return AgentStatus(answer=await _switch_mode(vehicle, mode))
    status = AgentStatus()
    if await _is_disarmed(vehicle):
        status.answer = DISARMED
    elif request.hold and vehicle.telemetry.mode is not mode:
        try:
            await _switch_mode(vehicle, Mode.HOLD)
        except SilentEndpointError as error:
            status.error = str(error)
    try:
        status.location = await read_location(
            fleet_file, vehicle_config, vehicle, needs_return_path=mode is Mode.RETURN
        )
    except BridgeError as error:
        status.error = "; ".join(filter(None, (status.error, str(error))))
    return status


async def _is_disarmed(vehicle: RealtimeVehicle) -> bool:
    return (
        await vehicle.retry_until(vehicle.poll_telemetry, lambda: vehicle.heartbeat_at > 0, 1)
        and not vehicle.telemetry.armed
    )


async def _switch_mode(vehicle: RealtimeVehicle, mode: Mode) -> str:
    """Send `mode` even if it is active, since a failsafe's Hold would end with the next setpoint."""
    telemetry = vehicle.telemetry
    mode_name = mode.name.lower()
    if await _is_disarmed(vehicle):
        return DISARMED

    def send_mode() -> None:
        Vehicle.set_mode(vehicle, mode)  # The base class ignores the agent's release latch.
        vehicle.poll_telemetry()

    if not await vehicle.retry_until(
        send_mode, lambda: vehicle.accepted and telemetry.mode is mode, _MODE_CHANGE_TIMEOUT_S
    ):
        autopilot_text = (
            "; ".join(filter(None, (vehicle.rejection_reason, *list(vehicle.status_texts)[-1:]))) or "nothing"
        )
        raise SilentEndpointError(f"{mode_name} was sent, but not confirmed. The autopilot said: {autopilot_text}")
    return mode_name


async def _restore_vehicle(fleet_file: FleetFile, vehicle_config: VehicleConfig) -> str:
    with autopilots.claim_vehicle(fleet_file, vehicle_config):
        async with autopilots.attach_vehicle(fleet_file, vehicle_config) as vehicle:
            if not await vehicle.read_identity():
                raise SilentEndpointError(f"{fleet_file.get_link_name(vehicle_config)} did not send AUTOPILOT_VERSION")
            restored = await Journal(vehicle, fleet_file.get_link_name(vehicle_config)).restore_originals()
    return f"restored {', '.join(restored)}" if restored else _NOTHING_TO_RESTORE
