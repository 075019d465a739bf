"""`hil proxy` between paho clients and Mosquitto. Its timing is measured in benchmarks/proxy.py."""

import contextlib
import json
import signal
import socket
import subprocess
import threading
import time
import tracemalloc

import paho.mqtt.client as paho
import pytest
from helpers import HIL, find_free_port, is_listening, wait_until
from helpers import run_hil as run_command
from paho.mqtt.packettypes import PacketTypes
from paho.mqtt.properties import Properties

import hil
from hil.link.proxy.fragments import MAX_FRAGMENT_COUNT
from hil.scenario.link_profile import LinkProfile

CONNECT = b"\x10\x0c\x00\x04MQTT\x04\x02\x00\x3c\x00\x00"


@contextlib.contextmanager
def connect_client(port, topic=None, qos=0, protocol=paho.MQTTv311):
    mqtt = paho.Client(paho.CallbackAPIVersion.VERSION2, protocol=protocol)
    ready = threading.Event()
    mqtt.received = []
    mqtt.on_message = lambda _, __, message: mqtt.received.append(message.payload)
    mqtt.on_connect = lambda *_: mqtt.subscribe(topic, qos) if topic else ready.set()
    mqtt.on_subscribe = lambda *_: ready.set()
    mqtt.connect("127.0.0.1", port)
    mqtt.loop_start()
    assert ready.wait(30)
    try:
        yield mqtt
    finally:
        mqtt.disconnect()
        mqtt.loop_stop()


def start_proxy(broker, seed=0, **link):
    return hil.Proxy(broker.url, LinkProfile(**link), seed=seed)


def make_payloads(count):
    return [b"%d" % index for index in range(count)]


def wait_for_outcomes(proxy, outcomes, *subscribers):
    wait_until(lambda: proxy.counters()["delivered"] + proxy.counters()["dropped"] >= outcomes)
    wait_until(lambda: sum(len(subscriber.received) for subscriber in subscribers) >= proxy.counters()["delivered"])


@pytest.mark.parametrize("protocol", [paho.MQTTv311, paho.MQTTv5])
def test_each_subscriber_has_its_own_losses_and_airtime_is_charged_once(broker, protocol):
    with (
        start_proxy(broker, loss=0.3, delay_ms=20) as proxy,
        connect_client(proxy.port, "a/+", protocol=protocol) as first,
        connect_client(proxy.port, "#", protocol=protocol) as second,
        connect_client(proxy.port, protocol=protocol) as publisher,
    ):
        for payload in make_payloads(2000):
            publisher.publish("a/b", payload)
        wait_for_outcomes(proxy, 4000, first, second)
        assert proxy.counters()["bytes_on_air"] == sum(map(len, make_payloads(2000)))
    for subscriber in (first, second):
        assert len(subscriber.received) == pytest.approx(1400, rel=0.05)
        assert subscriber.received == sorted(subscriber.received, key=int)
    assert len(set(first.received) & set(second.received)) == pytest.approx(980, rel=0.08)


@pytest.mark.parametrize("proxied", ["publisher", "subscriber"])
def test_the_link_is_crossed_once_when_one_side_is_on_the_broker(broker, proxied):
    with (
        start_proxy(broker, loss=0.5, delay_ms=200) as proxy,
        connect_client(proxy.port if proxied == "subscriber" else broker.port, "t") as subscriber,
    ):
        with connect_client(proxy.port if proxied == "publisher" else broker.port) as publisher:
            for payload in make_payloads(1000):
                last = publisher.publish("t", payload)
            last.wait_for_publish()
        wait_for_outcomes(proxy, 1000, subscriber)
    assert len(subscriber.received) == pytest.approx(500, rel=0.1)


def test_message_crosses_link_to_broker_with_no_local_subscription(broker):
    no_local = [("t", paho.SubscribeOptions(noLocal=True))]
    with (
        start_proxy(broker, max_frame_bytes=1) as proxy,
        connect_client(proxy.port, no_local, protocol=paho.MQTTv5) as publisher,
    ):
        publisher.publish("t", bytes(MAX_FRAGMENT_COUNT + 1))
        wait_until(lambda: proxy.counters()["dropped"] == 1)


def test_delivery_is_not_earlier_than_delay(broker):
    with start_proxy(broker, delay_ms=300) as proxy, connect_client(proxy.port, "t") as client:
        start_time = time.monotonic()
        client.publish("t", b"")
        wait_until(lambda: client.received)
        assert time.monotonic() - start_time >= 0.3


def test_a_third_client_relays_between_a_blocked_pair(broker):
    with (
        start_proxy(broker, blocked=[(1, 3)], relay={"slot_ms": 10}) as proxy,
        connect_client(proxy.port) as publisher,
        connect_client(proxy.port),
        connect_client(proxy.port, "t") as subscriber,
    ):
        publisher.publish("t", b"123456")
        wait_until(lambda: subscriber.received == [b"123456"])
        wait_until(lambda: proxy.counters()["bytes_on_air"] == 3 * (6 + 4))  # Each client transmits once.
        assert (proxy.counters()["sent"], proxy.counters()["delivered"]) == (1, 1)


