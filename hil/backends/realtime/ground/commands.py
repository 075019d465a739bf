"""`hil stop` and `hil restore`: requests to each vehicle over every link that reaches it. No broker is involved."""

import asyncio
import contextlib
import math
import time
from collections.abc import Collection, Iterable
from pathlib import Path
from typing import Any, get_args

from firmware_bridge.errors import BridgeError
from firmware_bridge.mavlink.modes import Mode
from hil.backends.realtime import autopilot_commands
from hil.backends.realtime.ground.agent_client import AgentClient
from hil.backends.realtime.ground.clearance import find_conflicts
from hil.backends.realtime.keys import load_fleet_key
from hil.backends.realtime.messages import (
    AgentStatus,
    AutopilotRequest,
    LocateRequest,
    Location,
    RestoreRequest,
    StopAction,
    StopRequest,
)
from hil.config.fleets import FleetFile, load_fleet
from hil.errors import InputError, InvalidRunError
from hil.event_loop import run_coroutine
from hil.link.address import parse_host_port
from hil.scenario.validation import suggest_choice

_AGENT_TIMEOUT_S = 20.0
_SECOND_LINK_TIMEOUT_S = 3.0
_CLEARANCE_TIMEOUT_S = {"land": 15.0, "return": 300.0}
_POLL_PERIOD_S = 0.5
_STATIONARY_MPS = 0.3


def stop(fleet: str | Path, action: str = "hold", vehicle: int | None = None) -> dict[str, Any]:
    """Hold, return or land. `confirmed` in the answer says whether every vehicle entered that mode.

    Args:
        fleet: A built-in name or a fleet file.
        action: `hold`, `return` or `land`.
        vehicle: One vehicle, counted from 1, which is commanded without regard to the others. With None, all are
            commanded, and a vehicle whose path is not clear holds.
    """
    if action not in get_args(StopAction):
        raise InputError(f"`action=`: {action} is unknown. {suggest_choice(action, list(get_args(StopAction)))}")
    fleet_file = load_fleet(fleet)
    request = StopRequest.model_validate({"action": action})
    indices = _select_indices(fleet_file, vehicle)
    if action == "hold" or len(indices) == 1:
        return _summarize_statuses(fleet_file, run_coroutine(_request_all(fleet_file, indices, request)))
    return _summarize_statuses(fleet_file, run_coroutine(stop_with_clearance(fleet_file, indices, request.action)))


def restore(fleet: str | Path, vehicle: int | None = None) -> dict[str, Any]:
    """Restore the parameters and the fence that a run changed and could not restore.

    Args:
        fleet: A built-in name or a fleet file.
        vehicle: One vehicle, counted from 1, or None for all.

    Returns:
        `confirmed`, and each vehicle's `answer` in `vehicles`.
    """
    fleet_file = load_fleet(fleet)
    return _summarize_statuses(
        fleet_file, run_coroutine(_request_all(fleet_file, _select_indices(fleet_file, vehicle), RestoreRequest()))
    )


async def stop_with_clearance(
    fleet_file: FleetFile, indices: Collection[int], action: StopAction
) -> dict[int, AgentStatus]:
    """Hold the vehicles at `indices`, then send `action` to each once its path is clear of the whole fleet.

    A vehicle that waits is in Hold, so an interruption of this call leaves no two on conflicting paths.
    """
    mode = Mode[action.upper()]
    fleet_indices = range(len(fleet_file.fleet.vehicles))
    deadline = time.monotonic() + _CLEARANCE_TIMEOUT_S[action]
    results: dict[int, AgentStatus] = {}
    pending = set(indices)
    is_first_pass = True
    while True:
        requests = [LocateRequest(action=action, hold=is_first_pass and index in pending) for index in fleet_indices]
        statuses = await asyncio.gather(*(_request_one(fleet_file, index, requests[index]) for index in fleet_indices))
        locations = {index: status.location for index, status in enumerate(statuses) if status.location}
        unknown = [index for index, status in enumerate(statuses) if status.error and not status.location]
        for index in sorted(pending):
            result = _get_final_status(statuses[index], mode, bool(unknown), is_first_pass)
            if result:
                results[index] = result
                pending.remove(index)
        if unknown:
            reason = f"the position of {_format_vehicles(unknown)} is unknown"
            return results | {index: _describe_hold(index, action, reason) for index in pending}
        is_first_pass = False

        conflicts = find_conflicts(locations, pending, mode)
        on_collision_course = [index for index in pending if conflicts[index] and locations[index].mode is mode]
        if on_collision_course:
            # The others wait for the next pass, which shows whether these did hold.
            for index, status in (
                await _request_all(fleet_file, on_collision_course, StopRequest(action="hold"))
            ).items():
                if status.error:
                    results[index] = status
                    pending.remove(index)
            if time.monotonic() < deadline:
                continue
        cleared = [index for index in pending if not conflicts[index] and not on_collision_course]
        results |= await _request_all(fleet_file, cleared, StopRequest(action=action))
        pending.difference_update(cleared)
        may_change = (cleared and mode is Mode.RETURN) or any(map(_is_in_transit, locations.values()))
        if not (pending and may_change and time.monotonic() < deadline):
            for index in pending:
                reason = f"its path is not clear of {_format_vehicles(conflicts[index] or on_collision_course)}"
                results[index] = _describe_hold(index, action, reason)
            return results
        await asyncio.sleep(_POLL_PERIOD_S)


