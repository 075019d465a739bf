"""Compiled bilinear interpolation on a `HeightGrid`."""

import numpy as np

from firmware_bridge.arrays import FloatArray
from firmware_bridge.jit import jit_compile
from hil.scenario.terrain import HeightGrid


@jit_compile
def _locate_cell(coordinate: float, node_count: int) -> tuple[int, float]:
    """Return the index of the cell that holds `coordinate`, given in spacings, and the fraction within that cell."""
    if not coordinate > 0:  # Negated, so that NaN does not become an index.
        return 0, 0.0
    if coordinate >= node_count - 1:
        return node_count - 2, 1.0
    return int(coordinate), coordinate - int(coordinate)


@jit_compile
def interpolate_height(grid: HeightGrid, north_m: float, east_m: float) -> float:
    """Return the height in metres. Outside the grid it is the height at the nearest edge."""
    heights_m = grid.heights_m
    row, north_fraction = _locate_cell((north_m - grid.south_m) / grid.spacing_m, heights_m.shape[0])
    column, east_fraction = _locate_cell((east_m - grid.west_m) / grid.spacing_m, heights_m.shape[1])
    southern_m = heights_m[row, column] + east_fraction * (heights_m[row, column + 1] - heights_m[row, column])
    row += 1
    northern_m = heights_m[row, column] + east_fraction * (heights_m[row, column + 1] - heights_m[row, column])
    return float(southern_m + north_fraction * (northern_m - southern_m))


@jit_compile
def interpolate_heights(grid: HeightGrid, points: FloatArray) -> FloatArray:
    """Return the heights, [point], at `points`, [point, 2 or more]."""
    heights_m = np.empty(len(points))
    for index in range(len(points)):
        heights_m[index] = interpolate_height(grid, points[index, 0], points[index, 1])
    return heights_m
