"""Reads vector layers with GDAL, through pyogrio.

GDAL selects a driver from a file's content, interprets its path, and opens sibling files. It therefore only ever
gets a checked copy, under a fixed name in an otherwise empty directory.
"""

import tempfile
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import shapely

from hil.errors import InputError
from hil.scenario.maps.contents import MAX_FEATURE_COUNT, MapContents
from hil.scenario.maps.features import add_feature

MAX_LAYER_COUNT = 100
MAX_FIELD_COUNT = 255
FOLDER_FIELD = "hil_folders"
"""A KML feature's folder names, one on each line."""


@contextmanager
def stage_dataset(contents: MapContents, files: Mapping[str, bytes]) -> Iterator[Path]:
    """Write `files` (content by extension) to a temporary directory, and yield the path of the first.

    GDAL's errors in the block become InputError.
    """
    from pyogrio import errors  # Loading GDAL is slow, and GeoJSON and plans do not need it.

    with tempfile.TemporaryDirectory(prefix="hil-map-") as directory, warnings.catch_warnings():
        warnings.simplefilter("ignore")  # They concern unclosed rings, measures and metadata, which are harmless.
        paths = [Path(directory, f"map{extension}") for extension in files]
        for path, content in zip(paths, files.values(), strict=True):
            path.write_bytes(content)
        try:
            yield paths[0]
        except (errors.DataSourceError, errors.DataLayerError, shapely.errors.ShapelyError, ValueError) as error:
            reason = str(error).replace(f"{directory}/", "")
            raise InputError(f"{contents.path}: cannot be read: {reason}. Export it again") from error


def read_layer(
    contents: MapContents, path: Path, layer: str | int, layer_name: str = "", closed_lines_are_polygons: bool = False
) -> None:
    """Add the features of one layer to `contents`.

    Args:
        contents: The map being read.
        path: The dataset, from `stage_dataset`.
        layer: The layer's name or index in the dataset.
        layer_name: Its name for users. It can mark the features, as `no_fly.shp` does.
        closed_lines_are_polygons: See `add_feature`.
    """
    from pyogrio import raw

    metadata, _, geometries, columns = raw.read(
        path, layer=layer, datetime_as_string=True, max_features=MAX_FEATURE_COUNT + 1
    )
    contents.count_features(len(geometries))
    prefix = layer_name or "features"
    transformer = None
    if metadata["crs"] and "undefined geographic" not in metadata["crs"].lower():
        transformer = contents.create_transformer(metadata["crs"], prefix)
    else:
        contents.notes.append(f"{prefix}: has no CRS, so its coordinates are read as WGS 84 longitude and latitude")
    for index, wkb in enumerate(geometries):
        properties: dict[str, Any] = {
            name: value.item() if isinstance(value, np.generic) else value
            for name, column in zip(metadata["fields"], columns, strict=True)
            if isinstance(value := column[index], str | np.generic)
        }
        layer_names = [layer_name, *properties.pop(FOLDER_FIELD, "").splitlines()]
        location = f"{prefix}[{index + 1}]"
        geometry = shapely.from_wkb(wkb, on_invalid="fix")
        if wkb is not None and geometry is None:
            raise contents.create_error(location, "invalid geometry. Redraw it as a simple polygon")
        if geometry is not None:
            contents.vertex_altitudes_m += shapely.get_coordinates(geometry, include_z=True)[:, 2].tolist()
            geometry = shapely.force_2d(geometry)
        add_feature(contents, location, geometry, properties, layer_names, transformer, closed_lines_are_polygons)
