"""The newest token from each sender, with its age."""

import numpy as np
from numpy.typing import ArrayLike

from firmware_bridge.arrays import Float32Array, IntArray
from firmware_bridge.jit import jit_compile
from hil.onboard.inbox_view import Heard

_NEVER = -(2**40)
_QUARANTINE_ROUNDS = 10


class Inbox:
    """One row for each agent, with one slot for each other vehicle, in index order.

    A sender that sends two different tokens in one round is babbling, and is masked for `_QUARANTINE_ROUNDS`
    rounds.

    Args:
        vehicles: The zero-based vehicle index of each row, [agent].
        fleet_size: The number of vehicles in one episode.
        field_count: The number of fields in a token.
        round_s: Seconds between two decisions.
        max_age_s: The age in seconds above which a token is masked.
        destination_field: As in `TokenFormat`. A token that is addressed to another vehicle is ignored.
    """

    def __init__(
        self,
        vehicles: IntArray,
        fleet_size: int,
        field_count: int,
        round_s: float,
        max_age_s: float,
        destination_field: int | None = None,
    ) -> None:
        self._vehicles = vehicles
        self._destination_field = destination_field
        self._round_s = round_s
        self._lifetime_rounds = int(max_age_s / round_s + 1e-9)
        self._tokens = np.zeros((len(vehicles), fleet_size - 1, field_count), np.float32)
        self.rounds = np.full(self._tokens.shape[:2], _NEVER)
        self._quarantined_until = np.full_like(self.rounds, _NEVER)
        self._sender_has_lower_index = np.arange(fleet_size - 1) < vehicles[:, None]

    def store_messages(self, rows: ArrayLike, senders: ArrayLike, rounds: ArrayLike, tokens: Float32Array) -> int:
        """Store each message that is newer than the one held from its sender.

        Args:
            rows: The receiving row of each message, [message].
            senders: The sender's zero-based vehicle index, [message].
            rounds: The index of the decision at which it was sent, [message].
            tokens: Its field values, [message, field].

        Returns:
            The number stored or addressed to another vehicle. The others are duplicates, replays or out of order.
        """
        rows = np.array(rows)
        senders = np.array(senders)
        rounds = np.array(rounds)
        overheard_count = 0
        if self._destination_field is not None:
            destinations = tokens[:, self._destination_field]
            is_ours = (destinations == 0) | (destinations == self._vehicles[rows] + 1)
            overheard_count = int((~is_ours).sum())
            rows, senders, rounds, tokens = (array[is_ours] for array in (rows, senders, rounds, tokens))
        slots = senders - (senders > self._vehicles[rows])
        return overheard_count + _store_messages(
            self.rounds, self._quarantined_until, self._tokens, rows, slots, rounds, tokens
        )

    def clear_rows(self, rows: IntArray) -> None:
        self.rounds[rows] = _NEVER

    def get_view(self, current_round: int) -> Heard:
        """Return the tokens that are valid at the decision with index `current_round`."""
        age_rounds = current_round - self.rounds
        mask = (age_rounds <= self._lifetime_rounds) & (current_round > self._quarantined_until)
        tokens = np.where(mask[..., None], self._tokens, np.float32(0))
        return Heard(tokens, (mask * age_rounds * self._round_s).astype(np.float32), mask, self._sender_has_lower_index)


@jit_compile
def _store_messages(
    held_rounds: IntArray,
    quarantined_until: IntArray,
    held_tokens: Float32Array,
    rows: IntArray,
    slots: IntArray,
    rounds: IntArray,
    tokens: Float32Array,
) -> int:
    stored_count = 0
    for index in range(len(rows)):
        row = rows[index]
        slot = slots[index]
        if rounds[index] > held_rounds[row, slot]:
            held_rounds[row, slot] = rounds[index]
            for field in range(tokens.shape[1]):
                held_tokens[row, slot, field] = tokens[index, field]
            stored_count += 1
        elif rounds[index] == held_rounds[row, slot]:
            for field in range(tokens.shape[1]):
                if held_tokens[row, slot, field] != tokens[index, field]:
                    quarantined_until[row, slot] = rounds[index] + _QUARANTINE_ROUNDS
    return stored_count
