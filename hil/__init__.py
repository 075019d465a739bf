"""A hardware-in-the-loop testbed for drone swarms. Each command of `hil` is also a call here."""

import pkgutil
from typing import TYPE_CHECKING, Any

from hil.errors import InputError, InvalidRunError

if TYPE_CHECKING:
    from hil.backends.realtime.agent_service.service import serve_agent
    from hil.backends.realtime.consent import Consent
    from hil.backends.realtime.ground.commands import restore, stop
    from hil.config.check import check
    from hil.config.listing import built_in
    from hil.config.templates import init, schema
    from hil.envs.swarm_env import SwarmEnv
    from hil.envs.vector_env import SwarmVectorEnv
    from hil.experiments.airframes import fit_airframe
    from hil.experiments.doctor import doctor
    from hil.experiments.fleets import preflight
    from hil.experiments.links import link_airtime, link_budget, link_coverage, link_path, link_probe
    from hil.experiments.merge import merge
    from hil.experiments.proxy import Proxy
    from hil.experiments.run import run
    from hil.experiments.suite import suite
    from hil.experiments.sweep import sweep
    from hil.link.calibration.fit import fit_link
    from hil.link.codec import TokenFormat
    from hil.policy.interface import Terms
    from hil.policy.scripted.parts import Script
    from hil.report.export.writing import export
    from hil.report.replay import replay
    from hil.report.write_report import write_report
    from hil.tasks.spec import Task
    from hil.training.algorithms.team import Team
    from hil.training.export import export_bundle
    from hil.training.reproductions.reproduce import reproduce
    from hil.training.train import distill, distill_curve, train

__all__ = [
    "Consent",
    "InputError",
    "InvalidRunError",
    "Proxy",
    "Script",
    "SwarmEnv",
    "SwarmVectorEnv",
    "Task",
    "Team",
    "Terms",
    "TokenFormat",
    "built_in",
    "check",
    "distill",
    "distill_curve",
    "doctor",
    "export",
    "export_bundle",
    "fit_airframe",
    "fit_link",
    "init",
    "link_airtime",
    "link_budget",
    "link_coverage",
    "link_path",
    "link_probe",
    "merge",
    "preflight",
    "replay",
    "reproduce",
    "restore",
    "run",
    "schema",
    "serve_agent",
    "stop",
    "suite",
    "sweep",
    "train",
    "write_report",
]

# Loaded on first use, so that `import hil` needs neither torch nor Numba's start-up time.
_MODULE_BY_NAME = {
    "built_in": "hil.config.listing",
    "check": "hil.config.check",
    "distill": "hil.training.train",
    "distill_curve": "hil.training.train",
    "export_bundle": "hil.training.export",
    "reproduce": "hil.training.reproductions.reproduce",
    "Team": "hil.training.algorithms.team",
    "SwarmEnv": "hil.envs.swarm_env",
    "SwarmVectorEnv": "hil.envs.vector_env",
    "Script": "hil.policy.scripted.parts",
    "Task": "hil.tasks.spec",
    "Terms": "hil.policy.interface",
    "TokenFormat": "hil.link.codec",
    "doctor": "hil.experiments.doctor",
    "fit_airframe": "hil.experiments.airframes",
    "fit_link": "hil.link.calibration.fit",
    "link_airtime": "hil.experiments.links",
    "link_budget": "hil.experiments.links",
    "link_coverage": "hil.experiments.links",
    "link_path": "hil.experiments.links",
    "link_probe": "hil.experiments.links",
    "Proxy": "hil.experiments.proxy",
    "export": "hil.report.export.writing",
    "replay": "hil.report.replay",
    "write_report": "hil.report.write_report",
    "run": "hil.experiments.run",
    "init": "hil.config.templates",
    "schema": "hil.config.templates",
    "suite": "hil.experiments.suite",
    "sweep": "hil.experiments.sweep",
    "train": "hil.training.train",
    "Consent": "hil.backends.realtime.consent",
    "merge": "hil.experiments.merge",
    "preflight": "hil.experiments.fleets",
    "restore": "hil.backends.realtime.ground.commands",
    "serve_agent": "hil.backends.realtime.agent_service.service",
    "stop": "hil.backends.realtime.ground.commands",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULE_BY_NAME:
        raise AttributeError(f"module 'hil' has no attribute {name!r}")
    return pkgutil.resolve_name(f"{_MODULE_BY_NAME[name]}:{name}")
