"""Builds the delivery task's observations from each agent's own readings."""

import numpy as np

from firmware_bridge.arrays import Float32Array, FloatArray, IntArray
from hil.tasks.delivery import Column, locate_depots
from hil.tasks.delivery.world import READING_SIZE
from hil.tasks.spec import Briefing, Common


class DeliveryKnowledge:
    def __init__(self, briefing: Briefing, vehicles: IntArray) -> None:
        self._briefing = briefing
        self._depots = locate_depots(briefing)
        self._next_depot = vehicles % len(self._depots)
        self._home_depots = self._depots[self._next_depot]
        self._readings = np.zeros((len(vehicles), READING_SIZE))
        self._previous_orders = np.zeros(len(vehicles))
        self._rounds_since_change = np.zeros(len(vehicles))

    def remember(self, tick: int, state: FloatArray, readings: FloatArray, nearby: FloatArray) -> None:
        self._readings = readings

    def observe(self, tick: int, state: FloatArray, goals: FloatArray, observations: Float32Array) -> None:
        depot = self._readings[:, 0]
        orders = self._readings[:, 1]
        changed = (depot >= 0) & (orders != self._previous_orders)
        self._previous_orders = orders
        self._rounds_since_change = np.where(changed, 0, self._rounds_since_change + 1)
        observations[:, Common.NEWS] = changed
        observations[:, Common.BUSY] = orders > 0
        observations[:, Common.ROUNDS_SINCE_NEWS] = self._rounds_since_change
        observations[:, Column.DEPOT : Column.DEADLINE_S + 1] = self._readings[:, :3]
        depot_positions = np.where(depot[:, None] >= 0, self._depots[depot.astype(int)], np.nan)
        self._briefing.notify(observations, depot_positions, orders, self._readings[:, 2])
        self._next_depot = (self._next_depot + (depot == self._next_depot)) % len(self._depots)
        self._briefing.offer(observations, self._home_depots, self._readings[:, 3:], self._depots[self._next_depot])
