"""`hil check`: validate an input file, and return it with names and defaults resolved."""

from pathlib import Path
from typing import Any

from hil.config import names
from hil.config.airframes import load_airframe
from hil.config.fleets import load_fleet
from hil.config.links import load_link
from hil.config.overrides import MAP_KEYS
from hil.config.run_config import load_run_config
from hil.config.suites import load_suite
from hil.errors import InputError
from hil.policy.manifest import MANIFEST, read_manifest
from hil.scenario.airframe import Airframe
from hil.scenario.link_profile import LinkProfile
from hil.scenario.loading import read_yaml
from hil.scenario.schema import Scenario
from hil.scenario.strict import Strict
from hil.scenario.suite import Suite
from hil.tasks.registry import load_tasks

AIRFRAME_FIGURES = ("thrust_to_weight", "max_airspeed_mps", "hover_time_s", "survives_motor_failure")


def check(file: str | Path, area: str | Path | None = None, terrain: str | Path | None = None) -> dict[str, Any]:
    """Validate a scenario, suite, link profile, airframe, fleet, map or policy bundle. Nothing is run.

    Args:
        file: A built-in name or a path. The kind of file is detected from its suffix and its keys.
        area: A map file that replaces the scenario's area. Only for a scenario.
        terrain: An elevation file, or `level`. Only for a scenario or a map.

    Returns:
        The file's fields with defaults filled in, and `kind`: "scenario", "suite", "link", "airframe", "fleet", "map"
        or "bundle". A scenario or a map adds `area_m2` and `notes`, a suite adds `cases`, a bundle adds `token_bytes`,
        and an airframe adds `thrust_to_weight`, `max_airspeed_mps`, `hover_time_s` and `survives_motor_failure`.

    Raises:
        InputError: The file is missing or invalid.
    """
    built_in = names.list_airframes() | names.list_fleets() | names.list_links() | names.list_suites()
    path = names.resolve_path(file, built_in | names.list_scenarios(), Path(), "file")
    kind = _detect_file_kind(path)
    if area and kind != "scenario":
        raise InputError(f"`area=`: applies only to a scenario, and {file} is a {kind}. Leave it out")
    if terrain and kind not in ("scenario", "map"):
        raise InputError(f"`terrain=`: applies only to a scenario or a map, and {file} is a {kind}. Leave it out")
    if kind == "bundle":
        return {"kind": kind, **_check_bundle(path if path.is_dir() else path.parent)}
    if kind == "fleet":
        return {"kind": kind, **load_fleet(path).fleet.model_dump(exclude_none=True)}
    if kind == "airframe":
        return {"kind": kind, **_check_airframe(path)}
    if kind == "link":
        return {"kind": kind, **load_link(path).model_dump(mode="json", exclude_none=True)}
    if kind == "suite":
        suite, groups, seeds = load_suite(path)
        return {"kind": kind, **suite.model_dump(mode="json", exclude_none=True), "cases": len(groups) * len(seeds)}
    if kind == "map":  # `delivery` is the task that uses every part of a map, including its sites.
        run_config = load_run_config("delivery", {"area": path, "terrain": terrain, "vehicles": 1})
    else:
        run_config = load_run_config(path, {"area": area, "terrain": terrain})
    resolved = {
        key: value
        for key, value in run_config.dump_scenario().items()
        if kind == "scenario" or key in ("area", *MAP_KEYS)
    }
    return {"kind": kind, **resolved, "area_m2": round(run_config.briefing.area.area_m2, 1), "notes": run_config.notes}


def _detect_file_kind(path: Path) -> str:
    if path.is_dir() or path.name == MANIFEST:
        return "bundle"
    if path.suffix.lower() in (".geojson", ".plan", ".kml", ".kmz", ".gpx", ".gpkg", ".zip", ".shp"):
        return "map"
    fields = read_yaml(path)
    keys = set(fields)
    if "task" not in keys and isinstance(fields.get("vehicles"), list):
        return "fleet"
    models: dict[str, type[Strict]] = {"airframe": Airframe, "scenario": Scenario, "suite": Suite, "link": LinkProfile}
    match_counts = {kind: len(keys & set(model.model_fields)) for kind, model in models.items()}
    if "task" in keys or not any(match_counts.values()):
        return "map" if keys & {"features", "coordinates", "geometry", "fileType"} else "scenario"
    if "scenarios" in keys:
        return "suite"
    return max(reversed(match_counts), key=match_counts.__getitem__)


def _check_airframe(path: Path) -> dict[str, Any]:
    airframe = load_airframe(path)
    multirotor = airframe.build_multirotor()
    figures = (
        round(multirotor.thrust_to_weight, 2),
        round(multirotor.max_airspeed_mps, 1),
        round(3600 * airframe.battery_wh / airframe.hover_power_w),
        multirotor.survives_rotor_failure,
    )
    return airframe.model_dump(mode="json", exclude_none=True) | dict(zip(AIRFRAME_FIGURES, figures, strict=True))


def _check_bundle(directory: Path) -> dict[str, Any]:
    from hil.policy.bundle import load_bundle, load_graphs

    manifest = read_manifest(directory)
    task = load_tasks().get(manifest.task)
    if task is None or task.version != manifest.task_version:
        raise InputError(
            f"{directory / MANIFEST}: task: {manifest.task} version {manifest.task_version} is unknown. "
            "Train it again, or for a task file, check a scenario that names both"
        )
    if manifest.board:  # Only `hil train` exports these, and running one would import Numba.
        load_graphs(directory, manifest)
    else:
        load_bundle(directory, task)
    return {**manifest.model_dump(), "token_bytes": manifest.terms.token.size}
