"""The braking model of the controller and the safety filter."""

from typing import Any

from firmware_bridge.flight_limits import Braking


def compute_stopping_lead_s(speed_mps: Any, braking: Braking) -> Any:
    """The stopping distance divided by `speed_mps`, for arrays and for tensors.

    A policy that wants this speed sets its goal this many seconds ahead.
    """
    return braking.reaction_s + speed_mps / (2 * braking.deceleration_mps2)
