"""The energy that each vehicle of an episode has used, and whether a battery ran flat in the air."""

import numpy as np

from firmware_bridge import TICK_S
from firmware_bridge.arrays import BoolArray, FloatArray, IntArray
from firmware_bridge.dynamics.battery import SECONDS_PER_HOUR, Battery
from firmware_bridge.jit import jit_compile
from hil.scenario.terrain import Terrain
from hil.scenario.timeline import Timeline
from hil.tasks.wind import compute_wind

_AIRBORNE_M = 1.0


class BatteryMonitor:
    """One world for each seed. The rows of `battery` are the vehicles, world by world.

    Args:
        timeline: The scenario's airframe, wind and battery faults.
        terrain: The ground, on which a vehicle has landed.
        seeds: The seed of each world's gusts.
        vehicles: The vehicles of each world that are observed.
    """

    def __init__(self, timeline: Timeline, terrain: Terrain, seeds: IntArray, vehicles: slice = slice(None)) -> None:
        self._timeline = timeline
        self._terrain = terrain
        self._seeds = seeds
        self._vehicles = vehicles
        shape = (len(seeds), len(timeline.get_conditions(-1).fault_state.empty_at_s[vehicles]))
        self.battery = Battery(timeline.airframe, shape[0] * shape[1])
        self.winds = compute_wind(seeds, 0, timeline.get_conditions(-1).wind)
        """The air's velocity in m/s during the tick of the last `update_batteries`, [world, 3]."""
        self._task_energy_wh = np.zeros(len(seeds))
        self._ran_flat = np.zeros(shape, bool)

    def update_batteries(self, task_tick: int, states: FloatArray) -> None:
        """Account for the tick before `task_tick`, which ended in `states`, [world, vehicle, 6]."""
        battery = self.battery
        conditions = self._timeline.get_conditions(task_tick)
        rows = self._terrain.to_ground_frame(states).reshape(-1, 6)
        heights_m = np.ascontiguousarray(rows[:, 2])
        battery.discharge_tick(rows, self.winds, heights_m)
        self.winds = compute_wind(self._seeds, max(task_tick, 0), conditions.wind)
        _update_measures(
            task_tick,
            0 <= task_tick < self._timeline.ticks,
            conditions.fault_state.empty_at_s[self._vehicles],
            heights_m,
            battery.is_empty,
            battery.power_w,
            self._ran_flat,
            self._task_energy_wh,
        )

    def compute_metrics(self) -> dict[str, FloatArray]:
        """The measures so far, each [world]. The energy is the task's alone, so that all backends agree on it."""
        return {"flat_batteries": self._ran_flat.sum(1, float), "energy_wh": self._task_energy_wh.copy()}


@jit_compile
def _update_measures(
    task_tick: int,
    is_in_task: bool,
    empty_at_s: FloatArray,
    heights_m: FloatArray,
    is_empty: BoolArray,
    power_w: FloatArray,
    ran_flat: BoolArray,
    task_energy_wh: FloatArray,
) -> None:
    for vehicle in range(len(empty_at_s)):
        has_expired = task_tick >= np.rint(empty_at_s[vehicle] / TICK_S)
        for world in range(len(ran_flat)):
            row = world * len(empty_at_s) + vehicle
            ran_flat[world, vehicle] |= (has_expired or is_empty[row]) and heights_m[row] > _AIRBORNE_M
            if is_in_task:
                task_energy_wh[world] += power_w[row] * TICK_S / SECONDS_PER_HOUR
