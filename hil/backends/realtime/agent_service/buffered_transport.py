"""Send and receive queues in front of a transport, so that the control loop never blocks on it."""

import asyncio
import contextlib
import time
from collections import deque
from collections.abc import AsyncIterator, Callable
from typing import NamedTuple

from firmware_bridge.realtime.urls import Url
from hil.backends.realtime.agent_service.beacons import decode_beacon, encode_beacon
from hil.backends.realtime.messages import OpenRequest, PeerState
from hil.link.address import BrokerAddress, Login
from hil.link.relay.router import Router
from hil.link.topics import Topics
from hil.link.transports.mqtt import MqttSettings, MqttTransport
from hil.link.transports.radio import RadioTransport
from hil.scenario.fleet import RADIO_SCHEMES, VehicleConfig
from hil.scenario.link_profile import Relay

_MAX_QUEUED_PACKETS = 1024
_DISCOVERY_PERIOD_S = 0.5
_MQTT_HEADER_BYTES = 4


class ReceivedPacket(NamedTuple):
    sender: int | None
    data: bytes
    received_at: float
    """On the monotonic clock."""


def _create_router(request: OpenRequest) -> Router | None:
    """Return a router if the scenario's link has `relay`. The ground sends a resolved scenario."""
    scenario = request.scenario
    if not (scenario and scenario["link"].get("relay")):
        return None
    return Router(Relay.model_validate(scenario["link"]["relay"]), request.vehicle, scenario["seed"])


def create_transport(
    vehicle_config: VehicleConfig, request: OpenRequest, fleet_size: int
) -> RadioTransport | MqttTransport | None:
    topics = Topics(request.run_id)
    if vehicle_config.has_mqtt_radio:
        broker = BrokerAddress.parse(vehicle_config.radio or "")
        return MqttTransport(
            MqttSettings(broker.port, topics, broker.login, broker.host, broker.tls), request.vehicle, fleet_size
        )
    if vehicle_config.radio:
        url = Url.parse(vehicle_config.radio, RADIO_SCHEMES)
        return RadioTransport(url, request.run_id.encode(), request.vehicle, fleet_size, _create_router(request))
    if request.proxy:
        return MqttTransport(
            MqttSettings(request.proxy[0], Topics(request.proxy[1]), Login(*request.proxy[2:])),
            request.vehicle,
            fleet_size,
        )
    return None


class BufferedTransport:
    """Separates beacons from tokens, and counts the bytes that are sent."""

    def __init__(self, transport: RadioTransport | MqttTransport, request: OpenRequest, key: bytes) -> None:
        self.transport = transport
        self.received_packets: deque[ReceivedPacket] = deque(maxlen=_MAX_QUEUED_PACKETS)
        self.sent: list[tuple[str, int]] = []
        """Tokens in hex, each with its bytes on air. The control loop clears it in each tick."""
        self.beacon_bytes = 0
        self.discovered_peers: set[int] = set()
        self.on_beacon: Callable[[PeerState], None] = lambda _: None
        self.ready = transport.ready
        self._vehicle = request.vehicle
        self._key = key
        self._topic_bytes = len(Topics(request.run_id).get_topic(request.vehicle))
        self._send_queue: asyncio.Queue[tuple[bytes, PeerState | None]] = asyncio.Queue(_MAX_QUEUED_PACKETS)

    @contextlib.asynccontextmanager
    async def open_connection(self) -> AsyncIterator[BufferedTransport]:
        async with self.transport.open_connection():
            tasks = [asyncio.create_task(run_loop()) for run_loop in (self._run_receive_loop, self._run_send_loop)]
            try:
                yield self
            finally:
                for task in tasks:
                    task.cancel()

    def set_relaying(self, can_relay: bool) -> None:
        if isinstance(self.transport, RadioTransport) and self.transport.router:
            self.transport.router.can_relay = can_relay

    def enqueue_token(self, token: bytes) -> None:
        self._enqueue_message(token, None)

    def enqueue_beacon(self, peer_state: PeerState) -> None:
        self._enqueue_message(encode_beacon(peer_state, self._key), peer_state)

    async def send_discovery_beacons(self) -> None:
        """Send beacons until cancelled, so that each agent's preflight can verify that it receives the others."""
        while True:
            self.enqueue_beacon(
                PeerState(vehicle=self._vehicle, at_s=-1, state=(0, 0, 0, 0, 0, 0), absent=True, parked=False)
            )
            await asyncio.sleep(_DISCOVERY_PERIOD_S + 0.02 * self._vehicle)

    def _enqueue_message(self, data: bytes, peer_state: PeerState | None) -> None:
        with contextlib.suppress(asyncio.QueueFull):
            self._send_queue.put_nowait((data, peer_state))

    async def _run_send_loop(self) -> None:
        while True:
            data, peer_state = await self._send_queue.get()
            if peer_state and isinstance(self.transport, RadioTransport):
                was_sent = await self.transport.send(data, is_flooded=False)  # A beacon is for direct neighbours.
            else:
                was_sent = await self.transport.send(data)
            if not was_sent:
                continue
            if peer_state is None:
                self.sent.append((data.hex(), self._count_bytes_on_air(data)))
            elif peer_state.at_s >= 0:
                self.beacon_bytes += self._count_bytes_on_air(data)

    async def _run_receive_loop(self) -> None:
        while True:
            sender, data = await self.transport.receive()
            peer_state = decode_beacon(data, self._key)
            if peer_state is None:
                self.received_packets.append(ReceivedPacket(sender, data, time.monotonic()))
            elif peer_state.at_s >= 0:
                self.on_beacon(peer_state)
            elif peer_state.vehicle != self._vehicle:
                self.discovered_peers.add(peer_state.vehicle)

    def _count_bytes_on_air(self, data: bytes) -> int:
        if isinstance(self.transport, RadioTransport):
            return self.transport.last_frame_bytes
        return _MQTT_HEADER_BYTES + self._topic_bytes + len(data)
