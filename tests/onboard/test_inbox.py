import numpy as np

from hil.onboard.inbox import Inbox


def test_inbox_keeps_newest_token_until_max_age():
    inbox = Inbox(np.array([1]), fleet_size=3, field_count=1, round_s=0.5, max_age_s=2)
    assert inbox.store_messages([0, 0, 0, 0], [2, 2, 2, 0], [5, 3, 5, 1], np.float32([[50], [30], [50], [10]])) == 2

    view = inbox.get_view(5)
    assert view.tokens.tolist() == [[[10], [50]]]
    assert view.ages_s.tolist() == [[2, 0]]
    assert view.senior.tolist() == [[True, False]]

    later_view = inbox.get_view(6)
    assert later_view.mask.tolist() == [[False, True]]
    assert later_view.tokens.tolist() == [[[0], [50]]]


def test_conflicting_tokens_in_one_round_quarantine_sender_for_ten_rounds():
    inbox = Inbox(np.array([0]), fleet_size=2, field_count=1, round_s=1, max_age_s=30)
    inbox.store_messages([0, 0], [1, 1], [5, 5], np.float32([[50], [51]]))
    assert [inbox.get_view(round_index).mask.item() for round_index in (5, 15, 16)] == [False, False, True]
