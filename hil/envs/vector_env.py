"""A scenario as a Gymnasium vector environment. It runs the `fast` backend's own tick sequence."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from gymnasium import spaces
from gymnasium.vector import AutoresetMode, VectorEnv
from numpy.typing import ArrayLike, DTypeLike, NDArray

from firmware_bridge.arrays import BoolArray, Float32Array, FloatArray, IntArray
from hil.backends.batch.simulator import BatchSimulator
from hil.config.compatibility import check_token_size
from hil.config.policies import PolicySource
from hil.config.run_config import load_briefing
from hil.envs.spaces import build_action_space, build_observation_space
from hil.errors import InputError
from hil.link.codec import FLOAT_BITS, TokenFormat
from hil.onboard.action_types import ACTION_COLUMNS, ActionType, count_extra_observations
from hil.onboard.inbox_view import Heard
from hil.policy.interface import Terms
from hil.policy.manifest import TermsFields
from hil.scenario.strict import MAX_SEED
from hil.scenario.validation import validate_fields
from hil.tasks.spec import Briefing

type Arrays = dict[str, NDArray[Any]]

MAX_ENVS = 65_536
_NAME = "SwarmVectorEnv"
_TRUE_STATE_SIZE = 6
_HEIGHT_UNIT_M = 100.0


class _BufferedPolicy:
    """The policy that the simulator calls. It returns what the environment's caller has supplied."""

    sending: BoolArray
    tokens: Float32Array
    goals: Float32Array

    def __init__(self, terms: Terms) -> None:
        self.terms = terms

    def begin(self, vehicles: IntArray) -> None:
        pass

    def speak(self, observations: Float32Array, inbox: Heard | None = None) -> tuple[BoolArray, Float32Array]:
        return self.sending, self.tokens

    def act(self, observations: Float32Array, inbox: Heard) -> Float32Array:
        return self.goals


