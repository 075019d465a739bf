"""`hil list`: what is built in."""

from hil.backends.base import BACKENDS
from hil.config import names
from hil.config.policies import list_policy_names
from hil.scenario.loading import read_yaml
from hil.tasks.registry import load_tasks


def built_in() -> dict[str, dict[str, str]]:
    """List the built-in names.

    Returns:
        A one-line description by name, under each of "backends", "tasks", "scenarios", "suites", "links",
        "airframes", "fleets" and "recipes". "policies" maps each task to its policies' names, separated by commas.
    """
    files = {
        "scenarios": names.list_scenarios(),
        "suites": names.list_suites(),
        "links": names.list_links(),
        "airframes": names.list_airframes(),
        "fleets": names.list_fleets(),
    }
    return {
        "backends": {name: backend.description for name, backend in BACKENDS.items()},
        "tasks": {name: task.summary for name, task in load_tasks().items()},
        **{
            kind: {name: read_yaml(path)["description"] for name, path in paths.items()}
            for kind, paths in files.items()
        },
        "policies": {name: ", ".join(list_policy_names(task)) for name, task in load_tasks().items()},
        "recipes": {name: read_yaml(path)["description"] for name, path in names.list_recipes().items()},
    }
