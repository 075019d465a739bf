"""Managed flooding, on the channel model and on real radios."""

import asyncio
import contextlib
import os
import random

import numpy as np
import pytest

from firmware_bridge.realtime.urls import Url
from hil.config.links import load_link
from hil.link.channel.model import TICK, make_receiver_mask
from hil.link.channel.records import NEVER, SECOND, DeliveryStatus
from hil.link.packet import create_packets
from hil.link.relay.channel import RelayChannel
from hil.link.relay.router import Router
from hil.link.transports.framing import Framer
from hil.link.transports.radio import RadioTransport
from hil.scenario.link_profile import LinkProfile, Relay

PAYLOAD_BYTES = 10
FRAME_BYTES = PAYLOAD_BYTES + Relay().header_bytes


def create_chain(node_count, world_count=1, max_hops=3, **keys):
    """Nodes 100 m apart, each in range of its neighbours alone."""
    profile = LinkProfile(range_m=150, relay=Relay(max_hops=max_hops), **keys)
    positions = np.zeros((world_count, node_count, 6))
    positions[..., 0] = 100 * np.arange(node_count)
    return RelayChannel(profile, np.arange(world_count), node_count), positions


def drain_channel(channel, positions, tick_count=50):
    outcomes = [channel.advance_to(tick * TICK, positions) for tick in range(tick_count)]
    return np.concatenate(outcomes)


def flood_from_first_node(channel, positions, **packet_fields):
    worlds = np.arange(channel.world_count)
    channel.send_packets(create_packets(worlds, 0 * worlds, PAYLOAD_BYTES, worlds=worlds, **packet_fields), 0)
    return drain_channel(channel, positions)


@pytest.mark.parametrize("max_hops", [0, 1, 3])
def test_delivery_on_a_chain_matches_the_closed_form(max_hops):
    world_count = 8000
    success = 0.7
    channel, positions = create_chain(6, world_count, max_hops, loss=1 - success, rate_bps=64_000)
    outcomes = flood_from_first_node(channel, positions)

    assert len(outcomes) == 5 * world_count
    delivered = outcomes[outcomes["status"] == DeliveryStatus.DELIVERED]
    distances = np.arange(1, 6)
    expected = np.where(distances <= max_hops + 1, success**distances, 0)
    actual = np.bincount(delivered["receiver"], minlength=6)[1:] / world_count
    assert (np.abs(actual - expected) <= 4 * np.sqrt(expected * (1 - expected) / world_count)).all()
    metrics = channel.compute_metrics()
    relay_counts = np.bincount(delivered["world"][delivered["receiver"] <= max_hops], minlength=world_count)
    assert (metrics["bytes_on_air"] == FRAME_BYTES * (1 + relay_counts)).all()
    assert (metrics["tokens_sent"] == 1).all()
    assert (metrics["tokens_delivered"] + metrics["tokens_dropped"] == 5).all()


@pytest.mark.parametrize(
    ("cancels", "expected_mean"), [(True, 1 + 5 * sum((k / 4) ** 4 for k in range(1, 5)) / 4), (False, 6)]
)
def test_overhearing_leaves_only_the_rebroadcasts_of_the_first_slot(cancels, expected_mean):
    channel = RelayChannel(LinkProfile(relay=Relay(cancel_on_overhearing=cancels)), np.arange(4000), 6)
    outcomes = flood_from_first_node(channel, np.zeros((4000, 6, 6)))
    assert len(outcomes) == 5 * 4000
    assert (outcomes["status"] == DeliveryStatus.DELIVERED).all()
    assert channel.compute_metrics()["bytes_on_air"].mean() / FRAME_BYTES == pytest.approx(expected_mean, abs=0.06)


def test_vehicle_that_cannot_relay_still_receives_but_breaks_the_chain():
    channel, positions = create_chain(4)
    channel.set_relays(np.array([[True, True, False, True]]))
    outcomes = flood_from_first_node(channel, positions)
    assert outcomes[["receiver", "status"]].tolist() == [(1, 0), (2, 0), (3, DeliveryStatus.OUT_OF_RANGE)]


def test_addressed_packet_is_relayed_and_ends_only_at_its_destination():
    channel, positions = create_chain(4)
    channel.keeps_hops = True
    assert flood_from_first_node(channel, positions, destinations=3)[["sender", "receiver", "status"]].tolist() == [
        (0, 3, 0)
    ]
    hops = channel.pop_hops()
    assert hops[hops["status"] == 0][["sender", "receiver", "hop"]].tolist() == [(0, 1, 0), (1, 2, 1), (2, 3, 2)]


