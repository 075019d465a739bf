"""Simulated vehicles on one clock, commanded by our agents through MAVSDK or by the user's own programs."""

import asyncio
import time
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Coroutine, Mapping, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, closing, suppress
from itertools import zip_longest
from pathlib import Path
from typing import Self

import numpy as np

from firmware_bridge.arrays import FloatArray
from firmware_bridge.errors import SilentEndpointError
from firmware_bridge.faults import NO_FAULTS, Faults
from firmware_bridge.mavlink.companion import CompanionLink
from firmware_bridge.mavlink.connection import MAX_CONNECTIONS
from firmware_bridge.mavlink.forwarding import StationAddress, TelemetryForwarder
from firmware_bridge.mavlink.lockstep_vehicle import LockstepVehicle
from firmware_bridge.mavlink.vehicle import ANSWER_TIMEOUT_S
from firmware_bridge.mock_autopilot import MockAutopilot
from firmware_bridge.process_group import ProcessGroup
from firmware_bridge.simulator import Simulator
from firmware_bridge.sitl.install import Px4Install
from firmware_bridge.sitl.lockstep import Px4Simulator
from firmware_bridge.sitl.process import Px4Process
from firmware_bridge.vehicle_model import DEFAULT_VEHICLE, VehicleModel
from firmware_bridge.world_frame import WorldFrame

NO_WIND = np.zeros(3)
_ALIVE_POLL_S = 0.25
_STREAM_COMMAND_TIMEOUT_S = 0.02
_STATION_HEARTBEAT_TICKS = 10
_BOOT_TIMEOUT_S = 100.0  # Covers a first compilation on a loaded computer.
_BOOT_TIMEOUT_PER_VEHICLE_S = 5.0


class VehicleGroup(ABC):
    """Boots and steps the simulators. A subclass connects to their MAVLink endpoints."""

    def __init__(self, simulators: list[Simulator]) -> None:
        self.simulators = simulators
        self.ticks = 0

    @classmethod
    @asynccontextmanager
    async def launch_vehicles(
        cls,
        px4: Px4Install | None,
        frame: WorldFrame,
        starts: Mapping[int, tuple[float, float]],
        seed: int,
        log_directory: Path,
        ulog_directory: Path | None = None,
        station: StationAddress | None = None,
        vehicle: VehicleModel = DEFAULT_VEHICLE,
    ) -> AsyncIterator[Self]:
        """Boot the autopilots, and connect to each.

        Args:
            px4: The PX4 installation, or None for the mock autopilot.
            frame: The world frame.
            starts: North and east in metres, by system id.
            seed: The seed of the sensor noise.
            log_directory: Receives each PX4's console log.
            ulog_directory: Receives each PX4's ULog files. None records none.
            station: A ground station that receives a copy of the telemetry.
            vehicle: The type of every vehicle.
        """
        async with AsyncExitStack() as stack:
            process_group = stack.enter_context(ProcessGroup()) if px4 else None
            vehicle_group = cls([])
            for system_id, start in starts.items():
                simulator: Simulator
                if px4 and process_group:
                    log = log_directory / f"px4-{system_id}.log"
                    process = Px4Process(
                        px4, process_group, system_id, log, ulog_directory, station is not None, vehicle
                    )
                    simulator = Px4Simulator(process, frame, start, seed)
                else:
                    simulator = MockAutopilot(system_id, frame, start, cls is CompanionVehicleGroup, vehicle)
                vehicle_group.simulators.append(stack.enter_context(closing(simulator)))
            await vehicle_group._wait_for_boot()
            for system_id, simulator in zip(starts, vehicle_group.simulators, strict=True):
                endpoint = simulator.endpoint
                if station:
                    endpoint = stack.enter_context(closing(TelemetryForwarder(endpoint, station))).endpoint
                await vehicle_group._connect_endpoint(stack, endpoint, system_id, frame)
            yield vehicle_group

    @property
    def truth(self) -> FloatArray:
        """The true NEU positions in metres and velocities in m/s, shape [vehicle, 6]."""
        return np.array([simulator.truth for simulator in self.simulators])

    @abstractmethod
    async def _connect_endpoint(self, stack: AsyncExitStack, endpoint: int, system_id: int, frame: WorldFrame) -> None:
        """Connect to one autopilot's file descriptor, until `stack` closes."""

    def _step_simulators(self, wind: FloatArray, faults: Sequence[Faults] = ()) -> None:
        for simulator, vehicle_faults in zip_longest(self.simulators, faults):
            simulator.step(wind, vehicle_faults or NO_FAULTS)
        self.ticks += 1

    async def _wait_while_alive(self, coroutine: Coroutine[None, None, None]) -> None:
        synchronization = asyncio.create_task(coroutine)
        try:
            while not (await asyncio.wait([synchronization], timeout=_ALIVE_POLL_S))[0]:
                for simulator in self.simulators:
                    simulator.check_alive()
            synchronization.result()
        finally:
            synchronization.cancel()

    async def _wait_for_boot(self) -> None:
        timeout_s = _BOOT_TIMEOUT_S + _BOOT_TIMEOUT_PER_VEHICLE_S * len(self.simulators)
        deadline = time.monotonic() + timeout_s
        while not all(simulator.booted for simulator in self.simulators):
            if time.monotonic() > deadline:
                raise SilentEndpointError(f"PX4 did not finish starting within {timeout_s:g} s")
            self._step_simulators(NO_WIND)
            await asyncio.sleep(0)


