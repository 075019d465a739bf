"""A user's own policy, named as `file.py:Class` or listed in a task's `scripts`."""

import copy
import functools
import inspect
import runpy
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from firmware_bridge.arrays import BoolArray, Float32Array, IntArray
from hil.errors import InputError, wrap_user_errors
from hil.onboard.action_types import ACTION_COLUMNS
from hil.onboard.inbox_view import Heard, call_speak
from hil.policy.interface import Terms
from hil.policy.manifest import TermsFields
from hil.policy.outputs import validate_array
from hil.scenario.validation import suggest_choice, validate_fields
from hil.tasks.spec import Briefing


class PythonPolicy:
    """Wraps a user's policy class, and reports its exceptions and malformed outputs as `InputError`.

    Arrays are copied in both directions, so the class cannot modify the caller's data.
    """

    def __init__(
        self, policy_class: Callable[..., Any], path: Path | str, briefing: Briefing, arguments: Mapping[str, Any]
    ) -> None:
        """
        Args:
            policy_class: Is called with `briefing` and the keyword `arguments`.
            path: The file that error messages name.
            briefing: The briefing without the seed and the events.
            arguments: The scenario's `policy_arguments`.
        """
        self._path = path
        self._name = f"{path}:{getattr(policy_class, '__name__', 'policy')}"
        with wrap_user_errors(self._path):
            self._user_policy = instantiate_policy(policy_class, self._name, briefing, arguments)
            missing = [name for name in ("terms", "begin", "speak", "act") if not hasattr(self._user_policy, name)]
            if missing:
                raise InputError(f"{self._name}: has no {' or '.join(missing)}. Derive it from hil.Script")
            terms: Terms = self._user_policy.terms
            self.terms = validate_fields(TermsFields, TermsFields.dump_terms(terms), f"{self._name}: terms").terms

    def __getattr__(self, name: str) -> Any:
        """Forward the optional attributes that are recorded after each decision."""
        if name not in ("attention", "speaking_weight"):
            raise AttributeError(name)
        return getattr(self._user_policy, name)

    def begin(self, vehicles: IntArray) -> None:
        with wrap_user_errors(self._path):
            self._user_policy.begin(vehicles.copy())

    def speak(self, observations: Float32Array, heard: Heard | None = None) -> tuple[BoolArray, Float32Array]:
        with wrap_user_errors(self._path):
            sending, tokens = call_speak(self._user_policy, observations.copy(), copy.deepcopy(heard))
        shape = len(observations), len(self.terms.token.bits)
        # Copied, since the link queues tokens while the policy may reuse its array.
        tokens = validate_array(tokens, shape, np.float32, self._name, "speak: token").copy()
        return validate_array(sending, shape[:1], bool, self._name, "speak: send"), tokens

    def act(self, observations: Float32Array, heard: Heard) -> Float32Array:
        with wrap_user_errors(self._path):
            actions = self._user_policy.act(observations.copy(), copy.deepcopy(heard))
        shape = len(observations), len(ACTION_COLUMNS[self.terms.action])
        copied: Float32Array = validate_array(actions, shape, np.float32, self._name, "act").copy()
        return copied


def instantiate_policy(
    policy_class: Callable[..., Any], name: str, briefing: Briefing, arguments: Mapping[str, Any]
) -> Any:
    """Call `policy_class` with its own copy of `arguments`. Raises InputError if they do not fit its signature."""
    signature = inspect.signature(policy_class)
    try:
        signature.bind(briefing, **arguments)
    except TypeError as error:
        parameter_names = ", ".join(list(signature.parameters)[1:]) or "nothing else"
        raise InputError(f"{name}: policy_arguments: {error}. It takes the briefing, and {parameter_names}") from error
    return policy_class(briefing, **copy.deepcopy(dict(arguments)))


def load_policy_class(path: Path, digest: str, class_name: str) -> Callable[..., Any]:
    """Return the class `class_name` of the file at `path`, whose SHA-256 is `digest`."""
    with wrap_user_errors(path):
        namespace = _load_namespace(path, digest)
    if class_name not in namespace:
        classes = [name for name, value in namespace.items() if isinstance(value, type)]
        raise InputError(f"{path}: has no class {class_name}. {suggest_choice(class_name, classes)}")
    policy_class: Callable[..., Any] = namespace[class_name]
    return policy_class


@functools.cache
def _load_namespace(path: Path, digest: str) -> dict[str, Any]:
    """Execute the file. `digest` is part of the cache key, so an edited file is executed again."""
    return runpy.run_path(str(path))
