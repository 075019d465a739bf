"""Passes the beacon's position from each vehicle to the next, and flies there by velocity at a chosen height.

hil run examples/own_task/beacon.yaml --policy examples/own_policy/chain.py:Chain --policy-argument height_m=25
"""

import numpy as np

import hil
from hil.policy.scripted.parts import position, token

HEIGHT = -2  # A 3D action appends the height and the climb rate to the observation.


class Chain(hil.Script):
    # The fields are the destination, the length, and the beacon's north and east as floats.
    terms = hil.Terms(
        hil.TokenFormat((7, 2, 32, 32), destination_field=0, length_field=1),
        action="velocity_3d",
        speak_sees_inbox=True,
    )

    def __init__(self, briefing, height_m=20, gain=0.5):
        super().__init__(briefing)
        self.height_m = height_m
        self.gain = gain

    def locate_beacon(self, observations, inbox):
        """Return whether each agent has the beacon's position, from its sensor or a token, and that position."""
        is_sensed, sensed_positions = self.candidates(observations)
        is_received = inbox.tokens[..., 1] > 0
        return is_sensed[:, 0] | is_received.any(1), sensed_positions[:, 0] + inbox.tokens[..., 2:].sum(1)

    def speak(self, observations, inbox):
        is_known, beacon = self.locate_beacon(observations, inbox)
        destinations = self.vehicles + 2  # Vehicle indices count from 0, and destinations from 1.
        # Without a position the token is a 4-byte heartbeat, and with one it has 12 bytes.
        return destinations <= self.briefing.scenario.vehicles, token(destinations, 2 * is_known, beacon)

    def act(self, observations, inbox):
        is_known, beacon = self.locate_beacon(observations, inbox)
        offsets_m = is_known[:, None] * (beacon - position(observations)) * self.unit_m
        return self.gain * np.column_stack((offsets_m, self.height_m - observations[:, HEIGHT]))
