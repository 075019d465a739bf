"""Reads a `.npy` or CSV file of tracks as [frame, fish, (x, y)], with NaN where a fish was not tracked."""

import re
from pathlib import Path

import numpy as np

from firmware_bridge.arrays import FloatArray, IntArray
from hil.errors import InputError
from hil.scenario.loading import read_text
from hil.scenario.table import MAX_TABLE_BYTES, Row, Table, parse_table

MAX_FISH = 1000
MAX_POSITIONS = 20_000_000
_FRAME_WORDS = {"frame", "frames"}
_FISH_WORDS = {"fish", "id", "individual", "identity", "track"}
_COLUMN_HINT = "Name the columns frame, fish, x, y; or x1, y1, x2, y2 and so on"


def read_tracks(path: Path) -> FloatArray:
    tracks = _read_array(path) if path.suffix.lower() == ".npy" else _read_table(path)
    if np.isinf(tracks).any():
        raise InputError(f"{path}: holds an infinite position. Use NaN where a fish was not tracked")
    return tracks


def _check_size(path: Path, frame_count: int, fish_count: int) -> None:
    if not 2 <= fish_count <= MAX_FISH or frame_count * fish_count > MAX_POSITIONS:
        raise InputError(
            f"{path}: has {frame_count:,} frames of {fish_count:,} fish. Give 2 to {MAX_FISH:,} fish, "
            f"and at most {MAX_POSITIONS:,} positions in a file"
        )


def _read_array(path: Path) -> FloatArray:
    try:
        array = np.lib.format.open_memmap(path, mode="r")  # The shape is checked before anything is read.
    except (OSError, ValueError, EOFError) as error:
        raise InputError(
            f"{path}: is not a plain array ({error}). Pickles are never opened: save the trajectories with numpy.save"
        ) from error
    if array.ndim != 3 or array.shape[2] != 2 or array.dtype.kind not in "fiu":
        raise InputError(f"{path}: should hold numbers as [frame, fish, 2], not {array.dtype} as {list(array.shape)}")
    _check_size(path, *array.shape[:2])
    return np.array(array, float)


def _read_table(path: Path) -> FloatArray:
    lines = read_text(path, MAX_TABLE_BYTES, "a .npy or CSV of tracks").splitlines()
    table = parse_table(path, lines, "a .npy or CSV of tracks", "")
    header = table.header
    rows = table.rows
    words = table.column_words
    x_columns, y_columns, frame_columns, fish_columns = (
        [index for index, column_words in enumerate(words) if column_words & keywords]
        for keywords in ({"x"}, {"y"}, _FRAME_WORDS, _FISH_WORDS)
    )
    if (
        not x_columns
        or len(x_columns) != len(y_columns)
        or (
            len(x_columns) == 1 and not (frame_columns and set(fish_columns) - {*frame_columns, *x_columns, *y_columns})
        )
    ):
        raise InputError(f"{path}: has the columns {', '.join(header)[:200]}. {_COLUMN_HINT}")
    if len(x_columns) > 1:
        x_columns, y_columns = (
            sorted(axis, key=lambda index: re.sub(r"(?i)[xy]", "", header[index])) for axis in (x_columns, y_columns)
        )
    positions = np.stack([[table.parse_numbers(index) for index in axis] for axis in (x_columns, y_columns)], -1)
    frame_indices = _parse_frames(table, frame_columns[0]) if frame_columns else _index_frames_by_row(path, lines, rows)
    if len(x_columns) > 1:
        fish_indices = np.arange(len(x_columns))[:, None]
    else:
        column = min(set(fish_columns) - {*frame_columns, *x_columns, *y_columns})
        if unnamed_line := next((line for line, cells in rows if not cells[column]), None):
            raise InputError(
                f"{path}: line {unnamed_line}: {header[column]}: is empty. Name the fish, or remove the row"
            )
        fish_indices = np.unique([cells[column].lower() for _, cells in rows], return_inverse=True)[1][None]
    fish_count = int(fish_indices.max()) + 1
    _check_size(path, int(frame_indices.max()) + 1, fish_count)
    _, first_rows = np.unique((frame_indices * fish_count + fish_indices)[0], return_index=True)
    if len(first_rows) < len(rows):
        line = rows[int(np.setdiff1d(np.arange(len(rows)), first_rows)[0])][0]
        raise InputError(f"{path}: line {line}: repeats a frame of the same fish. Keep one")
    tracks = np.full((frame_indices.max() + 1, fish_count, 2), np.nan)
    tracks[frame_indices, fish_indices] = positions
    return tracks


def _index_frames_by_row(path: Path, lines: list[str], rows: list[Row]) -> IntArray:
    """An empty row is refused, because skipping a frame with no tracked fish would shift all later frames."""
    for line in range(rows[0][0], rows[-1][0]) if rows else ():
        if re.fullmatch(r'[ "]*[,;|\t][,;|\t "]*', lines[line - 1]):
            raise InputError(
                f"{path}: line {line}: is empty, so it could be a frame with no fish tracked, or no frame. "
                "Write NaN in it, remove it, or add a frame column"
            )
    return np.arange(len(rows))


def _parse_frames(table: Table, column: int) -> IntArray:
    frames = table.parse_numbers(column)
    if (is_invalid := (frames != np.rint(frames)) | (np.abs(frames) > 1e12)).any():
        raise table.create_error(int(is_invalid.argmax()), column, "should be a whole number")
    return np.asarray(frames - frames.min(), np.int64)
