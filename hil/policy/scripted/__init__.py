"""Scripted baselines. They use the same observations, link and byte accounting as learned policies."""

import functools
from collections.abc import Callable
from importlib import metadata

from hil.policy.interface import Policy
from hil.policy.scripted import delivery, formation, random_walk, recon, rescue
from hil.policy.scripted.store_and_forward import add_reporting
from hil.tasks.registry import load_plugin
from hil.tasks.spec import Briefing

type PolicyFactory = Callable[[Briefing], Policy]

_BUILT_IN_SCRIPTS: dict[str, dict[str, PolicyFactory]] = {
    "recon": {"scripted": add_reporting(recon.SweepAndReassign), "scripted-silent": recon.SweepTwice},
    "delivery": {"scripted": delivery.Auction, "scripted-silent": delivery.Patrol},
    "rescue": {
        "scripted": add_reporting(rescue.SearchAndCall),
        "scripted-strips": rescue.CallForHelp,
        "scripted-silent": rescue.FlyInTeams,
    },
    "formation": {"scripted": formation.AnnounceTurns, "scripted-silent": formation.FollowBySight},
}


@functools.cache
def list_scripts(task: str) -> dict[str, PolicyFactory]:
    """Return the scripted policies of `task` by name: the built-in ones, and entry points named `TASK.NAME`."""
    entries = metadata.entry_points(group="swarm_hil.scripts")
    plugin_scripts = {
        entry.name.partition(".")[2]: load_plugin(entry) for entry in entries if entry.name.startswith(f"{task}.")
    }
    return plugin_scripts | _BUILT_IN_SCRIPTS.get(task, {}) | {"random": random_walk.RandomWalk}
