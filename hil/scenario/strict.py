"""The base class, field types and limits that the schemas share."""

from typing import Annotated

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field

from firmware_bridge import TICK_S
from hil.errors import InputError

MAX_VEHICLES = 64
MAX_SEED = 2**62
MAX_DURATION_S = 7200


def _reject_boolean(value: object) -> object:
    if isinstance(value, bool):
        raise ValueError("should be a number, not yes or no")
    return value


Number = Annotated[float, BeforeValidator(_reject_boolean)]
Count = Annotated[int, BeforeValidator(_reject_boolean)]


def _require_whole_ticks(seconds: float) -> float:
    if abs(seconds / TICK_S - round(seconds / TICK_S)) > 1e-6:
        raise ValueError(f"should be a multiple of the tick, {TICK_S} s")
    return seconds


DecisionPeriod = Annotated[Number, Field(ge=TICK_S, le=60), AfterValidator(_require_whole_ticks)]


def check_range(error_context: str, value: float, minimum: float, maximum: float) -> None:
    """Raise InputError, with the prefix `error_context`, unless `value` is within the inclusive limits."""
    if not minimum <= value <= maximum:
        raise InputError(f"{error_context}: should be from {minimum:,} to {maximum:,} (got {value})")


class Strict(BaseModel):
    """Unknown keys and non-finite numbers are errors."""

    model_config = ConfigDict(
        extra="forbid", frozen=True, allow_inf_nan=False, coerce_numbers_to_str=True, use_attribute_docstrings=True
    )
