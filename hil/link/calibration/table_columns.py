"""Identify the columns of a latency table by name, and convert their units."""

import re
from dataclasses import dataclass
from datetime import UTC, datetime

import numpy as np

from firmware_bridge.arrays import FloatArray
from hil.errors import InputError
from hil.scenario.table import MISSING, NUMBER, Table

SECONDS_PER_UNIT = {"s": 1.0, "ms": 1e-3, "us": 1e-6, "ns": 1e-9}
_UNIT_WORDS = {
    "ns": {"ns", "nsec", "nanos", "nanoseconds"},
    "us": {"us", "µs", "usec", "µsec", "micros", "microseconds"},
    "ms": {"ms", "msec", "millis", "milliseconds"},
    "s": {"s", "sec", "secs", "seconds"},
}
_SECONDS_PER_DAY = 86_400
_TIME_OF_DAY = re.compile(r"(?P<date>.{0,30} )?(?P<hour>\d\d?):(?P<rest>\d\d:\d\d([.,]\d+)?)")
_EPOCH_RANGE_S = (9e8, 4.2e9)  # 1998 to 2103.
_ROUND_TRIP_WORDS = {"rtt", "rttms", "ping", "pingms", "round", "roundtrip", "echo"}
_LATENCY_WORDS = {"latency", "latencyms", "delay", "delayms", "owd", *_ROUND_TRIP_WORDS} - {"round", "echo"}
_TIME_WORDS = {"sent", "time", "timestamp", "t", "ts", "epoch", "datetime", "elapsed", "millis", "micros"}
_SEQUENCE_WORDS = {"seq", "sequence", "seqno", "seqnum", "seqnr", "counter", "fcnt"}
_FRAME_WORDS = {"packet", "packets", "pkt", "pkts", "frame", "frames", "msg", "message", "messages", "ping", "pings"}
_COUNT_WORDS = {"n", "num", "count", "total", *_FRAME_WORDS}
_INDEX_WORDS = {"index", "idx", "trial", "id", "no", "nr", "number", "sample", *_COUNT_WORDS}
_ENDPOINT_WORDS = {
    *("sender", "source", "src", "from", "node", "device", "vehicle", "sysid", "host", "peer"),
    *("receiver", "destination", "dest", "dst", "to", "target"),
}
PERCENT_WORDS = {"%", "percent", "percentage", "pct", "perc"}
FRACTION_WORDS = {"fraction", "ratio", "share"}
_LOST_WORDS = {"lost", "loss", "losses", "packetloss", "plr", "dropped", "drops", "missed"}
_OTHER_LOSS_WORDS = {"db", "dbm", "path", "bytes", "signal", "power"}
_RECEIVED_WORDS = {"received", "recv", "rcvd", "rx", "delivered", "delivery", "pdr", "success", "ok", "ack", "acked"}
_SENT_WORDS = {"sent", "tx", "transmitted", "total", "count", "packets"}
_QUALIFIER_WORDS = {"is", "was", "flag", "rate", *_COUNT_WORDS, *PERCENT_WORDS, *FRACTION_WORDS}
_PAYLOAD_SIZE = re.compile(r"(\d{1,9}) ?b(ytes)?", re.IGNORECASE)


@dataclass(frozen=True)
class TableOptions:
    """The user's interpretation of a table. None means that it is taken from the table."""

    column: str | None = None
    round_trip: bool | None = None
    latency_unit: str | None = None
    time_unit: str | None = None


@dataclass(frozen=True)
class Columns:
    """Column indices by role. None means that the table has no such column."""

    latency: int | None
    time: int | None
    sequence: int | None
    row_index: int | None
    """A counter, such as `trial`, that may number either the frames sent or only the rows."""
    lost: int | None
    received: int | None
    sent_count: int | None
    endpoints: list[int]


def find_columns(table: Table, latency_name: str | None) -> Columns:
    words = table.column_words
    unassigned = [index for index, name in enumerate(table.header) if name]
    latency = None
    if latency_name is not None:
        matches = [index for index in unassigned if table.header[index].lower() == latency_name.strip().lower()]
        latency = _require_one_latency_column(table, matches)
        unassigned.remove(latency)

    def assign_column(candidates: list[int]) -> int | None:
        column = next((index for index in candidates if index in unassigned), None)
        if column is not None:
            unassigned.remove(column)
        return column

    def match_names(keywords: set[str], qualifiers: set[str] | None = None) -> list[int]:
        """Match names that have a keyword and, if `qualifiers` is given, no word outside the two sets."""
        return [
            index
            for index in unassigned
            if words[index] & keywords and (qualifiers is None or words[index] <= keywords | qualifiers)
        ]

    sequence = assign_column(match_names(_SEQUENCE_WORDS - {"counter"}) + match_names({"counter"}, _FRAME_WORDS))
    lost_columns = [index for index in match_names(_LOST_WORDS) if not words[index] & _OTHER_LOSS_WORDS]
    lost_columns += match_names({"drop", "timeout", "failed"}, _QUALIFIER_WORDS)
    lost = assign_column(sorted(lost_columns, key=lambda index: not words[index] & (PERCENT_WORDS | FRACTION_WORDS)))
    received = assign_column(match_names(_RECEIVED_WORDS, _QUALIFIER_WORDS) + match_names({"status", "result"}, set()))
    sent_count = None
    if lost is not None or received is not None:
        sent_count = next(iter(match_names(_SENT_WORDS, _COUNT_WORDS)), None)
    latency_columns = match_names(_LATENCY_WORDS) + [
        index for index in match_names({"trip"}) if not words[index] & _LATENCY_WORDS
    ]
    latency_columns = [index for index in latency_columns if not words[index] & {"id", "count", "sent", "timestamp"}]
    if sum(map(bool, table.header)) == 1 and latency is None:
        latency_columns = [index for index in unassigned if not words[index] & {"timestamp", "sent", "epoch"}]
    unassigned = [index for index in unassigned if index not in latency_columns]
    # A bare `sent` is a time, unless another column is.
    time = assign_column(
        match_names(_TIME_WORDS - {"sent"}) + match_names({"sent"}, set().union(*_UNIT_WORDS.values()))
    )
    if time is None:
        time = assign_column(match_names({"sent"}, {"at"}))
    row_index = assign_column(match_names(_INDEX_WORDS, set()))
    if latency is None:
        sizes = sorted((int(size[1]), i) for i in unassigned if (size := _PAYLOAD_SIZE.fullmatch(table.header[i])))
        candidates = latency_columns or [index for _, index in sizes[:1]]
        if candidates or (sequence is None and lost is None and received is None):
            latency = _require_one_latency_column(table, candidates)
    endpoints = [index for index in match_names(_ENDPOINT_WORDS, {"id", "ip", "addr", "name"}) if index != latency]
    return Columns(latency, time, sequence, row_index, lost, received, sent_count, endpoints)


