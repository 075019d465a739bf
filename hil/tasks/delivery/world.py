"""The ground truth of the delivery task: the orders, their pick-up and drop, and each vehicle's readings."""

import math

import numpy as np

from firmware_bridge import TICK_S
from firmware_bridge.arrays import FloatArray, IntArray, RecordArray
from firmware_bridge.jit import jit_compile
from hil.draws import Stream, uniforms
from hil.geometry import compute_length
from hil.recording.sites import Site
from hil.scenario.timeline import to_ticks
from hil.tasks.delivery import Rules, locate_depots
from hil.tasks.spec import Briefing, mean_where

# A reading: the depot in range or -1, its open orders, the seconds to their last deadline, and the north and east
# of the carried order's destination, or NaN.
READING_SIZE = 5
_PICK_UP_M = 6.0
_PICK_UP_TICKS = 20
_DROP_M = 3.0
_DROP_TICKS = 10
_FALL_S = 0.5
_MAX_WITHDRAWAL_FRACTION = 0.25  # The latest withdrawal, as a fraction of the time to the deadline.

_INTEGER_FIELDS = ("depot", "opens_at", "closes_at", "due_at", "taken", "dropped_at")
_ORDER = np.dtype(
    [("north", "f8"), ("east", "f8"), ("drop_error_m", "f8"), *((name, "i8") for name in _INTEGER_FIELDS)]
)
# The index of the carried order or -1, and the consecutive ticks spent over a depot or the destination.
_VEHICLE = np.dtype([("order", "i8"), ("dwell_ticks", "i8")])


