"""The progress reports and the final outcome that a backend returns to its caller."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from firmware_bridge.arrays import FloatArray


@dataclass(frozen=True)
class RunStatus:
    phase: str
    sim_seconds: float
    task_fraction: float
    measures: dict[str, FloatArray]


Progress = Callable[[RunStatus], None]


@dataclass(frozen=True)
class Outcome:
    """The default value represents a run that produced no valid metrics."""

    firmware: str | None = None
    firmware_git_hash: str | None = None
    parameters: Mapping[str, Mapping[str, float]] = field(default_factory=dict)
    broker: str | None = None
    measures: dict[str, float] = field(default_factory=dict)
    drops: dict[str, int] = field(default_factory=dict)
    rejected: int = 0
    without_effect: list[str] = field(default_factory=list)
    unobserved: list[str] = field(default_factory=list)
    """The parts of the flight that the measures do not cover. With any, the run cannot pass."""
    error: str | None = None
    """Why the run is invalid, although it has measures."""
    phases_not_flown: list[str] = field(default_factory=list)
    steered: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    sim_seconds: float | None = None
    wall_seconds: float | None = None
    clock_skew_s: float | None = None
    is_lockstep: bool | None = None
    """For agent programs: whether they answered every tick, or ran in real time."""
