"""Static analysis that finds the events of a resolved scenario that change no tick of the task."""

from collections import defaultdict
from collections.abc import Hashable
from dataclasses import dataclass

from hil.scenario.events import Event, Wind
from hil.scenario.link_profile import LinkProfile
from hil.scenario.schema import Scenario
from hil.scenario.timeline import get_drift_mps, get_empty_time_s, get_tick_span, to_ticks

LINK_METADATA_KEYS = {"name", "description", "sources", "assumed"}
_TOTAL_LOSS = "total loss"
# Upper bounds on the time until the autopilot's failsafe takes the vehicle from its agent for the rest of the task.
_FAILSAFE_DELAY_S = {"agent_crash": 2.0, "agent_hang": 2.0, "gps_off": 10.0}
_NEEDS_AGENT_CONTROL = (*_FAILSAFE_DELAY_S, "babble")
# For each fault, the kinds of event on the same vehicle that it masks while it is active.
_MASKED_KINDS = {
    "agent_crash": ("agent_hang", "babble"),
    "agent_hang": ("babble",),
    "gps_off": ("gps_drift",),
    "motor_failure": (*_NEEDS_AGENT_CONTROL, "gps_drift", "battery_drain"),
}

type Cause = int | str
"""An index into `Scenario.events`, or a top-level key of the scenario."""
type Target = tuple[str, int | None]
"""What an event sets: its kind, and its vehicle."""


@dataclass(frozen=True)
class RedundantEvent:
    index: int
    causes: dict[Cause, str]
    """For each event or key that leaves this event without effect, the reason."""

    def describe_redundancy(self, events: list[Event]) -> str:
        reasons = "; ".join(list(self.causes.values())[:3])
        return f"{_format_event(self.index, events)} changes nothing: {reasons}"


def find_redundant_events(scenario: Scenario) -> list[RedundantEvent]:
    """Return the events whose removal, one at a time, would leave every tick of the task as it is."""
    return _Analysis(scenario).find_redundant_events()


def _format_event(index: int, events: list[Event]) -> str:
    return f"events[{index + 1}] ({events[index].kind} at {events[index].at_s:g} s)"


def _normalize_link(link: str | LinkProfile) -> str:
    assert isinstance(link, LinkProfile)
    if link.loss == 1 and link.on_loss == "drop":
        return _TOTAL_LOSS
    return repr(link.model_validate(link.model_dump()).model_dump(exclude=LINK_METADATA_KEYS))


def _normalize_wind(wind: Wind) -> Hashable:
    return wind.speed_mps, wind.from_deg % 360 if wind.speed_mps else 0, wind.gust_mps


def _normalize_partition(groups: list[list[int]], vehicle_count: int) -> Hashable:
    unlisted = set(range(1, vehicle_count + 1)).difference(*groups)
    return frozenset(frozenset(group) for group in (*groups, unlisted) if group)


