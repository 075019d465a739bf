"""The MQTT parser. Paho's encoder is the reference for properties and lengths."""

import asyncio
import contextlib
from itertools import pairwise
from unittest.mock import MagicMock, Mock

import pytest
from hypothesis import given
from hypothesis import strategies as st
from mqtt_packets import encode_connect, encode_packet, encode_properties, encode_publish, encode_string
from paho.mqtt.packettypes import PacketTypes
from paho.mqtt.properties import VariableByteIntegers
from paho.mqtt.reasoncodes import ReasonCode

from hil.link.proxy import packets
from hil.link.proxy.endpoint import Endpoint
from hil.link.proxy.packets import Framer, ProtocolError, ReceiveLimits
from hil.link.proxy.subscriptions import Subscriptions
from hil.link.topics import Topics
from hil.link.transports.mqtt import MqttTransport

topics = st.text(st.characters(codec="utf-8", exclude_characters="#+\0"), min_size=1, max_size=20)
two_byte_integers = st.integers(1, 65535)
publish_properties = st.fixed_dictionaries(
    {},
    optional={
        "PayloadFormatIndicator": st.integers(0, 1),
        "MessageExpiryInterval": st.integers(0, 2**32 - 1),
        "ContentType": topics,
        "ResponseTopic": topics,
        "CorrelationData": st.binary(max_size=200),
        "SubscriptionIdentifier": st.integers(1, 2**28 - 1),
        "TopicAlias": two_byte_integers,
        "UserProperty": st.lists(st.tuples(topics, topics), min_size=1, max_size=3),
    },
)
valid_packets = st.one_of(
    st.builds(encode_publish, topics, st.binary(max_size=9), st.integers(0, 2), st.none() | publish_properties),
    st.builds(encode_connect, topics, st.sampled_from([4, 5])),
    st.just(encode_packet(0x82, b"\0\1\0" + encode_string("a/+") + b"\5")),
    st.just(encode_packet(0x20, b"\0\0" + encode_properties(PacketTypes.CONNACK, {"TopicAliasMaximum": 9}))),
)


def parse_publish(packet, aliases=None, protocol_level=5):
    return packets.parse_publish(packet, protocol_level, {} if aliases is None else aliases, 65535)


@given(
    st.lists(
        st.builds(encode_packet, st.integers(0, 255), st.binary(max_size=300) | st.just(b"x" * 20000)), max_size=6
    ),
    st.data(),
)
def test_framing_is_independent_of_chunk_boundaries(expected, data):
    stream = b"".join(expected)
    framer = Framer()
    actual = []
    for start, end in pairwise([0, *sorted(data.draw(st.lists(st.integers(0, len(stream))))), len(stream)]):
        framer.append_data(stream[start:end])
        actual += iter(framer.pop_packet, None)
    assert actual == expected


def test_packet_at_size_limit_is_accepted():
    packet = encode_packet(0x30, bytes(packets.MAX_BODY_BYTES))
    framer = Framer()
    framer.append_data(packet)
    assert framer.pop_packet() == packet


@pytest.mark.parametrize(
    ("length", "message"),
    [(VariableByteIntegers.encode(2**20 + 1), "the limit is 1,048,576"), (b"\xff\xff\xff\xff", "longer than 4 bytes")],
)
def test_invalid_length_is_rejected_before_body_arrives(length, message):
    framer = Framer()
    framer.append_data(b"\x30" + length)
    with pytest.raises(ProtocolError, match=message):
        framer.pop_packet()


@given(topics, st.binary(max_size=200), st.integers(0, 2), st.none() | publish_properties)
def test_publish_round_trips(topic, payload, qos, properties):
    packet = encode_publish(topic, payload, qos, properties)
    publish = parse_publish(packet, protocol_level=4 if properties is None else 5)
    assert (publish.topic, publish.payload, publish.qos, publish.packet) == (topic, payload, qos, packet)
    assert publish.topic_alias == (properties or {}).get("TopicAlias")
    assert publish.replace_payload(payload[::-1]).packet == encode_publish(topic, payload[::-1], qos, properties)


