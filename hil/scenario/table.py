"""Parse a text table with any common separator, title rows, decimal commas and missing values."""

import csv
import math
import re
from dataclasses import dataclass
from functools import cached_property
from itertools import zip_longest
from pathlib import Path

import numpy as np

from firmware_bridge.arrays import FloatArray
from hil.errors import InputError

MAX_TABLE_BYTES = 100_000_000
MAX_TABLE_CELLS = 50_000_000
LOSS_MARKERS = {"lost", "loss", "timeout", "timed out", "dropped"}
MISSING = {"", "na", "n/a", "#n/a", "nan", "null", "none", "-", *LOSS_MARKERS}
NUMBER = re.compile(r"[+-]?(\d+([.,]\d*)?|[.,]\d+)(e[+-]?\d+)?", re.IGNORECASE)
_SEPARATORS = ";\t|,"
_MAX_METADATA_LINES = 50
_AMBIGUOUS_NUMBER = re.compile(r"[+-]?[1-9]\d{0,2}[.,]\d{3}")
_TIME = re.compile(r"([\d./-]{8,10}[ t])?\d\d?:\d\d[\d:.+z-]*")
_SUMMARY_LABEL = re.compile(r"(?i)((grand |sub)?totals?|sum|mean|average|avg|median):?")
_COMMENT = re.compile(r"(?i)#(?!N/A$|[A-Z/0]+[!?]$)")  # A spreadsheet's errors, such as #DIV/0!, are cells.
_UNIT = re.compile(r"[(\[]?(|-|#|%|[nuµμm]?s(ec)?|(nano|micro|milli)?seconds|[cm]?m|px|pixels)[)\]]?", re.IGNORECASE)

Row = tuple[int, list[str]]
"""A 1-based line number and its cells."""


def split_words(name: str) -> set[str]:
    """Split a column name into lower-case words, at punctuation and at camel-case boundaries."""
    name = re.sub(r"(?<![a-zA-Z])([numµ])S(?![a-z])", r"\1s", name.replace("μ", "µ"))  # Greek mu; mS is one word.
    name = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower()
    return set(re.findall(r"[a-zµ]+|%", name.replace("μ", "µ")))


@dataclass(frozen=True)
class Table:
    path: Path
    header: list[str]
    rows: list[Row]
    """Each row has at least as many cells as the header."""

    @cached_property
    def column_words(self) -> list[set[str]]:
        return [split_words(name) for name in self.header]

    @cached_property
    def has_decimal_commas(self) -> bool:
        """Whether any column begins with them, so that 1.234 in another column is ambiguous."""
        cells = (cell for _, cells in self.rows[:100] for cell in cells)
        return any("," in cell and NUMBER.fullmatch(cell) and not _AMBIGUOUS_NUMBER.fullmatch(cell) for cell in cells)

    def get_cells(self, column: int) -> list[str]:
        """Return the column's cells in lower case."""
        return [cells[column].lower() for _, cells in self.rows]

    def create_error(self, row_index: int, column: int, message: str) -> InputError:
        return InputError(f"{self.path}: line {self.rows[row_index][0]}: {self.header[column]}: {message}")

    def parse_numbers(self, column: int, unit_suffix: str = "") -> FloatArray:
        """Return the column's values, with NaN for a missing one. A cell may end in `unit_suffix`."""
        values = np.full(len(self.rows), np.nan)
        decimal_marks = set()
        first_ambiguous_row: dict[str, int] = {}
        for row_index, cell in enumerate(self.get_cells(column)):
            if cell in MISSING:
                continue
            cell = cell.removesuffix(unit_suffix).rstrip()
            if not NUMBER.fullmatch(cell) or not math.isfinite(value := float(cell.replace(",", "."))):
                original = self.rows[row_index][1][column]
                raise self.create_error(row_index, column, f"{original[:40]!r} is not a plain number. Correct it")
            values[row_index] = value
            mark = "," if "," in cell else "." if "." in cell else ""
            if _AMBIGUOUS_NUMBER.fullmatch(cell):
                first_ambiguous_row.setdefault(mark, row_index)
            else:
                decimal_marks.add(mark)
        has_decimal_commas = "," in decimal_marks or ("." not in decimal_marks and self.has_decimal_commas)
        thousands_mark = "." if has_decimal_commas else ","
        if thousands_mark in first_ambiguous_row:
            row_index = first_ambiguous_row[thousands_mark]
            raise self.create_error(
                row_index,
                column,
                f"{self.rows[row_index][1][column]} could be thousands or a decimal. "
                "Use decimal points throughout, and no thousands separator",
            )
        return values


