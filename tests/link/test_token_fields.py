"""Variable-length and addressed tokens."""

import numpy as np
import pytest

from hil.errors import InputError
from hil.link.authenticated_codec import AuthenticatedCodec
from hil.link.codec import BadTokenError, Token, TokenFormat, flip_bit
from hil.link.packet import BROADCAST
from hil.onboard.inbox import Inbox
from hil.policy.manifest import TermsFields
from hil.scenario.validation import validate_fields

FORMAT = TokenFormat((3, 3, 8, 32, 1, 1, 16), length_field=1, destination_field=0)


@pytest.mark.parametrize(("length", "expected_size"), [(0, 3), (1, 4), (2, 8), (4, 8), (5, 10)])
def test_size_counts_only_the_sent_fields(length, expected_size):
    values = np.float32([2, length, 200, 1.5, 1, 1, 999])
    assert len(FORMAT.encode(Token(0, 0, values))) == FORMAT.compute_sizes(values) == expected_size
    assert FORMAT.size == 10


@pytest.mark.parametrize("mac_bytes", [0, 4])
def test_random_tokens_round_trip_and_damaged_ones_decode_or_raise(mac_bytes):
    random = np.random.default_rng(0)
    codec = AuthenticatedCodec(FORMAT, mac_bytes, b"key")
    for values in FORMAT.from_uniform(random.random((300, 7))):
        values[:2] = random.integers((8, 6))
        data = codec.encode(Token(3, 5, values))
        assert (codec.decode(data, 3, 5).values == FORMAT.clear_unsent_fields(values)).all()
        assert FORMAT.read_destination(data) == FORMAT.get_destinations(values) == values[0] - 1
        for resized in (data[: random.integers(len(data))], data + b"\0"):
            with pytest.raises(BadTokenError):
                codec.decode(resized, 3, 5)
        try:
            damaged = codec.decode(flip_bit(data, random.random()), 3, 5)
        except BadTokenError:
            continue
        assert not mac_bytes
        assert FORMAT.can_encode(damaged.values)


def test_truncated_payload_is_a_broadcast():
    assert FORMAT.read_destination(b"\xff") == BROADCAST


def test_inbox_ignores_a_token_for_another_vehicle_without_rejecting_it():
    inbox = Inbox(np.array([1, 2]), 3, 2, 1, 6, destination_field=0)
    assert inbox.store_messages([0, 1], [0, 0], [0, 0], np.float32([[0, 7], [0, 7]])) == 2
    assert inbox.store_messages([0, 1], [0, 0], [1, 1], np.float32([[2, 8], [2, 8]])) == 2
    assert inbox.get_view(1).tokens[:, 0].tolist() == [[2, 8], [0, 7]]


@pytest.mark.parametrize(
    ("fields", "expected_message"),
    [
        ({"length_field": 6}, "length_field: should be the index"),
        ({"destination_field": 2}, "destination_field: should be the index"),
        ({"length_field": 1, "destination_field": 3}, "should be before length_field"),
        ({"length_field": 0}, "needs 3 bits"),
        ({"action": "thrust"}, "velocity_3d"),
    ],
)
def test_invalid_terms_are_refused(fields, expected_message):
    with pytest.raises(InputError, match=expected_message):
        validate_fields(
            TermsFields, {"token_bits": [2, 8, 32, 8, 8], "decision_s": 1, "max_age_s": 6, **fields}, "terms"
        )
