"""The common output of the recording readers."""

from dataclasses import dataclass, field
from pathlib import Path

from firmware_bridge.arrays import FloatArray
from hil.errors import InputError

MAX_FRAMES = 50_000_000


@dataclass(frozen=True)
class Stream:
    """The frames from one sender to one receiver, in the order sent."""

    latency_ms: FloatArray
    """One-way latency. NaN for a lost frame, and 0 for every other if the recording has no latency."""
    times_s: FloatArray | None = None
    """Send times, from 0."""


@dataclass(frozen=True)
class Samples:
    description: str
    """What was counted and how it was interpreted, such as "200 ping round trips"."""
    streams: list[Stream] = field(default_factory=list)
    opportunities_ms: list[int] = field(default_factory=list)
    shows_loss: bool = True
    """False if the recording would look the same with lost frames."""
    summary: dict[str, float] = field(default_factory=dict)
    """Profile values from a recording that has totals instead of single frames."""
    assumed: dict[str, str] = field(default_factory=dict)
    """Profile keys that the recording does not determine, each with the reason."""


def check_frame_count(path: Path, frame_count: float) -> None:
    if frame_count > MAX_FRAMES:
        raise InputError(
            f"{path}: has {frame_count:,.0f} frames, including lost ones; the limit is {MAX_FRAMES:,}. Split it"
        )


def describe_round_trip_assumptions(loss: float) -> dict[str, str]:
    assumed = {"delay_ms": "taken as half of each round trip"}
    if loss > 0:
        assumed["loss"] = (
            "the loss of a round trip, which is an upper bound for one direction. "
            f"Two equal, independent directions would each lose {1 - (1 - loss) ** 0.5:.3g}"
        )
    return assumed
