"""The MQTT messages of users' own agent programs, as the report shows them."""

from collections import Counter
from dataclasses import dataclass
from typing import NamedTuple

from hil.recording.reader import read_messages
from hil.report.runs import Run, wrap_recording_errors

MAX_LISTED_TOPICS = 50
MAX_LISTED_MESSAGES = 20_000


class MessageRow(NamedTuple):
    sent_s: float
    """Since the take-off began."""
    sender: int
    """The vehicle's number, from 1."""
    topic: str
    size_bytes: int
    payload: str


class TopicRow(NamedTuple):
    topic: str
    message_count: int
    size_bytes: int
    last_payload: str


@dataclass(frozen=True)
class MessageLog:
    topics: list[TopicRow]
    """The most frequent ones."""
    topic_count: int
    messages: list[MessageRow]
    """The first MAX_LISTED_MESSAGES."""
    message_count: int


def read_message_log(run: Run) -> MessageLog:
    messages: list[MessageRow] = []
    counts: Counter[str] = Counter()
    sizes_bytes: Counter[str] = Counter()
    last_payloads = {}
    with wrap_recording_errors(run.recording):
        for _, _, columns in read_messages(run.recording, ["/messages"]):
            for sent_s, sender, topic, size_bytes, payload in zip(*map(columns.get, MessageRow._fields), strict=True):
                row = MessageRow(float(sent_s), int(sender), str(topic), int(size_bytes), str(payload))
                counts[row.topic] += 1
                sizes_bytes[row.topic] += row.size_bytes
                last_payloads[row.topic] = row.payload
                if len(messages) < MAX_LISTED_MESSAGES:
                    messages.append(row)
    topics = [
        TopicRow(topic, count, sizes_bytes[topic], last_payloads[topic])
        for topic, count in counts.most_common(MAX_LISTED_TOPICS)
    ]
    return MessageLog(topics, len(counts), messages, counts.total())
