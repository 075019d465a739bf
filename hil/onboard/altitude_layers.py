"""The height at which each vehicle flies, and its vertical speeds. This module loads no compiled code."""

import numpy as np

from firmware_bridge.arrays import FloatArray, IntArray

LOWEST_LAYER_M = 15.0
LAYER_GAP_M = 5.0
CEILING_M = 120.0
"""Above the ground."""
MIN_CLEARANCE_M = 8.0
"""Above the ground, outside take-off and landing."""
LAYER_COUNT = int((CEILING_M - LOWEST_LAYER_M) / LAYER_GAP_M)
MIN_ACTION_HEIGHT_M = 10.0
MAX_ACTION_HEIGHT_M = CEILING_M - LAYER_GAP_M
"""The range of heights above ground that a 3D action can select."""
SAME_LAYER_M = 3.5
"""Two vehicles whose heights differ by less than this must keep horizontal separation."""
CLIMB_MPS = 2.5
DESCENT_MPS = 1.4


def compute_max_height_m(vehicle_count: int, controls_height: bool) -> float:
    """The greatest height above ground that any vehicle is commanded to."""
    return MAX_ACTION_HEIGHT_M if controls_height else float(compute_layer_altitudes(np.arange(vehicle_count)).max())


def compute_layer_altitudes(vehicle_indices: IntArray) -> FloatArray:
    """Heights in metres. Vehicles share a layer only when there are more of them than fit under the ceiling."""
    return np.asarray(LOWEST_LAYER_M + LAYER_GAP_M * (vehicle_indices % LAYER_COUNT), float)
