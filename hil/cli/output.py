"""Console output and exit statuses. With --json, standard output holds one JSON document and nothing else."""

import contextlib
import json
import logging
import re
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Annotated, override

import typer
from rich.console import Console, ConsoleOptions, RenderableType
from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn
from rich.segment import Segment
from rich.table import Table

from hil.errors import InputError, InvalidRunError, format_error

Json = Annotated[bool, typer.Option("--json", help="Print one JSON document.")]
VERDICT_STYLES = {"pass": "bold green", "fail": "bold red", "invalid": "bold yellow"}

_LOG_COLUMNS = 200  # A pipe has no width of its own, and rich would wrap tables at 80 columns.

# C0 and C1 controls other than tab and line feed, bidirectional overrides, and lone surrogates.
_CONTROL_CHARACTERS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")

# The notation of hil.errors: `name=`, `name=True` or `name='value'`, with its backticks.
_PARAMETER_REFERENCE = re.compile(r"`(?P<name>[a-z][\w.]*)=(?:True|'(?P<value>[^`]*)')?`")
# Parameters whose option is not simply their name with hyphens.
_OPTION_NAMES = {
    "budgets": "budget",
    "links": "link",
    "methods": "method",
    "payload_bytes": "bytes",
    "policies": "policy",
    "policy_arguments": "policy-argument",
    "rate_hz": "rate",
    "size": "bytes",
    "token_bytes": "bytes",
    "vary": "set",
}


def replace_parameters_with_options(text: str) -> str:
    """Rewrite each Python parameter that a library message names as its command-line option."""

    def format_option(match: re.Match[str]) -> str:
        option = "--" + _OPTION_NAMES.get(match["name"], match["name"].replace("_", "-"))
        return f"{option} {match['value']}" if match["value"] else option

    return _PARAMETER_REFERENCE.sub(format_option, text)


def replace_control_characters(text: str) -> str:
    return _CONTROL_CHARACTERS.sub("?", text)


class _SanitizingConsole(Console):
    """Rich passes escape sequences in text through to the terminal. Its own styles and controls are not text."""

    @override
    def render(self, renderable: RenderableType, options: ConsoleOptions | None = None) -> Iterable[Segment]:
        for segment in super().render(renderable, options):
            yield segment if segment.control else segment._replace(text=replace_control_characters(segment.text))


class SanitizedLogRecord(logging.LogRecord):
    @override
    def getMessage(self) -> str:
        return replace_control_characters(super().getMessage())


# Users' text is never read as markup.
out = _SanitizingConsole(
    markup=False, emoji=False, highlight=False, width=None if sys.stdout.isatty() else _LOG_COLUMNS
)
err = _SanitizingConsole(markup=False, emoji=False, highlight=False, stderr=True)


def print_note(text: str) -> None:
    err.print(replace_parameters_with_options(text), soft_wrap=True)


def print_line(value: object) -> None:
    out.print(format_value(value), soft_wrap=True)


def print_json(document: object) -> None:
    print(json.dumps(document, indent=2, allow_nan=False))


def print_table(rows: Iterable[Sequence[object]], headers: Sequence[str] = (), console: Console = out) -> None:
    table = Table(box=None, show_header=bool(headers), pad_edge=False)
    for header in headers:
        table.add_column(header, overflow="fold")
    for row in rows:
        table.add_row(*(format_value(cell) for cell in row))
    console.print(table)


def print_record(record: Mapping[str, object], as_json: bool) -> None:
    if as_json:
        print_json(record)
        return
    rows: list[tuple[str, object]] = []
    for name, value in record.items():
        if isinstance(value, dict):
            rows += [(f"{name}.{key}", inner_value) for key, inner_value in value.items()]
        else:
            rows.append((name, value))
    print_table((name, "-" if value is None else str(value)) for name, value in rows)


def format_value(value: object) -> str:
    """Format one table cell: a float to three significant digits or a whole number, and text on one line."""
    if value is None:
        return "-"
    if isinstance(value, float):
        if abs(value) >= 1000:
            return f"{value:,.0f}"
        return f"{value:.3g}" if abs(value) < 100 else f"{value:.0f}"
    return replace_control_characters(str(value)).replace("\n", " ")


@contextlib.contextmanager
def handle_errors(as_json: bool) -> Iterator[None]:
    """Map exceptions to exit statuses. An internal error exits 3, since status 1 means that the swarm failed."""
    try:
        with contextlib.redirect_stdout(sys.stderr) if as_json else contextlib.nullcontext():
            yield
    except InputError as error:
        _exit_with_error(2, {"error": str(error)}, as_json)
    except KeyboardInterrupt:
        _exit_with_error(130, {"verdict": "invalid", "error": "Interrupted: stopped before the end"}, as_json)
    except Exception as error:
        if not isinstance(error, InvalidRunError | OSError):
            err.print_exception(max_frames=10)
        _exit_with_error(3, {"verdict": "invalid", "error": format_error(error)}, as_json)


def _exit_with_error(status: int, document: dict[str, str], as_json: bool) -> None:
    message = replace_parameters_with_options(document["error"])
    print_note(f"error: {message}")
    if as_json:
        print_json(document | {"error": message})
    raise typer.Exit(status)


class ProgressDisplay:
    """A progress bar on a terminal. Elsewhere, such as in a CI log, one line for each 10% or new stage."""

    def __init__(self, initial_description: str) -> None:
        columns = BarColumn(20), TimeElapsedColumn(), TextColumn("{task.description}", markup=False)
        self._bar = Progress(*columns, console=err, transient=True, disable=not err.is_terminal, redirect_stdout=False)
        self._task = self._bar.add_task(initial_description, total=1)
        self._last_printed_step: tuple[str, int] | None = None

    def __enter__(self) -> ProgressDisplay:
        if err.is_terminal:
            self._bar.start()
        return self

    def __exit__(self, *_: object) -> None:
        if err.is_terminal:
            self._bar.stop()

    def update_progress(self, line: str, fraction: float, stage: str = "") -> None:
        line = format_value(line)
        self._bar.update(self._task, description=line, completed=min(fraction, 0.999))
        if not err.is_terminal and self._last_printed_step != (stage, int(10 * fraction)):
            self._last_printed_step = stage, int(10 * fraction)
            print_note(line)

    def ask_confirmation(self, question: str) -> bool:
        """Return True only if an interactive terminal is attached and the user confirms."""
        if not (sys.stdin.isatty() and err.is_terminal):
            return False
        self._bar.stop()
        try:
            return typer.confirm(replace_control_characters(question), err=True)
        except typer.Abort:
            return False
        finally:
            self._bar.start()

    def update_count(self, line: str, completed_count: int, total_count: int) -> None:
        # A failure counts as a new stage, so that a log shows every one.
        stage = line if line.startswith(("fail", "invalid")) else ""
        self.update_progress(f"{completed_count}/{total_count} {line}", completed_count / total_count, stage)
