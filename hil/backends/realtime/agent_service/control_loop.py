"""One agent's control loop on the wall clock.

The policy and the setpoints share one thread on purpose: a stall of one stops the other, and the autopilot's
failsafe then takes control.
"""

import itertools
import logging
from dataclasses import dataclass

import numpy as np

from firmware_bridge import TICK_S
from firmware_bridge.realtime.vehicle import SILENCE_LIMIT_S, RealtimeVehicle
from hil.backends.agent import Agent
from hil.backends.battery_monitor import BatteryMonitor
from hil.backends.phases import Phase
from hil.backends.realtime.agent_log import AgentLogWriter, Arrival, LogFooter, TickRecord, pack_decision
from hil.backends.realtime.agent_service.buffered_transport import BufferedTransport, ReceivedPacket
from hil.backends.realtime.agent_service.ground_state import GroundCommandState
from hil.backends.realtime.agent_service.pacing import SLOTS_PER_TICK, Pacer
from hil.backends.realtime.agent_service.phase_machine import PhaseInputs, PhaseStateMachine
from hil.backends.realtime.agent_service.virtual_sensors import VirtualSensors
from hil.backends.realtime.messages import OpenRequest, PeerState, SessionStep
from hil.backends.realtime.schedule import Schedule
from hil.config.run_config import RunConfig
from hil.link.authenticated_codec import AuthenticatedCodec
from hil.link.channel.compiled_profile import compute_connectivity
from hil.link.transports.radio import RadioTransport
from hil.onboard.agent_core import AgentCore, is_out_of_task
from hil.scenario.fleet import Fleet
from hil.scenario.timeline import FaultState, Timeline

_GROUND_LOSS_TIMEOUT_S = 5.0
_ACT_SLOT = 2  # Until then, tokens of this decision can still arrive.
_LAYER_TOLERANCE_M = 2.0
_RELAY_STALE_S = 1.0

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Mission:
    request: OpenRequest
    fleet: Fleet
    run_config: RunConfig
    token_key: bytes


