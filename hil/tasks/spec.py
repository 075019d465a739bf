"""The interfaces that define a task: `Task`, `World` and `Knowledge`.

Positions in metres are north and east in the area's frame. Positions in map units are north and east of the
area's centre, divided by `Area.half_side_m`. A state has 6 columns: north, east and up in metres, and their rates
in m/s. A tick is `firmware_bridge.TICK_S`, 0.1 s.

This module does not import Numba, so that listing and checking start quickly.
"""

import pkgutil
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from enum import IntEnum
from typing import Any, Protocol

import numpy as np
from numpy.typing import ArrayLike
from pydantic import Field

from firmware_bridge.arrays import BoolArray, Float32Array, FloatArray, IntArray
from firmware_bridge.vehicle_model import DEFAULT_VEHICLE, VehicleModel
from hil.scenario.area import Area
from hil.scenario.link_profile import LinkProfile
from hil.scenario.schema import Scenario
from hil.scenario.strict import Number, Strict
from hil.scenario.terrain import LEVEL_TERRAIN, Terrain


class Common(IntEnum):
    """Indices of the columns with which every observation starts.

    `Knowledge.observe` fills the columns from NEWS on. The ones before it are filled for it.
    """

    NORTH = 0
    """The agent's own position estimate, in map units."""
    EAST = 1
    VELOCITY_NORTH = 2
    """As a fraction of the scenario's top speed."""
    VELOCITY_EAST = 3
    MAP_UNIT_HM = 4
    """The length of one map unit, in hectometres."""
    TIME_LEFT = 5
    """The fraction of the task's duration that remains, from 1 to 0."""
    GOAL_NORTH = 6
    """The policy's previous goal, in map units."""
    GOAL_EAST = 7
    NEWS = 8
    """1 if something that peers should know has changed since the previous decision, else 0."""
    BUSY = 9
    """1 while that change remains relevant, so that a token about it should be repeated."""
    ROUNDS_SINCE_NEWS = 10
    """Decisions since NEWS was last 1."""


COMMON_COLUMNS = len(Common)


class Notice(IntEnum):
    """Observation columns for one target that the agent's own sensor detects, as offsets from `Task.first_notice`."""

    GIVEN = 0
    """1 if there is a detection. Otherwise all these columns are 0."""
    NORTH = 1
    """The target's position, in map units."""
    EAST = 2
    NEED = 3
    """The number of vehicles that the target requires, or 0 once it is complete."""
    DUE_S = 4
    """Seconds to its deadline, or 0 for none."""
    BARRED = 5
    """1 if this agent is ineligible to be one of those vehicles."""


class Sensing(Strict):
    """Sensor parameters of the tasks in which vehicles search for targets on the ground."""

    detections_per_s_open: Number = Field(default=3, gt=0, le=100)
    """The mean detection rate of a target inside the sensor's footprint, on open ground."""
    detections_per_s_canopy: Number = Field(default=0.6, gt=0, le=100)
    """The same under dense canopy. Each seed draws its own patches of canopy."""
    sighting_error_m: Number = Field(default=1.5, ge=0, le=20)
    """The standard deviation of a detected position on each axis."""


class World(Protocol):
    """The ground truth and the simulated sensors of a batch of episodes, one world for each seed.

    Args:
        briefing: The task, scenario, area and rules.
        seeds: [world]. A world's random draws must depend on its own seed alone.
    """

    def __init__(self, briefing: Briefing, seeds: IntArray) -> None: ...

    def sense(self, tick: int, truth: FloatArray) -> FloatArray:
        """Advance the task by one tick, and simulate each vehicle's sensor.

        Args:
            tick: Ticks since the task began.
            truth: The true states, [world, vehicle, 6]. NaN for a vehicle that is out of the task.

        Returns:
            The readings, [world, vehicle, ...], in a layout that the task's `Knowledge` understands.
        """

    def measures(self) -> dict[str, FloatArray]:
        """Return each metric in `Task.measures` for the ticks so far, [world]. NaN where it is undefined."""