def test_same_seed_drops_same_messages(broker):
    def collect_delivered(seed):
        with start_proxy(broker, seed, loss=0.5) as proxy, connect_client(proxy.port, "t") as client:
            for payload in make_payloads(100):
                client.publish("t", payload)
            wait_for_outcomes(proxy, 100, client)
            return client.received

    assert collect_delivered(1) == collect_delivered(1) != collect_delivered(2)


@pytest.mark.parametrize("qos", [1, 2])
@pytest.mark.parametrize("behind_proxy", [True, False])
def test_qos_1_and_2_arrive_intact_once_and_in_order(broker, qos, behind_proxy):
    impairments = {
        "loss": 0.4,
        "corrupt": 0.5,
        "duplicate": 0.5,
        "reorder": 0.5,
        "max_frame_bytes": 1,
        "queue_frames": 1,
    }
    with (
        start_proxy(broker, rate_bps=20000, retry_ms=5, **impairments) as proxy,
        connect_client(proxy.port if behind_proxy else broker.port, "t", qos) as subscriber,
        connect_client(proxy.port) as publisher,
    ):
        for payload in make_payloads(200):
            publisher.publish("t", payload, qos)
        wait_until(lambda: len(subscriber.received) >= 200)
    assert subscriber.received == make_payloads(200)


def test_topic_name_is_restored_after_alias_definition_is_dropped(broker):
    alias = Properties(PacketTypes.PUBLISH)
    alias.TopicAlias = 1
    with (
        start_proxy(broker, max_frame_bytes=1) as proxy,
        connect_client(broker.port, "t") as subscriber,
        connect_client(proxy.port, protocol=paho.MQTTv5) as publisher,
    ):
        publisher.publish("t", bytes(MAX_FRAGMENT_COUNT + 1), properties=alias)
        publisher.publish("", b"fits", properties=alias)
        assert wait_until(lambda: subscriber.received) == [b"fits"]


@pytest.mark.parametrize(
    "invalid_data",
    [
        b"GET / HTTP/1.1\r\n\r\n" * 9,
        CONNECT + b"\x30\xff\xff\xff\x7f",
        CONNECT + b"\x30\x03\x00\x09t",
        b"\x10\xff\xff\xff\xff",
    ],
)
def test_invalid_packet_closes_only_its_own_connection(broker, invalid_data):
    with start_proxy(broker, delay_ms=100) as proxy, connect_client(proxy.port, "t") as other_client:
        for payload in make_payloads(50):
            other_client.publish("t", payload)
        with (
            socket.create_connection(("127.0.0.1", proxy.port), 30) as invalid_client,
            contextlib.suppress(ConnectionResetError),
        ):
            invalid_client.sendall(invalid_data)
            while invalid_client.recv(100):
                pass
        wait_until(lambda: len(other_client.received) == 50)
        assert proxy.counters()["malformed_clients"] == 1
    assert other_client.received == make_payloads(50)


def test_memory_is_bounded_with_a_subscriber_that_never_reads(broker):
    def publish_and_measure_memory(megabytes):
        expected_count = proxy.counters()["sent"] + 100 * megabytes
        for _ in range(100 * megabytes):
            publisher.publish("t", bytes(10_000)).wait_for_publish()
        wait_until(lambda: proxy.counters()["delivered"] + proxy.counters()["dropped"] >= expected_count)
        return tracemalloc.get_traced_memory()[0]

    with (
        start_proxy(broker) as proxy,
        socket.create_connection(("127.0.0.1", proxy.port)) as stalled_socket,
        connect_client(proxy.port) as publisher,
    ):
        stalled_socket.sendall(CONNECT + b"\x82\x06\x00\x01\x00\x01t\x00")
        assert stalled_socket.recv(9, socket.MSG_WAITALL)[4] == 0x90
        tracemalloc.start()
        try:
            initial_bytes = publish_and_measure_memory(15)
            final_bytes = publish_and_measure_memory(40)
        finally:
            tracemalloc.stop()
        assert final_bytes - initial_bytes < 4e6, "of the additional 40 MB, only packets in flight may remain"
        assert proxy.counters()["dropped_by_cause"]["unread"] > 4000


def test_the_command_listens_on_loopback_and_prints_counters(broker):
    port = find_free_port()
    arguments = ["proxy", "--listen", str(port), "--broker", broker.url, "--link", "ideal", "--json"]
    process = subprocess.Popen([*HIL, *arguments], stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)
    assert f"127.0.0.1:{port}" in process.stderr.readline()
    assert is_listening(port)
    with connect_client(port, "t") as client:
        client.publish("t", b"hello")
        wait_until(lambda: client.received)
    process.send_signal(signal.SIGTERM)
    counters = json.loads(process.communicate()[0])
    assert (process.returncode, counters["sent"], counters["delivered"], counters["bytes_on_air"]) == (0, 1, 1, 5)


def test_the_command_reports_an_unreachable_broker():
    result = run_command("proxy", "--listen", "0", "--broker", f"mqtt://127.0.0.1:{find_free_port()}")
    assert result.returncode == 3
    assert "BrokerUnreachable" in result.stderr
