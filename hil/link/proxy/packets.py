"""The subset of MQTT 3.1.1 and 5 that shaping needs: framing, topics, payloads and connection limits. No I/O."""

from dataclasses import dataclass, replace
from enum import IntEnum

CONNECT = 1
CONNACK = 2
PUBLISH = 3
PUBACK = 4
PUBREC = 5
PUBREL = 6
PUBCOMP = 7
SUBSCRIBE = 8
SUBACK = 9
UNSUBSCRIBE = 10
UNSUBACK = 11
PINGREQ = 12
PINGRESP = 13
DISCONNECT = 14
AUTH = 15

MQTT_5 = 5
PINGREQ_PACKET = b"\xc0\x00"
MAX_BODY_BYTES = 1_048_576
"""The limit on a packet's Remaining Length."""
MAX_HEADER_BYTES = 5
MAX_PACKET_ID = 65_535

NO_LOCAL_FLAG = 0x04
_WILL_FLAG = 0x04
_WILL_RETAIN_FLAG = 0x20

_SUBSCRIPTION_IDENTIFIER = 0x0B
_SERVER_KEEP_ALIVE = 0x13
_RECEIVE_MAXIMUM = 0x21
_TOPIC_ALIAS_MAXIMUM = 0x22
_TOPIC_ALIAS = 0x23
_USER_PROPERTY = 0x26
_MAXIMUM_PACKET_SIZE = 0x27
# Property identifiers by data type: MQTT 5, section 2.2.2.2.
_INTEGER_PROPERTY_BYTES = {
    **dict.fromkeys((0x01, 0x17, 0x19, 0x24, 0x25, 0x28, 0x29, 0x2A), 1),
    **dict.fromkeys((_SERVER_KEEP_ALIVE, _RECEIVE_MAXIMUM, _TOPIC_ALIAS_MAXIMUM, _TOPIC_ALIAS), 2),
    **dict.fromkeys((0x02, 0x11, 0x18, _MAXIMUM_PACKET_SIZE), 4),
}
_LENGTH_PREFIXED_PROPERTIES = {0x03, 0x08, 0x09, 0x12, 0x15, 0x16, 0x1A, 0x1C, 0x1F}


class ReasonCode(IntEnum):
    """MQTT 5 reason codes. Every value from UNSPECIFIED_ERROR up is a failure."""

    UNSPECIFIED_ERROR = 0x80
    MALFORMED_PACKET = 0x81
    PROTOCOL_ERROR = 0x82
    SERVER_UNAVAILABLE = 0x88
    TOPIC_ALIAS_INVALID = 0x94
    PACKET_TOO_LARGE = 0x95


class ProtocolError(ValueError):
    """The peer violated the protocol or the size limit. Only its own connection is closed."""

    def __init__(self, message: str, reason_code: ReasonCode = ReasonCode.MALFORMED_PACKET) -> None:
        super().__init__(message)
        self.reason_code = reason_code


class _TruncatedVarintError(ProtocolError):
    pass


def get_packet_type(packet: bytes | bytearray) -> int:
    return packet[0] >> 4


def _decode_varint(data: bytes | bytearray, offset: int) -> tuple[int, int]:
    """Return the variable byte integer at `offset`, and the offset after it."""
    value = 0
    for index in range(4):
        if offset + index >= len(data):
            raise _TruncatedVarintError(f"the variable byte integer at offset {offset} is truncated")
        value |= (data[offset + index] & 0x7F) << 7 * index
        if data[offset + index] < 0x80:
            return value, offset + index + 1
    raise ProtocolError(f"the variable byte integer at offset {offset} is longer than 4 bytes")


def encode_varint(value: int) -> bytes:
    return bytes([value]) if value < 0x80 else bytes([value & 0x7F | 0x80]) + encode_varint(value >> 7)


