"""Read latency tables and Mahimahi traces."""

import re
from collections import defaultdict
from pathlib import Path

import numpy as np

from firmware_bridge.arrays import BoolArray, FloatArray, IntArray
from hil.errors import InputError
from hil.link.calibration.samples import Samples, Stream, check_frame_count, describe_round_trip_assumptions
from hil.link.calibration.sequence import AmbiguousSequenceError, build_stream, unwrap_sequence
from hil.link.calibration.table_columns import (
    SECONDS_PER_UNIT,
    Columns,
    TableOptions,
    find_columns,
    find_unit,
    is_round_trip,
    parse_times,
)
from hil.link.calibration.table_loss import read_loss_column
from hil.scenario.table import LOSS_MARKERS, MISSING, Table, parse_table

SUPPORTED_FORMATS = "a .tlog, a ULog, ping output, iperf3 JSON, a latency table, a Mahimahi trace or a run directory"
_NEGATIVE_MARKERS = (-1, -9, -99, -999, -9999)
_POSITIVE_MARKERS = (999, 9999, 99999, 999999, 2**16 - 1, 2**31 - 1, 2**32 - 1)
_MIN_PATTERN_ROWS = 20  # Fewer rows can be sorted, or evenly spaced, by chance.


def read_table(path: Path, lines: list[str], options: TableOptions) -> Samples:
    """Read the lines of a latency table or of a Mahimahi trace."""
    if options == TableOptions() and (trace := _read_mahimahi_trace(path, lines)):
        return trace
    table = parse_table(path, lines, SUPPORTED_FORMATS, "latency")
    if not table.rows:
        raise InputError(f"{path}: holds no numbers. Give {SUPPORTED_FORMATS}")
    columns = find_columns(table, options.column)
    counters = [column for column in (columns.sequence, columns.row_index, columns.time) if column is not None]
    _reject_footers(table, counters)

    assumed = {"rate_bps": "latencies do not show the link's capacity"}
    interpretations = []
    raw_latency = np.zeros(len(table.rows))
    if columns.latency is not None:
        raw_latency = table.parse_numbers(columns.latency, find_unit(table.column_words[columns.latency]) or "")
    loss_column = read_loss_column(table, columns, raw_latency)
    is_flagged = loss_column.is_lost if loss_column else None
    if is_flagged is not None:
        raw_latency[is_flagged] = np.nan

    latency_ms = raw_latency
    is_marked = np.zeros(len(table.rows), bool)
    round_trip = bool(options.round_trip)
    delay_assumptions = []
    if columns.latency is None:
        delay_assumptions.append("no column is named latency, delay, rtt or ping. Name one with --column")
    else:
        name = table.header[columns.latency]
        words = table.column_words[columns.latency]
        unit = options.latency_unit or find_unit(words)
        if unit is None:
            unit = "ms"
            delay_assumptions.append(f"{name} states no unit, and is read in ms. Set --latency-unit")
        if options.round_trip is None:
            round_trip = is_round_trip(words)
        interpretations.append(f"{name} read as {'round trips' if round_trip else 'one-way times'} in {unit}")
        is_marked = _find_loss_markers(table, columns.latency, raw_latency, has_loss_column=loss_column is not None)
        if is_marked.any():
            interpretations.append(f"{table.rows[int(is_marked.argmax())][1][columns.latency]} read as a lost frame")
        latency_ms = np.where(is_marked, np.nan, raw_latency) * (SECONDS_PER_UNIT[unit] / 1e-3) / (1 + round_trip)
        if np.isnan(latency_ms).all():
            raise InputError(f"{path}: {name}: holds no values")

    summary = {}
    if loss_column:
        interpretations.append(loss_column.interpretation)
    if loss_column and loss_column.batch_loss is not None:
        loss = loss_column.batch_loss
        summary["loss"] = loss
        streams = [Stream(latency_ms[~np.isnan(latency_ms)])]
        shows_loss = True
        counted = f"{len(table.rows):,} batches"
        assumed["burst_s"] = "batch summaries do not show bursts"
        assumed["jitter_ms"] = "the variation between batches, which is less than that between frames"
    else:
        if is_flagged is not None and (is_unknown := np.isnan(latency_ms) & ~is_flagged & ~is_marked).any():
            latency_ms[is_unknown] = np.nanmedian(latency_ms)  # Received, but not timed.
        times_s = None
        assumed["burst_s"] = "the table has no time column, so losses are taken as independent"
        if columns.time is not None:
            times_s, interpretation, is_guess = parse_times(table, columns.time, options.time_unit)
            assumed["burst_s"] = interpretation
            if times_s is not None:
                if columns.latency is None and 0.2 < (np.diff(times_s) < 0).mean() < 0.8:
                    raise InputError(
                        f"{path}: {table.header[columns.time]}: rises and falls, so it is not a clock. "
                        "If it is the latency, name it with --column"
                    )
                interpretations.append(interpretation)
                assumed["burst_s"] += ", since it states no unit. Set --time-unit"
                if not is_guess:
                    del assumed["burst_s"]
        sequence_column = _select_sequence_column(table, columns)
        if sequence_column is not None:
            interpretations.append(f"gaps in {table.header[sequence_column]} read as lost frames")
            streams = _build_sequenced_streams(table, sequence_column, columns.endpoints, latency_ms, times_s)
        elif times_s is not None:
            order = np.argsort(times_s, kind="stable")
            streams = [Stream(latency_ms[order], times_s[order])]
        elif counters or is_flagged is not None:
            streams = [Stream(latency_ms)]
        else:
            # Nothing says that each row is a frame, so an empty cell only pads a short column.
            streams = [Stream(latency_ms[is_marked | ~np.isnan(latency_ms)])]
        if any(stream.times_s is not None and _is_coarse(stream.times_s) for stream in streams):
            streams = [Stream(stream.latency_ms) for stream in streams]
            assumed["burst_s"] = "most frames share their time with another, so the times do not resolve bursts"
        is_lost = np.isnan(np.concatenate([stream.latency_ms for stream in streams]))
        loss = float(is_lost.mean())
        shows_loss = loss > 0 or is_flagged is not None or (columns.sequence is not None and len(is_lost) > 1)
        counted = f"{len(is_lost):,} frames"
        if loss == 0:
            assumed.pop("burst_s", None)
    if columns.latency is None and not shows_loss:
        raise InputError(f"{path}: shows neither loss nor latency. Say which column holds the latency with `column=`")

    loss_assumptions = [loss_column.assumption] if loss_column and loss_column.assumption else []
    if not shows_loss:
        loss_assumptions.append("the table has no sequence column, loss column or lost frame, so it cannot show loss")
    if round_trip:
        round_trip_assumptions = describe_round_trip_assumptions(loss)
        delay_assumptions.append(round_trip_assumptions["delay_ms"])
        loss_assumptions.append(round_trip_assumptions.get("loss", ""))
    for key, reasons in (("delay_ms", delay_assumptions), ("loss", loss_assumptions)):
        if any(reasons):
            assumed[key] = "; ".join(filter(None, reasons))
    description = f"{counted}: {'; '.join(interpretations)}"
    return Samples(description, streams, shows_loss=shows_loss, summary=summary, assumed=assumed)


