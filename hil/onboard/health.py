"""Detects failed peers from the positions that they report."""

import numpy as np

from firmware_bridge.arrays import BoolArray, FloatArray

_QUARANTINE_S = 15.0
_SPEED_TOLERANCE_FACTOR = 1.5


class PeerHealth:
    """Classifies each peer as silent, stuck or implausible.

    Arrays are [agent, neighbour] unless stated otherwise. Times are seconds since the task began.

    Args:
        shape: The number of agents and the number of neighbours.
        top_speed_mps: The vehicles' top speed.
        resolution_m: The quantisation step of a position in a token.
        silent_after_s: The time without a token after which a peer is silent.
        stuck_after_s: The time without movement after which a peer that is under way is stuck.

    Attributes:
        silent: No token was sent in the last `silent_after_s`.
        stuck: The peer has reported being under way for over `stuck_after_s`, without moving.
        implausible: In the last 15 s, two consecutive positions implied more than 1.5 times the top speed.
        places: The last reported north and east in metres, [agent, neighbour, 2]. NaN before the first report.
        heard_at: The send time of the last token.
    """

    def __init__(
        self,
        shape: tuple[int, int],
        top_speed_mps: float,
        resolution_m: float,
        silent_after_s: float,
        stuck_after_s: float = 20,
    ) -> None:
        self._top_speed_mps = top_speed_mps
        self._tolerance_m = 2 * resolution_m + 2
        self._silent_after_s = silent_after_s
        self._stuck_after_s = stuck_after_s
        self.places = np.full((*shape, 2), np.nan)
        self._positions_at_last_move = np.full((*shape, 2), np.nan)
        self.heard_at = np.zeros(shape)
        self._moved_at_s = np.zeros(shape)
        self._quarantined_until_s = np.full(shape, -np.inf)
        self.silent = np.zeros(shape, bool)
        self.stuck = np.zeros(shape, bool)
        self.implausible = np.zeros(shape, bool)

    @property
    def failed(self) -> BoolArray:
        """Whether each peer is silent, stuck or implausible."""
        return self.silent | self.stuck | self.implausible

    def update(
        self, now_s: float, fresh: BoolArray, spoken_at_s: FloatArray, places: FloatArray, under_way: BoolArray
    ) -> None:
        """Update the flags. Call it at every decision.

        Args:
            now_s: The current time.
            fresh: Whether a token has arrived since the last call. The other arrays are ignored where it is
                false.
            spoken_at_s: The send time of each token.
            places: The north and east that each token reports, in metres, [agent, neighbour, 2].
            under_way: Whether the sender reports that it is flying to a goal.
        """
        displacement_m = np.linalg.norm(places - self.places, axis=-1)
        max_travel_m = _SPEED_TOLERANCE_FACTOR * self._top_speed_mps * (spoken_at_s - self.heard_at)
        too_fast = fresh & (displacement_m > max_travel_m + self._tolerance_m)
        self._quarantined_until_s[too_fast] = now_s + _QUARANTINE_S

        is_stationary = np.linalg.norm(places - self._positions_at_last_move, axis=-1) <= self._tolerance_m
        moved = fresh & ~(under_way & is_stationary)  # An intended hover counts as movement.
        self._positions_at_last_move[moved] = places[moved]
        self._moved_at_s[moved] = spoken_at_s[moved]
        self.places[fresh] = places[fresh]
        self.heard_at[fresh] = spoken_at_s[fresh]

        self.silent = now_s - self.heard_at > self._silent_after_s
        self.stuck = self.heard_at - self._moved_at_s > self._stuck_after_s
        self.implausible = now_s < self._quarantined_until_s