class Framer:
    """Splits a byte stream into packets, independently of chunk boundaries."""

    def __init__(self) -> None:
        self.buffer = bytearray()

    def append_data(self, data: bytes) -> None:
        self.buffer += data

    def pop_packet(self) -> bytes | None:
        """Remove and return the first packet, or return None while it is incomplete."""
        try:
            body_bytes, body_offset = _decode_varint(self.buffer, 1)
        except _TruncatedVarintError:
            return None
        if body_bytes > MAX_BODY_BYTES:
            raise ProtocolError(
                f"the packet body has {body_bytes:,} bytes; the limit is {MAX_BODY_BYTES:,}",
                ReasonCode.PACKET_TOO_LARGE,
            )
        end = body_offset + body_bytes
        if end > len(self.buffer):
            return None
        packet = bytes(self.buffer[:end])
        del self.buffer[:end]
        return packet


class Cursor:
    """Reads the fields of one packet's body in order."""

    def __init__(self, packet: bytes) -> None:
        self.packet = packet
        self.offset = _decode_varint(packet, 1)[1]

    def read_bytes(self, count: int) -> bytes:
        start = self.offset
        self.offset += count
        if self.offset > len(self.packet):
            raise ProtocolError(f"a {count}-byte field at offset {start} exceeds the {len(self.packet)}-byte packet")
        return self.packet[start : self.offset]

    def read_integer(self, byte_count: int) -> int:
        return int.from_bytes(self.read_bytes(byte_count))

    def read_binary(self) -> bytes:
        return self.read_bytes(self.read_integer(2))

    def read_string(self) -> str:
        try:
            return self.read_binary().decode()
        except UnicodeDecodeError as error:
            raise ProtocolError(f"the string that ends at offset {self.offset} is not UTF-8") from error

    def read_varint(self) -> int:
        value, self.offset = _decode_varint(self.packet, self.offset)
        return value

    def read_properties(self, protocol_level: int) -> dict[int, int]:
        """Return the fixed-size integer properties by identifier, and skip the others. Only MQTT 5 has any."""
        properties: dict[int, int] = {}
        if protocol_level != MQTT_5:
            return properties
        end = self.read_varint() + self.offset
        while self.offset < end:
            identifier = self.read_integer(1)
            if identifier in properties:
                raise ProtocolError(f"property 0x{identifier:02X} occurs twice", ReasonCode.PROTOCOL_ERROR)
            if identifier in _INTEGER_PROPERTY_BYTES:
                properties[identifier] = self.read_integer(_INTEGER_PROPERTY_BYTES[identifier])
            elif identifier in _LENGTH_PREFIXED_PROPERTIES:
                self.read_binary()
            elif identifier == _USER_PROPERTY:
                self.read_binary()
                self.read_binary()
            elif identifier == _SUBSCRIPTION_IDENTIFIER:
                self.read_varint()
            else:
                raise ProtocolError(f"property identifier 0x{identifier:02X} is unknown")
        if self.offset != end:
            raise ProtocolError(f"a property ends at offset {self.offset}, after its block's end at {end}")
        return properties


@dataclass(frozen=True, slots=True)
class ReceiveLimits:
    """What a peer accepts, as its CONNECT or CONNACK states."""

    max_packet_bytes: int | None = None
    max_topic_alias: int = 0
    max_unacknowledged: int = MAX_PACKET_ID
    """The Receive Maximum: how many QoS 1 and 2 messages may be unacknowledged."""


def _get_receive_limits(properties: dict[int, int]) -> ReceiveLimits:
    return ReceiveLimits(
        properties.get(_MAXIMUM_PACKET_SIZE),
        properties.get(_TOPIC_ALIAS_MAXIMUM, 0),
        properties.get(_RECEIVE_MAXIMUM, MAX_PACKET_ID),
    )


@dataclass(frozen=True, slots=True)
class Message:
    """An application message, apart from any connection."""

    topic: str
    payload: bytes
    qos: int = 0
    retain: bool = False
    properties: bytes = b""
    """Its encoded MQTT 5 properties, without their length."""


