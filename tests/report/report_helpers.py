"""A reference run with known expected values, and helpers that copy it and modify its recording."""

import shutil
from pathlib import Path

import numpy as np
import orjson

from hil.link.codec import TokenFormat
from hil.policy.interface import Terms
from hil.recording.mcap_writer import McapWriter
from hil.recording.reader import read_messages, read_topic
from hil.recording.topics import TOPICS

INJECTION_TEXT = '=1+1</script><img src=x onerror="window.ran=1"><a href="x">&amp;</a> {{7*7}} 名'
BROWSER_TIMEOUT_MS = 180_000  # Chromium can be very slow on a loaded computer.
NO_FLY_ZONE = [[60, 30], [80, 30], [80, 50], [60, 50]]
SCENARIO = {
    "name": INJECTION_TEXT,
    "description": INJECTION_TEXT,
    "task": "rescue",
    "vehicles": 3,
    "duration_s": 40,
    "area": {"north_m": 120, "east_m": 160},
    "no_fly_m": [NO_FLY_ZONE],
    "link": {"name": "radio", "rate_bps": 800, "delay_ms": 150},
    "policy": "counting",
    "events": [
        {"at_s": 10, "for_s": 4, "link": {"name": INJECTION_TEXT, "rate_bps": 800, "loss": 1}},
        {"at_s": 30, "vehicle": 3, "fault": "agent_crash"},
    ],
    "expect": {"score": {"min": 0.99}, "min_separation_m": {"min": 1}},
}


class CountingPolicy:
    """Transmits at every second decision. Its goal depends on the decision index and the inbox, but not on ages."""

    terms = Terms(TokenFormat((8, 2)))

    def __init__(self, briefing):
        pass

    def begin(self, vehicles):
        self.vehicles = vehicles
        self.decision_index = -1

    def speak(self, observations):
        self.decision_index += 1
        self.speaking_weight = np.full(len(self.vehicles), 0.3 if self.decision_index % 2 else 0.9, np.float32)
        tokens = np.column_stack((np.full_like(self.vehicles, self.decision_index), self.vehicles))
        return self.speaking_weight > 0.5, tokens.astype(np.float32)

    def act(self, observations, inbox):
        self.attention = (inbox.mask * (inbox.tokens[..., 1] + 1) / 10).astype(np.float32)
        north = 1.5 * np.sin(self.decision_index / 9) + inbox.tokens[..., 0].sum(1) / 1000
        return np.column_stack((north, 0.7 * (self.vehicles - 1))).astype(np.float32)


class OffsetPolicy(CountingPolicy):
    """Vehicle 2 goes 0.1 map units further east at decisions 20 to 24."""

    def act(self, observations, inbox):
        goals = super().act(observations, inbox)
        if 20 <= self.decision_index < 25:
            goals[self.vehicles == 1, 1] += 0.1
        return goals


def count_recorded_ticks(directory):
    """The reference run has a vehicle fault, so `fast` records the return and the landing after the 400 task ticks."""
    return sum(1 for _ in read_topic(directory / "flight.mcap", "/truth"))


def copy_run(directory, name="copy"):
    return Path(shutil.copytree(directory, name, ignore=shutil.ignore_patterns("report.html", "export"))).resolve()


def copy_modified_run(directory, topic, modify_message, name="copy"):
    """Copy the run to `name`, and apply `modify_message` in place to each message of `topic`."""
    copy_directory = copy_run(directory, name)
    entries = []
    for message_topic, tick, message in read_messages(directory / "flight.mcap", TOPICS):
        if message_topic == topic:
            modify_message(message)
        entries.append((message_topic, tick, orjson.dumps(message)))
    (copy_directory / "flight.mcap").unlink()
    writer = McapWriter(copy_directory / "flight.mcap")
    writer.write_chunk(entries)
    writer.close()
    return copy_directory
