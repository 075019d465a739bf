"""Plot the radio models' latency against Scott Rapson's bench recordings. Needs matplotlib.

python benchmarks/radios.py FOLDER docs/radios.svg

FOLDER is `analysis` of github.com/Scottapotamas/embedded-wireless-latency-eval.
"""

import sys
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np

from hil.config.links import load_link
from hil.link.calibration.fit import read_samples
from hil.link.calibration.table_columns import TableOptions
from hil.link.channel.model import Channel
from hil.link.channel.records import SECOND, DeliveryStatus
from hil.link.packet import create_packets

QUANTILES = np.linspace(0, 1, 101)


def simulate_latencies_ms(link, payload_bytes):
    """One sender and one receiver, as in the recordings. The send times drift relative to the radio's slots."""
    channel = Channel(load_link(link), 0, 2)
    outcomes = []
    for index in range(5000):
        now = round(index * 1.0137 * SECOND)
        channel.send_packets(create_packets(index, [0], payload_bytes), now)
        outcomes.append(channel.advance_to(now + SECOND, np.zeros((1, 2, 6))))
    arrived = np.concatenate([part[part["status"] == DeliveryStatus.DELIVERED] for part in outcomes])
    return (arrived["due"] - arrived["sent"]) / 1e6


def main(directory, output_path):
    figure, panels = plt.subplots(1, 2, figsize=(9, 3.4), sharey=True, layout="constrained")
    for panel, link, limit_ms in zip(panels, ("sik", "espnow"), (180, 11), strict=True):
        for payload_bytes, colour in ((12, "tab:blue"), (128, "tab:orange")):
            samples = read_samples(Path(directory, f"{link}-test-data.csv"), TableOptions(column=f"{payload_bytes}B"))
            recorded = samples.streams[0].latency_ms
            for name, latency, style in (
                ("recorded", recorded, "-"),
                ("model", simulate_latencies_ms(link, payload_bytes), "--"),
            ):
                panel.plot(
                    np.quantile(latency, QUANTILES), QUANTILES, style, color=colour, label=f"{payload_bytes} B, {name}"
                )
                print(link, payload_bytes, name, "median and p95:", np.percentile(latency, [50, 95]).round(1))
        panel.set(title=link, xlabel="One-way latency (ms)", xlim=(0, limit_ms))
    panels[0].set_ylabel("Fraction of frames")
    panels[1].legend(frameon=False, loc="upper left")
    figure.savefig(output_path, metadata={"Date": None})


if __name__ == "__main__":
    main(*sys.argv[1:])
