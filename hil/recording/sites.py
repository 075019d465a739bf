"""Task locations that the recording stores and the map draws."""

from typing import NamedTuple


class Site(NamedTuple):
    """One marker on the map.

    Args:
        kind: The label, such as "person".
        position_m: (north, east) of the origin, in metres.
        state: `fixed`, or the stage of a job: `hidden`, `open`, then `done` or `missed`. `absent` is not drawn.
        task_tick: The tick, counted from the start of the task, at which `state` began.
    """

    kind: str
    position_m: tuple[float, float]
    state: str
    task_tick: int
