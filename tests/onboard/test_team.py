"""Voting, and the detection of failed peers."""

import numpy as np
import pytest
from helpers import create_simulator

from hil.onboard.health import PeerHealth
from hil.onboard.inbox import Inbox
from hil.onboard.voting import ABSTAIN, Undecided, majority_vote, weighted_vote


def test_majority_vote_requires_quorum_and_expires_at_deadline():
    ballots = [[2, 2, 0], [2, ABSTAIN, ABSTAIN], [0, 1, ABSTAIN], [0, 1, 2]]
    assert majority_vote(ballots, quorum=2, elapsed_s=1, deadline_s=5).tolist() == [2, *[Undecided.OPEN] * 3]
    assert majority_vote(ballots, quorum=2, elapsed_s=6, deadline_s=5).tolist() == [2, *[Undecided.EXPIRED] * 3]


def test_weighted_vote_weights_ballots_by_confidence_and_age():
    def run_vote(confidence, ages_s):
        return weighted_vote([1, 0, 0], confidence, ages_s, quorum=3, elapsed_s=0, deadline_s=5)

    assert [run_vote(1, 0), run_vote([0.9, 0.4, 0.4], 0), run_vote(1, [0, 11, 11]), run_vote(1, [0, 9, 9])] == [
        0,
        1,
        1,
        0,
    ]


def test_peer_health_flags_only_silent_stuck_and_implausible_peers():
    health = PeerHealth((1, 5), top_speed_mps=8, resolution_m=1, silent_after_s=10)
    for second in range(1, 26):
        norths = [8 * second, 8 * second, 5, 500 * (second == 24), 5]
        fresh = np.array([[True, second < 5, True, True, True]])
        under_way = np.array([[True, True, True, False, False]])
        health.update(
            second, fresh, np.full((1, 5), float(second)), np.array([[(north, 0.0) for north in norths]]), under_way
        )
    assert [np.flatnonzero(flags).tolist() for flags in (health.silent, health.stuck, health.implausible)] == [
        [1],
        [2],
        [3],
    ]


def test_quarantine_applies_to_conflicting_tokens_but_not_duplicates():
    inbox = Inbox(np.array([0]), fleet_size=3, field_count=1, round_s=1, max_age_s=60)
    inbox.store_messages([0] * 4, [1, 1, 2, 2], [0] * 4, np.float32([[7], [7], [7], [8]]))
    assert [inbox.get_view(round_index).mask[0].tolist() for round_index in (0, 10, 11)] == [
        [True, False],
        [True, False],
        [True, True],
    ]


@pytest.mark.parametrize("fault", ["agent_crash", "motor_failure"])
def test_partition_of_failed_vehicle_is_reassigned(fault):
    def compute_mean_coverage(policy):
        events = [{"at_s": 10, "vehicle": 2, "fault": fault}]
        return (
            create_simulator("recon", range(20), policy=policy, duration_s=240, events=events)
            .run_episodes()["coverage"]
            .mean()
        )

    assert compute_mean_coverage("scripted") > 0.92