class DeliveryWorld:
    def __init__(self, briefing: Briefing, seeds: IntArray) -> None:
        rules: Rules = briefing.rules
        self._depots = locate_depots(briefing)
        self._notice_radius_m = float(rules.notice_radius_m)
        # Every deadline falls within the task's duration, so that the end of the task cuts no order short.
        window_s = max(briefing.scenario.duration_s - rules.deadline_s, 0)
        batch_count = max(round(window_s / rules.batch_interval_s), 1)
        batch_draws = uniforms(seeds, Stream.ORDERS, batch_count, 2).repeat(rules.batch_size, 1)
        draws = uniforms(seeds, Stream.PLACES, batch_draws.shape[1], 5)

        orders = np.zeros(batch_draws.shape[:2], _ORDER)
        self._orders = orders
        orders["depot"] = batch_draws[..., 0] * len(self._depots)
        orders["opens_at"] = (
            (np.arange(batch_draws.shape[1]) // rules.batch_size + batch_draws[..., 1])
            * to_ticks(window_s)
            / batch_count
        )
        orders["due_at"] = orders["opens_at"] + to_ticks(rules.deadline_s)
        orders["dropped_at"] = -1
        self._is_scored = draws[..., 3] >= rules.cancelled_share
        self._is_scored[:, 0] = True
        withdrawn_at = orders["opens_at"] + draws[..., 4] * _MAX_WITHDRAWAL_FRACTION * to_ticks(rules.deadline_s)
        orders["closes_at"] = np.where(self._is_scored, orders["due_at"], withdrawn_at)
        starts = self._depots[orders["depot"]]
        trips = briefing.area.scatter(draws[..., :3]) - starts
        trips *= np.minimum(1, rules.range_m / np.maximum(np.linalg.norm(trips, axis=-1, keepdims=True), 1e-9))
        orders["north"], orders["east"] = np.moveaxis(briefing.area.clamp_to_reachable(starts + trips), -1, 0)
        self._vehicles = np.zeros((len(seeds), briefing.scenario.vehicles), _VEHICLE)
        self._vehicles["order"] = -1
        self._first_open = np.zeros(len(seeds), np.int64)

    def sense(self, tick: int, truth: FloatArray) -> FloatArray:
        return _step_and_sense(
            self._orders, self._first_open, self._vehicles, self._depots, self._notice_radius_m, tick, truth
        )

    def sites(self, tick: int) -> list[Site]:
        """Return the first world's depots and order destinations as map sites."""
        sites = [Site("depot", (north, east), "fixed", 0) for north, east in self._depots.tolist()]
        orders = self._orders[0][["north", "east", "opens_at", "closes_at", "due_at", "dropped_at"]].tolist()
        for is_scored, (north, east, opens_at, closes_at, due_at, dropped_at) in zip(
            self._is_scored[0], orders, strict=True
        ):
            if 0 <= dropped_at <= due_at:
                state = "done", dropped_at
            elif tick > closes_at:
                state = "missed" if is_scored else "absent", closes_at
            elif tick >= opens_at:
                state = "open", opens_at
            else:
                state = "absent", 0
            sites.append(Site("order" if is_scored else "withdrawn order", (north, east), *state))
        return sites

    def measures(self) -> dict[str, FloatArray]:
        orders = self._orders
        delivered = self._is_scored & (orders["dropped_at"] >= 0)
        on_time = mean_where(delivered & (orders["dropped_at"] <= orders["due_at"]), self._is_scored)
        return {
            "score": on_time,
            "on_time_share": on_time,
            "delivered_share": mean_where(delivered, self._is_scored),
            "drop_error_m": mean_where(orders["drop_error_m"], delivered),
            "time_to_deliver_s": mean_where((orders["dropped_at"] - orders["opens_at"]) * TICK_S, delivered),
        }


@jit_compile
def _update_delivery(order: np.void, vehicle: np.void, state: FloatArray, tick: int) -> None:
    is_at_destination = compute_length(order["north"] - state[0], order["east"] - state[1]) <= _DROP_M
    vehicle["dwell_ticks"] = vehicle["dwell_ticks"] + 1 if is_at_destination else 0
    if vehicle["dwell_ticks"] >= _DROP_TICKS:
        order["dropped_at"] = tick
        vehicle["order"] = -1
        vehicle["dwell_ticks"] = 0
        order["drop_error_m"] = compute_length(
            state[0] + _FALL_S * state[3] - order["north"], state[1] + _FALL_S * state[4] - order["east"]
        )


@jit_compile
def _step_and_sense(
    orders: RecordArray,
    first_open: IntArray,
    vehicles: RecordArray,
    depots: FloatArray,
    notice_radius_m: float,
    tick: int,
    truth: FloatArray,
) -> FloatArray:
    readings = np.zeros((truth.shape[0], truth.shape[1], READING_SIZE))
    for world in range(len(truth)):
        while first_open[world] < orders.shape[1] and orders[world, first_open[world]]["due_at"] < tick:
            first_open[world] += 1
        for vehicle_index in range(truth.shape[1]):
            state = truth[world, vehicle_index]
            vehicle = vehicles[world, vehicle_index]
            reading = readings[world, vehicle_index]
            depot = -1
            nearest_m = notice_radius_m
            oldest_order = -1
            for candidate in range(len(depots)):
                distance_m = compute_length(depots[candidate, 0] - state[0], depots[candidate, 1] - state[1])
                if distance_m <= nearest_m:
                    depot = candidate
                    nearest_m = distance_m
            reading[0] = depot
            reading[3] = math.nan
            reading[4] = math.nan
            for index in range(first_open[world], orders.shape[1] if depot >= 0 else 0):
                order = orders[world, index]
                if order["opens_at"] > tick:
                    break
                if order["depot"] == depot and tick <= order["closes_at"] and not order["taken"]:
                    if oldest_order < 0:
                        oldest_order = index
                    reading[1] += 1
                    reading[2] = (order["due_at"] - tick) * TICK_S

            if vehicle["order"] >= 0:
                _update_delivery(orders[world, vehicle["order"]], vehicle, state, tick)
            else:
                vehicle["dwell_ticks"] = (
                    vehicle["dwell_ticks"] + 1 if oldest_order >= 0 and nearest_m <= _PICK_UP_M else 0
                )
                if vehicle["dwell_ticks"] >= _PICK_UP_TICKS:
                    vehicle["order"] = oldest_order
                    vehicle["dwell_ticks"] = 0
                    orders[world, oldest_order]["taken"] = 1
                    reading[1] -= 1
            if vehicle["order"] >= 0:
                reading[3] = orders[world, vehicle["order"]]["north"]
                reading[4] = orders[world, vehicle["order"]]["east"]
    return readings
