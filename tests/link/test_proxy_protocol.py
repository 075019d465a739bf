"""`hil proxy` at the packet level: protocol errors, topic aliases, keep-alives, billing and fragmentation."""

import contextlib
import select
import socket
import time

import pytest
from helpers import run_mosquitto, wait_until
from mqtt_packets import encode_connect, encode_packet, encode_publish, encode_string

import hil
from hil.config.links import load_link
from hil.link.proxy import control
from hil.link.proxy.fragments import MAX_FRAGMENT_COUNT, compute_fragment_bytes
from hil.link.proxy.packets import Framer
from hil.scenario.link_profile import LinkProfile

PINGREQ = b"\xc0\0"
PINGRESP = b"\xd0\0"
DISCONNECT = b"\xe0\0"
CLOSED = b""


class RawClient:
    def __init__(self, connection):
        self.connection = connection
        self.send_bytes = connection.sendall
        self._framer = Framer()

    def receive_packet(self):
        while (packet := self._framer.pop_packet()) is None:
            try:
                data = self.connection.recv(65536)
            except ConnectionResetError:
                return CLOSED
            if not data:
                return CLOSED
            self._framer.append_data(data)
        return packet

    def subscribe_filters(self, *topic_filters, qos=0):
        """MQTT 5 only."""
        entries = b"".join(encode_string(topic_filter) + bytes([qos]) for topic_filter in topic_filters)
        self.send_bytes(encode_packet(0x82, b"\0\1\0" + entries))
        assert self.receive_packet()[0] == 0x90


@pytest.fixture
def exit_stack():
    with contextlib.ExitStack() as stack:
        yield stack


@pytest.fixture
def start_proxy(broker, exit_stack):
    return lambda url=broker.url, **link: exit_stack.enter_context(hil.Proxy(url, LinkProfile(**link)))


@pytest.fixture
def open_socket(exit_stack):
    return lambda port: RawClient(exit_stack.enter_context(socket.create_connection(("127.0.0.1", port), 30)))


@pytest.fixture
def connect_client(open_socket):
    def connect(port, *topic_filters, protocol_level=5, qos=0, **options):
        client = open_socket(port)
        client.send_bytes(encode_connect("", protocol_level, **options))
        connack = client.receive_packet()
        assert (connack[0], connack[3]) == (0x20, 0)
        if topic_filters:
            client.subscribe_filters(*topic_filters, qos=qos)
        return client

    return connect


def make_outage_replay(delivered_count):
    """Each radio's first `delivered_count` frames arrive, and then none."""
    return {"latency_ms": [0] * delivered_count + [None] * 5000}


@pytest.mark.parametrize(
    ("packet", "reason_code"),
    [
        pytest.param(encode_publish("", b"", 0, {"TopicAlias": 1}), 0x94, id="undefined alias"),
        pytest.param(encode_packet(0x30, encode_string("t") + b"\3\x23\0\0"), 0x94, id="alias 0"),
        pytest.param(encode_publish("t", b"", 0, {"TopicAlias": 11}), 0x94, id="alias above maximum"),
        pytest.param(encode_publish("", b"", 0, {}), 0x82, id="empty topic"),
        pytest.param(encode_packet(0x30, encode_string("t") + b"\4\1\0\1\0"), 0x82, id="repeated property"),
        pytest.param(encode_publish("a/#", b"", 0, {}), 0x81, id="wildcard"),
        pytest.param(encode_publish("t", b"", 3, {}), 0x81, id="QoS 3"),
        pytest.param(encode_packet(0x30, b"\0\1\xff\0"), 0x81, id="invalid UTF-8"),
        pytest.param(encode_packet(0x82, b"\0\1\0\0\x09t"), 0x81, id="truncated SUBSCRIBE"),
        pytest.param(b"\x30\xff\xff\xff\x7f", 0x95, id="too large"),
    ],
)
def test_protocol_error_gets_disconnect_and_publishes_will(broker, start_proxy, connect_client, packet, reason_code):
    monitor = connect_client(broker.port, "#")
    client = connect_client(start_proxy(delay_ms=5).port, will_topic="will")
    valid_packet = encode_publish("t", b"valid", 0, {})
    client.send_bytes(valid_packet + packet)
    assert [client.receive_packet(), client.receive_packet()] == [bytes([0xE0, 1, reason_code]), CLOSED]
    assert monitor.receive_packet() == valid_packet
    assert monitor.receive_packet().endswith(b"offline")


def test_protocol_error_closes_mqtt_3_connection_without_disconnect(start_proxy, connect_client):
    client = connect_client(start_proxy().port, protocol_level=4)
    client.send_bytes(encode_publish("a/#", b""))
    assert client.receive_packet() == CLOSED


