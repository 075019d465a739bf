"""`hil init` and `hil schema`: editable copies of built-in files, and JSON Schemas for editors."""

import json
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from hil.config import names
from hil.errors import InputError
from hil.recording.directory import create_new_file
from hil.scenario.agent_protocol import AgentBriefing, Drop, Finding, SensorMessage
from hil.scenario.airframe import Airframe
from hil.scenario.fleet import Fleet
from hil.scenario.link_profile import LinkProfile
from hil.scenario.schema import Scenario
from hil.scenario.strict import Strict
from hil.scenario.suite import Suite
from hil.scenario.validation import suggest_choice
from hil.tasks.registry import AGENT_MEASURES, list_measure_names, load_tasks

_MODELS: dict[str, type[Strict]] = {
    "scenario": Scenario,
    "suite": Suite,
    "link": LinkProfile,
    "airframe": Airframe,
    "fleet": Fleet,
}
_AGENT_MODELS: dict[str, type[BaseModel]] = {
    "briefing": AgentBriefing,
    "sensors": SensorMessage,
    "finding": Finding,
    "drop": Drop,
}


def schema(kind: str = "scenario") -> dict[str, Any]:
    """Build the JSON Schema of a kind of file.

    Args:
        kind: "scenario", "suite", "link", "airframe" or "fleet". For an agent program: "briefing", "sensors",
            "finding" or "drop".

    Returns:
        A draft 2020-12 schema. The scenario schema includes the rules and measures of each installed task.

    Raises:
        InputError: `kind` is unknown.
    """
    models = _MODELS | _AGENT_MODELS
    if kind not in models:
        raise InputError(f"KIND: {kind} is unknown. {suggest_choice(kind, list(models))}")
    document = {"$schema": "https://json-schema.org/draft/2020-12/schema", **models[kind].model_json_schema()}
    if kind == "scenario":
        document["properties"]["task"]["anyOf"] = [{"enum": list(load_tasks())}, {"pattern": r"\.py:\w+$"}]
        document["allOf"] = []
        for name, task in load_tasks().items():
            rules = task.rules.model_json_schema()
            document["$defs"] |= rules.pop("$defs", {})
            properties = {
                "rules": rules,
                "expect": {
                    "propertyNames": {
                        "enum": [*list_measure_names(task, has_station=task.takes_reports), *AGENT_MEASURES]
                    }
                },
            }
            condition = {"properties": {"task": {"const": name}}}
            document["allOf"].append({"if": condition, "then": {"properties": properties}})
    return document


def init(name: str = "rescue", out: str | Path | None = None) -> Path:
    """Write an editable copy of a built-in file, and its JSON Schema in the same directory. A recipe has no schema.

    Args:
        name: A built-in scenario, suite, link, airframe or fleet, or `TASK-recipe`.
        out: The path of the new file. Default: NAME.yaml in the working directory.

    Returns:
        The path of the copy.

    Raises:
        InputError: `name` is not built in, or the file exists or cannot be created.
    """
    recipes = {f"{task}-recipe": path for task, path in names.list_recipes().items()}
    paths_by_kind = {
        "scenario": names.list_scenarios(),
        "suite": names.list_suites(),
        "link": names.list_links(),
        "airframe": names.list_airframes(),
        "fleet": names.list_fleets(),
        "recipe": recipes,
    }
    kind = next((kind for kind, paths in paths_by_kind.items() if name in paths), None)
    if kind is None:
        choices = [choice for paths in paths_by_kind.values() for choice in paths]
        raise InputError(f"NAME: {name} is not built in. {suggest_choice(name, choices)}")
    path = Path(out or f"{name}.yaml")
    with create_new_file(path) as file:
        if kind in _MODELS:
            schema_path = path.with_name(f"hil-{kind}.schema.json")
            if not schema_path.exists():
                schema_path.write_text(json.dumps(schema(kind), indent=2) + "\n", encoding="utf-8")
            file.write(f"# yaml-language-server: $schema={schema_path.name}\n")
        file.write(paths_by_kind[kind][name].read_text(encoding="utf-8"))
    return path
