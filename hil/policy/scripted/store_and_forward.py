"""Adds reporting to a ground station to a search script."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from firmware_bridge.arrays import BoolArray, Float32Array, FloatArray, IntArray
from hil.onboard.inbox_view import Heard
from hil.policy.interface import Policy
from hil.policy.scripted.parts import Script, position, token
from hil.scenario.link_profile import LinkProfile
from hil.tasks.partitions import LANE_SPACING
from hil.tasks.spec import Briefing, Notice

type ScriptFactory = Callable[[Briefing], Policy]

_SAME_TARGET_M = 6.0
_MAX_FINDINGS = 64
_POSITION_RESOLUTION_M = 3.0


def add_reporting(create_script: ScriptFactory) -> ScriptFactory:
    """Return a factory that wraps the script in `StoreAndForward` if the scenario has a ground station."""

    def create_policy(briefing: Briefing) -> Policy:
        if briefing.scenario.ground_station:
            return StoreAndForward(briefing, create_script)
        return create_script(briefing)

    return create_policy


class StoreAndForward(Script):
    """Each vehicle stores its own detections, and sends them while it has contact with the station.

    The station does not acknowledge. A vehicle has contact where the `ContactMap` says so, or, on a link with relays,
    while it receives a teammate that has. A vehicle with unsent findings flies to contact before time runs out.

    On a link with relays, the last vehicle holds a relay post if that connects enough of the area.

    A token has the search script's fields, then whether the sender has direct contact, then the report.
    """

    repeat_count = 6
    """A finding is sent this many times in contact."""
    refresh_rounds = 4
    """After that, one finding is sent again at this interval, as is the heartbeat of the relay post."""
    return_margin_s = 10.0
    """A vehicle plans to regain contact this long before the task ends."""
    max_hold_s = np.inf
    """A finding that has waited this long sends its vehicle to contact at once."""
    min_post_gain = 0.25
    """The fraction of the area that a relay post must connect."""
    min_post_fleet_size = 4

    def __init__(self, briefing: Briefing, create_script: ScriptFactory) -> None:
        from hil.policy.scripted.contact_map import ContactMap  # It loads Numba, which listing the scripts must not.

        super().__init__(briefing)
        scenario = briefing.scenario
        assert isinstance(scenario.link, LinkProfile)
        self._has_relays = bool(scenario.link.relay and scenario.link.relay.max_hops)
        self._contact_map = ContactMap(briefing)
        self._post = None
        if self._has_relays and scenario.vehicles >= self.min_post_fleet_size:
            self._post = self._contact_map.choose_relay_post(scenario.vehicles - 1, self.min_post_gain)
        self._searcher_count = scenario.vehicles - (self._post is not None)
        # With fewer lanes than searchers, some would first cross the area to start in the middle of a lane.
        low, high = np.reshape(briefing.area.ground.bounds, (2, 2))
        lane_spacing = getattr(create_script, "lane_spacing", LANE_SPACING)
        swath_radius_m = min(scenario.sensor_radius_m, (high - low).min() / self._searcher_count / lane_spacing)
        search_scenario = scenario.model_copy(
            update={"vehicles": self._searcher_count, "sensor_radius_m": swath_radius_m}
        )
        self._search_script = create_script(replace(briefing, scenario=search_scenario))
        self._position_scale = self.place_scale(_POSITION_RESOLUTION_M)
        terms = self._search_script.terms
        self._contact_field = len(terms.token.bits)
        bits = (*terms.token.bits, 1, 1, self._position_scale.bits, self._position_scale.bits)
        self.terms = replace(terms, token=replace(terms.token, bits=bits), report_field=self._contact_field + 1)

    def begin(self, vehicles: IntArray) -> None:
        super().begin(vehicles)
        self._search_rows = np.flatnonzero(vehicles < self._searcher_count)
        if len(self._search_rows):
            self._search_script.begin(vehicles[self._search_rows])
        self._round = 0
        self._finding_counts = np.zeros(len(vehicles), np.int64)
        self._findings = np.full((len(vehicles), 1, 2), np.inf)
        self._found_at_s = np.zeros((len(vehicles), 1))
        self._sent_counts = np.full((len(vehicles), 1), np.inf)
        self._has_relayed_contact = np.zeros(len(vehicles), bool)
        self._is_returning = np.zeros(len(vehicles), bool)

    def speak(self, observations: Float32Array) -> tuple[BoolArray, Float32Array]:
        self._store_detections(observations)
        self._cells = self._contact_map.find_cells(self.briefing.area.from_map(position(observations)))
        has_direct_contact = self._contact_map.has_contact[self.vehicles, self._cells]
        # A vehicle at the end of its return sends too, in case the map predicts contact nowhere.
        has_arrived = self._is_returning & (self._contact_map.travel_times_s[self.vehicles, self._cells] == 0)
        self._has_contact = has_direct_contact | self._has_relayed_contact | has_arrived

        sending = np.zeros(len(observations), bool)
        search_fields = np.zeros((len(observations), self._contact_field), np.float32)
        if len(rows := self._search_rows):
            sending[rows], search_fields[rows] = self._search_script.speak(observations[rows])
        slots = self._sent_counts.argmin(1)
        has_report = self._finding_counts > 0
        is_pending = self._sent_counts[self.rows, slots] < self.repeat_count
        is_refresh_due = (self._round + self.vehicles) % self.refresh_rounds == 0
        sending |= (self._has_contact & is_pending) | (self._is_returning & is_pending)
        sending |= is_refresh_due & (has_report | (self.vehicles >= self._searcher_count))
        self._sent_counts[self.rows, slots] += sending * np.where(self._has_contact, 1, 1e-3)  # 1e-3 only rotates.
        self._round += 1
        position_codes = self._position_scale.pack(self._findings[self.rows, slots]) * has_report[:, None]
        return sending, token(search_fields, has_direct_contact, has_report, position_codes)

    def act(self, observations: Float32Array, heard: Heard) -> Float32Array:
        if self._has_relays:
            self._has_relayed_contact = (heard.tokens[..., self._contact_field] > 0).any(1)
        goals = np.zeros((len(observations), 2), np.float32)
        if self._post is not None:
            goals[:] = self.briefing.area.to_map(self._post)
        if len(rows := self._search_rows):
            peers = rows, slice(self._searcher_count - 1)
            search_tokens = heard.tokens[peers][..., : self._contact_field]
            search_inbox = Heard(search_tokens, heard.ages_s[peers], heard.mask[peers], heard.senior[peers])
            goals[rows] = self._search_script.act(observations[rows], search_inbox)
        self._update_returns(self.get_time_s(observations))
        returning = self._is_returning
        contact_points = self._contact_map.contact_points[self.vehicles[returning], self._cells[returning]]
        goals[returning] = self.briefing.area.to_map(contact_points)
        return goals

    def _update_returns(self, now_s: float) -> None:
        is_pending = self._sent_counts < self.repeat_count
        waited_s = now_s - np.where(is_pending, self._found_at_s, now_s).min(1)
        arrival_s = now_s + self._contact_map.travel_times_s[self.vehicles, self._cells]
        is_due = (arrival_s >= self.briefing.scenario.duration_s - self.return_margin_s) | (waited_s >= self.max_hold_s)
        self._is_returning = is_pending.any(1) & (self._is_returning | (is_due & ~self._has_contact))

    def _store_detections(self, observations: Float32Array) -> None:
        notices = observations[:, self.briefing.task.first_notice :]
        rows = np.flatnonzero(notices[:, Notice.GIVEN])
        positions: FloatArray = notices[rows, Notice.NORTH : Notice.EAST + 1].astype(float)
        is_new = self.compute_distance_m(self._findings[rows], positions[:, None]).min(1) > _SAME_TARGET_M
        rows = rows[is_new]
        slots = self._finding_counts[rows]
        if slots.max(initial=0) == self._findings.shape[1] < _MAX_FINDINGS:
            self._findings = np.concatenate((self._findings, np.full_like(self._findings, np.inf)), 1)
            self._found_at_s = np.tile(self._found_at_s, 2)
            self._sent_counts = np.concatenate((self._sent_counts, np.full_like(self._sent_counts, np.inf)), 1)
        is_full = slots >= _MAX_FINDINGS
        slots[is_full] = self._sent_counts[rows[is_full]].argmax(1)  # Replace the finding that was sent most often.
        self._findings[rows, slots] = positions[is_new]
        self._found_at_s[rows, slots] = self.get_time_s(observations)
        self._sent_counts[rows, slots] = 0
        self._finding_counts[rows] += ~is_full
