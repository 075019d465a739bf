"""A worker's part in each tick."""

import asyncio
import contextlib
from collections.abc import AsyncIterator
from dataclasses import replace

import numpy as np

from firmware_bridge.arrays import IntArray
from firmware_bridge.vehicle_group import LockstepVehicleGroup
from hil.backends.agent import Agent
from hil.backends.lockstep.messages import (
    ControlRequest,
    SummaryRequest,
    SynchronizeRequest,
    TickInputs,
    TickReport,
    TransmitRequest,
    VehicleSummary,
)
from hil.backends.lockstep.vehicles import build_faults
from hil.backends.phases import Phase
from hil.errors import BrokerLostError
from hil.link.proxy.lockstep import BROKER_TIMEOUT_S
from hil.scenario.timeline import Conditions, Timeline
from hil.workers import WorkerChannel


class Shard:
    """The agents and vehicles of one worker."""

    _inputs: TickInputs

    def __init__(self, vehicle_group: LockstepVehicleGroup, agents: list[Agent], timeline: Timeline) -> None:
        self._vehicle_group = vehicle_group
        self._agents = agents
        self._timeline = timeline
        self._set_conditions(timeline.get_conditions(-1))

    async def serve_requests(self, channel: WorkerChannel) -> None:
        """Answer the runner until it closes `channel`. Telemetry is refreshed while the runner scores a tick."""
        vehicle_group = self._vehicle_group
        while True:
            match await channel.receive_async():
                case ControlRequest(inputs, due_counts):
                    if inputs is not None:
                        self._begin_tick(inputs)
                    if due_counts is not None:
                        await self._receive_tokens(due_counts)
                    channel.send(await self._control_vehicles())
                    await vehicle_group.refresh_telemetry()
                case TransmitRequest(inputs):
                    self._begin_tick(inputs)
                    channel.send(await self._send_tokens())
                case SynchronizeRequest(boot_ticks):
                    while vehicle_group.ticks < boot_ticks:
                        await vehicle_group.step()
                    channel.send(vehicle_group.truth.tolist())
                    await vehicle_group.refresh_telemetry()
                case SummaryRequest():
                    channel.send([_summarize_agent(agent) for agent in self._agents])
                case request:
                    raise TypeError(f"a worker cannot handle {type(request).__name__}")

    def _set_conditions(self, conditions: Conditions) -> None:
        self._conditions = conditions
        self._fault_states = [conditions.fault_state[agent.index : agent.index + 1] for agent in self._agents]
        self._vehicle_faults = build_faults(conditions.fault_state, [agent.index for agent in self._agents])

    def _read_batteries(self) -> None:
        for row, (agent, simulator) in enumerate(zip(self._agents, self._vehicle_group.simulators, strict=True)):
            fault_state = self._fault_states[row]
            agent.core.update_power_status(
                simulator.battery.remaining_wh, self._conditions.wind, fault_state.rotor_failed
            )
            if simulator.has_lost_thrust:
                self._fault_states[row] = replace(fault_state, motor_failed=np.ones(1, bool))

    def _begin_tick(self, inputs: TickInputs) -> None:
        self._inputs = inputs
        conditions = self._timeline.get_conditions(inputs.task_tick)
        if conditions is not self._conditions:
            self._set_conditions(conditions)
        if self._timeline.airframe.has_battery:
            self._read_batteries()
        for agent, override in zip(self._agents, inputs.transmit_overrides, strict=False):
            agent.core.muted[0] = override == "mute"
            agent.core.forced_to_send[0] = override == "speak"
        if inputs.readings is not None:
            for row, agent in enumerate(self._agents):
                rows = slice(row, row + 1)
                agent.update_observation(
                    inputs.task_tick, inputs.readings[rows], inputs.tracks[rows], self._fault_states[row]
                )

    async def _send_tokens(self) -> int:
        """Returns how many were sent."""
        if not self._conditions.broker_is_down:
            async with _enforce_broker_timeout():
                for agent in self._agents:
                    await agent.transport.ready.wait()
        noise = self._inputs.babble_noise
        sent_count = 0
        for row, agent in enumerate(self._agents):
            sent_count += await agent.send_token(self._fault_states[row], None if noise is None else noise[row, None])
        return sent_count

    async def _receive_tokens(self, due_counts: IntArray) -> None:
        if due_counts.any():
            async with _enforce_broker_timeout():
                for agent, message_count in zip(self._agents, due_counts.tolist(), strict=True):
                    await agent.receive_messages(message_count)

    async def _control_vehicles(self) -> list[TickReport]:
        inputs = self._inputs
        results = []
        for row, agent in enumerate(self._agents):
            tracks = inputs.tracks[row : row + 1]
            has_finished = agent.run_control_step(inputs.phase, inputs.task_tick, tracks, self._fault_states[row])
            results.append((has_finished, agent.vehicle.telemetry.stamp_s, agent.vehicle.state))
        await self._vehicle_group.step(inputs.wind_mps, self._vehicle_faults)

        reports = []
        truths = self._vehicle_group.truth.tolist()
        for agent, (has_finished, stamp_s, estimate), truth in zip(self._agents, results, truths, strict=True):
            core = agent.core
            has_decided = inputs.phase is Phase.TASK and core.is_deciding
            report = TickReport(
                stamp_s=stamp_s,
                estimate=estimate,
                setpoint=agent.setpoint.tolist(),
                interventions=int(core.safety_filter.active_interventions[0]),
                has_finished_phase=has_finished,
                lost_control=agent.lost_control,
                low_battery_return=bool(core.low_battery_return[0]),
                next_truth=truth,
                decision=core.get_decision_record() if has_decided else None,
            )
            reports.append(report)
        return reports


@contextlib.asynccontextmanager
async def _enforce_broker_timeout() -> AsyncIterator[None]:
    try:
        async with asyncio.timeout(BROKER_TIMEOUT_S):
            yield
    except TimeoutError:
        raise BrokerLostError(f"an agent had no link to the broker for {BROKER_TIMEOUT_S:g} s") from None


def _summarize_agent(agent: Agent) -> VehicleSummary:
    vehicle = agent.vehicle
    return VehicleSummary(
        firmware=vehicle.firmware,
        firmware_git_hash=vehicle.firmware_git_hash,
        intervention_count=int(agent.core.safety_filter.intervention_counts[0]),
        non_finite_count=int(agent.core.non_finite_counts[0]),
        rejected_count=agent.rejected,
        autopilot_errors="; ".join(filter(None, (vehicle.rejection_reason, *vehicle.status_texts))),
    )