@dataclass(frozen=True, slots=True)
class Connect:
    protocol_level: int
    client_id: str
    keep_alive_s: int
    limits: ReceiveLimits
    will: Message | None = None


def parse_connect(packet: bytes) -> Connect:
    cursor = Cursor(packet)
    if get_packet_type(packet) != CONNECT or cursor.read_binary() not in (b"MQTT", b"MQIsdp"):
        raise ProtocolError("the first packet is not an MQTT CONNECT", ReasonCode.PROTOCOL_ERROR)
    protocol_level = cursor.read_integer(1) & 0x7F  # A bridge sets the high bit.
    flags = cursor.read_integer(1)
    keep_alive_s = cursor.read_integer(2)
    limits = _get_receive_limits(cursor.read_properties(protocol_level))
    client_id = cursor.read_string()
    will = None
    if flags & _WILL_FLAG:
        cursor.read_properties(protocol_level)
        will = Message(cursor.read_string(), cursor.read_binary(), flags >> 3 & 3, bool(flags & _WILL_RETAIN_FLAG))
    return Connect(protocol_level, client_id, keep_alive_s, limits, will)


@dataclass(frozen=True, slots=True)
class Connack:
    is_accepted: bool
    server_keep_alive_s: int | None
    limits: ReceiveLimits


def parse_connack(packet: bytes, protocol_level: int) -> Connack:
    cursor = Cursor(packet)
    is_accepted = cursor.read_bytes(2)[1] == 0
    # A broker without MQTT 5 refuses an MQTT 5 client with a 3.1.1 CONNACK, which has no property block.
    properties = cursor.read_properties(protocol_level) if is_accepted else {}
    return Connack(is_accepted, properties.get(_SERVER_KEEP_ALIVE), _get_receive_limits(properties))


def parse_filters(packet: bytes, protocol_level: int) -> tuple[int, list[tuple[str, int]]]:
    """Return the packet id of a SUBSCRIBE or UNSUBSCRIBE, and each topic filter with its options byte."""
    cursor = Cursor(packet)
    packet_id = cursor.read_integer(2)
    cursor.read_properties(protocol_level)
    option_bytes = int(get_packet_type(packet) == SUBSCRIBE)
    filters = []
    while cursor.offset < len(packet):
        topic_filter = cursor.read_string()
        filters.append((topic_filter, cursor.read_integer(option_bytes)))
    return packet_id, filters


def parse_suback(packet: bytes, protocol_level: int) -> tuple[int, list[bool]]:
    """Return the packet id, and whether the broker granted each topic filter."""
    cursor = Cursor(packet)
    packet_id = cursor.read_integer(2)
    cursor.read_properties(protocol_level)
    return packet_id, [code < ReasonCode.UNSPECIFIED_ERROR for code in packet[cursor.offset :]]


def strip_share_prefix(topic_filter: str) -> str:
    return topic_filter.split("/", 2)[-1] if topic_filter.startswith("$share/") else topic_filter


@dataclass(frozen=True, slots=True)
class Publish:
    packet: bytes
    topic: str
    """Resolved from the alias if the packet's topic name is empty."""
    payload: bytes
    qos: int
    packet_id: int
    topic_alias: int | None
    has_topic_name: bool

    def replace_payload(self, payload: bytes) -> Publish:
        """Return a copy with `payload`, which must have the length of the present payload."""
        return replace(self, packet=self.packet[: len(self.packet) - len(payload)] + payload, payload=payload)

    def to_message(self, protocol_level: int) -> Message:
        properties = b""
        if protocol_level == MQTT_5:
            cursor = Cursor(self.packet)
            cursor.read_binary()
            cursor.read_bytes(2 if self.qos else 0)
            properties = cursor.read_bytes(cursor.read_varint())
        return Message(self.topic, self.payload, self.qos, bool(self.packet[0] & 1), properties)

    def encode_with_topic_name(self) -> bytes:
        cursor = Cursor(self.packet)
        cursor.read_binary()
        body = encode_string(self.topic) + self.packet[cursor.offset :]
        return self.packet[:1] + encode_varint(len(body)) + body


