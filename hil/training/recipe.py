"""The training configuration. On a scenario, the Transformer trains a silent policy, a teacher and a student."""

from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import Field, model_validator

from hil.config import names
from hil.policy.manifest import EngineeredFields
from hil.scenario.loading import read_yaml
from hil.scenario.schema import Scenario
from hil.scenario.strict import MAX_VEHICLES, Count, DecisionPeriod, Number, Strict
from hil.scenario.validation import validate_fields
from hil.training.algorithms.settings import DUMP_FILE_KEYS, Fish, Maac, Ppo, Qtran, SchedNet, StepActions, TokenBits

Method = Literal["transformer", "schednet", "maac", "qtran-base", "qtran-alt", "vdn", "qmix", "fish"]


class Stage(Strict):
    """One network and its hyperparameters. A round (iteration) collects new episodes, and then updates on them."""

    model_config = DUMP_FILE_KEYS

    hidden_size: Count = Field(default=32, ge=8, le=512, multiple_of=8, alias="width")
    layers: Count = Field(default=1, ge=1, le=3)
    heads: Literal[4, 8] = 4
    fields: EngineeredFields = EngineeredFields()
    token_values: Count = Field(default=2, ge=0, le=256)
    token_bits: TokenBits = 2
    """The bit width of each learned value. 32 is a float."""
    top_k: Count | None = Field(default=None, ge=1)
    """Send only this many learned values, the largest in magnitude, each with its index."""
    trigger: Literal["always", "never", "interval", "event", "learned"] = "event"
    budget_bytes: Number | None = Field(default=None, gt=0)
    """Bytes for all vehicles in one episode of the scenario, on its link. It sets the trigger's threshold."""
    link: str | None = None
    """Overrides the scenario's link."""
    expert: str | None = None
    """For the student: a policy to imitate instead of the teacher, or `planner` for the recipe's planner."""
    imitation_rounds: Count = Field(default=15, ge=0, le=100_000)
    ppo_rounds: Count = Field(default=40, ge=0, le=100_000)
    episodes: Count = Field(default=384, ge=4, le=8192)
    """Episodes per PPO round. An imitation round collects half as many."""
    imitation_updates: Count = Field(default=300, ge=1, le=100_000)
    imitation_batch: Count = Field(default=384, ge=8, le=65_536)
    positive_class_weight: Number = Field(default=1, gt=0, le=100, alias="eagerness")
    """The weight of imitation samples that select a target. It keeps uncertain agents from all abstaining."""
    opening_weight: Number = Field(default=1, ge=1, le=1000)
    """The weight of each episode's first imitation samples. They are few, but determine the rest of the episode."""
    ppo_updates: Count = Field(default=24, ge=1, le=100_000)
    ppo_batch: Count = Field(default=2048, ge=8, le=65_536)
    imitation_rate: Number = Field(default=6e-3, gt=0, le=1)
    ppo_rate: Number = Field(default=5e-4, gt=0, le=1)
    entropy_coef: Number = Field(default=0.002, ge=0, le=1, alias="entropy")

    @model_validator(mode="after")
    def _validate_fields(self) -> Self:
        if self.top_k and self.top_k >= self.token_values:
            raise ValueError("top_k: should be below token_values")
        if self.fields.sent == "never" and not self.token_values:
            raise ValueError("token_values: should be 1 or more, or the token is empty")
        if self.budget_bytes and self.trigger in ("always", "never"):
            raise ValueError(f"budget_bytes: the trigger {self.trigger} has no threshold to calibrate. Remove it")
        if not self.rounds:
            raise ValueError("give imitation_rounds, ppo_rounds or both")
        return self

    @property
    def rounds(self) -> int:
        return self.imitation_rounds + self.ppo_rounds


class DomainRandomization(Strict):
    """The distribution of the third of the training episodes that is randomised."""

    vehicles: list[Annotated[Count, Field(ge=2, le=MAX_VEHICLES)]] = Field(default=[3, 4, 5, 6, 8], min_length=1)
    area_scales: list[Annotated[Number, Field(ge=0.1, le=10)]] = Field(default=[0.5, 0.8, 1, 1.4], min_length=1)
    """Scale factors for the sides of the scenario's area, if it is a rectangle."""
    links: list[str] = Field(default=["ideal", "lossy20"], min_length=1)
    """Ordered by increasing difficulty. The curriculum introduces them in this order."""
    outage_share: Number = Field(default=0.25, ge=0, le=1)
    deaf_share: Number = Field(default=0.1, ge=0, le=0.5)
    """The fraction of all episodes in which no message is delivered."""
    crash_share: Number = Field(default=0.15, ge=0, le=1)


