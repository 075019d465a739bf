"""CSV output that escapes spreadsheet formulas."""

import csv
from collections.abc import Iterable, Sequence
from pathlib import Path


def write_csv(path: Path, rows: Iterable[Sequence[object]]) -> None:
    """Write `rows` to a new UTF-8 file. Raises FileExistsError if `path` exists."""
    with path.open("x", encoding="utf-8", errors="replace", newline="") as file:
        csv.writer(file).writerows(
            [_escape_formula(cell) if type(cell) is str else cell for cell in row] for row in rows
        )


def _escape_formula(cell: str) -> str:
    """Prefix an apostrophe to text that a spreadsheet would evaluate as a formula."""
    return f"'{cell}" if cell.lstrip(" \n").startswith(("=", "+", "-", "@", "\t", "\r")) else cell
