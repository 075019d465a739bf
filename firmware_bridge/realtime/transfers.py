"""Parameters, fences and logs, through MAVSDK's plugins. Their calls block, so each runs in a thread."""

import asyncio
import contextlib
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from mavsdk.exceptions import MavsdkError
from mavsdk.plugins import geofence, log_files, mission_raw, param
from pymavlink.dialects.v20 import common as mavlink

from firmware_bridge.errors import TransferError, UnknownParameterError
from firmware_bridge.mavlink.connection import Connection
from firmware_bridge.realtime.fence import FenceItem

_RATE_ESTIMATE_S = 8.0
_LOG_CLOSE_DELAY_S = 1.5  # PX4 continues logging for a second after it disarms.


async def _run_in_thread[Result](function: Callable[..., Result], *arguments: object) -> Result:
    """Waits for the thread even if cancelled, because the thread must not outlive its connection."""
    future = asyncio.ensure_future(asyncio.to_thread(function, *arguments))
    try:
        return await asyncio.shield(future)
    finally:
        await asyncio.wait([future])


@contextlib.contextmanager
def _wrap_mavsdk_errors(description: str) -> Iterator[None]:
    try:
        yield
    except MavsdkError as error:
        error_type = UnknownParameterError if error.result is param.ParamResult.DOES_NOT_EXIST else TransferError
        raise error_type(f"{description}: {error.result.name.lower().replace('_', ' ')}") from None


class ParameterClient:
    """PX4 distinguishes int and float parameters, so the Python type must match the parameter's."""

    def __init__(self, connection: Connection) -> None:
        self._plugin = param.Param(connection.system)

    async def read_parameter(self, name: str, value_type: type) -> float:
        with _wrap_mavsdk_errors(f"{name} could not be read"):
            value: float = await _run_in_thread(getattr(self._plugin, f"get_param_{value_type.__name__}"), name)
        return value

    async def write_parameter(self, name: str, value: float) -> None:
        with _wrap_mavsdk_errors(f"{name} could not be set to {value:g}"):
            await _run_in_thread(getattr(self._plugin, f"set_param_{type(value).__name__}"), name, value)
        stored = await self.read_parameter(name, type(value))
        if abs(stored - value) > 1e-6 * abs(value):
            raise TransferError(f"{name} was set to {value:g}, but reads back as {stored:g}")


class FenceClient:
    """Transfers raw mission items, since MAVSDK's geofence plugin drops the breach return point."""

    def __init__(self, connection: Connection) -> None:
        self._mission_plugin = mission_raw.MissionRaw(connection.system)
        self._geofence_plugin = geofence.Geofence(connection.system)

    async def read_zones(self) -> list[FenceItem]:
        with _wrap_mavsdk_errors("the fence could not be read"):
            items = await _run_in_thread(self._mission_plugin.download_geofence)
        return [FenceItem(item.command, item.frame, item.param1, item.x, item.y, item.z) for item in items]

    async def write_zones(self, items: list[FenceItem]) -> None:
        """Replace the whole fence with `items`, and verify it by reading it back."""
        mission_items = [
            mission_raw.MissionItem(
                seq=index,
                frame=item.frame,
                command=item.command,
                current=int(index == 0),
                param1=item.param1,
                x=item.latitude_e7,
                y=item.longitude_e7,
                z=item.altitude_m,
                mission_type=mavlink.MAV_MISSION_TYPE_FENCE,
            )
            for index, item in enumerate(items)
        ]
        with _wrap_mavsdk_errors("the fence could not be uploaded"):
            if items:
                await _run_in_thread(self._mission_plugin.upload_geofence, mission_items)
            else:
                await _run_in_thread(self._geofence_plugin.clear_geofence)
        stored = await self.read_zones()
        if len(stored) != len(items) or not all(map(FenceItem.matches, items, stored, strict=True)):
            raise TransferError("the fence that was read back is not the one that was uploaded")


async def read_rally_points(connection: Connection) -> list[tuple[float, float]]:
    """Return the latitude and longitude of each rally point, in degrees."""
    plugin = mission_raw.MissionRaw(connection.system)
    with _wrap_mavsdk_errors("the rally points could not be read"):
        items = await _run_in_thread(plugin.download_rallypoints)
    return [(item.x / 1e7, item.y / 1e7) for item in items if item.command == mavlink.MAV_CMD_NAV_RALLY_POINT]


class LogClient:
    def __init__(self, connection: Connection) -> None:
        self._plugin = log_files.LogFiles(connection.system)
        self._existing_logs: set[tuple[str, int]] = set()

    async def record_existing_logs(self) -> None:
        """Call before the flight, so that `download_newest` never returns an earlier flight's log."""
        with contextlib.suppress(MavsdkError):
            self._existing_logs = {
                (entry.date, entry.size_bytes) for entry in await _run_in_thread(self._plugin.get_entries)
            }

    async def download_newest(self, path: Path, limit_s: float) -> None:
        """Download the newest new log to `path`. Aborts early if the projected duration exceeds `limit_s`."""
        await asyncio.sleep(_LOG_CLOSE_DELAY_S)
        with _wrap_mavsdk_errors("its logs could not be listed"):
            entries = [
                entry
                for entry in await _run_in_thread(self._plugin.get_entries)
                if (entry.date, entry.size_bytes) not in self._existing_logs
            ]
        if not entries:
            raise TransferError("it wrote none. See SDLOG_MODE, and the memory card")
        newest = max(entries, key=lambda entry: (entry.date, entry.id))
        start_time = time.monotonic()
        result = log_files.LogFilesResult.NEXT
        progress_fraction = 0.0

        def update_progress(new_result: Any, progress: Any, _: object) -> None:
            nonlocal result, progress_fraction
            result = new_result
            progress_fraction = progress.progress

        self._plugin.download_log_file_async(newest, str(path), update_progress)
        try:
            while result == log_files.LogFilesResult.NEXT:
                elapsed_s = time.monotonic() - start_time
                if elapsed_s > min(_RATE_ESTIMATE_S, limit_s) and not elapsed_s <= limit_s * progress_fraction:
                    raise TransferError(
                        f"its {newest.size_bytes / 1e6:.1f} MB would take over {limit_s:g} s on this link"
                    )
                await asyncio.sleep(0.05)
            if result != log_files.LogFilesResult.SUCCESS:
                raise TransferError(f"the download failed: {result.name.lower()}")
        except BaseException:
            with contextlib.suppress(MavsdkError):
                self._plugin.cancel_download_log_file()
            path.unlink(missing_ok=True)
            raise
