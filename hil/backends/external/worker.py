"""A process that hosts some of the vehicles, and relays their MAVLink to the programs. `WorkerPool` starts it."""

import asyncio
import math
import os

from firmware_bridge import TICK_S
from firmware_bridge.dynamics import response
from firmware_bridge.mavlink.companion import CompanionLink
from firmware_bridge.vehicle_group import CompanionVehicleGroup
from hil.backends.external.autopilots import AlignRequest, AutopilotReport, Endpoint, LaunchRequest, StepRequest
from hil.backends.lockstep.vehicles import build_faults, launch_vehicle_group
from hil.backends.lockstep.worker_pool import serve_runner
from hil.backends.phases import Phase, compute_timeout_ticks
from hil.errors import AutopilotRefusedError
from hil.scenario.timeline import Timeline
from hil.workers import WorkerChannel


def _is_ready(link: CompanionLink) -> bool:
    return link.state.armable and math.isfinite(link.state.estimate[0]) and bool(link.firmware)


async def _step_until_ready(vehicle_group: CompanionVehicleGroup, timeout_ticks: int) -> None:
    for _ in range(timeout_ticks):
        await vehicle_group.step()
        if all(map(_is_ready, vehicle_group.links)):
            return
    link = next(link for link in vehicle_group.links if not _is_ready(link))
    raise AutopilotRefusedError(
        f"vehicle {link.system_id} was not ready to arm in {timeout_ticks * TICK_S:.0f} simulated seconds. "
        f"Its autopilot said: {link.errors or 'nothing'}"
    )


async def _host_vehicles(channel: WorkerChannel) -> None:
    launch: LaunchRequest = await channel.receive_async()
    run_config = launch.vehicle_setup.run_config
    timeline = Timeline(run_config.scenario)
    if launch.cpu_core is not None:
        os.sched_setaffinity(0, {launch.cpu_core})  # PX4 inherits this. Waking a thread on another core is slow.
    if not launch.vehicle_setup.px4:
        response.compile_kernels()  # Otherwise compilation would stall the take-off.
    async with launch_vehicle_group(
        CompanionVehicleGroup, launch.vehicle_setup, launch.vehicle_indices
    ) as vehicle_group:
        await _step_until_ready(vehicle_group, compute_timeout_ticks(run_config.briefing, Phase.WARM_UP))
        channel.send([Endpoint(link.url, link.firmware, link.firmware_git_hash) for link in vehicle_group.links])
        while True:
            match await channel.receive_async():
                case StepRequest(task_tick, wind_mps):
                    fault_state = timeline.get_conditions(task_tick).fault_state
                    await vehicle_group.step(wind_mps, build_faults(fault_state, launch.vehicle_indices))
                case AlignRequest(period_ticks):
                    for _ in range(period_ticks - vehicle_group.ticks % period_ticks):
                        await vehicle_group.step()
                case request:
                    raise TypeError(f"a worker cannot handle {type(request).__name__}")
            truths = vehicle_group.truth.tolist()
            channel.send(list(map(AutopilotReport.from_link, vehicle_group.links, truths, strict=True)))


if __name__ == "__main__":
    asyncio.run(serve_runner(_host_vehicles))
