"""Scripted policies for the rescue task."""

import numpy as np

from firmware_bridge.arrays import BoolArray, Float32Array, IntArray
from hil.link.codec import TokenFormat
from hil.onboard.inbox_view import Heard
from hil.policy.interface import Terms
from hil.policy.scripted.parts import RealArray, Scale, Script, get_goal, position, token
from hil.policy.scripted.search_map import SearchMap
from hil.policy.trigger import should_transmit
from hil.tasks.rescue import Candidate, Column
from hil.tasks.spec import Briefing, Common

_SEARCHING = 0
_CALLING = 1
_HELPING = 2
_SQRT_DISTANCE_SCALE = Scale(0, 1.7, 5)  # The square root of map units, so the resolution is finest near the goal.
_PROGRESS_BITS = 3


class FlyInTeams(Script):
    """Without messages, a team sweeps together, and joins any member that it observes stopping."""

    def act(self, observations: Float32Array, heard: Heard) -> Float32Array:
        offered, positions = self.candidates(observations)
        priority = [Candidate.SIGHTING, Candidate.STOPPED_TEAMMATE, Candidate.TEAM_SWEEP]
        return np.asarray(positions[:, priority][self.rows, offered[:, priority].argmax(1)])


class CallForHelp(Script):
    """Each vehicle sweeps its own partition, and calls for helpers when it detects a target.

    A token holds the sender's role, its goal and its distance from that goal. A helper resumes its search when
    enough nearer vehicles have the same goal.
    """

    repeat_rounds = 2
    same_target_m = 15.0
    margin_m = 5.0
    """Two helpers whose distances differ by less than this both continue, so that they cannot both give way."""
    yield_rounds = 1
    """After this many decisions without a helper, a caller helps a caller of lower index, which breaks a deadlock."""

    def __init__(self, briefing: Briefing) -> None:
        super().__init__(briefing)
        self._position_scale = self.place_scale(3.0)
        self.terms = Terms(
            TokenFormat((2, self._position_scale.bits, self._position_scale.bits, _SQRT_DISTANCE_SCALE.bits))
        )

    def speak(self, observations: Float32Array) -> tuple[BoolArray, Float32Array]:
        role = _CALLING * observations[:, Column.CALLING] + _HELPING * observations[:, Column.HELPING]
        position_codes = self._position_scale.pack(get_goal(observations))
        distance = self.compute_distance_m(get_goal(observations), position(observations)) / self.unit_m
        tokens = token(role, position_codes, _SQRT_DISTANCE_SCALE.pack(np.sqrt(distance)))
        return should_transmit(observations, self.repeat_rounds), tokens

    def act(self, observations: Float32Array, heard: Heard) -> Float32Array:
        offered, candidates = self.candidates(observations)
        roles = np.where(heard.mask, heard.tokens[..., 0], _SEARCHING)
        peer_goals = self._position_scale.unpack(heard.tokens[..., 1:3])
        peer_distances_m = _SQRT_DISTANCE_SCALE.unpack(heard.tokens[..., 3]) ** 2 * self.unit_m
        peer_distances_m = np.maximum(peer_distances_m - 0.8 * self.briefing.scenario.top_speed_mps * heard.ages_s, 0)

        # Option 0 is the agent's own sighting, and the others are its neighbours' goals.
        positions: RealArray = np.concatenate((candidates[:, [Candidate.SIGHTING]], peer_goals), 1)
        own_distances_m = self.compute_distance_m(positions, position(observations)[:, None])
        committed = (roles != _SEARCHING)[:, None] & (
            self.compute_distance_m(positions[:, :, None], peer_goals[:, None]) < self.same_target_m
        )
        nearer = committed & (peer_distances_m[:, None] < own_distances_m[..., None] - self.margin_m)
        team_size = observations[:, [Column.TEAM_SIZE]]
        just_closed = (own_distances_m[:, 1:] < 2 * self.same_target_m) & (
            10 * observations[:, [Column.SINCE_CLOSED]] <= heard.ages_s + 1
        )
        eligible = np.column_stack((offered[:, Candidate.SIGHTING], (roles == _CALLING) & ~just_closed))
        eligible &= nearer.sum(-1) < team_size

        helping = observations[:, [Column.HELPING]] > 0
        unanswered = (
            (observations[:, [Column.CALLING]] > 0)
            & (observations[:, [Common.ROUNDS_SINCE_NEWS]] >= self.yield_rounds)
            & (committed[:, :1].sum(-1) + 1 < team_size)
        )
        is_current_goal = helping & (
            self.compute_distance_m(positions, get_goal(observations)[:, None]) < self.same_target_m
        )
        # Lower ranks first: the call being answered, a call to yield to, the own sighting, any other call.
        rank = np.column_stack((np.full(len(positions), 2), np.where(unanswered & heard.senior, 1, 3)))
        rank = np.where(is_current_goal, 0, rank)
        cost = np.where(eligible, 1e6 * rank + own_distances_m, np.inf)
        cost[:, 0] -= self.same_target_m  # The agent's own position estimate is more accurate than a token's.
        best_goals = positions[np.arange(len(positions)), cost.argmin(1)]
        return np.where(
            eligible.any(1, keepdims=True), best_goals, self.compute_search_goals(observations, heard)
        ).astype(np.float32)

    def compute_search_goals(self, observations: Float32Array, heard: Heard) -> RealArray:
        return self.candidates(observations)[1][:, Candidate.OWN_SWEEP]


class SearchAndCall(CallForHelp):
    """`CallForHelp` with the search on a shared probability map. Each token also carries the sender's progress."""

    def __init__(self, briefing: Briefing) -> None:
        super().__init__(briefing)
        self.terms = Terms(TokenFormat((*self.terms.token.bits, _PROGRESS_BITS)))

    def begin(self, vehicles: IntArray) -> None:
        super().begin(vehicles)
        self._search_map = SearchMap(self, _PROGRESS_BITS)
        self._search_goals = np.full((len(vehicles), 2), np.nan)
        self._was_searching = np.ones(len(vehicles), bool)

    def speak(self, observations: Float32Array) -> tuple[BoolArray, Float32Array]:
        # The task reports any goal that is not a candidate as HELPING, so clear that for the map's search goals.
        searching = self.compute_distance_m(get_goal(observations), self._search_goals) < 0.1
        observations = observations.copy()
        observations[searching, Column.HELPING] = 0
        observations[searching, Common.BUSY] = 0
        observations[searching, Common.NEWS] = ~self._was_searching[searching]
        self._was_searching = observations[:, Common.BUSY] == 0
        sending, call_fields = super().speak(observations)
        return sending, token(call_fields, self._search_map.encode_progress())

    def compute_search_goals(self, observations: Float32Array, heard: Heard) -> RealArray:
        self._search_map.update_peer_progress(heard.tokens[..., 4], heard.mask)
        self._search_goals = self._search_map.compute_goals(position(observations))
        return self._search_goals
