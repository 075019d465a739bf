"""One client's connection, and the upstream connection to the broker that belongs to it."""

import asyncio
import time
from collections.abc import Callable
from typing import Protocol

from hil.link.address import BrokerAddress
from hil.link.proxy import packets
from hil.link.proxy.endpoint import END_OF_STREAM, Endpoint
from hil.link.proxy.packets import ProtocolError, Publish, ReasonCode
from hil.link.proxy.subscriptions import Subscriptions

CONNECT_TIMEOUT_S = 5.0
MAX_HELD_BYTES = 4_194_304
_PACKET_OVERHEAD_BYTES = 200  # Added for each held packet, so that the number of empty packets is bounded too.
_KEEP_ALIVE_TIMEOUT_FACTOR = 1.5  # Set by the MQTT specification.
_PROBES_PER_KEEP_ALIVE = 10
_BARRIER_TYPES = {packets.CONNACK, packets.SUBSCRIBE, packets.SUBACK, packets.UNSUBSCRIBE}

type ControlSender = Callable[[Callable[[], None]], None]
"""Sends one control packet over the link, and calls its argument on arrival. Arrivals keep their order."""


class Shaper(Protocol):
    """Decides whether and when each PUBLISH is forwarded. The session forwards none itself."""

    def admit_session(self, session: Session) -> bool: ...

    def handle_client_publish(self, session: Session, publish: Publish) -> None: ...

    def handle_broker_publish(self, session: Session, publish: Publish) -> None: ...

    def handle_session_change(self, session: Session) -> None:
        """Called when the session's subscriptions change, and once when it ends."""


def _send_unshaped(on_arrival: Callable[[], None]) -> None:
    on_arrival()