class ReportedWorld(World, Protocol):
    """The `World` of a task that `takes_reports`. With a ground station, its measures include `STATION_MEASURES`."""

    def receive_reports(self, tick: int, worlds: IntArray, vehicles: IntArray, positions: FloatArray) -> None:
        """Take the reports that reached the ground station, in their order of arrival. Called after `sense`.

        Args:
            tick: Ticks since the task began.
            worlds: The world index of each report, [report].
            vehicles: The zero-based index of the vehicle that sent it, [report].
            positions: The reported north and east in metres, [report, 2].
        """


class Knowledge(Protocol):
    """The agents' state estimator and observation builder. A row must depend on that agent's own inputs alone.

    Args:
        briefing: The briefing without the seed and the events.
        vehicles: The zero-based vehicle index of each row, [agent].
    """

    def __init__(self, briefing: Briefing, vehicles: IntArray) -> None: ...

    def remember(self, tick: int, state: FloatArray, readings: FloatArray, nearby: FloatArray) -> None:
        """Update the internal state from the sensors. Called at every tick.

        Args:
            tick: Ticks since the task began.
            state: Each agent's estimate of its own state, [agent, 6].
            readings: Each agent's readings from `World.sense`, [agent, ...].
            nearby: The proximity sensor's tracks of other vehicles, as states relative to the agent, [agent,
                track, 6]. NaN for an empty track.
        """

    def observe(self, tick: int, state: FloatArray, goals: FloatArray, observations: Float32Array) -> None:
        """Write the observations. Called at every decision, after `remember`.

        Args:
            tick: Ticks since the task began.
            state: Each agent's estimate of its own state, [agent, 6].
            goals: Each agent's previous goal in metres, [agent, 2].
            observations: The output, [agent, `Task.observation_size`]. Every column from `Common.NEWS` on is
                uninitialised and must be written. `Briefing.notify` and `Briefing.offer` write the last ones.
        """


@dataclass(frozen=True)
class Task:
    """The definition of a task.

    An observation holds the columns of `Common`, then `columns`, then those of `Notice` if `gives_notices`, and
    then three for each candidate: available (0 or 1), north and east in map units.

    Args:
        name: The value of `task` in a scenario file.
        version: Increase it whenever the rules or the observation change. Bundles of another version are refused.
        summary: A one-line description for listings.
        rules: The schema of the scenario's `rules` key.
        measures: The keys of `World.measures`, including `score`, which lies in 0 to 1.
        columns: The names of the task's own observation columns.
        candidates: The names of the candidate goals that the task offers to a policy.
        world: The `World` class, or `module:Class` to import it only for a run. Required.
        knowledge: The `Knowledge` class, in either form. Required.
        uses_sites: Whether the task uses the scenario's fixed sites, such as depots.
        gives_notices: Whether the observation has the columns of `Notice`. A learned policy then selects among
            candidates and known targets. Otherwise it outputs a continuous goal.
        score_is_a_mean: Whether the score is a mean over the elapsed time instead of a cumulative sum. Training
            needs this to derive the reward of each step.
        scripts: Policy classes by name. The one named `scripted` is the task's default policy.
    """

    name: str
    version: int = 1
    summary: str = ""
    rules: type[Strict] = Strict
    measures: tuple[str, ...] = ("score",)
    columns: tuple[str, ...] = ()
    candidates: tuple[str, ...] = ()
    world: type[World] | str = ""
    knowledge: type[Knowledge] | str = ""
    uses_sites: bool = False
    gives_notices: bool = False
    score_is_a_mean: bool = False
    takes_reports: bool = False
    scripts: Mapping[str, Callable[..., Any]] = field(default_factory=dict, hash=False, kw_only=True)

    def __post_init__(self) -> None:
        if not (self.world and self.knowledge and "score" in self.measures):
            raise ValueError(f"task {self.name} needs a world, a knowledge, and score among its measures")

    @property
    def reference(self) -> str:
        """The value of `task` in a resolved scenario."""
        return self.name

    @property
    def sha256(self) -> dict[str, str]:
        """The digest of the file that a scenario names as its task, for a run's result. Otherwise empty."""
        return {}

    @property
    def first_notice(self) -> int:
        """The index of the first column after the task's own, where those of `Notice` start."""
        return COMMON_COLUMNS + len(self.columns)

    @property
    def first_candidate(self) -> int:
        """The index of the first column of the first candidate."""
        return self.first_notice + (len(Notice) if self.gives_notices else 0)

    @property
    def observation_size(self) -> int:
        return self.first_candidate + 3 * len(self.candidates)