@given(topics, two_byte_integers, two_byte_integers, st.integers(1, 2**28 - 1))
def test_connection_limits_round_trip(client_id, keep_alive_s, max_alias, max_bytes):
    properties = {"TopicAliasMaximum": max_alias, "MaximumPacketSize": max_bytes, "AuthenticationMethod": client_id}
    limits = ReceiveLimits(max_bytes, max_alias)
    connect = packets.parse_connect(encode_connect(client_id, 5, keep_alive_s, properties))
    assert connect == packets.Connect(5, client_id, keep_alive_s, limits)
    block = encode_properties(PacketTypes.CONNACK, {**properties, "ServerKeepAlive": keep_alive_s, "MaximumQoS": 1})
    assert packets.parse_connack(encode_packet(0x20, b"\0\0" + block), 5) == packets.Connack(True, keep_alive_s, limits)


@given(st.lists(st.tuples(st.integers(1, 2), st.sampled_from(["a", "b/c"])), max_size=12), st.data())
def test_receiver_resolves_every_alias_after_loss_and_reordering(messages, data):
    sender_aliases = {}
    publishes = []
    for alias, topic in messages:
        topic_name = "" if sender_aliases.get(alias) == topic else topic
        publishes.append(parse_publish(encode_publish(topic_name, b"x", 0, {"TopicAlias": alias}), sender_aliases))
    delivered = data.draw(st.permutations(publishes))[data.draw(st.integers(0, len(publishes))) :]
    endpoint = Endpoint(Mock(), Mock())
    written = []
    endpoint.write_packet = written.append
    for publish in delivered:
        endpoint.write_publish(publish)
    receiver_aliases = {}
    actual = [parse_publish(packet, receiver_aliases).topic for packet in written]
    assert actual == [publish.topic for publish in delivered]


def test_filters_are_parsed():
    body = b"\0\1\0" + encode_string("a/+") + b"\5" + encode_string("$share/group/b/#") + b"\0"
    assert packets.parse_filters(encode_packet(0x82, body), 5) == (1, [("a/+", 5), ("$share/group/b/#", 0)])
    assert packets.strip_share_prefix("$share/group/b/#") == "b/#"


def test_only_granted_filters_match():
    subscriptions = Subscriptions()
    subscriptions.add_request(1, [("secret", False)])
    subscriptions.add_request(2, [("removed", False), ("denied", False), ("granted", False)])
    subscriptions.remove_filters({"removed"})
    subscriptions.apply_grants(*packets.parse_suback(encode_packet(0x90, b"\0\2\0\x80\1"), 4))
    subscriptions.apply_grants(*packets.parse_suback(encode_packet(0x90, b"\0\1\x80"), 4))
    counts = [subscriptions.count_matches(topic, False) for topic in ("secret", "removed", "denied", "granted")]
    assert counts == [0, 0, 0, 1]
    assert not subscriptions.has_granted_request


def test_an_agent_whose_subscription_is_refused_is_not_ready():
    async def run_transport():
        settings = Mock(topics=Topics())
        client = MagicMock()
        disconnected = asyncio.Event()
        settings.create_client.return_value = client
        client.__aenter__.return_value.subscribe.return_value = [ReasonCode(PacketTypes.SUBACK, identifier=0x80)]
        client.__aexit__.side_effect = lambda *_: disconnected.set()
        transport = MqttTransport(settings, 0, 2)
        transport.ready = Mock()
        async with transport.open_connection():
            await asyncio.wait_for(disconnected.wait(), 10)
        transport.ready.set.assert_not_called()

    asyncio.run(run_transport())


@given(valid_packets | st.builds(encode_packet, st.integers(0, 255), st.binary(max_size=40)), st.data())
def test_corrupted_packets_raise_only_protocol_error(packet, data):
    index = data.draw(st.integers(0, len(packet) - 1))
    packet = packet[:index] + data.draw(st.binary(min_size=1, max_size=2)) + packet[index + 1 :]
    packet = packet[: data.draw(st.integers(1, len(packet)) | st.none())]
    with contextlib.suppress(ProtocolError):
        assert packets.parse_connect(packet).client_id.encode() in packet
    for protocol_level in (4, 5):
        with contextlib.suppress(ProtocolError):
            assert all(name.encode() in packet for name, _ in packets.parse_filters(packet, protocol_level)[1])
        with contextlib.suppress(ProtocolError):
            assert len(packets.parse_suback(packet, protocol_level)[1]) < len(packet)
        with contextlib.suppress(ProtocolError):
            assert packets.parse_connack(packet, protocol_level).limits.max_topic_alias < 2**16
        with contextlib.suppress(ProtocolError):
            assert packet.endswith(parse_publish(packet, protocol_level=protocol_level).payload)
