"""A task of your own: only vehicle 1 knows where a beacon is, and all must gather over it."""

import numpy as np

import hil
from hil.draws import Stream, uniforms
from hil.policy.scripted.parts import position, token
from hil.scenario.strict import Number, Strict
from hil.tasks.spec import Common


class Rules(Strict):
    radius_m: Number = 10


class World:
    """The ground truth: one beacon for each seed. Only the first vehicle's reading holds its position."""

    def __init__(self, briefing, seeds):
        self.beacon_positions = briefing.area.scatter(uniforms(seeds, Stream.PLACES, 1, 3))
        self.radius_m = briefing.rules.radius_m
        self.arrived = np.zeros((len(seeds), briefing.scenario.vehicles), bool)

    def sense(self, tick, truth):
        self.arrived |= np.linalg.norm(truth[..., :2] - self.beacon_positions, axis=-1) < self.radius_m
        readings = np.full((*truth.shape[:2], 2), np.nan)
        readings[:, :1] = self.beacon_positions
        return readings

    def measures(self):
        return {"score": self.arrived.mean(1)}


class Knowledge:
    """Builds the observations: the beacon is a candidate goal for the agent that reads it."""

    def __init__(self, briefing, vehicles):
        self.briefing = briefing

    def remember(self, tick, state, readings, nearby):
        self.beacon = readings

    def observe(self, tick, state, goals, observations):
        observations[:, Common.NEWS :] = 0
        self.briefing.offer(observations, self.beacon)


class PassItOn(hil.Script):
    """The agent that reads the beacon broadcasts its position, and the others hover until they receive it."""

    def __init__(self, briefing):
        super().__init__(briefing)
        self.position_scale = self.place_scale(resolution_m=2)
        self.terms = hil.Terms(hil.TokenFormat((self.position_scale.bits, self.position_scale.bits)))

    def speak(self, observations):
        offered, positions = self.candidates(observations)
        return offered[:, 0], token(self.position_scale.pack(positions[:, 0]))

    def act(self, observations, heard):
        offered, positions = self.candidates(observations)
        received_position = (self.position_scale.unpack(heard.tokens) * heard.mask[..., None]).sum(1)
        goals = np.where(heard.mask.any(1, keepdims=True), received_position, position(observations))
        return np.where(offered, positions[:, 0], goals)


BEACON = hil.Task(
    "beacon", rules=Rules, candidates=("beacon",), world=World, knowledge=Knowledge, scripts={"scripted": PassItOn}
)
