"""Validates the arrays that a user's policy returns."""

from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from hil.errors import InputError


def validate_array(value: Any, shape: tuple[int, ...], dtype: DTypeLike, error_context: object, name: str) -> Any:
    """Return `value` as an array of `dtype`, or raise `InputError`.

    Args:
        value: What the policy returned.
        shape: The expected shape, whose first axis is the agent.
        dtype: The type to convert to.
        error_context: The policy or file, which starts the error message.
        name: The name of the output in the error message.
    """
    try:
        array = np.asarray(value, dtype)
    except (TypeError, ValueError) as error:
        raise InputError(f"{error_context}: {name}: should be an array of {np.dtype(dtype)}: {error}") from error
    if array.shape != shape:
        raise InputError(
            f"{error_context}: {name}: for {shape[0]} agents should have the shape {shape}, not {array.shape}"
        )
    return array
