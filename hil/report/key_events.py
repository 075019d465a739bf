"""The events that explain a run's verdict. Times are seconds since the task began, and vehicle ids are 1-based."""

from typing import NamedTuple

import numpy as np
import shapely

from firmware_bridge import TICK_S
from firmware_bridge.arrays import FloatArray, IntArray
from hil.onboard.safety_filter import Intervention
from hil.recording.events import CEILING_KIND, GROUND_COLLISION_KIND, LOW_CLEARANCE_KIND
from hil.report.history import History
from hil.scenario.area import Area

INTERVENTION_NAMES = {
    Intervention.NOT_FINITE: "not finite",
    Intervention.FENCE: "fence",
    Intervention.SEPARATION: "separation",
}
INTERVENTION_KIND = "safety filter"
DROPOUT_KINDS = ("failsafe", "retired")
CLEARANCE_KINDS = {
    "min_ground_clearance_m": LOW_CLEARANCE_KIND,
    "max_height_agl_m": CEILING_KIND,
    "ground_collisions": GROUND_COLLISION_KIND,
}
"""The kind of event that records a miss of each measure."""
_UNFINISHED_TEXTS = {"hidden": "was never detected", "open": "was left open", "missed": "missed its deadline"}


class Span(NamedTuple):
    start_s: float
    end_s: float
    vehicle: int
    """0 for the whole swarm."""
    kind: str
    text: str


class KeyEvent(NamedTuple):
    time_s: float
    text: str
    vehicle: int = 0


class Separation(NamedTuple):
    """For each tick, the minimum distance and the ids of that pair. NaN with fewer than two known positions."""

    distances_m: FloatArray
    pairs: IntArray


def find_event_spans(history: History) -> list[Span]:
    """Pair each event's start with its end.

    An event without an end lasts until the end of the task, or of the flight if it began after the task.
    """
    spans: list[Span] = []
    open_spans: dict[tuple[str, int, str], list[int]] = {}
    for time_s, (kind, vehicle, begins, text) in history.events:
        open_indices = open_spans.setdefault((kind, vehicle, text), [])
        if begins:
            open_indices.append(len(spans))
            end_s = history.task_end_s if time_s < history.task_end_s else history.end_s
            spans.append(Span(time_s - history.task_start_s, end_s - history.task_start_s, vehicle, kind, text))
        elif open_indices:
            index = open_indices.pop(0)
            spans[index] = spans[index]._replace(end_s=time_s - history.task_start_s)
    return spans


def find_intervention_spans(history: History) -> list[Span]:
    """Return each interval in which one type of safety filter intervention was active on one vehicle."""
    edges_s = np.append(history.times_s, history.end_s) - history.task_start_s
    spans = []
    for bit, name in INTERVENTION_NAMES.items():
        active = (history.interventions.T & bit) > 0
        vehicles, ticks = np.nonzero(np.diff(active, prepend=False, append=False))
        for vehicle, start, end in zip(vehicles[::2].tolist(), edges_s[ticks[::2]], edges_s[ticks[1::2]], strict=True):
            spans.append(Span(float(start), float(end), vehicle + 1, INTERVENTION_KIND, f"safety filter: {name}"))
    return spans


def compute_separation(history: History) -> Separation:
    tick_count, vehicle_count, _ = history.positions.shape
    distances_m = np.full(tick_count, np.inf)
    pairs = np.zeros((tick_count, 2), np.int64)
    for index in range(1, vehicle_count):
        distances = np.linalg.norm(history.positions[:, :index] - history.positions[:, index, None], axis=-1)
        distances[np.isnan(distances)] = np.inf
        nearest_m = distances.min(1)
        nearer = nearest_m < distances_m
        distances_m[nearer] = nearest_m[nearer]
        pairs[nearer, 0] = distances.argmin(1)[nearer] + 1
        pairs[nearer, 1] = index + 1
    return Separation(np.where(np.isinf(distances_m), np.nan, distances_m), pairs)


def find_key_events(history: History, area: Area, separation: Separation) -> dict[str, list[KeyEvent]]:
    """Map each measure that can be located in time to the events that determined its value."""
    times_s = history.times_s - history.task_start_s
    closest = []
    if not np.isnan(separation.distances_m).all():
        tick = np.nanargmin(separation.distances_m)
        first, second = separation.pairs[tick].tolist()
        closest = [
            KeyEvent(
                times_s[tick], f"vehicles {first} and {second} are {separation.distances_m[tick]:.1f} m apart", first
            )
        ]
    north = history.positions[..., 0]
    east = history.positions[..., 1]
    outside = ~shapely.intersects_xy(area.airspace, north, east) & ~np.isnan(north)
    breaches = [
        KeyEvent(times_s[outside[:, index].argmax()], f"vehicle {index + 1} leaves the airspace", index + 1)
        for index in np.flatnonzero(outside.any(0)).tolist()
    ]
    return {
        "score": _find_unfinished_jobs(history),
        "min_separation_m": closest,
        "collisions": closest,
        "fence_breaches": sorted(breaches),
        **{
            measure: [to_key_event(span) for span in find_event_spans(history) if span.kind == kind]
            for measure, kind in CLEARANCE_KINDS.items()
        },
        "failsafes": [to_key_event(span) for span in find_event_spans(history) if span.kind == "failsafe"],
        "agent_crashes": [to_key_event(span) for span in find_event_spans(history) if span.kind == "crash"],
        "guard_interventions": sorted(map(to_key_event, find_intervention_spans(history))),
    }


def to_key_event(span: Span) -> KeyEvent:
    return KeyEvent(span.start_s, f"vehicle {span.vehicle}: {span.text}" if span.vehicle else span.text, span.vehicle)


def _find_unfinished_jobs(history: History) -> list[KeyEvent]:
    """Each unfinished job, with the vehicle that was nearest.

    The time is when its state began, or for a site that nobody detected the closest approach during the task.
    """
    times_s = history.times_s - history.task_start_s
    task_indices = np.flatnonzero((times_s > -TICK_S / 2) & (history.times_s < history.task_end_s - TICK_S / 2))
    if not len(task_indices):
        return []
    key_events = []
    for site_id, site in dict(history.sites).items():
        if site.state not in _UNFINISHED_TEXTS or site.kind in ("decoy", "withdrawn order"):
            continue
        indices = task_indices
        if site.state != "hidden":
            indices = task_indices[[min(site.task_tick, len(task_indices) - 1)]]
        distances_m = np.linalg.norm(history.positions[indices, :, :2] - site.position_m, axis=-1)
        row, vehicle_index = np.unravel_index(np.nan_to_num(distances_m, nan=np.inf).argmin(), distances_m.shape)
        vehicle_id = int(vehicle_index) + 1
        text = f"{site.kind} {site_id} {_UNFINISHED_TEXTS[site.state]}"
        text += f"; vehicle {vehicle_id} was nearest, at {distances_m[row, vehicle_index]:.0f} m"
        key_events.append(KeyEvent(float(times_s[indices[row]]), text, vehicle_id))
    return sorted(key_events)
