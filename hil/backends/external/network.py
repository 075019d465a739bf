"""Carries the programs' MQTT messages from one vehicle's broker to the others, through the channel model."""

import asyncio
import itertools
import random
from dataclasses import dataclass, replace

import numpy as np

from firmware_bridge.arrays import FloatArray, RecordArray
from hil.backends.external.clock import RealTimeClock
from hil.backends.external.mqtt_session import estimate_memory_bytes
from hil.backends.external.vehicle_broker import VehicleBroker
from hil.link.channel.factory import create_channel
from hil.link.channel.model import Channel, make_receiver_mask
from hil.link.channel.records import DELIVERY, DELIVERY_STATUS_NAMES, NEVER, SECOND, DeliveryStatus
from hil.link.codec import flip_bit
from hil.link.proxy.fragments import QUEUE_FRAMES, Fragmenter, OutgoingMessage
from hil.link.proxy.packets import Message
from hil.link.proxy.session import MAX_HELD_BYTES
from hil.recording.recorder import PublishedMessage
from hil.scenario.agent_protocol import REPORTS_TOPIC
from hil.scenario.link_profile import LinkProfile
from hil.scenario.schema import Scenario


@dataclass(slots=True)
class _Transmission:
    sender: int
    message: Message
    pending_count: int
    """The receivers that have no outcome yet."""


