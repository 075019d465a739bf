"""The vehicles' brokers and the link between them, with real MQTT clients and a simulated clock."""

import asyncio
import contextlib
import functools
import itertools
from types import SimpleNamespace
from unittest.mock import Mock

import aiomqtt
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from paho.mqtt.packettypes import PacketTypes
from paho.mqtt.properties import Properties

from hil.backends.external.mqtt_session import MqttSession
from hil.backends.external.network import AgentNetwork
from hil.backends.external.vehicle_broker import VehicleBroker
from hil.link.channel.model import TICK
from hil.link.proxy import packets
from hil.link.proxy.packets import Message
from hil.scenario.link_profile import LinkProfile
from hil.scenario.schema import Scenario

VERSIONS = [aiomqtt.ProtocolVersion.V311, aiomqtt.ProtocolVersion.V5]


class Swarm:
    def __init__(self, brokers=None, **link):
        self.brokers = brokers or [VehicleBroker(functools.partial(self._send_message, index)) for index in range(2)]
        self.profile = LinkProfile(**link)
        self.network = AgentNetwork(Scenario(task="rescue", vehicles=2, link=self.profile), self.brokers)
        self.truth = np.zeros((1, 2, 6))
        self._ticks = itertools.count(1)

    def run_ticks(self, tick_count=1):
        for _ in range(tick_count):
            self.network.flush_outboxes()
            self.network.begin_tick(next(self._ticks) * TICK, self.truth, self.profile)

    def get_totals(self):
        return {name: int(values[0]) for name, values in self.network.compute_metrics().items()}

    def create_client(self, index, **options):
        port = int(self.brokers[index].url.rpartition(":")[2])
        return aiomqtt.Client("127.0.0.1", port, **{"identifier": "same", **options})

    async def receive_all(self, index, client):
        """Return what `client` has been sent so far, up to a marker that is not shaped."""
        self.brokers[index].deliver_message(Message("marker", b""))
        messages = []
        async with asyncio.timeout(30):
            while (message := await anext(client.messages)).topic.value != "marker":
                messages.append(message)
        return messages

    def _send_message(self, index, _session, message):
        self.network.send_message(index, message)


@contextlib.asynccontextmanager
async def open_swarm(**link):
    swarm = Swarm(**link)
    with contextlib.ExitStack() as stack:
        for broker in swarm.brokers:
            await broker.start_server()
            stack.callback(broker.close)
        yield swarm


def create_recording_swarm(**link):
    """Both vehicles subscribe to everything. The second result receives what reaches vehicle 2."""
    received = []
    broker = SimpleNamespace(has_subscriber=lambda _: True, deliver_message=received.append)
    return Swarm([broker, broker], **link), received


@pytest.mark.parametrize(("sender_version", "receiver_version"), list(itertools.product(VERSIONS, VERSIONS)))
def test_every_qos_crosses_in_order_between_equal_client_ids(sender_version, receiver_version):
    async def exchange_messages():
        async with (
            open_swarm(delay_ms=150) as swarm,
            swarm.create_client(0, protocol=sender_version) as sender,
            swarm.create_client(1, protocol=receiver_version) as receiver,
        ):
            await receiver.subscribe([("#", 2), ("é/+", 0)])
            expected = [(f"é/{qos}", bytes([qos, 255]), qos) for qos in (0, 2, 2, 0, 1)]
            for message in expected:
                await sender.publish(*message)
            swarm.run_ticks()
            assert not await swarm.receive_all(1, receiver)
            swarm.run_ticks()
            messages = await swarm.receive_all(1, receiver)
            assert [(message.topic.value, message.payload, message.qos) for message in messages] == expected
            assert swarm.get_totals() == {
                "tokens_sent": 5,
                "tokens_delivered": 5,
                "tokens_dropped": 0,
                "bytes_on_air": 10,
            }

    asyncio.run(exchange_messages())


@pytest.mark.parametrize(("distance_m", "expected"), [(50, {"state", "will"}), (500, set())])
def test_retained_messages_and_wills_cross_only_within_range(distance_m, expected):
    async def exchange_messages():
        async with open_swarm(range_m=100) as swarm:
            swarm.truth[0, 1, 0] = distance_m
            with contextlib.suppress(aiomqtt.MqttError):
                async with swarm.create_client(0, will=aiomqtt.Will("will", b"gone", retain=True)) as sender:
                    await sender.publish("state", b"ready", qos=1, retain=True)
                    swarm.brokers[0].disconnect_clients(publishes_wills=True)
            swarm.run_ticks(10)
            async with swarm.create_client(1) as receiver:
                await receiver.subscribe("#")
                assert {message.topic.value for message in await swarm.receive_all(1, receiver)} == expected

    asyncio.run(exchange_messages())


