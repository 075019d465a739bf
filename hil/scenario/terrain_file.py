"""Reads the window of an elevation file that covers a site, and resamples it to a `HeightGrid`."""

import math
import warnings
from pathlib import Path

import numpy as np
import pyproj
import rasterio
import shapely
from rasterio.errors import NotGeoreferencedWarning, RasterioError
from rasterio.fill import fillnodata
from rasterio.transform import Affine
from rasterio.warp import Resampling, reproject
from rasterio.windows import Window
from scipy import ndimage
from shapely.geometry.base import BaseGeometry

from firmware_bridge.arrays import FloatArray, IntArray
from firmware_bridge.world_frame import WorldFrame
from hil.errors import InputError
from hil.scenario.maps.contents import MapContents
from hil.scenario.schema import Origin
from hil.scenario.terrain import MAX_SPACING_M, HeightGrid
from hil.scenario.terrain_schema import MAX_ELEVATION_M, MIN_ELEVATION_M

_FORMAT_HINT = "Give a GeoTIFF, or an unpacked SRTM tile under its own name, such as N47E008.hgt"
_MIN_SPACING_M = 2.0
_MAX_CELL_M = 150.0
_MAX_VOID_RADIUS_M = 60.0  # Admits one void cell of a 3 arc-second tile.
_MAX_BLOCK_CELLS = 64_000_000
_MAX_WINDOW_CELLS = 2_000_000_000
_CELLS_PER_READ = 1_000_000
_MAX_POOLED_CELLS_PER_NODE = 2.1  # On each axis. Bounds the memory.
_METRES_PER_UNIT = {
    **dict.fromkeys(("m", "metre", "metres", "meter", "meters"), 1.0),
    **dict.fromkeys(("ft", "foot", "feet"), 0.3048),
    **dict.fromkeys(("us survey foot", "us survey feet", "us-ft", "ftus", "foot_us"), 1200 / 3937),
}
# GDAL opens no sidecar file (.aux.xml, .ovr, .msk, .tfw), any of which can refer to other files and to URLs.
_GDAL_OPTIONS = {
    "GDAL_DISABLE_READDIR_ON_OPEN": "EMPTY_DIR",
    "GDAL_PAM_ENABLED": False,
    "GDAL_GEOREF_SOURCES": "INTERNAL",
    "GDAL_CACHEMAX": 32_000_000,
    "GTIFF_REPORT_COMPD_CS": True,
}


def read_elevations(
    path: Path, height_unit: str | None, origin: Origin, region: BaseGeometry
) -> tuple[HeightGrid, list[str]]:
    """Read the ground's elevation around a site.

    Args:
        path: A GeoTIFF or an SRTM tile.
        height_unit: "m" or "ft", or None for the unit that the file declares.
        origin: The origin of `region`.
        region: Where elevations are required, in metres north and east.

    Returns:
        A grid of metres above sea level, and notes for the user.
    """
    if not path.is_file():
        raise InputError(f"{path}: there is no such file. {_FORMAT_HINT}, or `level`")
    # With the driver fixed, GDAL does not interpret a VRT or a web service description under another suffix.
    driver = "SRTMHGT" if path.suffix.lower() == ".hgt" else "GTiff"
    try:
        with (
            warnings.catch_warnings(action="ignore", category=NotGeoreferencedWarning),
            rasterio.Env(**_GDAL_OPTIONS),
            rasterio.open(path.absolute(), driver=driver) as dataset,
        ):
            return _ElevationReader(path, dataset, origin).read_grid(region, height_unit)
    except RasterioError as error:
        raise InputError(f"{path}: cannot be read: {error.__cause__ or error} {_FORMAT_HINT}") from error


