"""Shaping on the wall clock, for any MQTT client.

Each client is one radio. A message is billed once, and crosses the link to each proxied subscriber with independent
loss: it is forwarded to the broker immediately, and the broker's copies are held here. Without a proxied subscriber,
the broker is the receiver. A message from any other source crosses the link from the broker's radio.
"""

import asyncio
import functools
import itertools
import time
from collections import Counter
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hil.link.channel.model import Channel, make_receiver_mask
from hil.link.channel.records import DELIVERY_STATUS_NAMES, NEVER, SECOND, DeliveryStatus
from hil.link.codec import flip_bit
from hil.link.proxy.control import ControlChannel, ControlStream
from hil.link.proxy.deliveries import CopyMatcher, Delivery
from hil.link.proxy.fragments import QUEUE_FRAMES, Fragmenter, OutgoingMessage
from hil.link.proxy.packets import Publish
from hil.link.proxy.session import Session
from hil.link.relay.channel import RelayChannel
from hil.scenario.link_profile import MAX_RADIOS, LinkProfile

_BROKER_NODE = MAX_RADIOS
_NODE_COUNT = MAX_RADIOS + 1
# The broker withholds a QoS 1 or 2 copy while the subscriber's earlier ones are unacknowledged.
_RELIABLE_COPY_TIMEOUT = 120 * SECOND
_COPY_TIMEOUT = 10 * SECOND
# Short, because a message from an unproxied client cannot be told from an identical earlier one.
_UNPROXIED_COPY_TIMEOUT = SECOND // 10


@dataclass(slots=True)
class _Transmission:
    publisher: Session | None
    packet_bytes: int
    pending_deliveries: dict[int, Delivery]
    """By receiver node."""

    def is_abandoned(self) -> bool:
        return all(
            delivery.session.is_closed if delivery.is_to_broker else delivery.session.is_ended
            for delivery in self.pending_deliveries.values()
        )


