"""Read the output of `ping` on Linux, macOS and Windows.

The patterns rely on punctuation where they can, because Linux and Windows translate the words.
"""

import re
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from hil.errors import InputError
from hil.link.calibration.samples import Samples, Stream, check_frame_count, describe_round_trip_assumptions
from hil.link.calibration.sequence import AmbiguousSequenceError, build_stream, unwrap_sequence

_DEFAULT_INTERVAL_S = 1.0
_MAX_LINE_LENGTH = 500
_SIGNATURE = re.compile(r"(?im)\bicmp_[sr]eq[ =]+\d|\bttl=\d|\d packets transmitted|^pinging \S+ .{0,99}bytes of data")
_HEADER = re.compile(r"(?i)^PING6?[ (].*(?:\(\d+\)|data bytes|bytes\))|(?<![\d.:])\d+ [^\d:=]+:$")
_ZERO_BASED_HEADER = re.compile(r"(?i)\): \d+ data bytes|^PING6\(")  # macOS and BusyBox. Linux counts from 1.
_SEQUENCE = re.compile(r"(?i)\b(?:icmp_seq|icmp_req|seq|pořadí)[ =]+(\d{1,9})")
_ROUND_TRIP = re.compile(r"(?i)\w([=<])(\d{1,9}(?:[.,]\d+)?) ?(?:ms|мс|毫秒|ミリ秒)")
_TIMESTAMP = re.compile(r"\[(\d{9,10}\.\d+)\]")  # `ping -D` on Linux.
_UNIX_TOTALS = re.compile(r"(?<![\d.])(\d{1,12})\D*[,，]\D*(\d{1,12})\D*[,，].*%")  # noqa: RUF001
_UNIX_DURATION = re.compile(r"(?i)%.* (\d{1,12}) ?ms$")
_UNIX_MEAN = re.compile(r"= [\d.,]+/(\d{1,9}(?:[.,]\d+)?)/")
_WINDOWS_TOTALS = re.compile(r"= (\d{1,12})[,，]\D*= (\d{1,12})[,，]\D*= \d+")  # noqa: RUF001


@dataclass
class _Run:
    """The output of one `ping` command."""

    first_sequence: int | None = None
    sequence: list[int] = field(default_factory=list)
    """Empty on Windows, which prints one line for each request instead."""
    round_trips_ms: list[float] = field(default_factory=list)
    """One for each reply, error or timeout, with NaN for the last two."""
    times_s: list[float] = field(default_factory=list)
    error_reply_count: int = 0
    """Windows counts "Destination host unreachable" as received."""
    totals: tuple[int, int] | None = None
    """Requests sent and replies received, from the closing statistics."""
    duration_s: float | None = None
    mean_round_trip_ms: float | None = None


def is_ping_output(text: str) -> bool:
    return bool(_SIGNATURE.search(text[:100_000]))


def read_ping(path: Path, text: str) -> Samples:
    """Read one or more runs of `ping`. Each becomes a stream."""
    runs = [run for run in _parse_runs(text) if run.round_trips_ms or (run.totals and run.totals[0])]
    if not runs:
        raise InputError(f"{path}: looks like ping output, but holds no reply, timeout or statistics")
    streams = []
    sent_count = 0
    received_count = 0
    is_complete = True
    assumed = {"rate_bps": "ping does not show the link's capacity"}
    for run in runs:
        check_frame_count(path, sent_count + (run.totals[0] if run.totals else 0))
        stream, is_interval_known = _build_run_stream(path, run)
        sent = len(stream.latency_ms)
        received = int(np.isfinite(stream.latency_ms).sum())
        if run.totals and (run.totals[0] != sent or run.totals[1] > received + run.error_reply_count):
            # Lines are missing, as with `ping -q`, so only the statistics show the loss.
            is_complete = False
            sent = max(run.totals[0], 1)
            received = min(max(run.totals[1] - run.error_reply_count, 0), sent)
            if np.isnan(stream.latency_ms).all() and run.mean_round_trip_ms is not None:
                stream = Stream(np.array([run.mean_round_trip_ms / 2]))
                assumed["jitter_ms"] = "the output holds only the mean round trip"
        if received < sent and not is_interval_known:
            assumed["burst_s"] = "requests are taken to be 1 s apart, which is ping's default without timeouts"
        streams.append(stream)
        sent_count += sent
        received_count += received
    loss = 1 - received_count / sent_count
    assumed |= describe_round_trip_assumptions(loss)
    if not is_complete:
        assumed["burst_s"] = "the output does not list every reply, so losses are taken as independent"
    description = f"{sent_count:,} ping round trips, of which {sent_count - received_count:,} had no reply"
    return Samples(description, streams, summary={} if is_complete else {"loss": loss}, assumed=assumed)


