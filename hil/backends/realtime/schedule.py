"""The timing of a flight, in ticks since its start. Every agent computes the same, so none needs the ground."""

from dataclasses import dataclass

from hil.onboard.altitude_layers import compute_max_height_m
from hil.onboard.flight_surface import build_flight_surface, compute_top_layer_m
from hil.scenario.timeline import to_ticks
from hil.tasks.spec import Briefing

_ARM_AND_SETTLE_S = 10.0
_BRAKING_S = 10.0
_TOUCH_DOWN_S = 30.0
_DETOUR_FACTOR = 1.5


@dataclass(frozen=True)
class Schedule:
    task_start: int
    task_end: int
    return_ticks: int
    """After this many ticks of the return phase a vehicle lands, even if not all teammates are reported parked."""
    landing_ticks: int

    @property
    def end(self) -> int:
        return self.task_end + 2 * self.return_ticks + self.landing_ticks

    @classmethod
    def from_briefing(cls, briefing: Briefing, shadow: bool) -> Schedule:
        scenario = briefing.scenario
        task_ticks = to_ticks(briefing.scenario.duration_s)
        if shadow:
            return cls(0, task_ticks, 0, 0)
        surface = build_flight_surface(briefing)
        max_altitude_m = compute_top_layer_m(scenario.vehicles) + surface.max_offset_m
        take_off_ticks = to_ticks(_ARM_AND_SETTLE_S + max_altitude_m / surface.climb_mps)
        route_m = _DETOUR_FACTOR * briefing.area.reachable.length / 2
        return_s = route_m / scenario.top_speed_mps + surface.compute_max_delay_s(route_m, scenario.top_speed_mps)
        max_height_m = compute_max_height_m(scenario.vehicles, briefing.controls_height) + surface.max_offset_m
        return cls(
            take_off_ticks,
            take_off_ticks + task_ticks,
            to_ticks(return_s + _BRAKING_S),
            to_ticks(max_height_m / surface.descent_mps + _TOUCH_DOWN_S),
        )
