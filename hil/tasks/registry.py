"""The registry of built-in tasks and of those that installed packages provide as entry points."""

import functools
from importlib import metadata
from typing import Any

from hil.errors import InputError
from hil.tasks.delivery import DELIVERY
from hil.tasks.formation import FORMATION
from hil.tasks.recon import RECON
from hil.tasks.rescue import RESCUE
from hil.tasks.spec import Task

SAFETY_MEASURES = (
    "min_separation_m",
    "collisions",
    "fence_breaches",
    "min_ground_clearance_m",
    "max_height_agl_m",
    "ground_collisions",
    "flat_batteries",
    "non_finite_actions",
    "guard_interventions",
    "failsafes",
)
LINK_MEASURES = ("tokens_sent", "tokens_delivered", "tokens_dropped", "bytes_on_air")
STATION_MEASURES = ("reported_share", "time_to_report_s", "false_reports")
"""The measures that only a scenario with a `ground_station` has."""
POLICY_MEASURES = ("non_finite_actions", "guard_interventions")
"""The safety measures that a run with the user's own agent program lacks."""
AGENT_MEASURES = (
    "agent_crashes",
    "missed_take_offs",
    "missed_landings",
    "true_findings",
    "false_findings",
    "true_drops",
    "false_drops",
)
"""The measures that only such a run has."""
BUILT_IN_TASKS = {task.name: task for task in (RECON, DELIVERY, RESCUE, FORMATION)}


def load_plugin(entry: metadata.EntryPoint) -> Any:
    """Import the object that `entry` names, and report any failure as `InputError`."""
    try:
        return entry.load()
    except Exception as error:  # A user's module can raise anything.
        raise InputError(
            f"{entry.group}: {entry.name} = {entry.value}: {error!r}. Fix or uninstall the package"
        ) from error


@functools.cache
def load_tasks() -> dict[str, Task]:
    """Return every task by name. A plugin cannot replace a built-in task, whose results must stay comparable."""
    plugin_tasks = [load_plugin(entry) for entry in metadata.entry_points(group="swarm_hil.tasks")]
    return {task.name: task for task in plugin_tasks} | BUILT_IN_TASKS


def list_measure_names(task: Task, has_agent: bool = False, has_station: bool = False) -> tuple[str, ...]:
    """Return the names of the task's own metrics, followed by the safety and link metrics of every task."""
    names = (*task.measures, *(STATION_MEASURES if has_station else ()), *SAFETY_MEASURES, "energy_wh", *LINK_MEASURES)
    if has_agent:
        return (*(name for name in names if name not in POLICY_MEASURES), *AGENT_MEASURES)
    return names
