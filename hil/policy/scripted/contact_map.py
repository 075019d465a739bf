"""Where a vehicle is predicted to reach the ground station, from the terrain and the link profile."""

import numpy as np
import shapely

from firmware_bridge.arrays import BoolArray, FloatArray, IntArray
from hil.link.channel.factory import locate_antenna
from hil.link.channel.link_budget import compute_link_margin_db
from hil.onboard.altitude_layers import compute_layer_altitudes
from hil.scenario.link_profile import LinkProfile
from hil.tasks.spec import Briefing

_CELLS_PER_SIDE = 32
_MAX_POST_CANDIDATES = 128
_MIN_MARGIN_DB = 1.0
_RANGE_FRACTION = 0.95
_MAX_DISTANCE_LOSS = 0.3
_MEAN_CLIMB_MPS = 2.0


class ContactMap:
    """A grid over the airspace. Positions are north and east in metres.

    Attributes:
        has_contact: Whether a vehicle in a cell reaches the station directly, [vehicle, cell].
        contact_points: The nearest position from which it does, [vehicle, cell, 2]. Where no position does, it is
            the one nearest to the station.
        travel_times_s: The estimated flight time to that position, [vehicle, cell].
    """

    def __init__(self, briefing: Briefing) -> None:
        scenario = briefing.scenario
        assert scenario.ground_station and isinstance(scenario.link, LinkProfile)
        self._briefing = briefing
        self._profile = scenario.link
        self._antenna = locate_antenna(scenario.ground_station, briefing.terrain)
        self._low, high = np.reshape(briefing.area.reachable.bounds, (2, 2))
        self._cell_size_m = (high - self._low) / _CELLS_PER_SIDE
        indices = np.indices((_CELLS_PER_SIDE, _CELLS_PER_SIDE)).reshape(2, -1).T
        self._centres = briefing.area.clamp_to_reachable(self._low + (indices + 0.5) * self._cell_size_m)
        self._ground_m = briefing.terrain.get_ground_heights(self._centres)
        self._heights_m = compute_layer_altitudes(np.arange(scenario.vehicles))

        layer_heights_m, layers = np.unique(self._heights_m, return_inverse=True)
        tables = zip(*map(self._plan_layer, layer_heights_m), strict=True)
        self.has_contact, self.contact_points, self.travel_times_s = (np.array(table)[layers] for table in tables)

    def find_cells(self, positions: FloatArray) -> IntArray:
        """Return the index of the cell that contains each of `positions`, [agent, 2]."""
        indices = np.clip(np.nan_to_num((positions - self._low) // self._cell_size_m), 0, _CELLS_PER_SIDE - 1)
        return np.asarray(indices[:, 0] * _CELLS_PER_SIDE + indices[:, 1], np.int64)

    def choose_relay_post(self, vehicle: int, min_gain: float) -> FloatArray | None:
        """Return the position at which `vehicle` connects most of the area to the station.

        It is None if that adds less than the fraction `min_gain` of the area to what has direct contact.
        """
        is_ground = shapely.intersects_xy(self._briefing.area.ground, *self._centres.T)
        in_shadow = is_ground & ~self.has_contact[self._heights_m.argmin()]
        # A post is relied on all the time, so it keeps a reserve for the shadowing.
        reserve_db = 2 * self._profile.shadowing_db
        antennas = self._locate_antennas(self._heights_m[vehicle])
        posts = antennas[self._predict_contact(antennas, self._antenna, reserve_db)]
        if not (len(posts) and in_shadow.any()):
            return None
        posts = posts[:: -(-len(posts) // _MAX_POST_CANDIDATES)]
        searchers = self._locate_antennas(self._heights_m.min())[in_shadow]
        connected_counts = self._predict_contact(posts[:, None], searchers, reserve_db).sum(1)
        if connected_counts.max() < min_gain * is_ground.sum():
            return None
        home = self._briefing.area.compute_home_positions(self._briefing.scenario.vehicles)[vehicle]
        best_posts = posts[connected_counts == connected_counts.max(), :2]
        return np.asarray(best_posts[np.hypot(*(best_posts - home).T).argmin()])

    def _locate_antennas(self, height_m: float) -> FloatArray:
        return np.column_stack((self._centres, self._ground_m + height_m))

    def _predict_contact(self, senders: FloatArray, receivers: FloatArray, reserve_db: float) -> BoolArray:
        profile = self._profile
        margins_db = compute_link_margin_db(profile, self._briefing.terrain, senders, receivers)
        distances_m = np.linalg.norm(senders - receivers, axis=-1)
        has_contact = margins_db >= _MIN_MARGIN_DB + reserve_db
        if profile.range_m:
            has_contact &= distances_m <= _RANGE_FRACTION * profile.range_m
        if profile.loss_by_distance_m:
            curve_m, losses = np.transpose(profile.loss_by_distance_m)
            has_contact &= np.interp(distances_m, curve_m, losses) <= _MAX_DISTANCE_LOSS
        return has_contact

    def _plan_layer(self, height_m: float) -> tuple[BoolArray, FloatArray, FloatArray]:
        antennas = self._locate_antennas(height_m)
        has_contact = self._predict_contact(antennas, self._antenna, self._profile.shadowing_db)
        goals = antennas[has_contact]
        if not len(goals):
            goals = antennas[[np.hypot(*(antennas - self._antenna)[:, :2].T).argmin()]]
        offsets_m = goals - antennas[:, None]
        times_s = np.maximum(
            np.hypot(offsets_m[..., 0], offsets_m[..., 1]) / self._briefing.scenario.top_speed_mps,
            offsets_m[..., 2] / _MEAN_CLIMB_MPS,
        )
        return has_contact, goals[times_s.argmin(1), :2], times_s.min(1)
