"""The schema of a fleet file: the vehicles of `bench` and `field`, and their connections."""

from typing import Literal, Self

from pydantic import Field, field_validator, model_validator

from firmware_bridge.realtime.urls import Url
from hil.scenario.strict import Count, Number, Strict

MAX_FLEET_SIZE = 21
"""One vehicle for each altitude layer. Sharing a layer would need a real proximity sensor."""
RADIO_SCHEMES = ("serial", "serial_flowcontrol", "udp")


class VehicleConfig(Strict):
    system_id: Count = Field(ge=1, le=244)
    """The autopilot's MAV_SYS_ID."""
    url: str | None = None
    """The autopilot's MAVLink URL on the computer that runs its agent. Several vehicles may share one."""
    simulated: Literal["builtin", "sitl"] | None = None
    """A simulated vehicle that the run starts, instead of a `url`."""
    feed_sensors: bool = False
    """Whether the testbed simulates its physics and sends sensor data over `url`. For SYS_HITL=1."""
    radio: str | None = None
    """The transport of its tokens: serial:///dev/NAME:BAUD, udp://BROADCAST:PORT or mqtt://HOST:PORT."""
    agent: str | None = None
    """HOST:PORT of its `hil agent`. Default: the run starts one on this computer."""
    ground_url: str | None = None
    """With `agent`: this computer's own link to the autopilot, for `hil stop`."""

    @field_validator("url", "ground_url")
    @classmethod
    def _check_url(cls, text: str | None) -> str | None:
        return text if text is None else str(Url.parse(text))

    @model_validator(mode="after")
    def _validate_fields(self) -> Self:
        if (self.url is None) == (self.simulated is None):
            raise ValueError("give either url or simulated")
        if self.feed_sensors and self.simulated:
            raise ValueError("feed_sensors: is for a board with a url. Remove it")
        if self.agent and self.has_our_physics:
            raise ValueError(
                "agent: the simulated physics runs on this computer, and so must the vehicle's agent. Remove it"
            )
        if self.ground_url and not self.agent:
            raise ValueError("ground_url: goes with agent, since url already is this computer's link. Remove it")
        return self

    @property
    def has_our_physics(self) -> bool:
        return bool(self.simulated or self.feed_sensors)

    @property
    def has_mqtt_radio(self) -> bool:
        return (self.radio or "").strip().startswith("mqtt")


class Fleet(Strict):
    description: str = ""
    vehicles: list[VehicleConfig] = Field(min_length=1, max_length=MAX_FLEET_SIZE)
    """In the scenario's order: the first is vehicle 1, and flies lowest."""
    control_hz: Literal[10, 50] = 10
    """How often each agent reads its position and sends a setpoint."""
    on_ground_loss: Literal["continue", "return"] = "continue"
    """After 5 s without the ground station, an agent finishes the scenario or returns home. In both cases it lands."""
    beacon_hz: Number = Field(default=1, ge=0.1, le=10)
    """How often an agent broadcasts its position over its radio while the ground station cannot relay it."""
    shared_world: bool = False
    """Whether the simulated vehicles share one world, as in Gazebo, so that their true positions are used."""
    ulog_limit_s: Number = Field(default=120, ge=0, le=7200)
    """The timeout for downloading one ULog. 0 disables the download."""
    observation_timeout_s: Number = Field(default=120, ge=0, le=3600)
    """How long a vehicle that is still armed is recorded and scored after the agents' control has ended."""

    @model_validator(mode="after")
    def _validate_fields(self) -> Self:
        system_ids = [vehicle_config.system_id for vehicle_config in self.vehicles]
        for index, vehicle_config in enumerate(self.vehicles):
            key = f"vehicles[{index + 1}]"
            first_index = system_ids.index(vehicle_config.system_id)
            if first_index < index:
                raise ValueError(
                    f"{key}.system_id: {vehicle_config.system_id} is also that of vehicles[{first_index + 1}]. "
                    "Give each autopilot a MAV_SYS_ID of its own"
                )
            if not vehicle_config.radio and self.has_radios:
                raise ValueError(f"{key}.radio: is missing. Give every vehicle a radio, or none")
            if vehicle_config.agent and not vehicle_config.radio:
                raise ValueError(
                    f"{key}.radio: is missing, and an agent elsewhere cannot reach the run's own "
                    "proxy. Name a radio, or the mqtt://HOST:PORT of a `hil proxy`"
                )
        return self

    @property
    def has_radios(self) -> bool:
        return any(vehicle_config.radio for vehicle_config in self.vehicles)
