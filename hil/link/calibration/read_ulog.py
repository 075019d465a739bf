"""Read the radio status and the MAVLink receive counters in a PX4 ULog."""

from pathlib import Path

import numpy as np

from firmware_bridge.arrays import FloatArray
from hil.errors import InputError
from hil.link.calibration.samples import Samples
from hil.scenario.loading import read_ulog_topics

_WIRED_LINK_TYPES = (2, 3)  # LINK_TYPE_WIRE and LINK_TYPE_USB in TelemetryStatus.msg.
_TELEMETRY_FIELDS = {"timestamp", "type", "heartbeat_type_gcs", "rx_message_count", "rx_message_lost_count"}
_RADIO_FIELDS = {"timestamp", "rssi", "remote_rssi", "rxerrors"}

_Topic = dict[str, FloatArray]


def read_ulog(path: Path) -> Samples:
    """Fit the loss from the ground station to the aircraft.

    `radio_status` counts corrupted packets but no total, so the loss comes from `telemetry_status`.
    """
    radios, links = _load_topics(path)
    links = [link for link in links if link["heartbeat_type_gcs"].any() and link["type"][-1] not in _WIRED_LINK_TYPES]
    radio_times_us = radios[0]["timestamp"] if radios and len(links) == 1 else np.zeros(0)
    counts = [_count_messages(link, radio_times_us) for link in links]
    received_count = sum(received for received, _ in counts)
    lost_count = sum(lost for _, lost in counts)
    if not received_count and not radios:
        raise InputError(
            f"{path}: is a PX4 ULog with no radio_status, and no telemetry_status of a wireless link to a ground "
            "station. Give the ground station's .tlog"
        )
    parts = []
    summary = {}
    assumed = {
        "delay_ms": "a ULog has no latency",
        "rate_bps": "a ULog does not show the link's capacity",
        "burst_s": "a ULog's counters do not show bursts",
    }
    if received_count:
        parts.append(f"{received_count + lost_count:,} messages from the ground station to the aircraft")
        summary["loss"] = lost_count / (received_count + lost_count)
        if len(links) > 1:
            assumed["loss"] = f"pooled over {len(links)} links, since the ULog does not say which is the radio"
    else:
        assumed["loss"] = "radio_status counts receive errors but not packets, so it cannot show loss"
    if radios:
        radio = radios[0]
        error_steps = np.diff(radio["rxerrors"]) % 2**16
        error_count = int(error_steps[error_steps < 2**15].sum())  # A larger step is a restart of the radio.
        parts.append(
            f"{len(radio['rssi']):,} radio status reports with {error_count:,} receive errors and a median raw RSSI "
            f"of {np.median(radio['rssi']):.0f} local, {np.median(radio['remote_rssi']):.0f} remote"
        )
    return Samples(", and ".join(parts), shows_loss=bool(received_count), summary=summary, assumed=assumed)


def _load_topics(path: Path) -> tuple[list[_Topic], list[_Topic]]:
    """Return the instances of `radio_status` and of `telemetry_status`."""
    log = read_ulog_topics(path, ["radio_status", "telemetry_status"])

    def select_instances(name: str, fields: set[str]) -> list[_Topic]:
        instances = [topic.data for topic in log.data_list if topic.name == name and fields <= topic.data.keys()]
        return [{field: np.nan_to_num(instance[field].astype(float)) for field in fields} for instance in instances]

    return select_instances("radio_status", _RADIO_FIELDS), select_instances("telemetry_status", _TELEMETRY_FIELDS)


def _count_messages(link: _Topic, radio_times_us: FloatArray) -> tuple[int, int]:
    """Return the messages received and lost over the air while the log ran."""
    times_us = link["timestamp"]
    lost = np.maximum(np.diff(link["rx_message_lost_count"]), 0)
    received = np.maximum(np.diff(link["rx_message_count"]), 0)
    # PX4 also counts RADIO_STATUS, which the local radio generates and which is never lost.
    radio_reports = np.diff(np.searchsorted(radio_times_us, times_us, "right"))
    received_count = int(max(received.sum() - radio_reports.sum(), 0))
    active = np.flatnonzero((received > radio_reports) | (lost > 0))
    if not len(active):
        return 0, 0
    # PX4 counts a duplicate, or a ground station's restart, as up to 255 lost messages. Only a silence explains that.
    silence_s = np.maximum(np.diff(times_us[active + 1], prepend=times_us[0]) / 1e6, 1e-3)
    rate_hz = np.median((received + lost)[active] / silence_s)
    is_plausible = lost[active] <= 3 * rate_hz * silence_s + 32
    return received_count, int(lost[active][is_plausible].sum())
