"""The link, wind and faults that a scenario's events produce at each tick of the task."""

import bisect
from dataclasses import dataclass

import numpy as np

from firmware_bridge import TICK_S
from firmware_bridge.arrays import BoolArray, FloatArray, IntArray
from firmware_bridge.faults import Faults
from hil.scenario.events import Event, Wind
from hil.scenario.link_profile import LinkProfile
from hil.scenario.schema import Scenario

_UNBOUNDED_TICK = 2**40
_DEFAULT_RESTART_S = 5.0
_DEFAULT_DRIFT_MPS = 0.3
_DEFAULT_REMAINING_S = 100.0


def to_ticks(seconds: float) -> int:
    return round(seconds / TICK_S)


def get_tick_span(event: Event) -> range:
    """Return the ticks of the task at which the event is active."""
    start = to_ticks(event.at_s)
    if event.for_s:
        return range(start, start + to_ticks(event.for_s))
    if event.fault == "broker_restart":
        return range(start, start + to_ticks(_DEFAULT_RESTART_S))
    return range(start, _UNBOUNDED_TICK)


def get_empty_time_s(event: Event) -> float:
    """Return the task time at which a battery_drain event leaves the battery empty."""
    return event.at_s + (event.remaining_s or _DEFAULT_REMAINING_S)


def get_drift_mps(event: Event) -> float:
    return event.drift_mps or _DEFAULT_DRIFT_MPS


@dataclass(frozen=True)
class FaultState:
    """The injected faults. Each array has the shape [vehicle]."""

    gps_off: BoolArray
    drift_mps: FloatArray
    motor_failed: BoolArray
    """The vehicle falls. Also true from `empty_at_s` on."""
    rotor_failed: BoolArray
    """A motor has failed on an airframe that can be flown without it."""
    overpowered: BoolArray
    """The steady wind is too strong for the vehicle to fly against."""
    hung: BoolArray
    """Also true for an agent that has crashed."""
    babbling: BoolArray
    empty_at_s: FloatArray
    """When the battery will be empty, in the task's time."""

    def __getitem__(self, vehicles: slice | IntArray) -> FaultState:
        return FaultState(*(column[vehicles] for column in vars(self).values()))

    def get_vehicle_faults(self, index: int) -> Faults:
        """Return the faults that the simulator of the vehicle at `index` applies."""
        return Faults(
            gps_off=bool(self.gps_off[index]),
            gps_drift_mps=float(self.drift_mps[index]),
            motor_failed=bool(self.motor_failed[index]),
            rotor_failed=bool(self.rotor_failed[index]),
        )


@dataclass(frozen=True)
class Conditions:
    """The link, wind and faults in effect at one tick."""

    link: LinkProfile
    wind: Wind
    broker_is_down: bool
    fault_state: FaultState


class Timeline:
    """The conditions at each tick of a task.

    Args:
        scenario: A resolved scenario, whose links are profiles and not names.
    """

    def __init__(self, scenario: Scenario) -> None:
        self.ticks = to_ticks(scenario.duration_s)
        self.airframe = scenario.build_multirotor()
        self._scenario = scenario
        edges = {edge for event in scenario.events for edge in (get_tick_span(event).start, get_tick_span(event).stop)}
        empty_times_s = [scenario.endurance_s, *(get_empty_time_s(event) for event in scenario.events)]
        self._change_ticks = sorted(edges | set(map(to_ticks, empty_times_s)))
        self._conditions_by_interval: dict[int, Conditions] = {}

    def get_conditions(self, tick: int) -> Conditions:
        """Return the conditions: the same object for as long as nothing changes. No event is active before tick 0."""
        interval = bisect.bisect_right(self._change_ticks, tick)
        if interval not in self._conditions_by_interval:
            self._conditions_by_interval[interval] = self._compute_conditions(tick)
        return self._conditions_by_interval[interval]

    @property
    def links(self) -> list[LinkProfile]:
        """The scenario's link, followed by the links of its events."""
        links = [self._scenario.link, *(event.link for event in self._scenario.events)]
        return [link for link in links if isinstance(link, LinkProfile)]

    @property
    def assumed(self) -> dict[str, str]:
        """The reason for each link value that has no source, by `LINK.KEY`."""
        return {f"{link.name}.{key}": reason for link in self.links for key, reason in link.assumed.items()}

    def _compute_conditions(self, tick: int) -> Conditions:
        """If two active events set the same condition, the one that started last takes precedence."""
        scenario = self._scenario
        active_events = sorted(
            (event for event in scenario.events if tick in get_tick_span(event)), key=lambda event: event.at_s
        )
        link = scenario.link
        wind = scenario.wind
        partition = None
        drift_mps = np.zeros(scenario.vehicles)
        empty_at_s = np.full(scenario.vehicles, scenario.endurance_s, float)
        for event in active_events:
            link = event.link or link
            wind = event.wind or wind
            partition = event.partition or partition
            if event.vehicle and event.fault == "gps_drift":
                drift_mps[event.vehicle - 1] = get_drift_mps(event)
            if event.vehicle and event.fault == "battery_drain":
                empty_at_s[event.vehicle - 1] = min(empty_at_s[event.vehicle - 1], get_empty_time_s(event))

        def get_fault_mask(*faults: str) -> BoolArray:
            faulted_vehicles = [event.vehicle or 0 for event in active_events if event.fault in faults]
            return np.isin(np.arange(1, scenario.vehicles + 1), faulted_vehicles)

        assert isinstance(link, LinkProfile)
        has_lost_motor = get_fault_mask("motor_failure")
        rotor_failed = has_lost_motor & self.airframe.survives_rotor_failure
        fault_state = FaultState(
            gps_off=get_fault_mask("gps_off"),
            drift_mps=drift_mps,
            motor_failed=(has_lost_motor & ~rotor_failed) | (tick >= np.rint(empty_at_s / TICK_S)),
            rotor_failed=rotor_failed,
            overpowered=np.full(scenario.vehicles, self.airframe.is_overpowered(wind.speed_mps)),
            hung=get_fault_mask("agent_crash", "agent_hang"),
            babbling=get_fault_mask("babble"),
            empty_at_s=empty_at_s,
        )
        return Conditions(
            link=link.model_copy(update={"partition": partition}) if partition else link,
            wind=wind,
            broker_is_down=any(event.fault == "broker_restart" for event in active_events),
            fault_state=fault_state,
        )
