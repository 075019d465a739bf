"""The view of the inbox that a policy receives."""

from typing import TYPE_CHECKING, NamedTuple

from firmware_bridge.arrays import BoolArray, Float32Array

if TYPE_CHECKING:
    from hil.policy.interface import Policy


class Heard(NamedTuple):
    """The newest token from each other vehicle.

    The neighbour axis lists the other vehicles in index order, so its length is the fleet size minus 1.

    Attributes:
        tokens: The field values, [agent, neighbour, field]. Zero where `mask` is false.
        ages_s: Seconds since the decision at which each token was sent, [agent, neighbour]. Zero where `mask` is
            false.
        mask: Whether an unexpired token is held from a sender that is not quarantined, [agent, neighbour].
        senior: Whether the sender's vehicle index is lower than the agent's, [agent, neighbour]. Use it to break
            ties.
    """

    tokens: Float32Array
    ages_s: Float32Array
    mask: BoolArray
    senior: BoolArray


def call_speak(policy: Policy, observations: Float32Array, inbox: Heard | None) -> tuple[BoolArray, Float32Array]:
    """Call `policy.speak`, with `inbox` only if its terms have `speak_sees_inbox`."""
    if policy.terms.speak_sees_inbox:
        return policy.speak(observations, inbox)  # type: ignore[call-arg]
    return policy.speak(observations)
