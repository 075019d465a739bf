"""The types of action that a policy can declare. This module loads no compiled code."""

from typing import Literal

ActionType = Literal["goal", "goal_3d", "velocity", "velocity_3d"]
"""A goal is north and east in map units, and in 3D also the height above ground in metres. A velocity is north and
east, and in 3D also up, in m/s. In 2D the vehicle stays in its altitude layer."""

ACTION_COLUMNS: dict[ActionType, tuple[str, ...]] = {
    "goal": ("north", "east"),
    "goal_3d": ("north", "east", "height_m"),
    "velocity": ("north_mps", "east_mps"),
    "velocity_3d": ("north_mps", "east_mps", "up_mps"),
}


def is_velocity_action(action: ActionType) -> bool:
    return action.startswith("velocity")


def is_3d_action(action: ActionType) -> bool:
    return action.endswith("_3d")


def count_extra_observations(action: ActionType) -> int:
    """The number of columns after the task's observation. A 3D action adds the height and the climb rate."""
    return 2 if is_3d_action(action) else 0
