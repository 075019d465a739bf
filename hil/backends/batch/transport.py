"""Carries tokens across the channel model into the inboxes, for a batch of worlds."""

from collections.abc import Callable

import numpy as np

from firmware_bridge.arrays import BoolArray, Float32Array, FloatArray, IntArray, RecordArray
from hil.link.authenticated_codec import AuthenticatedCodec
from hil.link.channel.model import TICK, Channel
from hil.link.channel.records import DeliveryStatus
from hil.link.codec import BadTokenError, Token, flip_bit
from hil.link.packet import PacketBuffer, create_packets
from hil.onboard.inbox import Inbox


class SimulatedTransport:
    """An in-process transport. Agents are rows, world by world, and are the first nodes of their world's channel."""

    def __init__(
        self, channel: Channel, inbox: Inbox, codec: AuthenticatedCodec, token_bytes: int, round_ticks: int
    ) -> None:
        """
        Args:
            channel: The channel. Nodes beyond the vehicles have no inbox.
            inbox: Receives the tokens, with one row for each agent.
            codec: Decodes corrupted tokens.
            token_bytes: The billed length of a token, unless its format has a `length_field`.
            round_ticks: The number of ticks between decisions.
        """
        self.rejected = 0
        """The number of tokens that arrived, but were invalid or not newer than the inbox's."""
        self.on_station_tokens: Callable[[IntArray, IntArray, Float32Array], None] = lambda *_: None
        """Is given the worlds, origins and values of the intact tokens that reach the ground station."""
        self._channel = channel
        self._inbox = inbox
        self._codec = codec
        self._token_bytes = token_bytes
        self._round_ticks = round_ticks
        payload_dtype = np.dtype([("round", "i8"), ("token", "f4", (len(codec.token_format.bits),))])
        self._buffer = PacketBuffer(payload_dtype, channel.get_oldest_packet_id)

    def exchange_messages(
        self, tick: int, sending: BoolArray, tokens: Float32Array, positions: FloatArray
    ) -> RecordArray:
        """Transmit this tick's tokens, and store those that have arrived.

        Args:
            tick: The task tick.
            sending: Which agents transmit, shape [row].
            tokens: The agents' tokens, shape [row, value].
            positions: The nodes' world-frame positions in metres, shape [world, node, 3 or more].

        Returns:
            The channel's new outcomes, as `DELIVERY` records.
        """
        vehicle_count = sending.size // self._channel.world_count
        if sending.any():
            self._send_tokens(tick, sending, tokens, vehicle_count)
        outcomes = self._channel.advance_to(tick * TICK, positions)
        if len(outcomes):
            self._deliver_tokens(outcomes, tick // self._round_ticks, vehicle_count)
            if self._channel.nodes > vehicle_count:
                self._deliver_to_station(outcomes, vehicle_count)
        return outcomes

    def _send_tokens(self, tick: int, sending: BoolArray, tokens: Float32Array, vehicle_count: int) -> None:
        agent_rows = np.flatnonzero(sending)
        worlds, origins = np.divmod(agent_rows, vehicle_count)
        packet_ids = self._buffer.allocate_ids(len(agent_rows))
        token_format = self._codec.token_format
        sent_tokens = tokens[agent_rows]
        lengths: IntArray | int = self._token_bytes
        if token_format.length_field is not None:
            lengths = token_format.compute_sizes(sent_tokens) + self._codec.mac_bytes
        destinations = token_format.get_destinations(sent_tokens)
        packets = create_packets(packet_ids, origins, lengths, worlds=worlds, destinations=destinations)
        buffer_rows = self._buffer.get_rows(packet_ids)
        self._buffer.packets.put(buffer_rows, packets)
        self._buffer.payloads["round"][buffer_rows] = tick // self._round_ticks
        self._buffer.payloads["token"][buffer_rows] = sent_tokens
        self._channel.send_packets(packets, tick * TICK)

    def _deliver_to_station(self, outcomes: RecordArray, station: int) -> None:
        is_intact = (outcomes["status"] == DeliveryStatus.DELIVERED) & (outcomes["corrupt_position"] < 0)
        arrived = np.flatnonzero(is_intact & (outcomes["receiver"] == station))
        tokens = self._buffer.payloads["token"][self._buffer.get_rows(outcomes["packet_id"][arrived])]
        self.on_station_tokens(outcomes["world"][arrived], outcomes["sender"][arrived], tokens)

    def _deliver_tokens(self, outcomes: RecordArray, current_round: int, vehicle_count: int) -> None:
        """Only corrupted tokens pass through the codec, which would return the others unchanged."""
        arrived = np.flatnonzero(
            (outcomes["status"] <= DeliveryStatus.DUPLICATED) & (outcomes["receiver"] < vehicle_count)
        )
        agent_rows = outcomes["world"][arrived] * vehicle_count + outcomes["receiver"][arrived]
        corrupt_positions = outcomes["corrupt_position"][arrived]
        buffer_rows = self._buffer.get_rows(outcomes["packet_id"][arrived])
        origins = self._buffer.packets["origin"][buffer_rows]
        rounds = self._buffer.payloads["round"][buffer_rows]
        tokens = self._buffer.payloads["token"][buffer_rows]
        is_valid = np.ones(len(arrived), bool)
        for index in np.flatnonzero(corrupt_positions >= 0):
            data = self._codec.encode(Token(int(origins[index]), int(rounds[index]), tokens[index]))
            try:
                token = self._codec.decode(flip_bit(data, corrupt_positions[index]), origins[index], current_round)
            except BadTokenError:
                is_valid[index] = False
            else:
                rounds[index] = token.round
                tokens[index] = token.values
        stored_count = self._inbox.store_messages(
            agent_rows[is_valid], origins[is_valid], rounds[is_valid], tokens[is_valid]
        )
        self.rejected += len(arrived) - stored_count
