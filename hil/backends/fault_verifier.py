"""Checks that each scripted event had an observable effect. An event without one tested nothing."""

from collections.abc import Collection

import numpy as np

from firmware_bridge.arrays import BoolArray, FloatArray, IntArray, RecordArray
from hil.backends.snapshot import TickSnapshot
from hil.link.channel.model import TICK
from hil.link.channel.records import DeliveryStatus
from hil.scenario.events import Event, Wind
from hil.scenario.schema import Scenario
from hil.scenario.timeline import get_tick_span, to_ticks
from hil.tasks.wind import compute_wind

_GRACE_TICKS = to_ticks(15)  # A vehicle's fault may take effect this long after it has ended.
_MIN_DRIFT_M = 1.0
_MIN_FALL_SPEED_MPS = 4.0
_MIN_WIND_CHANGE_MPS = 0.5

NO_TOKEN_NOTE = "was applied, but no token met it"
_TOKEN_DEPENDENT_KINDS = ("link", "partition")
"""Whether a token meets one of these depends on the policy, so none doing so is not a failure of the testbed."""

MISSING_EFFECT_TEXTS = {
    "wind": f"the wind changed by under {_MIN_WIND_CHANGE_MPS:g} m/s",
    "gps_off": "the autopilot's failsafe did not fire",
    "gps_drift": f"the position error grew by under {_MIN_DRIFT_M:g} m",
    "motor_failure": "the vehicle neither fell nor had to turn home",
    "battery_drain": "the vehicle did not have to turn home",
    "agent_crash": "the autopilot's failsafe did not fire",
    "agent_hang": "the autopilot's failsafe did not fire",
    "babble": "none of the babble reached a teammate",
    "broker_restart": "no agent lost its connection",
}


def count_events_without_tokens(notes: list[str]) -> int:
    """How many of a result's `notes` come from `FaultInjectionVerifier.get_notes`."""
    return sum(note.endswith(NO_TOKEN_NOTE) for note in notes)


class FaultInjectionVerifier:
    def __init__(self, scenario: Scenario, seeds: IntArray) -> None:
        self._seeds = seeds
        self._base_wind = scenario.wind
        self._events = scenario.events
        self._survives_motor_failure = scenario.build_multirotor().survives_rotor_failure
        self._spans = [get_tick_span(event) for event in scenario.events]
        self._initial_levels: dict[int, FloatArray] = {}
        self._is_token_dependent = np.array([event.kind in _TOKEN_DEPENDENT_KINDS for event in scenario.events], bool)
        self.observed = np.zeros((len(seeds), len(scenario.events)), bool)
        """Whether each event's effect has been seen, [world, event]."""
        # A wind change is measured from the scenario's wind, so it is zero for an event that restores that wind.
        if any(event.wind not in (None, scenario.wind) for event in scenario.events):
            self.observed[:] = [event.wind == scenario.wind for event in scenario.events]

    def observe_tick(self, snapshot: TickSnapshot, wind: Wind) -> None:
        """`wind` is the one in force during `snapshot`."""
        for index, span in enumerate(self._spans):
            if span.start <= snapshot.task_tick and not self.observed[:, index].all():
                self.observed[:, index] |= self._has_effect(index, snapshot, wind)

    def mark_observed(self, kinds: Collection[str]) -> None:
        """Count the events of these `kinds` as having had their effect, for a backend that verifies them itself."""
        self.observed |= np.array([event.kind in kinds for event in self._events], bool)

    def list_unobserved_events(self, world: int) -> list[str]:
        """One message for each event that makes the run in `world` invalid."""
        return [
            f"events[{index + 1}] ({self._events[index].kind}): {MISSING_EFFECT_TEXTS[self._events[index].kind]}"
            for index in np.flatnonzero(~self.observed[world] & ~self._is_token_dependent)
        ]

    def get_notes(self, world: int) -> list[str]:
        """One note for each link or partition event that no token met in `world`."""
        return [
            f"events[{index + 1}] ({self._events[index].kind}) {NO_TOKEN_NOTE}"
            for index in np.flatnonzero(~self.observed[world] & self._is_token_dependent)
        ]

    def count_unobserved(self) -> dict[str, FloatArray]:
        """For each world, the lengths of `list_unobserved_events` and of `get_notes`."""
        return {
            "events_without_effect": (~self.observed & ~self._is_token_dependent).sum(1, float),
            "events_without_tokens": (~self.observed & self._is_token_dependent).sum(1, float),
        }

    def _has_effect(self, index: int, snapshot: TickSnapshot, wind: Wind) -> BoolArray | bool:
        event = self._events[index]
        span = self._spans[index]
        if event.kind in ("link", "partition", "babble"):
            deliveries = _select_affected_deliveries(event, span, snapshot.deliveries)
            return np.isin(np.arange(len(self._seeds)), deliveries["world"])
        if snapshot.task_tick >= span.stop + (_GRACE_TICKS if event.vehicle else 0):
            return False
        if event.wind:
            change_mps = compute_wind(self._seeds, snapshot.task_tick, wind)
            change_mps -= compute_wind(self._seeds, snapshot.task_tick, self._base_wind)
            return np.asarray(np.linalg.norm(change_mps, axis=-1) >= _MIN_WIND_CHANGE_MPS)
        if event.vehicle is None:
            return snapshot.broker_is_down
        if event.fault == "battery_drain" or (event.fault == "motor_failure" and self._survives_motor_failure):
            return snapshot.low_battery_return[:, event.vehicle - 1]
        # Only a change counts, and not a state that the vehicle was already in.
        level = _compute_effect_level(event.kind, event.vehicle - 1, snapshot)
        return level - self._initial_levels.setdefault(index, level) >= 1


def _select_affected_deliveries(event: Event, span: range, deliveries: RecordArray) -> RecordArray:
    sent_ticks = deliveries["sent"] // TICK
    is_affected: BoolArray = (sent_ticks >= span.start) & (sent_ticks < span.stop)
    if event.partition:
        is_affected &= (deliveries["status"] == DeliveryStatus.BLOCKED) | (deliveries["attempts"] > 0)
    if event.vehicle:
        is_affected &= (deliveries["sender"] == event.vehicle - 1) & (deliveries["status"] == DeliveryStatus.DELIVERED)
    return deliveries[is_affected]


def _compute_effect_level(fault: str, vehicle_index: int, snapshot: TickSnapshot) -> FloatArray:
    """A quantity, [world], that `fault` raises by 1 or more."""
    truth = snapshot.truth[:, vehicle_index]
    if fault == "gps_drift":
        return (snapshot.estimates[:, vehicle_index, 0] - truth[:, 0]) / _MIN_DRIFT_M
    if fault == "motor_failure":
        return -truth[:, 5] / _MIN_FALL_SPEED_MPS
    return snapshot.lost_control[:, vehicle_index].astype(float)
