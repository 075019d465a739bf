"""What every backend reports for each tick."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from firmware_bridge.arrays import BoolArray, FloatArray, IntArray, RecordArray
from hil.backends.phases import Phase


@dataclass(slots=True, kw_only=True)
class TickSnapshot:
    """Arrays are [world, vehicle, ...]. A state is position (m) and velocity (m/s), each north, east and up."""

    tick: int
    """Ticks since the recording began."""
    task_tick: int
    """Ticks since the task began. Negative before it, and counting on after it."""
    phase: Phase
    truth: FloatArray
    """The true states at the start of the tick. On hardware, the autopilots' estimates."""
    estimates: FloatArray
    """The autopilots' estimates of those states."""
    stamps_s: FloatArray | None = None
    """Each autopilot's own time of its estimate, [vehicle]. None where that is the simulator's clock."""
    setpoints: FloatArray
    """The commanded velocities in m/s."""
    interventions: IntArray
    """The safety filter's active `Intervention` bits."""
    lost_control: BoolArray
    low_battery_return: BoolArray
    deliveries: RecordArray
    """The link's DELIVERY records that ended in this tick."""
    broker_is_down: bool = False
    decisions: Sequence[Mapping[str, Any]] = ()
    """Results of `AgentCore.get_decision_record` that together cover all vehicles in order. Empty between decisions."""
