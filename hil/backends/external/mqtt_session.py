"""The server's side of one MQTT 3.1.1 or 5 connection."""

import contextlib
import secrets
import socket
from collections import deque
from dataclasses import replace
from typing import Protocol

from paho.mqtt.client import topic_matches_sub

from hil.link.proxy import packets
from hil.link.proxy.endpoint import END_OF_STREAM, Endpoint
from hil.link.proxy.packets import Message, ProtocolError, ReasonCode

MAX_FILTER_COUNT = 10_000
MAX_UNREAD_BYTES = 16_777_216
_MESSAGE_OVERHEAD_BYTES = 200  # Added for each message, so that the number of empty ones is bounded too.
_QOS_MASK = 0x03
_RETAIN_AS_PUBLISHED_FLAG = 0x08
_RETAINED_ONLY_IF_NEW_FLAG = 0x10
_NO_RETAINED_FLAG = 0x20
_PUBREL_FLAGS = 0x02
_DISCONNECT_WITH_WILL = b"\x04"
_ASSIGNED_CLIENT_IDENTIFIER = b"\x12"
_NO_SUBSCRIPTION_IDENTIFIERS = b"\x29\x00"
_NO_SHARED_SUBSCRIPTIONS = b"\x2a\x00"


def estimate_memory_bytes(message: Message) -> int:
    return len(message.topic) + len(message.payload) + len(message.properties) + _MESSAGE_OVERHEAD_BYTES


class Broker(Protocol):
    def admit_session(self, session: MqttSession) -> bool: ...

    def remove_session(self, session: MqttSession) -> None: ...

    def handle_publish(self, session: MqttSession, message: Message) -> None: ...

    def list_retained(self, topic_filter: str) -> list[Message]: ...

    def handle_subscription_change(self) -> None: ...


