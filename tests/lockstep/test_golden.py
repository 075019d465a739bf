"""Each task's recording on `fast` and `builtin`, against a stored one.

After a deliberate change of behaviour, run these tests with HIL_UPDATE_GOLDEN=1 and commit the new files.
"""

import json
import os
import shutil
from pathlib import Path

import numpy as np
import pytest
from helpers import ROOT, write_scenario

import hil
from hil.recording.reader import read_topic
from hil.recording.topics import TOPICS

GOLDEN = ROOT / "tests/data/golden"
COMMON_KEYS = {"duration_s": 25, "area": {"north_m": 90, "east_m": 90}, "wind": {"speed_mps": 3, "gust_mps": 1}}
# Fixed profiles, so that a new data-sheet value in a built-in one does not change the recordings.
SLOTTED_LINK = {
    "name": "sik",
    "rate_bps": 55556,
    "framing_bytes": 15,
    "frame_overhead_ms": 0.34,
    "max_frame_bytes": 250,
    "serial_bps": 46080,
    "access": "slots",
    "slot_ms": 114,
    "guard_ms": 4,
    "half_duplex": True,
    "loss": 0.0031,
    "burst_s": 0.06,
}
COLLIDING_LINK = {
    "name": "lora",
    "lora": {"spreading_factor": 7},
    "max_frame_bytes": 255,
    "access": "collisions",
    "backoff_ms": 800,
    "half_duplex": True,
    "loss_by_distance_m": [[1220, 0], [1710, 0.011], [2280, 0.965], [2840, 1]],
    "range_m": 2840,
}
SCENARIOS = {
    "rescue": {"policy": "student", "link": "lossy20"},
    "recon": {
        "link": SLOTTED_LINK,
        "no_fly_m": [[[30, 30], [30, 60], [45, 60], [45, 30]]],
        "events": [
            {"at_s": 5, "for_s": 6, "link": "blackout"},
            {"at_s": 12, "vehicle": 2, "fault": "agent_crash"},
            {"at_s": 14, "vehicle": 3, "fault": "battery_drain", "remaining_s": 60},
        ],
    },
    "delivery": {
        "link": {"loss": 0.2, "delay_ms": 400, "jitter_ms": 200, "duplicate": 0.2, "corrupt": 0.2},
        "token_mac_bytes": 2,
        "events": [
            {"at_s": 4, "for_s": 2, "vehicle": 1, "fault": "babble"},
            {"at_s": 8, "for_s": 8, "vehicle": 2, "fault": "gps_drift"},
        ],
    },
    "formation": {"policy": "student", "link": COLLIDING_LINK, "events": [{"at_s": 10, "wind": {"speed_mps": 7}}]},
}
TOLERANCE = 5e-3  # Positions are recorded to 1 mm, and processors round differently.


def assert_close(actual, expected, context):
    if np.asarray(expected).dtype.kind in "fO":
        np.testing.assert_allclose(np.array(actual, float), np.array(expected, float), atol=TOLERANCE, err_msg=context)
    else:
        assert actual == expected, context


@pytest.mark.parametrize("backend", ["fast", "builtin"])
@pytest.mark.parametrize("task", SCENARIOS)
def test_recording_matches_golden_file(task, backend):
    result = hil.run(write_scenario(task=task, **COMMON_KEYS, **SCENARIOS[task]), backend=backend, seed=1)
    assert result.error is None
    recording = Path(result.folder) / "flight.mcap"
    golden = GOLDEN / f"{task}-{backend}.mcap"
    if os.environ.get("HIL_UPDATE_GOLDEN"):
        shutil.copyfile(recording, golden)
        golden.with_suffix(".json").write_text(json.dumps(result.measures, indent=2) + "\n")

    for name, expected in json.loads(golden.with_suffix(".json").read_text()).items():
        assert_close(result.measures[name], expected, name)
    for topic in TOPICS:
        actual_messages = list(read_topic(recording, topic))
        expected_messages = list(read_topic(golden, topic))
        assert [time_s for time_s, _ in actual_messages] == [time_s for time_s, _ in expected_messages], topic
        for (time_s, actual), (_, expected) in zip(actual_messages, expected_messages, strict=True):
            for field in expected:
                if actual[field] != expected[field]:
                    assert_close(actual[field], expected[field], f"{topic}.{field} at {time_s} s")
