"""Reading users' files, within limits."""

import contextlib
import io
import json
from collections.abc import Hashable, Mapping
from pathlib import Path
from typing import Any

import orjson
import yaml

from hil.errors import InputError
from hil.scenario.file_formats import identify_format, reject_known_format

MAX_FILE_BYTES = 16_000_000
MAX_ULOG_BYTES = 2_000_000_000
MAX_NESTING = 20
MAX_VALUES = 2_000_000


def check_file_size(path: Path, limit: int) -> None:
    """Raise InputError if the file is larger than `limit` bytes. A missing file is left to its reader."""
    with contextlib.suppress(OSError):
        if path.stat().st_size > limit:
            raise _create_size_error(path, limit)


def _create_size_error(path: Path, limit: int) -> InputError:
    actual_format = identify_format(path)
    suffix = f". It is {actual_format}" if actual_format else ""
    return InputError(f"{path}: is larger than the limit of {limit // 10**6} MB{suffix}")


def read_bytes(path: Path, limit: int = MAX_FILE_BYTES) -> bytes:
    """Read a file of at most `limit` bytes. A larger one is refused without being read."""
    check_file_size(path, limit)
    try:
        with path.open("rb") as file:
            content = file.read(limit + 1)
    except OSError as error:
        raise InputError(f"{path}: cannot be read: {error.strerror}") from error
    if len(content) > limit:  # A pipe or a device has no size to check in advance.
        raise _create_size_error(path, limit)
    return content


def read_text(path: Path, limit: int = MAX_FILE_BYTES, expected_format: str = "a text file") -> str:
    """Read UTF-8, UTF-16 or UTF-32 text. The error for a file of another format names that format.

    Args:
        path: The file.
        limit: Maximum size in bytes.
        expected_format: What the caller accepts, with its article, for the error message.
    """
    content = read_bytes(path, limit)
    reject_known_format(path, expected_format)
    try:
        text = content.decode(json.detect_encoding(content))
    except UnicodeDecodeError as error:
        raise InputError(f"{path}: is not UTF-8 text (byte {error.start}). Save it as UTF-8") from error
    if "\0" in text:
        raise InputError(f"{path}: contains NUL bytes, so it is binary or damaged, and not {expected_format}")
    return text


def read_json_object(path: Path, limit: int, fix: str) -> dict[str, Any]:
    """Read a JSON object of at most `limit` bytes. `fix` is the advice that ends each parse error."""
    return parse_json_object(read_text(path, limit, f"JSON. {fix}"), path, fix)


def parse_json_object(text: str, path: Path, fix: str) -> dict[str, Any]:
    try:
        document = orjson.loads(text)
    except orjson.JSONDecodeError as error:
        raise InputError(f"{path}: line {error.lineno}: {error.msg}. {fix}") from error
    if not isinstance(document, dict):
        raise InputError(f"{path}: should hold a JSON object. {fix}")
    return document


def read_ulog_topics(path: Path, topics: list[str]) -> Any:
    """Return a `pyulog.ULog` with the messages of `topics`."""
    from pyulog import ULog

    check_file_size(path, MAX_ULOG_BYTES)
    try:
        # pyulog prints its warnings, and results go to standard output.
        with path.open("rb") as file, contextlib.redirect_stdout(io.StringIO()):
            return ULog(file, topics)
    except OSError as error:
        raise InputError(f"{path}: cannot be read: {error.strerror}") from error
    except Exception as error:  # pyulog raises a different type for each kind of corruption.
        raise InputError(f"{path}: is a damaged PX4 ULog, or none ({error!r:.200}). Copy it again") from error


class _Loader(yaml.CSafeLoader):
    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Hashable, Any]:
        keys = set()
        for key, _ in node.value:
            if isinstance(key, yaml.ScalarNode):
                if key.value in keys:
                    raise yaml.MarkedYAMLError(
                        problem=f"{key.value}: appears twice. Keep one", problem_mark=key.start_mark
                    )
                keys.add(key.value)
        return super().construct_mapping(node, deep)


# A name such as 2026-05-01 is text, and 010 is ten: leave them to the schema, not to YAML 1.1.
_Loader.add_constructor("tag:yaml.org,2002:timestamp", lambda _, node: node.value)
_Loader.add_constructor(
    "tag:yaml.org,2002:int", lambda _, node: int(node.value) if node.value.lstrip("+-").isdigit() else node.value
)


def _check_structure_limits(content: bytes) -> None:
    """Refuse deep nesting and alias bombs before anything is built from them."""
    open_collections: list[tuple[str | None, int]] = []
    counts_by_anchor: dict[str | None, int] = {}
    value_count = 0
    for event in yaml.parse(content, _Loader):
        if isinstance(event, yaml.CollectionStartEvent):
            open_collections.append((event.anchor, value_count))
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, start_count = open_collections.pop()
            counts_by_anchor[anchor] = value_count - start_count
        value_count += counts_by_anchor.get(event.anchor, 1) if isinstance(event, yaml.AliasEvent) else 1
        if len(open_collections) > MAX_NESTING or value_count > MAX_VALUES:
            raise yaml.YAMLError(f"is past the limits of {MAX_NESTING} levels and {MAX_VALUES:,} values")


def _describe_invalid_whitespace(content: bytes, error: yaml.MarkedYAMLError) -> str:
    """Name a tab or no-break space on the error's line or the previous one, where the parser may accept it."""
    error_line = error.problem_mark.line if error.problem_mark else 0
    first_line = max(error_line - 1, 0)
    for line_number, line in enumerate(content.splitlines()[first_line : error_line + 1], first_line + 1):
        if line.lstrip(b" ").startswith(b"\t"):
            return f". Line {line_number} is indented with a tab: use spaces"
        if "\N{NO-BREAK SPACE}".encode() in line:
            return f". Line {line_number} holds a no-break space: use a plain one"
    return ""


def parse_yaml(content: bytes, source: object) -> Any:
    """Parse YAML within the limits of nesting and size, and refuse duplicate keys. `source` prefixes errors."""
    try:
        _check_structure_limits(content)
        return yaml.load(content, _Loader)
    except yaml.MarkedYAMLError as error:
        line = f"line {error.problem_mark.line + 1}: " if error.problem_mark else ""
        raise InputError(f"{source}: {line}{error.problem}{_describe_invalid_whitespace(content, error)}") from error
    except yaml.reader.ReaderError as error:
        raise InputError(f"{source}: byte {error.position}: {error.reason}. Save it as plain UTF-8 text") from error
    except (yaml.YAMLError, ValueError) as error:
        raise InputError(f"{source}: {error}") from error


def read_yaml(path: Path) -> dict[str, Any]:
    """Read a YAML file whose top level is a mapping. Raise InputError for any other file."""
    document = parse_yaml(read_text(path, expected_format="a YAML file").encode(), path)
    if not isinstance(document, dict):
        raise InputError(f"{path}: should hold YAML keys and values, such as `task: rescue`")
    return document


def dump_yaml(document: Mapping[str, Any]) -> str:
    return yaml.dump(
        document, Dumper=yaml.CSafeDumper, sort_keys=False, allow_unicode=True, default_flow_style=None, width=110
    )
