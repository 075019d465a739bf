"""Majority voting. Ballots lie along the last axis, and any axes before it are independent votes."""

from enum import IntEnum

import numpy as np
from numpy.typing import ArrayLike

from firmware_bridge.arrays import FloatArray, IntArray

ABSTAIN = -1


class Undecided(IntEnum):
    """The result of a vote that has no winning choice."""

    OPEN = -1
    """There is no quorum or no majority yet, and the deadline has not passed."""
    EXPIRED = -2
    """The deadline has passed without a quorum and a majority."""


def majority_vote(ballots: ArrayLike, quorum: int, elapsed_s: ArrayLike, deadline_s: float) -> IntArray:
    """Find the choice with more than half of the ballots cast.

    Args:
        ballots: Each voter's choice, an integer from 0, or `ABSTAIN`, [..., voter].
        quorum: The minimum number of ballots cast. Abstentions do not count.
        elapsed_s: Seconds since the vote opened, a scalar or [...].
        deadline_s: The value of `elapsed_s` above which a vote without a winner has expired.

    Returns:
        The winning choice or an `Undecided` value, [...].
    """
    return _count_ballots(np.asarray(ballots), np.ones(np.shape(ballots)), quorum, elapsed_s, deadline_s)


def weighted_vote(
    ballots: ArrayLike,
    confidence: ArrayLike,
    ages_s: ArrayLike,
    quorum: int,
    elapsed_s: ArrayLike,
    deadline_s: float,
    half_life_s: float = 10.0,
) -> IntArray:
    """Find the choice with more than half of the weight of the ballots cast.

    Args:
        ballots: As in `majority_vote`, [..., voter].
        confidence: The weight of each ballot at age 0, broadcast to the shape of `ballots`.
        ages_s: The age of each ballot in seconds, broadcast to the shape of `ballots`.
        quorum: The minimum number of ballots cast, whatever their weight.
        elapsed_s: As in `majority_vote`.
        deadline_s: As in `majority_vote`.
        half_life_s: The age at which a ballot's weight has halved.

    Returns:
        The winning choice or an `Undecided` value, [...].
    """
    weights = np.asarray(confidence) * 0.5 ** (np.asarray(ages_s) / half_life_s) * np.ones(np.shape(ballots))
    return _count_ballots(np.asarray(ballots), weights, quorum, elapsed_s, deadline_s)


def _count_ballots(
    ballots: IntArray, weights: FloatArray, quorum: int, elapsed_s: ArrayLike, deadline_s: float
) -> IntArray:
    is_cast = ballots != ABSTAIN
    decision = np.where(np.asarray(elapsed_s) > deadline_s, Undecided.EXPIRED, Undecided.OPEN)
    decision = decision + np.zeros(ballots.shape[:-1], int)  # Broadcast to one result for each vote.
    total_weight = np.where(is_cast.sum(-1) >= quorum, (weights * is_cast).sum(-1), np.inf)
    for choice in np.unique(ballots[is_cast]):
        decision = np.where(2 * (weights * (ballots == choice)).sum(-1) > total_weight, choice, decision)
    return np.asarray(decision, np.int64)
