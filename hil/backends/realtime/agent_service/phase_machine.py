"""Decides when one vehicle changes its flight phase. It does no I/O, and `AgentCore` carries each phase out."""

from typing import NamedTuple

from hil.backends.phases import Phase
from hil.backends.realtime.schedule import Schedule

_ARMING_TIMEOUT_TICKS = 60
_DISARMED_TICKS = 10


class PhaseInputs(NamedTuple):
    armed: bool
    in_layer: bool
    over_pad: bool
    all_parked: bool
    lost_control: bool
    recalled: bool


class PhaseStateMachine:
    def __init__(self, schedule: Schedule, shadow: bool) -> None:
        self.phase = Phase.TASK if shadow else Phase.TAKE_OFF
        self.is_over = False
        self.was_armed = False
        self.refused_to_arm = False
        self.error = ""
        self._schedule = schedule
        self._shadow = shadow
        self._phase_start_tick = 0
        self._last_armed_tick = 0

    def update_phase(self, tick: int, inputs: PhaseInputs) -> None:
        if inputs.armed:
            self.was_armed = True
            self._last_armed_tick = tick
        if self._shadow:
            self.is_over = inputs.recalled or tick >= self._schedule.task_end
            return
        phase = self._choose_next_phase(tick, inputs)
        if phase is not self.phase:
            self.phase = phase
            self._phase_start_tick = tick
        elif phase is Phase.LAND:
            # Wait for _DISARMED_TICKS, since an arm command may still be in transit.
            self.is_over = tick - max(self._last_armed_tick, self._phase_start_tick) >= _DISARMED_TICKS
            if not self.is_over and tick - self._phase_start_tick >= self._schedule.landing_ticks:
                self.is_over = True
                if not (self.error or inputs.lost_control):
                    self.error = "it did not land in time"

    def _choose_next_phase(self, tick: int, inputs: PhaseInputs) -> Phase:
        schedule = self._schedule
        ticks_in_phase = tick - self._phase_start_tick
        if self.phase is Phase.TAKE_OFF:
            if inputs.recalled:
                return Phase.LAND
            if tick >= _ARMING_TIMEOUT_TICKS and not (self.was_armed or inputs.lost_control):
                self.refused_to_arm = True
                return Phase.LAND
            if tick < schedule.task_start:
                return Phase.TAKE_OFF
            if inputs.in_layer or inputs.lost_control:
                return Phase.TASK
            self.error = "it had not reached its layer when the task began"
            return Phase.LAND
        if self.phase is Phase.TASK:
            return Phase.RETURN if inputs.recalled or tick >= schedule.task_end else Phase.TASK
        if self.phase is Phase.RETURN:
            may_descend = inputs.over_pad and (inputs.all_parked or ticks_in_phase >= schedule.return_ticks)
            return Phase.LAND if may_descend or ticks_in_phase >= 2 * schedule.return_ticks else Phase.RETURN
        return Phase.LAND
