"""A write-ahead journal of changes to an autopilot's parameters and fence, so that they can be undone."""

import contextlib
import os
from pathlib import Path

from pydantic import BaseModel, TypeAdapter, ValidationError, field_validator

from firmware_bridge.errors import TransferError
from firmware_bridge.mavlink.identity import AutopilotKind
from firmware_bridge.realtime.fence import FenceItem, Zone, encode_zones
from firmware_bridge.realtime.transfers import FenceClient, ParameterClient
from firmware_bridge.realtime.vehicle import RealtimeVehicle
from hil.backends.realtime.keys import derive_key, get_state_directory
from hil.errors import InputError


class _Originals(BaseModel):
    parameters: dict[str, int | float] = {}
    fence: list[FenceItem] | None = None

    @field_validator("fence", mode="before")
    @classmethod
    def _migrate_zones(cls, fence: object) -> object:
        """Convert the zones that the first release stored to fence items."""
        with contextlib.suppress(ValidationError):
            return encode_zones(TypeAdapter(list[Zone]).validate_python(fence))
        return fence


class Journal:
    """Applies changes and stores the original values. Those that an earlier run did not restore are kept.

    Args:
        vehicle: The autopilot, after `read_identity`.
        link_name: Distinguishes simulators, which share one serial number.
        is_persistent: False keeps the originals in memory, for a vehicle that exists only during the run.
    """

    def __init__(self, vehicle: RealtimeVehicle, link_name: str, is_persistent: bool = True) -> None:
        self._vehicle = vehicle
        # A board keeps its serial number on another port. Simulators have none of their own.
        port = derive_key("", link_name).hex()[:8] if vehicle.kind is AutopilotKind.SITL else "board"
        self.path: Path | None = None
        self._originals = _Originals()
        if is_persistent:
            self.path = get_state_directory() / f"restore-{vehicle.unique_id:x}-{port}.json"
            self._originals = _read_originals(self.path)

    @property
    def pending(self) -> list[str]:
        names = list(self._originals.parameters)
        if self._originals.fence is not None:
            names.append("the fence")
        return names

    async def set_parameters(self, values: dict[str, float]) -> None:
        parameters = ParameterClient(self._vehicle.connection)
        for name, value in values.items():
            self._originals.parameters.setdefault(name, await parameters.read_parameter(name, type(value)))
            self._save_originals()
            await parameters.write_parameter(name, value)

    async def set_fence(self, items: list[FenceItem]) -> None:
        fence = FenceClient(self._vehicle.connection)
        if self._originals.fence is None:
            self._originals.fence = await fence.read_zones()
            self._save_originals()
        await fence.write_zones(items)

    async def restore_originals(self, even_in_flight: bool = False) -> list[str]:
        """Write the original values back, and return their names."""
        pending = self.pending
        if pending:
            if self._vehicle.telemetry.armed and not even_in_flight:
                raise TransferError("it is still armed, and needs its failsafes")
            parameters = ParameterClient(self._vehicle.connection)
            for name, value in self._originals.parameters.items():
                await parameters.write_parameter(name, value)
            if self._originals.fence is not None:
                await FenceClient(self._vehicle.connection).write_zones(self._originals.fence)
            self.discard_originals()
        return pending

    def discard_originals(self) -> None:
        self._originals = _Originals()
        if self.path:
            self.path.unlink(missing_ok=True)

    def _save_originals(self) -> None:
        if not self.path:
            return
        temporary_path = self.path.with_suffix(".part")
        with temporary_path.open("w", encoding="utf-8") as file:
            file.write(self._originals.model_dump_json(indent=2))
            file.flush()
            os.fsync(file.fileno())  # A companion computer is switched off by pulling its battery.
        temporary_path.replace(self.path)


def _read_originals(path: Path) -> _Originals:
    try:
        return _Originals.model_validate_json(path.read_bytes())
    except FileNotFoundError:
        return _Originals()
    except ValidationError:
        raise InputError(f"{path}: is damaged. Restore its parameters manually, and remove it") from None
