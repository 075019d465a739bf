"""The backends and their capabilities. Code outside this package tests a capability, and never a backend's name.

This module imports no backend, so that listing and checking stay quick.
"""

import pkgutil
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Protocol

from firmware_bridge.sitl.install import is_px4_configured
from hil.errors import InputError
from hil.scenario.validation import suggest_choice

if TYPE_CHECKING:
    from hil.backends.lockstep.overrides import OperatorOverrides
    from hil.backends.realtime.operation import FleetOperation
    from hil.config.run_config import RunConfig
    from hil.link.address import BrokerAddress
    from hil.recording.outcome import Outcome, Progress
    from hil.recording.recorder import Recorder


@dataclass(frozen=True)
class RunOptions:
    """How to execute a run. None of these is part of the scenario."""

    broker: BrokerAddress | None = None
    """None starts a broker for this run."""
    speed: float | None = None
    """Simulated seconds for each wall second. None is as fast as possible."""
    progress: Progress | None = None
    overrides: OperatorOverrides | None = None
    """Changes that an operator makes in the live view."""
    station_address: tuple[str, int] | None = None
    """IPv4 address and UDP port of a ground control station that gets the telemetry."""
    record_ulog: bool = False
    fleet_operation: FleetOperation | None = None
    on_interrupt: Callable[[Outcome], object] | None = None
    """Is given what was observed up to a Ctrl-C, by a backend that keeps recording after one."""


class EpisodeRunner(Protocol):
    """What each backend implements. It feeds an `EpisodeMonitor` with a `TickSnapshot` for each tick."""

    def __call__(
        self, backend: Backend, run_config: RunConfig, options: RunOptions, recorder: Recorder, directory: Path
    ) -> Outcome: ...


@dataclass(frozen=True, kw_only=True)
class Backend:
    name: str
    description: str
    runner_path: str
    """`module:function` of its `EpisodeRunner`, imported only to fly."""
    is_batched: bool = False
    """Steps many episodes at once in arrays, with no I/O: no broker, no pacing and no live view."""
    needs_fleet: bool = False
    """Flies the vehicles of a fleet file on the wall clock. A token can then race the decision that it arrives at."""
    launches_px4: bool = False
    flies_real_aircraft: bool = False
    agent_refusal: str = ""
    """Why it does not run the user's own agent program. Empty if it does."""

    @property
    def supports_live_view(self) -> bool:
        return not self.is_batched

    @property
    def supports_operator(self) -> bool:
        """Whether it takes overrides from the live view, and forwards telemetry to a ground control station."""
        return not (self.is_batched or self.needs_fleet)

    @property
    def supports_ulog(self) -> bool:
        return self.launches_px4 or self.needs_fleet

    def check_agent(self, agent: str | None) -> None:
        """Raise InputError if a scenario has the command `agent`, and this backend does not run one."""
        if agent is not None and self.agent_refusal:
            names = ", ".join(list_backend_names(lambda backend: not backend.agent_refusal))
            raise InputError(
                f"`backend=`: {self.name} does not run an agent program, since {self.agent_refusal}. "
                f"Choose from: {names}"
            )

    def run_episode(self, run_config: RunConfig, options: RunOptions, recorder: Recorder, directory: Path) -> Outcome:
        """Fly one episode.

        Args:
            run_config: The resolved scenario and its policy.
            options: How to execute it.
            recorder: Receives every tick.
            directory: The run directory, for logs.

        Raises:
            InvalidRunError, BridgeError: The testbed failed.
        """
        self.check_agent(run_config.scenario.agent)
        runner: EpisodeRunner = pkgutil.resolve_name(_AGENT_RUNNER if run_config.has_agent else self.runner_path)
        return runner(self, run_config, options, recorder, directory)


_AGENT_RUNNER = "hil.backends.external.episode:run_episode"
_LOCKSTEP_RUNNER = "hil.backends.lockstep.runner:run_episode"
_REALTIME_RUNNER = "hil.backends.realtime.ground.runner:run_episode"

BACKENDS = {
    backend.name: backend
    for backend in (
        Backend(
            name="fast",
            description="A response model fitted to PX4, with the channel model and no I/O",
            runner_path="hil.backends.batch.episode:run_episode",
            is_batched=True,
            agent_refusal="it has no MAVLink and no MQTT",
        ),
        Backend(
            name="builtin",
            description="A mock autopilot, not PX4, behind real MAVLink, MAVSDK and MQTT",
            runner_path=_LOCKSTEP_RUNNER,
        ),
        Backend(
            name="sitl",
            description="Stock PX4 processes in lockstep, behind MAVSDK and MQTT",
            runner_path=_LOCKSTEP_RUNNER,
            launches_px4=True,
        ),
        Backend(
            name="bench",
            description="Boards with simulated sensors and no propellers, on the wall clock. Needs --fleet",
            runner_path=_REALTIME_RUNNER,
            needs_fleet=True,
        ),
        Backend(
            name="field",
            description="Real aircraft, by explicit opt-in. Needs --fleet",
            runner_path=_REALTIME_RUNNER,
            needs_fleet=True,
            flies_real_aircraft=True,
            agent_refusal="no safety filter would keep real aircraft apart and inside the fence",
        ),
    )
}


def get_backend(name: str) -> Backend:
    """Raises InputError for an unknown `name`."""
    if name not in BACKENDS:
        raise InputError(f"`backend=`: {name} is unknown. {suggest_choice(name, list(BACKENDS))}")
    return BACKENDS[name]


def list_backend_names(has_capability: Callable[[Backend], bool]) -> list[str]:
    return [name for name, backend in BACKENDS.items() if has_capability(backend)]


def choose_backend(name: str | None) -> str:
    """The name of the backend for a run without a fleet. None selects `sitl` if PX4 is installed, else `builtin`."""
    if name is None:
        return "sitl" if is_px4_configured() else "builtin"
    if get_backend(name).needs_fleet:
        raise InputError(f"`backend=`: {name} needs hardware. Use it with `hil run SCENARIO --fleet FILE`")
    return name
