"""A process that hosts some of the vehicles and their agents. `WorkerPool` starts it."""

import asyncio
import contextlib
import os

import numpy as np

from firmware_bridge.vehicle_group import LockstepVehicleGroup
from hil.backends.agent import Agent
from hil.backends.lockstep.messages import SetupRequest
from hil.backends.lockstep.shard import Shard
from hil.backends.lockstep.vehicles import launch_vehicle_group
from hil.backends.lockstep.worker_pool import serve_runner
from hil.config.run_config import RunConfig
from hil.link.transports.mqtt import MqttTransport
from hil.onboard.agent_core import AgentCore
from hil.scenario.timeline import Timeline
from hil.tasks.evaluator import Evaluator
from hil.workers import WorkerChannel


def _create_agent_core(run_config: RunConfig, vehicle_index: int) -> AgentCore:
    briefing = run_config.briefing
    return AgentCore(briefing, run_config.policy.create_policy(briefing), np.array([vehicle_index]))


def _compile_kernels(run_config: RunConfig) -> None:
    """Run one tick on discarded objects, so that no compilation counts towards the flight's timeouts or its speed."""
    core = _create_agent_core(run_config, 0)
    evaluator = Evaluator(run_config.briefing, np.zeros(1, np.int64))
    truth = np.zeros((1, run_config.scenario.vehicles, 6))
    tracks = evaluator.update_proximity(truth)[0, :1]
    core.update_observations(0, truth[0, :1], evaluator.world.sense(0, truth)[0, :1], tracks, np.zeros(1))
    core.compile_landing(truth[0, :1], tracks)
    no_indices = np.zeros(0, np.int64)
    core.inbox.store_messages(no_indices, no_indices, no_indices, core.tokens[:0])


async def _host_vehicles(channel: WorkerChannel) -> None:
    setup: SetupRequest = await channel.receive_async()
    run_config = setup.vehicle_setup.run_config
    scenario = run_config.scenario
    if setup.cpu_core is not None:
        os.sched_setaffinity(0, {setup.cpu_core})  # PX4 inherits this. Waking a thread on another core is slow.
    _compile_kernels(run_config)
    cores = {index: _create_agent_core(run_config, index) for index in setup.vehicle_indices}
    async with contextlib.AsyncExitStack() as stack:
        vehicle_group = await stack.enter_async_context(
            launch_vehicle_group(LockstepVehicleGroup, setup.vehicle_setup, setup.vehicle_indices)
        )
        agents = []
        for (index, core), vehicle in zip(cores.items(), vehicle_group.vehicles, strict=True):
            transport = MqttTransport(setup.mqtt, index, scenario.vehicles)
            await stack.enter_async_context(transport.open_connection())
            agents.append(Agent(index, vehicle, transport, setup.codec, core))
        channel.send(vehicle_group.ticks)
        await Shard(vehicle_group, agents, Timeline(scenario)).serve_requests(channel)


if __name__ == "__main__":
    asyncio.run(serve_runner(_host_vehicles))
