"""Scripted policies for the formation task."""

import numpy as np

from firmware_bridge.arrays import BoolArray, Float32Array, FloatArray, IntArray
from hil.link.codec import TokenFormat
from hil.onboard.braking import compute_stopping_lead_s
from hil.onboard.inbox_view import Heard
from hil.policy.interface import Terms
from hil.policy.scripted.parts import Scale, Script, position, token
from hil.policy.trigger import should_transmit
from hil.tasks.formation import MAX_LEG_S, Candidate, Column
from hil.tasks.spec import Briefing

_DECISION_S = 0.5
_VELOCITY_SCALE = Scale(-1, 1, 8)
_TURN_TIME_SCALE = Scale(0, MAX_LEG_S, 8)


class FollowBySight(Script):
    """The leader flies its route, and each follower tracks the leader by camera alone."""

    terms = Terms(TokenFormat(()), _DECISION_S)
    gain_per_s = 0.43
    lead_s = 2.55
    """Seconds by which a known turn starts early. Without messages, that is the followers' only advance signal."""

    def act(self, observations: Float32Array, heard: Heard) -> Float32Array:
        return self.follow_plan(observations, self.get_own_plan(observations))

    def get_own_plan(self, observations: Float32Array) -> FloatArray:
        """Return [agent, 7]: the slot's position, velocity and next velocity in map units, and seconds to the turn."""
        velocities = observations[:, Column.ROUTE_VELOCITY_NORTH : Column.TURN_IN_S] * self._top_speed
        slots = self.candidates(observations)[1][:, Candidate.SLOT]
        return np.column_stack((slots, velocities, observations[:, Column.TURN_IN_S])).astype(float)

    def follow_plan(self, observations: Float32Array, plans: FloatArray) -> Float32Array:
        """Return the goal for which the goal controller outputs the velocity that tracks `plans`."""
        slots, velocity, next_velocity, turn_in_s = np.split(plans, (2, 4, 6), 1)
        desired_velocity = np.where(turn_in_s < self.lead_s, next_velocity, velocity) + self.gain_per_s * (
            slots - position(observations)
        )
        speed = np.maximum(np.linalg.norm(desired_velocity, axis=1, keepdims=True), 1e-9)
        capped_mps = np.minimum(speed, self._top_speed) * self.unit_m
        stopping_lead_s = compute_stopping_lead_s(capped_mps, self.briefing.scenario.braking)
        ahead_m = capped_mps * stopping_lead_s + capped_mps * _DECISION_S / 2
        return np.asarray(position(observations) + desired_velocity / speed * ahead_m / self.unit_m, np.float32)

    @property
    def _top_speed(self) -> float:
        return self.briefing.scenario.top_speed_mps / self.unit_m


class AnnounceTurns(FollowBySight):
    """The leader broadcasts its state and its next turn whenever dead reckoning from its last token would drift."""

    gain_per_s = 0.7
    lead_s = 1.6
    repeat_rounds = 6

    def __init__(self, briefing: Briefing) -> None:
        super().__init__(briefing)
        self._position_scale = self.place_scale(0.4)
        bits = (*[self._position_scale.bits] * 2, *[_VELOCITY_SCALE.bits] * 4, _TURN_TIME_SCALE.bits)
        self.terms = Terms(TokenFormat(bits), _DECISION_S, max_age_s=MAX_LEG_S)

    def begin(self, vehicles: IntArray) -> None:
        super().begin(vehicles)
        home_positions = self.briefing.area.compute_home_positions(self.briefing.scenario.vehicles)
        self._offsets = (home_positions[vehicles] - home_positions[0]) / self.unit_m

    def speak(self, observations: Float32Array) -> tuple[BoolArray, Float32Array]:
        plans = self.get_own_plan(observations)
        fields = (
            self._position_scale.pack(plans[:, :2]),
            _VELOCITY_SCALE.pack(plans[:, 2:6] / self._top_speed),
            _TURN_TIME_SCALE.pack(plans[:, 6]),
        )
        return should_transmit(observations, self.repeat_rounds), token(*fields)

    def act(self, observations: Float32Array, heard: Heard) -> Float32Array:
        plans = self.get_own_plan(observations)
        if heard.mask.shape[1]:
            leader_tokens = heard.tokens[:, 0]
            age_s = heard.ages_s[:, :1]
            velocity, next_velocity = np.split(_VELOCITY_SCALE.unpack(leader_tokens[:, 2:6]) * self._top_speed, 2, 1)
            turn_in_s = _TURN_TIME_SCALE.unpack(leader_tokens[:, 6:]) - age_s
            since_turn_s = np.maximum(-turn_in_s, 0)
            slots = (
                self._position_scale.unpack(leader_tokens[:, :2])
                + self._offsets
                + (age_s - since_turn_s) * velocity
                + since_turn_s * next_velocity
            )
            is_valid = heard.mask[:, 0] & (self.vehicles > 0) & (since_turn_s[:, 0] < self.briefing.rules.leg_s / 2)
            plans[is_valid] = np.column_stack((slots, velocity, next_velocity, turn_in_s))[is_valid]
        return self.follow_plan(observations, plans)