def test_reliable_frame_is_flooded_again_until_it_arrives():
    channel, positions = create_chain(4, loss=0.4)
    for packet_id in range(10):
        channel.send_frame(0, make_receiver_mask([3]), 0, PAYLOAD_BYTES, packet_id, packet_id, True)
    outcomes = drain_channel(channel, positions, 3000)
    assert sorted(outcomes[["packet_id", "status"]].tolist()) == [(packet_id, 0) for packet_id in range(10)]
    assert outcomes["attempts"].max() > 0


def test_a_world_does_not_depend_on_its_batch_and_every_packet_ends():
    profile = LinkProfile(
        rate_bps=9600, backoff_ms=30, loss=0.2, duplicate=0.1, corrupt=0.1, range_m=250, relay=Relay(slot_ms=30)
    )
    generator = np.random.default_rng(0)
    is_sending = generator.random((100, 8, 5)) < 0.08
    positions = 400 * generator.random((100, 8, 5, 6))

    def run_worlds(worlds):
        channel = RelayChannel(profile, np.arange(8)[worlds], 5)
        outcomes = []
        for tick in range(100):
            world_indices, origins = np.nonzero(is_sending[tick, worlds])
            channel.send_packets(create_packets(5 * tick + origins, origins, 8, worlds=world_indices), tick * TICK)
            outcomes.append(channel.advance_to(tick * TICK, positions[tick, worlds]))
        outcomes = np.concatenate([*outcomes, channel.drop_in_flight(100 * TICK)])
        assert len(outcomes) == 4 * is_sending[:, worlds].sum()
        assert channel.get_oldest_packet_id(NEVER) == NEVER
        first_world = outcomes[outcomes["world"] == 0]
        return first_world[["packet_id", "receiver", "status", "due", "corrupt_position"]].tolist()

    assert run_worlds(slice(0, 8)) == run_worlds(slice(0, 1))


def test_meshtastic_bills_its_header_in_airtime_and_frame_size():
    profile = load_link("meshtastic")
    assert profile.compute_airtime_s(10) == profile.lora.compute_airtime_s(10 + 16 + profile.framing_bytes)
    assert profile.can_carry(235)
    assert not profile.can_carry(236)


def test_routers_on_a_chain_deliver_once_within_the_hop_limit():
    routers = [Router(Relay(max_hops=2), node, seed=1) for node in range(5)]
    transmissions = [(0, routers[0].create_packet(b"found"))]
    received = []
    for tick in range(30):
        for sender, packet in transmissions:
            for node in {sender - 1, sender + 1} & set(range(5)):
                if payload := routers[node].receive_packet(packet, tick * TICK):
                    received.append((node, payload))
        transmissions = [
            (node, packet) for node, router in enumerate(routers) for packet in router.pop_rebroadcasts(tick * TICK)
        ]
    assert received == [(1, b"found"), (2, b"found"), (3, b"found")]


def test_router_cancels_on_overhearing_and_survives_random_bytes():
    packet = Router(Relay(), 0, seed=0).create_packet(b"x")
    router = Router(Relay(), 1, seed=0)
    assert [router.receive_packet(packet, 0), router.receive_packet(packet, 1)] == [b"x", None]
    assert router.pop_rebroadcasts(10 * SECOND) == []
    generator = random.Random(0)
    for _ in range(5000):
        router.receive_packet(generator.randbytes(generator.randrange(12)), 0)
    rebroadcasts = router.pop_rebroadcasts(10 * SECOND)
    assert max(packet[3] for packet in rebroadcasts) == Relay().max_hops - 1


def test_serial_radio_relays_a_token_and_not_a_beacon():
    async def exchange_frames(controller, device):
        origin = Router(Relay(slot_ms=5), 0, seed=0)
        framer = Framer(b"run")
        transport = RadioTransport(Url("serial", device, 57_600), b"run", 1, 3, Router(Relay(slot_ms=5), 1, seed=0))
        async with transport.open_connection(), asyncio.timeout(30):
            for payload, is_flooded in ((b"\0\0beacon", False), (b"\0\0token", True)):
                os.write(controller, framer.encode_frame(origin.create_packet(payload, is_flooded)))
                assert await transport.receive() == (0, payload)
            frame = await asyncio.to_thread(os.read, controller, 1000)
        assert framer.feed_bytes(frame) == [b"\0\0\2\2\0\0token"]
        assert transport.relayed_bytes == len(frame)

    with contextlib.ExitStack() as stack:
        controller, terminal = os.openpty()
        stack.callback(os.close, controller)
        stack.callback(os.close, terminal)
        asyncio.run(exchange_frames(controller, os.ttyname(terminal)))
