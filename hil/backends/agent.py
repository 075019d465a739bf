"""The I/O of one agent: connects an `AgentCore` with one row to an autopilot and a transport."""

import math

import numpy as np

from firmware_bridge.arrays import FloatArray
from firmware_bridge.mavlink.modes import Mode
from firmware_bridge.mavlink.vehicle import Vehicle
from hil.backends.phases import Phase
from hil.link.authenticated_codec import AuthenticatedCodec
from hil.link.codec import BadTokenError, Token
from hil.link.transports.mqtt import MqttTransport
from hil.link.transports.radio import RadioTransport
from hil.onboard.agent_core import AgentCore
from hil.scenario.timeline import FaultState

_COMMAND_RETRY_S = 0.5


class Agent:
    """Each tick starts with fresh telemetry. In the task, call `update_observation`, `send_token` and
    `receive_messages`. Then, in every phase, call `run_control_step`.

    Array arguments and `fault_state` have one row, and are described in `AgentCore`.
    """

    def __init__(
        self,
        index: int,
        vehicle: Vehicle,
        transport: MqttTransport | RadioTransport,
        codec: AuthenticatedCodec,
        core: AgentCore,
    ) -> None:
        self.index = index
        self.vehicle = vehicle
        self.transport = transport
        self.core = core
        self.rejected = 0
        """How many received messages were not a new, valid token of this run."""
        self.in_shadow = False
        """A pilot flies the vehicle, so its release is no loss of control."""
        self.setpoint = np.zeros(3)
        self._codec = codec
        self._control_step_count = 0

    @property
    def state(self) -> FloatArray:
        """The autopilot's estimate, [1, 6]."""
        return np.array([self.vehicle.state])

    @property
    def lost_control(self) -> bool:
        return bool(self.core.lost_control[0])

    def update_observation(self, tick: int, readings: FloatArray, tracks: FloatArray, fault_state: FaultState) -> None:
        self.core.update_observations(tick, self.state, readings, tracks, fault_state.empty_at_s)

    async def send_token(self, fault_state: FaultState, babble_noise: FloatArray | None) -> bool:
        """Returns whether a token was sent."""
        token = self.encode_token(fault_state, babble_noise)
        return token is not None and await self.transport.send(token)

    def encode_token(self, fault_state: FaultState, babble_noise: FloatArray | None) -> bytes | None:
        """This tick's token, or None if the agent does not transmit."""
        core = self.core
        core.compute_messages(fault_state, babble_noise)
        if not core.sending[0]:
            return None
        return self._codec.encode(Token(self.index, core.decision_index, core.tokens[0]))

    async def receive_messages(self, message_count: int) -> None:
        for _ in range(message_count):
            self.receive_message(*await self.transport.receive())

    def receive_message(self, sender: int | None, data: bytes) -> None:
        try:
            token = self._codec.decode(data, sender, self.core.decision_index)
        except BadTokenError:
            self.rejected += 1
            return
        if not self.core.inbox.store_messages([0], [token.sender], [token.round], token.values[None]):
            self.rejected += 1

    def run_control_step(self, phase: Phase, tick: int, tracks: FloatArray, fault_state: FaultState) -> bool:
        """Ask the policy for a goal if a decision is due, and then `send_setpoint`."""
        if phase is Phase.TASK and self.core.is_deciding:
            self.core.compute_goals()
        return self.send_setpoint(phase, tick, tracks, fault_state)

    def send_setpoint(self, phase: Phase, tick: int, tracks: FloatArray, fault_state: FaultState) -> bool:
        """Command the vehicle once. Returns whether it has finished `phase`, which is never so for the task."""
        core = self.core
        telemetry = self.vehicle.telemetry
        if phase is Phase.WARM_UP:
            return telemetry.armable and math.isfinite(telemetry.position[0])

        state = self.state
        motor_failed = bool(fault_state.motor_failed[0])
        if motor_failed or (self.vehicle.released and not self.in_shadow):
            core.record_failsafes(True)
        if phase is Phase.RETURN:
            core.start_return()
            core.check_battery(tick, state, fault_state.empty_at_s)
        elif phase is Phase.LAND:
            core.start_landing()
        self.setpoint = core.compute_setpoints(state, tracks)[0]
        if not fault_state.hung[0]:
            self.vehicle.set_velocity(*self.setpoint.tolist())
        self._control_step_count += 1
        if self._control_step_count % round(_COMMAND_RETRY_S / core.safety_filter.period_s) == 0:
            self._send_mode_commands(phase)

        if phase is Phase.LAND:
            return motor_failed or not telemetry.armed
        if fault_state.overpowered[0] and phase is not Phase.TASK:  # It cannot stay over its home position.
            return phase is Phase.RETURN or bool(core.has_reached_layer(state)[0])
        return phase is not Phase.TASK and bool(core.is_waiting_at_home(state)[0])

    def _send_mode_commands(self, phase: Phase) -> None:
        """A simulated vehicle whose agent lost control is moved and landed too, as a ground station would."""
        vehicle = self.vehicle
        telemetry = vehicle.telemetry
        landing = self.core.landing
        if not telemetry.armed:
            if phase is not Phase.TAKE_OFF or vehicle.released:
                return
            if telemetry.mode is Mode.OFFBOARD:
                vehicle.arm()
            else:
                vehicle.set_mode(Mode.OFFBOARD)
        elif landing.needs_land_mode[0]:
            if telemetry.mode is not Mode.LAND:
                vehicle.set_mode(Mode.LAND)
        elif landing.is_recovered[0]:
            vehicle.go_to(*landing.points[0].tolist())
