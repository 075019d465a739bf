"""The requests from the runner to its workers, and their responses. None of them crosses the shaped link."""

from dataclasses import dataclass
from typing import Any, NamedTuple

from firmware_bridge.arrays import FloatArray, IntArray
from hil.backends.lockstep.overrides import TransmitOverride
from hil.backends.lockstep.vehicles import VehicleSetup
from hil.backends.phases import Phase
from hil.link.authenticated_codec import AuthenticatedCodec
from hil.link.transports.mqtt import MqttSettings


class TickInputs(NamedTuple):
    """What the simulated world gives to a worker's vehicles in one tick. Arrays have one row for each of them."""

    phase: Phase
    task_tick: int
    """Negative before the task, and counting on after it."""
    wind_mps: FloatArray
    """North, east and up, the same for all vehicles."""
    tracks: FloatArray
    readings: FloatArray | None = None
    """None outside the task."""
    babble_noise: FloatArray | None = None
    transmit_overrides: tuple[TransmitOverride, ...] = ()


class TickReport(NamedTuple):
    """One vehicle's part in a tick. A state is position (m) and velocity (m/s), each north, east and up."""

    stamp_s: float
    """The autopilot's own time of `estimate`."""
    estimate: tuple[float, ...]
    """The estimated state at the start of the tick."""
    setpoint: list[float]
    interventions: int
    has_finished_phase: bool
    lost_control: bool
    low_battery_return: bool
    next_truth: list[float]
    """The true state at the end of the tick."""
    decision: dict[str, Any] | None


class VehicleSummary(NamedTuple):
    firmware: str
    firmware_git_hash: str | None
    intervention_count: int
    non_finite_count: int
    rejected_count: int
    autopilot_errors: str
    """The autopilot's last rejected command and status texts."""


class Request[Response]:
    """A message that a worker answers with one `Response`, or with an exception."""


@dataclass(frozen=True)
class SetupRequest(Request[int]):
    """Start the vehicles. The response is how many ticks they took to boot."""

    vehicle_setup: VehicleSetup
    vehicle_indices: range
    cpu_core: int | None
    mqtt: MqttSettings
    codec: AuthenticatedCodec


@dataclass(frozen=True)
class SynchronizeRequest(Request[list[list[float]]]):
    """Step up to the boot time of the slowest worker. The response is each vehicle's true state."""

    boot_ticks: int


@dataclass(frozen=True)
class TransmitRequest(Request[int]):
    """Begin a tick in which agents may transmit. The response is how many did."""

    inputs: TickInputs


@dataclass(frozen=True)
class ControlRequest(Request[list[TickReport]]):
    """Receive tokens, send setpoints and step the vehicles."""

    inputs: TickInputs | None
    """None where a `TransmitRequest` has begun this tick."""
    due_counts: IntArray | None = None
    """How many messages each agent must wait for."""


class SummaryRequest(Request[list[VehicleSummary]]):
    pass