def _parse_runs(text: str) -> list[_Run]:
    has_sequence = bool(_SEQUENCE.search(text))
    runs = [_Run()]
    for raw_line in text.splitlines():
        line = " ".join(raw_line[:_MAX_LINE_LENGTH].split())
        run = runs[-1]
        sequence = _SEQUENCE.search(line)
        round_trip = _ROUND_TRIP.search(line)
        if sequence or (round_trip and not has_sequence and ":" in line):
            if run.totals:
                run = _Run()
                runs.append(run)
            _append_reply(run, line, sequence, round_trip)
        elif _HEADER.search(line):
            runs.append(_Run(first_sequence=0 if _ZERO_BASED_HEADER.search(line) else 1))
        elif totals := _WINDOWS_TOTALS.search(line) or _UNIX_TOTALS.search(line):
            run.totals = (int(totals[1]), int(totals[2]))
            if duration := _UNIX_DURATION.search(line):
                run.duration_s = int(duration[1]) / 1e3
        elif mean := _UNIX_MEAN.search(line):
            run.mean_round_trip_ms = float(mean[1].replace(",", "."))
        elif not has_sequence and not run.totals and line.endswith((".", "。")):
            # On Windows, every sentence among the replies reports one failed request.
            has_started = run.first_sequence is not None or bool(run.round_trips_ms)
            if has_started or line.lower() == "request timed out.":
                run.round_trips_ms.append(np.nan)
                run.error_reply_count += bool(re.search(r"\d ?:", line))
    return runs


def _append_reply(run: _Run, line: str, sequence: re.Match[str] | None, round_trip: re.Match[str] | None) -> None:
    round_trip_ms = np.nan
    if round_trip and "bad checksum" not in line.lower():
        round_trip_ms = float(round_trip[2].replace(",", "."))
        if round_trip[1] == "<":
            round_trip_ms /= 2
    run.round_trips_ms.append(round_trip_ms)
    if sequence:
        run.sequence.append(int(sequence[1]))
    if timestamp := _TIMESTAMP.match(line):
        run.times_s.append(float(timestamp[1]))


def _build_run_stream(path: Path, run: _Run) -> tuple[Stream, bool]:
    """Return the run's stream, and whether the output gives the interval between requests."""
    latency_ms = np.array(run.round_trips_ms) / 2
    interval_s = None
    if run.sequence:
        try:
            indices = unwrap_sequence(np.array(run.sequence))
        except AmbiguousSequenceError as error:
            raise InputError(
                f"{path}: icmp_seq goes back from {run.sequence[error.index - 1]} to {run.sequence[error.index]}. "
                "Keep each run of ping under its own PING line"
            ) from error
        if len(run.times_s) == len(indices) and indices.any():
            interval_s = float(np.ptp(run.times_s) / indices.max())
        if run.first_sequence is not None:
            indices += max(run.sequence[int(indices.argmin())] - run.first_sequence, 0)
        latency_ms = build_stream(path, indices, latency_ms, None, run.totals[0] if run.totals else 0).latency_ms
    elif run.totals and not run.totals[1]:
        latency_ms = np.full(run.totals[0], np.nan)
    if run.duration_s and run.totals and run.totals[0] > 1:
        interval_s = run.duration_s / (run.totals[0] - 1)
    return Stream(latency_ms, np.arange(len(latency_ms), dtype=float) * (interval_s or _DEFAULT_INTERVAL_S)), bool(
        interval_s
    )
