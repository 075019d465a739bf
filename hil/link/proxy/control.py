"""Control packets on the link: delayed, retransmitted after a loss and kept in order, as TCP segments are."""

import asyncio
import itertools
from collections import deque
from collections.abc import Callable

from firmware_bridge.arrays import FloatArray
from hil.link.channel.model import Channel, make_receiver_mask
from hil.link.channel.propagation import RETRY_TIMEOUT
from hil.link.channel.records import DeliveryStatus
from hil.link.proxy.session import Session
from hil.scenario.link_profile import LinkProfile


class ControlChannel:
    """A second channel with the profile's delay, loss and outages, but without airtime.

    MQTT's own bytes are not billed, so control packets neither occupy the radio nor change the messages' random
    draws. `blocked` and `partition` name pairs of clients, and do not apply between a client and the broker.
    """

    def __init__(
        self, profile: LinkProfile, seed: int, node_count: int, get_time: Callable[[], int], update: Callable[[], None]
    ) -> None:
        """
        Args:
            profile: The link's profile.
            seed: That of the messages' channel, so that both have the same outages.
            node_count: The number of radios, the broker's included.
            get_time: Returns the channel time in nanoseconds.
            update: Advances the messages' channel, then this one, and schedules the next call.
        """
        control_profile = LinkProfile(
            access="separate",
            delay_ms=profile.delay_ms,
            jitter_ms=profile.jitter_ms,
            loss=profile.loss,
            burst_s=profile.burst_s,
            loss_by_distance_m=profile.loss_by_distance_m,
            replay=profile.replay if profile.replay and profile.replay.latency_ms else None,
        )
        self.channel = Channel(control_profile, seed, node_count)
        self.retry_s = profile.retry_ms / 1000
        self.get_time = get_time
        self._update = update
        self._segment_ids = itertools.count()
        self._callbacks: dict[int, Callable[[bool], None]] = {}

    def send_segment(self, sender: int, receiver: int, on_outcome: Callable[[bool], None]) -> None:
        """Transmit once, and call `on_outcome` with whether the segment arrived. Without delay, that is at once."""
        segment_id = next(self._segment_ids)
        self._callbacks[segment_id] = on_outcome
        draw_key = 2**39 + segment_id  # Above the messages' keys, so that the draws are independent of theirs.
        self.channel.send_frame(sender, make_receiver_mask([receiver]), self.get_time(), 0, segment_id, draw_key, False)
        self._update()

    def advance_time(self, now: int, positions: FloatArray) -> None:
        outcomes = self.channel.advance_to(now, positions)
        if len(outcomes):
            for segment_id, status in zip(outcomes["packet_id"].tolist(), outcomes["status"].tolist(), strict=True):
                self._callbacks.pop(segment_id)(status == DeliveryStatus.DELIVERED)


class ControlStream:
    """One direction of one session. Each segment carries all packets that have not arrived yet."""

    def __init__(self, channel: ControlChannel, session: Session, sender: int, receiver: int) -> None:
        self._channel = channel
        self._session = session
        self._sender = sender
        self._receiver = receiver
        self._pending: deque[tuple[int, Callable[[], None]]] = deque()
        """Each packet's send time and arrival callback."""
        self._arrived_count = 0
        self._is_retry_scheduled = False

    def send_packet(self, on_arrival: Callable[[], None]) -> None:
        self._pending.append((self._channel.get_time(), on_arrival))
        self._send_segment()

    def _send_segment(self) -> None:
        end_sequence = self._arrived_count + len(self._pending)

        def handle_outcome(has_arrived: bool) -> None:
            if has_arrived:
                while self._arrived_count < end_sequence and not self._session.is_closed:
                    self._arrived_count += 1
                    _, on_arrival = self._pending.popleft()
                    on_arrival()
            elif not self._is_retry_scheduled:
                self._is_retry_scheduled = True
                asyncio.get_running_loop().call_later(self._channel.retry_s, self._retry_or_close)

        self._channel.send_segment(self._sender, self._receiver, handle_outcome)

    def _retry_or_close(self) -> None:
        self._is_retry_scheduled = False
        if not self._pending or self._session.is_closed:
            return
        oldest_send_time, _ = self._pending[0]
        if self._session.is_keep_alive_expired() or self._channel.get_time() - oldest_send_time > RETRY_TIMEOUT:
            self._session.close()
        else:
            self._send_segment()
