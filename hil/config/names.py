"""Built-in names, and resolving a name or a user's path to a file."""

from pathlib import Path

from hil.errors import InputError
from hil.scenario.validation import suggest_choice

_PACKAGE_DIRECTORY = Path(__file__).resolve().parents[1]
# A wheel has the data inside the package. A checkout has it in the parent directory.
_DATA_DIRECTORY = _PACKAGE_DIRECTORY / "data" if (_PACKAGE_DIRECTORY / "data").is_dir() else _PACKAGE_DIRECTORY.parent


def _index_by_stem(directory: Path) -> dict[str, Path]:
    return {path.stem: path for path in sorted(directory.glob("*.yaml"))}


def list_scenarios() -> dict[str, Path]:
    return _index_by_stem(_DATA_DIRECTORY / "scenarios")


def list_links() -> dict[str, Path]:
    return _index_by_stem(_DATA_DIRECTORY / "scenarios" / "links")


def list_airframes() -> dict[str, Path]:
    return _index_by_stem(_DATA_DIRECTORY / "scenarios" / "airframes")


def list_responses() -> list[Path]:
    return sorted((_DATA_DIRECTORY / "scenarios" / "airframes" / "responses").glob("*.json"))


def list_suites() -> dict[str, Path]:
    return _index_by_stem(_DATA_DIRECTORY / "scenarios" / "suites")


def list_fleets() -> dict[str, Path]:
    return _index_by_stem(_DATA_DIRECTORY / "scenarios" / "fleets")


def list_recipes() -> dict[str, Path]:
    paths = sorted(_DATA_DIRECTORY.glob("models/*/recipe*.yaml"))
    return {path.parent.name + path.stem.removeprefix("recipe"): path for path in paths}


def list_bundles(task: str) -> dict[str, Path]:
    return {
        path.parent.name: path.parent for path in sorted((_DATA_DIRECTORY / "models" / task).glob("*/manifest.json"))
    }


def resolve_path(
    name: str | Path,
    built_in: dict[str, Path],
    base_directory: Path,
    error_context: str,
    other_names: tuple[str, ...] = (),
) -> Path:
    """Return the existing path that `name` refers to.

    Args:
        name: A built-in name or a path. A built-in name takes precedence, so `./name` selects a file of that name.
        built_in: The path of each built-in name.
        base_directory: The directory that a relative path starts from.
        error_context: The prefix of error messages.
        other_names: More valid names, to suggest if `name` is not found.
    """
    if isinstance(name, str) and name in built_in:
        return built_in[name]
    path = base_directory / Path(name).expanduser()
    try:
        if str(name) and path.exists():
            return path
    except (OSError, ValueError) as error:
        raise InputError(f"{error_context}: {str(name)[:80]!r} is not a usable path: {error}"[:300]) from error
    hint = suggest_choice(str(name), [*built_in, *other_names])
    raise InputError(f"{error_context}: {name} is neither built in nor a file. {hint}")