def parse_table(path: Path, lines: list[str], expected_format: str, default_name: str) -> Table:
    """Parse a table whose header is the last row of names before the numbers. A row of units joins the names.

    Args:
        path: The file, for error messages.
        lines: Its lines.
        expected_format: What the caller accepts, for the error message.
        default_name: The name of the only column of a table that has no header.
    """
    header_lines, first_data_line = _find_header(lines, space_separated=False)
    separator = ";"
    if header_lines:
        separator = max(_SEPARATORS, key=lines[header_lines[0]].count)
    if not (header_lines and separator in lines[header_lines[0]]) and _is_space_separated(lines):
        separator = " "
        header_lines, first_data_line = _find_header(lines, space_separated=True)
    if first_data_line is None:
        raise InputError(f"{path}: holds no numbers. Give {expected_format}")

    rows = _split_rows(path, lines, header_lines[0] if header_lines else first_data_line, separator)
    names = rows.pop(0)[1] if header_lines else [default_name]
    rows = [(line, cells) for line, cells in rows if any(cells) and cells != names and not _COMMENT.match(cells[0])]
    header = names
    if separator == " " and rows:
        header = _join_unit_names(names, len(rows[0][1]))
    if len(header_lines) == 2 and rows:
        units = rows.pop(0)[1]
        header = [f"{name} {unit.strip('-#')}".strip() for name, unit in zip_longest(header, units, fillvalue="")]
    if len(header) * len(rows) > MAX_TABLE_CELLS:
        raise InputError(f"{path}: has more than the limit of {MAX_TABLE_CELLS:,} cells. Split it")
    for line, cells in rows:
        if _SUMMARY_LABEL.fullmatch(cells[0]) and len(cells) > 1:
            raise InputError(
                f"{path}: line {line}: {cells[0]!r} begins a summary, which is not a row of data. Remove it"
            )
        if any(cells[len(header) :]):
            raise InputError(f"{path}: line {line}: has more cells than the header has names. Name every column")
        if separator == " " and len(cells) < len(header) and (len(header) > 2 or lines[line - 1][0].isspace()):
            raise InputError(
                f"{path}: line {line}: has {len(cells)} cells for {len(header)} names, and spaces do not show which "
                "is empty. Write NaN in empty cells, and use names without spaces"
            )
        cells += [""] * (len(header) - len(cells))
    return Table(path, header, rows)


def _split_loosely(line: str, space_separated: bool) -> list[str]:
    """Split a line before the file's separator is known."""
    if space_separated:
        return line.replace('"', " ").split()
    return [cell.strip() for cell in re.split(r'[,;\t|"]', line.strip())]


def _has_number(cells: list[str]) -> bool:
    return any(NUMBER.fullmatch(cell) for cell in cells)


def _is_row_without_values(line: str, space_separated: bool) -> bool:
    """Whether the line holds missing values and at most a time, as a lost frame's row does."""
    cells = [cell.lower() for cell in _split_loosely(line, space_separated)]
    other_cells = [cell for cell in cells if cell not in MISSING]
    if len(cells) == 1:
        return not other_cells and cells != ["-"]
    return len(other_cells) < len(cells) and all(map(_TIME.fullmatch, other_cells)) and not set(cells) <= {"-", ""}


