"""Measure `hil proxy` from outside, with paho clients and Mosquitto: loss, delay, throughput and memory."""

import contextlib
import multiprocessing
import selectors
import socket
import struct
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import paho.mqtt.client as paho
import psutil
import yaml

from hil.link.broker import find_mosquitto

TIMESTAMP = struct.Struct("!q")


def find_free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


@contextlib.contextmanager
def start_proxy(link):
    broker_port = find_free_port()
    port = find_free_port()
    with tempfile.TemporaryDirectory() as directory:
        config = Path(directory, "mosquitto.conf")
        profile = Path(directory, "link.yaml")
        config.write_text(f"user root\nlistener {broker_port} 127.0.0.1\nallow_anonymous true\nset_tcp_nodelay true\n")
        profile.write_text(yaml.safe_dump(link))
        broker = subprocess.Popen([find_mosquitto(), "-c", config], stderr=subprocess.DEVNULL)
        time.sleep(0.3)
        options = ["--listen", str(port), "--broker", f"mqtt://127.0.0.1:{broker_port}", "--link", profile]
        proxy = subprocess.Popen([sys.executable, "-m", "hil", "proxy", *options], stderr=subprocess.PIPE)
        try:
            proxy.stderr.readline()
            yield port, psutil.Process(proxy.pid)
        finally:
            for process in (proxy, broker):
                process.kill()
                process.wait()


def connect_client(port):
    client = paho.Client(paho.CallbackAPIVersion.VERSION2)
    client.connect("127.0.0.1", port)
    client.socket().setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    while not client.is_connected():
        client.loop(1)
    return client


def subscribe_and_wait(client):
    acknowledgements = []
    client.on_subscribe = lambda *arguments: acknowledgements.append(arguments)
    client.subscribe("bench")
    while not acknowledgements:
        client.loop(1)


def publish_messages(port, rate_hz, seconds, size):
    client = connect_client(port)
    start_time = time.monotonic()
    for index in range(round(rate_hz * seconds)):
        time.sleep(max(0, start_time + index / rate_hz - time.monotonic()))
        client.publish("bench", TIMESTAMP.pack(time.monotonic_ns()).ljust(size))
    client.disconnect()


def measure_latency(link, subscribers, rate_hz, seconds, size=16):
    """Arrival times in seconds, and latencies in milliseconds."""
    arrivals = []
    with start_proxy(link) as (port, _), selectors.DefaultSelector() as selector:
        for _ in range(subscribers):
            client = connect_client(port)
            client.on_message = lambda _, __, message: arrivals.extend(
                (time.monotonic_ns(), *TIMESTAMP.unpack_from(message.payload))
            )
            subscribe_and_wait(client)
            selector.register(client.socket(), selectors.EVENT_READ, client)
        sender = multiprocessing.Process(target=publish_messages, args=(port, rate_hz, seconds, size))
        sender.start()
        while (ready := selector.select(1)) or sender.is_alive():
            for key, _ in ready:
                key.data.loop_read()
    arrived, sent = np.array(arrivals).reshape(-1, 2).T
    return arrived / 1e9, (arrived - sent) / 1e6


def main():
    for subscribers in (1, 5, 10):
        _, latency = measure_latency({"delay_ms": 50}, subscribers, 5000 / subscribers, 10)
        median, p99 = np.percentile(np.abs(latency - 50), [50, 99])
        print(
            f"5,000 deliveries/s to {subscribers}: {len(latency)} arrived, "
            f"delay error {median:.2f} ms median, {p99:.2f} p99"
        )

    _, latency = measure_latency({"loss": 0.15, "delay_ms": 80, "jitter_ms": 10}, 4, 500, 20)
    print(
        f"loss 0.15, delay 80 ± 10 ms: {1 - len(latency) / 40_000:.4f}, {latency.mean():.1f} ± {latency.std():.1f} ms"
    )

    arrived, _ = measure_latency({"rate_bps": 64_000}, 1, 200, 10, size=100)
    print(f"64,000 bit/s, offered 160,000: {800 * (len(arrived) - 1) / np.ptp(arrived):,.0f} bit/s")

    with start_proxy({}) as (port, proxy):
        stalled_subscriber = connect_client(port)
        subscribe_and_wait(stalled_subscriber)
        for megabytes in (50, 150, 300):
            publish_messages(port, 2000, megabytes / 20, 10_000)
            print(
                f"a subscriber that never reads, {megabytes} MB more: {proxy.memory_info().rss / 1e6:.1f} MB resident"
            )


if __name__ == "__main__":
    main()