def _read_mahimahi_trace(path: Path, lines: list[str]) -> Samples | None:
    """Read non-decreasing integers, one on each line, or return None if the lines are anything else."""
    cells = [cell for line in lines if (cell := line.strip(' \t\xa0",;')) and not cell.startswith("#")]
    start = next((index for index, cell in enumerate(cells[:10]) if cell.isdecimal()), len(cells))
    if start == len(cells) or not all(cell.isdecimal() and len(cell) < 11 for cell in cells[start:]):
        return None
    opportunities_ms = [int(cell) for cell in cells[start:]]
    if opportunities_ms != sorted(opportunities_ms) or opportunities_ms[0] == opportunities_ms[-1]:
        return None
    if start or path.suffix.lower() == ".csv":
        has_column_name = start and re.search(r"(?i)laten|delay|rtt|ping|seq|counter", cells[start - 1])
        if has_column_name or len(opportunities_ms) < _MIN_PATTERN_ROWS:
            return None
        raise InputError(
            f"{path}: holds sorted integers, which could be latencies or a Mahimahi trace. For latencies, give "
            "`latency_unit=`. For a trace, remove any title and do not name the file .csv"
        )
    return Samples(
        f"{len(opportunities_ms):,} delivery opportunities",
        opportunities_ms=opportunities_ms,
        shows_loss=False,
        assumed=dict.fromkeys(("delay_ms", "loss"), "a Mahimahi trace holds capacity only"),
    )


def _reject_footers(table: Table, counters: list[int]) -> None:
    """Reject a total or a closing remark, which would count as a frame or as a lost one."""
    has_counter = [any(re.search(r"\d", cells[column]) for column in counters) for _, cells in table.rows]
    if not any(has_counter):
        return
    for (line, cells), is_frame in zip(table.rows, has_counter, strict=True):
        if not is_frame and re.search(r"[^\d\s.,+-]", cells[0]) and cells[0].lower() not in MISSING:
            name = table.header[counters[0]]
            raise InputError(f"{table.path}: line {line}: has no {name}, so it is not a frame. Remove it")