class PlannerSettings(Strict):
    """The planner's cost function. A vehicle's cost for a job is its distance in metres, plus the terms below."""

    model_config = DUMP_FILE_KEYS

    max_cost_m: Number = Field(default=1e5, alias="worth_m")
    """A job is assigned only if its vehicles' total cost is below this."""
    endgame_s: Number = 0
    endgame_mps: Number = 0
    """In the last `endgame_s` of an episode, `worth_m` increases at this rate."""
    progress: str | None = None
    enough_share: Number = 1
    busy_m: Number = 0
    """Added to a vehicle's cost while its observation column `progress` is below `enough_share`."""
    loyalty_m: Number = 20
    """Hysteresis: subtracted from the cost of the job at a vehicle's current goal."""
    margin_s: Number = 0
    """A vehicle must arrive this long before the deadline."""
    patrol_mps: Number = 0
    """Subtracted from the cost of patrolling a site, per second since its last detection."""
    together: bool = False
    """Whether a job's vehicles are assigned all at once or not at all."""
    duty: str | None = None
    """A candidate that a vehicle selects whenever it is available. Unassigned vehicles select the first candidate."""


class Recipe(Strict):
    description: str = ""
    method: Method = "transformer"
    scenario: str | None = None
    environment: str | None = None
    """Instead of a scenario: a built-in game, or a function that returns a PettingZoo parallel environment."""
    environment_options: dict[str, Any] = {}
    seed: Count = Field(default=0, ge=0, le=2**31)
    decision_s: DecisionPeriod = 1

    # The Transformer on a scenario.
    expert: str | PlannerSettings = "scripted"
    """The teacher's imitation target: a policy, or a centralised planner that has every agent's detections."""
    silent_expert: str = "scripted-silent"
    max_age_s: Number = Field(default=25, ge=0, le=100)
    places: Count = Field(default=6, ge=1, le=64)
    """The number of slots in each agent's target table."""
    variety: DomainRandomization = DomainRandomization()
    """Domain randomisation."""
    silent: Stage = Stage(trigger="never", token_values=0)
    teacher: Stage = Stage(
        width=48,
        layers=2,
        fields=EngineeredFields(sent="floats"),
        token_values=27,
        token_bits=32,
        trigger="always",
        link="ideal",
    )
    student: Stage = Stage()

    # All other methods.
    link: str | None = None
    """Overrides the scenario's link. The default for an environment is `ideal`."""
    practice: dict[str, Any] = {}
    """Scenario keys to override during training."""
    rewards: dict[str, Number] = Field(default={"score": 1}, min_length=1)
    """The reward weight of each task metric."""
    moving: StepActions = StepActions()
    ppo: Ppo = Ppo()
    schednet: SchedNet = SchedNet()
    maac: Maac = Maac()
    qtran: Qtran = Qtran()
    fish: Fish = Fish()

    @model_validator(mode="after")
    def _validate_fields(self) -> Self:
        if self.scenario and self.environment:
            raise ValueError("environment: cannot be combined with scenario. Remove one of them")
        if self.method == "fish" and self.environment:
            raise ValueError("environment: the fish school learns from tracks. Remove it")
        if not (self.scenario or self.environment or self.method == "fish"):
            raise ValueError("scenario: is missing. Add it, or an environment")
        if self.silent.trigger != "never":
            raise ValueError("silent.trigger: should be never")
        if self.silent.expert or self.teacher.expert:
            raise ValueError("expert: only the student has its own. Use the recipe's expert and silent_expert")
        return self

    @property
    def has_stages(self) -> bool:
        """Whether training has silent, teacher and student stages. Only the Transformer on a scenario does."""
        return self.method == "transformer" and bool(self.scenario)

    def dump_provenance(self) -> dict[str, Any]:
        """Return the fields that a checkpoint or bundle depends on, except for the Transformer's stage."""
        if self.has_stages:
            keys = {"expert", "silent_expert", "max_age_s", "places", "variety"}
        elif self.method == "fish":
            keys = {"method", "fish"}
        else:
            section = {"transformer": "ppo", "schednet": "schednet", "maac": "maac"}.get(self.method, "qtran")
            environment_keys = (
                ("practice", "rewards", "moving") if self.scenario else ("environment", "environment_options")
            )
            keys = {"method", "link", section, *environment_keys}
        return self.model_dump(mode="json", include={"scenario", "seed", "decision_s", *keys})


def dump_scenario_provenance(scenario: Scenario) -> dict[str, Any]:
    return scenario.model_dump(mode="json", include={"vehicles", "duration_s", "rules"})


def load_recipe(recipe: str | Path, method: str | None = None) -> tuple[Recipe, Path]:
    """Return the validated recipe and its path, for a built-in name or a YAML path. `method` overrides the file's."""
    path = names.resolve_path(recipe, names.list_recipes(), Path(), "recipe")
    fields = {**read_yaml(path), **({"method": method} if method else {})}
    return validate_fields(Recipe, fields, lambda key: "`method=`" if method and key == "method" else path), path
