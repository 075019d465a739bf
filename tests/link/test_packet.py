"""Packets on the channel: ids, lengths, destinations, bursts, and nodes that are not vehicles."""

from unittest.mock import Mock

import numpy as np
import pytest

from hil.backends.batch.transport import SimulatedTransport
from hil.link.authenticated_codec import AuthenticatedCodec
from hil.link.channel.model import Channel
from hil.link.channel.records import SECOND, DeliveryStatus
from hil.link.codec import TokenFormat
from hil.link.packet import BROADCAST, PacketBuffer, create_packets
from hil.link.proxy.lockstep import LockstepShaper
from hil.link.topics import Topics
from hil.onboard.inbox import Inbox
from hil.scenario.link_profile import LinkProfile


def transmit_packets(packets, node_count=3, seeds=(0,), **profile):
    """Send all packets at time 0, and return the outcomes and the channel."""
    channel = Channel(LinkProfile(**profile), seeds, node_count)
    channel.send_packets(packets, 0)
    return channel.advance_to(1000 * SECOND, np.zeros((len(seeds), node_count, 6))), channel


def test_burst_from_one_sender_arrives_in_order_and_is_billed_by_length():
    packets = create_packets([7, 8, 9], [0, 0, 0], [10, 30, 20])
    outcomes, channel = transmit_packets(packets, node_count=2, rate_bps=8000)
    assert outcomes[["packet_id", "status"]].tolist() == [(7, 0), (8, 0), (9, 0)]
    assert (outcomes["due"] / 1e6).tolist() == [10, 40, 60]  # 1 ms for each byte.
    assert channel.compute_metrics()["bytes_on_air"] == [60]


def test_burst_overflows_a_queue_length_that_the_profile_sets():
    outcomes, channel = transmit_packets(create_packets(range(5), [0] * 5, 10), node_count=2, queue_frames=2)
    assert outcomes["packet_id"][outcomes["status"] == DeliveryStatus.DELIVERED].tolist() == [3, 4]
    assert channel.count_drops() == {"replaced": 3}


def test_packets_of_one_burst_are_lost_independently_whatever_their_ids():
    statuses = [
        transmit_packets(create_packets(first_id + np.arange(2000), [0] * 2000, 10), 2, loss=0.5)[0]["status"]
        for first_id in (0, 10_000)
    ]
    assert (statuses[0] == DeliveryStatus.LOST).mean() == pytest.approx(0.5, abs=0.04)
    assert statuses[0].tolist() == statuses[1].tolist()


@pytest.mark.parametrize(
    ("destination", "hop_limit", "expected_receivers"),
    [(BROADCAST, 0, list(range(1, 70))), (69, 0, [69]), (2, 1, list(range(1, 70)))],
)
def test_receivers_follow_destination_and_hop_limit(destination, hop_limit, expected_receivers):
    packets = create_packets(0, [0], 10, destinations=destination, hop_limits=hop_limit)
    assert transmit_packets(packets, node_count=70)[0]["receiver"].tolist() == expected_receivers


@pytest.mark.parametrize(
    ("field", "value"), [("world", 1), ("sender", 3), ("destination", 3), ("destination", 0), ("length", -1)]
)
def test_invalid_packet_is_rejected(field, value):
    packets = create_packets(0, [0], 10)
    packets[field] = value
    with pytest.raises(ValueError, match=field):
        transmit_packets(packets)


def test_buffer_keeps_payloads_in_flight_and_reuses_the_other_rows():
    in_flight = []
    buffer = PacketBuffer(np.int64, lambda default: min(in_flight, default=default))
    for step in range(500):
        packet_ids = buffer.allocate_ids(step % 7)
        buffer.payloads[buffer.get_rows(packet_ids)] = 3 * packet_ids
        in_flight.extend(packet_ids.tolist())
        assert buffer.payloads[buffer.get_rows(np.array(in_flight, int))].tolist() == [3 * index for index in in_flight]
        del in_flight[:-20]
    assert len(buffer.payloads) <= 64


def test_transport_serves_vehicles_on_a_channel_with_an_extra_node():
    channel = Channel(LinkProfile(), seeds=[0, 1], nodes=3)
    inbox = Inbox(np.array([0, 1, 0, 1]), 2, 1, 1.0, 10.0)
    transport = SimulatedTransport(channel, inbox, AuthenticatedCodec(TokenFormat((8,))), 3, 10)
    tokens = np.array([[10], [11], [20], [21]], np.float32)
    outcomes = transport.exchange_messages(0, np.ones(4, bool), tokens, np.zeros((2, 3, 6)))
    assert inbox.get_view(0).tokens.ravel().tolist() == [11, 10, 21, 20]
    assert (outcomes["receiver"] == 2).sum() == 4
    assert transport.rejected == 0


async def test_lockstep_proxy_delivers_a_burst_with_a_repeated_payload():
    topics = Topics()
    channel = Channel(LinkProfile(), 0, 2)
    shaper = LockstepShaper(channel, topics)
    sender, receiver = (Mock(client_id=topics.get_client_id(node), is_ended=False) for node in range(2))
    receiver.forward_publish.return_value = True
    shaper.admit_session(sender)
    shaper.admit_session(receiver)
    payloads = [b"a", b"longer", b"a"]
    for payload in payloads:
        publish = Mock(topic=topics.get_topic(0), payload=payload)
        shaper.handle_client_publish(sender, publish)
        shaper.handle_broker_publish(receiver, publish)
    await shaper.collect_tokens(3, 0)
    forwarded_counts, _ = shaper.release_tokens(0, np.zeros((1, 2, 6)))
    assert forwarded_counts.tolist() == [0, 3]
    assert [call.args[0].payload for call in receiver.forward_publish.call_args_list] == payloads
    assert channel.compute_metrics()["bytes_on_air"] == [8]