class AgentNetwork:
    """A `LinkStatistics` that counts messages, not frames. Times are nanoseconds since tick 0.

    With a clock, a message enters the channel when it is published, and arrives when it is due. Without one it waits
    for `flush_outboxes`, so that the order in which programs are scheduled does not change the channel's draws.
    """

    def __init__(self, scenario: Scenario, brokers: list[VehicleBroker]) -> None:
        self._channel = create_channel(scenario, scenario.seed, QUEUE_FRAMES)
        self._fragmenter = Fragmenter(self._channel)
        self._brokers = brokers
        self._station_node = scenario.vehicles if scenario.ground_station else None
        self._station_messages: list[tuple[int, Message]] = []
        self._truth = np.zeros((1, scenario.vehicles, 6))
        self._clock: RealTimeClock | None = None
        self._timer: asyncio.Handle | None = None
        self._time = 0
        self._outboxes: list[list[Message]] = [[] for _ in brokers]
        self._held_bytes = [0] * len(brokers)
        self._last_messages: dict[int, Message] = {}
        self._babble_generator = random.Random(scenario.seed)
        self._message_ids = itertools.count()
        self._transmissions: dict[int, _Transmission] = {}
        self._sent_count = 0
        self._status_counts = np.zeros(len(DeliveryStatus), np.int64)
        self._deliveries: list[RecordArray] = []
        self._published: list[PublishedMessage] = []

    @property
    def channel(self) -> Channel:
        return self._channel

    @property
    def airtime_s(self) -> FloatArray:
        return self._channel.airtime_s

    def compute_metrics(self) -> dict[str, FloatArray]:
        counts = {
            "tokens_sent": self._sent_count,
            "tokens_delivered": self._status_counts[DeliveryStatus.DELIVERED],
            "tokens_dropped": self._status_counts[DeliveryStatus.LOST :].sum(),
        }
        return self._channel.compute_metrics() | {name: np.array([count], float) for name, count in counts.items()}

    def count_drops(self) -> dict[str, int]:
        counts = zip(DeliveryStatus, self._status_counts.tolist(), strict=True)
        return {
            DELIVERY_STATUS_NAMES[status]: count for status, count in counts if count and status >= DeliveryStatus.LOST
        }

    def has_waiting_message(self, sender: int) -> bool:
        return bool(self._outboxes[sender])

    def set_clock(self, clock: RealTimeClock | None) -> None:
        self._clock = clock
        if self._timer:
            self._timer.cancel()

    def send_message(self, sender: int, message: Message) -> None:
        self._last_messages[sender] = message
        if self._held_bytes[sender] >= MAX_HELD_BYTES:
            self._sent_count += 1
            self._status_counts[DeliveryStatus.REPLACED] += len(self._list_receivers(sender, message))
            return
        self._held_bytes[sender] += estimate_memory_bytes(message)
        self._outboxes[sender].append(message)
        if self._clock:
            self._advance_channel(self._clock.get_time())
            self.flush_outboxes()

    def send_babble(self, sender: int) -> None:
        """Send random bytes in the form of the sender's last message, if it has sent one."""
        if message := self._last_messages.get(sender):
            self.send_message(sender, Message(message.topic, self._babble_generator.randbytes(len(message.payload))))

    def log_message(self, sender: int, message: Message) -> None:
        """Add `message` to the result of `pop_published`."""
        self._published.append(PublishedMessage(sender + 1, self._time / SECOND, message.topic, message.payload))

    def begin_tick(self, tick_time: int, truth: FloatArray, profile: LinkProfile) -> None:
        """Deliver what is due, with the vehicles at `truth`, [1, vehicle, 6]. Then apply `profile`."""
        self._truth = truth
        self._advance_channel(self._clock.get_time() if self._clock else tick_time)
        self._channel.set_profile(profile)
        self._schedule_advance()

    def flush_outboxes(self) -> None:
        for sender, outbox in enumerate(self._outboxes):
            for message in outbox:
                self._transmit_message(sender, message)
            outbox.clear()
        self._schedule_advance()

    def drop_in_flight(self) -> None:
        self.flush_outboxes()
        self._apply_outcomes(self._fragmenter.drop_in_flight(self._time))

    def pop_deliveries(self, start_time: int) -> RecordArray:
        """Return the `DELIVERY` records since the last call, with their times counted from `start_time`."""
        deliveries = np.concatenate([np.empty(0, DELIVERY), *self._deliveries], dtype=DELIVERY)
        self._deliveries.clear()
        deliveries["sent"] -= start_time
        deliveries["due"] -= start_time
        return deliveries

    def pop_published(self) -> list[PublishedMessage]:
        published = self._published
        self._published = []
        return published

    def pop_station_messages(self) -> list[tuple[int, Message]]:
        """Remove and return each intact message that has reached the ground station, with its sender's index."""
        messages = self._station_messages
        self._station_messages = []
        return messages

    def _list_receivers(self, sender: int, message: Message) -> list[int]:
        return [
            receiver
            for receiver, broker in enumerate(self._brokers)
            if receiver != sender and (message.retain or broker.has_subscriber(message.topic))
        ]

    def _transmit_message(self, sender: int, message: Message) -> None:
        receivers = self._list_receivers(sender, message)
        if self._station_node is not None and message.topic == REPORTS_TOPIC:
            receivers.append(self._station_node)
        message_id = next(self._message_ids)
        if receivers:
            self._transmissions[message_id] = _Transmission(sender, message, len(receivers))
        else:
            self._held_bytes[sender] -= estimate_memory_bytes(message)
        self._sent_count += 1
        self.log_message(sender, message)
        # MQTT 5 properties can carry a program's data too.
        billed_bytes = len(message.payload) + len(message.properties)
        outgoing = OutgoingMessage(message_id, make_receiver_mask(receivers), billed_bytes, message.qos > 0)
        self._fragmenter.send_message(sender, outgoing, self._time)

    def _schedule_advance(self) -> None:
        if self._timer:
            self._timer.cancel()
        if self._clock and self._channel.next_event < NEVER:
            delay_s = (self._channel.next_event - self._clock.get_time()) / SECOND / self._clock.speed
            self._timer = asyncio.get_running_loop().call_later(delay_s, self._handle_timer, self._clock)

    def _handle_timer(self, clock: RealTimeClock) -> None:
        self._advance_channel(clock.get_time())
        self._schedule_advance()

    def _advance_channel(self, now: int) -> None:
        self._time = max(self._time, now)
        self._apply_outcomes(self._fragmenter.advance_to(self._time, self._truth))

    def _apply_outcomes(self, records: RecordArray) -> None:
        if not len(records):
            return
        self._deliveries.append(records)
        self._status_counts += np.bincount(
            records["status"][records["receiver"] < len(self._brokers)], minlength=len(DeliveryStatus)
        )
        message: Message
        for message_id, sender, receiver, status, corrupt_position in records[
            ["packet_id", "sender", "receiver", "status", "corrupt_position"]
        ].tolist():
            if status != DeliveryStatus.DUPLICATED:  # A duplicate directly follows its original.
                message = self._resolve_receiver(message_id)
                if corrupt_position >= 0:
                    message = replace(message, payload=flip_bit(message.payload, corrupt_position))
            if receiver == self._station_node:
                if status == DeliveryStatus.DELIVERED and corrupt_position < 0:
                    self._station_messages.append((sender, message))
            elif status < DeliveryStatus.LOST:
                self._brokers[receiver].deliver_message(message)

    def _resolve_receiver(self, message_id: int) -> Message:
        transmission = self._transmissions[message_id]
        transmission.pending_count -= 1
        if not transmission.pending_count:
            del self._transmissions[message_id]
            self._held_bytes[transmission.sender] -= estimate_memory_bytes(transmission.message)
        return transmission.message
