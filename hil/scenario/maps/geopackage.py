"""GeoPackage files. SQLite checks the schema before GDAL reads the layers."""

import sqlite3
from contextlib import closing

from hil.errors import InputError
from hil.scenario.maps.contents import MapContents
from hil.scenario.maps.gdal_layers import MAX_FIELD_COUNT, MAX_LAYER_COUNT, read_layer, stage_dataset

SQLITE_MAGIC = b"SQLite format 3\0"
_MAX_DEFAULT_LENGTH = 100


def read_geopackage(content: bytes, contents: MapContents) -> None:
    """Add every feature layer of a GeoPackage to `contents`."""
    with stage_dataset(contents, {".gpkg": content}) as path:
        try:
            with closing(sqlite3.connect(path, autocommit=True)) as database:
                _remove_computed_tables(database)
            with closing(sqlite3.connect(path)) as database:
                layers = _list_layers(database, contents)
        except sqlite3.Error as error:
            raise InputError(f"{contents.path}: is an SQLite database but not a valid GeoPackage: {error}") from error
        for layer in layers:
            read_layer(contents, path, layer, layer)


def _remove_computed_tables(database: sqlite3.Connection) -> None:
    """Delete views, virtual tables and triggers from the copy: they can run without bound or open other files."""
    database.execute("PRAGMA writable_schema = ON")
    database.execute(
        "DELETE FROM sqlite_schema WHERE sql IS NOT NULL AND NOT "
        "(sql LIKE 'CREATE TABLE %' OR sql LIKE 'CREATE INDEX %' OR sql LIKE 'CREATE UNIQUE INDEX %')"
    )


def _list_layers(database: sqlite3.Connection, contents: MapContents) -> list[str]:
    tables = [name for (name,) in database.execute("SELECT name FROM sqlite_schema WHERE type = 'table'")]
    for table in tables:
        columns = database.execute("SELECT hidden, length(dflt_value) FROM pragma_table_xinfo(?)", [table]).fetchall()
        # A generated column or a long default yields data that the file's size does not bound.
        if any(is_generated or (length or 0) > _MAX_DEFAULT_LENGTH for is_generated, length in columns):
            raise contents.create_error(table, "has a computed column. Export the layer to a new file")
        if len(columns) > MAX_FIELD_COUNT:
            raise contents.create_error(table, f"has {len(columns)} attributes; the limit is {MAX_FIELD_COUNT}")
    database.execute("PRAGMA ignore_check_constraints = ON")
    if (result := database.execute("PRAGMA quick_check(1)").fetchone()[0]) != "ok":
        raise sqlite3.DatabaseError(result)
    for row in database.execute("SELECT * FROM gpkg_spatial_ref_sys"):
        contents.check_crs_definition(" ".join(map(str, row)), "gpkg_spatial_ref_sys")
    layers = [str(name) for (name,) in database.execute("SELECT DISTINCT table_name FROM gpkg_geometry_columns")]
    if len(layers) > MAX_LAYER_COUNT:
        raise InputError(f"{contents.path}: has {len(layers)} layers; the limit is {MAX_LAYER_COUNT}")
    stored_tables = {table.lower() for table in tables}
    for layer in layers:
        if layer.lower() not in stored_tables:
            raise contents.create_error(layer, "is a view or a virtual table. Export it as an ordinary layer")
    return layers