def _get_final_status(status: AgentStatus, mode: Mode, any_unknown: bool, is_first_pass: bool) -> AgentStatus | None:
    """The result for a vehicle that needs, or can take, no further command. None for one that is still pending."""
    location = status.location
    if status.answer == autopilot_commands.DISARMED:
        return AgentStatus(answer=status.answer)
    if not location:
        return AgentStatus(error=status.error or status.answer)
    if any_unknown and location.mode is mode:
        return AgentStatus(answer=mode.name.lower())  # Its failsafe may have chosen the mode, and no conflict is known.
    if any_unknown and status.error:
        return status
    if not is_first_pass and location.mode not in (Mode.HOLD, mode):
        return AgentStatus(
            error=f"a pilot or a failsafe changed its mode to {location.mode.name.lower()} while it waited"
        )
    return None


def _is_in_transit(location: Location) -> bool:
    return location.armed and (location.mode is Mode.RETURN or math.hypot(*location.velocity_mps) > _STATIONARY_MPS)


def _format_vehicles(indices: list[int]) -> str:
    return ", ".join(f"vehicle {index + 1}" for index in indices)


def _describe_hold(index: int, action: StopAction, reason: str) -> AgentStatus:
    return AgentStatus(
        error=f"holds and does not {action}, because {reason}. Have its pilot land it, or check by eye that the "
        f"way is clear and use `--vehicle {index + 1}` with `--action return` or `land`"
    )


def _select_indices(fleet_file: FleetFile, vehicle: int | None) -> list[int]:
    return list(range(len(fleet_file.fleet.vehicles))) if vehicle is None else [fleet_file.get_vehicle_index(vehicle)]


def _summarize_statuses(fleet_file: FleetFile, statuses: dict[int, AgentStatus]) -> dict[str, Any]:
    rows = [
        {
            "vehicle": index + 1,
            "system_id": fleet_file.fleet.vehicles[index].system_id,
            "confirmed": not status.error,
            "answer": status.error or status.answer,
        }
        for index, status in sorted(statuses.items())
    ]
    return {"confirmed": all(row["confirmed"] for row in rows), "vehicles": rows}


async def _request_all(
    fleet_file: FleetFile, indices: Iterable[int], request: AutopilotRequest
) -> dict[int, AgentStatus]:
    tasks = {index: asyncio.create_task(_request_one(fleet_file, index, request)) for index in indices}
    return dict(zip(tasks, await asyncio.gather(*tasks.values()), strict=True))


async def _request_one(fleet_file: FleetFile, index: int, request: AutopilotRequest) -> AgentStatus:
    """The first status without an error, from the vehicle's agent or its `ground_url`."""
    ground_url_options = [False]
    if fleet_file.fleet.vehicles[index].ground_url and not isinstance(request, RestoreRequest):
        ground_url_options.append(True)
    tasks = [
        asyncio.create_task(_request_over_link(fleet_file, index, request, use_ground_url))
        for use_ground_url in ground_url_options
    ]
    failures = []
    try:
        for next_status in asyncio.as_completed(tasks):
            status = await next_status
            if not status.error:
                # A request that is late on the other link must not override the next one.
                await asyncio.wait(tasks, timeout=_SECOND_LINK_TIMEOUT_S)
                return status
            failures.append(status)
    finally:
        for task in tasks:
            task.cancel()
    location = next((status.location for status in failures if status.location), None)
    return AgentStatus(error="; ".join(status.error for status in failures), location=location)


async def _request_over_link(
    fleet_file: FleetFile, index: int, request: AutopilotRequest, use_ground_url: bool
) -> AgentStatus:
    vehicle_config = fleet_file.fleet.vehicles[index]
    try:
        if use_ground_url:
            return await autopilot_commands.execute_request(
                fleet_file, vehicle_config.model_copy(update={"url": vehicle_config.ground_url}), request
            )
        if not vehicle_config.agent:
            return await autopilot_commands.execute_request(fleet_file, vehicle_config, request)
        with contextlib.closing(
            AgentClient(*parse_host_port(vehicle_config.agent, "agent"), load_fleet_key())
        ) as client:
            return await client.send_request(request, _AGENT_TIMEOUT_S)
    except (BridgeError, InputError, InvalidRunError, OSError) as error:
        return AgentStatus(error=str(error))
