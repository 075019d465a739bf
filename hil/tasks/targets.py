"""Real and decoy targets on the ground, and the simulated sensor that detects them."""

import numpy as np

from firmware_bridge import TICK_S
from firmware_bridge.arrays import FloatArray, IntArray, RecordArray
from firmware_bridge.jit import jit_compile
from hil.draws import Stream, normal, uniform, uniforms
from hil.recording.sites import Site
from hil.tasks.reports import ReportLog
from hil.tasks.spec import Briefing, Sensing, mean_where
from hil.tasks.terrain import compute_canopy_cover

# A reading has up to this many sightings, each a row of status, track index, north and east.
MAX_SIGHTINGS = 4
NOTHING = 0
OPEN = 1
CLOSED = 2

_INTEGER_FIELDS = ("vehicles_needed", "ticks_needed", "ticks_held", "finder", "found_at", "closed_at")
_TARGET = np.dtype(
    [("north", "f8"), ("east", "f8"), ("detection_probability", "f8"), *((name, "i8") for name in _INTEGER_FIELDS)]
)


class Targets:
    """The targets of a batch of worlds, as the record array `table`, [world, target].

    A detected target closes when `vehicles_needed` vehicles stay over it for `ticks_needed` ticks. If
    `vehicles_needed` is 0, a detection by any vehicle except its finder closes it.
    """

    def __init__(self, briefing: Briefing, seeds: IntArray, real_count: int, decoy_count: int) -> None:
        rules: Sensing = briefing.rules
        draws = uniforms(seeds, Stream.PLACES, real_count + decoy_count, 4)
        positions = briefing.area.scatter(draws[..., :3])
        cover = compute_canopy_cover(seeds, positions)
        detections_per_s = rules.detections_per_s_open ** (1 - cover) * rules.detections_per_s_canopy**cover
        self.is_real = draws[..., 3].argsort(-1) < real_count  # Shuffled, so that a track index reveals nothing.
        table = np.zeros(self.is_real.shape, _TARGET)
        self.table = table
        table["north"] = positions[..., 0]
        table["east"] = positions[..., 1]
        table["detection_probability"] = 1 - np.exp(-detections_per_s * TICK_S)
        table["found_at"] = -1
        table["closed_at"] = -1
        self.reports = ReportLog(briefing, table, self.is_real)
        self._has_station = briefing.scenario.ground_station is not None
        self._seeds = seeds
        self._radius_m = float(briefing.scenario.sensor_radius_m)
        self._error_m = float(rules.sighting_error_m)

    def step_and_sense(self, tick: int, truth: FloatArray, gather_radius_m: float = 0.0) -> FloatArray:
        """Advance the targets by one tick, and return the readings, [world, vehicle, `MAX_SIGHTINGS`, 4]."""
        return _step_and_sense(
            self.table, self._seeds, tick, truth, self._radius_m, float(gather_radius_m), self._error_m
        )

    def compute_progress(self) -> tuple[FloatArray, FloatArray, FloatArray, FloatArray]:
        """Over the real targets: the fractions closed and found, the mean seconds to find, and from then to close.

        With a ground station, the first fraction counts only the closed targets that were also reported.
        """
        found_at = self.table["found_at"]
        closed_at = self.table["closed_at"]
        found = self.is_real & (found_at >= 0)
        closed = self.is_real & (closed_at >= 0)
        return (
            mean_where(closed & self.reports.is_reported if self._has_station else closed, self.is_real),
            mean_where(found, self.is_real),
            mean_where(found_at * TICK_S, found),
            mean_where((closed_at - found_at) * TICK_S, closed),
        )

    def compute_report_metrics(self) -> dict[str, FloatArray]:
        """Return the ground station's metrics, each [world]. There are none without a station."""
        return self.reports.compute_metrics() if self._has_station else {}

    def list_sites(self, kind: str) -> list[Site]:
        """Return the first world's targets as map sites. Real ones are labelled `kind`."""
        targets = self.table[0][["north", "east", "found_at", "closed_at"]].tolist()
        sites = []
        for is_real, (north, east, found_at, closed_at) in zip(self.is_real[0], targets, strict=True):
            label = kind if is_real else "decoy"
            if closed_at >= 0:
                sites.append(Site(label, (north, east), "done", closed_at))
            elif found_at >= 0:
                sites.append(Site(label, (north, east), "open", found_at))
            else:
                sites.append(Site(label, (north, east), "hidden", 0))
        return sites


@jit_compile
def _step_and_sense(
    targets: RecordArray,
    seeds: IntArray,
    tick: int,
    truth: FloatArray,
    sensor_radius_m: float,
    gather_radius_m: float,
    error_m: float,
) -> FloatArray:
    world_count = truth.shape[0]
    vehicle_count = truth.shape[1]
    target_count = targets.shape[1]
    readings = np.zeros((world_count, vehicle_count, MAX_SIGHTINGS, 4))
    sighting_counts = np.zeros(vehicle_count, np.int64)
    for world in range(world_count):
        sighting_counts[:] = 0
        track = tick % target_count  # The start rotates, so that a full reading omits no track for long.
        for _ in range(target_count):
            track = track + 1 if track + 1 < target_count else 0
            target = targets[world, track]
            gathered_count = 0
            for vehicle in range(vehicle_count):
                squared_distance = (truth[world, vehicle, 0] - target["north"]) ** 2
                squared_distance += (truth[world, vehicle, 1] - target["east"]) ** 2
                if squared_distance <= gather_radius_m**2:
                    gathered_count += 1
                if not squared_distance <= sensor_radius_m**2 or sighting_counts[vehicle] == MAX_SIGHTINGS:
                    continue
                sighting = readings[world, vehicle, sighting_counts[vehicle]]
                if target["closed_at"] >= 0:
                    sighting[0] = CLOSED
                    sighting[1] = track
                    sighting[2] = target["north"]
                    sighting[3] = target["east"]
                elif uniform(seeds[world], Stream.DETECTION, vehicle, track, tick) < target["detection_probability"]:
                    sighting[0] = OPEN
                    sighting[1] = track
                    sighting[2] = target["north"] + error_m * normal(
                        seeds[world], Stream.SIGHTING_NOISE, vehicle, track, 2 * tick
                    )
                    sighting[3] = target["east"] + error_m * normal(
                        seeds[world], Stream.SIGHTING_NOISE, vehicle, track, 2 * tick + 1
                    )
                    if target["found_at"] < 0:
                        target["found_at"] = tick
                        target["finder"] = vehicle
                    elif not target["vehicles_needed"] and vehicle != target["finder"]:
                        target["closed_at"] = tick
                if sighting[0] != NOTHING:
                    sighting_counts[vehicle] += 1
            if target["vehicles_needed"] and target["found_at"] >= 0 and target["closed_at"] < 0:
                target["ticks_held"] = target["ticks_held"] + 1 if gathered_count >= target["vehicles_needed"] else 0
                if target["ticks_held"] >= target["ticks_needed"]:
                    target["closed_at"] = tick
    return readings
