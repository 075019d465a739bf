"""The schema of a suite file. Its cases are the product of its scenarios, policies, links and seeds."""

from typing import Annotated, Any

from pydantic import Field

from hil.scenario.schema import Bounds
from hil.scenario.strict import MAX_SEED, Count, Number, Strict

MAX_CASES = 100_000


class Variant(Strict):
    scenario: str
    name: str | None = Field(default=None, max_length=200)
    set: dict[str, Any] = {}
    """Scenario keys to replace. A dot selects a nested key, as in `wind.speed_mps`."""
    expect_mean: dict[str, Bounds] = {}
    """Replaces the suite's bounds on the same measures, for this scenario."""


class Suite(Strict):
    name: str = Field(default="", max_length=200)
    description: str = ""
    scenarios: list[str | Variant] = Field(min_length=1, max_length=1000)
    policies: list[str] = []
    """Default: each scenario's own."""
    links: list[str] = []
    seeds: (
        Annotated[Count, Field(ge=1, le=MAX_CASES)]
        | Annotated[list[Annotated[Count, Field(ge=0, le=MAX_SEED)]], Field(min_length=1)]
    ) = 1
    """The number of seeds, starting at 0, or a list of seeds."""
    min_pass_rate: Number = Field(default=1, ge=0, le=1)
    """The fraction of seeds on which each scenario, policy and link must pass."""
    expect_mean: dict[str, Bounds] = {}
    """Bounds on a measure's mean over the seeds, for each scenario, policy and link."""
    timeout_s: Number = Field(default=900, ge=0.1, le=86_400)
    """The wall-clock limit of each run."""
