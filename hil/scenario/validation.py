"""Checking fields against a schema, with errors that name the file, the field and the fix."""

import difflib
from collections import Counter
from collections.abc import Mapping
from typing import Any

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from hil.errors import InputError
from hil.scenario.strict import Strict

_MAX_EXAMINED_ERRORS = 200
_MAX_REPORTED_ERRORS = 10
_WRONG_TYPE_DISTANCE = 1000

type UnionBranch = tuple[tuple[int | str, ...], str]
"""The location of a field whose type is a union, and pydantic's label for one member of the union."""


def validate_fields[Model: BaseModel](model: type[Model], fields: Mapping[str, Any], source: object) -> Model:
    """Build `model` from `fields`, or raise InputError with one line for each invalid field.

    Args:
        model: The schema.
        fields: The values, as read from a file.
        source: The prefix of each line: usually a path, or a function from the top-level key to the prefix.
    """
    try:
        return model.model_validate(fields)
    except ValidationError as validation_error:
        errors = _select_closest_errors(validation_error.errors()[:_MAX_EXAMINED_ERRORS])
        lines = []
        for error in errors[:_MAX_REPORTED_ERRORS]:
            top_level_key = next(iter(error["loc"]), None)
            prefix = source(top_level_key) if callable(source) else source
            lines.append(f"{prefix}: {_format_error(model, error)}")
        raise InputError("\n".join(lines)) from validation_error


def suggest_choice(word: str, choices: list[str]) -> str:
    """Return a sentence that names the choice most similar to `word`, or lists all if none is similar."""
    matches = difflib.get_close_matches(word.lower(), choices, n=1)
    return f"Did you mean {matches[0]}?" if matches else f"Choose from: {', '.join(choices)}"


def _find_union_branch(error: ErrorDetails) -> UnionBranch | None:
    for index, segment in enumerate(error["loc"][1:], 1):
        if _is_branch_label(segment):
            return error["loc"][:index], str(segment)
    return None


def _is_branch_label(segment: int | str) -> bool:
    """Whether a segment of an error's location names a member of a union, and not a key or an index."""
    return isinstance(segment, str) and (
        segment in ("str", "int") or "[" in segment or segment in {model.__name__ for model in Strict.__subclasses__()}
    )


def _select_closest_errors(errors: list[ErrorDetails]) -> list[ErrorDetails]:
    """Pydantic reports errors for every member of a union. Keep those of the member that is closest to the input."""
    distances: Counter[UnionBranch] = Counter()
    for error in errors:
        if branch := _find_union_branch(error):
            distances[branch] += _compute_branch_distance(error, branch)
    closest_labels = {location: label for (location, label), _ in distances.most_common()}  # The last one is kept.
    selected_errors = []
    for error in errors:
        branch = _find_union_branch(error)
        if branch is None or branch in closest_labels.items():
            selected_errors.append(error)
    return selected_errors


def _compute_branch_distance(error: ErrorDetails, branch: UnionBranch) -> int:
    """A wrong type rules a member out, and each unknown or missing key of its own counts against it."""
    location, _ = branch
    depth = len(error["loc"]) - len(location) - 1
    if depth == 0 and error["type"].endswith("_type"):
        return _WRONG_TYPE_DISTANCE
    if depth <= 1 and error["type"] in ("extra_forbidden", "missing"):
        return 1
    return 0


def _format_error(model: type[BaseModel], error: ErrorDetails) -> str:
    segments = [segment for index, segment in enumerate(error["loc"]) if index == 0 or not _is_branch_label(segment)]
    field = "".join(f"[{segment + 1}]" if isinstance(segment, int) else f".{segment}" for segment in segments)
    field = field.lstrip(".")
    if error["type"] == "extra_forbidden":
        root_schema = model.model_json_schema()
        schemas = root_schema.get("$defs", {}).values() if len(segments) > 1 else [root_schema]
        keys = list(dict.fromkeys(key for schema in schemas for key in schema.get("properties", ())))
        return f"{field}: unknown key. {suggest_choice(str(segments[-1]), keys)}"
    if error["type"] == "missing":
        return f"{field}: is missing. Add it"
    message = error["msg"].removeprefix("Value error, ").removeprefix("Input ")
    input_suffix = "" if isinstance(error["input"], dict | list) else f" (got {str(error['input'])[:60]})"
    return f"{field}: {message}{input_suffix}" if field else message