class MqttSession:
    """A clean session, which ends with its connection. `endpoint` is its asyncio protocol."""

    def __init__(self, broker: Broker) -> None:
        self.endpoint = Endpoint(self._process_input, self._write_pending)
        self.connect: packets.Connect | None = None
        self.error = ""
        """The client's protocol error, if that closed the connection."""
        self.is_closed = False
        self._broker = broker
        self._protocol_level = 0
        self._will: Message | None = None
        self._options_by_filter: dict[str, int] = {}
        self._pending: deque[Message] = deque()
        self._pending_bytes = 0
        self._last_packet_id = 0
        self._unacknowledged_ids: set[int] = set()
        self._awaits_pubrec = False
        self._unreleased_ids: set[int] = set()

    def match_topic(self, topic: str, is_own_message: bool = False) -> list[int]:
        """Return the options byte of each subscription that matches `topic`."""
        return [
            options
            for topic_filter, options in self._options_by_filter.items()
            if not (is_own_message and options & packets.NO_LOCAL_FLAG) and topic_matches_sub(topic_filter, topic)
        ]

    def send_matching(self, message: Message, matches: list[int]) -> None:
        """Send one copy of `message` for all of its `matches`, which `match_topic` returned."""
        qos = min(message.qos, max(options & _QOS_MASK for options in matches))
        retain = message.retain and any(options & _RETAIN_AS_PUBLISHED_FLAG for options in matches)
        self._send_message(replace(message, qos=qos, retain=retain))

    def close(self, publishes_will: bool = True) -> None:
        if self.is_closed:
            return
        self.is_closed = True
        self.endpoint.discard_input()
        self.endpoint.close()
        self._broker.remove_session(self)
        if self._will and publishes_will:
            self._broker.handle_publish(self, self._will)

    def _send_message(self, message: Message) -> None:
        """A client that does not read loses the messages past MAX_UNREAD_BYTES."""
        if self._pending_bytes < MAX_UNREAD_BYTES:
            self._pending.append(message)
            self._pending_bytes += estimate_memory_bytes(message)
            self._write_pending()

    def _write_pending(self) -> None:
        """Clients act on a QoS 2 message at its PUBREL, so later messages wait for that and stay in order."""
        endpoint = self.endpoint
        while self._pending and not (self._awaits_pubrec or endpoint.is_write_paused):
            if self._pending[0].qos and len(self._unacknowledged_ids) >= endpoint.limits.max_unacknowledged:
                return
            message = self._pending.popleft()
            self._pending_bytes -= estimate_memory_bytes(message)
            packet_id = self._allocate_packet_id() if message.qos else 0
            packet = packets.encode_publish(message, packet_id, self._protocol_level)
            if len(packet) <= (endpoint.limits.max_packet_bytes or len(packet)):
                if message.qos:
                    self._unacknowledged_ids.add(packet_id)
                self._awaits_pubrec = message.qos == 2
                endpoint.write_packet(packet)

    def _allocate_packet_id(self) -> int:
        while True:
            self._last_packet_id = self._last_packet_id % packets.MAX_PACKET_ID + 1
            if self._last_packet_id not in self._unacknowledged_ids:
                return self._last_packet_id

    def _process_input(self) -> None:
        self._acknowledge_segments()
        try:
            for packet in self.endpoint.read_packets(lambda _: False):
                if packet == END_OF_STREAM:
                    self.close()
                elif self.connect is None:
                    self._handle_connect(packet)
                else:
                    self._handle_packet(packet)
        except ProtocolError as error:
            self.error = str(error)
            if self._protocol_level == packets.MQTT_5:
                self.endpoint.write_packet(packets.encode_disconnect(error.reason_code))
            self.close()

    def _acknowledge_segments(self) -> None:
        """Most clients leave Nagle's algorithm on, and a delayed TCP acknowledgement then holds a message for 40 ms."""
        if self.endpoint.transport and hasattr(socket, "TCP_QUICKACK"):
            with contextlib.suppress(OSError):
                self.endpoint.transport.get_extra_info("socket").setsockopt(socket.IPPROTO_TCP, socket.TCP_QUICKACK, 1)

    def _handle_connect(self, packet: bytes) -> None:
        connect = packets.parse_connect(packet)
        if will := connect.will:
            # Parsing it as a PUBLISH applies the same rules to its topic and QoS.
            packets.parse_publish(
                packets.encode_publish(will, 1, connect.protocol_level), connect.protocol_level, {}, 0
            )
        properties = _NO_SUBSCRIPTION_IDENTIFIERS + _NO_SHARED_SUBSCRIPTIONS
        if not connect.client_id:
            connect = replace(connect, client_id=secrets.token_hex(8))
            properties += _ASSIGNED_CLIENT_IDENTIFIER + packets.encode_string(connect.client_id)
        self.connect = connect
        self.endpoint.limits = connect.limits
        self._protocol_level = connect.protocol_level
        if self._broker.admit_session(self):
            self._will = will
            self._write_packet(packets.CONNACK, bytes(2) + packets.encode_properties(properties, self._protocol_level))
        else:
            self.endpoint.write_packet(packets.encode_unavailable_connack(self._protocol_level))
            self.close()

    def _handle_packet(self, packet: bytes) -> None:
        match packet_type := packets.get_packet_type(packet):
            case packets.PUBLISH:
                self._handle_publish(packet)
            case packets.PUBACK | packets.PUBREC | packets.PUBREL | packets.PUBCOMP:
                self._handle_acknowledgement(packet_type, packet)
            case packets.SUBSCRIBE:
                self._handle_subscribe(packet)
            case packets.UNSUBSCRIBE:
                self._handle_unsubscribe(packet)
            case packets.PINGREQ:
                self._write_packet(packets.PINGRESP)
            case packets.DISCONNECT:
                self.close(publishes_will=packet.startswith(_DISCONNECT_WITH_WILL, packets.Cursor(packet).offset))
            case _:
                raise ProtocolError(f"packet type {packet_type} is not expected", ReasonCode.PROTOCOL_ERROR)

    def _handle_publish(self, packet: bytes) -> None:
        publish = packets.parse_publish(packet, self._protocol_level, {}, max_topic_alias=0)
        is_retransmission = publish.qos == 2 and publish.packet_id in self._unreleased_ids
        if publish.qos == 1:
            self._write_packet(packets.PUBACK, publish.packet_id.to_bytes(2))
        elif publish.qos == 2:
            self._unreleased_ids.add(publish.packet_id)
            self._write_packet(packets.PUBREC, publish.packet_id.to_bytes(2))
        if not is_retransmission:
            self._broker.handle_publish(self, publish.to_message(self._protocol_level))

    def _handle_acknowledgement(self, packet_type: int, packet: bytes) -> None:
        cursor = packets.Cursor(packet)
        packet_id = cursor.read_integer(2)
        is_rejected = cursor.offset < len(packet) and cursor.read_integer(1) >= ReasonCode.UNSPECIFIED_ERROR
        if packet_type == packets.PUBREL:
            self._unreleased_ids.discard(packet_id)
            self._write_packet(packets.PUBCOMP, packet_id.to_bytes(2))
            return
        if packet_type == packets.PUBREC:
            self._awaits_pubrec = False
        if packet_type == packets.PUBREC and not is_rejected:
            self._write_packet(packets.PUBREL, packet_id.to_bytes(2), _PUBREL_FLAGS)
        else:
            self._unacknowledged_ids.discard(packet_id)
        self._write_pending()

    def _handle_subscribe(self, packet: bytes) -> None:
        packet_id, filters = packets.parse_filters(packet, self._protocol_level)
        reason_codes = bytearray()
        retained = []
        for topic_filter, options in filters:
            qos = options & _QOS_MASK
            is_new = topic_filter not in self._options_by_filter
            is_full = is_new and len(self._options_by_filter) >= MAX_FILTER_COUNT
            if qos == 3 or is_full or not _is_supported_filter(topic_filter):
                reason_codes.append(ReasonCode.UNSPECIFIED_ERROR)
                continue
            reason_codes.append(qos)
            self._options_by_filter[topic_filter] = options
            if not options & _NO_RETAINED_FLAG and (is_new or not options & _RETAINED_ONLY_IF_NEW_FLAG):
                messages = self._broker.list_retained(topic_filter)
                retained += [replace(message, qos=min(message.qos, qos)) for message in messages]
        self._broker.handle_subscription_change()
        self._write_response(packets.SUBACK, packet_id, bytes(reason_codes))
        for message in retained:
            self._send_message(message)

    def _handle_unsubscribe(self, packet: bytes) -> None:
        packet_id, filters = packets.parse_filters(packet, self._protocol_level)
        for topic_filter, _ in filters:
            self._options_by_filter.pop(topic_filter, None)
        self._broker.handle_subscription_change()
        reason_code_count = len(filters) if self._protocol_level == packets.MQTT_5 else 0
        self._write_response(packets.UNSUBACK, packet_id, bytes(reason_code_count))

    def _write_response(self, packet_type: int, packet_id: int, reason_codes: bytes) -> None:
        properties = packets.encode_properties(b"", self._protocol_level)
        self._write_packet(packet_type, packet_id.to_bytes(2) + properties + reason_codes)

    def _write_packet(self, packet_type: int, body: bytes = b"", flags: int = 0) -> None:
        self.endpoint.write_packet(packets.encode_packet(packet_type, body, flags))


def _is_supported_filter(topic_filter: str) -> bool:
    levels = topic_filter.split("/")
    has_misplaced_wildcard = "#" in levels[:-1] or any(len(level) > 1 and {"#", "+"} & set(level) for level in levels)
    return bool(topic_filter) and levels[0] != "$share" and not has_misplaced_wildcard
