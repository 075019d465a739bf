"""The ground truth of the rescue task: people, who need a team, and decoys, which need one vehicle."""

import numpy as np

from firmware_bridge.arrays import FloatArray, IntArray
from hil.recording.sites import Site
from hil.scenario.timeline import to_ticks
from hil.tasks.rescue import RESCUE, Rules
from hil.tasks.spec import Briefing
from hil.tasks.targets import Targets


class RescueWorld:
    def __init__(self, briefing: Briefing, seeds: IntArray) -> None:
        rules: Rules = briefing.rules
        self.targets = Targets(briefing, seeds, rules.people, rules.decoys)
        table = self.targets.table
        is_person = self.targets.is_real
        table["vehicles_needed"] = np.where(is_person, min(rules.team_size, briefing.scenario.vehicles), 1)
        table["ticks_needed"] = np.where(is_person, to_ticks(rules.gather_s), to_ticks(rules.inspect_s))
        self._gather_radius_m = rules.gather_radius_m

    def sense(self, tick: int, truth: FloatArray) -> FloatArray:
        return self.targets.step_and_sense(tick, truth, self._gather_radius_m)

    def receive_reports(self, tick: int, worlds: IntArray, vehicles: IntArray, positions: FloatArray) -> None:
        self.targets.reports.receive_reports(tick, worlds, vehicles, positions)

    def sites(self, tick: int) -> list[Site]:
        return self.targets.list_sites("person")

    def measures(self) -> dict[str, FloatArray]:
        progress = dict(zip(RESCUE.measures, self.targets.compute_progress(), strict=True))
        return progress | self.targets.compute_report_metrics()