class _ElevationReader:
    def __init__(self, path: Path, dataset: rasterio.DatasetReader, origin: Origin) -> None:
        self._path = path
        self._dataset = dataset
        self._frame = WorldFrame(**origin.model_dump())
        self._notes: list[str] = []
        self._check_layout()
        self._crs = pyproj.CRS.from_wkt(dataset.crs.to_wkt())
        self._to_degrees = MapContents(path).create_transformer(self._crs.to_2d().to_wkt(), "coordinate system")

    def read_grid(self, region: BaseGeometry, height_unit: str | None) -> tuple[HeightGrid, list[str]]:
        metres_per_unit = self._get_metres_per_unit(height_unit)
        cells = self._to_cells(shapely.get_coordinates(region.convex_hull.segmentize(MAX_SPACING_M)))
        if not ((cells >= 0) & (cells <= self._dataset.shape)).all():
            raise self._create_coverage_error(region)
        cell_sizes_m = self._compute_cell_sizes(region)
        grid = HeightGrid.cover_region(region, float(np.clip(cell_sizes_m.min() / 2, _MIN_SPACING_M, MAX_SPACING_M)))
        pool_shape = np.ceil(grid.spacing_m / cell_sizes_m / _MAX_POOLED_CELLS_PER_NODE).astype(int)
        is_downsampled = grid.spacing_m > 1.5 * cell_sizes_m.min()
        if is_downsampled:
            self._notes.append(f"resampled to {grid.spacing_m:g} m, keeping the highest of the cells that were merged")
        window = self._compute_window(grid, pool_shape)
        values = self._read_window(window, pool_shape, metres_per_unit)
        frame = self._frame
        # The grid's row 0 is its southern edge, and its nodes are the centres of these cells.
        corner = Affine.translation(grid.west_m - grid.spacing_m / 2, grid.south_m - grid.spacing_m / 2)
        reproject(
            values,
            grid.heights_m,
            src_transform=self._dataset.window_transform(window) @ Affine.scale(*pool_shape[::-1]),
            src_crs=self._crs.to_2d().to_wkt(),
            src_nodata=np.nan,
            dst_transform=corner @ Affine.scale(grid.spacing_m),
            dst_crs=f"+proj=aeqd +lat_0={frame.latitude_deg} +lon_0={frame.longitude_deg} +datum=WGS84",
            dst_nodata=np.nan,
            resampling=Resampling.max if is_downsampled else Resampling.bilinear,
            XSCALE=1,  # With YSCALE, prevents a wider kernel, which would lower the peaks.
            YSCALE=1,
        )
        grid = grid._replace(heights_m=self._fill_voids(grid, region))
        return grid, [f"{self._path.name}: {note}" for note in self._notes]

    def _create_error(self, message: str) -> InputError:
        return InputError(f"{self._path}: {message}")

    def _check_layout(self) -> None:
        dataset = self._dataset
        if not dataset.crs or dataset.transform.is_identity or dataset.transform.is_degenerate:
            raise self._create_error("has no coordinate system or position of its own. Export it as a GeoTIFF")
        band_count = sum(band.name != "alpha" for band in dataset.colorinterp)
        if band_count != 1 or not dataset.dtypes[0].startswith(("float", "int16", "int32", "uint16", "uint32")):
            raise self._create_error(
                f"has {band_count} band(s) of {dataset.dtypes[0]}, like an image or a hillshade. "
                "Give an elevation model with one band of 16 bits or more"
            )
        if math.prod(dataset.block_shapes[0]) > _MAX_BLOCK_CELLS:
            raise self._create_error(f"has blocks of more than {_MAX_BLOCK_CELLS:,} cells. Export it with tiles")

    def _get_metres_per_unit(self, height_unit: str | None) -> float:
        axes = self._crs.axis_info
        if len(axes) > 2 and (axes[2].direction != "up" or "ellipsoid" in axes[2].name.lower()):
            raise self._create_error(f"holds {axes[2].name.lower()}. Convert it to heights above sea level")
        unit = height_unit or self._dataset.units[0] or (axes[2].unit_name if len(axes) > 2 else "")
        fix = f"Write terrain: {{file: {self._path.name}, height_unit: ft}} in the scenario, or height_unit: m"
        if not unit and not self._crs.is_geographic and axes[0].unit_conversion_factor != 1:
            raise self._create_error(f"its coordinates are in {axes[0].unit_name}, and its heights have no unit. {fix}")
        unit = unit.strip().lower() or "m"
        if unit not in _METRES_PER_UNIT:
            raise self._create_error(f"the height unit {unit[:40]!r} is unknown. {fix}")
        return _METRES_PER_UNIT[unit]

    def _to_cells(self, points_m: FloatArray) -> FloatArray:
        """Convert north and east in metres to the file's fractional row and column. Both are [point, 2]."""
        latitudes, longitudes, _ = np.transpose([self._frame.to_geodetic(north, east, 0) for north, east in points_m])
        x, y = self._to_degrees.transform(longitudes, latitudes, direction="INVERSE")
        with np.errstate(invalid="ignore"):  # A point outside the projection's domain is infinite.
            return np.column_stack((~self._dataset.transform @ (x, y))[::-1])

    def _compute_cell_sizes(self, region: BaseGeometry) -> FloatArray:
        """Return the distance in metres between the file's rows and between its columns, at the site."""
        cells = self._to_cells(shapely.get_coordinates(region.centroid) + np.array([[0, 0], [1, 0], [0, 1]]))
        sizes_m: FloatArray = 1 / np.linalg.norm(cells[1:] - cells[0], axis=0)
        if sizes_m.max() > _MAX_CELL_M:
            raise self._create_error(
                f"its cells of {sizes_m.max():,.0f} m can hide a hill. Give a model with at most {_MAX_CELL_M:g} m"
            )
        return sizes_m

    def _compute_window(self, grid: HeightGrid, pool_shape: IntArray) -> Window:
        north_m, east_m = grid.compute_node_positions()
        outline = shapely.box(grid.south_m, grid.west_m, north_m.max(), east_m.max()).segmentize(50 * grid.spacing_m)
        cells = self._to_cells(shapely.get_coordinates(outline))
        start = np.maximum(cells.min(0) - 2 * pool_shape, 0).astype(int)
        stop = np.minimum(cells.max(0) + 2 * pool_shape, self._dataset.shape).astype(int)
        if np.prod(stop - start) > _MAX_WINDOW_CELLS:
            raise self._create_error(f"has more than {_MAX_WINDOW_CELLS:,} cells over the site. Resample it")
        return Window.from_slices(*zip(start.tolist(), stop.tolist(), strict=True))

    def _read_window(self, window: Window, pool_shape: IntArray, metres_per_unit: float) -> FloatArray:
        """Return the maximum of each `pool_shape` cells in metres, or NaN. It reads in strips, to bound the memory."""
        dataset = self._dataset
        pool_rows, pool_columns = pool_shape.tolist()
        strip_rows = pool_rows * max(_CELLS_PER_READ // (window.width * pool_rows), 1)
        strips = []
        for offset in range(0, window.height, strip_rows):
            strip = Window(
                window.col_off, window.row_off + offset, window.width, min(strip_rows, window.height - offset)
            )
            with np.errstate(over="ignore"):
                values = dataset.read(1, window=strip, masked=True).astype(np.float32).filled(np.nan)
                values = (values * dataset.scales[0] + dataset.offsets[0]) * metres_per_unit
            # Many files mark voids with -9999 or -32768 and do not declare that value.
            values[(values < MIN_ELEVATION_M) | (values > MAX_ELEVATION_M)] = np.nan
            values = np.fmax.reduceat(values, np.arange(0, strip.width, pool_columns), axis=1)
            strips.append(np.fmax.reduceat(values, np.arange(0, strip.height, pool_rows), axis=0))
        return np.concatenate(strips)

    def _fill_voids(self, grid: HeightGrid, region: BaseGeometry) -> FloatArray:
        """Interpolate across small, enclosed voids in `region`. Outside it, a void takes the nearest elevation."""
        is_void = np.isnan(grid.heights_m)
        if not is_void.any():
            return grid.heights_m
        is_required = is_void & shapely.intersects_xy(region, *grid.compute_node_positions())
        is_enclosed = ndimage.binary_fill_holes(~is_void) & is_void
        distances_m, nearest = ndimage.distance_transform_edt(is_void, grid.spacing_m, return_indices=True)
        is_unknown = is_required & (~is_enclosed | (distances_m > _MAX_VOID_RADIUS_M))
        if is_void.all() or is_unknown.any():
            row, column = np.unravel_index(np.argmax(distances_m * is_unknown), is_void.shape)
            latitude, longitude, _ = self._frame.to_geodetic(
                grid.south_m + int(row) * grid.spacing_m, grid.west_m + int(column) * grid.spacing_m, 0
            )
            raise self._create_error(
                f"has no elevation from {MIN_ELEVATION_M} m to {MAX_ELEVATION_M} m around {latitude:.5f}, "
                f"{longitude:.5f}, inside the fence. Give a void-filled model that covers the fence"
            )
        if is_required.any():
            self._notes.append(f"voids of {is_required.sum() * grid.spacing_m**2:,.0f} m² were interpolated")
        heights_m: FloatArray = fillnodata(grid.heights_m[*nearest], ~is_enclosed)
        return heights_m

    def _create_coverage_error(self, region: BaseGeometry) -> InputError:
        west, south, east, north = self._to_degrees.transform_bounds(*self._dataset.bounds)
        south_west = self._frame.to_geodetic(*region.bounds[:2], 0)
        north_east = self._frame.to_geodetic(*region.bounds[2:], 0)
        return self._create_error(
            f"does not cover the fence and any ground station. It spans latitude {south:.5f} to {north:.5f} and "
            f"longitude {west:.5f} to {east:.5f}; the site spans {south_west[0]:.5f} to {north_east[0]:.5f} and "
            f"{south_west[1]:.5f} to {north_east[1]:.5f}. Give a larger model, or set the scenario's origin or area"
        )
