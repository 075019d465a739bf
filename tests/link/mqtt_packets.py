"""MQTT encoders for tests that need control over each byte."""

from paho.mqtt.packettypes import PacketTypes
from paho.mqtt.properties import Properties, VariableByteIntegers


def encode_packet(first_byte, body=b""):
    return bytes([first_byte]) + VariableByteIntegers.encode(len(body)) + body


def encode_string(text):
    return len(text.encode()).to_bytes(2) + text.encode()


def encode_properties(packet_type, values):
    """`values` is None for MQTT 3.1.1, which has no property block."""
    if values is None:
        return b""
    properties = Properties(packet_type)
    for name, value in values.items():
        setattr(properties, name, value)
    return properties.pack()


def encode_connect(client_id, protocol_level, keep_alive_s=60, properties=None, will_topic=None):
    is_version_5 = protocol_level == 5
    body = encode_string("MQTT") + bytes([protocol_level, 0x06 if will_topic else 0x02]) + keep_alive_s.to_bytes(2)
    body += encode_properties(PacketTypes.CONNECT, (properties or {}) if is_version_5 else None)
    body += encode_string(client_id)
    if will_topic:
        body += b"\0" * is_version_5 + encode_string(will_topic) + encode_string("offline")
    return encode_packet(0x10, body)


def encode_publish(topic, payload, qos=0, properties=None):
    """The packet id is 7."""
    block = encode_properties(PacketTypes.PUBLISH, properties)
    return encode_packet(0x30 | qos << 1, encode_string(topic) + b"\0\7" * bool(qos) + block + payload)