class LockstepVehicleGroup(VehicleGroup):
    """At most `MAX_CONNECTIONS` vehicles. Call `refresh_telemetry`, command the `vehicles`, then `step`, each tick."""

    def __init__(self, simulators: list[Simulator]) -> None:
        super().__init__(simulators)
        self.vehicles: list[LockstepVehicle] = []

    async def refresh_telemetry(self) -> None:
        """Update each vehicle's `telemetry` to the current tick."""
        for vehicle in self.vehicles:
            vehicle.request_position()
        await self._wait_while_alive(self._synchronize_vehicles())

    async def step(self, wind: FloatArray = NO_WIND, faults: Sequence[Faults] = ()) -> None:
        """Wait until each autopilot has received its commands, and advance by one tick.

        Args:
            wind: The air's NEU velocity in m/s, shape [3].
            faults: Each vehicle's faults. Missing entries mean none.
        """
        await self._wait_while_alive(self._synchronize_vehicles())
        self._step_simulators(wind, faults)

    async def _connect_endpoint(self, stack: AsyncExitStack, endpoint: int, system_id: int, frame: WorldFrame) -> None:
        assert len(self.vehicles) < MAX_CONNECTIONS
        self.vehicles.append(await stack.enter_async_context(LockstepVehicle.connect(endpoint, frame)))

    async def _synchronize_vehicles(self) -> None:
        for vehicle in self.vehicles:
            await vehicle.wait_until_synchronized()


class CompanionVehicleGroup(VehicleGroup):
    """Vehicles that the user's programs command through `links`, which relay while the event loop runs."""

    def __init__(self, simulators: list[Simulator]) -> None:
        super().__init__(simulators)
        self.links: list[CompanionLink] = []

    @property
    def firmware(self) -> str:
        return self.links[0].firmware

    @property
    def firmware_git_hash(self) -> str | None:
        return self.links[0].firmware_git_hash

    async def step(self, wind: FloatArray = NO_WIND, faults: Sequence[Faults] = ()) -> None:
        """Deliver all that the programs have sent, advance by one tick, and send them that tick's telemetry.

        Args:
            wind: The air's NEU velocity in m/s, shape [3].
            faults: Each vehicle's faults. Missing entries mean none.
        """
        for link in self.links:
            if self.ticks % _STATION_HEARTBEAT_TICKS == 0:
                link.send_station_heartbeat()
            link.flush_program_messages()
        await self._wait_while_alive(self._synchronize_links())
        self._step_simulators(wind, faults)
        for link in self.links:
            link.request_position()
        await self._wait_while_alive(self._synchronize_links())

    async def _connect_endpoint(self, stack: AsyncExitStack, endpoint: int, system_id: int, frame: WorldFrame) -> None:
        self.links.append(stack.enter_context(closing(CompanionLink(endpoint, system_id, frame))))

    async def _synchronize_links(self) -> None:
        stream_command_deadline = asyncio.get_running_loop().time() + _STREAM_COMMAND_TIMEOUT_S
        for link, simulator in zip(self.links, self.simulators, strict=True):
            if link.is_configuring_streams and isinstance(simulator, Px4Simulator):
                with suppress(TimeoutError):
                    async with asyncio.timeout_at(stream_command_deadline):
                        await link.synchronized.wait()
                continue
            try:
                async with asyncio.timeout(ANSWER_TIMEOUT_S):
                    await link.synchronized.wait()
            except TimeoutError:
                raise SilentEndpointError(
                    f"autopilot {link.system_id} did not answer within {ANSWER_TIMEOUT_S:g} s"
                ) from None