def _find_loss_markers(table: Table, column: int, latency: FloatArray, has_loss_column: bool) -> BoolArray:
    """Find the rows whose latency is a word or a sentinel value that stands for a lost frame."""
    is_marked = np.array([cell in LOSS_MARKERS for cell in table.get_cells(column)])
    is_negative = latency < 0
    negative_values = np.unique(latency[is_negative])
    if len(negative_values) > 1 or not np.isin(negative_values, _NEGATIVE_MARKERS).all():
        row_index = int(np.argmax(is_negative & (latency != -1)))
        message = "is negative. Synchronize the clocks, or write -1 or nothing for a lost frame"
        raise table.create_error(row_index, column, message)
    is_marked |= is_negative
    is_sentinel = np.isin(latency, _POSITIVE_MARKERS)
    measured = latency[(latency > 0) & ~is_sentinel]
    if len(measured):
        is_marked |= is_sentinel & (latency > 3 * measured.max())
        if measured.min() >= 5 and not has_loss_column:  # Then 0 is no measurement that was rounded down.
            is_marked |= latency == 0
    return np.asarray(is_marked)


def _select_sequence_column(table: Table, columns: Columns) -> int | None:
    """Return the sequence column, else a row index that rises by 1 in places and skips numbers in others."""
    if columns.sequence is not None or columns.row_index is None:
        return columns.sequence
    if not all(cell.isdecimal() for cell in table.get_cells(columns.row_index)):
        return None
    steps = np.diff(table.parse_numbers(columns.row_index))
    has_gaps = (steps > 1).any() and (steps == 1).any() and (steps > 0).mean() > 0.9
    return columns.row_index if has_gaps else None


def _build_sequenced_streams(
    table: Table, column: int, endpoints: list[int], latency_ms: FloatArray, times_s: FloatArray | None
) -> list[Stream]:
    """Build one stream for each sender and receiver, since each has its own counter."""
    values = table.parse_numbers(column)
    if (is_invalid := (values % 1 != 0) | (values < 0) | (values > 2**53)).any():
        raise table.create_error(int(is_invalid.argmax()), column, "should be a whole number from 0")
    rows_by_endpoints = defaultdict(list)
    for row_index, (_, cells) in enumerate(table.rows):
        rows_by_endpoints[tuple(cells[endpoint].lower() for endpoint in endpoints)].append(row_index)
    streams = []
    frame_count = 0
    for row_indices in rows_by_endpoints.values():
        rows = np.array(row_indices)
        if (np.diff(values[rows]) < 0).sum() > 2 * (np.diff(values[rows]) > 0).sum() + 1:  # Newest row first.
            rows = rows[::-1]
        stream_times_s = None if times_s is None else times_s[rows]
        indices = _unwrap_rows(table, column, rows, values[rows].astype(np.int64), stream_times_s)
        frame_count += int(indices.max()) + 1
        check_frame_count(table.path, frame_count)
        streams.append(build_stream(table.path, indices, latency_ms[rows], stream_times_s))
    return streams


def _unwrap_rows(table: Table, column: int, rows: IntArray, sequence: IntArray, times_s: FloatArray | None) -> IntArray:
    try:
        indices = unwrap_sequence(sequence, times_s)
    except AmbiguousSequenceError as error:
        raise table.create_error(
            rows[error.index],
            column,
            f"goes back from {sequence[error.index - 1]} to {sequence[error.index]}, which is no wrap-around or "
            "restart. Sort the rows by time, and add a `sender` column if there are several senders",
        ) from error
    if len(rows) >= _MIN_PATTERN_ROWS:
        if indices.max() > 10 * np.partition(indices, -2)[-2] + 100:
            message = "is far above every other value, so it is corrupt or a total. Remove the row"
            raise table.create_error(rows[indices.argmax()], column, message)
        if (step := np.gcd.reduce(indices)) > 1:
            message = f"rises only in multiples of {step}, so its gaps are not losses. Number the frames in steps of 1"
            raise table.create_error(rows[1], column, message)
        if len(np.unique(indices)) < 0.7 * len(rows):
            message = "repeats in many rows. Add a `sender` or `receiver` column that tells the streams apart"
            raise table.create_error(rows[1], column, message)
    return indices


def _is_coarse(times_s: FloatArray) -> bool:
    return len(times_s) > 1 and bool((np.diff(times_s) == 0).mean() > 0.4)