class _Analysis:
    """Conditions are constant between the events' edges, so one tick of each interval is examined."""

    def __init__(self, scenario: Scenario) -> None:
        self._scenario = scenario
        self._events = scenario.events
        self._spans = [get_tick_span(event) for event in scenario.events]
        self._values = [self._normalize_event(event) for event in scenario.events]
        self._base_link = _normalize_link(scenario.link)
        self._removals: dict[Target, tuple[int, Cause]] = {}
        """For each target, the first tick from which nothing can change it, and the cause."""
        for index, event in enumerate(scenario.events):
            delay_s = _FAILSAFE_DELAY_S.get(event.kind)
            if delay_s and to_ticks(event.at_s + delay_s) <= self._spans[index].stop:
                self._add_removal(index, event.at_s + delay_s, _NEEDS_AGENT_CONTROL)
            if event.fault == "battery_drain":
                kinds = (*_MASKED_KINDS["motor_failure"], "motor_failure")
                self._add_removal(index, get_empty_time_s(event), kinds)

    def find_redundant_events(self) -> list[RedundantEvent]:
        tick_count = to_ticks(self._scenario.duration_s)
        edges = {edge for span in self._spans for edge in (span.start, span.stop) if edge < tick_count}
        order = sorted(range(len(self._events)), key=lambda index: self._events[index].at_s)
        # `Timeline` ignores an empty partition.
        order = [index for index in order if self._events[index].partition != []]
        targets = [(event.kind, event.vehicle) for event in self._events]
        causes: dict[int, dict[Cause, str]] = {index: {} for index in range(len(self._events))}
        for tick in sorted(edges):
            active: dict[Target, list[int]] = defaultdict(list)
            for index in order:
                if tick in self._spans[index]:
                    active[targets[index]].append(index)
            for target, indices in active.items():
                if target[0] == "battery_drain":
                    indices.sort(key=lambda index: -get_empty_time_s(self._events[index]))
                *overridden, applied = indices
                for index in overridden:
                    if index in causes and not causes[index]:
                        causes[index][applied] = f"{self._format_cause(applied)} overrides it"
                if applied in causes:
                    if found := self._find_mask(applied, tick, active) or self._find_equal_value(applied, active):
                        causes[applied].setdefault(*found)
                    else:
                        del causes[applied]
        return [RedundantEvent(index, found or self._explain_inactive(index)) for index, found in causes.items()]

    def _normalize_event(self, event: Event) -> Hashable:
        if event.link is not None:
            return _normalize_link(event.link)
        if event.wind is not None:
            return _normalize_wind(event.wind)
        if event.partition is not None:
            return _normalize_partition(event.partition, self._scenario.vehicles)
        if event.fault == "battery_drain":
            return get_empty_time_s(event)
        return get_drift_mps(event)

    def _add_removal(self, index: int, time_s: float, kinds: tuple[str, ...]) -> None:
        for kind in kinds:
            target = kind, self._events[index].vehicle
            if target not in self._removals or to_ticks(time_s) < self._removals[target][0]:
                self._removals[target] = to_ticks(time_s), index

    def _format_cause(self, cause: Cause) -> str:
        return _format_event(cause, self._events) if isinstance(cause, int) else f"the scenario's {cause}"

    def _explain_inactive(self, index: int) -> dict[Cause, str]:
        if self._events[index].partition == []:
            return {"vehicles": "it separates no vehicles"}
        return {"duration_s": f"it starts after the last tick of duration_s, {self._scenario.duration_s:g}"}

    def _find_mask(self, index: int, tick: int, active: dict[Target, list[int]]) -> tuple[Cause, str] | None:
        """Return what, other than an event with the same target, prevents any effect at `tick`."""
        event = self._events[index]
        if event.vehicle:
            for fault, kinds in _MASKED_KINDS.items():
                if event.kind in kinds and (faults := active.get((fault, event.vehicle))):
                    return faults[0], f"{self._format_cause(faults[0])} cancels it on vehicle {event.vehicle}"
            removal_tick, cause = self._removals.get((event.kind, event.vehicle), (tick + 1, index))
            if removal_tick <= tick and cause != index:
                return cause, f"{self._format_cause(cause)} has already removed vehicle {event.vehicle}"
            endurance_s = self._scenario.endurance_s
            if (get_empty_time_s(event) if event.fault == "battery_drain" else event.at_s) >= endurance_s:
                return "endurance_s", f"the battery is already empty at endurance_s, {endurance_s:g}"
        if event.fault == "babble" and self._scenario.vehicles == 1:
            return "vehicles", "there is no other vehicle to receive it"
        if event.kind in ("link", "partition", "babble") and (restarts := active.get(("broker_restart", None))):
            return restarts[0], f"{self._format_cause(restarts[0])} already drops every token"
        if event.kind in ("partition", "babble"):
            links = active.get(("link", None))
            if (self._values[links[-1]] if links else self._base_link) == _TOTAL_LOSS:
                cause = links[-1] if links else "link"
                return cause, f"{self._format_cause(cause)} already drops every token"
        return None

    def _find_equal_value(self, index: int, active: dict[Target, list[int]]) -> tuple[Cause, str] | None:
        """Return what would set the same value in the absence of this event."""
        event = self._events[index]
        value = self._values[index]
        if overridden := active[event.kind, event.vehicle][:-1]:
            if self._values[overridden[-1]] == value:
                return overridden[-1], f"{self._format_cause(overridden[-1])} already has the same effect"
        elif event.partition:
            links = active.get(("link", None))
            link = self._events[links[-1]].link if links else self._scenario.link
            assert isinstance(link, LinkProfile)
            if value == _normalize_partition(link.partition, self._scenario.vehicles):
                if not link.partition:
                    return "vehicles", f"it separates none of the {self._scenario.vehicles} vehicles"
                cause = links[-1] if links else "link"
                return cause, f"{self._format_cause(cause)} already has the same partition"
        elif not event.fault and value == (self._base_link if event.link else _normalize_wind(self._scenario.wind)):
            return event.kind, f"{self._format_cause(event.kind)} already has the same effect"
        return None
