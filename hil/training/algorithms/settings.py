"""The recipe sections of the discrete-action methods and of the fish-school network."""

from typing import Annotated, Literal

from pydantic import ConfigDict, Field

from hil.scenario.strict import MAX_VEHICLES, Count, Number, Strict

TokenBits = Literal[1, 2, 3, 4, 5, 6, 7, 8, 32]
Fraction = Annotated[Number, Field(ge=0, le=1)]
DUMP_FILE_KEYS = ConfigDict(serialize_by_alias=True)
"""A field's alias is its key in recipe files, manifests and checkpoints, so dumps use the alias too."""


class StepActions(Strict):
    """Discrete actions that follow a task's candidates: a step of `step_m` in each of `directions` directions."""

    directions: Count = Field(default=16, ge=1, le=64)
    step_m: Number = Field(default=10, gt=0, le=1000)


class IterationSettings(Strict):
    """Each of `rounds` iterations collects `steps` decisions in each environment, and makes `updates` updates."""

    model_config = DUMP_FILE_KEYS

    rounds: Count = Field(default=60, ge=1, le=100_000)
    num_envs: Count = Field(default=64, ge=1, le=8192, alias="worlds")
    steps: Count = Field(default=120, ge=1, le=10_000)
    updates: Count = Field(default=200, ge=1, le=100_000)
    batch: Count = Field(default=256, ge=8, le=65_536)
    """The minibatch size, in joint decisions of all agents."""
    hidden_size: Count = Field(default=64, ge=8, le=512, multiple_of=8, alias="width")
    learning_rate: Number = Field(default=2e-3, gt=0, le=1, alias="rate")
    gamma: Number = Field(default=0.9, ge=0, lt=1, alias="discount")
    reward_scale: Number = Field(default=1, gt=0)


class Ppo(IterationSettings):
    """PPO for the Transformer in an `environment`."""

    updates: Count = Field(default=60, ge=1, le=100_000)
    entropy_coef: Fraction = Field(default=0.01, alias="entropy")
    gae_lambda: Fraction = Field(default=0.8, alias="trace")
    """GAE's lambda."""
    token_values: Count = Field(default=4, ge=0, le=256)
    token_bits: TokenBits = 8
    stale_s: Number = Field(default=1, ge=0, le=100)
    """The maximum age of a received token. Older tokens are dropped."""


class SchedNet(Ppo):
    token_values: Count = Field(default=4, ge=1, le=256)
    scheduler: Literal["top", "softmax", "gumbel", "round-robin", "full"] = "top"
    speakers: Count = Field(default=1, ge=1, le=MAX_VEHICLES)
    """The number of agents scheduled to transmit per decision."""
    arbitration: Literal["central", "exchange"] = "exchange"
    """With `exchange`, tokens carry their weights and each agent schedules itself. A scenario requires it."""
    last_temperature: Number = Field(default=0.1, gt=0, le=1)
    """The final temperature of `softmax` and `gumbel`, annealed from 1."""
    pooling: Literal["concatenation", "attention"] = "concatenation"
    topology: Literal["all", "leader"] = "all"
    """With `leader`, the other agents receive only from the first agent."""
    weight_penalty: Number = Field(default=0, ge=0, le=100)
    null_below: Fraction = 0
    """A message whose values are all below this magnitude is not sent."""
    extrapolate: bool = False
    """Whether a late message is extrapolated linearly from the sender's last two."""
    tree_depth: Count | None = Field(default=None, ge=1, le=5)
    """Deploy a decision tree of this depth instead of the weight generator."""


class OffPolicySettings(IterationSettings):
    replay: Count = Field(default=200_000, ge=100, le=10_000_000)
    """The replay buffer's capacity, in joint decisions of all agents."""
    target_rate: Number = Field(default=0.02, gt=0, le=1)
    """The Polyak averaging coefficient (tau) of the target network."""


class Maac(OffPolicySettings):
    attention: Literal["none", "one-level", "two-level"] = "two-level"
    temperature: Number = Field(default=0.02, ge=0, le=100)
    slices: list[Annotated[Count, Field(ge=1)]] | None = Field(default=None, max_length=64)
    """The sizes of the observation's slices. Any remaining features form one more slice."""


class Qtran(OffPolicySettings):
    """The settings of QTRAN, VDN and QMIX."""

    last_exploration: Fraction = 0.05
    """The final epsilon. The probability of a random action decays from 1 over the first half of the rounds."""
    optimal_weight: Number = Field(default=1, ge=0, le=1000)
    """The weight of QTRAN's loss at the greedy actions (lambda_opt)."""
    other_weight: Number = Field(default=1, ge=0, le=1000)
    """The weight of QTRAN's loss at all other actions (lambda_nopt)."""


class Tank(Strict):
    """A circular wall, in the units of the tracks."""

    x: Number
    y: Number
    radius: Number = Field(gt=0)


class Fish(Strict):
    model_config = DUMP_FILE_KEYS

    tracks: list[str] = Field(default=[], max_length=1000)
    """`.npy` or CSV files, in the same units. Without any, the tracks are simulated."""
    frames_per_s: Number = Field(default=25, ge=5, le=1000)
    tank: Tank | None = None
    simulated_schools: Count = Field(default=24, ge=2, le=1000)
    """The number of simulated one-minute recordings of five fish. Half of them are in a tank."""
    rounds: Count = Field(default=30, ge=1, le=10_000)
    epochs: Count = Field(default=10, ge=1, le=1000)
    """Epochs per round."""
    batch: Count = Field(default=1024, ge=8, le=65_536)
    learning_rate: Number = Field(default=5e-4, gt=0, le=1, alias="rate")
    hidden_size: Count = Field(default=32, ge=8, le=512, alias="width")
    glide_m: Number = Field(default=0.5, gt=0, le=1000)
    """The distance that a drone flies for one median glide of a fish."""
    kicks: Count = Field(default=8, ge=1, le=16)
    """The number of kicks that a drone predicts at each decision."""
    catch_up_s: Number = Field(default=2, gt=0, le=100)
    """The time in which the drone is commanded to cover the predicted kicks."""
