"""Paces a run on the wall clock, and decides whether the simulation kept up."""

import asyncio
import time

from firmware_bridge import TICK_S
from hil.errors import TooSlowError
from hil.link.channel.records import SECOND

MAX_CATCH_UP_S = 0.3
"""Programs cannot follow a burst of ticks, so this is well below the autopilot's offboard timeout of 1 s."""
MAX_STALL_S = 2.0
MAX_LOST_FRACTION = 0.05


class RealTimeClock:
    """Simulated time, from tick 0 at construction. It stands while the simulation is over MAX_CATCH_UP_S late."""

    def __init__(self, speed: float) -> None:
        """`speed` is simulated seconds for each wall second."""
        self.speed = speed
        self.lost_s = 0.0
        """The simulated time that would have passed while the clock stood."""
        self._start_time_s = time.monotonic()
        self._tick = 0
        self._longest_stall_s = 0.0

    def get_time(self) -> int:
        """Return nanoseconds."""
        return round(min(self._get_elapsed_s(), (self._tick + 1) * TICK_S + MAX_CATCH_UP_S) * SECOND)

    async def wait_for_next_tick(self) -> None:
        due_s = (self._tick + 1) * TICK_S
        await asyncio.sleep((due_s - self._get_elapsed_s()) / self.speed)
        stall_s = max(self._get_elapsed_s() - due_s - MAX_CATCH_UP_S, 0)
        self.lost_s += stall_s
        self._longest_stall_s = max(self._longest_stall_s, stall_s)
        self._tick += 1

    def check_lost_time(self) -> None:
        """Raise TooSlowError if the programs have had significantly more time than their vehicles."""
        flight_s = self._tick * TICK_S
        if self._longest_stall_s > MAX_STALL_S or self.lost_s > MAX_STALL_S + MAX_LOST_FRACTION * flight_s:
            raise TooSlowError(
                f"the simulation could not keep up with {self.speed:g}x real time: it lost {self.lost_s:.1f} s in "
                f"{flight_s:.1f} s of flight, and {self._longest_stall_s:.1f} s of that at once. Free the processor, "
                "fly fewer vehicles or fewer runs at once, or let the agent answer the tick handshake"
            )

    def _get_elapsed_s(self) -> float:
        return (time.monotonic() - self._start_time_s) * self.speed - self.lost_s
