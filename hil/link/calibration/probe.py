"""`hil link probe`: one-way latency and loss between two hosts, over UDP or a pair of radios.

The remote host records each probe's arrival time and echoes it. The local host then fetches the arrival times, so
a lost echo is never counted as a lost probe. Round trips serve only to estimate the clock offset.
"""

import contextlib
import secrets
import struct
import threading
import time
from collections.abc import Iterator

import numpy as np

from hil.errors import InvalidRunError
from hil.link.calibration.probe_transport import ProbeTransport, open_transport
from hil.link.calibration.samples import Stream

MAX_PROBES = 100_000
HEADER = struct.Struct("!c3sI")  # Packet type, session id, and the index of a probe or of a page.
_PROBE = b"P"
_ECHO = b"E"
_FETCH = b"F"
_ARRIVALS = b"N"
_PAGE_SIZE = 4  # Small, so that a page is delivered on any link that delivered the probes.
_PAGE = struct.Struct(f"!{_PAGE_SIZE}q")
_MAX_SESSIONS = 4
_LAST_ECHO_TIMEOUT_S = 2.0
_FETCH_ATTEMPTS = 20
_FETCH_TIMEOUT_S = 0.25
_FIRST_ECHO_TIMEOUT_S = 10.0
_CLOCK_SPAN_S = 20.0  # Crystals drift apart by a millisecond in about this long.


def serve_probes(transport: ProbeTransport, stop: threading.Event | None = None) -> None:
    """Respond to probes until `stop` is set. No response is larger than its request."""
    sessions: dict[bytes, dict[int, int]] = {}
    while not (stop and stop.is_set()):
        for data in transport.receive(0.2):
            if len(data) < HEADER.size:
                continue
            packet_type, session, index = HEADER.unpack_from(data)
            if packet_type == _PROBE and index < MAX_PROBES:
                sessions.setdefault(session, {}).setdefault(index, time.monotonic_ns())
                if len(sessions) > _MAX_SESSIONS:
                    del sessions[next(iter(sessions))]
                transport.send(HEADER.pack(_ECHO, session, index))
            elif packet_type == _FETCH and len(data) >= HEADER.size + _PAGE.size:
                arrivals_ns = (sessions.get(session, {}).get(index * _PAGE_SIZE + row, 0) for row in range(_PAGE_SIZE))
                transport.send(HEADER.pack(_ARRIVALS, session, index) + _PAGE.pack(*arrivals_ns))


class _Prober:
    def __init__(self, transport: ProbeTransport) -> None:
        self._transport = transport
        self._session = secrets.token_bytes(3)

    def send(self, packet_type: bytes, index: int, size: int) -> None:
        self._transport.send(HEADER.pack(packet_type, self._session, index).ljust(size, b"\0"))

    def receive_responses(self, packet_type: bytes, deadline: float) -> Iterator[tuple[int, bytes]]:
        while (timeout_s := deadline - time.monotonic()) > 0:
            for data in self._transport.receive(timeout_s):
                if len(data) >= HEADER.size and data.startswith(packet_type + self._session):
                    yield HEADER.unpack_from(data)[2], data[HEADER.size :]

    def fetch_page(self, page: int, timeout_s: float) -> tuple[int, ...]:
        for _ in range(_FETCH_ATTEMPTS):
            self.send(_FETCH, page, HEADER.size + _PAGE.size)
            for index, body in self.receive_responses(_ARRIVALS, time.monotonic() + timeout_s):
                if index == page and len(body) == _PAGE.size:
                    return _PAGE.unpack(body)
        raise InvalidRunError(f"page {page} of the arrival times got no response in {_FETCH_ATTEMPTS} attempts")


def send_probes(peer: str, count: int, rate_hz: float, size: int) -> Stream:
    """Send `count` probes of `size` bytes. The clock offset assumes that the shortest round trips are symmetric."""
    sent_s = np.zeros(count)
    echoed_s = np.full(count, np.inf)
    with contextlib.closing(open_transport(peer, "PEER", listening=False)) as transport:
        prober = _Prober(transport)
        start_s = time.monotonic()
        for index in range(count):
            sent_s[index] = time.monotonic()
            prober.send(_PROBE, index, size)
            deadline = start_s + (index + 1) / rate_hz + (_LAST_ECHO_TIMEOUT_S if index == count - 1 else 0)
            for echo, _ in prober.receive_responses(_ECHO, deadline):
                if echo <= index:
                    echoed_s[echo] = min(echoed_s[echo], time.monotonic())
            if sent_s[index] - start_s > _FIRST_ECHO_TIMEOUT_S and echoed_s.min() == np.inf:
                break
        round_trips_s = echoed_s - sent_s
        if round_trips_s.min() == np.inf:
            raise InvalidRunError(f"{peer} did not answer. Start `hil link probe --listen` on the remote host")
        timeout_s = _FETCH_TIMEOUT_S + 2 * float(np.median(round_trips_s[round_trips_s < np.inf]))
        pages = [prober.fetch_page(page, timeout_s) for page in range(-(-count // _PAGE_SIZE))]
        arrivals_ns = np.concatenate(pages)[:count]

    uncorrected_latency_s = np.where(arrivals_ns > 0, arrivals_ns / 1e9 - sent_s, np.nan)
    spans = (sent_s - start_s) // _CLOCK_SPAN_S
    shortest_indices = [
        int(np.where(spans == span, round_trips_s, np.inf).argmin())
        for span in np.unique(spans[round_trips_s < np.inf])
    ]
    offset_s = np.interp(
        sent_s, sent_s[shortest_indices], (uncorrected_latency_s - round_trips_s / 2)[shortest_indices]
    )
    return Stream(1e3 * np.maximum(uncorrected_latency_s - offset_s, 0), sent_s - sent_s[0])
