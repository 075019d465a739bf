"""Builds the recon task's observations from each agent's own readings."""

import numpy as np

from firmware_bridge.arrays import Float32Array, FloatArray, IntArray
from hil.tasks.coverage import CoverageRoute
from hil.tasks.partitions import SURVEY_LANE_SPACING, WIDE_LANE_SPACING
from hil.tasks.recon import Column, Report, Rules
from hil.tasks.spec import Briefing, Common
from hil.tasks.targets import OPEN
from hil.tasks.tracks import Tracks


class ReconKnowledge:
    def __init__(self, briefing: Briefing, vehicles: IntArray) -> None:
        rules: Rules = briefing.rules
        self._briefing = briefing
        self._routes = [
            CoverageRoute(briefing, vehicles, spacing) for spacing in (SURVEY_LANE_SPACING, WIDE_LANE_SPACING)
        ]
        self._tracks = Tracks(len(vehicles), rules.points_of_interest + rules.decoys, briefing.scenario.sensor_radius_m)
        self._rounds_since_change = np.zeros(len(vehicles))

    def remember(self, tick: int, state: FloatArray, readings: FloatArray, nearby: FloatArray) -> None:
        self._tracks.update_tracks(readings)
        for route in self._routes:
            route.update_progress(state)

    def observe(self, tick: int, state: FloatArray, goals: FloatArray, observations: Float32Array) -> None:
        positions, statuses, changed_tracks = self._tracks.select_detection(state)
        changed = changed_tracks >= 0
        is_open = statuses == OPEN
        self._rounds_since_change = np.where(changed, 0, self._rounds_since_change + 1)
        observations[:, Common.NEWS] = changed
        observations[:, Common.BUSY] = 0
        observations[:, Common.ROUNDS_SINCE_NEWS] = self._rounds_since_change
        observations[:, Column.REPORT] = np.where(
            changed, np.where(is_open, Report.FOUND, Report.CONFIRMED), Report.NOTHING
        )
        observations[:, Column.TRACK] = np.where(changed, changed_tracks, 0)
        observations[:, Column.SHARE_DONE] = self._routes[0].fraction_done
        observations[:, Column.WIDE_SHARE_DONE] = self._routes[1].fraction_done
        observations[:, Column.FINISHED] = observations[:, Column.SHARE_DONE] >= 1
        self._briefing.notify(observations, positions, is_open, barred=is_open)
        self._briefing.offer(observations, *(route.compute_goals(state) for route in self._routes))
