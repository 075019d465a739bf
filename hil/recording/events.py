"""Messages of the /events topic, and the conversion of a scenario's events to them."""

from typing import NamedTuple

from hil.scenario.events import Event
from hil.scenario.link_profile import LinkProfile
from hil.scenario.schema import Scenario
from hil.scenario.timeline import get_tick_span, to_ticks

LOW_CLEARANCE_KIND = "low clearance"
CEILING_KIND = "ceiling"
GROUND_COLLISION_KIND = "ground collision"


class EventRecord(NamedTuple):
    kind: str
    vehicle: int
    """The 1-based vehicle id, or 0 for the whole swarm."""
    begins: bool
    text: str

    def __str__(self) -> str:
        prefix = f"vehicle {self.vehicle}: " if self.vehicle else ""
        suffix = "" if self.begins else " ends"
        return prefix + self.text + suffix


def list_scripted_events(scenario: Scenario) -> list[tuple[int, EventRecord]]:
    """Return (task tick, record) for the start and the end of each event, sorted by tick with ends first."""
    edges = []
    for event in scenario.events:
        span = get_tick_span(event)
        text = _describe_event(event)
        edges.append((span.start, EventRecord(event.kind, event.vehicle or 0, True, text)))
        if span.stop <= to_ticks(scenario.duration_s):
            edges.append((span.stop, EventRecord(event.kind, event.vehicle or 0, False, text)))
    return sorted(edges, key=lambda edge: (edge[0], edge[1].begins))


def _describe_event(event: Event) -> str:
    if event.link:
        return f"link {event.link.name if isinstance(event.link, LinkProfile) else event.link}"
    if event.partition:
        return f"partition {' | '.join(', '.join(map(str, group)) for group in event.partition)}"
    if event.wind:
        return f"wind {event.wind.speed_mps:g} m/s from {event.wind.from_deg:g}°"
    return event.kind