def test_disconnect_for_pipelined_error_follows_connack(start_proxy, open_socket):
    client = open_socket(start_proxy().port)
    client.send_bytes(encode_connect("", 5) + encode_publish("", b"", 0, {}))
    assert [client.receive_packet()[0], client.receive_packet()[0]] == [0x20, 0xE0]


@pytest.mark.parametrize("delay_ms", [0, 30])
def test_pipelined_packets_keep_their_order(broker, start_proxy, connect_client, open_socket, delay_ms):
    monitor = connect_client(broker.port, "#")
    client = open_socket(start_proxy(delay_ms=delay_ms).port)
    publish = encode_publish("t", b"x", 0, {})
    client.send_bytes(encode_connect("", 5, will_topic="will") + publish + DISCONNECT)
    assert [client.receive_packet()[0], client.receive_packet()] == [0x20, CLOSED]
    monitor.send_bytes(PINGREQ)
    assert [monitor.receive_packet(), monitor.receive_packet()] == [publish, PINGRESP], "no will may be published"


def test_control_packet_does_not_overtake_message_on_ideal_link(start_proxy, connect_client):
    client = connect_client(start_proxy().port)
    client.send_bytes(encode_publish("t", b"x", 1, {}) + PINGREQ)
    assert [client.receive_packet()[0], client.receive_packet()] == [0x40, PINGRESP]


@pytest.fixture
def size_limited_broker(tmp_path):
    directory = tmp_path / "size_limited"
    directory.mkdir()
    with run_mosquitto(directory, "allow_anonymous true\nmax_packet_size 100") as running:
        yield running


def test_defined_alias_is_not_expanded_beyond_maximum_packet_size(size_limited_broker, start_proxy, connect_client):
    monitor = connect_client(size_limited_broker.port, "#")
    client = connect_client(start_proxy(size_limited_broker.url).port)
    for topic_name, payload in (("t" * 60, b"first"), ("", b"x" * 60)):
        client.send_bytes(encode_publish(topic_name, payload, 0, {"TopicAlias": 1}))
        assert monitor.receive_packet() == encode_publish("t" * 60, payload, 0, {})


@pytest.mark.parametrize(("qos", "expected"), [(0, []), (1, [b"\x40\3\0\7\x80"]), (2, [b"\x50\3\0\7\x80"])])
def test_oversized_alias_expansion_is_dropped(size_limited_broker, start_proxy, connect_client, qos, expected):
    proxy = start_proxy(size_limited_broker.url, replay={"latency_ms": [None, 0, 0, 0, 0, 0]}, retry_ms=1)
    client = connect_client(proxy.port)
    client.send_bytes(encode_publish("t" * 60, b"lost", 0, {"TopicAlias": 1}))
    client.send_bytes(encode_publish("", b"x" * 60, qos, {"TopicAlias": 1}))
    wait_until(lambda: proxy.counters()["dropped_by_cause"] == {"lost": 1, "too_large": 1}, 30)
    client.send_bytes(PINGREQ)
    assert list(iter(client.receive_packet, PINGRESP)) == expected


def test_client_cannot_connect_through_blackout(broker, exit_stack, open_socket):
    proxy = exit_stack.enter_context(hil.Proxy(broker.url, "blackout"))
    client = open_socket(proxy.port)
    client.send_bytes(encode_connect("", 5, keep_alive_s=1))
    assert client.receive_packet() == CLOSED
    assert proxy.counters()["clients"] == 0


def test_stalled_connection_without_keep_alive_times_out(start_proxy, open_socket, monkeypatch):
    monkeypatch.setattr(control, "RETRY_TIMEOUT", 10**8)
    client = open_socket(start_proxy(loss=1, retry_ms=10).port)
    client.send_bytes(encode_connect("", 4, keep_alive_s=0))
    assert client.receive_packet() == CLOSED


@pytest.mark.parametrize(
    "packet", [PINGREQ, encode_publish("t", b"", 0, {}), DISCONNECT], ids=["ping", "publish", "disconnect"]
)
def test_will_is_published_after_keep_alive_expires_in_outage(broker, start_proxy, connect_client, packet):
    monitor = connect_client(broker.port, "will")
    proxy = start_proxy(replay=make_outage_replay(2))
    start_time = time.monotonic()
    client = connect_client(proxy.port, "t", keep_alive_s=1, will_topic="will")
    while not select.select([monitor.connection], [], [], 0.2)[0]:
        assert time.monotonic() - start_time < 20
        with contextlib.suppress(ConnectionError):
            client.send_bytes(packet)
    assert time.monotonic() - start_time >= 1.5
    assert monitor.receive_packet().endswith(b"offline")


def test_control_packets_are_retransmitted_and_not_billed(start_proxy, connect_client):
    proxy = start_proxy(loss=0.7, retry_ms=2, delay_ms=20, framing_bytes=10)
    client = connect_client(proxy.port, "t")
    start_time = time.monotonic()
    client.send_bytes(PINGREQ * 50)
    assert [client.receive_packet() for _ in range(50)] == [PINGRESP] * 50
    assert time.monotonic() - start_time >= 0.04
    assert (proxy.counters()["sent"], proxy.counters()["bytes_on_air"]) == (0, 0)