def test_properties_are_forwarded_and_billed_and_own_messages_are_echoed():
    async def exchange_messages():
        options = {"protocol": aiomqtt.ProtocolVersion.V5, "identifier": ""}
        async with (
            open_swarm() as swarm,
            swarm.create_client(0, **options) as sender,
            swarm.create_client(1, **options) as receiver,
        ):
            await sender.subscribe("#")
            await receiver.subscribe([("t", 0), ("marker", 0)])
            properties = Properties(PacketTypes.PUBLISH)
            properties.UserProperty = ("key", "value")
            await sender.publish("t", b"x", qos=1, properties=properties)
            assert len(await swarm.receive_all(0, sender)) == 1
            swarm.run_ticks()
            [message] = await swarm.receive_all(1, receiver)
            assert message.properties.UserProperty == [("key", "value")]
            assert swarm.get_totals()["bytes_on_air"] == 1 + 13
            await receiver.unsubscribe("t")
            await sender.publish("t", b"x", qos=1)
            swarm.run_ticks()
            assert not await swarm.receive_all(1, receiver)

    asyncio.run(exchange_messages())


@pytest.mark.parametrize("queue_frames", [None, 1])
@pytest.mark.parametrize(("qos", "expected_fraction"), [(0, 0.9**3), (1, 1), (2, 1)])
def test_large_messages_are_fragmented_and_billed(qos, expected_fraction, queue_frames):
    link = {"rate_bps": 1e6, "max_frame_bytes": 100, "framing_bytes": 10, "queue_frames": queue_frames}
    swarm, received = create_recording_swarm(loss=0.1, retry_ms=1, **link)
    for _ in range(500):
        swarm.network.send_message(0, Message("t", bytes(250), qos))
        swarm.run_ticks()
    totals = swarm.get_totals()
    assert (totals["tokens_sent"], totals["bytes_on_air"]) == (500, 500 * 280)
    assert totals["tokens_delivered"] + totals["tokens_dropped"] == 500
    assert totals["tokens_delivered"] == len(received) == pytest.approx(500 * expected_fraction, rel=0.08)
    assert {message.payload for message in received} == {bytes(250)}


@given(st.lists(st.tuples(st.integers(0, 1), st.integers(0, 900), st.integers(0, 1), st.integers(0, 3)), max_size=25))
def test_each_message_has_one_outcome(messages):
    impairments = {"loss": 0.2, "reorder": 0.2, "duplicate": 0.2, "corrupt": 0.2}
    swarm, received = create_recording_swarm(rate_bps=20_000, max_frame_bytes=200, queue_frames=2, **impairments)
    for sender, size_bytes, qos, tick_count in messages:
        swarm.network.send_message(sender, Message(str(size_bytes), bytes(size_bytes), qos))
        swarm.run_ticks(tick_count)
    swarm.network.drop_in_flight()
    totals = swarm.get_totals()
    assert totals["tokens_sent"] == totals["tokens_delivered"] + totals["tokens_dropped"] == len(messages)
    assert all(len(message.payload) == int(message.topic) for message in received)


@given(st.sampled_from([4, 5]), st.lists(st.tuples(st.integers(0, 15), st.binary(max_size=12), st.integers(0, 15))))
def test_arbitrary_packets_close_only_their_own_connection(protocol_level, packet_fields):
    broker = VehicleBroker(Mock())
    session = MqttSession(broker)
    session.endpoint.connection_made(Mock(is_closing=lambda: False))
    header = packets.encode_string("MQTT") + bytes([protocol_level, 2, 0, 0])
    body = header + packets.encode_properties(b"", protocol_level) + packets.encode_string("id")
    session.endpoint.data_received(packets.encode_packet(packets.CONNECT, body))
    assert not session.is_closed
    for fields in packet_fields:
        session.endpoint.data_received(packets.encode_packet(*fields))
    assert session.is_closed or not broker.client_error
