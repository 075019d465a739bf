"""Read the link's deliveries and drops from a run's recording."""

from array import array
from collections import defaultdict
from pathlib import Path

import numpy as np

from hil.errors import InputError
from hil.link.calibration.samples import Samples, Stream, check_frame_count
from hil.recording.reader import read_topic
from hil.scenario.loading import check_file_size

MAX_RECORDING_BYTES = 4_000_000_000


def read_run(recording: Path) -> Samples:
    check_file_size(recording, MAX_RECORDING_BYTES)
    frames_by_pair: dict[tuple[int, int], array[float]] = defaultdict(lambda: array("d"))
    frame_count = 0
    for _, outcomes in read_topic(recording, "/link"):
        columns = (outcomes[name] for name in ("sender", "receiver", "sent_s", "due_s", "fate"))
        for sender, receiver, sent_s, due_s, status in zip(*columns, strict=True):
            if status not in ("duplicated", "cut_off"):
                latency_ms = 1e3 * (due_s - sent_s) if status == "delivered" else np.nan
                frames_by_pair[sender, receiver].extend((sent_s, latency_ms))
                frame_count += 1
        check_frame_count(recording, frame_count)
    if not frames_by_pair:
        raise InputError(f"{recording}: no token crossed the link in this run. Fit a run whose policy transmits")
    streams = []
    for pair in sorted(frames_by_pair):
        times_s, latencies_ms = np.array(frames_by_pair[pair]).reshape(-1, 2).T
        order = np.argsort(times_s, kind="stable")
        streams.append(Stream(latencies_ms[order], times_s[order] - times_s.min()))
    assumed = {"rate_bps": "a run does not show the link's capacity"}
    return Samples(f"{frame_count:,} deliveries and drops", streams, assumed=assumed)
