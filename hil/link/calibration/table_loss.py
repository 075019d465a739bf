"""Read a table's loss column: a flag for each frame, or a summary for each batch."""

from dataclasses import dataclass

import numpy as np

from firmware_bridge.arrays import BoolArray, FloatArray
from hil.errors import InputError
from hil.link.calibration.table_columns import FRACTION_WORDS, PERCENT_WORDS, Columns
from hil.scenario.table import LOSS_MARKERS, MISSING, NUMBER, Table

_TRUE_CELLS = {"1", "1.0", "1,0", "1.00", "true", "t", "yes", "y", "x"}
_FALSE_CELLS = {"0", "0.0", "0,0", "0.00", "false", "f", "no", "n"}
_LOST_STATUSES = {"fail", "failed", "failure", "error", "missed", "timedout", "unreachable", *LOSS_MARKERS}
_RECEIVED_STATUSES = {"ok", "success", "received", "delivered", "ack", "acked"}
_RATE_WORDS = {"rate", "plr", "pdr", *PERCENT_WORDS, *FRACTION_WORDS}


@dataclass(frozen=True)
class LossColumn:
    interpretation: str
    is_lost: BoolArray | None = None
    """For each row, if rows are frames."""
    batch_loss: float | None = None
    """The overall loss, if rows are batches."""
    assumption: str | None = None


def read_loss_column(table: Table, columns: Columns, latency: FloatArray) -> LossColumn | None:
    """Return None if the table has no usable loss column. `latency` is NaN in rows that have none."""
    column = columns.lost if columns.lost is not None else columns.received
    if column is None:
        return None
    name = table.header[column]
    words = table.column_words[column]
    cells = table.get_cells(column)
    values = set(cells)
    if values <= MISSING - LOSS_MARKERS:
        return None
    if words & {"status", "result"} and not values & (_LOST_STATUSES | _RECEIVED_STATUSES):
        return None  # A status code's meaning is unknown.
    batch_sizes = _read_batch_sizes(table, columns)
    is_flag = values <= _TRUE_CELLS | _FALSE_CELLS | _LOST_STATUSES | _RECEIVED_STATUSES | MISSING
    is_numeric = all(value in MISSING or NUMBER.fullmatch(value) for value in values)
    # An increasing `sent` beside a flag is a time or a counter, not a batch size.
    has_batches = batch_sizes is not None and (batch_sizes > 1).any() and not (np.diff(batch_sizes) > 0).all()
    if is_flag and not (is_numeric and (has_batches or words & _RATE_WORDS)):
        lost_cells = _LOST_STATUSES | (_TRUE_CELLS if column == columns.lost else _FALSE_CELLS | MISSING)
        is_lost = np.array([cell in lost_cells for cell in cells])
        if "loss" in words and is_numeric and columns.latency is not None and (latency[is_lost] > 0).any():
            raise _create_unit_error(table, column, "a flag, a count or a percentage")
        return LossColumn(f"loss from the flag {name}", is_lost=is_lost)
    if "timeout" in words:
        return None  # A setting, since it is not a flag.
    return _read_batches(table, columns, column, batch_sizes)


def _read_batch_sizes(table: Table, columns: Columns) -> FloatArray | None:
    if columns.sent_count is not None:
        if not all(cell.isdecimal() for cell in table.get_cells(columns.sent_count)):
            return None
        return table.parse_numbers(columns.sent_count)
    if columns.lost is None or columns.received is None:
        return None
    pair = (columns.lost, columns.received)
    if any(table.column_words[c] & _RATE_WORDS or not all(map(str.isdecimal, table.get_cells(c))) for c in pair):
        return None
    return table.parse_numbers(columns.lost) + table.parse_numbers(columns.received)


def _read_batches(table: Table, columns: Columns, column: int, batch_sizes: FloatArray | None) -> LossColumn | None:
    words = table.column_words[column]
    values = table.parse_numbers(column, unit_suffix="%")
    if np.isnan(values).all():
        return None
    assumption = None
    weights = np.ones(len(values)) if batch_sizes is None else batch_sizes
    if words & PERCENT_WORDS or any(cell.endswith("%") for cell in table.get_cells(column)):
        unit = "a percentage"
        fractions = values / 100
    elif words & FRACTION_WORDS and np.nanmax(values) <= 1:
        unit = "a fraction"
        fractions = values
    elif words & (_RATE_WORDS | {"loss", "packetloss"}) and "count" not in words:
        is_whole = (np.nan_to_num(values) % 1 == 0).all()
        if batch_sizes is not None and is_whole and values.any() and not words & _RATE_WORDS and (weights != 100).any():
            raise _create_unit_error(table, column, "a count or a percentage")
        is_percentage = np.nanmax(values) > 1 or (is_whole and batch_sizes is not None and not words & _RATE_WORDS)
        unit = "a percentage" if is_percentage else "a fraction"
        fractions = values / 100 if is_percentage else values
        assumption = f"{table.header[column]} states no unit, and is read as {unit}. Add _percent or _fraction to it"
    elif column == columns.received and (batch_sizes is None or (values > batch_sizes).any()):
        return None  # Receive times or a running count, which do not say how many were sent.
    elif batch_sizes is None:
        raise _create_unit_error(table, column, "a count, but no `sent` column gives the total")
    else:
        unit = "a count"
        fractions = values / np.maximum(batch_sizes, 1)
        if len(values) > 2 and (np.diff(batch_sizes) > 0).all() and (np.diff(values) >= 0).all():
            unit = "a cumulative count"
            weights = np.where(np.arange(len(values)) == len(values) - 1, weights, 0)
    if (is_invalid := (fractions < 0) | (fractions > 1)).any():
        row_index = int(is_invalid.argmax())
        raise table.create_error(row_index, column, f"{values[row_index]:g} is out of range for {unit}")
    weights = np.where(np.isnan(fractions), 0, weights)
    if not weights.any():
        return None
    mean = float(np.average(np.nan_to_num(fractions), weights=weights))
    loss = mean if column == columns.lost else 1 - mean
    return LossColumn(f"loss from {table.header[column]} as {unit}", batch_loss=loss, assumption=assumption)


def _create_unit_error(table: Table, column: int, alternatives: str) -> InputError:
    return InputError(
        f"{table.path}: {table.header[column]}: could be {alternatives}. Name it `lost` for a flag, "
        "`loss_percent` or `loss_fraction` for a rate, or `lost` beside `sent` for a count"
    )