def parse_publish(packet: bytes, protocol_level: int, aliases: dict[int, str], max_topic_alias: int) -> Publish:
    """Parse a PUBLISH, and resolve or define its topic alias.

    Args:
        packet: One complete packet.
        protocol_level: From the connection's CONNECT.
        aliases: The topics that the sender has defined on this connection, by alias. Updated in place.
        max_topic_alias: The receiver's Topic Alias Maximum.
    """
    cursor = Cursor(packet)
    qos = packet[0] >> 1 & 3
    if qos == 3:
        raise ProtocolError("the PUBLISH has QoS 3; the maximum is 2")
    topic_name = cursor.read_string()
    if "#" in topic_name or "+" in topic_name:
        raise ProtocolError(f"the topic name {topic_name[:100]!r} contains a wildcard")
    packet_id = cursor.read_integer(2) if qos else 0
    alias = cursor.read_properties(protocol_level).get(_TOPIC_ALIAS)
    topic = topic_name
    if alias is not None:
        if not 1 <= alias <= max_topic_alias:
            raise ProtocolError(
                f"topic alias {alias} is outside 1 to {max_topic_alias}", ReasonCode.TOPIC_ALIAS_INVALID
            )
        if topic_name:
            aliases[alias] = topic_name
        elif alias not in aliases:
            raise ProtocolError(f"topic alias {alias} is not defined", ReasonCode.TOPIC_ALIAS_INVALID)
        topic = aliases[alias]
    if not topic:
        raise ProtocolError("the PUBLISH has neither a topic name nor a topic alias", ReasonCode.PROTOCOL_ERROR)
    return Publish(packet, topic, packet[cursor.offset :], qos, packet_id, alias, bool(topic_name))


def encode_packet(packet_type: int, body: bytes = b"", flags: int = 0) -> bytes:
    return bytes([packet_type << 4 | flags]) + encode_varint(len(body)) + body


def encode_string(text: str) -> bytes:
    data = text.encode()
    return len(data).to_bytes(2) + data


def encode_properties(properties: bytes, protocol_level: int) -> bytes:
    """Return the property block for the encoded `properties`. Only MQTT 5 has one."""
    return encode_varint(len(properties)) + properties if protocol_level == MQTT_5 else b""


def encode_publish(message: Message, packet_id: int, protocol_level: int) -> bytes:
    """`packet_id` is not used at QoS 0."""
    header = encode_string(message.topic) + (packet_id.to_bytes(2) if message.qos else b"")
    body = header + encode_properties(message.properties, protocol_level) + message.payload
    return encode_packet(PUBLISH, body, message.qos << 1 | message.retain)


def encode_unavailable_connack(protocol_level: int) -> bytes:
    if protocol_level == MQTT_5:
        return bytes([CONNACK << 4, 3, 0, ReasonCode.SERVER_UNAVAILABLE, 0])
    return bytes([CONNACK << 4, 2, 0, 3])


def encode_disconnect(reason_code: ReasonCode) -> bytes:
    """MQTT 5 only: a 3.1.1 server closes the connection without a packet."""
    return bytes([DISCONNECT << 4, 1, reason_code])


def encode_negative_acknowledgement(publish: Publish) -> bytes:
    """Return the MQTT 5 PUBACK or PUBREC that ends the exchange of a QoS 1 or 2 `publish` with an error."""
    packet_type = PUBACK if publish.qos == 1 else PUBREC
    return bytes([packet_type << 4, 3, *publish.packet_id.to_bytes(2), ReasonCode.UNSPECIFIED_ERROR])
