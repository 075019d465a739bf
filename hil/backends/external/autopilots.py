"""The autopilots that programs command: their interface, and those of `builtin` and `sitl`, in worker processes."""

from dataclasses import dataclass, replace
from typing import NamedTuple, Protocol

from firmware_bridge.arrays import FloatArray
from firmware_bridge.mavlink.companion import CompanionLink, CompanionState
from hil.backends.lockstep.messages import Request
from hil.backends.lockstep.vehicles import VehicleSetup, add_firmware
from hil.backends.lockstep.worker_pool import START_TIMEOUT_S, TICK_TIMEOUT_S, WorkerPool
from hil.recording.outcome import Outcome
from hil.scenario.schema import Origin

WORKER_MODULE = "hil.backends.external.worker"
_STREAM_PERIOD_TICKS = 50  # A multiple of every telemetry interval of the mock autopilot.


class AutopilotReport(NamedTuple):
    state: CompanionState
    truth: list[float]
    """Position (m) and velocity (m/s), each north, east and up. On a bench, the estimate."""
    has_received: bool
    """Whether the program has sent any MAVLink message."""
    errors: str
    """The program's last refused command, and the autopilot's last status texts."""

    @classmethod
    def from_link(cls, link: CompanionLink, truth: list[float]) -> AutopilotReport:
        return cls(link.state, truth, link.received_count > 0, link.errors)


class Autopilots(Protocol):
    """Lists have one entry for each vehicle."""

    supports_lockstep: bool
    urls: list[str]
    origins: list[Origin]
    """The world frame's origin, in each autopilot's geodetic coordinates."""
    reports: list[AutopilotReport]

    async def step(self, task_tick: int, wind_mps: FloatArray) -> None:
        """Advance by the tick `task_tick`, which is negative before the task, and update `reports`."""

    async def align_streams(self) -> None:
        """Advance to a tick at which the telemetry streams have the same phase in every run."""

    def add_firmware(self, outcome: Outcome) -> Outcome: ...


class Endpoint(NamedTuple):
    url: str
    firmware: str
    firmware_git_hash: str | None


@dataclass(frozen=True)
class LaunchRequest(Request[list[Endpoint]]):
    """Start the vehicles, and step them until they can arm."""

    vehicle_setup: VehicleSetup
    vehicle_indices: range
    cpu_core: int | None


@dataclass(frozen=True)
class StepRequest(Request[list[AutopilotReport]]):
    task_tick: int
    wind_mps: FloatArray


@dataclass(frozen=True)
class AlignRequest(Request[list[AutopilotReport]]):
    """Step at least once, and until the number of ticks since boot is a multiple of `period_ticks`."""

    period_ticks: int


class SimulatedAutopilots:
    """The physics runs in workers, so that it does not delay the messages on the link."""

    supports_lockstep = True

    def __init__(self, worker_pool: WorkerPool, setup: VehicleSetup) -> None:
        scenario = setup.run_config.scenario
        self.urls: list[str] = []
        self.origins = [scenario.origin] * scenario.vehicles
        self.reports: list[AutopilotReport] = []
        self._worker_pool = worker_pool
        self._setup = setup
        self._endpoints: list[Endpoint] = []

    async def launch_vehicles(self) -> None:
        cpu_cores = iter(self._worker_pool.cpu_cores)
        self._endpoints = await self._worker_pool.request_per_vehicle(
            lambda rows: LaunchRequest(self._setup, range(rows.start, rows.stop), next(cpu_cores)), START_TIMEOUT_S
        )
        self.urls = [endpoint.url for endpoint in self._endpoints]
        await self._request_reports(AlignRequest(1))

    async def step(self, task_tick: int, wind_mps: FloatArray) -> None:
        await self._request_reports(StepRequest(task_tick, wind_mps))

    async def align_streams(self) -> None:
        await self._request_reports(AlignRequest(_STREAM_PERIOD_TICKS))

    def add_firmware(self, outcome: Outcome) -> Outcome:
        endpoint = self._endpoints[0]
        outcome = replace(outcome, firmware=endpoint.firmware, firmware_git_hash=endpoint.firmware_git_hash)
        return add_firmware(outcome, self._setup)

    async def _request_reports(self, request: Request[list[AutopilotReport]]) -> None:
        self.reports = await self._worker_pool.request_per_vehicle(lambda _: request, TICK_TIMEOUT_S)
