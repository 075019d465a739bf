"""Corrupts a policy's messages, to show whether its score depends on them."""

import numpy as np

from firmware_bridge.arrays import BoolArray, Float32Array, IntArray
from hil.link.codec import TokenFormat
from hil.onboard.inbox_view import Heard, call_speak
from hil.policy.interface import Policy


def ablate_messages(
    ablation: str,
    sending: BoolArray,
    tokens: Float32Array,
    token_format: TokenFormat,
    vehicle_count: int,
    random: np.random.Generator,
) -> tuple[BoolArray, Float32Array]:
    """
    Args:
        ablation: `shuffled` gives each world the messages of the previous world. `random` keeps who sends how much
            to whom and when, and draws the other fields.
        sending: Whether each agent transmits, [row], with the agents world by world.
        tokens: [row, field].
        token_format: The format that random tokens must fit.
        vehicle_count: Agents in each world.
        random: The source of random tokens.

    Returns:
        The replacements for `sending` and `tokens`.
    """
    if ablation == "random":
        random_tokens = token_format.from_uniform(random.random(tokens.shape))
        for field in {token_format.length_field, token_format.destination_field} - {None}:
            random_tokens[:, field] = tokens[:, field]
        return sending, random_tokens
    return np.roll(sending, vehicle_count, 0), np.roll(tokens, vehicle_count, 0)


class MessageAblationPolicy:
    """`policy`, with `ablate_messages` applied to all that it sends in one world for each of `seeds`."""

    def __init__(self, policy: Policy, ablation: str, seeds: IntArray) -> None:
        self.terms = policy.terms
        self._policy = policy
        self._ablation = ablation
        self._world_count = len(seeds)
        self._random = np.random.default_rng(seeds)

    def begin(self, vehicles: IntArray) -> None:
        self._policy.begin(vehicles)

    def speak(self, observations: Float32Array, inbox: Heard | None = None) -> tuple[BoolArray, Float32Array]:
        sending, tokens = call_speak(self._policy, observations, inbox)
        vehicle_count = len(sending) // self._world_count
        return ablate_messages(self._ablation, sending, tokens, self.terms.token, vehicle_count, self._random)

    def act(self, observations: Float32Array, inbox: Heard) -> Float32Array:
        return self._policy.act(observations, inbox)
