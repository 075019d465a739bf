"""A token on the wire: a two-byte header (6 bits of sender, 10 of round), then its packed fields."""

import itertools
import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from firmware_bridge.arrays import BoolArray, Float32Array, FloatArray, IntArray
from hil.link.packet import BROADCAST

HEADER_BYTES = 2
STAMP_BITS = 10
FLOAT_BITS = 32
MAX_CODE_BITS = 16


class BadTokenError(ValueError):
    """Bytes or values are not a valid token of the format."""


@dataclass(frozen=True)
class Token:
    sender: int
    """The vehicle's index, from 0."""
    round: int
    """The index of the decision at which it was sent."""
    values: Float32Array


@dataclass(frozen=True)
class TokenFormat:
    """The fields of a token. In an array a token always has all of them, [..., field], however many are sent.

    Args:
        bits: The width of each field. Up to 16 bits hold an unsigned integer, and 32 a float.
        length_field: The index of an integer field that holds how many of the fields after it are sent. The others
            cost no bytes, and are received as 0. None sends every field.
        destination_field: The index of an integer field, before `length_field`, that holds the receiver's vehicle
            number from 1, or 0 for a broadcast. None broadcasts every token.
    """

    bits: tuple[int, ...]
    length_field: int | None = None
    destination_field: int | None = None

    @cached_property
    def size(self) -> int:
        """The encoded length in bytes of a token with every field, including the header."""
        return int(self._sizes[-1])

    @cached_property
    def max_length(self) -> int:
        """The number of fields after `length_field`, or 0 without one."""
        return 0 if self.length_field is None else len(self.bits) - self.length_field - 1

    @cached_property
    def limits(self) -> Float32Array:
        """The exclusive upper bound of each integer field, [field]."""
        limits: Float32Array = np.float32(2) ** np.array(self.bits, np.float32)
        if self.length_field is not None:
            limits[self.length_field] = min(limits[self.length_field], self.max_length + 1)
        return limits

    @cached_property
    def _bit_offsets(self) -> list[int]:
        """The number of bits before each field, including the header, and then the total."""
        return list(itertools.accumulate(self.bits, initial=8 * HEADER_BYTES))

    @cached_property
    def _sizes(self) -> IntArray:
        """The encoded length in bytes for each number of sent fields."""
        return np.array([(offset + 7) // 8 for offset in self._bit_offsets], dtype=np.int64)

    @cached_property
    def _is_float_field(self) -> BoolArray:
        return np.array([width == FLOAT_BITS for width in self.bits], bool)

    def can_encode(self, values: Float32Array) -> BoolArray:
        """Return whether each token of `values` [..., field] would be encoded exactly, shape [...]."""
        is_valid_integer = (values >= 0) & (values < self.limits) & (values == np.floor(values))
        return np.asarray(np.where(self._is_float_field, np.isfinite(values), is_valid_integer).all(-1))

    def clear_unsent_fields(self, values: Float32Array) -> Float32Array:
        """Return the tokens `values` [..., field] as they are received: with 0 in each field beyond their length."""
        if self.length_field is None:
            return values
        offsets = np.arange(len(self.bits)) - self.length_field
        is_unsent = offsets > np.maximum(values[..., self.length_field, None], 0)
        return np.where(is_unsent, np.float32(0), values)

    def count_sent_fields(self, values: Float32Array) -> IntArray:
        """Return how many fields of each valid token [..., field] are sent, shape [...]."""
        if self.length_field is None:
            return np.full(values.shape[:-1], len(self.bits))
        return np.asarray(values[..., self.length_field].astype(np.int64) + self.length_field + 1)

    def compute_sizes(self, values: Float32Array) -> IntArray:
        """Return the encoded length in bytes of each valid token [..., field], shape [...]."""
        return np.asarray(self._sizes[self.count_sent_fields(values)])

    def get_destinations(self, values: Float32Array) -> IntArray | int:
        """Return the receiver's vehicle index or `BROADCAST` for each valid token [..., field], or one for all."""
        if self.destination_field is None:
            return BROADCAST
        return values[..., self.destination_field].astype(np.int64) - 1

    def read_destination(self, data: bytes) -> int:
        """Return the receiver's vehicle index, or `BROADCAST`, from an encoded token."""
        return BROADCAST if self.destination_field is None else self._read_field(data, self.destination_field) - 1

    def from_uniform(self, noise: FloatArray) -> Float32Array:
        """Return valid broadcast tokens of full length from uniform draws in [0, 1). Both are [..., field]."""
        values = np.where(self._is_float_field, 2 * noise - 1, np.floor(noise * self.limits)).astype(np.float32)
        if self.length_field is not None:
            values[..., self.length_field] = self.max_length
        if self.destination_field is not None:
            values[..., self.destination_field] = 0
        return values

    def encode(self, token: Token) -> bytes:
        packed: int = token.sender << STAMP_BITS | token.round % 2**STAMP_BITS
        values = token.values.tolist()
        field_count = len(self.bits)
        if self.length_field is not None:
            if values[self.length_field] not in range(self.max_length + 1):
                raise BadTokenError(f"the length {values[self.length_field]:g} is not from 0 to {self.max_length}")
            field_count = int(self.count_sent_fields(token.values))
        fields = zip(self.bits, values, token.values.view(np.uint32).tolist(), strict=True)
        for width, value, bit_pattern in itertools.islice(fields, field_count):
            if not (math.isfinite(value) if width == FLOAT_BITS else value.is_integer() and 0 <= value < 1 << width):
                raise BadTokenError(f"{token.values} does not fit fields of {self.bits} bits")
            packed = packed << width | (bit_pattern if width == FLOAT_BITS else int(value))
        return (packed << -self._bit_offsets[field_count] % 8).to_bytes(int(self._sizes[field_count]))

    def decode(self, data: bytes, current_round: int) -> Token:
        """Decode a token. Its 10-bit stamp wraps, and is read as the latest such round up to `current_round`."""
        field_count = len(self.bits)
        if self.length_field is not None:
            length = self._read_field(data, self.length_field)
            if length > self.max_length:
                raise BadTokenError(f"the length {length} is not from 0 to {self.max_length}")
            field_count = self.length_field + 1 + length
        if len(data) != self._sizes[field_count]:
            raise BadTokenError(f"expected a token of {self._sizes[field_count]} bytes, got {len(data)}")
        packed, padding = divmod(int.from_bytes(data), 1 << -self._bit_offsets[field_count] % 8)
        bit_patterns = np.zeros(len(self.bits), np.uint32)
        for field in reversed(range(field_count)):
            packed, bit_patterns[field] = divmod(packed, 1 << self.bits[field])
        values = np.where(self._is_float_field, bit_patterns.view(np.float32), bit_patterns.astype(np.float32))
        sender, stamp = divmod(packed, 1 << STAMP_BITS)
        round_index = current_round - (current_round - stamp) % 2**STAMP_BITS
        if padding or round_index < 0 or not np.isfinite(values).all():
            raise BadTokenError("the token has non-zero padding, a round before 0, or a non-finite value")
        return Token(sender, round_index, values)

    def _read_field(self, data: bytes, field: int) -> int:
        """Return one integer field of an encoded token, or 0 if `data` ends before it."""
        trailing_bits = 8 * len(data) - self._bit_offsets[field + 1]
        return int.from_bytes(data) >> trailing_bits & (1 << self.bits[field]) - 1 if trailing_bits >= 0 else 0


def read_sender(data: bytes) -> int | None:
    """Return the sender in a token's header, for a transport without addresses. None if `data` is too short."""
    return int.from_bytes(data[:HEADER_BYTES]) >> STAMP_BITS if len(data) >= HEADER_BYTES else None


def flip_bit(data: bytes, position: float) -> bytes:
    """Invert the bit at `position`, a fraction in [0, 1) of the length of `data`."""
    if not data:
        return data
    return (int.from_bytes(data) ^ 1 << int(position * 8 * len(data))).to_bytes(len(data))
