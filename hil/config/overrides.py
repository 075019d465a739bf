"""A scenario file's fields with overrides applied, and the origin of each value."""

import os
from collections.abc import Callable, Iterable, Mapping, Set
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from hil.config.airframes import load_airframe
from hil.config.links import load_link
from hil.config.px4_parameters import FILE_KEY
from hil.errors import InputError
from hil.scenario.loading import read_yaml
from hil.scenario.schema import Scenario

SHAPE_KEYS = ("fence_m", "no_fly_m", "no_fly_circles_m", "sites_m")
MAP_KEYS = ("origin", *SHAPE_KEYS)
"""The scenario keys, other than `area`, that a map file supplies."""


@dataclass(frozen=True)
class Overrides:
    """Replacement values for a scenario's keys, all from one source.

    Attributes:
        values: The values by dotted key, such as `link.loss` or `events.0.at_s`.
        base_directory: The directory that relative paths in `values` start from.
        error_context: The prefix of error messages, in which `{key}` stands for the dotted key.
    """

    values: Mapping[str, Any]
    base_directory: Path = Path()
    error_context: str = "`{key}=`"

    def format_error_context(self, key: str) -> str:
        return self.error_context.replace("{key}", key)


class ScenarioFields:
    """The unvalidated fields of a scenario file, after overrides.

    Args:
        path: The scenario file.
        overrides: Applied in order of depth, then in the order given. In a plain mapping, None means not given.
    """

    def __init__(self, path: Path, overrides: Iterable[Overrides | Mapping[str, Any]]) -> None:
        self.path = path
        self.values: dict[str, Any] = {"name": path.stem, **read_yaml(path)}
        self._overrides_by_key: dict[str, Overrides] = {}
        self._link_directory = path.parent
        # The base directory of each `events`, `events.N` or `events.N.link` that was replaced.
        self._event_directories: dict[str, Path] = {}
        entries = _sort_by_depth(overrides)
        if any(key == "policy" and self._is_other_policy(value, source) for key, value, source in entries):
            self.values.pop("policy_arguments", None)  # They belong to the policy that is being replaced.
        for dotted_key, value, source in entries:
            self._apply_override(dotted_key, value, source)

    @property
    def overridden_keys(self) -> Set[str]:
        """The top-level keys that an override replaced or modified."""
        return self._overrides_by_key.keys()

    def get_key_origin(self, key: str) -> tuple[Path, str]:
        """Return the base directory for a path under the top-level `key`, and the prefix of errors about that path."""
        if source := self._overrides_by_key.get(key):
            return source.base_directory, source.format_error_context(key)
        return self.path.parent, f"{self.path}: {key}"

    def get_error_context(self, key: object) -> str:
        """Return the prefix of validation errors under the top-level `key`: the file, and any override."""
        if source := self._overrides_by_key.get(str(key)):
            return f"{self.path} with {source.format_error_context(str(key))}"
        return str(self.path)

    def get_event_directory(self, index: int | str) -> Path:
        """Return the base directory for the link path of the event at the zero-based `index`."""
        for key in (f"events.{index}.link", f"events.{index}", "events"):
            if key in self._event_directories:
                return self._event_directories[key]
        return self.path.parent

    def _is_other_policy(self, policy: Any, source: Overrides) -> bool:
        """Whether the file names a policy, and the override `policy` is neither that name nor that path."""
        file_policy = self.values.get("policy")
        if file_policy in (None, policy):
            return False
        file_path = self.path.parent.absolute() / str(file_policy)
        return os.path.normpath(file_path) != os.path.normpath(source.base_directory.absolute() / str(policy))

    def _apply_override(self, dotted_key: str, value: Any, source: Overrides) -> None:
        key, *inner_keys = dotted_key.split(".")
        if inner_keys and key in ("link", "area", "events", *SHAPE_KEYS):
            self.values.setdefault(key, Scenario(task="").model_dump(mode="json")[key])
        if dotted_key == "area" and isinstance(value, str):
            # The file's origin and shapes belong to the area that is being replaced.
            for map_key in MAP_KEYS:
                if map_key not in self._overrides_by_key:
                    self.values.pop(map_key, None)
        if inner_keys and key == "px4_parameters":
            self.values[key] = self._anchor_parameter_file(self.values.get(key))
        if inner_keys and key == "airframe" and isinstance(self.values.get(key), str):
            self.values[key] = load_airframe(self.values[key], *self.get_key_origin(key)).model_dump(mode="json")
        if dotted_key == "policy_arguments" and isinstance(value, Mapping) and isinstance(self.values.get(key), dict):
            value = {**self.values[key], **value}
        if dotted_key == "link":
            self._link_directory = source.base_directory
        if key == "events":
            self._event_directories[dotted_key] = source.base_directory
        error_context = source.format_error_context(dotted_key)
        directory = self.get_event_directory(inner_keys[0]) if key == "events" and inner_keys else self._link_directory

        def load_link_fields(link: str) -> dict[str, Any]:
            return load_link(link, directory, error_context).model_dump(mode="json")

        self.values = _replace_value(self.values, [key, *inner_keys], value, error_context, load_link_fields)
        self._overrides_by_key[key] = source

    def _anchor_parameter_file(self, parameters: Any) -> Any:
        """Return `px4_parameters` as a mapping whose file keeps its base directory when an override adds a value."""
        if isinstance(parameters, str):
            parameters = {FILE_KEY: parameters}
        if not isinstance(parameters, dict) or FILE_KEY not in parameters:
            return parameters
        base_directory, _ = self.get_key_origin("px4_parameters")
        return parameters | {FILE_KEY: str(base_directory.absolute() / Path(str(parameters[FILE_KEY])).expanduser())}


def _sort_by_depth(overrides: Iterable[Overrides | Mapping[str, Any]]) -> list[tuple[str, Any, Overrides]]:
    """List each dotted key with its value and source, shallowest first, so that `link` never undoes `link.loss`."""
    entries = []
    for source in overrides:
        if not isinstance(source, Overrides):
            source = Overrides({key: value for key, value in source.items() if value is not None})
        for dotted_key, value in source.values.items():
            entries.append((dotted_key, str(value) if isinstance(value, Path) else value, source))
    return sorted(entries, key=lambda entry: entry[0].count("."))


def _replace_value(
    container: Any, keys: list[str], value: Any, error_context: str, load_link_fields: Callable[[str], dict[str, Any]]
) -> Any:
    """Return a copy of `container` with `value` at the path `keys`.

    Args:
        container: Nested mappings and lists, as read from YAML. It is not modified.
        keys: Mapping keys and zero-based list indices, outermost first.
        value: The replacement.
        error_context: The prefix of error messages.
        load_link_fields: Gives the fields of a link from its name or path, when `keys` reach inside that link.
    """
    if not keys:
        return value
    key, *inner_keys = keys
    if isinstance(container, list):
        if key not in map(str, range(len(container))):
            valid = f"Use an index from 0 to {len(container) - 1}" if container else "The list is empty"
            raise InputError(f"{error_context}: list index {key} is out of range. {valid}")
        items = list(container)
        items[int(key)] = _replace_value(items[int(key)], inner_keys, value, error_context, load_link_fields)
        return items
    if container is not None and not isinstance(container, dict):
        raise InputError(f"{error_context}: cannot set {key} inside {container!r}, which is not a mapping or a list")
    mapping = container or {}
    child = mapping.get(key)
    if inner_keys and key == "link" and isinstance(child, str):
        child = load_link_fields(child)
    return {**mapping, key: _replace_value(child, inner_keys, value, error_context, load_link_fields)}