def _is_space_separated(lines: list[str]) -> bool:
    second_half = [line for line in lines if line.strip() and not line.startswith("#")]
    second_half = second_half[len(second_half) // 2 :][:20]
    split_lines = [line.split() for line in second_half]
    return any(len(cells) > 1 and _has_number(cells) for cells in split_lines)


def _find_header(lines: list[str], space_separated: bool) -> tuple[list[int], int | None]:
    """Return the indices of the row of names and the row of units, where present, and of the first data line."""
    text_lines: list[int] = []
    first_data_line = None
    for index, line in enumerate(lines):
        if first_data_line is not None and index > first_data_line + _MAX_METADATA_LINES:
            break
        cells = [cell for cell in _split_loosely(line, space_separated) if cell]
        if not cells:
            continue
        if not _has_number(cells) and not (text_lines and _is_row_without_values(line, space_separated)):
            if first_data_line is not None and _is_header_after_metadata(lines, index, text_lines, space_separated):
                first_data_line = None
            if first_data_line is None:
                text_lines.append(index)
        elif not line.startswith("# "):
            if first_data_line is None:
                first_data_line = index
            if all(NUMBER.fullmatch(cell) for cell in cells):
                break
    # A comment between the header and the data is not the header, unless the header is a comment too.
    if len(text_lines) > 1 and lines[text_lines[-1]].startswith("#") and first_data_line is not None:
        data_width = len(_split_loosely(lines[first_data_line], space_separated))
        if len(_split_loosely(lines[text_lines[-1]].lstrip("# "), space_separated)) < data_width:
            text_lines.pop()
    has_units = len(text_lines) > 1 and _is_unit_row(lines[text_lines[-1]], lines[text_lines[-2]], space_separated)
    header_line_count = 2 if has_units else 1
    return text_lines[-header_line_count:], first_data_line


def _is_header_after_metadata(lines: list[str], index: int, text_lines: list[int], space_separated: bool) -> bool:
    """Whether a line of text is the header, so that earlier lines with numbers (`Run,3`) were metadata."""
    line = lines[index]
    cells = _split_loosely(line.replace('"', ""), space_separated)
    if len(cells) < 2 or line.startswith("#") or any(cell.lower() in MISSING - {"lost", "loss"} for cell in cells):
        return False
    if any(lines[earlier] == line for earlier in text_lines):
        return False
    following = [_split_loosely(other, space_separated) for other in lines[index + 1 : index + 4]]
    previous_cells = _split_loosely(lines[text_lines[-1]], space_separated) if text_lines else []
    is_header_known = sum(map(bool, previous_cells)) == len(cells)
    return any(map(_has_number, following)) and not (is_header_known and not space_separated)


def _is_unit_row(line: str, names: str, space_separated: bool) -> bool:
    has_same_shape = all(line.count(separator) == names.count(separator) for separator in _SEPARATORS)
    return has_same_shape and all(_UNIT.fullmatch(cell) for cell in _split_loosely(line, space_separated))


def _split_rows(path: Path, lines: list[str], start: int, separator: str) -> list[Row]:
    body = (line.replace("\N{MINUS SIGN}", "-") for line in lines[start:])
    if separator == " ":
        body = (" ".join(line.split()) for line in body)
    try:
        reader = csv.reader(body, delimiter=separator, skipinitialspace=True)
        rows = [(start + reader.line_num, [cell.strip() for cell in cells]) for cells in reader]
    except csv.Error as error:
        raise InputError(f"{path}: is not a table: {error}") from error
    last_row_start = rows[-2][0] if len(rows) > 1 else start
    if len(lines) - last_row_start > 1 and sum(line.count('"') for line in lines[last_row_start:]) % 2:
        raise InputError(f"{path}: line {last_row_start + 1}: has a quotation mark that is never closed. Remove it")
    return rows


def _join_unit_names(names: list[str], column_count: int) -> list[str]:
    """Drop a space-separated header's comment sign, and join `latency (ms)` into one name."""
    if len(names) <= column_count:
        return names
    if names[0] == "#":
        names = names[1:]
    joined: list[str] = []
    for name in names:
        if joined and _UNIT.fullmatch(name):
            joined[-1] += f" {name}"
        else:
            joined.append(name)
    return joined