class ControlLoop:
    def __init__(
        self,
        mission: Mission,
        vehicle: RealtimeVehicle,
        buffered_transport: BufferedTransport,
        ground_state: GroundCommandState,
    ) -> None:
        """Compile the kernels and load the policy, so that the first control tick meets its deadline."""
        run_config = mission.run_config
        index = mission.request.vehicle
        core = AgentCore(run_config.briefing, run_config.policy.create_policy(run_config.briefing), np.array([index]))
        core.safety_filter.period_s = 1 / mission.fleet.control_hz
        codec = AuthenticatedCodec(
            run_config.policy.terms.token, run_config.scenario.token_mac_bytes, mission.token_key
        )
        self.agent = Agent(index, vehicle, buffered_transport.transport, codec, core)
        self.agent.in_shadow = mission.request.shadow
        self.peer_state: PeerState | None = None
        self._mission = mission
        self._vehicle = vehicle
        self._buffered_transport = buffered_transport
        self._ground_state = ground_state
        self._schedule = Schedule.from_briefing(run_config.briefing, mission.request.shadow)
        self.phase_machine = PhaseStateMachine(self._schedule, mission.request.shadow)
        self._timeline = Timeline(run_config.scenario)
        seeds = np.array([run_config.scenario.seed])
        self._batteries = BatteryMonitor(self._timeline, run_config.briefing.terrain, seeds, slice(index, index + 1))
        self._batteries.update_batteries(-1, np.zeros((1, 1, 6)))  # Compiles its kernels before the flight.
        self._virtual_sensors = VirtualSensors(run_config.briefing, index, mission.fleet.beacon_hz)
        buffered_transport.on_beacon = self._virtual_sensors.update_peer
        self._unread_packets: list[ReceivedPacket] = []
        self._pacer = Pacer(0)
        self._tick = 0
        self._control_end_tick: int | None = None
        self._over_pad = False
        self._policy_failed = False
        self._has_logged_release = False

    @property
    def error(self) -> str:
        return self._vehicle.release_reason if self._vehicle.link_failed else self.phase_machine.error

    @property
    def is_settled(self) -> bool:
        has_landed = self.phase_machine.was_armed and not self._vehicle.telemetry.armed and not self.agent.in_shadow
        return self.agent.lost_control or self.phase_machine.is_over or has_landed

    async def run_flight(self, start_at_s: float, log_writer: AgentLogWriter) -> None:
        """Run every tick from `start_at_s` (monotonic clock) until the flight ends, and log each to `log_writer`."""
        self._pacer = Pacer(start_at_s)
        uses_every_slot = self._mission.fleet.control_hz * TICK_S > 1
        try:
            for self._tick in itertools.count():
                for slot in range(SLOTS_PER_TICK) if uses_every_slot else (0, _ACT_SLOT):
                    await self._pacer.wait_for_slot(self._tick, slot)
                    if slot == _ACT_SLOT:
                        self._receive_and_act()
                    if slot == _ACT_SLOT or (uses_every_slot and self.peer_state):
                        self._send_setpoint()
                    if slot == 0:
                        self._observe_and_transmit()
                    if (slot == 0 or uses_every_slot) and self._pacer.late_s < TICK_S:
                        self._vehicle.poll_telemetry()
                    if slot == _ACT_SLOT:
                        log_writer.write_line(self._build_tick_record())
                        if self._should_stop_recording():
                            return
        finally:
            self._release_control("its agent stopped")

    def _should_stop_recording(self) -> bool:
        """Return whether control has ended, and the vehicle is disarmed or `observation_timeout_s` has elapsed."""
        is_armed = self._vehicle.telemetry.armed and not self.agent.in_shadow
        if self._control_end_tick is None:
            if not (
                self.phase_machine.is_over
                or (self.is_settled and self._ground_state.allowed_step is SessionStep.CLEANUP)
            ):
                return False
            self._control_end_tick = self._tick
            if is_armed:
                self._release_control("it was still armed at the end of its flight")
        observed_s = (self._tick - self._control_end_tick) * TICK_S
        return not is_armed or observed_s >= self._mission.fleet.observation_timeout_s

    def build_footer(self, error: str, notes: list[str]) -> LogFooter:
        transport = self._buffered_transport.transport
        counts = {
            "guard_interventions": int(self.agent.core.safety_filter.intervention_counts[0]),
            "non_finite_actions": int(self.agent.core.non_finite_counts[0]),
            "rejected": self.agent.rejected,
            "beacon_bytes_on_air": self._buffered_transport.beacon_bytes,
            "relayed_bytes_on_air": transport.relayed_bytes if isinstance(transport, RadioTransport) else 0,
            "damaged_frames": transport.framer.damaged if isinstance(transport, RadioTransport) else 0,
        }
        return LogFooter(error=error, notes=notes, counts=counts, lateness_p99_ms=self._pacer.compute_lateness_ms(0.99))

    @property
    def _task_tick(self) -> int:
        return self._tick - self._schedule.task_start

    @property
    def _is_deciding(self) -> bool:
        return self.phase_machine.phase is Phase.TASK and self.agent.core.is_deciding and not self._policy_failed

    def _observe_and_transmit(self) -> None:
        agent = self.agent
        vehicle = self._vehicle
        now_s = self._tick * TICK_S
        self._conditions = self._timeline.get_conditions(self._task_tick)
        fault_state = self._conditions.fault_state[agent.index : agent.index + 1]
        self._fault_state = fault_state
        if self._timeline.airframe.has_battery:
            self._batteries.update_batteries(self._task_tick, agent.state[None])
            remaining_wh = self._batteries.battery.remaining_wh
            agent.core.update_power_status(remaining_wh, self._conditions.wind, fault_state.rotor_failed)
        self._update_phase()
        absent = bool(is_out_of_task(agent.core.lost_control, agent.core.low_battery_return, fault_state)[0])
        for teammate in self._ground_state.teammates:
            self._virtual_sensors.update_peer(teammate)
        is_descending = self.phase_machine.phase is Phase.LAND or bool(agent.core.low_battery_return[0])
        self._proximity_tracks = self._virtual_sensors.compute_proximity_tracks(
            now_s, agent.state[0], absent, is_descending
        )
        parked = (
            agent.lost_control
            or self.phase_machine.phase is Phase.LAND
            or (self.phase_machine.phase is Phase.RETURN and self._over_pad)
        )
        self._is_fresh = not vehicle.is_position_stale and self._pacer.late_s < SILENCE_LIMIT_S
        if self._is_fresh or not self.peer_state:
            fields = {"vehicle": agent.index, "at_s": now_s, "state": vehicle.state, "absent": absent, "parked": parked}
            self.peer_state = PeerState.model_validate(fields)
            self._send_beacon_if_needed(self.peer_state)
        if self.phase_machine.phase is Phase.TASK and not self._policy_failed and not self.phase_machine.is_over:
            self._transmit_token(fault_state)

    def _transmit_token(self, fault_state: FaultState) -> None:
        agent = self.agent
        babble_noise = None
        if fault_state.babbling[0]:
            field_count = len(agent.core.policy.terms.token.bits)
            babble_noise = self._virtual_sensors.draw_babble_noise(self._task_tick, field_count)
        try:
            readings = self._virtual_sensors.read_task_sensors(self._task_tick)
            agent.update_observation(self._task_tick, readings, self._proximity_tracks, fault_state)
            if agent.core.is_deciding and agent.core.policy.terms.speak_sees_inbox:
                # These were queued in earlier ticks, so a faster teammate's token of this decision is left for `act`.
                self._read_packets(self._tick * TICK_S)
            token = agent.encode_token(fault_state, babble_noise)
            is_absent = is_out_of_task(agent.core.lost_control, agent.core.low_battery_return, fault_state)
            self._buffered_transport.set_relaying(not is_absent[0])
        except Exception as error:
            self._handle_policy_error(error)
            return
        if token:
            self._buffered_transport.enqueue_token(token)

    def _update_phase(self) -> None:
        mission = self._mission
        ground_state = self._ground_state
        telemetry = self._vehicle.telemetry
        is_ground_lost = mission.fleet.on_ground_loss == "return" and ground_state.silence_s > _GROUND_LOSS_TIMEOUT_S
        in_layer = abs(telemetry.position[2] - self.agent.core.compute_hover_heights()[0]) < _LAYER_TOLERANCE_M
        recalled = ground_state.recall or is_ground_lost
        inputs = PhaseInputs(
            telemetry.armed,
            in_layer,
            self._over_pad,
            self._virtual_sensors.all_parked,
            self.agent.lost_control,
            recalled,
        )
        previous_phase = self.phase_machine.phase
        self.phase_machine.update_phase(self._tick, inputs)
        self._over_pad &= self.phase_machine.phase is previous_phase
        if is_ground_lost and self._tick < self._schedule.task_end and not self.phase_machine.error:
            self.phase_machine.error = "it turned home, having lost the ground"

    def _send_beacon_if_needed(self, peer_state: PeerState) -> None:
        fleet = self._mission.fleet
        relayed_count = sum(
            peer_state.at_s - teammate.at_s < _RELAY_STALE_S for teammate in self._ground_state.teammates
        )
        is_beacon_tick = (self._tick + peer_state.vehicle) % round(1 / fleet.beacon_hz / TICK_S) == 0
        if (
            is_beacon_tick
            and fleet.has_radios
            and peer_state.at_s > _RELAY_STALE_S
            and relayed_count < len(fleet.vehicles) - 1
        ):
            self._buffered_transport.enqueue_beacon(peer_state)

    def _receive_and_act(self) -> None:
        packets = self._buffered_transport.received_packets
        self._arrivals = []
        while packets:
            packet = packets.popleft()
            blocked = self._is_blocked(packet.sender)
            self._arrivals.append(
                Arrival(data=packet.data.hex(), at_s=self._pacer.get_elapsed_s(packet.received_at), blocked=blocked)
            )
            if not blocked and self.phase_machine.phase is Phase.TASK and not self._policy_failed:
                self._unread_packets.append(packet)
        if self._is_deciding:
            # After a stall, tokens of later decisions are queued already, and would be decoded as very old ones.
            self._read_packets(self._tick * TICK_S + self.agent.core.policy.terms.decision_s - TICK_S / 2)
            try:
                self.agent.core.compute_goals()
            except Exception as error:
                self._handle_policy_error(error)

    def _read_packets(self, before_s: float) -> None:
        """Pass the agent the unread packets that arrived before `before_s`, in seconds since the flight began."""
        while self._unread_packets and self._pacer.get_elapsed_s(self._unread_packets[0].received_at) < before_s:
            packet = self._unread_packets.pop(0)
            self.agent.receive_message(packet.sender, packet.data)

    def _is_blocked(self, sender: int | None) -> bool:
        """Apply a scripted blackout or partition at the receiver, since real radios have no proxy between them."""
        fleet = self._mission.fleet
        link = self._conditions.link
        if not fleet.has_radios or sender is None:
            return False
        return link.loss == 1 or not compute_connectivity(link, len(fleet.vehicles))[sender, self.agent.index]

    def _send_setpoint(self) -> None:
        self._over_pad = self.agent.send_setpoint(
            self.phase_machine.phase, self._task_tick, self._proximity_tracks, self._fault_state
        )
        self._pacer.count_setpoint()

    def _handle_policy_error(self, error: Exception) -> None:
        _log.error("The policy raised, and the vehicle is left to its failsafe.", exc_info=error)
        self._policy_failed = True
        reason = f"its policy raised {type(error).__name__}: {error}"[:300]
        self._release_control(reason)
        if self.agent.in_shadow:
            self.phase_machine.error = reason

    def _release_control(self, reason: str) -> None:
        """Send a zero velocity, which brakes until the failsafe starts. A mode command could override a pilot."""
        self._vehicle.set_velocity(0, 0, 0)
        self._vehicle.release_control(reason)

    def _build_tick_record(self) -> TickRecord:
        agent = self.agent
        core = self.agent.core
        sent = self._buffered_transport.sent
        self._buffered_transport.sent = []
        is_first_release = agent.lost_control and not self._has_logged_release
        self._has_logged_release = agent.lost_control
        north, east, up = agent.setpoint.round(3).tolist()
        return TickRecord(
            tick=self._tick,
            phase=self.phase_machine.phase,
            stamp_s=self._vehicle.telemetry.stamp_s,
            state=self.peer_state.state if self.peer_state and self._is_fresh else None,
            setpoint=(north, east, up),
            interventions=int(core.safety_filter.active_interventions[0]),
            lost_control=agent.lost_control,
            low_battery_return=bool(core.low_battery_return[0]),
            armed=self._vehicle.telemetry.armed,
            release_reason=self._vehicle.release_reason if is_first_release else "",
            sent=sent,
            arrivals=self._arrivals,
            decision=pack_decision(core.get_decision_record()) if self._is_deciding else None,
        )
