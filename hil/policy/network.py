"""A policy made of steps with named inputs and outputs, whether ONNX Runtime or torch runs them."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from firmware_bridge.arrays import BoolArray, Float32Array, IntArray
from hil.errors import InputError
from hil.onboard.action_types import ACTION_COLUMNS, count_extra_observations
from hil.onboard.inbox_view import Heard, call_speak
from hil.policy.manifest import BundleSpec
from hil.policy.outputs import validate_array
from hil.tasks.spec import Task

type Arrays = dict[str, Any]
type Step = Callable[[Arrays], Arrays]
"""One graph of a bundle: a function from named inputs to named outputs."""


class NetworkPolicy:
    """Runs the `speak` and `act` steps in turn, passing one recurrent state between them. The state starts as zeros."""

    def __init__(self, bundle_spec: BundleSpec, task: Task, steps: Mapping[str, Step], name: object) -> None:
        self.terms = bundle_spec.terms
        self._bundle_spec = bundle_spec
        self._task = task
        self._steps = steps
        self._name = name

    def begin(self, vehicles: IntArray) -> None:
        self._state = np.zeros((len(vehicles), self._bundle_spec.state_size), np.float32)

    def speak(self, observations: Float32Array, heard: Heard | None = None) -> tuple[BoolArray, Float32Array]:
        inputs = {"observation": observations, **(heard._asdict() if heard else {})}
        return self._parse_message_outputs(self._run_step("speak", inputs))

    def act(self, observations: Float32Array, heard: Heard) -> Float32Array:
        outputs = self._run_step("act", {"observation": observations, **heard._asdict()})
        self.attention = self._get_output(outputs, "attention", heard.mask.shape, default=np.zeros(heard.mask.shape))
        goals: Float32Array = self._get_output(
            outputs, "goal", (len(observations), len(ACTION_COLUMNS[self.terms.action]))
        )
        return goals

    def check_shapes(self, agent_count: int, neighbour_count: int) -> None:
        """Run one decision on dummy inputs, so that an output of the wrong shape raises `InputError` before a run."""
        observation_size = self._task.observation_size + count_extra_observations(self.terms.action)
        observations = np.ones((agent_count, observation_size), np.float32)
        ages_s = np.zeros((agent_count, neighbour_count), np.float32)
        tokens = np.zeros((*ages_s.shape, len(self.terms.token.bits)), np.float32)
        self.begin(np.arange(agent_count))
        mask = np.zeros(ages_s.shape, bool)
        inbox = Heard(tokens, ages_s, mask, senior=mask)
        call_speak(self, observations, inbox)
        self.act(observations, inbox)

    def _parse_message_outputs(self, outputs: Arrays) -> tuple[BoolArray, Float32Array]:
        agent_count = len(self._state)
        sending = self._get_output(outputs, "send", (agent_count,), bool)
        self.speaking_weight = self._get_output(outputs, "speaking_weight", (agent_count,), default=sending)
        return sending, self._get_output(outputs, "token", (agent_count, len(self.terms.token.bits)))

    def _run_step(self, step: str, inputs: Arrays) -> Arrays:
        outputs = self._steps[step]({**inputs, "state": self._state})
        self._state = self._get_output(outputs, "next_state", self._state.shape, default=self._state)
        return outputs

    def _get_output(
        self, outputs: Arrays, name: str, shape: tuple[int, ...], dtype: Any = np.float32, default: Any = None
    ) -> Any:
        value = outputs.get(name, default)
        if value is None:
            raise InputError(f"{self._name}: has no output called {name}. Add it")
        return validate_array(value, shape, dtype, self._name, name)
