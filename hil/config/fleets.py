"""Loading a fleet by name or path, and checking that it can run a scenario."""

import os
from dataclasses import dataclass, replace
from pathlib import Path

from firmware_bridge.realtime.urls import Url
from hil.backends.base import get_backend
from hil.config import names
from hil.config.run_config import RunConfig
from hil.errors import InputError
from hil.link.address import BrokerAddress, parse_host_port
from hil.scenario.events import Event
from hil.scenario.fleet import RADIO_SCHEMES, Fleet, VehicleConfig
from hil.scenario.link_profile import LinkProfile
from hil.scenario.loading import read_yaml
from hil.scenario.timeline import Timeline
from hil.scenario.validation import validate_fields

RADIO_LINK = LinkProfile(name="radio", description="The fleet's own radios. Nothing shapes them.")
_PHYSICAL_FAULTS = ("gps_off", "motor_failure")


@dataclass(frozen=True)
class FleetFile:
    path: Path
    fleet: Fleet

    def get_link_name(self, vehicle_config: VehicleConfig) -> str:
        return vehicle_config.url or f"simulated system {vehicle_config.system_id} of {self.path}"

    def get_vehicle_index(self, vehicle: int) -> int:
        """Convert `vehicle`, which counts from 1 in the file's order, to a zero-based index."""
        if not 1 <= vehicle <= len(self.fleet.vehicles):
            count = len(self.fleet.vehicles)
            raise InputError(f"`vehicle=`: {self.path} has no vehicle {vehicle}. Name one from 1 to {count}")
        return vehicle - 1


def load_fleet(name: str | Path) -> FleetFile:
    path = names.resolve_path(name, names.list_fleets(), Path(), "fleet")
    fleet = validate_fields(Fleet, read_yaml(path), path)
    # By agent host and device: ("url", baud rate), which autopilots can share, or ("radio", vehicle), which is unique.
    device_uses: dict[tuple[str | None, str], tuple[str, int]] = {}
    for ordinal, vehicle_config in enumerate(fleet.vehicles, 1):
        error_context = f"{path}: vehicles[{ordinal}]"
        if vehicle_config.agent and not parse_host_port(vehicle_config.agent, f"{error_context}.agent")[1]:
            raise InputError(f"{error_context}.agent: port 0 cannot be reached. Name another")
        if vehicle_config.radio:
            _check_radio(vehicle_config, f"{error_context}.radio")
        for key in ("url", "radio"):
            text = getattr(vehicle_config, key) or ""
            if text.startswith("serial"):
                url = Url.parse(text, RADIO_SCHEMES)
                use = key, url.port_or_baud if key == "url" else ordinal
                device = vehicle_config.agent, os.path.normpath(url.host_or_device)
                if device_uses.setdefault(device, use) != use:
                    raise InputError(
                        f"{error_context}.{key}: {url.host_or_device} is already used above. "
                        "Only autopilots can share a device, and at one baud rate"
                    )
    return FleetFile(path.resolve(), fleet)


def _check_radio(vehicle_config: VehicleConfig, error_context: str) -> None:
    assert vehicle_config.radio
    user_info = vehicle_config.radio.partition("://")[2].rpartition("@")[0]
    if vehicle_config.has_mqtt_radio and ":" in user_info:
        raise InputError(
            f"{error_context}: holds a password, which run directories would store. Put it in HIL_BROKER_PASSWORD"
        )
    try:
        if vehicle_config.has_mqtt_radio:
            BrokerAddress.parse(vehicle_config.radio)
        else:
            Url.parse(vehicle_config.radio, RADIO_SCHEMES)
    except ValueError as error:
        raise InputError(f"{error_context}: {error}, mqtt://HOST:PORT") from None
    except InputError as error:
        _, _, reason = str(error).partition(": ")  # Replace the prefix, which names the `broker` parameter.
        raise InputError(f"{error_context}: {reason}") from None


def adapt_to_fleet(run_config: RunConfig, source: FleetFile, backend: str, scenario_name: object) -> RunConfig:
    """Refuse events that the fleet does not support, and add a note for each setting that it ignores."""
    fleet = source.fleet
    scenario = run_config.scenario
    notes = list(run_config.notes)
    get_backend(backend).check_agent(scenario.agent)
    for ordinal, vehicle_config in enumerate(fleet.vehicles, 1):
        if get_backend(backend).flies_real_aircraft and vehicle_config.feed_sensors:
            raise InputError(f"{source.path}: vehicles[{ordinal}].feed_sensors: field flies on real sensors. Remove it")
        if scenario.agent and (reason := _find_agent_conflict(vehicle_config, fleet)):
            raise InputError(f"{source.path}: vehicles[{ordinal}].{reason}")
    for ordinal, event in enumerate(scenario.events, 1):
        if reason := _find_unsupported_reason(event, fleet, backend):
            raise InputError(f"{scenario_name}: events[{ordinal}]: {event.kind} {reason}. Remove the event")
    vehicles_without_wind = [
        str(ordinal) for ordinal, vehicle_config in enumerate(fleet.vehicles, 1) if not vehicle_config.has_our_physics
    ]
    if vehicles_without_wind and (scenario.wind.speed_mps or scenario.wind.gust_mps):
        ordinals = ", ".join(vehicles_without_wind)
        notes.append(f"not used: the wind, for vehicle {ordinals}, whose physics is not simulated here")
    if fleet.has_radios:
        if scenario.ground_station:
            raise InputError(
                f"{scenario_name}: ground_station: is simulated only, and cannot receive the radios of {source.path}. "
                "Remove the key"
            )
        relay = Timeline(scenario).links[0].relay
        unused_part = "link, other than its relay" if relay else "link"
        notes.append(f"not used: the scenario's {unused_part}, since tokens cross the fleet's radios")
        scenario = scenario.model_copy(update={"link": RADIO_LINK.model_copy(update={"relay": relay})})
    return replace(run_config, briefing=replace(run_config.briefing, scenario=scenario), notes=notes)


def _find_agent_conflict(vehicle_config: VehicleConfig, fleet: Fleet) -> str:
    """Return the key, and the reason, for which the user's own agent program cannot fly this vehicle, or ""."""
    if vehicle_config.radio:  # A vehicle with `agent` has a radio too.
        return "radio: an agent program runs on this computer, and its messages cross the scenario's link. Remove it"
    if vehicle_config.url and sum(other.url == vehicle_config.url for other in fleet.vehicles) > 1:
        return "url: is shared, so an agent program could command another program's vehicle. Give each its own"
    return ""


def _find_unsupported_reason(event: Event, fleet: Fleet, backend: str) -> str:
    if get_backend(backend).flies_real_aircraft and (event.vehicle or event.wind):
        return "is never injected in the field"
    if event.fault == "gps_drift":
        return "cannot be evaluated on a bench, where the score comes from the autopilots' own estimates"
    if event.fault in _PHYSICAL_FAULTS and not fleet.vehicles[(event.vehicle or 1) - 1].has_our_physics:
        return f"needs simulated physics, and vehicle {event.vehicle} has neither simulated nor feed_sensors"
    if event.wind and not any(vehicle_config.has_our_physics for vehicle_config in fleet.vehicles):
        return "needs simulated physics, and no vehicle has simulated or feed_sensors"
    is_shaping = isinstance(event.link, LinkProfile) and event.link.loss < 1
    if fleet.has_radios and (is_shaping or event.fault == "broker_restart"):
        return "needs the run's own proxy. Over radios only a blackout or a partition can be scripted"
    return ""