class WallClockShaper:
    def __init__(self, profile: LinkProfile, seed: int) -> None:
        self._channel = (RelayChannel if profile.relay else Channel)(profile, seed, _NODE_COUNT, QUEUE_FRAMES)
        self._control = ControlChannel(profile, seed, _NODE_COUNT, self._get_time, self._update_channels)
        self._fragmenter = Fragmenter(self._channel)
        self._matcher = CopyMatcher()
        self._positions = np.zeros((1, _NODE_COUNT, 6))
        self._nodes: dict[Session, int] = {}
        self._transmissions: dict[int, _Transmission] = {}
        self._message_ids = itertools.count()
        self._counts: Counter[str] = Counter()
        self._drop_counts: Counter[str] = Counter()
        self._get_subscribers = functools.lru_cache(4096)(self._find_subscribers)
        self._loop = asyncio.get_running_loop()
        self._timer: asyncio.Handle | None = None
        self._is_update_scheduled = False
        self._compile_kernels(profile)
        self._start_time = time.monotonic_ns()

    def get_counters(self) -> dict[str, Any]:
        """`sent` counts messages. `delivered` and `dropped` count copies, for each receiver."""
        return {
            "clients": len(self._nodes),
            "sent": self._counts["sent"],
            "delivered": self._counts["delivered"],
            "dropped": self._drop_counts.total(),
            "dropped_by_cause": dict(self._drop_counts),
            "duplicated": self._counts["duplicated"],
            "bytes_on_air": int(self._channel.compute_metrics()["bytes_on_air"][0]),
            "malformed_clients": self._counts["malformed_clients"],
            "broker_errors": self._counts["broker_errors"],
        }

    def admit_session(self, session: Session) -> bool:
        # A radio that still transmits a disconnected client's fragments is not free.
        free_nodes = set(range(MAX_RADIOS)) - set(self._nodes.values()) - self._fragmenter.backlogs.keys()
        if not free_nodes:
            return False
        node = min(free_nodes)
        self._nodes[session] = node
        session.send_uplink = ControlStream(self._control, session, node, _BROKER_NODE).send_packet
        session.send_downlink = ControlStream(self._control, session, _BROKER_NODE, node).send_packet
        self.handle_session_change(session)
        return True

    def handle_session_change(self, session: Session) -> None:
        if session.is_ended:
            self._counts["malformed_clients"] += bool(session.client_error)
            self._counts["broker_errors"] += bool(session.broker_error)
            if session in self._nodes:
                self._channel.abandon_receiver(self._nodes.pop(session))
                self._schedule_update()
        self._get_subscribers.cache_clear()
        self._channel.set_radio_count(max(self._nodes.values(), default=0) + 1)
        if isinstance(self._channel, RelayChannel):
            self._channel.set_relays(np.isin(np.arange(_NODE_COUNT), list(self._nodes.values()))[None])

    def handle_client_publish(self, session: Session, publish: Publish) -> None:
        subscribers, receivers = self._get_subscribers(publish.topic, session)
        if not subscribers:
            session.pending_publish_count += 1
            delivery = Delivery(session, is_to_broker=True, copies=[publish])
            self._transmit_message(session, publish, {_BROKER_NODE: delivery}, receivers)
            return
        now = self._get_time()
        if session.pending_publish_count:
            self._advance_messages(now)  # This message must not overtake one that is already due.
        if not session.forward_publish(publish, session.upstream):
            self._drop_counts[DELIVERY_STATUS_NAMES[DeliveryStatus.TOO_LARGE]] += 1
            return
        timeout = _RELIABLE_COPY_TIMEOUT if publish.qos else _COPY_TIMEOUT
        deliveries = {}
        for subscriber, match_count in subscribers.items():
            delivery = Delivery(subscriber)
            deliveries[self._nodes[subscriber]] = delivery
            self._matcher.expect_copies(delivery, publish, 1, now, timeout, is_first_copy=True)
            self._matcher.expect_copies(delivery, publish, match_count - 1, now, timeout, is_first_copy=False)
        self._transmit_message(session, publish, deliveries, receivers)

    def handle_broker_publish(self, session: Session, publish: Publish) -> None:
        if session.is_ended:
            return
        now = self._get_time()
        session.hold_packet(session.upstream, len(publish.packet))
        if delivery := self._matcher.match_copy(session, publish, now):
            if self._is_update_scheduled:
                self._advance_messages(now)  # This copy must not overtake a message that is already due.
            delivery.copies.append(publish)
            self._forward_copies(delivery)
            return
        delivery = Delivery(session, copies=[publish])
        subscribers, _ = self._get_subscribers(publish.topic, None)
        extra_count = subscribers.get(session, 1) - 1
        self._matcher.expect_copies(delivery, publish, extra_count, now, _UNPROXIED_COPY_TIMEOUT, is_first_copy=False)
        node = self._nodes[session]
        self._transmit_message(None, publish, {node: delivery}, make_receiver_mask([node]))

    def _find_subscribers(self, topic: str, publisher: Session | None) -> tuple[dict[Session, int], NDArray[np.uint64]]:
        """Return each proxied subscriber's number of matching filters, and the mask of the receiver nodes."""
        subscribers = {
            session: match_count
            for session in self._nodes
            if (match_count := session.subscriptions.count_matches(topic, is_own_message=session is publisher))
        }
        return subscribers, make_receiver_mask([self._nodes[session] for session in subscribers] or [_BROKER_NODE])

    def _transmit_message(
        self,
        publisher: Session | None,
        publish: Publish,
        deliveries: dict[int, Delivery],
        receivers: NDArray[np.uint64],
    ) -> None:
        sender = self._nodes[publisher] if publisher else _BROKER_NODE
        now = self._get_time()
        if publisher:
            publisher.hold_packet(publisher.client, len(publish.packet))
        if self._channel.is_full(sender):
            self._advance_messages(now)  # Otherwise a frame whose transmission is due could be replaced.
        message_id = next(self._message_ids)
        transmission = _Transmission(publisher, len(publish.packet), deliveries)
        self._transmissions[message_id] = transmission
        self._counts["sent"] += 1
        message = OutgoingMessage(
            message_id, receivers, len(publish.payload), publish.qos > 0, transmission.is_abandoned
        )
        self._fragmenter.send_message(sender, message, now)
        self._schedule_update()

    def _get_time(self) -> int:
        return time.monotonic_ns() - self._start_time

    def _schedule_update(self) -> None:
        if not self._is_update_scheduled:
            self._is_update_scheduled = True
            self._loop.call_soon(self._update_channels)

    def _update_channels(self) -> None:
        """Messages are advanced first, so that a control packet does not overtake one that is due."""
        self._is_update_scheduled = False
        if self._timer:
            self._timer.cancel()
        now = self._get_time()
        self._advance_messages(now)
        self._control.advance_time(now, self._positions)
        self._matcher.remove_expired(now)
        next_event = min(self._channel.next_event, self._control.channel.next_event)
        if next_event < NEVER:
            self._timer = self._loop.call_at((self._start_time + next_event) / SECOND, self._update_channels)

    def _advance_messages(self, now: int) -> None:
        records = self._fragmenter.advance_to(now, self._positions)
        if not len(records):
            return
        outcomes = list(
            zip(
                *(records[name].tolist() for name in ("packet_id", "receiver", "status", "corrupt_position")),
                strict=True,
            )
        )
        for index, (message_id, receiver, status, corrupt_position) in enumerate(outcomes):
            if status == DeliveryStatus.DUPLICATED:
                continue
            is_duplicated = index + 1 < len(outcomes) and outcomes[index + 1][2] == DeliveryStatus.DUPLICATED
            transmission = self._transmissions[message_id]
            delivery = transmission.pending_deliveries.pop(receiver)
            delivery.outcome = DeliveryStatus.DUPLICATED if is_duplicated else status, corrupt_position
            self._forward_copies(delivery)
            if not transmission.pending_deliveries:
                del self._transmissions[message_id]
                if publisher := transmission.publisher:
                    publisher.release_packet(publisher.client, transmission.packet_bytes)

    def _forward_copies(self, delivery: Delivery) -> None:
        if delivery.outcome is None:
            return
        session = delivery.session
        for publish in delivery.copies:
            if drop_cause := self._apply_outcome(delivery, publish, *delivery.outcome):
                self._drop_counts[drop_cause] += 1
            else:
                self._counts["delivered"] += 1
            if delivery.is_to_broker:
                session.complete_pending_publish()
            else:
                session.release_packet(session.upstream, len(publish.packet))
        delivery.copies.clear()

    def _apply_outcome(self, delivery: Delivery, publish: Publish, status: int, corrupt_position: float) -> str | None:
        """Forward or drop one copy. Return the cause of a drop, or None."""
        session = delivery.session
        if publish.qos:
            status = DeliveryStatus.DELIVERED
        elif corrupt_position >= 0:
            publish = publish.replace_payload(flip_bit(publish.payload, corrupt_position))
        if status > DeliveryStatus.DUPLICATED:
            return DELIVERY_STATUS_NAMES[status]
        # A client that does not read loses its QoS 0 messages, which bounds the write buffer.
        if not delivery.is_to_broker and (session.is_ended or (session.client.is_write_paused and not publish.qos)):
            return "unread"
        destination = session.upstream if delivery.is_to_broker else session.client
        if not session.forward_publish(publish, destination):
            return DELIVERY_STATUS_NAMES[DeliveryStatus.TOO_LARGE]
        if status == DeliveryStatus.DUPLICATED:
            session.forward_publish(publish, destination)
            self._counts["duplicated"] += 1
        return None

    def _compile_kernels(self, profile: LinkProfile) -> None:
        """Compile before the first client connects, so that its first message is not delayed."""
        channel = type(self._channel)(profile, 0, 2)
        channel.send_frame(0, make_receiver_mask([1]), 0, 1, 0, 0, False)
        channel.advance_to(0, self._positions[:, :2])
        channel.drop_in_flight(0)