@dataclass(frozen=True)
class Briefing:
    """The configuration that is known before take-off.

    Attributes:
        task: The task's definition.
        scenario: The validated scenario, with `vehicles`, `duration_s`, `top_speed_mps` and `sensor_radius_m`.
        area: The geometry. `area.to_map` and `area.from_map` convert between metres and map units.
        rules: The scenario's rules, as an instance of `task.rules`.
        terrain: The height of the ground.
        vehicle: The airframe of every vehicle, and its response to setpoints.
        controls_height: Whether the policy's actions are 3D, so that vehicles leave their altitude layers.
    """

    task: Task
    scenario: Scenario
    area: Area
    rules: Any
    terrain: Terrain = LEVEL_TERRAIN
    vehicle: VehicleModel = DEFAULT_VEHICLE
    controls_height: bool = field(default=False, kw_only=True)

    def for_agents(self) -> Briefing:
        """Return a copy without the seed and the events, from which an agent could predict the episode."""
        return replace(self, scenario=self.scenario.model_copy(update={"seed": 0, "events": []}))

    def with_link(self, link: LinkProfile | None) -> Briefing:
        """Return a copy whose scenario has `link`, or this briefing if `link` is None."""
        return replace(self, scenario=self.scenario.model_copy(update={"link": link})) if link else self

    def with_policy_arguments(self, arguments: Mapping[str, Any]) -> Briefing:
        """Return a copy whose scenario has `arguments` as its `policy_arguments`."""
        return replace(self, scenario=self.scenario.model_copy(update={"policy_arguments": dict(arguments)}))

    def offer(self, observations: Float32Array, *candidates: FloatArray) -> None:
        """Write the candidates' columns.

        Args:
            observations: The array to write into, [agent, `Task.observation_size`].
            *candidates: One array for each of `Task.candidates`, in order: north and east in metres, [agent, 2].
                NaN where the candidate is not available.
        """
        positions = np.stack(candidates, 1)
        offered = ~np.isnan(positions[..., :1])
        columns = np.concatenate((offered, np.where(offered, self.area.to_map(positions), 0)), -1)
        observations[:, self.task.first_candidate :] = columns.reshape(len(positions), -1)

    def notify(
        self,
        observations: Float32Array,
        places: FloatArray,
        needs: ArrayLike,
        due_s: ArrayLike = 0,
        barred: ArrayLike = 0,
    ) -> None:
        """Write the columns of `Notice`.

        Args:
            observations: The array to write into, [agent, `Task.observation_size`].
            places: The detected target's north and east in metres, [agent, 2]. NaN where there is no detection.
            needs: The number of vehicles that the target requires, a scalar or [agent].
            due_s: Seconds to its deadline, or 0 for none, a scalar or [agent].
            barred: Whether the agent is ineligible for it, a scalar or [agent].
        """
        given = ~np.isnan(places[:, 0])
        north, east = self.area.to_map(places).T
        columns = np.column_stack(np.broadcast_arrays(given, north, east, needs, due_s, barred))
        observations[:, self.task.first_notice : self.task.first_candidate] = np.where(given[:, None], columns, 0)

    def world(self, seeds: IntArray) -> World:
        """Create the task's `World`, with one episode for each of `seeds`."""
        world: World = _resolve_class(self.task.world)(self, seeds)
        return world

    def knowledge(self, vehicles: IntArray) -> Knowledge:
        """Create the task's `Knowledge`, with one row for each zero-based index in `vehicles`."""
        knowledge: Knowledge = _resolve_class(self.task.knowledge)(self, vehicles)
        return knowledge


def _resolve_class(reference: type | str) -> Any:
    return pkgutil.resolve_name(reference) if isinstance(reference, str) else reference


def names_of(members: type[IntEnum]) -> tuple[str, ...]:
    """Return the members' names in lower case, for `Task.columns` and `Task.candidates`."""
    return tuple(member.name.lower() for member in members)


def mean_where(values: ArrayLike, chosen: BoolArray) -> FloatArray:
    """Return the mean of `values` where `chosen` along the last axis, or NaN where none is chosen."""
    with np.errstate(invalid="ignore"):
        return np.asarray(np.where(chosen, values, 0).sum(-1) / chosen.sum(-1))
