"""Shaping on a run's simulated clock.

Tokens are forwarded to the broker immediately. Its copies are held here, and the channel decides which are delivered,
and when. Control packets are not shaped: keep-alives run on the wall clock, and must not affect a run's result.
"""

import asyncio
import contextlib
import itertools
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from firmware_bridge.arrays import FloatArray, IntArray, RecordArray
from hil.errors import BrokerLostError
from hil.link.channel.model import Channel
from hil.link.channel.records import DeliveryStatus
from hil.link.codec import TokenFormat, flip_bit
from hil.link.packet import BROADCAST, create_packets
from hil.link.proxy.packets import Publish
from hil.link.proxy.session import Session
from hil.link.topics import Topics

BROKER_TIMEOUT_S = 10.0
_MAX_FOREIGN_PUBLISHES_PER_TICK = 1000


@dataclass(eq=False)
class _Message:
    packet_id: int
    sender: int
    payload: bytes
    destination: int
    copies: dict[int, Publish] = field(default_factory=dict)
    """The broker's copies, by receiver node."""
    pending_outcome_count: int = 0


class LockstepShaper:
    """Each vehicle of the channel is one MQTT client. Times are nanoseconds since the start of the task."""

    def __init__(self, channel: Channel, topics: Topics) -> None:
        self.broker_error = ""
        self.token_format = TokenFormat(())
        """Locates the destination in a payload. By default every payload is a broadcast."""
        self._channel = channel
        self._nodes = {topics.get_client_id(node): node for node in range(channel.vehicle_count)}
        self._station_messages: list[tuple[int, bytes]] = []
        self._sessions: dict[int, Session] = {}
        self._packet_ids = itertools.count()
        self._unsent_messages: dict[tuple[str, bytes], list[_Message]] = {}
        """By topic and payload, which a client may repeat."""
        self._messages_in_flight: dict[int, _Message] = {}
        """By packet id."""
        self._foreign_publishes: deque[tuple[int, Publish]] = deque(maxlen=_MAX_FOREIGN_PUBLISHES_PER_TICK)
        self._state_changed = asyncio.Event()

    def admit_session(self, session: Session) -> bool:
        if session.client_id in self._nodes:
            self._sessions[self._nodes[session.client_id]] = session
        return session.client_id in self._nodes

    def handle_client_publish(self, session: Session, publish: Publish) -> None:
        destination = self.token_format.read_destination(publish.payload)
        message = _Message(next(self._packet_ids), self._nodes[session.client_id], publish.payload, destination)
        self._unsent_messages.setdefault((publish.topic, publish.payload), []).append(message)
        session.forward_publish(publish, session.upstream)
        self._state_changed.set()

    def handle_broker_publish(self, session: Session, publish: Publish) -> None:
        receiver = self._nodes[session.client_id]
        messages = self._unsent_messages.get((publish.topic, publish.payload))
        if not messages:
            self._foreign_publishes.append((receiver, publish))
            return
        for message in messages:
            if receiver not in message.copies:
                message.copies[receiver] = publish
                self._state_changed.set()
                return

    def handle_session_change(self, session: Session) -> None:
        self.broker_error = session.broker_error or self.broker_error
        self._state_changed.set()

    async def wait_until_subscribed(self) -> None:
        await self._wait_until(
            lambda: len(self._get_subscribed_nodes()) == len(self._nodes),
            "did not grant the agents' subscriptions",
            ignore_broker_errors=True,
        )
        self.broker_error = ""

    async def wait_until_disconnected(self) -> None:
        await self._wait_until(
            lambda: all(session.is_ended for session in self._sessions.values()),
            "was killed but did not close its connections",
            ignore_broker_errors=True,
        )

    async def collect_tokens(self, sent_count: int, now: int) -> None:
        """Wait for the broker's copies of this tick's `sent_count` tokens, and transmit them on the channel."""
        receiver_count = self._channel.vehicle_count - 1

        def has_all_copies() -> bool:
            messages = self._get_unsent_messages()
            return len(messages) == sent_count and all(len(message.copies) == receiver_count for message in messages)

        await self._wait_until(has_all_copies, "did not forward a token")
        self._transmit_messages(self._get_unsent_messages(), now)

    def collect_ready(self, now: int) -> None:
        """Transmit the tokens whose copies have all arrived, without waiting for the others."""
        subscribed = self._get_subscribed_nodes()
        messages = self._get_unsent_messages()
        self._transmit_messages(
            [message for message in messages if subscribed - {message.sender} <= message.copies.keys()], now
        )

    async def wait_for_activity(self, timeout_s: float) -> None:
        """Wait until a publish arrives or a session changes, or for `timeout_s`."""
        self._state_changed.clear()
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(timeout_s):
                await self._state_changed.wait()

    def _get_unsent_messages(self) -> list[_Message]:
        return list(itertools.chain.from_iterable(self._unsent_messages.values()))

    def _get_subscribed_nodes(self) -> set[int]:
        return {
            node
            for node, session in self._sessions.items()
            if session.subscriptions.has_granted_request and not session.is_ended
        }

    def _transmit_messages(self, messages: list[_Message], now: int) -> None:
        if not messages:
            return
        # The order in which different clients' publishes arrived must not affect the result.
        messages.sort(key=lambda message: (message.sender, message.packet_id))
        if receiver_count := self._channel.nodes - 1:
            for message in messages:
                message.pending_outcome_count = receiver_count if message.destination == BROADCAST else 1
                self._messages_in_flight[message.packet_id] = message
        transmitted = set(messages)
        self._unsent_messages = {
            key: remaining
            for key, unsent in self._unsent_messages.items()
            if (remaining := [message for message in unsent if message not in transmitted])
        }
        packets = create_packets(
            ids=[message.packet_id for message in messages],
            origins=[message.sender for message in messages],
            lengths=[len(message.payload) for message in messages],
            destinations=[message.destination for message in messages],
        )
        self._channel.send_packets(packets, now)

    def release_tokens(self, now: int, positions: FloatArray) -> tuple[IntArray, RecordArray]:
        """Forward the copies that are due at `now`.

        Args:
            now: The time in nanoseconds.
            positions: The nodes' world-frame positions in metres, shape [1, node, 3 or more].

        Returns:
            The number of copies forwarded to each node, and the channel's outcomes.
        """
        self._check_broker()
        forwarded_counts = np.zeros(self._channel.nodes, np.int64)
        outcomes = self._channel.advance_to(now, positions)
        completed_ids = []
        rows = outcomes[["packet_id", "receiver", "status", "corrupt_position"]].tolist()
        for packet_id, receiver, status, corrupt_position in rows:
            message = self._messages_in_flight[packet_id]
            if status <= DeliveryStatus.DUPLICATED and (copy := message.copies.get(receiver)):
                if corrupt_position >= 0:
                    copy = copy.replace_payload(flip_bit(copy.payload, corrupt_position))
                forwarded_counts[receiver] += self._forward_to_node(receiver, copy)
            elif (
                receiver == self._channel.vehicle_count and status == DeliveryStatus.DELIVERED and corrupt_position < 0
            ):
                self._station_messages.append((message.sender, message.payload))
            if status != DeliveryStatus.DUPLICATED:
                message.pending_outcome_count -= 1
                if not message.pending_outcome_count:
                    completed_ids.append(packet_id)
        for packet_id in completed_ids:  # Not earlier, because a duplicate follows its original.
            del self._messages_in_flight[packet_id]
        while self._foreign_publishes:  # From other clients of a shared broker. The agents reject them.
            receiver, publish = self._foreign_publishes.popleft()
            forwarded_counts[receiver] += self._forward_to_node(receiver, publish)
        return forwarded_counts, outcomes

    def pop_station_messages(self) -> list[tuple[int, bytes]]:
        """Remove and return the origin and payload of each intact token that has reached the ground station."""
        messages = self._station_messages
        self._station_messages = []
        return messages

    def drop_in_flight(self, now: int) -> RecordArray:
        """Drop every token in flight, as a broker crash does."""
        self._unsent_messages.clear()
        self._messages_in_flight.clear()
        return self._channel.drop_in_flight(now)

    def disconnect_clients(self) -> None:
        for session in self._sessions.values():
            session.close()

    def _forward_to_node(self, node: int, publish: Publish) -> bool:
        session = self._sessions[node]
        return not session.is_ended and session.forward_publish(publish, session.client)

    def _check_broker(self) -> None:
        if self.broker_error:
            raise BrokerLostError(f"the broker was lost: {self.broker_error}")

    async def _wait_until(
        self, condition: Callable[[], bool], timeout_message: str, ignore_broker_errors: bool = False
    ) -> None:
        try:
            async with asyncio.timeout(BROKER_TIMEOUT_S):
                while not condition():
                    if not ignore_broker_errors:
                        self._check_broker()
                    self._state_changed.clear()
                    await self._state_changed.wait()
        except TimeoutError:
            raise BrokerLostError(f"the broker {timeout_message} within {BROKER_TIMEOUT_S:g} s") from None