class SwarmVectorEnv(VectorEnv[Arrays, Mapping[str, Any], NDArray[Any]]):
    """Many episodes of one scenario. One `step` is one decision in each, and arrays are [env, agent, ...].

    A flight's decision is: observe, transmit, receive, act. There are two ways to supply its messages:

    - Call `exchange_messages(send, token)`, which returns the inbox, and then `step({"goal": goal})`.
    - Call `step({"goal": goal, "send": send, "token": token})`. The token is transmitted at the next decision,
      before that decision's inbox is returned. Nothing is transmitted at an episode's first decision.

    All episodes end together, by termination, since the remaining time is observed. The next `step` resets them.

    Args:
        scenario: A built-in name, the path of a scenario file, or a resolved `Briefing`. Its policy is not loaded.
        num_envs: The number of parallel episodes.
        token_bits: The width of each token field: 1 to 16 for an unsigned integer, or 32 for a float.
        decision_s: The decision period, in seconds.
        max_age_s: The age at which a token leaves the inbox, in seconds.
        length_field: The index of the field that holds a token's length, as in `TokenFormat`.
        destination_field: The index of the field that holds its receiver, as in `TokenFormat`.
        action: The type of the action under the key `goal`, as in `Terms`.
        speak_sees_inbox: Whether the observations that precede `exchange_messages` hold the inbox.
        report_field: The index of the first field that a ground station reads, as in `Terms`.
        billed_token_bytes: The size that the link carries for each token, with its header. By default it is the size
            of `token_bits`. A trainer sets it to send a token's encoder inputs along with it at no cost.
        include_landing: Whether the final measures cover the return and landing, as those of `hil.sweep` do. This
            takes time in scenarios with faults, and changes no reward.
        overrides: Scenario keys to replace, such as `link` and `vehicles`.
    """

    metadata = {"autoreset_mode": AutoresetMode.NEXT_STEP, "render_modes": []}

    # The state of the current episodes.
    _episode_returns: FloatArray
    _step_index: int
    _has_exchanged: bool

    def __init__(
        self,
        scenario: str | Path | Briefing,
        num_envs: int = 1,
        *,
        token_bits: Sequence[int] = (8, 8, 8, 8),
        decision_s: float = 1.0,
        max_age_s: float = 6.0,
        length_field: int | None = None,
        destination_field: int | None = None,
        action: ActionType = "goal",
        speak_sees_inbox: bool = False,
        report_field: int | None = None,
        billed_token_bytes: int | None = None,
        include_landing: bool = True,
        **overrides: Any,
    ) -> None:
        if not isinstance(num_envs, int | np.integer) or not 1 <= num_envs <= MAX_ENVS:
            raise InputError(f"{_NAME}: num_envs: should be an integer from 1 to {MAX_ENVS:,}, not {num_envs!r}")
        if billed_token_bytes is not None and billed_token_bytes < 1:
            raise InputError(f"{_NAME}: billed_token_bytes: should be 1 or more, not {billed_token_bytes}")
        if billed_token_bytes is not None and length_field is not None:
            raise InputError(f"{_NAME}: billed_token_bytes: excludes length_field, which bills each token's own size")
        token_format = TokenFormat(tuple(token_bits), length_field, destination_field)
        terms = Terms(token_format, decision_s, max_age_s, action, speak_sees_inbox, report_field)
        self.terms = validate_fields(TermsFields, TermsFields.dump_terms(terms), _NAME).terms
        self.num_envs = int(num_envs)
        self._scenario = scenario
        self._overrides = overrides
        self._billed_token_bytes = billed_token_bytes
        self._include_landing = include_landing
        self._base_briefing = self._load_briefing(overrides)
        self.briefing = self._base_briefing
        self.agent_count = self.briefing.scenario.vehicles
        self._batch_shape = self.num_envs, self.agent_count
        self._is_integer_field = np.array(self.terms.token.bits) != FLOAT_BITS
        self._info_mask = np.broadcast_to(True, self.num_envs)
        self._senior = np.tile(np.tri(self.agent_count, self.agent_count - 1, -1, bool), (self.num_envs, 1, 1))
        self._policy = _BufferedPolicy(self.terms)
        self._next_seed = self.briefing.scenario.seed
        self._active_simulator: BatchSimulator | None = None

    # The spaces are built on first use, because their bounds are as large as a batch and few trainers read them.
    @cached_property
    def single_observation_space(self) -> spaces.Dict:  # type: ignore[override]
        return build_observation_space(self.briefing, self.terms, (self.agent_count,))

    @cached_property
    def observation_space(self) -> spaces.Dict:  # type: ignore[override]
        return build_observation_space(self.briefing, self.terms, self._batch_shape)

    @cached_property
    def single_action_space(self) -> spaces.Dict:  # type: ignore[override]
        return build_action_space(self.briefing, self.terms, (self.agent_count,))

    @cached_property
    def action_space(self) -> spaces.Dict:  # type: ignore[override]
        return build_action_space(self.briefing, self.terms, self._batch_shape)

    @cached_property
    def single_state_space(self) -> spaces.Box:
        """The space of one row of `state()`."""
        task = self.briefing.task
        observation_size = task.observation_size + count_extra_observations(self.terms.action)
        size = self.agent_count * (_TRUE_STATE_SIZE + observation_size) + len(task.measures)
        return spaces.Box(-np.inf, np.inf, (size,))

    def reset(
        self, *, seed: int | ArrayLike | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Arrays, Arrays]:
        """Start an episode in every environment.

        Args:
            seed: The first of `num_envs` consecutive episode seeds, or one seed for each environment. By default they
                follow the highest seed of the previous episodes, and start at the scenario's.
            options: Scenario keys to replace until the next call of `reset`. They must leave the spaces unchanged.

        Returns:
            The observations, with an empty inbox, and the info as `step` describes it.
        """
        seeds = self._resolve_seeds(seed)
        self.briefing = self._apply_options(options) if options else self._base_briefing
        if seed is not None:
            super().reset(seed=int(seeds[0]))
        return self._start_episodes(seeds)

    def exchange_messages(self, send: ArrayLike, token: ArrayLike) -> tuple[Arrays, Arrays]:
        """Transmit this decision's tokens. After a termination it does nothing, so a loop needs no special case.

        Args:
            send: Whether each agent transmits, [env, agent].
            token: Each agent's token, [env, agent, field].

        Returns:
            The observations with the inbox that a flight's `act` receives, and an info that holds `source_steps`.
        """
        messages = self._validate_messages(send, token)
        if self._is_terminated():
            return self._build_observations()
        if self._has_exchanged:
            raise InputError(f"{_NAME}: this decision's tokens are already sent. Call step with only a goal first")
        self._transmit_messages(*messages, source_step=self._step_index)
        return self._build_observations()

    def step(self, actions: Mapping[str, Any]) -> tuple[Arrays, FloatArray, BoolArray, BoolArray, Arrays]:
        """Fly to the next decision. After a termination, ignore `actions` and start the next episodes instead.

        Args:
            actions: `goal`, [env, agent, 2 or 3], of the type `action`: by default north and east in map units.
                Optionally `send` and `token`, as in `exchange_messages`, for the next decision. Without them the
                returned inbox is empty, unless `speak_sees_inbox`.

        Returns:
            The observations; the team's reward, [env], which adds up to the score; the terminations and truncations,
            [env]; and the info. That holds each measure so far, [env], and `source_steps`, [env, agent, neighbour]:
            the step of the episode, from 0, at which the caller supplied each token in the inbox, or -1 if masked.
        """
        if self._is_terminated():
            observations, info = self._start_episodes(self._resolve_seeds(None))
            no_flags = np.zeros(self.num_envs, bool)
            return observations, np.zeros(self.num_envs), no_flags, no_flags.copy(), info
        if not isinstance(actions, Mapping) or set(actions) not in ({"goal"}, {"goal", "send", "token"}):
            raise InputError(f"{_NAME}: actions: should be a dict of goal, or of goal, send and token")
        goals = self._validate_array(actions["goal"], "goal", np.float32, len(ACTION_COLUMNS[self.terms.action]))
        messages = self._validate_messages(actions["send"], actions["token"]) if "send" in actions else None

        if not self._has_exchanged:
            row_count = len(goals)
            empty_tokens = np.zeros((row_count, len(self.terms.token.bits)), np.float32)
            self._transmit_messages(np.zeros(row_count, bool), empty_tokens, source_step=self._step_index)
        self._advance_to_next_decision(goals)
        is_terminated = self._is_terminated()
        if messages and not is_terminated:
            self._transmit_messages(*messages, source_step=self._step_index - 1)

        observations, info = self._build_observations()
        simulator = self._simulator
        measures = simulator.run_episodes() if is_terminated and self._include_landing else simulator.compute_metrics()
        episode_returns = np.array(self.compute_accrued_measure(measures["score"]), float)
        rewards = episode_returns - self._episode_returns
        self._episode_returns = episode_returns
        terminations = np.full(self.num_envs, is_terminated)
        return observations, rewards, terminations, np.zeros(self.num_envs, bool), info | self._build_info(measures)

    def state(self) -> Float32Array:
        """Return the global state for a central critic, [env, feature]. No agent can observe it in flight.

        For each vehicle it has the true north and east in map units, height in hundreds of metres, velocity as a
        fraction of top speed, and the observation. The task's measures follow, with 0 where one is undefined.
        """
        simulator = self._simulator
        truth = simulator.truth
        vehicle_features = np.concatenate(
            (
                self.briefing.area.to_map(truth[..., :2]),
                truth[..., 2:3] / _HEIGHT_UNIT_M,
                truth[..., 3:] / self.briefing.scenario.top_speed_mps,
                self.unflatten_agents(simulator.core.observations),
            ),
            axis=-1,
        )
        measures = simulator.compute_metrics()
        measure_features = np.nan_to_num([measures[name] for name in self.briefing.task.measures]).T
        return np.concatenate((vehicle_features.reshape(self.num_envs, -1), measure_features), 1, dtype=np.float32)

    def compute_accrued_measure(self, measure: FloatArray) -> FloatArray:
        """Convert a task measure in the latest info, [..., env], to the part of its final value earned so far.

        Its increase over a step is a reward. It differs from `measure` in tasks whose score is a mean over time.
        """
        return self._simulator.compute_accrued_metric(measure)

    def flatten_agents(self, array: NDArray[Any]) -> NDArray[Any]:
        """Reshape [env, agent, ...] to [row, ...], the layout that a policy's `speak` and `act` take."""
        return array.reshape(self.num_envs * self.agent_count, *array.shape[2:])

    def unflatten_agents(self, rows: NDArray[Any]) -> NDArray[Any]:
        """Reshape [row, ...] to [env, agent, ...]."""
        return rows.reshape(*self._batch_shape, *rows.shape[1:])

    @property
    def _simulator(self) -> BatchSimulator:
        if self._active_simulator is None:
            raise InputError(f"{_NAME}: no episode has started. Call reset")
        return self._active_simulator

    def _is_terminated(self) -> bool:
        return self._simulator.tick >= self._simulator.timeline.ticks

    def _load_briefing(self, overrides: Mapping[str, Any]) -> Briefing:
        if isinstance(self._scenario, Briefing):
            if overrides:
                raise InputError(f"{_NAME}: {', '.join(overrides)}: cannot override a Briefing. Pass a name or a path")
            return self._scenario
        briefing = load_briefing(self._scenario, overrides)
        if self._billed_token_bytes is None:
            check_token_size(briefing.scenario, PolicySource("the environment", self.terms, {}), self._scenario)
        return briefing

    def _apply_options(self, options: Mapping[str, Any]) -> Briefing:
        for key in ("seed", "policy", "reset_mask"):
            if key in options:
                raise InputError(f"{_NAME}: options: {key} is not supported. Use reset(seed=) to restart all episodes")
        briefing = self._load_briefing({**self._overrides, **options})
        base = self._base_briefing
        keeps_spaces = (
            briefing.task == base.task
            and briefing.scenario.vehicles == base.scenario.vehicles
            and briefing.area.map_reach == base.area.map_reach
        )
        if not keeps_spaces:
            raise InputError(
                f"{_NAME}: options: another task, vehicle count or area size would change the spaces. "
                "Create another environment"
            )
        return briefing

    def _resolve_seeds(self, seed: int | ArrayLike | None) -> IntArray:
        seeds = np.asarray(self._next_seed if seed is None else seed)
        is_valid = seeds.dtype.kind in "iu" and seeds.shape in ((), (self.num_envs,))
        if not is_valid or seeds.min() < 0 or seeds.max() > MAX_SEED:
            raise InputError(f"{_NAME}: seed: should be one integer from 0 to {MAX_SEED}, or a list of {self.num_envs}")
        seeds = seeds.astype(np.int64)
        return seeds if seeds.ndim else seeds + np.arange(self.num_envs)

    def _start_episodes(self, seeds: IntArray) -> tuple[Arrays, Arrays]:
        simulator = BatchSimulator(self.briefing, self._policy, seeds, self._billed_token_bytes)
        simulator.update_observations()
        self._active_simulator = simulator
        self._next_seed = int(seeds.max()) + 1
        self._episode_returns = np.zeros(self.num_envs)
        self._step_index = 0
        self._has_exchanged = False
        self._source_step_by_decision = np.zeros(simulator.timeline.ticks, np.int64)
        observations, info = self._build_observations()
        return observations, info | self._build_info(simulator.compute_metrics())

    def _transmit_messages(self, sending: BoolArray, tokens: Float32Array, source_step: int) -> None:
        self._policy.sending = sending
        self._policy.tokens = tokens
        self._simulator.exchange_messages()
        self._source_step_by_decision[self._step_index] = source_step
        self._has_exchanged = True

    def _advance_to_next_decision(self, goals: Float32Array) -> None:
        """Finish this tick, and run until the next decision has its observations or the task ends."""
        simulator = self._simulator
        self._policy.goals = goals
        simulator.step_dynamics()
        while not self._is_terminated():
            simulator.update_observations()
            if simulator.core.is_deciding:
                break
            simulator.exchange_messages()
            simulator.step_dynamics()
        self._step_index += 1
        self._has_exchanged = False

    def _build_observations(self) -> tuple[Arrays, Arrays]:
        """Return the observations, and the info on their inbox."""
        core = self._simulator.core
        if self._has_exchanged or self.terms.speak_sees_inbox:
            inbox = Heard._make(map(self.unflatten_agents, core.inbox.get_view(self._step_index)))
            age_steps = np.rint(inbox.ages_s / self.terms.decision_s).astype(np.int64)
            source_steps = np.where(inbox.mask, self._source_step_by_decision[self._step_index - age_steps], -1)
        else:
            # This policy's `speak` sees no inbox, so the observation that precedes it has none.
            inbox_shape = self._senior.shape
            source_steps = np.full(inbox_shape, -1)
            inbox = Heard(
                tokens=np.zeros((*inbox_shape, len(self.terms.token.bits)), np.float32),
                ages_s=np.zeros(inbox_shape, np.float32),
                mask=np.zeros(inbox_shape, bool),
                senior=self._senior,
            )
        observations = {
            "observation": self.unflatten_agents(core.observations).copy(),
            **inbox._asdict(),
            "senior": inbox.senior.copy(),
        }
        return observations, self._build_info({"source_steps": source_steps})

    def _build_info(self, values: Mapping[str, NDArray[Any]]) -> Arrays:
        """Copy `values`, and pair each key with `_key`, Gymnasium's mask of the environments that have it."""
        info = {}
        for name, array in values.items():
            info[name] = array.copy()
            info[f"_{name}"] = self._info_mask
        return info

    def _validate_messages(self, send: ArrayLike, token: ArrayLike) -> tuple[BoolArray, Float32Array]:
        token_format = self.terms.token
        sending = self._validate_array(send, "send", bool)
        tokens = self._validate_array(token, "token", np.float32, len(token_format.bits))
        if self._is_integer_field.any():
            if not self._is_integer_field.all():
                # The space of a token with both kinds of field is a Box, whose samples are not integers.
                np.rint(tokens, out=tokens, where=self._is_integer_field)
            tokens = token_format.clear_unsent_fields(tokens)
            # The agent withholds and counts a non-finite token, as in a flight.
            if not token_format.can_encode(tokens[sending & np.isfinite(tokens).all(1)]).all():
                raise InputError(f"{_NAME}: token: a value does not fit its field in token_bits={token_format.bits}")
        return sending, tokens

    def _validate_array(self, value: ArrayLike, name: str, dtype: DTypeLike, *item_shape: int) -> NDArray[Any]:
        """Return a copy with one row for each agent. The link holds tokens in flight while callers reuse buffers."""
        try:
            array = np.array(value, dtype)
        except (TypeError, ValueError) as error:
            raise InputError(f"{_NAME}: {name}: should be an array of {np.dtype(dtype)}: {error}") from error
        expected_shape = *self._batch_shape, *item_shape
        if array.shape != expected_shape:
            raise InputError(f"{_NAME}: {name}: should have the shape {expected_shape}, not {array.shape}")
        return self.flatten_agents(array)