def test_dropped_messages_refresh_keep_alive_on_working_link(exit_stack, open_socket):
    server = exit_stack.enter_context(socket.create_server(("127.0.0.1", 0)))
    server.settimeout(30)
    url = f"mqtt://127.0.0.1:{server.getsockname()[1]}"
    proxy = exit_stack.enter_context(hil.Proxy(url, LinkProfile(max_frame_bytes=1)))
    server.accept()[0].close()  # The proxy's reachability check.
    client = open_socket(proxy.port)
    client.send_bytes(encode_connect("", 4, keep_alive_s=1))
    mock_broker = RawClient(exit_stack.enter_context(server.accept()[0]))
    mock_broker.connection.settimeout(30)
    assert mock_broker.receive_packet()[0] == 0x10
    mock_broker.send_bytes(b"\x20\2\0\0")
    assert client.receive_packet()[0] == 0x20
    time.sleep(0.2)
    client.send_bytes(encode_publish("t", bytes(MAX_FRAGMENT_COUNT + 1)))
    assert mock_broker.receive_packet() == PINGREQ
    mock_broker.send_bytes(PINGRESP)
    mock_broker.connection.close()
    assert client.receive_packet() == CLOSED, "the response to the proxy's own PINGREQ must not be forwarded"


@pytest.mark.parametrize("is_publisher_proxied", [True, False])
def test_overlapping_filters_are_billed_once(broker, start_proxy, connect_client, is_publisher_proxied):
    proxy = start_proxy(delay_ms=10)
    subscriber = connect_client(proxy.port, "a/+", "a/#", "#")
    publisher = connect_client(proxy.port if is_publisher_proxied else broker.port)
    for payload in (b"same", b"same", b"other"):
        publish = encode_publish("a/b", payload, 0, {})
        publisher.send_bytes(publish)
        assert [subscriber.receive_packet() for _ in range(3)] == [publish] * 3
    assert (proxy.counters()["sent"], proxy.counters()["bytes_on_air"]) == (3, 13)


@pytest.mark.parametrize("link", [{}, {"max_frame_bytes": 250}, {"access": "slots", "slot_ms": 20}])
def test_large_qos_1_message_shares_the_channel(start_proxy, connect_client, link):
    proxy = start_proxy(rate_bps=64_000, **link)
    bulk_publisher = connect_client(proxy.port)
    client = connect_client(proxy.port, "small")
    bulk_publisher.send_bytes(encode_publish("bulk", bytes(1_000_000), 1, {}))
    wait_until(lambda: proxy.counters()["sent"])
    publish = encode_publish("small", b"x", 0, {})
    client.send_bytes(publish)
    assert client.receive_packet() == publish
    assert proxy.counters()["bytes_on_air"] < 250_000


@pytest.mark.parametrize("queue_frames", [1, 256])
@pytest.mark.parametrize(("qos", "loss"), [(0, 0), (1, 0.3)])
def test_fragmented_messages_arrive_in_order_with_framing_billed(
    broker, start_proxy, connect_client, queue_frames, qos, loss
):
    monitor = connect_client(broker.port, "t")
    link = {"max_frame_bytes": 100, "framing_bytes": 10, "queue_frames": queue_frames, "loss": loss, "retry_ms": 1}
    proxy = start_proxy(rate_bps=1e7, **link)
    payloads = [b"a" * 30_050, b"b"]
    connect_client(proxy.port).send_bytes(b"".join(encode_publish("t", payload, qos, {}) for payload in payloads))
    for payload in payloads:
        assert monitor.receive_packet() == encode_publish("t", payload, 0, {})
    assert (proxy.counters()["sent"], proxy.counters()["bytes_on_air"]) == (2, 30_051 + 302 * 10)


def test_transfer_stops_when_its_receiver_disconnects(broker, start_proxy, connect_client):
    proxy = start_proxy(rate_bps=64_000, max_frame_bytes=250, queue_frames=1)
    subscriber = connect_client(proxy.port, "t", qos=1)
    connect_client(broker.port).send_bytes(encode_publish("t", bytes(1_000_000), 1, {}))
    wait_until(lambda: proxy.counters()["sent"])
    subscriber.send_bytes(DISCONNECT)
    wait_until(lambda: proxy.counters()["dropped"], 30)
    assert proxy.counters()["bytes_on_air"] < 250_000


@pytest.mark.parametrize(("link", "expected"), [("ideal", 10**6), ("lossy20", 1500), ("sik", 250), ("lora", 255)])
def test_fragment_size_follows_profile(link, expected):
    assert compute_fragment_bytes(load_link(link, error_context="--link"), 10**6) == expected
