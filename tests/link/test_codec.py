import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from hil.link.authenticated_codec import AuthenticatedCodec
from hil.link.codec import BadTokenError, Token, TokenFormat, flip_bit

formats = st.lists(st.sampled_from([*range(1, 17), 32]), max_size=12).map(lambda bits: TokenFormat(tuple(bits)))


@st.composite
def generate_token(draw):
    token_format = draw(formats)
    floats = st.floats(allow_nan=False, allow_infinity=False, width=32)
    values = [draw(floats if bits == 32 else st.integers(0, 2**bits - 1)) for bits in token_format.bits]
    return token_format, Token(draw(st.integers(0, 63)), draw(st.integers(0, 10**6)), np.array(values, np.float32))


def test_the_layout_is_fixed():
    data = TokenFormat((4, 1, 8)).encode(Token(5, 1025, np.array([10, 1, 255], np.float32)))
    assert data == bytes([0b000101_00, 0b00000001, 0b1010_1_111, 0b11111_000])


@given(generate_token(), st.integers(0, 1023))
def test_token_round_trips(case, age):
    token_format, token = case
    data = token_format.encode(token)
    decoded = token_format.decode(data, token.round + age)
    assert len(data) == token_format.size
    assert (decoded.sender, decoded.round, decoded.values.tobytes()) == (
        token.sender,
        token.round,
        token.values.tobytes(),
    )


@given(formats, st.data())
def test_arbitrary_bytes_are_rejected_or_round_trip(token_format, data):
    size = token_format.size
    encoded = data.draw(st.binary(max_size=size + 2) | st.binary(min_size=size, max_size=size))
    try:
        token = token_format.decode(encoded, 5000)
    except BadTokenError:
        return
    assert token_format.encode(token) == encoded


@pytest.mark.parametrize("value", [-1, 16, 0.5, np.nan])
def test_unrepresentable_value_is_rejected(value):
    with pytest.raises(BadTokenError):
        TokenFormat((4,)).encode(Token(0, 0, np.array([value], np.float32)))


@given(generate_token(), st.floats(0, 1, exclude_max=True))
def test_authentication_rejects_corruption_wrong_key_wrong_sender_and_replay(case, corrupt_position):
    token_format, token = case
    codec = AuthenticatedCodec(token_format, 8, b"run key")
    data = codec.encode(token)
    assert codec.decode(data, token.sender, token.round).round == token.round
    for forged, sender, current_round in (
        (flip_bit(data, corrupt_position), token.sender, token.round),
        (AuthenticatedCodec(token_format, 8, b"other key").encode(token), token.sender, token.round),
        (data[:-1], token.sender, token.round),
        (data, token.sender + 1, token.round),
        (data, token.sender, token.round + 1024),
    ):
        with pytest.raises(BadTokenError):
            codec.decode(forged, sender, current_round)