def _require_one_latency_column(table: Table, candidates: list[int]) -> int:
    if len(candidates) != 1:
        names = ", ".join(filter(None, table.header))[:500]
        raise InputError(f"{table.path}: say which column holds the latency with `column=`: {names}")
    return candidates[0]


def is_round_trip(words: set[str]) -> bool:
    return bool(words & _ROUND_TRIP_WORDS or {"two", "way"} <= words) and not {"one", "way"} <= words


def find_unit(words: set[str]) -> str | None:
    """Return the key of SECONDS_PER_UNIT that a column's name states."""
    if any(word.endswith("ms") and word[:-2] in _LATENCY_WORDS | _TIME_WORDS for word in words):
        return "ms"
    return next((unit for unit, unit_words in _UNIT_WORDS.items() if words & unit_words), None)


def parse_times(table: Table, column: int, unit: str | None) -> tuple[FloatArray | None, str, bool]:
    """Return the times in seconds, their interpretation, and whether that is a guess.

    The times are None if they are unusable, and the interpretation then gives the reason.
    """
    name = table.header[column]
    cells = table.get_cells(column)
    is_guess = False
    if all(cell in MISSING or NUMBER.fullmatch(cell) for cell in cells):
        values = table.parse_numbers(column)
        unit = unit or find_unit(table.column_words[column])
        interpretation = f"{name} read in {unit}"
        if unit is None:
            first = values[np.argmax(~np.isnan(values))]
            low, high = _EPOCH_RANGE_S
            unit = next((unit for unit, scale in SECONDS_PER_UNIT.items() if low < first * scale < high), None)
            interpretation = f"{name} read in {unit} since 1970"
        if unit is None and _is_spreadsheet_date(values):
            values = values * _SECONDS_PER_DAY
            unit = "s"
            interpretation = f"{name} read in days since 1900"
        if unit is None:
            unit = "s"
            interpretation = f"{name} read in s"
            is_guess = True
        times_s = values * SECONDS_PER_UNIT[unit]
    else:
        try:
            times_s = _parse_dates(cells)
        except ValueError:
            return None, f"{name} holds neither plain numbers, ISO 8601 dates nor times of one day", False
        interpretation = f"{name} read as dates"
    known_rows = np.flatnonzero(~np.isnan(times_s))
    if len(known_rows) < 2 or np.abs(times_s[known_rows]).max() > 1e20:
        return None, f"{name} holds no usable times", False
    times_s = np.interp(np.arange(len(times_s)), known_rows, times_s[known_rows])
    return times_s - times_s.min(), interpretation, is_guess


def _is_spreadsheet_date(values: FloatArray) -> bool:
    """Whether the values are days from 2000 to 2100. As seconds, they would be under 0.1 ms apart on average."""
    values = values[~np.isnan(values)]
    return len(values) > 1 and 36_526 < values[0] < 73_051 and bool(0 < np.ptp(values) < 1e-4 * len(values))


def _parse_dates(cells: list[str]) -> FloatArray:
    """Parse ISO 8601, or times of day after a date that never changes, whose format is then irrelevant."""
    try:
        return np.array([np.nan if cell in MISSING else _parse_iso_time(cell) for cell in cells])
    except ValueError:
        matches = {index: _TIME_OF_DAY.fullmatch(cell) for index, cell in enumerate(cells) if cell not in MISSING}
        if len({match and match["date"] for match in matches.values()}) != 1:
            raise
    times_s = np.full(len(cells), np.nan)
    for index, match in matches.items():
        if match is None:
            raise ValueError(cells[index])
        times_s[index] = _parse_iso_time(f"2000-01-01 {match['hour']:0>2}:{match['rest']}")
    is_known = ~np.isnan(times_s)
    times_s[is_known] = np.unwrap(times_s[is_known], period=_SECONDS_PER_DAY)
    return times_s


def _parse_iso_time(cell: str) -> float:
    time = datetime.fromisoformat(cell.upper())
    return time.replace(tzinfo=time.tzinfo or UTC).timestamp()