class Session:
    def __init__(self, broker: BrokerAddress, shaper: Shaper) -> None:
        self.client = Endpoint(self._process_client_input, self._update_flow_control)
        self.upstream = Endpoint(self._process_broker_input, self._update_flow_control)
        self.subscriptions = Subscriptions()
        self.client_id = ""
        self.client_error = ""
        self.broker_error = ""
        self.is_ended = False
        """The client neither sends nor receives messages any more. Earlier ones may still be on the link."""
        self.is_closed = False
        self.pending_publish_count = 0
        """The number of this client's messages that are on the link to the broker."""
        # A shaper may replace these two in `admit_session`.
        self.send_uplink: ControlSender = _send_unshaped
        self.send_downlink: ControlSender = _send_unshaped
        self._broker = broker
        self._shaper = shaper
        self._protocol_level = 0
        self._connack: packets.Connack | None = None
        self._keep_alive_s = 0
        self._last_uplink_arrival_at = time.monotonic()
        self._last_probe_at = time.monotonic()
        self._injected_ping_count = 0
        self._pending_disconnect: bytes | None = None
        self._connect_task: asyncio.Task[None] | None = None
        self._loop = asyncio.get_running_loop()
        self._connect_timer = self._loop.call_later(CONNECT_TIMEOUT_S, self.close)

    def forward_publish(self, publish: Publish, destination: Endpoint) -> bool:
        """Return False if `destination` cannot accept `publish`. At QoS 1 and 2 its sender then gets an error."""
        if destination.write_publish(publish):
            return True
        if publish.qos:
            # Deferred, because a shaper calls this method while it iterates over the link's outcomes.
            acknowledgement = packets.encode_negative_acknowledgement(publish)
            self._loop.call_soon(self._forward_control, acknowledgement, destination)
        return False

    def hold_packet(self, source: Endpoint, packet_bytes: int) -> None:
        """Count a packet from `source` as on the link. Above MAX_HELD_BYTES, `source` is no longer read."""
        source.held_bytes += packet_bytes + _PACKET_OVERHEAD_BYTES

    def release_packet(self, source: Endpoint, packet_bytes: int) -> None:
        source.held_bytes -= packet_bytes + _PACKET_OVERHEAD_BYTES
        self._update_flow_control()

    def complete_pending_publish(self) -> None:
        self.pending_publish_count -= 1
        if self._pending_disconnect is not None:
            self._loop.call_soon(self._send_pending_disconnect)

    def is_keep_alive_expired(self) -> bool:
        idle_s = time.monotonic() - self._last_uplink_arrival_at
        return 0 < self._keep_alive_s * _KEEP_ALIVE_TIMEOUT_FACTOR < idle_s

    def close(self) -> None:
        """Close both sockets without a DISCONNECT, so that the broker publishes the client's will."""
        self.is_closed = True
        self._connect_timer.cancel()
        for endpoint in (self.client, self.upstream):
            endpoint.discard_input()
            endpoint.close()
        if self._connect_task:
            self._connect_task.cancel()
        self._mark_ended()

    def _mark_ended(self) -> None:
        if not self.is_ended:
            self.is_ended = True
            self._shaper.handle_session_change(self)

    def _update_flow_control(self) -> None:
        unsent_bytes = self.client.transport.get_write_buffer_size() if self.client.transport else 0
        for endpoint, is_congested in (
            (self.client, self.upstream.is_write_paused or self.client.held_bytes >= MAX_HELD_BYTES),
            (self.upstream, unsent_bytes + self.upstream.held_bytes >= MAX_HELD_BYTES),
        ):
            is_buffer_full = len(endpoint.framer.buffer) > packets.MAX_HEADER_BYTES + packets.MAX_BODY_BYTES
            endpoint.set_reading(not is_congested and not is_buffer_full)

    def _forward_control(self, packet: bytes, source: Endpoint) -> None:
        is_uplink = source is self.client
        is_barrier = packets.get_packet_type(packet) in _BARRIER_TYPES

        def deliver_packet() -> None:
            if is_uplink:
                self._last_uplink_arrival_at = time.monotonic()
                self.upstream.write_packet(packet)
            else:
                self.client.write_packet(packet)
            self.release_packet(source, len(packet))
            if is_barrier:
                source.barrier_count -= 1
                self._loop.call_soon(self._process_client_input if is_uplink else self._process_broker_input)

        source.barrier_count += is_barrier
        self.hold_packet(source, len(packet))
        send_control = self.send_uplink if is_uplink else self.send_downlink
        send_control(deliver_packet)

    def _is_client_packet_blocked(self, packet_type: int) -> bool:
        if not self._protocol_level:
            return False
        if not (self._connack and self._connack.is_accepted):
            # The CONNACK states the broker's limits, and must precede any DISCONNECT to the client.
            return not (packet_type == packets.AUTH and self.upstream.transport)
        return packet_type == packets.PUBLISH and self.client.barrier_count > 0

    def _is_broker_packet_blocked(self, packet_type: int) -> bool:
        return packet_type == packets.PUBLISH and self.upstream.barrier_count > 0

    def _process_client_input(self) -> None:
        try:
            for packet in self.client.read_packets(self._is_client_packet_blocked):
                self._handle_client_packet(packet)
        except ProtocolError as error:
            self.client_error = str(error)
            self._disconnect_client(error.reason_code)
            self._disconnect_upstream(END_OF_STREAM)
        self._update_flow_control()

    def _process_broker_input(self) -> None:
        try:
            for packet in self.upstream.read_packets(self._is_broker_packet_blocked):
                self._handle_broker_packet(packet)
        except ProtocolError as error:
            self.upstream.discard_input()
            self._handle_broker_failure(str(error), ReasonCode.UNSPECIFIED_ERROR)
        self._update_flow_control()

    def _handle_client_packet(self, packet: bytes) -> None:
        if packet == END_OF_STREAM:
            self._disconnect_upstream(packet)
            return
        packet_type = packets.get_packet_type(packet)
        if not self._protocol_level:
            self._handle_connect(packet)
        elif packet_type == packets.PUBLISH:
            self._shaper.handle_client_publish(self, self._parse_publish(packet, self.client, self.upstream))
            self._probe_uplink()
        elif packet_type == packets.DISCONNECT:
            self._disconnect_upstream(packet)
        else:
            if packet_type == packets.SUBSCRIBE:
                self.subscriptions.add_request(*packets.parse_filters(packet, self._protocol_level))
            elif packet_type == packets.UNSUBSCRIBE:
                _, filters = packets.parse_filters(packet, self._protocol_level)
                self.subscriptions.remove_filters({topic_filter for topic_filter, _ in filters})
                self._shaper.handle_session_change(self)
            self._forward_control(packet, self.client)

    def _handle_broker_packet(self, packet: bytes) -> None:
        if packet == END_OF_STREAM:
            self._handle_broker_failure(self.upstream.close_reason or "")
            return
        packet_type = packets.get_packet_type(packet)
        if packet_type == packets.PUBLISH:
            self._shaper.handle_broker_publish(self, self._parse_publish(packet, self.upstream, self.client))
        elif packet_type == packets.PINGRESP and self._injected_ping_count:
            self._injected_ping_count -= 1
        else:
            if packet_type == packets.CONNACK:
                self._handle_connack(packet)
            elif packet_type == packets.SUBACK and not self.is_ended:
                self.subscriptions.apply_grants(*packets.parse_suback(packet, self._protocol_level))
                self._shaper.handle_session_change(self)
            self._forward_control(packet, self.upstream)

    def _parse_publish(self, packet: bytes, source: Endpoint, destination: Endpoint) -> Publish:
        max_topic_alias = destination.limits.max_topic_alias
        return packets.parse_publish(packet, self._protocol_level, source.received_aliases, max_topic_alias)

    def _handle_connect(self, packet: bytes) -> None:
        connect = packets.parse_connect(packet)
        self._connect_timer.cancel()
        self._protocol_level = connect.protocol_level
        self._keep_alive_s = connect.keep_alive_s
        self.client_id = connect.client_id
        self.client.limits = connect.limits
        if not self._shaper.admit_session(self):
            self.client.write_packet(packets.encode_unavailable_connack(self._protocol_level))
            self.close()
            return

        def start_connect_task() -> None:
            self._last_uplink_arrival_at = time.monotonic()
            self._connect_task = self._loop.create_task(self._connect_upstream(packet))

        self.send_uplink(start_connect_task)

    async def _connect_upstream(self, connect_packet: bytes) -> None:
        try:
            async with asyncio.timeout(CONNECT_TIMEOUT_S):
                await self._loop.create_connection(
                    lambda: self.upstream, self._broker.host, self._broker.port, ssl=self._broker.tls
                )
        except OSError as error:
            self._handle_broker_failure(str(error) or f"no response within {CONNECT_TIMEOUT_S:g} s")
        else:
            self.upstream.write_packet(connect_packet)
            self._send_pending_disconnect()

    def _handle_connack(self, packet: bytes) -> None:
        self._connack = packets.parse_connack(packet, self._protocol_level)
        self.upstream.limits = self._connack.limits
        if self._connack.server_keep_alive_s is not None:
            self._keep_alive_s = self._connack.server_keep_alive_s
        self._loop.call_soon(self._process_client_input)

    def _probe_uplink(self) -> None:
        """Make the keep-alive of a client that only publishes depend on the link's state, as it does over TCP.

        The broker cannot judge that from the messages: a shaper drops some on a working link, and forwards others
        before they cross a failed one. An empty control packet therefore follows them.
        """
        interval_s = self._keep_alive_s / _PROBES_PER_KEEP_ALIVE
        if not interval_s or time.monotonic() - self._last_probe_at < interval_s:
            return

        def refresh_keep_alive() -> None:
            self._last_uplink_arrival_at = time.monotonic()
            if time.monotonic() - self.upstream.last_write_at > interval_s:
                self._injected_ping_count += 1
                self.upstream.write_packet(packets.PINGREQ_PACKET)

        self._last_probe_at = time.monotonic()
        self.send_uplink(refresh_keep_alive)

    def _disconnect_upstream(self, last_packet: bytes) -> None:
        """End the session. `last_packet`, a DISCONNECT or END_OF_STREAM, follows the client's pending messages."""
        if not self._connect_task:  # The CONNECT has not crossed the link, so the broker has nothing to close.
            self.close()
            return
        self.client.discard_input()
        self._mark_ended()
        self._pending_disconnect = last_packet
        self._send_pending_disconnect()

    def _send_pending_disconnect(self) -> None:
        last_packet = self._pending_disconnect
        transport = self.upstream.transport
        if last_packet is None or transport is None or self.pending_publish_count:
            return

        def close_upstream() -> None:
            self.upstream.write_packet(last_packet)
            transport.close()

        self._pending_disconnect = None
        self.send_uplink(close_upstream)

    def _disconnect_client(self, reason_code: ReasonCode) -> None:
        if self._protocol_level == packets.MQTT_5 and self._connack and self._connack.is_accepted:
            self._forward_control(packets.encode_disconnect(reason_code), self.upstream)
        self.send_downlink(self.client.close)

    def _handle_broker_failure(self, reason: str, reason_code: ReasonCode | None = None) -> None:
        if not self.is_ended:
            self.broker_error = reason
        if not self._connack:  # Without a CONNACK, a client would wait for its own timeout before it reconnects.
            self._forward_control(packets.encode_unavailable_connack(self._protocol_level), self.upstream)
        elif reason_code:
            self._disconnect_client(reason_code)
        self.send_downlink(self.close)


async def start_server(host: str, port: int, broker: BrokerAddress, shaper: Shaper) -> asyncio.Server:
    return await asyncio.get_running_loop().create_server(lambda: Session(broker, shaper).client, host, port)
